"""sin(x) + 0.3x as a sum of ReLU units: 24 points drawn at random, beside the 24 best knots.

Usage: python examples/classic_picture.py [PICTURE.png]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import densekit as dk

N_KNOTS = 24
DOMAIN = (-2 * np.pi, 2 * np.pi)


def f(x):
    return np.sin(x) + 0.3 * x


grid = np.linspace(*DOMAIN, 1000)
sampled = np.random.default_rng(0).choice(grid, N_KNOTS, replace=False)
through_samples = dk.interpolate(sampled, f(sampled))

# 24 knots bound 23 segments. With no tolerance, the result is the best network of that width.
best = dk.approximate(f, DOMAIN, max_width=N_KNOTS - 1).network
hidden = best.layers[0]
best_knots = np.append(-hidden.bias / hidden.weights[0], DOMAIN[1])

figure, axes = plt.subplots(
    2, 2, figsize=(10, 5), height_ratios=[5, 2], sharex=True, layout="tight"
)
columns = [("random points", through_samples, sampled), ("best knots", best, best_knots)]
for (top, bottom), (name, network, knots) in zip(axes.T, columns, strict=True):
    errors = network(grid) - f(grid)
    top.plot(grid, f(grid), color="#b5b5b5", linewidth=4, label="sin(x) + 0.3x")
    top.plot(grid, network(grid), color="#e0600f", label="ReLU network")
    top.plot(knots, network(knots), "o", color="#1f6fb4", markersize=4, label="knots")
    top.set_title(f"{N_KNOTS} {name}: largest error {abs(errors).max():.2g}")
    bottom.plot(grid, errors, color="#e0600f", linewidth=1)
    bottom.set_xlabel("x")
    print(top.get_title())
axes[0, 0].legend(frameon=False)
axes[1, 0].set_ylabel("error")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "classic_picture.png", dpi=100)
