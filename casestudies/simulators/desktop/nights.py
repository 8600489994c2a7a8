"""The calendar of a pool: when each computer's cluster opens and closes, day by day."""

from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import local_times, zone
from casestudies.errors import InputError


class Nights:
    """Unix seconds, with a row for each local day and a column for each computer.

    `opens`, `closes` and the next opening `reopens` are NaN on days when a cluster stays shut, and for clusters that
    never close. The days begin a week before the period, whose first hours may belong to an earlier night.
    `weekday` is a single column, with 0 for Monday.
    """

    def __init__(self, computers: pd.DataFrame, start: int, end: int, timezone: str | None) -> None:
        first, last = local_times([start, end], timezone).tz_localize(None).normalize()
        self.days = pd.date_range(first - pd.Timedelta(days=7), last + pd.Timedelta(days=7))
        self.shape = (len(self.days), len(computers))
        self.weekday = self.days.day_of_week.to_numpy()[:, None]
        self._timezone = timezone
        lasts_hours = (computers.closes - computers.opens) % 24
        lasts_hours = lasts_hours.mask(lasts_hours == 0, 24)
        self.never_closes = ((lasts_hours == 24) & (computers.days_per_week == 7)).to_numpy(copy=True)
        is_open = (self.weekday < computers.days_per_week.to_numpy()) & ~self.never_closes
        self.opens = np.where(is_open, self.at(computers.opens), np.nan)
        self.closes = np.where(is_open, self.at(computers.opens + lasts_hours), np.nan)
        self.reopens = np.where(is_open, pd.DataFrame(self.opens).shift(-1).bfill(), np.nan)
        for shared in (self.opens, self.closes, self.reopens, self.weekday, self.never_closes):
            shared.flags.writeable = False  # Every run on the pool sees the same arrays.

    def __repr__(self) -> str:
        return f"<Nights: {self.shape[0]} rows of days, {self.shape[1]} columns of computers>"

    def at(self, hour: Any) -> Any:
        """When the local clock shows `hour`, one for all or one for each computer. 27 is 3 am on the next day.

        An hour that the clock skips means the moment it jumps, and one that it repeats means the first time.
        """
        if np.asarray(hour).dtype.kind not in "iuf" or np.shape(hour) not in [(), self.shape[1:]]:
            raise InputError("nights.at takes an hour such as 3.5, or one for each computer; choose days with np.where")
        hours, column = np.unique(np.broadcast_to(hour, self.shape[1]), return_inverse=True)
        offsets = np.rint(hours * 3600).astype("timedelta64[s]")
        local = pd.DatetimeIndex((self.days.as_unit("s").to_numpy()[:, None] + offsets).ravel())
        times = local.tz_localize(zone(self._timezone), np.ones(len(local), bool), "shift_forward")
        return times.as_unit("s").asi8.reshape(len(self.days), -1).astype(float)[:, column]
