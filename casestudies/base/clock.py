"""Units of time, time zones, and the hours that count as day."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pandas as pd
from numpy.typing import ArrayLike

from casestudies.errors import InputError, require_whole

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY


def zone(name: str | None) -> ZoneInfo:
    """The named time zone; UTC where none is known."""
    try:
        return ZoneInfo("UTC" if name is None else name)
    except (ZoneInfoNotFoundError, ValueError, TypeError, OSError) as error:
        raise InputError(f"unknown time zone {name!r}; use a name such as Europe/Paris or UTC") from error


def local_times(seconds: ArrayLike, timezone: str | None) -> pd.DatetimeIndex:
    """Unix seconds as local dates and times."""
    return pd.DatetimeIndex(pd.to_datetime(seconds, unit="s", utc=True)).tz_convert(zone(timezone))


@lru_cache(maxsize=2**14)
def unix_seconds(day: date, timezone: str | None, hour: int = 0) -> int:
    """The moment at which the local clock shows `hour` on `day`."""
    return int(datetime.combine(day, time(hour), zone(timezone)).timestamp())


@dataclass(frozen=True)
class DayHours:
    """Day lasts from `start_hour` to `end_hour`, local time, on the first `days_per_week` days from Monday.

    On the week's other days it lasts for `weekend_hours`, from the same start.
    """

    start_hour: int = 6
    end_hour: int = 20
    days_per_week: int = 5
    weekend_hours: int = 0

    def __post_init__(self) -> None:
        if not require_whole("start_hour", self.start_hour, 0) < require_whole("end_hour", self.end_hour) <= 23:
            raise InputError(f"day hours need start_hour < end_hour <= 23, not {self.start_hour} to {self.end_hour}")
        if require_whole("days_per_week", self.days_per_week) > 7:
            raise InputError(f"days_per_week must be at most 7, not {self.days_per_week}")
        if require_whole("weekend_hours", self.weekend_hours, 0) > self.end_hour - self.start_hour:
            raise InputError(f"weekend_hours can't be more than a weekday's, not {self.weekend_hours}")

    @property
    def day_seconds(self) -> int:
        return (self.end_hour - self.start_hour) * HOUR

    @property
    def night_seconds(self) -> int:
        return DAY - self.day_seconds

    @property
    def longest_night_seconds(self) -> int:
        """The weekend is one long night, unless it has hours of its own."""
        if self.weekend_hours and self.days_per_week < 7:
            return DAY - self.weekend_hours * HOUR
        return (8 - self.days_per_week) * DAY - self.day_seconds

    def phase(self, now: int, timezone: str | None) -> tuple[bool, int]:
        """Whether it is day at `now`, and when that next changes."""
        day = datetime.fromtimestamp(now, zone(timezone)).date()
        while True:
            end_hour = self.end_hour if day.weekday() < self.days_per_week else self.start_hour + self.weekend_hours
            if end_hour > self.start_hour:
                dawn, dusk = unix_seconds(day, timezone, self.start_hour), unix_seconds(day, timezone, end_hour)
                if now < dusk:
                    return (True, dusk) if now >= dawn else (False, dawn)
            day += timedelta(days=1)

    def changes(self, first: int, last: int, timezone: str | None) -> list[int]:
        """Dusk, dawn, dusk... from the first dusk after `first` to the first dawn whose dusk is after `last`."""
        is_day, change = self.phase(first, timezone)
        times = [change if is_day else self.phase(change, timezone)[1]]
        while len(times) % 2 or times[-2] <= last:
            times.append(self.phase(times[-1], timezone)[1])
        return times
