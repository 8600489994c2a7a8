"""What every reader reports to: the counting rules, and an account of each record that is left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from casestudies.errors import InputError
from casestudies.jobs.schema import MAX_CORES, SCHEMA, Kind
from casestudies.jobs.table import Integers
from casestudies.logs.store import Store
from casestudies.logs.text import LogFile, quoted
from casestudies.logs.values import Cells, Flags, Floats

FIRST_DATED_SECOND = 10**8  # In 1973. Smaller times count from a log's start, or are faults.
LAST_SECOND = 7_258_118_400  # The year 2200.
UNREADABLE_LINE = "unreadable line"
NEVER_STARTED = "never started"
STILL_RUNNING = "still running"
OTHER_EVENT = "event other than the end of a run"
SUSPENDED = "{:,} jobs were suspended. The time that they ran counts as their runtime."
TASKS_PER_JOB = 2**24
_MOST_COLUMNS = 1000
_SHOWN_LINES = 20
_SOURCES = {"start": ["start", "wait"], "runtime": ["runtime", "end"], "cores": ["cores", "requested_cores"]}
_LIMITS = {
    name: LAST_SECOND if column.kind in (Kind.MOMENT, Kind.DURATION) else column.most for name, column in SCHEMA.items()
}
_NEVER_ZERO = ["requested_time", "nodes", "memory_mb"]  # There, 0 means not set.


class NotALog(InputError):
    """The file is in no known format. Among a folder's files, that is only worth a note."""


class EmptyFile(NotALog):
    """Among any several files, this is only worth a note."""


@dataclass(frozen=True)
class Options:
    """What the user says about how the log is written. `columns` has a name or position, and any unit."""

    timezone: str | None = None
    date_format: str | None = None
    columns: Mapping[str, tuple[str | int, float | None]] = field(default_factory=dict)


@dataclass
class _Faults:
    count: int = 0
    lines: list[int] = field(default_factory=list)
    example: str = ""

    def add(self, lines: Integers) -> None:
        self.count += len(lines)
        self.lines = sorted([*self.lines, *np.sort(lines)[:_SHOWN_LINES].tolist()])[:_SHOWN_LINES]


class Reading:
    """The reading of one file into a store."""

    def __init__(self, file: LogFile, options: Options, store: Store, previous: "Reading | None" = None) -> None:
        self.file, self.options, self.store = file, options, store
        self.carried: dict[str, Any] = previous.carried if previous else {}  # What a reader keeps for the next file.
        self.running: Store = previous.running if previous else Store()  # Those with a start and no end.
        self.format = ""
        self.advice = ""  # What to export instead, if this file won't do.
        self.place = "line"
        self.title_lines: list[int] = []
        self.has_local_times = False
        self.ids_are_unique = True
        self.is_in_replay_order = False
        self.machine: dict[str, Any] = {}  # What the file says of `cores` and `timezone`.
        self.columns: dict[str, bool] = {}  # Whether each of the log's own is used.
        self.skipped: Counter[str] = Counter()
        self.counts: Counter[str] = Counter()
        self.first_lines: dict[str, int] = {}  # Of what is counted.
        self.notes: dict[str, None] = {}
        self.first_row = len(store)
        self._stored_lines: list[range | np.ndarray] = []
        self._left_out: dict[str, _Faults] = defaultdict(_Faults)
        self._blanked: dict[str, _Faults] = defaultdict(_Faults)

    def note(self, text: str) -> None:
        self.notes[text] = None

    def count(self, note: str, amount: Any, lines: Integers | None = None) -> None:
        """Add to the number that the note will show for {:,}, summed over all files. At zero there is no note.

        With `lines`, the amount has a flag for each, and the note names the first.
        """
        if total := int(np.sum(amount)):
            self.counts[note] += total
            if lines is not None:
                self.first_lines.setdefault(note, int(lines[np.argmax(amount)]))

    def saw_columns(self, names: Iterable[str], used: Iterable[str]) -> None:
        used = {name.lower() for name in used}
        for name in names:
            if name.lower() in used:
                self.columns[name] = True
            elif len(self.columns) < _MOST_COLUMNS:
                self.columns.setdefault(name, False)

    def keep(self, lines: Integers, columns: Mapping[str, Integers | pa.Array]) -> None:
        """Store runs, and remember their lines."""
        is_unbroken = len(lines) and (np.diff(lines) == 1).all()
        self._stored_lines.append(range(lines[0], lines[-1] + 1) if is_unbroken else lines.astype(np.uint32))
        self.store.append(columns)
        self.require_mostly_readable(so_far=True)

    def line_of(self, row: int) -> int:
        """The line that a row of the store came from."""
        firsts = self.first_row + np.cumsum([0, *map(len, self._stored_lines)])
        block = int(np.searchsorted(firsts, row, "right")) - 1
        return int(self._stored_lines[block][row - firsts[block]])

    def rejected_lines(self) -> list[int]:
        """The first few."""
        return sorted(line for faults in self._left_out.values() for line in faults.lines)

    def skip(self, reason: str, amount: Any) -> None:
        if total := int(np.sum(amount)):
            self.skipped[reason] += total

    def reject(self, lines: Any, reason: str = UNREADABLE_LINE, example: str = "") -> None:
        """Leave out faulty records, and keep their line numbers."""
        if len(lines) and len(lines := np.setdiff1d(lines, self.title_lines)):
            self.skip(reason, len(lines))
            self._left_out[reason].add(lines)
            self._left_out[reason].example = self._left_out[reason].example or example

    def add(
        self,
        lines: Integers,
        columns: Mapping[str, Any],
        rules: Mapping[str, Flags],
        cells: Cells,
        among: Flags | None = None,
    ) -> None:
        """Count each record under the first rule that applies, the format's own first, and store the others.

        `columns` has `job_id`, `submit`, `start` (None in a log without waits), `runtime` and `cores`, and any optional
        ones. `cells` has the text behind them, for messages. Records not `among` these are already accounted for.
        """
        columns, keep = dict(columns), np.ones(len(lines), bool) if among is None else among.copy()
        submit, start, runtime, cores = (columns.pop(name) for name in ("submit", "start", "runtime", "cores"))
        wait = np.full(len(lines), np.nan) if start is None else start - submit
        start = submit if start is None else start

        def taken(applies: Flags) -> Flags:
            rows = keep & applies
            keep[rows] = False
            return rows

        is_running = np.zeros(len(lines), bool)
        for reason, applies in rules.items():
            self.skip(reason, rows := taken(applies))
            is_running |= rows & (reason == STILL_RUNNING)
        unreadable = {
            "submit": submit > LAST_SECOND,
            "start": start > LAST_SECOND,
            "runtime": abs(runtime) > LAST_SECOND,
            "cores": (cores > MAX_CORES) | (cores != np.floor(cores)) & ~np.isnan(cores),
        }
        for name, applies in unreadable.items():
            rows = taken(applies)
            self.reject(lines[rows], example=self._example(name, cells, rows, lines))
        self.reject(lines[taken(np.isnan(submit))], "no submit time")
        self.skip(NEVER_STARTED, taken(np.isnan(start) | (cores == 0) & ~(runtime > 0)))
        self.skip(STILL_RUNNING, rows := taken(np.isnan(runtime)))
        is_running = (is_running | rows) & ~np.any(list(unreadable.values()), axis=0) & (cores > 0) & (wait >= 0)
        self.reject(lines[taken(runtime < 0)], "ends before it starts")
        self.reject(lines[taken(~(cores > 0))], "no core count")

        is_early = keep & (wait < 0)
        kept = {"submit": np.where(is_early, start, submit), "wait": wait, "runtime": runtime, "cores": cores}
        kept["early_by"] = np.where(is_early, -wait, np.nan)
        if "eligible" in columns:
            eligible = columns["eligible"]
            columns["eligible"] = np.where(np.isinf(eligible), eligible, np.clip(eligible, kept["submit"], start))
        for name, values in columns.items():
            if isinstance(values, np.ndarray):
                is_too_large = values > _LIMITS.get(name, 2.0**62)
                if (is_bad := keep & is_too_large).any() and name in cells:
                    self._blanked[name].add(lines[is_bad])
                    self._blanked[name].example = self._blanked[name].example or self._example(
                        name, cells, is_bad, lines
                    )
                values = np.where(is_too_large | (values == 0) & (name in _NEVER_ZERO), np.nan, values)
            kept[name] = values
        self.keep(lines[keep], {name: _kept(values, keep) for name, values in kept.items()})
        if is_running.any():
            self.running.append({name: _kept(values, is_running) for name, values in kept.items()})

    def _example(self, name: str, cells: Cells, rows: Flags, lines: Integers) -> str:
        sources = [source for source in _SOURCES.get(name, [name]) if source in cells]
        if not sources or not rows.any():
            return ""
        row = int(rows.argmax())
        shown = " and ".join(f"{source} is {quoted(cells[source][row])}" for source in sources)
        return f"On {self.place} {lines[row]}, {shown}."

    def require_mostly_readable(self, so_far: bool = False) -> None:
        """Before the file's end, only overwhelming evidence stops the reading."""
        bad = sum(faults.count for faults in self._left_out.values())
        total = len(self.store) - self.first_row + self.skipped.total()
        if bad > (max(100_000, 0.9 * total) if so_far else total / 2):
            reason, faults = max(self._left_out.items(), key=lambda item: item[1].count)
            cause = f"mostly: {reason}, from {self.place} {faults.lines[0]} on"
            raise InputError(
                " ".join(
                    f"{self.file.name} looks like {self.format}, but {bad:,} of {total:,} records can't be used "
                    f"({cause}). {faults.example} {self.advice}".split()
                )
            )

    def finish(self) -> None:
        self.require_mostly_readable()
        subjects = {f"Left out ({reason})": faults for reason, faults in self._left_out.items()}
        subjects |= {f"Kept without {name}, which can't be read": faults for name, faults in self._blanked.items()}
        notes = []
        for subject, faults in subjects.items():
            more = f" and {faults.count - _SHOWN_LINES:,} more" if faults.count > _SHOWN_LINES else ""
            listed = f"{self.place} {', '.join(map(str, faults.lines))}{more}"
            notes.append(f"{subject}: {listed} of {quoted(self.file.name)}. {faults.example}".strip())
        if re.search(rb"(?<!-)\d[.,:]?$|\d\d[.,:]?$", self.file.unended_line[-3:]):  # Not SWF's usual -1.
            notes.append(
                f"The last line of {quoted(self.file.name)} stops in a number, without a line end. "
                "If the file is truncated, that number may be cut short."
            )
        self.notes = dict.fromkeys(notes) | self.notes


def readings_of(rows: Integers, readings: Sequence[Reading]) -> Integers:
    """The position of the reading that each row of the store came from."""
    return np.searchsorted([reading.first_row for reading in readings], rows, "right") - 1


def rank(job_number: Floats, task_number: Floats) -> Floats:
    """A run's place among those submitted in the same second."""
    return job_number * TASKS_PER_JOB + np.nan_to_num(task_number, posinf=0)


def _kept(values: Floats | pa.Array, keep: Flags) -> Integers | pa.Array:
    if isinstance(values, pa.Array):
        return values.filter(keep)
    values = values[keep]
    return np.where(values >= 0, np.rint(values), -1).astype(np.int64)
