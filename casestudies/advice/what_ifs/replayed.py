"""The site as its files describe it, replayed. Nothing is fitted, so the log's own waits are a fair test of it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.lending import with_borrowers
from casestudies.advice.what_ifs.responses import PLACED, adapted, added_runtime, total_waits
from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.base.clock import HOUR, MINUTE
from casestudies.cluster import Cluster, partition_names, partitions_of
from casestudies.estimators.capacities import has_real_nodes
from casestudies.estimators.partitions import idle_spells
from casestudies.estimators.usage import span_of
from casestudies.exports import STILL_RUNNING, with_running_to_their_ends
from casestudies.jobs.schema import LINK_COLUMNS, OUTCOME_COLUMNS
from casestudies.jobs.table import checked_jobs, flags, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.nodes.demands import without_preempted_runs
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.replay_rules import accounts_of, eligible_times, requests

# In a short log one start that differs changes many later ones, so it is replayed several times.
_JOBS_TO_REPLAY, _MOST_REPLAYS, _JITTER = 3000, 8, 0.02
_OF_REAL_NODES = ["nodes", "constraints", "exclusive"]


class Outcome(NamedTuple):
    waits: np.ndarray  # Of each scored job.
    totals: dict[str, float]  # Such as the energy saved.


class ReplayedSite:
    """`scored` has the jobs that waited within the period: the export's, or else that of its last `most_jobs`."""

    def __init__(self, jobs: pd.DataFrame, now: Scenario, most_jobs: int) -> None:
        self.now, (self.first, self.last) = now, span_of(jobs)
        jobs = with_running_to_their_ends(checked_jobs(jobs))
        if len(jobs) > most_jobs:
            self.first = max(self.first, int(np.sort(jobs.submit)[-most_jobs]))
        jobs = without_preempted_runs(jobs, now.cluster) if now.cluster else jobs
        jobs = jobs[jobs.end >= self.first].sort_values("submit", kind="stable", ignore_index=True)
        start, stated = whole_numbers(jobs, "start"), partitions_of(jobs, now.cluster)
        was_placed = start < self.first
        eligible = np.where(was_placed, start, eligible_times(jobs).clip(self.first, start.clip(self.first)))
        recorded = np.where(jobs.wait.notna(), start - eligible, np.nan)
        unused = [*OUTCOME_COLUMNS, *LINK_COLUMNS, "think_time"]
        if not has_real_nodes(now.cluster):
            unused += _OF_REAL_NODES
        self._jobs = jobs = jobs.drop(columns=unused, errors="ignore").assign(
            job_id=jobs.index.astype("str"),
            status="completed",
            eligible=eligible,
            partition=partition_names(jobs, now.cluster) if now.cluster else stated,
            **{PLACED: was_placed},
        )
        jobs.attrs = {"timezone": Metadata(jobs).timezone}
        self._is_scored = ~was_placed & ~flags(jobs, STILL_RUNNING, False)
        scored = jobs[["submit", "runtime", "partition"]].assign(account=accounts_of(jobs), recorded=recorded)
        self.scored = scored[self._is_scored].reset_index(drop=True)

    def outcome(self, site: Scenario) -> Outcome:
        count = int(np.clip(_JOBS_TO_REPLAY // len(self._jobs), 1, _MOST_REPLAYS))
        waits, totals = zip(*(self._replay(site, number) for number in range(count)), strict=True)
        longer = {"added_runtime_seconds": added_runtime(self._jobs[self._is_scored], self.now, site)}
        return Outcome(np.mean(waits, axis=0)[self._is_scored], pd.DataFrame(totals).mean().to_dict() | longer)

    def _replay(self, site: Scenario, number: int) -> Outcome:
        jobs = self._jobs
        if number:
            factors = 1 + np.random.default_rng(number).uniform(-_JITTER, _JITTER, len(jobs))
            jobs = jobs.assign(runtime=np.minimum((jobs.runtime * factors).round().astype(np.int64), requests(jobs)[1]))
        pieces, joined = adapted(jobs, self.now, site), site
        if self.now.cluster:
            pieces, joined = with_borrowers(pieces, self.now.cluster, site)
        run, booting, totals = _run(pieces, joined), np.zeros(len(pieces), np.int64), {}
        if site.cluster and site.power.off_after_minutes is not None:
            is_woken = pieces.job_id.isin(self._sleeps(run, site).job_id).to_numpy()
            booting = is_woken * round(site.power.boot_minutes * MINUTE)
            longer = {"runtime": pieces.runtime + booting, "requested_time": requests(pieces)[1] + booting}
            run = _run(pieces.assign(**longer), joined)
            totals = _saved(self._sleeps(run, site), site, site.cluster)
        runs = run.schedule()
        is_lost = runs.status.isin(["interrupted", "preempted"]).to_numpy()
        totals["cancelled_jobs"] = float((runs.status == "preempted").sum())
        totals["lost_core_hours"] = float(runs.cores.to_numpy()[is_lost] @ runs.runtime.to_numpy()[is_lost]) / HOUR
        if (
            self.now.cluster
            and site.cluster
            and (joined is not site or _has_moved_nodes(self.now.cluster, site.cluster))
        ):
            totals["borrowed_core_hours"] = self._borrowed(run.placements(), runs[~is_lost], self.now.cluster) / HOUR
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
        is_away = ~is_member[self._jobs.partition.cat.codes.to_numpy()[held.origin], node]
        return float((held.cores * (held.end - held.start))[is_away].sum())


def _run(jobs: pd.DataFrame, site: Scenario) -> Simulation:
    """The jobs have been made to fit the limits, or else had exceptions."""
    if site.cluster is None:
        return Simulation(jobs, site.policy, Machine(site.cores)).run()
    unlimited = [replace(partition, max_seconds=None, max_nodes=None) for partition in site.cluster.partitions]
    return Simulation(jobs, site.policy, replace(site.cluster, partitions=unlimited)).run()


def _has_moved_nodes(now: Cluster, changed: Cluster) -> bool:
    before = {partition.name: now.names[now.rows_of(partition.nodes)] for partition in now.partitions}
    return any(
        len(changed.names[changed.rows_of(partition.nodes)].intersection(now.names).difference(before[partition.name]))
        for partition in changed.partitions
        if partition.name in before
    )


def _saved(sleeps: pd.DataFrame, site: Scenario, cluster: Cluster) -> dict[str, float]:
    hours = np.bincount(sleeps.node.cat.codes, sleeps.seconds, len(cluster.names)) / HOUR
    totals = {"node_hours_off": float(hours.sum())}
    if site.power.idle_watts is not None:
        totals["kwh_saved"] = kwh = float(hours @ site.power.saved_watts(cluster)) / 1000
        rates = {"cost_saved": site.power.price_per_kwh, "kg_co2_saved": site.power.kg_co2_per_kwh}
        totals |= {name: kwh * rate for name, rate in rates.items() if rate is not None}
    return totals
