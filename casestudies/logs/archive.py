"""The Parallel Workloads Archive: its catalogue, and checked local copies of its logs."""

import codecs
import csv
import hashlib
import io
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.base.files import replacing, shipped
from casestudies.errors import InputError
from casestudies.logs.text import LogFile

TIMEOUT_SECONDS = 5.0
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
        return tuple(
            ArchiveLog(
                row["name"], int(row["cores"]), row["donor"], row["url"], row["sha256_of_text"], row["sha256_of_jobs"]
            )
            for row in csv.DictReader(file)
        )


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
        with replacing(cached) as partial:
            _download(log, partial)
            if not _is_intact(partial, log):
                raise _unavailable(log, "the download has the wrong checksum (the server may have sent an error page)")
    except OSError as error:
        raise _unavailable(log, f"{cached} can't be written ({error.strerror}); set CASESTUDIES_CACHE") from error
    return cached


def _download(log: ArchiveLog, target: Path) -> None:
    from casestudies.logs.download import DownloadFailed, download

    mirror = os.environ.get("CASESTUDIES_MIRROR")
    try:
        download(f"{mirror.rstrip('/')}/{log.file_name}" if mirror else log.url, target, log.name, TIMEOUT_SECONDS)
    except DownloadFailed as error:
        raise _unavailable(log, str(error)) from error


def _is_intact(path: Path, log: ArchiveLog) -> bool:
    """Whether it has the catalogue's text or, failing that, its jobs: copies differ in their comments and spacing."""
    digest = hashlib.sha256()
    try:
        for piece in LogFile(path, path.name).unpacked():
            digest.update(piece)
        return digest.hexdigest() == log.sha256_of_text or sha256_of_jobs(path) == log.sha256_of_jobs
    except ValueError:  # It can't be unpacked, or isn't SWF.
        return False


def sha256_of_jobs(path: Path) -> str:
    """Of an SWF file's jobs as numbers, and its header's start time, time zone and size.

    It doesn't use the reader, so that what that learns to read can't change the checksum.
    """
    text = bytearray()
    for piece in LogFile(path, path.name).unpacked():
        text += piece
        if len(text) > _MOST_TEXT_BYTES:
            raise InputError(f"{path.name} is larger than any log of the archive")
    header = dict(_MACHINE_LINE.findall(bytes(text).removeprefix(codecs.BOM_UTF8)))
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
