"""Slurm's backfilling plan. It reserves whole nodes by name, however little of them a job needs."""

from typing import NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.nodes.capacity import NodeCapacity, evict, place_on_allowed
from casestudies.simulators.batch.nodes.search import (
    allow,
    earliest_fit,
    fits_by_preempting,
    fits_now,
    pick,
    preempts_any,
)
from casestudies.simulators.batch.nodes.state import Misfits, NodeState, is_misfit, new_misfits, note_misfit
from casestudies.simulators.batch.plan import planned_seconds, step_at
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, inlined, kernel, round_up
from casestudies.simulators.lowering import move_rows

_TIME, _ROW = range(2)


class NodePlanner(NamedTuple):
    nodes: NodeState
    window_seconds: int
    resolution_seconds: int
    steps: Integers  # From each time until the next, the nodes in that row of `reserved` are.
    step_count: Integers  # One number.
    reserved: Integers
    scratch: Integers
    not_now: Misfits
    not_in_window: Misfits

    def begin_plan(self, s: BatchState) -> None:
        now = s.clock["now"]
        self.steps[0, _TIME], self.steps[0, _ROW], self.step_count[0] = now - now % self.resolution_seconds, 0, 1
        for word in range(self.reserved.shape[1]):
            self.reserved[0, word] = 0
        self.not_now.round[0] += 1
        self.not_in_window.round[0] += 1

    def fits_plan(self, s: BatchState, job: int) -> bool:
        nodes, now = self.nodes, s.clock["now"]
        if is_misfit(self.not_now, nodes, s, job):
            return False
        allow(nodes, s, job, now)
        if not preempts_any(nodes, job):
            for word in range(len(nodes.allowed)):
                nodes.allowed[word] &= nodes.has_free_cores[word]
        _exclude_reserved(self, now, now + planned_seconds(s, job))
        if fits_now(nodes, s, job, True) or fits_by_preempting(nodes, s, job):
            return True
        note_misfit(self.not_now, nodes, s, job)
        return False

    def add_to_plan(self, s: BatchState, job: int) -> int:
        nodes, now, seconds = self.nodes, s.clock["now"], planned_seconds(s, job)
        if is_misfit(self.not_in_window, nodes, s, job):
            return NEVER
        later, last = now, min(now + self.window_seconds, s.clock["deadline"] - s.jobs[job]["request"])
        while later <= last:
            begin, later, time = later, _next_chance(self, s, job, later), NEVER
            allow(nodes, s, job, begin)
            if _exclude_reserved(self, begin, begin + seconds):
                time = max(begin, earliest_fit(nodes, s, job, min(later, last), True))
            if time == now:
                place = place_on_allowed(nodes, s, job)
                if nodes.search["victims"] == 0:
                    start(s, job, place)
                    return now
                # Slurm doesn't wait for them to go. It keeps the nodes, and starts the job in a later pass.
                evict(nodes, s)
                self.not_now.round[0] += 1
                _reserve(self, now, now + seconds)
                return now + 1
            if time != NEVER:
                pick(nodes)
                if time == begin or not _is_taken(self, s, job, time):
                    _reserve(self, time, time + seconds)
                    return time
                later = time
        note_misfit(self.not_in_window, nodes, s, job)
        return NEVER


def new_node_planner(capacity: NodeCapacity, window_seconds: int, resolution: int, most_planned: int) -> NodePlanner:
    nodes, steps = capacity.nodes, 2 * most_planned + 1
    return NodePlanner(
        nodes=nodes,
        window_seconds=window_seconds,
        resolution_seconds=resolution,
        steps=np.zeros((steps, 2), np.int64),
        step_count=np.zeros(1, np.int64),
        reserved=np.zeros((steps, len(nodes.up)), np.int64),
        scratch=np.zeros_like(nodes.up),
        not_now=new_misfits(nodes),
        not_in_window=new_misfits(nodes),
    )


@kernel
def _exclude_reserved(planner: NodePlanner, begin: int, last: int) -> bool:
    """Disallow the nodes that are reserved at any second from `begin` to `last`, and say whether any is left."""
    allowed = planner.nodes.allowed
    for step in range(step_at(planner.steps, planner.step_count[0], begin), planner.step_count[0]):
        if planner.steps[step, _TIME] > last:
            break
        reserved, left = planner.reserved[planner.steps[step, _ROW]], 0
        for word in range(len(allowed)):
            allowed[word] &= ~reserved[word]
            left |= allowed[word]
        if left == 0:
            return False
    return True


@kernel
def _next_chance(planner: NodePlanner, s: BatchState, job: int, begin: int) -> int:
    """The next time from which more of its partition's nodes may be unreserved for the job's time, or NEVER."""
    nodes, steps, unreserved = planner.nodes, planner.steps, planner.scratch
    partition, end = nodes.partitions[nodes.shapes[nodes.shape_of[job]]["partition"]], begin + planned_seconds(s, job)
    for word in range(len(partition)):
        unreserved[word] = -1
    for step in range(step_at(planner.steps, planner.step_count[0], begin), planner.step_count[0] - 1):
        this, following, freed = planner.reserved[steps[step, _ROW]], planner.reserved[steps[step + 1, _ROW]], 0
        for word in range(len(partition)):
            unreserved[word] &= ~this[word]
            freed |= partition[word] & nodes.up[word] & ~following[word] & ~unreserved[word]
        if freed:
            return steps[step + 1, _TIME]
        if steps[step, _TIME] > end:
            break
    return NEVER


@inlined
def _is_taken(planner: NodePlanner, s: BatchState, job: int, begin: int) -> bool:
    """Whether any picked node is reserved, or announced to be down, while the job would run from then."""
    nodes, taken = planner.nodes, 0
    allow(nodes, s, job, begin)
    _exclude_reserved(planner, begin, begin + planned_seconds(s, job) - 1)
    for word in range(len(nodes.picked)):
        taken |= nodes.picked[word] & ~nodes.allowed[word]
    return taken != 0


@kernel
def _reserve(planner: NodePlanner, begin: int, end: int) -> None:
    first = _split_at(planner, begin - begin % planner.resolution_seconds)
    for step in range(first, _split_at(planner, round_up(end, planner.resolution_seconds))):
        reserved = planner.reserved[planner.steps[step, _ROW]]
        for word in range(len(reserved)):
            reserved[word] |= planner.nodes.picked[word]
    planner.not_in_window.round[0] += 1  # With other nodes allowed, running jobs fall into other batches.


@kernel
def _split_at(planner: NodePlanner, time: int) -> int:
    """The step that begins at `time`, made if need be."""
    steps, step, count = planner.steps, step_at(planner.steps, planner.step_count[0], time), planner.step_count[0]
    if steps[step, _TIME] == time:
        return step
    move_rows(planner.reserved, steps[step, _ROW], count, 1)
    move_rows(steps, step + 1, step + 2, count - step - 1)
    steps[step + 1, _TIME], steps[step + 1, _ROW] = time, count
    planner.step_count[0] += 1
    return step + 1
