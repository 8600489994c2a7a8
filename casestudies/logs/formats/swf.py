"""The Standard Workload Format: `; Key: value` header lines, then 18 numbers a job, with -1 for unknown."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from casestudies.base.clock import zone
from casestudies.errors import InputError
from casestudies.jobs.schema import MAX_CORES, SCHEMA
from casestudies.jobs.table import Integers
from casestudies.logs.formats.swf_scanner import BLANK, FIELD_COUNT, TOO_LARGE, UNREADABLE, scan
from casestudies.logs.runs import Reading
from casestudies.logs.text import quoted

POSITIONS = {
    "job_id": 0,
    "submit": 1,
    "wait": 2,
    "runtime": 3,
    "allocated": 4,
    "requested_cores": 7,
    "requested_time": 8,
    "kb_per_core": 9,
    "status": 10,
    "user": 11,
    "group": 12,
    "queue": 14,
    "partition": 15,
}
FIELD_NAMES = [
    *["job number", "submit time", "wait time", "run time", "allocated processors", "average CPU time", "used memory"],
    *["requested processors", "requested time", "requested memory", "status", "user", "group", "executable", "queue"],
    *["partition", "preceding job", "think time"],
]
CANCELLED = 5
NO_WAIT = "{:,} jobs have no wait; their recorded time is both submit and start."
_BLOCK_BYTES = 2**19  # Small blocks reuse memory, which is quicker than getting more.
_HEADER_LINE = re.compile(rb";++[ \t]*+(\w++)[ \t]*+:[ \t]*+(\S.*)")
_STATUS_NAMES = {-1: "", 0: "failed", 1: "completed", 2: "partial", 3: "completed", 4: "failed", 5: "cancelled"}


def read_swf(reading: Reading, separator: str = " ") -> None:
    """`separator` is what a spreadsheet has put between the numbers."""
    reading.format, reading.advice = "swf", f"An SWF line is {FIELD_COUNT} numbers separated by spaces."
    reading.ids_are_unique, reading.is_in_replay_order = False, True
    reading.saw_columns(FIELD_NAMES, [FIELD_NAMES[at] for at in POSITIONS.values()])
    records, header = _records(reading, separator)
    origin = _header_number(header, "UnixStartTime", reading) or 0
    if "unixstarttime" not in header:
        reading.note("The log has no UnixStartTime, so its dates and hours of day count from 1 January 1970.")
    _date_later_parts(records)
    keep = apply_counting_rules(records, reading)
    if not keep.all():
        for name, values in records.items():  # In place, since fresh memory is slow.
            records[name] = values[: np.count_nonzero(keep)]
            records[name][:] = values[keep]
    reading.count(NO_WAIT, records["wait"] < 0)
    reading.keep(
        records["line"],
        {
            **{name: records[name] for name in ("runtime", "cores", "wait")},
            **{name: _nullable(records[name]) for name in ("job_id", "user", "group", "queue")},
            **({"partition": _nullable(records["partition"])} if records["partition"].max(initial=-1) >= 0 else {}),
            **requested_memory(records),
            "submit": records["submit"] + origin,
            "requested_time": np.where(records["requested_time"] > 0, records["requested_time"], -1),
            "status": status_names(records["status"]),
        },
    )
    reading.machine.update(cores=_machine_size(header, reading), timezone=_timezone(header, reading))


def requested_memory(records: Mapping[str, Integers]) -> dict[str, Integers]:
    """The column `memory_mb`, if the log has any requests."""
    if records["kb_per_core"].max(initial=-1) <= 0:
        return {}
    total = np.rint(records["kb_per_core"] / 1024 * records["cores"])
    return {"memory_mb": np.where((total > 0) & (total <= SCHEMA["memory_mb"].most), total, -1).astype(np.int64)}


def _nullable(values: Integers) -> pa.Array:
    return pa.array(values, mask=values < 0 if values.min(initial=0) < 0 else None)


def _records(reading: Reading, separator: str) -> tuple[dict[str, Integers], dict[str, str]]:
    """The fields of the readable lines, and the first value of each key in the header, with keys in lower case."""
    header: dict[str, str] = {}
    scans, block, line_count = [], b"", 0
    for block in reading.file.blocks(_BLOCK_BYTES):
        if block.isspace():
            line_count += block.count(b"\n")
            continue
        if not block.isascii():
            block = re.sub(r"[^\S\n]", " ", block.decode()).encode()
        if separator != " ":
            block = re.sub(b"(?m)(?!^;)" + re.escape(separator.encode()), b" ", block.replace(b'"', b""))
        fields, kinds = scan(block, list(POSITIONS.values()))
        for offset in (~kinds[kinds < 0]).tolist():
            if match := _HEADER_LINE.match(block, offset):
                header.setdefault(match[1].decode().lower(), match[2].decode().strip())
        rows = np.flatnonzero(kinds > BLANK)
        scans.append((fields, kinds[rows], rows + (line_count + 1)))
        line_count += len(kinds)
    fields, kinds, lines = (
        scans[0] if len(scans) == 1 else (np.concatenate(part, axis=-1) for part in zip(*scans, strict=True))
    )
    del scans
    is_numeric = kinds != UNREADABLE
    records = dict(zip(POSITIONS, fields, strict=True)) | {"line": lines[is_numeric]}

    # Some converters add columns, but to every line: a lone long line is two records run together.
    counts = kinds[is_numeric]
    is_readable = counts == np.bincount(counts, minlength=1).argmax()
    if fields.size and max(fields.max(), -fields.min()) > MAX_CORES:
        is_readable &= (abs(fields) <= TOO_LARGE).all(axis=0)
        is_readable &= np.maximum(records["allocated"], records["requested_cores"]) <= MAX_CORES
    bad = np.union1d(lines[~is_numeric], records["line"][~is_readable])
    is_cut = len(bad) > 0 and bad[-1] == line_count and not block.endswith(b"\n")
    _judge_bad_lines(reading, bad, int(is_readable.sum()), is_cut, header)
    return records if is_readable.all() else {name: values[is_readable] for name, values in records.items()}, header


def _judge_bad_lines(reading: Reading, bad: Integers, good_count: int, is_cut: bool, header: Mapping[str, str]) -> None:
    """Refuse a file that has lost its tail; describe lesser damage."""
    if len(bad) + good_count == 0 and reading.file.is_named:
        raise InputError(f"{reading.file.name} has a header but no jobs; it may be truncated")
    promised = _header_number(header, "MaxRecords") or _header_number(header, "MaxJobs") or 0
    if is_cut and promised > len(bad) + good_count:
        raise InputError(
            f"{reading.file.name} is truncated: it stops in the middle of line {bad[-1]}, "
            f"after {good_count:,} of the {promised:,} records that its header announces"
        )
    reading.reject(bad, example="The last line is cut short, so the file may be truncated." if is_cut else "")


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
    records["submit"][rows] = submit.where(submit <= TOO_LARGE, -1)


def apply_counting_rules(records: dict[str, np.ndarray], reading: Reading) -> np.ndarray:
    """Which records are jobs. This adds `cores` to them. Negative values are unknown."""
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
    return keep


def status_names(status: Integers) -> pa.Array:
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
        reading.note(f"The header's {key} is not a whole number and was ignored.")
    return int(match[1].replace(",", "")) if match else None


def _machine_size(header: Mapping[str, str], reading: Reading) -> int | None:
    if cores := _header_number(header, "MaxProcs", reading):
        return cores
    if nodes := _header_number(header, "MaxNodes", reading):
        reading.note("The header has no MaxProcs, so the machine's size is its MaxNodes.")
    return nodes or None


def _timezone(header: Mapping[str, str], reading: Reading) -> str | None:
    # The numeric TimeZone key is deprecated, and wrong in several archive logs.
    name = header.get("timezonestring")
    try:
        zone(name)
    except InputError:
        reading.note(f"The header's time zone {quoted(name)} is unknown and was ignored.")
        return None
    return name
