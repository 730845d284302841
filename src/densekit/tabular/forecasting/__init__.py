"""Forecasts: a structural trend, networks that learn what it leaves, and rolling origins.

`series` finds the time, the keys and the cycles. `trend` fits the trend with `kriging`, and
`carrying` builds it into a finished network. `forecast` is what a fit calls, and has the backtest.
"""
