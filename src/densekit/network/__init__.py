"""Dense layers and multilayer perceptrons, as users see them."""

from densekit.network.dense import Dense
from densekit.network.mlp import MLP

__all__ = ["MLP", "Dense"]
