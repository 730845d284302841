import json
import multiprocessing
import pickle
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from exported import Compiled, relative_error, run_onnx
from quick_fits import QUICK, classifier, regressor
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.pipeline import make_pipeline
from texts import GOOD, job_titles, reviews

import densekit as dk
from densekit.cli import main
from densekit.errors import InputError


def table(n_rows, seed):
    frame, mood = reviews(n_rows, seed)
    frame["title"], grade = job_titles(n_rows, seed + 100)
    frame.loc[::50, "review"] = None
    mood[::50] = 0
    return frame, 2 * mood + grade + frame["size"].to_numpy()


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def model():
    return regressor().fit(*table(500, 0))


def test_text_is_learnt_beside_other_columns(model):
    X, y = table(300, 1)
    assert rmse(model, X, y) < 0.3 * y.std()
    lower, upper = model.predict_interval(X).T
    assert np.mean((lower <= y) & (y <= upper)) > 0.8


def test_an_unseen_title_is_known_by_its_words(model):
    row = {"review": "kalo superb", "size": 0.0}
    chief, junior = (
        model.predict(row | {"title": f"{r} zzyzx officer"}) for r in ("Chief", "Junior")
    )
    assert chief - junior > 1


def test_new_text_is_no_cause_for_a_notice_but_an_emptied_column_is(model):
    X = table(30, 1)[0].assign(size=0.0)
    assert model.notices(X.assign(title="never seen before")) == []
    [notice] = model.notices(X.assign(title=None))
    assert '"title" is empty in 30 rows' in notice


def test_every_door_gives_the_same_prediction(model, tmp_path):
    X, _ = table(300, 1)
    expected = model.predict(X)
    X.to_csv(tmp_path / "new.csv", index=False)
    dk.save(model, tmp_path / "model.safetensors")
    for found in (
        model.predict(pl.DataFrame(X.to_dict("list"), strict=False)),
        model.predict(tmp_path / "new.csv"),
        dk.load(tmp_path / "model.safetensors").predict(X),
        pickle.loads(pickle.dumps(model)).predict(X),
        np.concatenate([model.predict(row) for row in X.to_dict("records")]),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert GOOD[0].encode() not in (tmp_path / "model.safetensors").read_bytes()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forked_child_predicts(model):
    X, context = table(300, 1)[0], multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(model.predict(X)), daemon=True)
    child.start()
    np.testing.assert_allclose(results.get(timeout=120), model.predict(X), atol=1e-4)


def test_c_reproduces_any_text_in_nfkc(model, tmp_path):
    X, _ = table(60, 1)
    rng = np.random.default_rng(0)
    points = np.r_[1:0x2100, 0x3000:0x3050, 0xFDF0:0xFF70, 0x1F600:0x1F650]
    texts = ["".join(map(chr, rng.choice(points, 400))) for _ in range(30)] + ["Straße KIRIK İyi"]
    X.loc[10:40, "review"] = [unicodedata.normalize("NFKC", text) for text in texts]
    X.loc[1:4, "review"], X.loc[5:7, "title"] = ["", "N/A", "'", "Ab"], ["", "Chief new", None]
    dk.export(model, tmp_path / "model.c")
    cells = {name: [None if pd.isna(cell) else cell for cell in X[name]] for name in X}
    found, _ = Compiled(tmp_path / "model.c").predict(cells)
    assert relative_error(found[:, 0], model.predict(X)) < 1e-5


def test_onnx_refuses_text_and_names_the_remedy(model, tmp_path):
    with pytest.raises(InputError, match=r"review.*title.*ignore="):
        dk.export(model, tmp_path / "model.onnx")


def test_text_that_says_nothing_is_left_out_of_the_model(tmp_path):
    X, _ = reviews(300)
    model = regressor().fit(X, X["size"] + np.random.default_rng(1).normal(0, 0.3, 300))
    dk.export(model, tmp_path / "model.onnx")
    found = run_onnx(tmp_path / "model.onnx", {name: X[name].to_numpy() for name in X})
    assert relative_error(found["prediction"].ravel(), model.predict(X)) < 1e-4


@pytest.mark.filterwarnings("ignore:.*gives the target away")
def test_the_held_out_score_is_not_flattered_by_text():
    X, y = reviews(400)[0][["review"]], np.random.default_rng(1).normal(size=400)
    with pytest.warns(dk.DensekitWarning, match="no better than a constant"):
        model = dk.TabularRegressor(text="review", **QUICK).fit(pd.concat([X, X]), np.tile(y, 2))
    assert model.validation_["score"] > 0.97 * model.validation_["constant"]


def test_a_table_of_text_alone_with_validation_rows():
    (X, y), (new, truth) = reviews(300), reviews(200, 1)
    model = classifier().fit(X[["review"]], y, X_val=new, y_val=truth)
    assert model.score(*reviews(200, 2)) > 0.93


def test_a_streamed_fit_learns_text(tmp_path):
    X, y = table(1500, 0)
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    model = regressor()
    model.fit(tmp_path / "rows.csv", "y", checkpoint=tmp_path / "checkpoint")
    error = rmse(model, *table(300, 1))
    assert error < 0.3 * y.std()
    assert model.validation_["score"] > 0.6 * error


@pytest.mark.slow
def test_the_command_takes_text(tmp_path, capsys):
    X, mood = reviews(300)
    rows, out = tmp_path / "rows.csv", tmp_path / "model.safetensors"
    pd.DataFrame({"slug": X.review.str.replace(" ", "-"), "y": mood}).to_csv(rows, index=False)
    arguments = f"fit {rows} --target y --text slug --effort fast --json --out {out}".split()
    with pytest.raises(SystemExit) as ending:
        main([*arguments, "--report", str(tmp_path / "report.html")])
    assert not ending.value.code
    facts = json.loads(capsys.readouterr().out)
    assert facts["columns"][0]["kind"] == "text"
    assert facts["validation"]["score"] < 0.3 * facts["validation"]["constant"]
    assert dk.load(out).text == ["slug"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::densekit.DensekitWarning")
@pytest.mark.parametrize("vectoriser", [TfidfVectorizer(ngram_range=(1, 2)), HashingVectorizer()])
def test_a_pipeline_with_a_vectoriser(vectoriser, tmp_path):
    (X, y), (new, truth) = reviews(400), reviews(200, 1)
    pipeline = make_pipeline(vectoriser, classifier()).fit(X.review, y)
    assert pipeline.score(new.review, truth) > 0.85  # These drop emoji, which a sixth of rows need.
    matrix, model = pipeline[0].transform(new.review), pipeline[1]
    model.predict(matrix * 9)
    assert model.n_features_in_ == matrix.shape[1]
    dk.save(model, tmp_path / "model.safetensors")
    assert (tmp_path / "model.safetensors").stat().st_size < 10**6
    loaded, expected = dk.load(tmp_path / "model.safetensors"), model.predict_proba(matrix)
    np.testing.assert_allclose(loaded.predict_proba(matrix.tocoo()), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(matrix[:1].toarray()), expected[:1], atol=1e-5)


@pytest.mark.slow
def test_numbers_among_sparse_columns_keep_their_own_shape():
    rng = np.random.default_rng(0)
    year, shop = rng.uniform(1990, 2020, 1500), rng.integers(300, size=1500)
    X = sparse.hstack([sparse.eye_array(300, format="csr")[shop] * 50, year[:, None]], "csr")
    y = np.abs(year - 2005) / 4 + rng.normal(size=300)[shop]
    model = regressor().fit(X[:1200], y[:1200])
    assert rmse(model, X[1200:], y[1200:]) < 0.4 * y.std()
    assert model.predict_interval(X[:3]).shape == (3, 2)
    with pytest.raises(InputError, match="expecting 301 features"):
        model.predict(X[:, :300])
    with pytest.raises(InputError, match="Row 1, column 0: the value is infinite"):
        model.predict(sparse.coo_array(([np.inf], ([1], [0])), (2, 301)))
    with pytest.raises(InputError, match="ignore="):
        dk.TabularRegressor(ignore=0).fit(X, y)


def test_a_narrow_sparse_matrix_is_read_as_a_dense_one():
    X = sparse.random_array((100, 4), density=0.5, rng=np.random.default_rng(0))
    first, second = (regressor().fit(own, X.sum(axis=1)) for own in (X, X.toarray()))
    np.testing.assert_array_equal(first.predict(X.toarray()), second.predict(X))
