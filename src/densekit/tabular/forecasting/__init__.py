"""Forecasts: a structural trend, networks that learn what it leaves, and rolling origins.

`series` finds the time, the keys and the cycles. `trend` fits the trend with `kriging`, `carrying`
builds it into a finished network, and `backtest` scores the method on the latest rows. `forecast`
is what a fit calls.
"""
