"""The tabular recipe for a table that comes in pieces, from files or from a cluster's partitions.

A `survey` of every piece gives a sample, and from it an `outline` of the columns. A `census` counts
the categories' levels. With the `syllabus` that follows, pieces are encoded and dealt into `blocks`
that each resemble the whole table. `rounds` train on the blocks, and the `lesson` keeps track,
writes a `checkpoint` and makes the record. `local` does all this on one machine, through a `spill`.
"""
