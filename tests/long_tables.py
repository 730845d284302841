"""Tables that are split over files or partitions in the worst order: by their target."""

import numpy as np
import polars as pl


def houses(n_rows, seed=0):
    """The noise has a spread of 0.5, which is the least RMSE that a model can reach."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n_rows))
    street = rng.integers(60, size=n_rows)
    worth = np.random.default_rng(99).normal(size=60)[street]
    price = 2 * np.sin(a) + a * b + worth + rng.normal(0, 0.5, n_rows)
    columns = {"a": a, "b": b, "c": c, "street": [f"s{n}" for n in street], "price": price}
    return pl.DataFrame(columns).sort("price")


def with_grades(frame):
    grades = np.array(["cheap", "fair", "dear"])[np.digitize(frame["price"], [-1, 1])]
    return frame.drop("price").with_columns(grade=grades)


def write_parts(frame, folder, count=6, suffix=".parquet"):
    folder.mkdir(exist_ok=True)
    for number, part in enumerate(frame.iter_slices(-(-frame.height // count))):
        path = folder / f"part-{number}{suffix}"
        (part.write_parquet if suffix == ".parquet" else part.write_csv)(path)
    return folder


def rmse(model, frame):
    return float(np.sqrt(np.mean((model.predict(frame) - frame["price"].to_numpy()) ** 2)))
