"""Use every dependency once. CI runs this on the lowest versions that pyproject.toml allows.

Usage: python .ci/smoke.py FOLDER
"""

import subprocess
import sys
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import onnxruntime
import polars as pl
from distributed import Client

import densekit as dk

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)


def command(line: str) -> None:
    subprocess.run([sys.executable, "-m", "densekit", *line.split()], cwd=folder, check=True)


random = np.random.default_rng(0)
size, town = random.uniform(20, 200, 400), random.choice(["München", "<r>a & b</r>"], 400)
price = 3 * size + 50 * (town == "München")
table = pl.DataFrame({"size": size, "town": town, "price": price})
(folder / "flats.csv").write_bytes(table.write_csv().encode("cp1252"))

command("fit --help")
command("fit flats.csv --target price --out model.safetensors --effort fast --report report.html")
command("inspect model.safetensors")
command("predict model.safetensors flats.csv --keep town --out predictions.xlsx")
command("approximate sin(x) --domain 0:3 --tol 1e-3 --out sine.onnx --plot sine.png")

predictions = dk.read_table(folder / "predictions.xlsx")
assert predictions["town"].to_list() == town.tolist()
assert np.corrcoef(predictions["prediction"], price)[0, 1] > 0.99

model = dk.load(folder / "model.safetensors")
expected = predictions["prediction"].to_numpy()
np.testing.assert_allclose(model.predict(table.to_pandas()), expected, rtol=1e-4)
np.testing.assert_allclose(model.predict(table.to_arrow()), expected, rtol=1e-4)
with Client(processes=False, dashboard_address=None):
    parts = dd.from_pandas(table.to_pandas(), npartitions=2)
    np.testing.assert_allclose(dk.dask.predict(model, parts).compute(), expected, rtol=1e-4)

session = onnxruntime.InferenceSession(folder / "sine.onnx")
[given] = session.get_inputs()
x = np.array([[1.0]], dtype=np.float32 if given.type == "tensor(float)" else np.float64)
np.testing.assert_allclose(session.run(None, {given.name: x})[0].ravel(), np.sin(1.0), atol=2e-3)

X = random.normal(size=(200, 3))
for solver in "adam", "lbfgs":
    drop_in = dk.MLPRegressor(solver=solver, max_iter=2000, random_state=0).fit(X, X[:, 0])
    assert drop_in.score(X, X[:, 0]) > 0.9
