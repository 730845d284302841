"""Gradient-boosted trees (Friedman, 2001), which join the teacher.

Trees see steps and thresholds that networks smooth over, so the two make different mistakes. They
only ever teach: the model that the user gets is a network.
"""

import math
import time
from dataclasses import dataclass

import numpy as np

from densekit.engine.cpu.training.trees import MOST_BINS, ROWS_AT_ONCE, TreeGrower, add_tree_outputs
from densekit.engine.samples import Samples
from densekit.formulas.losses import IDENTITY_LINK, LOGISTIC_LINK, Link
from densekit.spec.arrays import Array
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.training import TrainedModel, Training
from densekit.tabular.portfolio import N_ROUNDS, TreeConfig
from densekit.tabular.problem.splits import in_row_order
from densekit.tabular.problem.task import TargetTransform
from densekit.training.divergence import mean_loss
from densekit.training.driver import Work

_FEWEST_BINS = 32
_MOST_OFFERED_INPUTS = 48  # For the splits at one depth to choose among.
_MOST_ROWS = 200_000
_PATIENCE = 2  # Growing stops after so many rounds with no new least loss.
_PAUSE_SECONDS = 0.05  # Between looks at the clock and at Ctrl-C.


def tree_places(layout: InputLayout) -> Array:
    """Return the inputs that trees split on. One view of each number is enough for them."""
    first, n_leading = layout.start("position"), layout.start("scaled")
    return np.array([*range(n_leading), *range(first, first + layout.n_numbers), *layout.offered])


@dataclass(frozen=True, eq=False)
class Binning:
    """Cuts the inputs at `places` into even bins. A category's code is its bin."""

    places: Array
    starts: Array
    scales: Array
    n_bins: Array
    is_category: Array

    @classmethod
    def of(
        cls, layout: InputLayout, inputs: Array, most: int, rng: np.random.Generator
    ) -> "Binning":
        """Each fold's bins start elsewhere, so together they resolve more than one does."""
        places = tree_places(layout)
        x = inputs[:, places]
        low, high = x.min(axis=0), x.max(axis=0)
        is_category = (places >= layout.n_direct) & (places < layout.start("scaled"))
        is_flag = ((x == low) | (x == high)).all(axis=0)
        n_bins = np.where(is_flag, 2, most)
        scales = (n_bins - 1) / np.where(high > low, high - low, 1)
        starts = low - np.where(is_flag, 0.5, rng.random(len(places))) / scales
        n_bins = np.where(is_category, np.clip(high + 2, 2, most), n_bins).astype(int)
        starts, scales = np.where(is_category, 0, starts), np.where(is_category, 1, scales)
        return cls(places, starts.astype("f4"), scales.astype("f4"), n_bins, is_category)

    def __call__(self, inputs: Array) -> Array:
        """Return (places, rows) bytes, with the rows padded."""
        n_padded = -(-len(inputs) // ROWS_AT_ONCE) * ROWS_AT_ONCE
        bins = np.zeros((len(self.places), n_padded), np.uint8)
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
        learnt = sums[: len(inputs), : len(self.transform.start)]
        return self.transform.outputs_at(learnt).astype(np.float32)


class TreeTraining(Training[TreeConfig]):
    """The growing of one `Forest`. Trees that are cut short are not used."""

    def work(self, device: str, n_jobs: int) -> Work[None]:
        config, transform, rng = self.config, self.transform, np.random.default_rng(self.seed)
        split = self.split()
        training = rng.permutation(split.training[:_MOST_ROWS])
        samples, n_rows = self.samples.take(np.concatenate([training, split.held])), len(training)
        assert isinstance(samples.inputs, np.ndarray)
        n_bins = int(np.clip(n_rows // config.rows_per_bin, _FEWEST_BINS, MOST_BINS))
        binning = Binning.of(self.layout, samples.inputs[:n_rows], n_bins, rng)
        n_inputs, n_outputs = len(binning.places), len(transform.start)
        n_offered = min(math.ceil(config.input_share * n_inputs), _MOST_OFFERED_INPUTS)
        bins, kinds = binning(samples.inputs), np.c_[binning.n_bins, binning.is_category]
        shape = config.n_trees, config.depth, n_offered
        grower = TreeGrower(bins, kinds, n_rows, n_outputs, shape, config.rate, config.penalty)
        gradients = _Gradients(transform, samples, n_rows, grower)
        halves = [n_rows + places for places in split.halves()]
        parts = [samples.take(rows) for rows in halves]
        size, window = config.n_trees // N_ROUNDS, math.ceil(config.row_share * n_rows)
        losses, sums, paused = [], [], time.monotonic()
        for number in range(N_ROUNDS):
            draws = rng.random((size, config.depth, n_inputs), np.float32)
            offers = draws.argpartition(n_offered - 1)[..., :n_offered]
            firsts = rng.integers(n_rows - window + 1, size=size).tolist()
            for offered, first in zip(offers, firsts, strict=True):
                gradients.update()
                grower.grow(offered, first, first + window)
                if time.monotonic() > paused + _PAUSE_SECONDS:
                    yield
                    paused = time.monotonic()
            sums.append([grower.outputs[rows, :n_outputs] for rows in halves])
            pairs = zip(sums[-1], parts, strict=True)
            losses.append([mean_loss(transform.loss, z + transform.start, own) for z, own in pairs])
            means, self.done = np.mean(losses, axis=1), (number + 1) / N_ROUNDS
            if number - means.argmin() >= _PATIENCE:
                break
        # As with networks, each half of the held-out rows is predicted at the other's best round.
        chosen = [sums[best][half] for half, best in enumerate(np.argmin(losses, axis=0)[::-1])]
        outputs = transform.outputs_at(in_row_order(halves, chosen)).astype(np.float32)
        kept = slice(size * (int(means.argmin()) + 1))
        forest = Forest(binning, grower.splits[kept].copy(), grower.values[kept].copy(), transform)
        if np.isfinite(outputs).all():
            self.result = TrainedModel(forest, outputs, [], means.tolist())
        self.done = 1


class _Gradients:
    """Writes each training row's gradient and curvature, for a loss with its usual link."""

    def __init__(
        self, transform: TargetTransform, samples: Samples, n_rows: int, grower: TreeGrower
    ) -> None:
        count, targets = len(transform.start), samples.targets[:n_rows]
        self._link: Link = transform.loss.link
        self._power = np.array(transform.loss.setting, np.float32)  # Of a deviance.
        self._start = transform.start.astype(np.float32)[:, None]
        one_hot = targets == np.arange(count) if self._link.normalised else targets
        self._targets = np.ascontiguousarray(one_hot.T, np.float32)
        self._gaps = np.nonzero(np.isnan(self._targets))
        self._weights = None if samples.weights is None else samples.weights[:n_rows]
        self._sums, self._out = grower.outputs[:n_rows, :count].T, grower.gradients[:n_rows].T

    def update(self) -> None:
        predicted = np.add(self._sums, self._start, order="C")
        curvature: Array | float = 1.0
        factors = self._weights
        if self._link is LOGISTIC_LINK:
            predicted = 0.5 + 0.5 * np.tanh(0.5 * predicted)
            curvature = (predicted * (1 - predicted)).max(axis=0)
        elif self._link.normalised:
            predicted = np.exp(predicted - predicted.max(axis=0))
            predicted /= predicted.sum(axis=0)
            # The classes share one curvature: that between the two likeliest, or a little more.
            curvature = 0.5 - 0.5 * np.square(predicted).sum(axis=0)
        elif self._link is not IDENTITY_LINK:
            predicted = np.exp(predicted.clip(-30, 30))
            curvature = np.fmax(predicted, self._targets)
            if self._power != 1:
                own = predicted ** (1 - self._power)
                curvature, factors = curvature * own, own if factors is None else own * factors
            curvature = curvature.mean(axis=0)
        predicted -= self._targets
        predicted[self._gaps] = 0
        if factors is not None:
            predicted *= factors
        if self._weights is not None:
            curvature = curvature * self._weights
        self._out[: len(predicted)], self._out[-1] = predicted, curvature
