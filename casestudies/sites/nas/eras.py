"""What the NAS paper and the iPSC/860 log say of the machines' eras, measured on a simulated guess."""

import copy
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, HOUR, WEEK, unix_seconds
from casestudies.estimators import utilization
from casestudies.metadata import Metadata
from casestudies.sites.nas.site import NasSite

MACHINES = ["ipsc", "paragon", "sp2", "origin"]  # The text gives no level for the CM-5.
FIT_WEEKS = 9
_WORKING_HOURS = (8, 18)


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
    return [percent_busy(schedule) for _, schedule in era_schedules(site, eras, weeks, rng)]


def quarter_statistics(jobs: pd.DataFrame, begin: int, end: int) -> dict[str, float]:
    """Of the iPSC/860's log, or its model. The log doesn't tell when the machine was down, so that counts as idle."""
    timezone, started = Metadata(jobs).timezone, jobs[jobs.start.between(begin, end).fillna(False)]
    days = pd.bdate_range(*pd.to_datetime([begin + DAY, end - DAY], unit="s")).date
    hours = [unix_seconds(day, timezone, hour) for day in days for hour in _WORKING_HOURS]
    by_day = utilization(jobs, hours, count_downtime=True).utilization[::2]
    work = started.cores * started.runtime / HOUR
    return {
        "ipsc_range.mean": 100 * utilization(jobs, [begin, end], count_downtime=True).utilization.item(),
        "ipsc by day": 100 * by_day.mean(),
        "ipsc jobs a day": len(started) * DAY / (end - begin),
        "ipsc big jobs": 100 * work[started.cores >= 64].sum() / work.sum(),
    }


def observe_eras(sites: Sequence[NasSite], rng: np.random.Generator, weeks: int = FIT_WEEKS) -> dict[str, float]:
    """The descriptions and the conclusions, for one site of each of the `MACHINES`."""
    (ipsc, paragon, sp2, origin), streams = sites, rng.spawn(len(sites))
    [(_, quarter)] = era_schedules(ipsc, ipsc.eras, weeks, streams[0])
    fifo, first_fit, backfilling = era_levels(sp2, sp2.eras, weeks, streams[2])
    before, after = era_levels(origin, ["first-fit", "dynamic backfilling"], weeks, streams[3])
    return quarter_statistics(quarter, ipsc.start + WEEK, ipsc.start + weeks * WEEK) | {
        "paragon_range.mean": era_levels(paragon, paragon.eras, weeks, streams[1])[0],
        "fifo_to_first_fit.fifo": fifo,
        "fifo_to_first_fit.first_fit": first_fit,
        "fifo_to_first_fit.gain": first_fit - fifo,
        "backfill_gain.level": backfilling,
        "backfill_gain.gain": backfilling - first_fit,
        "origin_gain.before": before,
        "origin_gain.after": after,
        "origin_gain.gain": after - before,
    }
