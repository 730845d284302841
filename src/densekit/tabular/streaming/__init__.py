"""The tabular fit for a table that comes in chunks, from files or from a cluster's partitions.

A first pass draws a `sample`, which decides the columns and the `splits`. The `preprocessor` counts
the categories in a second, and then encodes each chunk and deals its rows into `shards`. The
`search` trains on those in `rounds`, and writes a `checkpoint`. `local` takes these steps on one
machine, and `densekit.dask` on a cluster.
"""
