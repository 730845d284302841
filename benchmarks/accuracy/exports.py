"""How fast exported models answer, and how closely they match `predict` on real tables."""

import sys
import tempfile
import warnings
from functools import partial
from itertools import cycle, repeat
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import polars as pl

import densekit as dk
from benchmarks.options import TableFolder, TableNames
from benchmarks.shapes import SHAPES
from benchmarks.table_folder import read_index
from benchmarks.timing import seconds_per_call
from densekit.spec.schema import Kind
from densekit.tables import infer_schema

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from exported import Compiled, onnx_session, relative_error, run_onnx

NATIVE = ("-O3", "-march=native")
ROUNDS = 40


def peer_session(net):
    """Return skl2onnx's conversion of a scikit-learn network with the same weights."""
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPRegressor

    X, y = (np.ones((2, n), np.float32) for n in (net.n_inputs, net.n_outputs))
    with warnings.catch_warnings(action="ignore"):
        peer = MLPRegressor(hidden_layer_sizes=net.widths[:-1], max_iter=1).fit(X, y)
    peer.coefs_ = [layer.weights for layer in net.layers]
    peer.intercepts_ = [layer.bias for layer in net.layers]
    return onnx_session(to_onnx(peer, X).SerializeToString())


def speed(folder):
    """One thread. Every call is made from Python, so C's time includes that of ctypes."""
    print("shape     C µs  ONNX µs  skl2onnx µs  ONNX/C  skl2onnx/ONNX: 1 row  1,000 rows")
    for shape in SHAPES:
        net = dk.MLP(shape.sizes, random_state=0)
        X, _ = shape.data(1000)
        [path] = dk.export(net, folder / f"{shape.name}.onnx")
        sessions = {"onnx": onnx_session(path), "peer": peer_session(net)}
        one, bulk = (
            {name: partial(session.run, None, {"X": rows}) for name, session in sessions.items()}
            for rows in (X[:1], X)
        )
        model = Compiled(dk.export(net, folder / f"{shape.name}.c")[0], NATIVE)
        y = np.zeros(net.n_outputs, np.float32)
        predict, out = model.library[f"{model.prefix}_predict"], np.ctypeslib.as_ctypes(y)
        # The C code skips zeros, so a repeated row would flatter it.
        one["c"] = partial(next, map(predict, cycle(map(np.ctypeslib.as_ctypes, X)), repeat(out)))
        row = seconds_per_call(one, max(10, 10**7 // (shape.n_weights + 50_000)), ROUNDS)
        many = seconds_per_call(bulk, max(1, 10**5 // shape.n_weights), ROUNDS)
        predict(np.ctypeslib.as_ctypes(X[0]), out)
        assert relative_error(y, one["peer"]()[0].ravel()) < 1e-5
        print(
            f"{shape.name:8}{1e6 * row['c']:6.2f}{1e6 * row['onnx']:9.2f}{1e6 * row['peer']:13.2f}"
            f"{row['onnx'] / row['c']:8.1f}{row['peer'] / row['onnx']:22.2f}"
            f"{many['peer'] / many['onnx']:12.2f}",
            flush=True,
        )


def roughened(frame, training):
    """Add a column near 1e9 and gaps everywhere; outside training, also unseen categories."""
    rng = np.random.default_rng(0)
    frame = frame.with_columns(near_1e9=1e9 + rng.normal(size=len(frame)))
    for cells in frame.get_columns():
        cells = cells.cast(pl.Float64 if cells.dtype.is_numeric() else pl.String)
        if cells.dtype == pl.String and not training:
            cells = cells.set(pl.Series(rng.random(len(cells)) < 0.05), "never seen")
        frame = frame.with_columns(cells.set(pl.Series(rng.random(len(cells)) < 0.03), None))
    return frame


def as_inputs(frame, session):
    """Return the columns that an exported model takes."""
    inputs = {}
    for declared in session.get_inputs():
        cells = frame[declared.name]
        if declared.type == "tensor(string)":
            cells = cells.cast(pl.String).fill_null("")
        inputs[declared.name] = cells.to_numpy()
    return inputs


def tables(folder, source_folder, names, n_rows, effort):
    print("table          networks  ONNX error  C error  ONNX MB  C MB")
    for entry in read_index(source_folder, names):
        name = entry["name"]
        frame = pl.read_parquet(source_folder / f"{name}.parquet")
        dates = [c.name for c in infer_schema(frame).columns if c.kind is Kind.DATE]
        frame = frame.drop(dates).sample(fraction=1, shuffle=True, seed=0)
        train = frame.filter(pl.col("fold") != 0).head(n_rows)
        test = roughened(frame.filter(fold=0).head(300).drop("fold", entry["target"]), False)
        numeric = entry["task"] == "regression"
        kind = dk.TabularRegressor if numeric else dk.TabularClassifier
        model = kind(effort=effort, random_state=0)
        # ONNX cannot hash text, so every column of strings is a category.
        model.set_params(categorical=test.select(pl.col(pl.String)).columns)
        model.fit(roughened(train.drop("fold", entry["target"]), True), train[entry["target"]])
        expected = model.predict(test) if numeric else model.predict_proba(test)
        [graph], [source, _] = (
            dk.export(model, folder / f"{name}{end}") for end in (".onnx", ".c")
        )
        inputs = as_inputs(test, onnx_session(graph))
        from_onnx = run_onnx(graph, inputs)["prediction" if numeric else "probabilities"]
        from_c = Compiled(source, NATIVE).predict(inputs)[0].reshape(expected.shape)
        print(
            f"{name:15}{len(model.record_.members):8}"
            f"{relative_error(from_onnx, expected):12.1e}{relative_error(from_c, expected):9.1e}"
            f"{graph.stat().st_size / 1e6:9.1f}{source.stat().st_size / 1e6:6.1f}",
            flush=True,
        )


def main(
    job: Annotated[Literal["speed", "tables"], "the job; the second needs a folder"],
    folder: TableFolder | None = None,
    names: TableNames = (),
    *,
    rows: Annotated[int, "how many rows to train on"] = 400,
    effort: str = "default",
):
    with tempfile.TemporaryDirectory() as temporary:
        if job == "speed":
            speed(Path(temporary))
        elif folder:
            tables(Path(temporary), folder, names, rows, effort)
        else:
            sys.exit('Give a folder of tables after "tables".')
