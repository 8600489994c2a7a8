"""The job table: the one schema that readers, generators and simulators share. See docs/logs.md."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from casestudies.base.clock import zone
from casestudies.base.notes import Note, words
from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.schema import ENVIRONMENTS, OUTCOME_COLUMNS, SCHEMA, STANDARD_COLUMNS, Column, Kind, columns_of
from casestudies.metadata import JobTable, Metadata

Integers = NDArray[np.int64]

_GIVEN = "given in Python"
_TEXT = pd.api.types.pandas_dtype("str")


def job_table(
    columns: Mapping[str, Any] | pd.DataFrame,
    *,
    cores: int | None = None,
    timezone: str | None = None,
    source: str = _GIVEN,
) -> pd.DataFrame:
    """Check and complete a table with at least `submit`, `runtime` and `cores`.

    The machine's size, its time zone and the table's provenance are kept in `attrs`. A table that has a time zone
    keeps it, unless another is given.
    """
    try:
        table = pd.DataFrame(columns)
    except ValueError as error:
        raise InputError(f"these columns don't make a table: {error}") from error
    if timezone is None and isinstance(columns, pd.DataFrame):
        timezone = Metadata(columns).timezone
    table.attrs = {"cores": cores, "timezone": timezone, "source": source}
    table = checked_jobs(table)
    for name in table.columns.intersection(columns_of(Kind.COUNT)).difference(STANDARD_COLUMNS):
        with suppress(InputError):  # It may be the user's own column of that name. Whatever reads it checks it.
            table[name] = _optional_whole_numbers(table, name)
    if contradiction := _contradicting_times(table):
        # Moving or lengthening a log's jobs for a replay leaves their recorded times behind.
        if not isinstance(columns, JobTable) or "start" not in table or (table.end < table.start).any():
            raise InputError(contradiction)
        table = table.drop(columns=OUTCOME_COLUMNS, errors="ignore")
        template = "The recorded start, end and wait no longer fit, and were dropped: {why}."
        Metadata(table).add_notes(Note("outcomes_dropped", template, why=words(contradiction)))
    return table


def checked_jobs(jobs: pd.DataFrame) -> pd.DataFrame:
    """A job table of the caller's own, with the standard columns and all times checked, and its metadata kept.

    Nothing that is already right is copied, so this is cheap enough to do on every table that comes in.
    """
    if not isinstance(jobs, pd.DataFrame):
        raise InputError(f"jobs must be a table, as read_log and job_table return, not {type(jobs).__name__}")
    if jobs.columns.has_duplicates:
        raise InputError(f"the job table has two columns named {jobs.columns[jobs.columns.duplicated()][0]!r}")
    table = JobTable(jobs, copy=False)  # Without attrs for now, which pandas copies at every step.
    table.index = pd.RangeIndex(len(table))
    types = dict(zip(table.columns.tolist(), table.dtypes.tolist(), strict=True))
    for name, column in SCHEMA.items():
        is_time = column.kind in (Kind.MOMENT, Kind.DURATION)
        if column.is_standard or (name in types and (is_time or column.kind is Kind.LINK)):
            _conform(table, name, column, types.get(name))
    if "start" in table and "end" not in table:
        table["end"] = table.start + table.runtime
    if "start" in table and "wait" not in table:
        table["wait"] = table.start - table.submit
    if table.columns.tolist()[: len(STANDARD_COLUMNS)] != STANDARD_COLUMNS:
        table = table[STANDARD_COLUMNS + [name for name in table if name not in STANDARD_COLUMNS]]
    table.attrs = {"cores": None, "timezone": None, "source": _GIVEN, "skipped": {}, "notes": []}
    table.attrs |= deepcopy(jobs.attrs)
    metadata = Metadata(table)
    zone(metadata.timezone)
    if metadata.cores is not None:
        metadata.cores = require_whole("cores", metadata.cores)
    return table


def checked_rows(jobs: pd.DataFrame) -> pd.DataFrame:
    """As `checked_jobs`, but with the table's own index, for results that line up with it."""
    return checked_jobs(jobs).set_axis(jobs.index)


def _conform(table: pd.DataFrame, name: str, column: Column, dtype: Any) -> None:
    """Give the column its declared type. If `dtype` is None, add it with missing values."""
    if column.kind is Kind.LABEL:
        if not _is_label(dtype):
            table[name] = labels(table, name)
    elif column.kind in (Kind.ID, Kind.LINK):
        if dtype is None or dtype != _TEXT:
            table[name] = as_text(table[name] if name in table else pd.Series(np.arange(1, len(table) + 1)))
    elif column.is_essential:
        values = whole_numbers(table, name)
        if dtype != np.int64:
            table[name] = values
    elif dtype is None:
        table[name] = pd.arrays.IntegerArray(np.zeros(len(table), np.int64), np.ones(len(table), bool))
    elif isinstance(dtype, pd.Int64Dtype):
        _checked(table, name)
    else:
        table[name] = _optional_whole_numbers(table, name)


def _contradicting_times(jobs: pd.DataFrame) -> str | None:
    """In words, the first row of a checked table whose times can't all be true."""
    if "start" not in jobs and "end" not in jobs:
        return None
    times = {name: jobs[name].array for name in ("submit", "start", "end", "wait", "runtime") if name in jobs}
    unknown_times = pd.arrays.IntegerArray(np.zeros(len(jobs), np.int64), np.ones(len(jobs), bool))
    submit, runtime = jobs.submit.to_numpy(), jobs.runtime.to_numpy()
    start, end, wait = (times.get(name, unknown_times) for name in ("start", "end", "wait"))
    faults = {
        "`end` is before `start`": end < start,
        "`start` is before `submit`": start < submit,
        "`end` is not `start` + `runtime`": end != start + runtime,
        "`wait` is not `start` - `submit`": wait != start - submit,
        "`end` is not `submit` + `wait` + `runtime`": end != wait + submit + runtime,
        "`end` is before `submit` + `runtime`": end < submit + runtime,
    }
    for fault, applies in faults.items():
        if (rows := np.flatnonzero(applies.to_numpy(bool, na_value=False))).size:
            values = ", ".join(f"{name}={column[rows[0]]}" for name, column in times.items())
            return f"{fault} in {len(rows):,} of {len(jobs):,} rows; row {rows[0]} has {values}"
    return None


def labels(jobs: pd.DataFrame, name: str) -> pd.Categorical:
    """A column as categories of text. In a table without it, all are missing."""
    if name not in jobs:
        return pd.Categorical.from_codes(np.full(len(jobs), -1, np.int8), pd.Index([], dtype="str"))
    values = jobs[name].astype("category")
    if not _is_label(values.dtype):
        # Joined tables may have 7 and "7", which are one label.
        codes, names = pd.factorize(as_text(values.cat.categories.to_series()))
        return pd.Categorical.from_codes(np.append(codes, -1)[values.cat.codes], pd.Index(names, dtype="str"))
    return values.array


def _is_label(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype == _TEXT


def as_text(values: pd.Series) -> pd.Series:
    """Ids as text, so that 7, 7.0 and "7" are one id and a missing one stays missing."""
    if values.dtype == "str":
        return values
    if values.dtype.kind in "iu" or (values.dtype.kind == "f" and (values.dropna() % 1 == 0).all()):
        values = values.astype("int64[pyarrow]").astype("string[pyarrow]")
    return values.astype("str")


def machine_cores(jobs: pd.DataFrame, cores: int | None = None) -> int:
    """The given machine size, or else the table's own."""
    if cores is None:
        cores = Metadata(jobs).cores
    if cores is None:
        source = Metadata(jobs).source
        raise InputError(f"{source} doesn't state its machine's size; give it as `cores` (--cores), or in a site file")
    return require_whole("cores", cores)


def whole_numbers(jobs: pd.DataFrame, name: str, missing: int | None = None) -> Integers:
    """A checked column as a plain array. Unknown values become `missing`, or an error if that is None."""
    if name not in jobs and missing is not None:
        return np.full(len(jobs), missing)
    values, is_missing = _checked(jobs, name)
    if not is_missing.any():
        return values
    if missing is None:
        raise InputError(f"column {name!r} is missing in {is_missing.sum()} rows")
    return np.where(is_missing, missing, values)


def real_numbers(jobs: pd.DataFrame, name: str) -> np.ndarray:
    """An optional column of finite numbers as a plain array, with 0 for unknown."""
    try:
        values = jobs[name].astype("Float64").to_numpy(float, na_value=0) if name in jobs else np.zeros(len(jobs))
    except (TypeError, ValueError) as error:
        raise InputError(f"column {name!r} must hold numbers") from error
    if not np.isfinite(values).all():
        raise InputError(f"column {name!r} must hold finite numbers")
    return values


def flags(jobs: pd.DataFrame, name: str, default: bool) -> NDArray[np.bool_]:
    """An optional column of true and false."""
    if name not in jobs:
        return np.full(len(jobs), default)
    try:
        return jobs[name].astype("boolean").to_numpy(bool, na_value=default)
    except (TypeError, ValueError) as error:
        raise InputError(f"column {name!r} must hold true or false") from error


def label_codes(jobs: pd.DataFrame, name: str, known: list[str]) -> NDArray[np.int8]:
    """The position in `known` of each label in an optional column, with -1 for missing."""
    if name not in jobs:
        return np.full(len(jobs), -1, np.int8)
    given = jobs[name].astype("category").array
    for label in given.categories.difference(known):
        if (given == label).any():
            raise unknown(f"value in column {name!r}:", label, known)
    return given.set_categories(known).codes


def parallel_environments(jobs: pd.DataFrame, node_slots: int) -> pd.Categorical:
    """Single-slot for one core. Otherwise the column `environment`, or else MPI for several `nodes`, or else MPI for
    more than `node_slots` cores."""
    cores, nodes = whole_numbers(jobs, "cores"), whole_numbers(jobs, "nodes", missing=0)
    stated = label_codes(jobs, "environment", ENVIRONMENTS)
    is_mpi = np.where(stated > 0, stated == 2, np.where(nodes > 0, nodes > 1, cores > node_slots))
    return pd.Categorical.from_codes((cores > 1) * (is_mpi + np.int8(1)), ENVIRONMENTS)


def _optional_whole_numbers(jobs: pd.DataFrame, name: str) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(*_checked(jobs, name), copy=True)


def _checked(jobs: pd.DataFrame, name: str) -> tuple[Integers, NDArray[np.bool_]]:
    if name not in jobs:
        raise InputError(f"the job table has no column {name!r}")
    declared = SCHEMA.get(name, Column(Kind.COUNT))
    low, high = declared.least, declared.most
    column = jobs[name].array
    try:
        if column.dtype.kind in "mM":
            raise TypeError("dates and durations don't say their unit")
        if column.dtype.kind != "i":
            column = pd.array(column, dtype="Int64")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"column {name!r} must hold whole numbers (times are seconds)") from error
    is_missing = np.asarray(column.isna())
    values = column.to_numpy(np.int64, na_value=low) if is_missing.any() else column.to_numpy(np.int64)
    if len(values) and not low <= values.min() <= values.max() <= high:
        row = int(np.argmax((values < low) | (values > high)))
        raise InputError(f"column {name!r} must lie between {low} and {high:.0e}, but row {row} has {values[row]}")
    return values, is_missing
