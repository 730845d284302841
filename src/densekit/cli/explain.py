"""densekit explain: how much each column adds to each row's prediction."""

from pathlib import Path
from typing import Annotated, Any

from densekit.cli import options
from densekit.cli.options import option
from densekit.cli.output import Outcome, check_output, check_picture, say, say_rows
from densekit.errors import InputError

_MOST_PRINTED = 10
_VALUES_AT_A_TIME = 2**20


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
    from densekit.formats.atomic import replacing
    from densekit.formats.model_file import read_record
    from densekit.messages import counted
    from densekit.prediction import Predictor
    from densekit.prediction.explanation import Explanation, ImportanceTally
    from densekit.prediction.shapley import Explainer
    from densekit.tables.io.writing import output_format

    output_format(out)
    record = read_record(model)
    if record.schema is None:
        raise InputError(f"{model} holds a {record.kind}. Only tabular models can be explained.")
    reader = InputFiles(record, file, reading, memory_limit, *keep or ())
    other = InputFiles(record, background, reading, memory_limit) if background else None
    inputs = model, file, *reader.files.paths, *(other.files.paths if other else ())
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
    with replacing(out) as temporary, temporary.open("wb") as stream:
        columns = reader.write(reader.results(effects, most_rows), stream, out)
    facts = reader.say_notices(*other.notices() if other else ())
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
        figure = plots.explanation(found, output=output) if is_single else plots.importances(ranked)
        plots.canvas.save(figure, plot, dpi=150)
        say(f"Drew {plot}.")
    shares = dict(zip(ranked.names, ranked.shares, strict=True))
    if last:
        say("Each column's share of the effects:")
        say_rows([(name, f"{share:6.1%}") for name, share in shares.items()][:_MOST_PRINTED])
    return Outcome(facts | {"out": out, "columns": columns, "importances": shares})
