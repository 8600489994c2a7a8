"""The Standard and Grid Workload Formats.

SWF has `; Key: value` header lines, then 18 numbers a job, with -1 for unknown. GWF has SWF's first 16 fields with
text for names, then sites and more. It comes as text or as SQLite.
"""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import zone
from casestudies.base.notes import words
from casestudies.errors import InputError
from casestudies.jobs.schema import MAX_CORES, SCHEMA
from casestudies.jobs.table import Integers
from casestudies.logs.fields import Fields, single_spaced
from casestudies.logs.runs import Reading
from casestudies.logs.text import Lines, quoted
from casestudies.logs.values import Batches, Flags, as_cells, equals, flags, matches, numbers

FIELD_COUNT, GWF_FIELD_COUNT, CANCELLED = 18, 29, 5
# The fields that are read: the position of each, from 0, and its name in a GWF database.
_FIELDS = {
    "job_id": (0, "JobID"),
    "submit": (1, "SubmitTime"),
    "wait": (2, "WaitTime"),
    "runtime": (3, "RunTime"),
    "allocated": (4, "NProc"),
    "requested_cores": (7, "ReqNProcs"),
    "requested_time": (8, "ReqTime"),
    "kb_per_core": (9, "ReqMemory"),
    "status": (10, "Status"),
    "user": (11, "UserID"),
    "group": (12, "GroupID"),
    "queue": (14, "QueueID"),
    "partition": (15, "PartitionID"),
    "cluster": (17, "LastRunSiteID"),
    "account": (28, "ProjectID"),
}
_GWF_POSITIONS = {name: at for name, (at, _) in _FIELDS.items()}
POSITIONS = {name: at for name, at in _GWF_POSITIONS.items() if at < 16}
_FIELD_NAMES = [
    *["job number", "submit time", "wait time", "run time", "allocated processors", "average CPU time", "used memory"],
    *["requested processors", "requested time", "requested memory", "status", "user", "group", "executable", "queue"],
    *["partition", "preceding job", "think time"],
]
_GWF_FIELD_NAMES = [
    *_FIELD_NAMES[:16],
    *["original site", "last site", "job structure", "job structure parameters", "used network", "used disk"],
    *["used resources", "requested platform", "requested network", "requested disk", "requested resources"],
    *["virtual organization", "project"],
]
_NAMES = ["job_id", "user", "group", "queue", "partition", "cluster", "account"]
_TOO_LARGE, _NO_NUMBER = 10**14, 2**62
_MOST_DIGITS = 18  # So many always fit in 64 bits.
_BLOCK_BYTES = 2**19  # Small blocks reuse memory, which is quicker than getting more.
_STATUS_NAMES = {-1: "", 0: "failed", 1: "completed", 2: "partial", 3: "completed", 4: "failed", 5: "cancelled"}


def read_swf(reading: Reading, separator: str = " ") -> None:
    """`separator` is what a spreadsheet has put between the numbers."""
    reading.format, reading.advice = "swf", f"An SWF line is {FIELD_COUNT} numbers separated by spaces."
    reading.saw_columns(_FIELD_NAMES, [_FIELD_NAMES[at] for at in POSITIONS.values()])
    header: dict[str, str] = {}
    blocks = [_swf_records(lines, separator, header) for lines in reading.file.lines(size=_BLOCK_BYTES)]
    records = {name: np.concatenate([block.pop(name) for block in blocks]) for name in list(blocks[0])}
    # Some converters add columns, but to every line: a lone long line is two records run together.
    counts = records.pop("count")
    is_readable = (counts > 0) & (counts == np.bincount(counts[counts > 0], minlength=1).argmax())
    _reject_lines(reading, records["line"], is_readable, header)
    if not is_readable.all():
        records = {name: records.pop(name)[is_readable] for name in list(records)}
    origin = _header_number(header, "UnixStartTime", reading) or 0
    if "unixstarttime" not in header:
        reading.note("no_origin")
    _date_later_parts(records)
    names = {name: pa.array(records[name], mask=records[name] < 0) for name in _NAMES if name in records}
    _add(reading, records, names, origin)
    reading.machine = _machine(header, reading)


def _swf_records(lines: Lines, separator: str, header: dict[str, str]) -> dict[str, Integers]:
    """The fields, with each line's `count` of leading numbers, or 0 if it is unreadable. This adds to the `header`."""
    text = pc.utf8_trim(lines.text, ' "\t\N{NO-BREAK SPACE}')
    is_comment = flags(pc.starts_with(text, ";"))
    for comment in text.filter(is_comment).to_pylist():
        if match := re.match(r";++\s*+(\w++)\s*+:\s*+(\S.*)", comment):
            header.setdefault(match[1].lower(), match[2].rstrip(separator))
    text, line_numbers = Lines(text, lines.numbers).where(~is_comment & ~equals(text, ""))
    records, counts = _swf_fields(text, separator)
    return records | {"line": line_numbers, "count": np.where(_is_sound(records) & (counts >= FIELD_COUNT), counts, 0)}


def _swf_fields(text: pa.Array, separator: str) -> tuple[dict[str, Integers], Integers]:
    if plain := _plain_fields(text, separator):
        return plain, np.full(len(text), FIELD_COUNT)
    if separator != " " or not flags(pc.string_is_ascii(text)).all():
        text = pc.ascii_trim_whitespace(pc.replace_substring_regex(text, f'[{separator}"\\pZ]', " "))
    cells = pc.ascii_split_whitespace(pc.replace_substring_regex(text, ";.*", ""))
    values, offsets = _whole_numbers(cells.values, absent=_NO_NUMBER), np.asarray(cells.offsets)
    others = np.append(np.flatnonzero(values == _NO_NUMBER), len(values))  # A site's own columns may follow.
    counts = np.minimum(others[np.searchsorted(others, offsets[:-1])], offsets[1:]) - offsets[:-1]
    return {name: values.take(offsets[:-1] + at, mode="clip") for name, at in POSITIONS.items()}, counts


def _plain_fields(text: pa.Array, separator: str) -> dict[str, Integers] | None:
    """A short cut for lines of just 18 plain numbers, with decimals only in fields that aren't read. Otherwise None."""
    content = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "\n")[0].as_buffer()
    characters = np.frombuffer(b"".join([b"\n", content, b"\n"]), np.uint8)
    digits = characters - np.uint8(ord("0"))
    is_digit, is_minus, is_point = digits < 10, characters == ord("-"), characters == ord(".")
    is_number = is_digit | is_minus | is_point
    is_blank = (characters == ord(" ")) | (characters == ord(separator)) | (characters == ord("\n"))
    is_misplaced = (is_minus[1:] & is_number[:-1]) | ((is_minus | is_point)[:-1] & ~is_digit[1:])
    if not len(text) or is_misplaced.any() or not (is_number | is_blank).all():
        return None
    edges = np.flatnonzero(is_number[1:] != is_number[:-1])  # For each number: the blank before it, and its last digit.
    if len(edges) != 2 * FIELD_COUNT * len(text) or (edges[1::2] - edges[::2]).max() > _MOST_DIGITS:
        return None
    with_point = np.searchsorted(edges, np.flatnonzero(is_point)) // 2
    has_bad_point = (np.diff(with_point) == 0).any() or np.isin(with_point % FIELD_COUNT, [*POSITIONS.values()]).any()
    before, last = edges.reshape(-1, FIELD_COUNT, 2).T
    if has_bad_point or (characters[last[-1] + 1] != ord("\n")).any():
        return None
    digits *= is_digit
    return {name: _values(digits, is_minus, before[at].copy(), last[at].copy()) for name, at in POSITIONS.items()}


def _values(digits: np.ndarray, is_minus: Flags, before: Integers, last: Integers) -> Integers:
    """All the numbers at once, a digit at a time. A shorter one repeats the blank before it, which is worth 0."""
    values = np.zeros(len(last), np.int64)
    for back in reversed(range((last - before).max())):
        values = 10 * values + digits.take(np.maximum(last - back, before), mode="clip")  # The quickest mode.
    return np.where(is_minus.take(before + 1), -values, values)


def _whole_numbers(text: pa.Array, absent: int) -> Integers:
    """Decimals are rounded, but so that an unknown value stays negative."""
    values = numbers(text)
    rounded = np.where(values >= 0, np.rint(values), np.floor(values)).clip(-2 * _TOO_LARGE, 2 * _TOO_LARGE)
    return np.select([np.isnan(values), np.isinf(values)], [absent, _NO_NUMBER], rounded).astype(np.int64)


def _is_sound(records: Mapping[str, Integers]) -> Flags:
    is_too_large = np.any([abs(values) > _TOO_LARGE for values in records.values()], axis=0)
    return ~is_too_large & (np.maximum(records["allocated"], records["requested_cores"]) <= MAX_CORES)


def _reject_lines(reading: Reading, lines: Integers, is_readable: Flags, header: Mapping[str, str]) -> None:
    """Refuse a file that has lost its tail; describe lesser damage."""
    if len(lines) == 0 and reading.file.is_named:
        raise InputError(f"{reading.file.name} has a header but no jobs; it may be truncated")
    promised = _header_number(header, "MaxRecords") or _header_number(header, "MaxJobs") or 0
    is_cut = bool(reading.file.unended_line.strip()) and not is_readable[-1:].all()
    if is_cut and promised > len(lines):
        raise InputError(
            f"{reading.file.name} is truncated: it stops in the middle of line {lines[-1]}, "
            f"after {is_readable.sum():,} of the {promised:,} records that its header announces"
        )
    example = "The last line is cut short, so the file may be truncated." if is_cut else ""
    reading.reject(lines[~is_readable], example=example)


def read_gwf(reading: Reading, delimiter: str) -> None:
    _read_gwf(reading, _gwf_batches(reading, delimiter))


def read_sqlite(reading: Reading) -> None:
    reading.place, address = "row", f"{reading.file.path.resolve().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            _read_gwf(reading, _sqlite_batches(reading, database))
    except (sqlite3.Error, UnicodeError) as error:
        raise InputError(f"cannot read {reading.file.name} as a GWF database: {error}") from error


def _gwf_batches(reading: Reading, delimiter: str) -> Batches:
    reading.saw_columns(_GWF_FIELD_NAMES, [_GWF_FIELD_NAMES[at] for at in _GWF_POSITIONS.values()])
    for lines in reading.file.lines():
        lines = lines.where(~matches(lines.text, r'^[ "]*#|^[\s,;]*$'))
        fields = Fields(single_spaced(lines.text) if delimiter == " " else lines.text, delimiter)
        is_whole = (fields.counts >= GWF_FIELD_COUNT) & (fields.counts < 2 * GWF_FIELD_COUNT - 1)
        reading.reject(lines.numbers[~is_whole])
        fields.keep(is_whole)
        yield lines.numbers[is_whole], {name: pc.utf8_trim(fields.at(at), ' "') for name, at in _GWF_POSITIONS.items()}


def _sqlite_batches(reading: Reading, database: sqlite3.Connection) -> Batches:
    # A view could run for ever.
    if not database.execute("SELECT 1 FROM sqlite_master WHERE type = 'table' AND lower(name) = 'jobs'").fetchone():
        raise sqlite3.DataError("it has no table Jobs")
    present = {row[1].lower(): row[1] for row in database.execute("PRAGMA table_info(Jobs)")}
    names = {name: f"{sql}s" if f"{sql}s".lower() in present else sql for name, (_, sql) in _FIELDS.items()}  # NProcs.
    if lacking := [names[name] for name in ("submit", "runtime", "allocated") if names[name].lower() not in present]:
        raise sqlite3.DataError(f"its table Jobs has no column {' or '.join(lacking)}")
    reading.saw_columns(present.values(), names.values())
    selected = ", ".join(name if name.lower() in present else "-1" for name in names.values())
    cursor, first = database.execute(f"SELECT {selected} FROM Jobs"), 1
    while rows := cursor.fetchmany(50_000):
        yield np.arange(first, first + len(rows)), as_cells((dict(zip(names, row, strict=True)) for row in rows), names)
        first += len(rows)


def _read_gwf(reading: Reading, batches: Batches) -> None:
    reading.format, reading.advice = "gwf", f"A GWF line is {GWF_FIELD_COUNT} fields separated by tabs."
    for lines, cells in batches:
        records = {name: _whole_numbers(text, absent=-1) for name, text in cells.items() if name not in _NAMES}
        memory = records["kb_per_core"]
        records["kb_per_core"] = np.where(memory > _TOO_LARGE, -1, memory)  # It isn't worth the row.
        is_sound = _is_sound(records)
        reading.reject(lines[~is_sound])
        records |= {"line": lines, "job_id": np.full(len(lines), -1)}  # GWF has no partial runs to match up.
        names = {name: pc.if_else(equals(cells[name], "-1"), None, cells[name]).filter(is_sound) for name in _NAMES}
        _add(reading, {name: column[is_sound] for name, column in records.items()}, names)


def _is_partial(status: np.ndarray) -> np.ndarray:
    return (status >= 2) & (status <= 4)


def _date_later_parts(records: dict[str, Integers]) -> None:
    """A later part of a pre-empted job has no submit time: it waits from the end of the part before."""
    rows = np.flatnonzero(_is_partial(records["status"]))
    if not (records["submit"][rows] < 0).any():
        return
    parts = pd.DataFrame({name: records[name][rows] for name in ("job_id", "submit", "wait", "runtime")})
    parts = parts.where(parts >= 0)
    elapsed = parts.wait.fillna(0) + parts.runtime.fillna(0)
    chain = parts.submit.notna().groupby(parts.job_id).cumsum()
    earlier = elapsed.groupby([parts.job_id, chain]).cumsum() - elapsed
    submit = parts.submit.fillna(parts.submit.groupby(parts.job_id).ffill() + earlier)
    records["submit"][rows] = submit.where(submit <= _TOO_LARGE, -1)


def _add(reading: Reading, records: dict[str, Integers], names: Mapping[str, pa.Array], origin: int = 0) -> None:
    """Store the records that are jobs. Negative values are unknown."""
    reading.ids_are_unique, reading.is_in_replay_order = False, True
    status, job_id = records["status"], records["job_id"]
    has_allocation = records["allocated"] > 0
    records["cores"] = np.where(has_allocation, records["allocated"], records["requested_cores"])
    is_summed_up = is_part = _is_partial(status)
    if is_part.any():
        is_summed_up = is_part & np.isin(job_id, job_id[~is_part & (job_id >= 0)])
    rules = {
        "cancelled while pending": (status == CANCELLED) & ~((records["runtime"] > 0) & has_allocation),
        "partial run with a summary line": is_summed_up,
        "no submit time": records["submit"] < 0,
        "no runtime": records["runtime"] < 0,
        "no core count": records["cores"] <= 0,
    }
    keep = np.ones(len(status), bool)
    for reason, applies in rules.items():
        reading.skip(reason, np.count_nonzero(keep & applies))
        keep &= ~applies
    if not keep.all():
        records = {name: records.pop(name)[keep] for name in list(records)}
        names = {name: values.filter(keep) for name, values in names.items()}
    memory_mb = np.rint(records["kb_per_core"].clip(0) / 1024 * records["cores"])
    reading.count("no_wait", records["wait"] < 0)
    columns = {
        **{name: records[name] for name in ("runtime", "cores", "wait")},
        **names,
        "submit": records["submit"] + origin,
        "requested_time": np.where(records["requested_time"] > 0, records["requested_time"], -1),
        "memory_mb": np.where((memory_mb > 0) & (memory_mb <= SCHEMA["memory_mb"].most), memory_mb, -1),
        "status": _status_names(records["status"]),
    }
    reading.keep(records["line"], columns)


def _status_names(status: Integers) -> pa.Array:
    encoded = pa.array(status).dictionary_encode()  # Some sites store exit codes, negative ones too.
    names = [_STATUS_NAMES.get(code, f"code {code}") for code in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(names, pa.string()))


def _header_number(header: Mapping[str, str], key: str, reading: Reading | None = None) -> int | None:
    value = header.get(key.lower())
    if value is None or value.startswith("-1"):
        return None
    # Partition sizes may follow in brackets. "1,024" must not be read as 1.
    match = re.match(r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,12})(?:\.0*)?(?:$|\s*[(\[]|\s+[^\d\s])", value)
    if not match and reading:
        reading.note("header_not_a_number", key=words(key))
    return int(match[1].replace(",", "")) if match else None


def _machine(header: Mapping[str, str], reading: Reading) -> dict[str, Any]:
    """Its size and time zone. The numeric TimeZone key is deprecated, and wrong in several archive logs."""
    cores, timezone = _header_number(header, "MaxProcs", reading), header.get("timezonestring")
    if not cores and (cores := _header_number(header, "MaxNodes", reading)):
        reading.note("size_in_nodes")
    try:
        zone(timezone)
    except InputError:
        reading.note("header_zone_unknown", zone=quoted(timezone))
        timezone = None
    return {"cores": cores or None, "timezone": timezone}
