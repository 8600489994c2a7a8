"""The waiting jobs, searchable for the first that may fit without reading all of them.

`Queue.listed` has them by rank, score and arrival, with NONE where one has left. The job at position p in tier t has
slot t * tier_slots + p, so slots are in priority order. The slots are the leaves of a binary tree whose every node
holds the least width and the least estimate below it.

A rule may ask for *lines*: jobs so alike that they can never overtake each other. Only a line's head is listed, so a
flood of jobs costs no more to score and sort than one of them.

The tree alone knows the narrowest job and the shortest. In an overloaded queue those are different jobs nearly
everywhere, and backfilling would read the whole queue in search of one that is both. So an upper node may get a
*frontier*: the jobs below that none beats in width and estimate. Those cost time to keep, so they are made only once
searching has cost as much.
"""

from typing import Any

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.state import BEHIND_HEAD, BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, record
from casestudies.simulators.lowering import lowest_bit

TIERS = 2
WIDTH, SECONDS = range(2)
AHEAD, BEHIND = range(2)

_FEWEST_SLOTS = 32
_SHORT_QUEUE_SLOTS = 256
_DEAD_ENDS_PER_SLOT = 32  # Before frontiers are worth making.
_ONE = np.uint64(1)
# No listed job goes after `last`, unless the queue `is_unordered`. The tree is out of date if it `is_stale`. Its nodes
# before `frontiers` have one, and `dead_ends` counts those of searches since it was built.
_COUNTS = record("waiting listed last tier_slots is_stale is_unordered dead_ends frontiers")
_BLOCK = 32  # Leaves under the lowest node that has a frontier.
POINTS = 12  # Rows of (width, estimate) for each node, narrowest first.


class Queue:
    """Pages that a short queue never touches cost no memory."""

    def __init__(self, job_count: int, line_of: Integers) -> None:
        slots = max(_FEWEST_SLOTS, 1 << (2 * job_count).bit_length())
        self.counts: Any = np.zeros((), _COUNTS)
        self.counts["is_stale"] = True
        self.listed = np.zeros(slots, np.int64)
        self.tree = np.zeros((2 * TIERS * slots, 2), np.int64)
        self.frontiers = np.zeros((POINTS * (2 * TIERS * slots // _BLOCK + 1), 2), np.int64)
        self.line_of = line_of  # By job, or empty if there are no lines.
        self.neighbours = np.zeros((len(line_of), 2), np.int64)  # The job AHEAD in its line, and the one BEHIND.
        self.tails = np.full(line_of.max(initial=NONE) + 1, NONE)  # By line.


@kernel
def enqueue(s: BatchState, job: int) -> None:
    queue, counts, record = s.queue, s.queue.counts, s.jobs[job]
    hooks.note_queued(s, job)
    counts["waiting"] += 1
    s.clock["changes"] += 1
    if len(queue.line_of):
        tail, queue.tails[queue.line_of[job]] = queue.tails[queue.line_of[job]], job
        queue.neighbours[job, AHEAD] = queue.neighbours[job, BEHIND] = NONE
        # One that was held or killed may overtake, so it begins a line of its own.
        if (
            tail != NONE
            and s.jobs[tail]["arrival"] < record["arrival"]
            and s.jobs[tail]["eligible"] <= record["eligible"]
        ):
            queue.neighbours[job, AHEAD], queue.neighbours[tail, BEHIND], record["slot"] = tail, job, BEHIND_HEAD
            return
    hooks.score(s, job)
    position = counts["listed"]
    if position and goes_before(s, job, counts["last"]):
        counts["is_unordered"] = True
    queue.listed[position], record["slot"], counts["last"] = job, position, job
    counts["listed"] += 1
    if counts["listed"] >= counts["tier_slots"]:
        counts["is_stale"] = True
    tier = NONE if counts["is_stale"] or record["width"] > s.clock["widest"] else hooks.tier_of(s, job)
    if tier != NONE:
        record["slot"] += tier * counts["tier_slots"]
        _set_leaf(s, record["slot"], record["width"], record["estimate"])


@inlined
def dequeue(s: BatchState, job: int) -> None:
    queue, counts, slot, behind = s.queue, s.queue.counts, s.jobs[job]["slot"], NONE
    s.jobs[job]["slot"] = NONE
    counts["waiting"] -= 1
    if len(queue.line_of):
        ahead, behind = queue.neighbours[job, AHEAD], queue.neighbours[job, BEHIND]
        if behind != NONE:
            queue.neighbours[behind, AHEAD] = ahead
        if queue.tails[queue.line_of[job]] == job:
            queue.tails[queue.line_of[job]] = ahead
        if ahead != NONE:
            queue.neighbours[ahead, BEHIND] = behind
            return
    queue.listed[slot & (counts["tier_slots"] - 1)] = behind
    width = seconds = NEVER
    if behind != NONE:
        hooks.score(s, behind)
        s.jobs[behind]["slot"], counts["is_unordered"] = slot, True
        width, seconds = s.jobs[behind]["width"], s.jobs[behind]["estimate"]
    _set_leaf(s, slot, width, seconds)
    if counts["waiting"] == 0:
        counts["listed"] = 0


@inlined
def job_in(s: BatchState, slot: int) -> int:
    return s.queue.listed[slot & (s.queue.counts["tier_slots"] - 1)]


@inlined
def next_waiting(s: BatchState, slot: int) -> int:
    """The first slot from `slot` on whose job isn't held back or over a cap, and can end by the deadline."""
    return next_fitting(s, slot, NEVER - 1, NEVER, 0)


@kernel
def next_fitting(s: BatchState, slot: int, room: int, short_seconds: int, room_if_long: int) -> int:
    """As `next_waiting`, for a job no wider than `room` that is also short or no wider than `room_if_long`."""
    counts, tree = s.queue.counts, s.queue.tree
    first_leaf = TIERS * counts["tier_slots"]
    if slot >= first_leaf or tree[1, WIDTH] > room:
        return NONE
    seconds_left, frontiers = s.clock["deadline"] - s.clock["now"], counts["frontiers"]
    node = first_leaf + slot if slot else 1
    while True:
        width, seconds = tree[node, WIDTH], tree[node, SECONDS]
        may_fit = (width <= room) & (seconds <= seconds_left) & ((seconds <= short_seconds) | (width <= room_if_long))
        if may_fit and node < frontiers and width > room_if_long:
            may_fit = _holds_one(s.queue.frontiers, node, room, short_seconds)
        if may_fit and node < first_leaf:
            node *= 2
            continue
        if may_fit:
            job = s.queue.listed[node & (counts["tier_slots"] - 1)]
            if s.jobs[job]["request"] <= seconds_left and not hooks.is_over_cap(s, job):
                return node - first_leaf
        # On to the largest subtree that begins just right of this one.
        counts["dead_ends"] += node & 1
        node += 1
        node >>= lowest_bit(node)
        if node == 1:
            return NONE


@inlined
def keep_frontiers_if_worthwhile(s: BatchState) -> None:
    counts = s.queue.counts
    leaves = TIERS * counts["tier_slots"]
    if leaves > _SHORT_QUEUE_SLOTS and counts["dead_ends"] > _DEAD_ENDS_PER_SLOT * leaves and not counts["frontiers"]:
        counts["frontiers"] = 2 * leaves // _BLOCK
        for node in range(counts["frontiers"] - 1, 0, -1):
            _refresh_frontier(s.queue.frontiers, s.queue.tree, node, leaves)


@inlined
def put_in_order(s: BatchState) -> None:
    hooks.score_queue(s)
    if s.queue.counts["is_stale"] or s.queue.counts["is_unordered"]:
        rebuild(s)


@kernel
def rebuild(s: BatchState) -> None:
    """Close the gaps, restore the order, and ask every job's tier afresh."""
    counts, listed, tree, count = s.queue.counts, s.queue.listed, s.queue.tree, 0
    for position in range(counts["listed"]):
        if listed[position] != NONE:
            listed[count] = listed[position]
            count += 1
    if counts["is_unordered"]:
        _sort(s, count)
    slots = _FEWEST_SLOTS
    while slots < 2 * count:
        slots *= 2
    for leaf in range(TIERS * slots, 2 * TIERS * slots):
        tree[leaf, WIDTH] = tree[leaf, SECONDS] = NEVER
    for position in range(count):
        job = counts["last"] = listed[position]
        record = s.jobs[job]
        tier = NONE if record["width"] > s.clock["widest"] else hooks.tier_of(s, job)
        record["slot"] = max(tier, 0) * slots + position
        if tier != NONE:
            leaf = TIERS * slots + record["slot"]
            tree[leaf, WIDTH], tree[leaf, SECONDS] = record["width"], record["estimate"]
    for node in range(TIERS * slots - 1, 0, -1):
        tree[node, WIDTH] = min(tree[2 * node, WIDTH], tree[2 * node + 1, WIDTH])
        tree[node, SECONDS] = min(tree[2 * node, SECONDS], tree[2 * node + 1, SECONDS])
    counts["listed"], counts["tier_slots"], counts["frontiers"], counts["dead_ends"] = count, slots, 0, 0
    counts["is_stale"] = counts["is_unordered"] = False


@kernel
def _set_leaf(s: BatchState, slot: int, width: int, seconds: int) -> None:
    counts, tree = s.queue.counts, s.queue.tree
    node = np.uint64(TIERS * counts["tier_slots"] + slot)
    tree[node, WIDTH], tree[node, SECONDS] = width, seconds
    # Climbing all the way is quicker than testing whether each step changed anything.
    while node > _ONE:
        width, seconds = min(width, tree[node ^ _ONE, WIDTH]), min(seconds, tree[node ^ _ONE, SECONDS])
        node >>= _ONE
        tree[node, WIDTH], tree[node, SECONDS] = width, seconds
    if counts["frontiers"]:
        first_leaf = TIERS * counts["tier_slots"]
        above = (first_leaf + slot) // _BLOCK
        while above and _refresh_frontier(s.queue.frontiers, tree, above, first_leaf):
            above >>= 1


@inlined
def _sort(s: BatchState, count: int) -> None:
    """Merge neighbouring runs until one is left: numpy's sorts allocate, and the queue is nearly in order already.

    The tree is about to be rebuilt, so it serves as scratch space.
    """
    listed, scratch, first = s.queue.listed, s.queue.tree, 0
    while True:
        middle = end = count
        for position in range(first + 1, count):
            if goes_before(s, listed[position], listed[position - 1]):
                if middle < count:
                    end = position
                    break
                middle = position
        for position in range(first, middle):
            scratch[position, 0] = listed[position]
        left, right = first, middle
        while left < middle:
            if right < end and goes_before(s, listed[right], scratch[left, 0]):
                listed[left + right - middle] = listed[right]
                right += 1
            else:
                listed[left + right - middle] = scratch[left, 0]
                left += 1
        if first == 0 and end == count:
            return
        first = end % count


@inlined
def goes_before(s: BatchState, job: int, other: int) -> bool:
    this, that = s.jobs[job], s.jobs[other]
    if this["rank"] != that["rank"]:
        return this["rank"] > that["rank"]
    return this["score"] > that["score"] or (this["score"] == that["score"] and this["arrival"] < that["arrival"])


@inlined
def note_new_scores(s: BatchState) -> None:
    """After every listed job was scored. The order seldom changes, and then the queue needn't be rebuilt."""
    counts, previous = s.queue.counts, NONE
    for position in range(counts["listed"]):
        job = s.queue.listed[position]
        if job != NONE:
            if previous != NONE and goes_before(s, job, previous):
                counts["is_unordered"] = True
                return
            previous = counts["last"] = job


@inlined
def _holds_one(frontiers: Integers, node: int, room: int, seconds: int) -> bool:
    """Whether a job below may be no wider than `room` and ask for no more than `seconds`."""
    for row in range(POINTS * node, POINTS * (node + 1)):
        if frontiers[row, 1] <= seconds:
            return frontiers[row, 0] <= room
    return False


@kernel
def _refresh_frontier(frontiers: Integers, tree: Integers, node: int, first_leaf: int) -> bool:
    """From the node's leaves, or its two children's frontiers. Returns whether it changed."""
    is_lowest = node * _BLOCK >= first_leaf
    points, count = (tree, _BLOCK) if is_lowest else (frontiers, 2 * POINTS)
    shorter_than, has_changed = NEVER, False
    for row in range(POINTS * node, POINTS * (node + 1)):
        width = estimate = NEVER
        for point in range(node * count, (node + 1) * count if shorter_than else 0):
            if points[point, 1] < shorter_than and (points[point, 0], points[point, 1]) < (width, estimate):
                width, estimate = points[point, 0], points[point, 1]
        shorter_than = 0 if width == NEVER else estimate
        if shorter_than and row == POINTS * (node + 1) - 1:
            estimate = 0  # The last row stands for all that found no room.
        has_changed |= (frontiers[row, 0], frontiers[row, 1]) != (width, estimate)
        frontiers[row, 0], frontiers[row, 1] = width, estimate
    return has_changed


class Walk:
    """Through lines, in priority order. Jobs may start on the way, and the rest of a line may be skipped."""

    def __init__(self, job_count: int) -> None:
        self.at: Any = np.zeros((), record("slot followers"))  # The slot of the next head, and a count of these:
        self.followers = np.zeros(job_count, np.int64)  # the next job of each line entered, the first to go last.


@inlined
def first_job(walk: Walk, s: BatchState) -> int:
    walk.at["slot"], walk.at["followers"] = next_waiting(s, 0), 0
    return next_job(walk, s, NONE)


@kernel
def next_job(walk: Walk, s: BatchState, followed: int) -> int:
    """The next job, or NONE. `followed` is the one before it, or NONE to skip the rest of that one's line."""
    at, followers = walk.at, walk.followers
    follower = s.queue.neighbours[followed, BEHIND] if followed != NONE and len(s.queue.line_of) else NONE
    if follower != NONE:
        hooks.score(s, follower)
        hole = at["followers"]
        while hole and goes_before(s, followers[hole - 1], follower):
            followers[hole] = followers[hole - 1]
            hole -= 1
        followers[hole] = follower
        at["followers"] += 1
    while True:
        job = NONE if at["slot"] == NONE else job_in(s, at["slot"])
        if at["followers"] and (job == NONE or goes_before(s, followers[at["followers"] - 1], job)):
            at["followers"] -= 1
            job = followers[at["followers"]]
        elif job != NONE:
            at["slot"] = next_waiting(s, at["slot"] + 1)
        if job == NONE or not hooks.is_over_cap(s, job):  # A start on the way may have filled a cap.
            return job
