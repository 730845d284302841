"""Networks built to match given points, or a function to a given tolerance."""

from densekit.approximation.hinges import interpolate
from densekit.approximation.tolerance import Approximation, approximate

__all__ = ["Approximation", "approximate", "interpolate"]
