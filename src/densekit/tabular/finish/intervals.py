"""Learns what `prediction.intervals` needs from the held-out errors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from densekit import metrics
from densekit.engine.cpu.inference.encoder import Encoder
from densekit.engine.cpu.inference.runner import Runner
from densekit.formulas.losses import IDENTITY_LINK, Quantile
from densekit.prediction.intervals import (
    compressed,
    error_origins,
    sides,
    usual_errors,
    with_outputs,
)
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import ErrorProfile, Intervals
from densekit.spec.features import columns_read
from densekit.spec.record import Member
from densekit.spec.schema import Schema
from densekit.tables.schema.columns import empty_values
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.network import constant_network
from densekit.tabular.members.plan import narrowed, sized
from densekit.tabular.members.training import NetworkTraining, train_all
from densekit.tabular.options import Resources
from densekit.tabular.portfolio import INTERVAL_NETWORK
from densekit.tabular.problem.regression import Regression
from densekit.tabular.problem.splits import cross_fitting_folds, in_row_order
from densekit.tabular.problem.task import TargetTransform, known_means
from densekit.tabular.search.ensemble import ValidationSet
from densekit.training.driver import Ending

_ERROR_LEVELS = 0.05, 0.5, 0.95  # The quantiles of each row's error that the networks learn.
_N_FOLDS, _FEWEST_ROWS = 4, 100  # For those networks.
_ROWS_PER_BIN, _MOST_BINS = 150, 25  # For the usual error along the predictions.
_LEAST_USUAL_ERROR = 0.02  # As a share of the mean error.
_N_COVERAGES = 1001  # For which the conformity scores' quantiles are saved.
_MOST_GAP_GROUPS = 100  # Of columns that are emptied together.
_PILE_MARGIN = 1.0  # In usual errors.


def fit_intervals(
    validation: ValidationSet,
    outputs: Array,
    own_outputs: Array,
    inputs: Array,
    layout: InputLayout,
    resources: Resources,
    rng: np.random.Generator,
) -> Intervals:
    """The arrays are those of the held-out rows. No row can be read back from the result.

    The teacher's `outputs` show the error on new rows. The model's `own_outputs` are flattered by
    its training, but show where it fails to follow. Whichever misses by more gives a row's error.
    That choice depends on the target, so the networks only ever read the teacher's.

    If a target spans orders of magnitude, the predictions for its small rows may be mostly noise.
    So its own quantiles are learnt as well as those of its errors, and the better are kept.
    """
    task, weights = validation.task, validation.weights
    assert isinstance(task, Regression)
    target, widths = task.target, task.linear_widths
    is_worse = abs(own_outputs - validation.values) > abs(outputs - validation.values)
    predicted, judged, truth, low, high = (
        compressed(target.centre + target.scale * shares, widths)
        for shares in (outputs, np.where(is_worse, own_outputs, outputs), validation.values, 0, 1)
    )
    outputs = (predicted - target.centre) / target.scale
    spreads = outputs.std(axis=0)
    margins, moves = _spread_piles(validation, task.values(0 * low), rng)
    blank = Intervals(
        (),
        centres=outputs.mean(axis=0),
        spreads=np.where(spreads > 0, spreads, 1),
        linear_widths=widths,
        zero_margins=margins,
        upper_bounds=task.upper_bounds,
    )
    rows = with_outputs(inputs, outputs, blank)

    def fitted(intervals: Intervals, own: Resources) -> tuple[float, Intervals]:
        """Return the held-out pinball loss of the compressed targets, and the intervals."""
        origins = error_origins(intervals, predicted)
        errors = truth - error_origins(intervals, judged)
        errors = np.where(np.isnan(errors).all(axis=0), high - low, errors)  # None was held out.
        pairs = zip(origins.T, errors.T, strict=True)
        profiles = tuple(_usual_errors(*pair, weights) for pair in pairs)
        usual = usual_errors(replace(intervals, profiles=profiles), origins)
        errors = errors / usual + moves
        networks, quantiles = _error_quantiles(rows, errors, validation, layout, own, rng)
        profiles = _calibrated(profiles, errors, quantiles, weights)
        found = origins + usual * np.stack(np.hsplit(quantiles, len(_ERROR_LEVELS)))
        misses = np.nan_to_num(found.clip(low, high) - truth)[..., widths > 0]
        losses = metrics.pinball_losses(misses.T, np.array(_ERROR_LEVELS))
        intervals = replace(intervals, profiles=profiles, networks=networks)
        return losses.sum(axis=(0, 2)) @ weights, intervals

    if not widths.any():
        return fitted(blank, resources)[1]
    loss, from_predictions = fitted(blank, resources.part(0, 0.5))
    other_loss, from_zero = fitted(replace(blank, from_zero=True), resources.part(0.5, 1))
    return from_zero if other_loss < loss else from_predictions


def _spread_piles(
    validation: ValidationSet, zero: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return each target's `zero_margins`, and what to add to each row's error. `zero` is a share.

    A learnt quantile never lands exactly on a value that many targets share, so half of the
    intervals would just miss it. Such rows are spread over a margin, which prediction folds back
    onto the value: beyond a bound, or around zero if most targets are zero and it is no bound.
    """
    shares, depths = validation.values, rng.random(validation.values.shape)
    outwards = (shares >= 1).astype(float) - (shares <= 0)
    is_zero = (shares == zero) & (outwards == 0)
    margins = _PILE_MARGIN * (known_means(is_zero + 0 * shares, validation.weights) > 0.5)
    around_zero = np.where(is_zero, 2 * depths - 1, np.sign(np.nan_to_num(shares - zero)))
    return margins, _PILE_MARGIN * outwards * depths + margins * around_zero


def _calibrated(
    profiles: Sequence[ErrorProfile], errors: Array, quantiles: Array, weights: Array
) -> tuple[ErrorProfile, ...]:
    """Add the quantiles of the conformity scores: the stretch that each row needed."""
    middle, below, above = sides(quantiles)
    scores = np.maximum((middle - errors) / below, (errors - middle) / above)
    found = []
    for own, each, known in zip(profiles, scores.T, ~np.isnan(errors).T, strict=True):
        # Of n scores, a new row's is below the k-th with probability k / (n + 1).
        levels = np.minimum(np.linspace(0, 1, _N_COVERAGES) * (1 + 1 / known.sum()), 1)
        needed = np.quantile(each[known], levels, weights=weights[known], method="inverted_cdf")
        found.append(replace(own, quantiles=needed))
    return tuple(found)


def _usual_errors(predicted: Array, errors: Array, weights: Array) -> ErrorProfile:
    """Measure the mean error along the predictions, which leaves the networks little to learn."""
    predicted, errors, weights = (each[~np.isnan(errors)] for each in (predicted, errors, weights))
    n_bins = int(np.clip(len(errors) // _ROWS_PER_BIN, 1, _MOST_BINS))
    bins = np.array_split(np.argsort(predicted, kind="stable"), n_bins)
    knots = np.array([predicted[rows].mean() for rows in bins])
    usual = np.array([np.average(np.abs(errors[rows]), weights=weights[rows]) for rows in bins])
    least = max(_LEAST_USUAL_ERROR * usual.mean(), np.finfo(np.float32).tiny)
    return ErrorProfile(knots, usual + least, np.empty(0))


def _error_quantiles(
    rows: Array,
    errors: Array,
    validation: ValidationSet,
    layout: InputLayout,
    resources: Resources,
    rng: np.random.Generator,
) -> tuple[tuple[Network, ...], Array]:
    """Return a network for each fold, and each row's quantiles from the one that never saw it."""
    levels = np.repeat(_ERROR_LEVELS, errors.shape[1])
    usual = np.nanquantile(errors, _ERROR_LEVELS, axis=0).ravel()
    loss = Quantile(tuple(levels.tolist()), masked=errors.shape[1] > 1)
    transform = TargetTransform(loss, IDENTITY_LINK, usual)
    weights = validation.weights / validation.weights.mean()
    samples = transform.samples(rows, np.tile(errors, 3), weights)
    layout = layout.with_extra(errors.shape[1])
    config = sized(narrowed(INTERVAL_NETWORK, layout), len(rows), 1)
    folds = cross_fitting_folds(len(rows), _N_FOLDS, validation.groups)

    def training_for(held: Array) -> NetworkTraining:
        seed, split = int(rng.integers(2**32)), partial(validation.split, held)
        return NetworkTraining(config, layout, transform, seed, samples, split)

    trainings = list(map(training_for, folds)) if len(rows) >= _FEWEST_ROWS else []
    if resources.seconds_left > 0 and train_all(trainings, resources) is Ending.INTERRUPTED:
        raise KeyboardInterrupt
    models = [each.result for each in trainings if each.result]
    if models and len(models) == len(trainings):
        networks = tuple(m.model for m in models if isinstance(m.model, Network))
        return networks, in_row_order(folds, [m.outputs for m in models])
    # With few rows or no time, every row gets the same quantiles. Those of few rows would flatter
    # their own scores, so they are symmetric.
    if not trainings:
        usual = np.repeat([-1.0, 0.0, 1.0], errors.shape[1])
    constant = constant_network(layout, replace(transform, start=usual))
    return (constant,), np.tile(usual, (len(rows), 1))


def gap_errors(
    members: Sequence[Member], inputs: Array, layout: InputLayout, schema: Schema
) -> Array:
    """Return (columns, outputs): the root mean square move when a complete column is emptied.

    On a wide table, columns are emptied in groups, and share the group's variance.
    """
    [empty] = Encoder(layout.features)(empty_values(schema), range(1), inputs.dtype)
    runner = Runner(members, inputs.dtype, frozen=True)
    reads = [set(columns_read(feature)) for feature in layout.features]
    before = runner(inputs, 1)
    errors = np.zeros((len(schema.columns), before.shape[1]))
    complete = [place for place in sorted(set().union(*reads)) if schema.columns[place].complete]
    for start in range(min(len(complete), _MOST_GAP_GROUPS)):
        group = set(complete[start::_MOST_GAP_GROUPS])
        changed = np.where([not group.isdisjoint(own) for own in reads], empty, inputs)
        variances = np.mean((runner(changed, 1) - before) ** 2, axis=0)
        errors[list(group)] = np.sqrt(variances / len(group))
    return errors
