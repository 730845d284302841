"""Run densekit's main job on the diabetes table that scikit-learn bundles.

Usage: python examples/demo.py FOLDER
The table is from Efron, Hastie, Johnstone and Tibshirani (2004), "Least Angle Regression".
"""

import subprocess
import sys
from pathlib import Path

import polars as pl
from sklearn.datasets import load_diabetes

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
bundled = load_diabetes(scaled=False)
table = pl.DataFrame(bundled.data, bundled.feature_names).with_columns(progression=bundled.target)
table[:350].write_csv(folder / "patients.csv")
table[350:].write_csv(folder / "new.csv")

for command in (
    "fit patients.csv --target progression --out model.safetensors --seed 0",
    "evaluate model.safetensors new.csv",
    "predict model.safetensors new.csv --out predictions.csv --interval 0.9",
):
    print(f"\n$ densekit {command}", flush=True)
    subprocess.run([sys.executable, "-m", "densekit", *command.split()], cwd=folder, check=True)
print(pl.read_csv(folder / "predictions.csv").head())
