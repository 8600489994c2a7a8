"""Slurm's backfilling plan. It reserves whole nodes by name, however little of them a job needs."""

from typing import Any

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.nodes.capacity import evict, place_on_allowed
from casestudies.simulators.batch.nodes.releases import (
    earliest_batch,
    earliest_fit,
    fits_by_preempting,
    ignore_places_from,
)
from casestudies.simulators.batch.nodes.search import allow, disallow, fits_now, is_enough, pick
from casestudies.simulators.batch.nodes.state import Misfits, NodeState, is_misfit, note_misfit
from casestudies.simulators.batch.plan import step_at
from casestudies.simulators.batch.state import BatchState, planned_seconds
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, record, round_up
from casestudies.simulators.lowering import move_rows

# The columns of a step. `_BEGINS` says whether any reservation begins at its time. `_FREES_FOR` is a partition of which
# that time frees a node, or else the complement (~) of one of which it frees none, or else NEVER.
_TIME, _ROW, _BEGINS, _FREES_FOR = range(4)


class NodePlanner:
    def __init__(self, nodes: NodeState, window_seconds: int, resolution_seconds: int, most_planned: int) -> None:
        self.nodes, self.window_seconds, self.resolution_seconds = nodes, window_seconds, resolution_seconds
        # From each step's time until the next, the nodes in its row of `reserved` are.
        self.steps, self.step_count = np.zeros((2 * most_planned + 1, 4), np.int64), np.zeros(1, np.int64)
        self.reserved = np.zeros((len(self.steps), len(nodes.up)), np.int64)
        self.reserved_later = np.zeros_like(self.reserved)  # The nodes that are reserved then or at any later time.
        self.last_begin = np.zeros(1, np.int64)  # No reservation begins later.
        self.usable = np.zeros_like(nodes.up)  # The nodes on which the last job that fitted the plan could start.
        # It needs them `until` then, and no job that ends at `too_long` or later can be given one.
        self.hopeful: Any = np.zeros((), record("until too_long"))
        self.not_now, self.not_in_window = Misfits(nodes), Misfits(nodes)
        # Too few cores are unreserved and free by then. No later reservation or start can change that.
        self.no_room = Misfits(nodes)

    def begin_plan(self, s: BatchState) -> None:
        now = s.clock["now"]
        self.steps[0, _TIME], self.steps[0, _ROW], self.step_count[0] = now - now % self.resolution_seconds, 0, 1
        for word in range(self.reserved.shape[1]):
            self.reserved[0, word] = self.reserved_later[0, word] = 0
        self.last_begin[0] = NONE
        self.not_now.round[0] += 1
        self.not_in_window.round[0] += 1
        self.no_room.round[0] += 1
        ignore_places_from(self.nodes, self.nodes.pieces_used[0])

    def fits_plan(self, s: BatchState, job: int) -> bool:
        nodes, now = self.nodes, s.clock["now"]
        if is_misfit(self.not_now, nodes, s, job, now, now):
            return False
        allow(nodes, s, job, now)
        _exclude_reserved(self, now, now + planned_seconds(s, job))
        if fits_now(nodes, s, job) or fits_by_preempting(nodes, s, job):
            self.hopeful["until"] = round_up(now + planned_seconds(s, job) + 1, self.resolution_seconds) - 1
            self.hopeful["too_long"] = NEVER
            _copy(nodes.offering, self.usable)
            return True
        note_misfit(self.not_now, nodes, s, job, now, now)
        return False

    def may_hinder(self, s: BatchState, job: int) -> bool:
        """To do so it must begin by `until`, so its nodes must be unreserved from then to its earliest end."""
        nodes, until, end = self.nodes, self.hopeful["until"], s.clock["now"] + planned_seconds(s, job) - 1
        if end >= self.hopeful["too_long"] or s.jobs[job]["start"] != NONE:
            return False
        if is_misfit(self.no_room, nodes, s, job, NONE, until):
            return False
        _copy(self.usable, nodes.allowed)
        _exclude_reserved(self, until, end)
        if not _meet(nodes.allowed, self.usable):
            self.hopeful["too_long"] = end
            return False
        allow(nodes, s, job, s.clock["now"])
        _exclude_reserved(self, until, end)
        if earliest_fit(nodes, s, job, until) != NEVER:
            return True
        note_misfit(self.no_room, nodes, s, job, NONE, until)
        return False

    def start_early(self, s: BatchState, job: int) -> None:
        allow(self.nodes, s, job, s.clock["now"])
        _exclude_reserved(self, s.clock["now"], s.clock["now"] + planned_seconds(s, job))
        start(s, job, place_on_allowed(self.nodes, s, job))

    def add_to_plan(self, s: BatchState, job: int) -> int:
        nodes, now, seconds = self.nodes, s.clock["now"], planned_seconds(s, job)
        if s.jobs[job]["start"] != NONE:  # It started early, and the jobs behind it must know.
            ignore_places_from(nodes, s.jobs[job]["place"] + 1)
            return now
        if is_misfit(self.not_in_window, nodes, s, job, now, now):
            return NEVER
        later, last = now, min(now + self.window_seconds, s.clock["deadline"] - s.jobs[job]["request"])
        while later <= last:
            begin, later = later, _next_chance(self, s, job, later)
            if is_misfit(self.no_room, nodes, s, job, begin, min(later, last)):
                continue
            allow(nodes, s, job, begin)
            _exclude_reserved(self, begin, begin + seconds)
            time = max(begin, earliest_batch(nodes, s, job, min(later, last)))
            if not is_enough(nodes):
                note_misfit(self.no_room, nodes, s, job, begin, min(later, last))
            if time == now:
                place = place_on_allowed(nodes, s, job)
                if nodes.search["victims"] == 0:
                    start(s, job, place)
                    ignore_places_from(nodes, place + 1)
                    return now
                # Slurm doesn't wait for them to go. It keeps the nodes, and starts the job in a later pass.
                evict(nodes, s)
                self.not_now.round[0] += 1
                self.no_room.round[0] += 1
                _reserve(self, s, now, now + seconds)
                return now + 1
            if time != NEVER:
                pick(nodes)
                if time == begin or not _is_taken(self, s, job, time):
                    _reserve(self, s, time, time + seconds)
                    return time
                later = time
        note_misfit(self.not_in_window, nodes, s, job, now, now)
        return NEVER


@kernel
def _exclude_reserved(planner: NodePlanner, begin: int, last: int) -> None:
    """Disallow the nodes that are reserved at any second from `begin` to `last`."""
    steps, first = planner.steps, step_at(planner.steps, planner.step_count[0], begin)
    if begin <= last and planner.last_begin[0] <= last:
        disallow(planner.nodes, planner.reserved_later[steps[first, _ROW]])
        return
    for step in range(max(first, 0), planner.step_count[0] if begin <= last else 0):
        if steps[step, _TIME] > last:
            break
        if step == first or steps[step, _BEGINS]:
            disallow(planner.nodes, planner.reserved[steps[step, _ROW]])


@kernel
def _next_chance(planner: NodePlanner, s: BatchState, job: int, begin: int) -> int:
    """When the plan next frees a node of the job's partition, or NEVER if that is long after the job's end."""
    nodes, steps, end = planner.nodes, planner.steps, begin + planned_seconds(s, job)
    partition = nodes.shapes[nodes.shape_of[job]]["partition"]
    for step in range(max(step_at(steps, planner.step_count[0], begin), 0), planner.step_count[0] - 1):
        following = steps[step + 1]
        if following[_FREES_FOR] != partition and following[_FREES_FOR] != ~partition:
            before, after, freed = planner.reserved[steps[step, _ROW]], planner.reserved[following[_ROW]], 0
            for word in range(len(before)):
                freed |= before[word] & ~after[word] & nodes.partitions[partition, word]
            following[_FREES_FOR] = partition if freed else ~partition
        if following[_FREES_FOR] == partition:
            return following[_TIME]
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


@inlined
def _copy(source: Integers, target: Integers) -> None:
    for word in range(len(source)):
        target[word] = source[word]


@inlined
def _meet(some: Integers, others: Integers) -> bool:
    both = 0
    for word in range(len(some)):
        both |= some[word] & others[word]
    return both != 0


@kernel
def _reserve(planner: NodePlanner, s: BatchState, begin: int, end: int) -> None:
    """Nothing is planned to begin after the window, so it doesn't matter when a reservation ends there."""
    steps, picked = planner.steps, planner.nodes.picked
    first = _split_at(planner, begin - begin % planner.resolution_seconds)
    after_window = s.clock["now"] + planner.window_seconds + 1
    last = _split_at(planner, min(round_up(end, planner.resolution_seconds), after_window))
    steps[first, _BEGINS] = True
    for step in range(first, last + 1):
        steps[step, _FREES_FOR] = NEVER
    planner.last_begin[0] = max(planner.last_begin[0], steps[first, _TIME])
    for word in range(len(picked)):
        for step in range(last if picked[word] else 0):
            row = np.uint64(steps[step, _ROW])
            planner.reserved[row, word] |= picked[word] if step >= first else 0
            planner.reserved_later[row, word] |= picked[word]
    planner.not_in_window.round[0] += 1  # With other nodes allowed, running jobs fall into other batches.


@kernel
def _split_at(planner: NodePlanner, time: int) -> int:
    """The step that begins at `time`, made if need be."""
    steps, step, count = planner.steps, step_at(planner.steps, planner.step_count[0], time), planner.step_count[0]
    if steps[step, _TIME] == time:
        return step
    move_rows(planner.reserved, steps[step, _ROW], count, 1)
    move_rows(planner.reserved_later, steps[step, _ROW], count, 1)
    move_rows(steps, step + 1, step + 2, count - step - 1)
    steps[step + 1, _TIME], steps[step + 1, _ROW] = time, count
    steps[step + 1, _BEGINS] = False
    planner.step_count[0] += 1
    return step + 1
