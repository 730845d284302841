"""Keeping trainers between calls, since planning one takes about 10 ms and a step microseconds."""

import math
import threading
from collections import deque
from dataclasses import replace
from typing import Any

from densekit.spec.architecture import Network
from densekit.spec.details import OptimizerState, TrainerState
from densekit.training.trainer import Recipe, Trainer


class TrainerCache:
    """Up to `size` idle trainers, the latest to be put back. It is safe across threads."""

    def __init__(self, size: int | None = None) -> None:
        self._idle: deque[Trainer] = deque(maxlen=size)
        self._lock = threading.Lock()

    def take(
        self,
        network: Network,
        recipe: Recipe,
        state: TrainerState,
        n_rows: float = math.inf,
        **options: Any,
    ) -> Trainer:
        """Return a trainer that holds the state: an idle one that suits, or else a new one."""
        with self._lock:
            idle = (each for each in self._idle if each.suits(network, recipe, n_rows, **options))
            # A state with no moments could not overwrite those that an idle trainer holds.
            trainer = next(idle, None) if state.moments else None
            if trainer:
                self._idle.remove(trainer)
        trainer = trainer or Trainer(network, recipe, **options)
        if state.moments:
            trainer.load(state)
        return trainer

    def put(self, trainer: Trainer) -> None:
        with self._lock:
            self._idle.append(trainer)


class LiveOptimizer:
    """An optimiser's state between calls of `partial_fit`. A pickle or a copy holds that alone.

    While there is a trainer, it holds the step and the moments, and `settings` holds the rest.
    Up to `n_spare` earlier trainers are kept, for a loop that takes turns with several recipes.
    """

    def __init__(self, state: OptimizerState, n_spare: int = 0) -> None:
        self.settings = state
        self._trainer: Trainer | None = None
        self._spare = TrainerCache(n_spare)

    @property
    def learning_rate(self) -> float:
        """scikit-learn's optimisers have this attribute, and its own tests read it."""
        return self.settings.learning_rate

    def trainer(self, network: Network, recipe: Recipe, n_rows: int, **options: Any) -> Trainer:
        """Return a trainer with this state, for `n_rows` at a time. Its weights may be stale."""
        last = self._trainer
        if last and last.suits(network, recipe, n_rows, **options):
            return last
        own, shapes = self.state(), network.architecture.shapes
        fits = all({k: v.shape for k, v in each.items()} == shapes for each in own.moments)
        moments, groups = (own.moments, own.groups) if fits else ((), {})
        state = TrainerState(dict(network.parameters), moments, own.step, groups)
        self._trainer = self._spare.take(network, recipe, state, n_rows, **options)
        self.settings = replace(own, moments=(), groups={})
        if last:
            self._spare.put(last)
        return self._trainer

    def state(self) -> OptimizerState:
        if self._trainer is None:
            return self.settings
        held = self._trainer.state()
        return replace(self.settings, step=held.step, moments=held.moments, groups=held.groups)

    def release(self) -> None:
        """Take the state out of the trainer, and free its buffers."""
        self.settings, self._trainer = self.state(), None

    def forget(self) -> None:
        """Drop moments that a failed fit has spoilt."""
        self.settings, self._trainer = replace(self.settings, step=0, moments=(), groups={}), None

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveOptimizer, (self.state(),)
