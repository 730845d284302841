"""What is particular to the ONNX export."""

import sys

import numpy as np
import pytest
from exported import onnx_session, run_onnx
from random_records import Holder, array_record, quantities, reference, table_record, table_rows
from scipy.special import erf

import densekit as dk
from densekit import formulas
from densekit.errors import UnavailableError
from densekit.formulas.losses import LOGISTIC_LINK, SOFTMAX_LINK
from densekit.spec.record import Classes


@pytest.fixture
def export(tmp_path):
    return lambda record: dk.export(Holder(record), tmp_path / "model.onnx")[0]


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def test_a_table_has_one_input_for_each_column_used(export):
    session = onnx_session(export(table_record(3, SOFTMAX_LINK, Classes(np.array(list("abc"))))))
    assert described(session.get_inputs()) == [
        ("size", "tensor(double)", ["rows"]),
        ("colour", "tensor(string)", ["rows"]),
        ("day", "tensor(double)", ["rows"]),
        ("big", "tensor(double)", ["rows"]),
    ]
    assert described(session.get_outputs()) == [
        ("prediction", "tensor(string)", ["rows"]),
        ("probabilities", "tensor(double)", ["rows", 3]),
    ]


@pytest.mark.parametrize("n_rows", [0, 1, 300])
@pytest.mark.parametrize("flat", [False, True])
def test_any_number_of_rows_gives_the_shape_of_predict(export, n_rows, flat):
    record = table_record(target=quantities(1, flat))
    prediction = run_onnx(export(record), table_rows(record, n_rows))["prediction"]
    assert prediction.shape == ((n_rows,) if flat else (n_rows, 1))


def test_several_labels_at_once_are_predicted_as_0_or_1(export):
    record = array_record([3, 3], link=LOGISTIC_LINK, target=Classes(np.arange(3), multilabel=True))
    X = np.eye(3, dtype=np.float32)
    expected = (reference(record, X) > 0.5).astype(np.int64)
    np.testing.assert_array_equal(run_onnx(export(record), X)["prediction"], expected, strict=True)


def test_a_column_named_like_an_output_gets_an_underscore(export):
    record = table_record(names=["prediction", "id", "prediction_", "", "t0"])
    names = [value.name for value in onnx_session(export(record)).get_inputs()]
    assert names == ["prediction__", "prediction_", "_", "t0"]


@pytest.mark.parametrize(
    ("function", "exact", "x"),
    [
        (formulas.erf, erf, np.linspace(-9, 9, 20_001)),
        (formulas.cos, np.cos, np.linspace(-9, 9, 2001)),
        (lambda x: formulas.log1p(x) / x, lambda x: np.log1p(x) / x, np.logspace(-30, 30, 601)),
    ],
)
def test_functions_that_are_spelled_out_keep_double_precision(tmp_path, function, exact, x):
    [path] = dk.export(dk.Dense.from_weights([[1.0]], None, function), tmp_path / "model.onnx")
    assert np.abs(run_onnx(path, x[:, None])["prediction"][:, 0] - exact(x)).max() < 5e-15


def test_without_the_extra_the_error_gives_the_install_command(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(UnavailableError, match=r'pip install "\.\[onnx\]"'):
        export(array_record([1, 1]))
