"""The largest inputs accepted. Each is checked before the memory for it is allocated."""

MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
MAX_PARAMETERS = 1_000_000_000
MAX_MODEL_FILE_BYTES = 16 * 2**30
