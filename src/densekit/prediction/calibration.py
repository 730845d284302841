"""The rows on which a conversion is calibrated and measured: the user's, or made-up ones."""

from typing import Any

import numpy as np

from densekit.engine.samples import require_finite
from densekit.errors import InputError
from densekit.messages import counted, warn, warn_of
from densekit.spec.arrays import FLOATS, Array, is_sparse
from densekit.spec.details import N_MADE_ROWS, NetworkDetails, Scaling, SurrogateDetails
from densekit.spec.record import Record
from densekit.validation import numbers

_N_RANDOM_ROWS = 2000
_FEW_ROWS = 50  # With fewer, new rows often fall well outside their ranges.


def calibration_rows(
    record: Record, dtype: str, given: Any, scaling: Scaling | None
) -> tuple[list[Any], str]:
    """Return chunks of rows that a `Predictor` takes, and words that say where they are from.

    A model of arrays gets one chunk. `scaling` is that of its scalers, if it has any.
    """
    if given is None:
        return _made_up(record, dtype, scaling)
    is_array = isinstance(given, np.ndarray | list | tuple) or is_sparse(given)
    chunks = [_matrix(record, given)] if is_array and not record.schema else _read(record, given)
    if not (n_rows := sum(map(len, chunks))):
        raise InputError("calibration has no rows. Give some that are typical of the inputs.")
    if dtype == "int8" and n_rows < _FEW_ROWS:
        warn(
            f"calibration has only {counted(n_rows, 'row')}. Values beyond their range are "
            "clipped, so new rows may lose more than the export states. Give a few hundred."
        )
    return chunks, "given for calibration"


def _matrix(record: Record, given: Any) -> Array:
    X, n_inputs = (
        numbers(given.toarray() if is_sparse(given) else given, "calibration"),
        record.n_inputs,
    )
    X = X[:, None] if X.ndim == n_inputs == 1 else X
    if X.shape[1:] != (n_inputs,):
        raise InputError(f"calibration has shape {X.shape}. Give rows of inputs: (n, {n_inputs}).")
    require_finite(X, "calibration", FLOATS[0])
    return X.astype(float)


def _read(record: Record, given: Any) -> list[Any]:
    from densekit.prediction.inputs import InputReader  # Arrays need no polars.
    from densekit.tables import as_frame
    from densekit.tables.io.sources import Source, is_source, open_source
    from densekit.tables.schema.columns import category_names

    reader = InputReader(record)
    source = open_source(given, category_names(record.schema)) if is_source(given) else given
    tables = reader.tables(source) if isinstance(source, Source) else [as_frame(source)]
    chunks: list[Any] = list(map(reader.inputs, tables))
    warn_of(reader.notices())
    return chunks if record.schema else [_matrix(record, np.concatenate(chunks))]


def _made_up(record: Record, dtype: str, scaling: Scaling | None) -> tuple[list[Any], str]:
    rng, shape, details = (
        np.random.default_rng(0),
        (_N_RANDOM_ROWS, record.n_inputs),
        record.details,
    )
    if isinstance(details, SurrogateDetails):
        low, high = zip(*((own.low, own.high) for own in details.inputs.columns), strict=True)
        return [rng.uniform(low, high, shape)], "drawn from the domain"
    if isinstance(details, NetworkDetails):
        if domain := details.accuracy:
            return [rng.uniform(domain.low, domain.high, shape)], "drawn from the domain"
        scaling = details.input_scaling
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
