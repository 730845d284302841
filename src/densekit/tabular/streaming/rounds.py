"""One round of every network on one block. It depends only on its arguments."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from densekit.engine.cpu.shuffling import shuffled
from densekit.engine.samples import Samples
from densekit.engine.threads import thread_count
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.tabular.designs import Design
from densekit.tabular.goals import Head
from densekit.tabular.race import Limits
from densekit.tabular.streaming.blocks import Block, Timetable
from densekit.tabular.streaming.job import Draw
from densekit.tabular.streaming.syllabus import Syllabus
from densekit.training.driver import Ending, Work, run
from densekit.training.loop import Fit
from densekit.training.trainer import Trainer

_STEPS_PER_LANE_SQUARED = 2_000
# Each network's trainers from earlier rounds in this process. Planning one takes about 10 ms.
_IDLE: WeakKeyDictionary[Syllabus, list[list[Trainer]]] = WeakKeyDictionary()


class State(NamedTuple):
    slots: tuple[Parameters, ...]  # The parameters, then the optimiser's state once it has any.
    step: int


class Round(NamedTuple):
    number: int
    done: float  # The share of the schedule that is over at its end.
    judged: bool  # Whether to measure the held-out loss of the networks as they come in.
    states: Sequence[State]
    factors: Array  # What each class's weights are multiplied by.


class Outcome(NamedTuple):
    """For each network: its new state, and its losses as (Σ weight · loss, Σ weight)."""

    states: list[State]
    training: Array
    held: Array
    ending: Ending


@dataclass(frozen=True, eq=False)
class Pupil:
    design: Design
    head: Head
    sees_held: bool = False  # A forecast needs the latest rows, which are also the held-out ones.


def enrol(syllabus: Syllabus) -> list[Pupil]:
    heads = syllabus.outline.goal.heads
    pupils = [Pupil(design, heads[design.head]) for design in syllabus.designs]
    return pupils + [replace(p, sees_held=True) for p in pupils if syllabus.outline.in_time]


def first_states(syllabus: Syllabus) -> list[State]:
    states = []
    for number, pupil in enumerate(enrol(syllabus)):
        rng = syllabus.outline.job.chance(Draw.START, number + 1)
        hints = syllabus.relevance if pupil.design.focus else None
        network = pupil.design.network(syllabus.layout, pupil.head, rng, hints)
        states.append(State((dict(network.parameters),), 0))
    return states


def choose_timetable(syllabus: Syllabus, n_lanes: int) -> Timetable:
    longest, outline = max(syllabus.designs, key=_n_seen), syllabus.outline
    block_rows = max(outline.job.piece_bytes // syllabus.row_bytes, 2 * longest.batch_size)
    # With more lanes than this, averaging their weights would cost more time than they save.
    useful = max(math.isqrt(longest.n_steps // _STEPS_PER_LANE_SQUARED), 2)
    n_lanes = min(n_lanes, useful, max(outline.n_rows // longest.batch_size, 1))
    return Timetable.of(outline.n_rows, block_rows, _n_seen(longest), longest.n_steps, n_lanes)


def weights_of(block: Block, factors: Array) -> Array:
    weights: Array = block.facts["weight"] * factors[block.classes(len(factors))]
    return weights


def network_of(syllabus: Syllabus, pupil: Pupil, parameters: Parameters) -> Network:
    architecture = pupil.design.architecture(syllabus.layout, len(pupil.head.start))
    return Network(architecture, parameters)


def train_round(
    syllabus: Syllabus,
    block: Block,
    jury: Block,
    timetable: Timetable,
    round_: Round,
    lane: int,
    limits: Limits,
) -> Outcome:
    """`jury` is this lane's part of the held-out rows."""
    pupils, job = enrol(syllabus), syllabus.outline.job
    shape = len(pupils), 2
    outcome = Outcome(list(round_.states), np.zeros(shape), np.zeros(shape), Ending.FINISHED)
    longest = max(map(_n_seen, syllabus.designs))
    n_jobs = max(thread_count(limits.n_jobs) // len(pupils), 1)
    idle = _IDLE.setdefault(syllabus, [[] for _ in pupils])

    def work(number: int) -> Work[None]:
        pupil, state = pupils[number], round_.states[number]
        rng = job.chance(Draw.ROUND, round_.number, lane, number)
        share = _n_seen(pupil.design) / longest * timetable.repeats
        order = _order(np.flatnonzero(~block.facts["held"] | pupil.sees_held), share, pupil, rng)
        trainer = _trainer(syllabus, pupil, state, idle[number], limits.device, n_jobs)
        trainer.seed = int(rng.integers(2**32))
        # Blocks differ in size and a time limit may shorten the fit, so the end is found afresh.
        n_steps = math.ceil(len(order) / pupil.design.batch_size)
        trainer.n_steps = max(round((state.step + n_steps) / round_.done), 1)
        if round_.judged and len(jury) and not pupil.sees_held:
            held, rows = _samples(jury, pupil.head, round_.factors), np.arange(len(jury))
            loss = yield from trainer.mean_loss(held, rows)
            outcome.held[number] = np.array([loss, 1]) * held.total_weight(rows)
        if len(order):
            samples = _samples(block, pupil.head, round_.factors)
            fit = Fit(lambda: trainer, [(samples, order)])
            try:
                yield from fit.work()
            finally:
                slots = range(1 + trainer.recipe.optimizer.n_states)
                outcome.states[number] = State(
                    tuple(map(trainer.learner.read, slots)), trainer.step
                )
            outcome.training[number] = fit.losses[0] * len(order), len(order)
        idle[number].append(trainer)

    ending = run(
        [work(number) for number in range(len(pupils))],
        n_jobs=limits.n_jobs,
        together=limits.device != "cpu",
        time_limit=limits.deadline - time.monotonic(),
    )
    return outcome._replace(ending=ending)


def _n_seen(design: Design) -> int:
    return design.n_steps * design.batch_size


def _order(rows: Array, passes: float, pupil: Pupil, rng: np.random.Generator) -> Array:
    """Whole batches, as a step on a few rows is mostly noise."""
    order = np.concatenate([shuffled(rows, rng) for _ in range(math.ceil(passes))])
    size = pupil.design.batch_size
    return order[: max(int(passes * len(rows)) // size, 1) * size]


def _samples(block: Block, head: Head, factors: Array) -> Samples:
    weights = weights_of(block, factors)
    targets = head.targets(block.facts["values"])
    return Samples.of(block.inputs, targets, weights if np.ptp(weights) else None, targets.dtype)


def _trainer(
    syllabus: Syllabus, pupil: Pupil, state: State, idle: list[Trainer], device: str, n_jobs: int
) -> Trainer:
    try:
        # A state that has taken no step has nothing to overwrite the optimiser's with.
        trainer = (idle if state.step else []).pop()
    except IndexError:
        network = network_of(syllabus, pupil, state.slots[0])
        recipe = pupil.design.recipe(network.architecture, pupil.head)
        trainer = Trainer(network, recipe, device=device, n_jobs=n_jobs)
    trainer.step = state.step
    for slot, values in enumerate(state.slots):
        trainer.learner.write(values, slot)
    return trainer
