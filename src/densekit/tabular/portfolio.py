"""Every tuned number of the tabular recipe, and the kinds of network that it trains.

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

# Held-out rows.
MOST_FOLDS = 20
TIME_REFITS = 2  # The fewest, when the latest rows were held out.
ENOUGH_HELD = 3_000  # A fold need be no larger, so a long table has more of them.
MOST_HELD, MOST_HELD_OUTPUTS, FEWEST_HELD = 100_000, 500_000, 100  # Of one fold.
MONITORING_ROWS = 10_000  # Held-out rows enough to follow a streamed training.

# The target.
MOST_ENCODING_TARGETS = 8
ENCODING_CLIP = 0.002  # The share of the targets at each end that target encoding pulls in.
PILED_SHARE, PILED_ROWS = 0.02, 10  # With so many rows on it, an extreme target is a real bound.
POISSON_SKEW, POISSON_MEAN = 0.75, 5  # Skew above the first, and mean / spread below the second.
HUBER_KURTOSIS, HUBER_EVENNESS = 15, 1.5  # The second bounds the longer tail over the shorter.
MOST_SMOOTHED_CLASSES = 100  # Smoothed targets take a value per row and class.
SMOOTHING, SMOOTHING_GAIN = 0.1, 1.4

# Inputs.
MOST_KNOTS, ROWS_PER_KNOT = 257, 2
KNOT_ROWS = 100_000  # Rows enough to place the knots.
MANY_CELLS = 5_000_000  # Beyond this, the third view of each number is not worth its memory.
MANY_LEVELS = 32  # Beyond this, a category is also target encoded.
MOST_LEVELS = 2_000  # Rarer levels share a row of the embedding.
LEAST_LEVEL_COUNT = 16  # Among many levels, a rarer one is known by its mean target alone.
ENCODING_GAIN = 2.0  # A category seldom explains more than half of the target's spread.
RELEVANCE_ROWS, RELEVANCE_BINS = 10_000, 6

# Text and sparse matrices.
MOST_BAG_ROWS, MOST_BAG_ENTRIES = 500_000, 80_000_000  # Enough to learn a projection from.
MOST_BAG_TARGETS = 4_000_000  # Rows times scores.
BAG_ENTRY_BYTES, BAG_ENTRIES_PER_SECOND = 32, 1_000_000  # Of a memory limit, and of a time limit.
FEWEST_BAG_ROWS = 100  # Fewer cannot choose a penalty.
BUCKETS_PER_NGRAM, MOST_BUCKETS = 1.0, 2**16  # The first counts n-grams that are in two rows.
CHARACTER_GAIN = 0.7  # Of a run of characters, beside a word.
MOST_SPARSE_COLUMNS = 2**17
OUTSIZED_COLUMN = 3  # A sparse column is scaled down to this multiple of the median one.
RIDGE_PENALTIES = 0.3, 1.0, 3.0, 10.0
RIDGE_STEPS, RIDGE_TOLERANCE = 30, 0.02
BAG_ERRORS = 2  # Text whose scores are within this many standard errors of chance is left out.
MOST_BAG_SCORES = 48
# A target of few outputs also gets scores for its residual, if that is at most this share of it.
MOST_RESIDUAL_SCORES, MOST_RESIDUAL_SHARE = 4, 0.8
RESIDUAL_CELL_ROWS, LEAST_RESIDUAL_GAIN = 20, 0.005  # For a cell, and a column, to count.
BAG_COMPONENTS, ROWS_PER_COMPONENT, SVD_STEPS = 16, 50, 2
SCORE_SPREAD, COMPONENT_SPREAD = 1.0, 0.5

# Networks.
MOST_ONE_HOT, WIDE_LEVEL_SIZE = 16, 8
N_WAVES = 8
LAST_LAYER_GAIN = 0.3
SCALE_RATE = 2  # A multiple of the rate, for the learned scale of each input.
ADAM_BETAS = 0.9, 0.95
MANY_COLUMNS, ROWS_PER_COLUMN = 150, 4  # Past either, most columns are likely to be noise.
FOCUSES = 1, 0.5, 0  # The members of such a table take these in turn.
EMBEDDED_VALUES = 200  # For all the numbers' embeddings, unless that leaves each less than 1.
ALL_PIECES, FEWEST_PIECES = 8_192, 8  # For all the numbers' embeddings, and for each.
FIRST_WEIGHTS, NARROWEST = 80_000, 32

# CutMix.
MOST_CUT_MIX_TABLE = 10_000  # In rows.
CUT_MIX_ROWS, CUT_MIX_VALUES = 24_000, 4_000_000  # The most that are made for one network.
CUT_MIX_SHARES = 0, 0.15, 0.3  # Of a row's columns.
LEAST_RELEVANCE = 1e-4

# The length of training.
N_ROUNDS = 16  # Checkpoints in a training.
PATIENCE, OVERFIT_RISE = 5, 0.02  # It stops after so many rounds this far above its best.
ROWS_SEEN = 2560  # Times the square root of the rows.
BATCH_SIZE, FEWEST_STEPS = 128, 160
AMPLE_ROWS = 40_000
LONG_TABLE = 1_000_000  # Beyond this many rows, small networks add nothing to large ones.
MOST_STREAMED_BATCH = 256  # A larger batch of a large network leaves the cache.

# A larger network is tried if the best member beats the additive one by this factor, and was
# still improving after this share of its rounds.
CLEAR_GAIN, LATE_SHARE = 0.85, 0.6
LARGE_HIDDEN, LARGE_RATE, LARGE_DECAY = (256, 256), 0.01, 0.2
SMOOTHED_PIECES, SMOOTHED_SIZE, SMOOTHED_EMBEDDING_RATE = 4, 2, 0.1

# Trees.
FEWEST_TREE_BINS, ROWS_PER_TREE_BIN = 32, 40
MOST_TREE_INPUTS, MOST_TREE_ROWS = 48, 200_000
TREE_PATIENCE = 2  # In rounds.

# Interactions. One counts if it explains this share of the residual, and is so many standard
# errors beyond chance.
LEAST_INTERACTION, INTERACTION_ERRORS = 0.002, 5
FEWEST_INTERACTION_ROWS, CROSS_ROWS, PAIR_ROWS = 200, 30_000, 3_000
ADDITIVE_COLUMNS, CROSS_COLUMNS, PAIR_COLUMNS = 64, 10, 14  # Those that say most alone.
MOST_CROSSES, MOST_PAIRS, MOST_INTERACTION_TARGETS = 10, 8, 3
CROSS_SHRINKAGE = 0.5  # Of what an interaction explains, which is taken out of the residual.
CELLS_PER_ROW, MOST_CELLS = 4, 250_000  # Of a cross whose combinations are hashed.
LIKE_SPREADS = 4  # Within this factor, two numbers may be in one unit.
INTERACTION_BINS, BINNING_ROWS, PAIR_KNOTS = 10, 500, 33
STUDENT_INTERACTIONS = 24

# Blending. The priors are in log-likelihood: few rows leave the weights near even, and the
# temperature near 1.
DIRICHLET_PRIOR, TEMPERATURE_PRIOR = 0.3, 10.0
LEAST_BLEND_WEIGHT = 0.03  # Less is not worth the time that it adds to a prediction.
BLEND_FOLDS = 4
OUTLIER_QUANTILE = 0.995  # Misses beyond this quantile count less in choosing a blend.

# The student.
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
# A teacher that leaves little of the constant guess's loss must be followed closely. The student's
# steps are multiplied by this over the square root of what it leaves, within these bounds.
STUDENT_CARE, LEAST_CARE, MOST_CARE = 0.45, 0.5, 2.5
WIDER_STUDENTS = {1.2: (128, 128), 4: (256, 128)}  # From these multiples of the usual steps on.
STUDENT_VIEWS = 2
# Of a wide table's numbers, it reads so many, or one for each `ROWS_PER_COLUMN` rows.
STUDENT_NUMBERS, STUDENT_FOCUS = 256, 0.5
STUDENT_ROWS_SEEN = 8_000  # Times the square root of the table's rows.
FEWEST_STUDENT_STEPS, STUDENT_PASSES = 640, 16
STUDENT_ROWS = 4_000, 500_000  # The fewest and the most that the teacher labels.
MOST_LABELLED_VALUES, ENOUGH_LABELLED = 50_000_000, 20_000  # The second is in rows.
MIXED_SHARES = 0.08, 0.2, 0.4  # Of a made row's columns, which come from other rows.
LEAST_REAL_SHARE = 0.2  # Of the labelled rows. A short table's own are repeated to fill it.
FIDELITY_ROWS = 2_000
FINISH_SHARE = 0.3  # Of a time limit, for the student and the intervals.
BALANCE_ROWS = 200_000  # Rows enough to make the predictions' total that of the targets.

# Warnings and hints.
CONSTANT_ERRORS = 2  # A gain over the constant guess within this many standard errors is none.

# Intervals.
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
ERROR_LEVELS = 0.05, 0.5, 0.95
INTERVAL_FOLDS, FEWEST_INTERVAL_ROWS = 4, 100
LEAST_USUAL_ERROR = 0.02  # As a share of the mean error.
GAP_ROWS, GAP_GROUPS = 256, 100
INTERVAL_LEVELS, ROWS_PER_BIN, MOST_BINS = 1001, 150, 25

# Forecasts. An origin looks ahead by a share of the rows. The backtest has a share of a time limit.
N_ORIGINS, ORIGIN_SHARE = 3, 0.1
BACKTEST_SHARE, BACKTEST_CONFIGS, BACKTEST_FOLDS = 0.2, 2, 2
CHECKED_COVERAGE, MOST_STRETCH = 0.9, 4
SPREAD_MARGIN = 1.25  # The trend's variance takes its parts' sizes as known, and they are not.
IS_TIME, FOLLOWS_TIME = 0.99, 0.9  # Rank correlations of a column with the time.
# Without `time`, a table gets a trend if it is a regular series or its target has the first rank
# correlation with a date, and if the trend and the seasons then explain the second share.
CLEAR_TREND, LEAST_TREND_SHARE = 0.3, 0.05
UNIQUE_SHARE, REGULAR_SHARE = 0.95, 0.6  # Of a regular series' rows, and of its steps.
STRAY_SHARE = 0.02  # Of the times at each end, which may lie far from the others.
FEWEST_MOMENTS, FEWEST_CYCLES, FEWEST_MONTHS = 6, 1.5, 12
MOST_KEYS, MOST_SERIES, EVEN_KEYS = 3, 20_000, 0.7
REPEAT_ERRORS = 3.5
MOST_ZEROS, LOG_GAIN = 0.2, 0.3  # For a trend that multiplies. The gain is per root of the rows.
MOST_COVARIATES, COVARIATE_LEVELS, ROWS_PER_COVARIATE = 64, 16, 8
EFFECT_ROWS, EFFECT_PENALTY = 50_000, 1.0
MOST_TIME_BINS, KRIGING_WORK = 300, 3e9  # The second bounds series times bins cubed.
FEW_SERIES, POOLED_SERIES = 6, 64
DEVIATION_LIVES, SLOPE_LIVES = (0.005, 0.04, 0.15), (0.01, 0.05, 0.3)  # In training ranges.
MOST_HARMONICS, SEASON_LIFE = 26, 8  # The second is in cycles.
LIKELIHOOD_ROUNDS, MM_POWER = 10, 0.75
# A departure from the recent mean is halved if its square is so many variances. That sets in over
# the first share of the training range, and the mean is over the second.
HEDGE, HEDGE_ONSET, RECENT_SHARE = 1, 0.04, 0.06
OUTLIER_ERRORS, MOST_LEVERAGE = 3.5, 1 - 1e-9
TREND_REACH = 5  # In training ranges. Beyond this, the trend is level.
MOST_FACTORS, LEAST_FACTOR = (8, 3), 0.01  # Of a key's past and future; as a share of the noise.
