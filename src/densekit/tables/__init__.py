"""Tables: files and frames in, columns of known meaning out."""

from densekit.tables.frames import as_frame as as_frame
from densekit.tables.frames import as_series as as_series
from densekit.tables.io.typed import read_table as read_table
from densekit.tables.preparation.leakage import find_giveaways as find_giveaways
from densekit.tables.preparation.targets import Target as Target
from densekit.tables.preparation.targets import read_target as read_target
from densekit.tables.schema.columns import Columns as Columns
from densekit.tables.schema.columns import read_columns as read_columns
from densekit.tables.schema.columns import read_row as read_row
from densekit.tables.schema.inference import infer_schema as infer_schema
from densekit.tables.table import Table as Table
