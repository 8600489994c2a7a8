"""Files that someone saves while a command runs. A command `watch`es its outputs, and `replacing` spares those."""

import re
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

from casestudies.errors import InputError

_Stamp = tuple[int, int, int] | None

_seen: dict[Path, _Stamp] = {}  # The watched files and folders, and the files that were in those.
_spared: list[Path] = []


def watch(*places: Path) -> None:
    """Note how these files or folders are now. Call it before reading them, and before any long work."""
    for place in places:
        place = place.resolve() if place.is_dir() else _standing_place(place)
        if not _is_watched(place):
            for path in [place, *place.rglob("*")]:
                _seen.setdefault(path, _stamp(path))


def has_changed(path: Path) -> bool:
    path = _standing_place(path)
    return _is_watched(path) and _stamp(path) not in (None, _seen.get(path))


def accept(path: Path) -> None:
    """The file as it is now may be replaced."""
    if _is_watched(path := _standing_place(path)):
        _seen[path] = _stamp(path)


def place_for(path: Path) -> Path:
    """Where to save: `path` itself, unless it has changed, and then a free name beside it."""
    if not has_changed(path):
        return path
    names = (path.with_name(f"{path.stem}.new{number}{path.suffix}") for number in count(1))
    beside = next(name for name in names if not name.exists())
    print(f"warning: {path} changed during this run, so it is kept; the run's version is {beside}", file=sys.stderr)
    _spared.append(path)
    return beside


def is_saved_beside(path: Path) -> bool:
    return bool(re.search(r"\.new\d+$", path.stem))


def require_none_spared() -> None:
    if _spared:
        raise InputError(f"the run finished, but didn't replace what changed meanwhile: {', '.join(map(str, _spared))}")


def stop_watching() -> None:
    _seen.clear()
    _spared.clear()


def _standing_place(path: Path) -> Path:
    return path.parent.resolve() / path.name  # A link to a file is replaced where it stands.


def _is_watched(path: Path) -> bool:
    return any(place in _seen for place in (path, *path.parents))


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
