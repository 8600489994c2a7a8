"""A pool's computers, logins, jobs and calendar: checked once, and prepared once for any number of runs."""

from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, local_times, unix_seconds, zone
from casestudies.errors import InputError, require_positive, require_share, require_whole
from casestudies.simulators.compiling import NEVER
from casestudies.simulators.desktop import state
from casestudies.simulators.desktop.state import seconds_of
from casestudies.simulators.desktop.tables import Rows, checked_computers, checked_jobs, checked_logins, raise_faults

_Table: TypeAlias = Mapping[str, Any] | pd.DataFrame
_LONGEST_YEARS = 20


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


class DesktopPool:
    """The tables that docs/newcastle.md describes, with times in Unix seconds.

    The period runs from `start` to `end`: by default, over the whole local days that the records touch. A job is
    abandoned when it is evicted after `retries` restarts; None sets no limit. No job starts in a cluster while
    people have more than `busy_share` of its seats.
    """

    def __init__(
        self,
        computers: _Table,
        logins: _Table,
        jobs: _Table,
        *,
        timezone: str | None = None,
        start: int | None = None,
        end: int | None = None,
        retries: int | None = 50,
        megabits_per_second: float = 100,
        reboot_minutes: float = 0,
        busy_share: float = 1,
    ) -> None:
        zone(timezone)
        self.timezone = timezone
        self.retries = None if retries is None else require_whole("retries", retries, minimum=0)
        self.megabits_per_second = require_positive("megabits_per_second", megabits_per_second)
        seconds_of("reboot_minutes", reboot_minutes)
        self.reboot_minutes, self.busy_share = reboot_minutes, require_share("busy_share", busy_share)
        self._computers = checked_computers(Rows("computers", computers))
        login_rows, job_rows = Rows("logins", logins), Rows("jobs", jobs)
        self._logins, self._jobs = checked_logins(login_rows, self.computers.computer), checked_jobs(job_rows)
        raise_faults(login_rows, job_rows)
        self.start, self.end = self._period(start, end)
        for rows, column in [(login_rows, "login"), (job_rows, "submit")]:
            times = rows.number(column)
            rows.check((times < self.start) | (times >= self.end), f"{column} lies outside the period")
        raise_faults(login_rows, job_rows)

    # Runs rely on what was checked and prepared, so nothing can be set twice, and the tables are handed out as copies.
    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, name):
            raise AttributeError(f"a pool can't be changed; make another with pool.replace({name}=...)")
        super().__setattr__(name, value)

    @property
    def computers(self) -> pd.DataFrame:
        return self._computers.copy(deep=False)

    @property
    def logins(self) -> pd.DataFrame:
        return self._logins.copy(deep=False)

    @property
    def jobs(self) -> pd.DataFrame:
        return self._jobs.copy(deep=False)

    def replace(self, **changes: Any) -> "DesktopPool":
        """A pool with some of the constructor's arguments changed."""
        return DesktopPool(**{name: getattr(self, name) for name in signature(DesktopPool).parameters} | changes)

    def __repr__(self) -> str:
        sizes = f"{len(self.computers):,} computers, {len(self.logins):,} logins, {len(self.jobs):,} jobs"
        return f"<DesktopPool: {sizes}, {(self.end - self.start) / DAY:.0f} days>"

    def _period(self, start: int | None, end: int | None) -> tuple[int, int]:
        if start is None or end is None:
            times = pd.concat([self.logins.login, self.logins.logout, self.jobs.submit, self.jobs.terminated]).dropna()
            if times.empty:
                raise InputError("a pool without logins or jobs needs a start and an end")
            first, last = local_times([int(times.min()), int(times.max())], self.timezone).date
            start = unix_seconds(first, self.timezone) if start is None else start
            end = unix_seconds(last + timedelta(days=1), self.timezone) if end is None else end
        start = require_whole("start", start, minimum=-DAY)
        end = require_whole("end", end, minimum=start + 1)
        if end - start > _LONGEST_YEARS * 366 * DAY:
            first, last = local_times([start, min(end, 2**33)], self.timezone).date
            raise InputError(f"the period from {first} to {last} is over {_LONGEST_YEARS} years; check those dates")
        return start, end

    @cached_property
    def _nights(self) -> Nights:
        return Nights(self.computers, self.start, self.end, self.timezone)

    @cached_property
    def _trace(self) -> dict[str, Any]:
        """The fields of a run's state that no policy changes."""
        period, jobs, clusters = self.end - self.start, self.jobs, self._clusters()
        login, logout, submit = (
            t.to_numpy() - self.start for t in (self.logins.login, self.logins.logout, jobs.submit)
        )
        terminated = (jobs.terminated - self.start).fillna(-1).to_numpy(np.int64)
        opens, closes = (
            times[:, clusters["first"]] - self.start for times in (self._nights.opens, self._nights.closes)
        )
        days, opening_clusters = np.nonzero(closes > 0)
        timed = {
            state.LOGIN: login,
            state.LOGOUT: np.where(logout > login, logout, -1),
            # One event, the last job's, admits all that are submitted in a second.
            state.SUBMISSION: np.where(np.diff(submit, append=period) > 0, submit, -1),
            state.TERMINATION: terminated,
            state.OPENING: np.maximum(opens[days, opening_clusters], 0).astype(np.int64),
        }
        events = [state.event_keys(times, kind, np.arange(len(times)), period) for kind, times in timed.items()]
        transfers = np.ceil(jobs[["input_megabytes", "output_megabytes"]] * 8 / self.megabits_per_second)
        needed = jobs.runtime + transfers.input_megabytes + transfers.output_megabytes
        return dict(
            events=np.sort(np.concatenate([*events, [NEVER]])),
            wanted=self.logins.computer.cat.codes.to_numpy().astype(np.int64),
            is_instant=logout == login,
            submit=submit,
            needed_seconds=np.fmin(needed.to_numpy(), period).astype(np.int64),
            openings=np.column_stack([opening_clusters, closes[days, opening_clusters].astype(np.int64)]).copy(),
            clusters=clusters,
        )

    def _clusters(self) -> Any:
        locations, numbers = (pd.factorize(self.computers[column])[0] for column in ("location", "cluster"))
        clusters = np.zeros(numbers[-1] + 1, state.CLUSTER)
        for side, name in [("left", "first"), ("right", "stop")]:
            clusters[name] = pd.Index(numbers).searchsorted(np.arange(len(clusters)), side)
            clusters[f"location_{name}"] = pd.Index(locations).searchsorted(locations[clusters["first"]], side)
        clusters["closes"] = np.where(self._nights.never_closes[clusters["first"]], NEVER, 0)
        clusters["most_users"] = np.floor(self.busy_share * (clusters["stop"] - clusters["first"]) + 1e-9)
        return clusters
