"""`approximate`: checks its arguments, picks the method and words the result."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from densekit.approximation.function import Box, Function, Tolerance, describe, margin, per_output
from densekit.approximation.measurement import Obstacle, Request, SearchResult, relative_errors
from densekit.approximation.relu.search import USUAL_MAX_WIDTH, fit_polyline
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.activations import ActivationLike, Identity, Relu, as_activation
from densekit.messages import progress
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.spec.details import MeasuredAccuracy
from densekit.validation import Seed, amount, count, float_type, generator

_LEAST_EVALUATIONS = 64
_CUT_SHORT = Obstacle.TIME, Obstacle.EVALUATIONS, Obstacle.INTERRUPTED


@dataclass(frozen=True, eq=False)
class Approximation:
    """A network and how close it came. Its errors are measurements, not proofs."""

    network: MLP
    max_error: float
    converged: bool
    message: str
    tol: Any = field(repr=False)  # As given,
    rtol: Any = field(repr=False)
    tolerance: Tolerance = field(repr=False)  # and for each output.
    domain: Any = field(repr=False)
    max_errors: Array = field(repr=False)  # (outputs,)
    max_relative_errors: Array = field(repr=False)  # (outputs,)
    worst_point: Array = field(repr=False)  # (dimensions,): relative to the tolerance there.
    points: Array = field(repr=False)  # (n, dimensions): where f was sampled to make the network.
    n_evaluations: int = field(repr=False)
    n_checked: int = field(repr=False)  # Points drawn afresh to measure this network.
    width: int = field(repr=False)  # The number of units in a hidden layer.
    history: dict[int, float] = field(repr=False)  # The error reached at each width on the way.

    @property
    def activation(self) -> str:
        """The name of the hidden layers' activation."""
        names = [layer.activation for layer in self.network.layers]
        return next((n for n in names if isinstance(n, str) and n != "identity"), "custom")


def approximate(
    f: Callable[..., Any],
    domain: Any,
    tol: Any = None,
    *,
    rtol: Any = 0,
    dtype: Any = "float64",
    activation: ActivationLike | None = None,
    time_limit: float | None = 60.0,
    max_evaluations: int | None = None,
    max_width: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    _clock: Callable[[], float] = time.perf_counter,
) -> Approximation:
    """Find a small network with |error| ≤ tol + rtol · |f| all over the domain, in `dtype`.

    `domain` is (low, high), and f takes an array (n,); or it is a list of such pairs, and f takes
    (n, d). f returns (n,) or (n, outputs). A function of plain floats works too. `tol` and `rtol`
    are numbers, or lists with one for each output. With `max_width` alone, the result is the most
    accurate network found of that width.

    `activation=None` means "relu" in one dimension, with the fewest units possible, and "tanh" in
    several, or a surrogate's own choice if evaluations are scarce. If a limit is reached first, the
    result holds the best network found, and `converged` is false. Progress goes to standard error
    if `verbose`, by default when that is a terminal.
    """
    box, rng, dtype = Box(domain), generator(random_state), float_type(dtype)
    check_n_jobs(n_jobs)
    absolute, relative = per_output(0 if tol is None else tol, "tol"), per_output(rtol, "rtol")
    if not (absolute.any() or relative.any() or (tol is None and max_width is not None)):
        raise InputError(
            f"tol={tol!r} sets no goal. Give a tol or an rtol above 0, or max_width alone."
        )
    chosen = None if activation is None else as_activation(activation)
    if chosen == Identity():
        raise InputError("activation='identity' gives only straight lines. Use 'relu' or 'tanh'.")
    width = USUAL_MAX_WIDTH if max_width is None else count(max_width, "max_width")
    evaluations = math.inf if max_evaluations is None else count(max_evaluations, "max_evaluations")
    if evaluations < _LEAST_EVALUATIONS:
        raise InputError(
            f"max_evaluations={evaluations} is too few to fit a network and then measure it. "
            f"Allow at least {_LEAST_EVALUATIONS}."
        )
    seconds = math.inf if time_limit is None else amount(time_limit, "time_limit", zero=False)
    function = Function(f, box, evaluations, seconds, _clock)
    tolerance = Tolerance.of(absolute, relative, function.n_outputs)
    function.nonzero = (tolerance.absolute == 0) & (tolerance.relative > 0)

    goal = f" (tolerance {tolerance.level:g})" if tolerance.level else ""
    goal = goal if tolerance.is_uniform else " times the tolerance"

    def report(width: int, error: float) -> None:
        show(text=f"width {width}, error {error:.2e}{goal}, {function.n_evaluations:,} evaluations")

    log = sys.stderr if verbose else None
    with progress("sampling", live=verbose in (None, True), log=log) as show:
        request = Request(function, tolerance, dtype, width, rng, n_jobs, report)
        if box.dimensions == 1 and chosen in (None, Relu()):
            found = fit_polyline(request)
        else:
            from densekit.approximation.smooth.search import fit_smooth  # SciPy is slow to import.

            found = fit_smooth(request, chosen)
    return _result(request, found, domain, tol, rtol)


def _result(
    request: Request, found: SearchResult, domain: Any, tol: Any, rtol: Any
) -> Approximation:
    measured, tolerance, box = found.measured, request.tolerance, request.function.box
    errors, relative = measured.deviations.max(axis=0), relative_errors(measured).max(axis=0)
    if tolerance.level:
        converged = measured.error <= request.goal(found.n_checked)
    else:
        converged = found.obstacle not in _CUT_SHORT
    if np.isfinite(errors).all():
        shown = relative if tolerance.relative.any() and np.isfinite(relative).all() else errors[:0]
        accuracy = MeasuredAccuracy(box.low, box.high, errors, shown, found.n_checked)
        found.network._keep_accuracy(accuracy)
    return Approximation(
        network=found.network,
        max_error=float(errors.max()),
        converged=bool(converged),
        message=_message(request, found, converged),
        tol=tol,
        rtol=rtol,
        tolerance=tolerance,
        domain=domain,
        max_errors=errors,
        max_relative_errors=relative,
        worst_point=measured.points[measured.errors.argmax()],
        points=found.points,
        n_evaluations=request.function.n_evaluations,
        n_checked=found.n_checked,
        width=found.width,
        history=found.history,
    )


def _message(request: Request, found: SearchResult, converged: bool) -> str:
    measured, tolerance = found.measured, request.tolerance
    row = measured.errors.argmax()
    point = describe(measured.points[row])
    cause = found.obstacle.value.format(dtype=request.dtype)
    text = f"The largest error found on {found.n_checked:,} fresh points is {measured.error:.3g}"
    if not tolerance.level:
        return f"{text}." if converged else f"{text}. The search ended early: {cause}."
    goal = f"tolerance of {tolerance.level:g}"
    if not tolerance.is_uniform:
        text, goal = f"{text} times the error allowed", "tolerance"
        if len(tolerance.absolute) > 1:
            shares = measured.deviations[row] / tolerance.units(measured.values[row])
            point += f" in output {shares.argmax()}"
    if converged:
        return f"{text}, within the {goal}."
    if measured.error <= tolerance.level:
        factor = margin(found.n_checked, request.function.box.dimensions)
        return (
            f"{text}, but between so few the error may be {factor:.3g} times as large. "
            f"The {goal} is not confirmed: {cause}."
        )
    return f"{text}, at {point}. The {goal} was not met: {cause}."
