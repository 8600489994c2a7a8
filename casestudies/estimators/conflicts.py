"""Where a log contradicts the description of its site, or can't show a part of it. The log outranks the description."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from casestudies.base.notes import Note, words
from casestudies.cluster import Cluster, cluster_of, partition_names, partitions_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.needs import partition_rows
from casestudies.cluster.site import site_of
from casestudies.cluster.slurm_conf import SlurmConf
from casestudies.errors import InputError, some
from casestudies.estimators.capacities import has_real_nodes
from casestudies.estimators.partitions import RESOURCES, amounts_held
from casestudies.estimators.usage import span_of, work_done
from casestudies.exports import with_running
from casestudies.jobs.table import labels, real_numbers, whole_numbers
from casestudies.metadata import Metadata

SLIGHT = 0.02  # Any long log has a few jobs from before some change to its site.
UNSEEN_GPUS = Note(
    "unseen_gpus",
    "The log records no GPUs, so their use and any wait for them can't be seen. Slurm records them only from when "
    "slurm.conf has AccountingStorageTRES=gres/gpu, and exports them in AllocTRES.",
)
UNSIZED_SHARDS = Note(
    "unsized_shards",
    "Jobs held shards, which are parts of GPUs. Their use and any wait for them can't be seen without a site file or "
    "slurm.conf that says how many shards the nodes have.",
)
_WINDOWS, _MOST_CHECKED = 200, 20_000


class Conflict(NamedTuple):
    note: Note
    share: float  # Of the jobs or of their work, whichever is larger.
    partitions: list[str]  # Those whose capacity it puts in doubt.
    is_of_machine: bool  # Whether it also does that of the whole.


def is_recorded(jobs: pd.DataFrame) -> bool:
    return "start" in jobs and len(jobs) > 0 and not Metadata(jobs).has("requests")


def conflicts(jobs: pd.DataFrame) -> list[Conflict]:
    """Jobs of several clusters, in partitions or on nodes that aren't described, or that held more than there is."""
    if not is_recorded(jobs):
        return []
    if note := several_clusters(jobs):
        return [Conflict(note, 1, list(partitions_of(jobs, None).categories), True)]
    if (cluster := cluster_of(jobs)) is None or not has_real_nodes(cluster):
        return []
    slurm, edges = site_of(jobs).slurm, np.unique(np.linspace(*span_of(jobs), _WINDOWS + 1).astype(np.int64))
    jobs = with_running(jobs)
    jobs = jobs[jobs.start.notna()] if jobs.start.hasnans else jobs
    found = [*_misplaced(jobs[:: len(jobs) // _MOST_CHECKED + 1], cluster, slurm is not None)]
    found += [] if any(own.share > SLIGHT for own in found) else _overused(jobs, cluster, edges)
    hints = _hints(slurm.conf) if slurm else words("")
    return [own._replace(note=Note("conflict", "{what}.{hints}", what=own.note, hints=hints)) for own in found]


def several_clusters(jobs: pd.DataFrame) -> Note | None:
    if "cluster" not in jobs or len(names := jobs.cluster.dropna().unique()) < 2:
        return None
    template = 'The log spans several clusters: {names}. Say which is meant, with cluster = "NAME" in a site file.'
    return Note("conflict", template, names=some(names))


def sees_gpus(jobs: pd.DataFrame) -> bool:
    """Whether the log has any GPUs, or would have if a job had held one."""
    slurm, used = site_of(jobs).slurm, " ".join(Metadata(jobs).columns_used).lower()
    is_tracked = slurm and "gres/gpu" in slurm.conf.value("accountingstoragetres").lower() and "tres" in used
    return bool(is_tracked or any(real_numbers(jobs, name).any() for name in ("gpus", "shards")))


def with_unsized_shards(jobs: pd.DataFrame) -> list[str]:
    """The partitions whose jobs held shards, unless the site says what part of a GPU those are."""
    cluster = cluster_of(jobs)
    if "shards" not in jobs or (cluster and any(like.shards for like in cluster.nodes)):
        return []
    return list(partition_names(jobs, cluster)[real_numbers(jobs, "shards") > 0].unique())


def _recorded_nodes(jobs: pd.DataFrame) -> tuple[np.ndarray, list[list[str]]]:
    """Each job's position among the lists of nodes, or -1. A log may have a form of its own, which counts as none."""
    lists = labels(jobs, "node_list").remove_unused_categories()
    try:
        hosts = [expand_hosts(text) for text in lists.categories]
    except InputError:
        return np.full(len(jobs), -1), []
    return lists.codes.astype(np.int64), hosts


def _misplaced(jobs: pd.DataFrame, cluster: Cluster, is_slurm: bool) -> Iterator[Conflict]:
    own, stated = partition_rows(jobs, cluster), partitions_of(jobs, cluster)
    place, hosts = _recorded_nodes(jobs)
    rows = {name: row for row, name in enumerate(cluster.names)}
    usable = set(cluster.names[cluster.members.any(axis=0)])
    if not is_slurm and not any(name in rows for names in hosts for name in names):
        place = np.full(len(jobs), -1)  # Whoever wrote the site file chose other names.
    pairs = list(zip(own.tolist(), place.tolist(), strict=True))
    outside = {
        (partition, at): [name for name in hosts[at] if not (name in rows and cluster.members[partition, rows[name]])]
        for partition, at in set(pairs)
        if at >= 0
    }
    away = [outside.get(pair, []) for pair in pairs]
    is_away, is_strange = np.array([[bool(names), not usable.issuperset(names)] for names in away]).T
    known, names = [partition.name for partition in cluster.partitions], pd.Series(stated).astype("str")
    takes_any = not known or (not is_slurm and any(partition.default for partition in cluster.partitions))
    is_unknown = (names.notna() & ~names.isin(known) & ~names.str.contains(",")).to_numpy() & (not takes_any)
    is_unknown &= is_away | (place < 0)
    weights = pd.DataFrame({"jobs": 1.0, "work": whole_numbers(jobs, "cores") * (whole_numbers(jobs, "runtime") + 1.0)})

    def conflict(template: str, among: np.ndarray, doubts_machine: np.ndarray, **fields: object) -> Conflict:
        share, of_machine = ((weights[rows].sum() / weights.sum()).max() for rows in (among, among & doubts_machine))
        shares = (weights[among].groupby(names).sum() / weights.groupby(names).sum()).max(axis=1)
        note = Note("conflict", "{share:.0%} of the log ran " + template, share=max(share, 0.01), **fields)
        return Conflict(note, share, shares.index[shares > SLIGHT].tolist(), of_machine > SLIGHT)

    if is_unknown.any():
        template = "in partitions that the site doesn't describe: {names}. It has {known}"
        yield conflict(template, is_unknown, is_strange | (place < 0), names=some(names[is_unknown]), known=some(known))
    if (is_away := is_away & ~is_unknown & ~(names.str.contains(",").to_numpy() & ~is_strange)).any():
        template = "on nodes that the site doesn't have in the job's partition: {nodes}, in {names}"
        nodes = some(name for row in np.flatnonzero(is_away) for name in away[row])
        yield conflict(template, is_away, is_strange, nodes=nodes, names=some(names[is_away].fillna("any")))


def _overused(jobs: pd.DataFrame, cluster: Cluster, edges: np.ndarray) -> Iterator[Conflict]:
    """By windows of time, so that a node that was retired shows in a long log too."""
    start, end, own = whole_numbers(jobs, "start"), whole_numbers(jobs, "end"), partition_rows(jobs, cluster)
    places = {partition.name: (own == row, partition.nodes) for row, partition in enumerate(cluster.partitions)}
    for resource, amounts in amounts_held(jobs, cluster).items():
        for name, (rows, nodes) in (places | {"": (own >= 0, None)}).items() if len(edges) > 1 else ():
            if (size := cluster.capacity(nodes)[RESOURCES[resource]]) is None or not amounts[rows].any():
                continue
            used = np.diff(work_done(start[rows], end[rows], amounts[rows], edges))
            if (excess := (used - size * np.diff(edges)).clip(0).sum()) > SLIGHT * used.sum():
                place = Note("place", "the partition {name}", name=name) if name else words("the machine")
                template = "Jobs in {place} held {most:,.0f} {what} at once, but it is described with {size:,}"
                what = words({"gpus": "GPUs", "memory": "MB of memory"}.get(resource, resource))
                note = Note("conflict", template, place=place, most=(used / np.diff(edges)).max(), what=what, size=size)
                share = excess / float(amounts @ (end - start))
                yield Conflict(note, share, [name], resource == "cores" and not name)


def _hints(conf: SlurmConf) -> Note:
    if conf.missing_files:
        return Note("hint", " Include {files} wasn't found.", files=some(conf.missing_files))
    sharing = [row.get("oversubscribe", "").upper() for row in conf.records["partitionname"]]
    if any(mode.startswith(("FORCE", "YES")) and not mode.endswith(":1") for mode in sharing):
        return words(" OverSubscribe lets jobs share cores, which isn't modelled.")
    return words("")
