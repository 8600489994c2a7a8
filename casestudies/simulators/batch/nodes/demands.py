"""From a job table and a cluster to what each job asks of the nodes."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from casestudies.base.notes import Note
from casestudies.cluster import PREEMPT_MODES, UNTYPED, Cluster, Nodes, Partition, partitions_of
from casestudies.cluster.needs import gpus_held, nodes_meeting, partition_rows, plain_constraints
from casestudies.errors import InputError
from casestudies.jobs.schema import MAX_CORES
from casestudies.jobs.table import Integers, flags, labels, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.compiling import NEVER, NONE, record
from casestudies.simulators.replay_rules import accounts_of, distinct_rows

# The columns of a node's resources. One more follows for each type of GPU.
CORES, MEMORY, GPUS = range(3)
REQUEUE, CANCEL = 1, 2  # As in cluster.PREEMPT_MODES.

# What jobs ask for, but for their cores. With `nodes` 0, those may be spread over any number. `mask` is the row of the
# nodes of its partition that have its features and are large enough. A `preempt_class` is a partition and a QOS.
SHAPE = record("mask partition nodes memory gpus gpu_column is_exclusive preempt_class")
_ENDLESS_MEMORY_MB = 4 * MAX_CORES
TOO_LARGE = "too large for the nodes of its partition"
NOT_ADMITTED = "of an account that its partition doesn't admit"
_OVERLOOKED = {
    "unknown_partition": "with no known partition ran in the default one",
    "unmet_constraints": "had constraints that no node of the partition meets, so those were ignored",
    "unknown_gpu_type": "asked for a type of GPU that no node has, and took any",
    "uneven_jobs": "could only be spread unevenly, and took whole nodes instead",
}


class Demands:
    """The jobs' distinct `shapes`, which of those could ever run, and the nodes in each mask."""

    def __init__(self, jobs: pd.DataFrame, cluster: Cluster) -> None:
        self.cluster, self.partitions = cluster, cluster.partitions or [Partition("")]
        self.partition, self.in_partition = partition_rows(jobs, cluster), cluster.members
        gpu_types = sorted({name for like in cluster.nodes for name in like.gpus_by_type} - {UNTYPED})
        self.sizes = np.array([_resources(like, gpu_types) for like in cluster.nodes], np.int64)[cluster.kinds]
        self.sizes[:, GPUS:] *= cluster.gpu_parts

        cores, gpus = whole_numbers(jobs, "cores"), whole_numbers(jobs, "gpus", missing=0) * cluster.gpu_parts
        if "shards" in jobs:
            gpus = np.rint(gpus_held(jobs, cluster) * cluster.gpu_parts).astype(np.int64)
        gpu_type, constraints, qos = labels(jobs, "gpu_type"), plain_constraints(jobs, cluster), labels(jobs, "qos")
        type_row = np.append(pd.Index(gpu_types).get_indexer(gpu_type.categories.str.lower()), NONE)[gpu_type.codes]
        self.has_unknown_gpus = (gpus > 0) & (type_row == NONE) & gpu_type.notna()
        is_exclusive = np.array([partition.exclusive for partition in self.partitions])[self.partition]
        qos_codes = qos.codes if cluster.preemptible_qos else np.zeros(len(jobs), np.int8)
        mask, self.masks, self.is_unconstrained = self._masks(constraints, whole_numbers(jobs, "shards", 0) > 0)
        preempt_class, examples = distinct_rows(len(jobs), [self.partition, qos_codes])
        self.preempt_classes = [
            (self.partitions[self.partition[row]], qos[row] if pd.notna(qos[row]) else "normal") for row in examples
        ]
        traits = {
            "mask": mask,
            "partition": self.partition,
            "nodes": np.minimum(whole_numbers(jobs, "nodes", missing=0), cores),
            "memory": np.minimum(whole_numbers(jobs, "memory_mb", missing=0), _ENDLESS_MEMORY_MB),
            "gpus": gpus,
            "gpu_column": GPUS + (1 + type_row) * (gpus > 0),
            "is_exclusive": is_exclusive | flags(jobs, "exclusive", False),
            "preempt_class": preempt_class,
        }
        self.shape_of, examples = distinct_rows(len(jobs), [cores, *traits.values()])
        self.shapes = np.zeros(len(examples), SHAPE)
        for name, values in traits.items():
            self.shapes[name] = values[examples]
        self.could_run, self.is_uneven = np.zeros((2, len(examples)), bool)
        for number, members in enumerate(self.masks):
            rows = np.flatnonzero(self.shapes["mask"] == number)
            kinds = np.unique(self.sizes[members], axis=0, return_counts=True)
            self._lay_out(rows, cores[examples][rows], *kinds)
        self._drop_small_nodes(cores[examples])

    def _lay_out(self, rows: Integers, cores: Integers, kinds: Integers, counts: Integers) -> None:
        """A job that fits its nodes only if spread unevenly takes whole ones instead, with a GPU on each if it can."""
        shapes = self.shapes[rows]
        nodes, fits = _layouts(shapes, cores, kinds, counts)
        most = np.vstack([0 * kinds.sum(axis=0), -np.sort(-kinds.repeat(counts, axis=0), axis=0).cumsum(axis=0)])
        most = most[np.where(shapes["nodes"] <= counts.sum(), shapes["nodes"], 0)]  # On so many nodes, by resource.
        is_uneven = ~fits & (shapes["nodes"] > 1) & (cores <= most[:, CORES]) & (shapes["memory"] <= most[:, MEMORY])
        is_uneven &= shapes["gpus"] <= most[np.arange(len(rows)), shapes["gpu_column"]]
        shapes["memory"][is_uneven], shapes["is_exclusive"][is_uneven] = 0, True
        for gpus in (np.minimum(shapes["gpus"], shapes["nodes"]), 0) if is_uneven.any() else ():
            shapes["gpus"] = np.where(is_uneven & ~fits, gpus, shapes["gpus"])
            nodes, fits = _layouts(shapes, cores, kinds, counts)
        shapes["nodes"] = nodes
        self.shapes[rows], self.could_run[rows], self.is_uneven[rows] = shapes, fits, is_uneven

    def _drop_small_nodes(self, cores: Integers) -> None:
        """Take from the masks those that are too small for a job's share, as Slurm does at the outset."""
        kind, examples = distinct_rows(len(self.sizes), self.sizes.T[[CORES, MEMORY]])
        nodes, sizes = self.shapes["nodes"], self.sizes[examples]
        each = -(-cores // np.maximum(nodes, 1)) * (nodes > 0)
        suits = (sizes[:, [CORES]] >= each) & (sizes[:, [MEMORY]] >= self.shapes["memory"] * each // cores)
        mask, examples = distinct_rows(len(nodes), [self.shapes["mask"], *suits])
        self.masks = self.masks[self.shapes["mask"][examples]] & suits[:, examples][kind].T
        self.shapes["mask"] = mask

    def _masks(self, constraints: pd.Categorical, has_shards: np.ndarray) -> tuple[Integers, np.ndarray, np.ndarray]:
        """Each job's mask, their nodes, and the jobs whose constraints no node of their partition meets."""
        meeting: Callable[[int], np.ndarray] = cache(
            lambda code: nodes_meeting(constraints.categories[code], self.cluster)
        )
        pair, examples = distinct_rows(len(constraints), [self.partition, constraints.codes, has_shards])
        masks, is_unmet = self.in_partition[self.partition[examples]], np.zeros(len(examples), bool)
        masks[has_shards[examples]] &= np.array([like.shards > 0 for like in self.cluster.nodes])[self.cluster.kinds]
        for number, code in enumerate(constraints.codes[examples].tolist()):
            if code != NONE and (masks[number] & meeting(code)).any():
                masks[number] &= meeting(code)
            elif code != NONE:
                is_unmet[number] = True
        return pair, masks, is_unmet[pair]


def _resources(like: Nodes, gpu_types: list[str]) -> list[int]:
    gpus = like.gpus_by_type
    return [
        like.cores,
        like.memory_mb or _ENDLESS_MEMORY_MB,
        like.gpu_count,
        *(gpus.get(name, 0) for name in gpu_types),
    ]


def _layouts(shapes: np.ndarray, cores: Integers, kinds: Integers, counts: Integers) -> tuple[Integers, np.ndarray]:
    """Over how many nodes each shape is spread evenly, or 0 for any way, and whether it then fits the idle nodes.

    A log says how many nodes a job got, not how many it asked for. Where its cores don't divide evenly among them, it
    most likely asked for cores alone.
    """
    memory, gpus, stated = shapes["memory"][:, None], shapes["gpus"], shapes["nodes"]
    by_memory = ((kinds[:, MEMORY] + 1) * cores[:, None] - 1) // np.maximum(memory, 1)
    offers, gpus_there = np.minimum(kinds[:, CORES], by_memory), kinds[:, shapes["gpu_column"]].T

    def fits_evenly(nodes: Integers) -> np.ndarray:
        cores_each, gpus_each = (-(-amount // np.maximum(nodes, 1))[:, None] for amount in (cores, gpus))
        return (nodes > 0) & (((offers >= cores_each) & (gpus_there >= gpus_each)) @ counts >= nodes)

    nodes = np.where(fits_evenly(stated) & ((cores % np.maximum(stated, 1) == 0) | (gpus > 0)), stated, 0)
    # GPUs are always spread evenly, if need be over the fewest nodes that will do.
    for kind in range(len(kinds)):
        fewest = np.maximum(-(-cores // offers[:, kind].clip(1)), -(-gpus // gpus_there[:, kind].clip(1)))
        is_better = (
            (stated == 0) & (gpus > 0) & (fewest <= cores) & fits_evenly(fewest) & ((nodes == 0) | (fewest < nodes))
        )
        nodes = np.where(is_better, fewest, nodes)
    return nodes, (nodes > 0) | ((gpus == 0) & (stated != 1) & (offers @ counts >= cores))


def refusals(jobs: pd.DataFrame, cluster: Cluster) -> dict[str, np.ndarray]:
    """The jobs that the cluster wouldn't take, by reason. What it takes only by overlooking something gets a note."""
    demands = Demands(jobs, cluster)
    known = [partition.name for partition in cluster.partitions]
    overlooked = {
        "unknown_partition": ~partitions_of(jobs, cluster).isin(known) & bool(known),
        "unmet_constraints": demands.is_unconstrained,
        "unknown_gpu_type": demands.has_unknown_gpus,
        "uneven_jobs": demands.is_uneven[demands.shape_of],
    }
    for kind, rows in overlooked.items():
        if count := int(rows.sum()):
            subject = "{count:,} jobs" if count > 1 else "1 job"
            Metadata(jobs).add_notes(Note(kind, f"{subject} {_OVERLOOKED[kind]}.", count=count))
    return {TOO_LARGE: ~demands.could_run[demands.shape_of]} | barred(jobs, cluster)


def barred(jobs: pd.DataFrame, cluster: Cluster) -> dict[str, np.ndarray]:
    """The jobs that their partition's rules keep out, by reason."""
    partitions, own = cluster.partitions or [Partition("")], partition_rows(jobs, cluster)
    limits = np.array([NEVER if part.max_seconds is None else part.max_seconds for part in partitions])
    widths = np.array([part.max_nodes or NEVER for part in partitions])
    is_barred = np.zeros(len(jobs), bool)
    for number, partition in enumerate(partitions):
        if partition != partition.opened():
            is_barred |= (own == number) & ~admitted(jobs, partition)
    return {
        "over its partition's time limit": whole_numbers(jobs, "requested_time", missing=0) > limits[own],
        "over its partition's limit on nodes": whole_numbers(jobs, "nodes", missing=0) > widths[own],
        NOT_ADMITTED: is_barred,
    }


def admitted(jobs: pd.DataFrame, partition: Partition) -> np.ndarray:
    return partition.admits(accounts_of(jobs), jobs["group"], jobs.get("qos"))


def without_preempted_runs(jobs: pd.DataFrame, cluster: Cluster) -> pd.DataFrame:
    """If the replay may requeue a job by itself, its recorded runs become one, submitted when the first was."""
    if not (is_lost := jobs.status.isin(["preempted", "requeued", "interrupted"])).any():
        return jobs
    demands = Demands(jobs, cluster)
    may_preempt, modes, _ = preemptions(demands)
    is_lost &= (may_preempt.any(axis=0) & (modes == REQUEUE))[demands.shapes["preempt_class"][demands.shape_of]]
    is_lost &= (~is_lost).groupby(jobs.job_id).transform("any")
    times = [name for name in ("submit", "eligible") if name in jobs]
    firsts = jobs[times].groupby(jobs.job_id).transform("min")
    has_lost = is_lost.groupby(jobs.job_id).transform("any")
    jobs = jobs.assign(**{name: jobs[name].mask(has_lost, firsts[name]) for name in times})
    jobs = jobs[~is_lost].reset_index(drop=True)
    Metadata(jobs).add_skipped({"pre-empted run of a job that ran again": int(is_lost.sum())})
    return jobs


def preemptions(demands: Demands) -> tuple[np.ndarray, Integers, Integers]:
    """By class: which may pre-empt which, how it is pre-empted, and its rank, above those that it pre-empts."""
    by_qos, classes = {qos.name: qos for qos in demands.cluster.preemptible_qos}, demands.preempt_classes
    pushes_qos = np.array([[qos in by_qos and own in by_qos[qos].by for _, qos in classes] for _, own in classes], bool)
    pushes_qos = pushes_qos.reshape(len(classes), len(classes))
    tiers = np.array([partition.tier for partition, _ in classes], np.int64)
    modes = [by_qos[qos].preempt if qos in by_qos else partition.preempt for partition, qos in classes]
    gives_way = np.array([partition.preempt != "off" for partition, _ in classes], bool)
    may_preempt = (pushes_qos | (tiers[:, None] > tiers) & gives_way) & (np.array(modes, str) != "off")
    ranks = np.unique(tiers, return_inverse=True)[1]
    for _ in range(len(classes) + 1):
        raised = np.maximum(ranks, ((ranks + 1) * may_preempt).max(axis=1, initial=0))
        if (raised == ranks).all():
            return may_preempt, np.array([PREEMPT_MODES.index(mode) for mode in modes], np.int64), ranks
        ranks = raised
    raise InputError("the cluster's partitions and QOS pre-empt each other in a circle, so no job might ever end")
