"""Trains on an NVIDIA GPU: one resident kernel interprets each network's list of tasks.

`layout` places a network in memory, `jobs` says what a step computes, `schedule` cuts that into
tiles for thread blocks, `source` completes the kernel, and `launch` starts many networks at once.
"""
