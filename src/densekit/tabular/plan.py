"""Sizes the portfolio for a table: which members train, how long, and on how many folds."""

import math
from dataclasses import dataclass, replace
from itertools import cycle
from typing import NamedTuple, TypeVar

import numpy as np

from densekit.engine.cpu.trees import MOST_OUTPUTS
from densekit.spec.arrays import Array
from densekit.tabular import portfolio
from densekit.tabular.features import InputLayout
from densekit.tabular.member import architecture_of
from densekit.tabular.portfolio import Config, MemberConfig, TreeConfig
from densekit.tabular.regression import QuantileRegression
from densekit.tabular.splits import Folds
from densekit.tabular.task import Classification, Task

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
    n_refits = max(settings.n_refits, portfolio.TIME_REFITS * folds.in_time)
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
    configs, n_folds = plan.configs[: portfolio.BACKTEST_CONFIGS], portfolio.BACKTEST_FOLDS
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
    (layout, places), care = inputs, portfolio.STUDENT_CARE / math.sqrt(noise + 1e-9)
    care = min(max(care, portfolio.LEAST_CARE), portfolio.MOST_CARE)
    length = care * portfolio.EFFORTS[effort].student_length
    n_seen = length * portfolio.STUDENT_ROWS_SEEN * n_rows**0.5
    wanted = int(np.clip(n_seen / portfolio.STUDENT_PASSES, *portfolio.STUDENT_ROWS))
    room = portfolio.MOST_LABELLED_VALUES // (task.n_outputs + layout.n_inputs)
    if room < min(wanted, portfolio.ENOUGH_LABELLED):
        return None
    wider = [hidden for least, hidden in portfolio.WIDER_STUDENTS.items() if length >= least]
    hidden = max(wider, default=portfolio.STUDENT.hidden)
    focus = portfolio.STUDENT_FOCUS * (layout.n_numbers >= portfolio.STUDENT_NUMBERS)
    config = _narrowed(replace(portfolio.STUDENT, hidden=hidden, focus=focus), layout)
    n_steps = _whole_rounds(max(n_seen / config.batch_size, portfolio.FEWEST_STUDENT_STEPS))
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
    n_seen = max(
        settings.growth * portfolio.ROWS_SEEN * n_rows**0.5, settings.least_passes * n_rows
    )

    def lengthened(config: MemberConfig) -> MemberConfig:
        size = min(config.batch_size, portfolio.MOST_STREAMED_BATCH)
        return replace(
            config, batch_size=size, n_steps=round(n_seen / max(size, portfolio.BATCH_SIZE))
        )

    if n_rows <= portfolio.LONG_TABLE:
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
    if n_rows > portfolio.MOST_CUT_MIX_TABLE or not has_soft_labels:
        configs = [config for config in configs if not config.cut_mix]
    if layout.n_sources > min(portfolio.MANY_COLUMNS, n_rows / portfolio.ROWS_PER_COLUMN):
        focuses = cycle(portfolio.FOCUSES)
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
        hidden=portfolio.LARGE_HIDDEN,
        activation="relu",
        rate=portfolio.LARGE_RATE,
        easing=True,
        embedding_rate=parent.embedding_rate / 2,
        decay=min(parent.decay, portfolio.LARGE_DECAY),
        n_steps=_whole_rounds(parent.n_steps * growth),
    )
    if "smoothed" in task.transforms:
        # Labels with little noise are soon learnt by heart, and sooner through fine embeddings.
        larger = replace(
            larger,
            transform="smoothed",
            pieces=min(parent.pieces, portfolio.SMOOTHED_PIECES),
            size=portfolio.SMOOTHED_SIZE,
            embedding_rate=portfolio.SMOOTHED_EMBEDDING_RATE,
            decay=larger.decay / 2,
            dropout=parent.dropout / 2,
        )
    return _narrowed(larger, layout)


def _sized(config: MemberConfig, n_rows: int, length: float) -> MemberConfig:
    """Steps grow as the square root of the rows, until that would be under two passes."""
    excess = max(n_rows / portfolio.AMPLE_ROWS, 1)
    batch_size = min(portfolio.BATCH_SIZE * 2 ** min(round(math.log(excess, 8)), 2), n_rows)
    n_seen = max(portfolio.ROWS_SEEN * n_rows**0.5, 2 * n_rows)
    n_steps = max(n_seen / max(batch_size, portfolio.BATCH_SIZE), portfolio.FEWEST_STEPS)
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
    size = int(np.clip(portfolio.EMBEDDED_VALUES // count, 1, config.size))
    pieces = min(config.pieces, max(portfolio.ALL_PIECES // count, portfolio.FEWEST_PIECES))
    config = replace(config, size=size, pieces=pieces)
    if not config.hidden:
        return config
    n_embedded = architecture_of(config, layout, 1).layers[0].n_inputs
    width = portfolio.FIRST_WEIGHTS // n_embedded // 16 * 16
    first = int(np.clip(width, portfolio.NARROWEST, config.hidden[0]))
    return replace(config, hidden=(first, *config.hidden[1:]))


def _whole_rounds(n_steps: float) -> int:
    return portfolio.N_ROUNDS * math.ceil(n_steps / portfolio.N_ROUNDS)
