import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import reference
from scipy import sparse

import densekit as dk
from densekit.engine.learner import Factors
from densekit.engine.samples import Samples
from densekit.errors import DivergenceError, InputError
from densekit.formulas.losses import LOSSES
from densekit.formulas.optimizers import Adam, Soap
from densekit.spec.architecture import Lookup, Ramps
from densekit.training.driver import complete
from densekit.training.trainer import Recipe, Trainer

LOSS = LOSSES["squared_error"]
X = np.random.default_rng(0).uniform(-1, 1, (2560, 3)).astype(np.float32)
Y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2


def weights_of(net):
    return [layer.augmented() for layer in net.layers]


def smooth_network(sizes=(3, 24, 24, 1), **options):
    return dk.MLP(sizes, "tanh", random_state=0, **options)


def error_of(predict):
    return np.sqrt(np.mean((predict(X).ravel() - Y) ** 2))


def trained(architecture, recipe, inputs, **options):
    network = reference.random_network(architecture, "float32")
    trainer = Trainer(network, recipe, **options)
    samples = Samples.of(inputs, Y[:, None], None, network.dtype)
    complete(trainer.train(samples, np.arange(len(Y))))()
    return trainer.state()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "float64"},
        {"precision": "bfloat16"},
        {"clip_norm": 0.1, "weight_decay": 0.01, "alpha": 1e-5},
        {"early_stopping": True},
    ],
    ids=str,
)
def test_it_fits_a_smooth_function_far_better_than_adam_in_the_same_steps(options):
    soap, adam = (
        error_of(smooth_network().fit(X, Y, solver=solver, learning_rate=0.01, **options))
        for solver in ("soap", "adam")
    )
    assert soap < adam / 2


def test_dropout_hinders_it_but_it_learns():
    plain, dropped = (smooth_network().fit(X, Y, solver="soap", dropout=p) for p in (0, 0.1))
    assert 3 * error_of(plain) < error_of(dropped) < Y.std() / 3


def test_any_thread_count_gives_the_same_bits():
    def fit(n_jobs):
        net = dk.MLP([3, 200, 130, 1], random_state=0)
        return weights_of(net.fit(X, Y, solver="soap", epochs=2, dropout=0.1, n_jobs=n_jobs))

    alone = fit(1)
    for n_jobs in 2, 3:
        np.testing.assert_equal(fit(n_jobs), alone)


def test_single_steps_equal_a_fit_on_the_same_batches():
    whole = smooth_network().partial_fit(X, Y)  # It is no longer new, so `fit` scales nothing.
    stepped = copy.deepcopy(whole)
    whole.fit(X, Y, solver="soap", epochs=1, batch_size=32, shuffle=False, schedule="constant")
    for x, y in zip(np.split(X, 80), np.split(Y, 80), strict=True):
        stepped.partial_fit(x, y, solver="soap")
    np.testing.assert_equal(weights_of(stepped), weights_of(whole))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("drop_in", [False, True])
def test_its_state_survives_pickling_and_saving(drop_in, tmp_path):
    model = dk.MLPRegressor(solver="soap", shuffle=False) if drop_in else smooth_network()

    def go_on(model, n_steps):
        for _ in range(n_steps):
            model.partial_fit(X[:50], Y[:50], **{} if drop_in else {"solver": "soap"})
        return weights_of(model.network_ if drop_in else model)

    go_on(model, 45)
    dk.save(model, tmp_path / "model.safetensors")
    copies = pickle.loads(pickle.dumps(model)), dk.load(tmp_path / "model.safetensors")
    expected = go_on(model, 30)
    for each in copies:
        np.testing.assert_equal(go_on(each, 30), expected)


def test_a_saved_state_of_the_wrong_shape_is_refused():
    record = smooth_network().partial_fit(X, Y, solver="soap")._to_record()
    record.details.check(record)
    record.details.optimizer.groups["layer1.weights"]["basis0"] = np.eye(3)
    with pytest.raises(ValueError, match="optimiser"):
        record.details.check(record)


def test_a_frozen_layer_stands_still_and_keeps_its_state():
    net = smooth_network()
    for _ in range(40):
        net.partial_fit(X[:50], Y[:50], solver="soap")
    before, state = weights_of(net), net._online.state().groups["layer1.weights"]
    net.partial_fit(X[:50], Y[:50], solver="soap", frozen=[1])
    assert [(a == b).all() for a, b in zip(weights_of(net), before, strict=True)] == [0, 1, 0]
    np.testing.assert_equal(net._online.state().groups["layer1.weights"], state)


def test_the_state_does_not_hold_the_last_rows_gradient():
    """The first layer's would be that row's inputs, times a number for each unit."""
    net = smooth_network().partial_fit(X[:1], Y[:1], solver="soap")
    assert not any(v.any() for slot in net._online.state().moments for v in slot.values())


def test_layers_that_are_too_wide_or_sparse_follow_adams_rule():
    architecture = reference.architecture_of([3, 300, 1])
    soap, adam = (
        trained(architecture, Recipe(LOSS, 64, rule), sparse.csr_array(X), sparse=True)
        for rule in (Soap(), Adam(0.9, 0.95))
    )
    np.testing.assert_equal(soap.parameters, adam.parameters)


def test_only_the_narrow_sides_of_trained_layers_are_rotated():
    front = Ramps(0, 2, 4, 3), Lookup(2, 2, 2)
    architecture = reference.architecture_of([8, 300, 5, 5, 1], front=front, n_inputs=3)
    recipe = Recipe(LOSS, 64, Soap(), factors={"layer2.weights": Factors(0, 0, 0)})
    state = trained(architecture, recipe, X)
    bases = {name: sorted(k for k in own if "basis" in k) for name, own in state.groups.items()}
    assert bases == {
        "layer0.weights": ["basis0"],
        "layer1.weights": ["basis1"],
        "layer3.weights": ["basis0"],
    }
    # The first step of an embedding does not depend on how the layers move.
    soap, adam = (
        trained(architecture, replace(recipe, batch_size=len(X), optimizer=rule), X).parameters
        for rule in (Soap(), Adam(0.9, 0.95))
    )
    for name in "block0.increments", "block1.table", "scale":
        np.testing.assert_array_equal(soap[name], adam[name])


def test_an_input_that_is_always_zero_keeps_its_weights():
    net, inputs = smooth_network().partial_fit(X, Y), X * np.float32([1, 0, 1])
    before = net.layers[0].weights[1].copy()
    net.fit(inputs, Y, solver="soap")
    np.testing.assert_allclose(net.layers[0].weights[1], before, atol=0.01)


@pytest.mark.parametrize("rate", [1e6, 1e30])
def test_divergence_is_an_error_that_changes_no_weight(rate):
    net = dk.MLP([3, 24, 24, 1], random_state=0)
    before = weights_of(net)
    with pytest.raises(DivergenceError, match="learning rate"):
        net.fit(X, Y, solver="soap", learning_rate=rate)
    np.testing.assert_equal(weights_of(net), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [dk.MLPRegressor, dk.MLPClassifier])
def test_a_drop_in_reaches_a_lower_loss_than_with_adam(kind):
    y = Y if kind is dk.MLPRegressor else Y > 0.3
    soap, adam = (kind(solver=each, random_state=0).fit(X, y) for each in ("soap", "adam"))
    assert soap.loss_ < adam.loss_ / 1.5
    assert soap.to_sklearn().fit(X[:50], y[:50]).solver == "adam"


def test_a_gpu_refuses_it_by_name():
    with pytest.raises(InputError, match=r"solver='soap'.*device='cuda'"):
        smooth_network().fit(X, Y, solver="soap", device="cuda")
