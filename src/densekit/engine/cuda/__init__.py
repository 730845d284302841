"""Trains on an NVIDIA GPU: one resident kernel interprets each network's list of tasks.

`jobs` places a network in memory and says what a step computes, `schedule` cuts that into tiles
for thread blocks, `source` completes the kernel, and `launch` starts many networks at once.
"""
