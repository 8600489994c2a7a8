"""A log's time columns as Unix times, with clock changes undone."""

import re
from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.errors import InputError
from casestudies.logs.dates import Dates, on_local_clock
from casestudies.logs.runs import FIRST_DATED_SECOND, LAST_SECOND, Reading
from casestudies.logs.text import quoted
from casestudies.logs.values import (
    NUMBER,
    UNREADABLE,
    UNSET,
    Cells,
    Flags,
    Floats,
    distinct,
    epoch_seconds,
    equals,
    flags,
    matches,
    numbers,
    ticks_per_second,
)

_RELATIVE = r"(?i)^(?:(?:ystday|tomorr|mon|tue|wed|thu|fri|sat|sun|\d\d? [a-z]{3}) \d\d:\d\d|\d\d:\d\d:\d\d)$"
_SPREADSHEET_DAY_OF_1970 = 25569


class Clock:
    """Reads the time columns of one file, and remembers what their spelling has shown so far."""

    def __init__(self, reading: Reading, first: str | None = None) -> None:
        self.unit_seconds = 1.0  # Of times that are numbers.
        self._reading, self._dates = reading, Dates(reading.file, reading.options.timezone, first)
        self._in_spreadsheet_days: bool | None = None

    def moments(self, cells: Cells, lines: np.ndarray, runtime: Callable[[], Floats]) -> dict[str, Floats]:
        """Unix times for `submit` and whichever of `eligible`, `start` and `end` the cells have.

        The stated runtimes are asked for only where the clocks went back.
        """
        names = filter(cells.__contains__, ["submit", "eligible", "start", "end"])
        parsed = {name: self._parse(cells[name], lines) for name in names}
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

    def _parse(self, text: pa.Array, lines: np.ndarray) -> tuple[Floats, Flags]:
        """Seconds since 1970, and whether they are on a local clock."""
        values, is_local = np.full(len(text), np.nan), np.zeros(len(text), bool)
        rest = ~equals(text, "", "Unknown", "None")
        given = text.filter(rest)
        is_digits = bool(flags(pc.ascii_is_decimal(given)).all())
        if self._reading.options.date_format not in (None, "%s"):
            values[rest], is_local[rest] = (
                self._by_format(given),
                "%z" not in str(self._reading.options.date_format).lower(),
            )
            if rest.any() and not np.isinf(values[rest]).all():
                return values, is_local
        if not is_digits and (np.asarray(pc.binary_length(given)) == len("2024-01-15T10:00:00")).all():
            try:
                values[rest] = given.cast(pa.timestamp("s")).cast(pa.int64())
                return values, rest
            except pa.ArrowInvalid:
                pass
        is_number = (
            rest
            if is_digits
            else rest & matches(text, f"^(?:{NUMBER}|[0-9]+,[0-9]+|[0-9]+(?:[,. \u00a0][0-9]{{3}})+)$")
        )
        values[is_number], is_local[is_number] = self._counted(text.filter(is_number), is_digits)
        if (is_spelled := rest & ~is_number).any():
            spellings, position = distinct(text.filter(is_spelled))
            line_of = lines[is_spelled][np.unique(position, return_index=True)[1]]
            spelled, is_spelled_local = self._spelled(spellings, line_of)
            values[is_spelled], is_local[is_spelled] = spelled[position], is_spelled_local[position]
        return values, is_local

    def _by_format(self, text: pa.Array) -> Floats:
        try:
            pattern = self._reading.options.date_format
            parsed = pd.to_datetime(text.to_pandas(), format=pattern, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise InputError(f"date_format is not a strftime pattern: {error}") from error
        return np.where(parsed.isna(), UNREADABLE, parsed.dt.as_unit("s").array.asi8)

    def _counted(self, text: pa.Array, is_digits: bool) -> tuple[Floats, bool]:
        values = numbers(text)
        if not is_digits and len(text) > 1 and matches(text, r"^\d[.,]\d{1,5}E\+(?:09|1\d)$").all():
            raise InputError(
                f"{self._reading.file.name} has times such as {text[0]}: a spreadsheet has rounded them by hours. "
                "Use the original export, or give the time columns a number format without decimals before saving"
            )
        if self._in_spreadsheet_days is None and len(values):
            self._in_spreadsheet_days = bool(np.mean((values > 30_000) & (values < 70_000) & (values % 1 > 0)) > 0.5)
        if self._in_spreadsheet_days:
            self._reading.note("Times were read as a spreadsheet's day numbers, on which 45292 is 1 January 2024.")
            return np.round((values - _SPREADSHEET_DAY_OF_1970) * DAY), True
        if len(values) and np.isfinite(values[0]) and values[0] > 0:
            self.unit_seconds = 1 / float(ticks_per_second(values[0]))
        return epoch_seconds(np.where(np.isin(values, UNSET), np.nan, values)), False

    def _spelled(self, text: pa.Array, lines: np.ndarray) -> tuple[Floats, Flags]:
        def refuse(rows: Flags, problem: str) -> None:
            if rows.any():
                row = int(rows.argmax())
                raise InputError(f"line {lines[row]} of {self._reading.file.name} has {quoted(text[row])}, {problem}")

        if (is_relative := matches(text, _RELATIVE)).mean() > 0.5:
            advice = "Export full dates; for sacct, set SLURM_TIME_FORMAT=%s instead of relative"
            refuse(is_relative, f"a time without a full date. {advice}")
        dates = self._dates.read(text)
        refuse(
            dates.has_open_order,
            "and no date in the file shows whether the day, the month or the year comes first. Say which in a site "
            'file, such as date_format = "%d/%m/%Y %H:%M:%S", or export dates as 2024-01-31',
        )
        if dates.has_open_zone.mean() > 0.1:
            refuse(dates.has_open_zone, "whose zone has no single meaning. Give the log's --timezone")
        if (is_read := np.isfinite(dates.seconds)).any() and not dates.has_seconds[is_read].any():
            self._reading.note("The log's times have no seconds, as when a spreadsheet saves them, so waits are rough.")
        return dates.seconds, dates.is_local

    def _localize(self, values: Floats, is_local: Flags) -> tuple[Floats, Floats]:
        """The first and the last moment at which the clock showed each time."""
        timezone = self._reading.options.timezone
        if not is_local.any():
            return values, values
        self._reading.has_local_times = True
        if timezone is None:
            self._reading.note(
                "The log's times name no time zone, and were read as UTC. If they are local, give the time zone, or "
                "durations across a clock change are an hour off."
            )
            return values, values
        early, late = values.copy(), values.copy()
        early[is_local], late[is_local], is_skipped = on_local_clock(values[is_local], timezone)
        self._reading.count("{:,} times fall in the hour that the clocks skipped; check the time zone.", is_skipped)
        return early, late

    def _settle(
        self, early: dict[str, Floats], late: Mapping[str, Floats], runtime: Callable[[], Floats]
    ) -> dict[str, Floats]:
        """In the hour that repeats, take the reading that keeps a job's times in order, fits its runtime, and is
        shortest."""
        rows = np.flatnonzero(np.any([late[name] > early[name] for name in early], axis=0))
        if len(rows) == 0:
            return early
        self._reading.count(
            "{:,} records have a time in the hour that the clocks repeated; the order of their times and their runtime "
            "decided which was meant, or else the shorter wait.",
            len(rows),
        )
        names = list(early)
        sides: list[Callable[[str], Floats]] = [early.__getitem__, late.__getitem__]
        choices = np.array(
            [[side(n)[rows] for side, n in zip(pick, names, strict=True)] for pick in product(sides, repeat=len(names))]
        )
        known = np.where(np.isfinite(choices), choices, np.nan)
        reached = np.fmax.accumulate(known, axis=1)
        cost = np.nansum(reached - known, axis=1) * 1e6 + np.nan_to_num(reached[:, -1] - np.fmin.reduce(known, axis=1))
        if {"start", "end"} <= set(names):
            cost += np.nan_to_num(abs(known[:, -1] - known[:, -2] - runtime()[rows]), posinf=0) * 1e3
        best = choices[cost.argmin(axis=0), :, np.arange(len(rows))]
        for column, name in enumerate(names):
            early[name][rows] = best[:, column]
        return early
