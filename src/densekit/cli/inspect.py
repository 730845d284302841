"""densekit inspect: what a model file holds."""

from densekit.cli import options
from densekit.cli.output import Outcome


def inspect(model: options.Model) -> Outcome:
    """Describe a model: its target, loss, columns, networks and score."""
    from densekit.cli.describe import say_model
    from densekit.formats.model_file import read_record

    return Outcome(say_model(str(model), read_record(model)))
