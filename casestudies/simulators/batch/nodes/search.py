"""What the nodes offer a job now, and which of them it takes. They are picked as by Slurm's select/cons_tres."""

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.nodes.demands import CORES, GPUS, MEMORY
from casestudies.simulators.batch.nodes.state import NO_KIND, NodeState, has, put, span_in, split_lowest
from casestudies.simulators.batch.plan import step_at
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.lowering import count_bits

# A stretch is neighbouring nodes of one weight that all make an offer. Its rank is its weight's, and then its cores.
_FIRST, _END, _RANK, _HAS_SINGLES = range(4)
_WEIGHT_STEP = 2**32


@kernel
def allow(nodes: NodeState, s: BatchState, job: int, begin: int) -> None:
    """Allow the open nodes that suit the job, and that stay up for as long as it may run from then."""
    mask, allowed = nodes.masks[nodes.shapes[nodes.shape_of[job]]["mask"]], nodes.allowed
    for word in range(len(allowed)):
        allowed[word] = mask[word] & nodes.open[word]
    row = step_at(nodes.closing_times, len(nodes.closing_times), s.clock["now"]) + 1
    while nodes.closing_times[row, 0] < begin + s.jobs[job]["request"]:
        disallow(nodes, nodes.closing[row])
        row += 1


@inlined
def disallow(nodes: NodeState, some: Integers) -> None:
    allowed = nodes.allowed
    for word in range(len(allowed)):
        allowed[word] &= ~some[word]


@kernel
def fits_now(nodes: NodeState, s: BatchState, job: int) -> bool:
    """Begin a search, with what the allowed nodes offer now."""
    search, shape, cores = nodes.search, nodes.shapes[nodes.shape_of[job]], s.jobs[job]["cores"]
    count, example = max(shape["nodes"], 1), nodes.example_of[shape["mask"]]
    each = (cores + count - 1) // count
    search["cores"], search["memory"], search["is_exclusive"] = cores, shape["memory"], shape["is_exclusive"]
    search["gpu_column"], search["gpus_each"] = shape["gpu_column"], (shape["gpus"] + count - 1) // count
    search["needed"], search["least"] = each * count, each if shape["nodes"] else 1
    search["most"] = each if count > 1 or shape["gpus"] else NEVER
    search["whole_offer"], search["victims"] = offer_of(nodes, example, nodes.sizes[example]), 0
    search["whole_kind"] = nodes.kinds[example] if search["whole_offer"] else NO_KIND
    allowed, offering, singles, usual = nodes.allowed, nodes.offering, nodes.singles, nodes.usual[shape["mask"]]
    count, others, all_or_none = 0, 0, -1 if search["whole_offer"] else 0
    has_room = nodes.idle if shape["is_exclusive"] else nodes.has_free_cores
    for word in range(len(allowed)):
        whole = allowed[word] & nodes.idle[word] & usual[word] & all_or_none
        rest = allowed[word] & has_room[word] & ~whole
        offering[word], singles[word] = whole, rest
        count += count_bits(whole)
        others |= rest
    search["offered"] = count * search["whole_offer"]
    if others:
        _ask_singles(nodes)
    return is_enough(nodes)


@kernel
def _ask_singles(nodes: NodeState) -> None:
    for word in range(len(nodes.singles)):
        bits, offering, offered = nodes.singles[word], 0, 0
        while bits:
            node, bits = split_lowest(word, bits)
            offer = offer_of(nodes, node, nodes.free[node])
            nodes.offers[node], nodes.offer_rows[node] = offer, NONE
            offering |= min(offer, 1) << (node & 63)
            offered += offer
        nodes.singles[word] = offering
        nodes.offering[word] |= offering
        nodes.search["offered"] += offered


@inlined
def is_enough(nodes: NodeState) -> bool:
    return nodes.search["offered"] >= nodes.search["needed"]


@inlined
def offer_of(nodes: NodeState, node: int, free: Integers) -> int:
    """The cores that a node with so much free could give the job. Its memory goes with its cores."""
    search, offer = nodes.search, free[CORES]
    if search["is_exclusive"] and offer < nodes.sizes[node, CORES]:
        return 0
    if search["gpus_each"] and min(free[GPUS], free[search["gpu_column"]]) < search["gpus_each"]:
        return 0
    offer = min(offer, search["most"])
    if float(search["memory"]) * offer > float(free[MEMORY]) * search["cores"]:
        offer = min(offer, ((free[MEMORY] + 1) * search["cores"] - 1) // search["memory"])
    return offer if offer >= search["least"] else 0


@inlined
def offer_at(nodes: NodeState, node: int) -> int:
    """Of a node that makes one."""
    return nodes.offers[node] if has(nodes.singles, node) else nodes.search["whole_offer"]


@inlined
def raise_offer(nodes: NodeState, node: int, offer: int, row: int) -> None:
    if offer:
        nodes.search["offered"] += offer - (nodes.offers[node] if has(nodes.singles, node) else 0)
        nodes.offers[node], nodes.offer_rows[node] = offer, row
        put(nodes.singles, node, True)
        put(nodes.offering, node, True)


@kernel
def pick(nodes: NodeState) -> None:
    """Among enough offers: the lightest stretch, and of those the smallest that suffices, or else the largest."""
    count, left, ranks = _list_stretches(nodes), nodes.search["needed"], nodes.stretches[_RANK]
    for word in range(len(nodes.picked)):
        nodes.picked[word] = 0
    nodes.search["last_node"] = NONE
    while left > 0:
        highest = NONE
        for row in range(count):
            highest = max(highest, ranks[row])
        enough, rank, chosen = min(highest - highest % _WEIGHT_STEP + left, highest), highest, 0
        for row in range(count if enough < highest else 0):
            rank = min(rank, ranks[row] if ranks[row] >= enough else highest)
        while ranks[chosen] != rank:
            chosen += 1
        first, end = nodes.stretches[_FIRST, chosen], nodes.stretches[_END, chosen]
        if rank % _WEIGHT_STEP > left:
            first, end = _part_of(nodes, chosen, left)
        for word in range(first >> 6, (end + 63) >> 6):
            nodes.picked[word] |= span_in(word, first, end)
        left, ranks[chosen] = left - rank % _WEIGHT_STEP, NONE


@inlined
def _part_of(nodes: NodeState, stretch: int, left: int) -> tuple[int, int]:
    """Of a stretch that offers more than is left: the tightest node that will do alone, or else its first nodes."""
    search, first, end = nodes.search, nodes.stretches[_FIRST, stretch], nodes.stretches[_END, stretch]
    last = first
    if nodes.stretches[_HAS_SINGLES, stretch]:
        tightest = NEVER
        for node in range(first, end if search["most"] == NEVER else 0):
            if left <= offer_at(nodes, node) < tightest:
                first, last, tightest = node, node, offer_at(nodes, node)
        while offer_at(nodes, last) < left:
            left -= offer_at(nodes, last)
            last += 1
    else:
        last += (left - 1) // search["whole_offer"]
        left -= (last - first) * search["whole_offer"]
    search["last_node"], search["last_cores"] = last, left
    return first, last + 1


@inlined
def _list_stretches(nodes: NodeState) -> int:
    """Returns their count."""
    firsts, ends, ranks = nodes.stretches[_FIRST], nodes.stretches[_END], nodes.stretches[_RANK]
    count, carry, any_singles, whole_offer = 0, 0, 0, nodes.search["whole_offer"]
    for word in range(len(nodes.offering)):
        bits = nodes.offering[word]
        after_offer, carry = bits << 1 | carry, bits >> 63 & 1
        edges = (bits ^ after_offer) | (bits & nodes.new_weight[word])
        any_singles |= nodes.singles[word]
        while edges:  # Each ends a stretch, or begins one, or both. What it doesn't do is overwritten.
            node, edges = split_lowest(word, edges)
            ends[count] = node
            count += after_offer >> (node & 63) & 1
            firsts[count] = node
    ends[count] = len(nodes.free)
    count += carry
    for row in range(count):
        ranks[row] = nodes.weight_rank[firsts[row]] * _WEIGHT_STEP + (ends[row] - firsts[row]) * whole_offer
        nodes.stretches[_HAS_SINGLES, row] = False
    row = 0
    for word in range(len(nodes.singles) if any_singles else 0):
        bits = nodes.singles[word]
        while bits:
            node, bits = split_lowest(word, bits)
            while ends[row] <= node:
                row += 1
            ranks[row] += nodes.offers[node] - whole_offer
            nodes.stretches[_HAS_SINGLES, row] = True
    return count
