"""Surrogates of awkward runs: clustered by an optimiser, failed, or with a field as their output.

clustered: 20 random runs, and 40 that close in on the function's least value. Coverage is that of
mean ± 1.96 std on 2,000 random points.
failed: 20 runs for each input, as they are, and with one replaced by a value that is 10 times their
range above the greatest.
field: 100 runs of a plume whose place, width and height vary, on a square grid. The peer fits a
scikit-learn Gaussian process to each of 30 principal components.
"""

import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import gmean
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import densekit as dk
from benchmarks.approximation.functions import STANDARD, UNSEEN, VARIED
from benchmarks.approximation.surrogate import problem_of


def fitted(X, y):
    return dk.SurrogateRegressor(n_jobs=1).fit(X, y)


def clustered(chosen, rng):
    results = []
    for f, domain in chosen:
        low, high = np.transpose(domain)
        new = rng.uniform(low, high, (2000, len(low)))
        steps = rng.normal(size=(40, len(low))) * np.geomspace(0.15, 0.005, 40)[:, None]
        near = np.clip(new[f(new).argmin()] + steps * (high - low), low, high)
        X = np.vstack([rng.uniform(low, high, (20, len(low))), near])
        mean, std = fitted(X, f(X)).predict(new, return_std=True)
        misses = abs(mean - f(new)) / std
        results.append((np.mean(misses <= 1.96), misses.max()))
    coverages, worst = np.transpose(results)
    print(
        f"Clustered: coverage {coverages.mean():.1%} on average and {coverages.min():.1%} at "
        f"least. The worst miss is {worst.max():.0f} standard deviations."
    )


def failed(chosen, rng):
    ratios, n_found, n_false = [], 0, 0
    for f, domain in chosen:
        problem = problem_of(f, domain, 20 * len(domain), 0, rng)
        y = np.append(problem.y.max() + 10 * np.ptp(problem.y), problem.y[1:])
        sound, spoilt = fitted(problem.X, problem.y), fitted(problem.X, y)
        n_false += bool(sound.notices_)
        n_found += "in row 0:" in " ".join(spoilt.notices_)
        errors = [problem.rmse(model.predict(problem.X_test)) for model in (spoilt, sound)]
        ratios.append(errors[0] / errors[1])
    print(
        f"Failed: found in {n_found} of {len(ratios)} fits, with {n_false} false alarms on sound "
        f"runs. The RMSE is {gmean(ratios):.2f} times that of sound runs in geometric mean."
    )


def field(side, rng):
    grid = np.indices((side, side)).reshape(2, -1).T / side

    def plume(X):
        distances = ((grid - 0.35 - 0.3 * X[:, None, :2]) ** 2).sum(axis=2)
        return (1 + X[:, 3:]) * np.exp(-distances / (0.02 + 0.04 * X[:, 2:3]))

    X, new = rng.random((100, 4)), rng.random((200, 4))
    Y, expected, began = plume(X), plume(new), time.perf_counter()
    model = fitted(X, Y)
    seconds, (mean, std) = time.perf_counter() - began, model.predict(new, return_std=True)
    with tempfile.TemporaryDirectory() as folder:
        dk.save(model, path := Path(folder) / "model")
        size = path.stat().st_size
    pca = PCA(min(30, len(grid)), random_state=0).fit(Y)
    kernel = ConstantKernel() * RBF(np.ones(4)) + WhiteKernel(1e-4, (1e-10, 1))
    peer = GaussianProcessRegressor(kernel, normalize_y=True)
    scores = np.column_stack([peer.fit(X, y).predict(new) for y in pca.transform(Y).T])
    ours, theirs = (
        np.sqrt(np.mean((each - expected) ** 2) / expected.var(axis=0).mean())
        for each in (mean, pca.inverse_transform(scores))
    )
    print(
        f"Field of {len(grid):,} outputs: RMSE {ours:.3f} of the spread against {theirs:.3f}, "
        f"coverage {np.mean(abs(mean - expected) <= 1.96 * std):.1%}, {size / 1e6:.1f} MB, "
        f"{seconds:.1f} s."
    )


def main(
    parts: Sequence[str] = ("clustered", "failed", "field"),
    *,
    functions: int = 24,
    side: int = 100,
    seed: int = 0,
):
    warnings.simplefilter("ignore")
    chosen = list((STANDARD | VARIED | UNSEEN).values())[:functions]
    known = {"clustered": (clustered, chosen), "failed": (failed, chosen), "field": (field, side)}
    for part, size in (known[name] for name in parts):
        part(size, np.random.default_rng(seed))
