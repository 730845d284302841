"""densekit evaluate: score a model on a table whose targets are known."""

from typing import Annotated

import typer

from densekit.cli import options
from densekit.cli.output import figure, say, say_json, say_notices, say_rows


@options.reads_tables
def evaluate(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    target: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="The true values.  [default: the training target]"),
    ] = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
    json: options.Json = False,
) -> None:
    """Score a model on a table whose targets are known."""
    from densekit.cli.inspect import decision_facts, say_decision
    from densekit.formats.model_file import read_record
    from densekit.messages import counted, left_out
    from densekit.metrics import name_of
    from densekit.prediction import Predictor
    from densekit.prediction.evaluation import Evaluation, target_names
    from densekit.prediction.inputs import InputReader
    from densekit.tables.io.sources import Files
    from densekit.tables.preparation.roles import column_names
    from densekit.tables.schema.columns import category_names

    record = read_record(model)
    files = Files.of(file, reading, category_names(record.schema))
    reader, evaluation = InputReader(record, memory_limit), Evaluation(Predictor(record, jobs))
    for table in reader.tables(files):
        names = column_names(table, target, "--target") or target_names(record, table)
        evaluation.add(reader.inputs(table, names), table, names)
    by_target = evaluation.by_target(files.title)
    n_without = reader.n_rows - evaluation.n_rows
    notices = [*reader.notices(), *evaluation.notices()]

    say(f"{files.title}: scored {counted(evaluation.n_rows, 'row')}.", aside=json)
    say_notices([*left_out(n_without), *notices], aside=json)
    if json:
        facts = {"rows": evaluation.n_rows, "rows_without_target": n_without, "targets": by_target}
        facts |= decision_facts(record)
        say_json(facts | {"notices": [notice.text for notice in notices]})
        return
    say_decision(record)
    for name, result in by_target.items():
        pairs = [(key, value, result["constant"][key]) for key, value in result["model"].items()]
        rows = [(name_of(key), figure(ours), figure(constant)) for key, ours, constant in pairs]
        say()
        say_rows([(name, "model", "constant guess"), *rows])
