"""Tables: files and frames in, columns of known meaning out."""

from densekit.tables.frames import as_frame, as_series
from densekit.tables.io.typed import read_table
from densekit.tables.preparation.leakage import find_giveaways
from densekit.tables.preparation.targets import Target, read_target
from densekit.tables.schema.columns import Columns, read_columns, read_row
from densekit.tables.schema.inference import infer_schema
from densekit.tables.table import Table

__all__ = [
    "Columns",
    "Table",
    "Target",
    "as_frame",
    "as_series",
    "find_giveaways",
    "infer_schema",
    "read_columns",
    "read_row",
    "read_table",
    "read_target",
]
