"""The rows on which a conversion is calibrated and measured: the user's, or made-up ones."""

from typing import Any

import numpy as np

from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.formats.export.int8 import Grid, usual_range
from densekit.messages import counted, listed, warn_of
from densekit.spec.arrays import FLOATS, Array, is_sparse
from densekit.spec.details import N_MADE_ROWS, NetworkDetails, Scaling, SurrogateDetails
from densekit.spec.record import Record
from densekit.validation import numbers

_N_RANDOM_ROWS = 2000
_FEW_ROWS = 50  # With fewer, new rows often fall well outside their ranges.
# In the units of a model's scaling, a column's median size is at most 2, and its range about 1.
_FAR, _NARROW = 2, 0.05
_FEW_CODES = 16  # For all of a column's values but the outliers.
_CONSTANT = "They never vary in {}, so int8 ignores changes there. Add rows that have some."
_OUTLIERS = (
    "They have outliers in {}, which are clipped or cost the other rows their detail. Remove "
    "glitches, fit on logarithms, or use dtype float32."
)
_UNLIKE = "They are unlike training's in {}. Give the columns unscaled, and in training's order."


def calibration_rows(
    record: Record, dtype: str, given: Any, scaling: Scaling | None
) -> tuple[list[Any], str]:
    """Return chunks of rows that a `Predictor` takes, and words that say where they are from.

    A model of arrays gets one chunk. `scaling` is the one that it was trained in, if any.
    """
    if given is None:
        return _made_up(record, dtype, scaling)
    is_array = isinstance(given, np.ndarray | list | tuple) or is_sparse(given)
    chunks = [_matrix(record, given)] if is_array and not record.schema else _read(record, given)
    if not sum(map(len, chunks)):
        raise InputError("calibration has no rows. Give some that are typical of the inputs.")
    return chunks, "given for calibration"


def doubts_about(record: Record, X: Array, scaling: Scaling | None, grid: Grid) -> list[str]:
    """Return a sentence for each sign that the grid made from these rows will not suit others."""
    varies, usual = np.ptp(X, axis=0) > 0, np.ptp(usual_range(X), axis=0)
    is_clipped = abs(grid.values(grid.codes(X)) - X.astype(FLOATS[0])) > 2 * grid.scales
    is_coarse = (usual > 0) & (usual < _FEW_CODES * grid.scales)
    signs = {_CONSTANT: ~varies, _OUTLIERS: is_clipped.any(axis=0) | is_coarse}
    if scaling:
        Z = (X - scaling.centre) / scaling.scale
        is_narrow = varies & (np.ptp(Z, axis=0) < _NARROW)
        signs[_UNLIKE] = is_narrow | (np.median(abs(Z), axis=0) > _FAR)
    names = getattr(record.details, "attributes", {}).get("feature_names_in_")
    names = np.array([f"x[{i}]" for i in range(X.shape[1])] if names is None else names)
    doubts = [sign.format(listed(names[at])) for sign, at in signs.items() if at.any()]
    few = f"There are only {counted(len(X), 'row')}, and values beyond their range are clipped."
    return doubts + [f"{few} Give a few hundred."] * (len(X) < _FEW_ROWS)


def _matrix(record: Record, given: Any) -> Array:
    X = numbers(given.toarray() if is_sparse(given) else given, "calibration")
    n_inputs = record.n_inputs
    X = X[:, None] if X.ndim == n_inputs == 1 else X
    if X.shape[1:] != (n_inputs,):
        raise InputError(f"calibration has shape {X.shape}. Give rows of inputs: (n, {n_inputs}).")
    require_finite(X, "calibration", FLOATS[0])
    return X.astype(float)


def _read(record: Record, given: Any) -> list[Any]:
    from densekit.prediction.inputs import InputReader  # Arrays need no polars.
    from densekit.tables import as_frame
    from densekit.tables.io.sources import Source, is_source, open_source

    reader = InputReader(record)
    source = open_source(given, reader.texts) if is_source(given) else given
    tables = reader.tables(source) if isinstance(source, Source) else [as_frame(source)]
    chunks: list[Any] = list(map(reader.inputs, tables))
    warn_of(reader.notices())
    return chunks if record.schema else [_matrix(record, np.concatenate(chunks))]


def _made_up(record: Record, dtype: str, scaling: Scaling | None) -> tuple[list[Any], str]:
    rng, details = np.random.default_rng(0), record.details
    shape = _N_RANDOM_ROWS, record.n_inputs
    if isinstance(details, SurrogateDetails):
        parts = [
            rng.choice(np.eye(len(own.levels)), _N_RANDOM_ROWS)
            if own.has_codes
            else rng.uniform(own.low, own.high, _N_RANDOM_ROWS)
            for own in details.inputs.columns
        ]
        return [np.column_stack(parts)], "drawn from the domain"
    if isinstance(details, NetworkDetails) and (domain := details.accuracy):
        return [rng.uniform(domain.low, domain.high, shape)], "drawn from the domain"
    if dtype == "int8":
        raise InputError(
            "int8 needs to know the range of each input. Give a few hundred typical rows as "
            "calibration (--calibration), such as some of those that trained the model."
        )
    if record.schema:
        from densekit.prediction.marginals import made_rows

        return [made_rows(record, np.arange(N_MADE_ROWS))[0]], "made up to resemble training's"
    if scaling:
        return [rng.normal(scaling.centre, scaling.scale, shape)], "made up to resemble training's"
    return [rng.normal(size=shape)], "of standard normal numbers, for want of calibration rows"
