"""New cells of a column that held numbers in training."""

import datetime as dt
import math
import sys
from typing import Any

import numpy as np
import polars as pl

from densekit.messages import Notice, quoted
from densekit.spec.arrays import Array
from densekit.spec.schema import Column
from densekit.tables.cells import Cells, plain
from densekit.tables.parse.conventions import is_text, unsure_number
from densekit.tables.parse.dates import local_seconds
from densekit.tables.parse.durations import CLOCK, LAP, SECONDS, TWO_FIELDS, clock_seconds
from densekit.tables.parse.numbers import WrittenNumbers, parse_number, parse_numbers, unit_key
from densekit.tables.parse.text import NO_VALUE, TRUTH, strip, trimmed
from densekit.tables.parse.times import to_seconds
from densekit.tables.schema.readers import BadCellError, Pass, Reader, WrongKindError, long_series

_MARKS = {".": "point", ",": "comma"}
_LARGEST_FRACTION = 2  # Training that stays within this may have held shares, as 0.25 for 25%.
_FLOAT32_ROUNDING = 1e-7
_LARGEST_FLOAT = sys.float_info.max


class NumberReader(Reader):
    def __init__(self, column: Column) -> None:
        super().__init__(column)
        self._largest = max(abs(column.low), abs(column.high))
        self._takes_truths = {column.low, column.high} <= {0, 1}
        self._had_fractions = not column.unit and self._largest <= _LARGEST_FRACTION
        # Whether a typed number needs nothing but a check that it is finite.
        self.takes_numbers_as_given = column.unit != "%" and not column.rounding

    def cell(self, value: Any, this: Pass) -> float:
        number: float
        unit = ""
        if type(value) is float or type(value) is int:
            number = value
        else:
            number, unit = self._number_and_unit(plain(value), this)
        if abs(number) > _LARGEST_FLOAT:
            raise BadCellError("the value is infinite. Correct it or leave it empty.")
        if unit:
            number = self._in_own_unit(number, unit, this)
        elif self.takes_numbers_as_given:
            return number
        elif abs(number) > this.met.get("largest plain", 0):
            this.met["largest plain"] = abs(number)
        return self.column.low if self._is_rounding(number) else number

    def _is_rounding(self, number: Any) -> Any:
        low, rounding = self.column.low, self.column.rounding
        return rounding and abs(number - low) <= rounding + _FLOAT32_ROUNDING * abs(low)

    def _number_and_unit(self, value: Any, this: Pass) -> tuple[float, str]:
        if isinstance(value, str):
            return self._from_text(trimmed(value), this)
        if value is None:
            return math.nan, ""
        if isinstance(value, int | float):
            return value, ""
        if isinstance(value, dt.timedelta | dt.time):
            return clock_seconds(value), CLOCK
        if not isinstance(value, dt.date):
            raise WrongKindError("a number")
        if self.column.high < 1e8:  # Larger numbers may have been seconds since 1970.
            raise BadCellError("it holds dates, but held numbers in training.")
        offset = value.utcoffset() if isinstance(value, dt.datetime) else None
        return local_seconds(value) - (offset.total_seconds() if offset else 0), ""

    def _from_text(self, text: str, this: Pass) -> tuple[float, str]:
        point, comma, unit = parse_number(text)
        if point == comma:
            is_lap = self.column.unit == LAP and TWO_FIELDS.fullmatch(text)
            return point * (1 / 60) if is_lap else point, unit
        if math.isnan(point) and math.isnan(comma):
            if text.lower() in NO_VALUE:
                return math.nan, ""
            if self._takes_truths and text.lower() in TRUTH:
                return TRUTH[text.lower()], ""
            raise WrongKindError("a number")
        if math.isnan(point) or math.isnan(comma):
            mark = "," if math.isnan(point) else "."
            this.met.setdefault(("shown", mark), text)
        else:
            mark = this.table.decimal or self._settle(text, point, comma, this)
        return point if mark == "." else comma, unit

    def _settle(self, text: str, point: float, comma: float, this: Pass) -> str:
        """The decimal mark of a cell such as 1,234. Without a saved one, its size may tell."""
        mark = self.column.convention
        if not mark and "," not in text:
            # 1.234 is what any other reader of the file would make of it, whatever its size.
            if self._is_like_training(comma) and not self._is_like_training(point):
                this.met.setdefault("guessed", text)
        elif not mark:
            if self._is_like_training(point) != self._is_like_training(comma):
                return "." if self._is_like_training(point) else ","
            if math.isinf(self._largest):
                raise BadCellError(unsure_number(text, point, comma))
            this.met.setdefault("guessed", text)
        this.met.setdefault(("settled", mark or "."), text)
        return mark or "."

    def _is_like_training(self, number: Any) -> Any:
        """Within ten times the training range. For one number or an array."""
        size, column = abs(number), self.column
        near = (size >= max(column.low, 0) / 10) & (size <= 10 * self._largest)
        return near & (size % 1 == 0) if column.whole else near

    def _in_own_unit(self, number: Any, unit: str, this: Pass) -> Any:
        """For one number or an array."""
        own = self.column.unit
        if unit == own:
            return number
        if not own:
            this.met.setdefault("units", {}).setdefault(unit_key(unit), unit)
            is_fraction = unit == "%" and self._had_fractions and self.column.percent_as_fraction
            return number / 100 if is_fraction else number
        if unit_key(unit) == unit_key(own):
            return number
        # On its own, "m" is more likely metres than minutes.
        if unit in SECONDS and own in SECONDS and (CLOCK in (unit, own) or "m" not in (unit, own)):
            return number * SECONDS[unit] / SECONDS[own]
        raise BadCellError(
            f"the values are in {unit}, but were in {own} in training. Convert them."
        )

    def shortcut(self, cells: Cells, this: Pass) -> Array | None:
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            return self._from_numbers(cells.astype(np.float64, copy=False), this)
        if (series := long_series(cells)) is None:
            return None
        if series.dtype.is_numeric() or series.dtype == pl.Boolean:
            return self._from_numbers(series.cast(pl.Float64).to_numpy(), this)
        if self.column.rounding:
            return None
        if series.dtype == pl.Duration and series.count():
            seconds: Array = self._in_own_unit(to_seconds(series), CLOCK, this)
            return seconds
        return self._from_column_of_text(strip(series), this) if is_text(series) else None

    def _from_numbers(self, numbers: Array, this: Pass) -> Array:
        for extreme in (np.fmin.reduce(numbers), np.fmax.reduce(numbers)):
            self.cell(float(extreme), this)
        if self.column.rounding:
            return np.where(self._is_rounding(numbers), self.column.low, numbers)
        return numbers

    def _from_column_of_text(self, text: pl.Series, this: Pass) -> Array | None:
        """The cells that need no thought are read together, and the others one by one."""
        mark = this.table.decimal or self.column.convention
        values = text.cast(pl.Float64, strict=False).to_numpy(writable=True)
        is_plain = mark != "," and self.takes_numbers_as_given and np.isfinite(values).any()
        if is_plain and not text.filter(np.isnan(values)).str.contains("[0-9]").any():
            others = ~np.isfinite(values)
            if not mark and text.str.contains(r"\.[0-9]{3}$").any():
                others |= ~self._is_like_training(np.where(others, 0, values))
        else:
            values, others = self._from_patterns(parse_numbers(text), mark, this)
        if len(rows := np.flatnonzero(others)):
            values[rows] = self.by_distinct_values(text.gather(rows), this)
        return values

    def _from_patterns(self, written: WrittenNumbers, mark: str, this: Pass) -> tuple[Array, Array]:
        """The values, and which rows still need a conversion, a decision or an error."""
        own, as_written = self.column.unit, []
        for example in written.examples:
            self.cell(example, this)
            unit = parse_number(example).unit
            as_written.append(unit == own or not ("%" in (unit, own) or (unit and own)))
        point, comma = written.point, written.comma
        first, second = (comma, point) if mark == "," else (point, comma)
        values = np.where(np.isnan(first), second, first)
        others = ~np.isfinite(values) | ~np.array([*as_written, True])[written.patterns]
        if not mark:
            others |= (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
        return values, others

    def report(self, this: Pass, name: str) -> None:
        met, column = this.met, self.column
        units = list(met.get("units", {}).values())
        if len(units) > 1:
            problem = f"some values are in {units[0]} and some in {units[1]}. Convert them."
            raise this.table.error(problem, name)
        start = f"Column {quoted(column.name)}"
        if units == ["%"] and self._had_fractions and not column.percent_as_fraction:
            text = (
                f"{start} has percentages, and 25% is read as 25, but training had numbers up to "
                f"{column.high:.3g}. If those were fractions, write 25% as 0.25."
            )
            this.notices.append(Notice(text, "fractions"))
        is_small = met.get("largest plain", math.inf) <= min(self._largest / 50, _LARGEST_FRACTION)
        if column.unit == "%" and is_small:
            text = (
                f"{start} held percentages in training and now has small plain numbers, which are "
                "read as they are: 0.25 is 0.25%. If they are fractions, multiply them by 100."
            )
            this.notices.append(Notice(text, "fractions"))
        for mark, other in (".,", ",."):
            if ("settled", mark) in met and (("shown", other) in met or "guessed" in met):
                text = (
                    f"{start} has numbers such as {quoted(met['settled', mark])} that can be read "
                    f"in two ways, and were read with a decimal {_MARKS[mark]}, as in training. "
                    f'If that is wrong, give --decimal {_MARKS[other]} (decimal="{other}" in '
                    "read_table)."
                )
                this.notices.append(Notice(text, "decimal mark"))
