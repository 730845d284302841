"""Pictures of functions, networks and explanations. Each function returns a matplotlib `Figure`."""

from densekit.plots.equations import solution
from densekit.plots.explanations import effect, explanation, importances
from densekit.plots.networks import (
    approximation,
    error_by_width,
    error_map,
    loss_curves,
    ramps,
)
from densekit.plots.structure import diagram

__all__ = [
    "approximation",
    "diagram",
    "effect",
    "error_by_width",
    "error_map",
    "explanation",
    "importances",
    "loss_curves",
    "ramps",
    "solution",
]
