"""densekit predict, evaluate and explain: the commands that run a saved model on a table."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from densekit.cli import options
from densekit.cli.options import option
from densekit.cli.output import (
    Outcome,
    check_output,
    check_picture,
    figure,
    say,
    say_notices,
    say_rows,
)
from densekit.errors import InputError
from densekit.messages import counted, left_out

_STANDARD_OUTPUT = Path("-")
_MOST_PRINTED = 10
_VALUES_AT_A_TIME = 2**20


def predict(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    out: Annotated[
        Path, option("FILE", "A .csv, .tsv, .xlsx, .parquet or .jsonl; - for standard output.")
    ] = _STANDARD_OUTPUT,
    keep: options.Keep = None,
    interval: Annotated[
        float | None, option("SHARE", "Add bounds that hold this share of targets, like 0.9.")
    ] = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
    json: options.Json = False,
) -> Outcome:
    """Predict for every row of a table."""
    from densekit.cli.rows import InputFiles
    from densekit.formats.model_file import read_record
    from densekit.prediction import Predictor
    from densekit.tables.io.writing import write_table

    record = read_record(model)
    reader = InputFiles(record, file, reading, memory_limit, *keep or ())
    predictor = Predictor(record, jobs)
    if interval is not None and record.kind == "SurrogateRegressor":
        from densekit.approximation.surrogate.fit import SurrogatePredictor

        predictor = SurrogatePredictor(record, jobs)
    results, facts = reader.results(lambda X: predictor.columns(X, interval)), dict[str, Any]()
    if out != _STANDARD_OUTPUT:
        check_output(out, "--out", model, file, *reader.files.paths)
        facts = reader.write(results, out)
    elif json:
        facts = {"predictions": [row for frame in results for row in frame.to_dicts()]}
    else:
        write_table(results, sys.stdout.buffer, out, reader.kept)
        sys.stdout.flush()
    with redirect_stdout(sys.stderr):  # Standard output may carry the table.
        facts = reader.say_notices() | facts
        if out != _STANDARD_OUTPUT:
            say(f"Wrote {counted(reader.n_rows, 'row')} to {out}.")
    return Outcome(facts)


def evaluate(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    target: Annotated[
        list[str] | None, option("COLUMN", "The true values.  [default: the training target]")
    ] = None,
    weight: Annotated[
        str | None, option("COLUMN", "How much each row counts.  [default: as in training]")
    ] = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
) -> Outcome:
    """Score a model on a table whose targets are known."""
    from densekit.cli.describe import say_decision
    from densekit.cli.rows import InputFiles
    from densekit.formats.model_file import read_record
    from densekit.metrics import name_of
    from densekit.prediction import Predictor
    from densekit.prediction.evaluation import Evaluation, target_names, weighing, weight_name

    record = read_record(model)
    reader = InputFiles(record, file, reading, memory_limit)
    evaluation = Evaluation(Predictor(record, jobs))
    for table in reader.tables(reader.files):
        names, weight = target_names(record, table, target), weight_name(record, table, weight)
        evaluation.add(
            reader.inputs(table, [*names, *filter(None, [weight])]), table, names, weight
        )
    by_target = evaluation.by_target(reader.files.title)
    say(f"{reader.files.title}: scored {counted(evaluation.n_rows, 'row')}.")
    say_notices(left_out(n_without := reader.n_rows - evaluation.n_rows))
    facts = reader.say_notices(*evaluation.notices(), *weighing(record, weight, "--weight"))
    facts |= say_decision(record) | {"weight": weight}
    for name, result in by_target.items():
        ours, constant = result["model"], result["constant"]
        rows = [(name_of(key), figure(ours[key]), figure(constant[key])) for key in ours]
        say()
        say_rows([(name, "model", "constant guess"), *rows])
    counts = {"rows": evaluation.n_rows, "rows_without_target": n_without}
    return Outcome(facts | counts | {"targets": by_target})


def explain(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    out: Annotated[Path, option("FILE", "A .csv, .tsv, .xlsx, .parquet or .jsonl.")],
    plot: Annotated[
        Path | None,
        option("FILE.png", "Draw the columns' importance, or a single row's explanation."),
    ] = None,
    background: Annotated[
        str | None, option("FILE", "Rows to compare with, in place of the training rows.")
    ] = None,
    keep: options.Keep = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
) -> Outcome:
    """Say how much each column adds to each row's prediction."""
    from densekit.cli.rows import InputFiles
    from densekit.formats.model_file import read_record
    from densekit.prediction import Predictor
    from densekit.prediction.explanation import Explanation, ImportanceTally
    from densekit.prediction.shapley import Explainer

    record = read_record(model)
    if record.schema is None:
        raise InputError(f"{model} holds a {record.kind}. Only tabular models can be explained.")
    reader = InputFiles(record, file, reading, memory_limit, *keep or ())
    other = InputFiles(record, background, reading, memory_limit) if background else None
    inputs: list[Any] = [model, file, *reader.files.paths, *(other.files.paths if other else ())]
    check_output(out, "--out", *inputs)
    if plot:
        check_picture(plot, *inputs, out)
    given = map(other.inputs, other.tables(other.files)) if other else None
    explainer = Explainer(Predictor(record, jobs), given=given)
    tally, last = ImportanceTally(record), list[Explanation]()

    def effects(X: Any) -> dict[str, Any]:
        found = Explanation.of(explainer, [X])
        tally.add(found.by_output)
        last[:] = [found] if len(found.values) else last
        return found.columns()

    most_rows = max(_VALUES_AT_A_TIME // (len(record.schema.columns) * record.n_outputs), 1)
    facts = reader.write(reader.results(effects, most_rows), out)
    facts |= reader.say_notices(*other.notices() if other else ())
    say(f"Explained {counted(reader.n_rows, 'row')} in {out}.")
    ranked = tally.result().ranked()
    if plot:
        from densekit import plots

        if not last:
            raise InputError(f"{reader.files.title} has no rows, so there is nothing to draw.")
        [found] = last  # Of several classes, the likeliest is the one to account for.
        totals = found.base_values[0] + found.values[0].sum(axis=0)
        output = int(totals.argmax()) if found.is_probability else 0
        is_single = reader.n_rows == 1
        drawn = plots.explanation(found, output=output) if is_single else plots.importances(ranked)
        plots.canvas.save(drawn, plot, dpi=150)
        say(f"Drew {plot}.")
    shares = dict(zip(ranked.names, ranked.shares, strict=True))
    if last:
        say("Each column's share of the effects:")
        say_rows([(name, f"{share:6.1%}") for name, share in shares.items()][:_MOST_PRINTED])
    return Outcome(facts | {"importances": shares})
