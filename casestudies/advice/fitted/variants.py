"""One guess at how a site was run, and its replay."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from casestudies.advice.fitted.inferred import Inferred
from casestudies.base.clock import HOUR, WEEK
from casestudies.jobs.table import Integers, whole_numbers
from casestudies.simulators.batch.backfilling import Backfilling, Easy, FirstFit, Strict
from casestudies.simulators.batch.catalina import Catalina
from casestudies.simulators.batch.limits import Cap, Limits
from casestudies.simulators.batch.machine import Machine, Outage
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.batch.priority import Priority, SubmitOrder
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.replay_rules import requests

BACKFILLING: dict[str, Backfilling] = {"EASY": Easy(), "first-fit": FirstFit(), "none": Strict()}
ORDERS = ["oldest", "wide", "narrow", "short", "long", "most expanded", "users in turn"]
_FULLEST = 0.95
_BY_AGE_ALONE = Catalina(
    resource_weight=0,
    expansion_weight=0,
    queue_time_weight=0,
    submit_time_weight=1,
    wall_time_weight=0,
    target_expansion_weight=0,
    target_wait_weight=0,
)


@dataclass(frozen=True)
class Change:
    """A what-if: other `rules` (fields of `Variant`), so many times the `cores`, other `jobs`, and `caps`.

    Where `jobs` splits them, its column `origin` has the row that each piece came from.
    """

    rules: Mapping[str, object] = field(default_factory=dict)
    cores: float = 1
    jobs: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    caps: tuple[Cap, ...] = ()


@dataclass(frozen=True)
class Variant:
    """The default is plain EASY, but for a generous limit on each user's considered jobs, which keeps floods cheap."""

    capacity: str = "stated"  # Or "inferred", or "by queue".
    usable: float = 1
    has_outages: bool = False
    backfilling: str = "EASY"
    order: str = "oldest"
    head_starts: tuple[tuple[str, float], ...] = ()
    considered_jobs: int = 32
    running_jobs: int | None = None
    running_cores: int | None = None

    def waits(self, jobs: pd.DataFrame, inferred: Inferred, change: Change | None = None) -> np.ndarray:
        """Each job's simulated wait. `jobs` are in order of submission, from `inferred.begin` on."""
        change = change or Change()
        rules = replace(self, **change.rules)  # type: ignore[arg-type]
        waits = np.zeros(len(jobs))
        for rows, weekly in self._pools(jobs, inferred):
            # Ceilings and limits come from the jobs as they were, or they would rise to meet a what-if's load.
            pool = jobs[rows].reset_index(drop=True)
            week = (whole_numbers(pool, "submit") - inferred.begin) // WEEK
            capacity = self._weekly_cores(pool, week, weekly, inferred)
            pool = rules._with_limits(pool.assign(cores=pool.cores.clip(upper=capacity[week].clip(max=capacity[-1]))))
            pool = change.jobs(pool) if change.jobs else pool
            capacity = np.ceil(capacity * change.cores).astype(np.int64)
            if change.cores < 1:
                pool = pool.assign(cores=pool.cores.clip(upper=capacity[-1]))
            pool, priority = rules._prioritized(pool, inferred.cores)
            limits = Limits(
                jobs_per_user=rules.considered_jobs,
                iteration_seconds=0,
                user_running_jobs=rules.running_jobs,
                user_running_cores=rules.running_cores,
                caps=change.caps,
            )
            policy = Policy(BACKFILLING[rules.backfilling], priority, limits)
            runs = Simulation(pool, policy, self._machine(capacity, inferred)).run().schedule()
            waits[rows] = np.bincount(runs.get("origin", runs.index), runs.wait.to_numpy(float))
        return waits

    def _pools(self, jobs: pd.DataFrame, inferred: Inferred) -> Iterator[tuple[np.ndarray, Integers]]:
        if self.capacity != "by queue":
            yield (
                np.ones(len(jobs), bool),
                inferred.capacity if self.capacity == "inferred" else np.array([inferred.cores]),
            )
            return
        for name, weekly in inferred.partitions.items():
            rows = ~jobs.queue.isin(list(inferred.partitions)[:-1]) if name is None else jobs.queue == name
            if rows.any():
                yield rows.to_numpy(), weekly

    def _weekly_cores(self, jobs: pd.DataFrame, week: Integers, weekly: Integers, inferred: Inferred) -> Integers:
        """The last capacity lasts. But all the logged work was done, so where more is submitted there was more."""
        offered = pd.Series(np.bincount(week, jobs.cores * jobs.runtime.astype(float)) / WEEK)
        weeks = np.arange(len(offered))
        cores = weekly[np.minimum(weeks, len(weekly) - 1)] * self.usable
        needed = (offered.rolling(4, center=True, min_periods=1).mean() / _FULLEST).clip(upper=inferred.cores)
        is_later = weeks >= max(1, (inferred.end - inferred.begin) // WEEK)
        return np.maximum(cores, needed.to_numpy() * is_later).round().clip(1).astype(np.int64)

    def _machine(self, capacity: Integers, inferred: Inferred) -> Machine:
        """Future outages are unknown, so past ones come round again after a whole number of weeks."""
        period = max(1, (inferred.end - inferred.begin) // WEEK)
        outages = [
            Outage(start + shift * WEEK, end + shift * WEEK)
            for shift in range(0, len(capacity) * self.has_outages, period)
            for start, end in inferred.outages
            if end <= inferred.begin + period * WEEK
        ]
        resizes = [(inferred.begin + int(n) * WEEK, int(capacity[n])) for n in np.flatnonzero(np.diff(capacity)) + 1]
        return Machine(int(capacity[0]), outages=outages, resizes=resizes)

    def _with_limits(self, jobs: pd.DataFrame) -> pd.DataFrame:
        """A limit can't have held for a user in a week when they submitted more than it lets through."""
        if self.running_jobs is None and self.running_cores is None:
            return jobs
        demand = pd.DataFrame({"jobs": jobs.runtime / WEEK, "cores": jobs.runtime / WEEK * jobs.cores})
        needed = np.ceil(demand.groupby([jobs.user.cat.codes, jobs.submit // WEEK]).transform("sum")).astype(np.int64)
        return jobs.assign(
            user_running_jobs=needed.jobs.clip(lower=self.running_jobs or 1),
            user_running_cores=needed.cores.clip(lower=self.running_cores or 1),
        )

    def _prioritized(self, jobs: pd.DataFrame, cores: int) -> tuple[pd.DataFrame, Priority]:
        """Every order is by age, with a head start in seconds."""
        if self.order == "oldest" and not self.head_starts:
            return jobs, SubmitOrder()
        width, request = whole_numbers(jobs, "cores"), requests(jobs)[1]
        by_order = {
            "wide": 96 * HOUR * width / cores,
            "narrow": -4 * HOUR * np.log2(width),
            "short": -2 * request,
            "long": 2 * request,
        }
        by_queue = pd.Series(dict(self.head_starts), dtype=float).reindex(jobs.queue.cat.categories).fillna(0)
        head_start = by_order.get(self.order, 0) + np.append(by_queue, 0)[jobs.queue.cat.codes]
        priority = {
            "most expanded": replace(_BY_AGE_ALONE, expansion_weight=4 * HOUR),
            "users in turn": replace(_BY_AGE_ALONE, submit_time_weight=0, queue_time_weight=1),
        }
        return jobs.assign(admin_priority=head_start), priority.get(self.order, _BY_AGE_ALONE)
