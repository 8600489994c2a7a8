"""FCFS, first-fit and EASY on nodes. Each partition has a first blocked job of its own."""

from typing import Any

import numpy as np

from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.easy import IN_QUEUE_ORDER, EasyRule, is_tried_before
from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.nodes.capacity import place_on_allowed
from casestudies.simulators.batch.nodes.demands import CORES, GPUS, MEMORY
from casestudies.simulators.batch.nodes.releases import earliest_fit, fits_by_preempting, preempts_any
from casestudies.simulators.batch.nodes.search import (
    allow,
    disallow,
    fits_now,
    is_enough,
    offer_at,
    offer_of,
    pick,
    raise_offer,
)
from casestudies.simulators.batch.nodes.state import Misfits, NodeState, has, is_misfit, note_misfit, put, split_lowest
from casestudies.simulators.batch.queue import Walk, first_job, next_job
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, record
from casestudies.simulators.lowering import count_bits

_STARTED, _NO_ROOM, _WOULD_DELAY = range(3)


class NodeEasyRule:
    def __init__(self, nodes: NodeState, rule: EasyRule) -> None:
        self.nodes, self.reserves = nodes, rule.reserve_after_seconds == 0
        self.drain_cores, self.order = rule.drain_cores, rule.order
        # Of the `blocked` jobs, and how many of them have been reserved for since the last start.
        self.counts: Any = np.zeros((), record("blocked reserved"))
        self.blocked = np.zeros(len(nodes.partitions), np.int64)
        self.is_blocked = np.zeros(len(nodes.partitions), bool)  # By partition.
        self.reserved = np.zeros_like(nodes.partitions)  # By blocked job: a set of nodes,
        self.shadows = np.zeros(len(nodes.partitions), np.int64)  # and when it is expected to start on them.
        self.has_spare = np.zeros_like(nodes.up)  # The reserved nodes that it may not fill,
        self.spare = np.zeros_like(nodes.free)  # and by node, what it leaves of each resource.
        self.withheld = np.zeros_like(nodes.up)  # Those of them that the job being tried would still hold by then.
        self.hopefuls = np.zeros_like(nodes.shape_of)  # Jobs that are kept, to be tried in the backfill order.
        self.misfits, self.walk = Misfits(nodes), Walk(len(nodes.shape_of))

    def schedule(self, s: BatchState) -> None:
        nodes, hopefuls = self.nodes, 0
        self.counts["blocked"] = self.counts["reserved"] = 0
        self.misfits.round[0] += 1
        for partition in range(len(self.is_blocked)):
            self.is_blocked[partition] = False
        job = first_job(self.walk, s)
        while job != NONE:
            partition, followed = nodes.shapes[nodes.shape_of[job]]["partition"], job
            keeps = self.is_blocked[partition] and self.order != IN_QUEUE_ORDER
            outcome = _try(self, s, job, not keeps)
            if outcome == _NO_ROOM:
                followed = NONE
            if outcome == _STARTED and keeps:
                hopefuls = _keep(self, s, job, hopefuls)
            if outcome != _STARTED and not self.is_blocked[partition] and _could_ever_start(nodes, s, job):
                self.is_blocked[partition], self.blocked[self.counts["blocked"]] = True, job
                self.counts["blocked"] += 1
                if s.jobs[job]["cores"] >= self.drain_cores and not hooks.close_partition(s, job):
                    break
            job = next_job(self.walk, s, followed)
        for position in range(hopefuls):
            if not hooks.is_over_cap(s, self.hopefuls[position]):
                _try(self, s, self.hopefuls[position], True)
        hooks.open_partitions(s)


@inlined
def _could_ever_start(nodes: NodeState, s: BatchState, job: int) -> bool:
    """On the nodes that are up. A job that couldn't is passed over, and blocks nobody."""
    mask, missing = nodes.masks[nodes.shapes[nodes.shape_of[job]]["mask"]], 0
    allow(nodes, s, job, s.clock["now"])
    for word in range(len(mask)):
        nodes.allowed[word] |= mask[word] & nodes.up[word] & ~nodes.open[word]
        missing |= mask[word] & ~nodes.allowed[word]
    return missing == 0 or earliest_fit(nodes, s, job, NEVER) != NEVER


@inlined
def _keep(rule: NodeEasyRule, s: BatchState, job: int, count: int) -> int:
    hole = count
    while hole and is_tried_before(s, rule.order, job, rule.hopefuls[hole - 1]):
        rule.hopefuls[hole] = rule.hopefuls[hole - 1]
        hole -= 1
    rule.hopefuls[hole] = job
    return count + 1


@kernel
def _try(rule: NodeEasyRule, s: BatchState, job: int, starts: bool) -> int:
    """Start the job, if it fits now and delays no reservation. Unless it `starts`, only ask whether it fits."""
    nodes, now, preempts = rule.nodes, s.clock["now"], preempts_any(rule.nodes, job)
    if s.jobs[job]["width"] > s.clock["free"] and not preempts:
        return _NO_ROOM
    if is_misfit(rule.misfits, nodes, s, job, now, now):
        return _WOULD_DELAY
    allow(nodes, s, job, now)
    if not (fits_now(nodes, s, job) or fits_by_preempting(nodes, s, job)):
        return _NO_ROOM
    if not starts:
        return _STARTED
    while rule.reserves and rule.counts["reserved"] < rule.counts["blocked"]:
        _reserve_next(rule, s)
    place = _place_beside_reservations(rule, s, job)
    if place == NONE:
        note_misfit(rule.misfits, nodes, s, job, now, now)
        return _WOULD_DELAY
    start(s, job, place)
    rule.counts["reserved"] = 0
    rule.misfits.round[0] += 1
    return _STARTED


@inlined
def _place_beside_reservations(rule: NodeEasyRule, s: BatchState, job: int) -> int:
    nodes, withheld = rule.nodes, rule.withheld
    allow(nodes, s, job, s.clock["now"])
    for word in range(len(withheld)):
        withheld[word] = nodes.allowed[word] & rule.has_spare[word]
    for position in range(rule.counts["reserved"]):
        if rule.shadows[position] < s.clock["now"] + s.jobs[job]["estimate"]:
            disallow(nodes, rule.reserved[position])
    fits_now(nodes, s, job)
    for word in range(len(withheld)):
        bits = withheld[word] & ~nodes.allowed[word]
        while bits:
            node, bits = split_lowest(word, bits)
            offer = min(offer_of(nodes, node, nodes.free[node]), offer_of(nodes, node, rule.spare[node]))
            raise_offer(nodes, node, offer, NONE)
    if not is_enough(nodes):  # It may yet pre-empt, on the other nodes.
        return place_on_allowed(nodes, s, job) if preempts_any(nodes, job) else NONE
    pick(nodes)
    return nodes.pieces_used[0]


@inlined
def _reserve_next(rule: NodeEasyRule, s: BatchState) -> None:
    """On nodes that no job ahead has reserved. It takes what is busy now first, to leave the idle cores to others."""
    nodes, search, position = rule.nodes, rule.nodes.search, rule.counts["reserved"]
    job, reserved = rule.blocked[position], rule.reserved[position]
    rule.counts["reserved"] += 1
    allow(nodes, s, job, s.clock["now"])
    for ahead in range(position):
        disallow(nodes, rule.reserved[ahead])
    for word in range(len(reserved)):
        reserved[word] = 0
        rule.has_spare[word] *= position > 0
    rule.shadows[position] = earliest_fit(nodes, s, job, NEVER)
    left = search["needed"] if rule.shadows[position] != NEVER else 0
    example = nodes.example_of[nodes.shapes[nodes.shape_of[job]]["mask"]]
    fills_nodes = search["is_exclusive"] or search["whole_offer"] == nodes.sizes[example, CORES]
    for takes_idle in range(2):
        for word in range(len(reserved)):
            whole = nodes.offering[word] & ~nodes.singles[word]
            whole &= nodes.idle[word] if takes_idle else ~nodes.idle[word]
            bits, cores = whole | nodes.singles[word], count_bits(whole) * search["whole_offer"]
            if fills_nodes and cores <= left and not nodes.singles[word]:
                reserved[word] |= whole
                bits, left = 0, left - cores
            while bits and left:
                node, bits = split_lowest(word, bits)
                idle = offer_of(nodes, node, nodes.free[node])
                taken = min(idle if takes_idle else offer_at(nodes, node) - idle, left)
                if taken:
                    _set_aside(rule, node, taken)
                    put(reserved, node, True)
                    left -= taken


@inlined
def _set_aside(rule: NodeEasyRule, node: int, taken: int) -> None:
    nodes, search, spare = rule.nodes, rule.nodes.search, rule.spare[node]
    if not has(rule.has_spare, node):
        put(rule.has_spare, node, True)
        then, row = nodes.sizes[node], nodes.offer_rows[node]
        if has(nodes.singles, node) and (row == NONE or nodes.releases.rows[row]["kind"] == NONE):
            then = nodes.free[node] if row == NONE else nodes.releases.free[row]
        for column in range(len(spare)):
            is_asked_for = column == GPUS or column == search["gpu_column"]
            spare[column] = then[column] - search["gpus_each"] * is_asked_for
    spare[CORES] = 0 if search["is_exclusive"] else spare[CORES] - taken
    spare[MEMORY] -= (search["memory"] * taken // search["cores"]) * nodes.counts_memory
