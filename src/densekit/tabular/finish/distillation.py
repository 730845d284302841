"""Distils an ensemble into one network (Hinton et al., 2015).

The student learns the teacher's outputs on the training rows, and on many more rows that are made
by giving a row some columns of others, as in MUNGE (Buciluă et al., 2006).
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from densekit.errors import DivergenceError
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.features import Feature, Missing, columns_read
from densekit.spec.record import Member
from densekit.tables import Columns
from densekit.tabular.features.interactions import Interaction
from densekit.tabular.features.layout import RELEVANCE_ROWS, InputLayout, relevance
from densekit.tabular.members.mixing import mix_rows
from densekit.tabular.members.plan import ROWS_PER_COLUMN, narrowed, whole_rounds
from densekit.tabular.members.training import NetworkTraining, raw_outputs, train_all
from densekit.tabular.options import Resources
from densekit.tabular.portfolio import NetworkConfig, Portfolio
from densekit.tabular.problem.regression import BOUNDED_LINK
from densekit.tabular.problem.splits import Split
from densekit.tabular.problem.task import MOST_ENCODING_TARGETS, Task, linked
from densekit.tabular.search.ensemble import Ensemble
from densekit.training.driver import Ending

STUDENT_VIEWS = 2  # Of each number.
_MOST_INTERACTIONS = 24
# Of a wide table's numbers, the student reads so many, or one for each `ROWS_PER_COLUMN` rows.
_MOST_NUMBERS, _WIDE_FOCUS = 256, 0.5
_ROWS_SEEN, _FEWEST_STEPS = 8_000, 640  # The first is times the square root of the table's rows.
# A teacher that leaves little of the constant guess's loss must be followed closely. The student's
# steps are multiplied by the first over the root of the share that it leaves, within the bounds.
_USUAL_LOSS_ROOT, _LENGTH_BOUNDS = 0.45, (0.5, 2.5)
_WIDER_STUDENTS = {1.2: (128, 128), 4: (256, 128)}  # From these multiples of the usual steps on.
# Under SOAP, a student of one output needs half the width and this share of the steps. One of
# several outputs needs its width, and there Adam's cheaper steps go further in the same time.
_SOAP_STEPS = 0.6
_PASSES, _LABELLED_ROWS = 16, (4_000, 500_000)  # Over the rows that the teacher labels; how many.
_MOST_LABELLED_VALUES, _ENOUGH_LABELLED_ROWS = 50_000_000, 20_000
_MIXED_SHARES = 0.08, 0.2, 0.4  # Of a made row's columns, which come from other rows.
_LEAST_REAL_SHARE = 0.2  # Of the labelled rows. A short table's own are repeated to fill it.
_TEST_ROWS = 2_000  # Further made rows, on which the student is compared with the teacher.
_BLOCK_VALUES = 2**20  # Of the inputs that are labelled at once.
_LEAST_CHANCE = 1e-12
Teacher = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Encoded rows that stand for the training table: all of it, or a sample."""

    layout: InputLayout
    inputs: Array
    rows: Array  # The positions in `inputs` to use, in random order.
    weights: Array  # One for each of `rows`.
    n_rows: int  # Of the whole table.
    mean: Array  # Of the whole table's `Task.values`, by weight.
    # If the layout has interactions: those, the table's columns, and the fold of each of `rows`.
    interactions: Sequence[Interaction] = ()
    columns: Columns | None = None
    folds: Array | None = None

    def mixed(self, base: Array, rng: np.random.Generator) -> Array:
        """Return the inputs of these of `rows`, each with some columns taken from another row."""
        own, other = self.rows[base], rng.choice(self.rows, len(base))
        inputs, swapped = mix_rows(self.layout, self.inputs, (own, other), _MIXED_SHARES, rng)
        if self.columns is not None and self.folds is not None and self.interactions:
            sources = np.where(swapped.T, other, own)
            pairs = zip(self.columns.values, sources, strict=False)
            values = [None if x is None else x[rows] for x, rows in pairs]
            found = [each.inputs(values, self.folds[base]) for each in self.interactions]
            inputs[:, self.layout.interactions.start :] = np.array(found).T
        return inputs

    def without(self, held: Array) -> "TrainingRows":
        """Leave out the rows at these positions in `inputs`, unless they are all that there is."""
        if not (kept := ~np.isin(self.rows, held)).any():
            return self
        folds = None if self.folds is None else self.folds[kept]
        return replace(self, rows=self.rows[kept], weights=self.weights[kept], folds=folds)

    def common_interactions(self) -> list[int]:
        """Return the places of the interactions that the most folds found, each once."""
        keys = [each.key for each in self.interactions]
        common = Counter(keys).most_common(_MOST_INTERACTIONS)
        return [self.layout.interactions[keys.index(key)] for key, _ in common]


class Student(NamedTuple):
    """A distilled network, and the inputs that it reads."""

    member: Member
    layout: InputLayout
    places: Array  # Of its inputs, among the teacher's.

    def outputs(self, inputs: Array) -> Array:
        """Predict from the teacher's inputs."""
        z = raw_outputs(self.member.network, inputs.take(self.places, axis=1))
        return linked(self.member.link, z.astype(float))


class _Course(NamedTuple):
    """What a student is, and on how many rows it learns."""

    config: NetworkConfig
    layout: InputLayout
    places: Array
    n_rows: int


def distil(
    ensemble: Ensemble,
    table: TrainingRows,
    portfolio: Portfolio,
    resources: Resources,
    rng: np.random.Generator,
) -> tuple[Student | None, Ending]:
    """Return no student if it is cut short, or follows the teacher worse than its networks do."""
    if ensemble.is_constant or not portfolio.student_length:
        return None, Ending.FINISHED
    if resources.seconds_left < 0:
        return None, Ending.OUT_OF_TIME
    teacher, validation = ensemble.teacher(resources.n_jobs), ensemble.validation
    course, task = _course(ensemble, teacher, table, portfolio), validation.task
    room = _MOST_LABELLED_VALUES // (task.n_outputs + course.layout.n_inputs)
    if room < min(course.n_rows, _ENOUGH_LABELLED_ROWS):
        return None, Ending.FINISHED
    students, excess, ending = _taught([(teacher, table)], course, task, resources, rng)
    if not students:
        return None, ending
    # The networks alone are seldom better than the whole teacher, so that is tried first.
    loss = validation.loss(ensemble.outputs)
    reached = (loss + excess) / (1 + portfolio.most_excess)
    is_close = reached <= loss or reached <= validation.loss(ensemble.of_networks.outputs)
    return students[0] if is_close else None, ending


def distil_monotone(
    ensemble: Ensemble,
    table: TrainingRows,
    portfolio: Portfolio,
    resources: Resources,
    rng: np.random.Generator,
    directions: Array,
    folds: Sequence[Array],
) -> tuple[Student, Array, Ending]:
    """Return a student that follows each column's direction, and outputs for the held-out rows.

    The teacher's own would hide what a false constraint costs. So each fold's models teach a like
    student on the other rows. Those models were chosen on that fold, so only the student's
    departure from them is used. If the time runs out, all the students learn briefly after it.
    """
    sources = [(ensemble.teacher(resources.n_jobs), table)]
    sources += [
        (ensemble.teacher(resources.n_jobs, n), table.without(f)) for n, f in enumerate(folds)
    ]
    brief = portfolio._replace(student_length=0), replace(resources, deadline=math.inf)
    task, ending = ensemble.validation.task, Ending.FINISHED
    for own_portfolio, own_resources in (portfolio, resources), brief:
        course = _course(ensemble, *sources[0], own_portfolio, directions)
        students, _, own_ending = _taught(sources, course, task, own_resources, rng)
        if students:
            parts = [
                np.array([teacher(inputs := table.inputs[held]), student.outputs(inputs)])
                for (teacher, _), student, held in zip(
                    sources[1:], students[1:], folds, strict=True
                )
            ]
            return students[0], _departed(task, ensemble.outputs, *np.hstack(parts)), ending
        ending = own_ending
    raise DivergenceError("The constrained network diverged. Check the weights and the target.")


def _departed(task: Task, outputs: Array, teacher: Array, student: Array) -> Array:
    """Move outputs as far as the student is from the teacher: by a difference, or by odds."""
    if task.student_transform.link == BOUNDED_LINK:
        return np.asarray((outputs + student - teacher).clip(0, 1))
    own, start, end = logit(np.clip([outputs, teacher, student], _LEAST_CHANCE, 1 - _LEAST_CHANCE))
    return np.asarray(expit(own + end - start))


def _taught(
    sources: Sequence[tuple[Teacher, TrainingRows]],
    course: _Course,
    task: Task,
    resources: Resources,
    rng: np.random.Generator,
) -> tuple[list[Student], float, Ending]:
    """Return a student of each teacher, or none at all, and the first one's excess loss."""
    (config, layout, places, n_rows), transform = course, task.student_transform
    n_rows = min(n_rows, _MOST_LABELLED_VALUES // (task.n_outputs + layout.n_inputs))
    inputs = np.empty((len(sources), n_rows + _TEST_ROWS, layout.n_inputs), np.float32)
    labels = np.empty((*inputs.shape[:2], task.n_outputs), np.float32)
    for (teacher, table), x, y in zip(sources, inputs, labels, strict=True):
        for rows, block in _made_rows(table, n_rows, rng):
            if resources.seconds_left < 0:
                return [], math.inf, Ending.OUT_OF_TIME
            x[rows], y[rows] = block[:, places], teacher(block)

    split, seed = partial(Split, np.arange(n_rows), np.arange(0)), int(rng.integers(2**32))
    some = slice(None, None, n_rows // RELEVANCE_ROWS + 1)

    def training_on(x: Array, y: Array) -> NetworkTraining:
        training = NetworkTraining(config, layout, transform, seed, transform.samples(x, y), split)
        training.relevance = lambda _: _relevance(layout, x[some], y[some])
        return training

    trainings = list(map(training_on, inputs, labels))
    if (ending := train_all(trainings, resources)) is Ending.INTERRUPTED:
        raise KeyboardInterrupt  # So that the intervals' networks do not train either.
    models = (each.result and each.result.model for each in trainings)
    networks = [model for model in models if isinstance(model, Network)]
    if len(networks) < len(sources):
        return [], math.inf, ending
    found = linked(transform.link, raw_outputs(networks[0], inputs[0, n_rows:]).astype(float))
    excess = task.excess_losses(found, labels[0, n_rows:].astype(float)).mean()
    return [Student(Member(n, transform.link), layout, places) for n in networks], excess, ending


def _course(
    ensemble: Ensemble,
    teacher: Teacher,
    table: TrainingRows,
    portfolio: Portfolio,
    directions: Array | None = None,
) -> _Course:
    """Choose the student's inputs and size. An interaction would break a column's direction."""
    layout, numbers, validation = (
        table.layout,
        np.arange(table.layout.n_numbers),
        ensemble.validation,
    )
    most = max(_MOST_NUMBERS, table.n_rows // ROWS_PER_COLUMN)
    if len(numbers) > most:
        some = table.inputs[table.rows[:RELEVANCE_ROWS]]
        shares = _relevance(layout, some, teacher(some))[layout.start("scaled") + numbers]
        numbers = np.sort(np.argsort(-shares, kind="stable")[:most])
    marks = [] if directions is None else [_direction(f, directions) for f in layout.features]
    interactions = table.common_interactions() if ensemble.reads_interactions else []
    interactions = [place for place in interactions if not (marks and marks[place])]
    layout, places = layout.narrowed(STUDENT_VIEWS, numbers.tolist(), interactions)
    config = portfolio.student
    if marks:
        config = replace(config, activation="relu", directions=tuple(marks[n] for n in places))
    loss, constant = map(validation.loss, (ensemble.outputs, ensemble.constant_outputs))
    factor = _USUAL_LOSS_ROOT / math.sqrt((loss / constant if constant else 1) + 1e-9)
    length = np.clip(factor, *_LENGTH_BOUNDS) * portfolio.student_length
    config, n_rows = _sized(config, length, layout, table.n_rows, validation.task.n_outputs)
    return _Course(config, layout, places, n_rows)


def _direction(feature: Feature, directions: Array) -> int:
    """Each view of a number rises with it. Whether it is missing has no order."""
    own = directions[list(columns_read(feature))]
    return 0 if isinstance(feature, Missing) else int(max(own, key=abs))


def _relevance(layout: InputLayout, inputs: Array, outputs: Array) -> Array:
    most_varied = np.argsort(-outputs.var(axis=0), kind="stable")[:MOST_ENCODING_TARGETS]
    return relevance(layout, inputs, outputs[:, most_varied])


def _sized(
    config: NetworkConfig, length: float, layout: InputLayout, n_rows: int, n_outputs: int
) -> tuple[NetworkConfig, int]:
    """Return the student's configuration, and how many rows the teacher should label for it."""
    n_seen = length * _ROWS_SEEN * n_rows**0.5
    wider = [hidden for least, hidden in _WIDER_STUDENTS.items() if length >= least]
    focus = _WIDE_FOCUS * (layout.n_numbers >= _MOST_NUMBERS)
    hidden, n_steps = max(wider, default=config.hidden), n_seen / config.batch_size
    if soap := n_outputs == 1 and not config.directions:
        hidden, n_steps = tuple(width // 2 for width in hidden), _SOAP_STEPS * n_steps
    n_steps = whole_rounds(max(n_steps, _FEWEST_STEPS))
    config = replace(config, hidden=hidden, soap=soap, focus=focus, n_steps=n_steps)
    return narrowed(config, layout), int(np.clip(n_seen / _PASSES, *_LABELLED_ROWS))


def _made_rows(
    table: TrainingRows, n_rows: int, rng: np.random.Generator
) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of the rows to label, with their places: real ones, then mixed ones."""
    n_real = int(np.clip(len(table.rows), _LEAST_REAL_SHARE * n_rows, n_rows / 2))
    size, n_all = max(_BLOCK_VALUES // table.layout.n_inputs, 64), n_rows + _TEST_ROWS
    for start, end in pairwise([*range(0, n_real, size), *range(n_real, n_all, size), n_all]):
        base = np.arange(start, end) % len(table.rows)
        block = table.inputs[table.rows[base]] if start < n_real else table.mixed(base, rng)
        yield slice(start, end), block
