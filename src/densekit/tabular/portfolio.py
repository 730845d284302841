"""The kinds of model that a tabular fit trains, and how many of them each effort takes.

This file is data alone. `members` sizes these configurations for a table, builds and trains them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class NetworkConfig:
    """A kind of network in the ensemble: its shape, its inputs and how it is trained."""

    name: str
    hidden: tuple[int, ...]
    activation: str = "relu"
    view: str = "normal"  # Of the numbers, as they enter the first layer: see `problem.Views`.
    # Each number may also get a learned embedding of `size` values: piecewise linear with this
    # many pieces, or periodic with frequencies of this spread (Gorishniy et al., 2022).
    pieces: int = 0
    frequency: float = 0.0
    size: int = 3
    level_size: int = 4  # The values in a category's embedding; 0 for one-hot, where that is small.
    focus: float = 0.0  # Each input's scale starts at its relevance to this power.
    transform: str = "plain"  # A target transform. "plain" stands in where the task lacks it.
    rate: float = 0.008
    embedding_rate: float = 0.4  # A multiple of `rate`.
    decay: float = 0.2
    embedding_decay: float = 1.0  # A multiple of `decay`.
    dropout: float = 0.2
    easing: bool = False  # Whether decay and dropout fall to zero in the second half.
    interactions: bool = False  # Whether it also reads those that its fold found.
    cut_mix: bool = False  # Whether it learns from mixed rows. That pays on few labelled rows.
    soap: bool = False  # Whether it learns by SOAP and not by Adam, on the processor.
    directions: tuple[int, ...] = ()  # For each input: 1 or −1 if the outputs must follow it so.
    length: float = 1.0  # Its share of the usual number of steps.
    batch_size: int = 128
    n_steps: int = 1024

    @property
    def n_seen(self) -> int:
        """The rows that its whole training goes through."""
        return self.n_steps * self.batch_size


@dataclass(frozen=True)
class TreeConfig:
    """A kind of boosted trees in the teacher."""

    name: str
    depth: int = 6
    n_trees: int = 480  # The most; growing stops when the held-out loss no longer falls.
    rate: float = 0.06
    penalty: float = 3.0  # Added to each leaf's curvature.
    input_share: float = 0.35  # Of the inputs, which each depth chooses among.
    row_share: float = 0.6  # Of the rows, on which the splits are chosen.
    rows_per_bin: int = 40  # Of a number, on a short table.
    transform: str = "plain"
    interactions: bool = False


@dataclass(frozen=True)
class ExtraTreesConfig:
    """Extremely randomised trees in the teacher."""

    name: str = "extra trees"
    n_trees: int = 32  # In each fold.
    input_share: float = 0.35  # Of the inputs, which each split chooses among.
    transform: str = "plain"
    interactions: bool = True


Config = NetworkConfig | TreeConfig | ExtraTreesConfig

_FINE = NetworkConfig(
    "fine", hidden=(128, 128), pieces=256, level_size=0, rate=0.012, decay=0.35, easing=True
)
_WIDE = NetworkConfig("wide", hidden=(256,), pieces=32, embedding_decay=10)
_WAVES = NetworkConfig(
    "waves", hidden=(256,), frequency=0.3, size=2, embedding_rate=1, dropout=0.35
)
_PLAIN = NetworkConfig("plain", hidden=(128, 128), view="scaled", decay=0.4, dropout=0.15)
_FOCUSED = NetworkConfig(
    "focused", hidden=(256,), view="scaled", pieces=8, size=2, focus=0.3, dropout=0.3
)
# No one kind suits every table, so they differ on purpose. A lower effort takes the first few.
NETWORKS = (
    replace(_WIDE, transform="robust", interactions=True),
    replace(_WAVES, transform="log"),
    NetworkConfig("additive", hidden=(), pieces=32, size=1, embedding_rate=0.15, dropout=0.0),
    replace(_FINE, transform="log", interactions=True),
    replace(_PLAIN, transform="robust"),
    replace(_FOCUSED, transform="log"),
    replace(_WAVES, name="mixed", dropout=0.15, transform="smoothed", cut_mix=True),
    replace(
        _FINE, name="rich", hidden=(256,), size=8, level_size=4, embedding_rate=0.2, dropout=0.3
    ),
    replace(_FINE, name="regularised", hidden=(96, 96), decay=2, easing=False),
    NetworkConfig(
        "smooth",
        hidden=(128,),
        activation="silu",
        pieces=32,
        size=2,
        rate=0.025,
        decay=0.1,
        embedding_decay=10,
    ),
)
_DEEP_TREES = TreeConfig(
    "deep trees",
    depth=7,
    n_trees=960,
    rate=0.07,
    penalty=1,
    input_share=0.2,
    row_share=0.5,
    transform="log",
    interactions=True,
)
_SHALLOW_TREES = replace(
    _DEEP_TREES,
    name="shallow trees",
    depth=4,
    n_trees=1280,
    rate=0.12,
    input_share=0.35,
    rows_per_bin=10,
)
TREES = (_DEEP_TREES, _SHALLOW_TREES, ExtraTreesConfig(), TreeConfig("trees", interactions=True))


N_ROUNDS = 16  # In a training. The held-out loss is measured after each.
STUDENT = NetworkConfig(
    "student",
    hidden=(96, 64),
    activation="silu",
    view="scaled",
    pieces=128,
    level_size=0,
    rate=0.011,
    decay=0.06,
    dropout=0.0,
)
INTERVAL_NETWORK = NetworkConfig(
    "errors",
    hidden=(64, 64),
    activation="silu",
    view="scaled",
    pieces=32,
    size=2,
    length=0.4,
    rate=0.025,
    embedding_rate=0.06,
    decay=0.6,
    dropout=0.0,
)


class StreamedPortfolio(NamedTuple):
    """What a streamed search trains. It has no screening, so a long table gets few networks."""

    n_large: int
    n_small: int  # On a long table, only if there are no large ones.
    growth: float  # How many times longer the large ones train.
    least_passes: int
    networks: tuple[NetworkConfig, ...] = NETWORKS[:6]


class Portfolio(NamedTuple):
    """What a fit tries at one effort. The defaults are those of the default effort."""

    name: str = "default"
    networks: tuple[NetworkConfig, ...] = NETWORKS[:4] + NETWORKS[5:7]
    trees: tuple[TreeConfig | ExtraTreesConfig, ...] = TREES[:3]
    least_folds: int = 5
    most_folds: int = 20  # Of those, to train on.
    length: float = 0.6  # A multiple of the usual number of steps.
    screening_rows: int = 1_300  # Held-out rows enough to choose the finalists,
    final_rows: int = 6_000  # and to weigh them.
    n_finalists: int = 5
    growth: float = 4  # How many times longer a network that has more to learn is trained.
    n_refits: int = 0  # Networks that learn from all the rows.
    student: NetworkConfig = STUDENT
    student_length: float = 1  # A multiple of the usual number of the student's steps.
    most_excess: float = 0.35  # The share by which its loss may exceed the teacher's networks'.
    streamed: StreamedPortfolio = StreamedPortfolio(n_large=2, n_small=6, growth=4, least_passes=1)


_FAST = Portfolio(
    "fast",
    NETWORKS[:4],
    (replace(_DEEP_TREES, n_trees=640, input_share=0.3),),
    screening_rows=0,
    final_rows=1_500,
    n_finalists=3,
    growth=0,
    n_refits=2,
    student_length=0.4,
    most_excess=0.5,
    streamed=StreamedPortfolio(n_large=0, n_small=2, growth=1, least_passes=1),
)
_BEST = Portfolio(
    "best",
    NETWORKS,
    TREES,
    least_folds=10,
    length=0.8,
    screening_rows=2_500,
    final_rows=16_000,
    n_finalists=7,
    growth=5,
    n_refits=6,
    student_length=3,
    most_excess=0.05,
    streamed=StreamedPortfolio(n_large=4, n_small=6, growth=8, least_passes=3),
)
# The short search that stands in for the whole one at a rolling origin.
BACKTEST = _FAST._replace(
    networks=NETWORKS[:2], trees=(), most_folds=2, n_refits=0, student_length=0
)
EFFORTS = {each.name: each for each in (_FAST, Portfolio(), _BEST)}
