"""densekit evaluate: score a model on a table whose targets are known."""

from typing import Annotated

from densekit.cli import options
from densekit.cli.options import option
from densekit.cli.output import Outcome, figure, say, say_notices, say_rows


def evaluate(
    model: options.Model,
    file: options.File,
    reading: options.Reading,
    target: Annotated[
        list[str] | None, option("COLUMN", "The true values.  [default: the training target]")
    ] = None,
    jobs: options.Jobs = None,
    memory_limit: options.MemoryLimit = None,
) -> Outcome:
    """Score a model on a table whose targets are known."""
    from densekit.cli.describe import say_decision
    from densekit.cli.rows import InputFiles
    from densekit.formats.model_file import read_record
    from densekit.messages import counted, left_out
    from densekit.metrics import name_of
    from densekit.prediction import Predictor
    from densekit.prediction.evaluation import Evaluation, target_names

    record = read_record(model)
    reader = InputFiles(record, file, reading, memory_limit)
    evaluation = Evaluation(Predictor(record, jobs))
    for table in reader.tables(reader.files):
        names = target_names(record, table, target)
        evaluation.add(reader.inputs(table, names), table, names)
    by_target = evaluation.by_target(reader.files.title)
    say(f"{reader.files.title}: scored {counted(evaluation.n_rows, 'row')}.")
    say_notices(left_out(n_without := reader.n_rows - evaluation.n_rows))
    facts = reader.say_notices(*evaluation.notices()) | say_decision(record)
    for name, result in by_target.items():
        ours, constant = result["model"], result["constant"]
        rows = [(name_of(key), figure(ours[key]), figure(constant[key])) for key in ours]
        say()
        say_rows([(name, "model", "constant guess"), *rows])
    counts = {"rows": evaluation.n_rows, "rows_without_target": n_without}
    return Outcome(facts | counts | {"targets": by_target})
