"""The tables of Liao et al.: jobs compared by the class of queue they ran in, from the column `queue_class`.

Each table has the columns `system`, `shared`, `buy-in` and `public`. A job without a class counts only in the first.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, WEEK
from casestudies.errors import InputError
from casestudies.estimators.arrivals import SHORT_LIMIT_SECONDS, hourly_arrivals, period, typical_demand
from casestudies.estimators.usage import utilization, work_done
from casestudies.jobs.schema import ENVIRONMENTS, QUEUE_CLASSES
from casestudies.jobs.table import checked_jobs, label_codes, labels, parallel_environments, whole_numbers
from casestudies.metadata import Metadata

_NODE_SLOTS = 16  # The paper's boundary between OMP and MPI.
_Rows = Any  # A mask, or a slice of everything.


def job_kinds(jobs: pd.DataFrame) -> dict[str, np.ndarray]:
    """A mask for each parallel environment, and for limits over 12 hours and up to that."""
    environment = parallel_environments(jobs, Metadata(jobs).node_slots or _NODE_SLOTS).codes
    limit = whole_numbers(jobs, "requested_time", missing=-1)
    return {
        **{name: environment == code for code, name in enumerate(ENVIRONMENTS)},
        "long limit": limit > SHORT_LIMIT_SECONDS,
        "short limit": (limit >= 0) & (limit <= SHORT_LIMIT_SECONDS),
    }


def class_overview(jobs: pd.DataFrame) -> pd.DataFrame:
    """Table 1. Nodes and cores are those at the end, where the table states them."""
    nodes, user = Metadata(jobs).nodes, labels(jobs, "user").codes
    cores = {side: growth[-1][1] for side, growth in Metadata(jobs).capacity.items() if growth}

    def column(rows: _Rows) -> dict[Any, float]:
        users = int(np.count_nonzero(np.bincount(user[rows].astype(np.int64) + 1)[1:]))
        return {"jobs": len(user[rows]), "users": users if (user >= 0).any() else np.nan}

    table = _by_class(jobs, column, ["quantity"])
    for name, sides in {"nodes": nodes, "cores": cores}.items():
        table.loc[name] = pd.Series({"system": sum(sides.values()) if len(sides) == 2 else np.nan, **sides})
    return table


def class_parameters(jobs: pd.DataFrame) -> pd.DataFrame:
    """Table 3. An hour's interarrival time is weighted by its jobs, so the mean is the period over their number."""
    runtime, slots, wait = whole_numbers(jobs, "runtime") / HOUR, whole_numbers(jobs, "cores"), _wait_hours(jobs)
    first, last = period(jobs)

    def column(rows: _Rows) -> dict[Any, float]:
        arrivals = hourly_arrivals(jobs, rows)
        gaps = _describe(np.repeat(HOUR / arrivals[arrivals > 0], arrivals[arrivals > 0]))
        described = {
            "interarrival, s": gaps | {"mean": (last - first) / (arrivals.sum() or np.nan)},
            "wait, h": _describe(wait[rows]),
            "runtime, h": _describe(runtime[rows]),
            "slots": _describe(slots[rows]),
            "work, slot-h": _describe(runtime[rows] * slots[rows]),
            "typical demand, thousands": _describe(typical_demand(jobs, rows) / 1000),
        }
        return {(name, statistic): value for name, row in described.items() for statistic, value in row.items()}

    return _by_class(jobs, column, ["quantity", "statistic"])


def class_environments(jobs: pd.DataFrame) -> pd.DataFrame:
    """Table 4."""
    environment = parallel_environments(jobs, Metadata(jobs).node_slots or _NODE_SLOTS).codes
    work = whole_numbers(jobs, "runtime") * whole_numbers(jobs, "cores").astype(float)

    def column(rows: _Rows) -> dict[Any, float]:
        shares: dict[Any, float] = {}
        for name, weights in {"% of jobs": None, "% of work": work[rows]}.items():
            sums = np.bincount(environment[rows], weights, len(ENVIRONMENTS))
            shares |= {(name, key): 100 * sums[n] / (sums.sum() or np.nan) for n, key in enumerate(ENVIRONMENTS)}
        return shares

    return _by_class(jobs, column, ["quantity", "environment"])


def class_waits(jobs: pd.DataFrame) -> pd.DataFrame:
    """Tables 6 and 7: waits in hours and their tails, for all jobs and each of `job_kinds`."""
    wait, kinds = _wait_hours(jobs), job_kinds(jobs)
    is_known = ~np.isnan(wait)

    def column(rows: _Rows) -> dict[Any, float]:
        cells: dict[Any, float] = {}
        among = np.zeros(len(wait), bool)
        among[rows] = is_known[rows]
        for kind, mask in {"all": True, **kinds}.items():
            hours = wait[among & mask]
            tails = {"% over 12 h": (hours > 12).sum(), "% over a week": (hours > WEEK / HOUR).sum()}
            row = _describe(hours) | {name: 100 * count / (len(hours) or np.nan) for name, count in tails.items()}
            cells |= {(kind, statistic): value for statistic, value in row.items()}
        return cells

    return _by_class(jobs, column, ["jobs", "statistic"])


def class_usage(jobs: pd.DataFrame) -> pd.DataFrame:
    """Slot-hours used by each class, and each side's capacity, in every hour of the period, by its `start`.

    A side whose capacity isn't in `attrs` gets the most that it ever used in an hour, and is listed in the result's
    `attrs["inferred"]`.
    """
    first, last = period(jobs)
    edges, codes = np.unique([*range(first - first % HOUR, last, HOUR), last]).clip(first), _class_codes(jobs)
    jobs = checked_jobs(jobs)
    start, end, cores = (whole_numbers(jobs, name, missing=0) for name in ("start", "end", "cores"))
    table, inferred = pd.DataFrame(index=pd.Index(edges[:-1], name="start")), []
    for code, name in enumerate(QUEUE_CLASSES):
        rows = (codes == code) & jobs.start.notna().to_numpy()
        table[name] = np.diff(work_done(start[rows], end[rows], cores[rows], edges)) / HOUR
    no_jobs = pd.DataFrame({name: jobs[name].array[:0] for name in ("submit", "start", "end", "cores")})
    for side, used in {"shared": table["shared"], "buy-in": table["buy-in"] + table["public"]}.items():
        growth = Metadata(jobs).capacity.get(side)
        if growth is None:
            growth = [[0, int(np.ceil((used * HOUR / np.diff(edges)).max().round(6)))]]
            inferred.append(side)
        offered = utilization(no_jobs, edges, cores=1, resizes=[[0, 0], *growth]).available_core_seconds
        table[f"{side} capacity"] = offered.to_numpy() / HOUR
    table.attrs["inferred"] = inferred
    return table


def class_utilization(usage: pd.DataFrame | pd.Series) -> Any:
    """Each class's percentage of its side's capacity, from `class_usage` or its sums."""
    sides = dict(zip(QUEUE_CLASSES, ["shared", "buy-in", "buy-in"], strict=True))
    positive = usage.where(usage > 0)
    return type(usage)({name: 100 * usage[name] / positive[f"{side} capacity"] for name, side in sides.items()})


def user_waits(jobs: pd.DataFrame) -> pd.DataFrame:
    """Figure 7: each known user's jobs, total slot-hours and mean wait."""
    work = whole_numbers(jobs, "runtime") / HOUR * whole_numbers(jobs, "cores")
    table = pd.DataFrame({"user": labels(jobs, "user"), "work": work, "wait": _wait_hours(jobs)}, copy=False)
    statistics = {"jobs": ("work", "size"), "slot_hours": ("work", "sum"), "mean_wait_hours": ("wait", "mean")}
    return table.groupby("user").agg(**statistics).reset_index()


def _class_codes(jobs: pd.DataFrame) -> np.ndarray:
    if "queue_class" not in jobs or "start" not in jobs:
        raise InputError("these jobs have no queue classes: read them with a site file's [queues], or simulate them")
    return label_codes(jobs, "queue_class", QUEUE_CLASSES)


def _by_class(jobs: pd.DataFrame, column: Callable[[_Rows], Mapping[Any, float]], names: list[str]) -> pd.DataFrame:
    codes = _class_codes(jobs)
    classes = {"system": slice(None), **{name: codes == code for code, name in enumerate(QUEUE_CLASSES)}}
    columns = {name: pd.Series(column(rows), dtype=float) for name, rows in classes.items()}
    return pd.DataFrame(columns).rename_axis(names)


def _wait_hours(jobs: pd.DataFrame) -> np.ndarray:
    return jobs.wait.to_numpy(float, na_value=np.nan) / HOUR if "wait" in jobs else np.full(len(jobs), np.nan)


def _describe(values: np.ndarray) -> dict[str, float]:
    values = values[~np.isnan(values)]
    if not len(values):
        return dict.fromkeys(["mean", "median", "SD"], np.nan)
    mean, deviation = values.mean(), values.std(ddof=1) if len(values) > 1 else np.nan
    return {"mean": mean, "median": float(np.median(values, overwrite_input=True)), "SD": deviation}
