"""Using a fitted record on new rows. Nothing here loads scikit-learn."""

from densekit.prediction.predictor import Predictor

__all__ = ["Predictor"]
