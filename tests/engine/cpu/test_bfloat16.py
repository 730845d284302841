"""On a processor without the bfloat16 instruction, these run its arithmetic written out."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

import densekit as dk
from densekit.engine.cpu import target as targets
from densekit.engine.cpu.compiler import assembly_of
from densekit.engine.cpu.kernels.products import ForwardProduct, Method
from densekit.formulas.expression import trace

RNG = np.random.default_rng(0)
X, Y = (RNG.normal(size=(203, n)).astype("float32") for n in (71, 67))
ONE_STEP = {"solver": "sgd", "momentum": 0, "learning_rate": 1, "schedule": "constant"}
ONE_STEP |= {"epochs": 1, "batch_size": len(X), "shuffle": False}


def use_target(monkeypatch, **changes):
    changed = replace(targets.current_target(), **changes)
    monkeypatch.setattr(targets, "_target_named", lambda name: changed)


def product(a, b):
    """Round to 8 significant bits, then multiply in float64."""
    parts = (np.frexp(np.asarray(values, "float32").astype(float)) for values in (a, b))
    return np.matmul(*(np.ldexp(np.trunc(m * 256 + np.sign(m) / 2) / 256, e) for m, e in parts))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_a_step_is_that_of_rounded_products_with_exact_sums(monkeypatch, n_jobs):
    use_target(monkeypatch, has_bfloat16=True, vector_bytes=64, tile_vectors=4)
    net = dk.MLP([71, 133, 67], "logistic", random_state=0)
    first, second = (layer.weights for layer in net.layers)
    hidden = special.expit(product(X, first))
    top = (product(hidden, second) - Y) / len(X)
    below = product(top, second.T) * hidden * (1 - hidden)
    net.fit(X, Y, precision="bfloat16", n_jobs=n_jobs, **ONE_STEP)
    moves = first - net.layers[0].weights, second - net.layers[1].weights
    for move, expected in zip(moves, (product(X.T, below), product(hidden.T, top)), strict=True):
        # A value on the edge of rounding may go either way. Unrounded products are off by 2e-3.
        assert np.linalg.norm(move - expected) < 2e-4 * np.linalg.norm(expected)


def test_without_the_instruction_it_is_float32(monkeypatch):
    use_target(monkeypatch, has_bfloat16=False)
    for fit in (
        lambda name: dk.MLP([71, 67], random_state=0).fit(X, Y, precision=name, **ONE_STEP),
        lambda name: dk.MLPRegressor(precision=name, random_state=0).partial_fit(X, Y).network_,
    ):
        np.testing.assert_equal(fit("bfloat16")(X), fit("float32")(X))


def test_the_instruction_is_emitted_where_there_is_one():
    plain = targets.targets_for("x86_64-unknown-linux-gnu")["avx512"]
    able = replace(plain, features=plain.features + ",+avx512bf16", has_bfloat16=True)
    kernel = ForwardProduct(Method.BFLOAT16, trace(lambda z, _: z, 2))
    assembly = assembly_of(kernel, targets.Simd(able, np.dtype("float32")))
    assert len(re.findall(r"vdpbf16ps\s.*%zmm", assembly)) > 100
    assert "vfmadd" not in assembly
