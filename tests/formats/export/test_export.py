"""What ONNX and C exports compute, against a plain float64 reference."""

import dataclasses
import shutil
from dataclasses import replace

import numpy as np
import pytest
from exported import Compiled, relative_error, run_onnx
from random_records import Holder, array_record, quantities, reference, table_record, table_rows

import densekit as dk
from densekit import formulas as f
from densekit.errors import InputError
from densekit.formulas.activations import ACTIVATIONS
from densekit.formulas.expression import PRIMITIVES, trace
from densekit.formulas.losses import LOGISTIC_LINK, LOSSES, SOFTMAX_LINK, Link
from densekit.spec.features import Cross, Missing, PerLevel, Scaled
from densekit.spec.record import Classes, Quantities
from densekit.spec.schema import Column, Kind, Schema

TOLERANCE = {np.float32: 3e-6, np.float64: 1e-13}
LINKS = list(dict.fromkeys(loss.link for loss in LOSSES.values()))
both_dtypes = pytest.mark.parametrize(
    "dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)]
)


@pytest.fixture(params=["onnx", "c"])
def run(request, tmp_path):
    """Export a record and return its numbers, (rows, results), with the labels that it chose."""

    def through_onnx(record, X):
        [path] = dk.export(Holder(record), tmp_path / "model.onnx")
        pytest.importorskip("onnx").checker.check_model(path, full_check=True)
        outputs = run_onnx(path, X)
        numbers = outputs.get("probabilities", outputs["prediction"])
        return numbers.reshape(len(numbers), -1), list(map(str, outputs["prediction"]))

    def through_c(record, X):
        model = Compiled(dk.export(Holder(record), tmp_path / "model.c")[0])
        numbers, chosen = model.predict(X)
        single = isinstance(record.target, Classes) and not record.target.multilabel
        return numbers, [model.names("labels")[i] for i in chosen] if single else None

    if request.param == "c" and not shutil.which("gcc"):
        pytest.skip("needs gcc")
    return through_c if request.param == "c" else through_onnx


def rows(n_inputs, dtype=np.float32):
    return (2 * np.random.default_rng(0).normal(size=(40, n_inputs))).astype(dtype)


def every_primitive(z):
    smooth = f.cos(z) * f.sin(z) + f.erf(z) - f.log1p(z * z) / f.sqrt(2 + f.tanh(z))
    kinked = f.minimum(z, 0.5) + f.maximum(-z, f.log(1 + f.exp(-abs(z))))
    return f.select(z < 0.25, smooth, kinked) + f.floor(f.tanh(z) / 4 + 1.5)


def test_the_custom_activation_covers_every_primitive():
    assert {step.operation for step in trace(every_primitive).steps} >= PRIMITIVES.keys()


@both_dtypes
@pytest.mark.parametrize("activation", [*ACTIVATIONS, every_primitive, lambda z: 2.5])
def test_every_activation(run, activation, dtype):
    record, X = array_record([5, 13, 3], activation, dtype=dtype, last=activation), rows(5, dtype)
    found, _ = run(record, X)
    assert found.dtype == dtype
    assert relative_error(found, reference(record, X)) < TOLERANCE[dtype]


@both_dtypes
@pytest.mark.parametrize("link", [*LINKS, Link(trace(lambda z: z * z), normalised=True)])
def test_every_link_with_several_scaled_outputs(run, link, dtype):
    record, X = array_record([4, 6, 3], "tanh", link, quantities(3), dtype=dtype), rows(4, dtype)
    assert relative_error(run(record, X)[0], reference(record, X)) < TOLERANCE[dtype]


@pytest.mark.parametrize("widths", [[1, 1], [1, 131, 1], [17, 64, 65, 128, 7, 2]], ids=str)
def test_any_widths_without_bias(run, widths):
    record, X = array_record(widths, bias=False), rows(widths[0])
    assert relative_error(run(record, X)[0], reference(record, X)) < 3e-6


@both_dtypes
def test_a_table_with_every_feature_and_block(run, dtype):
    record = table_record(2, target=quantities(2), dtype=dtype)
    X = table_rows(record)
    assert relative_error(run(record, X)[0], reference(record, X)) < TOLERANCE[dtype]


@pytest.mark.parametrize(
    "feature",
    [
        Missing(0),
        Scaled(0, 0, 1, trace(lambda z: 3.0)),
        PerLevel(1, np.arange(4.0)),
        Cross((1,), (2,), np.arange(5.0)),
    ],
)
def test_a_table_with_a_column_that_no_feature_reads(run, feature):
    schema = Schema((Column("a", Kind.NUMBER), Column("b", Kind.CATEGORY, levels=("p", "q"))))
    record = replace(array_record([1, 2]), schema=schema, features=(feature,))
    X = {"a": np.array([1, np.nan, 3]), "b": np.array(["q", "", "z"], object)}
    assert relative_error(run(record, X)[0], reference(record, X)) < 3e-6


def test_a_target_near_a_billion_keeps_its_detail(run):
    record = array_record([3, 1], target=Quantities(np.array([1e9]), np.ones(1), flat=True))
    X = rows(3)
    assert np.abs(run(record, X)[0][:, 0] - reference(record, X)).max() < 1e-5


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-3, 0, 2**40]),
        np.array([0.5, 1.0, 2.0]),
        np.array(['"; */ ??/', "=1\n", "猫"]),
        np.array([1, 2, 3], object),
        np.array([False, True]),
        np.array(["no", "yes"], object),
    ],
    ids=str,
)
def test_a_classifier_gives_probabilities_and_labels(run, labels):
    n_outputs, link = (1, LOGISTIC_LINK) if len(labels) == 2 else (3, SOFTMAX_LINK)
    record = table_record(n_outputs, link, Classes(labels))
    X = table_rows(record)
    expected = reference(record, X)
    if n_outputs == 1:
        expected = np.hstack([1 - expected, expected])
    probabilities, chosen = run(record, X)
    assert relative_error(probabilities, expected) < 3e-6
    assert chosen == list(map(str, labels[expected.argmax(axis=1)]))


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_the_threshold_decides_between_two_labels(run, positive, n_outputs):
    labels, X = np.array(["no", "yes"]), rows(4)
    record = array_record([4, n_outputs], link=LOGISTIC_LINK if n_outputs == 1 else SOFTMAX_LINK)
    own = reference(record, X)[:, -1] if positive else 1 - reference(record, X)[:, -1]
    threshold = float(np.sort(own)[4:6].mean())
    record = replace(record, target=Classes(labels, positive=positive, threshold=threshold))
    expected = np.where(own > threshold, labels[positive], labels[1 - positive])
    assert run(record, X)[1] == list(expected) != list(labels[run(record, X)[0].argmax(axis=1)])


def test_huge_logits_give_probabilities(run):
    record = array_record([2, 3], link=SOFTMAX_LINK, target=Classes(np.arange(3)))
    X = 1e6 * rows(2)
    assert relative_error(run(record, X)[0], reference(record, X)) < 3e-6


def test_small_probabilities_keep_their_digits(run):
    record = array_record([1, 1], link=LOGISTIC_LINK, target=Classes(np.arange(2)))
    record.members[0].network.parameters["layer0.weights"][:] = 1
    X = np.float32([[-10], [-20], [-60]])
    np.testing.assert_allclose(run(record, X)[0][:, 1:], reference(record, X), rtol=1e-5)


def test_several_labels_at_once(run):
    record = array_record([4, 3], link=LOGISTIC_LINK, target=Classes(np.arange(3), multilabel=True))
    assert relative_error(run(record, rows(4))[0], reference(record, rows(4))) < 3e-6


def test_the_usual_spellings_of_a_category_mean_what_they_do_to_predict(run):
    record = table_record()
    spelled = {"RED": "red", " red": "red", "green": "Green", "7.0": "7", "NA": "", "?": ""}
    X = table_rows(record, len(spelled))
    found, _ = run(record, X | {"colour": np.array(list(spelled), object)})
    expected = reference(record, X | {"colour": list(spelled.values())})
    assert relative_error(found, expected) < 3e-6


def test_any_text_can_name_a_column(run):
    record = table_record(names=["t1", "id", '*/ #error "x" ??/\n', "größe \\", "%s @ {0}"])
    X = table_rows(record)
    assert relative_error(run(record, X)[0], reference(record, X)) < 3e-6


@pytest.mark.parametrize(
    ("name", "prefix", "message"),
    [
        ("model.txt", None, r"\.onnx or \.c"),
        ("model.onnx", "net", "Leave it out"),
        ("model.c", "2 fast", "must be a letter"),
        ('a"b.c', None, "plainer name"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(tmp_path, name, prefix, message):
    with pytest.raises(InputError, match=message):
        dk.export(Holder(array_record([2, 1])), tmp_path / name, prefix=prefix)
    assert not list(tmp_path.iterdir())


def test_weights_that_are_not_finite_are_refused(tmp_path):
    record = array_record([2, 1])
    record.members[0].network.parameters["layer0.bias"][0] = np.nan
    with pytest.raises(InputError, match=r"layer0\.bias .* not finite"):
        dk.export(Holder(record), tmp_path / "model.c")


@pytest.mark.parametrize("suffix", ["c", "onnx"])
def test_a_block_that_an_exporter_does_not_know_is_refused(tmp_path, suffix):
    @dataclasses.dataclass(frozen=True)
    class Square:
        start: int = 0
        count: int = 3
        width: int = 3

        def shapes(self):
            return {}

    record = array_record([3, 2], front=(Square(),))
    with pytest.raises(NotImplementedError, match="no code for Square"):
        dk.export(Holder(record), tmp_path / f"m.{suffix}")
    assert not list(tmp_path.iterdir())
