"""A table's durations, where it doesn't state their units: its other columns show them, or contradict them."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.jobs.table import Integers
from casestudies.logs.columns import Column
from casestudies.logs.runs import Reading
from casestudies.logs.text import quoted
from casestudies.logs.values import UNSET, Cells, Flags, Floats, durations, equals, first_known, matches, numbers

_NAMES = {1: "seconds", MINUTE: "minutes", HOUR: "hours", DAY: "days"}
_NAMES_OF_FRACTIONS = {1e-3: "milliseconds", 1e-6: "microseconds", 1e-9: "nanoseconds"}
_GROUPED = r"^([1-9]\d{0,2})[.,](\d{3})$"
_GRACE_SECONDS = 5 * MINUTE  # A scheduler takes a while to kill a job.
_LONGEST_USUAL_SECONDS = 90 * DAY
_USUAL_LIMITS_MINUTES = [hours * 60 for hours in (8, 12, 24, 36, 48, 72, 96, 168, 336)]  # Odd ones, as seconds.
_ADVICE = "A site file's [columns] can give the unit."


class Quantities:
    """Reads the numbers of one table. Its first block of rows settles the units, so that all rows get the same."""

    def __init__(self, reading: Reading, found: Mapping[str, Column], points_may_group: bool, is_sacct: bool) -> None:
        self._reading, self._found = reading, found
        self._points_may_group = points_may_group
        self._marks_group = is_sacct  # It prints no decimals.
        self._inferred: dict[str, float] = {}

    def count(self, cells: Cells, name: str) -> Floats:
        if name not in cells:
            return np.full(len(cells["submit"]), np.nan)
        values = numbers(self._ungrouped(cells[name]), self._points_may_group)
        return np.where(values == -1, np.nan, values)

    def duration(self, cells: Cells, name: str) -> Floats:
        if name not in cells:
            return np.full(len(cells["submit"]), np.nan)
        unit = self._found[name].unit or 1
        values = durations(self._ungrouped(cells[name]), unit, self._points_may_group)
        values[np.isin(values, UNSET * unit)] = np.nan
        if self._inferred.get(name, 1) != 1:
            values[_lacks_unit(cells[name])] *= self._inferred[name]
        return values

    def size(self, cells: Cells, name: str) -> pa.Array:
        """The text of an amount that may have a unit. It is empty where its point or comma could mean either."""
        text = self._ungrouped(cells[name])
        if self._points_may_group and (is_open := matches(text, _GROUPED)).any():
            self._reading.count(
                f"{{:,}} values of {self._name(name)} may have a thousands separator, and aren't read.", is_open
            )
            return pc.if_else(is_open, "", text)
        return text

    def _ungrouped(self, text: pa.Array) -> pa.Array:
        characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
        if self._marks_group and ((characters == ord(".")) | (characters == ord(","))).any():
            return pc.replace_substring_regex(text, _GROUPED, r"\1\2")
        return text

    def settle(self, cells: Cells, moments: Mapping[str, Floats], clock_unit: float) -> None:
        """Find the units from the times, from the times' own unit, and from each other."""
        if self._inferred:
            return
        self._inferred = {"runtime": 1}
        unknown = np.full(len(cells["submit"]), np.nan)
        submit, start, end = (moments.get(name, unknown) for name in ("submit", "start", "end"))
        if "runtime" in cells:
            self._settle_separators(cells["runtime"], end - start)
        wait = unknown if "start" in cells else self.duration(cells, "wait")
        if np.isfinite(end - submit - wait - self.duration(cells, "runtime")).sum() >= 2:
            self._settle_by_turnaround(cells, end - submit)
        else:
            self._settle_runtime(cells, end - start, clock_unit)
            if "start" not in cells:
                self._settle_wait(cells, clock_unit)
        self._settle_limit(cells, first_known(self.duration(cells, "runtime"), end - start), clock_unit)

    def _settle_by_turnaround(self, cells: Cells, turnaround: Floats) -> None:
        """Without a start, the wait and the runtime must add up to end minus submit."""
        wait, runtime = (self._in_each_unit(cells, name) for name in ("wait", "runtime"))
        errors = {(a, b): np.nanmedian(abs(wait[a] + runtime[b] - turnaround)) for a, b in product(wait, runtime)}
        best = min(errors, key=errors.__getitem__)
        if _is_clear(errors[best], errors[1, 1], 2 * max(best)):
            for name, unit in zip(("wait", "runtime"), best, strict=True):
                self._infer(name, unit, "wait and runtime then add up to end minus submit")

    def _in_each_unit(self, cells: Cells, name: str) -> dict[float, Floats]:
        values, is_open = self.duration(cells, name), np.isfinite(self._unitless(cells, name))
        return {unit: np.where(is_open, values * unit, values) for unit in _NAMES | _NAMES_OF_FRACTIONS}

    def _settle_runtime(self, cells: Cells, span: Floats, clock_unit: float) -> None:
        runtime = self._unitless(cells, "runtime")
        known = runtime[np.isfinite(runtime)]
        if np.isfinite(span + runtime).sum() >= 2:
            self._infer("runtime", _unit_that_gives(span, runtime), "that gives end minus start")
        elif (unit := _unit_of_whole_seconds(runtime, clock_unit)) != 1:
            self._infer("runtime", unit, "all its values are whole seconds in that unit")
        elif len(known) >= 10 and np.quantile(known, 0.9) > _LONGEST_USUAL_SECONDS:
            if np.median(known) > DAY:
                self._infer("runtime", min(clock_unit, 1e-3), "many jobs would otherwise have run for months")
            else:
                self._doubt("runtime", "many jobs then ran for months, so it may be milliseconds")
        elif clock_unit != 1 and len(known):
            unit_name = _NAMES_OF_FRACTIONS[clock_unit]
            self._reading.note(f"Times are in {unit_name}, but {self._name('runtime')} was read as seconds. {_ADVICE}")

    def _settle_wait(self, cells: Cells, clock_unit: float) -> None:
        wait = self._unitless(cells, "wait")
        if (unit := self._inferred["runtime"]) != 1 and np.isfinite(wait).any():
            self._infer("wait", unit, "the table's other times are")
        else:
            self._infer(
                "wait", _unit_of_whole_seconds(wait, clock_unit), "all its values are whole seconds in that unit"
            )

    def _settle_limit(self, cells: Cells, runtime: Floats, clock_unit: float) -> None:
        limit, runtime_unit = self._unitless(cells, "requested_time"), self._inferred["runtime"]
        is_known = np.isfinite(limit + runtime)
        if not is_known.any():
            return
        limit, runtime = limit[is_known], runtime[is_known]
        unit = _unit_of_limits(limit, runtime, runtime_unit, clock_unit) if len(limit) >= 2 else 1
        self._infer("requested_time", unit, "only then do the limits fit the runtimes")
        if unit == 1 and _look_like_minutes(limit):
            self._doubt(
                "requested_time", "limits such as 1440 suggest minutes, for the runtimes too if no end is given"
            )

    def _settle_separators(self, text: pa.Array, span: Floats) -> None:
        is_grouped = matches(text, _GROUPED)
        if self._marks_group or not is_grouped.any():
            return
        thousands = numbers(pc.replace_substring_regex(text.filter(is_grouped), _GROUPED, r"\1\2"))
        if np.mean(abs(thousands - span[is_grouped]) <= MINUTE) > 0.5:
            self._marks_group = True
        elif np.isnan(span).all() and len(text) >= 10 and matches(text, r"^\d{0,3}$|^[1-9]\d{0,2}\.\d{3}$").all():
            self._reading.note(
                f"The points in {self._name('runtime')} may be thousands separators. If they are, remove them."
            )

    def _unitless(self, cells: Cells, name: str) -> Floats:
        """The positive values whose unit neither the header, nor the user, nor their own spelling gives."""
        values = self.duration(cells, name)
        if name not in cells or self._found[name].unit:
            return np.full(len(values), np.nan)
        return np.where(_lacks_unit(cells[name]) & (values > 0) & np.isfinite(values), values, np.nan)

    def _infer(self, name: str, unit: float, reason: str) -> None:
        self._inferred[name] = unit
        if unit != 1:
            unit_name = (_NAMES | _NAMES_OF_FRACTIONS)[unit]
            self._reading.note(f"The column {self._name(name)} was read as {unit_name}, since {reason}. {_ADVICE}")

    def _doubt(self, name: str, reason: str) -> None:
        self._reading.note(f"The column {self._name(name)} was read as seconds, but {reason}. {_ADVICE}")

    def _name(self, name: str) -> str:
        return quoted(self._found[name].name)

    def runtime(self, cells: Cells, span: Floats, lines: Integers) -> Floats:
        """The stated runtime, unless end minus start is more exact or shows it to be wrong."""
        stated = self.duration(cells, "runtime")
        if "runtime" not in cells or "end" not in cells:
            return first_known(stated, span)
        unit = self._found["runtime"].unit or self._inferred["runtime"]
        difference = abs(span - stated)
        is_rounded = (difference <= unit) & (unit >= MINUTE)
        is_off = np.isfinite(difference) & (difference > MINUTE) & ~is_rounded
        is_shifted = is_off & (difference == HOUR) & self._reading.has_local_times
        # Suspension only shortens a runtime, and a spreadsheet turns 1.200 into 1.2.
        is_wrong = is_off & ~is_shifted & (span > 0) & ((stated > 2 * span) | (abs(1000 * stated - span) < 1))
        subject = f"{{:,}} runtimes in {self._name('runtime')}"
        findings = {
            f"{subject} differ by exactly an hour from end minus start, so the time zone is probably not the one "
            "that the log was written in.": is_shifted,
            f"{subject} can't be right, and end minus start counts instead.": is_wrong,
            f"{subject} differ from end minus start, as a suspended job's does. The stated runtime counts.": (
                is_off & ~is_shifted & ~is_wrong
            ),
        }
        for note, applies in findings.items():
            self._reading.count(note, applies, lines)
        is_usable = (np.isfinite(span) | equals(cells["end"], "")) & ~is_wrong & ~is_rounded
        return np.where(is_usable, first_known(stated, span), span)


def _lacks_unit(text: pa.Array) -> Flags:
    """A plain number does, and so does 06:15, which a spreadsheet means as hours and minutes."""
    return ~matches(text, r":.*:|\d-|[dD]")


def _unit_that_gives(span: Floats, runtime: Floats) -> float:
    errors = {unit: np.nanmedian(abs(runtime * unit - span)) for unit in _NAMES | _NAMES_OF_FRACTIONS}
    best = min(errors, key=errors.__getitem__)
    return best if _is_clear(errors[best], errors[1], best) else 1


def _is_clear(error: float, error_as_seconds: float, rounding_seconds: float) -> bool:
    return bool(error <= np.clip(rounding_seconds, MINUTE, DAY / 10) and error_as_seconds > 2 * error + 1)


def _unit_of_whole_seconds(values: Floats, clock_unit: float) -> float:
    """Real durations in seconds are not all multiples of 1,000. Invented ones may be, but are short."""
    values = np.unique(values[np.isfinite(values)])
    is_long = len(values) >= 5 and np.median(values) > 2 * DAY
    for unit in sorted(_NAMES_OF_FRACTIONS):
        if len(values) and (values % round(1 / unit) == 0).all() and (is_long or unit == clock_unit):
            return unit
    return 1


def _look_like_minutes(limit: Floats) -> bool:
    return bool(np.isin(limit, _USUAL_LIMITS_MINUTES).mean() >= 0.1 and limit.max() * MINUTE <= 366 * DAY)


def _unit_of_limits(limit: Floats, runtime: Floats, runtime_unit: float, clock_unit: float) -> float:
    """Few jobs outrun their limits, and people choose round ones."""

    def share_over(unit: float) -> float:
        return float(np.mean(runtime > 1.1 * limit * unit + _GRACE_SECONDS))

    def killed(unit: float) -> int:
        return int(np.sum((runtime >= 0.99 * limit * unit) & (runtime <= limit * unit + min(_GRACE_SECONDS, 2 * unit))))

    is_far_too_long = np.median(limit) > 30 * DAY
    for unit in _NAMES_OF_FRACTIONS:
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
