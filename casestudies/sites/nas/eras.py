"""The NAS paper's numbers, measured on a simulated site, and the paired experiments that both its notebooks run."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, WEEK, DayHours, local_times
from casestudies.estimators import done_overnight, utilization
from casestudies.metadata import Metadata
from casestudies.sites.nas.site import NasSite
from casestudies.workloads import limit_width

MACHINES = ["ipsc", "paragon", "sp2", "origin"]  # The text gives no level for the CM-5.
FIT_WEEKS = 9
_HALF_YEAR = 26 * WEEK


def era_schedules(
    site: NasSite, eras: Iterable[str], weeks: int, rng: np.random.Generator
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each era by itself, with the same users and outages. The generator isn't used up, so calls are paired too."""
    jobs = None
    for era in eras:
        steady = site.steady(era, weeks)
        if jobs is None or era == "doubled pool":  # Which has more users.
            jobs = steady.workload(copy.deepcopy(rng).spawn(1)[0])
        yield era, steady.history(copy.deepcopy(rng), jobs)


def percent_busy(schedule: pd.DataFrame) -> float:
    """The paper's utilization, without downtime. The machine starts empty, so the first week is left out."""
    edges = np.array([schedule.submit.min() + WEEK, Metadata(schedule).until])
    return float(100 * utilization(schedule, edges).utilization.item())


def era_levels(site: NasSite, eras: Iterable[str], weeks: int, rng: np.random.Generator) -> list[float]:
    """The `percent_busy` of each of the `era_schedules`."""
    return [percent_busy(schedule) for _, schedule in era_schedules(site, eras, weeks, rng)]


def quarter_statistics(jobs: pd.DataFrame, begin: int, end: int) -> dict[str, float]:
    """Of the iPSC/860's log, or its model. The log doesn't tell when the machine was down, so that counts as idle."""
    days = utilization(jobs, "day", count_downtime=True).query("start >= @begin and end <= @end")
    by_weekday = 100 * days.utilization.groupby(local_times(days.start, Metadata(jobs).timezone).day_name()).mean()
    started = jobs[jobs.start.between(begin, end).fillna(False)]
    work = started.cores * started.runtime / HOUR
    return {
        "ipsc": 100 * days.utilization.mean(),
        "ipsc_saturday": by_weekday["Saturday"],
        "ipsc_sunday": by_weekday["Sunday"],
        "ipsc weekends": by_weekday[["Saturday", "Sunday"]].mean(),
        "ipsc jobs a day": len(started) * DAY / (end - begin),
        "ipsc big jobs": 100 * work[started.cores >= 64].sum() / work.sum(),
    }


def history_numbers(site: NasSite, history: pd.DataFrame) -> dict[str, float]:
    """The paper's numbers on one machine's history. The weeks in which its users were still arriving are left out."""
    started = history.loc[history.start.notna(), ["submit", "start", "end", "cores"]]

    def busy(begin: int, end: int) -> float:
        return float(100 * utilization(started, [begin, end]).utilization.item())

    settled = site.start + max(site.parameters["join_weeks"], 1) * WEEK
    edges = [settled, *list(site.eras.values())[1:], site.end]
    levels = [busy(begin, end) for begin, end in pairwise(edges)]
    if site.name == "iPSC/860":
        return quarter_statistics(history, settled, site.end)
    if site.name == "Paragon":
        return {"paragon": levels[0]}
    if site.name == "Origin2000":
        before, after, doubled = levels
        gains = {"origin_gain.gain": after - before, "origin_doubled": doubled - after}
        return {"origin_before": before, "origin_after": after} | gains
    if site.name == "SP-2":
        fifo, first_fit, _ = levels
        first, last = busy(edges[2], edges[2] + _HALF_YEAR), busy(site.end - _HALF_YEAR, site.end)
        gains = {"fifo_to_first_fit.gain": first_fit - fifo, "backfill_gain.gain": first - first_fit}
        return {"sp2_fifo": fifo, "sp2_first_fit": first_fit, "sp2_backfilling": first, "sp2_last": last} | gains
    return {}


def timesharing_gain(cm5: NasSite, weeks: int, rng: np.random.Generator) -> dict[str, float]:
    """Points of utilization, on the same users. In its history they change too, which would be mistaken for a gain."""
    alone, shared = era_levels(cm5, cm5.eras, weeks, rng)
    return {"cm5_timesharing": shared - alone}


def measure_machines(sites: Sequence[NasSite], rng: np.random.Generator) -> dict[str, float]:
    """What the reconstruction is fitted to."""
    numbers: dict[str, float] = {}
    for site, stream in zip(sites, rng.spawn(len(sites)), strict=True):
        if site.name == "CM-5":
            numbers |= timesharing_gain(site, FIT_WEEKS, stream)
        elif site.name == "iPSC/860":  # Nothing changes in its history, so a part of it will do.
            part = site.steady("first-fit", 2 * FIT_WEEKS)
            numbers |= history_numbers(part, part.history(stream))
        else:
            numbers |= history_numbers(site, site.history(stream))
    return numbers


def observe_eras(sites: Sequence[NasSite], rng: np.random.Generator, weeks: int = FIT_WEEKS) -> dict[str, float]:
    """The ensemble's descriptions and conclusions, from some weeks of each era of one site for each of `MACHINES`."""
    (ipsc, paragon, sp2, origin), streams = sites, rng.spawn(len(sites))
    [(_, quarter)] = era_schedules(ipsc, ipsc.eras, weeks, streams[0])
    fifo, first_fit, backfilling = era_levels(sp2, sp2.eras, weeks, streams[2])
    before, after = era_levels(origin, ["first-fit", "dynamic backfilling"], weeks, streams[3])
    return quarter_statistics(quarter, ipsc.start + WEEK, ipsc.start + weeks * WEEK) | {
        "paragon": era_levels(paragon, paragon.eras, weeks, streams[1])[0],
        "sp2_fifo": fifo,
        "sp2_first_fit": first_fit,
        "sp2_backfilling": backfilling,
        "origin_before": before,
        "origin_after": after,
        "fifo_to_first_fit.gain": first_fit - fifo,
        "backfill_gain.gain": backfilling - first_fit,
        "origin_gain.gain": after - before,
    }


def narrowing_gain(origin: NasSite, weeks: int, rng: np.random.Generator) -> dict[str, float]:
    """Points of utilization from giving each job of over half the machine half the processors, for twice as long."""
    site = origin.steady("dynamic backfilling", weeks)
    jobs = site.workload(copy.deepcopy(rng))
    limits = site.parameters["cores"], site.parameters["cores"] // 2
    wide, narrow = (percent_busy(site.history(copy.deepcopy(rng), limit_width(jobs, most))) for most in limits)
    return {"smaller_max_job.gain": narrow - wide}


def crowded(sp2: NasSite, weeks: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Under backfilling with so many `times` the users: the percent `busy`, and of big jobs done `overnight`."""
    for times in (0.25, 0.5, 1, 2, 4):
        site = sp2.changed(active_users=max(round(times * sp2.parameters["active_users"]), 2))
        [(_, jobs)] = era_schedules(site, ["dynamic backfilling"], weeks, rng)
        in_time = done_overnight(jobs, DayHours(*site.parameters["day_hours"]))
        yield {"times": times, "busy": percent_busy(jobs), "overnight": 100 * in_time.mean()}


def fullest_overnight(crowds: pd.DataFrame) -> pd.DataFrame:
    """From runs of `crowded`: the fullest machine of each that finishes 90% of its big jobs overnight, if most do."""
    runs = [crowds[key] for key in ("member", "replication") if key in crowds]
    fullest = crowds.busy.where(crowds.overnight >= 90).groupby(runs).max().rename("never_full.fullest")
    return (fullest if fullest.notna().mean() > 0.5 else fullest * np.nan).reset_index()


def with_users_for(site: NasSite, era: str, percent: float, weeks: int, rng: np.random.Generator) -> NasSite:
    """The site with the number of users, of a few that are tried, that comes nearest to this utilization."""
    users, misses = site.parameters["active_users"], dict[int, float]()
    while users not in misses and len(misses) < 4:
        [busy] = era_levels(site.changed(active_users=users), [era], weeks, rng)
        misses[users], users = abs(busy - percent), int(np.clip(round(users * (percent / busy) ** 1.4), 2, 150))
    return site.changed(active_users=min(misses, key=lambda users: misses[users]))
