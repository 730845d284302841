"""densekit explain: how much each column adds to each row's prediction."""

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from densekit.cli import options
from densekit.cli.output import check_output, say, say_json, say_notices, say_rows
from densekit.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from densekit.prediction.explanation import Explanation
    from densekit.tables import Table

_PICTURES = (".png", ".svg", ".pdf")
_MOST_PRINTED = 10
_VALUES_AT_A_TIME = 2**20


@options.reads_tables
def explain(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv, .tsv, .xlsx, .parquet or .jsonl.")
    ],
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png", help="Draw the columns' importance, or a single row's explanation."
        ),
    ] = None,
    background: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Rows to compare with, in place of the training rows."),
    ] = None,
    keep: options.Keep = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
    json: options.Json = False,
) -> None:
    """Say how much each column adds to each row's prediction."""
    import numpy as np

    from densekit.formats.atomic import replacing
    from densekit.formats.model_file import read_record
    from densekit.messages import counted
    from densekit.prediction import Predictor
    from densekit.prediction.explanation import Explanation, ImportanceTally
    from densekit.prediction.inputs import InputReader
    from densekit.prediction.shapley import Explainer
    from densekit.tables.io.sources import Files
    from densekit.tables.io.writing import output_format, write_table
    from densekit.tables.preparation.roles import column_names
    from densekit.tables.schema.columns import category_names

    output_format(out)
    record = read_record(model)
    if record.schema is None:
        raise InputError(f"{model} holds a {record.kind}. Only tabular models can be explained.")
    files = Files.of(file, reading, [*(keep or []), *category_names(record.schema)])
    others = Files.of(background, reading, category_names(record.schema)) if background else None
    inputs: list[str | Path] = [model, file, *files.paths, *(others.paths if others else ())]
    check_output(out, "--out", *inputs)
    if plot:
        check_output(plot, "--plot", *inputs, out)
        if plot.suffix.lower() not in _PICTURES:
            raise InputError(f"--plot {plot} must end in one of {', '.join(_PICTURES)}.")
    reader, other_reader = InputReader(record, memory_limit), InputReader(record, memory_limit)
    given = map(other_reader.inputs, other_reader.tables(others)) if others else None
    explainer = Explainer(Predictor(record, jobs), given=given)
    tally, last = ImportanceTally(record), list[Explanation]()
    kept: list[str] = []

    def result(table: "Table") -> "pl.DataFrame":
        own = column_names(table, keep, "--keep")
        kept[:] = kept or own  # Spelt as in the first file.
        found = Explanation.of(explainer, [reader.inputs(table, own)])
        tally.add(found.by_output)
        last[:] = [found] if len(table) else last
        return _frame(found, dict(zip(kept, map(table.frame.get_column, own), strict=True)))

    size = max(_VALUES_AT_A_TIME // (len(record.schema.columns) * record.n_outputs), 1)
    rest = (
        result(table.take(rows))
        for table in reader.tables(files)
        for rows in np.array_split(np.arange(len(table)), len(table) // size + 1)
    )
    first = next(rest)  # Most mistakes show here, before any output is begun.
    with replacing(out) as temporary, temporary.open("wb") as stream:
        write_table(chain([first], rest), stream, out, kept)
    say_notices(notices := [*other_reader.notices(), *reader.notices()], aside=json)
    say(f"Explained {counted(reader.n_rows, 'row')} in {out}.", aside=json)
    if plot:
        from densekit.plots.explanations import save_summary

        if not last:
            raise InputError(f"{files.title} has no rows, so there is nothing to draw.")
        with replacing(plot) as temporary:
            save_summary(last[0] if reader.n_rows == 1 else tally.result(), temporary)
        say(f"Drew {plot}.", aside=json)
    ranked = tally.result().ranked()
    if json:
        facts = {"rows": reader.n_rows, "out": out, "columns": first.columns}
        shares = dict(zip(ranked.names, ranked.shares, strict=True))
        say_json(facts | {"importances": shares, "notices": [notice.text for notice in notices]})
    elif last:
        say("Each column's share of the effects:")
        pairs = zip(ranked.names[:_MOST_PRINTED], ranked.shares, strict=False)
        say_rows([(name, f"{share:6.1%}") for name, share in pairs])


def _frame(found: "Explanation", kept: dict[str, "pl.Series"]) -> "pl.DataFrame":
    """Return a row for each row and output: the prediction, the base value and the effects."""
    import numpy as np
    import polars as pl

    from densekit.messages import listed

    values, outputs = found.by_output, found.output_names
    n_rows, n_columns, n_outputs = values.shape
    effects = values.swapaxes(1, 2).reshape(n_rows * n_outputs, n_columns)
    bases, several = found.base_values.ravel(), n_outputs > 1
    columns = {"output": pl.Series(outputs * n_rows, dtype=pl.String)} if several else {}
    columns["prediction" if several else outputs[0]] = pl.Series(bases + effects.sum(axis=1))
    columns["base_value"] = pl.Series(bases)
    for name, own in zip(found.feature_names, effects.T, strict=True):
        columns[f"effect_{name}"] = pl.Series(own)
    if clash := [name for name in kept if name in columns]:
        raise InputError(f"--keep {listed(clash)} is also a column of the output. Rename it.")
    rows = np.arange(n_rows).repeat(n_outputs)
    return pl.DataFrame({name: cells.gather(rows) for name, cells in kept.items()} | columns)
