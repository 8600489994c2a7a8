"""FCFS, first-fit and EASY on nodes. Each partition has a first blocked job of its own."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.easy import BY_KEY, IN_QUEUE_ORDER
from casestudies.simulators.batch.loop import start
from casestudies.simulators.batch.nodes.capacity import NodeCapacity, place_on_allowed
from casestudies.simulators.batch.nodes.search import (
    allow,
    begin_future,
    earliest_fit,
    fits_now,
    is_enough,
    offer_of,
    pick,
    preempts_any,
    set_offer,
)
from casestudies.simulators.batch.nodes.state import (
    CORES,
    GPUS,
    MEMORY,
    Misfits,
    NodeState,
    has,
    is_misfit,
    new_misfits,
    note_misfit,
    put,
)
from casestudies.simulators.batch.queue import Walk, first_job, new_walk, next_job
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel, merged, record
from casestudies.simulators.lowering import lowest_bit

_STARTED, _NO_ROOM, _WOULD_DELAY = range(3)


class NodeEasyRule(NamedTuple):
    nodes: NodeState
    drain_cores: int  # The first four are those of `EasyRule`.
    reserves: bool
    order: int
    keys: np.ndarray
    counts: Any  # Of the `blocked` jobs, and how many of them have been reserved for since the last start.
    blocked: Integers
    is_blocked: np.ndarray  # By partition.
    reserved: Integers  # A set of nodes.
    shadows: Integers  # By reserved node: when its reservation begins,
    spare: Integers  # and what that leaves of each resource.
    hopefuls: Integers  # Jobs that are kept for later, to be tried in the backfill order.
    misfits: Misfits
    walk: Walk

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


def new_easy_on_nodes(
    capacity: NodeCapacity, drain_cores: int, reserves: bool, order: int, keys: np.ndarray
) -> NodeEasyRule:
    nodes = capacity.nodes
    return NodeEasyRule(
        nodes=nodes,
        drain_cores=drain_cores,
        reserves=reserves,
        order=order,
        keys=keys,
        counts=np.zeros((), record("blocked reserved")),
        blocked=np.zeros(len(nodes.partitions), np.int64),
        is_blocked=np.zeros(len(nodes.partitions), bool),
        reserved=np.zeros_like(nodes.up),
        shadows=np.zeros_like(nodes.weight_rank),
        spare=np.zeros_like(nodes.free),
        hopefuls=np.zeros_like(nodes.shape_of),
        misfits=new_misfits(nodes),
        walk=new_walk(len(nodes.shape_of)),
    )


@merged
def _could_ever_start(nodes: NodeState, s: BatchState, job: int) -> bool:
    """On the nodes that are up. A job that couldn't is passed over, and blocks nobody."""
    mask, missing = nodes.masks[nodes.shapes[nodes.shape_of[job]]["mask"]], 0
    allow(nodes, s, job, s.clock["now"])
    for word in range(len(mask)):
        nodes.allowed[word] |= mask[word] & nodes.up[word] & ~nodes.open[word]
        missing |= mask[word] & ~nodes.allowed[word]
    return missing == 0 or earliest_fit(nodes, s, job, NEVER, False) != NEVER


@merged
def _keep(rule: NodeEasyRule, s: BatchState, job: int, count: int) -> int:
    hole = count
    while hole and _key(rule, s, job) > _key(rule, s, rule.hopefuls[hole - 1]):
        rule.hopefuls[hole] = rule.hopefuls[hole - 1]
        hole -= 1
    rule.hopefuls[hole] = job
    return count + 1


@inlined
def _key(rule: NodeEasyRule, s: BatchState, job: int) -> float:
    return rule.keys[job] if rule.order == BY_KEY else -float(s.jobs[job]["estimate"])


@kernel
def _try(rule: NodeEasyRule, s: BatchState, job: int, starts: bool) -> int:
    """Start the job, if it fits now and delays no reservation. Unless it `starts`, only ask whether it fits."""
    nodes, now, preempts = rule.nodes, s.clock["now"], preempts_any(rule.nodes, job)
    if s.jobs[job]["width"] > s.clock["free"] and not preempts:
        return _NO_ROOM
    if is_misfit(rule.misfits, nodes, s, job):
        return _WOULD_DELAY
    allow(nodes, s, job, now)
    place = place_on_allowed(nodes, s, job)
    if place == NONE or not starts:
        return _NO_ROOM if place == NONE else _STARTED
    if rule.reserves and rule.counts["blocked"]:
        while rule.counts["reserved"] < rule.counts["blocked"]:
            _reserve_next(rule, s)
        place = _place_beside_reservations(rule, s, job)
    if place == NONE:
        note_misfit(rule.misfits, nodes, s, job)
        return _WOULD_DELAY
    start(s, job, place)
    rule.counts["reserved"] = 0
    rule.misfits.round[0] += 1
    return _STARTED


@merged
def _place_beside_reservations(rule: NodeEasyRule, s: BatchState, job: int) -> int:
    nodes, end = rule.nodes, s.clock["now"] + s.jobs[job]["estimate"]
    shape, cores = nodes.shapes[nodes.shape_of[job]], s.jobs[job]["cores"]
    allow(nodes, s, job, s.clock["now"])
    fits_now(nodes, s, job, False)
    for word in range(len(rule.reserved)):
        bits = rule.reserved[word] & nodes.allowed[word]
        while bits:
            bit = lowest_bit(bits)
            bits ^= 1 << bit
            node = 64 * word + bit
            if rule.shadows[node] < end:
                put(nodes.allowed, node, False)
                if has(nodes.offering, node):
                    set_offer(nodes, node, min(nodes.offers[node], offer_of(nodes, shape, cores, node, rule.spare)))
    if not is_enough(nodes):  # It may yet pre-empt, on the other nodes.
        return place_on_allowed(nodes, s, job)
    pick(nodes)
    return nodes.pieces_used[0]


@merged
def _reserve_next(rule: NodeEasyRule, s: BatchState) -> None:
    """On nodes that no job ahead has reserved. It takes what is busy now first, to leave the idle cores to others."""
    nodes, job = rule.nodes, rule.blocked[rule.counts["reserved"]]
    shape, cores = nodes.shapes[nodes.shape_of[job]], s.jobs[job]["cores"]
    allow(nodes, s, job, s.clock["now"])
    for word in range(len(rule.reserved)):
        rule.reserved[word] *= rule.counts["reserved"] > 0
        nodes.allowed[word] &= ~rule.reserved[word]
    rule.counts["reserved"] += 1
    shadow = earliest_fit(nodes, s, job, NEVER, False)
    left = nodes.search["needed"] if shadow != NEVER else 0
    for takes_idle in range(2):
        for word in range(len(nodes.offering)):
            bits = nodes.offering[word] if left else 0
            while bits:
                bit = lowest_bit(bits)
                bits ^= 1 << bit
                node = 64 * word + bit
                idle = offer_of(nodes, shape, cores, node, nodes.free)
                taken = min(idle if takes_idle else nodes.offers[node] - idle, left)
                if taken:
                    _set_aside(rule, shape, cores, node, taken, shadow)
                    left -= taken


@inlined
def _set_aside(rule: NodeEasyRule, shape: Any, cores: int, node: int, taken: int, shadow: int) -> None:
    nodes, spare = rule.nodes, rule.spare
    if not has(rule.reserved, node):
        put(rule.reserved, node, True)
        begin_future(nodes, node)
        rule.shadows[node] = shadow
        for column in range(spare.shape[1]):
            is_asked_for = column == GPUS or column == shape["gpu_column"]
            spare[node, column] = nodes.future[node, column] - nodes.search["gpus_each"] * is_asked_for
    spare[node, CORES] = 0 if shape["is_exclusive"] else spare[node, CORES] - taken
    spare[node, MEMORY] -= (shape["memory"] * taken // cores) * nodes.counts_memory
