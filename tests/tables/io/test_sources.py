import gzip

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from saved_tables import FILES, SHEETS, as_csv, cells, orders, quick

from densekit.errors import InputError
from densekit.tables import infer_schema, read_columns
from densekit.tables.io.files import ReadOptions, load_table
from densekit.tables.io.formats import delimited
from densekit.tables.io.memory import Budget
from densekit.tables.io.sources import Files, open_source
from densekit.tables.table import joined

ORDERS = orders(700)
SAVED = {name: lambda f, rows=rows: as_csv(rows(f)) for name, rows in SHEETS.items()} | FILES
WHOLE = ("JSON list", "typed workbook")


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(delimited, "SMALL_BYTES", 3_000)


def read(name, size=1):
    return list(Files.of(str(name), ReadOptions(), ()).chunks(size))


@pytest.mark.slow
@pytest.mark.parametrize("name", quick(SAVED, 9))
def test_a_file_in_chunks_has_the_rows_of_the_whole(name, tmp_path):
    (path := tmp_path / "orders.csv").write_bytes(SAVED[name](ORDERS))
    whole, parts = load_table(path, ReadOptions()), read(path)
    assert len(parts) > 1 or name in WHOLE
    assert tuple(dict.fromkeys(note for part in parts for note in part.notes)) == whole.notes
    np.testing.assert_array_equal(np.concatenate([part.rows for part in parts]), whole.rows)
    schema = infer_schema(whole)
    found = zip(*(read_columns(part, schema).values for part in parts), strict=True)
    for own, expected in zip(found, read_columns(whole, schema).values, strict=True):
        if expected is not None:
            np.testing.assert_array_equal(np.concatenate(own), expected)


@pytest.mark.parametrize("suffix", ["csv", "excel", "parquet", "ndjson"])
def test_only_csv_and_workbooks_have_text_to_interpret(suffix, tmp_path):
    getattr(ORDERS, f"write_{suffix}")(path := tmp_path / "orders.xlsx")
    parts = read(path)
    tables = [*parts, joined(parts, "").take(np.arange(3)), load_table(path, ReadOptions())]
    assert {table.typed for table in tables} == {suffix in ("parquet", "ndjson")}


def test_no_cell_with_line_breaks_is_cut_in_two(tmp_path):
    frame = pl.DataFrame({"n": range(900), "text": [f'a\n"{n}",\n\nb' for n in range(900)]})
    frame[300, "text"] = '5" disk'
    text = as_csv(cells(frame)).replace(b'"5"" disk"', b'5" disk')
    (path := tmp_path / "notes.csv.gz").write_bytes(gzip.compress(text))
    parts = read(path)
    assert len(parts) > 3
    assert joined(parts, "").frame["text"].equals(frame["text"])


def test_the_end_of_a_chunk_is_not_taken_for_a_footer(tmp_path):
    frame = pl.DataFrame({"kind": ["Source", "Average"] * 900, "n": [None, 1] * 900, "m": None})
    frame.write_csv(tmp_path / "kinds.csv")
    parts = read(tmp_path / "kinds.csv")
    assert sum(map(len, parts)) == len(load_table(tmp_path / "kinds.csv", ReadOptions()))


def test_a_late_mistake_has_its_row_in_the_whole_file(tmp_path):
    rows = cells(ORDERS)
    rows[640].append("one too many")
    (tmp_path / "orders.csv").write_bytes(as_csv(rows))
    with pytest.raises(InputError, match=r"orders\.csv, row 641: there are 10 cells"):
        read(tmp_path / "orders.csv")


def test_a_key_may_first_appear_on_the_last_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"a": 1}\n' * 2_000 + '{"a": 2, "b": 3}\n')
    frame = joined(read(tmp_path / "a.jsonl"), "").frame
    assert (frame.shape, frame["b"].sum()) == ((2_001, 2), 3)


def test_a_folder_is_read_in_natural_order_with_the_columns_that_its_paths_hold(tmp_path):
    for year, part in (2024, 10), (2024, 2), (2025, 1):
        (folder := tmp_path / f"year={year}").mkdir(exist_ok=True)
        pl.DataFrame({"n": [part] * 300}).write_parquet(folder / f"part-{part}.parquet")
    for name in "_SUCCESS", ".hidden.csv", "README.md":
        (tmp_path / name).write_text("not a table")
    expected = pl.DataFrame({"n": [2, 10, 1], "year": ["2024", "2024", "2025"]})
    for name in tmp_path, tmp_path / "*" / "*.parquet", tmp_path / "year=*":
        frame = joined(read(name), "").frame
        assert_frame_equal(frame.unique(maintain_order=True), expected)
        assert frame.height == 900


def test_files_may_differ_in_order_case_and_type_but_not_in_columns(tmp_path):
    pl.DataFrame({"a": [1, 2], "b": ["x", "y"]}).write_parquet(tmp_path / "1.parquet")
    pl.DataFrame({"B": [7, 8], "a": [0.5, None]}).write_parquet(tmp_path / "2.parquet")
    expected = pl.DataFrame({"a": [1.0, 2.0, 0.5, None], "b": ["x", "y", "7", "8"]})
    budget = Budget.of("1GB")
    assert_frame_equal(Files.of(str(tmp_path), ReadOptions(), ()).whole(budget).frame, expected)
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "3.parquet")
    with pytest.raises(InputError, match=r'3\.parquet: it lacks "b"'):
        Files.of(str(tmp_path), ReadOptions(), ()).whole(budget)


def test_an_index_that_starts_afresh_in_each_file_is_ignored(tmp_path):
    for name in "a.csv", "b.csv":
        ORDERS[:150].to_pandas().to_csv(tmp_path / name)
    sample = joined(read(tmp_path), "").take(np.arange(0, 300, 7))
    assert infer_schema(sample).columns[0].note == "an identifier"


@pytest.mark.parametrize("name", ["0.parquet", "2.parquet"])
@pytest.mark.parametrize("content", [b"", b"rubbish", b"PAR1\x00\x01"])
def test_a_bad_file_among_good_ones_is_named(name, content, tmp_path):
    ORDERS.write_parquet(tmp_path / "1.parquet")
    ORDERS.clear().write_csv(tmp_path / "no-rows.csv")
    (tmp_path / "nothing.csv").touch()
    assert sum(map(len, read(tmp_path))) == ORDERS.height
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read(tmp_path)


def test_a_wrong_encoding_is_reported(tmp_path):
    (path := tmp_path / "orders.csv").write_bytes(as_csv(cells(ORDERS)))
    for encoding in "ascii", "nonsense":
        with pytest.raises(InputError, match="cannot be decoded"):
            list(Files.of(str(path), ReadOptions(encoding=encoding), ()).chunks(1))


@pytest.mark.parametrize("query", [lambda q: q, lambda q: q.filter(pl.col("n") % 3 > 0)])
def test_a_lazy_frame_comes_in_order(query, tmp_path):
    pl.DataFrame({"n": range(2_000)}).write_parquet(tmp_path / "a.parquet")
    lazy = query(pl.scan_parquet(tmp_path / "a.parquet").with_columns(m=pl.col("n") * 2))
    parts = list(open_source(lazy, ()).chunks(1))
    assert len(parts) > 3
    assert_frame_equal(joined(parts, "").frame, lazy.collect())


def test_a_glob_skips_the_lock_files_of_open_workbooks(tmp_path):
    ORDERS[:9].write_excel(tmp_path / "may.xlsx")
    (tmp_path / "~$may.xlsx").write_bytes(b"\x03Ann" + bytes(160))
    assert sum(map(len, read(tmp_path / "*.xlsx"))) == 9


def test_a_glob_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(InputError, match="found no files"):
        read(tmp_path / "*.csv")


def test_a_limit_is_read_with_its_unit():
    limits = ["1GB", "1.5 gib", "500M", 2e9, 10**9]
    assert [Budget.of(limit).limit for limit in limits] == [1e9, 1.5 * 2**30, 5e8, 2e9, 1e9]
    for limit in "lots", "2", -1, float("nan"), "1 GB!":
        with pytest.raises(InputError, match="with its unit"):
            Budget.of(limit)
