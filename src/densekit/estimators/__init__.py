"""Estimators with scikit-learn's interface: the drop-in perceptrons and the tabular models."""
