"""Parsed logs, kept under a digest of everything that made them. No fault here ever stops a reading."""

import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from casestudies.base.files import replacing, sha256
from casestudies.errors import InputError
from casestudies.logs.archive import cache_folder
from casestudies.logs.formats.parquet import restore, write_parquet
from casestudies.logs.text import LogFile

_DEFAULT_MEGABYTES = 2000
_FAULTS = (OSError, ValueError, RuntimeError, pa.ArrowException)


def cached(files: Sequence[LogFile], options: object, parse: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    if not (limit_bytes := _limit_bytes()):
        return parse()
    try:
        folder, key = cache_folder() / "parsed", _key(files, options)
    except _FAULTS:
        return parse()
    with suppress(*_FAULTS):
        for path in folder.glob(f"{key}-*"):
            if path.name == f"{key}-{sha256(path)}" and (jobs := restore(LogFile(path, path.name))) is not None:
                with suppress(OSError):
                    os.utime(path)
                return jobs
    jobs = parse()
    with suppress(*_FAULTS):
        if _key(files, options) == key:  # A live log may have grown meanwhile.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds users' names.
            with replacing(path := folder / uuid.uuid4().hex) as partial:
                write_parquet(jobs, partial)
            path.replace(folder / f"{key}-{sha256(path)}")  # The name shows any later damage.
            _trim(folder, limit_bytes)
    return jobs


def _limit_bytes() -> float:
    text = os.environ.get("CASESTUDIES_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e6
    raise InputError(f"CASESTUDIES_CACHE_MB must be a number of megabytes, or 0 for no cache, not {text!r}")


@cache
def _code_digest() -> list[str]:
    return [pd.__version__, pa.__version__, *map(sha256, sorted(Path(__file__).parents[1].rglob("*.py")))]


def _key(files: Sequence[LogFile], options: object) -> str:
    contents = [(file.name, file.is_named, sha256(file.path)) for file in files]
    return uuid.uuid5(uuid.NAMESPACE_URL, ascii((contents, options, _code_digest()))).hex


def _trim(folder: Path, limit_bytes: float) -> None:
    """Keep the most recently used files that fit."""
    for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns):
        if (size := path.stat().st_size) <= limit_bytes:
            limit_bytes -= size
        else:
            path.unlink(missing_ok=True)
