"""Newcastle University's HTCondor pool of student computers in 2010."""

from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, MINUTE, local_times, unix_seconds
from casestudies.errors import InputError, require_positive, require_share, require_whole, unknown
from casestudies.simulators.desktop import P1, P2, P3, P4, RB1, RB2, RB3, RB4, U1, U2, U3, U4, DesktopPool
from casestudies.sites.parameters import Site
from casestudies.workloads.campus import HtcMix, class_visits, draw_times, take_seats

_WATTS = ["active_watts", "idle_watts", "sleep_watts"]
_POOL_SETTINGS = ["timezone", "retries", "megabits_per_second", "reboot_minutes", "busy_share"]
_POSITIVE = ["session_minutes", "seat_preference", "batch_jobs", "runtime_minutes", "longest_hours", "patience_hours"]


def newcastle_site(**changes: Any) -> "NewcastleSite":
    """Keywords replace parameters of data/sites/newcastle.toml. `logins` and `jobs` stay yearly for any `days`."""
    return NewcastleSite.from_file("newcastle", "newcastle").changed(**changes)


@dataclass(frozen=True)
class NewcastleSite(Site):
    """Newcastle's desktop pool, with its logins and jobs. Make it with `newcastle_site`."""

    def __post_init__(self) -> None:
        p = self.parameters
        for name in (*_POSITIVE, "night_logins", "vacation_jobs"):
            require_positive(name, p[name])
        for name in ("logins", "jobs"):
            require_positive(name, p[name], at_most=10**8)
        for name in ("class_share", "terminated_share"):
            require_share(name, p[name])
        days_left = (p["first_day"].replace(month=12, day=31) - p["first_day"]).days + 1
        if require_whole("days", p["days"]) > days_left:
            raise InputError(f"{p['days']} days from {p['first_day']} run past the end of the model's year")
        sizes = [size for _, _, sizes in p["locations"] for size in sizes]
        if (sum(sizes), len(sizes)) != (p["computers"], p["clusters"]):
            raise InputError(f"locations has {sum(sizes)} computers in {len(sizes)} clusters; set those two to match")

    def around_summer_term(self, days: int) -> "NewcastleSite":
        """So many days with that term in their middle. With 84, term days are as common as in the whole year."""
        p = self.parameters
        begins, ends = p["terms"][1]
        first = begins + (ends - begins) // 2 - timedelta(days=require_whole("days", days) // 2)
        return self.changed(first_day=max(first, begins.replace(month=1, day=1)), days=days)

    @property
    def policies_of_2010(self) -> str:
        """The names in the "default configuration" of the paper's section 2."""
        return f"{self.parameters['default_power']} U1 RB1"

    def policies(self) -> dict[str, Any]:
        """The paper's twelve by name, as this site reads them."""
        p, young = self.parameters, self.parameters["young_job_minutes"]
        u4 = {"whole location": U4(young), "own cluster first": U4(young, own_cluster_first=True), "no n": U4(0)}
        u4["own cluster first and no n"] = U4(0, own_cluster_first=True)
        if p["u4_reading"] not in u4:
            raise unknown("u4_reading", p["u4_reading"], u4)
        power = [P1(), P2(), P3(p["sleep_minutes"]), P4(p["sleep_minutes"])]
        reboot = [RB1(wakes=p["rb1_wakes"]), RB2(), RB3(p["lead_minutes"], p["spread_minutes"]), RB4()]
        return {
            type(policy).__name__: policy for policy in [*power, U1(), U2(), U3(young), u4[p["u4_reading"]], *reboot]
        }

    def clusters(self) -> pd.DataFrame:
        """A row for each cluster: location, kind of room, type, seats, watts and opening hours."""
        p = self.parameters
        rows = [
            (f"L{number:02}{chr(ord('a') + zone)}", f"L{number:02}", kind, type_, seats, *p["opening_hours"][kind])
            for number, (kind, type_, sizes) in enumerate(p["locations"], 1)
            for zone, seats in enumerate(sizes)
        ]
        names = ["cluster", "location", "kind", "type", "seats", "opens", "closes", "days_per_week"]
        table = pd.DataFrame(rows, columns=names)
        watts = np.empty((len(table), len(_WATTS)))
        for type_, alike in table.groupby("type").indices.items():
            first, last = p["watts"][type_]
            watts[alike] = np.linspace(first, last, len(alike))
        return table.join(pd.DataFrame(watts, columns=_WATTS))

    def pool(self, rng: np.random.Generator) -> DesktopPool:
        """The computers, and one draw of who comes and what is submitted. Those two are independent."""
        p, clusters = self.parameters, self.clusters()
        computers = clusters.take(np.repeat(clusters.index, clusters.seats))
        computers["computer"] = computers.cluster + "-" + (computers.groupby("cluster").cumcount() + 1).astype("str")
        start, end = (unix_seconds(p["first_day"] + timedelta(days=n), p["timezone"]) for n in (0, p["days"]))
        login_rng, job_rng = rng.spawn(2)
        year = self._year()
        is_within = (year.index >= start) & (year.index < end)
        logins = self._logins(clusters, year, is_within, login_rng)
        logins["computer"] = pd.Categorical.from_codes(logins.computer, computers.computer)
        settings = {name: p[name] for name in _POOL_SETTINGS}
        return DesktopPool(computers, logins, self._jobs(year, is_within, job_rng), start=start, end=end, **settings)

    def _year(self) -> pd.DataFrame:
        """Every hour of the year, by its first second."""
        p = self.parameters
        first = p["first_day"].replace(month=1, day=1)
        bounds = (unix_seconds(day, p["timezone"]) for day in (first, first.replace(year=first.year + 1)))
        seconds = np.arange(next(bounds), next(bounds), HOUR)
        local = local_times(seconds, p["timezone"]).tz_localize(None)
        days = local.normalize()
        in_term = np.any([(days >= pd.Timestamp(a)) & (days <= pd.Timestamp(b)) for a, b in p["terms"]], axis=0)
        return pd.DataFrame({"hour": local.hour, "weekday": local.day_of_week, "in_term": in_term}, seconds)

    def _logins(
        self, clusters: pd.DataFrame, year: pd.DataFrame, is_within: Any, rng: np.random.Generator
    ) -> pd.DataFrame:
        p, is_teaching = self.parameters, (clusters.kind == "teaching").to_numpy()
        hour, weekday = year.hour.to_numpy(), year.weekday.to_numpy()
        opens, closes, days = clusters[["opens", "closes", "days_per_week"]].to_numpy().T[:, :, None]
        is_open = (hour >= opens) & (hour < closes) & (weekday < days)
        rhythm = np.take(p["hourly_activity"], hour) * np.take(p["weekday_activity"], weekday)
        rhythm = rhythm * np.where(year.in_term, 1, p["vacation_activity"]) * np.where(hour < 7, p["night_logins"], 1)
        popularity = np.random.default_rng(0).lognormal(0, p["popularity_spread"], len(clusters))  # Alike in all years.
        appeal = np.where(is_teaching, p["teaching_drop_in"], 1) * popularity
        expected = (clusters.seats.to_numpy() * appeal)[:, None] * rhythm * is_open
        expected *= p["logins"] * (1 - p["class_share"]) / expected.sum()
        is_timetabled = year.in_term.to_numpy() & (weekday < 5) & (hour >= 9) & (hour <= 16)
        is_lesson = is_open & is_timetabled & is_teaching[:, None]
        pupils_per_seat_hour = p["logins"] * p["class_share"] / max(clusters.seats @ is_lesson.sum(axis=1), 1)

        visits, seconds, first_seats = [], year.index.to_numpy(), np.append(0, clusters.seats.cumsum())
        for n, (seats, stream) in enumerate(zip(clusters.seats, rng.spawn(len(clusters)), strict=True)):
            weights = pd.Series(expected[n, is_within], seconds[is_within])
            arrive = draw_times(weights, round(weights.sum()), stream)
            stay = np.ceil(p["session_minutes"] * MINUTE * stream.lognormal(0, p["session_spread"], len(arrive)))
            lessons = seconds[is_lesson[n] & is_within]
            taught = class_visits(lessons, seats, pupils_per_seat_hour * seats * len(lessons), stream)
            arrive, leave = np.hstack([[arrive, arrive + stay.astype(np.int64)], taught])
            shut = np.append(seconds[~is_open[n]], seconds[-1] + HOUR)
            leave = np.minimum(leave, shut[np.searchsorted(shut, arrive)])
            seat = take_seats(arrive, leave, seats, p["seat_preference"], stream)
            visits.append(np.array([first_seats[n] + seat, arrive, leave])[:, seat >= 0])
        return pd.DataFrame(np.hstack(visits).T, columns=["computer", "login", "logout"])

    def _jobs(self, year: pd.DataFrame, is_within: Any, rng: np.random.Generator) -> pd.DataFrame:
        p = self.parameters
        is_busy = ((year.hour - p["busy_from_hour"]) % 24 < 9) & (year.weekday < 5)
        season = np.where(year.in_term, 1, p["vacation_jobs"])
        count = round(p["jobs"] * season[is_within].sum() / season.sum())
        weights = pd.Series(season * np.where(is_busy, 1, p["off_hours_activity"]), year.index)
        mix = HtcMix(**{field.name: p[field.name] for field in fields(HtcMix)})
        return mix.jobs(count, weights[is_within], rng)
