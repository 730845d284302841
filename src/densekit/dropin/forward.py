"""Predicting from `coefs_` as they are now, with nothing prepared twice."""

from operator import is_
from typing import Any

import numpy as np

from densekit.dropin.weights import by_name, link_named, network_of
from densekit.engine.cpu.runner import Runner
from densekit.spec.architecture import Network
from densekit.spec.record import Member
from densekit.validation import PRECISIONS, working_type


class Forward:
    """A model's network, with a runner for each dtype of X."""

    def __init__(self, model: Any) -> None:
        self.network: Network = network_of(
            model.coefs_, model.intercepts_, model.activation, PRECISIONS.get(model.precision)
        )
        self.member = Member(self.network, link_named(model.out_activation_))
        # False if an array had to be converted, in which case later edits to it would be missed.
        self.is_shared = all(
            np.may_share_memory(values, self.network.parameters[name])
            for name, values in by_name(model.coefs_, model.intercepts_).items()
        )
        self.runners: dict[np.dtype[Any], Runner] = {}
        self._fixed_precision = model.precision is not None

    def runner(self, dtype: np.dtype[Any]) -> Runner:
        if dtype not in self.runners:
            own = self.network.dtype
            working = working_type(own, own if self._fixed_precision else dtype)
            self.runners[dtype] = Runner([self.member], working)
        return self.runners[dtype]


class Cache:
    """One value, kept while the objects that it was made from are the very same ones.

    It comes out of a pickle or a deep copy empty.
    """

    _entry: tuple[tuple[Any, ...], Any] = ((), None)  # Replaced whole, for the sake of threads.

    def get(self, sources: tuple[Any, ...]) -> Any:
        known, value = self._entry
        return value if len(known) == len(sources) and all(map(is_, known, sources)) else None

    def put(self, sources: tuple[Any, ...], value: Any) -> None:
        self._entry = sources, value

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, ()
