"""`approximate`: checks its arguments, picks the method and words the result."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console

from densekit.approximation.function import Box, Function, describe
from densekit.approximation.knots import USUAL_MAX_WIDTH, fit_polyline
from densekit.approximation.result import Report
from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.activations import ActivationLike, as_activation
from densekit.network import MLP
from densekit.spec.arrays import Array
from densekit.validation import Seed, amount, count, generator

_LEAST_EVALUATIONS = 64


@dataclass(frozen=True, eq=False)
class Approximation:
    """A network and how close it came. `max_error` is a measurement, not a proof."""

    network: MLP
    max_error: float
    converged: bool
    message: str
    tol: float = field(repr=False)
    domain: Any = field(repr=False)
    worst_point: Array = field(repr=False)  # (dimensions,)
    points: Array = field(repr=False)  # (n, dimensions): where f was sampled to make the network.
    n_evaluations: int = field(repr=False)
    history: dict[int, float] = field(repr=False)  # The error reached at each width on the way.

    @property
    def width(self) -> int:
        """The number of units in a hidden layer."""
        return self.network.widths[-2]


def approximate(
    f: Callable[..., Any],
    domain: Any,
    tol: float,
    *,
    activation: ActivationLike | None = None,
    time_limit: float | None = 60.0,
    max_evaluations: int | None = None,
    max_width: int | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Approximation:
    """Find a small float64 network whose absolute error is at most `tol` all over the domain.

    `domain` is (low, high), and f takes an array (n,); or it is a list of such pairs, and f takes
    (n, d). f returns (n,) or (n, outputs). A function of plain floats works too.

    `activation=None` means "relu" in one dimension, with the fewest units possible, and "tanh" in
    several. If a limit is reached first, the result holds the best network found, and `converged`
    is false. Progress goes to standard error if `verbose`, by default when that is a terminal.
    """
    box, tol, rng = Box(domain), amount(tol, "tol", zero=False), generator(random_state)
    check_n_jobs(n_jobs)
    usual = "relu" if box.dimensions == 1 else "tanh"
    chosen = as_activation(usual if activation is None else activation)
    if chosen.name == "identity":
        raise InputError("activation='identity' gives only straight lines. Use 'relu' or 'tanh'.")
    width = USUAL_MAX_WIDTH if max_width is None else count(max_width, "max_width")
    evaluations = math.inf if max_evaluations is None else count(max_evaluations, "max_evaluations")
    if evaluations < _LEAST_EVALUATIONS:
        raise InputError(
            f"max_evaluations={evaluations} is too few to fit a network and then measure it. "
            f"Allow at least {_LEAST_EVALUATIONS}."
        )
    seconds = math.inf if time_limit is None else amount(time_limit, "time_limit", zero=False)
    function = Function(f, box, evaluations, seconds)

    with _progress(verbose, function, tol) as report:
        if box.dimensions == 1 and chosen.name == "relu":
            found = fit_polyline(function, tol, width, rng, report)
        else:
            from densekit.approximation.smooth import fit_smooth  # SciPy is slow to import.

            found = fit_smooth(function, tol, chosen, width, rng, n_jobs, report)

    converged = found.error <= tol
    message = f"The largest error found is {found.error:.3g}, " + (
        f"within the tolerance of {tol:g}."
        if converged
        else f"at {describe(found.worst_point)}. The tolerance of {tol:g} was not met: "
        f"{found.obstacle.value}."
    )
    return Approximation(
        network=found.network,
        max_error=found.error,
        converged=converged,
        message=message,
        tol=tol,
        domain=domain,
        worst_point=found.worst_point,
        points=found.points,
        n_evaluations=function.n_evaluations,
        history=found.history,
    )


@contextmanager
def _progress(verbose: bool | None, function: Function, tol: float) -> Iterator[Report]:
    """One changing line on a terminal; elsewhere, if asked for, a line for each report."""

    def line(width: int, error: float) -> str:
        return (
            f"width {width}, error {error:.2e} (tolerance {tol:g}), "
            f"{function.n_evaluations:,} evaluations"
        )

    console = Console(stderr=True, highlight=False)
    if verbose in (None, True) and (console.is_terminal or console.is_jupyter):
        with console.status("sampling") as status:
            yield lambda width, error: status.update(line(width, error))
    else:
        yield lambda width, error: console.print(line(width, error)) if verbose else None
