"""Sample tables with known values, and the ways in which people save them."""

import csv
import datetime as dt
import gzip
import io
import json
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter


def orders(n=40):
    random = np.random.default_rng(0)
    price = random.normal(1500, 1200, n).round(2)
    member = random.random(n) < 0.5
    return pl.DataFrame(
        {
            "order_id": np.arange(1001, 1001 + n),
            "day": [dt.date(2024, 1, 1) + dt.timedelta(int(d)) for d in random.integers(0, 360, n)],
            "city": random.choice(["München", "São Paulo", "Oslo", "Paris, TX"], n),
            "country": random.choice(["NA", "US", "DE"], n),
            "zip": random.choice(["01234", "20095", "00100"], n),
            "price": price,
            "discount": pl.Series(random.uniform(0, 40, n).round(1)).scatter([3, 7], None),
            "member": member,
            "revenue": (2 * price + 900 * member + random.normal(0, 50, n)).round(2),
        }
    )


def cells(frame, number=str, date=str, truth=("false", "true"), missing=""):
    """The header and the rows as text."""
    spell = {float: number, dt.date: date, bool: truth.__getitem__, type(None): lambda _: missing}
    return [frame.columns, *([spell.get(type(v), str)(v) for v in row] for row in frame.rows())]


def as_csv(rows, separator=",", newline="\n", encoding="utf-8", **style):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline, **style).writerows(rows)
    return text.getvalue().encode(encoding)


def as_workbook(**sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(
        file, {"default_date_format": "yyyy-mm-dd", "in_memory": True}
    ) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return file.getvalue()


def as_ods(rows, repeats=1):
    """Each row is the XML of its cells. The last is repeated."""
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "manifest")
    )
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{repeats if row is rows[-1] else 1}">'
        f"{row}</table:table-row>"
        for row in rows
    )
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return file.getvalue()


def as_parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def totals(frame, label="Total"):
    return [label, *(f"{c.sum():.2f}" if c.dtype.is_float() else "" for c in frame[:, 1:])]


def _around(frame, above=(), below=()):
    return [*above, *cells(frame), *below]


def _below_header(frame, row):
    header, *rows = cells(frame)
    return [header, row, *rows]


# Each gives the rows of a sheet, which can be saved as CSV or as a workbook.
SHEETS = {
    "clean": cells,
    "title": lambda f: _around(f, [["Orders, all regions"], ["Exported:", "2024-05-01"], []]),
    "group headings": lambda f: _around(f, [["Who", "", "Where", "", "", "Money", "", "", ""]]),
    "units": lambda f: _below_header(f, ["", "", "", "", "", "$", "%", "", "$"]),
    "margins": lambda f: [[], *(["", *row[:2], "", *row[2:], ""] for row in cells(f))],
    "blank rows": lambda f: [*_below_header(f, [""] * f.width), [], [" "], [""] * f.width],
    "padding": lambda f: [[f" {cell}\u00a0" for cell in row] for row in cells(f)],
    "totals": lambda f: _around(f, below=[[], totals(f)]),
    "subtotals": lambda f: [
        *_around(f[:9], below=[totals(f[:9], "North Total")]),
        *cells(f[9:])[1:],
        totals(f[9:], "South Total"),
        totals(f, "Grand Total"),
    ],
    "footnote": lambda f: _around(f, below=[[], ["Figures are provisional"]]),
    "two files joined": lambda f: [*cells(f[:9]), *cells(f[9:])],
    "thousands": lambda f: cells(f, number="{:,.2f}".format),
    "decimal commas": lambda f: cells(f, number=european),
    "euros": lambda f: cells(f, number=lambda v: european(v).replace(".", "\u00a0") + " €"),
    "accounting": lambda f: cells(f, number=lambda v: f"${v:,.2f}" if v >= 0 else f"(${-v:,.2f})"),
    "percent": lambda f: cells(f, number="{}%".format),
    "exponents": lambda f: cells(f, number="{:.6E}".format),
    "day first": lambda f: cells(f, date="{:%d/%m/%Y}".format),
    "month first": lambda f: cells(f, date=lambda d: f"{d.month}/{d.day}/{d:%y}"),
    "month names": lambda f: cells(f, date="{:%A, %B %d, %Y}".format),
    "n/a": lambda f: cells(f, missing="n/a", truth=("FALSE", "TRUE")),
}
FILES = {
    "semicolons": lambda f: as_csv(cells(f, number=european), ";"),
    "tabs in UTF-16": lambda f: as_csv(cells(f), "\t", "\r\n", "utf-16"),
    "bars": lambda f: as_csv(cells(f), "|"),
    "byte order mark": lambda f: as_csv(cells(f), encoding="utf-8-sig", quoting=csv.QUOTE_ALL),
    "Windows-1252": lambda f: as_csv(cells(f), encoding="cp1252"),
    "carriage returns": lambda f: as_csv(cells(f), newline="\r"),
    "separator line": lambda f: b"sep=;\r\n" + as_csv(cells(f), ";"),
    "comments": lambda f: b'# made, by "me\n' + as_csv(cells(f)) + b"# the end, really\n",
    "gzip": lambda f: gzip.compress(as_csv(cells(f))),
    "Parquet": as_parquet,
    "JSON Lines": lambda f: "\n".join(json.dumps(r, default=str) for r in f.to_dicts()).encode(),
    "JSON list": lambda f: json.dumps(f.to_dicts(), default=str, indent=2).encode(),
    "typed workbook": lambda f: as_workbook(
        about=[["Notes"], ["None"]], data=[f.columns, *f.rows()]
    ),
}


def quick(cases, step):
    """Every `step`th case for `make test`, and the others marked slow."""
    marks = [[] if n % step == 0 else pytest.mark.slow for n in range(len(cases))]
    return [pytest.param(case, marks=mark) for case, mark in zip(cases, marks, strict=True)]
