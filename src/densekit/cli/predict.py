"""densekit predict: one row of predictions for each row of a table."""

import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from densekit.cli import options
from densekit.cli.output import check_output, say, say_json, say_notices
from densekit.errors import InputError

if TYPE_CHECKING:
    from densekit.tables import Table

_STANDARD_OUTPUT = Path("-")


@options.reads_tables
def predict(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE", help="A .csv, .tsv, .xlsx, .parquet or .jsonl; - for standard output."
        ),
    ] = _STANDARD_OUTPUT,
    keep: options.Keep = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Add bounds that hold this share of targets, like 0.9."),
    ] = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
    json: options.Json = False,
) -> None:
    """Predict for every row of a table."""
    import polars as pl

    from densekit.formats.atomic import replacing
    from densekit.formats.model_file import read_record
    from densekit.messages import counted, listed
    from densekit.prediction import Predictor
    from densekit.prediction.inputs import InputReader
    from densekit.tables.io.sources import Files
    from densekit.tables.io.writing import output_format, write_table
    from densekit.tables.preparation.labels import as_column
    from densekit.tables.preparation.roles import column_names
    from densekit.tables.schema.columns import category_names

    if out != _STANDARD_OUTPUT:
        check_output(out, "--out", model, file)
        output_format(out)
    record = read_record(model)
    files = Files.of(file, reading, [*(keep or []), *category_names(record.schema)])
    if out != _STANDARD_OUTPUT:
        check_output(out, "--out", *files.paths)
    reader, predictor = InputReader(record, memory_limit), Predictor(record, jobs)
    if interval is not None and record.kind == "SurrogateRegressor":
        from densekit.approximation.surrogate.fit import SurrogatePredictor

        predictor = SurrogatePredictor(record, jobs)
    kept: list[str] = []

    def result(table: "Table") -> pl.DataFrame:
        own = column_names(table, keep, "--keep")
        kept[:] = kept or own  # Spelt as in the first file.
        predictions = predictor.columns(reader.inputs(table, own), interval)
        if clash := [name for name in kept if name in predictions]:
            raise InputError(f"--keep {listed(clash)} is also a column of the output. Rename it.")
        results = {name: as_column(values) for name, values in predictions.items()}
        return pl.DataFrame(
            dict(zip(kept, map(table.frame.get_column, own), strict=True)) | results
        )

    rest = map(result, reader.tables(files))
    first = next(rest)  # Most mistakes show here, before any output is begun.
    results, facts = chain([first], rest), dict[str, Any]()
    if out != _STANDARD_OUTPUT:
        with replacing(out) as temporary, temporary.open("wb") as stream:
            write_table(results, stream, out, kept)
        facts = {"out": out, "columns": first.columns}
    elif json:
        facts = {"predictions": [row for frame in results for row in frame.to_dicts()]}
    else:
        write_table(results, sys.stdout.buffer, out, kept)
        sys.stdout.flush()

    say_notices(notices := reader.notices(), aside=True)
    if out != _STANDARD_OUTPUT:
        say(f"Wrote {counted(reader.n_rows, 'row')} to {out}.", aside=True)
    if json:
        say_json({"rows": reader.n_rows, "notices": [notice.text for notice in notices]} | facts)
