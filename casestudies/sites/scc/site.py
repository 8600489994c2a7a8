"""Boston University's Shared Computing Cluster: its nodes, who owns them, what its users submit, and its rules."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, WEEK, local_times, unix_seconds
from casestudies.errors import InputError, require_positive, require_share, require_whole, unknown
from casestudies.jobs.schema import ENVIRONMENTS
from casestudies.jobs.table import Integers, job_table
from casestudies.metadata import Metadata
from casestudies.simulators.buy_in import Node, Queues, ShareTree, simulate_nodes
from casestudies.sites.parameters import Site
from casestudies.workloads.arrays import ArrayLaw

_PUBLIC_SEQUENCE = {"public": 1, "less loaded": 2, "shared": 3}  # Against the shared queues' 2.
_SHORT_HOURS = 12
_HEAVY_HOURS = 0.25  # Arrays whose tasks take this long on average hold nearly all the work.


def scc_site(**changes: Any) -> "SccSite":
    """Keywords replace parameters of data/sites/scc.toml."""
    return SccSite.from_file("scc", "scc").changed(**changes)


class SccSite(Site):
    """Boston University's shared and buy-in nodes, and their users. Make it with `scc_site`."""

    @property
    def start(self) -> int:
        return unix_seconds(self.parameters["first_day"], self.parameters["timezone"])

    @property
    def end(self) -> int:
        p = self.parameters
        return unix_seconds(p["first_day"] + timedelta(days=require_whole("days", p["days"])), p["timezone"])

    def steady(self, weeks: int) -> "SccSite":
        """A shorter period, with the buy-in side at its mean size throughout."""
        return self.changed(days=7 * require_whole("weeks", weeks), grows=False)

    def draw(self, rng: np.random.Generator, *, surrounded: bool = False) -> tuple[pd.DataFrame, list[Node]]:
        """What is submitted, and the nodes. They come together, because owners size their arrays to their nodes.

        If `surrounded`, the period's heavy arrays also come before and after it, so that a short run neither starts
        empty nor drains. Those copies lie outside the table's `period`, and shouldn't be counted.
        """
        people, bought = self._people(rng), self._buy_in_nodes()
        arrays = pd.concat(self._streams(people, pd.DataFrame(bought), rng), ignore_index=True)
        nodes = self._shared_nodes() + bought
        if surrounded:
            length, heavy = self.end - self.start, arrays[arrays.mean_hours >= _HEAVY_HOURS]
            copies = pd.concat(heavy.assign(submit=heavy.submit + turn * length) for turn in (-2, -1, 1))
            arrays = pd.concat([arrays, copies[copies.submit.between(self.start - 3 * WEEK, self.end + WEEK)]])
            nodes = [replace(node, since=0) if node.since == self.start else node for node in nodes]
        return self._tasks(arrays.sort_values("submit", kind="stable"), people, rng), nodes

    def queues(self, **changes: Any) -> Queues:
        """The rules as this site reads the paper. Keywords are those of `Queues`, and replace them."""
        p = self.parameters
        if p["first_choice"] not in _PUBLIC_SEQUENCE:
            raise unknown("first_choice", p["first_choice"], _PUBLIC_SEQUENCE)
        rules = Queues(
            closed_while=p["closed_while"],
            user_slots_cover_public=p["slot_limit_covers_public"],
            shared_sequence=2,
            public_sequence=_PUBLIC_SEQUENCE[p["first_choice"]],
            public_environments=ENVIRONMENTS if p["public_takes_mpi"] else ENVIRONMENTS[:2],
        )
        return replace(rules, **changes)

    def schedule(self, jobs: pd.DataFrame, nodes: list[Node], **changes: Any) -> pd.DataFrame:
        """Simulate under this site's rules. Keywords are as for `queues`."""
        p = self.parameters
        half_life_seconds = require_positive("half_life_days", p["half_life_days"]) * DAY
        tree = ShareTree(half_life_seconds, ticket_weight=p["ticket_weight"], tickets=p["tickets"])
        return simulate_nodes(jobs, nodes, self.queues(**changes), tree)

    def _node_slots(self, side: str) -> list[int]:
        """The two sizes in the numbers that give the side's cores, large first."""
        p = self.parameters
        (small, large), count = p["node_slots"], p[f"{side}_nodes"]
        larger, rest = divmod(p[f"{side}_cores"] - small * count, large - small)
        if rest or not 0 <= larger <= count:
            raise InputError(f"no {count} nodes of {small} and {large} slots have {p[f'{side}_cores']} cores")
        return [large] * larger + [small] * (count - larger)

    def _shared_nodes(self) -> list[Node]:
        p, slots = self.parameters, self._node_slots("shared")
        takes = [["MPI"]] * p["mpi_nodes"] + [["OMP"]] * p["omp_nodes"] + [ENVIRONMENTS[:2]] * len(slots)
        return [Node(size, since=self.start, environments=names) for size, names in zip(slots, takes, strict=False)]

    def _buy_in_nodes(self) -> list[Node]:
        """Dealt out in turn. Each project has its large nodes first, and all grow at the same pace."""
        p, slots = self.parameters, np.array(self._node_slots("buy_in"))
        for_mpi, lenders = p["owner_mpi_nodes"], require_whole("owner_projects", p["owner_projects"])
        owner = np.r_[lenders + np.arange(for_mpi) % p["owner_mpi_projects"], np.arange(len(slots) - for_mpi) % lenders]
        turn = pd.Series(owner).groupby(owner).rank(method="first", pct=True).to_numpy()
        order = np.argsort(turn, kind="stable")
        cores, first_cores = slots[order].cumsum(), 2 * p["mean_buy_in_cores"] - slots.sum()
        progress = ((cores - slots[order] / 2 - first_cores) / (slots.sum() - first_cores)).clip(0)
        if not p["grows"]:
            order, progress = order[progress <= 0.5], np.zeros(len(order))
        since = self.start + (progress * (self.end - self.start)).astype(np.int64)
        return [
            Node(int(slots[node]), f"owner{owner[node] + 1}", int(time), lends=bool(node >= for_mpi))
            for node, time in zip(order, since, strict=False)
        ]

    def _people(self, rng: np.random.Generator) -> pd.DataFrame:
        """Each user's `project` and `activity`. Projects that own nodes are equally active."""
        from scipy.special import ndtri

        p, others = self.parameters, self.parameters["users"] - self.parameters["owner_users"]
        owning = p["owner_projects"] + require_whole("owner_mpi_projects", p["owner_mpi_projects"])
        projects = [f"owner{user % owning + 1}" for user in range(p["owner_users"])]
        projects += [f"other{user % p['other_projects'] + 1}" for user in range(others)]
        scores = [rng.permutation(ndtri((np.arange(count) + 0.5) / count)) for count in (p["owner_users"], others)]
        people = pd.DataFrame({"project": projects, "activity": np.exp(p["activity_spread"] * np.concatenate(scores))})
        people.loc[: p["owner_users"] - 1, "activity"] /= people.groupby("project").activity.transform("sum")
        return people

    def _rhythm(self, rng: np.random.Generator) -> pd.Series:
        """How busy the users are in each hour, by its first second."""
        p, hours = self.parameters, np.arange(self.start, self.end, HOUR)
        local, day = local_times(hours, p["timezone"]), (hours - self.start) // DAY
        by_hour = np.where((local.hour >= 9) & (local.hour < 18), 1, p["night_activity"])
        by_weekday = np.where(local.day_of_week < 5, 1, p["weekend_activity"])
        by_day = rng.lognormal(0, require_share("daily_spread", p["daily_spread"]), day[-1] + 1)[day]
        return pd.Series(by_hour * by_weekday * by_day, hours)

    def _streams(self, people: pd.DataFrame, bought: pd.DataFrame, rng: np.random.Generator) -> Iterator[pd.DataFrame]:
        """The arrays of owners and of others, in each environment, with short limits and with long."""
        p, rhythm = self.parameters, self._rhythm(rng)
        hours = rhythm.index.to_numpy()
        for side, environment, is_long in product(["other", "owner"], range(len(ENVIRONMENTS)), [False, True]):
            sizes = np.array([[[1, 1]], p["omp_sizes"], p["mpi_sizes"]][environment])
            is_sender, busy, own_cores = people.project.str.startswith(side), rhythm, 1
            if side == "owner":  # They submit more as they buy more, and nothing that their first nodes couldn't run.
                own = bought[bought.lends == (ENVIRONMENTS[environment] != "MPI")]
                held = (hours[:, None] >= own.since.to_numpy()) @ own.slots.to_numpy()
                is_sender, busy = people.project.isin(own.owner), rhythm * held
                own_cores = held.mean() / own.owner.nunique()
                sizes = sizes[sizes[:, 0] <= own[own.since == self.start].groupby("owner").slots.sum().min()]
            law, stream = self._law(side, environment, is_long, own_cores), rng.spawn(1)[0]
            arrays, activity = law.draw(*self._totals(side, environment, is_long), sizes, stream), people.activity
            hour = stream.choice(hours, len(arrays), p=busy / busy.sum())
            yield arrays.assign(
                user=stream.choice(len(people), len(arrays), p=activity * is_sender / activity[is_sender].sum()),
                submit=hour + stream.integers(HOUR, size=len(arrays)),
                environment=environment,
                own_nodes_only=side == "owner",
                spread=law.spread_in_array,
                longest=law.longest_seconds,
            )

    def _totals(self, side: str, environment: int, is_long: bool) -> tuple[float, float]:
        """A stream's jobs and slot-hours in this period."""
        p = self.parameters
        scale = require_positive("jobs_per_day", p["jobs_per_day"]) * p["days"] / sum(p["owner_jobs"] + p["other_jobs"])
        long_shares = np.array([p[f"{side}_long_jobs"][environment], p["long_work"][environment]])
        job_share, work_share = scale * (long_shares if is_long else 1 - long_shares)
        return max(1, job_share * p[f"{side}_jobs"][environment]), work_share * p[f"{side}_slot_hours"][environment]

    def _law(self, side: str, environment: int, is_long: bool, own_cores: float) -> ArrayLaw:
        p, is_single = self.parameters, ENVIRONMENTS[environment] == "single-slot"
        item = min(2 * environment + is_long, 4)  # MPI has one size for both kinds of limit.
        return ArrayLaw(
            median_slot_hours=own_cores * p[f"{side}_array_hours"][item],
            work_spread=p["long_array_spread"] if is_single and is_long else p[f"{side}_array_spread"][environment],
            most_slot_hours=own_cores * p[f"{side}_most_hours"][item],
            largest_array=p["largest_array"],
            runtime_spread=p["runtime_spread"],
            spread_in_array=p["spread_in_array"] if is_single else p["parallel_spread_in_array"],
            work_runtime_correlation=p["work_runtime_correlation"],
            longest_seconds=HOUR * (p["longest_hours"][environment] if is_long else _SHORT_HOURS),
        )

    def _tasks(self, arrays: pd.DataFrame, people: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        def each(values: Any, dtype: Any = None) -> np.ndarray:
            return np.repeat(np.asarray(values, dtype), arrays.tasks)

        p, projects = self.parameters, pd.Categorical(people.project)
        seconds = rng.standard_normal(arrays.tasks.sum(), np.float32) * each(arrays.spread, np.float32)
        seconds = np.exp(seconds + each(arrays.log_seconds, np.float32)).clip(1, each(arrays.longest, np.float32))
        runtime = seconds.round().astype(np.int64)
        users = [f"user{number + 1}" for number in people.index]
        columns = {
            "submit": each(arrays.submit),
            "runtime": runtime,
            "cores": each(arrays.slots),
            "requested_time": each(self._limits(arrays, runtime, rng)),
            "user": pd.Categorical.from_codes(each(arrays.user, np.int32), users),
            "group": pd.Categorical.from_codes(each(projects.codes[arrays.user]), projects.categories),
            "environment": pd.Categorical.from_codes(each(arrays.environment, np.int8), ENVIRONMENTS),
            "array_id": each(np.arange(len(arrays)) + 1),
            "own_nodes_only": each(arrays.own_nodes_only),
        }
        jobs = job_table(pd.DataFrame(columns, copy=False), timezone=p["timezone"], source="SCC site model")
        Metadata(jobs).period = [self.start, self.end]
        return jobs

    def _limits(self, arrays: pd.DataFrame, runtime: Integers, rng: np.random.Generator) -> Integers:
        """The default, or else the least on offer that all of an array's tasks keep to."""
        offered, default = HOUR * np.array(self.parameters["limit_hours"]), _SHORT_HOURS * HOUR
        keeps_default = rng.random(len(arrays)) < self.parameters["default_limit_share"]
        least = np.select([arrays.longest > default, keeps_default], [default + 1, default])
        needed = np.maximum.reduceat(runtime, arrays.tasks.cumsum() - arrays.tasks)
        return offered[np.searchsorted(offered, np.maximum(needed, least))]
