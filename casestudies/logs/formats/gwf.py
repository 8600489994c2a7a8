"""The Grid Workloads Format: SWF's first 16 fields with text for names, then sites and more. As text or SQLite."""

import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.errors import InputError
from casestudies.jobs.schema import MAX_CORES, Kind, columns_of
from casestudies.logs.fields import Fields, single_spaced
from casestudies.logs.formats.swf import (
    FIELD_NAMES,
    NO_WAIT,
    POSITIONS,
    apply_counting_rules,
    requested_memory,
    status_names,
)
from casestudies.logs.runs import LAST_SECOND, Reading
from casestudies.logs.values import Batches, as_cells, equals, matches, numbers

FIELD_COUNT = 29
_POSITIONS = POSITIONS | {"cluster": 17, "account": 28}
_LABELS = [name for name in columns_of(Kind.LABEL) if name in _POSITIONS and name != "status"]
_FIELD_NAMES = [
    *FIELD_NAMES[:16],
    *["original site", "last site", "job structure", "job structure parameters", "used network", "used disk"],
    *["used resources", "requested platform", "requested network", "requested disk", "requested resources"],
    *["virtual organization", "project"],
]
_SQL_NAMES = {
    "job_id": "JobID",
    "submit": "SubmitTime",
    "wait": "WaitTime",
    "runtime": "RunTime",
    "allocated": "NProc",
    "requested_cores": "ReqNProcs",
    "requested_time": "ReqTime",
    "kb_per_core": "ReqMemory",
    "status": "Status",
    "user": "UserID",
    "group": "GroupID",
    "queue": "QueueID",
    "partition": "PartitionID",
    "cluster": "LastRunSiteID",
    "account": "ProjectID",
}


def read_gwf(reading: Reading, delimiter: str) -> None:
    _read(reading, _text_batches(reading, delimiter))


def read_sqlite(reading: Reading) -> None:
    reading.place = "row"
    try:
        with closing(
            sqlite3.connect(f"{reading.file.path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as database:
            _read(reading, _sqlite_batches(reading, database))
    except (sqlite3.Error, UnicodeError) as error:
        raise InputError(f"cannot read {reading.file.name} as a GWF database: {error}") from error


def _text_batches(reading: Reading, delimiter: str) -> Batches:
    reading.saw_columns(_FIELD_NAMES, [_FIELD_NAMES[at] for at in _POSITIONS.values()])
    for lines in reading.file.lines():
        lines = lines.where(~matches(lines.text, r'^[ "]*#|^[\s,;]*$'))
        fields = Fields(single_spaced(lines.text) if delimiter == " " else lines.text, delimiter)
        is_whole = (fields.counts >= FIELD_COUNT) & (fields.counts < 2 * FIELD_COUNT - 1)
        reading.reject(lines.numbers[~is_whole])
        fields.keep(is_whole)
        yield lines.numbers[is_whole], {name: pc.utf8_trim(fields.at(at), ' "') for name, at in _POSITIONS.items()}


def _sqlite_batches(reading: Reading, database: sqlite3.Connection) -> Batches:
    # A view could run for ever.
    if not database.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND lower(name) = 'jobs'").fetchone():
        raise sqlite3.DataError("it has no table Jobs")
    present = {row[1].lower(): row[1] for row in database.execute("PRAGMA table_info(Jobs)")}
    names = _SQL_NAMES | ({"allocated": "NProcs"} if "nprocs" in present else {})
    if lacking := [names[name] for name in ("submit", "runtime", "allocated") if names[name].lower() not in present]:
        raise sqlite3.DataError(f"its table Jobs has no column {' or '.join(lacking)}")
    reading.saw_columns(present.values(), names.values())
    selected = ", ".join(name if name.lower() in present else "-1" for name in names.values())
    cursor, first = database.execute(f"SELECT {selected} FROM Jobs"), 1
    while rows := cursor.fetchmany(50_000):
        yield np.arange(first, first + len(rows)), as_cells((dict(zip(names, row, strict=True)) for row in rows), names)
        first += len(rows)


def _read(reading: Reading, batches: Batches) -> None:
    reading.format, reading.advice = "gwf", f"A GWF line is {FIELD_COUNT} fields separated by tabs."
    reading.ids_are_unique, reading.is_in_replay_order = False, True
    for lines, cells in batches:
        values = {name: numbers(cells[name]) for name in POSITIONS if name not in [*_LABELS, "job_id"]}
        values["kb_per_core"][values["kb_per_core"] > LAST_SECOND] = np.nan  # It isn't worth the row.
        is_readable = np.all([~(abs(column) > LAST_SECOND) for column in values.values()], axis=0)
        is_readable &= ~(np.fmax(values["allocated"], values["requested_cores"]) > MAX_CORES)
        reading.reject(lines[~is_readable])
        records = {name: np.rint(np.nan_to_num(v[is_readable], nan=-1)).astype(np.int64) for name, v in values.items()}
        records["job_id"] = np.full(is_readable.sum(), -1)  # GWF has no partial runs to match up.
        keep = apply_counting_rules(records, reading)
        rows = np.flatnonzero(is_readable)[keep]
        texts = {name: cells[name].take(rows) for name in ["job_id", *_LABELS]}
        reading.count(NO_WAIT, records["wait"][keep] < 0)
        reading.keep(
            lines[rows],
            {
                **{name: values[keep] for name, values in requested_memory(records).items()},
                **{name: records[name][keep] for name in ("submit", "wait", "runtime", "cores")},
                **{
                    name: pc.if_else(equals(text, "-1"), pa.scalar(None, pa.string()), text)
                    for name, text in texts.items()
                },
                "requested_time": np.where(records["requested_time"] > 0, records["requested_time"], -1)[keep],
                "status": status_names(records["status"][keep]),
            },
        )
