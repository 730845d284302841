import contextlib
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from saved_tables import FILES, SHEETS, as_csv, as_workbook, cells, orders
from sklearn import metrics

import densekit as dk
from densekit.cli import main
from densekit.tabular.finish.record import FitResult
from densekit.tabular.forecasting.forecast import ForecastFit
from densekit.tabular.in_memory import InMemoryFit
from densekit.training.driver import Ending

ORDERS = orders(60)
QUICK = ["--effort", "fast", "--jobs", "1"]


def run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ending,
    ):
        main([str(argument) for argument in arguments])
    out.seek(0)
    return SimpleNamespace(code=ending.value.code, out=out.read(), err=err.getvalue())


def predictions(*arguments):
    result = run("predict", *arguments)
    assert result.code == 0, result.err
    return pl.read_csv(result.out.encode())


def save(path, content):
    path.write_bytes(as_csv(cells(content)) if isinstance(content, pl.DataFrame) else content)
    return path


def fitted(folder, frame, target, *arguments):
    data, model = save(folder / "orders.csv", frame), folder / "model.safetensors"
    result = run("fit", data, "--target", target, "--out", model, *QUICK, *arguments)
    assert result.code == 0, result.err
    return SimpleNamespace(data=data, model=model, printed=result)


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("regression"), ORDERS, "Revenue")


@pytest.fixture(scope="module")
def classification(tmp_path_factory):
    size = pl.when(pl.col("revenue") > 3500).then(pl.lit("=SUM(A1)")).otherwise(pl.lit("[b]low"))
    frame = ORDERS.with_columns(size=pl.when(pl.col("order_id") > 1002).then(size))
    return fitted(tmp_path_factory.mktemp("classification"), frame, "size", "--json")


@pytest.fixture
def fit_calls(monkeypatch, regression):
    """Stands in for training, to see what the command hands over."""
    calls, record = [], dk.load(regression.model).record_

    def run(self, resources):
        calls.append(self)
        return FitResult(record, Ending.INTERRUPTED if self.options.time_limit else Ending.FINISHED)

    for fit in InMemoryFit, ForecastFit:
        monkeypatch.setattr(fit, "run", run)
    return calls


def test_fit_prints_each_decision_and_a_score_beside_a_constant_guess(regression):
    lines = [" ".join(line.split()) for line in regression.printed.out.splitlines()]
    assert "order_id ignored an identifier" in lines
    assert 'zip category 3 values: "00100", "01234", "20095" (codes with leading zeros)' in lines
    assert any(line.startswith("Held-out RMSE") and "constant guess" in line for line in lines)
    validation = json.loads(run("inspect", regression.model, "--json").out)["validation"]
    assert validation["score"] < validation["constant"] / 2


def test_fit_as_json_counts_rows_without_a_target_and_points_out_a_giveaway(classification):
    facts = json.loads(classification.printed.out)
    assert (facts["task"], facts["rows"], facts["rows_without_target"]) == ("classification", 58, 2)
    assert facts["classes"] == ["=SUM(A1)", "[b]low"]
    assert 'Column "revenue" alone gives the target away' in classification.printed.err
    assert '"[b]low"' in run("inspect", classification.model).out


@pytest.mark.slow
def test_a_messy_workbook_trains_the_same_model_as_the_clean_file(regression, tmp_path):
    rows = [["Orders"], [], *SHEETS["euros"](ORDERS), SHEETS["totals"](ORDERS)[-1]]
    messy = fitted(tmp_path, as_workbook(s=rows), "revenue")
    assert "Left out row 64: totals." in messy.printed.err
    assert predictions(messy.model, regression.data).equals(
        predictions(regression.model, regression.data)
    )


def test_predictions_match_python_however_the_file_is_saved(regression, tmp_path):
    expected = dk.load(regression.model).predict(ORDERS)
    lost_zeros = ORDERS.with_columns(pl.col("zip").cast(int)).drop("revenue")[:, ::-1]
    for content in [lost_zeros, *(way(ORDERS) for way in FILES.values())]:
        found = predictions(regression.model, save(tmp_path / "new", content))
        np.testing.assert_array_equal(found["prediction"], expected)


def test_kept_columns_are_copied_as_written_and_oddities_are_reported(regression, tmp_path):
    ids = ["007", "1.50", "+49 170", "=1+1"]
    new = ORDERS[:4].with_columns(order_id=pl.Series(ids), city=pl.lit("Rome"), price=1e7)
    data, out = save(tmp_path / "new.csv", new), tmp_path / "out.csv"
    result = run("predict", regression.model, data, "--keep", "Order ID,zip", "--out", out)
    written = pd.read_csv(out, dtype=str)
    assert list(written) == ["order_id", "zip", "prediction"]
    assert written["order_id"].tolist() == [*ids[:3], "'=1+1"]
    assert '4 rows with a category unseen in training: "Rome"' in result.err
    assert '"price" has 4 rows far outside' in result.err


@pytest.mark.parametrize("name", ["o.csv", "o.tsv.gz", "o.parquet", "o.jsonl", "o.XLSX"])
def test_a_label_like_a_formula_stays_text_in_every_output(classification, tmp_path, name):
    out = tmp_path / name
    assert run("predict", classification.model, classification.data, "--out", out).code == 0
    written, model = dk.read_table(out), dk.load(classification.model)
    formula = "'=SUM(A1)" if "sv" in name else "=SUM(A1)"
    assert set(written["prediction"]) == {formula, "[b]low"}
    np.testing.assert_allclose(written["probability_[b]low"], model.predict_proba(ORDERS)[:, 1])


def test_intervals_as_json(regression):
    result = run("predict", regression.model, regression.data, "--interval", 0.9, "--json")
    rows = pl.DataFrame(json.loads(result.out)["predictions"])
    expected = dk.load(regression.model).predict_interval(ORDERS, 0.9)
    np.testing.assert_array_equal(rows.select("lower", "upper"), expected)


def test_evaluate_agrees_with_scikit_learn(regression, classification):
    def scores(case, name):
        result = run("evaluate", case.model, case.data, "--json")
        return json.loads(result.out)["targets"][name]

    y, found = ORDERS["revenue"], scores(regression, "revenue")
    r2 = metrics.r2_score(y, dk.load(regression.model).predict(ORDERS))
    assert found["model"]["r2"] == pytest.approx(r2)
    assert found["constant"]["rmse"] == pytest.approx(y.std(ddof=0))
    labelled = dk.read_table(classification.data).drop_nulls("size")
    shares = dk.load(classification.model).predict_proba(labelled)
    loss = metrics.log_loss(labelled["size"].to_list(), shares)
    assert scores(classification, "size")["model"]["log_loss"] == pytest.approx(loss)
    assert "constant guess" in run("evaluate", classification.model, classification.data).out


def test_a_network_takes_columns_by_position(tmp_path):
    model = tmp_path / "layer.safetensors"
    dk.save(dk.Dense.from_weights([[1.0, 0.0], [10.0, 1.0]], [0.5, 0.0]), model)
    data = save(tmp_path / "new.csv", b"id,a,b\nx,1,2\ny,3,4\n")
    assert predictions(model, data, "--keep", "id").rows() == [("x", 21.5, 2), ("y", 43.5, 4)]
    assert predictions(model, save(data, b"1,2\n")).rows() == [(21.5, 2)]
    assert "takes 2 columns by position" in run("predict", model, save(data, b"a\n1\n")).err
    assert 'row 3, column "b"' in run("predict", model, save(data, b"a,b\n1,2\n3,\n")).err
    assert "2 → 2" in run("inspect", model).out


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_drop_in_fitted_on_a_frame_takes_columns_by_name(tmp_path):
    X, y, path = ORDERS["price", "revenue"] / 1000, ORDERS["member"], tmp_path / "m.safetensors"
    model = dk.MLPClassifier((4,), max_iter=20, random_state=0).fit(X, y)
    dk.save(model, path)
    data = save(tmp_path / "new.csv", X[:, ::-1].with_columns(y))
    assert predictions(path, data)["prediction"].to_list() == model.predict(X).tolist()
    facts = json.loads(run("evaluate", path, data, "--target", "member", "--json").out)
    assert facts["targets"]["member"]["model"]["accuracy"] == model.score(X, y)


def test_weights_groups_and_times_reach_the_estimator(regression, fit_calls, tmp_path):
    roles = ["--weight", "order_id", "--group", "city", "--time", "day", "--ignore", "zip"]
    targets = ["--target", "revenue", "--target", "discount", "--seed", 7]
    assert run("fit", regression.data, *roles, *targets, "--out", tmp_path / "m").code == 0
    [call], used = fit_calls, ORDERS.drop_nulls("discount")
    problem = call.problem
    names = [column.name for column in problem.columns.schema.columns]
    assert names == ["day", "country", "zip", "price", "member"]
    assert problem.target.names == ("revenue", "discount")
    assert (call.options.ignore, call.options.random_state) == (["zip"], 7)
    assert problem.weights.tolist() == used["order_id"].to_list()
    assert problem.time.tolist() == used["day"].dt.epoch("s").to_list()
    assert len(set(zip(problem.groups, used["city"], strict=True))) == len(set(problem.groups)) == 4


@pytest.mark.slow
def test_fit_and_inspect_name_a_forecasts_keys_and_seasons_and_evaluate_gives_no_r2(tmp_path):
    month, store = (each.ravel() for each in np.indices((36, 3)))
    sold = 100 * (store + 1) + 20 * (month % 12 == 11) + np.random.default_rng(0).normal(size=108)
    frame = pl.DataFrame({"t": 202_001 + 100 * (month // 12) + month % 12, "store": store})
    own = fitted(tmp_path, frame.with_columns(sold=sold), "sold", "--time", "t", "--key", "store")
    words = (
        'Forecasts 3 series, told apart by "store", along "t" in steps of 1 month. Seasons: 1 year.'
    )
    for printed in own.printed.out, run("inspect", own.model).out:
        assert words in printed and "seasonal naive" in printed and "Steps ahead" in printed
    scores = run("evaluate", own.model, own.data).out
    assert "RMSE" in scores and "R²" not in scores


def test_an_interrupted_fit_saves_its_model_and_says_so(regression, fit_calls, tmp_path):
    out = tmp_path / "m.safetensors"
    result = run("fit", regression.data, "--target", "revenue", "--out", out, "--time-limit", 0.5)
    assert (result.code, "Interrupted. Saved" in result.out) == (130, True)
    assert isinstance(dk.load(out), dk.TabularRegressor)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit data.csv --target revenu --out old", 'no column "revenu" for --target. Did you mean'),
        ("fit data.csv --target day --out old", "dates cannot be a target"),
        ("fit data.csv --target city --task regression --out old", 'row 2, column "city"'),
        ("fit data.csv --target revenue --weight price --out old", "a weight of 0 or more"),
        ("fit data.csv --target revenue --ignore revenue --out old", "cannot be ignored"),
        ("fit data.csv --target revenue --out link.csv", "would overwrite data.csv"),
        ("fit data.csv --target revenue --out new --report new", "would overwrite new"),
        ("fit data.csv --target revenue --out nowhere/m", "no folder nowhere"),
        ("fit header.csv --target revenue --out old", "the table is empty"),
        ("fit gone.csv --target revenue --out old", "no such file"),
        ("fit odd.csv --target b --out old", 'row 4, column "a": "[red]\\x1b[2J" is not a number'),
        ("predict model odd.csv --out old", 'the model needs "day"'),
        ("predict model data.csv --out model", "would overwrite model"),
        ("predict model data.csv --out ./data.csv", "would overwrite data.csv"),
        ("predict model data.csv --out old.pdf", "cannot write .pdf"),
        ("predict model data.csv --interval 90 --out old", "between 0 and 1"),
        ("predict data.csv model --out old", "data.csv"),
        ("evaluate model odd.csv", 'no column "revenue"'),
        ("inspect old", "old"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(
    regression, tmp_path, monkeypatch, command, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.csv").symlink_to(save(tmp_path / "data.csv", ORDERS))
    save(tmp_path / "header.csv", ORDERS[:0])
    save(tmp_path / "odd.csv", b"a,b\n1,2\n2,3\n[red]\x1b[2J,4\n")
    save(tmp_path / "model", regression.model.read_bytes())
    save(tmp_path / "old", b"precious")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(*command.split())
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert result.err.startswith("Error: ")
    assert message in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def run_apart(*arguments, given=b""):
    """The output of a new process, and the packages that it loaded."""
    command = [sys.executable, "-X", "importtime", "-m", "densekit", *arguments]
    done = subprocess.run(command, input=given, capture_output=True, check=True)
    lines = done.stderr.decode().splitlines()
    return done.stdout.decode(), {line.split("|")[-1].strip().split(".")[0] for line in lines}


def test_help_loads_nothing_heavy():
    text, loaded = run_apart("--help")
    assert "predict" in text
    assert not loaded & {"llvmlite", "matplotlib", "polars", "sklearn"}


@pytest.mark.slow
def test_export_writes_what_python_does_and_loads_no_scikit_learn(regression, tmp_path):
    _, loaded = run_apart("export", regression.model, "--out", tmp_path / "model.c")
    assert "sklearn" not in loaded
    written = (tmp_path / "model.c").read_text()
    dk.export(dk.load(regression.model), tmp_path / "model.c")
    assert written == (tmp_path / "model.c").read_text()


@pytest.mark.slow
def test_predict_reads_standard_input_and_loads_no_scikit_learn(regression):
    text, loaded = run_apart("predict", regression.model, "-", given=FILES["gzip"](ORDERS))
    assert text.splitlines() == run("predict", regression.model, regression.data).out.splitlines()
    assert "polars" in loaded
    assert not loaded & {"matplotlib", "scipy", "sklearn"}
