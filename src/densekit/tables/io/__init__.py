"""Files in and out: formats, headers, rows that are not data, and reading in chunks."""
