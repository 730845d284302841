import polars as pl
import pytest
from saved_tables import as_csv, as_parquet, as_workbook

from densekit.errors import InputError
from densekit.tables.io.files import ReadOptions, read_chunks
from densekit.tables.io.formats import delimited
from densekit.tables.io.sources import Files


def test_the_separator_can_be_given(read):
    assert read("a^b\n1,5^x;y\n", separator="^").rows() == [(1.5, "x;y")]
    assert read("a b\n1 2\n", separator=" ").rows() == [(1, 2)]


@pytest.mark.parametrize("save", [as_csv, lambda rows: as_workbook(s=rows)])
def test_own_missing_values_are_empty_cells_in_any_row(read_aloud, save):
    rows = [["n.v.", "x", "y"], ["", "n.v.", "k"], ["a", 1, -999.0], ["k", 2, 5], ["", "n.v.", ""]]
    frame, said = read_aloud(save(rows), na_values=["n.v.", "k", -999])
    assert frame.columns == rows[0] and not said
    assert frame.rows() == [(None, None, None), ("a", 1, None), (None, 2, 5), (None, None, None)]


def test_typed_files_take_missing_values_and_skipped_rows(read):
    table = as_parquet(pl.DataFrame({"a": [1.5, -9, 3], "b": ["x", "y", "z"]}))
    assert read(table, na_values=[-9, "x"], skip_rows=[3]).rows() == [(1.5, None), (None, "y")]


@pytest.mark.parametrize("save", [as_csv, lambda rows: as_workbook(s=rows)])
def test_skipped_rows_play_no_part_and_keep_their_numbers(read_aloud, save):
    rows = [[1, 2, 3], ["a", "b"], [7, 7], ["s", "kg"], [1, 2], ["x", "y", "z"], [3, 5], [8, 13]]
    frame, said = read_aloud(save(rows), skip_rows=[1, 3, 6])
    assert frame.to_dict(as_series=False) == {"a": [1, 3, 8], "b": [2, 5, 13]}
    assert said == "Left out row 4: it holds units."


def test_a_skipped_row_in_one_column_is_no_missing_value(read):
    assert read("x\n1\nbad\n\n3\n", skip_rows=[3])["x"].to_list() == [1, None, 3]


@pytest.mark.parametrize("size", [None, 1])
def test_the_options_hold_in_every_chunk(tmp_path, monkeypatch, size):
    monkeypatch.setattr(delimited, "SMALL_BYTES", 1000)
    rows = [["n", "x"], *([n, -1 if n % 7 else 2.5] for n in range(2, 2000))]
    rows[1499] = ["too", "many", "cells"]
    (path := tmp_path / "a.csv").write_bytes(as_csv(rows, "^"))
    options = ReadOptions(separator="^", na_values=("-1",), skip_rows=frozenset([5, 1500]))
    chunks = list(read_chunks(path, options, lambda _: False, size))
    found = [(int(n), x is None) for chunk in chunks for n, x in chunk.frame.rows()]
    assert found == [(n, n % 7 > 0) for n in range(2, 2000) if n not in (5, 1500)]


@pytest.mark.parametrize(
    "option", [{"separator": ";;"}, {"skip_rows": 2}, {"skip_rows": [0]}, {"skip_rows": "2,3"}]
)
def test_a_wrong_option_is_named(read, option):
    with pytest.raises(InputError, match=next(iter(option))):
        read("a,b\n1,2\n", **option)


@pytest.mark.parametrize(
    ("save", "option"),
    [
        (as_csv, {"sheet": 1}),
        (lambda rows: as_workbook(s=rows), {"separator": ";"}),
        (lambda _: as_parquet(pl.DataFrame({"a": [1]})), {"header_row": 0}),
        (lambda _: '{"a": 1}', {"separator": ";"}),
    ],
)
def test_an_option_that_a_format_cannot_use_is_refused(read, save, option):
    with pytest.raises(InputError, match=f"no use for .*{next(iter(option))}="):
        read(save([["a"], [1]]), **option)


def test_several_files_each_take_the_options_that_they_can_use(tmp_path):
    (tmp_path / "1.csv").write_text("a^b\n1^2\n")
    (tmp_path / "2.xlsx").write_bytes(as_workbook(x=[["c"], [0]], y=[["a", "b"], [3, 4]]))
    files = Files.of(str(tmp_path), ReadOptions(sheet="y", separator="^"), ())
    assert [chunk.frame.row(0) for chunk in files.chunks(10**6)] == [("1", "2"), ("3", "4")]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-999,0", "3,5"], [None, 3.5]),
        (["9,999", "1,234,567"], [None, 1_234_567]),
        (["9,999", "9.999", "3,5"], [9.999, None, 3.5]),
        (["-999%", "3.5%"], [None, 3.5]),
        (["n.v.", "n.v.", "n.v.", "(999)", "$7"], [None, None, None, None, 7]),
        (["9999 Elm", "Oak", "Ash", "-999"], ["9999 Elm", "Oak", "Ash", None]),
    ],
)
def test_a_missing_number_matches_however_it_is_written(read, cells, expected):
    frame = read("v;k\n" + "".join(f"{c};a\n" for c in cells), na_values=[-999, 9999, "n.v."])
    assert frame["v"].to_list() == expected


def test_midnight_is_not_a_missing_zero(read):
    assert read("v,k\n0:00,0\n9:30,1\n", na_values=0).null_count().row(0) == (0, 1)


def test_missing_values_by_column_are_refused(read):
    with pytest.raises(InputError, match="na_values is a dict"):
        read("v\n9\n1\n", na_values={"v": [9]})
