"""What happens after each epoch of `MLP.fit`: curves, the best checkpoint, progress, a callback."""

from collections.abc import Callable
from dataclasses import dataclass, field

from densekit.messages import warn
from densekit.network.gradients import slope_losses
from densekit.network.scaling import Standardisation
from densekit.spec.architecture import Network
from densekit.training.divergence import network_losses
from densekit.training.driver import Work
from densekit.training.loop import BestCheckpoint, Snapshot
from densekit.training.trainer import Rows, Trainer

# Takes the network in the user's units and the two loss curves, and returns true to stop.
Observer = Callable[[Network, list[float], list[float]], bool]
_NOISE = 0.1  # Of the loss. A smaller rise is usual between one epoch and the next.


@dataclass
class Monitor:
    """A `StoppingRule` for the minibatch solvers, and through `on_step` one for the others.

    It is given scaled rows and networks, and its curves are in the user's units. It keeps the epoch
    with the least validation loss, and stops after `patience` epochs without a gain.
    """

    scaling: Standardisation
    sample: Rows  # Of the training rows.
    validation: Rows | None
    patience: float
    n_epochs: int
    show: Callable[..., None] | None  # From `messages.progress`.
    observer: Observer | None
    losses: list[float] = field(default_factory=list)
    validation_losses: list[float] = field(default_factory=list)
    best: BestCheckpoint = field(default_factory=BestCheckpoint)
    stopped_by_observer: bool = False

    @property
    def is_needed(self) -> bool:
        """Whether it has work. If not, a device can run one epoch while the next is prepared."""
        return bool(self.validation or self.show or self.observer) or not self.scaling.is_even

    def should_stop(self, trainer: Trainer, loss: float) -> Work[bool]:
        def latest() -> Network:
            return Network(trainer.learner.architecture, trainer.learner.read())

        if not self.scaling.is_even:
            return self.on_step(latest(), loss)
        if self.validation:
            self._offer((yield from trainer.mean_loss(*self.validation)), trainer.learner.snapshot)
        return self._record(latest, loss)

    def on_step(self, network: Network, loss: float) -> bool:
        if not self.scaling.is_even:  # The solver's loss is one sum of terms in different units.
            loss = self._measure(network, self.sample)
        if self.validation:
            held_out = self._measure(network, self.validation)
            self._offer(held_out, lambda: dict(network.parameters).copy)
        return self._record(lambda: network, loss)

    def offer_start(self, start: Network) -> None:
        """Keep the starting weights, unless an epoch has a lower validation loss."""
        assert self.validation
        self.best.offer(self._measure(start, self.validation), lambda: dict(start.parameters).copy)

    def check_against_start(self, start: Network, end: Network, training: Rows) -> None:
        """Warn if training has not improved on the weights that it was given."""
        remedy = "Try a lower learning rate, or standardize=True if the inputs are unscaled."
        if self.validation:
            if self.best.n_since == len(self.validation_losses):
                warn(f"No epoch lowered the validation loss, so the weights stay. {remedy}")
            return
        for rows in self.sample, training:  # The sample clears most fits at little cost.
            before = self._measure(start, rows)
            if not self._measure(end, rows) > before + _NOISE * abs(before):
                return
        warn(f"Training ended with a higher loss than the weights had before it. {remedy}")

    def _measure(self, network: Network, rows: Rows) -> float:
        """Return the user's mean loss, as a multiple of the scaling's `loss_unit`."""
        given = network, self.scaling.loss, rows[0].take(rows[1])
        losses = network_losses(*given) + slope_losses(*given)
        return float((losses * self.scaling.loss_units / self.scaling.loss_unit).sum())

    def _offer(self, validation_loss: float, take_snapshot: Callable[[], Snapshot]) -> None:
        self.validation_losses.append(validation_loss * self.scaling.loss_unit)
        self.best.offer(validation_loss, take_snapshot)

    def _record(self, latest: Callable[[], Network], loss: float) -> bool:
        """Extend the curve and tell the user. Return whether to stop."""
        losses, held_out = self.losses, self.validation_losses
        losses.append(loss * self.scaling.loss_unit)
        if self.observer:
            network = self.scaling.folded(latest())
            self.stopped_by_observer = self.observer(network, losses, held_out)
        if self.show:
            text = f"Epoch {len(losses):,} of {self.n_epochs:,}: loss {losses[-1]:.6g}"
            self.show(text=f"{text}, validation {held_out[-1]:.6g}" if held_out else text)
        return self.stopped_by_observer or self.best.n_since >= self.patience
