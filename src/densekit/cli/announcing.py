"""What `fit` says of a training table before it trains."""

from typing import Any

from densekit.cli.describe import column_facts, say_columns
from densekit.cli.output import say, warn
from densekit.messages import counted, listed
from densekit.tables import find_giveaways, read_columns
from densekit.tables.schema.roles import TrainingSet


def announce(data: TrainingSet, n_streamed: int | None, aside: bool) -> dict[str, Any]:
    """Print every decision before the wait, so that a wrong one costs no time, and return them.

    If there are `n_streamed` rows in all, `data` is a sample of them.
    """
    features, n_without = data.features, len(data.present) - len(data.features)
    if n_streamed is None:
        say(f"{features.source}: training on {counted(len(features), 'row')}.", aside=aside)
    else:
        say(f"{features.source}: training on {counted(n_streamed, 'row')}, in pieces.", aside=aside)
    for note in (*features.notes, *data.target.notices):
        say(note.text, aside=aside)
    if n_streamed is None:
        say_left_out(n_without, aside)
    labels = data.target.labels
    among = "" if labels is None else f" among {listed(labels.tolist(), 5)}"
    say(f"Target: {listed(data.y.names, 5)}, {data.target.task}{among}.", aside=aside)
    say(aside=aside)
    say_columns(data.schema, aside=aside)
    giveaways = find_giveaways(read_columns(features, data.schema), data.schema, data.target)
    for message in giveaways:
        warn(message)
    return {
        "task": data.target.task,
        "target": data.y.names,
        "classes": labels,
        "rows": len(features),
        "rows_without_target": n_without,
        "streamed": n_streamed is not None,
        "columns": column_facts(data.schema),
        "notices": [*(note.text for note in features.notes), *giveaways],
    }


def say_left_out(n_rows: int, aside: bool) -> None:
    if n_rows:
        say(f"Left out {counted(n_rows, 'row')} without a target.", aside=aside)
