"""Properties of random tables. DENSEKIT_FUZZ sets how many are drawn, for a longer search."""

import os

import numpy as np
import pytest
from saved_tables import as_csv, as_workbook, quick

from densekit.tables.io.files import ReadOptions, load_table, read_chunks
from densekit.tables.io.formats import delimited
from densekit.tables.io.layout import non_data_rows

SEEDS = range(int(os.environ.get("DENSEKIT_FUZZ", 40)))
LABELS = [
    *("Total", "total", "Sum", "Subtotal", "Grand Total", "Total knee replacement", "Gesamt"),
    *("Average", "Mean", "Max", "Count", "Source", "Note: see below", "# 4", "# note", "* new"),
    *("Exported:", "(3 rows)", "// x", "kg", "%", "(D)", "**", "x", "name", "kind", "Response"),
    *("Shell", "York", "New York, NY", '5" disk', "two\nlines", "n/a", ""),
]


def random_table(random, n_rows):
    """A header and rows of data with misleading labels. Each row has a number somewhere."""
    makers = [
        lambda: random.integers(0, 2, n_rows),
        lambda: random.integers(0, 50, n_rows),
        lambda: random.lognormal(3, 2, n_rows).round(2),
        lambda: np.full(n_rows, 2024),
        lambda: np.datetime64("2024-01-01") + random.integers(0, 300, n_rows),
    ]
    values = np.array(
        [makers[n]().astype(str) for n in random.integers(0, 5, random.integers(1, 4))]
    )
    gaps = random.random(values.shape) < random.choice([0, 0.3])
    gaps[random.integers(0, len(values), n_rows), np.arange(n_rows)] = False
    columns = [
        [f"amount {n}", *np.where(gaps[n], "", v)] for n, v in zip(range(3), values, strict=False)
    ]
    for name in ["name", "kind"][: random.integers(1, 3)]:
        labels = random.choice(LABELS, random.integers(2, 12))
        place = 0 if random.random() < 0.7 else len(columns)
        columns.insert(place, [name, *random.choice(labels, n_rows)])
    return [list(map(str, row)) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize("seed", quick(SEEDS, 3))
def test_no_row_of_data_is_lost_whatever_its_labels(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = random_table(random, random.choice([6, 12, 40, 200]))
    path = tmp_path / "table"
    path.write_bytes(as_csv(rows) if seed % 5 else as_workbook(s=rows))
    table = load_table(path, ReadOptions())
    assert table.names == rows[0]
    assert table.rows.tolist() == list(range(2, len(rows) + 1))


@pytest.mark.parametrize("seed", quick(SEEDS[: len(SEEDS) // 4], 10))
def test_the_rows_and_notices_do_not_depend_on_the_chunks(tmp_path, monkeypatch, seed):
    random = np.random.default_rng(seed)
    header, *data = random_table(random, 900)
    amounts = random.integers(1, 999, len(data)).tolist()
    rows, start = [[*header, "sales", ""]], 0
    step, blanks = random.choice([70, 400, 900]), [[""] * len(rows[0])]
    for end in [*range(step, len(data), step), len(data)]:
        rows += [[*data[n], amounts[n], "see me" * (n == 800)] for n in range(start, end)]
        total = ["Area total", *[""] * (len(header) - 1), sum(amounts[start:end]), ""]
        extras = [[total], [rows[0]], [["# a comment"]], blanks * 300, []]
        rows, start = rows + extras[seed % 5], end
    rows += [[], ["Checked by the office"]] * (seed % 2) + blanks * random.choice([0, 500])
    (path := tmp_path / "table.csv").write_bytes(as_csv(rows, newline=["\n", "\r\n"][seed % 2]))

    def read(size):
        chunks = list(read_chunks(path, ReadOptions(), lambda _: False, size))
        numbers = [number for chunk in chunks for number in chunk.rows]
        return chunks[-1].names, numbers, [note for chunk in chunks for note in chunk.notes]

    monkeypatch.setattr(non_data_rows, "ROWS_SEARCHED", 10**4 if seed % 3 else 200)
    whole = read(None)
    monkeypatch.setattr(delimited, "SMALL_BYTES", 1500)  # polars now splits the file.
    for size in None, 1, int(random.integers(10_000, 60_000)):
        assert read(size) == whole
