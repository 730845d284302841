"""What a drop-in keeps between calls: its fitted attributes and its optimiser."""

import copy
from dataclasses import replace
from typing import Any

from densekit.dropin._sklearn_compat import optimizer_of
from densekit.dropin.weights import coefs_and_intercepts, named
from densekit.formulas.expression import Formula, trace_users
from densekit.spec.architecture import Network
from densekit.spec.details import OptimizerState, TrainerState
from densekit.training.trainer import Recipe, Trainer

# The fitted attributes that a model file holds as they are.
SAVED = (
    "classes_",
    "n_features_in_",
    "feature_names_in_",
    "n_layers_",
    "n_outputs_",
    "out_activation_",
    "n_iter_",
    "t_",
    "loss_",
    "loss_curve_",
    "best_loss_",
    "validation_scores_",
    "validation_loss_curve_",
    "best_validation_score_",
    "_no_improvement_count",
    "_sparse_labels",
)
FITTED = ("coefs_", "intercepts_", *SAVED, "_optimizer")
_FUNCTIONS = {"activation": 1, "loss": 2}  # With their numbers of inputs.


class LiveOptimizer:
    """An `OptimizerState` in use. While there is a trainer, that holds the step and the moments.

    Keeping the trainer is what makes `partial_fit` on a few rows quick.
    """

    def __init__(self, state: OptimizerState) -> None:
        self.solver, self.seed = state.solver, state.seed
        self.initial_rate, self.learning_rate = state.initial_rate, state.learning_rate
        self._step, self._moments = state.step, state.moments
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
            shapes = [{name: v.shape for name, v in each.items()} for each in self._moments]
            if shapes and all(each == network.architecture.shapes for each in shapes):
                trainer.load(TrainerState(dict(network.parameters), self._moments, self._step))
            self._trainer, self._options, self._moments = trainer, options, ()
        trainer.learning_rate, trainer.seed = self.learning_rate, self.seed or 0
        return trainer

    def state(self) -> OptimizerState:
        step, moments = self._step, self._moments
        if self._trainer:
            held = self._trainer.state()
            step, moments = held.step, held.moments
        rates = self.initial_rate, self.learning_rate
        return OptimizerState(self.solver, *rates, self.seed, step, moments)

    def release(self) -> None:
        """Take the state out of the trainer, and free its buffers."""
        state = self.state()
        self._trainer, self._step, self._moments = None, state.step, state.moments

    def forget(self) -> None:
        """Drop moments that a failed run has spoilt."""
        self._trainer, self._step, self._moments = None, 0, ()

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveOptimizer, (self.state(),)


def _suits(trainer: Trainer, network: Network, recipe: Recipe, n_rows: int) -> bool:
    learner, size = trainer.learner, trainer.recipe.batch_size
    return (
        min(size, n_rows) == recipe.batch_size
        and trainer.recipe == replace(recipe, batch_size=size)
        and (learner.architecture, learner.dtype) == (network.architecture, network.dtype)
    )


def traced_functions(model: Any, *, only_unnamed: bool = False) -> dict[str, Formula]:
    """Return the user's functions as formulas: all, or those that pickle cannot find by name."""
    return {
        name: trace_users(function, n_inputs, name)
        for name, n_inputs in _FUNCTIONS.items()
        if callable(function := getattr(model, name))
        and (not only_unnamed or "<" in getattr(function, "__qualname__", ""))
    }


def saved_attributes(model: Any) -> dict[str, Any]:
    return {name: getattr(model, name) for name in SAVED if hasattr(model, name)}


def attributes_for_sklearn(model: Any, network: Network) -> dict[str, Any]:
    """Return copies of the fitted attributes that scikit-learn has too."""
    attributes = saved_attributes(model)
    attributes["coefs_"], attributes["intercepts_"] = coefs_and_intercepts(network)
    for name in "validation_loss_curve_", "_sparse_labels":
        attributes.pop(name, None)
    return copy.deepcopy(attributes)


def attributes_from_sklearn(source: Any) -> dict[str, Any]:
    """Return a drop-in's fitted attributes. They share the scikit-learn model's arrays."""
    attributes = saved_attributes(source)
    attributes |= {"coefs_": source.coefs_, "intercepts_": source.intercepts_}
    if len(getattr(source, "classes_", ())) == 1:
        attributes["out_activation_"] = "softmax"
    if theirs := optimizer_of(source):
        adam, depth = hasattr(theirs, "ms"), len(source.coefs_)
        moments = (theirs.ms, theirs.vs) if adam else (theirs.velocities,)
        state = OptimizerState(
            "adam" if adam else "sgd",
            float(theirs.learning_rate_init),
            float(theirs.learning_rate),
            step=getattr(theirs, "t", 0),
            moments=tuple(named(arrays[:depth], arrays[depth:]) for arrays in moments),
        )
        attributes["_optimizer"] = LiveOptimizer(state)
    return attributes
