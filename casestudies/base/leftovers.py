"""Hidden files and folders of work in progress. Their names say whose they are, so a later run can clear up a kill."""

import os
import re
import shutil
import socket
import time
import uuid
import zlib
from contextlib import suppress
from pathlib import Path

_NAME = re.compile(r"\.(?:staging|partial)-(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{12}(?:\.\w+)?")
# Version 0.1's names have no owner. Its folders hold nothing but these.
_UNOWNED_NAME = re.compile(r"\.staging-[a-z0-9_]{8}")
_UNOWNED_CONTENTS = {"nas", "trestles", "scc", "newcastle", "wrapping", "report", "report.html"}
_UNTOUCHED_SECONDS = 24 * 3600


def owned_name(kind: str) -> str:
    """A new name for this process's `staging` folder or `partial` file."""
    return f".{kind}-{_host()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"


def remove_abandoned(folder: Path) -> None:
    """Remove what ended processes left. Where the process can't be seen from here, wait until a day has passed."""
    for path in [*folder.glob(".staging-*"), *folder.glob(".partial-*")]:
        with suppress(OSError):  # Another run may be removing it too, or it is another user's.
            if not path.is_symlink() and _is_abandoned(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_abandoned(path: Path) -> bool:
    if owner := _NAME.fullmatch(path.name):
        return _has_ended(int(owner["pid"])) if owner["host"] == _host() else _is_untouched(path)
    is_ours = _UNOWNED_NAME.fullmatch(path.name) and {inner.name for inner in path.iterdir()} <= _UNOWNED_CONTENTS
    return bool(is_ours) and _is_untouched(path)


def _has_ended(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _is_untouched(path: Path) -> bool:
    return time.time() - max(part.lstat().st_mtime for part in [path, *path.rglob("*")]) > _UNTOUCHED_SECONDS


def _host() -> str:
    return f"{zlib.crc32(socket.gethostname().encode()):08x}"
