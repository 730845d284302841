from dataclasses import replace

import numpy as np
import pytest
import reference

from densekit.engine.samples import Samples
from densekit.formulas.losses import SquaredError
from densekit.spec.details import TrainerState
from densekit.training.driver import complete
from densekit.training.reuse import TrainerCache
from densekit.training.trainer import Recipe

FLOAT = np.dtype(float)
NETWORK = reference.random_network(reference.architecture_of([3, 4, 1], "tanh"), FLOAT)
RECIPE, START = Recipe(SquaredError(), 8), TrainerState(dict(NETWORK.parameters))
OPTIONS = {"sparse": False, "device": "cpu", "n_jobs": 1}
X = np.random.default_rng(0).normal(size=(32, 3))


def after_an_epoch(cache, state, recipe=RECIPE):
    network = replace(NETWORK, parameters=state.parameters)
    trainer = cache.take(network, recipe, state, **OPTIONS)
    complete(trainer.train(Samples.of(X, X[:, 0], None, FLOAT), np.arange(len(X))))()
    cache.put(trainer)
    return trainer, trainer.state()


@pytest.mark.parametrize("change", [{}, {"alpha": 1.0}, {"batch_size": 4}])
def test_an_idle_trainer_is_reused_only_for_its_recipe_and_changes_no_result(change):
    cache, recipe = TrainerCache(), replace(RECIPE, **change)
    used, state = after_an_epoch(cache, START)
    after_an_epoch(cache, state)
    trainer, found = after_an_epoch(cache, state, recipe)
    assert (trainer is used) == (not change)
    np.testing.assert_equal(vars(found), vars(after_an_epoch(TrainerCache(), state, recipe)[1]))


def test_a_new_optimiser_inherits_no_moments():
    cache = TrainerCache()
    first, second = (after_an_epoch(cache, START)[1] for _ in range(2))
    np.testing.assert_equal(vars(first), vars(second))
