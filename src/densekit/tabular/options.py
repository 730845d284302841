"""What the user asked of a fit, checked once, and what the fit may spend."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from densekit.engine.threads import check_n_jobs
from densekit.errors import InputError
from densekit.formulas.losses import Tweedie, as_loss
from densekit.messages import listed, quoted
from densekit.spec.arrays import Array
from densekit.tables import Target
from densekit.tables.io.memory import Budget, Limit
from densekit.tables.preparation.targets import positions_among
from densekit.tables.table import Selection
from densekit.tabular.portfolio import EFFORTS, Portfolio
from densekit.validation import Seed, amount, choice, generator

OVERRIDES = ("categorical", "numeric", "text", "ignore")
LOSS_NAMES = ("squared_error", "absolute_error", "poisson", "gamma", "tweedie", "quantile")
THRESHOLD_METRICS = ("f1", "balanced_accuracy")
Progress = Callable[[float], None]  # Takes the share of the work that is done.


@dataclass(frozen=True, kw_only=True)
class TabularOptions:
    """The estimators' parameters, which `BaseTabular` describes."""

    effort: str | Portfolio = "default"  # Tests and benchmarks give portfolios of their own.
    time_limit: float | None = None
    memory_limit: Limit = None
    categorical: Selection = None
    numeric: Selection = None
    text: Selection = None
    ignore: Selection = None
    monotonic_cst: Any = None
    loss: str = "squared_error"
    quantile: Any = 0.5
    power: float = Tweedie.setting
    class_weight: Any = None
    threshold: float | str = 0.5
    pos_label: Any = None
    random_state: Seed = None
    n_jobs: int | None = None
    device: str = "cpu"
    verbose: bool = False

    def __post_init__(self) -> None:
        if hasattr(self.monotonic_cst, "items"):  # A pandas Series has names too.
            object.__setattr__(self, "monotonic_cst", dict(self.monotonic_cst.items()))
        if not isinstance(self.effort, Portfolio):
            choice(self.effort, "effort", tuple(EFFORTS))
        if self.time_limit is not None:
            amount(self.time_limit, "time_limit", zero=False)
        if self.memory_limit is not None:
            Budget.of(self.memory_limit)
        as_loss(choice(self.loss, "loss", LOSS_NAMES), power=self.power)
        levels = self.levels if isinstance(self.levels, tuple) else (self.levels,)
        if not levels or len(set(levels)) < len(levels):
            raise InputError(f"quantile={self.quantile!r} is not valid. List each level once.")
        if self.loss != "quantile" and self.levels != 0.5:
            raise InputError(f"quantile={self.quantile!r} needs loss='quantile' (--loss quantile).")
        if isinstance(self.threshold, str):
            choice(self.threshold, "threshold", THRESHOLD_METRICS)
        else:
            amount(self.threshold, "threshold", 1, zero=False)
        if not all(isinstance(each, Real) and each in (-1, 0, 1) for each in self._directions):
            raise InputError(
                f"monotonic_cst={self.monotonic_cst!r} is not valid. Give each column 1 for "
                "increasing, -1 for decreasing or 0, as in {'income': -1}."
            )
        if self.is_monotone and len(levels) > 1:
            raise InputError("monotonic_cst takes one quantile. Fit a model for each.")
        generator(self.random_state)
        check_n_jobs(self.n_jobs)

    @property
    def portfolio(self) -> Portfolio:
        return EFFORTS[self.effort] if isinstance(self.effort, str) else self.effort

    @property
    def overrides(self) -> dict[str, Selection]:
        return {name: getattr(self, name) for name in OVERRIDES}

    @property
    def levels(self) -> float | tuple[float, ...]:
        """`quantile`, as one number or a tuple of them."""
        if np.ndim(self.quantile) == 0:
            return amount(self.quantile, "quantile", 1, zero=False)
        return tuple(amount(level, "quantile", 1, zero=False) for level in self.quantile)

    @property
    def _directions(self) -> list[Any]:
        given = {} if self.monotonic_cst is None else self.monotonic_cst
        return list(given.values() if isinstance(given, Mapping) else np.atleast_1d(given))

    @property
    def is_monotone(self) -> bool:
        return any(self._directions)

    @property
    def deviance(self) -> Tweedie | None:
        """The loss, if it is Poisson's, the gamma's or one between them."""
        loss = as_loss(self.loss, power=self.power)
        return loss if isinstance(loss, Tweedie) else None

    def check_suits(self, target: Target) -> None:
        """Refuse, before any training, an option that this target would leave unused."""
        n_classes, is_multi = 0 if target.labels is None else len(target.labels), target.multilabel
        kind = f"has {n_classes:,} classes" if n_classes else "is a quantity"
        kind = "has several labels for a row" if is_multi else kind
        for name, is_given, need, suits in (
            ("loss", self.loss != "squared_error", "a quantity", target.task == "regression"),
            ("class_weight", self.class_weight is not None, "one class for a row", n_classes),
            ("threshold", self.threshold != 0.5, "two classes", n_classes == 2 or is_multi),
            ("pos_label", self.pos_label is not None, "two classes", n_classes == 2),
            ("monotonic_cst", self.is_monotone, "a quantity or two classes", n_classes <= 2),
        ):
            if is_given and not suits:
                raise InputError(f"{name} is for {need}, but the target {kind}. Leave it out.")
        if target.labels is not None:
            self.positive(target.labels)

    def positive(self, labels: Array) -> int | None:
        """Return the position of `pos_label`, which the command gives as text."""
        if self.pos_label is None:
            return None
        [position] = positions_among(np.array([self.pos_label], object), labels).tolist()
        if position < 0:
            raise InputError(
                f"The positive label {quoted(self.pos_label)} is not one of the classes. "
                f"Use one of {listed(labels.tolist())}."
            )
        return int(position)

    def saved(self) -> dict[str, Any]:
        """Return the options as a model file can hold them."""
        options = vars(self) | {"effort": self.portfolio.name}
        if not isinstance(self.random_state, Integral):
            options["random_state"] = None
        if not isinstance(self.pos_label, str | Real | None):
            options["pos_label"] = str(self.pos_label)
        if np.ndim(self.quantile):
            options["quantile"] = list(map(float, self.quantile))
        if (given := self.monotonic_cst) is not None:
            own = list(map(int, self._directions))
            is_named = isinstance(given, Mapping)
            options["monotonic_cst"] = dict(zip(given, own, strict=True)) if is_named else own
        for name in OVERRIDES:
            if not isinstance(options[name], str | Integral | None):
                options[name] = list(options[name])
        return options


@dataclass(frozen=True)
class Resources:
    """Where a search runs, until when, and whom it tells of its progress."""

    device: str = "cpu"
    n_jobs: int | None = None
    deadline: float = math.inf  # By time.monotonic.
    on_progress: Progress = lambda done: None

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def part(self, start: float, end: float) -> "Resources":
        """Return the resources of a stage that takes the work from one share done to another."""
        return replace(
            self, on_progress=lambda done: self.on_progress(start + (end - start) * done)
        )

    def leaving(self, share: float) -> "Resources":
        """Return the resources of a stage that leaves this share of the time and the work."""
        left = self.seconds_left
        deadline = self.deadline - share * left if 0 < left < math.inf else self.deadline
        return replace(self.part(0, 1 - share), deadline=deadline)


NO_TIME = Resources(n_jobs=1, deadline=-math.inf)  # For a finish that trains nothing.
