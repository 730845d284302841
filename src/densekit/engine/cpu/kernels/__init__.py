"""The kernels. Each is specialised on its formulas and takes all sizes at run time."""
