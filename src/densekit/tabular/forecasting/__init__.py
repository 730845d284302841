"""Forecasts: a baseline of smoothed trends and seasons, and networks that learn what it leaves.

`forecast` wraps an ordinary fit, and is all that other packages import. `keys` and `series` sort
the rows into a grid. `detrending` fits the `baseline` to it, without its `outliers` and the other
columns' `effects`, and writes it as `terms`, which `carrying` builds into the finished network.
"""
