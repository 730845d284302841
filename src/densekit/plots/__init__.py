"""Pictures of approximations and networks. Each function returns a matplotlib `Figure`."""

from densekit.plots.errors import approximation, error_by_width, error_map
from densekit.plots.networks import diagram, loss_curves, ramps

__all__ = ["approximation", "diagram", "error_by_width", "error_map", "loss_curves", "ramps"]
