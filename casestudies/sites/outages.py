"""A machine's downtime: regular maintenance and random crashes."""

from datetime import timedelta

import numpy as np

from casestudies.base.clock import WEEK, local_times, unix_seconds
from casestudies.errors import InputError, require_whole
from casestudies.simulators import Outage

_MAINTENANCE_WEEKDAY = 1  # Tuesday
_MAINTENANCE_HOUR = 8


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
