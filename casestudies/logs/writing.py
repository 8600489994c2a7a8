"""Save a job table as SWF or Parquet."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from casestudies.base.files import replacing
from casestudies.base.notes import note
from casestudies.errors import InputError, printable
from casestudies.exports import still_running
from casestudies.jobs.table import Integers, checked_jobs, whole_numbers
from casestudies.logs.formats.parquet import write_parquet
from casestudies.logs.formats.swf import CANCELLED, FIELD_COUNT, POSITIONS
from casestudies.logs.sources import Source
from casestudies.logs.text import quoted
from casestudies.metadata import Metadata

_ROWS_PER_BLOCK = 2**18
_IMPLIED = ["cores", "start", "end", "memory_mb"]  # By other fields of SWF.
_WHOLE_NUMBER = r"0|[1-9][0-9]{0,12}"


def check_target(path: Path) -> None:
    if path.suffix.lower() not in (".swf", ".parquet") or path.is_dir():
        raise InputError(f"the output must be a .swf or .parquet file, not {path}")


def write_log(jobs: pd.DataFrame, path: Source) -> None:
    """Save in the format that the name's ending gives. Parquet keeps everything; SWF has numbers for names."""
    path = Path(path).expanduser()
    check_target(path)
    if jobs.empty:
        raise InputError("the table has no jobs to save")
    with replacing(path) as partial:
        (_write_swf if path.suffix.lower() == ".swf" else write_parquet)(jobs, partial)


def _write_swf(jobs: pd.DataFrame, path: Path) -> None:
    jobs = checked_jobs(jobs)
    submit, runtime = whole_numbers(jobs, "submit"), whole_numbers(jobs, "runtime")
    order, origin = np.argsort(submit, kind="stable"), int(submit.min())
    numbered = {name: _numbered(jobs[name]) for name in ("user", "group", "queue", "partition") if name in jobs}
    metadata, cores = Metadata(jobs), whole_numbers(jobs, "cores")
    memory_mb = whole_numbers(jobs, "memory_mb", missing=0)
    has_plain_ids = jobs.job_id.str.fullmatch(_WHOLE_NUMBER).all()
    fields = {
        "job_id": jobs.job_id.astype("int64[pyarrow]").to_numpy(np.int64) if has_plain_ids else np.argsort(order) + 1,
        "submit": submit - origin,
        "runtime": runtime,
        "allocated": cores,
        "kb_per_core": np.where(memory_mb > 0, np.rint(memory_mb * 1024 / cores).astype(np.int64), -1),
        "status": _status_codes(jobs.status, runtime),
        **{name: whole_numbers(jobs, name, missing=-1) for name in ("wait", "requested_time")},
        **{name: codes for name, (codes, _) in numbered.items()},
    }
    header = [
        ("Version", "2.2"),
        ("Conversion", f"casestudies, from {quoted(metadata.source)}"),
        ("MaxJobs", len(jobs)),
        ("MaxRecords", len(jobs)),
        ("Preemption", "No"),
        ("UnixStartTime", origin),
        ("TimeZoneString", metadata.timezone),
        ("MaxProcs", metadata.cores),
        *(("Queue", f"{number} {quoted(name)}") for number, name in enumerate(numbered["queue"][1], 1)),
        *(("Note", f"left out: {count} {quoted(why)}") for why, count in metadata.skipped.items()),
    ]
    lost = [name for name in jobs.columns if name not in [*fields, *_IMPLIED] and jobs[name].notna().any()]
    if lost := lost + ([] if still_running(jobs) is None else ["the jobs still running"]):
        note(f"note: SWF has no place for {printable(', '.join(map(str, lost)))}. A .parquet file keeps everything.")
    by_position = {POSITIONS[name]: values for name, values in fields.items()}
    with path.open("wb") as file:
        file.write("".join(f"; {key}: {value}\n" for key, value in header if value is not None).encode())
        for rows in np.split(order, range(_ROWS_PER_BLOCK, len(order), _ROWS_PER_BLOCK)):
            unknown = np.full(len(rows), -1)
            block = {str(at): by_position[at][rows] if at in by_position else unknown for at in range(FIELD_COUNT)}
            pyarrow.csv.write_csv(pa.table(block), file, pyarrow.csv.WriteOptions(include_header=False, delimiter=" "))


def _numbered(labels: pd.Series) -> tuple[Integers, list[str]]:
    """Numbers stay. Names are numbered from 1 in order of appearance, and listed."""
    codes, seen = pd.factorize(labels)
    names = pd.Series(seen).astype("str")
    if names.str.fullmatch(_WHOLE_NUMBER).all():
        return np.append(names.astype(np.int64), -1)[codes], []
    return np.where(codes < 0, -1, codes + 1), names.tolist()


def _status_codes(status: pd.Series, runtime: Integers) -> Integers:
    """A reader would drop a cancelled job without runtime, and a partial run beside its job's other runs."""
    is_cancelled = (status == "cancelled").to_numpy() & (runtime > 0)
    return np.select(
        [status.isna() | (status == "partial"), status == "completed", is_cancelled], [-1, 1, CANCELLED], 0
    )
