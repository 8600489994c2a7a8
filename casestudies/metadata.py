"""What travels with a job table in its `attrs`, declared once, with types. See docs/logs.md."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import pandas as pd

from casestudies.base.notes import Note, words

Pairs = Sequence[Sequence[int]]
_Value = TypeVar("_Value")


class _Field(Generic[_Value]):
    """One key of `attrs`. The values stay plain, so that they can be saved as JSON."""

    def __init__(self, default: _Value, *, is_private: bool = False, is_of_machine: bool = False) -> None:
        self.default, self.is_private, self.is_of_machine = default, is_private, is_of_machine

    def __set_name__(self, owner: type, key: str) -> None:
        self._key = key

    def __get__(self, metadata: "Metadata", owner: type) -> _Value:
        return metadata.table.attrs.get(self._key, copy.copy(self.default))

    def __set__(self, metadata: "Metadata", value: _Value) -> None:
        metadata.table.attrs[self._key] = value


class Metadata:
    """A table's `attrs` by name: `Metadata(jobs).cores` reads or sets `jobs.attrs["cores"]`.

    A key that the table lacks reads as its default. No key says that the table was checked.
    """

    __slots__ = ("table",)

    # The machine.
    cores = _Field[int | None](None, is_of_machine=True)
    timezone = _Field[str | None](None, is_of_machine=True)
    node_slots = _Field[int | None](None, is_of_machine=True)
    slurm_conf = _Field[str | None](None, is_of_machine=True, is_private=True)
    cluster = _Field[str | None](None, is_of_machine=True, is_private=True)  # See cluster.cluster_of.
    slurm_version = _Field[str | None](None, is_of_machine=True)
    sacctmgr = _Field[Sequence[str]]([], is_of_machine=True, is_private=True)
    caps = _Field[Sequence[Mapping[str, Any]]]([], is_of_machine=True, is_private=True)  # Keywords of Cap.
    job_limits = _Field[Mapping[str, int]]({}, is_of_machine=True)  # Keywords of Limits.
    power = _Field[Mapping[str, Any]]({}, is_of_machine=True, is_private=True)  # The site file's section.
    capacity = _Field[Mapping[str, Pairs]]({}, is_of_machine=True)  # By side: (time, cores) at each change.
    nodes = _Field[Mapping[str, int]]({}, is_of_machine=True)  # By side.
    # Where the rows came from.
    source = _Field[str]("the table", is_private=True)
    format = _Field[str | None](None)
    skipped = _Field[Mapping[str, int]]({})
    notes = _Field[Sequence[str]]([], is_private=True)
    columns_used = _Field[Sequence[str]]([], is_private=True)  # Both as the log spells them.
    columns_ignored = _Field[Sequence[str]]([], is_private=True)
    period = _Field[Sequence[int] | None](None)  # Of the submissions: the first second, and the one after the last.
    covered = _Field[Sequence[int] | None](None)  # The export's period, if not the table's whole span.
    running = _Field[str | None](None, is_private=True)  # See exports.still_running.
    pending = _Field[str | None](None, is_private=True)  # See exports.still_pending.
    load = _Field[float | None](None)
    # A simulation.
    requests = _Field[Mapping[str, int]]({})
    outages = _Field[Pairs]([])  # (start, end)
    resizes = _Field[Pairs]([])  # (time, cores)
    until = _Field[int | None](None)

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table

    def has(self, key: str) -> bool:
        return key in self.table.attrs

    def forget(self, key: str) -> None:
        self.table.attrs.pop(key, None)

    def add_notes(self, *notes: str) -> None:
        self.notes = [*self.notes, *notes]

    def add_skipped(self, counts: Mapping[str, int]) -> None:
        """Count more records as left out, by reason."""
        self.skipped = {**self.skipped, **{why: self.skipped.get(why, 0) + n for why, n in counts.items() if n}}

    def of_machine(self) -> dict[str, Any]:
        """The keys that hold for any jobs on the same machine."""
        return self._copy([key for key, field in _FIELDS.items() if field.is_of_machine])

    def shareable(self) -> dict[str, Any]:
        """The keys that can't name anyone."""
        return self._copy([key for key, field in _FIELDS.items() if not field.is_private])

    def _copy(self, keys: list[str]) -> dict[str, Any]:
        return copy.deepcopy({key: value for key, value in self.table.attrs.items() if key in keys})


_FIELDS = {key: field for key, field in vars(Metadata).items() if isinstance(field, _Field)}


class JobTable(pd.DataFrame):
    """A plain pandas table, except that `pd.concat` and `merge` keep the machine's size and time zone.

    pandas itself drops all `attrs` unless they are equal, and two logs differ at least in their `source`.
    """

    attrs: dict[str, Any]

    @property
    def _constructor(self) -> type["JobTable"]:
        return JobTable

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> "JobTable":
        super().__finalize__(other, method, **options)
        if method in ("concat", "merge") and not self.attrs:
            self.attrs = _joined([Metadata(part) for part in other.input_objs if "source" in part.attrs])
        return self


def as_job_table(table: pd.DataFrame) -> JobTable:
    """The same columns and metadata, unchecked, in a table that can be changed without changing the first."""
    return JobTable(table, copy=False).__finalize__(table)


def _joined(parts: list[Metadata]) -> dict[str, Any]:
    """What the parts agree on about the machine, and all that they say of their rows."""
    if not parts:
        return {}
    attrs: dict[str, Any] = {"cores": None, "timezone": None}
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    machines = [part.of_machine() for part in parts]
    for key in dict.fromkeys(key for machine in machines for key in machine):
        stated = [machine[key] for machine in machines if machine.get(key) is not None]
        if any(value != stated[0] for value in stated):
            template = "The joined tables disagree on {key}, so it is unknown."
            notes.append(Note("tables_disagree", template, key=words(key)))
        elif stated:
            attrs[key] = stated[0]
    skipped = sum((Counter(part.skipped) for part in parts), Counter())
    source = ", ".join(dict.fromkeys(str(part.source) for part in parts))
    return attrs | {"source": source, "skipped": dict(skipped), "notes": notes}
