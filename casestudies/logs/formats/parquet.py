"""Parquet: our own files, which hold a job table whole, and other programs' tables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from casestudies.errors import InputError
from casestudies.jobs.schema import WHOLE_KINDS, Kind, columns_of
from casestudies.jobs.table import checked_jobs, whole_numbers
from casestudies.logs.described import KEY, describe, restore
from casestudies.logs.formats.table import read_table
from casestudies.logs.runs import Reading
from casestudies.logs.text import LogFile, quoted
from casestudies.logs.values import Batches
from casestudies.metadata import Metadata

_VARIED = [*columns_of(Kind.ID, Kind.MOMENT), "runtime", "wait"]
_LEAST_BYTES_PER_ROW = 8
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def write_parquet(jobs: pd.DataFrame, path: Path) -> None:
    jobs = jobs.copy(deep=False)
    for key in ("slurm_conf", "sacctmgr"):  # Paths on this computer.
        Metadata(jobs).forget(key)
    schema, parts = describe(jobs)
    repetitive = [name for name in jobs if name not in _VARIED]
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive, write_page_checksum=True) as writer:
        for part in parts:
            writer.write_table(part)


@contextmanager
def _opened(file: LogFile) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file.path, page_checksum_verification=True, pre_buffer=False) as stored:
            file.require_within_limit(stored.metadata.num_rows * _LEAST_BYTES_PER_ROW)
            yield stored
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {file.name} as Parquet, which may be truncated or damaged: {error}") from error


def read_stored(file: LogFile) -> pd.DataFrame | None:
    """The job table in one of our files, checked, since other programs can edit it. None if the file isn't ours."""
    with _opened(file) as opened:
        if KEY not in (opened.schema_arrow.metadata or {}):
            return None
        stored = restore(opened.schema_arrow, lambda name: opened.read([name], use_threads=False)[0])
    metadata = Metadata(stored)
    metadata.format = metadata.format or "parquet"
    if not metadata.has("source"):
        metadata.source = file.name
    try:
        jobs = checked_jobs(stored)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from error
    return jobs


def read_parquet(reading: Reading) -> None:
    reading.place = "row"
    if (jobs := read_stored(reading.file)) is not None:
        _add_stored(reading, jobs)
        return
    with _opened(reading.file) as stored:
        read_table(reading, "parquet", stored.schema_arrow.names, partial(_batches, reading, stored))


def _add_stored(reading: Reading, jobs: pd.DataFrame) -> None:
    """Beside other files, one of our own gives what any log can."""
    metadata = Metadata(jobs)
    reading.format, reading.ids_are_unique = str(metadata.format), False
    reading.machine.update(cores=metadata.cores, timezone=metadata.timezone)
    reading.skipped.update(metadata.skipped)
    reading.notes.update(dict.fromkeys(metadata.notes))
    reading.saw_columns([*metadata.columns_used, *metadata.columns_ignored], metadata.columns_used)
    whole = jobs.select_dtypes("integer").columns.intersection(columns_of(*WHOLE_KINDS)).difference(["start", "end"])
    columns = {name: whole_numbers(jobs, name, missing=-1) for name in whole}
    for name in jobs.columns.intersection(columns_of(Kind.ID, Kind.LABEL)):
        columns[name] = pa.chunked_array(pa.table({name: jobs[name].astype("str")})[0]).combine_chunks()
    reading.keep(np.arange(1, len(jobs) + 1), columns)
    if lost := jobs.columns.difference([*columns, "start", "end"]).tolist():
        reading.note(f"Merging left out the columns {', '.join(map(quoted, lost))}.")


def _batches(reading: Reading, stored: pq.ParquetFile, wanted: Mapping[str, int]) -> Batches:
    names, first = stored.schema_arrow.names, 1
    size = reading.file.path.stat().st_size
    for batch in stored.iter_batches(columns=list({names[at] for at in wanted.values()}), use_threads=False):
        cells = {name: _as_text(batch[names[at]]) for name, at in wanted.items()}
        yield np.arange(first, first + len(batch)), cells
        first += len(batch)
        reading.file.advance(size * len(batch) // stored.metadata.num_rows)


def _as_text(values: pa.Array) -> pa.Array:
    """Typed values as the text that a CSV file would have, so that one set of rules reads both."""
    kind = values.type
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and not pa.types.is_nested(kind.value_type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), ",")
        values = pc.binary_join_element_wise("[", pc.replace_substring_regex(values, "[^,]+", r"'\0'"), "]", "")
    elif pa.types.is_nested(kind):
        return pa.repeat("", len(values))
    elif pa.types.is_duration(kind):
        seconds = pc.divide(values.cast(pa.int64()), _PER_SECOND[kind.unit]).cast(pa.string())
        values = pc.binary_join_element_wise("0:0:", seconds, "")  # As hours:minutes:seconds, which no unit can scale.
    elif pa.types.is_timestamp(kind):
        values = pc.divide(values.cast(pa.int64()), _PER_SECOND[kind.unit])
        values = values if kind.tz else values.cast(pa.timestamp("s"))
    elif pa.types.is_floating(kind):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = values.cast(pa.string()).fill_null("")
    text.validate(full=True)
    return pc.utf8_trim_whitespace(text)
