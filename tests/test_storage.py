"""Saving, loading and exporting fitted models of every kind."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from exported import Compiled, relative_error, run_onnx
from fitted_models import fitted, inputs, numbers_from
from sklearn.exceptions import NotFittedError

import densekit as dk
from densekit.engine.cpu.inference.bags import Projector
from densekit.errors import InputError, ModelFileError
from densekit.formats.model_file import write_record
from densekit.spec.details import DropInDetails, TabularDetails, Validation
from densekit.spec.features import Projected
from densekit.spec.schema import Note
from densekit.storage import KINDS

VERSION_1 = Path(__file__).parent / "saved_models" / "version-1"
VALIDATION = Validation("rmse", 1.0, 2.0, "somehow", 10)
every_kind = pytest.mark.parametrize("kind", KINDS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def exported_numbers(model, X, folder):
    """Yield what `numbers_from` gives, from ONNX Runtime and, if there is a compiler, from C."""
    if isinstance(X, pl.DataFrame):
        X = X.with_columns(pl.col(pl.Datetime).dt.epoch("s").cast(float), pl.col(bool).cast(str))
        X = {cells.name: cells.to_numpy() for cells in X}
    else:
        X = X.astype(model._to_record().members[0].network.dtype)
    outputs = run_onnx(dk.export(model, folder / "model.onnx")[0], X)
    numbers = outputs.get("probabilities", outputs["prediction"])
    yield numbers
    if not shutil.which("gcc"):
        pytest.skip("ONNX agreed, but checking the C export needs gcc.")
    yield Compiled(dk.export(model, folder / "model.c")[0]).predict(X)[0].reshape(numbers.shape)


def test_a_softmax_output_is_saved_and_exported(path, tmp_path):
    net = dk.MLP([3, 5, 5, 4], ["elu", "sine"], output_activation="softmax", random_state=0)
    X = np.random.default_rng(0).normal(size=(9, 3))
    dk.save(net.layers[-1], path)
    assert dk.load(path).activation == "softmax"
    dk.save(net, path)
    np.testing.assert_equal(dk.load(path)(X), net(X))
    np.testing.assert_allclose(net(X).sum(axis=1), 1)
    for found in exported_numbers(net, X, tmp_path):
        assert relative_error(found, net(X)) < 1e-5


@pytest.mark.slow
@every_kind
def test_a_loaded_model_predicts_the_same_and_saves_the_same_bytes(kind, path):
    model, X = fitted(kind), inputs(kind)
    dk.save(model, path)
    content, loaded = path.read_bytes(), dk.load(str(path))
    assert type(loaded) is type(model) and repr(loaded) == repr(model)
    np.testing.assert_array_equal(numbers_from(loaded, X), numbers_from(model, X), strict=True)
    dk.save(loaded, path)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    "file",
    sorted(VERSION_1.parent.glob("*/*.safetensors")),
    ids=lambda f: f"{f.parent.name}/{f.stem}",
)
def test_files_of_every_format_version_still_open_and_save_again(file, path):
    model, rows = dk.load(file), pl.read_parquet(file.with_suffix(".parquet"))
    X = rows.drop("expected")
    X = X if file.stem.startswith("Tabular") else X.to_numpy()
    assert type(model).__name__ == file.stem.partition("-")[0]
    dk.save(model, path)
    for each in model, dk.load(path):
        assert relative_error(numbers_from(each, X), rows["expected"].to_numpy()) < 1e-5


def test_a_version_1_model_keeps_its_intervals_score_and_options():
    model = dk.load(VERSION_1 / "TabularRegressor-default.safetensors")
    X = pl.read_parquet(VERSION_1 / "TabularRegressor-default.parquet")
    expected = pl.read_parquet(VERSION_1 / "TabularRegressor-default-intervals.parquet")
    assert relative_error(model.predict_interval(X, 0.8), expected.to_numpy()) < 1e-5
    assert (model.validation_["rows"], model.n_jobs) == (60, 1)


def test_a_version_1_drop_in_keeps_its_optimiser_and_goes_on_training():
    model, X = dk.load(VERSION_1 / "MLPRegressor.safetensors"), inputs("MLP")
    assert (len(model.loss_curve_), model._optimizer.state().step) == (5, 5)
    assert model.partial_fit(X, X @ [2, 1, -1])._optimizer.state().step == 6


def test_a_version_1_checkpoint_is_not_resumed(tmp_path):
    path = shutil.copy(VERSION_1 / "TabularClassifier-checkpoint.safetensors", tmp_path)
    rows = inputs("Tabular").lazy()
    with pytest.raises(InputError, match="by another release"):
        dk.TabularClassifier(effort="fast").fit(rows, "town", checkpoint=path, resume=True)


@every_kind
def test_exports_match_predict(kind, tmp_path):
    model, X = fitted(kind), inputs(kind, 70)
    for numbers in exported_numbers(model, X, tmp_path):
        assert relative_error(numbers, numbers_from(model, X)) < 1e-5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "options", "target"),
    [
        ("MLPRegressor", {"loss": "poisson"}, lambda X: np.floor(np.exp(X[:, :2]))),
        ("MLPClassifier", {}, lambda X: X[:, 0] > 0),
        ("MLPClassifier", {}, lambda X: (X > 0).astype(int)),
    ],
    ids=["two counts", "two classes", "several labels"],
)
def test_exports_of_drop_ins_keep_their_links_and_shapes(kind, options, target, tmp_path):
    X = inputs(kind)
    model = getattr(dk, kind)(max_iter=3, random_state=0, **options).fit(X, target(X))
    for numbers in exported_numbers(model, X, tmp_path):
        assert relative_error(numbers, numbers_from(model, X)) < 1e-5


def test_an_approximation_keeps_its_tolerance_after_export(tmp_path):
    def f(x):
        return 1e4 + np.sin(x)  # Here float32 steps are 1e-3 apart.

    X = np.linspace(0, 3, 3001)[:, None]
    for numbers in exported_numbers(dk.approximate(f, (0, 3), 1e-5).network, X, tmp_path):
        assert np.abs(numbers - f(X)).max() <= 1e-5


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("MLP", {"kind": "load"}),
        ("MLP", {"kind": "Dense"}),
        ("MLP", {"kind": "TabularRegressor"}),
        ("MLP", {"details": DropInDetails({}, {})}),
        ("MLPRegressor", {"kind": "MLPClassifier"}),
        ("MLPClassifier", {"details": None}),
        ("TabularRegressor", {"kind": "MLP"}),
        ("TabularRegressor", {"details": TabularDetails(VALIDATION, options={"unknown": 1})}),
    ],
    ids=str,
)
def test_a_record_that_does_not_suit_its_class_is_refused(kind, changes, path):
    write_record(replace(fitted(kind)._to_record(), **changes), path)
    with pytest.raises(ModelFileError, match=path.name):
        dk.load(path)


@pytest.mark.parametrize("function", [dk.save, dk.export])
def test_only_a_fitted_model_of_ours_is_written(function, tmp_path):
    with pytest.raises(InputError, match="model is a str"):
        function("model.onnx", fitted("MLP"))
    for model in (dk.MLPRegressor(), dk.TabularClassifier()):
        with pytest.raises(NotFittedError):
            function(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_loading_a_network_imports_nothing_heavy(path):
    dk.save(fitted("MLP"), path)
    script = "import sys, densekit; densekit.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, path], text=True).split()
    assert not {"sklearn", "polars", "onnx", "torch"}.intersection(modules)


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_file_keeps_its_own_reading_of_cells(version):
    file = VERSION_1.with_name(f"version-{version}") / "TabularClassifier.safetensors"
    columns = dk.load(file).record_.schema.columns
    assert not any(column.normalises for column in columns)
    numbers = [column for column in columns if column.kind == "number"]
    assert {column.percent_as_fraction for column in numbers} == {version == 1}
    assert all(isinstance(column.note, Note) for column in columns)


def test_a_version_2_model_keeps_its_own_hashing(path):
    dk.save(dk.load(VERSION_1.with_name("version-2") / "TabularClassifier-text.safetensors"), path)
    features = dk.load(path).record_.features
    projector = Projector(next(f.projection for f in features if isinstance(f, Projected)))
    sharp, plain = projector.of_texts(["Straße", "Strasse"])
    assert (sharp != plain).any()
