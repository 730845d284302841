"""Times contenders in turns, so that a change in the machine's speed affects them alike."""

import math
import time
from functools import partial


def best_seconds(contenders, rounds=5):
    """Time named functions in turns, after one call to warm each, and return each one's best."""
    for function in contenders.values():
        function()
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, function in contenders.items():
            start = time.perf_counter()
            function()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def seconds_per_call(contenders, calls, rounds):
    """For functions that are too quick to time one call at a time."""

    def repeat(function):
        for _ in range(calls):
            function()

    repeated = {name: partial(repeat, function) for name, function in contenders.items()}
    return {name: seconds / calls for name, seconds in best_seconds(repeated, rounds).items()}
