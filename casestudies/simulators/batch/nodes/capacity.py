"""Taking and releasing nodes, and pushing other jobs off them."""

from collections.abc import Iterable

import numpy as np

from casestudies.cluster import Cluster, Down
from casestudies.simulators.batch.loop import finish, kill, requeue
from casestudies.simulators.batch.nodes.demands import CANCEL, CORES
from casestudies.simulators.batch.nodes.releases import (
    fits_by_preempting,
    forget_releases,
    ignore_places_from,
    imagine_end,
    may_preempt,
    runs_on,
)
from casestudies.simulators.batch.nodes.search import allow, fits_now, is_enough, offer_at, pick
from casestudies.simulators.batch.nodes.state import (
    NodeState,
    add_piece,
    as_set,
    nodes_in,
    piece_rows,
    put,
    split_lowest,
)
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.sorted_list import insert, length


class NodeCapacity(NodeState):
    def find_place(self, s: BatchState, job: int, may_use_reserved: bool) -> int:
        allow(self, s, job, s.clock["now"])
        return place_on_allowed(self, s, job)

    def take(self, s: BatchState, job: int, place: int) -> None:
        """Those that the last search picked."""
        evict(self, s)
        _write_pieces(self, s, job)
        _change_free(self, job, place, -1)
        if self.pieces_used[0] + self.pieces_used[1] > len(self.pieces):
            s.clock["passes_left"] = 0  # Python must make room.

    def release(self, s: BatchState, job: int) -> None:
        _change_free(self, job, s.jobs[job]["place"], 1)

    def evacuate(self, s: BatchState) -> None:
        for word in range(len(self.up)):
            self.allowed[word] = ~self.up[word]
        for row in range(length(s.ends), 0, -1):
            if runs_on(self, s, s.ends[row, 1], self.allowed):
                requeue(s, s.ends[row, 1])

    def open_partitions(self, s: BatchState) -> None:
        """Each pass ends with this. Expected ends may move before the next."""
        ignore_places_from(self, NEVER)
        for word in range(len(self.up)):
            self.open[word] = self.up[word]

    def close_partition(self, s: BatchState, job: int) -> bool:
        still_open = 0
        partition = self.partitions[self.shapes[self.shape_of[job]]["partition"]]
        for word in range(len(partition)):
            self.open[word] &= ~partition[word]
            still_open |= self.open[word]
        return still_open != 0


def set_down(nodes: NodeState, cluster: Cluster, downtimes: Iterable[Down]) -> None:
    nodes.up[:] = nodes.open[:] = as_set(np.ones(len(nodes.free), bool)) & ~nodes_in(cluster, downtimes)


def grow_if_full(nodes: NodeState) -> bool:
    if is_full := nodes.pieces_used.sum() > len(nodes.pieces):
        nodes.pieces.resize(2 * len(nodes.pieces), refcheck=False)
    return bool(is_full)


@kernel
def place_on_allowed(nodes: NodeState, s: BatchState, job: int) -> int:
    """Pick nodes on which the job can start now, and any jobs that must go for it. Returns its place, or NONE."""
    if fits_now(nodes, s, job):
        pick(nodes)
    elif fits_by_preempting(nodes, s, job):
        _choose_victims(nodes, s, job)
    else:
        return NONE
    return nodes.pieces_used[0]


@inlined
def _choose_victims(nodes: NodeState, s: BatchState, job: int) -> None:
    """As Slurm does: remove the least important until the job fits, then try again with those on its nodes first."""
    victims, count = nodes.victims, 0
    for row in range(1, length(s.ends) + 1):
        other, hole = s.ends[row, 1], count
        if may_preempt(nodes, s, job, other) and runs_on(nodes, s, other, nodes.allowed):
            while hole and _importance(nodes, s, other) < _importance(nodes, s, victims[hole - 1]):
                victims[hole] = victims[hole - 1]
                hole -= 1
            victims[hole] = other
            count += 1
    for _ in range(2):
        fits_now(nodes, s, job)
        forget_releases(nodes)
        removed = 0
        while not is_enough(nodes):
            imagine_end(nodes, s, victims[removed])
            removed += 1
        pick(nodes)
        count = 0
        for position in range(removed):
            if runs_on(nodes, s, victims[position], nodes.picked):
                victims[count] = victims[position]
                count += 1
        last = victims[count - 1]  # It made the job fit, so the others may not be needed.
        for position in range(count - 1, 0, -1):
            victims[position] = victims[position - 1]
        victims[0] = last
    nodes.search["victims"] = count


@inlined
def _importance(nodes: NodeState, s: BatchState, job: int) -> tuple[int, int, int]:
    return s.jobs[job]["rank"], max(nodes.shapes[nodes.shape_of[job]]["nodes"], 1), s.jobs[job]["arrival"]


@kernel
def evict(nodes: NodeState, s: BatchState) -> None:
    """The victims of the last search."""
    for position in range(nodes.search["victims"]):
        _preempt(nodes, s, nodes.victims[position])


@inlined
def _preempt(nodes: NodeState, s: BatchState, job: int) -> None:
    if nodes.preempt_modes[nodes.shapes[nodes.shape_of[job]]["preempt_class"]] == CANCEL:
        finish(s, job)
        return
    kill(s, job)
    s.jobs[job]["arrival"] = s.clock["arrived"]  # It queues as if it were new.
    s.clock["arrived"] += 1
    insert(s.released, s.clock["now"] + nodes.requeue_seconds, job)


@inlined
def _write_pieces(nodes: NodeState, s: BatchState, job: int) -> None:
    shape, cores, first_row = nodes.shapes[nodes.shape_of[job]], s.jobs[job]["cores"], nodes.pieces_used[0]
    piece, placed = nodes.pieces[first_row], 0
    for word in range(len(nodes.picked)):
        bits = nodes.picked[word]
        while bits:
            node, bits = split_lowest(word, bits)
            held, gpus = nodes.search["last_cores"] if node == nodes.search["last_node"] else offer_at(nodes, node), 0
            if shape["nodes"]:  # The first nodes take what doesn't divide evenly.
                held = cores // shape["nodes"] + (placed < cores % shape["nodes"])
                gpus = shape["gpus"] // shape["nodes"] + (placed < shape["gpus"] % shape["nodes"])
            memory = shape["memory"] * held // cores
            if shape["is_exclusive"]:
                held = nodes.sizes[node, CORES]
            is_like_last = piece["cores"] == held and piece["memory"] == memory and piece["gpus"] == gpus
            is_next = node == piece["first"] + piece["count"] and nodes.kinds[node] == nodes.kinds[piece["first"]]
            if placed == 0 or not (is_next and is_like_last):
                piece = nodes.pieces[nodes.pieces_used[0]]
                piece["first"], piece["cores"], piece["memory"], piece["gpus"] = node, held, memory, gpus
                piece["count"] = 0
                nodes.pieces_used[0] += 1
            piece["count"] += 1
            placed += 1
    nodes.pieces[first_row]["pieces"] = nodes.pieces_used[0] - first_row


@kernel
def _change_free(nodes: NodeState, job: int, place: int, sign: int) -> None:
    forget_releases(nodes)
    for row in piece_rows(nodes, place):
        piece = nodes.pieces[row]
        for node in range(piece["first"], piece["first"] + piece["count"]):
            add_piece(nodes, nodes.free[node], piece, nodes.shapes[nodes.shape_of[job]]["gpu_column"], sign)
            put(nodes.has_free_cores, node, nodes.free[node, CORES] > 0)
            put(nodes.idle, node, nodes.free[node, CORES] == nodes.sizes[node, CORES])
