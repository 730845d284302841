"""A photograph as a function of (row, column), fitted by a network of sines (SIREN).

Usage: python examples/image.py [PICTURE.png]
The photograph, of Grace Hopper, comes with matplotlib.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook

import densekit as dk

SIDE = 128


def positions(count):
    """Return a square grid of (row, column), in pixels of the small picture."""
    steps = np.linspace(0, SIDE - 1, count)
    return np.stack(np.meshgrid(steps, steps, indexing="ij"), axis=-1)


with cbook.get_sample_data("grace_hopper.jpg") as file:
    colours = plt.imread(file)[:512, :512] / 255
picture = colours.reshape(SIDE, 4, SIDE, 4, 3).mean(axis=(1, 3, 4))

net = dk.MLP([2, 64, 64, 64, 64, 64, 1], "sine", random_state=0)
net.fit(positions(SIDE).reshape(-1, 2), picture.ravel(), epochs=150, random_state=0)

decibels = -10 * np.log10(np.mean((net(positions(SIDE))[..., 0] - picture) ** 2))
print(f"Peak signal-to-noise ratio: {decibels:.1f} dB")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.8), layout="constrained")
left.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
left.set(title=f"{SIDE} × {SIDE} pixels", xticks=[], yticks=[])
right.imshow(net(positions(4 * SIDE))[..., 0], cmap="gray", vmin=0, vmax=1)
right.set(title="The network, on a grid four times as fine", xticks=[], yticks=[])
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "image.png", dpi=100)
