"""What waiting jobs lacked: cores, memory or GPUs, on the nodes of their partition."""

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster, Partition, cluster_of, partition_names
from casestudies.cluster.hostlist import expand_hosts
from casestudies.errors import InputError
from casestudies.estimators.capacities import has_real_nodes, inferred_cluster
from casestudies.estimators.partitions import RESOURCES
from casestudies.estimators.usage import span_of
from casestudies.exports import with_running
from casestudies.jobs.table import Integers, checked_jobs, labels, whole_numbers
from casestudies.metadata import Metadata

_MOMENTS, _FEWEST_IN_COMPANY = 200, 5
_MOST_PARTITIONS = 12
_NEARLY_FULL = 0.9  # Then a job that would fit is most likely held back for a larger one.
_MOSTLY = 0.5
_CLEARLY_MORE = 0.15


def shortages(jobs: pd.DataFrame) -> pd.DataFrame:
    """A row for each `partition` whose jobs waited, up to twelve, from that with the largest `share_of_waiting`.

    It also has its `share_of_work` and `mean_wait_seconds`. If all have the same nodes, there is one row, with no name.
    At 200 moments, spread over its jobs' waiting, a job `lacks_` a resource if its nodes have too little free, or under
    a tenth. `busy_` is the share in use then. It is `short_of` what it lacks most, if it does half of the time.
    `at_own_limit` is the share of moments at which the job's user had a constant number running, beside others' jobs.

    Waiting counts from when a job was eligible. Without a site file, the nodes are those of `inferred_cluster`. Then
    a user's limit comes before a shortage, and `or_of` names the resources that seem just as short.
    """
    if "wait" not in jobs or jobs.wait.isna().all():
        raise InputError(f"{Metadata(jobs).source} records no waits")
    stated, first = cluster_of(jobs), span_of(jobs)[0]
    cluster = stated or inferred_cluster(jobs)
    jobs = with_running(checked_jobs(jobs))
    jobs = jobs[jobs.start.notna()]
    node_lists = [own.nodes for own in cluster.partitions]
    are_apart = len({cluster.rows_of(nodes).tobytes() for nodes in node_lists}) > 1
    partitions = list(cluster.partitions) if are_apart else [Partition("", next(iter(node_lists), None))]
    partition = partition_names(jobs, cluster).codes.astype(np.int64) * are_apart
    work = np.bincount(partition, jobs.cores * (jobs.runtime + 1.0))
    since = np.maximum(whole_numbers(jobs, "submit"), whole_numbers(jobs, "eligible", missing=0)).clip(first)
    waited = (whole_numbers(jobs, "start") - since).clip(0)
    totals, nodes = np.bincount(partition, waited), _NodeUse(jobs, cluster, partitions, partition)
    rows = {}
    for number in np.argsort(-totals, kind="stable")[: min(_MOST_PARTITIONS, (totals > 0).sum())]:
        reached = (waited * (partition == number)).cumsum()
        places = ((np.arange(_MOMENTS) + 0.5) / _MOMENTS * reached[-1]).astype(np.int64)
        waiting = np.searchsorted(reached, places, "right")
        moments = since[waiting] + waited[waiting] - (reached[waiting] - places)
        row = nodes.found_by(waiting[np.argsort(moments)], np.sort(moments), number)
        rows[partitions[number].name] = {
            "share_of_waiting": totals[number] / totals.sum(),
            "share_of_work": work[number] / work.sum(),
            "mean_wait_seconds": totals[number] / (partition == number).sum(),
            **_scarcest(row, is_stated=stated is not None),
            **row,
        }
    columns = [f"{kind}_{resource}" for resource in RESOURCES for kind in ("lacks", "busy")]
    columns = ["share_of_waiting", "share_of_work", "mean_wait_seconds", "short_of", "or_of", "at_own_limit", *columns]
    table = pd.DataFrame(list(rows.values()), list(rows), columns)
    return table.rename_axis("partition").reset_index()


def _scarcest(row: dict[str, float], is_stated: bool) -> dict[str, str]:
    """Memory often runs out together with the cores. And what is inferred from its peak seems to, with the GPUs."""
    lacks = {resource: np.nan_to_num(row[f"lacks_{resource}"]) for resource in RESOURCES}
    step = _CLEARLY_MORE / 2 if is_stated else _CLEARLY_MORE
    leads = {"gpus": 2 * step, "cores": step, "memory": 0}
    common = [resource for resource in leads if lacks[resource] >= _MOSTLY]
    if not common or (row["at_own_limit"] >= _MOSTLY and not is_stated):
        return {"short_of": "", "or_of": ""}
    first, *others = sorted(common, key=lambda resource: -lacks[resource] - leads[resource])
    rivals = [name for name in others if lacks[name] >= lacks[first] - _CLEARLY_MORE and not is_stated]
    return {"short_of": first, "or_of": " ".join(rivals)}


class _NodeUse:
    """What was in use on each node. A job without a list of nodes is spread over its whole partition."""

    def __init__(self, jobs: pd.DataFrame, cluster: Cluster, partitions: list[Partition], partition: Integers) -> None:
        self._cluster, self._members = cluster, [cluster.rows_of(own.nodes) for own in partitions]
        self._start, self._end = (whole_numbers(jobs, name) for name in ("start", "end"))
        self._amounts = {column: whole_numbers(jobs, column, missing=0) for column in RESOURCES.values()}
        self._lists = labels(jobs, "node_list" if has_real_nodes(cluster) else "")
        self._is_listed = self._lists.notna().mean() > _MOSTLY
        self._partition, self._user = partition, labels(jobs, "user").codes.astype(np.int64)
        self._node_counts = whole_numbers(jobs, "nodes", missing=0)
        self._places = np.where(self._lists.notna(), self._lists.codes.astype(np.int64) + len(partitions), partition)
        sizes = [(like.cores, like.memory_mb or np.nan, sum(like.gpus_by_type.values())) for like in cluster.nodes]
        self._sizes = dict(zip(RESOURCES.values(), np.array(sizes, float)[cluster.kinds].T, strict=True))

    def found_by(self, waiting: Integers, moments: Integers, partition: int) -> dict[str, float]:
        """What each job found at its moment, on average. The moments rise."""
        from scipy.sparse import coo_array

        firsts, counts = np.searchsorted(moments, self._start), np.searchsorted(moments, self._end)
        counts -= firsts
        job = np.repeat(np.arange(len(counts)), counts)
        moment = firsts[job] + np.arange(len(job)) - (counts.cumsum() - counts)[job]
        places, place = np.unique(self._places[job], return_inverse=True)
        members = [self._nodes_at(int(number)) for number in places]
        widths, own = np.array(list(map(len, members)), np.int64), self._members[partition]
        cells = np.repeat(np.arange(len(places)), widths), np.concatenate([np.zeros(0, np.int64), *members])
        spread = coo_array((1 / widths[cells[0]], cells), (len(places), len(self._cluster.names))).tocsc()[:, own]
        has_gpus = self._amounts["gpus"] > 0  # One user may well hold all of those.
        is_here = (self._partition[job] == partition) & (has_gpus[job] == has_gpus[waiting][moment])
        found = {"at_own_limit": self._at_own_limit(self._user[waiting], moment[is_here], self._user[job[is_here]])}
        for resource, column in RESOURCES.items():
            amounts, size = self._amounts[column], self._sizes[column][own]
            used = (coo_array((amounts[job], (moment, place)), (len(moments), len(places))) @ spread).toarray()
            free, needed = (size - used).clip(0) + 1e-6, amounts[waiting]
            count = self._node_counts[waiting] * self._is_listed
            is_even = (count > 0) & (needed % count.clip(1) == 0)
            suitable = (free >= (needed / count.clip(1))[:, None]).sum(axis=1)
            fits = np.where(is_even, suitable >= count, free.sum(axis=1) >= needed)
            is_known = size.sum() > 0 and amounts.any() and (resource != "memory" or self._cluster.counts_memory)
            busy = used.sum(axis=1) / (size.sum() if is_known else np.nan)
            lacks = (needed > 0) & (~fits | (busy >= _NEARLY_FULL))
            found |= {f"lacks_{resource}": lacks.mean() if is_known else np.nan, f"busy_{resource}": busy.mean()}
        return found

    @staticmethod
    def _at_own_limit(waiter: Integers, moment: Integers, runner: Integers) -> float:
        """On a full machine, a user's running jobs would rise and fall with everyone else's."""
        is_own = runner == waiter[moment]
        own, others = (np.bincount(moment[rows], minlength=len(waiter)) for rows in (is_own, ~is_own))
        by_user = pd.Series(own).groupby(waiter)
        is_steady = (own == by_user.transform("max")) & (by_user.transform("size") >= _MOMENTS / 10)
        is_steady &= (own > 0) & (waiter >= 0)
        # A user who is alone may simply fill the machine, so the moments with company decide.
        in_company = is_steady[others > 0]
        holds_throughout = len(in_company) >= _FEWEST_IN_COMPANY and in_company.mean() >= _NEARLY_FULL
        return float((is_steady & ((others > 0) | holds_throughout)).mean())

    def _nodes_at(self, place: int) -> Integers:
        if place < len(self._members):
            return self._members[place]
        rows = self._cluster.names.get_indexer(expand_hosts(self._lists.categories[place - len(self._members)]))
        return rows[rows >= 0]
