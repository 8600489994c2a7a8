"""Why the difference of two sites can't yield a number. Each reason is a note that follows "because"."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.responses import adapted, cant_adapt
from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.base.notes import Note, words
from casestudies.cluster import Cluster, is_among
from casestudies.errors import some
from casestudies.estimators.conflicts import UNSEEN_GPUS
from casestudies.jobs.table import labels
from casestudies.simulators.batch.nodes.demands import NOT_ADMITTED, Demands, barred
from casestudies.simulators.slurm.settings import FOLLOWED
from casestudies.simulators.slurm.unmodelled import LISTED, differences, edited

# These come and go with settings that the model follows.
_HARMLESS = ["equal_shares", "out_of_range", "limits_not_enforced"]


def unmodelled_edits(now: Scenario, changed: Scenario) -> Iterator[Note]:
    old, new = (
        {note.fields.get("entry", note) for note in site.notes if note.kind not in [*_HARMLESS, *LISTED]}
        for site in (now, changed)
    )
    entries = sorted(old ^ new)
    if now.slurm and changed.slurm:
        entries += differences(now.slurm.contents(), changed.slurm.contents(), FOLLOWED, now.cluster is not None)
    elif now.slurm or changed.slurm:
        entries += [note for site in (now, changed) for note in site.notes if note.kind in LISTED]
    for entry in entries:
        yield Note("differs_unmodelled", "the files differ in something that isn't modelled: {entry}", entry=entry)


def same_site(now: Scenario, changed: Scenario) -> Note:
    """A setting may need another to have any effect, as a weight needs priority/multifactor."""
    if now.slurm and changed.slurm and (names := edited(now.slurm.contents(), changed.slurm.contents())):
        template = "The files differ only in {names}. Under the site's other settings, that decides no start."
        return Note("same_site", template, names=some(names))
    return Note("same_site", "The two files describe the same site.")


def unseen_edits(jobs: pd.DataFrame, now: Cluster, changed: Cluster, sees_gpus: bool) -> Iterator[Note]:
    """What these would do depends on something that the log doesn't have."""
    after = {partition.name: partition for partition in changed.partitions}
    used = [partition for partition in now.partitions if (jobs.partition == partition.name).any()]
    if gone := [own.name for own in used if own.name not in after]:
        template = "the log can't show where jobs of the partition {names} would go. Keep it, and give it those nodes"
        yield Note("partition_gone", template, names=some(gone))
    if shared := [own.name for own in used if own.exclusive and not after.get(own.name, own).exclusive]:
        template = "jobs of {names} would no longer be exclusive, and the log has only the whole nodes that they got"
        yield Note("unseen", template, names=some(shared))
    gates = [[(own.qos, own.denied_qos) for own in (home, after.get(home.name, home))] for home in used]
    if "qos" not in jobs and any(old != new for old, new in gates):
        yield words("AllowQos or DenyQos would change, and the log has no QOS")
    defaults = [[own.name for own in cluster.partitions if own.default] for cluster in (now, changed)]
    if all(defaults) and defaults[0][0] != defaults[1][0]:
        yield Note("unseen", "the log can't show which jobs would follow Default to {name}", name=defaults[1][0])
    if len(idle := changed.names[~changed.members.any(axis=0)].difference(now.names)):
        yield Note("in_no_partition", "no partition has the new nodes {names}", names=some(idle))
    old, new = _node_table(now), _node_table(changed)
    if not sees_gpus and not old.gpus[old.gpus != ""].equals(new.gpus[new.gpus != ""]):
        yield Note("unseen", "the GPUs would change. {why}", why=UNSEEN_GPUS)
    both = old.index.intersection(new.index)
    for column, what in {"memory_mb": "memory", "constraints": "features"}.items():
        if column not in jobs and not old[column][both].equals(new[column][both]):
            yield Note("unseen", "the nodes' {what} would change, and no job's need is in the log", what=words(what))
    if "memory_mb" in jobs and changed.counts_memory and old.memory_mb.notna().all() and new.memory_mb.hasnans:
        yield Note("unseen", "no memory is stated for {names}", names=some(new.index[new.memory_mb.isna()]))
    if changed.counts_memory and not now.counts_memory:
        yield words("SelectTypeParameters would count memory, and the log lacks what jobs would then ask for")


def _node_table(cluster: Cluster) -> pd.DataFrame:
    rows = [(str(like.gpus_by_type) if like.gpu_count else "", like.memory_mb, like.features) for like in cluster.nodes]
    table = pd.DataFrame(rows, columns=["gpus", "memory_mb", "constraints"], dtype=object).take(cluster.kinds)
    return table.set_axis(cluster.names)[cluster.members.any(axis=0)]


def lost_jobs(jobs: pd.DataFrame, now: Scenario, changed: Scenario) -> Iterator[Note]:
    """Those that can run today, and couldn't even if they were split or narrowed."""
    yield from _lost(jobs[cant_adapt(jobs, now, changed)], "are over a limit, however far they are narrowed")
    if now.slurm and changed.slurm and changed.slurm.conf.enforces("associations", "limits", "qos"):
        old, new = (files.contents()[1] for files in (now.slurm, changed.slurm))
        for owner, key in {"qos": "name", "account": "account", "user": "user"}.items():
            had, has = ({row[key] for row in [*own.qos, *own.associations] if key in row} for own in (old, new))
            yield from _lost(jobs[is_among(labels(jobs, owner), list(had - has))], f"would lose their {owner}")
    pieces = adapted(jobs, now, changed)
    if now.cluster is None or changed.cluster is None:
        is_wider = np.bincount(pieces.origin, pieces.cores > changed.cores, len(jobs)) > 0
        yield from _lost(jobs[(jobs.cores <= now.cores) & is_wider], "are wider than the machine")
        return
    before, after = _obstacles(jobs, now.cluster), _obstacles(pieces, changed.cluster)
    # The log has only a user's first group. A job that got in by another still does, unless the list loses one.
    groups = {partition.name: set(partition.groups or ()) for partition in changed.cluster.partitions}
    tighter = [own.name for own in now.cluster.partitions if set(own.groups or ()) - groups.get(own.name, set())]
    before["aren't admitted"] &= ~jobs.partition.isin(tighter).to_numpy()
    for why, rows in after.items():
        is_lost = rows & ~before[why][pieces.origin]
        yield from _lost(jobs.take(np.unique(pieces.origin[is_lost])), why)


def _obstacles(jobs: pd.DataFrame, cluster: Cluster) -> dict[str, np.ndarray]:
    demands = Demands(jobs, cluster)
    return {
        "ask for a type of GPU that no node has": demands.has_unknown_gpus,
        "ask for features that no node of their partition has": demands.is_unconstrained,
        "need more cores, memory or GPUs than the nodes of their partition have": ~demands.could_run[demands.shape_of],
        "aren't admitted": barred(jobs, cluster)[NOT_ADMITTED],
    }


def _lost(jobs: pd.DataFrame, why: str) -> Iterator[Note]:
    if jobs.empty:
        return
    named: dict[str, Any] = {}
    for column in ("partition", "account", "qos", "gpu_type", "constraints"):
        if (counts := labels(jobs, column).value_counts()).any():
            named[column] = some(counts[counts > 0].sort_values(ascending=False).index)
    whose = "; ".join(f"{column.replace('_', ' ')} {{{column}}}" for column in named)
    template = f"{{count:,}} jobs could no longer run: they {why}" + (f" ({whose})" if named else "")
    yield Note("jobs_lost", template, count=len(jobs), **named)
