"""What the SCC's users submit: arrays of the paper's mix, in campaigns, some of them pinned to their own nodes."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, MINUTE, WEEK, local_times
from casestudies.errors import require_positive, require_share
from casestudies.jobs.schema import ENVIRONMENTS
from casestudies.jobs.table import Integers, job_table
from casestudies.metadata import Metadata
from casestudies.simulators.buy_in import Node
from casestudies.workloads.arrays import ArrayMix, Campaigns

_SHORT_HOURS = 12
_HEAVY_SECONDS = 15 * MINUTE  # Arrays whose tasks take this long on average hold nearly all the work.


@dataclass(frozen=True)
class Submissions:
    parameters: dict[str, Any]
    start: int
    end: int

    def jobs(
        self, people: pd.DataFrame, bought: list[Node], rng: np.random.Generator, surrounded: bool
    ) -> pd.DataFrame:
        arrays, runtime = self._arrays(people, rng)
        campaign_rng, pinning_rng = rng.spawn(2)
        campaigns = Campaigns(**{field.name: self.parameters[field.name] for field in fields(Campaigns)})
        arrays["first"] = arrays.tasks.cumsum() - arrays.tasks
        arrays["work"] = arrays.slots * np.add.reduceat(runtime, arrays["first"])
        arrays = campaigns.join(arrays, (self.start, self.end), campaign_rng)
        arrays["project"] = people.project.to_numpy()[arrays.user]
        arrays["own_nodes_only"] = self._pinned(arrays, bought, pinning_rng)
        arrays = (self._surrounded(arrays) if surrounded else arrays).sort_values("submit", kind="stable")
        array = np.repeat(np.arange(len(arrays), dtype=np.int32), arrays.tasks)
        moved_by = (arrays["first"] - (arrays.tasks.cumsum() - arrays.tasks)).to_numpy()
        labels = {
            "user": pd.Categorical.from_codes(arrays.user, [f"user{number + 1}" for number in people.index]),
            "group": pd.Categorical(people.project).take(arrays.user),
            "environment": pd.Categorical.from_codes(arrays.environment, ENVIRONMENTS),
        }
        columns = {
            "submit": arrays.submit.to_numpy()[array],
            "runtime": runtime[np.arange(len(array)) + moved_by[array]],
            "cores": arrays.slots.to_numpy()[array],
            "requested_time": arrays.limit.to_numpy()[array],
            **{name: values[array] for name, values in labels.items()},
            "array_id": array + 1,
        }
        is_used = {"eligible": arrays.eligible > arrays.submit, **arrays[["follows_previous", "own_nodes_only"]]}
        columns |= {name: arrays[name].to_numpy()[array] for name, rows in is_used.items() if rows.any()}
        jobs = job_table(columns, timezone=self.parameters["timezone"], source="SCC site model")
        Metadata(jobs).period = [self.start, self.end]
        return jobs

    def _kinds(self) -> pd.DataFrame:
        """A row for each size and class of limit: its share of the jobs, and the mean runtime that gives its work."""
        p, rows = self.parameters, []
        sizes = [[[1, 1]], p["omp_sizes"], p["mpi_sizes"]]
        short_shares = [p["short_share"], p["short_share"], p["mpi_short_share"]]
        # The paper splits only single-slot work by limit. The parallel jobs take the same ratio of mean runtimes.
        short_work = p["typical_work_share"] / p["work_shares"][0]
        longer = (1 - short_work) / (1 - p["short_share"]) / (short_work / p["short_share"])
        for index, short in enumerate(short_shares):
            share = p["job_shares"][index] / sum(p["job_shares"])
            mean_slots = np.prod(sizes[index], axis=1).sum()
            mean_hours = p["mean_slot_hours"] * p["work_shares"][index] / (share * mean_slots)
            short_hours = mean_hours / (short + (1 - short) * longer)
            for slots, part in sizes[index]:
                rows.append((index, slots, True, share * part * short, short_hours * HOUR))
                rows.append((index, slots, False, share * part * (1 - short), short_hours * longer * HOUR))
        return pd.DataFrame(rows, columns=["environment", "slots", "is_short", "share", "mean_seconds"])

    def _arrays(self, people: pd.DataFrame, rng: np.random.Generator) -> tuple[pd.DataFrame, Integers]:
        p, kinds = self.parameters, self._kinds()
        names = ("runtime_spread", "spread_in_array", "burst_slots", "burst_spread", "burst_exponent", "largest_array")
        mix = ArrayMix(**{name: p[name] for name in names}, array_slot_seconds=p["array_slot_hours"] * HOUR)
        hours, weights = self._rhythm(rng)
        for name in ("owner_long_odds", "owner_parallel_odds"):
            require_positive(name, p[name])
        total, drawn = require_positive("jobs_per_day", p["jobs_per_day"]) * p["days"], []
        for kind, stream in zip(kinds.itertuples(), rng.spawn(len(kinds)), strict=True):
            limits = [hours * HOUR for hours in p["limit_hours"] if (hours <= _SHORT_HOURS) == kind.is_short]
            arrays, runtime = mix.draw(round(total * kind.share), kind.slots, kind.mean_seconds, limits, stream)
            keeps_default = kind.is_short & (stream.random(len(arrays)) < p["default_limit_share"])
            odds = p["owner_long_odds"] ** (not kind.is_short) * p["owner_parallel_odds"] ** (kind.slots > 1)
            activity = people[ENVIRONMENTS[kind.environment]].to_numpy()
            activity = activity * np.where(people.is_owner, odds, 1)
            user = stream.choice(len(people), len(arrays), p=activity / activity.sum())
            columns = {
                "tasks": arrays.tasks,
                "limit": np.where(keeps_default, _SHORT_HOURS * HOUR, arrays.limit),
                "user": user,
                "activity": activity[user] / activity.sum(),
                "submit": stream.choice(hours, len(arrays), p=weights) + stream.integers(HOUR, size=len(arrays)),
                "slots": kind.slots,
                "environment": kind.environment,
                "kind": 2 * kind.environment + kind.is_short,
            }
            drawn.append((pd.DataFrame(columns), runtime))
        tables, runtimes = zip(*drawn, strict=True)
        return pd.concat(tables, ignore_index=True), np.concatenate(runtimes)

    def _rhythm(self, rng: np.random.Generator) -> tuple[Integers, np.ndarray]:
        """The period's hours, and each one's share of the submissions."""
        p, hours = self.parameters, np.arange(self.start, self.end, HOUR)
        local = local_times(hours, p["timezone"])
        weights = np.where((local.hour >= 9) & (local.hour < 18), 1, p["night_activity"])
        weights = weights * np.where(local.day_of_week < 5, 1, p["weekend_activity"])
        spread = require_share("daily_spread", p["daily_spread"])
        weights = weights * rng.lognormal(0, spread, p["days"] + 1)[(hours - self.start) // DAY]
        return hours, weights / weights.sum()

    def _pinned(self, arrays: pd.DataFrame, bought: list[Node], rng: np.random.Generator) -> np.ndarray:
        """Whether each array asks for its project's own nodes only. It doesn't if they are too small or too few."""
        p, own_slots, widest = self.parameters, np.zeros(len(arrays)), np.zeros(len(arrays))
        submit, rows_of = arrays.submit.to_numpy(), arrays.groupby("project").indices
        for node in bought:
            rows = rows_of.get(node.owner, np.zeros(0, np.int64))
            rows = rows[submit[rows] >= node.since]
            own_slots[rows] += node.slots
            widest[rows] = np.maximum(widest[rows], node.slots)
        fits = arrays.slots <= np.where(arrays.environment == ENVIRONMENTS.index("MPI"), own_slots, widest)
        work = arrays.work.groupby(arrays.campaign).transform("sum")
        is_bearable = work <= own_slots * require_positive("pinned_hours", p["pinned_hours"]) * HOUR
        would = rng.random(len(arrays) + 1)[arrays.campaign] < require_share("pinned_share", p["pinned_share"])
        return (would & fits & is_bearable).to_numpy()

    def _surrounded(self, arrays: pd.DataFrame) -> pd.DataFrame:
        heavy, period = arrays[arrays.work >= _HEAVY_SECONDS * arrays.tasks * arrays.slots], self.end - self.start
        before = heavy[(heavy.limit > _SHORT_HOURS * HOUR) | (heavy.submit >= self.end - WEEK)]
        parts = {-period: before, 0: arrays, period: heavy[heavy.submit < self.start + WEEK]}
        return pd.concat(
            part.assign(submit=part.submit + by, eligible=part.eligible + by) for by, part in parts.items()
        )
