"""Benchmarks of speed, accuracy and approximation. `python -m benchmarks` lists them."""
