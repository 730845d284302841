import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from densekit.errors import InputError
from densekit.spec.schema import Kind
from densekit.tables import Table
from densekit.tables.parse.text import MISSING, level_key, trimmed
from densekit.tables.preparation.roles import RoleReader, Roles
from densekit.tables.preparation.training_set import prepare


def groups_of(first, later):
    """Read the later cells as the first ones decided."""
    tables = [Table(pl.DataFrame({"g": cells})) for cells in (first, later)]
    reader = RoleReader.of(Roles.of("y", {}, groups="g"), tables[0], np.ones(len(first), bool))
    return reader.read(tables[1], np.ones(len(later), bool)).groups.to_list()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.text("0017aANn/_-. é", max_size=4), min_size=1))
def test_a_group_that_the_sample_lacks_is_known_by_its_level_key(cells):
    texts = map(trimmed, cells)
    assert groups_of(["zz"], cells) == [
        None if t.lower() in MISSING else level_key(t) for t in texts
    ]


def test_case_and_na_matter_in_groups_where_they_do_in_categories():
    assert len(set(groups_of(["AA", "Aa", "aa"] * 3, ["AA", "Aa", "aa"]))) == 3
    assert None not in groups_of(["NA", "DE", "US"], ["NA"])
    assert groups_of([7, 8], ["007", "8.0"]) == groups_of(["7", "8"], [7.0, 8.0])


def test_positions_count_the_columns_of_the_table_as_it_is_given():
    table = pd.DataFrame({"y": [1.5, 2.5, 3.0], "a": [1, 2, 4], "b": [5, 3, 2]})
    schema = prepare(table, Roles.of("y", {"categorical": [1]}), "regression").schema
    assert [column.kind for column in schema.columns] == [Kind.CATEGORY, Kind.NUMBER]


def test_a_row_without_a_target_needs_no_weight_and_decides_no_column():
    table = pl.DataFrame({"x": [1.0, 2.0, 900.0], "w": ["1,5", "2", None], "y": [1, 2, None]})
    data = prepare(table, Roles.of("y", {}, sample_weight="w"), "regression")
    assert (data.roles.weights.tolist(), data.schema.columns[0].high) == ([1.5, 2], 2)


@pytest.mark.parametrize(("weight", "problem"), [(None, "missing"), (-1, "negative")])
def test_a_bad_weight_is_named_by_its_row(weight, problem):
    table = pl.DataFrame({"x": [1, 2, 3], "w": [1, 1, weight], "y": [None, 1, 2]})
    with pytest.raises(InputError, match=f'Row 2, column "w": the weight is {problem}'):
        prepare(table, Roles.of("y", {}, sample_weight="w"), "regression")


def test_many_groups_match_whatever_their_case():
    codes = [a + b for a in "bcdfg" for b in "aeiou"]
    cells = (codes + [code.upper() for code in codes]) * 3
    assert len(set(groups_of(cells, cells))) == 25
