import csv
import gzip
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from saved_tables import FILES, SHEETS, as_csv, as_parquet, as_workbook, cells, orders, quick

from densekit.errors import InputError
from densekit.spec.limits import MAX_COLUMNS
from densekit.tables import read_table
from densekit.tables.io import typed

ORDERS = orders()


pytestmark = pytest.mark.filterwarnings("ignore::densekit.DensekitWarning")


@pytest.mark.parametrize("way", SHEETS)
@pytest.mark.parametrize("form", quick(["csv", "large csv", "workbook"], 3))
def test_every_way_of_filling_a_sheet_gives_the_clean_table(read, request, way, form):
    rows = SHEETS[way](ORDERS)
    if form == "large csv":
        request.getfixturevalue("as_if_large")
    assert_frame_equal(read(as_workbook(s=rows) if form == "workbook" else as_csv(rows)), ORDERS)


@pytest.mark.parametrize("way", FILES)
@pytest.mark.parametrize("large", quick([False, True], 2))
def test_every_way_of_saving_gives_the_clean_table(read, request, way, large):
    if large:
        request.getfixturevalue("as_if_large")
    assert_frame_equal(read(FILES[way](ORDERS)), ORDERS)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("x\n1\n", ["x"], [(1,)]),
        ("x\n1,5\n2,25\n", ["x"], [(1.5,), (2.25,)]),
        ("x\n1\n\n3\n\n", ["x"], [(1,), (None,), (3,)]),
        ("a,b\nred,big\n", ["a", "b"], [("red", "big")]),
        ("Colours\n\na,b\nred,big\nblue,\n", ["a", "b"], [("red", "big"), ("blue", None)]),
        (",y\n0,5.5\n1,6.5\n", ["column_1", "y"], [(0, 5.5), (1, 6.5)]),
        ("a\tb\nr1\t1\t2\nr2\t3\t4\n", ["column_1", "a", "b"], [("r1", 1, 2), ("r2", 3, 4)]),
        ("5.1,3.5,rose\n4.9,3.0,iris\n", ["column_1", "column_2", "column_3"], None),
        ("1,2,3\n4,5,6\n", ["column_1", "column_2", "column_3"], [(1, 2, 3), (4, 5, 6)]),
        ("0,1,2\n4,5,6\n7,8,9\n", ["0", "1", "2"], [(4, 5, 6), (7, 8, 9)]),
        ("0,1,2,y\n4,5,6,1\n7,8,9,2\n", ["0", "1", "2", "y"], [(4, 5, 6, 1), (7, 8, 9, 2)]),
        ("0,1,2,y\n.4,5,6,a\n.7,8,9,b\n", ["0", "1", "2", "y"], None),
        ("land,2019,2020\nA,5,6\nB,7,8\n", ["land", "2019", "2020"], [("A", 5, 6), ("B", 7, 8)]),
        ("a,a,b\n1,2,3\n", ["a", "a_2", "b"], [(1, 2, 3)]),
        ("name,100m,200m\nA,9.9,20\n", ["name", "100m", "200m"], [("A", 9.9, 20)]),
        ("# a,b\n1e3,2\n3,4\n", ["a", "b"], [(1000, 2), (3, 4)]),
        ("a,b\n?,?\n1,2\n", ["a", "b"], [(None, None), (1, 2)]),
        ('x\n\n1\n""\n', ["x"], [(None,), (1,), (None,)]),
        ("a,b\nx\ry,1\nz,2\n", ["a", "b"], [("x y", 1), ("z", 2)]),
        ("#,a\n1,2\n", ["#", "a"], [(1, 2)]),
        ('"unit\nprice",b\n1,2\n', ["unit price", "b"], [(1, 2)]),
        ("Report,Sales\nDate,2024-01-05\n\nx,y\n1,2\n3,4\n", ["x", "y"], [(1, 2), (3, 4)]),
        ("id,Size,\n,w,h\n1,2,3\n4,5,6\n", ["id", "w", "h"], [(1, 2, 3), (4, 5, 6)]),
        (
            "a,b,c\nx,,\ny,1,2\nz,,\n",
            ["a", "b", "c"],
            [("x", None, None), ("y", 1, 2), ("z", None, None)],
        ),
        ('a,b\n5" disk,1\n"Big" Joe,2\n', ["a", "b"], [('5" disk', 1), ("Big Joe", 2)]),
        ('a, b\n1, "x, y"\n', ["a", "b"], [(1, "x, y")]),
        ('a,b\n"two\nlines",1\n', ["a", "b"], [("two\nlines", 1)]),
        ("a,tags\n1,x|y\n2,x|z\n", ["a", "tags"], [(1, "x|y"), (2, "x|z")]),
        ("w, kg;h, m\n1,5;2,5\n", ["w, kg", "h, m"], [(1.5, 2.5)]),
        ("```csv\na,b\n1,2\n```\n", ["a", "b"], [(1, 2)]),
        ("^a.*$,*\n1,2\n", ["^a.*$ ", "* "], [(1, 2)]),
        ("id,b\n12345678901234567891,1\n", ["id", "b"], [("12345678901234567891", 1)]),
        ("id,b\n1234567890123456789,1\n", ["id", "b"], [(1234567890123456789, 1)]),
    ],
)
def test_small_and_odd_files(read, text, names, rows):
    frame = read(text)
    assert frame.columns == names
    assert frame.rows() == rows if rows else frame.height == 2


def test_a_large_file_is_judged_by_all_its_rows(read, as_if_large):
    rows = [["zip", "count", "size"], *([90000 - n, n, n + 0.5] for n in range(200))]
    frame = read(as_csv([*rows, ["01234", "2.5", "NA"]]))
    assert frame.row(-1) == ("01234", 2.5, None)
    assert read(as_csv([*rows, ["01234", "2", "1.5"]])).row(-1) == ("01234", 2, 1.5)
    with pytest.raises(InputError, match=r'row 203, column "size": "1\.5x"'):
        read(as_csv([*rows, [], ["01234", "2", "1.5x"]]))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("2024-01-05", "2023-12-31"),
        ("2024-01-05", "13-01-24"),
        ("2024-01-05", " n/a"),
        ("Oslo", "Rome"),
        ("Oslo", " Oslo"),
        ("Oslo", "n/a"),
        ("TRUE", "false"),
        ("$5", "$6"),
    ],
)
def test_a_long_column_is_typed_as_a_short_one(read, monkeypatch, usual, odd):
    text = as_csv([["x", "n"], *([odd if n == 77 else usual, n] for n in range(99))])
    short = read(text)
    monkeypatch.setattr(typed, "_MANY_ROWS", 20)
    assert_frame_equal(read(text), short)


def test_options_settle_what_a_file_leaves_open(read):
    assert read("1;2\n3;4\n", header_row=1).columns == ["1", "2"]
    assert read("a;b\nc;d\n", header_row=0).height == 2
    assert read("a,b\nМосква,1\n".encode("cp1251"), encoding="cp1251")["a"].item() == "Москва"
    frame = read("a,b,c\n1.50,007,1\n2,010,x\n", categorical="a", numeric=["B"], ignore=2)
    assert frame.rows() == [("1.50", 7), ("2", 10)]


def test_json_with_nan_and_mixed_types_is_read(read):
    frame = read('{"a": 1, "b": NaN}\n\n{"a": "2.5", "b": 3, "c": "x"}\n')
    assert frame.rows() == [(1, None, None), (2.5, 3, "x")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"\n \n,,\n", "the file is empty"),
        (b"a,b\n1,2\n3,4,5\n6,7\n", "row 3: there are 3 cells but 2 columns"),
        (b'a,b\n1,"x\n2,y\n3,z\n', 'row 2: a cell opens with "'),
        (b'a,b\n1,"x\n2,y\n3,"z\n', 'row 2: a cell opens with "'),
        (b'{"a": 1}\n{"a": 2,\n', "line 2: this is not JSON"),
        (b'{"a": 1}\n5\n', "not every JSON value is an object"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a table"),
        (gzip.compress(as_csv(cells(ORDERS)))[:-30], "cannot be read"),
        (as_parquet(ORDERS)[:-30], "cannot be read"),
        (as_workbook(s=cells(ORDERS))[:-30], "cannot be read"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "not a readable workbook"),
        (b"a," * MAX_COLUMNS + b"a\n", "the limit is 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(content)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.csv: there is no such file"):
        read_table(tmp_path / "gone.csv")
    with pytest.raises(InputError, match="this is a folder"):
        read_table(tmp_path)


def test_a_locked_file_is_said_to_be_open(read, monkeypatch):
    def refuse(path, mode, **options):
        if mode == "rb":
            raise PermissionError(13, "Permission denied")  # As Windows does.
        return open(path, mode, **options)

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(InputError, match="Close it in Excel"):
        read("a,b\n1,2\n")


@pytest.mark.parametrize("separator", [", ", "; ", " "])
def test_spaces_separate_only_where_nothing_else_does(tmp_path, separator):
    rows = [["x", "y", "z"], *([str(n), f"{n}.5", f"-{n}"] for n in range(30))]
    lines = ["Run of Monday", "Gain = 7", "", *map(separator.join, rows)]
    (tmp_path / "run.txt").write_text("\n".join(lines[3 * (separator == " ") :]))
    assert read_table(tmp_path / "run.txt").rows() == [(n, n + 0.5, -n) for n in range(30)]


PIECES = [*'\n\n\n,,,;\t"1205.- ', "a", "Total", "NA", "\r", "1/2/2024", "%", "é", "#", "e9", ":"]


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=40))
def test_any_text_is_read_or_refused_but_never_crashes(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode())
    try:
        assert read_table(path).height <= len(pieces)
    except InputError as error:
        assert str(error).startswith(str(path)) and "cannot be read" not in str(error)


def test_the_csv_modules_limit_is_neither_changed_nor_felt(read):
    before = csv.field_size_limit()
    frame = read(f'a,b\n5" disk,{"x" * 2 * before}\n6" disk,y\n')
    assert len(frame["b"][0]) == 2 * before == 2 * csv.field_size_limit() == 2 * 131_072
