"""Dates as people and programs spell them, and local times as Unix times."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import DAY, HOUR, MINUTE, zone
from casestudies.logs.text import LogFile
from casestudies.logs.values import ABSENT, UNREADABLE, Flags, Floats, distinct, equals, extract, numbers

_MOMENT = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<day>(?:\d{1,4}|[a-z]{3,9})[-/. ] ?(?:\d\d?|[a-z]{3,9})[-/., ] ?\d{1,4})\.?"
    r"(?:(?:[t_-]|,? +)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)? ?(?:(?P<half>[ap])m)? ?"
    r"(?:(?:utc|gmt)?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?: [a-z]+)?|(?P<zone>[a-z]{1,5}))?)?$"
)
_YEAR_AFTER_TIME = r"^(.*) (\d\d?:\d\d:\d\d(?: [-+a-z]\w*)*) (\d{4})$"  # As `date` prints it.
_DAY_IN_NUMBERS = re.compile(rb"(?<![\d/.-])\d\d?[/.-]\d\d?[/.-]\d{2,4}(?=[ T,]+\d\d?[:.])")
_PLAIN_PATTERNS = ["%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_PATTERNS_BY_FIRST = {"day": ["%d %m %Y", "%d %m %y"], "month": ["%m %d %Y", "%m %d %y"], "year": ["%y %m %d"]}


class Spelled(NamedTuple):
    seconds: Floats  # Since 1970, on a local clock where `is_local`.
    is_local: Flags
    has_seconds: Flags
    has_open_order: Flags  # These two are unreadable until the user says more.
    has_open_zone: Flags


class Dates:
    """Reads one file's dates, and remembers which of day, month and year can come first in it."""

    def __init__(self, file: LogFile, timezone: str | None, first: str | None = None) -> None:
        self._file, self._timezone = file, timezone
        self._orders = [first] if first else list(_PATTERNS_BY_FIRST)
        self._has_looked_ahead = False

    def read(self, text: pa.Array) -> Spelled:
        lower = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
        parts = extract(pc.replace_substring_regex(lower, _YEAR_AFTER_TIME, r"\1 \3 \2"), _MOMENT)
        days, position = distinct(parts["day"])
        midnights, is_open = self._midnights(days.to_pylist())
        midnight, has_open_order = midnights[position], is_open[position]
        hour, minute, second, hours, minutes = (
            np.nan_to_num(numbers(parts[name])) for name in ("hour", "minute", "second", "hours", "minutes")
        )
        is_valid = (midnight >= -DAY) & (hour < 24) & (minute < 60) & (second < 61) & ~has_open_order
        hour = np.where(equals(parts["half"], ""), hour, hour % 12 + 12 * equals(parts["half"], "p"))
        offset = (hours * HOUR + minutes * MINUTE) * np.where(equals(parts["sign"], "-"), -1, 1)
        for name in set(parts["zone"].unique().to_pylist()) - {"", "z", "utc", "gmt"}:
            rows = equals(parts["zone"], name) & is_valid
            years, at = np.unique(midnight[rows].astype("M8[s]").astype("M8[Y]").astype(int), return_inverse=True)
            offset[rows] = np.array([_offset_of(name.upper(), 1970 + int(year), self._timezone) for year in years])[at]
        seconds = midnight + hour * HOUR + minute * MINUTE + second - offset
        unread = np.where(equals(lower, *ABSENT), np.nan, UNREADABLE)
        return Spelled(
            np.where(is_valid & ~np.isnan(offset), seconds, unread),
            is_local=equals(parts["zone"], "") & equals(parts["sign"], ""),
            has_seconds=~equals(parts["second"], ""),
            has_open_order=has_open_order,
            has_open_zone=np.isnan(offset),
        )

    def _midnights(self, days: list[str]) -> tuple[Floats, Flags]:
        """Each day's start, and whether it could be another day too."""
        self._orders = _likeliest(self._orders, days)
        if _is_open(self._orders, days).any() and not self._has_looked_ahead:
            self._has_looked_ahead, seen = True, set(days)
            for piece in self._file.pieces(2**20, is_glance=True):
                seen.update(day.decode() for day in set(_DAY_IN_NUMBERS.findall(piece)))
                self._orders = _likeliest(self._orders, sorted(seen))
                if not _is_open(self._orders, days).any():
                    break
        if _is_open(self._orders, days).any() and not any("-" in day for day in days):
            self._orders = [order for order in self._orders if order != "year"]  # It is rare without dashes.
        return _readings(self._orders, days)[0], _is_open(self._orders, days)


def _readings(orders: Sequence[str], days: Sequence[str]) -> Floats:
    return np.array([[_midnight(day, order) for day in days] for order in orders])


def _is_open(orders: Sequence[str], days: Sequence[str]) -> Flags:
    readings = np.nan_to_num(_readings(orders, days), nan=-1)
    return (readings != readings[0]).any(axis=0)


def _likeliest(orders: list[str], days: Sequence[str]) -> list[str]:
    """The orders that make the most days valid. Taking days for years spreads a log over decades, which tells too."""
    days = [day for day in days if re.match(r"\d\d?\W+\d", day)]
    readings = dict(zip(orders, _readings(orders, days), strict=True))
    valid = {order: values[~np.isnan(values)] for order, values in readings.items()}
    most = max(map(len, valid.values()))
    if most == 0:
        return orders
    spans = {order: np.ptp(values) for order, values in valid.items() if len(values) == most}
    others = [order for order in spans if order != "year"]
    if others and "year" in spans:
        shortest = min(spans[order] for order in others)
        if max(shortest, spans["year"]) > 2 * min(shortest, spans["year"]):
            return others if shortest < spans["year"] else ["year"]
    return list(spans)


@lru_cache(maxsize=2**16)
def _midnight(day: str, first: str) -> float:
    words = " ".join(re.findall(r"\d+|(?<![a-z])[a-z]{3}", day))
    first = "day" if first == "month" and "." in day else first  # Nobody writes 12.31.2024.
    for pattern in _PLAIN_PATTERNS + _PATTERNS_BY_FIRST[first]:
        with suppress(ValueError):
            return datetime.strptime(words, pattern).replace(tzinfo=UTC).timestamp()
    return np.nan


@lru_cache(maxsize=2**10)
def _offset_of(abbreviation: str, year: int, timezone: str | None) -> float:
    """Seconds ahead of UTC: in the given zone if that uses the name, or else wherever it is used, if all agree."""
    offsets = _abbreviations(year, timezone).get(abbreviation) or _abbreviations(year, None).get(abbreviation, set())
    return min(offsets) if len(offsets) == 1 else np.nan


@lru_cache(maxsize=2**8)
def _abbreviations(year: int, timezone: str | None) -> dict[str | None, set[float]]:
    offsets: dict[str | None, set[float]] = {}
    for place in map(zone, [timezone] if timezone else available_timezones()):
        for month in (1, 7, 12):
            local = datetime(year, month, 15, tzinfo=place)
            offsets.setdefault(local.tzname(), set()).add(local.replace(tzinfo=UTC).timestamp() - local.timestamp())
    return offsets


def on_local_clock(shown: Floats, timezone: str | None) -> tuple[Floats, Floats, Flags]:
    """The first and the last moment at which the clock showed each time, and whether it skipped that time."""

    def localized(times: Floats, ambiguous: Any) -> Floats:
        moments = pd.DatetimeIndex(times.astype("M8[s]")).tz_localize(zone(timezone), ambiguous, nonexistent="NaT")
        return np.where(moments.isna(), np.nan, moments.asi8)

    first = localized(shown, "NaT")
    last, is_skipped = first.copy(), np.zeros(len(shown), bool)
    if len(rows := np.flatnonzero(np.isnan(first))):
        both = np.sort([localized(shown[rows], np.full(len(rows), is_summer)) for is_summer in (True, False)], axis=0)
        is_skipped[rows] = np.isnan(both[0])
        as_the_day_before = localized(shown[rows] - DAY, "NaT") + DAY
        first[rows], last[rows] = np.where(is_skipped[rows], as_the_day_before, both)
    return first, last, is_skipped
