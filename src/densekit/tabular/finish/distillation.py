"""Distils an ensemble into one network (Hinton et al., 2015).

The student learns the teacher's outputs on the training rows, and on many more rows that are made
by giving a row some columns of others, as in MUNGE (Buciluă et al., 2006).
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from densekit.engine.samples import Samples
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array
from densekit.spec.record import Member
from densekit.tables import Columns
from densekit.tabular.features.interactions import Interaction
from densekit.tabular.features.layout import RELEVANCE_ROWS, InputLayout, relevance
from densekit.tabular.members.mixing import mix_rows
from densekit.tabular.members.plan import (
    ROWS_PER_COLUMN,
    STUDENT_NUMBERS,
    STUDENT_VIEWS,
    StudentPlan,
)
from densekit.tabular.members.training import MemberRun, RunSpec, raw_outputs, train_runs
from densekit.tabular.options import Resources
from densekit.tabular.problem.splits import Split
from densekit.tabular.problem.task import MOST_ENCODING_TARGETS, Task
from densekit.tabular.problem.transforms import linked
from densekit.training.driver import Ending

_STUDENT_INTERACTIONS = 24
_MIXED_SHARES = 0.08, 0.2, 0.4  # Of a made row's columns, which come from other rows.
_LEAST_REAL_SHARE = 0.2  # Of the labelled rows. A short table's own are repeated to fill it.
_FIDELITY_ROWS = 2_000
_BLOCK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Encoded rows that stand for the training table: all of it, or a sample."""

    layout: InputLayout
    inputs: Array
    rows: Array  # The positions in `inputs` to use, in random order.
    weights: Array  # One for each of `rows`.
    # If the layout has interactions: those, the table's columns, and the fold of each of `rows`.
    interactions: Sequence[Interaction] = ()
    columns: Columns | None = None
    folds: Array | None = None

    def mixed(self, base: Array, rng: np.random.Generator) -> Array:
        """Return the inputs of these of `rows`, each with some columns taken from another row."""
        own, other = self.rows[base], rng.choice(self.rows, len(base))
        inputs, swapped, _ = mix_rows(self.layout, self.inputs, (own, other), _MIXED_SHARES, rng)
        if self.columns is not None and self.folds is not None and self.interactions:
            values = [
                None
                if x is None or place >= swapped.shape[1]
                else x[np.where(swapped[:, place], other, own)]
                for place, x in enumerate(self.columns.values)
            ]
            inputs[:, self.layout.interactions.start :] = np.array(
                [each.inputs(values, self.folds[base]) for each in self.interactions]
            ).T
        return inputs

    def common_interactions(self) -> list[int]:
        """Return the places of the interactions that the most folds found, each once."""
        keys = [each.key for each in self.interactions]
        common = Counter(keys).most_common(_STUDENT_INTERACTIONS)
        return [self.layout.interactions[keys.index(key)] for key, _ in common]


def student_inputs(
    teacher: Callable[[Array], Array], table: TrainingRows, n_rows: int, with_interactions: bool
) -> tuple[InputLayout, Array]:
    """Return the student's layout and its places. `n_rows` is that of the whole table."""
    layout, numbers = table.layout, np.arange(table.layout.n_numbers)
    most = max(STUDENT_NUMBERS, n_rows // ROWS_PER_COLUMN)
    if len(numbers) > most:
        some = table.inputs[table.rows[:RELEVANCE_ROWS]]
        shares = _relevance(layout, some, teacher(some))[layout.start("scaled") + numbers]
        numbers = np.sort(np.argsort(-shares, kind="stable")[:most])
    interactions = table.common_interactions() if with_interactions else []
    return layout.narrowed(STUDENT_VIEWS, numbers.tolist(), interactions)


def _relevance(layout: InputLayout, inputs: Array, outputs: Array) -> Array:
    most_varied = np.argsort(-outputs.var(axis=0), kind="stable")[:MOST_ENCODING_TARGETS]
    return relevance(layout, inputs, outputs[:, most_varied])


class Student(NamedTuple):
    """A distilled network, and how much it adds to the teacher's loss on rows new to it."""

    member: Member
    plan: StudentPlan
    excess_loss: float


def distil(
    teacher: Callable[[Array], Array],
    task: Task,
    table: TrainingRows,
    plan: StudentPlan,
    resources: Resources,
    rng: np.random.Generator,
) -> tuple[Student | None, Ending]:
    """Return the student, or None if its training was cut short or diverged."""
    layout, transform = plan.layout, task.student_transform
    n_real = int(np.clip(len(table.rows), _LEAST_REAL_SHARE * plan.n_rows, plan.n_rows / 2))
    inputs = np.empty((plan.n_rows + _FIDELITY_ROWS, layout.n_inputs), np.float32)
    outputs = np.empty((len(inputs), task.n_outputs), np.float32)
    size = max(_BLOCK_VALUES // table.layout.n_inputs, 64)
    starts = [*range(0, n_real, size), *range(n_real, len(inputs), size)]
    for start, end in zip(starts, [*starts[1:], len(inputs)], strict=True):
        if time.monotonic() > resources.deadline:
            return None, Ending.OUT_OF_TIME
        base = np.arange(start, end) % len(table.rows)
        block = table.inputs[table.rows[base]] if start < n_real else table.mixed(base, rng)
        inputs[start:end], outputs[start:end] = block[:, plan.places], teacher(block)
    samples = Samples.of(inputs, transform.targets(outputs), None, inputs.dtype)
    training = np.arange(plan.n_rows)
    spec = RunSpec(
        plan.config, layout, transform, int(rng.integers(2**32)), device=resources.device
    )
    some = slice(None, None, len(training) // RELEVANCE_ROWS + 1)
    run = MemberRun(
        spec,
        samples,
        lambda: Split(training, training[:0]),
        lambda _: _relevance(layout, inputs[some], outputs[some]),
    )
    ending = train_runs([run], resources)
    if run.result is None or not isinstance(network := run.result.model, Network):
        return None, ending
    found = linked(transform.link, raw_outputs(network, inputs[plan.n_rows :]).astype(float))
    excess = task.excess_losses(found, outputs[plan.n_rows :].astype(float)).mean()
    return Student(Member(network, transform.link), plan, float(excess)), ending
