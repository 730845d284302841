"""Replacements for scikit-learn's MLPClassifier and MLPRegressor.

`base` turns a call into a `TrainingProblem`, `solvers` returns a `Solution` to it, and `base` alone
then assigns the fitted attributes.
"""
