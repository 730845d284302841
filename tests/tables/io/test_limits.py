import gzip
import io
import json
import zipfile

import polars as pl
import pytest
import xlsxwriter
from saved_tables import as_ods, as_workbook, quick

from densekit.errors import InputError
from densekit.spec.limits import MAX_JSON_DEPTH, MAX_LINE_BYTES
from densekit.tables import Table
from densekit.tables.io.content import with_lines_checked
from densekit.tables.io.files import ReadOptions, read_chunks


def with_stray(cell, sheets=1, value="x"):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        first, *others = [book.add_worksheet() for _ in range(sheets)]
        for row, cells in enumerate([["x", "y"], *([n, 2.5 * n] for n in range(50))]):
            first.write_row(row, 0, cells)
        [first, *others][-1].write(cell, value, book.add_format({"bold": True}))
    return file.getvalue()


def padded_workbook():
    file = io.BytesIO(as_workbook(s=[["x"], [1]]))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/more.xml", bytes(101_000_000))
    return file.getvalue()


def json_lines(records):
    return "\n".join(map(json.dumps, records)).encode()


def nested(depth, opening="[", closing="]"):
    return ('{"y":1,"a":' + opening * (depth - 1) + "1" + closing * (depth - 1) + "}").encode()


LONG = gzip.compress(b"a" * 2**20) * (MAX_LINE_BYTES // 2**20 + 1)
FAR = '<table:table-cell table:number-columns-repeated="9000"/>'
ONE = '<table:table-cell office:value-type="float" office:value="1"/>'
REFUSED = {
    "line": (lambda: gzip.compress(b"x,y\n1,") + LONG, "longer than the limit of 32 MiB"),
    "JSON line": (lambda: gzip.compress(b'{"a":"') + LONG, "longer than the limit"),
    "plain line": (lambda: b"x,y\n1,2\n" + gzip.decompress(LONG), "longer than the limit"),
    "lists": (lambda: nested(20_000), "deeper than the limit of 64"),
    "objects": (lambda: nested(MAX_JSON_DEPTH + 1, '{"a":', "}"), "deeper than"),
    "after a broken line": (lambda: b'{"a":"\n' + nested(20_000), "deeper than"),
    "in a list": (lambda: b"[" + nested(20_000) + b"]", "deeper than"),
    "keys": (lambda: json_lines({f"k{n}": 1} for n in range(4000)), "different keys"),
    "inner keys": (lambda: json_lines({"t": {f"k{n}": 1}} for n in range(4000)), "different keys"),
    "listed keys": (lambda: json_lines([{"t": [{f"k{n}": 1} for n in range(4000)]}]), "keys"),
    "stray cell": (lambda: with_stray("XFD1048576"), "row 1,048,576 and column XFD"),
    "stray .ods cell": (lambda: as_ods([ONE, FAR + ONE], 10**6), "reaches row 1,000,001"),
    "zip": (padded_workbook, "unpacks to 101 MB"),
}


@pytest.mark.parametrize("name", quick(REFUSED, 3))
@pytest.mark.parametrize("size", quick([None, 2**20], 2))
def test_input_past_a_limit_is_refused_by_name(tmp_path, name, size):
    make, message = REFUSED[name]
    (path := tmp_path / "table").write_bytes(make())
    with pytest.raises(InputError, match=message):
        list(read_chunks(path, ReadOptions(), lambda _: False, size))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "n_rows"),
    [
        (lambda: nested(MAX_JSON_DEPTH), 1),
        (lambda: json_lines([{"a": '\\"' + "[" * 500, "b": "\\", "c": "{" * 500}] * 2), 2),
        (lambda: json_lines([{f"k{n}": n for n in range(1500)}] * 3), 3),
        (lambda: with_stray("XFD1048576", sheets=2), 50),
        (lambda: with_stray("XFD1048576", value=None), 50),
        (lambda: with_stray("ZZ30"), 50),
    ],
    ids=["deep", "brackets in text", "wide", "other sheet", "empty cell", "near cell"],
)
def test_input_within_the_limits_is_read(read, make, n_rows):
    assert read(make()).height == n_rows


@pytest.mark.parametrize("ending", [b"\n", b"\r"])
def test_the_limit_is_on_a_line_and_not_on_the_file(ending):
    half, origin = b"x" * (MAX_LINE_BYTES // 2), Table(pl.DataFrame())
    blocks = [b"a" + ending + half, half + ending + half, half]
    assert list(with_lines_checked(blocks, origin)) == blocks
    with pytest.raises(InputError, match="line is longer"):
        list(with_lines_checked([*blocks, b"x" + ending], origin))
