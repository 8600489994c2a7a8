"""Where a job could run, now or once others have ended. Nodes are picked as Slurm's select/cons_tres picks them."""

from typing import Any

from casestudies.simulators.batch.nodes.state import CORES, GPUS, MEMORY, NodeState, has, piece_rows, put
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.lowering import count_bits, lowest_bit
from casestudies.simulators.sorted_list import length

_FIRST_BATCH_SECONDS = 30


@kernel
def allow(nodes: NodeState, s: BatchState, job: int, begin: int) -> None:
    """Allow the open nodes that suit the job, and that stay up for as long as it may run from then."""
    mask, end = nodes.masks[nodes.shapes[nodes.shape_of[job]]["mask"]], begin + s.jobs[job]["request"]
    for word in range(len(mask)):
        nodes.allowed[word] = mask[word] & nodes.open[word]
    if end > nodes.closes[len(nodes.free)]:
        for node in range(len(nodes.free)):
            if end > nodes.closes[node]:
                put(nodes.allowed, node, False)


@kernel
def fits_now(nodes: NodeState, s: BatchState, job: int, counts_whole: bool) -> bool:
    """Begin a search, with what the allowed nodes offer now.

    Where all that suit the job are alike, every idle one offers the same. If the caller reads no single offer, those
    are offered whole, and counted 64 at a time.
    """
    search, shape, cores = nodes.search, nodes.shapes[nodes.shape_of[job]], s.jobs[job]["cores"]
    count, example = max(shape["nodes"], 1), nodes.example_of[shape["mask"]]
    each = (cores + count - 1) // count
    search["needed"], search["least"] = each * count, each if shape["nodes"] else 1
    search["most"] = each if count > 1 or shape["gpus"] else NEVER
    search["gpus_each"] = (shape["gpus"] + count - 1) // count
    search["number"] += 1
    search["victims"] = search["whole_offer"] = 0
    if counts_whole and example != NONE and shape["gpus"] == 0:
        search["whole_offer"] = offer_of(nodes, shape, cores, example, nodes.sizes)
    whole, idle, allowed, offering = nodes.whole, nodes.idle, nodes.allowed, nodes.offering
    count, all_or_none = 0, -int(search["whole_offer"] > 0)
    for word in range(len(allowed)):
        offering[word] = whole[word] = allowed[word] & idle[word] & all_or_none
        count += count_bits(whole[word])
    search["offered"] = count * search["whole_offer"]
    for word in range(0 if all_or_none and shape["is_exclusive"] else len(allowed)):
        bits = allowed[word] & nodes.has_free_cores[word] & ~whole[word]
        while bits:
            bit = lowest_bit(bits)
            bits ^= 1 << bit
            set_offer(nodes, 64 * word + bit, offer_of(nodes, shape, cores, 64 * word + bit, nodes.free))
    return is_enough(nodes)


@inlined
def is_enough(nodes: NodeState) -> bool:
    return nodes.search["offered"] >= nodes.search["needed"]


@inlined
def offer_of(nodes: NodeState, shape: Any, cores: int, node: int, free: Any) -> int:
    """The cores that a node with so much free could give the job. Its memory goes with its cores."""
    search, offer = nodes.search, free[node, CORES]
    if offer < search["least"] or (shape["is_exclusive"] and offer < nodes.sizes[node, CORES]):
        return 0
    if search["gpus_each"] and min(free[node, GPUS], free[node, shape["gpu_column"]]) < search["gpus_each"]:
        return 0
    offer = min(offer, search["most"])
    if float(shape["memory"]) * offer > float(free[node, MEMORY]) * cores:
        offer = min(offer, ((free[node, MEMORY] + 1) * cores - 1) // shape["memory"])
    return offer if offer >= search["least"] else 0


@inlined
def set_offer(nodes: NodeState, node: int, offer: int) -> None:
    nodes.search["offered"] += offer - (nodes.offers[node] if has(nodes.offering, node) else 0)
    nodes.offers[node] = offer
    put(nodes.offering, node, offer > 0)


@inlined
def add_piece(nodes: NodeState, free: Any, node: int, piece: Any, gpu_column: int, sign: int) -> None:
    free[node, CORES] += sign * piece["cores"]
    free[node, MEMORY] += sign * piece["memory"] * nodes.counts_memory
    free[node, GPUS] += sign * piece["gpus"]
    if gpu_column != GPUS:
        free[node, gpu_column] += sign * piece["gpus"]


@inlined
def begin_future(nodes: NodeState, node: int) -> None:
    if nodes.future_of[node] != nodes.search["number"]:
        nodes.future_of[node] = nodes.search["number"]
        for column in range(nodes.free.shape[1]):
            nodes.future[node, column] = nodes.free[node, column]


@inlined
def _members(nodes: Any, word: int, piece: Any) -> int:
    """Those of the set that are both in this word and in the piece."""
    low, high = max(piece["first"] - 64 * word, 0), piece["first"] + piece["count"] - 64 * word
    return nodes[word] & (-1 << low) & (~(-1 << high) if high < 64 else -1)


@kernel
def imagine_end(nodes: NodeState, s: BatchState, job: int, running: int) -> bool:
    """Raise the offers as if the running job had ended, and say whether it is on any allowed node."""
    shape, cores = nodes.shapes[nodes.shape_of[job]], s.jobs[job]["cores"]
    overlaps = False
    # A piece may span nodes of several sizes, so it is measured against those offered whole.
    whole_cores = nodes.sizes[nodes.example_of[shape["mask"]], CORES] if nodes.search["whole_offer"] else NONE
    for row in piece_rows(nodes, s.jobs[running]["place"]):
        piece = nodes.pieces[row]
        for word in range(piece["first"] >> 6, (piece["first"] + piece["count"] + 63) >> 6):
            bits = _members(nodes.allowed, word, piece)
            if bits and piece["cores"] == whole_cores:
                nodes.search["offered"] += count_bits(bits) * nodes.search["whole_offer"]
                nodes.whole[word] |= bits
                nodes.offering[word] |= bits
                bits, overlaps = 0, True
            while bits:
                bit = lowest_bit(bits)
                bits ^= 1 << bit
                node, overlaps = 64 * word + bit, True
                begin_future(nodes, node)
                add_piece(nodes, nodes.future, node, piece, nodes.shapes[nodes.shape_of[running]]["gpu_column"], 1)
                set_offer(nodes, node, offer_of(nodes, shape, cores, node, nodes.future))
    return overlaps


@kernel
def runs_on(nodes: NodeState, s: BatchState, running: int, some: Any) -> bool:
    for row in piece_rows(nodes, s.jobs[running]["place"]):
        piece = nodes.pieces[row]
        for word in range(piece["first"] >> 6, (piece["first"] + piece["count"] + 63) >> 6):
            if _members(some, word, piece):
                return True
    return False


@inlined
def preempts_any(nodes: NodeState, job: int) -> bool:
    return nodes.preempt_classes[nodes.shapes[nodes.shape_of[job]]["preempt_class"], 1] != 0


@kernel
def may_preempt(nodes: NodeState, s: BatchState, job: int, running: int) -> bool:
    shape = nodes.shapes[nodes.shape_of[job]]
    is_lower = nodes.may_preempt[shape["preempt_class"], nodes.shapes[nodes.shape_of[running]]["preempt_class"]]
    return is_lower and runs_on(nodes, s, running, nodes.partitions[shape["partition"]])


@kernel
def fits_by_preempting(nodes: NodeState, s: BatchState, job: int) -> bool:
    """Go on with a search in which the job doesn't fit now."""
    if not preempts_any(nodes, job):
        return False
    for row in range(1, length(s.ends) + 1):
        if may_preempt(nodes, s, job, s.ends[row, 1]):
            imagine_end(nodes, s, job, s.ends[row, 1])
    return is_enough(nodes)


@kernel
def earliest_fit(nodes: NodeState, s: BatchState, job: int, latest: int, in_batches: bool) -> int:
    """When the job is expected to fit on the allowed nodes, or NEVER if that is after `latest`. The offers are then's.

    To save time, Slurm removes running jobs in batches, each of which spans twice as long, and tests only in between.
    """
    now, ends, preempts = s.clock["now"], s.expected_ends, preempts_any(nodes, job)
    if fits_now(nodes, s, job, in_batches) or fits_by_preempting(nodes, s, job):
        return now
    span, base, time = _FIRST_BATCH_SECONDS, NONE, NONE
    for row in range(length(ends), 0, -1):
        if preempts and may_preempt(nodes, s, job, ends[row, 1]):
            continue
        if not in_batches and ends[row, 0] > time and is_enough(nodes):
            return time
        if ends[row, 0] > latest and not is_enough(nodes):
            return NEVER
        if not imagine_end(nodes, s, job, ends[row, 1]):
            continue
        time = max(ends[row, 0], now + in_batches)  # A job that asked for no time still holds its cores.
        if time > latest:
            return NEVER
        if not in_batches:
            continue
        if base == NONE:
            base = ends[row, 0] - ends[row, 0] % span + span
        following = row - 1
        while following and preempts and may_preempt(nodes, s, job, ends[following, 1]):
            following -= 1
        if following and ends[following, 0] > base + span:
            if is_enough(nodes):
                return time
            while ends[following, 0] > base + span:
                span *= 2
    return time if is_enough(nodes) else NEVER


@kernel
def pick(nodes: NodeState) -> None:
    """Among enough offers: the lightest stretch, and of those the smallest that suffices, or else the largest."""
    count, left, ranks = _list_stretches(nodes), nodes.search["needed"], nodes.stretch_ranks
    for word in range(len(nodes.picked)):
        nodes.picked[word] = 0
    while left > 0:
        # The first of the highest rank is the largest of the lightest. Plain loops like these are the quickest.
        highest, chosen = NONE, 0
        for row in range(count):
            highest = max(highest, ranks[row])
        while ranks[chosen] != highest:
            chosen += 1
        if nodes.stretches[chosen]["cores"] > left:
            enough = highest - nodes.stretches[chosen]["cores"] + left
            for row in range(count):
                if enough <= ranks[row] < highest:
                    highest, chosen = ranks[row], row
        left, ranks[chosen] = _take_from(nodes, nodes.stretches[chosen], left), NONE


@inlined
def _take_from(nodes: NodeState, stretch: Any, left: int) -> int:
    first, end, whole_offer = stretch["first"], stretch["first"] + stretch["count"], nodes.search["whole_offer"]
    if stretch["whole"] == stretch["count"]:
        stretch["count"] = min(stretch["count"], (left + whole_offer - 1) // whole_offer)
        for node in range(first, first + stretch["count"]):
            nodes.picks[node] = whole_offer
        for word in range(first >> 6, (first + stretch["count"] + 63) >> 6):
            nodes.picked[word] |= _members(nodes.whole, word, stretch)
        nodes.picks[first + stretch["count"] - 1] = min(whole_offer, left - whole_offer * (stretch["count"] - 1))
        return left - whole_offer * stretch["count"]
    tightest = NEVER
    for node in range(first, end if nodes.search["most"] == NEVER and left <= stretch["cores"] else 0):
        offer = whole_offer if has(nodes.whole, node) else nodes.offers[node]
        if left <= offer < tightest:  # One node will do.
            first, tightest = node, offer
    for node in range(first, end):
        nodes.picks[node] = min(whole_offer if has(nodes.whole, node) else nodes.offers[node], left)
        left -= nodes.picks[node]
        put(nodes.picked, node, True)
        if left == 0:
            break
    return left


@inlined
def _list_stretches(nodes: NodeState) -> int:
    """Count them, and rank each by its weight and then its cores."""
    count, stretch, last_rank, whole_offer = 0, nodes.stretches[0], NONE, nodes.search["whole_offer"]
    for word in range(len(nodes.offering)):
        bits = nodes.offering[word]
        while bits:
            bit = lowest_bit(bits)
            node, span = 64 * word + bit, min(lowest_bit(~(bits >> bit)), 64 - bit) if whole_offer else 1
            taken = bits & ~(-1 << (bit + span)) if bit + span < 64 else bits
            bits ^= taken
            weight_rank = nodes.weight_rank[node]
            if weight_rank != last_rank or node != stretch["first"] + stretch["count"]:
                stretch, last_rank = nodes.stretches[count], weight_rank
                stretch["first"], stretch["count"], stretch["cores"], stretch["whole"] = node, 0, 0, 0
                count += 1
            whole, others = count_bits(taken & nodes.whole[word]), taken & ~nodes.whole[word]
            stretch["count"] += span
            stretch["whole"] += whole
            stretch["cores"] += whole_offer * whole
            while others:
                stretch["cores"] += nodes.offers[64 * word + lowest_bit(others)]
                others ^= 1 << lowest_bit(others)
            nodes.stretch_ranks[count - 1] = (weight_rank << 32) + stretch["cores"]
    return count
