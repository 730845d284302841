import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

FORK = """
import os, signal, sys
def in_child(work):
    if not (child := os.fork()):
        signal.alarm(60)
        work()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""

PREDICT = """
import numpy as np, pandas as pd, polars as pl, densekit as dk
n = np.arange(600)
X = pd.DataFrame({
    "x": np.sin(n),
    "town": np.array(["Leeds", "York", "Hull"])[n % 3],
    "grade": pd.Categorical(n % 4),
    "price": [f"${7 * k:,}.50" for k in n],
    "day": pd.date_range("2024-01-01", periods=600).strftime("%d/%m/%Y"),
    "at": pd.date_range("2024-01-01", periods=600, freq="h", tz="Europe/Paris"),
})
model = dk.TabularRegressor(effort="fast", random_state=0).fit(X, X.x + n % 3)
expected, fit = model.predict(X), model.fit
X.to_csv("table.csv", index=False)
in_polars = pl.from_pandas(X.astype({"grade": int}))
inputs = [X, X[:1], X.to_numpy(), X.iloc[0].to_dict(), in_polars, in_polars[:1]]
inputs.append(in_polars.to_arrow())

def work():
    for new in inputs:
        found = model.predict(new)
        assert np.allclose(found, expected[: len(found)], atol=1e-5)
        print(len(found))
    for job, *given in ([model.predict, "table.csv"], [dk.read_table, "table.csv"], [fit, X, X.x]):
        try:
            job(*given)
        except dk.DensekitError as error:
            print("spawn" in str(error))

in_child(work)
"""

FIRST_USE_IN_THE_CHILD = """
import polars as pl
from densekit.tables.forks import polars_works
in_child(lambda: print(polars_works()))
pl.LazyFrame({"a": [1, 2]}).select(pl.col("a").sum()).collect()
in_child(lambda: print(polars_works()))
"""


def run(code, folder):
    command = [sys.executable, "-c", FORK + code]
    return subprocess.check_output(command, cwd=folder, text=True).split()


@pytest.mark.slow
def test_a_forked_child_predicts_from_memory_and_refuses_the_rest(tmp_path):
    assert run(PREDICT, tmp_path) == ["600", "1", "600", "1", "600", "1", "600", *["True"] * 3]


@pytest.mark.slow
def test_a_child_may_use_polars_only_if_its_parent_did_not(tmp_path):
    assert run(FIRST_USE_IN_THE_CHILD, tmp_path) == ["True", "False"]
