"""The tabular fit for a table that comes in chunks, from files or from a cluster's partitions.

A first pass draws a `sample`, which decides the columns and the `splits`. A second takes a `census`
of the categories. The `preprocessor` then encodes each chunk, and deals its rows into `shards` that
each resemble the whole table. The `search` trains on the shards in `rounds`, and writes a
`checkpoint`. `local` takes these steps on one machine, and `densekit.dask` on a cluster.
"""
