import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from texts import job_titles, reviews

from densekit.errors import InputError
from densekit.spec.schema import FIRST_LEVEL_CODE, MISSING_CODE
from densekit.tables import infer_schema, read_columns

RNG = np.random.default_rng(0)
N = 600
WORDS = ["".join(letters) for letters in RNG.choice(list("abcdefgh"), (N, 7))]


@pytest.mark.parametrize(
    ("name", "cells", "kind", "has_levels"),
    [
        ("review", reviews(N)[0].review, "text", False),
        (
            "name",
            [f"{a} {b}".title() for a, b in zip(WORDS, WORDS[::-1], strict=True)],
            "text",
            False,
        ),
        (
            "评论",
            ["".join(row) for row in RNG.choice(list("这个很好吃难看不错"), (N, 9))],
            "text",
            False,
        ),
        ("title", job_titles(N)[0], "text", True),
        ("letter", [f"{word} " * 30 for word in WORDS[:100]] * 6, "text", False),
        ("region", ["North of the river", "South of the river"] * (N // 2), "category", True),
        ("branch", [f"{word} main office" for word in WORDS[:40]] * 15, "category", True),
        ("town", WORDS[:100] * 6, "category", True),
        ("user", WORDS, "ignored", False),
        ("part", [f"AB {n} X{n}" for n in range(N)], "ignored", False),
        ("order_id", reviews(N)[0].review, "ignored", False),
        ("sender", [f"Ann {word} <{word}@example.org>" for word in WORDS], "ignored", False),
        ("reach", [f"+44 20 7946 {n:04}" for n in range(N)], "ignored", False),
    ],
)
def test_what_is_taken_for_text(name, cells, kind, has_levels):
    [column, _] = infer_schema(pd.DataFrame({name: cells, "x": RNG.random(N)})).columns
    assert (column.kind, bool(column.levels)) == (kind, has_levels)


def test_overrides():
    frame = pd.DataFrame({"user": WORDS, "review": reviews(N)[0].review})
    schema = infer_schema(frame, text="user", categorical="review")
    assert [column.kind for column in schema.columns] == ["text", "category"]
    with pytest.raises(InputError, match="just one of"):
        infer_schema(frame, text="user", ignore="user")


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize("training", [job_titles(N)[0], reviews(N)[0].review])
def test_every_way_of_writing_nothing_is_an_empty_text(library, copies, training):
    schema = infer_schema({"t": training})
    [values] = read_columns(library({"t": ["so new", None, "", " N/A"] * copies}), schema).values
    assert values["text"].tolist() == ["so new", "", "", ""] * copies
    assert (values["code"] == MISSING_CODE).tolist() == [False, True, True, True] * copies


def test_a_list_in_a_cell_is_refused_by_its_row():
    schema = infer_schema(reviews(N)[0][["review"]])
    with pytest.raises(InputError, match=r"Row 20.*review.*list"):
        read_columns(pd.DataFrame({"review": ["a"] * 20 + [["b"]]}), schema)


def test_emoji_are_words():
    faces = ["".join(row) for row in RNG.choice(list("😍👍😡👎🍕🚗🐶⚽"), (N, 4))]
    assert infer_schema({"mood": faces}).columns[0].kind == "text"


def test_only_the_short_values_of_a_text_are_levels():
    stories = [f"{word} told a story. " * 9 for word in WORDS[:10]]
    [column] = infer_schema({"t": ["No comment"] * 200 + stories * 2}).columns
    assert (column.kind, column.levels) == ("text", ("No comment",))


@pytest.mark.parametrize(
    ("level", "written"),
    [
        ("서울", unicodedata.normalize("NFD", "서울")),
        ("ガイド", "\uff76\uff9e\uff72\uff84\uff9e"),
        ("Diyarbak\u0131r", "DİYARBAKIR"),
        ("İzmir", "izmir"),
        ("Éa", "E\u0301a"),
    ],
)
def test_a_level_is_the_same_in_any_form(level, written):
    others = ["ÉA", "éa"] * 4
    schema = infer_schema({"v": [level] * 4 + others})
    [codes] = read_columns({"v": [level, written]}, schema).values
    assert codes[0] == codes[1] >= FIRST_LEVEL_CODE
    assert len(infer_schema({"v": [level, written] * 2 + others}).columns[0].levels) == 3
