"""The launch plan, for GPUs of any size: every value is made once, and never read too soon."""

from collections import defaultdict

import numpy as np
import pytest
from reference import architecture_of

from densekit.engine.cuda.jobs import JobBuilder
from densekit.engine.cuda.launch import block_counts
from densekit.engine.cuda.records import TaskKind
from densekit.engine.cuda.schedule import schedule
from densekit.engine.learner import Setup
from densekit.formulas.losses import LOSSES
from densekit.formulas.optimizers import Adam

FLOAT = np.dtype(np.float32)
SHAPES = [([8, 32, 1], 1), ([64, 100, 10], 200), ([300, 513, 70, 200], 333), ([5, 9, 2], 3000)]


def plan_for(sizes, batch, n_blocks, training):
    setup = Setup(LOSSES["squared_error"], Adam(), batch)
    jobs = JobBuilder(architecture_of(sizes), setup, FLOAT).step(training)
    return jobs, schedule(jobs, n_blocks, FLOAT)


def finished_before(plan, n_steps):
    """Follow the counters. Return, for each (step, task), the set of those known to have ended."""
    signallers = defaultdict(list)
    for number, counter in enumerate(plan.tasks["signal"]):
        signallers[counter].append(number)
    lists = [
        [(step, number) for step in range(n_steps) for number in range(*plan.starts[b : b + 2])]
        for b in range(plan.n_blocks)
    ]
    known, latest = {}, [set() for _ in lists]
    while any(lists):
        n_known = len(known)
        for block, waiting in enumerate(lists):
            while waiting:
                step, number = waiting[0]
                task = plan.tasks[number]
                senders = signallers[task["wait"]] if task["wait"] else []
                assert task["wait_count"] == len(senders)
                awaited = [
                    (step - task["wait_lag"], n) for n in senders if step >= task["wait_lag"]
                ]
                if not all(each in known for each in awaited):
                    break
                known[step, number] = latest[block].union(awaited, *map(known.get, awaited))
                latest[block] = known[step, number] | {waiting.pop(0)}
        assert len(known) > n_known, "The blocks wait for one another for ever."
    return known


@pytest.mark.parametrize("n_blocks", [1, 7, 132])
@pytest.mark.parametrize(("sizes", "batch"), SHAPES, ids=str)
def test_the_tiles_cover_each_job_exactly_once(sizes, batch, n_blocks):
    jobs, plan = plan_for(sizes, batch, n_blocks, training=True)
    assert plan.n_blocks <= n_blocks
    covered = {
        (job.kind, job.out.start): np.zeros((job.height, job.width), int)
        for job in jobs.chain + jobs.closing
    }
    for task in plan.tasks:
        rest = covered[task["kind"], task["out"]["start"]][task["row"] :, task["column"] :]
        rest[: task["rows"], : task["columns"]] += 1
    assert all((counts == 1).all() for counts in covered.values())


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("n_blocks", [1, 7, 40])
@pytest.mark.parametrize(("sizes", "batch"), SHAPES, ids=str)
def test_each_task_waits_for_all_that_it_reads_or_overwrites(sizes, batch, n_blocks, training):
    jobs, plan = plan_for(sizes, batch, n_blocks, training)
    tasks, known = plan.tasks, finished_before(plan, 2)
    places = {(job.kind, job.out.start): place for place, job in enumerate(jobs.chain)}
    place = np.array([places.get((t["kind"], t["out"]["start"]), len(places)) for t in tasks])
    for number, task in enumerate(tasks):
        overlap = (tasks["row"] < task["row"] + task["rows"]) & (
            task["row"] < tasks["row"] + tasks["rows"]
        )
        needed = (place < place[number]) & (overlap | (task["kind"] == TaskKind.LEARN))
        needed &= task["kind"] != TaskKind.GATHER
        earlier = {(0, n) for n in range(len(tasks))}
        assert known[1, number] >= earlier | {(1, n) for n in np.flatnonzero(needed)}


def test_blocks_are_shared_by_work_and_everyone_gets_one():
    assert block_counts((1.0,) * 32, 264) == [8] * 32
    assert block_counts((1.0,) * 5, 5) == [1] * 5
    small, middle, large = sizes = block_counts((1.0, 1000.0, 3000.0), 100)
    assert small == 1
    assert 2 <= large / middle <= 4
    assert 66 < sum(sizes) <= 100
