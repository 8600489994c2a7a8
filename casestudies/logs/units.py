"""A table's numbers. Where it states no unit, its other columns must prove one, or the user is asked."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.base.notes import words
from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.logs.columns import BARE_WALLTIME, Column, plain_name
from casestudies.logs.runs import Reading
from casestudies.logs.text import quoted
from casestudies.logs.values import UNSET, Cells, Flags, Floats, durations, equals, first_known, matches, numbers

_FRACTIONS = {1e-3: "milliseconds", 1e-6: "microseconds", 1e-9: "nanoseconds"}
_UNITS = {1: "seconds", MINUTE: "minutes", HOUR: "hours", DAY: "days"} | _FRACTIONS
_GROUPED = r"^([1-9]\d{0,2})[.,](\d{3})$"
_GRACE_SECONDS = 5 * MINUTE  # A scheduler takes a while to kill a job.
_USUAL_LIMITS_MINUTES = [hours * 60 for hours in (8, 12, 24, 36, 48, 72, 96, 168, 336)]  # Odd ones, as seconds.


class Quantities:
    """Reads the numbers of one table. Its first block of rows settles the units, so that all rows get the same."""

    def __init__(self, reading: Reading, found: Mapping[str, Column], points_may_group: bool, is_sacct: bool) -> None:
        self._reading, self._found = reading, found
        self._points_may_group = points_may_group
        self._marks_group = is_sacct  # It prints no decimals.
        self._proved: dict[str, float] = {}
        self._limit_is_runtime = False

    def text(self, cells: Cells, name: str) -> pa.Array:
        """A column's text, without the point or comma of `1.234` if that is known to mark thousands."""
        text = cells[name] if name in cells else pa.repeat("", len(cells["submit"]))
        characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
        if not ((characters == ord(".")) | (characters == ord(","))).any():
            return text
        if self._marks_group:
            return pc.replace_substring_regex(text, _GROUPED, r"\1\2")
        if self._points_may_group and (is_open := matches(text, _GROUPED)).any():
            raise InputError(
                f"the column {quoted(self._found[name].name)} of {self._reading.file.name} has "
                f"{quoted(text.filter(is_open)[0])}, with either a thousands separator or three decimals. "
                "Save the table without thousands separators, and with commas or tabs between its columns"
            )
        return text

    def count(self, cells: Cells, name: str) -> Floats:
        values = numbers(self.text(cells, name))
        return np.where(values == -1, np.nan, values)

    def duration(self, cells: Cells, name: str) -> Floats:
        if name not in cells:
            return np.full(len(cells["submit"]), np.nan)
        unit = self._found[name].unit or 1
        values = durations(self.text(cells, name), unit)
        values[np.isin(values, UNSET * unit)] = np.nan
        if name in self._proved and self._proved[name] != 1:
            values[_lacks_unit(cells[name])] *= self._proved[name]
        return values

    def limit(self, cells: Cells) -> Floats:
        return self.duration(cells, "requested_time") * (np.nan if self._limit_is_runtime else 1)

    def settle(self, cells: Cells, moments: Mapping[str, Floats], clock_unit: float) -> None:
        """Find the units from the times, from the times' own unit, and from each other."""
        if self._proved:
            return
        self._proved = {"runtime": 1}
        unknown = np.full(len(cells["submit"]), np.nan)
        submit, start, end = (moments.get(name, unknown) for name in ("submit", "start", "end"))
        if "runtime" in cells and (is_grouped := matches(cells["runtime"], _GROUPED)).any():
            thousands = numbers(pc.replace_substring_regex(cells["runtime"].filter(is_grouped), _GROUPED, r"\1\2"))
            self._marks_group |= bool(np.mean(abs(thousands - (end - start)[is_grouped]) <= MINUTE) > 0.5)
        names = ["runtime"] if "start" in cells else ["wait", "runtime"]
        span = end - (start if "start" in cells else submit)
        if np.isfinite(span + sum(self.duration(cells, name) for name in names)).sum() >= 2:
            self._settle_by_span(cells, names, span)
        else:
            for name in reversed(names):
                self._settle_alone(cells, name, clock_unit)
        self._settle_limit(cells, first_known(self.duration(cells, "runtime"), end - start), clock_unit)

    def _settle_by_span(self, cells: Cells, names: list[str], span: Floats) -> None:
        """The runtime must give end minus start. Without a start, it and the wait must give end minus submit."""
        unitless = {name: np.nan_to_num(self._unitless(cells, name)) for name in names}
        columns = [(self.duration(cells, name) - bare, bare) for name, bare in unitless.items()]
        errors = {}
        for units in product(_UNITS, repeat=len(names)):
            total = sum(stated + bare * unit for unit, (stated, bare) in zip(units, columns, strict=True))
            errors[units] = np.nanmedian(abs(total - span))
        best, as_seconds = min(errors, key=errors.__getitem__), next(iter(errors))
        if errors[best] <= np.clip(sum(best), MINUTE, DAY / 10) and errors[as_seconds] > 2 * errors[best] + 1:
            for name, unit in zip(names, best, strict=True):
                self._prove(name, unit, "only then does it fit the submit, start and end times")

    def _settle_alone(self, cells: Cells, name: str, clock_unit: float) -> None:
        """Real durations in seconds are not all multiples of 1,000. Invented ones may be, but are short."""
        values = self._unitless(cells, name)
        if len(values := values[np.isfinite(values)]) == 0:
            return
        is_long = len(np.unique(values)) >= 5 and np.median(values) > 2 * DAY
        for unit in sorted(_FRACTIONS):
            if (values % round(1 / unit) == 0).all() and (is_long or unit == clock_unit):
                self._prove(name, unit, "all its values are whole seconds in that unit")
                return
        if clock_unit < 1 or (clock_unit == DAY and (values % 1 > 0).any()):
            raise self._question(name, f"the table's times are in {_UNITS[clock_unit]}")
        if (values % 1 > 0).mean() > 0.25 and np.median(values) < (3 * MINUTE if name == "runtime" else 1):
            raise self._question(name, "as seconds, its values are small and have fractions")
        if len(values) >= 10 and (np.median(values) > 14 * DAY or np.quantile(values, 0.9) > 90 * DAY):
            raise self._question(name, "as seconds, many of its values are weeks or months")
        if len(values) >= 10 and values.max() < 1000 and matches(self.text(cells, name), _GROUPED).any():
            raise self._question(name, "its points may be thousands separators, which you must then remove")

    def _settle_limit(self, cells: Cells, runtime: Floats, clock_unit: float) -> None:
        bare = self._unitless(cells, "requested_time")
        if (is_open := np.isfinite(bare + runtime)).sum() >= 2:
            unit = _unit_of_limits(bare[is_open], runtime[is_open], self._proved["runtime"], clock_unit)
            self._prove("requested_time", unit, "only then do the limits fit the runtimes")
            if unit == 1 and _look_like_minutes(bare[is_open]):
                raise self._question("requested_time", "limits such as 1440 suggest minutes, maybe for runtimes too")
        overrun = runtime / self.duration(cells, "requested_time")
        if len(overrun := overrun[np.isfinite(overrun)]) and "requested_time" not in self._reading.options.columns:
            is_bare = BARE_WALLTIME.match(plain_name(self._found["requested_time"].name))
            self._limit_is_runtime = bool(is_bare and np.quantile(overrun, 0.25) > 0.95)
        if len(overrun) >= 10 and ((overrun > 2).mean() > 1 / 3 or (overrun > 10).mean() > 0.05):
            if is_open.any():
                raise self._question("requested_time", "as seconds, many jobs ran far beyond it")
            self._reading.note("limits_outrun", column=quoted(self._found["requested_time"].name))

    def _unitless(self, cells: Cells, name: str) -> Floats:
        """The positive values whose unit neither the header, nor the user, nor their own spelling gives."""
        values = self.duration(cells, name)
        if name not in cells or self._found[name].unit:
            return np.full(len(values), np.nan)
        return np.where(_lacks_unit(cells[name]) & (values > 0) & np.isfinite(values), values, np.nan)

    def _prove(self, name: str, unit: float, reason: str) -> None:
        self._proved[name] = unit
        if unit != 1:
            column = quoted(self._found[name].name)
            self._reading.note("unit_found", column=column, unit=words(_UNITS[unit]), reason=words(reason))

    def _question(self, name: str, doubt: str) -> InputError:
        column = quoted(self._found[name].name)
        return InputError(
            f"nothing in {self._reading.file.name} shows the unit of the column {column}, and {doubt}. Give it under "
            f'[columns] in a site file, as {name} = {{ name = {column}, unit = "seconds" }}, or with milliseconds, '
            "minutes, hours or days"
        )

    def runtime(self, cells: Cells, span: Floats, lines: Integers) -> Floats:
        """The stated runtime, unless end minus start is more exact or shows it to be wrong."""
        stated = self.duration(cells, "runtime")
        if "runtime" not in cells or "end" not in cells:
            return first_known(stated, span)
        unit, column = self._found["runtime"].unit or self._proved["runtime"], quoted(self._found["runtime"].name)
        difference = abs(span - stated)
        is_rounded = (difference <= unit) & (unit >= MINUTE)
        is_off = np.isfinite(difference) & (difference > MINUTE) & ~is_rounded
        is_shifted = is_off & (difference == HOUR) & self._reading.has_local_times
        # Suspension only shortens a runtime, and a spreadsheet turns 1.200 into 1.2.
        is_wrong = is_off & ~is_shifted & (span > 0) & ((stated > 2 * span) | (abs(1000 * stated - span) < 1))
        self._reading.count("runtime_off_an_hour", is_shifted, lines, column=column)
        self._reading.count("runtime_wrong", is_wrong, lines, column=column)
        self._reading.count("runtime_differs", is_off & ~is_shifted & ~is_wrong, lines, column=column)
        is_usable = (np.isfinite(span) | equals(cells["end"], "")) & ~is_wrong & ~is_rounded
        return np.where(is_usable, first_known(stated, span), span)


def _lacks_unit(text: pa.Array) -> Flags:
    """A plain number does, and so does 06:15, which a spreadsheet means as hours and minutes."""
    return ~matches(text, r":.*:|\d-|[dD]")


def _look_like_minutes(limit: Floats) -> bool:
    return bool(np.isin(limit, _USUAL_LIMITS_MINUTES).mean() >= 0.1 and limit.max() * MINUTE <= 366 * DAY)


def _unit_of_limits(limit: Floats, runtime: Floats, runtime_unit: float, clock_unit: float) -> float:
    """Few jobs outrun their limits, and people choose round ones."""

    def share_over(unit: float) -> float:
        return float(np.mean(runtime > 1.1 * limit * unit + _GRACE_SECONDS))

    def killed(unit: float) -> int:
        return int(np.sum((runtime >= 0.99 * limit * unit) & (runtime <= limit * unit + min(_GRACE_SECONDS, 2 * unit))))

    is_far_too_long = np.median(limit) > 30 * DAY
    for unit in _FRACTIONS:
        # A site's default can be a year, which is no round number of milliseconds.
        is_round = np.mean(limit % round(5 * MINUTE / unit) == 0) >= 0.5
        is_like_runtime = unit == runtime_unit and (limit % round(1 / unit) == 0).all()
        has_evidence = is_like_runtime or (is_round and (unit in (runtime_unit, clock_unit) or is_far_too_long))
        if has_evidence and share_over(unit) < 0.1 and np.median(limit) * unit <= 30 * DAY:
            return unit
    for smaller, unit in [(1, MINUTE), (MINUTE, HOUR), (HOUR, DAY)]:
        # Some sites let a third of the jobs run on. Then only jobs that end at their limits can show its unit.
        are_killed = killed(unit) >= max(1, len(limit) / 200)
        has_evidence = share_over(smaller) >= 0.5 or (share_over(smaller) > 0.05 and are_killed)
        has_evidence |= unit == runtime_unit == MINUTE and _look_like_minutes(limit)
        if has_evidence and share_over(unit) <= 0.01 and np.median(limit) * unit <= 30 * DAY:
            return unit
    return 1
