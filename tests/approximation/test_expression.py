import math

import numpy as np
import pytest

from densekit.approximation.expression import FUNCTIONS, Expression, parse_domain
from densekit.errors import InputError

x, y = 0.7, 2.0


def value(text):
    return Expression(text, [["x"], ["y"]])(np.array([[x, y]]))[0].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sin(x) + 0.3x", math.sin(x) + 0.3 * x),
        ("-x^2", -(x**2)),
        ("2^3^2 - 2**-y*3", 512 - 0.75),
        ("1 - x - y / 4 / 2", 1 - x - 0.25),
        ("2pi x(y + 1)(y − 3)", -6 * math.pi * x),
        ("2e + 1e-1 + .5E1", 2 * math.e + 5.1),
        ("2x^2", 2 * x**2),
        ("(x > 0) + (x < 1) - (y >= 3)", 2),
        ("where(x + 1 < y, max(x, y), 0)", y),
        ("gamma(y + 2) * erf(x)", 6 * math.erf(x)),
        ("+".join(["x"] * 4000), 4000 * x),
        ("9^9^9^9", math.inf),
    ],
    ids=range(12),
)
def test_text_is_read_as_mathematics(text, expected):
    assert value(text) == pytest.approx([expected])


def test_commas_separate_outputs():
    assert value("x, min(x, y), 1") == [x, x, 1]


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() & vars(math).keys()))
def test_functions_agree_with_the_standard_library(name):
    arguments = [1.7 if name == "acosh" else x, y][: FUNCTIONS[name].n_operands]
    text = f"{name}({', '.join(map(str, arguments))})"
    assert value(text) == pytest.approx([getattr(math, name)(*arguments)])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("print(x)", "character 1: 'print' is not known"),
        ("x.real", "character 2: an operator"),
        ("x[0]", "an operator"),
        ("'x'", "a number, a name"),
        ("", "a number, a name"),
        ("1 2", "an operator"),
        ("sin(x", "character 6: '\\)'"),
        ("sin x", "'\\('"),
        ("max(x)", "takes 2"),
        ("0 < x < 1", "chained"),
        pytest.param("(" * 500 + "x", "too deeply", id="deep"),
        pytest.param("x" * 10_001, "longer", id="long"),
    ],
)
def test_anything_else_is_refused_with_its_place(text, words):
    with pytest.raises(InputError, match=words):
        value(text)


def test_ranges_may_be_repeated_listed_and_named():
    pairs, names = parse_domain(["-pi:max(1, 2),0:1", "t=1e-3:2"])
    assert pairs == [(-math.pi, 2), (0, 1), (1e-3, 2)]
    assert names == [["x", "x1"], ["y", "x2"], ["t"]]
    for wrong in (["0"], ["0:1:2"], ["y=0:1", "0:1"], ["0:x"]):
        with pytest.raises(InputError):
            parse_domain(wrong)
