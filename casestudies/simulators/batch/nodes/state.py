"""What is known of the nodes, and the scratch space of a search among them. A set of nodes is a row of 64-bit words."""

from typing import Any, NamedTuple

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import inlined, record

# The columns of a node's resources. One more follows for each type of GPU.
CORES, MEMORY, GPUS = range(3)
REQUEUE, CANCEL = 1, 2  # As in cluster.PREEMPT_MODES.

# What jobs ask for, but for their cores. With `nodes` 0, those may be spread over any number. `mask` is the row of the
# nodes of its partition that have its features and are large enough. A `preempt_class` is a partition and a QOS.
SHAPE = record("mask partition nodes memory gpus gpu_column is_exclusive preempt_class")
# A job holds so much on each of `count` nodes from `first`. Its first piece says how many `pieces` it has.
PIECE = record("first count cores memory gpus pieces")
# Neighbouring nodes of one weight, and the cores that they offer.
STRETCH = record("first count cores whole")
# The job that is being placed needs `needed` cores, at least `least` on a node and at most `most`. Each
# node in the set `whole` offers `whole_offer`.
SEARCH = record("number needed least most gpus_each offered whole_offer victims")


class NodeState(NamedTuple):
    sizes: Integers  # By node and resource.
    free: Integers
    weight_rank: Integers  # By node: 0 for those of the highest weight, 1 for the next, and so on.
    counts_memory: bool
    has_free_cores: Integers  # Sets of nodes.
    idle: Integers
    up: Integers
    open: Integers  # Up, and not closed for the rest of this pass.
    closes: Integers  # By node, the start of its next announced downtime; then the earliest of those.
    partitions: Integers
    masks: Integers
    example_of: Integers  # By mask: one of its nodes if all are alike, or else NONE.
    shapes: Any
    shape_of: Integers  # By job.
    may_preempt: np.ndarray  # By the classes of two jobs: whether the first may push out the second.
    preempt_classes: Integers  # By class: how it is pre-empted, and whether it pre-empts any.
    requeue_seconds: int
    pieces: Any  # Of every run so far. A job's `place` is its first.
    pieces_used: Integers  # Their count, and the most that one pass can add.
    # A search fills `allowed`, has those nodes make offers, and picks some.
    search: Any
    allowed: Integers
    offering: Integers
    whole: Integers
    offers: Integers  # By node that isn't in `whole`, in cores.
    future: Integers  # As `free`, once some jobs have ended.
    future_of: Integers  # By node: the number of the search that its `future` belongs to.
    stretches: Any
    stretch_ranks: Integers
    picked: Integers
    picks: Integers  # By node, in cores.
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


def as_set(is_member: np.ndarray) -> Integers:
    """From flags by node, along the last axis."""
    padded = np.pad(is_member, [*[(0, 0)] * (is_member.ndim - 1), (0, -is_member.shape[-1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=-1, bitorder="little")).view("<i8").astype(np.int64)


class Misfits(NamedTuple):
    """The shapes of job that were found not to fit, until something is released."""

    round: np.ndarray  # One number. What was found in an earlier round no longer holds.
    shapes: Any


def new_misfits(nodes: NodeState) -> Misfits:
    return Misfits(np.ones(1, np.int64), np.zeros(len(nodes.shapes), record("round cores estimate request")))


@inlined
def is_misfit(misfits: Misfits, nodes: NodeState, s: BatchState, job: int) -> bool:
    """Whether a job like this one, and no longer, was."""
    known, record = misfits.shapes[nodes.shape_of[job]], s.jobs[job]
    is_alike = known["round"] == misfits.round[0] and known["cores"] == record["cores"]
    return is_alike and known["estimate"] <= record["estimate"] and known["request"] <= record["request"]


@inlined
def note_misfit(misfits: Misfits, nodes: NodeState, s: BatchState, job: int) -> None:
    known, record = misfits.shapes[nodes.shape_of[job]], s.jobs[job]
    known["round"], known["cores"] = misfits.round[0], record["cores"]
    known["estimate"], known["request"] = record["estimate"], record["request"]
