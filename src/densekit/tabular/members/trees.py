"""Gradient-boosted trees (Friedman, 2001), as members of the teacher.

Trees see steps and thresholds that networks smooth over, so the two make different mistakes. They
only ever teach: the model that the user gets is a network.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from densekit.engine.cpu.training.trees import MOST_BINS, ROWS_AT_ONCE, TreeGrower, add_tree_outputs
from densekit.engine.samples import Samples
from densekit.formulas.losses import IDENTITY_LINK, LOGISTIC_LINK, Link
from densekit.spec.arrays import Array
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members import portfolio
from densekit.tabular.members.portfolio import TreeConfig
from densekit.tabular.members.training import FoldModel
from densekit.tabular.problem.splits import Split, in_row_order
from densekit.tabular.problem.transforms import TargetTransform
from densekit.training.divergence import mean_loss
from densekit.training.driver import Work

_FEWEST_TREE_BINS, _ROWS_PER_TREE_BIN = 32, 40
_MOST_TREE_INPUTS, _MOST_TREE_ROWS = 48, 200_000
_TREE_PATIENCE = 2  # In rounds.
_PAUSE_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class Binning:
    """Cuts the inputs at `places` into even bins. A category's code is its bin."""

    places: Array
    starts: Array
    scales: Array
    n_bins: Array
    is_category: Array

    @classmethod
    def of(cls, layout: InputLayout, inputs: Array, rng: np.random.Generator) -> "Binning":
        """Each fold's bins start elsewhere, so together they resolve more than one does."""
        first, n_leading = layout.start("position"), layout.start("scaled")
        places = np.r_[:n_leading, first : first + layout.n_numbers, layout.offered]
        places = places.astype(np.int64)
        x = inputs[:, places]
        low, high = x.min(axis=0), x.max(axis=0)
        is_category = (places >= layout.n_direct) & (places < n_leading)
        is_flag = ((x == low) | (x == high)).all(axis=0)
        most = np.clip(len(x) // _ROWS_PER_TREE_BIN, _FEWEST_TREE_BINS, MOST_BINS)
        n_bins = np.where(is_flag, 2, most)
        scales = (n_bins - 1) / np.where(high > low, high - low, 1)
        starts = low - np.where(is_flag, 0.5, rng.random(len(places))) / scales
        n_bins = np.where(is_category, np.clip(high + 2, 2, most), n_bins)
        starts, scales = np.where(is_category, 0, starts), np.where(is_category, 1, scales)
        return cls(
            places, starts.astype("f4"), scales.astype("f4"), n_bins.astype(int), is_category
        )

    def __call__(self, inputs: Array) -> Array:
        """Return (places, rows) bytes, with the rows padded."""
        bins = np.zeros(
            (len(self.places), -(-len(inputs) // ROWS_AT_ONCE) * ROWS_AT_ONCE), np.uint8
        )
        x = inputs.take(self.places, axis=1)
        x -= self.starts
        x *= self.scales
        bins[:, : len(inputs)] = x.clip(0, (self.n_bins - 1).astype("f4"), out=x).astype(np.uint8).T
        return bins


@dataclass(frozen=True, eq=False)
class Forest:
    """Boosted trees. Called on encoded rows, it gives raw outputs as a finished network does."""

    binning: Binning
    splits: Array
    values: Array
    transform: TargetTransform

    def __call__(self, inputs: Array) -> Array:
        bins = self.binning(inputs)
        sums = np.zeros((bins.shape[1], self.values.shape[2]), np.float32)
        add_tree_outputs(bins, self.splits, self.values, sums)
        return _finished(self.transform, sums[: len(inputs)])


def _finished(transform: TargetTransform, sums: Array) -> Array:
    z = sums[:, : len(transform.start)] + transform.start
    return np.asarray(transform.gain * z + transform.shift, np.float32)


class BoostingRun:
    """The growing of one `Forest`, with the interface of a `MemberRun`."""

    def __init__(
        self,
        config: TreeConfig,
        layout: InputLayout,
        transform: TargetTransform,
        seed: int,
        samples: Samples,
        split: Callable[[], Split],
    ) -> None:
        self._config, self._layout, self._transform = config, layout, transform
        self._seed, self._samples, self._split = seed, samples, split
        self.result: FoldModel | None = None
        self.done = 0.0

    def finish(self) -> None:
        """Trees that were cut short are not used."""

    def work(self, n_jobs: int = 1) -> Work[None]:
        config, transform, rng = self._config, self._transform, np.random.default_rng(self._seed)
        split = self._split()
        training, held = rng.permutation(split.training[:_MOST_TREE_ROWS]), split.held
        samples, n_training = self._samples.take(np.concatenate([training, held])), len(training)
        assert isinstance(samples.inputs, np.ndarray)
        binning = Binning.of(self._layout, samples.inputs[:n_training], rng)
        n_inputs, n_outputs = len(binning.places), len(transform.start)
        n_offered = min(math.ceil(config.input_share * n_inputs), _MOST_TREE_INPUTS)
        grower = TreeGrower(
            binning(samples.inputs),
            np.column_stack([binning.n_bins, binning.is_category]),
            n_training,
            n_outputs,
            (config.n_trees, config.depth, n_offered),
            config.rate,
            config.penalty,
        )
        gradients = _Gradients(transform, samples, n_training, grower)
        halves = [n_training + places for places in split.halves()]
        parts = [samples.take(rows) for rows in halves]
        size, window = (
            config.n_trees // portfolio.N_ROUNDS,
            math.ceil(config.row_share * n_training),
        )
        losses: list[list[float]] = []
        sums, paused = [], time.monotonic()
        while len(losses) < portfolio.N_ROUNDS and not _has_stalled(losses):
            offers = rng.random((size, config.depth, n_inputs), np.float32).argpartition(
                n_offered - 1
            )[..., :n_offered]
            for offered, first in zip(
                offers, rng.integers(n_training - window + 1, size=size).tolist(), strict=True
            ):
                gradients.update()
                grower.grow(offered, first, first + window)
                if time.monotonic() > paused + _PAUSE_SECONDS:
                    yield
                    paused = time.monotonic()
            sums.append([grower.outputs[rows] for rows in halves])
            losses.append(
                [
                    mean_loss(transform.loss, z[:, :n_outputs] + transform.start, part)
                    for z, part in zip(sums[-1], parts, strict=True)
                ]
            )
            self.done = len(losses) / portfolio.N_ROUNDS
        # As with networks, each half of the held-out rows is predicted at the other's best round.
        means, by_half = np.mean(losses, axis=1), np.argmin(losses, axis=0)[::-1]
        outputs = _finished(
            transform, in_row_order(halves, [sums[best][n] for n, best in enumerate(by_half)])
        )
        count = size * (int(means.argmin()) + 1)
        forest = Forest(
            binning, grower.splits[:count].copy(), grower.values[:count].copy(), transform
        )
        if np.isfinite(outputs).all():
            self.result = FoldModel(forest, outputs, [], means.tolist())
        self.done = 1.0


def _has_stalled(losses: list[list[float]]) -> bool:
    return bool(losses) and len(losses) - 1 - np.mean(losses, axis=1).argmin() >= _TREE_PATIENCE


class _Gradients:
    """Writes each training row's gradient and curvature, for a loss with its canonical link."""

    def __init__(
        self, transform: TargetTransform, samples: Samples, n_rows: int, grower: TreeGrower
    ) -> None:
        count, targets = len(transform.start), samples.targets[:n_rows]
        self._link: Link = transform.loss.link
        self._start = transform.start.astype(np.float32)[:, None]
        one_hot = targets == np.arange(count) if self._link.normalised else targets
        self._targets = np.ascontiguousarray(one_hot.T, np.float32)
        self._weights = None if samples.weights is None else samples.weights[:n_rows]
        self._sums, self._out = grower.outputs[:n_rows, :count].T, grower.gradients[:n_rows].T

    def update(self) -> None:
        predicted = np.add(self._sums, self._start, order="C")
        curvature: Array | float = 1.0
        if self._link is LOGISTIC_LINK:
            predicted = 0.5 + 0.5 * np.tanh(0.5 * predicted)
            curvature = predicted[0] * (1 - predicted[0])
        elif self._link.normalised:
            predicted = np.exp(predicted - predicted.max(axis=0))
            predicted /= predicted.sum(axis=0)
            # The classes share one curvature: that between the two likeliest, or a little more.
            curvature = 0.5 - 0.5 * np.square(predicted).sum(axis=0)
        elif self._link is not IDENTITY_LINK:
            predicted = np.exp(np.minimum(predicted, 30))
            curvature = np.maximum(predicted, self._targets).mean(axis=0)
        predicted -= self._targets
        if self._weights is not None:
            predicted *= self._weights
            curvature = curvature * self._weights
        self._out[: len(predicted)], self._out[-1] = predicted, curvature
