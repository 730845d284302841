"""Which rows of a sheet or a text file are its header, its data, and neither."""
