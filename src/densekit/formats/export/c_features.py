"""A table's row, as C arguments, turned into a network's inputs.

Features are entries of constant arrays, so the code to compile does not grow with the columns.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from densekit.formats.export.c_source import CFile, c_type, loop, table, text
from densekit.formats.export.c_text import text_lines
from densekit.formats.export.common import Spellings, feature_groups, starts_of
from densekit.spec.features import Cross, Missing, Pair, PerLevel, Projected, Scaled, columns_read
from densekit.spec.record import Record
from densekit.spec.schema import MISSING_CODE, UNSEEN_CODE

_CODE = f"""\
static long @(const char *cell, const char *const *spellings, const long *codes,
    long first, long end) {{
    if (!cell) return {MISSING_CODE};
    while (first < end) {{
        const long middle = first + (end - first) / 2;
        const unsigned char *a = (const unsigned char *)cell;
        const unsigned char *b = (const unsigned char *)spellings[middle];
        while (*a && *a == *b) a++, b++;
        if (*a == *b) return codes[middle];
        if (*a < *b) end = middle;
        else first = middle + 1;
    }}
    return {UNSEEN_CODE};
}}"""

_CURVE = """\
static double @(double x, const double *knots, const double *values, long low, long end) {
    long high = end - 1;
    if (x <= knots[low]) return values[low];
    if (x >= knots[high]) return values[high];
    while (high - low > 1) {
        const long middle = low + (high - low) / 2;
        if (x < knots[middle]) high = middle;
        else low = middle;
    }
    const double slope = (values[high] - values[low]) / (knots[high] - knots[low]);
    return values[low] + slope * (x - knots[low]);
}"""


def feature_lines(
    source: CFile, record: Record, spellings: Spellings, dtype: np.dtype[Any]
) -> list[str]:
    """Return statements that declare x and fill it from `categories` and `numbers` of `dtype`."""
    real = c_type(record.dtype)
    measures = [i for i, column in enumerate(record.columns) if column.is_measure]
    categories = [i for i, column in enumerate(record.columns) if column.has_codes]
    slots = {column: slot for group in (measures, categories) for slot, column in enumerate(group)}
    lines = [f"{real} x[{record.n_inputs}];", "(void)numbers, (void)categories;"]
    if any(isinstance(feature, PerLevel | Cross | Projected) for feature in record.features):
        lines += _code_lines(source, [spellings[column] for column in categories])
    for group in feature_groups(record):
        operands = zip(*map(columns_read, features := list(group.values())), strict=True)
        own = [source.integers("slots", (slots[c] for c in each)) + "[i]" for each in operands]
        value = _value(source, features, own, dtype)
        place = source.integers("inputs", group)
        lines.append(loop("i", len(features), f"x[{place}[i]] = ({real})({value});"))
    return lines + text_lines(source, record, slots, dtype)


def _code_lines(source: CFile, columns: Sequence[dict[str, int]]) -> list[str]:
    """Bisect each category's spellings. Python sorts text as C sorts its UTF-8 bytes."""
    ordered = [sorted(pair for pair in known.items() if "\0" not in pair[0]) for known in columns]
    pairs = [pair for column in ordered for pair in column]
    spellings = table("static const char *const @", [text(cell) for cell, _ in pairs], 4)
    arguments = [
        source.define("spellings", spellings),
        source.integers("codes", (code for _, code in pairs)),
        _span(source, ordered),
    ]
    call = f"{source.define('code', _CODE)}(categories[i], {', '.join(arguments)})"
    return [f"long codes[{len(columns)}];", loop("i", len(columns), f"codes[i] = {call};")]


def _value(
    source: CFile, features: Sequence[Any], slots: Sequence[str], dtype: np.dtype[Any]
) -> str:
    """Return an expression for feature i, of features that are all of one kind."""

    def field(name: str) -> str:
        values = np.hstack([getattr(feature, name) for feature in features])
        is_table = isinstance(features[0], PerLevel | Cross) and values.dtype == np.float32
        return source.array(name, values if is_table else values.astype(dtype))

    first, x, real = features[0], f"numbers[{slots[0]}]", c_type(dtype)
    if isinstance(first, PerLevel | Cross):
        start = source.integers("starts", starts_of([f.values for f in features]))
        cell = _cell(source, features, slots) if isinstance(first, Cross) else f"codes[{slots[0]}]"
        return f"{field('values')}[{start}[i] + {cell}]"
    if isinstance(first, Missing):
        return f"isnan({x}) ? 1 : 0"
    absent = f"isnan({x})"
    if isinstance(first, Pair):
        x = f"{source.formula('pair', first.formula, real)}({x}, numbers[{slots[1]}])"
        absent = f"!isfinite({x})"
    if isinstance(first, Scaled):
        formula = source.formula("scaled", first.formula, real)
        present = f"{formula}(({x} - {field('centre')}[i]) / {field('scale')}[i])"
    else:
        curve = source.define("curve", _CURVE.replace("double", real))
        span = _span(source, [f.knots for f in features])
        present = f"{curve}({x}, {field('knots')}, {field('values')}, {span})"
    return f"{absent} ? {field('fill')}[i]\n    : {present}"


def _cell(source: CFile, crosses: Sequence[Cross], slots: Sequence[str]) -> str:
    """Return an expression for the cell of cross i. A long may have only 32 bits."""
    multipliers = zip(*(cross.multipliers for cross in crosses), strict=True)
    terms = [
        f"(long long){source.integers('multipliers', each)}[i] * codes[{slot}]"
        for each, slot in zip(multipliers, slots, strict=True)
    ]
    sizes = source.integers("sizes", (len(cross.values) for cross in crosses))
    return "(" + "\n    + ".join(terms) + f") % {sizes}[i]"


def _span(source: CFile, parts: Sequence[Any]) -> str:
    """Return two arguments: where part i starts and ends, when the parts are laid end to end."""
    bounds = source.integers("bounds", [*starts_of(parts), sum(map(len, parts))])
    return f"{bounds}[i], {bounds}[i + 1]"
