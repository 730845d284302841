"""Learns what `prediction.intervals` needs from the held-out errors."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from densekit.engine.cpu.encoder import Encoder
from densekit.engine.cpu.runner import Runner
from densekit.engine.samples import Samples
from densekit.formulas.losses import IDENTITY_LINK, Quantile
from densekit.prediction.intervals import sides, usual_errors, with_outputs
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.details import ErrorProfile, Intervals
from densekit.spec.record import Member, Quantities
from densekit.spec.schema import Schema
from densekit.tables.schema.columns import empty_values
from densekit.tabular import portfolio
from densekit.tabular.blending import ValidationSet
from densekit.tabular.features import InputLayout
from densekit.tabular.groups import cross_fitting_folds, in_row_order
from densekit.tabular.member import constant_network
from densekit.tabular.options import Resources
from densekit.tabular.plan import interval_config
from densekit.tabular.runs import MemberRun, RunSpec, train_runs
from densekit.tabular.transforms import TargetTransform
from densekit.training.driver import Ending


def fit_intervals(
    validation: ValidationSet,
    outputs: Array,
    inputs: Array,
    layout: InputLayout,
    resources: Resources,
    rng: np.random.Generator,
) -> Intervals:
    """`outputs` and `inputs` are those of the held-out rows. No row can be read back from it."""
    target, weights = validation.task.target, validation.weights
    assert isinstance(target, Quantities)
    predicted = target.centre + target.scale * outputs
    errors = target.scale * (validation.values - outputs)
    profiles = tuple(
        _usual_errors(*pair, weights) for pair in zip(predicted.T, errors.T, strict=True)
    )
    spreads = outputs.std(axis=0)
    intervals = Intervals(profiles, (), outputs.mean(axis=0), np.where(spreads > 0, spreads, 1))
    errors = errors / usual_errors(intervals, predicted)
    rows = with_outputs(inputs, outputs, intervals)
    networks, quantiles = _error_quantiles(rows, errors, validation, layout, resources, rng)
    middle, below, above = sides(quantiles)
    scores = np.maximum((middle - errors) / below, (errors - middle) / above)
    # Of n scores, a new row's is below the k-th with probability k / (n + 1).
    levels = np.minimum(np.linspace(0, 1, portfolio.INTERVAL_LEVELS) * (1 + 1 / len(scores)), 1)
    profiles = tuple(
        replace(own, quantiles=np.quantile(each, levels, weights=weights, method="inverted_cdf"))
        for own, each in zip(profiles, scores.T, strict=True)
    )
    return replace(intervals, profiles=profiles, networks=networks)


def _usual_errors(predicted: Array, errors: Array, weights: Array) -> ErrorProfile:
    """Measure the mean error along the predictions, which leaves the networks little to learn."""
    n_bins = int(np.clip(len(errors) // portfolio.ROWS_PER_BIN, 1, portfolio.MOST_BINS))
    bins = np.array_split(np.argsort(predicted, kind="stable"), n_bins)
    knots = np.array([predicted[rows].mean() for rows in bins])
    usual = np.array([np.average(np.abs(errors[rows]), weights=weights[rows]) for rows in bins])
    least = max(portfolio.LEAST_USUAL_ERROR * usual.mean(), np.finfo(np.float32).tiny)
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
    levels = np.repeat(portfolio.ERROR_LEVELS, errors.shape[1])
    usual = np.quantile(errors, portfolio.ERROR_LEVELS, axis=0).ravel()
    transform = TargetTransform(Quantile(tuple(levels.tolist())), IDENTITY_LINK, usual)
    weights = validation.weights / validation.weights.mean()
    samples = Samples.of(rows, np.tile(errors, 3), weights, rows.dtype)
    layout = layout.with_extra(errors.shape[1])
    config = interval_config(layout, len(rows))
    folds = cross_fitting_folds(len(rows), portfolio.INTERVAL_FOLDS, validation.groups)

    def run_for(held: Array) -> MemberRun:
        spec = RunSpec(config, layout, transform, int(rng.integers(2**32)), device=resources.device)
        return MemberRun(spec, samples, partial(validation.split, held), np.asarray)

    runs = list(map(run_for, folds)) if len(rows) >= portfolio.FEWEST_INTERVAL_ROWS else []
    if time.monotonic() < resources.deadline and train_runs(runs, resources) is Ending.INTERRUPTED:
        raise KeyboardInterrupt
    models = [run.result for run in runs if run.result]
    if models and len(models) == len(runs):
        networks = tuple(m.model for m in models if isinstance(m.model, Network))
        return networks, in_row_order(folds, [m.outputs for m in models])
    # With few rows or no time, every row gets the same quantiles. Those of few rows would flatter
    # their own scores, so they are symmetric.
    if not runs:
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
    runner, by_column = Runner(members, inputs.dtype, frozen=True), layout.inputs_by_column()
    before = runner(inputs, 1)
    errors = np.zeros((len(schema.columns), before.shape[1]))
    complete = [place for place in by_column if schema.columns[place].complete]
    for start in range(min(len(complete), portfolio.GAP_GROUPS)):
        group = complete[start :: portfolio.GAP_GROUPS]
        places, changed = np.concatenate([by_column[column] for column in group]), inputs.copy()
        changed[:, places] = empty[places]
        errors[group] = np.sqrt(np.mean((runner(changed, 1) - before) ** 2, axis=0) / len(group))
    return errors
