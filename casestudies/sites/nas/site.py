"""The five machines of Jones and Nitzberg's history of NAS, with their downtime and one model of their users."""

from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from casestudies.base.clock import DAY, WEEK, DayHours, local_times, unix_seconds
from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.table import job_table
from casestudies.simulators import (
    DayNight,
    DayNightPartitions,
    Dynamic,
    FirstFit,
    Machine,
    Outage,
    Policy,
    Pool,
    PowerOfTwo,
    Simulation,
    Strict,
)
from casestudies.simulators.batch.machine import Placement
from casestudies.sites.parameters import Site
from casestudies.workloads import JobClass, waiting_users

# In the order in which they can follow one another. An era keeps what the earlier ones changed.
_ERA_LABELS = {
    "fifo": "FIFO",
    "first_fit": "first-fit",
    "timesharing": "timesharing",
    "dynamic": "dynamic backfilling",
    "doubled": "doubled pool",
}
_MIX_CORES, _SMALL_CORES, _LONGEST_SECONDS = 128, 16, 2 * DAY
_MAINTENANCE_WEEKDAY = 1  # Tuesday
_MAINTENANCE_HOUR = 8


def nas_site(machine: str, **changes: Any) -> "NasSite":
    """One of ipsc, cm5, paragon, sp2 and origin. Keywords replace parameters of data/sites/nas.toml."""
    return NasSite.from_file("nas", machine).changed(**changes)


class NasSite(Site):
    """One of NAS's machines, with its users and the schedulers of its eras. Make it with `nas_site`."""

    @property
    def eras(self) -> dict[str, int]:
        """When each era began."""
        return {label: self._time(self.parameters[f"{key}_from"]) for key, label in self._era_keys().items()}

    @property
    def start(self) -> int:
        return min(self.eras.values())

    @property
    def end(self) -> int:
        return self._time(self.parameters["until"])

    @property
    def outage_rates(self) -> dict[str, Any]:
        """The keywords of `draw_outages`."""
        names = ["crashes_per_week", "crash_seconds", "maintenance_every_weeks", "maintenance_seconds"]
        return {name: self.parameters[name] for name in names}

    def steady(self, era: str, weeks: int) -> "NasSite":
        """The machine as it was in one era, for `weeks`, with the same users from the first day to the last."""
        labels = list(self.eras)
        if era not in labels:
            raise unknown(f"era of the {self.name}:", era, labels)
        keys = [f"{key}_from" for key in self._era_keys()]
        first_day = self.parameters[keys[0]]
        dates = {key: first_day if position <= labels.index(era) else None for position, key in enumerate(keys)}
        until = first_day + timedelta(weeks=require_whole("weeks", weeks))
        return replace(
            self, parameters=self.parameters | dates | {"until": until, "join_weeks": 0, "debugging_runs": 0}
        )

    def policy(self, era: str) -> Policy:
        p = self.parameters
        if era == "FIFO":
            return Policy(Strict())
        priority = DayNight(DayHours(*p["day_hours"]), p["big_share"], p["day_limit_seconds"])
        if era in ("first-fit", "timesharing"):
            readings = {
                "skips": FirstFit(),
                "drains": FirstFit(drain_share=p["big_share"]),
                "drains after a day": FirstFit(reserve_after_seconds=DAY),
            }
            if p["first_fit_reading"] not in readings:
                raise unknown("reading of first-fit", p["first_fit_reading"], readings)
            return Policy(readings[p["first_fit_reading"]], priority)
        if era in ("dynamic backfilling", "doubled pool"):
            return Policy(Dynamic(p["shift_window_seconds"]), priority)
        raise unknown("era", era, _ERA_LABELS.values())

    def machine(self, rng: np.random.Generator) -> Machine:
        p, eras = self.parameters, self.eras
        placement: Placement = Pool()
        if "max_partitions" in p:
            placement = PowerOfTwo(p["max_partitions"])
        elif "day_partitions" in p:
            placement = DayNightPartitions(
                day=tuple(p["day_partitions"]),
                night=tuple(p["night_partitions"]),
                hours=replace(DayHours(*p["day_hours"]), days_per_week=7),  # It was reconfigured every night.
                timesharing_from=eras.get("timesharing"),
                timeshare_cores=p["timeshare_cores"],
                slowdown=p["slowdown"],
            )
        resizes = [(eras["doubled pool"], 2 * p["cores"])] if "doubled pool" in eras else []
        outages = draw_outages(self.start, self.end, p["timezone"], rng, **self.outage_rates)
        return Machine(p["cores"], placement, outages, resizes)

    def workload(self, rng: np.random.Generator) -> pd.DataFrame:
        """What the users would submit. It doesn't depend on the scheduler, though their pace does."""
        p = self.parameters
        users = require_whole("active_users", p["active_users"], minimum=2)
        if not 0 < p["production_share"] < 1:
            raise InputError(f"production_share must lie between 0 and 1, not {p['production_share']}")
        producers = min(max(round(users * p["production_share"]), 1), users - 1)
        development_rng, production_rng, later_rng = rng.spawn(3)
        joins, in_flight = self._join_times(users - producers), p["production_jobs_in_flight"]
        debugging = self._users("development", "development", joins, 1, development_rng)
        tables = [
            debugging,
            self._users("production", "production", self._join_times(producers), in_flight, production_rng),
        ]
        if p["debugging_runs"]:
            scaled_up = self.changed(large_runtime_factor=p["scaled_runtime_factor"])
            later = scaled_up._users("scaled", "production", joins, in_flight, later_rng)
            tables[:1] = _one_after_the_other(debugging, later, p["debugging_runs"])
        jobs = pd.concat([table.drop(columns=["user", "queue"]) for table in tables], ignore_index=True)
        labels = {name: union_categoricals([table[name] for table in tables]) for name in ("user", "queue")}
        return job_table(
            jobs.assign(**labels), cores=p["cores"], timezone=p["timezone"], source=f"{self.name} site model"
        )

    def history(self, rng: np.random.Generator, jobs: pd.DataFrame | None = None) -> pd.DataFrame:
        """One simulation through all the eras: the scheduler changes while the same users go on working.

        `jobs` are a `workload` that was drawn before.
        """
        workload_rng, machine_rng = rng.spawn(2)
        office_hours = replace(
            DayHours(*self.parameters["office_hours"]), weekend_hours=self.parameters["weekend_hours"]
        )
        jobs = self.workload(workload_rng) if jobs is None else jobs
        simulation = Simulation(jobs, machine=self.machine(machine_rng), office_hours=office_hours)
        for era, begins in self.eras.items():
            simulation.run(until=begins).switch(self.policy(era))
        return simulation.run(until=self.end).schedule()

    def _era_keys(self) -> dict[str, str]:
        return {key: label for key, label in _ERA_LABELS.items() if self.parameters.get(f"{key}_from")}

    def _time(self, day: date) -> int:
        return unix_seconds(day, self.parameters["timezone"])

    def _join_times(self, users: int) -> np.ndarray:
        times = self.start + np.linspace(0, self.parameters["join_weeks"] * WEEK, users).astype(np.int64)
        newcomers = round(users * (self.parameters.get("doubled_users_factor", 1) - 1))
        if "doubled pool" not in self.eras or newcomers <= 0:
            return times
        return np.append(times, np.full(newcomers, self.eras["doubled pool"]))

    def _users(
        self, name: str, queue: str, joins: np.ndarray, in_flight: int, rng: np.random.Generator
    ) -> pd.DataFrame:
        habits = {key: self.parameters[key] for key in ("think_seconds", "overestimate", "odd_size_share")}
        classes = self._job_classes(f"{queue}_jobs")
        jobs = waiting_users(classes, joins, self.end, rng, jobs_in_flight=in_flight, name=name, **habits)
        return jobs.assign(queue=pd.Categorical.from_codes(np.zeros(len(jobs), np.int8), [queue]))

    def _job_classes(self, name: str) -> list[JobClass]:
        p, classes = self.parameters, []
        for cores, weight, mean_seconds, variation, longest_seconds in p[name]:
            longer = p["small_runtime_factor" if cores <= _SMALL_CORES else "large_runtime_factor"]
            commoner = p["big_job_factor"] if cores >= p["big_share"] * _MIX_CORES else 1
            size = max(round(cores * p["cores"] / _MIX_CORES), p["smallest_job_cores"])
            longest = min(round(longer * longest_seconds), max(longest_seconds, _LONGEST_SECONDS))
            classes.append(JobClass(size, commoner * weight, longer * mean_seconds, variation, longest))
        return classes


def draw_outages(
    start: int,
    end: int,
    timezone: str | None,
    rng: np.random.Generator,
    *,
    crashes_per_week: float,
    crash_seconds: float,
    maintenance_every_weeks: int,
    maintenance_seconds: int,
) -> list[Outage]:
    """Announced maintenance from 8:00 on Tuesdays (0 weeks for none), and Poisson crashes with exponential repairs."""
    if crashes_per_week < 0 or crash_seconds < 0:
        raise InputError("the rate and the length of crashes can't be negative")
    outages = []
    if require_whole("maintenance_every_weeks", maintenance_every_weeks, minimum=0):
        day = local_times([start], timezone)[0].date() + timedelta(weeks=1)
        day += timedelta(days=(_MAINTENANCE_WEEKDAY - day.weekday()) % 7)
        while (begins := unix_seconds(day, timezone, _MAINTENANCE_HOUR)) < end:
            outages.append(Outage(begins, begins + maintenance_seconds))
            day += timedelta(weeks=maintenance_every_weeks)
    for begins in np.sort(rng.integers(start, end, rng.poisson(crashes_per_week * (end - start) / WEEK))).tolist():
        crash = Outage(begins, begins + 1 + int(rng.exponential(crash_seconds)), announced=False)
        if all(crash.end <= other.start or other.end <= crash.start for other in outages):
            outages.append(crash)
    return sorted(outages, key=lambda outage: outage.start)


def _one_after_the_other(debugging: pd.DataFrame, production: pd.DataFrame, mean_runs: int) -> list[pd.DataFrame]:
    """Each developer turns to production after a number of runs. Those numbers lie evenly around `mean_runs`."""
    user = debugging.user.cat.codes.to_numpy()
    runs = np.ceil(2 * mean_runs * (user + 0.5) / len(debugging.user.cat.categories))
    debugging = debugging[debugging.groupby(user).cumcount() < runs]
    last_runs = debugging.job_id.groupby(debugging.user.cat.codes).last()
    production = production.assign(user=production.user.cat.rename_categories(debugging.user.cat.categories))
    after_debugging = production.user.cat.codes.map(last_runs)
    return [debugging, production.assign(preceding_job=production.preceding_job.fillna(after_debugging))]
