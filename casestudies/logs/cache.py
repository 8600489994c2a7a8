"""Parsed logs, kept under a digest of everything that made them. No fault here ever stops a reading."""

import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from casestudies.base.files import sha256
from casestudies.errors import InputError
from casestudies.logs.archive import cache_folder
from casestudies.logs.described import describe, restore
from casestudies.logs.text import LogFile

_DEFAULT_MEGABYTES = 2000
_FAULTS = (OSError, ValueError, RuntimeError, pa.ArrowException)


def cached(files: Sequence[LogFile], options: object, parse: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not (limit := _limit_bytes()):
        return parse()
    try:
        folder, key = cache_folder() / "parsed", _key(files, options)
    except _FAULTS:
        return parse()
    with suppress(*_FAULTS):
        for path in folder.glob(f"{key}-*.arrow"):
            if path.stem == f"{key}-{sha256(path)}":
                jobs = _load(path)
                with suppress(OSError):
                    os.utime(path)
                return jobs
            path.unlink()
    jobs = parse()
    with suppress(*_FAULTS):
        if _key(files, options) == key:  # A live log may have grown meanwhile.
            _save(jobs, folder, key)
            _trim(folder, limit)
    return jobs


def _limit_bytes() -> float:
    text = os.environ.get("CASESTUDIES_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e6
    raise InputError(f"CASESTUDIES_CACHE_MB must be a number of megabytes, or 0 for no cache, not {text!r}")


@cache
def _code_digest() -> list[str]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [pd.__version__, pa.__version__, *map(sha256, sources)]


def _key(files: Sequence[LogFile], options: object) -> str:
    contents = [(file.name, file.is_named, sha256(file.path)) for file in files]
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii((contents, options, _code_digest()))).hex


def _save(jobs: pd.DataFrame, folder: Path, key: str) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' names.
    schema, parts = describe(jobs)
    partial = folder / f".{uuid.uuid4().hex}"
    try:
        with pa.ipc.new_file(partial, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for part in parts:
                writer.write_table(part)
        partial.replace(folder / f"{key}-{sha256(partial)}.arrow")  # The name shows any later damage.
    finally:
        partial.unlink(missing_ok=True)


def _load(path: Path) -> pd.DataFrame:
    with pa.OSFile(str(path)) as file:
        schema = pa.ipc.open_file(file).schema

        def column(name: str) -> pa.ChunkedArray:
            only = pa.ipc.IpcReadOptions(included_fields=[schema.get_field_index(name)])
            return pa.ipc.open_file(file, options=only).read_all()[0]

        return restore(schema, column)


def _trim(folder: Path, limit: float) -> None:
    """Keep the most recently used files that fit. What a killed process left ages out with the rest."""
    entries = sorted(((path.stat(), path) for path in folder.iterdir()), key=lambda entry: -entry[0].st_mtime_ns)
    for status, path in entries:
        if status.st_size <= limit:
            limit -= status.st_size
        else:
            path.unlink(missing_ok=True)
