"""Trestles, and Ranger and Kraken as Moore et al. compare them with it."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, MINUTE, WEEK, local_times, unix_seconds
from casestudies.errors import require_positive, require_share, require_whole
from casestudies.jobs.table import job_table
from casestudies.metadata import Metadata
from casestudies.simulators import (
    Catalina,
    Easy,
    Limits,
    Machine,
    Outage,
    Policy,
    Qos,
    Replanning,
    StandingReservation,
    simulate,
)
from casestudies.sites.parameters import Site
from casestudies.workloads.batches import BatchMix, rounded_request, size_shares

_FIRST = 1e9  # A priority that no waiting gains.
_WEEK_SCORES = np.array([-1.36, -0.38, 0.38, 1.36])  # The normal law's quartile midpoints, scaled to a deviation of 1.


def trestles_site(machine: str = "trestles", **changes: Any) -> "TrestlesSite":
    """One of trestles, ranger and kraken. Keywords replace parameters of data/sites/trestles.toml."""
    return TrestlesSite.from_file("trestles", machine).changed(**changes)


class TrestlesSite(Site):
    """Trestles or a machine that its paper compares it with, and its users. Make it with `trestles_site`."""

    @property
    def start(self) -> int:
        return self._day(0)

    @property
    def end(self) -> int:
        return self._day(require_whole("days", self.parameters["days"]))

    @property
    def flood_period(self) -> tuple[int, int]:
        first = round(self.parameters["flood_from_share"] * self.parameters["days"])
        return self._day(first), min(self._day(first + self.parameters["flood_days"]), self.end)

    def steady(self, load: float, weeks: int, flood: bool = False) -> "TrestlesSite":
        """`weeks` at one mean load, without the ramp, outages or odd users. A flood begins a third of the way in."""
        changes = {
            "load": load,
            "days": 7 * require_whole("weeks", weeks),
            "ramp": [1],
            "outages": [],
            "overlong_users": 0,
        }
        changes |= {"flood_from_share": 1 / 3} if flood else {"flood_jobs": 0}
        return self.changed(**changes)

    def policy(self) -> Policy:
        """Its scheduler, priority and limits."""
        p = self.parameters
        limits = Limits(
            max_job_cores=int(self._scaled(p["max_job_cores"])),
            max_request_seconds=p["max_hours"] * HOUR + p["padding_seconds"],
            exception_seconds=p["exception_hours"] * HOUR + p["padding_seconds"],
            jobs_per_user=p["jobs_per_user"],
            iteration_seconds=p["cycle_seconds"] or p["iteration_seconds"],
            cores_per_node=p["cores_per_node"],
        )
        priority = Catalina(
            resource_weight=p["resource_weight"],
            cores_per_node=p["cores_per_node"],
            default_qos=Qos(0, p["target_expansion"] or None, p["target_wait_hours"] * HOUR or None),
        )
        return Policy(Replanning(p["cycle_seconds"]) if p["reserves_for_all"] else Easy(), priority, limits)

    def machine(self) -> Machine:
        """The nodes that are in service."""
        p, node = self.parameters, self.parameters["cores_per_node"]
        outages = [Outage(self._day(day), self._day(day + days), told) for day, days, told in p["outages"]]
        lost_nodes = round(require_share("out_of_service_share", p["out_of_service_share"]) * p["cores"] / node)
        standing = None
        if p["standing_nodes"]:
            standing = StandingReservation(p["standing_nodes"] * node, 2 * node, p["standing_minutes"] * MINUTE)
        return Machine(p["cores"] - lost_nodes * node, outages=outages, standing=standing)

    def schedule(self, jobs: pd.DataFrame, policy: Policy | None = None) -> pd.DataFrame:
        """Simulate the jobs. Their utilization is then a share of all nodes, in service or not, as in the paper."""
        padding_seconds = self.parameters["padding_seconds"]
        padded = jobs.assign(requested_time=jobs.requested_time + padding_seconds)
        schedule = simulate(padded, policy or self.policy(), machine=self.machine())
        schedule["requested_time"] -= padding_seconds
        Metadata(schedule).cores = self.parameters["cores"]
        return schedule

    def workload(self, rng: np.random.Generator) -> pd.DataFrame:
        """What is submitted. The odd users' work is part of the load, and nobody submits during an outage."""
        p = self.parameters
        demand_rng, usual_rng, flood_rng, overlong_rng = rng.spawn(4)
        weights = self._hourly_weights(demand_rng)
        odd = self._flood(flood_rng) + self._overlong(weights, overlong_rng)
        work = require_positive("load", p["load"], at_most=2) * p["cores"] * (self.end - self.start)
        work -= sum((jobs.cores * jobs.runtime).sum() for jobs in odd)
        usual = self._mix().jobs(weights * max(work, 0) / weights.sum(), usual_rng, p["exact_weeks"])
        jobs = pd.concat([usual, *(jobs.assign(time_exception=False) for jobs in odd)]).sort_values(
            "submit", kind="stable"
        )
        if p["planned_above_cores"]:  # They run back to back once a week, so that the machine is emptied only once.
            is_planned, weekly = jobs.cores > p["planned_above_cores"], jobs.submit + (self.start - jobs.submit) % WEEK
            jobs = jobs.assign(eligible=weekly.where(is_planned, jobs.submit), admin_priority=is_planned * _FIRST)
        # Negative numbers are the odd users.
        jobs["user"] = jobs.user.astype("category").map(
            lambda number: (
                f"user{number + 1}" if number >= 0 else "flooder" if number == -1 else f"overlong{-number - 1}"
            )
        )
        return job_table(jobs, cores=p["cores"], timezone=p["timezone"], source=f"{self.name} site model")

    def _day(self, number: int) -> int:
        return unix_seconds(self.parameters["first_day"] + timedelta(days=number), self.parameters["timezone"])

    def _scaled(self, cores: Any) -> Any:
        p = self.parameters
        return np.clip(np.rint(np.multiply(cores, require_positive("size_factor", p["size_factor"]))), 1, p["cores"])

    def _mix(self) -> BatchMix:
        p = self.parameters
        doublings = p["smallest_job_cores"] * 2 ** np.arange(20)
        sizes = tuple(
            sorted({*doublings[doublings < p["max_job_cores"]].tolist(), p["median_cores"], p["max_job_cores"]})
        )
        return BatchMix(
            sizes=self._scaled(sizes).astype(np.int64),
            shares=size_shares(sizes, p["median_cores"], p["mean_cores"], p["weighted_cores"]).tolist(),
            mean_runtime_seconds=p["mean_runtime_hours"] * HOUR,
            limit_seconds=p["max_hours"] * HOUR,
            exception_seconds=p["exception_hours"] * HOUR,
            widest_in_batches=self._scaled(p["widest_in_batches"]),
            most_batch_core_seconds=p["batch_machine_hours"] * HOUR * p["cores"] or None,
            **{name: p[name] for name in ("runtime_shape", "exception_share", "overestimate")},
            **{
                name: p[name] for name in ("mean_batch_jobs", "users", "activity_spread", "short_share", "batch_spread")
            },
        )

    def _hourly_weights(self, rng: np.random.Generator) -> pd.Series:
        p, hours = self.parameters, np.arange(self.start, self.end, HOUR)
        local, week = local_times(hours, p["timezone"]), (hours - self.start) // WEEK
        middles = (np.arange(len(p["ramp"])) + 0.5) / len(p["ramp"])
        weights = np.interp(np.linspace(0, 1, len(hours)), middles, p["ramp"])
        weights *= self._weekly_factors(week[-1] + 1, rng)[week]
        weights *= np.where((local.hour >= 8) & (local.hour < 20), 1, p["night_activity"])
        weights *= np.where(local.day_of_week < 5, 1, p["weekend_activity"])
        for outage in self.machine().outages:
            weights[(hours >= outage.start) & (hours < outage.end)] = 0
        return pd.Series(weights, hours)

    def _weekly_factors(self, weeks: int, rng: np.random.Generator) -> np.ndarray:
        """With `exact_weeks`, every month or so has the same quiet and busy weeks, and only their order is drawn."""
        if not self.parameters["exact_weeks"]:
            return rng.lognormal(0, self.parameters["weekly_spread"], weeks)
        scores = rng.permuted(np.tile(_WEEK_SCORES, (weeks // len(_WEEK_SCORES) + 1, 1)), axis=1).ravel()
        return np.exp(self.parameters["weekly_spread"] * scores[:weeks])

    def _flood(self, rng: np.random.Generator) -> list[pd.DataFrame]:
        p = self.parameters
        if not p["flood_jobs"]:
            return []
        begin, end = self.flood_period
        submit = begin + 10 * HOUR + DAY * (np.arange(p["flood_jobs"]) * p["flood_days"] // p["flood_jobs"])
        runtime = np.clip(rng.exponential(p["flood_runtime_hours"] * HOUR, len(submit)), 1, p["max_hours"] * HOUR)
        request = np.minimum(
            rounded_request(runtime * rng.uniform(1, p["overestimate"], len(submit))), p["max_hours"] * HOUR
        )
        columns = {"submit": submit, "runtime": runtime.astype(np.int64), "requested_time": request}
        return [pd.DataFrame({**columns, "cores": p["flood_cores"], "user": -1})[submit < end]]

    def _overlong(self, weights: pd.Series, rng: np.random.Generator) -> list[pd.DataFrame]:
        p, tables = self.parameters, []
        for user in range(p["overlong_users"]):
            bursts = rng.choice(weights.index, p["overlong_bursts"], p=weights / weights.sum())
            submit = np.resize(bursts, p["overlong_jobs"])
            columns = {"submit": submit, "runtime": rng.integers(MINUTE, 2 * MINUTE + 1, len(submit))}
            tables.append(
                pd.DataFrame(columns).assign(
                    requested_time=p["max_hours"] * HOUR, cores=p["overlong_cores"], user=-2 - user
                )
            )
        return tables
