"""The site as its files describe it, replayed. Nothing is fitted, so the log's own waits are a fair test of it."""

from copy import copy
from typing import NamedTuple

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.lending import with_borrowers
from casestudies.advice.what_ifs.responses import PLACED, adapted, total_waits
from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.base.clock import HOUR, MINUTE
from casestudies.cluster import Cluster, cluster_of, partition_names, partitions_of
from casestudies.estimators.capacities import has_real_nodes
from casestudies.estimators.partitions import idle_spells
from casestudies.estimators.usage import span_of
from casestudies.exports import still_pending, with_running_to_their_ends
from casestudies.jobs.schema import LINK_COLUMNS, OUTCOME_COLUMNS, Kind, columns_of
from casestudies.jobs.table import checked_jobs, labels, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.nodes.demands import without_preempted_runs
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.replay_rules import accounts_of, eligible_times, requests
from casestudies.simulators.site_rules import sites_jobs

# In a short log one start that differs changes many later ones, so it is replayed several times.
_JOBS_TO_REPLAY, _MOST_REPLAYS, _JITTER = 3000, 8, 0.02
_MOST_JOBS_FOR_NOISE = 200_000
_OF_REAL_NODES = ["nodes", "constraints", "exclusive"]


class Outcome(NamedTuple):
    waits: np.ndarray  # Of each scored job.
    totals: dict[str, float]  # Such as the energy saved.


class ReplayedSite:
    """`scored` has the `jobs` that waited within the period: the export's, or else that of its last `most_jobs`.

    With `has_backlog`, those still pending at the export are among them.
    """

    def __init__(self, jobs: pd.DataFrame, now: Scenario, most_jobs: int | None, has_backlog: bool) -> None:
        self.now, (self.first, self.last) = now, span_of(jobs)
        pending, jobs = still_pending(jobs), with_running_to_their_ends(checked_jobs(jobs))
        if most_jobs and len(jobs) > most_jobs:
            self.first = max(self.first, int(np.sort(jobs.submit)[-most_jobs]))
        if has_backlog and pending is not None:
            jobs = _with_pending(jobs, pending)
        jobs = sites_jobs(jobs, now.policy, cluster_of(jobs))
        jobs = without_preempted_runs(jobs, now.cluster) if now.cluster else jobs
        jobs = jobs[jobs.end >= self.first].sort_values("submit", kind="stable", ignore_index=True)
        start, stated = whole_numbers(jobs, "start"), partitions_of(jobs, now.cluster)
        was_placed = start < self.first
        eligible = np.where(was_placed, start, eligible_times(jobs).clip(self.first, start.clip(self.first)))
        recorded = np.where(jobs.wait.notna(), start - eligible, np.nan)
        unused, is_pending = [*OUTCOME_COLUMNS, *LINK_COLUMNS, "think_time"], (jobs.status == "pending").to_numpy()
        if not has_real_nodes(now.cluster):
            unused += _OF_REAL_NODES
        self.jobs = jobs = jobs.drop(columns=unused, errors="ignore").assign(
            job_id=jobs.index.astype("str"),
            status=pd.Categorical.from_codes(np.zeros(len(jobs), np.int8), pd.Index(["completed"], dtype="str")),
            eligible=eligible,
            partition=partition_names(jobs, now.cluster) if now.cluster else stated,
            **{PLACED: was_placed},
        )
        jobs.attrs = {"timezone": Metadata(jobs).timezone}
        self._is_scored = ~was_placed
        scored = jobs[["submit", "runtime", "partition"]].assign(account=accounts_of(jobs), recorded=recorded)
        self.scored = scored.assign(is_pending=is_pending)[self._is_scored].reset_index(drop=True)

    def outcome(self, site: Scenario, round_: int = 0) -> Outcome:
        count = int(np.clip(_JOBS_TO_REPLAY // len(self.jobs), 1, _MOST_REPLAYS))
        waits, totals = zip(*(self._replay(site, round_ * count + number) for number in range(count)), strict=True)
        return Outcome(np.mean(waits, axis=0)[self._is_scored], pd.DataFrame(totals).mean().to_dict())

    def waits_again(self, waits: np.ndarray) -> np.ndarray:
        """The unchanged site's `waits`, with slightly other runtimes. They show the replay's own noise.

        In a very long log the first jobs stand for all, so their differences are enlarged to give the same variance.
        """
        first = copy(self)
        first.jobs, first._is_scored = self.jobs[:_MOST_JOBS_FOR_NOISE], self._is_scored[:_MOST_JOBS_FOR_NOISE]
        again, drift = first.outcome(self.now, round_=1).waits, np.zeros(len(waits))
        drift[: len(again)] = (again - waits[: len(again)]) * np.sqrt(len(self.jobs) / len(first.jobs))
        return waits + drift

    def _replay(self, site: Scenario, number: int) -> Outcome:
        jobs = self.jobs
        if number:
            factors = 1 + np.random.default_rng(number).uniform(-_JITTER, _JITTER, len(jobs))
            limit = np.where(requests(jobs)[0] > jobs.runtime, requests(jobs)[0], np.inf)
            jobs = jobs.assign(runtime=np.minimum((jobs.runtime * factors).round(), limit).astype(np.int64))
        pieces, joined = adapted(jobs, self.now, site), site
        if self.now.cluster:
            pieces, joined = with_borrowers(pieces, self.now.cluster, site)
        run, booting, totals = _run(pieces, joined), np.zeros(len(pieces), np.int64), {}
        if site.cluster and site.power.off_after_minutes is not None:
            is_woken = pieces.job_id.isin(self._sleeps(run, site).job_id).to_numpy()
            booting = is_woken * round(site.power.boot_minutes * MINUTE)
            times = {"runtime": pieces.runtime + booting, "requested_time": requests(pieces)[1] + booting}
            run = _run(pieces.assign(**times), joined)
            totals = _saved(self._sleeps(run, site), site, site.cluster)
        runs = run.schedule()
        is_lost = runs.status.isin(["interrupted", "preempted"]).to_numpy()
        longer = np.bincount(pieces.origin, pieces.runtime, len(jobs)) - jobs.runtime.to_numpy()
        totals["added_runtime_seconds"] = 0.0 if site.more_work else float(longer[self._is_scored].mean())
        totals["cancelled_jobs"] = float((runs.status == "preempted").sum())
        totals["lost_core_hours"] = float(runs.cores.to_numpy()[is_lost] @ runs.runtime.to_numpy()[is_lost]) / HOUR
        before, after = self.now.cluster, site.cluster
        if before and after and (joined is not site or _has_moved_nodes(before, after)):
            totals["borrowed_core_hours"] = self._borrowed(run.placements(), runs[~is_lost], before) / HOUR
        return Outcome(total_waits(runs, jobs) + np.bincount(pieces.origin, booting, len(jobs)), totals)

    def _sleeps(self, run: Simulation, site: Scenario) -> pd.DataFrame:
        spells = idle_spells(run.placements(), self.first, self.last)
        spells["seconds"] -= (site.power.off_after_minutes or 0) * MINUTE
        return spells[spells.seconds > 0]

    def _borrowed(self, placements: pd.DataFrame, finished: pd.DataFrame, now: Cluster) -> float:
        """The core-seconds that jobs got on today's nodes outside their partition."""
        held = placements.merge(finished[["job_id", "start", "origin"]].astype({"start": np.int64}))
        is_member = np.zeros((len(now.partitions), len(now.names) + 1), bool)
        for members, partition in zip(is_member, now.partitions, strict=True):
            members[[*now.rows_of(partition.nodes), -1]] = True
        node = now.names.get_indexer(held.node.cat.categories)[held.node.cat.codes]
        is_away = ~is_member[self.jobs.partition.cat.codes.to_numpy()[held.origin], node]
        return float((held.cores * (held.end - held.start))[is_away].sum())


def _with_pending(jobs: pd.DataFrame, pending: pd.DataFrame) -> pd.DataFrame:
    """Each uses as much of its request as its user's other jobs did, or else runs as long as the mean job."""
    times = jobs[["runtime", "requested_time"]].dropna().astype(float)
    by_user = times.groupby(jobs.user.astype("str")).sum()
    share = pending.user.astype("str").map(by_user.runtime / by_user.requested_time).astype(float)
    share = share.fillna(times.runtime.sum() / max(times.requested_time.sum(), 1)).clip(upper=1)
    runtime = (pending.requested_time.astype(float) * share).fillna(jobs.runtime.mean()).round().astype(np.int64)
    both = pd.concat([jobs, pending.assign(runtime=runtime)], ignore_index=True)
    both.attrs = jobs.attrs
    return both.assign(**{name: labels(both, name) for name in columns_of(Kind.LABEL) if name in both})


def _run(jobs: pd.DataFrame, site: Scenario) -> Simulation:
    """The jobs have been made to fit the partitions' rules, or else had exceptions."""
    return Simulation(jobs, site.policy, site.cluster.opened() if site.cluster else Machine(site.cores)).run()


def _has_moved_nodes(now: Cluster, changed: Cluster) -> bool:
    before = {partition.name: now.names[now.rows_of(partition.nodes)] for partition in now.partitions}
    return any(
        len(changed.names[changed.rows_of(partition.nodes)].intersection(now.names).difference(before[partition.name]))
        for partition in changed.partitions
        if partition.name in before
    )


def _saved(sleeps: pd.DataFrame, site: Scenario, cluster: Cluster) -> dict[str, float]:
    hours = np.bincount(sleeps.node.cat.codes, sleeps.seconds, len(cluster.names)) / HOUR
    hours *= cluster.members.any(axis=0)  # A login node stays on.
    totals = {"node_hours_off": float(hours.sum())}
    if site.power.idle_watts is not None:
        totals["kwh_saved"] = kwh = float(hours @ site.power.saved_watts(cluster)) / 1000
        rates = {"cost_saved": site.power.price_per_kwh, "kg_co2_saved": site.power.kg_co2_per_kwh}
        totals |= {name: kwh * rate for name, rate in rates.items() if rate is not None}
    return totals
