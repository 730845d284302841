import dataclasses
import json
import pickle
import random
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_records import (
    array_record,
    quantities,
    random_network,
    reference,
    table_record,
    table_rows,
)
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from densekit.errors import InputError, ModelFileError
from densekit.formats import model_file
from densekit.formats.model_file import read_record, write_record
from densekit.formats.serialisation import encode
from densekit.formulas import tanh
from densekit.formulas.activations import ACTIVATIONS, Activation
from densekit.formulas.expression import trace
from densekit.formulas.losses import SOFTMAX_LINK
from densekit.spec.details import (
    DropInDetails,
    ErrorProfile,
    Intervals,
    NetworkDetails,
    OptimizerState,
    Remainder,
    Scaling,
    TabularDetails,
    Trend,
    Validation,
)
from densekit.spec.features import Cross
from densekit.spec.record import Classes

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
RECORD = table_record(3, SOFTMAX_LINK, Classes(np.array(["a", "b", "c"])))


def assert_same(found, expected):
    assert type(found) is type(expected)
    if dataclasses.is_dataclass(expected):
        for field in dataclasses.fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        assert repr(found) == repr(expected)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.safetensors"
    write_record(RECORD, path)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def rewritten(saved, change):
    """Apply `change` to a file's objects and tensors, and give the copy a right checksum."""
    with safe_open(saved, "numpy") as file:
        document = json.loads(file.metadata()["densekit"])
    tensors = load_file(saved)
    del tensors["sha256"]
    change(document, tensors)
    text, path = json.dumps(document), saved.with_name("changed")
    save_file(tensors | {"sha256": model_file._checksum(text, tensors)}, path, {"densekit": text})
    return path


def test_a_table_model_comes_back_the_same(saved):
    assert_same(read_record(saved), RECORD)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_cross_with_few_cells_in_use_takes_little_space_and_comes_back_exactly(
    saved, path, dtype
):
    values = np.full(100_003, 0.1, dtype)
    values[::100] = np.random.default_rng(0).normal(size=1001)
    features = (Cross((2, 2), (1, 10), values), *RECORD.features[1:])
    write_record(record := dataclasses.replace(RECORD, features=features), path)
    assert_same(read_record(path), record)
    assert path.stat().st_size < saved.stat().st_size + 25_000


def test_a_model_always_gives_the_same_bytes(saved, path):
    write_record(read_record(saved), path)
    assert path.read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("activation", [*ACTIVATIONS, lambda z: z * tanh(z)])
def test_every_activation_comes_back(path, activation):
    record = array_record([3, 4, 2], activation, target=quantities(2), dtype=np.float64)
    write_record(record, path)
    assert_same(read_record(path), record)


def test_a_users_activation_class_is_saved_as_its_formula(path):
    class Relu(Activation):  # Not the built-in one of that name.
        name = "relu"

        def value(self, z):
            return z * z

    record, X = array_record([3, 4, 2], Relu()), np.eye(3)
    write_record(record, path)
    np.testing.assert_array_equal(reference(read_record(path), X), reference(record, X))


@pytest.mark.parametrize(
    "dtype", ["i1", "u8", "f4", "?", "U9", "T", object, "M8[D]", "m8[s]"], ids=str
)
def test_labels_keep_their_dtype(path, dtype):
    labels = np.array([0, 1]).astype(dtype)
    write_record(array_record([2, 2], target=Classes(labels)), path)
    assert_same(read_record(path).target.labels, labels)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())
leaves = scalars | st.sampled_from(
    [
        np.array(1.5),
        np.zeros((0, 3), np.int32),
        np.arange(12.0).reshape(3, 4).T[::2],
        np.array([[np.nan, np.inf]], np.float32),
        np.array([["a", "été"]]),
        np.array(["a", "b"], object),
        trace(tanh),
        "object",
    ]
)
details = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner),
    max_leaves=12,
)


def holding(value):
    return DropInDetails({"value": value}, {})


@pytest.mark.slow
@settings(seeded, max_examples=60)
@given(details)
def test_details_come_back_equal(saved, value):
    path = saved.with_name("details")
    write_record(dataclasses.replace(array_record([1, 1]), details=holding(value)), path)
    assert_same(read_record(path).details.parameters["value"], value)


def test_what_a_file_cannot_hold_is_named_and_nothing_is_written(path):
    record = dataclasses.replace(RECORD, details=holding(print))
    with pytest.raises(InputError, match=r"details\.parameters\.value"):
        write_record(record, path)
    assert not path.exists()


@seeded
@given(st.data())
def test_a_file_with_bytes_changed_or_cut_is_the_same_model_or_refused(saved, data):
    content, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    start = data.draw(st.integers(0, 8) | st.integers(0, len(content)))
    length = data.draw(st.sampled_from([0, 1, 1, 1, 4, len(content)]))
    new = st.binary(min_size=1, max_size=1) | st.sampled_from([b"", b"0", b"9", b" ", bytes(4)])
    content[start : start + length] = data.draw(new)
    path.write_bytes(content)
    try:
        record = read_record(path)
    except ModelFileError:
        return
    assert_same(record, RECORD)


def test_any_field_changed_under_a_right_checksum_is_refused_or_can_be_computed(saved):
    choose = random.Random(0).choice
    values = [None, True, -1, 0, 1, 2, 0.5, 10**30, "", [], [1], {}, {"float": "nan"}]

    def change(document, tensors):
        fields = choose([fields for _, fields in document["objects"] if fields])
        references = [{"object": 0}, {"object": -1}, {"tensor": choose(sorted(tensors))}]
        fields[choose(list(fields))] = choose(values + references)

    for _ in range(120):
        with suppress(ModelFileError):
            record = read_record(rewritten(saved, change))
            if record.schema == RECORD.schema:
                assert len(reference(record, table_rows(RECORD))) == 60


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("members.0.network.parameters.scale", lambda a: a * np.inf, "scale .* not finite"),
        ("members.0.network.parameters.scale", lambda a: a[1:], "scale has shape"),
        ("members.0.network.parameters.scale", lambda a: a.astype(np.int32), "float32"),
        ("features", lambda a: np.append(a[:-1], np.nan), "not finite"),
        ("features", lambda a: a[:-1], "does not fit column 2"),
    ],
)
def test_unusable_tensors_are_refused(saved, name, change, message):
    path = rewritten(saved, lambda _, tensors: tensors.update({name: change(tensors[name])}))
    with pytest.raises(ModelFileError, match=message):
        read_record(path)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (["Popen", {"args": "true"}], "'Popen', which this release does not know. Upgrade"),
        (["Classes", {"labels": {"array": ["<U500000000", [1], ["a"]]}}], "too large"),
        (["Cross", {"values": {"sparse": [10**12, 0, *[{"part": [0, 1]}] * 2]}}], "too large"),
        (["Formula", {"n_inputs": 10**18, "steps": [], "outputs": []}], "too many inputs"),
        (["Classes", {"labels": {"times": ["<f8", [1]]}}], "unknown kind of 'times'"),
        (["Classes", {"labels": {"array": ["V8", [1], ["a"]]}}], "unknown kind of 'array'"),
    ],
)
def test_foreign_classes_and_huge_sizes_are_refused(saved, entry, message):
    with pytest.raises(ModelFileError, match=message):
        read_record(rewritten(saved, lambda document, _: document["objects"].append(entry)))


def test_a_formula_with_two_results_is_refused(saved):
    def change(document, _):
        next(fields for name, fields in document["objects"] if name == "Formula")["outputs"] *= 2

    with pytest.raises(ModelFileError, match="one value to one"):
        read_record(rewritten(saved, change))


INTERVALS = Intervals(
    (ErrorProfile(np.arange(3.0), np.ones(3), np.arange(5.0)),),
    (random_network([15, 3]),),
    np.zeros(1),
    np.ones(1),
    np.zeros((5, 1)),
)


@pytest.mark.parametrize(
    "change",
    [
        {"profiles": ()},
        {"profiles": (ErrorProfile(np.arange(3.0), np.ones(2), np.ones(5)),)},
        {"profiles": (ErrorProfile(np.arange(3.0), np.ones(3), np.ones(0)),)},
        {"profiles": (ErrorProfile(np.arange(3.0), np.ones(3), np.full(5, np.inf)),)},
        {"networks": (random_network([14, 3]),)},
        {"networks": (random_network([15, 2]),)},
        {"centres": None},
        {"remainder": Remainder(Trend((), ()), np.zeros(1), np.ones(1))},
        {"spreads": np.zeros(1)},
        {"gap_errors": np.zeros((6, 1))},
        {"gap_errors": np.full((5, 1), np.nan)},
    ],
)
def test_unusable_intervals_are_refused(change):
    def check(intervals):
        details = TabularDetails(Validation("rmse", 1.0, 2.0, "", 10), intervals)
        record = table_record(target=quantities(1))
        model_file.check_record(dataclasses.replace(record, details=details))

    check(INTERVALS)
    with pytest.raises(ValueError, match=r"intervals do not fit|not finite"):
        check(dataclasses.replace(INTERVALS, **change))


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("Cross", {"multipliers": [1, 120]}, "multiplier below"),
        ("Cross", {"multipliers": [1, -1]}, "multiplier below"),
        ("Cross", {"columns": [2, 0]}, "does not fit column 0"),
        ("Pair", {"columns": [0, 2]}, "does not fit column 2"),
        ("Pair", {"fill": {"float": "inf"}}, "Pair.fill .* not finite"),
    ],
)
def test_unusable_interactions_are_refused(saved, name, fields, message):
    def change(document, _):
        next(own for each, own in document["objects"] if each == name).update(fields)

    with pytest.raises(ModelFileError, match=message):
        read_record(rewritten(saved, change))


def test_a_cut_file_is_called_one(saved, path):
    path.write_bytes(saved.read_bytes()[:-1])
    with pytest.raises(ModelFileError, match="cut short"):
        read_record(path)


def test_a_later_format_asks_for_an_upgrade(saved):
    with pytest.raises(ModelFileError, match=r"version 99 .* Upgrade"):
        read_record(rewritten(saved, lambda document, _: document.update(version=99)))


@pytest.mark.parametrize("limit", ["MAX_MODEL_FILE_BYTES", "MAX_COLUMNS", "MAX_CLASSES"])
def test_limits_hold_for_reading_and_writing(saved, path, monkeypatch, limit):
    monkeypatch.setattr(model_file, limit, 2)
    with pytest.raises(ModelFileError, match="the limit is 2"):
        read_record(saved)
    with pytest.raises(InputError, match="the limit is 2"):
        write_record(RECORD, path)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: None,
        lambda path: path.mkdir(),
        lambda path: path.touch(),
        lambda path: path.write_text("a,b\n1,2\n"),
        lambda path: path.write_bytes(pickle.dumps(RECORD)),
        lambda path: save_file({"weights": np.ones(3)}, path),
    ],
    ids=["absent", "folder", "empty", "table", "pickle", "other safetensors"],
)
def test_what_is_not_a_model_is_refused_by_name(path, make):
    make(path)
    with pytest.raises(ModelFileError, match=path.name):
        read_record(path)


@pytest.mark.parametrize(
    ("details", "message"),
    [
        (TabularDetails(Validation("rmse", 1.0, 2.0, "", -1)), "Validation.rows is negative"),
        (NetworkDetails(optimizer=OptimizerState("sgd", 1, 1, step=-1)), "step is negative"),
        (NetworkDetails(optimizer=OptimizerState("sgd", 1, 1, moments=({}, {}))), "not 2"),
        (DropInDetails({}, {}, OptimizerState("adam", 1, 1, moments=({},))), "not 1"),
        (DropInDetails({}, {}, OptimizerState("other", 1, 1)), "other.* unknown"),
        (NetworkDetails(optimizer=OptimizerState("sgd", 1, 1, moments=({},))), "moments do not"),
        (NetworkDetails(input_scaling=Scaling(np.zeros(14), np.zeros(14))), "scaling"),
    ],
)
def test_impossible_counts_are_refused(saved, details, message):
    def change(document, tensors):
        document["objects"], own = encode(dataclasses.replace(RECORD, details=details))
        tensors.clear()
        tensors.update(own)

    with pytest.raises(ModelFileError, match=message):
        read_record(rewritten(saved, change))
