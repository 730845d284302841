"""The largest inputs accepted. Each is checked before the memory for it is allocated."""

MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 2**26
MAX_CLASSES = 10_000
MAX_PARAMETERS = 1_000_000_000
MAX_MODEL_FILE_BYTES = 16 * 2**30

MAX_LINE_BYTES = 32 * 2**20  # In CSV and JSON Lines.
MAX_JSON_DEPTH = 64
# A sheet and JSON store only their filled cells, but a table holds the empty ones too. Above this
# many cells, one in `MAX_CELLS_PER_VALUE` must be filled.
MAX_SPARSE_CELLS = 5_000_000
MAX_CELLS_PER_VALUE = 100
# A workbook is a zip file. Above this size, it may not unpack to more than so many times its own.
MAX_UNZIPPED_BYTES = 100_000_000
MAX_UNZIPPED_RATIO = 100
