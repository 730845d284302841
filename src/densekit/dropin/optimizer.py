"""The optimiser's state, which lasts from one call to the next."""

from dataclasses import dataclass, field, replace
from typing import Any

from densekit.spec.architecture import Network
from densekit.spec.arrays import Parameters
from densekit.training.trainer import Recipe, Trainer


@dataclass
class OptimizerState:
    """While there is a trainer, it holds the step count and the moments."""

    solver: str
    initial_rate: float
    learning_rate: float
    seed: int | None = None  # For dropout.
    step: int = 0
    moments: list[Parameters] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._trainer: Trainer | None = None
        self._options: dict[str, Any] = {}

    def trainer(self, network: Network, recipe: Recipe, n_rows: int, **options: Any) -> Trainer:
        """Return a trainer that holds the network and this state: the last one, if it suits."""
        trainer = self._trainer
        if trainer and options == self._options and _suits(trainer, network, recipe, n_rows):
            trainer.learner.write(network.parameters)
        else:
            self.release()
            trainer = Trainer(network, recipe, **options)
            shapes = network.architecture.shapes
            for slot, moment in enumerate(self.moments, 1):
                if {name: values.shape for name, values in moment.items()} == shapes:
                    trainer.learner.write(moment, slot)
                    trainer.step = self.step
            self._trainer, self._options, self.moments = trainer, options, []
        trainer.learning_rate, trainer.seed = self.learning_rate, self.seed or 0
        return trainer

    def release(self) -> None:
        """Take the state out of the trainer, and free its buffers."""
        self.__setstate__(self.__getstate__())

    def forget(self) -> None:
        """Drop moments that a failed run has spoilt."""
        self._trainer, self.step, self.moments = None, 0, []

    def __getstate__(self) -> dict[str, Any]:
        """Return the constructor's arguments."""
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        if trainer := self._trainer:
            slots = range(1, 1 + trainer.recipe.optimizer.n_states)
            state |= {"step": trainer.step, "moments": [trainer.learner.read(s) for s in slots]}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


def _suits(trainer: Trainer, network: Network, recipe: Recipe, n_rows: int) -> bool:
    learner, size = trainer.learner, trainer.recipe.batch_size
    return (
        min(size, n_rows) == recipe.batch_size
        and trainer.recipe == replace(recipe, batch_size=size)
        and (learner.architecture, learner.dtype) == (network.architecture, network.dtype)
    )
