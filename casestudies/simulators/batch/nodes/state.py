"""What is known of the nodes, and the scratch space of a search among them. A set of nodes is a row of 64-bit words."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import inlined, record
from casestudies.simulators.lowering import lowest_bit

# The columns of a node's resources. One more follows for each type of GPU.
CORES, MEMORY, GPUS = range(3)
REQUEUE, CANCEL = 1, 2  # As in cluster.PREEMPT_MODES.

# What jobs ask for, but for their cores. With `nodes` 0, those may be spread over any number. `mask` is the row of the
# nodes of its partition that have its features and are large enough. A `preempt_class` is a partition and a QOS.
SHAPE = record("mask partition nodes memory gpus gpu_column is_exclusive preempt_class")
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


class Releases(NamedTuple):
    """What the running jobs will free, in order. It is listed as far as needed, and anew after a start or stop."""

    listing: Any
    rows: Any
    free: Integers  # By row of one node: each of its resources, afterwards.
    last_row: Integers  # By node.


class NodeState(NamedTuple):
    sizes: Integers  # By node and resource.
    free: Integers
    kinds: Integers  # By node. Those of one kind have the same size and weight.
    weight_rank: Integers  # By node: 0 for those of the highest weight, 1 for the next, and so on.
    counts_memory: bool
    new_weight: Integers  # Sets of nodes. These differ in weight from the one before.
    has_free_cores: Integers
    idle: Integers
    up: Integers
    open: Integers  # Up, and not closed for the rest of this pass.
    closing_times: Integers  # A row of NONE, one for each announced downtime in order, and one of NEVER;
    closing: Integers  # and their nodes.
    partitions: Integers
    masks: Integers
    usual: Integers  # By mask: its nodes of the commonest kind,
    example_of: Integers  # and one of those.
    shapes: Any
    shape_of: Integers  # By job.
    may_preempt: np.ndarray  # By the classes of two jobs: whether the first may push out the second.
    preempt_classes: Integers  # By class: how it is pre-empted, and whether it pre-empts any.
    requeue_seconds: int
    pieces: Any  # Of every run so far. A job's `place` is its first.
    pieces_used: Integers  # Their count, and the most that one pass can add.
    releases: Releases
    # A search fills `allowed`, has those nodes make offers, and picks some.
    search: Any
    allowed: Integers
    offering: Integers
    singles: Integers  # Those that make an offer of their own. The others are whole, and are counted 64 at a time.
    offers: Integers  # By single node: the cores,
    offer_rows: Integers  # and the row of `releases` that frees them, or NONE.
    stretches: Integers
    picked: Integers
    victims: Integers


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


class Misfits(NamedTuple):
    """A hash table of the shapes of job that were found not to fit, from some `begin` to some `latest` time."""

    round: np.ndarray  # One number. What was found in an earlier round no longer holds.
    slots: Any


def new_misfits(nodes: NodeState) -> Misfits:
    slots = max(1 << len(nodes.shapes).bit_length(), _FEWEST_SLOTS)
    return Misfits(np.ones(1, np.int64), np.zeros(slots, record("round shape cores estimate request begin latest")))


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
