"""The tasks that predict quantities: a mean, under squared error or a deviance, or quantiles.

Their outputs are shares of the way from the target's lower bound to its upper one. `choose_task`
picks one of them, or classification.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from densekit import metrics
from densekit.errors import InputError
from densekit.fork_safe import cached_property
from densekit.formulas import exp, maximum, minimum
from densekit.formulas.expression import trace
from densekit.formulas.losses import LOSSES, Huber, Link, Loss, Quantile, Tweedie
from densekit.spec.arrays import Array
from densekit.spec.record import Classes, Quantities
from densekit.tables import Target
from densekit.tabular.options import TabularOptions
from densekit.tabular.problem.task import (
    MOST_ENCODING_TARGETS,
    Classification,
    Compression,
    Multilabel,
    TargetTransform,
    Task,
    Transforms,
    filled,
    known_means,
    linear_widths,
)

_ENCODING_CLIP = 0.002  # The share of the targets at each end that target encoding pulls in.
_PILED_SHARE, _PILED_ROWS = 0.02, 10  # With so many rows on it, an extreme target is a real bound.
_POISSON_SKEW, _POISSON_MEAN = 0.75, 5  # Poisson loss: the least skew; the most mean / spread.
_HUBER_KURTOSIS, _HUBER_EVENNESS = 15, 1.5  # Huber loss: the least kurtosis; the most tail ratio.
_OUTLIER_QUANTILE = 0.995  # Misses beyond this quantile count less in choosing a blend.
_TINY = 1e-30  # Stands for zero in a divisor or a logarithm.
BOUNDED_LINK = Link(trace(lambda z: maximum(0, minimum(z, 1))))
BOUNDED_EXP_LINK = Link(trace(lambda z: exp(minimum(z, 0))))


class Regression(Task):
    """One quantity or several. `known` are the weights of the rows that set the constant guess."""

    target: Quantities

    def __init__(self, target: Target, y: Array, weights: Array, known: Array) -> None:
        given, y = y, filled(y)
        self.upper_bounds, self.linear_widths = _upper_bound(y), linear_widths(y)
        self.target = self._quantities(target, -_upper_bound(-y), self.upper_bounds)
        values = self.values(y)
        self._n_encoded = min(y.shape[1], MOST_ENCODING_TARGETS)
        ends = _ENCODING_CLIP, 1 - _ENCODING_CLIP
        self._clip = np.quantile(values[:, : self._n_encoded], ends, axis=0)
        self._fit_encoding_targets(values)
        self._mean = mean = known_means(self.values(given), known)
        spread = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))
        self._varies = np.ptp(values, axis=0) > 0
        self._spread = np.where(spread > 0, spread, 1)
        self._squared = _standardised(LOSSES["squared_error"], mean, spread)
        self.transforms = {
            name: replace(own, loss=replace(own.loss, masked=y.shape[1] > 1))
            for name, own in self._transforms(values, weights, known).items()
        }
        self.student_transform = self.transforms.get("log", self._squared)

    def _quantities(self, target: Target, low: Array, high: Array) -> Quantities:
        span = np.where(high > low, high - low, 1)
        return Quantities(low, span, target.flat, target.names)

    @abstractmethod
    def _transforms(self, values: Array, weights: Array, known: Array) -> Transforms: ...

    def _logarithmic(self, loss: Loss) -> TargetTransform:
        mean = np.maximum(self._mean, _TINY)
        return TargetTransform(
            loss,
            BOUNDED_EXP_LINK,
            0 * mean,
            scale=mean,
            gain=self._varies,  # A constant target gets its own value, whatever was learnt.
            shift=np.log(mean),
        )

    def values(self, targets: Array) -> Array:
        return np.asarray((targets - self.target.centre) / self.target.scale)

    def _raw_encoding_targets(self, values: Array) -> Array:
        # A few huge targets must not decide everything.
        return np.asarray(np.clip(values[:, : self._n_encoded], *self._clip))

    def statistic(self, outputs: Array, values: Array) -> Array:
        """The residuals, in standard deviations, so that every target counts alike."""
        return np.where(np.isnan(values), 0, (outputs - values) / self._spread)

    def excess_losses(self, outputs: Array, teacher: Array) -> Array:
        """The loss of the shift itself. For quantiles, that bounds the rise from above."""
        return self.row_losses(outputs, teacher)

    def score(self, outputs: Array, values: Array, weights: Array) -> float:
        own = self.target
        predicted, truth = own.centre + own.scale * outputs, own.centre + own.scale * values
        return metrics.score(self.metric, predicted, truth, weights, own.quantiles, own.power)


class MeanRegression(Regression):
    """The mean, under squared error."""

    metric = "rmse"

    def _transforms(self, values: Array, weights: Array, known: Array) -> Transforms:
        transforms, mean = {"plain": self._squared}, self._mean
        standard = (values - mean) / self._spread
        skew, kurtosis = (np.average(standard**n, axis=0, weights=weights) for n in (3, 4))
        # Effects on such a target tend to multiply. The loss is still least at the mean itself.
        is_skewed = (skew > _POISSON_SKEW) & (mean < _POISSON_MEAN * self._spread)
        if (is_skewed & (mean > 0)).all():
            transforms["log"] = self._logarithmic(LOSSES["poisson"])
        lower, median, upper = np.quantile(values, [0.05, 0.5, 0.95], axis=0)
        shorter, longer = np.sort([median - lower, upper - median], axis=0)
        # Huber's loss pulls towards the median, which is the mean only if both tails are alike.
        is_even = (longer < _HUBER_EVENNESS * shorter).all()
        if is_even and (kurtosis > _HUBER_KURTOSIS).any():
            loss, usual = Huber(float((longer / shorter).max() ** 2)), (upper - lower) / 3
            transforms["robust"] = _standardised(loss, median, usual)
        return transforms

    def losses(self, statistic: Array, values: Array) -> Array:
        return np.asarray(np.square(statistic).sum(axis=-1))

    def gradients(self, statistic: Array, values: Array) -> Array:
        return 2 * statistic

    def robust_weights(self, statistics: Array, values: Array, weights: Array) -> Array:
        """Weigh each row down by the usual error at its prediction, and wild misses further.

        Otherwise a few rows with large errors would choose the blend alone. The weights follow the
        prediction and not the target, so they do not bias it.
        """
        losses = self.losses(statistics, values)
        misses, usual = losses.min(axis=0) + _TINY, np.empty(len(values))
        levels = np.nansum(np.median(statistics, axis=0) + values / self._spread, axis=1)
        typical = np.sqrt(np.median(losses, axis=0)) + 1e-15
        for rows in np.array_split(np.argsort(levels), int(np.clip(len(values) // 100, 1, 10))):
            usual[rows] = np.median(typical[rows]) + 0.1 * np.median(typical)
        misses /= usual**2
        weights = weights * np.minimum(np.quantile(misses, _OUTLIER_QUANTILE) / misses, 1)
        weights *= usual.mean() / usual
        weights /= weights[weights > 0].mean()
        variance = np.average(losses, axis=1, weights=weights).min() / self.n_outputs
        return np.asarray(weights / (2 * variance + _TINY))


class DevianceRegression(Regression):
    """The mean of a count, a rate or an amount, under the Poisson, gamma or Tweedie deviance."""

    def __init__(
        self, target: Target, y: Array, weights: Array, known: Array, loss: Tweedie
    ) -> None:
        self.metric, self._loss = loss.name + metrics.DEVIANCE, loss
        super().__init__(target, y, weights, known)

    def _quantities(self, target: Target, low: Array, high: Array) -> Quantities:
        return replace(super()._quantities(target, 0 * low, high), power=self._loss.setting)

    def _transforms(self, values: Array, weights: Array, known: Array) -> Transforms:
        return dict.fromkeys(("plain", "log"), self._logarithmic(self._loss))

    def statistic(self, outputs: Array, values: Array) -> Array:
        """The predictions, in units of the target's mean."""
        return np.asarray(np.maximum(outputs, _TINY) / np.maximum(self._mean, _TINY))

    def losses(self, statistic: Array, values: Array) -> Array:
        truth = values / np.maximum(self._mean, _TINY)
        return np.asarray(np.nansum(metrics.deviances(statistic, truth, self.target.power), -1))

    def gradients(self, statistic: Array, values: Array) -> Array:
        truth = values / np.maximum(self._mean, _TINY)
        return np.nan_to_num(2 * (statistic - truth) / statistic**self.target.power)

    def robust_weights(self, statistics: Array, values: Array, weights: Array) -> Array:
        dispersion = np.average(self.losses(statistics, values), axis=1, weights=weights).min()
        return np.asarray(weights / (2 * dispersion / self.n_outputs + _TINY))


class QuantileRegression(Regression):
    """Quantiles, under the pinball loss (Koenker and Bassett, 1978). The median is one of them.

    A target that spans orders of magnitude is learnt on an asinh scale, so its small rows count.
    """

    def __init__(
        self, target: Target, y: Array, weights: Array, known: Array, options: TabularOptions
    ) -> None:
        self.metric = "pinball_loss" if options.loss == "quantile" else "mae"
        self._levels, self._is_list = np.ravel(options.levels), isinstance(options.levels, tuple)
        if self._is_list and y.shape[1] > 1:
            raise InputError("A list of quantiles needs one target. Fit a model for each target.")
        super().__init__(target, y, weights, known)

    def _quantities(self, target: Target, low: Array, high: Array) -> Quantities:
        count = len(self._levels)
        each = super()._quantities(target, low.repeat(count), high.repeat(count))
        flat = each.flat and not self._is_list
        return replace(each, flat=flat, quantiles=tuple(self._levels.tolist()))

    def _transforms(self, values: Array, weights: Array, known: Array) -> Transforms:
        levels = np.broadcast_to(self._levels, values.shape[1])
        guess = metrics.constant_guess(values, known, levels=levels)
        spread = _mean_deviation(values, weights)
        self._spread = np.where(spread > 0, spread, 1)
        guess, usual = self._compressed(guess), _mean_deviation(self._compressed(values), weights)
        squared = _standardised(LOSSES["squared_error"], guess, usual)
        self._squared = replace(squared, compression=self._compression)
        setting = tuple(levels.tolist()) if len(self._levels) > 1 else float(levels[0])
        return {"plain": replace(self._squared, loss=Quantile(setting))}

    @cached_property
    def _compression(self) -> Compression | None:
        widths = self.linear_widths / self.target.scale
        zeros = np.where(widths > 0, self.values(0 * widths), 0)
        return Compression(zeros, widths) if widths.any() else None

    def _compressed(self, values: Array) -> Array:
        return self._compression.of(values) if self._compression else values

    def _raw_encoding_targets(self, values: Array) -> Array:
        if self._compression:  # That already keeps a few huge targets from deciding everything.
            return self._compressed(values)[:, : self._n_encoded]
        return super()._raw_encoding_targets(values)

    def losses(self, statistic: Array, values: Array) -> Array:
        return np.asarray(metrics.pinball_losses(statistic, self._levels).sum(axis=-1))

    def gradients(self, statistic: Array, values: Array) -> Array:
        return np.where(statistic < 0, -self._levels, 1 - self._levels)

    def robust_weights(self, statistics: Array, values: Array, weights: Array) -> Array:
        """Weigh each row by the compression's slope at its prediction, so that small rows count."""
        if self._compression:
            predicted = np.median(statistics, axis=0) * self._spread + values
            weights = weights / np.nanmax(np.cosh(self._compressed(predicted)), axis=1)
            weights /= weights.mean()
        # The asymmetric Laplace distribution's scale is the mean pinball loss.
        scale = np.average(self.losses(statistics, values), axis=1, weights=weights).min()
        return np.asarray(weights / (scale + _TINY))


def choose_task(
    target: Target, rows: Array, weights: Array, earlier: Array | bool, options: TabularOptions
) -> Task:
    """`weights` and `earlier` follow `rows`. Only earlier rows decide the constant guess."""
    values, known = target.values[rows], weights * earlier
    if target.labels is not None:
        return Classification(Classes(target.labels, name="".join(target.names)), values, known)
    if target.multilabel:
        labels = np.array(target.names) if target.names else np.arange(values.shape[1])
        return Multilabel(Classes(labels, multilabel=True), values, known)
    if options.loss in ("absolute_error", "quantile"):
        return QuantileRegression(target, values, weights, known, options)
    if options.deviance:
        return DevianceRegression(target, values, weights, known, options.deviance)
    return MeanRegression(target, values, weights, known)


def _standardised(loss: Loss, centre: Array, spread: Array) -> TargetTransform:
    """A target with no spread gets its centre, whatever was learnt."""
    scale = np.where(spread > 0, spread, 1)
    return TargetTransform(loss, BOUNDED_LINK, 0 * centre, centre, scale, gain=spread, shift=centre)


def _mean_deviation(values: Array, weights: Array) -> Array:
    """The mean distance from the median, which a few huge values move less than the spread."""
    distances = np.abs(values - np.median(values, axis=0))
    return np.asarray(np.average(distances, axis=0, weights=weights))


def _upper_bound(y: Array) -> Array:
    """A whole range above the greatest value, unless the values pile up there or keep to a sign."""
    top = y.max(axis=0)
    bound = top + np.ptp(y, axis=0)
    piled = (y == top).sum(axis=0) >= max(_PILED_SHARE * len(y), _PILED_ROWS)
    bound = np.where(top <= 0, np.minimum(bound, 0), bound)
    return np.asarray(np.where(piled, top, bound))
