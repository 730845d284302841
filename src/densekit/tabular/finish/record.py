"""The result of a fit, and the finish that makes it from either search's ensemble."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from densekit.engine.cpu.inference.runner import Runner
from densekit.messages import Notice
from densekit.spec.arrays import Array
from densekit.spec.details import TabularDetails, Validation
from densekit.spec.editing import rescaled
from densekit.spec.record import Classes, Member, Quantities, Record
from densekit.spec.schema import Schema
from densekit.tabular.finish.distillation import Student, TrainingRows, distil, distil_monotone
from densekit.tabular.finish.intervals import fit_intervals, gap_errors
from densekit.tabular.finish.thresholds import with_threshold, with_thresholds
from densekit.tabular.options import NO_TIME, Resources, TabularOptions
from densekit.tabular.problem.constraints import column_directions
from densekit.tabular.problem.regression import BOUNDED_EXP_LINK
from densekit.tabular.problem.splits import group_codes
from densekit.tabular.problem.task import without_crossing
from densekit.tabular.search.ensemble import Ensemble, ValidationSet
from densekit.training.driver import Ending

FINISH_SHARE = 0.3  # Of a time limit, for the student and the intervals.
NO_GAIN = "no gain"  # The risk of the notice that `no_gain` gives.
_GAIN_ERRORS = 2  # A gain over the constant guess within this many standard errors is none.
_BALANCING_ROWS = 200_000  # Rows enough to make the predictions' total that of the targets.
_BALANCING_ROUNDS = 3  # Outputs that a bound clips do not move, so one round may fall short.
_GAP_ROWS = 256  # Enough to see how far an emptied column moves the predictions.
_MEAN_ROWS = 50_000  # Enough for the base value of explanations.
_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The out-of-fold outputs of a fit in memory. They are never saved."""

    rows: Array  # Positions in the table that was validated on.
    outputs: Array  # For those rows.
    weights: Array  # For every row of that table, without any class weights.
    digest: str  # Of that table.
    places: Array  # For each row that `fit` was given: its place in `rows`, or -1.


class FitResult(NamedTuple):
    """What a tabular fit returns, however it ran. The record holds the notices' texts."""

    record: Record
    ending: Ending
    notices: tuple[Notice, ...] = ()
    held_out: HeldOut | None = None
    outputs: Array = np.empty((0, 0))  # For the rows that gave the score.

    def with_details(self, **changes: Any) -> "FitResult":
        details = replace(self.record.tabular, **changes)
        return self._replace(record=replace(self.record, details=details))


class SearchOutcome(NamedTuple):
    """What a search hands to the finish."""

    ensemble: Ensemble
    schema: Schema
    method: str  # How the validation rows were chosen.
    table: TrainingRows
    folds: Sequence[Array]  # The positions of the validation rows in the table's inputs, by fold.
    saved_inputs: Array | None = None  # Theirs from the saved features, if they were cross-fitted.


def finish_after(
    ending: Ending,
    outcome: Callable[[], SearchOutcome],
    options: TabularOptions,
    resources: Resources,
    seed: int,
) -> FitResult:
    """Finish a search that has ended so. After Ctrl-C, then or now, nothing more is trained."""
    if ending is not Ending.INTERRUPTED:
        with suppress(KeyboardInterrupt):
            result = finish(outcome(), options, resources, seed)
            return result._replace(ending=ending) if result.ending is Ending.FINISHED else result
    return finish(outcome(), options, NO_TIME, seed)._replace(ending=Ending.INTERRUPTED)


def finish(
    outcome: SearchOutcome, options: TabularOptions, resources: Resources, seed: int
) -> FitResult:
    """Distil the ensemble, unless the time is over, and learn the intervals or the threshold.

    The score and the threshold come from the ensemble's held-out outputs, or from those of
    constrained students. The intervals also allow for the student's own errors.
    """
    ensemble, table, rng = outcome.ensemble, outcome.table, np.random.default_rng(seed)
    given = ensemble, table, options.portfolio, resources.leaving(0.1), rng
    directions = column_directions(outcome.schema, options)
    student: Student | None
    if options.is_monotone:
        # Of two classes, a network gives the second's probability.
        labels = getattr(ensemble.validation.task.target, "labels", None)
        sign = -1 if labels is not None and options.positive(labels) == 0 else 1
        student, outputs, ending = distil_monotone(*given, sign * directions, outcome.folds)
    else:
        (student, ending), outputs = distil(*given), ensemble.outputs
    members: tuple[Member, ...]
    if student:
        members, layout, places = (student.member,), student.layout, student.places
    else:
        ensemble, layout = ensemble.of_networks, ensemble.layout
        members, places, outputs = ensemble.members(), np.arange(layout.n_inputs), ensemble.outputs

    def inputs(n_rows: int) -> Array:
        return np.asarray(table.inputs[np.ix_(table.rows[:n_rows], places)])

    validation, task = ensemble.validation, ensemble.validation.task
    target, intervals = task.target, None
    notices = no_gain(validation, outputs, ensemble.constant_outputs)
    if isinstance(target, Classes):
        if target.multilabel:
            target = with_thresholds(target, validation, outputs, options)
        elif target.is_binary:
            target, own = with_threshold(target, validation, outputs, options)
            notices += own
    elif len(target.quantiles) > 1:
        order = np.argsort(target.quantiles)
        members = tuple(replace(m, network=without_crossing(m.network, order)) for m in members)
    else:
        # The targets' own mean is a poor guide if they have gaps, or wild values of both signs.
        is_wild = "robust" in task.transforms and (target.centre < 0).any()
        if not (target.quantiles or is_wild or np.isnan(table.mean).any()):
            members = _balanced(members, target, inputs(_BALANCING_ROWS), table)
        held = table.inputs[np.ix_(np.concatenate(outcome.folds), places)]
        rest = resources.part(0.9, 1)
        saved = held if outcome.saved_inputs is None else outcome.saved_inputs[:, places]
        own_outputs = Runner(members, _FLOAT32)(saved, 1)
        intervals = fit_intervals(validation, outputs, own_outputs, held, layout, rest, rng)
        moves = gap_errors(members, inputs(_GAP_ROWS), layout, outcome.schema)
        intervals = replace(intervals, gap_errors=moves * target.scale)
    scores = validation.score(outputs), validation.score(ensemble.constant_outputs)
    scored = Validation(task.metric, *scores, outcome.method, len(outputs))
    means = Runner(members, _FLOAT32)(inputs(_MEAN_ROWS), 1).mean(axis=0, dtype=np.float64)
    details = TabularDetails(
        scored,
        intervals,
        ensemble.summaries(),
        marginals=layout.marginals,
        projected_marginals=layout.projected_marginals,
        mean_outputs=means,
        directions=tuple(directions.tolist()) if options.is_monotone else (),
    )
    kind = "TabularClassifier" if isinstance(target, Classes) else "TabularRegressor"
    record = Record(kind, members, target, outcome.schema, layout.features, details)
    return FitResult(record, ending, tuple(notices), outputs=outputs)


def no_gain(validation: ValidationSet, outputs: Array, guesses: Array) -> list[Notice]:
    """Warn if the held-out gain over the constant guess is within noise, by a paired test."""
    losses = partial(validation.task.row_losses, values=validation.values)
    shares, gains = validation.weights / validation.weights.sum(), losses(guesses) - losses(outputs)
    gain = shares @ gains
    deviations = shares * (gains - gain)
    if (codes := group_codes(validation.groups)) is not None:
        deviations = np.bincount(codes, deviations)  # A group's rows win or lose together.
    # Rows on which the model wins by far are no reason to doubt it, so only its losses count.
    error = np.sqrt(2 * np.sum(np.minimum(deviations, 0) ** 2))
    if gain > _GAIN_ERRORS * error or not np.ptp(validation.values):
        return []
    text = (
        "On held-out rows the model is no better than a constant guess, within noise. The columns "
        "may say little about the target, or the rows may be too few."
    )
    return [Notice(text, NO_GAIN)]


def _balanced(
    members: tuple[Member, ...], target: Quantities, inputs: Array, table: TrainingRows
) -> tuple[Member, ...]:
    """Move the predictions so that, over the training rows, they add up to the targets.

    Early stopping, dropout and clipping each bias a mean a little. An amount that cannot be
    negative is scaled, which leaves zero at zero, and any other is shifted.
    """
    mean, weights = table.mean, table.weights[: len(inputs)]
    for _ in range(_BALANCING_ROUNDS):
        outputs = Runner(members, _FLOAT32)(inputs, 1)
        found = np.average(outputs.astype(np.float64), axis=0, weights=weights)
        # A target that is always at its lower bound has nothing to balance.
        ratio = np.divide(mean, found, out=np.ones_like(found), where=(found > 0) & (mean > 0))
        if np.allclose(1, ratio, rtol=1e-4, atol=0):
            break
        gain = np.where(target.centre == 0, ratio, 1)
        members = tuple(
            replace(m, network=rescaled(m.network, 1.0, np.log(ratio)))
            if m.link == BOUNDED_EXP_LINK
            else replace(m, network=rescaled(m.network, gain, mean - gain * found))
            for m in members
        )
    return members
