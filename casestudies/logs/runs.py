"""What every reader reports to: the counting rules, and an account of each record that is left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from casestudies.base.notes import Note, words
from casestudies.errors import InputError
from casestudies.jobs.schema import MAX_CORES, SCHEMA, Kind
from casestudies.jobs.table import Integers
from casestudies.logs.notes import log_note
from casestudies.logs.store import Store
from casestudies.logs.text import LogFile, quoted
from casestudies.logs.values import Cells, Flags, Floats

FIRST_DATED_SECOND = 10**8  # In 1973. Smaller times count from a log's start, or are faults.
LAST_SECOND = 7_258_118_400  # The year 2200.
UNREADABLE_LINE = "unreadable line"
NEVER_STARTED = "never started"
STILL_RUNNING = "still running"
PENDING = "pending"  # A rule whose records count as never started, and are kept beside the jobs.
OTHER_EVENT = "event other than the end of a run"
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
    conventions: Mapping[str, str] = field(default_factory=dict)  # The site file's memory_unit and the like.


class Reading:
    """The reading of one file into a store."""

    def __init__(self, file: LogFile, options: Options, store: Store, previous: "Reading | None" = None) -> None:
        self.file, self.options, self.store = file, options, store
        self.carried: dict[str, Any] = previous.carried if previous else {}  # What a reader keeps for the next file.
        self.running: Store = previous.running if previous else Store()  # Those with a start and no end.
        self.pending = Store()  # Each has the start from which it could have run.
        self.counts: dict[str, dict[str, Any]] = previous.counts if previous else {}  # Each kind of note's fields.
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
        self.notes: dict[str, None] = {}
        self.first_row = len(store)
        self._stored_lines: list[range | np.ndarray] = []
        self._left_out: dict[str, list[Integers]] = defaultdict(list)  # The lines, by reason.
        self._blanked: dict[str, list[Integers]] = defaultdict(list)  # The lines, by column.
        self._examples: dict[str, Note] = defaultdict(lambda: words(""))  # The first of each, after a space.

    def note(self, kind: str, **fields: Any) -> None:
        self.notes[log_note(kind, **fields)] = None

    def count(self, kind: str, amount: Any, lines: Integers | None = None, **fields: Any) -> None:
        """Add to a note's `count`, which is summed over all files. At zero there is no note.

        With `lines`, the amount has a flag for each, and the note names the first.
        """
        if total := int(np.sum(amount)):
            if lines is not None:
                first_line = int(lines[np.argmax(amount)])
                fields |= {"place": words(self.place), "first_line": first_line, "file": quoted(self.file.name)}
            self.counts.setdefault(kind, fields | {"count": 0})["count"] += total

    def convention(self, setting: str, usual: str, matters: Flags, request: str, source: str) -> str:
        """What a `request` means, where a site decides that. Its `source` is the scheduler's own setting."""
        if setting not in self.options.conventions:
            self.count(f"usual_{setting}", matters, request=words(request), usual=words(usual), source=words(source))
        return self.options.conventions.get(setting, usual)

    def places(self, lines: Integers) -> dict[str, Any]:
        """The fields of a note that names lines of this file."""
        more = f" and {len(lines) - _SHOWN_LINES:,} more" if len(lines) > _SHOWN_LINES else ""
        shown = ", ".join(map(str, np.sort(lines)[:_SHOWN_LINES])) + more
        return {"place": words(self.place), "lines": words(shown), "file": quoted(self.file.name)}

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

    def lines_of(self, rows: Integers) -> Integers:
        """The lines that rows of the store came from."""
        return np.concatenate(self._stored_lines)[rows - self.first_row].astype(np.int64)

    def skip(self, reason: str, amount: Any) -> None:
        if total := int(np.sum(amount)):
            self.skipped[reason] += total

    def reject(self, lines: Any, reason: str = UNREADABLE_LINE, example: str = "") -> None:
        """Leave out faulty records, and keep their line numbers. An `example` that is no note quotes nothing."""
        if len(lines) and len(lines := np.setdiff1d(lines, self.title_lines)):
            self.skip(reason, len(lines))
            self._left_out[reason].append(lines)
            if not self._examples[reason]:
                self._examples[reason] = example if isinstance(example, Note) else words(f" {example}".rstrip())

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
        is_pending = keep & rules.get(PENDING, False)
        if is_pending.any() and start is not None:
            start = np.where(is_pending, columns.get("eligible", submit), start)
            runtime = np.where(is_pending, 0, runtime)
        wait = np.full(len(lines), np.nan) if start is None else start - submit
        start = submit if start is None else start

        def taken(applies: Flags) -> Flags:
            rows = keep & applies
            keep[rows] = False
            return rows

        is_running = np.zeros(len(lines), bool)
        for reason, applies in rules.items():
            self.skip(NEVER_STARTED if reason == PENDING else reason, rows := taken(applies))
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
        is_whole = ~np.any(list(unreadable.values()), axis=0) & (cores > 0) & (wait >= 0)
        unfinished = [(self.running, (is_running | rows) & is_whole), (self.pending, is_pending & is_whole)]
        self.reject(lines[taken(runtime < 0)], "ends before it starts")
        self.reject(lines[taken(~(cores > 0))], "no core count")

        is_early = keep & (wait < 0)
        kept = {"submit": np.where(is_early, start, submit), "wait": wait, "runtime": runtime, "cores": cores}
        kept["early_by"] = np.where(is_early, -wait, np.nan)
        if "exclusive" in columns:  # The store keeps no column that is always missing.
            self.count("exclusive_nodes", keep & columns["exclusive"])
            columns["exclusive"] = np.where(columns["exclusive"], 1, np.nan)
        if "eligible" in columns:
            eligible = columns["eligible"]
            columns["eligible"] = np.where(np.isinf(eligible), eligible, np.clip(eligible, kept["submit"], start))
        for name, values in columns.items():
            if isinstance(values, np.ndarray):
                is_too_large = values > _LIMITS.get(name, 2.0**62)
                if (is_bad := keep & is_too_large).any() and name in cells:
                    self._blanked[name].append(lines[is_bad])
                    self._examples.setdefault(name, self._example(name, cells, is_bad, lines))
                values = np.where(is_too_large | (values == 0) & (name in _NEVER_ZERO), np.nan, values)
            kept[name] = values
        self.keep(lines[keep], {name: _kept(values, keep) for name, values in kept.items()})
        for store, rows in unfinished:
            if rows.any():
                store.append({name: _kept(values, rows) for name, values in kept.items()})

    def _example(self, name: str, cells: Cells, rows: Flags, lines: Integers) -> Note:
        sources = [source for source in _SOURCES.get(name, [name]) if source in cells]
        if not sources or not rows.any():
            return words("")
        row = int(rows.argmax())
        shown = " and ".join(f"{source} is {{{source}}}" for source in sources)
        template = f" On {self.place} {{line}}, {shown}."
        return Note("example", template, line=int(lines[row]), **{key: quoted(cells[key][row]) for key in sources})

    def require_mostly_readable(self, so_far: bool = False) -> None:
        """Before the file's end, only overwhelming evidence stops the reading."""
        bad = sum(self.skipped[reason] for reason in self._left_out)
        total = len(self.store) - self.first_row + self.skipped.total()
        if bad > (max(100_000, 0.9 * total) if so_far else total / 2):
            reason = max(self._left_out, key=self.skipped.__getitem__)
            first, example = self._left_out[reason][0][0], self._examples[reason]
            raise InputError(
                f"{self.file.name} looks like {self.format}, but {bad:,} of {total:,} records can't be used "
                f"(mostly: {reason}, from {self.place} {first} on).{example} {self.advice}"
            )

    def finish(self) -> None:
        """The notes on faulty records come first."""
        self.require_mostly_readable()
        others, self.notes = self.notes, {}
        for reason, lines in self._left_out.items():
            self.note("left_out", reason=words(reason), example=self._examples[reason], **self.places(np.hstack(lines)))
        for name, lines in self._blanked.items():
            places = self.places(np.hstack(lines))
            self.note("value_unreadable", column=words(name), example=self._examples[name], **places)
        if re.search(rb"(?<!-)\d[.,:]?$|\d\d[.,:]?$", self.file.unended_line[-3:]):  # Not SWF's usual -1.
            self.note("cut_in_a_number", file=quoted(self.file.name))
        self.notes |= others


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
