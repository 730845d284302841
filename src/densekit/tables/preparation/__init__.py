"""A table's targets, weights, groups and times, read in one way for every kind of fit."""
