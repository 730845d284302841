"""densekit evaluate: score a model on a table whose targets are known."""

from typing import Annotated

import typer

from densekit.cli import options
from densekit.cli.output import METRICS, figure, say, say_json, say_rows, warn


def evaluate(
    model: options.Model,
    file: options.File,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The true values.  [default: the training target]"),
    ] = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
    sheet: options.Sheet = None,
    header_row: options.HeaderRow = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    encoding: options.Encoding = None,
    json: options.Json = False,
) -> None:
    """Score a model on a table whose targets are known."""
    from densekit.cli.inputs import Pieces
    from densekit.cli.scores import Scores, target_names
    from densekit.formats.model_file import read_record
    from densekit.messages import counted
    from densekit.prediction import Predictor
    from densekit.tables.io.sources import Files
    from densekit.tables.schema.columns import category_names
    from densekit.tables.schema.roles import column_names

    record = read_record(model)
    reading = options.read_options(sheet, header_row, decimal, date_order, encoding)
    files = Files.of(file, reading, category_names(record.schema))
    pieces, scores = Pieces(files, memory_limit, record), Scores(Predictor(record, jobs))
    for table in pieces:
        names = column_names(table, target, "--target") or target_names(record, table)
        scores.add(pieces.inputs(table, names), table, names)
    by_target = scores.by_target(files.title)
    notices = pieces.notices() + scores.notices()
    left_out = pieces.n_rows - scores.n_rows

    say(f"{files.title}: scored {counted(scores.n_rows, 'row')}.", aside=json)
    for note in pieces.notes:
        say(note.text, aside=json)
    if left_out:
        say(f"Left out {counted(left_out, 'row')} without a target.", aside=json)
    for notice in notices:
        warn(notice)
    if json:
        facts = {"rows": scores.n_rows, "rows_without_target": left_out}
        say_json(
            facts | {"targets": by_target, "notices": [*(n.text for n in pieces.notes), *notices]}
        )
        return
    for name, result in by_target.items():
        pairs = [(key, value, result["constant"][key]) for key, value in result["model"].items()]
        rows = [(METRICS[key], figure(ours), figure(constant)) for key, ours, constant in pairs]
        say()
        say_rows([(name, "model", "constant guess"), *rows])
