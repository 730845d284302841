"""The comment in a C header that says where a model holds, and how well."""

from densekit.formats.export.c_source import text
from densekit.spec.details import MeasuredAccuracy, NetworkDetails, SurrogateDetails
from densekit.spec.record import Record


def domain_comments(record: Record) -> list[str]:
    """Return the comment, or none if the model has no domain."""
    details = record.details
    if isinstance(details, NetworkDetails) and details.accuracy:
        lines = _measured(details.accuracy, record.members[0].network.dtype.name)
    elif isinstance(details, SurrogateDetails):
        lines = [f"Fitted to {details.n_runs} runs, and not meant for use outside their ranges:"]
        for i, column in enumerate(details.inputs.columns):
            name = f" ({text(column.name)})" if details.inputs.named else ""
            lines.append(f"  {_range(i, column.low, column.high)}{name}")
        for i, validation in enumerate(details.validations):
            lines.append(f"The held-out RMSE of y[{i}] is {validation.score:.3g}.")
    else:
        return []
    return ["/* " + "\n   ".join(lines) + " */"]


def _measured(accuracy: MeasuredAccuracy, dtype: str) -> list[str]:
    lines = ["The domain, outside which the network is not meant to be used:"]
    for i, (low, high) in enumerate(zip(accuracy.low, accuracy.high, strict=True)):
        lines.append(f"  {_range(i, low, high)}")
    lines.append(f"The largest error measured in {dtype}, on {accuracy.n_checked:d} fresh points:")
    relative = [f", and {error:.3g} of the value" for error in accuracy.relative_errors]
    for i, error in enumerate(accuracy.errors):
        lines.append(f"  y[{i}]: {error:.3g}{relative[i] if i < len(relative) else ''}")
    return lines


def _range(position: int, low: float, high: float) -> str:
    return f"{float(low)!r} <= x[{position}] <= {float(high)!r}"
