"""Sizes the portfolio for a table: which configurations train, how long, and on how many folds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple, TypeVar

import numpy as np

from densekit.engine.cpu.training.trees import MOST_OUTPUTS
from densekit.tabular.features.layout import InputLayout
from densekit.tabular.members.network import architecture_of
from densekit.tabular.portfolio import (
    N_ROUNDS,
    Config,
    ExtraTreesConfig,
    NetworkConfig,
    Portfolio,
    TreeConfig,
)
from densekit.tabular.problem.regression import QuantileRegression
from densekit.tabular.problem.splits import Folds
from densekit.tabular.problem.task import Classification, Task

_FEWEST_TIME_REFITS = 2  # Networks that learn from all the rows, if the latest were held out.
_MANY_COLUMNS, ROWS_PER_COLUMN = 150, 4  # Past either, most columns are likely to be noise.
_FOCUSES = 1, 0.5, 0  # The networks for such a table take these in turn.
_EMBEDDED_VALUES = 200  # For all the numbers' embeddings, unless that leaves each less than 1.
_ALL_PIECES, _FEWEST_PIECES = 8_192, 8  # For all the numbers' embeddings, and for each.
_MOST_FIRST_WEIGHTS, _FEWEST_FIRST_UNITS = 80_000, 32  # Of the first layer.
_MOST_CUT_MIX_TABLE = 10_000  # In rows.
_FEW_CELLS = 40_000  # Extra trees add nothing on a larger table, and are slow there.
_ROWS_SEEN = 2560  # In a training; times the square root of the table's rows.
_BATCH_SIZE, _FEWEST_STEPS = 128, 160
_AMPLE_ROWS = 40_000  # Beyond this, batches grow, and decay and dropout shrink.
_LONG_TABLE = 1_000_000  # Beyond this many rows, small networks add nothing to large ones.
_MOST_STREAMED_BATCH = 256  # A larger batch of a large network leaves the cache.
_LARGE_HIDDEN, _LARGE_RATE, _LARGE_DECAY = (256, 256), 0.01, 0.2
_SOAP_HIDDEN, _SOAP_RATE, _SOAP_DROPOUT, _SOAP_STEPS = (64, 64), 0.025, 0.05, 0.75
_SMOOTHED_PIECES, _SMOOTHED_SIZE, _SMOOTHED_EMBEDDING_RATE = 4, 2, 0.1  # Of a large classifier.
Configs = tuple[NetworkConfig, ...]
C = TypeVar("C", NetworkConfig, TreeConfig)


class SearchPlan(NamedTuple):
    """Every configuration trains on the screening folds, and the finalists on all `n_folds`.

    Then `n_refits` networks learn from all the rows.
    """

    configs: Sequence[Config]
    n_screening_folds: int
    n_folds: int
    n_refits: int
    portfolio: Portfolio


def choose_plan(portfolio: Portfolio, layout: InputLayout, task: Task, folds: Folds) -> SearchPlan:
    (training, held, _), most = folds.split(0), min(folds.n_distinct, portfolio.most_folds)
    n_screening, n_folds = (
        int(np.clip(round(rows / (len(held) * folds.worth)), 1, most))
        for rows in (portfolio.screening_rows, portfolio.final_rows)
    )
    configs: list[Config] = [*_networks(portfolio, layout, task, len(training))]
    # Trees are grown for means and probabilities, and not for quantiles or many classes.
    if not isinstance(task, QuantileRegression) and task.n_outputs <= MOST_OUTPUTS:
        configs += [_suited(c, task) for c in portfolio.trees if isinstance(c, TreeConfig)]
        if type(task) is Classification and len(training) * layout.n_distinct <= _FEW_CELLS:
            configs += [c for c in portfolio.trees if isinstance(c, ExtraTreesConfig)]
    n_refits = max(portfolio.n_refits, _FEWEST_TIME_REFITS * folds.in_time)
    return SearchPlan(configs, n_screening, n_folds, n_refits, portfolio)


def streamed_configs(portfolio: Portfolio, layout: InputLayout, task: Task, n_rows: int) -> Configs:
    """The slowest come first, so that threads finish together."""
    settings = portfolio.streamed
    configs = _networks(Portfolio(networks=settings.networks), layout, task, n_rows)
    deep = sorted(configs, key=lambda config: (-len(config.hidden), config.focus))
    small = deep[: settings.n_small]
    large = [enlarged(config, layout, task, 1) for config in deep[: settings.n_large]]
    n_seen = max(settings.growth * _ROWS_SEEN * n_rows**0.5, settings.least_passes * n_rows)

    def lengthened(config: NetworkConfig) -> NetworkConfig:
        size = min(config.batch_size, _MOST_STREAMED_BATCH)
        return replace(config, batch_size=size, n_steps=round(n_seen / max(size, _BATCH_SIZE)))

    if n_rows <= _LONG_TABLE:
        return (*map(lengthened, large), *small)
    return tuple(map(lengthened, large or small))


def _networks(portfolio: Portfolio, layout: InputLayout, task: Task, n_rows: int) -> Configs:
    """Return the networks' configurations, sized for this many training rows."""
    configs = [_suited(config, task) for config in portfolio.networks]
    # Mixed labels are probabilities, which a target of very many classes has no room for.
    has_soft_labels = isinstance(task, Classification) and (
        task.n_outputs == 1 or "smoothed" in task.transforms
    )
    if n_rows > _MOST_CUT_MIX_TABLE or not has_soft_labels:
        configs = [config for config in configs if not config.cut_mix]
    if layout.n_distinct > min(_MANY_COLUMNS, n_rows / ROWS_PER_COLUMN):
        focuses = cycle(_FOCUSES)
        configs = [replace(config, focus=next(focuses)) for config in configs]
    return tuple(sized(narrowed(c, layout), n_rows, portfolio.length) for c in configs)


def _suited(config: C, task: Task) -> C:
    return config if config.transform in task.transforms else replace(config, transform="plain")


def enlarged(
    parent: NetworkConfig, layout: InputLayout, task: Task, growth: float
) -> NetworkConfig:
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
        n_steps=whole_rounds(parent.n_steps * growth),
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
    return narrowed(larger, layout)


def for_soap(larger: NetworkConfig) -> NetworkConfig:
    """Return a narrow and smooth form of an `enlarged` network, which learns by SOAP."""
    return replace(
        larger,
        name=larger.name.replace("large", "long"),
        hidden=_SOAP_HIDDEN,
        activation="silu",
        soap=True,
        rate=_SOAP_RATE,
        dropout=_SOAP_DROPOUT,
        n_steps=whole_rounds(_SOAP_STEPS * larger.n_steps),
    )


def sized(config: NetworkConfig, n_rows: int, length: float) -> NetworkConfig:
    """Steps grow as the square root of the rows, until that would be under two passes."""
    excess = max(n_rows / _AMPLE_ROWS, 1)
    batch_size = min(_BATCH_SIZE * 2 ** min(round(math.log(excess, 8)), 2), n_rows)
    n_seen = max(_ROWS_SEEN * n_rows**0.5, 2 * n_rows)
    n_steps = max(n_seen / max(batch_size, _BATCH_SIZE), _FEWEST_STEPS)
    return replace(
        config,
        batch_size=batch_size,
        n_steps=whole_rounds(length * config.length * n_steps),
        # With ample rows there is less to guard against.
        decay=config.decay / excess**0.5,
        dropout=config.dropout / excess**0.5,
    )


def narrowed(config: NetworkConfig, layout: InputLayout) -> NetworkConfig:
    """Keep the first layer of a wide table to a size that its rows and the time can bear."""
    count = max(layout.n_numbers, 1)
    size = int(np.clip(_EMBEDDED_VALUES // count, 1, config.size))
    pieces = min(config.pieces, max(_ALL_PIECES // count, _FEWEST_PIECES))
    config = replace(config, size=size, pieces=pieces)
    if not config.hidden:
        return config
    n_embedded = architecture_of(config, layout, 1).layers[0].n_inputs
    width = _MOST_FIRST_WEIGHTS // n_embedded // 16 * 16
    first = int(np.clip(width, _FEWEST_FIRST_UNITS, config.hidden[0]))
    return replace(config, hidden=(first, *config.hidden[1:]))


def whole_rounds(n_steps: float) -> int:
    return N_ROUNDS * math.ceil(n_steps / N_ROUNDS)
