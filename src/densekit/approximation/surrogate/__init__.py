"""Surrogate models: networks with error bars, fitted to few runs of a costly function."""
