"""Between `coefs_` and `intercepts_`, which users may assign or edit, and the engine's networks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from operator import is_
from typing import Any

import numpy as np

from densekit.engine.cpu.runner import Runner
from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formulas.activations import ActivationLike, as_activation
from densekit.formulas.expression import trace
from densekit.formulas.losses import EXP_LINK, IDENTITY_LINK, LOGISTIC_LINK, SOFTMAX_LINK, Link
from densekit.spec.architecture import Architecture, Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.record import Member
from densekit.validation import PRECISIONS, numbers, working_type

LINKS = {
    "identity": IDENTITY_LINK,
    "exp": EXP_LINK,
    "logistic": LOGISTIC_LINK,
    "softmax": SOFTMAX_LINK,
}


def link_named(out_activation: str) -> Link:
    return LINKS.get(out_activation) or Link(trace(as_activation(out_activation).value))


def network_of(
    coefs: Sequence[Any], intercepts: Sequence[Any], activation: ActivationLike, dtype: Any = None
) -> Network:
    """The result shares each array that is already contiguous and of the right type."""
    weights = [numbers(values, "coefs_") for values in coefs]
    biases = [numbers(values, "intercepts_") for values in intercepts]
    sizes = [values.shape[0] for values in weights[:1] if values.ndim]
    sizes += [values.size for values in biases]
    needed = [*pairwise(sizes), *((size,) for size in sizes[1:])]
    if not weights or [values.shape for values in weights + biases] != needed:
        raise InputError(
            f"coefs_ has shapes {[values.shape for values in weights]} and intercepts_ "
            f"{[values.shape for values in biases]}. Each layer needs an (inputs, outputs) matrix "
            "and an (outputs,) vector, and takes the outputs of the layer before it."
        )
    dtype = dtype or working_type(*(values.dtype for values in weights + biases))
    for attribute, arrays in ("coefs_", weights), ("intercepts_", biases):
        for number, values in enumerate(arrays):  # A product that skips zeros would hide a NaN.
            require_finite(values, f"{attribute}[{number}]", dtype)
    parameters = {
        name: np.require(values, dtype, ["C", "A"])
        for name, values in by_name(weights, biases).items()
    }
    return Network(Architecture.chain(sizes, as_activation(activation)), parameters)


def by_name(coefs: Sequence[Array], intercepts: Sequence[Array]) -> Parameters:
    return {
        f"layer{number}.{name}": values
        for number, pair in enumerate(zip(coefs, intercepts, strict=True))
        for name, values in zip(("weights", "bias"), pair, strict=True)
    }


def by_layer(parameters: Mapping[str, Array]) -> tuple[list[Array], list[Array]]:
    """The reverse of `by_name`."""
    layers = range(len(parameters) // 2)
    return (
        [parameters[f"layer{number}.weights"] for number in layers],
        [parameters[f"layer{number}.bias"] for number in layers],
    )


class ForwardPass:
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


class IdentityCache:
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
        return IdentityCache, ()
