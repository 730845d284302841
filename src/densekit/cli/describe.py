"""A model in words. Each function prints a part of it, and returns the same as facts for JSON."""

from collections import Counter
from typing import Any

from densekit import metrics
from densekit.cli.output import figure, say, say_rows
from densekit.messages import counted, listed, quoted
from densekit.prediction.inputs import array_schema, output_names
from densekit.prediction.trend import describe_series
from densekit.spec.architecture import Architecture
from densekit.spec.details import SurrogateDetails, Validation
from densekit.spec.record import Classes, Quantities, Record
from densekit.spec.schema import Column, Kind, Schema
from densekit.tables.schema.columns import span
from densekit.tables.schema.inference import remark_on

Facts = dict[str, Any]

# Each held-out metric's loss, as --loss spells it.
_LOSSES = {
    "log_loss": "log_loss",
    "rmse": "squared_error",
    "mae": "absolute_error",
    "poisson_deviance": "poisson",
    "gamma_deviance": "gamma",
    "tweedie_deviance": "tweedie",
    "pinball_loss": "quantile",
}
_MEANINGS = {
    "log_loss": "each class's probability",
    "mae": "the median",
    "pinball_loss": "quantiles",
}


def say_model(title: str, record: Record) -> Facts:
    target, names, inputs = record.target, output_names(record), array_schema(record)
    networks = [_layers(member.network.architecture) for member in record.members]
    facts: Facts = {
        "kind": record.kind,
        "target": names,
        "classes": target.labels.tolist() if isinstance(target, Classes) else None,
        "parameters": record.n_parameters,
        "dtype": record.dtype.name,
        "networks": networks,
        "input_names": [column.name for column in inputs.columns] if inputs.named else [],
        "validation": None,
        "loss": _LOSSES[record.tabular.validation.metric] if record.schema else None,
        "quantiles": target.quantiles if isinstance(target, Quantities) else (),
        "columns": None,
    }
    say(f"{title}: {record.kind}, {counted(record.n_parameters, 'parameter')} in {record.dtype}.")
    if isinstance(target, Classes):
        say(f"Predicts {listed(names) or 'a class'}, among {listed(facts['classes'], 10)}.")
    else:
        say(f"Predicts {listed(names, 5) or counted(record.n_outputs, 'output')}.")
    if record.schema:
        say(_what_it_is(record))
    if facts["loss"]:
        levels = ", ".join(f"{level:g}" for level in facts["quantiles"])
        if facts["loss"] == "tweedie" and isinstance(target, Quantities):
            facts["power"], levels = target.power, f"a power of {target.power:g}"
        say(
            f"Loss: {facts['loss']}{f', at {levels}' * (facts['loss'] in ('quantile', 'tweedie'))}."
        )
    facts |= say_decision(record)
    if record.schema:
        facts |= say_directions(record)
        facts |= (
            say_series(record)
            | say_validation(record.tabular.validation)
            | say_columns(record.schema)
        )
    elif isinstance(record.details, SurrogateDetails):
        facts |= say_surrogate(record)
    elif facts["input_names"]:
        say(f"Inputs: {listed(facts['input_names'], 30)}.")
    say()
    say("Networks:")
    say_rows([(f"{count} ×", layers) for layers, count in Counter(networks).items()])
    return facts


def _what_it_is(record: Record) -> str:
    details, used = record.tabular, sum(c.kind is not Kind.IGNORED for c in record.columns)
    n_models = sum(own.networks for own in details.members if own.share)
    made = f"the average of {len(record.members)} neural networks"
    if len(record.members) == 1:
        made = "one neural network" + f", which learnt from a blend of {n_models} models" * (
            n_models > 1
        )
    gives = _MEANINGS.get(details.validation.metric, "the mean to expect")
    weighed = f" Training weighed rows by {quoted(details.weight_column)}." * bool(
        details.weight_column
    )
    return f"It is {made}. From {counted(used, 'column')}, it gives {gives} for a row.{weighed}"


def say_decision(record: Record) -> Facts:
    """Only a model of two classes or of several labels has a threshold."""
    target = record.target
    if isinstance(target, Classes) and target.thresholds:
        pairs = zip(target.texts, target.thresholds, strict=True)
        say("Any number of these labels may apply, each above its own threshold:")
        say_rows([(label, f"{threshold:.4g}") for label, threshold in pairs])
        return {"threshold": target.thresholds}
    if not isinstance(target, Classes) or not target.is_binary:
        return {}
    name, threshold = target.texts[target.positive], target.threshold
    say(f"The positive class, {quoted(name)}, is predicted above a threshold of {threshold:.4g}.")
    return {"positive": name, "threshold": threshold}


def say_directions(record: Record) -> Facts:
    pairs = zip(record.columns, record.tabular.directions, strict=False)
    directions = {column.name: sign for column, sign in pairs if sign}
    what, target = "prediction", record.target
    if isinstance(target, Classes):
        name = quoted(target.texts[target.positive]) if target.is_binary else "each label"
        what = f"probability of {name}"
    for sign, verb in (1, "falls"), (-1, "rises"):
        if names := [name for name, own in directions.items() if own == sign]:
            say(f"The {what} never {verb} with more of {listed(names, 20)}.")
    return {"monotonic_cst": directions} if directions else {}


def say_series(record: Record) -> Facts:
    if not (series := describe_series(record)):
        return {}
    say(series.pop("text"))
    return {"series": series}


def say_validation(validation: Validation) -> Facts:
    metric, naive = metrics.name_of(validation.metric), validation.naive
    other = "a constant guess" if naive is None else "the seasonal naive forecast"
    against = figure(validation.constant if naive is None else naive)
    say(f"Held-out {metric}: {figure(validation.score)}, against {against} for {other}.")
    say(f"Measured {validation.method}, on {counted(validation.rows, 'row')}.")
    if rows := [(steps, figure(own), figure(other)) for steps, own, other in validation.by_steps()]:
        say_rows([("Steps ahead", "Model", "Naive"), *rows])
    return {"validation": vars(validation)}


def say_columns(schema: Schema) -> Facts:
    say("\nColumns:")
    say_rows([(column.name, column.kind, _remarks(column)) for column in schema.columns])
    return {"columns": list(map(_column_facts, schema.columns))}


def say_surrogate(record: Record) -> Facts:
    """Print which inputs matter, and each output's noise and held-out error."""
    details = record.details
    assert isinstance(details, SurrogateDetails)
    inputs = list(zip(details.inputs.columns, details.importances, strict=True))
    rows = [(c.name, listed(c.levels) or span(c), f"{share:.1%}") for c, share in inputs]
    say()
    say_rows([("Input", "Range", "Importance"), *rows])

    names = output_names(record) or [str(number) for number in range(record.n_outputs)]
    outputs = [["Output", "Noise"]]
    outputs += [[name, figure(noise)] for name, noise in zip(names, details.noise, strict=True)]
    if details.validations:
        outputs[0] += ["Held-out RMSE", "Constant guess"]
        for row, validation in zip(outputs[1:], details.validations, strict=False):
            row += [figure(validation.score), figure(validation.constant)]
    say()
    say_rows(outputs)
    for validation in details.validations[:1]:
        say(f"Measured {validation.method}, on {counted(validation.rows, 'run')}.")
    return {
        "rows": details.n_runs,
        "columns": [_column_facts(column) | {"importance": share} for column, share in inputs],
        "noise_std": details.noise,
        "validation": list(map(vars, details.validations)) or None,
        "notices": details.notices,
    }


def _column_facts(column: Column) -> Facts:
    facts: Facts = {"name": column.name, "kind": column.kind, "note": remark_on(column)}
    if column.has_codes:
        return facts | {"levels": len(column.levels)}
    return facts | {"low": column.low, "high": column.high} if column.is_measure else facts


def _remarks(column: Column) -> str:
    if column.kind in (Kind.IGNORED, Kind.SPARSE):
        return column.note
    if column.kind is Kind.VECTOR:
        return counted(len(column.means), "number")
    if column.kind is Kind.CATEGORY:
        examples = f": {listed(column.levels)}" if column.levels else ""
        contents = f"{counted(len(column.levels), 'value')}{examples}"
    elif column.kind is Kind.TEXT:
        also = f", and a category of {counted(len(column.levels), 'value')}"
        contents = f"hashed words{also if column.levels else ''}"
    else:
        contents = span(column)
    return f"{contents} ({remark})" if (remark := remark_on(column)) else contents


def _layers(architecture: Architecture) -> str:
    steps = [str(architecture.n_inputs)]
    if blocks := sorted({type(block).__name__.lower() for block in architecture.front} - {"copy"}):
        steps.append(f"{architecture.layers[0].n_inputs} {'+'.join(blocks)}")
    for layer in architecture.layers:
        steps.append(f"{layer.n_outputs} {layer.activation.name}".removesuffix(" identity"))
    return " → ".join(steps)
