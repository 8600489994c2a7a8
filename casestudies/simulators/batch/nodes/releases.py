"""What the nodes would offer a job once others have ended, or have been pre-empted."""

from typing import Any

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.nodes.demands import CORES
from casestudies.simulators.batch.nodes.search import fits_now, is_enough, offer_of, raise_offer
from casestudies.simulators.batch.nodes.state import UNLISTED, NodeState, add_piece, piece_rows, span_in, split_lowest
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.lowering import count_bits
from casestudies.simulators.sorted_list import length

_FIRST_BATCH_SECONDS = 30


@kernel
def earliest_fit(nodes: NodeState, s: BatchState, job: int, latest: int) -> int:
    """When the job is expected to fit on the allowed nodes, with the offers of then. NEVER if not by `latest`."""
    if _fits_at_once(nodes, s, job):
        return s.clock["now"]
    row = nodes.releases.listing["rows_now"]
    while True:
        time = _time_of(nodes, s, job, row)
        if time > latest or time == NEVER:
            return NEVER
        _list_until(nodes, s, job, time)
        row, _ = _release_until(nodes, row, time)
        if is_enough(nodes):
            return time


@kernel
def earliest_batch(nodes: NodeState, s: BatchState, job: int, latest: int) -> int:
    """As `earliest_fit`, but as Slurm finds it.

    To save time, Slurm removes the jobs on allowed nodes in batches, each of which spans twice as long, and tests only
    in between. A batch ends with the first such job whose successor, on whatever nodes, is beyond its span.
    """
    now, rows = s.clock["now"], nodes.releases.rows
    if _fits_at_once(nodes, s, job):
        return now
    _list_until(nodes, s, job, latest)
    row = _first_allowed(nodes, nodes.releases.listing["rows_now"], latest)
    if row == NONE:
        return NEVER
    span, time = _FIRST_BATCH_SECONDS, rows[row]["time"]
    base, last = time - time % span + span, row
    while True:
        row, allowed_row = _release_until(nodes, row, min(base + span, latest))
        last, following = max(last, allowed_row), rows[row - 1]["next_time"]
        is_batch_end = following > base + span and rows[last]["job"] == rows[row - 1]["job"]
        if following > latest or (is_batch_end and is_enough(nodes)):
            break
        while is_batch_end and following > base + span:
            span *= 2
    if not is_enough(nodes):
        return NEVER
    if not is_batch_end:  # It goes on past `latest`, unless no later job is on an allowed node.
        _list_until(nodes, s, job, NEVER)
        if _first_allowed(nodes, row, NEVER) != NONE:
            return NEVER
    time = max(rows[last]["time"], now + 1)  # A job that asked for no time still holds its cores.
    return time if time <= latest else NEVER


@inlined
def _time_of(nodes: NodeState, s: BatchState, job: int, row: int) -> int:
    """Of a row that is listed or is the next to be, or NEVER if there is none."""
    listing = nodes.releases.listing
    if row < listing["rows"]:
        return nodes.releases.rows[row]["time"]
    _list_until(nodes, s, job, NONE)
    return s.expected_ends[listing["unlisted"], 0] if listing["unlisted"] else NEVER


@inlined
def _first_allowed(nodes: NodeState, first: int, latest: int) -> int:
    """From this row on and up to that time, the first that is on an allowed node, or NONE."""
    for row, release in enumerate(nodes.releases.rows[first : nodes.releases.listing["rows"]], first):
        if release["time"] > latest:
            break
        if release["bits"] & nodes.allowed[np.uint64(release["word"])]:
            return row
    return NONE


@inlined
def fits_by_preempting(nodes: NodeState, s: BatchState, job: int) -> bool:
    """Go on with a search in which the job doesn't fit now."""
    return preempts_any(nodes, job) and _fits_if_some_give_way(nodes, s, job)


@inlined
def _fits_at_once(nodes: NodeState, s: BatchState, job: int) -> bool:
    """Begin a search. It takes no victim's nodes into account if it needn't."""
    return (fits_now(nodes, s, job) and preempts_any(nodes, job)) or _fits_if_some_give_way(nodes, s, job)


@kernel
def _fits_if_some_give_way(nodes: NodeState, s: BatchState, job: int) -> bool:
    listing, ends = nodes.releases.listing, s.expected_ends
    wanted = nodes.shapes[nodes.shape_of[job]]["preempt_class"] if preempts_any(nodes, job) else NONE
    if listing["listed_for"] != wanted:
        listing["listed_for"], listing["rows"], listing["unlisted"] = wanted, 0, length(ends)
        for row in range(length(ends) if wanted != NONE or listing["ignored_from"] < nodes.pieces_used[0] else 0):
            if _gives_way(nodes, s, job, ends[row + 1, 1]):
                _add_rows(nodes, s, ends[row + 1, 1], NONE)
        listing["rows_now"] = listing["rows"]
    row = 0
    while row < listing["rows_now"]:
        row, _ = _release_until(nodes, row, NONE)
    return is_enough(nodes)


@kernel
def _list_until(nodes: NodeState, s: BatchState, job: int, latest: int) -> None:
    listing = nodes.releases.listing
    while listing["unlisted"]:
        time, running = s.expected_ends[listing["unlisted"], 0], s.expected_ends[listing["unlisted"], 1]
        if not (listing["rows_now"] and _gives_way(nodes, s, job, running)):
            if listing["rows"] > listing["rows_now"]:
                nodes.releases.rows[listing["rows"] - 1]["next_time"] = time
            if time > latest:
                return
            _add_rows(nodes, s, running, time)
        listing["unlisted"] -= 1


@inlined
def _gives_way(nodes: NodeState, s: BatchState, job: int, running: int) -> bool:
    is_ignored = s.jobs[running]["place"] >= nodes.releases.listing["ignored_from"]
    return is_ignored or (preempts_any(nodes, job) and may_preempt(nodes, s, job, running))


@kernel
def imagine_end(nodes: NodeState, s: BatchState, running: int) -> None:
    """Raise the offers as if this job had ended, after those imagined since `forget_releases`."""
    first = nodes.releases.listing["rows"]
    _add_rows(nodes, s, running, NONE)
    _release_until(nodes, first, NONE)


@inlined
def forget_releases(nodes: NodeState) -> None:
    nodes.releases.listing["listed_for"], nodes.releases.listing["rows"] = UNLISTED, 0


@inlined
def ignore_places_from(nodes: NodeState, place: int) -> None:
    forget_releases(nodes)
    nodes.releases.listing["ignored_from"] = place


@inlined
def _release_until(nodes: NodeState, first: int, time: int) -> tuple[int, int]:
    """Raise the offers by one job's rows, and those of the next jobs up to that time.

    Returns the row after them, and the last of them that is on an allowed node, or NONE. Most of a replay's time is
    spent here, so the indexes are unsigned, which spares the test for counting from the end.
    """
    kind, least, rows = nodes.search["whole_kind"], nodes.search["least"], nodes.releases.rows
    row, last, whole = first, NONE, 0
    while True:
        release = rows[np.uint64(row)]
        word = np.uint64(release["word"])
        bits = release["bits"] & nodes.allowed[word]
        last = row if bits else last
        if release["kind"] == kind:
            whole += count_bits(bits)
            nodes.offering[word] |= bits
        elif bits & -np.int64(release["cores"] >= least):
            _release_singles(nodes, row, bits)
        row += 1
        if release["next_time"] > time:
            nodes.search["offered"] += whole * nodes.search["whole_offer"]
            return row, last


@kernel
def _release_singles(nodes: NodeState, row: int, bits: int) -> None:
    release = nodes.releases.rows[row]
    while bits:
        node, bits = split_lowest(release["word"], bits)
        free = nodes.releases.free[row] if release["kind"] == NONE else nodes.sizes[node]
        raise_offer(nodes, node, offer_of(nodes, node, free), row)


@kernel
def _add_rows(nodes: NodeState, s: BatchState, running: int, time: int) -> None:
    releases, rows = nodes.releases, nodes.releases.rows
    count = first = releases.listing["rows"]
    for position in piece_rows(nodes, s.jobs[running]["place"]):
        piece = nodes.pieces[position]
        node, end = piece["first"], piece["first"] + piece["count"]
        kind = nodes.kinds[node] if piece["cores"] == nodes.sizes[node, CORES] else NONE
        while node < end:
            word, following = node >> 6, node + 1 if kind == NONE else min(end, (node | 63) + 1)
            bits = span_in(word, node, following)
            if kind != NONE and count > first and rows[count - 1]["word"] == word and rows[count - 1]["kind"] == kind:
                rows[count - 1]["bits"] |= bits
            else:
                release = rows[count]
                release["job"], release["time"], release["next_time"] = running, time, NONE
                release["word"], release["bits"], release["kind"], release["cores"] = word, bits, kind, piece["cores"]
                if kind == NONE:
                    _add_share(nodes, count, node, piece, nodes.shapes[nodes.shape_of[running]]["gpu_column"])
                count += 1
            node = following
    rows[count - 1]["next_time"], releases.listing["rows"] = NEVER, count


@inlined
def _add_share(nodes: NodeState, row: int, node: int, piece: Any, gpu_column: int) -> None:
    """To what the node's last row left free, or else to what is free now."""
    rows, free, earlier = nodes.releases.rows, nodes.releases.free[row], nodes.releases.last_row[node]
    is_listed = earlier < row and rows[earlier]["word"] == node >> 6 and rows[earlier]["bits"] == rows[row]["bits"]
    before = nodes.releases.free[earlier] if is_listed else nodes.free[node]
    for column in range(len(free)):
        free[column] = before[column]
    add_piece(nodes, free, piece, gpu_column, 1)
    rows[row]["cores"], nodes.releases.last_row[node] = free[CORES], row


@kernel
def runs_on(nodes: NodeState, s: BatchState, running: int, some: Integers) -> bool:
    for row in piece_rows(nodes, s.jobs[running]["place"]):
        first, end = nodes.pieces[row]["first"], nodes.pieces[row]["first"] + nodes.pieces[row]["count"]
        for word in range(first >> 6, (end + 63) >> 6):
            if some[word] & span_in(word, first, end):
                return True
    return False


@inlined
def preempts_any(nodes: NodeState, job: int) -> bool:
    return nodes.preempts_any[nodes.shapes[nodes.shape_of[job]]["preempt_class"]]


@kernel
def may_preempt(nodes: NodeState, s: BatchState, job: int, running: int) -> bool:
    shape = nodes.shapes[nodes.shape_of[job]]
    is_lower = nodes.may_preempt[shape["preempt_class"], nodes.shapes[nodes.shape_of[running]]["preempt_class"]]
    return is_lower and runs_on(nodes, s, running, nodes.partitions[shape["partition"]])
