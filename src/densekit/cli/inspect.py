"""densekit inspect: what a model file holds."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from densekit.cli import options
from densekit.cli.output import say, say_json, say_rows

if TYPE_CHECKING:
    from densekit.spec.architecture import Architecture
    from densekit.spec.record import Record

# Each held-out metric's loss, as --loss spells it.
_LOSSES = {
    "log_loss": "log_loss",
    "rmse": "squared_error",
    "mae": "absolute_error",
    "poisson_deviance": "poisson",
    "pinball_loss": "quantile",
}


def inspect(model: options.Model, json: options.Json = False) -> None:
    """Describe a model: its target, loss, columns, networks and score."""
    from densekit.cli import describe, surrogate
    from densekit.formats.model_file import read_record
    from densekit.messages import counted, listed
    from densekit.spec.details import SurrogateDetails

    record = read_record(model)
    facts, is_surrogate = _facts(record), isinstance(record.details, SurrogateDetails)
    if json:
        columns = describe.column_facts(record.schema) if record.schema else None
        say_json(facts | {"columns": columns} | (surrogate.facts(record) if is_surrogate else {}))
        return
    say(f"{model}: {record.kind}, {counted(facts['parameters'], 'parameter')} in {facts['dtype']}.")
    predicted = listed(facts["target"], 5) or counted(record.n_outputs, "output")
    if facts["classes"] is None:
        say(f"Predicts {predicted}.")
    else:
        predicted = listed(facts["target"]) or "a class"
        say(f"Predicts {predicted}, among {listed(facts['classes'], 10)}.")
    if facts["loss"]:
        levels = ", ".join(f"{level:g}" for level in facts["quantiles"])
        say(f"Loss: {facts['loss']}{f', at {levels}' * (facts['loss'] == 'quantile')}.")
    say_decision(record)
    if record.schema:
        describe.say_validation(record.tabular.validation)
        say()
        describe.say_columns(record.schema)
    elif is_surrogate:
        surrogate.say_findings(record)
    elif facts["input_names"]:
        say(f"Inputs: {listed(facts['input_names'], 30)}.")
    say()
    say("Networks:")
    say_rows([(f"{count} ×", layers) for layers, count in Counter(facts["networks"]).items()])


def decision_facts(record: "Record") -> dict[str, Any]:
    """The positive label and the threshold of a model of two classes; nothing for any other."""
    from densekit.spec.record import Classes

    target = record.target
    if not isinstance(target, Classes) or target.multilabel or len(target.labels) != 2:
        return {}
    return {"positive": target.texts[target.positive], "threshold": target.threshold}


def say_decision(record: "Record") -> None:
    from densekit.messages import quoted

    if facts := decision_facts(record):
        name, threshold = quoted(facts["positive"]), facts["threshold"]
        say(f"The positive class, {name}, is predicted above a threshold of {threshold:.4g}.")


def _facts(record: "Record") -> dict[str, Any]:
    from densekit.prediction.inputs import input_names, output_names
    from densekit.spec.record import Classes, Quantities

    architectures = [member.network.architecture for member in record.members]
    target = record.target
    return {
        "kind": record.kind,
        "target": output_names(record),
        "classes": target.labels.tolist() if isinstance(target, Classes) else None,
        "parameters": sum(architecture.n_parameters for architecture in architectures),
        "dtype": record.members[0].network.dtype.name,
        "networks": [_layers(architecture) for architecture in architectures],
        "input_names": input_names(record),
        "validation": vars(record.tabular.validation) if record.schema else None,
        "loss": _LOSSES[record.tabular.validation.metric] if record.schema else None,
        "quantiles": target.quantiles if isinstance(target, Quantities) else (),
    } | decision_facts(record)


def _layers(architecture: "Architecture") -> str:
    steps = [str(architecture.n_inputs)]
    if blocks := sorted({type(block).__name__.lower() for block in architecture.front} - {"copy"}):
        steps.append(f"{architecture.layers[0].n_inputs} {'+'.join(blocks)}")
    for layer in architecture.layers:
        steps.append(f"{layer.n_outputs} {layer.activation.name}".removesuffix(" identity"))
    return " → ".join(steps)
