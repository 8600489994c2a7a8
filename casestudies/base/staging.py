"""Hidden folders for work in progress. Their names say whose they are, so a later run can clear up after a kill."""

import os
import re
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from casestudies.errors import InputError

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_NAME = re.compile(r"\.staging-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-\w+")
_UNTOUCHED_SECONDS = 24 * 3600


def as_folder(path: Path) -> Path:
    """The path, unless a file is in its place."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, but the output needs a folder")
    return path


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """Only its owner can look in. It lies inside the target, so that moving a file into place is a rename."""
    as_folder(folder).mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    prefix = f".staging-{_HOST}-{os.getpid()}-"
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.resolve(), ignore_cleanup_errors=True) as staging:
        yield Path(staging)


def remove_abandoned(folder: Path) -> None:
    """Remove what ended processes left. Where the process can't be seen from here, wait until a day has passed."""
    for path in folder.glob(".staging-*"):
        with suppress(OSError):  # Another run may be removing it too, or it is another user's.
            owner = _NAME.fullmatch(path.name)
            if owner and (_has_ended(int(owner["pid"])) if owner["host"] == _HOST else _is_untouched(path)):
                shutil.rmtree(path)


def _has_ended(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _is_untouched(path: Path) -> bool:
    return time.time() - max(part.lstat().st_mtime for part in [path, *path.rglob("*")]) > _UNTOUCHED_SECONDS
