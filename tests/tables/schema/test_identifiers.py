import numpy as np
import pandas as pd
import pytest

from densekit.spec.schema import Column, Kind
from densekit.tables import as_frame, infer_schema
from densekit.tables.schema.inference import schema_notices

RANDOM = np.random.default_rng(0)
LONG = RANDOM.integers(2 * 10**9, 10**10, 40).tolist()


def schema_of(name, values, **overrides):
    return infer_schema(pd.DataFrame({name: values, "other": 0.5}), **overrides)


def written(form):
    return [form.format(*str(number)) for number in LONG]


def card(number):
    body = f"41111{number}"
    total = sum(sum(divmod(int(d) * (2 - i % 2), 10)) for i, d in enumerate(body))
    return int(f"{body}{-total % 10}")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("who", written("p{}{}{}{}@example.org")),
        ("who", written("Ann <p{}{}{}{}@mail.example.org>")),
        ("who", written("p{}{}{}{}@example.org")[:8] + ["no address"] * 32),
        ("who", written("({}{}{}) {}{}{}-{}{}{}{}")),
        ("who", written("{}{}{}.{}{}{}.{}{}{}{}")),
        ("who", written("+44 {}{} {}{}{}{} {}{}{}{}")),
        ("who", written("+49{}{}{}{}{}{}{}{}{}{}")),
        ("who", written("0{}{}{}{} {}{}{}{}{}{}")),
        ("who", written("{}{}{}-{}{}-{}{}{}{}")),
        ("who", written("DE89 3704 00{}{} {}{}{}{} {}{}{}{} 00")),
        ("who", written("4111 11{}{} {}{}{}{} {}{}{}{}")),
        ("who", written("192.168.1{}{}.{}")),
        ("who", [card(number) for number in LONG]),
        ("account", LONG),
        ("AccountNumber", [f"AC-{number}" for number in LONG]),
        ("home_phone", [*map(float, LONG), None]),
        ("mobile", written("0{}{}{}{}{}{}{}{}{}{}")),
    ],
)
@pytest.mark.parametrize("dtype", [None, "category"])
def test_people_are_not_saved_however_often_they_repeat(name, values, dtype):
    cells = pd.Series(values * 10, dtype=dtype)
    schema = schema_of(name, cells)
    assert schema.columns[0] == Column(name, Kind.IGNORED, "an identifier of people or accounts")
    assert "--categorical" in schema_notices(schema)[0].text
    assert len(schema_of(name, cells, categorical=name).columns[0].levels) == cells.nunique()


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("population", LONG, "number"),
        ("account_balance", LONG, "number"),
        ("account", [number / 100 for number in LONG], "number"),
        ("mobile", [int(1.5**n) for n in range(40)], "number"),
        ("account", ["savings", "current"], "category"),
        ("card", [1, 2, 3], "number"),
        ("change", ["+1200", "-35", "+7"], "number"),
        ("revenue", ["1.234.167.190", "2.100.200.100"], "number"),
        ("release", ["1.2.0.4", "1.10.0.1"], "category"),
        ("contact", ["2024-01-05", "2024-02-06"], "date"),
        ("day", ["01 Jan 2024", "01-02-2024 10:00", "13-02-2024 10:00"], "date"),
        ("NO", list(range(11, 200, 3)), "number"),
    ],
)
def test_what_only_resembles_them_is_kept(name, values, kind):
    assert schema_of(name, values if name == "NO" else values * 3).columns[0].kind == kind


@pytest.mark.parametrize("form", [int, "SKU{}".format])
def test_a_mostly_unique_id_is_an_identifier_that_suggests_groups(form):
    items = [form(n) for n in RANDOM.integers(0, 600, 600)]
    [notice] = schema_notices(schema_of("item_id", items))
    assert notice.text.startswith('Ignored column "item_id": an identifier')
    assert "groups=" in notice.text
    assert schema_of("item_id", items * 3).columns[0].kind == "category"


def test_a_sample_of_a_long_file_is_judged_as_the_whole_would_be():
    rows = np.sort(RANDOM.choice(100_000, 2000, replace=False))
    whole = as_frame({"shop_id": RANDOM.integers(0, 5000, 100_000), "id": np.arange(100_000)})
    for table in (whole, whole.take(rows)):
        assert [column.kind for column in infer_schema(table).columns] == ["category", "ignored"]


@pytest.mark.parametrize("repeats", [1, 5])
def test_zero_padded_quantities_name_the_option(repeats):
    padded = [f"{n:03}" for n in range(40)] * repeats
    [notice] = schema_notices(schema_of("age", padded))
    assert '"age"' in notice.text and "--numeric" in notice.text and not notice.risk
    assert schema_notices(schema_of("age", padded, numeric="age")) == []
    assert schema_notices(schema_of("zip", padded * 3)) == []
