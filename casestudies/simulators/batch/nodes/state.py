"""What is known of the nodes, and the scratch space of a search among them. A set of nodes is a row of 64-bit words."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster, Down
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.nodes.demands import CORES, GPUS, MEMORY, Demands, preemptions
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, record
from casestudies.simulators.lowering import lowest_bit
from casestudies.simulators.replay_rules import distinct_rows

# A job holds so much on each of `count` like nodes from `first`. Its first piece says how many `pieces` it has.
PIECE = record("first count cores memory gpus pieces")
# The job that is being placed has `cores` and `memory`. It needs `needed` cores, at least `least` on a node and at most
# `most`. An idle node of `whole_kind` offers `whole_offer`. Each node that is picked gives its whole offer, but for
# `last_node`, which gives `last_cores`.
SEARCH = record(
    "cores memory is_exclusive gpu_column gpus_each needed least most "
    "offered whole_kind whole_offer last_node last_cores victims"
)
# A running `job` is expected to release these `bits` of a `word` at `time`, which leaves so many `cores` free on each.
# They are whole nodes of one `kind`, or else one node and the kind NONE. A job's last row has the next job's time.
RELEASE = record("job time next_time word bits kind cores")
# The rows suit jobs of the class `listed_for`. The first `rows_now` are of jobs that those may pre-empt, and of jobs
# with a place from `ignored_from` on, which count as not started yet. `unlisted` running jobs are still to come.
LISTING = record("listed_for ignored_from rows_now rows unlisted")
UNLISTED, NO_KIND = -2, -2
_FEWEST_SLOTS, _SCRAMBLE = 2048, 40_503_001


class Releases:
    """What the running jobs will free, in order. It is listed as far as needed, and anew after a start or stop."""

    def __init__(self, most_rows: int, node_count: int, resource_count: int) -> None:
        self.listing: Any = np.array((UNLISTED, NEVER, 0, 0, 0), LISTING)
        self.rows: Any = np.zeros(most_rows, RELEASE)
        self.free = np.zeros((most_rows, resource_count), np.int64)  # By row of one node: what it has afterwards.
        self.last_row = np.zeros(node_count, np.int64)  # By node.


class NodeState:
    """At first all nodes are idle. Making it also gives each job its rank."""

    def __init__(self, jobs: pd.DataFrame, s: BatchState, cluster: Cluster) -> None:
        demands, count = Demands(jobs, cluster), len(cluster.names)
        self.shapes: Any = demands.shapes
        self.shape_of = demands.shape_of  # By job.
        self.sizes, self.free = demands.sizes, demands.sizes.copy()  # By node and resource.
        self.counts_memory, self.requeue_seconds = cluster.counts_memory, cluster.requeue_seconds
        # By node: 0 for those of the highest weight, 1 for the next, and so on.
        self.weight_rank = np.unique([-like.weight for like in cluster.nodes], return_inverse=True)[1][cluster.kinds]
        self.kinds = kinds = distinct_rows(count, [self.weight_rank, *self.sizes.T])[0]  # Alike in weight and size.

        # Sets of nodes. Those that are `open` are up, and not closed for the rest of this pass.
        self.has_free_cores, self.idle, self.up, self.open = as_set(np.ones((4, count), bool))
        self.new_weight = as_set(np.diff(self.weight_rank, prepend=NONE) != 0)  # They differ from the one before.
        self.partitions, self.masks = as_set(demands.in_partition), as_set(demands.masks)
        commonest = [
            members & (kinds == np.bincount(kinds[members], minlength=1).argmax()) for members in demands.masks
        ]
        usual = np.array(commonest, bool).reshape(-1, count)
        self.usual, self.example_of = as_set(usual), usual.argmax(axis=1)  # By mask: its nodes of that kind, and one.
        announced = sorted((span for span in cluster.down if span.announced), key=lambda span: span.start)
        self.closing_times = np.array([NONE, *(span.start for span in announced), NEVER]).reshape(-1, 1)
        self.closing = np.array([nodes_in(cluster, []), *(nodes_in(cluster, [span]) for span in announced)])

        # By the classes of two jobs: whether the first may push out the second.
        self.may_preempt, self.preempt_modes, ranks = preemptions(demands)
        self.preempts_any: Any = self.may_preempt.any(axis=1)
        s.jobs["rank"] = ranks[self.shapes["preempt_class"][self.shape_of]]

        # The pieces of every run so far. A job's `place` is its first.
        most_pieces = min(cluster.cores, int(np.minimum(s.jobs["cores"], count).sum()))  # Of the running jobs.
        self.pieces: Any = np.zeros(len(jobs) + 4 * most_pieces + 2 * count, PIECE)
        self.pieces_used = np.array([0, 2 * most_pieces + count])  # Their count, and the most that one pass can add.
        self.releases = Releases(most_pieces, *self.sizes.shape)

        # A search fills `allowed`, has those nodes make offers, and picks some. The `singles` make an offer of their
        # own. The others are whole, and are counted 64 at a time.
        self.search: Any = np.zeros((), SEARCH)
        self.allowed, self.offering, self.singles, self.picked = as_set(np.ones((4, count), bool))
        self.offers = np.zeros(count, np.int64)  # By single node: the cores,
        self.offer_rows = np.zeros(count, np.int64)  # and the row of `releases` that frees them, or NONE.
        self.stretches = np.zeros((4, count + 1), np.int64)
        self.victims = np.zeros(len(s.ends), np.int64)


@inlined
def piece_rows(nodes: NodeState, place: int) -> range:
    return range(place, place + nodes.pieces[place]["pieces"])


@inlined
def has(nodes: Integers, node: int) -> bool:
    return (nodes[node >> 6] >> (node & 63)) & 1 != 0


@inlined
def put(nodes: Integers, node: int, is_member: bool) -> None:
    nodes[node >> 6] = nodes[node >> 6] & ~(np.int64(1) << (node & 63)) | (np.int64(is_member) << (node & 63))


@inlined
def split_lowest(word: int, bits: Any) -> tuple[int, Any]:
    """The first of these nodes of a word, and the others."""
    return 64 * word + lowest_bit(bits), bits & (bits - 1)


@inlined
def span_in(word: int, first: int, end: int) -> Any:
    """The bits of a word for those nodes from `first` up to `end` that are in it. There must be one."""
    every = np.int64(-1)
    return (every << max(first - 64 * word, 0)) & ~(every << min(end - 1 - 64 * word, 63) << 1)


@inlined
def add_piece(nodes: NodeState, free: Integers, piece: Any, gpu_column: int, sign: int) -> None:
    free[CORES] += sign * piece["cores"]
    free[MEMORY] += sign * piece["memory"] * nodes.counts_memory
    free[GPUS] += sign * piece["gpus"]
    if gpu_column != GPUS:
        free[gpu_column] += sign * piece["gpus"]


def as_set(is_member: np.ndarray) -> Integers:
    """From flags by node, along the last axis. The processor takes four words at a time, so they come in fours."""
    padded = np.pad(is_member, [*[(0, 0)] * (is_member.ndim - 1), (0, -is_member.shape[-1] % 256)])
    return np.ascontiguousarray(np.packbits(padded, axis=-1, bitorder="little")).view("<i8").astype(np.int64)


def nodes_in(cluster: Cluster, downtimes: Iterable[Down]) -> Integers:
    is_member = np.zeros(len(cluster.names), bool)
    for span in downtimes:
        is_member[cluster.rows_of(span.nodes)] = True
    return as_set(is_member)


class Misfits:
    """A hash table of the shapes of job that were found not to fit, from some `begin` to some `latest` time."""

    def __init__(self, nodes: NodeState) -> None:
        self.round = np.ones(1, np.int64)  # What was found in an earlier round no longer holds.
        slots = max(1 << len(nodes.shapes).bit_length(), _FEWEST_SLOTS)
        self.slots: Any = np.zeros(slots, record("round shape cores estimate request begin latest"))


@inlined
def is_misfit(misfits: Misfits, nodes: NodeState, s: BatchState, job: int, begin: int, latest: int) -> bool:
    """Whether a job like this one, and no longer, was."""
    known, record = _slot(misfits, nodes.shape_of[job], begin), s.jobs[job]
    if known["round"] != misfits.round[0] or known["begin"] != begin or known["latest"] < latest:
        return False
    is_alike = known["shape"] == nodes.shape_of[job] and known["cores"] == record["cores"]
    return is_alike and known["estimate"] <= record["estimate"] and known["request"] <= record["request"]


@inlined
def note_misfit(misfits: Misfits, nodes: NodeState, s: BatchState, job: int, begin: int, latest: int) -> None:
    known, record = _slot(misfits, nodes.shape_of[job], begin), s.jobs[job]
    known["round"], known["begin"], known["latest"] = misfits.round[0], begin, latest
    known["shape"], known["cores"] = nodes.shape_of[job], record["cores"]
    known["estimate"], known["request"] = record["estimate"], record["request"]


@inlined
def _slot(misfits: Misfits, shape: int, begin: int) -> Any:
    return misfits.slots[(shape + (begin * _SCRAMBLE >> 16)) & (len(misfits.slots) - 1)]
