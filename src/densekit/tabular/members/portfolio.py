"""The kinds of model that a tabular fit trains, and how many of them each effort takes.

This file is data alone. `plan` sizes the members for a table, and `member` builds them.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class MemberConfig:
    """A kind of network in the ensemble: its shape, its inputs and how it is trained."""

    name: str
    hidden: tuple[int, ...]
    activation: str = "relu"
    view: str = "normal"  # Of the numbers, as they enter the first layer: see `features.Views`.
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
    length: float = 1.0  # Its share of the usual number of steps.
    batch_size: int = 128
    n_steps: int = 1024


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
    transform: str = "plain"
    interactions: bool = False


Config = MemberConfig | TreeConfig

_FINE = MemberConfig(
    "fine", hidden=(128, 128), pieces=256, level_size=0, rate=0.012, decay=0.35, easing=True
)
_WIDE = MemberConfig("wide", hidden=(256,), pieces=32, embedding_decay=10)
_WAVES = MemberConfig("waves", hidden=(256,), frequency=0.3, size=2, embedding_rate=1, dropout=0.35)
_PLAIN = MemberConfig("plain", hidden=(128, 128), view="scaled", decay=0.4, dropout=0.15)
_FOCUSED = MemberConfig(
    "focused", hidden=(256,), view="scaled", pieces=8, size=2, focus=0.3, dropout=0.3
)
# No one kind suits every table, so they differ on purpose. A lower effort takes the first few.
MEMBERS = (
    replace(_WIDE, transform="robust", interactions=True),
    replace(_WAVES, transform="poisson"),
    MemberConfig("additive", hidden=(), pieces=32, size=1, embedding_rate=0.15, dropout=0.0),
    replace(_FINE, transform="poisson", interactions=True),
    replace(_PLAIN, transform="robust"),
    replace(_FOCUSED, transform="poisson"),
    replace(_WAVES, name="mixed", dropout=0.15, transform="smoothed", cut_mix=True),
    replace(
        _FINE, name="rich", hidden=(256,), size=8, level_size=4, embedding_rate=0.2, dropout=0.3
    ),
    replace(_FINE, name="regularised", hidden=(96, 96), decay=2, easing=False),
    MemberConfig(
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
    rate=0.05,
    penalty=2,
    input_share=0.3,
    transform="poisson",
    interactions=True,
)
_FEWER_TREES = replace(_DEEP_TREES, n_trees=640, rate=0.07)
TREES = (
    _DEEP_TREES,
    TreeConfig("trees", interactions=True),
    TreeConfig("random trees", n_trees=960, rate=0.03, penalty=1, input_share=0.15, row_share=0.4),
)


class Effort(NamedTuple):
    """How much an in-memory search tries."""

    n_configs: int
    trees: tuple[TreeConfig, ...]
    least_folds: int
    length: float  # A multiple of the usual number of steps.
    screening_rows: int  # Held-out rows enough to choose the finalists,
    final_rows: int  # and to weigh them.
    n_finalists: int
    growth: float  # How many times longer a member that has more to learn is trained.
    n_refits: int  # Networks that learn from all the rows.
    student_length: float  # A multiple of the usual number of the student's steps.
    most_excess: float  # The share by which its loss may exceed that of the teacher's networks.


class StreamedEffort(NamedTuple):
    """What a streamed search trains. It has no screening, so a long table gets few networks."""

    n_large: int
    n_small: int  # On a long table, only if there are no large ones.
    growth: float  # How many times longer the large ones train.
    least_passes: int


EFFORTS = {
    "fast": Effort(
        n_configs=4,
        trees=(_FEWER_TREES,),
        least_folds=5,
        length=0.6,
        screening_rows=0,
        final_rows=1_500,
        n_finalists=3,
        growth=0,
        n_refits=2,
        student_length=0.4,
        most_excess=0.5,
    ),
    "default": Effort(
        n_configs=7,
        trees=(_DEEP_TREES,),
        least_folds=5,
        length=0.6,
        screening_rows=1_300,
        final_rows=6_000,
        n_finalists=5,
        growth=4,
        n_refits=0,
        student_length=1,
        most_excess=0.35,
    ),
    "best": Effort(
        n_configs=len(MEMBERS),
        trees=TREES,
        least_folds=10,
        length=0.8,
        screening_rows=2_500,
        final_rows=16_000,
        n_finalists=7,
        growth=5,
        n_refits=6,
        student_length=3,
        most_excess=0.05,
    ),
}
STREAMED_EFFORTS = {
    "fast": StreamedEffort(n_large=0, n_small=2, growth=1, least_passes=1),
    "default": StreamedEffort(n_large=2, n_small=6, growth=4, least_passes=1),
    "best": StreamedEffort(n_large=4, n_small=6, growth=8, least_passes=3),
}

N_ROUNDS = 16  # Checkpoints in a training.
STUDENT = MemberConfig(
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
INTERVAL_MEMBER = MemberConfig(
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
