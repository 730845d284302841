"""`solve`: checks its arguments, runs the search and words the result."""

import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densekit.approximation.equations.problem import Problem
from densekit.approximation.equations.residuals import Candidate
from densekit.approximation.equations.search import FIRST_WIDTH, MAX_WIDTH, Search
from densekit.approximation.function import per_output
from densekit.approximation.measurement import Obstacle
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.messages import listed, progress
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.training.driver import Ending, Work, run
from densekit.validation import Seed, amount, generator

_ROUNDING = 1e-7  # This level is near the least that the normal equations can reach.
_STUCK = 2  # Wider networks that do not divide the excess by this much have gained nothing.
_LOOSE = 1e3  # Networks that differ by this many times their residuals may both be solutions.


@dataclass(frozen=True, eq=False)
class Solution:
    """A network that solves an equation, and the evidence for it. Its errors are estimates."""

    network: MLP
    converged: bool
    error_estimate: float  # The largest difference from an independently started network.
    constants: dict[str, float]
    standard_errors: dict[str, float]  # Of the constants.
    message: str
    error_estimates: dict[str, float] = field(repr=False)  # For each output.
    noise: dict[str, float] = field(repr=False)  # The data's root mean square distance from it.
    _candidate: Candidate = field(repr=False)

    def residuals(self, X: Any) -> Array:
        """Return the equation's residuals, (rows, equations), at points of the domain."""
        problem = self._candidate.problem
        return self._candidate.residuals(problem.terms[0], problem.domain.checked(X, "X")).T


def solve(
    equation: Callable[..., Any],
    domain: Mapping[str, Any],
    conditions: Sequence[tuple[Any, Callable[..., Any]]] = (),
    *,
    tol: Any,
    outputs: Sequence[str] = ("u",),
    constants: Mapping[str, float] | None = None,
    data: tuple[Any, Any] | None = None,
    periodic: Sequence[str] = (),
    inside: Callable[..., Any] | None = None,
    time_limit: float | None = 60.0,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    _clock: Callable[[], float] = time.perf_counter,
    _on_round: Callable[[Candidate], None] = lambda best: None,
) -> Solution:
    """Find a network that solves a differential equation, with an error of at most `tol`.

    `domain` gives each coordinate's range, in the order of the network's inputs. `equation` is a
    formula that takes, by name, any of the coordinates, `outputs` and `constants`, and returns one
    or more residuals that should be zero. A condition is a pair: where it holds, as fixed
    coordinates or an array of points, and such a formula. `tol` is one number, or one per output.

    `constants` has first guesses of unknown numbers, and `data` is (X, Y), measurements of the
    outputs with NaN for those not made. The values and slopes match at the two ends of each
    coordinate in `periodic`. `inside` is a comparison that cuts the domain out of its box.

    If the time runs out or Ctrl-C is pressed, the result holds the best network found, and
    `converged` is false. Progress goes to standard error if `verbose`, by default on a terminal.

    >>> from densekit.formulas import derivative as d
    >>> start = {"t": 0}, lambda u: u - 1
    >>> found = solve(lambda t, u: d(u, t) + u, {"t": (0, 1)}, [start], tol=1e-5)
    >>> found.converged, round(found.network([[1.0]]).item(), 4)
    (True, 0.3679)
    """
    seconds = math.inf if time_limit is None else amount(time_limit, "time_limit", zero=False)
    deadline, rng, allowed = _clock() + seconds, generator(random_state), per_output(tol, "tol")
    check_n_jobs(n_jobs)
    guesses = {} if constants is None else constants
    problem = Problem(equation, domain, conditions, outputs, guesses, data, periodic, inside)
    if allowed.shape not in ((), (len(problem.outputs),)) or not allowed.all():
        raise InputError(
            f"tol={tol!r} is not valid. Give a number above 0, or one for each of the outputs "
            f"{listed(problem.outputs, 10)}."
        )

    def report(search: Search) -> None:
        width, best = search.fits[-1].network.architecture.layers[0].n_outputs, search.best
        text = f"network {len(search.fits)}, width {width}, residual {best.excess:.2g} × allowed"
        found = zip(problem.constants, best.candidate.constants, strict=True)
        show(text=text + "".join(f", {name} = {value:.6g}" for name, value in found))
        _on_round(best.candidate)

    log, obstacle = sys.stderr if verbose else None, Obstacle.TIME

    def rest() -> Work[None]:
        nonlocal obstacle
        obstacle = yield from work

    with (
        progress("solving", live=verbose in (None, True), log=log) as show,
        np.errstate(all="ignore"),
    ):
        tols = np.full(len(problem.outputs), allowed)
        search = Search(problem, tols, rng, n_jobs, _clock, deadline, report)
        next(work := search.work(FIRST_WIDTH, MAX_WIDTH))  # There must be a network to return.
        ending = run([rest()], time_limit=0.98 * (deadline - _clock()), clock=_clock)
        return _result(search, Obstacle.INTERRUPTED if ending is Ending.INTERRUPTED else obstacle)


def _result(search: Search, obstacle: Obstacle) -> Solution:
    problem, (best, *others) = search.problem, (fit.best for fit in search.ranked)
    candidate, errors = best.candidate, search.agreement
    if errors is None:
        errors = search.difference(others[0].candidate) if others else search.tol + math.inf
        if not search.stability.undetermined:
            search.examine()

    def named(names: list[str], values: Array) -> dict[str, float]:
        return dict(zip(names, values.tolist(), strict=True))

    free = np.isin(problem.constants, search.stability.undetermined)
    measured = [term.output for term in problem.data]
    return Solution(
        network=candidate.mlp(),
        converged=search.agreement is not None,
        error_estimate=float(errors.max()),
        constants=named(problem.constants, candidate.constants),
        standard_errors=named(
            problem.constants, np.where(free, np.inf, search.constant_errors(errors))
        ),
        message=_message(search, errors, obstacle),
        error_estimates=named(problem.outputs, errors),
        noise=named([problem.outputs[k] for k in measured], best.noise * candidate.scale[measured]),
        _candidate=candidate,
    )


def _message(search: Search, errors: Array, obstacle: Obstacle) -> str:
    best, k = search.best, int((errors / search.tol).argmax())
    gap = f"{errors[k]:.3g}" + (f" in {search.problem.outputs[k]}" if len(errors) > 1 else "")
    apart = f"two independently started networks differ by up to {gap}"
    goal = f"tolerance of {search.tol[k]:g}"
    if search.agreement is not None:
        return f"The residuals are small, and {apart}, within the {goal}."
    if (free := search.stability.undetermined) and {*free} <= {*search.problem.constants}:
        return (
            f"The constants are not determined: {listed(free, 10)} can change with almost no "
            "change in the fit. Try guesses nearer the truth, or else fix one or add data."
        )
    if free:
        return (
            f"There seem to be too few conditions: {listed(free, 10)} can change with almost no "
            "change in the residuals. Add a condition, an equation, data or points on the edge. "
            "If the problem is complete but very sensitive, shorten the domain."
        )
    state = "The residuals are small, but " + (
        apart if search.fits[1:] else "one network is too few"
    )
    if (shares := search.stability.corrections / search.tol).max() > max(*(errors / search.tol), 1):
        state = (
            f"The residuals are small, but they imply {shares.max():.3g} times the error allowed"
        )
    if best.excess > 1:
        state = (
            f"The residual of {best.worst_term.name} is {best.excess:.3g} times what is allowed, "
            f"and is largest at {best.worst_term.region.describe(best.worst_point)}"
        )
    return f"{state}. The {goal} is not confirmed: {_cause(search, errors, obstacle)}."


def _cause(search: Search, errors: Array, obstacle: Obstacle) -> str:
    best, excesses = search.best, [fit.best.excess for fit in search.fits]
    if obstacle is Obstacle.INTERRUPTED:
        return "the search was interrupted"
    if best.excess > 1 and best.level < _ROUNDING:
        return "it is finer than the solver can reach. Raise tol"
    if best.excess > 1 and min(excesses[:-2], default=math.inf) < _STUCK * best.excess:
        return (
            "wider networks did no better, so the conditions may contradict each other or the "
            "equation. If they do not, it needs more time, or has a jump or too much detail"
        )
    if excesses[1:] and (errors / search.tol).max() > _LOOSE * sorted(excesses)[1]:
        return "networks that fit equally well differ, so there may be too few conditions"
    if obstacle is Obstacle.TIME:
        return "the time ran out. Raise time_limit or tol"
    return "the network is as wide as the solver allows. Raise tol, or split the domain"
