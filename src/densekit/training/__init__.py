"""Fitting networks: recipes, the loop, stopping, and running many fits at once."""
