"""A schema and a validation result in words, as `fit` and `inspect` print them."""

from typing import Any

from densekit import metrics
from densekit.cli.output import figure, say, say_rows
from densekit.messages import counted, listed
from densekit.spec.details import Validation
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables.schema.columns import span
from densekit.tables.schema.inference import remark_on


def column_facts(schema: Schema) -> list[dict[str, Any]]:
    facts = []
    for column in schema.columns:
        fact: dict[str, Any] = {
            "name": column.name,
            "kind": column.kind.value,
            "note": remark_on(column),
        }
        if column.kind in (Kind.CATEGORY, Kind.TEXT):
            fact["levels"] = len(column.levels)
        elif column.kind in (Kind.NUMBER, Kind.DATE):
            fact |= {"low": column.low, "high": column.high}
        facts.append(fact)
    return facts


def say_columns(schema: Schema, *, aside: bool = False) -> None:
    say("Columns:", aside=aside)
    say_rows([(c.name, c.kind.value, _remarks(c)) for c in schema.columns], aside=aside)


def say_validation(validation: Validation, *, aside: bool = False) -> None:
    score, constant = figure(validation.score), figure(validation.constant)
    metric = metrics.NAMES[validation.metric]
    say(f"Held-out {metric}: {score}, against {constant} for a constant guess.", aside=aside)
    say(f"Measured {validation.method}, on {counted(validation.rows, 'row')}.", aside=aside)


def _remarks(column: Column) -> str:
    if column.kind in (Kind.IGNORED, Kind.SPARSE):
        return column.note
    if column.kind is Kind.CATEGORY:
        examples = f": {listed(column.levels)}" if column.levels else ""
        contents = f"{counted(len(column.levels), 'value')}{examples}"
    elif column.kind is Kind.TEXT:
        also = f", and a category of {counted(len(column.levels), 'value')}"
        contents = f"hashed words{also if column.levels else ''}"
    else:
        contents = span(column)
    return f"{contents} ({remark})" if (remark := remark_on(column)) else contents
