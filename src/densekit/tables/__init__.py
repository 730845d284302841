"""Tables: files and frames in, columns of known meaning out."""

from densekit.tables.columns import Columns, read_columns
from densekit.tables.files import read_table
from densekit.tables.frames import as_frame, as_series
from densekit.tables.giveaways import find_giveaways
from densekit.tables.inference import infer_schema
from densekit.tables.table import Table
from densekit.tables.targets import Target, read_target

__all__ = [
    "Columns",
    "Table",
    "Target",
    "as_frame",
    "as_series",
    "find_giveaways",
    "infer_schema",
    "read_columns",
    "read_table",
    "read_target",
]
