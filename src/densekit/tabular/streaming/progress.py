"""All that has been learnt after some rounds: enough to go on from, or to make a record of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from densekit.engine.cpu.runner import Runner
from densekit.spec.architecture import Network
from densekit.spec.arrays import Array, Parameters
from densekit.spec.details import TrainerState, TrainingState
from densekit.spec.record import Classes, Member, Record
from densekit.tabular.assembly import Team, Verdict, curves
from densekit.tabular.blending import Jury
from densekit.tabular.goals import linked
from densekit.tabular.streaming.blocks import Block
from densekit.tabular.streaming.job import Draw
from densekit.tabular.streaming.rounds import Outcome, State, enrol, network_of, weights_of
from densekit.tabular.streaming.syllabus import Syllabus


@dataclass(frozen=True, eq=False)
class Progress:
    states: list[State]
    best: list[Parameters]  # Each network as it was when its held-out loss was least.
    losses: Array  # (judgements, training or held-out, networks)
    n_rounds: int = 0
    done: float = 0.0

    @classmethod
    def starting(cls, states: list[State]) -> "Progress":
        return cls(states, [state.slots[0] for state in states], np.empty((0, 2, len(states))))

    def after(self, lanes: Sequence[Outcome], done: float) -> "Progress":
        """Average the lanes' networks, and their optimisers' states."""
        states = [_averaged(each) for each in zip(*(lane.states for lane in lanes), strict=True)]
        ahead = replace(self, states=states, n_rounds=self.n_rounds + 1, done=done)
        sums = np.sum([(lane.training, lane.held) for lane in lanes], axis=0)
        if not sums[1].any():
            return ahead
        losses = sums[..., 0] / np.maximum(sums[..., 1], 1e-300)
        gained = losses[1] < self.losses[:, 1].min(axis=0, initial=np.inf)
        # The networks that see every row follow the choices of their twins, which come first.
        gained = np.resize(gained[sums[1, :, 1] > 0], len(states))
        pairs = zip(self.states, self.best, gained, strict=True)
        best = [state.slots[0] if is_better else old for state, old, is_better in pairs]
        return replace(ahead, best=best, losses=np.concatenate([self.losses, [losses]]))

    def as_details(self) -> TrainingState:
        states = tuple(TrainerState(s.slots[0], s.slots[1:], s.step) for s in self.states)
        return TrainingState(states, tuple(self.best), self.losses, self.n_rounds, self.done)

    @classmethod
    def from_details(cls, saved: TrainingState) -> "Progress":
        states = [State((s.parameters, *s.moments), s.step) for s in saved.states]
        return cls(states, list(saved.best), saved.losses, saved.n_rounds, saved.done)


def _averaged(states: Sequence[State]) -> State:
    """A lane whose block was empty has taken no step, and has no say."""
    step = max(state.step for state in states)
    states = [state for state in states if 2 * state.step >= step]
    if len(states) == 1:
        return states[0]
    slots = tuple(
        {name: np.mean([own[name] for own in slot], axis=0) for name in slot[0]}
        for slot in zip(*(state.slots for state in states), strict=True)
    )
    return State(slots, step)


def conclude(syllabus: Syllabus, held: Block, progress: Progress, factors: Array) -> Record:
    """Blend and calibrate the networks as they stand, on the held-out rows."""
    outline, designs, pupils = syllabus.outline, syllabus.designs, enrol(syllabus)
    held = held.take(outline.job.chance(Draw.START, 0, 1).permutation(len(held)))
    jury = Jury(outline.goal, held.facts["values"], weights_of(held, factors))

    def network(number: int, latest: bool) -> Network:
        parameters = progress.states[number].slots[0] if latest else progress.best[number]
        return pupils[number].head.finished(network_of(syllabus, pupils[number], parameters))

    def team(number: int) -> Team:
        head, (training, losses) = pupils[number].head, progress.losses[:, :, number].T.tolist()
        # If the loss was still falling when last measured, the latest network is the best.
        choices = [True] if not losses or losses[-1] == min(losses) else [True, False]
        outputs = {key: _outputs(network(number, key), held) for key in choices}
        latest = min(outputs, key=lambda key: jury.loss(linked(head.link, outputs[key])))
        kept = network(number + len(pupils) - len(designs), latest)
        return Team(designs[number], head, outputs[latest], [kept], curves([training], [losses]))

    teams = [team(number) for number in range(len(designs))]
    verdict = Verdict(syllabus.layout, jury, outline.method, teams, hedged=not outline.in_time)
    target = outline.goal.target
    kind = "TabularClassifier" if isinstance(target, Classes) else "TabularRegressor"
    features = syllabus.layout.features
    return Record(kind, verdict.members(), target, syllabus.schema, features, verdict.details)


def _outputs(network: Network, rows: Block) -> Array:
    return Runner([Member(network)], network.dtype)(rows.inputs, 1)
