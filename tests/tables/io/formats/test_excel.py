import datetime as dt
import io
import re
import zipfile

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from saved_tables import as_ods, as_workbook

from densekit.errors import InputError
from densekit.tables import read_table


def formatted(values, code, **options):
    """A table that starts in column C, below a title, with `values` in one format."""
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        sheet.write(1, 2, "Title")
        sheet.write_row(3, 2, ["n", "x"])
        sheet.write_column(4, 2, range(len(values)))
        sheet.write_column(4, 3, values, book.add_format({"num_format": code}))
    return file.getvalue()


def rewritten(book, change):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as old, zipfile.ZipFile(file, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            new.writestr(name, change(text) if "worksheets/sheet" in name else text)
    return file.getvalue()


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize("code", ["[h]:mm:ss", "[Red][hh]:mm", "[mm]:ss", 46, "h:mm"])
def test_durations_keep_their_days(read, code, date_1904):
    hours = [0, 0.5, 23.75, 36, 61.25 * 24]
    frame = read(formatted([h / 24 for h in hours], code, date_1904=date_1904))
    assert frame["x"].to_list() == [dt.timedelta(hours=h) for h in hours]


def test_a_duration_may_be_negative_or_last_for_years(read):
    frame = read(formatted([-0.25, 4000.5], "[h]:mm", date_1904=True))
    assert frame["x"].to_list() == [dt.timedelta(-0.25), dt.timedelta(4000.5)]


@pytest.mark.parametrize(("date_1904", "year"), [(False, 1900), (True, 1904)])
def test_dates_stay_dates_in_the_calendars_first_year(read, date_1904, year):
    days = [dt.date(year, 3, 5), dt.date(2024, 1, 5)]
    assert read(formatted(days, "yyyy-mm-dd", date_1904=date_1904))["x"].to_list() == days


@pytest.mark.parametrize("code", ["0%", 10, "0.0%;[Red]-0.0%", "#,##0.00\\ %"])
def test_a_percentage_is_read_as_it_is_shown(read, code):
    frame = read(formatted([0.25, 0.07, -1.5, 1e-9, 0, "12%"], code))
    assert frame["x"].to_list() == [25, 7, -150, 1e-7, 0, 12]


@pytest.mark.parametrize("code", ['0"%"', "0.00\\%", "0.00_%", "General"])
def test_a_percent_sign_that_is_only_text_scales_nothing(read, code):
    assert read(formatted([0.25, 12], code))["x"].to_list() == [0.25, 12]


def test_a_percentage_beside_text_with_decimal_commas(read):
    assert read(formatted([0.01234, "2,5%"], "0%"))["x"].to_list() == [1.234, 2.5]


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: re.sub(r' r="[A-Z]*\d+"', "", xml),
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
    ],
    ids=["no references", "prefixes"],
)
def test_formats_are_found_however_the_xml_is_written(read, change):
    book = openpyxl.Workbook()
    for row in ["n", "x"], [1, 0.25], [2, 0.5]:
        book.active.append(row)
    for cell in "B2", "B3":
        book.active[cell].number_format = "0%"
    book.save(file := io.BytesIO())
    assert read(rewritten(file.getvalue(), change)).rows() == [(1, 25), (2, 50)]


def test_opendocument_percentages_and_durations(read):
    def cell(kind, value, more=""):
        key = {"time": "time-value", "string": "string-value"}.get(kind, "value")
        return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}" {more}/>'

    twice = 'table:number-columns-repeated="2"'
    rows = [
        "".join(cell("string", name) for name in "abc"),
        cell("percentage", 0.25, twice) + cell("time", "PT36H30M00S"),
        cell("percentage", 0.07, twice) + cell("time", "PT01H00M00S"),
    ]
    hour = dt.timedelta(hours=1)
    assert read(as_ods(rows)).rows() == [(25, 25, 36.5 * hour), (7, 7, hour)]


def test_a_hidden_sheet_is_passed_over(read):
    book = openpyxl.load_workbook(io.BytesIO(as_workbook(a=[["x"], [1]], b=[["y"], [2]])))
    book["a"].sheet_state, book.active = "hidden", 1
    book.save(file := io.BytesIO())
    assert read(file.getvalue()).columns == ["y"]


def test_a_workbook_keeps_every_digit(read):
    values = [0.1234567890123456, 1e-30, 1e30, 1e9 + 0.25]
    assert read(as_workbook(s=[["x", "y"], *([v, 1] for v in values)]))["x"].to_list() == values


def test_true_numbers_in_a_workbook_follow_no_convention(read):
    frame = read(as_workbook(s=[["a", "b", "c"], [1.234, "2,5", "1.234"], [2.345, 3.5, "7,5"]]))
    assert frame.rows() == [(1.234, 2.5, 1234), (2.345, 3.5, 7.5)]


def test_times_in_a_workbook_are_durations(read, tmp_path):
    pl.DataFrame({"at": [dt.time(9, 30)], "n": [1]}).write_excel(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")["at"].item() == dt.timedelta(hours=9.5)


def test_a_sheet_is_chosen_by_name_or_number(read):
    book = as_workbook(Train=[["a", "b"], [1, 2]], Test=[["a", "b"], [3, 4]])
    assert [read(book, sheet=s)["a"].item() for s in (None, "test", 2)] == [1, 3, 3]
    with pytest.raises(InputError, match=r'no sheet "x"\. The sheets are "Train", "Test"'):
        read(book, sheet="x")
