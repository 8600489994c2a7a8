"""What waiting jobs lacked: cores, memory or GPUs, on the nodes that they could use."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster, Partition, cluster_of, partition_names
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.needs import nodes_meeting
from casestudies.errors import InputError
from casestudies.estimators.capacities import has_real_nodes, inferred_cluster
from casestudies.estimators.partitions import RESOURCES, amounts_held
from casestudies.estimators.usage import span_of
from casestudies.exports import with_running
from casestudies.jobs.table import Integers, checked_jobs, labels, whole_numbers
from casestudies.metadata import Metadata

_MOMENTS, _FEWEST_IN_COMPANY = 200, 5
_MOST_PARTITIONS = 12
_NEARLY_FULL = 0.9  # Then a job that would fit is most likely held back for a larger one.
_MOSTLY = 0.5
_CLEARLY_MORE = 0.15
_ANY = ("", "", "")


def shortages(jobs: pd.DataFrame) -> pd.DataFrame:
    """A row for each `partition` whose jobs waited, up to twelve, from that with the largest `share_of_waiting`.

    It also has its `share_of_work` and `mean_wait_seconds`. If all have the same nodes, there is one row, with no name.
    At 200 moments, spread over its jobs' waiting, a job `lacks_` a resource if the nodes that suit it have too little
    free, or under a tenth. `busy_` is the share in use there. It is `short_of` what it lacks most, if it does half of
    the time. If most such jobs could use only certain nodes, `needs` says why: "gpu_type", "memory", "constraints" or
    "cores". `needed` is then that type, size or constraint, and `node` is one of them.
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
    columns += ["needs", "needed", "node"]
    table = pd.DataFrame(list(rows.values()), list(rows), columns)
    return table.rename_axis("partition").reset_index()


def _scarcest(row: dict[str, Any], is_stated: bool) -> dict[str, str]:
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
    """What was in use on each node. A job without a list of nodes is spread over all that suit it."""

    def __init__(self, jobs: pd.DataFrame, cluster: Cluster, partitions: list[Partition], partition: Integers) -> None:
        self._cluster, self._members = cluster, [cluster.rows_of(own.nodes) for own in partitions]
        self._start, self._end = (whole_numbers(jobs, name) for name in ("start", "end"))
        self._amounts = dict.fromkeys(RESOURCES, np.zeros(len(jobs))) | amounts_held(jobs, cluster)
        self._lists = labels(jobs, "node_list" if has_real_nodes(cluster) else "")
        self._is_listed = self._lists.notna().mean() > _MOSTLY
        self._partition, self._user = partition, labels(jobs, "user").codes.astype(np.int64)
        self._rows = {name: row for row, name in enumerate(cluster.names)}
        self._node_counts = whole_numbers(jobs, "nodes", missing=0)
        self._asked = {name: labels(jobs, name) for name in ("gpu_type", "constraints")}
        sizes = [(like.cores, like.memory_mb or np.nan, like.gpu_count) for like in cluster.nodes]
        self._sizes = dict(zip(RESOURCES, np.array(sizes, float)[cluster.kinds].T, strict=True))

    def found_by(self, waiting: Integers, moments: Integers, partition: int) -> dict[str, Any]:
        """What each job found at its moment, on average. The moments rise."""
        from scipy.sparse import coo_array

        firsts, counts = np.searchsorted(moments, self._start), np.searchsorted(moments, self._end)
        counts -= firsts
        job = np.repeat(np.arange(len(counts)), counts)
        moment = firsts[job] + np.arange(len(job)) - (counts.cumsum() - counts)[job]
        place, members = self._places(job)
        widths, own = np.array(list(map(len, members)), np.int64), self._members[partition]
        cells = np.repeat(np.arange(len(members)), widths), np.concatenate([np.zeros(0, np.int64), *members])
        spread = coo_array((1 / widths[cells[0]], cells), (len(members), len(self._cluster.names))).tocsc()[:, own]
        has_gpus = self._amounts["gpus"] > 0  # One user may well hold all of those.
        is_here = (self._partition[job] == partition) & (has_gpus[job] == has_gpus[waiting][moment])
        found: dict[str, Any] = {}
        found["at_own_limit"] = self._at_own_limit(self._user[waiting], moment[is_here], self._user[job[is_here]])
        suited, is_lacking = [self._suited(row) for row in waiting], np.zeros(len(waiting), bool)
        suits = np.array([np.isin(own, nodes) for nodes, _ in suited]).reshape(len(waiting), len(own))
        for resource, amounts in self._amounts.items():
            size = self._sizes[resource][own] * suits
            used = (coo_array((amounts[job], (moment, place)), (len(moments), len(members))) @ spread).toarray() * suits
            free, needed = (size - used).clip(0) + 1e-6, amounts[waiting]
            count = self._node_counts[waiting] * self._is_listed
            is_even = (count > 0) & (needed % count.clip(1) == 0)
            enough = (free >= (needed / count.clip(1))[:, None]).sum(axis=1)
            fits = np.where(is_even, enough >= count, free.sum(axis=1) >= needed)
            busy = pd.Series(used.sum(axis=1)) / pd.Series(size.sum(axis=1)).where(lambda total: total > 0)
            lacks = (needed > 0) & (~fits | (busy >= _NEARLY_FULL).to_numpy())
            is_known = size.sum() > 0 and amounts.any()
            found[f"lacks_{resource}"] = lacks.mean() if is_known else np.nan
            found[f"busy_{resource}"] = busy.mean() if is_known else np.nan
            is_lacking |= lacks & is_known
        needs = pd.Series([need for _, need in suited], dtype=object)[is_lacking].value_counts(normalize=True)
        need = needs.index[0] if len(needs) and needs.iloc[0] >= _MOSTLY else _ANY
        return found | dict(zip(["needs", "needed", "node"], need, strict=True))

    def _suited(self, job: int) -> tuple[Integers, tuple[str, Any, str]]:
        """The nodes of its partition that a job could use, and what most narrows them."""
        nodes, need, cluster = self._members[self._partition[job]], _ANY, self._cluster
        count, gpus = self._node_counts[job], self._amounts["gpus"][job]
        gpu_type, constraints = (column[job] for column in self._asked.values())
        tests = {"gpus": self._sizes["gpus"] >= (gpus / count if count else min(gpus, 1))}
        for name in ("cores", "memory") if count else ():
            tests[name] = ~(self._sizes[name] < self._amounts[name][job] // count)
        if pd.notna(constraints):
            tests["constraints"] = nodes_meeting(constraints, cluster)
        if pd.notna(gpu_type):
            tests["gpu_type"] = np.take([gpu_type.lower() in own.gpus_by_type for own in cluster.nodes], cluster.kinds)
        for name, passes in tests.items():
            if 0 < passes[nodes].sum() < len(nodes):
                nodes = nodes[passes[nodes]]
                needed = self._asked[name][job] if name in self._asked else self._sizes[name][nodes].min()
                need = _ANY if name == "gpus" else (name, needed, cluster.names[nodes[0]])
        return nodes, need

    def _places(self, jobs: Integers) -> tuple[Integers, list[Integers]]:
        """For each job, its position among the sets of nodes."""
        count = self._node_counts[jobs]
        traits = [self._partition[jobs], count > 0, *(column.codes[jobs] for column in self._asked.values())]
        for name, sizes in self._sizes.items():
            traits.append(np.searchsorted(np.unique(sizes), self._amounts[name][jobs] / count.clip(1)))
        table = pd.DataFrame(dict(enumerate([self._lists.codes[jobs], *traits])))
        place = table.groupby(list(table), sort=False).ngroup().to_numpy()
        return place, [self._nodes_of(job) for job in jobs[np.unique(place, return_index=True)[1]]]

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

    def _nodes_of(self, job: int) -> Integers:
        with suppress(InputError):  # The log's names of nodes may be in a form of its own.
            names = expand_hosts(self._lists[job])
            if rows := [self._rows[name] for name in names if name in self._rows]:
                return np.array(rows)
        return self._suited(job)[0]
