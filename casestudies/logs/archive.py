"""The Parallel Workloads Archive: its catalogue, and checked local copies of its logs."""

import codecs
import csv
import hashlib
import io
import os
import re
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd
from tqdm import tqdm

from casestudies import __version__
from casestudies.base.files import shipped
from casestudies.base.notes import passing_bar
from casestudies.errors import InputError
from casestudies.logs.text import LogFile

TIMEOUT_SECONDS = 5.0
_SLOWEST_BYTES_PER_SECOND = 5_000
# A notebook asks for many logs in a row, and shouldn't sit out a dead server for each.
_FILES_BEFORE_GIVING_UP, _GIVE_UP_SECONDS = 2, 60
_unanswered: dict[str | None, list[float]] = defaultdict(list)  # When, by mirror.
# SWF's id, submit, wait, runtime, cores used and asked for, request, status, user, group and queue, counted from 0.
_JOB_FIELDS = [0, 1, 2, 3, 4, 7, 8, 10, 11, 12, 14]
_MACHINE_LINE = re.compile(rb"(?m)^\s*;\s*(UnixStartTime|TimeZoneString|MaxProcs|MaxNodes)\s*:[ \t]*(\S+)")
_MOST_TEXT_BYTES = 200 * 2**20  # Several times the largest log.


class LogUnavailable(InputError):
    """An archive log could not be had, or not with the right checksum."""


@dataclass(frozen=True)
class ArchiveLog:
    name: str
    cores: int
    donor: str
    url: str
    sha256_of_text: str
    sha256_of_jobs: str = ""

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def file_names(self) -> list[str]:
        """As published, and unpacked."""
        return [self.file_name, self.file_name.removesuffix(".gz")]


@cache
def catalogue() -> tuple[ArchiveLog, ...]:
    with shipped("data", "archive.csv").open(encoding="utf-8", newline="") as file:
        return tuple(msgspec.convert(list(csv.DictReader(file)), list[ArchiveLog], strict=False))


def find(name: str) -> ArchiveLog | None:
    """The log with this short name or file name, in any letter case and with or without its endings."""
    for log in catalogue():
        spellings = [log.name, *log.file_names, log.file_name.removesuffix(".swf.gz")]
        if name.lower() in map(str.lower, spellings):
            return log
    return None


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get("CASESTUDIES_CACHE") or pooch.os_cache("casestudies")).expanduser()


def own_copy(log: ArchiveLog) -> Path | None:
    """The log's file in the folder that CASESTUDIES_DATA names, unchecked."""
    folder = os.environ.get("CASESTUDIES_DATA")
    paths = [Path(folder, name).expanduser() for name in log.file_names] if folder else []
    return next((path for path in paths if path.is_file()), None)


def fetch(log: ArchiveLog, offline: bool = False) -> Path:
    """A checked copy of the log: from CASESTUDIES_DATA, the cache or the archive, in that order."""
    if own := own_copy(log):
        if not _is_intact(own, log):
            raise _unavailable(log, f"{own.name} in CASESTUDIES_DATA has the wrong checksum")
        return own
    cached = cache_folder() / log.file_name
    if _is_intact(cached, log):
        return cached
    if offline:
        reason = "its cached copy has the wrong checksum" if cached.exists() else "it isn't cached"
        raise _unavailable(log, f"{reason}, and this run is offline")
    try:
        cached.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".download-", dir=cached.parent) as folder:
            if not _is_intact(downloaded := _download(log, folder), log):
                raise _unavailable(log, "the download has the wrong checksum (the server may have sent an error page)")
            downloaded.replace(cached)
    except OSError as error:
        raise _unavailable(log, f"{cached} can't be written ({error.strerror}); set CASESTUDIES_CACHE") from error
    return cached


def _download(log: ArchiveLog, folder: str) -> Path:
    """Within seconds, or not at all. A failure is tried once more."""
    import pooch

    mirror = os.environ.get("CASESTUDIES_MIRROR")
    if sum(time.monotonic() < when + _GIVE_UP_SECONDS for when in _unanswered[mirror]) >= _FILES_BEFORE_GIVING_UP:
        raise _unavailable(log, "a moment ago, the server did not answer")
    url = f"{mirror.rstrip('/')}/{log.file_name}" if mirror else log.url
    pooch.get_logger().setLevel("WARNING")
    source = pooch.create(folder, "", registry={log.file_name: None}, urls={log.file_name: url}, retry_if_failed=1)
    headers = {"User-Agent": f"casestudies/{__version__}"}
    try:
        with _WatchedProgress(log.name) as bar:
            downloader = pooch.HTTPDownloader(bar, timeout=TIMEOUT_SECONDS, headers=headers)
            return Path(source.fetch(log.file_name, downloader=downloader))
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None):  # From writing the file.
            raise
        if (response := getattr(error, "response", None)) is not None:
            raise _unavailable(log, f"the server refused it ({response.status_code} {response.reason})") from error
        _unanswered[mirror].append(time.monotonic())
        cause: BaseException = error
        while earlier := cause.__cause__ or cause.__context__:
            cause = earlier
        detail = re.sub(r"\S*@", "", str(cause))  # A proxy's address may hold a password.
        advice = "On a network with a proxy or its own certificates, check https_proxy and REQUESTS_CA_BUNDLE"
        raise _unavailable(log, f"the download failed ({detail}). {advice}") from error


class _WatchedProgress(tqdm):
    """A progress bar that also ends a download that only trickles, which no time-out would."""

    def __init__(self, label: str) -> None:
        super().__init__(desc=label, unit="B", unit_scale=True, **passing_bar())
        self._deadline = time.monotonic() + 3 * TIMEOUT_SECONDS

    def __bool__(self) -> bool:
        return True

    def update(self, n: float = 1) -> None:
        super().update(n)
        self._deadline += n / _SLOWEST_BYTES_PER_SECOND
        if time.monotonic() > self._deadline:
            raise TimeoutError("it was too slow")


def _is_intact(path: Path, log: ArchiveLog) -> bool:
    """Whether it has the catalogue's text or, failing that, its jobs: copies differ in their comments and spacing."""
    try:
        text = LogFile(path, path.name).first_bytes(_MOST_TEXT_BYTES)
        return hashlib.sha256(text).hexdigest() == log.sha256_of_text or sha256_of_jobs(text) == log.sha256_of_jobs
    except ValueError:  # It can't be unpacked, or isn't SWF.
        return False


def sha256_of_jobs(text: bytes) -> str:
    """Of an SWF file's jobs as numbers, and its header's start time, time zone and size.

    It doesn't use the reader, so that what that learns to read can't change the checksum.
    """
    header = dict(_MACHINE_LINE.findall(text.removeprefix(codecs.BOM_UTF8)))
    size = header.get(b"MaxProcs", header.get(b"MaxNodes"))
    machine = [header.get(b"UnixStartTime"), header.get(b"TimeZoneString"), size]
    rows = io.BytesIO(re.sub(rb";.*", b"", text))
    jobs = pd.read_csv(rows, sep=r"\s+", header=None, usecols=_JOB_FIELDS, dtype=float).to_numpy()
    return hashlib.sha256(repr(machine).encode() + np.rint(jobs).astype("<f8").tobytes()).hexdigest()


def _unavailable(log: ArchiveLog, reason: str) -> LogUnavailable:
    return LogUnavailable(
        f"{log.name} is not available: {reason}. To get it by hand, save {log.url} "
        "in a folder and set CASESTUDIES_DATA to that folder."
    )
