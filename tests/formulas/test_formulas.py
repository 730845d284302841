import math

import numpy as np
import pytest
import reference

from densekit import formulas as f
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS, as_activation
from densekit.formulas.arrays import compute
from densekit.formulas.expression import PRIMITIVES, Formula, Step, trace
from densekit.formulas.losses import as_loss

Z = np.linspace(-4, 4, 41) + 0.013


def everything(z):
    smooth = f.sqrt(z * z + 1) * f.sin(z) - f.cos(z) / f.exp(z) + f.erf(-z) + f.tanh(z) ** 3
    rough = f.minimum(z, 1) + f.maximum(z, -1) * f.floor(z) + f.select(z > 0.5, z, 2) ** -2
    return smooth + rough + f.log(abs(z)) + f.log1p(z * z)


def test_the_derived_slope_of_every_primitive_matches_differences():
    activation = as_activation(everything)
    assert {step.operation for step in activation.formula.steps} >= set(PRIMITIVES)
    [ahead], [behind] = (compute(activation.formula, Z + step) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(
        compute(trace(activation.slope), Z)[0], (ahead - behind) / 2e-6, rtol=1e-6
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_match_the_reference_on_arrays(name):
    z = np.concatenate([Z, [-800, 800]])
    np.testing.assert_allclose(
        compute(trace(ACTIVATIONS[name].value), z)[0],
        reference.ACTIVATION_VALUES[name](z),
        atol=1e-15,
    )


def test_comparisons_treat_equality_as_python_does():
    tests = trace(lambda z: [f.select(test, 1, 0) for test in (z < 1, z <= 1, z > 1, z >= 1)])
    np.testing.assert_equal(
        compute(tests, np.arange(3.0)), [[1, 0, 0], [1, 1, 0], [0, 0, 1], [0, 1, 1]]
    )


def test_derived_slopes_are_right_at_zero():
    slopes = [
        compute(trace(as_activation(g).slope), np.zeros(1))[0][0] for g in (f.sigmoid, f.softplus)
    ]
    assert slopes == [0.25, 0.5]


@pytest.mark.parametrize(
    "function", [np.tanh, math.exp, lambda z: max(z, 0), lambda z: z > 0, lambda: 1, lambda z: "z"]
)
def test_a_function_that_is_no_formula_gets_a_clear_error(function):
    with pytest.raises(InputError, match=r"select|densekit\.formulas"):
        as_activation(function)


def test_a_formula_cannot_refer_ahead_or_to_unknown_operations():
    for step in (Step("exp", (1,), 0), Step("system", (0,), 0), Step("input", (), 1)):
        with pytest.raises(InputError):
            Formula(1, (Step("input", (), 0), step), (1,))


@pytest.mark.parametrize(
    "options",
    [{"loss": "rmse"}, {"loss": "quantile", "quantile": 1}, {"loss": "huber", "delta": 0}],
)
def test_bad_loss_settings_are_named(options):
    with pytest.raises(InputError, match=list(options)[-1]):
        as_loss(**options)
