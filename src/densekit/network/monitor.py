"""What happens after each epoch of `MLP.fit`: curves, the best checkpoint, progress, a callback."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from densekit.network.scaling import Standardisation
from densekit.spec.architecture import Network
from densekit.training.divergence import network_losses
from densekit.training.driver import Work
from densekit.training.stopping import BestCheckpoint, EarlyStopping
from densekit.training.trainer import Rows, Trainer

# Takes the network in the user's units and the two loss curves, and returns true to stop.
Observer = Callable[[Network, list[float], list[float]], bool]

_SECONDS_BETWEEN_LINES = 0.5


@dataclass
class Monitor:
    """A `StoppingRule` for the minibatch solvers, and through `on_step` one for the others.

    It is given scaled rows and networks, and its curves are in the user's units.
    """

    scaling: Standardisation
    sample: Rows  # Of the training rows.
    validation: EarlyStopping | None
    n_epochs: int
    verbose: bool
    observer: Observer | None
    training_losses: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # On the validation rows.
    best: BestCheckpoint = field(init=False)
    stopped_by_observer: bool = False
    _last_line: float = -math.inf

    def __post_init__(self) -> None:
        self.best = self.validation.best if self.validation else BestCheckpoint()

    @property
    def is_needed(self) -> bool:
        """If not, a device can run one epoch while the next is being prepared."""
        return bool(self.validation or self.verbose or self.observer) or not self.scaling.is_even

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        def latest() -> Network:
            return Network(trainer.learner.architecture, trainer.learner.read())

        if not self.scaling.is_even:
            return self.on_step(latest(), loss)
        stalled = bool(self.validation and (yield from self.validation.should_stop(trainer, loss)))
        return self._record(latest, loss, stalled)

    def on_step(self, network: Network, loss: float) -> bool:
        if not self.scaling.is_even:  # The solver's loss is one sum of terms in different units.
            loss = self._measure(network, self.sample)
        rule, stalled = self.validation, False
        if rule:
            held_out = self._measure(network, rule.validation)
            stalled = rule.judge(held_out, lambda: dict(network.parameters).copy)
        return self._record(lambda: network, loss, stalled)

    def _measure(self, network: Network, rows: Rows) -> float:
        """Return the user's mean loss, as a multiple of the scaling's `loss_unit`."""
        scaling = self.scaling
        losses = network_losses(network, scaling.loss, rows)
        if not scaling.is_even:
            losses = losses * scaling.loss_units / scaling.loss_unit
        return float(losses.sum())

    def _record(self, latest: Callable[[], Network], loss: float, stalled: bool) -> bool:
        """Extend the curves and tell the user. Return whether to stop."""
        self.training_losses.append(loss * self.scaling.loss_unit)
        if self.validation:
            self.losses.append(self.validation.losses[-1] * self.scaling.loss_unit)
        if self.observer:
            network = self.scaling.folded(latest())
            self.stopped_by_observer = self.observer(network, self.training_losses, self.losses)
        stop = stalled or self.stopped_by_observer
        if self.verbose:
            self._report(stop or len(self.training_losses) == self.n_epochs)
        return stop

    def _report(self, last: bool) -> None:
        if last or time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            line = f"Epoch {len(self.training_losses):,} of {self.n_epochs:,}: "
            line += f"loss {self.training_losses[-1]:.6g}"
            print(line + (f", validation {self.losses[-1]:.6g}" if self.losses else ""), flush=True)
