"""The user's equation, conditions and data: checked, and traced into terms."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from densekit.approximation.equations.regions import Region
from densekit.approximation.function import Box
from densekit.errors import InputError
from densekit.formulas.expression import (
    Coordinate,
    Formula,
    Step,
    Unknown,
    Value,
    as_value,
    reading,
    trace,
)
from densekit.formulas.functions import derivative, select
from densekit.messages import listed
from densekit.spec.arrays import Array
from densekit.validation import in_order, numbers

Partial = tuple[int, tuple[int, ...]]  # An output, and the coordinates that it is derived by.


class Channels(NamedTuple):
    """What `Jets` must carry to give some partials."""

    axes: list[int]  # The coordinates that get a channel of slopes.
    pairs: list[tuple[int, int]]
    places: tuple[list[int], list[int]]  # Each partial's channel, and its output.

    @classmethod
    def of(cls, partials: list[Partial]) -> "Channels":
        axes = sorted({axis for _, each in partials for axis in each})
        seconds = sorted({each for _, each in partials if len(each) == 2})
        channels = [(), *[(axis,) for axis in axes], *seconds]
        pairs = [(channels.index((i,)), channels.index((j,))) for i, j in seconds]
        outputs = [output for output, _ in partials]
        return cls(axes, pairs, ([channels.index(each) for _, each in partials], outputs))


@dataclass(frozen=True, eq=False)
class Term:
    """Residuals that should be zero in a region.

    Its formulas take the coordinates, the constants and then the `partials`. `slopes` gives each
    residual's derivative by each of those but the coordinates.
    """

    name: str
    region: Region
    partials: list[Partial]
    channels: Channels
    residuals: Formula
    slopes: Formula
    period: Array | None = None  # The residuals a period further on are subtracted.
    measured: Array | None = None  # So are these, one for each of the region's given points,
    output: int = 0  # where this output was measured.

    @property
    def size(self) -> int:
        return len(self.residuals.outputs)

    def has_slope_by(self, constant: int) -> bool:
        own = self.slopes.outputs[constant :: len(self.slopes.outputs) // self.size]
        return any(self.slopes.steps[place] != Step("constant", (), 0) for place in own)


class Problem:
    """The checked arguments of `solve`. `terms` has the equation first, and then the conditions."""

    def __init__(
        self,
        equation: Any,
        domain: Any,
        conditions: Any,
        outputs: Any,
        constants: Any,
        data: Any,
        periodic: Any,
        inside: Any,
    ) -> None:
        if not isinstance(domain, Mapping) or not all(np.ndim(v) == 1 for v in domain.values()):
            raise InputError(f"domain={domain!r} is not valid. Name each range: {{'x': (0, 1)}}.")
        if not isinstance(constants, Mapping):
            raise InputError(f"constants={constants!r} is not valid. Give guesses: {{'k': 1.0}}.")
        self.coordinates, self.constants = list(domain), list(constants)
        self.outputs, self.box = _names(outputs, "outputs"), Box(list(domain.values()))
        names = _names([*domain, *constants, *self.outputs], "domain, constants and outputs")
        if not self.outputs or len(set(names)) < len(names):
            raise InputError(
                f"domain, constants and outputs have the names {listed(names, 20)}. "
                "Name at least one output, and use each name once."
            )
        self.guesses = numbers(list(constants.values()), "constants").astype(float)
        if self.guesses.ndim > 1 or not np.isfinite(self.guesses).all():
            raise InputError(f"constants={constants} is not valid. Guess a finite number for each.")
        free = np.full(self.box.dimensions, np.nan)
        self.domain = Region(self.coordinates, self.box, self._shape(inside), free)
        if not len(self.domain.draw(1, np.random.default_rng(0))):
            raise InputError("inside is false all over the domain. Check it against the ranges.")
        self.terms = [self._term("equation", equation, self.domain), *self._conditions(conditions)]
        self.terms += [self._periodic(name) for name in _names(periodic, "periodic")]
        for number, name in enumerate(self.constants):
            if not any(term.has_slope_by(number) for term in self.terms):
                raise InputError(
                    f'constants has "{name}", which no formula uses outside a comparison. Leave it '
                    "out, or write a switch at it smoothly, as a steep sigmoid."
                )
        self.values = self._outputs(self.outputs, self.domain)
        self.time = self._time(_names(periodic, "periodic"))
        self.data = [] if data is None else self._data(data)

    def _time(self, periodic: list[str]) -> tuple[int, float] | None:
        """Return the first coordinate that the conditions fix at one value only, and that value."""
        places = np.array([term.region.fixed for term in self.terms])
        for axis, name in enumerate(self.coordinates):
            values = np.unique(places[~np.isnan(places[:, axis]), axis])
            if len(values) == 1 and name not in periodic:
                return axis, values[0]
        return None

    def _outputs(self, names: list[str], region: Region) -> Term:
        """Return a term whose residuals are these outputs themselves."""
        return self._term("data", lambda **values: [values[name] for name in names], region)

    def _shape(self, inside: Any) -> Formula | None:
        def test(*coordinates: Value) -> Value:
            found = _call(inside, dict(zip(self.coordinates, coordinates, strict=True)))
            if as_value(found).operation != "less":
                raise InputError("It must return a comparison, such as x * x + y * y < 1.")
            return select(found, 1, 0)

        with reading("inside"):
            return None if inside is None else trace(test, self.box.dimensions)

    def _conditions(self, conditions: Any) -> list[Term]:
        pairs = list(conditions) if np.iterable(conditions) else [conditions]
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise InputError(
                "conditions must be a list of pairs (where, formula), such as "
                "[({'x': 0}, lambda u: u - 1)]."
            )
        return [
            self._term(name := f"conditions[{number}]", formula, self.domain.part(where, name))
            for number, (where, formula) in enumerate(pairs)
        ]

    def _periodic(self, name: str) -> Term:
        def ends(**values: Value) -> list[Value]:
            outputs = [values[output] for output in self.outputs]
            return outputs + [derivative(output, values[name]) for output in outputs]

        axis = np.array(self.coordinates) == name
        face = self.domain.part({name: self.box.low @ axis}, "periodic")
        return replace(self._term("periodic", ends, face), period=2 * self.box.radius * axis)

    def _data(self, data: Any) -> list[Term]:
        """Return a term for each output that was measured."""
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InputError("data must be a pair (X, Y) of points and the outputs measured there.")
        X, Y = in_order(data[0], self.coordinates), in_order(data[1], self.outputs)
        region = self.domain.part(numbers(X, "data's X"), "data's X")
        assert region.given is not None
        Y, shape = numbers(Y, "data's Y"), (len(region.given), len(self.outputs))
        Y = (Y[:, None] if Y.ndim == 1 else Y).astype(float)
        if Y.shape != shape or np.isinf(Y).any() or np.isnan(Y).all():
            raise InputError(
                f"data's Y has shape {Y.shape} with {np.isfinite(Y).sum()} finite values. Give "
                f"{shape}: a row for each point and a column for each output, NaN if not measured."
            )
        terms = []
        for k, name in enumerate(self.outputs):
            if (known := ~np.isnan(Y[:, k])).any():
                term = self._outputs([name], replace(region, given=region.given[known]))
                terms.append(replace(term, measured=Y[known, k], output=k))
        return terms

    def _term(self, name: str, function: Any, region: Region) -> Term:
        n_axes, plain = self.box.dimensions, self.coordinates + self.constants
        inputs: list[Value] = [Coordinate("input", number=float(n)) for n in range(len(plain))]
        partials: dict[Partial, Value] = {}

        def partial(output: int, axes: tuple[int, ...]) -> Value:
            def by(variable: Value) -> Value:
                if variable not in inputs[:n_axes]:
                    raise InputError(f"Derive an output by {listed(self.coordinates, 10)} only.")
                return partial(output, tuple(sorted([*axes, inputs.index(variable)])))

            if len(axes) > 2:
                raise InputError(
                    f"It takes a third derivative of {self.outputs[output]}, and the limit is the "
                    "second. Add an output that equals a lower derivative, and derive that."
                )
            number = float(len(inputs) + len(partials))
            return partials.setdefault((output, axes), Unknown("input", number=number, by=by))

        def slopes(*values: Value) -> list[Value]:
            replayed = residuals.evaluate(as_value, lambda name, *of: Value(name, of), *values)
            return [derivative(each, value) for each in replayed for value in values[n_axes:]]

        values = inputs + [partial(number, ()) for number in range(len(self.outputs))]
        with reading(name):
            found = _call(function, dict(zip(plain + self.outputs, values, strict=True)))
            residuals = trace(lambda *_: found, len(inputs) + len(partials))
            if not all(_involves(residuals, step, len(inputs)) for step in residuals.outputs):
                raise InputError(
                    f"A residual does not depend on {listed(self.outputs, 10)}. "
                    "Return what should be zero: for u = 1, write lambda u: u - 1."
                )
        used, by_inputs = list(partials), trace(slopes, residuals.n_inputs)
        return Term(name, region, used, Channels.of(used), residuals, by_inputs)


def _involves(formula: Formula, step: int, first: int) -> bool:
    """Return whether a step of a formula reads any input from the `first` on."""
    wanted = [number >= first for number in range(formula.n_inputs)]
    alone = replace(formula, outputs=(step,))
    return alone.evaluate(lambda _: False, lambda _, *operands: any(operands), *wanted)[0]


def _call(function: Callable[..., Any], values: dict[str, Value]) -> Any:
    """Call a user's function with the values that its parameters name."""
    if not callable(function):
        raise InputError(f"{function!r} is not a function. Give one, such as lambda u: u - 1.")
    chosen: dict[str, Value] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            chosen |= values
        elif name in values:
            chosen[name] = values[name]
        elif parameter.default is parameter.empty:
            raise InputError(f'It takes the unknown name "{name}". Use {listed([*values], 20)}.')
    try:
        return function(**chosen)
    except NameError as error:
        raise InputError(
            f'It uses the unknown name "{error.name}". Import it, or if it is one of '
            f"{listed([*values], 20)}, add it to the function's parameters."
        ) from error


def _names(names: Any, argument: str) -> list[str]:
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument}: {names!r} is not valid. Use names, such as ['u', 'v'].")
    return list(names)
