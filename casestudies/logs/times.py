"""A log's time columns as Unix times, with clock changes undone."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import product
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import DAY, HOUR, MINUTE, zone
from casestudies.errors import InputError
from casestudies.logs.runs import FIRST_DATED_SECOND, LAST_SECOND, Reading
from casestudies.logs.text import quoted
from casestudies.logs.values import (
    ABSENT,
    NUMBER,
    UNREADABLE,
    UNSET,
    Cells,
    Flags,
    Floats,
    distinct,
    epoch_seconds,
    equals,
    extract,
    flags,
    matches,
    numbers,
    ticks_per_second,
)

_MOMENT = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<day>(?:\d{1,4}|[a-z]{3,9})[-/. ] ?(?:\d\d?|[a-z]{3,9})[-/., ] ?\d{1,4})\.?"
    r"(?:(?:[t_-]|,? +)(?P<time>\d\d?[:.]\d\d(?:[:.]\d\d)?)(?:[.,]\d+)? ?(?P<half>[ap]m)? ?(?P<zone>[-+a-z].*)?)?$"
)
_YEAR_AFTER_TIME = r"^(.*) (\d\d?:\d\d:\d\d(?: [-+a-z]\w*)*) (\d{4})$"  # As `date` prints it.
_DAY_IN_NUMBERS = re.compile(r"(?<![\d/.-])\d\d?[/.-]\d\d?[/.-]\d{2,4}(?=[ T,]+\d\d?[:.])")
_RELATIVE = r"^(?:(?:ystday|tomorr|mon|tue|wed|thu|fri|sat|sun|\d\d? [a-z]{3}) \d\d:\d\d|\d\d:\d\d:\d\d)$"
_PLAIN_DAYS = ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_DAYS_BY_FIRST = {"day": ["%d %m %Y", "%d %m %y"], "month": ["%m %d %Y", "%m %d %y"], "year": ["%y %m %d"]}
_TIMES_OF_DAY = ["%H %M %S", "%H %M", "%I %M %S %p", "%I %M %p"]
_SPREADSHEET_DAY_OF_1970 = 25569


class Clock:
    """Reads the time columns of one file, and remembers what their spelling has shown so far."""

    def __init__(self, reading: Reading, first: str | None = None) -> None:
        self.unit_seconds = 1.0  # Of times that are numbers.
        self._reading = reading
        self._orders = [first] if first else list(_DAYS_BY_FIRST)  # Which of day, month and year can come first.
        self._in_spreadsheet_days: bool | None = None

    def moments(self, cells: Cells, runtime: Callable[[], Floats]) -> dict[str, Floats]:
        """Unix times for `submit` and whichever of `eligible`, `start` and `end` the cells have.

        The stated runtimes are asked for only where the clocks went back.
        """
        parsed = {name: self._parse(cells[name]) for name in ("submit", "eligible", "start", "end") if name in cells}
        is_dated = np.fmax.reduce([values for values, _ in parsed.values()]) > FIRST_DATED_SECOND
        early, late = {}, {}
        for name, (values, is_local) in parsed.items():
            # Time 0 means not set, unless the log counts from there. A local clock shows it as its zone's offset.
            if len(rows := np.flatnonzero(is_dated & (abs(values) <= 14 * HOUR))):
                is_offset = is_local[rows] & (values[rows] % (15 * MINUTE) == 0)
                values[rows[is_offset | (values[rows] == 0)]] = np.nan
            values[(values > LAST_SECOND) | (values < 0)] = UNREADABLE
            early[name], late[name] = self._localize(values, is_local & np.isfinite(values))
        return self._settle(early, late, runtime)

    def _parse(self, text: pa.Array) -> tuple[Floats, Flags]:
        """Seconds since 1970, and whether they are on a local clock."""
        values, is_local = np.full(len(text), np.nan), np.zeros(len(text), bool)
        is_given = ~equals(text, "", "Unknown", "None")
        given, pattern = text.filter(is_given), self._reading.options.date_format
        if pattern not in (None, "%s"):
            values[is_given] = _by_patterns(given.to_pandas(), [str(pattern)])
            if np.isfinite(values).any():
                return values, is_given & ("%z" not in str(pattern).lower())
        is_digits = flags(pc.ascii_is_decimal(given)).all()
        if not is_digits and (np.asarray(pc.binary_length(given)) == len("2024-01-15T10:00:00")).all():
            with suppress(pa.ArrowInvalid):
                values[is_given] = given.cast(pa.timestamp("s")).cast(pa.int64())
                return values, is_given
        is_number = is_given if is_digits else matches(text, rf"^(?:{NUMBER}|\d+,\d+|\d+(?:[,. \xa0]\d{{3}})+)$")
        if is_number.any():
            values[is_number], is_local[is_number] = self._counted(text.filter(is_number))
        if (is_spelled := is_given & ~is_number).any():
            values[is_spelled], is_local[is_spelled] = self._spelled(text.filter(is_spelled))
        return values, is_local

    def _refusal(self, example: object, problem: str) -> InputError:
        return InputError(f"{self._reading.file.name} has the time {quoted(example)}, {problem}")

    def _counted(self, text: pa.Array) -> tuple[Floats, bool]:
        values = numbers(text)
        if len(text) > 1 and matches(text[:100], r"^\d[.,]\d{1,5}E\+(?:09|1\d)$").all():
            raise self._refusal(text[0], "which a spreadsheet has rounded by hours. Use the original export")
        if self._in_spreadsheet_days is None:
            self._in_spreadsheet_days = bool(np.mean((values > 30_000) & (values < 70_000) & (values % 1 > 0)) > 0.5)
        if self._in_spreadsheet_days:
            self.unit_seconds = DAY
            self._reading.note("day_numbers")
            return np.round((values - _SPREADSHEET_DAY_OF_1970) * DAY), True
        if np.isfinite(values[0]) and values[0] > 0:
            self.unit_seconds = 1 / float(ticks_per_second(values[0]))
        return epoch_seconds(np.where(np.isin(values, UNSET), np.nan, values)), False

    def _spelled(self, text: pa.Array) -> tuple[Floats, Flags]:
        """The day, the time of day and the zone are read apart, since each has few different values."""
        text = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
        if (is_relative := matches(text, _RELATIVE)).mean() > 0.5:
            advice = "Export full dates; for sacct, set SLURM_TIME_FORMAT=%s instead of relative"
            raise self._refusal(text.filter(is_relative)[0], f"without a full date. {advice}")
        parts = extract(pc.replace_substring_regex(text, _YEAR_AFTER_TIME, r"\1 \3 \2"), _MOMENT)
        days, day = distinct(parts["day"])
        times, time = distinct(pc.binary_join_element_wise(parts["time"], parts["half"], " "))
        of_day = _by_patterns("1970 " + _words(times).replace("", "0 0"), [f"%Y {form}" for form in _TIMES_OF_DAY])
        seconds = self._midnights(days.to_pylist())[day] + of_day[time]
        for name in filter(None, parts["zone"].filter(np.isfinite(seconds)).unique().to_pylist()):
            rows = equals(parts["zone"], name) & np.isfinite(seconds)
            year = datetime.fromtimestamp(seconds[rows][0].clip(0, LAST_SECOND), UTC).year
            seconds[rows] -= (offset := _offset_seconds(name, year, self._reading.options.timezone))
            if np.isinf(offset) and rows.mean() > 0.1:
                raise self._refusal(text.filter(rows)[0], "whose zone has no single meaning. Give the log's --timezone")
        if np.isfinite(seconds).any() and not matches(times, r"\d\D\d+\D\d").any():
            self._reading.note("no_seconds")
        return np.where(equals(text, *ABSENT), np.nan, seconds), equals(parts["zone"], "")

    def _midnights(self, days: list[str]) -> Floats:
        """If these days can be read in several orders, the rest of the file may show which is meant."""
        readings = _likely_readings(days, self._orders)
        if len(np.unique(list(readings.values()), axis=0)) > 1:
            pieces = self._reading.file.pieces(is_glance=True)
            everywhere = {day for piece in pieces for day in _DAY_IN_NUMBERS.findall(piece)}
            self._orders = list(_likely_readings([*days, *everywhere], self._orders))
            readings = _likely_readings(days, self._orders)
        first, *others = readings.values()
        if others and (is_open := np.any(others != first, axis=0)).any():
            raise self._refusal(
                days[is_open.argmax()],
                "and no date in the file shows whether the day, the month or the year comes first. Say which in a "
                'site file, such as date_format = "%d/%m/%Y %H:%M:%S", or export dates as 2024-01-31',
            )
        self._orders = list(readings)
        return first

    def _localize(self, values: Floats, is_local: Flags) -> tuple[Floats, Floats]:
        """The first and the last moment at which the clock showed each time."""
        if not is_local.any():
            return values, values
        self._reading.has_local_times = True
        if (timezone := self._reading.options.timezone) is None:
            self._reading.note("no_zone")
            return values, values

        def localized(times: Floats, ambiguous: Any) -> Floats:
            moments = pd.DatetimeIndex(times.astype("M8[s]")).tz_localize(zone(timezone), ambiguous, nonexistent="NaT")
            return np.where(moments.isna(), np.nan, moments.asi8)

        early = values.copy()
        early[is_local] = localized(values[is_local], "NaT")
        late = early.copy()
        if len(rows := np.flatnonzero(is_local & np.isnan(early))):
            both = np.sort([localized(values[rows], np.full(len(rows), is_summer)) for is_summer in (True, False)], 0)
            self._reading.count("skipped_hour", is_skipped := np.isnan(both[0]))
            as_the_day_before = localized(values[rows] - DAY, "NaT") + DAY
            early[rows], late[rows] = np.where(is_skipped, as_the_day_before, both)
        return early, late

    def _settle(
        self, early: dict[str, Floats], late: Mapping[str, Floats], runtime: Callable[[], Floats]
    ) -> dict[str, Floats]:
        """In the hour that repeats, take the reading that keeps a job's times in order, fits its runtime, and is
        shortest."""
        rows = np.flatnonzero(np.any([late[name] > early[name] for name in early], axis=0))
        if len(rows) == 0:
            return early
        self._reading.count("repeated_hour", len(rows))
        choices = np.array(list(product(*((early[name][rows], late[name][rows]) for name in early))))
        known = np.where(np.isfinite(choices), choices, np.nan)
        reached = np.fmax.accumulate(known, axis=1)
        cost = np.nansum(reached - known, axis=1) * 1e6 + np.nan_to_num(reached[:, -1] - np.fmin.reduce(known, axis=1))
        if {"start", "end"} <= set(early):
            cost += np.nan_to_num(abs(known[:, -1] - known[:, -2] - runtime()[rows]), posinf=0) * 1e3
        best = choices[cost.argmin(axis=0), :, np.arange(len(rows))]
        for column, name in enumerate(early):
            early[name][rows] = best[:, column]
        return early


def _words(text: Any) -> pd.Series:
    """The numbers, and the first three letters of each word, between single spaces."""
    return pd.Series(text, dtype="str").str.findall(r"\d+|(?<![a-z])[a-z]{2,3}").str.join(" ")


def _by_patterns(text: pd.Series, patterns: Iterable[str]) -> Floats:
    """Seconds since 1970, by the first strftime pattern that fits."""
    seconds = np.full(len(text), UNREADABLE)
    for pattern in patterns:
        if (is_left := np.isinf(seconds)).any():
            try:
                parsed = pd.to_datetime(text[is_left], format=pattern, errors="coerce", utc=True)
            except (ValueError, re.error) as error:
                raise InputError(f"date_format is not a strftime pattern: {error}") from error
            seconds[is_left] = np.where(parsed.isna(), UNREADABLE, parsed.dt.as_unit("s").array.asi8)
    return seconds


def _likely_readings(days: list[str], orders: list[str]) -> dict[str, Floats]:
    """The days' midnights, in each of the orders that make the most of them valid."""
    if "day" in orders and all("." in day for day in days if day):  # Nobody writes 12.31.2024.
        orders = [order for order in orders if order != "month"]
    readings = {order: _by_patterns(_words(days), _PLAIN_DAYS + _DAYS_BY_FIRST[order]) for order in orders}
    valid = {order: values[np.isfinite(values)] for order, values in readings.items()}
    most = max(map(len, valid.values()))
    spans = {order: np.ptp(values) if most else 0 for order, values in valid.items() if len(values) == most}
    # Taking days for years spreads a log over years, which tells too.
    longest = min(spans.values()) + 360 * DAY if "year" in spans else np.inf
    return {order: readings[order] for order, span in spans.items() if span <= longest}


@cache
def _offset_seconds(name: str, year: int, timezone: str | None) -> float:
    """Ahead of UTC. An abbreviation is that of the given zone, or else of wherever it is used, if all agree."""
    if stated := re.fullmatch(r"(?:utc|gmt)?([-+])(\d\d?):?(\d\d)?(?: [a-z]+)?", name):
        return int(stated[1] + stated[2]) * HOUR + int(stated[1] + (stated[3] or "0")) * MINUTE
    if name in ("z", "utc", "gmt"):
        return 0
    for places in (filter(None, [timezone]), available_timezones()):
        moments = [datetime(year, month, 15, tzinfo=zone(place)) for place in places for month in (1, 7, 12)]
        if offsets := {pd.Timedelta(at.utcoffset()) for at in moments if at.tzname() == name.upper()}:
            return offsets.pop().total_seconds() if len(offsets) == 1 else -UNREADABLE
    return -UNREADABLE
