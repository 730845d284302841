"""The tabular models: a raw table in, and a calibrated network out.

`fit` is the one way in, for Python, the command and Dask. docs/architecture.md follows a table
through the stages here, each of which imports only from those before it.
"""
