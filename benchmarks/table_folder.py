"""Reads a folder of tables: index.json, and a Parquet file for each table with a `fold` column."""

import json

import pandas as pd


def read_index(folder, names=()):
    """Return the entries of the named tables, or of all."""
    tables = json.loads((folder / "index.json").read_text())
    return [table for table in tables if not names or table["name"] in names]


def read(folder, table, tuning=False):
    """Return X, y and which rows train. In tuning, fold 1 is the test and fold 0 is left out."""
    frame = pd.read_parquet(folder / f"{table['name']}.parquet")
    frame = frame[frame["fold"] >= tuning]
    training, y = frame.pop("fold") > tuning, frame.pop(table["target"])
    return frame, y.to_numpy(float if table["task"] == "regression" else None), training
