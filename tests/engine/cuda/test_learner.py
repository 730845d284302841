"""The GPU's gradients, losses and steps, against the processor's."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from reference import architecture_of, random_network, targets_for
from scipy import sparse

from densekit.engine.cuda import learner, records, resident, schedule
from densekit.engine.learner import Factors, batches
from densekit.engine.samples import Samples
from densekit.errors import InputError
from densekit.formulas import sqrt, tanh
from densekit.formulas.activations import ACTIVATIONS, as_activation
from densekit.formulas.losses import LOSSES, Quantile, as_loss
from densekit.formulas.optimizers import Adam, BoundedAdam, Sgd
from densekit.spec.architecture import Architecture, Copy, Cosine, Layer, Lookup, Ramps
from densekit.training.driver import complete, run
from densekit.training.loop import BestCheckpoint, Fit, epochs
from densekit.training.trainer import Objective, Recipe, Trainer, cosine

pytestmark = pytest.mark.usefixtures("gpu")

SQUARED = LOSSES["squared_error"]
# In float32 the products' operands keep 11 bits.
TOLERANCES = {np.dtype(np.float32): 3e-3, np.dtype(np.float64): 1e-10}
FRONT = (Copy(0, 2), Cosine(1, 3, 5, 6), Ramps(3, 2, 37, 3), Lookup(5, 300, 2), Lookup(6, 3, 9))


def samples_for(network, loss, n_rows, weighted=False):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n_rows, network.architecture.n_inputs))
    for block in network.architecture.front:
        if isinstance(block, Lookup):
            X[:, block.start] = rng.integers(-1, block.levels + 1, n_rows)
    y = targets_for(loss, n_rows, network.architecture.n_outputs, rng)
    weights = rng.integers(3, size=n_rows) * 0.7 if weighted else None
    return Samples.of(X, y, weights, network.dtype)


def with_front(dtype, hidden=9):
    sizes = [sum(block.width for block in FRONT), hidden, 3]
    return random_network(
        architecture_of(sizes, "silu", front=FRONT, n_inputs=8, blended=True), dtype
    )


def assert_close(found, expected, tolerance):
    for name, values in expected.items():
        assert np.linalg.norm(found[name] - values) <= tolerance * np.linalg.norm(values), name


def assert_gradients_match(network, loss, samples):
    (value, gradients), (expected_value, expected) = (
        Objective(network, loss, samples, alpha=0.3, device=device)(network.parameters)
        for device in ("cuda", "cpu")
    )
    assert value == pytest.approx(expected_value, TOLERANCES[network.dtype])
    assert_close(gradients, expected, TOLERANCES[network.dtype])


class KeepBest:
    """A stopping rule that never stops, and keeps the round with the least loss on some rows."""

    def __init__(self, samples, rows):
        self.validation, self.losses, self.best = (samples, rows), [], BestCheckpoint()

    def should_stop(self, trainer, loss):
        self.losses.append((yield from trainer.mean_loss(*self.validation)))
        self.best.offer(self.losses[-1], trainer.learner.snapshot)
        return False


def fit_of(network, recipe, samples, device, n_epochs=2, validate=False, seed=5):
    rows = np.arange(len(samples))
    return Fit(
        lambda: Trainer(network, recipe, n_steps=9, seed=seed, device=device),
        epochs(samples, rows, n_epochs, np.random.default_rng(seed)),
        KeepBest(samples, rows[::2].copy()) if validate else None,
    )


def assert_fits_match(fit, expected):
    complete(expected.work())
    assert fit.losses == pytest.approx(expected.losses, 1e-9)
    if expected.rule:
        assert fit.rule.losses == pytest.approx(expected.rule.losses, 1e-9)
    assert_close(fit.network.parameters, expected.network.parameters, 1e-8)


@pytest.mark.parametrize("blended", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation_has_the_processors_gradients(activation, blended):
    architecture = architecture_of([5, 11, 3], activation, activation, blended=blended)
    network = random_network(architecture, np.float64)
    assert_gradients_match(network, SQUARED, samples_for(network, SQUARED, 13))


@pytest.mark.parametrize("n_outputs", [2, 141])
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_each_loss_has_the_processors_gradients_under_weights(loss, n_outputs):
    network = random_network(architecture_of([3, n_outputs], bias=n_outputs > 2), np.float64)
    assert_gradients_match(network, loss, samples_for(network, loss, 19, weighted=True))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_every_front_block_has_the_processors_gradients(dtype):
    network = with_front(dtype)
    assert_gradients_match(network, SQUARED, samples_for(network, SQUARED, 41))


@pytest.mark.parametrize(
    ("dtype", "tile"),
    [(dtype, tile) for dtype in TOLERANCES for tile in range(len(records.tiles_for(dtype)))],
    ids=str,
)
def test_each_tile_multiplies_rightly_at_ragged_edges(dtype, tile, monkeypatch):
    costs = schedule._tile_cost
    only = records.tiles_for(dtype)[tile]
    monkeypatch.setattr(schedule, "_tile_cost", lambda *a: costs(*a) * (1 if a[1] == only else 1e6))
    resident.network_plan.cache_clear()
    sizes = [only.rows + 3, only.columns + 5, 6]
    network = random_network(architecture_of(sizes, "tanh"), dtype)
    n_rows = max(only.rows, 2 * only.depth) + 7
    assert_gradients_match(network, SQUARED, samples_for(network, SQUARED, n_rows))
    resident.network_plan.cache_clear()


def test_users_own_formulas_have_the_processors_gradients():
    activation = as_activation(lambda z: z * tanh(z))
    layers = (Layer(4, 7, activation), Layer(7, 2, activation))
    network = random_network(Architecture(4, layers), np.float64)
    loss = as_loss(lambda z, y: sqrt(1 + (z - y) ** 2))
    assert_gradients_match(network, loss, samples_for(network, loss, 10))


def test_sparse_rows_count_as_dense_ones_even_with_repeated_entries():
    rng = np.random.default_rng(0)
    starts = np.r_[0, rng.integers(0, 30, 20).cumsum()]
    X = sparse.csr_array((rng.normal(size=starts[-1]), rng.integers(70, size=starts[-1]), starts))
    before = X.indices.copy()
    network = random_network(architecture_of([X.shape[1], 6, 2]), np.float64)
    samples = Samples.of(X, rng.normal(size=(20, 2)), None, network.dtype)
    assert_gradients_match(network, SQUARED, samples)
    assert (X.indices == before).all()


def test_the_total_loss_is_the_references():
    network, loss = with_front(np.float64), LOSSES["cross_entropy"]
    samples, rows = samples_for(network, loss, 60, weighted=True), np.arange(3, 50)
    trainer = Trainer(network, Recipe(loss, 20, dropout=0.5, alpha=1), device="cuda")
    X, y, weights = samples.inputs[rows], samples.targets[rows, 0], samples.weights[rows]
    expected = reference.objective(network.architecture, network.parameters, loss, X, y, weights)
    assert complete(trainer.mean_loss(samples, rows)) == pytest.approx(expected, 1e-10)


@pytest.mark.parametrize("optimizer", [Adam(), Sgd(), Sgd(nesterov=False)], ids=str)
def test_a_whole_fit_with_dropout_and_decay_follows_the_processors(optimizer):
    network = with_front(np.float64)
    factors = {"scale": Factors(3, 1, 0), "block1.mix": Factors(2), "block4.table": Factors(0, 0)}
    recipe = Recipe(SQUARED, 18, optimizer, 0.003, 0.1, 0.2, 0.3, cosine, cosine, factors)
    samples = samples_for(network, SQUARED, 40, weighted=True)
    fit, expected = (fit_of(network, recipe, samples, d, validate=True) for d in ("cuda", "cpu"))
    complete(fit.work())
    assert_fits_match(fit, expected)


def test_a_fit_with_bounds_and_unknown_targets_follows_the_processors():
    network, loss = with_front(np.float64), replace(SQUARED, masked=True)
    bounds = [{k: v + end for k, v in network.parameters.items()} for end in (-0.01, 0.02)]
    recipe = Recipe(loss, 18, BoundedAdam(), 0.01, bounds=bounds)
    samples = samples_for(network, loss, 40)
    samples.targets[::3, 0] = np.nan
    fit, expected = (fit_of(network, recipe, samples, d) for d in ("cuda", "cpu"))
    complete(fit.work())
    assert_fits_match(fit, expected)
    moves = np.hstack(
        [(v - network.parameters[k]).ravel() for k, v in fit.network.parameters.items()]
    )
    assert (moves.min(), moves.max()) == pytest.approx((-0.01, 0.02))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_a_kernel_compiled_for_one_network_has_the_processors_gradients(dtype, monkeypatch, gpu):
    monkeypatch.setattr(learner, "_LEAST_LASTING", 0)
    programs, launch = [], gpu.launch
    monkeypatch.setattr(gpu, "launch", lambda *given: launch(*given) or programs.append(given[0]))
    loss = LOSSES["cross_entropy"]
    network = random_network(architecture_of([21, 150, 36, 5], "gelu", blended=True), dtype)
    assert_gradients_match(network, loss, samples_for(network, loss, 75, weighted=True))
    assert programs[0].shapes


def test_the_kernels_shuffle_takes_each_row_once_in_a_new_order_each_pass():
    n_rows, batch = 1100, 100
    network = random_network(architecture_of([1, 1], bias=False), np.float64)
    samples = Samples.of(np.zeros((n_rows, 1)), np.sqrt(2 * np.arange(n_rows)), None, network.dtype)
    trainer, rows = (
        Trainer(network, Recipe(SQUARED, batch, Sgd()), device="cuda"),
        np.arange(n_rows),
    )
    rng, steps = np.random.default_rng(0), batches(n_rows, batch)
    steps["loss_scale"] = steps["share"] = 1
    passes = []
    for _ in range(2):
        steps["shuffle"] = trainer.learner.shuffle_key(rows, rng)
        # Each row's loss is its number.
        passes.append([trainer.learner.train(samples, rows, step)() for step in steps[:, None]])
        assert sum(passes[-1]) == pytest.approx(rows.sum(), 1e-12)
        assert np.abs(np.array(passes[-1]) / batch - rows.mean()).max() < 4 * rows.std() / 10
    assert passes[0] != passes[1]


@pytest.mark.parametrize("n_members", [3, 8])
def test_an_ensembles_members_share_launches_and_train_as_if_alone(n_members, gpu, monkeypatch):
    sizes = [[4, 2], [4, 20, 2], [4, 5, 5, 2]]
    networks = [random_network(architecture_of(each), np.float64) for each in sizes]
    samples, recipe = samples_for(networks[0], SQUARED, 24), Recipe(SQUARED, 8, dropout=0.1)
    fits, expected = (
        [
            fit_of(
                networks[i % 3], replace(recipe, batch_size=9 + i), samples, d, 1 + i % 3, seed=i
            )
            for i in range(n_members)
        ]
        for d in ("cuda", "cpu")
    )
    launches, launch = [], gpu.launch
    monkeypatch.setattr(gpu, "launch", lambda *given: launches.append(launch(*given)))
    run([fit.work() for fit in fits], together=True)
    assert len(launches) <= 4
    for fit, alone in zip(fits, expected, strict=True):
        assert_fits_match(fit, alone)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_an_input_that_is_not_finite_is_named(value):
    network = random_network(architecture_of([3, 4, 1], "tanh"), np.float32)
    samples = samples_for(network, SQUARED, 9)
    samples.inputs[7, 2] = value
    with pytest.raises(InputError, match="row 7, column 2"):
        complete(fit_of(network, Recipe(SQUARED, 4), samples, "cuda", 1).work())


def test_each_output_can_have_its_own_quantile():
    network, loss = (
        random_network(architecture_of([4, 7, 5]), "float64"),
        Quantile((0.1, 0.3, 0.5, 0.7, 0.9)),
    )
    assert_gradients_match(network, loss, samples_for(network, SQUARED, 30))
