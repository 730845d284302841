"""Warnings of drift on real tables: none on a test fold, and one for each change of unit."""

import warnings

import numpy as np

from benchmarks.accuracy.accuracy import prepare
from benchmarks.options import TableFolder, TableNames
from benchmarks.table_folder import read, read_index

FACTORS = 0.01, 100


def warns_of(model, X, phrase):
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        model.predict(X)
    return any(phrase in str(each.message) for each in given)


def main(folder: TableFolder, *, tables: TableNames = ()):
    """Each column of numbers that varies in the test fold is changed a hundredfold, both ways."""
    false_alarms, found, largest = [], {}, []
    warnings.simplefilter("ignore")
    for table in read_index(folder, tables):
        X, y, training = read(folder, table)
        model, _ = prepare("fast", X, training, table["task"] == "regression", 0, {})
        model, test = model.fit(X[training], y[training]), X[~training]
        false_alarms += [table["name"]] * warns_of(model, test, "has shifted")
        largest.append(max(model.drift(test).values()))
        numbers = [column.name for column in model.record_.columns if column.kind == "number"]
        for name in test[numbers].select_dtypes("number"):
            for factor in FACTORS if test[name].nunique() > 1 else ():
                changed = test.assign(**{name: test[name] * factor})
                found[table["name"], name, factor] = warns_of(model, changed, f'"{name}" has ')
    print("Missed:", *(case for case, is_found in found.items() if not is_found), sep="\n  ")
    print(f"False alarms: {len(false_alarms)} of {len(largest)} tables", *false_alarms)
    print(f"Changes of unit found: {sum(found.values())} of {len(found)}")
    print(f"A test fold's largest index: median {np.median(largest):.3f}, most {max(largest):.3f}")
