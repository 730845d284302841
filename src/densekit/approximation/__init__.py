"""Networks built to match given points, or a function to a given tolerance."""

from densekit.approximation.api import Approximation, approximate
from densekit.approximation.relu.basis import interpolate

__all__ = ["Approximation", "approximate", "interpolate"]
