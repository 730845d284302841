import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from scipy import sparse

from densekit.engine.cpu import choices
from densekit.engine.cpu.training.shuffling import permutation, shuffled
from densekit.engine.learner import Factors, batches
from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas.losses import LOSSES, Quantile
from densekit.formulas.optimizers import Adam, Sgd
from densekit.spec.architecture import Cosine, Network, Ramps
from densekit.training.driver import complete
from densekit.training.trainer import Objective, Recipe, Trainer

LOSS = LOSSES["squared_error"]


def problem(sizes, n_rows, dtype="float32", **options):
    network = reference.random_network(reference.architecture_of(sizes, **options), dtype)
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(size=(n_rows, network.architecture.n_inputs)),
        rng.normal(size=(n_rows, sizes[-1])),
    )
    return network, Samples.of(X, y, None, np.dtype(dtype))


def trained(network, samples, recipe, **options):
    trainer = Trainer(network, recipe, **options)
    loss = complete(trainer.train(samples, np.arange(len(samples))))()
    return {**trainer.learner.read(), "loss": loss}


def train_a_wide_network(n_jobs, clip_norm=None):
    recipe = Recipe(LOSS, 150, alpha=0.1, dropout=0.1, clip_norm=clip_norm)
    return trained(*problem([70, 200, 130, 3], 700), recipe, n_jobs=n_jobs)


@pytest.mark.parametrize("optimizer", [Adam(0.8, 0.9, 1e-3), Sgd(0.7), Sgd(0.7, nesterov=False)])
def test_steps_follow_the_textbook_update(optimizer):
    front = (Ramps(0, 2, 4, 3), Cosine(0, 3, 2, 3))
    network, samples = problem([15, 70, 9, 1], 25, "float64", front=front, n_inputs=3)
    factors = {"scale": Factors(3, 0.5, 0)}
    recipe = Recipe(LOSS, 10, optimizer, learning_rate=0.01, weight_decay=0.3, factors=factors)
    weights = dict(network.parameters)
    first, second = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0)
    for t, start in enumerate(range(0, 25, 10), start=1):
        batch = Samples.of(
            samples.inputs[start : start + 10],
            samples.targets[start : start + 10],
            None,
            network.dtype,
        )
        _, gradients = Objective(network, LOSS, batch)(weights)
        for name, g in gradients.items():
            rate, decay = (
                (0.03, 0.15) if name == "scale" else (0.01, 0.3 * name.endswith("weights"))
            )
            if isinstance(optimizer, Adam):
                first[name], second[name] = (
                    0.8 * first[name] + 0.2 * g,
                    0.9 * second[name] + 0.1 * g**2,
                )
                move = (
                    -rate
                    * np.sqrt(1 - 0.9**t)
                    / (1 - 0.8**t)
                    * first[name]
                    / (np.sqrt(second[name]) + 1e-3)
                )
            else:
                first[name] = 0.7 * first[name] - rate * g
                move = 0.7 * first[name] - rate * g if optimizer.nesterov else first[name]
            weights[name] = weights[name] * (1 - rate * decay) + move
    found = trained(network, samples, recipe)
    for name, expected in weights.items():
        np.testing.assert_allclose(found[name], expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_any_thread_count_gives_the_same_bits(clip_norm):
    alone = train_a_wide_network(1, clip_norm)
    for n_jobs in (2, 3, 8):
        np.testing.assert_equal(train_a_wide_network(n_jobs, clip_norm), alone)


@pytest.mark.parametrize("kind", ["dense", "sparse", "front", "bfloat16"])
def test_a_clipped_step_is_the_plain_one_shortened(kind):
    front = {"front": (Ramps(0, 2, 4, 3), Cosine(0, 3, 2, 3)), "n_inputs": 3}
    sizes, options = ([15, 70, 1], front) if kind == "front" else ([69, 201, 131, 3], {})
    network, samples = problem(sizes, 149, **options)
    if kind == "sparse":
        samples = Samples.of(sparse.csr_array(samples.inputs), samples.targets, None, network.dtype)

    def move(clip_norm):
        recipe = Recipe(LOSS, 149, Sgd(0), 1, 3, bfloat16=kind == "bfloat16", clip_norm=clip_norm)
        after = trained(network, samples, recipe, sparse=kind == "sparse")
        moves = [after[name] - values for name, values in network.parameters.items()]
        return np.concatenate(moves, axis=None), after["loss"]

    plain, loss = move(None)
    clipped, same_loss = move(np.linalg.norm(plain.astype(float)) / 4)
    np.testing.assert_allclose(clipped, plain / 4, atol=1e-6, rtol=1e-5)
    np.testing.assert_allclose(move(1e9)[0], plain, atol=1e-6)
    assert same_loss == pytest.approx(loss)


@pytest.mark.parametrize("extra", range(4))  # Rows go in pairs, out of groups of four.
def test_skipping_zeros_changes_the_weights_only_by_rounding(extra, monkeypatch):
    network, samples = problem([68 + extra, 200 + extra, 128 + extra, 3], 700, "float64")
    samples.inputs[samples.inputs < 0] = 0
    job = network, samples, Recipe(LOSS, 148 + extra)
    skipped = trained(*job)
    monkeypatch.setattr(choices, "skipping_pays", lambda *sizes: False)
    for name, values in trained(*job).items():
        np.testing.assert_allclose(skipped[name], values, rtol=1e-10, atol=1e-12, err_msg=name)


def test_fits_are_safe_from_several_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(
            list(pool.map(train_a_wide_network, [2] * 4)), [train_a_wide_network(1)] * 4
        )


@pytest.mark.skipif(sys.platform != "linux", reason="Needs fork.")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_train_on_threads():
    expected = train_a_wide_network(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(train_a_wide_network, [2]).get(60), expected)


def test_dropout_drops_independent_units_at_its_rate_and_rescales_the_rest():
    width = 4000
    architecture = reference.architecture_of([1, width, 1], bias=False)
    ones = {name: np.ones(shape) / width for name, shape in architecture.shapes.items()}
    samples = Samples.of(np.full((1, 1), width), np.zeros(1), None, np.dtype(float))
    recipe = Recipe(LOSS, 1, Sgd(0), learning_rate=1, dropout=0.25)
    moves = [
        1 / width
        - trained(Network(architecture, ones), samples, recipe, seed=seed)["layer1.weights"]
        for seed in (0, 1)
    ]
    kept = [move.ravel() != 0 for move in moves]
    assert kept[0].mean() == pytest.approx(0.75, abs=0.025)
    assert (kept[0] & kept[1]).mean() == pytest.approx(0.75**2, abs=0.025)
    assert (kept[0][1:] & kept[0][:-1]).mean() == pytest.approx(0.75**2, abs=0.025)
    assert moves[0].max() == pytest.approx(kept[0].mean() / 0.75**2)


def test_dead_units_leave_no_subnormal_state_and_the_callers_mode_is_kept():
    network, samples = problem([3, 5, 1], 1500)
    trainer = Trainer(network, Recipe(LOSS, 1))
    complete(trainer.train(samples, np.arange(20)))()
    trainer.learner.write({**trainer.learner.read(), "layer0.bias": np.full(5, -1e3)})
    complete(trainer.train(samples, np.arange(1500)))()
    for values in trainer.learner.read(slot=1).values():
        assert ((values == 0) | (abs(values) >= np.finfo("float32").tiny)).all()
    assert np.float32(1e-38) / np.float32(100) > 0


def test_rows_and_steps_outside_the_data_never_reach_a_kernel():
    network, samples = problem([3, 1], 10)
    learner = Trainer(network, Recipe(LOSS, 4)).learner
    for order, steps in [
        ([10], batches(1, 4)),
        ([-1], batches(1, 4)),
        ([0], batches(2, 4)),
        (range(5), batches(5, 5)),
    ]:
        with pytest.raises(ValueError, match="do not fit"):
            learner.train(samples, np.array(order), steps)
    with pytest.raises(InputError, match="4 columns"):
        learner.total_loss(problem([4, 1], 10)[1], np.arange(3))


def test_a_shuffle_sends_each_row_anywhere_with_equal_chance():
    rng = np.random.default_rng(0)
    orders = np.array([shuffled(np.arange(1000), rng) for _ in range(2000)])
    assert (np.sort(orders) == np.arange(1000)).all()
    for row in (0, 500, 999):
        counts = np.bincount(np.argwhere(orders == row)[:, 1] // 100)
        assert abs(counts - 200).max() < 55
    assert (orders == np.arange(1000)).sum(axis=1).mean() == pytest.approx(1, abs=0.1)


def test_each_output_can_have_its_own_quantile():
    network, samples = problem([4, 3], 50, "float64")
    levels, parameters = np.array([0.1, 0.5, 0.8]), network.parameters
    value, gradients = Objective(network, Quantile(tuple(levels)), samples)(parameters)
    errors = (
        samples.inputs @ parameters["layer0.weights"] + parameters["layer0.bias"] - samples.targets
    )
    slopes = (errors > 0) - levels
    assert value == pytest.approx((errors * slopes).sum(axis=1).mean())
    np.testing.assert_allclose(gradients["layer0.bias"], slopes.mean(axis=0))


@pytest.mark.parametrize("n_rows", [1, 4001, 2**14 + 1, 100_000])
def test_permutation_is_that_of_numpy_and_draws_as_much(n_rows):
    ours, theirs, rows = np.random.RandomState(3), np.random.RandomState(3), np.arange(n_rows) * 2
    np.testing.assert_array_equal(permutation(rows, ours), theirs.permutation(rows))
    assert ours.rand() == theirs.rand()
