"""Test loss under monotone constraints, beside CatBoost, LightGBM and our own free model.

Models train on folds 1-4 and are tested on fold 0. Each peer's loss is the lower of those with its
default settings and with early stopping on a fifth of the training rows. For two classes, a
direction is that of the second class's probability.
"""

import copy
import time
import warnings
from typing import Annotated

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.accuracy.accuracy import prepare
from benchmarks.options import TableFolder, TableNames
from benchmarks.table_folder import read, read_index

# For each table, the columns that the target should rise with, and those that it should fall with.
CONSTRAINTS = {
    "adult": ("education_num hours_per_week", ""),
    "card_default": ("PAY_0", "LIMIT_BAL PAY_AMT1 PAY_AMT2"),
    "credit": ("Income Seniority Assets", "Amount Expenses"),
    "credit_g": ("", "duration credit_amount installment_commitment"),
    "heloc": ("ExternalRiskEstimate AverageMInFile", "NumInqLast6M NetFractionRevolvingBurden"),
    "pima": ("plas mass pedi", ""),
    "california": ("median_income", ""),
    "concrete": ("cement age", "water"),
    "fiat_500": ("engine_power", "km age_in_days"),
    "king_county": ("sqft_living grade view condition", ""),
    "melbourne": ("Rooms Landsize BuildingArea", "Distance"),
    "miami_housing": ("TOT_LVG_AREA LND_SQFOOT structure_quality", ""),
}
SWEPT_ROWS, SWEEP_POINTS = 100, 300


def predicted(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)


def largest_violation(model, X, directions):
    """Return the largest step the wrong way, as a share of the predictions' spread."""
    rows, found = X[:SWEPT_ROWS].loc[X.index[:SWEPT_ROWS].repeat(SWEEP_POINTS)], 0
    for name, direction in directions.items():
        values = X[name].quantile(np.linspace(0, 1, SWEEP_POINTS - 2)).to_numpy()
        reach = 10 * np.ptp(values)
        values = np.r_[values[0] - reach, values, values[-1] + reach]
        curves = predicted(model, rows.assign(**{name: np.resize(values, len(rows))}))
        found = max(found, (-direction * np.diff(curves.reshape(-1, SWEEP_POINTS))).max())
    return found / predicted(model, X).std()


def peer_predictions(name, X, y, training, regression, directions):
    """Yield the test rows' predictions with default settings, and with early stopping."""
    import lightgbm

    model, X = prepare("catboost", X, training, regression, 0, {})
    signs = [directions.get(column, 0) for column in X]
    stop = {"early_stopping_rounds": 100}
    if name == "lightgbm":
        X = X.astype(dict.fromkeys(model.get_params()["cat_features"], "category"))
        kind = lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier
        model = kind(n_jobs=1, verbose=-1, monotone_constraints_method="intermediate")
        stop |= {"n_estimators": 3000, "learning_rate": 0.03}
    model.set_params(monotone_constraints=signs)
    yield predicted(copy.deepcopy(model).fit(X[training], y[training]), X[~training])
    held = training & (np.random.default_rng(0).random(len(X)) < 0.2)
    model.set_params(**stop)
    model.fit(X[training & ~held], y[training & ~held], eval_set=[(X[held], y[held])])
    yield predicted(model, X[~training])


def measure(folder, table, effort, peers, tuning):
    X, y, training = read(folder, table, tuning)
    rising, falling = (names.split() for names in CONSTRAINTS[table["name"]])
    directions = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    regression, row = table["task"] == "regression", {}
    loss = root_mean_squared_error if regression else log_loss
    for name, given in ("free", None), ("monotone", directions):
        model, _ = prepare(effort, X, training, regression, 0, {"monotonic_cst": given})
        started = time.process_time()
        model.fit(X[training], y[training])
        row[f"{name} s"] = time.process_time() - started
        row[name] = loss(y[~training], predicted(model, X[~training]))
    row["claimed"] = model.validation_["score"]
    row["violation"] = largest_violation(model, X[~training], directions)
    for name in peers:
        found = peer_predictions(name, X, y, training, regression, directions)
        row[name] = min(loss(y[~training], each) for each in found)
    return row


def main(
    folder: TableFolder,
    *,
    tables: TableNames = (),
    effort: str = "default",
    no_peers: bool = False,
    tuning: Annotated[bool, "train on folds 2-4, test on fold 1"] = False,
):
    warnings.simplefilter("ignore")
    peers = [] if no_peers else ["catboost", "lightgbm"]
    rows = {
        table["name"]: measure(folder, table, effort, peers, tuning)
        for table in read_index(folder, tables or CONSTRAINTS)
    }
    found = pd.DataFrame(rows).T
    print(found.to_string(float_format="{:.4g}".format))
    for other in "free", "claimed", *peers:
        ratios = found["monotone"] / found[other]
        print(
            f"Loss over {other}: {gmean(ratios):.3f}, lower on {sum(ratios < 1)} of {len(ratios)}"
        )
    print(f"Time over the free model's: {gmean(found['monotone s'] / found['free s']):.2f}")
    print(f"Largest violation: {found['violation'].max():.1e} of the predictions' spread")
