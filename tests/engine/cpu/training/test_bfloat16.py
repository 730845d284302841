"""On a processor without the bfloat16 instruction, these run its arithmetic written out."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import reference
from scipy import special

import densekit as dk
from densekit.engine.cpu.compiler import target as targets
from densekit.engine.cpu.compiler.jit import assembly_of
from densekit.engine.cpu.kernels.products import ForwardProduct, Method
from densekit.engine.cpu.training.learner import CpuLearner
from densekit.engine.learner import STEP, Setup
from densekit.engine.samples import Samples
from densekit.formulas.expression import trace
from densekit.formulas.losses import LOSSES
from densekit.formulas.optimizers import Accumulate
from densekit.spec.architecture import Copy, Network, Ramps
from densekit.training.driver import complete
from densekit.training.trainer import Recipe, Trainer

RNG = np.random.default_rng(0)
X, Y = (RNG.normal(size=(203, n)).astype("float32") for n in (71, 67))
ONE_STEP = {"solver": "sgd", "momentum": 0, "learning_rate": 1, "schedule": "constant"}
ONE_STEP |= {"epochs": 1, "batch_size": len(X), "shuffle": False}


def use_target(monkeypatch, **changes):
    changed = replace(targets.current_target(), **changes)
    monkeypatch.setattr(targets, "_target_named", lambda name: changed)


@pytest.fixture(params=["host", "written out"])
def bfloat16_target(request, monkeypatch):
    if request.param == "written out":
        features = targets.current_target().features.replace("+avx512bf16", "-avx512bf16")
        use_target(
            monkeypatch, has_bfloat16=True, vector_bytes=64, tile_vectors=4, features=features
        )
    elif not targets.current_target().has_bfloat16:
        pytest.skip("This processor has no AVX-512 BF16.")


def rounded(values):
    """Round to 8 significant bits, with ties to even."""
    mantissa, exponent = np.frexp(np.asarray(values, "float32").astype(float))
    return np.ldexp(np.rint(mantissa * 256) / 256, exponent)


def exact_gradients(weights, activation, X, Y, exact=()):
    """Backpropagate in float64, rounding the operands of all layers but those in `exact`."""
    value, slope = activation
    rounders = [np.asarray if i in exact else rounded for i in range(len(weights))]
    inputs, slopes, hidden = [], [], X.astype(float)
    for layer, store in zip(weights, rounders, strict=True):
        inputs.append(store(hidden))
        z = inputs[-1] @ store(layer)
        hidden = value(z)
        slopes.append(slope(z))
    deltas, gradients = (z - Y) / len(X), []
    for i in reversed(range(len(weights))):
        deltas = rounders[i](deltas)
        gradients[:0] = inputs[i].T @ deltas, deltas.sum(axis=0)
        if i:
            deltas = deltas @ rounders[i](weights[i]).T * slopes[i - 1]
    return gradients


ACTIVATIONS = {
    "relu": (lambda z: np.maximum(z, 0), lambda z: z > 0),
    "logistic": (special.expit, lambda z: special.expit(z) * special.expit(-z)),
}


def one_step(sizes, activation, n_rows, *, zeros=False, n_jobs=1):
    """Return the starting weights, the rows, and each parameter's gradient."""
    rng = np.random.default_rng(1)
    X, Y = (rng.normal(size=(n_rows, n)).astype("float32") for n in (sizes[0], sizes[-1]))
    X = np.maximum(X, 0) if zeros else X
    weights = [
        (rng.normal(size=shape) / shape[0] ** 0.5).astype("float32") for shape in pairwise(sizes)
    ]
    architecture = reference.architecture_of(sizes, activation)
    parameters = {name: np.zeros(shape, "float32") for name, shape in architecture.shapes.items()}
    parameters |= {f"layer{i}.weights": values for i, values in enumerate(weights)}
    setup = Setup(LOSSES["squared_error"], Accumulate(), n_rows + 2, bfloat16=True)
    learner = CpuLearner(Network(architecture, parameters), setup, n_jobs)
    samples = Samples.of(X, Y, None, X.dtype)
    # The first step counts for nothing, but leaves rows behind that the second must ignore.
    steps = np.zeros(2, STEP)
    steps["rows"], steps["loss_scale"] = (n_rows + 2, n_rows), (1e-30, 1 / n_rows)
    learner.train(samples, np.arange(n_rows + 2) % n_rows, steps)
    return weights, X, Y, list(learner.read(slot=1).values())


@pytest.mark.usefixtures("bfloat16_target")
@pytest.mark.parametrize(
    ("sizes", "activation", "n_rows", "zeros", "exact"),
    [
        ([71, 133, 67], "logistic", 203, False, ()),
        ([5, 97, 49, 3], "logistic", 64, False, (0, 2)),
        ([33, 301, 165, 81], "relu", 129, False, ()),
        ([129, 577, 70, 1], "relu", 211, True, (2,)),
    ],
)
def test_gradients_are_those_of_rounded_operands_with_exact_sums(
    sizes, activation, n_rows, zeros, exact
):
    weights, X, Y, found = one_step(sizes, activation, n_rows, zeros=zeros)
    expected = exact_gradients(weights, ACTIVATIONS[activation], X, Y, exact)
    for ours, theirs in zip(found, expected, strict=True):
        # A value on the edge of rounding may go either way. Unrounded products are off by 2e-3.
        assert np.linalg.norm(ours - theirs) < 4e-4 * np.linalg.norm(theirs)


@pytest.mark.usefixtures("bfloat16_target")
def test_any_thread_count_gives_the_same_bits():
    alone, *shared = (one_step([33, 301, 165, 81], "relu", 129, n_jobs=n)[3] for n in (1, 2, 5))
    np.testing.assert_equal(shared, [alone, alone])


@pytest.mark.usefixtures("bfloat16_target")
@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_training_follows_float32_and_validates_in_it(activation):
    front = (Copy(0, 30), Ramps(0, 5, 4, 3))
    architecture = reference.architecture_of(
        [45, 140, 130, 67], activation, front=front, n_inputs=71
    )
    network, samples = (
        reference.random_network(architecture, "float32"),
        Samples.of(X, Y, None, X.dtype),
    )
    rows, losses = np.arange(len(X)), []
    for bfloat16 in (False, True):
        trainer = Trainer(
            network, Recipe(LOSSES["squared_error"], 64, dropout=0.1, bfloat16=bfloat16)
        )
        losses.append([complete(trainer.train(samples, rows))() for _ in range(20)])
    assert losses[0] != losses[1] and losses[1][-1] < 0.8 * losses[1][0]
    np.testing.assert_allclose(*losses, rtol=3e-3)
    errors = reference.forward(architecture, trainer.learner.read(), X) - Y
    assert trainer.learner.total_loss(samples, rows)() == pytest.approx((errors**2).sum() / 2, 1e-5)


def test_without_the_instruction_it_is_float32(monkeypatch):
    use_target(monkeypatch, has_bfloat16=False)
    for fit in (
        lambda name: dk.MLP([71, 67], random_state=0).fit(X, Y, precision=name, **ONE_STEP),
        lambda name: dk.MLPRegressor(precision=name, random_state=0).partial_fit(X, Y).network_,
    ):
        np.testing.assert_equal(fit("bfloat16")(X), fit("float32")(X))


@pytest.mark.parametrize("method", [each for each in Method if each is not Method.IDENTITY])
@pytest.mark.slow
def test_the_instructions_are_emitted_where_there_are_any(method):
    plain = targets.targets_for("x86_64-unknown-linux-gnu")["avx512"]
    able = replace(plain, features=plain.features + ",+avx512bf16", has_bfloat16=True)
    kernel = ForwardProduct(
        method, trace(lambda z, _: z, 2), in_bfloat16=("inputs", "weights", "out")
    )
    assembly = assembly_of(kernel, targets.Simd(able, np.dtype("float32")))
    assert len(re.findall(r"vdpbf16ps\s.*%zmm", assembly)) > 100
    assert "vcvtneps2bf16" in assembly and "vfmadd" not in assembly
