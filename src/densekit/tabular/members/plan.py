"""Sizes the portfolio for a table: which members train, how long, and on how many folds."""

import math
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, TypeVar

import numpy as np

from densekit.engine.cpu.training.trees import MOST_OUTPUTS
from densekit.spec.arrays import Array
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members import portfolio
from densekit.tabular.members.network import architecture_of
from densekit.tabular.members.portfolio import Config, MemberConfig, TreeConfig
from densekit.tabular.problem.regression import QuantileRegression
from densekit.tabular.problem.splits import Folds
from densekit.tabular.problem.task import Classification, Task

_TIME_REFITS = 2  # The fewest, when the latest rows were held out.
_MANY_COLUMNS, ROWS_PER_COLUMN = 150, 4  # Past either, most columns are likely to be noise.
_FOCUSES = 1, 0.5, 0  # The members of such a table take these in turn.
_EMBEDDED_VALUES = 200  # For all the numbers' embeddings, unless that leaves each less than 1.
_ALL_PIECES, _FEWEST_PIECES = 8_192, 8  # For all the numbers' embeddings, and for each.
_FIRST_WEIGHTS, _NARROWEST = 80_000, 32
_MOST_CUT_MIX_TABLE = 10_000  # In rows.
_ROWS_SEEN = 2560  # Times the square root of the rows.
_BATCH_SIZE, _FEWEST_STEPS = 128, 160
_AMPLE_ROWS = 40_000
_LONG_TABLE = 1_000_000  # Beyond this many rows, small networks add nothing to large ones.
_MOST_STREAMED_BATCH = 256  # A larger batch of a large network leaves the cache.
_LARGE_HIDDEN, _LARGE_RATE, _LARGE_DECAY = (256, 256), 0.01, 0.2
_SMOOTHED_PIECES, _SMOOTHED_SIZE, _SMOOTHED_EMBEDDING_RATE = 4, 2, 0.1
# A teacher that leaves little of the constant guess's loss must be followed closely. The student's
# steps are multiplied by this over the square root of what it leaves, within these bounds.
_STUDENT_CARE, _LEAST_CARE, _MOST_CARE = 0.45, 0.5, 2.5
_WIDER_STUDENTS = {1.2: (128, 128), 4: (256, 128)}  # From these multiples of the usual steps on.
STUDENT_VIEWS = 2
# Of a wide table's numbers, it reads so many, or one for each `ROWS_PER_COLUMN` rows.
STUDENT_NUMBERS, _STUDENT_FOCUS = 256, 0.5
_STUDENT_ROWS_SEEN = 8_000  # Times the square root of the table's rows.
_FEWEST_STUDENT_STEPS, _STUDENT_PASSES = 640, 16
_STUDENT_ROWS = 4_000, 500_000  # The fewest and the most that the teacher labels.
_MOST_LABELLED_VALUES, _ENOUGH_LABELLED = 50_000_000, 20_000  # The second is in rows.
_BACKTEST_CONFIGS, _BACKTEST_FOLDS = 2, 2
Configs = tuple[MemberConfig, ...]
C = TypeVar("C", MemberConfig, TreeConfig)


@dataclass(frozen=True)
class SearchPlan:
    """Every configuration trains on the screening folds, and the finalists on all `n_folds`.

    Then `n_refits` networks learn from all the rows.
    """

    configs: tuple[Config, ...]
    n_screening_folds: int
    n_finalists: int
    n_folds: int
    growth: float
    n_refits: int


def choose_plan(effort: str, layout: InputLayout, task: Task, folds: Folds) -> SearchPlan:
    settings, (training, held, _) = portfolio.EFFORTS[effort], folds.split(0)
    n_screening, n_folds = (
        int(np.clip(round(rows / (len(held) * folds.worth)), 1, folds.n_distinct))
        for rows in (settings.screening_rows, settings.final_rows)
    )
    n_refits = max(settings.n_refits, _TIME_REFITS * folds.in_time)
    configs: tuple[Config, ...] = (
        *_configs(effort, layout, task, len(training)),
        *_trees(effort, task),
    )
    return SearchPlan(
        configs, n_screening, settings.n_finalists, n_folds, settings.growth, n_refits
    )


def backtest_plan(layout: InputLayout, task: Task, folds: Folds) -> SearchPlan:
    """Return the short search that stands in for the whole one at a rolling origin."""
    plan = choose_plan("fast", layout, task, folds)
    configs, n_folds = plan.configs[:_BACKTEST_CONFIGS], _BACKTEST_FOLDS
    return replace(plan, configs=configs, n_folds=min(plan.n_folds, n_folds), n_refits=0)


class StudentPlan(NamedTuple):
    """The student's configuration, its inputs, and how many rows the teacher labels for it."""

    config: MemberConfig
    layout: InputLayout
    places: Array  # Of its inputs, among the teacher's.
    n_rows: int


def student_plan(
    effort: str, inputs: tuple[InputLayout, Array], task: Task, n_rows: int, noise: float
) -> StudentPlan | None:
    """Size the student to the table. There is none if the teacher's outputs would be too many.

    `noise` is the teacher's held-out loss, as a share of the constant guess's.
    """
    (layout, places), care = inputs, _STUDENT_CARE / math.sqrt(noise + 1e-9)
    care = min(max(care, _LEAST_CARE), _MOST_CARE)
    length = care * portfolio.EFFORTS[effort].student_length
    n_seen = length * _STUDENT_ROWS_SEEN * n_rows**0.5
    wanted = int(np.clip(n_seen / _STUDENT_PASSES, *_STUDENT_ROWS))
    room = _MOST_LABELLED_VALUES // (task.n_outputs + layout.n_inputs)
    if room < min(wanted, _ENOUGH_LABELLED):
        return None
    wider = [hidden for least, hidden in _WIDER_STUDENTS.items() if length >= least]
    hidden = max(wider, default=portfolio.STUDENT.hidden)
    focus = _STUDENT_FOCUS * (layout.n_numbers >= STUDENT_NUMBERS)
    config = _narrowed(replace(portfolio.STUDENT, hidden=hidden, focus=focus), layout)
    n_steps = _whole_rounds(max(n_seen / config.batch_size, _FEWEST_STUDENT_STEPS))
    return StudentPlan(replace(config, n_steps=n_steps), layout, places, min(wanted, room))


def interval_config(layout: InputLayout, n_rows: int) -> MemberConfig:
    """Return the configuration of the networks that learn the held-out errors' quantiles."""
    return _sized(_narrowed(portfolio.INTERVAL_MEMBER, layout), n_rows, 1)


def streamed_configs(effort: str, layout: InputLayout, task: Task, n_rows: int) -> Configs:
    """The slowest come first, so that threads finish together."""
    settings = portfolio.STREAMED_EFFORTS[effort]
    configs = tuple(c for c in _configs("default", layout, task, n_rows) if not c.cut_mix)
    deep = sorted(configs, key=lambda config: (-len(config.hidden), config.focus))
    small = deep[: settings.n_small] if effort == "fast" else configs[: settings.n_small]
    large = [enlarged(config, layout, task, 1) for config in deep[: settings.n_large]]
    n_seen = max(settings.growth * _ROWS_SEEN * n_rows**0.5, settings.least_passes * n_rows)

    def lengthened(config: MemberConfig) -> MemberConfig:
        size = min(config.batch_size, _MOST_STREAMED_BATCH)
        return replace(config, batch_size=size, n_steps=round(n_seen / max(size, _BATCH_SIZE)))

    if n_rows <= _LONG_TABLE:
        return (*map(lengthened, large), *small)
    return tuple(map(lengthened, large or small))


def _configs(effort: str, layout: InputLayout, task: Task, n_rows: int) -> Configs:
    """Return the configurations, sized for this many training rows."""
    settings = portfolio.EFFORTS[effort]
    configs = [_suited(config, task) for config in portfolio.MEMBERS[: settings.n_configs]]
    # Mixed labels are probabilities, which a target of very many classes has no room for.
    has_soft_labels = isinstance(task, Classification) and (
        task.n_outputs == 1 or "smoothed" in task.transforms
    )
    if n_rows > _MOST_CUT_MIX_TABLE or not has_soft_labels:
        configs = [config for config in configs if not config.cut_mix]
    if layout.n_sources > min(_MANY_COLUMNS, n_rows / ROWS_PER_COLUMN):
        focuses = cycle(_FOCUSES)
        configs = [replace(config, focus=next(focuses)) for config in configs]
    return tuple(_sized(_narrowed(c, layout), n_rows, settings.length) for c in configs)


def _trees(effort: str, task: Task) -> tuple[TreeConfig, ...]:
    """Trees are grown for means and probabilities, and not for quantiles or many classes."""
    if isinstance(task, QuantileRegression) or task.n_outputs > MOST_OUTPUTS:
        return ()
    return tuple(_suited(c, task) for c in portfolio.EFFORTS[effort].trees)


def _suited(config: C, task: Task) -> C:
    return config if config.transform in task.transforms else replace(config, transform="plain")


def enlarged(parent: MemberConfig, layout: InputLayout, task: Task, growth: float) -> MemberConfig:
    """Return a larger network, trained for longer, with the parent's view of the table."""
    larger = replace(
        parent,
        name=f"large {parent.name}",
        hidden=_LARGE_HIDDEN,
        activation="relu",
        rate=_LARGE_RATE,
        easing=True,
        embedding_rate=parent.embedding_rate / 2,
        decay=min(parent.decay, _LARGE_DECAY),
        n_steps=_whole_rounds(parent.n_steps * growth),
    )
    if "smoothed" in task.transforms:
        # Labels with little noise are soon learnt by heart, and sooner through fine embeddings.
        larger = replace(
            larger,
            transform="smoothed",
            pieces=min(parent.pieces, _SMOOTHED_PIECES),
            size=_SMOOTHED_SIZE,
            embedding_rate=_SMOOTHED_EMBEDDING_RATE,
            decay=larger.decay / 2,
            dropout=parent.dropout / 2,
        )
    return _narrowed(larger, layout)


def _sized(config: MemberConfig, n_rows: int, length: float) -> MemberConfig:
    """Steps grow as the square root of the rows, until that would be under two passes."""
    excess = max(n_rows / _AMPLE_ROWS, 1)
    batch_size = min(_BATCH_SIZE * 2 ** min(round(math.log(excess, 8)), 2), n_rows)
    n_seen = max(_ROWS_SEEN * n_rows**0.5, 2 * n_rows)
    n_steps = max(n_seen / max(batch_size, _BATCH_SIZE), _FEWEST_STEPS)
    return replace(
        config,
        batch_size=batch_size,
        n_steps=_whole_rounds(length * config.length * n_steps),
        # With ample rows there is less to guard against.
        decay=config.decay / excess**0.5,
        dropout=config.dropout / excess**0.5,
    )


def _narrowed(config: MemberConfig, layout: InputLayout) -> MemberConfig:
    """Keep the first layer of a wide table to a size that its rows and the time can bear."""
    count = max(layout.n_numbers, 1)
    size = int(np.clip(_EMBEDDED_VALUES // count, 1, config.size))
    pieces = min(config.pieces, max(_ALL_PIECES // count, _FEWEST_PIECES))
    config = replace(config, size=size, pieces=pieces)
    if not config.hidden:
        return config
    n_embedded = architecture_of(config, layout, 1).layers[0].n_inputs
    width = _FIRST_WEIGHTS // n_embedded // 16 * 16
    first = int(np.clip(width, _NARROWEST, config.hidden[0]))
    return replace(config, hidden=(first, *config.hidden[1:]))


def _whole_rounds(n_steps: float) -> int:
    return portfolio.N_ROUNDS * math.ceil(n_steps / portfolio.N_ROUNDS)
