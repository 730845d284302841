"""The parts of MLPClassifier and MLPRegressor, which behave as scikit-learn's do."""
