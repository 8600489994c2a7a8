"""Parquet: our own files, which hold a job table whole, and other programs' tables."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from casestudies.base.notes import from_stored, to_stored
from casestudies.errors import InputError
from casestudies.jobs.schema import WHOLE_KINDS, Kind, columns_of
from casestudies.jobs.table import checked_jobs, flags, whole_numbers
from casestudies.logs.formats.table import Table
from casestudies.logs.runs import Reading
from casestudies.logs.text import LogFile, listed
from casestudies.logs.values import Batches
from casestudies.metadata import Metadata

_VARIED = [*columns_of(Kind.ID, Kind.MOMENT), "runtime", "wait"]
_LEAST_BYTES_PER_ROW = 8
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
VERSION = 1
_KEY = b"casestudies"
_ROWS_PER_PART = 2**20


class _Account(msgspec.Struct):
    """What must be well formed in the metadata, since every command shows it."""

    skipped: dict[str, int] = {}
    notes: list[str] = []
    columns_used: list[str] = []
    columns_ignored: list[str] = []


def write_parquet(jobs: pd.DataFrame, path: Path) -> None:
    """With a description of our own, so that the file outlives the pandas that wrote it."""
    bare = jobs.copy(deep=False)
    bare.attrs = {}
    description = {
        "version": VERSION,
        "attrs": {key: value for key, value in jobs.attrs.items() if key not in ("slurm_conf", "sacctmgr")},  # Paths.
        "categories": {name: bare[name].cat.categories.tolist() for name in bare.select_dtypes("category")},
        "nullable": [name for name, dtype in bare.dtypes.items() if isinstance(dtype, pd.Int64Dtype)],
        "notes": [to_stored(note) for note in Metadata(jobs).notes],
    }
    schema = pa.Schema.from_pandas(bare, preserve_index=False)
    schema = schema.with_metadata({**schema.metadata, _KEY: json.dumps(description, default=_plain)})
    repetitive = [name for name in jobs if name not in _VARIED]
    with pq.ParquetWriter(path, schema, use_dictionary=repetitive, write_page_checksum=True) as writer:
        for first in range(0, len(bare), _ROWS_PER_PART):
            part = bare.iloc[first : first + _ROWS_PER_PART]
            writer.write_table(pa.Table.from_pandas(part, schema, preserve_index=False, nthreads=1))


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def restore(file: LogFile) -> pd.DataFrame | None:
    """The table as it was written. None if the file isn't ours."""
    with _opened(file) as opened:
        if _KEY not in (metadata := opened.schema_arrow.metadata or {}):
            return None
        description = json.loads(metadata[_KEY])
        if description["version"] > VERSION:
            raise InputError(f"{file.name} is in version {description['version']} of our format; update casestudies")
        sentences = msgspec.convert(description["attrs"], _Account).notes
        columns = {}
        for name in opened.schema_arrow.names:  # One at a time, to hold little more than the table itself.
            columns[name] = _column(opened.read([name], use_threads=False)[0], name, description)
            pa.default_memory_pool().release_unused()
        jobs = pd.DataFrame(columns, copy=False)
        jobs.attrs = dict(description["attrs"])
        if typed := {note: note for note in map(from_stored, description.get("notes", []))}:
            Metadata(jobs).notes = [typed.get(sentence, sentence) for sentence in sentences]
        return jobs


def _column(values: pa.ChunkedArray, name: str, description: Mapping[str, Any]) -> pd.Series:
    if name in description["categories"]:
        known = description["categories"][name]
        categories = pd.Index(known, dtype=None if known else "str")
        return values.to_pandas().astype("category").cat.set_categories(categories)
    if name in description["nullable"]:
        numbers = np.require(values.fill_null(0).to_numpy(), np.int64, "W")
        return pd.Series(pd.arrays.IntegerArray(numbers, np.array(values.is_null())), copy=False)
    column = values.to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get if values.null_count else None)
    return column.copy() if column.dtype.kind in "iuf" else column  # Arrow's memory can't be written to.


@contextmanager
def _opened(file: LogFile) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file.path, page_checksum_verification=True, pre_buffer=False) as stored:
            file.require_within_limit(stored.metadata.num_rows * _LEAST_BYTES_PER_ROW)
            yield stored
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {file.name} as Parquet, which may be truncated or damaged: {error}") from error


def read_stored(file: LogFile) -> pd.DataFrame | None:
    """The job table in one of our files, checked, since other programs can edit it. None if the file isn't ours."""
    if (stored := restore(file)) is None:
        return None
    metadata = Metadata(stored)
    metadata.format = metadata.format or "parquet"
    if not metadata.has("source"):
        metadata.source = file.name
    try:
        return checked_jobs(stored)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from error


def read_parquet(reading: Reading) -> None:
    reading.place = "row"
    if (jobs := read_stored(reading.file)) is not None:
        _add_stored(reading, jobs)
        return
    with _opened(reading.file) as stored:
        table = Table(reading, "parquet", stored.schema_arrow.names)
        table.read(_batches(reading, stored, table.wanted))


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
    columns["exclusive"] = np.where(flags(jobs, "exclusive", False), 1, -1)
    for name in jobs.columns.intersection(columns_of(Kind.ID, Kind.LABEL)):
        columns[name] = pa.chunked_array(pa.table({name: jobs[name].astype("str")})[0]).combine_chunks()
    reading.keep(np.arange(1, len(jobs) + 1), columns)
    if lost := jobs.columns.difference([*columns, "start", "end"]).tolist():
        reading.note("columns_lost", names=listed(lost))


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
