"""densekit predict: one row of predictions for each row of a table."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from densekit.cli import options
from densekit.cli.options import option
from densekit.cli.output import Outcome, check_output, say

_STANDARD_OUTPUT = Path("-")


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
    from densekit.formats.atomic import replacing
    from densekit.formats.model_file import read_record
    from densekit.messages import counted
    from densekit.prediction import Predictor
    from densekit.tables.io.writing import output_format

    record = read_record(model)
    reader = InputFiles(record, file, reading, memory_limit, *keep or ())
    predictor = Predictor(record, jobs)
    if interval is not None and record.kind == "SurrogateRegressor":
        from densekit.approximation.surrogate.predictor import SurrogatePredictor

        predictor = SurrogatePredictor(record, jobs)
    results, facts = reader.results(lambda X: predictor.columns(X, interval)), dict[str, Any]()
    if out != _STANDARD_OUTPUT:
        check_output(out, "--out", model, file, *reader.files.paths)
        output_format(out)
        with replacing(out) as temporary, temporary.open("wb") as stream:
            facts = {"out": out, "columns": reader.write(results, stream, out)}
    elif json:
        facts = {"predictions": [row for frame in results for row in frame.to_dicts()]}
    else:
        reader.write(results, sys.stdout.buffer, out)
    with redirect_stdout(sys.stderr):  # Standard output may carry the table.
        facts = reader.say_notices() | facts
        if out != _STANDARD_OUTPUT:
            say(f"Wrote {counted(reader.n_rows, 'row')} to {out}.")
    return Outcome(facts)
