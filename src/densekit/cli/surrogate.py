"""densekit fit --surrogate, and what the commands print about a surrogate."""

from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

from densekit.cli import describe
from densekit.cli.output import figure, say, say_json, say_notices, say_rows
from densekit.errors import InputError
from densekit.formats.model_file import write_record
from densekit.messages import counted, listed
from densekit.prediction.inputs import output_names
from densekit.spec.details import SurrogateDetails
from densekit.spec.record import Record
from densekit.tables.io.sources import Files
from densekit.tables.preparation.roles import Roles
from densekit.tables.schema.columns import span


def refuse_options(**given: object) -> None:
    """`given` has a true value for each option of tabular models that the user set."""
    for option, value in given.items():
        if value:
            name = option.replace("_", "-")
            raise InputError(f"--surrogate cannot use --{name}. Leave one of them out.")


def fit(
    files: Files,
    roles: Roles,
    out: Path,
    time_limit: float | None,
    seed: int,
    jobs: int | None,
    json: bool,
) -> None:
    from densekit.approximation.surrogate.fit import fit_record
    from densekit.approximation.surrogate.training_runs import runs_of_source

    started, runs = monotonic(), runs_of_source(files, roles)
    say(f"{files.title}: fitting a surrogate to {counted(len(runs.X), 'run')}.", aside=json)
    say(f"Target: {listed(runs.output_names, 5)}.", aside=json)
    say_notices(runs.notices, aside=json)
    record = fit_record(runs, time_limit, seed, jobs, validate=True)
    write_record(record, out)
    say_findings(record, aside=json)
    say(aside=json)
    say(f"Saved the model to {out} after {monotonic() - started:.1f} s.", aside=json)
    if json:
        target, seconds = runs.output_names, monotonic() - started
        say_json({"model": out, "target": target, **facts(record), "seconds": seconds})


def facts(record: Record) -> dict[str, Any]:
    details = record.details
    assert isinstance(details, SurrogateDetails)
    columns = describe.column_facts(details.inputs)
    for column, importance in zip(columns, details.importances, strict=True):
        column["importance"] = importance
    return {
        "rows": details.n_runs,
        "columns": columns,
        "noise_std": details.noise,
        "validation": list(map(asdict, details.validations)) or None,
        "notices": details.notices,
    }


def say_findings(record: Record, *, aside: bool = False) -> None:
    """Print which inputs matter, and each output's noise and held-out error."""
    details = record.details
    assert isinstance(details, SurrogateDetails)
    inputs = zip(details.inputs.columns, details.importances, strict=True)
    rows = [(column.name, span(column), f"{share:.1%}") for column, share in inputs]
    say(aside=aside)
    say_rows([("Input", "Range", "Importance"), *rows], aside=aside)

    names = output_names(record) or [str(number) for number in range(record.n_outputs)]
    outputs = [["Output", "Noise"]]
    outputs += [[name, figure(noise)] for name, noise in zip(names, details.noise, strict=True)]
    if details.validations:
        outputs[0] += ["Held-out RMSE", "Constant guess"]
        for row, validation in zip(outputs[1:], details.validations, strict=False):
            row += [figure(validation.score), figure(validation.constant)]
    say(aside=aside)
    say_rows(outputs, aside=aside)
    for validation in details.validations[:1]:
        say(f"Measured {validation.method}, on {counted(validation.rows, 'run')}.", aside=aside)
