"""The user's function, domain and tolerance: checked, with the calls of f timed and budgeted."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from densekit.errors import InputError
from densekit.spec.arrays import Array
from densekit.validation import amount, numbers

MAX_DIMENSIONS = 200
_CHECK_SECONDS = 2e-6  # About what it takes to check a network at a point, apart from f.
_DRAW_SECONDS = 1e-7  # And to draw one coordinate of it.
# A full measurement takes as many points as fit in these seconds, between the two counts.
_FULL_SECONDS, _SLOW_COUNT, FULL_COUNT = 3, 5_000, 200_000
_TRUSTED_COUNT = 20_000  # A check on this many points is taken at its word.
_MARGIN, _MARGIN_POWER, _MOST_DIMENSIONS = 14.0, 0.6, 10
_CALL_ERRORS = (TypeError, ValueError, IndexError, AttributeError)


class Box:
    """A domain. Its points are rows of shape (n, dimensions), even when it is one pair."""

    def __init__(self, domain: Any) -> None:
        advice = "Give (low, high), or a list of such pairs, with finite numbers and low < high."
        try:
            ends = numbers(domain, "domain").astype(float)
        except InputError as error:
            raise InputError(f"domain={domain!r} is not valid. {advice}") from error
        if ends.ndim not in (1, 2) or ends.shape[-1] != 2 or not ends.size:
            raise InputError(f"domain has shape {ends.shape}. {advice}")
        self.flat = ends.ndim == 1
        self.low, self.high = ends.reshape(-1, 2).T
        for low, high in ends.reshape(-1, 2).tolist():
            if not 0 < high - low < math.inf:
                raise InputError(f"domain has the range ({low}, {high}). {advice}")
        self.dimensions = len(self.low)
        if self.dimensions > MAX_DIMENSIONS:
            raise InputError(
                f"domain has {self.dimensions} dimensions and the limit is {MAX_DIMENSIONS}. "
                "Sample the function yourself and use MLPRegressor."
            )
        self.radius = (self.high - self.low) / 2
        self.centre = self.low + self.radius

    def place(self, units: Array) -> Array:
        """Map [−1, 1] onto the box. The ends land exactly, and anything beyond lands on them."""
        inner = np.clip(self.centre + self.radius * units, self.low, self.high)
        placed: Array = np.where(units <= -1, self.low, np.where(units >= 1, self.high, inner))
        return placed

    def units(self, points: Array) -> Array:
        scaled: Array = (points - self.centre) / self.radius
        return scaled


class Function:
    """Maps points (n, dimensions) to finite values (n, outputs), and keeps count of the cost."""

    def __init__(
        self,
        f: Callable[..., Any],
        box: Box,
        max_evaluations: float = math.inf,
        time_limit: float = math.inf,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        if not callable(f):
            raise InputError(f"f is a {type(f).__name__}. Give a function, such as numpy.sin.")
        self.box, self.clock, self.n_evaluations = box, clock, 0
        self._f, self._max_evaluations = f, max_evaluations
        self._deadline = clock() + time_limit
        self._seconds, self._n_timed, self._quickest = 0.0, 0, math.inf
        self._call, self.n_outputs = self._convention()
        self._trying = True
        self._signs = np.zeros(self.n_outputs)
        self.nonzero = np.zeros(self.n_outputs, bool)  # The outputs that must keep clear of zero.

    def __call__(self, points: Array) -> Array:
        if not len(points):
            return np.empty((0, self.n_outputs))
        if self._trying:  # The trial calls were mostly overhead, and the first may have compiled.
            self._trying, self._seconds, self._n_timed = False, 0.0, 0
        values = self._timed(self._call, points)
        if values.shape != (len(points), self.n_outputs):
            raise InputError(
                f"f returned shape {values.shape} for {len(points)} points. "
                f"Return {self.n_outputs} value(s) for each point, every time."
            )
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            shown = "NaN" if np.isnan(values[row, column]) else "infinity"
            raise self._undefined(f"is {shown}", points[row])
        if self.nonzero.any():
            self._require_nonzero(points, values)
        return values

    def _require_nonzero(self, points: Array, values: Array) -> None:
        self._signs = np.where(self._signs, self._signs, np.sign(values[0]))
        for column in np.flatnonzero(self.nonzero & (values * self._signs <= 0).any(axis=0)):
            which = f"Output {column} of f" if self.n_outputs > 1 else "f"
            raise InputError(
                f"{which} reaches zero near {describe(points[abs(values[:, column]).argmin()])}, "
                "where rtol alone allows no error at all. Give tol as well, or narrow the domain."
            )

    @property
    def seconds_left(self) -> float:
        return self._deadline - self.clock()

    @property
    def evaluations_left(self) -> float:
        return self._max_evaluations - self.n_evaluations

    def seconds_for(self, n_points: float, work: float = _CHECK_SECONDS) -> float:
        """Estimate the time to draw and evaluate points, with `work` more seconds for each."""
        each = self._seconds / self._n_timed + work + _DRAW_SECONDS * self.box.dimensions
        return n_points * each

    def affordable(self, share: float, wanted: float = 2**62, work: float = _CHECK_SECONDS) -> int:
        """Return how many of the points wanted fit in this share of the time and count left."""
        left = min(self.evaluations_left, max(self.seconds_left, 0) / self.seconds_for(1, work))
        return int(min(share * left, wanted))

    @property
    def full_count(self) -> int:
        """How many points a full measurement takes. Under a time limit, a slow f gets fewer.

        It goes by f's quickest call, so that a pause of the machine does not pass for a slow f.
        With no time limit the clock must decide nothing, since a seed promises the same network.
        """
        if self._deadline == math.inf:
            return FULL_COUNT
        each = self._quickest + _CHECK_SECONDS + _DRAW_SECONDS * self.box.dimensions
        return int(np.clip(_FULL_SECONDS / each, _SLOW_COUNT, FULL_COUNT))

    def short_of_time(self, work: float = 0.0) -> bool:
        """True if more points would run into the time limit before the limit on their number."""
        needed = self.seconds_for(self.evaluations_left, max(work, _CHECK_SECONDS))
        return needed > self.seconds_left

    def _timed(self, call: Callable[[Array], Array], points: Array) -> Array:
        self.n_evaluations += len(points)
        start = self.clock()
        with np.errstate(all="ignore"):  # What is not finite gets a better message.
            values = call(points.copy())  # f may write into its argument.
        seconds = self.clock() - start
        self._quickest = min(self._quickest, seconds / len(points))
        # Small calls are mostly overhead, so old timings fade.
        self._seconds = self._seconds / 2 + seconds
        self._n_timed = self._n_timed // 2 + len(points)
        return values

    def _convention(self) -> tuple[Callable[[Array], Array], int]:
        """Find how f is called by trying it, on arrays first."""
        forms: list[Callable[[Array], Any]] = [lambda points: self._f(*points.T)]
        if not self.box.flat:
            forms.insert(0, self._f)
        errors: list[Exception] = []
        for attempt in (self._on_arrays, self._on_floats):
            for form in forms:
                try:
                    return attempt(form)
                except _CALL_ERRORS as error:
                    errors.append(error)
        for failure in errors:
            if isinstance(failure, InputError):
                raise failure
        shape = "(n,)" if self.box.flat else f"(n, {self.box.dimensions})"
        raise InputError(
            f"f could not be called with an array of shape {shape} ({errors[0]}), nor with one "
            f"point ({errors[-1]}). Check it against the domain."
        ) from errors[0]

    def _trial_points(self, count: int) -> Array:
        return self.box.place(np.linspace(-0.7, 0.9, count)[:, None])

    def _on_arrays(self, form: Callable[[Array], Any]) -> tuple[Callable[[Array], Array], int]:
        def call(points: Array) -> Array:
            return _real(form(points))

        # The count must differ from the other sizes, or rows could not be told from columns.
        counts = [count for count in (3, 4, 5) if count != self.box.dimensions]
        for count in counts[:2]:
            shape = self._timed(call, self._trial_points(count)).shape
            if shape != (count, count):
                break
        if shape == (count,):
            return lambda points: call(points).reshape(-1, 1), 1
        if len(shape) == 2 and 0 not in shape and shape[0] == count:
            return call, shape[1]
        if len(shape) == 2 and 0 not in shape and shape[1] == count:
            return lambda points: call(points).T, shape[0]
        raise ValueError(f"it returned shape {shape} for {count} points")

    def _on_floats(self, form: Callable[[Array], Any]) -> tuple[Callable[[Array], Array], int]:
        def call(points: Array) -> Array:
            values = []
            for point in points if form is self._f else points.tolist():
                try:
                    values.append(self._f(point) if form is self._f else self._f(*point))
                except (ArithmeticError, ValueError) as error:
                    raise self._undefined(f"raised {error!r}", point) from error
            return _real(values).reshape(len(points), -1)

        return call, self._timed(call, self._trial_points(1)).shape[1]

    def _undefined(self, problem: str, point: Any) -> InputError:
        return InputError(
            f"f {problem} at {describe(point)}. Narrow the domain, or give f a value there."
        )


def describe(point: Any) -> str:
    shown = [repr(float(value)) for value in point]
    return f"x = {shown[0]}" if len(shown) == 1 else f"({', '.join(shown)})"


def _real(values: Any) -> Array:
    array = np.asanyarray(values)
    if array.dtype.kind not in "biufO":
        raise InputError(f"f returned {array.dtype} values. Return real numbers.")
    return numbers(array, "What f returns").astype(float)


def margin(n_checked: int, dimensions: int) -> float:
    """Return by how much the true largest error may well exceed that on so many fresh points.

    `python -m benchmarks convergence` tests the claims that this allows against the true errors.
    """
    if not n_checked:
        return math.inf
    doubt = max(math.pow(n_checked, -_MARGIN_POWER) - math.pow(_TRUSTED_COUNT, -_MARGIN_POWER), 0)
    return 1 + _MARGIN * math.sqrt(min(dimensions, _MOST_DIMENSIONS)) * doubt


def per_output(value: Any, name: str) -> Array:
    """Check a number, or a list with one for each output."""
    if isinstance(value, list | tuple) or np.ndim(value):
        return np.array([amount(each, f"{name}[{i}]") for i, each in enumerate(value)])
    return np.array(amount(value, name))


@dataclass(frozen=True, eq=False)
class Tolerance:
    """|error| ≤ absolute + relative · |f|, for each output. With both zero there is no tolerance.

    A search sees one error at each point, to be brought down to `level`. Under one absolute
    tolerance that is the largest absolute error. Otherwise it is in multiples of the error allowed.
    """

    absolute: Array  # (outputs,)
    relative: Array

    @classmethod
    def of(cls, tol: Array, rtol: Array, n_outputs: int) -> Self:
        for name, given in ("tol", tol), ("rtol", rtol):
            if given.ndim and len(given) != n_outputs:
                raise InputError(
                    f"{name} has {len(given)} value(s), and f has {n_outputs} output(s). "
                    "Give one number, or one for each output."
                )
        tolerance = cls(np.full(n_outputs, tol), np.full(n_outputs, rtol))
        allowed = tolerance.absolute + tolerance.relative
        if allowed.any() and not allowed.all():
            raise InputError(
                f"tol and rtol are both 0 for output {allowed.argmin()}. Make one of them positive."
            )
        return tolerance

    @property
    def is_uniform(self) -> bool:
        return not self.relative.any() and not np.ptp(self.absolute)

    @property
    def level(self) -> float:
        return float(self.absolute[0]) if self.is_uniform else 1.0

    def allowed(self, values: Array) -> Array:
        allowed: Array = self.absolute + self.relative * abs(values)
        return allowed

    def units(self, values: Array) -> Array:
        """Return what a unit of the search's error is in each of f's values, (points, outputs)."""
        return np.ones(values.shape) if self.is_uniform else self.allowed(values)

    def errors(self, deviations: Array, values: Array) -> Array:
        """Return the search's error at each point, from each output's absolute deviation."""
        with np.errstate(all="ignore"):
            errors = (deviations / self.units(values)).max(axis=1)
        return np.asarray(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
