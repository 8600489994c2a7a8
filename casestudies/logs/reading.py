"""Turn what a user calls a log (files, folders, archive names) into one job table."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from casestudies.base.notes import is_kind, passing_bar
from casestudies.cluster import cluster_of
from casestudies.errors import InputError, require_whole
from casestudies.exports import settle_period
from casestudies.logs.cache import cached
from casestudies.logs.columns import checked_mapping
from casestudies.logs.detection import detect
from casestudies.logs.formats.parquet import read_stored
from casestudies.logs.merging import merge
from casestudies.logs.runs import EmptyFile, NotALog, Options, Reading
from casestudies.logs.site_file import apply_site, check_settings, read_site
from casestudies.logs.sources import Source, log_files
from casestudies.logs.store import Store
from casestudies.logs.text import LogFile, listed
from casestudies.metadata import Metadata, as_job_table


def read_log(
    log: Source | Iterable[Source],
    *,
    cores: int | None = None,
    timezone: str | None = None,
    site: Source | None = None,
    columns: Mapping[str, Any] | None = None,
    date_format: str | None = None,
    offline: bool = False,
    cache: bool = True,
    progress: bool = False,
) -> pd.DataFrame:
    """Read a file, a folder, an archive log by name, or several of these from one machine. See docs/logs.md.

    `columns` gives a table's own names for ours, such as `{"submit": "Queued at"}`, and `date_format` a strftime
    pattern. The arguments override the `site` file, which overrides the log's own header.
    """
    settings = read_site(Path(site).expanduser()) if site is not None else {}
    given = {
        "cores": None if cores is None else require_whole("cores", cores),
        "timezone": timezone,
        "date_format": date_format,
    }
    settings |= check_settings({key: value for key, value in given.items() if value is not None})
    mapping = settings.get("columns", {}) | checked_mapping({} if columns is None else columns)
    conventions = {key: value for key, value in settings.items() if key in ("memory_unit", "memory_per", "gpus_per")}
    log_timezone = settings.get("log_timezone", settings.get("timezone"))
    options = Options(log_timezone, settings.get("date_format"), mapping, conventions)
    stated: dict[str, Any] = {key: settings[key] for key in ("cores", "timezone", "cluster") if key in settings}

    with ExitStack() as stack:

        def scratch_file() -> Path:
            return Path(stack.enter_context(TemporaryDirectory()), "copy")

        sources = [
            log_files(source, offline, scratch_file) for source in ([log] if isinstance(log, str | PathLike) else log)
        ]
        if not sources:
            raise InputError("no log was named")
        files = [file for _, found in sources for file in found]
        names = [name for name, _ in sources]
        source = ", ".join(names) if len(names) <= 8 else f"{', '.join(names[:3])} and {len(names) - 3:,} more"
        parse = partial(_parse, files, options, stated, source, progress)
        jobs = _stored_table(files, stated)
        if jobs is None:
            jobs = cached(files, (options, stated, source), parse) if cache else parse()
    settle_period(jobs)
    apply_site(jobs, settings)
    _require_conventions(jobs)
    return as_job_table(jobs)


def _require_conventions(jobs: pd.DataFrame) -> None:
    """On nodes that can run out of memory or GPUs, what a request means decides the waits."""
    nodes = cluster.nodes if (cluster := cluster_of(jobs)) else []
    kinds = ["usual_memory_unit", "usual_memory_per"] if any(like.memory_mb for like in nodes) else []
    kinds += ["usual_gpus_per"] if any(like.gpus for like in nodes) else []
    if doubts := [note for note in Metadata(jobs).notes if is_kind(note, *kinds)]:
        raise InputError(" ".join(["what fits on the nodes depends on settings that the log doesn't show.", *doubts]))


def _stored_table(files: Sequence[LogFile], stated: Mapping[str, Any]) -> pd.DataFrame | None:
    """One of our own Parquet files, read alone, comes back whole."""
    if len(files) > 1 or "cluster" in stated:
        return None
    jobs = read_stored(files[0]) if files[0].first_bytes().startswith(b"PAR1") else None
    if jobs is not None:
        metadata = Metadata(jobs)
        metadata.cores = stated.get("cores", metadata.cores)
        metadata.timezone = stated.get("timezone", metadata.timezone)
    return jobs


def _parse(
    files: Sequence[LogFile], options: Options, stated: Mapping[str, Any], source: str, progress: bool
) -> pd.DataFrame:
    readings: list[Reading] = []
    store, passed_over = Store(), []
    size = sum(file.path.stat().st_size for file in files)
    bar = tqdm(desc="reading", total=size, unit="B", unit_scale=True, disable=not progress, **passing_bar())
    # Unreadable values are infinite, and arithmetic on them is expected.
    with bar, np.errstate(all="ignore"):
        for file in files:
            file.advance = bar.update
            reading = Reading(file, options, store, readings[-1] if readings else None)
            try:
                detect(reading)(reading)
            except NotALog as error:
                if len(files) == 1 or (file.is_named and not isinstance(error, EmptyFile)):
                    raise
                passed_over.append((file, error))
                continue
            reading.finish()
            readings.append(reading)
        if not readings:
            raise passed_over[0][1]
        if passed_over:
            names = listed([file.name for file, _ in passed_over])
            readings[0].note("files_passed_over", count=len(passed_over), names=names)
        return merge(store, readings, stated, source)
