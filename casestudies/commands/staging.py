"""Outputs are made in a hidden folder, and take the place of earlier ones only when they are complete."""

import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from casestudies.base.leftovers import owned_name, remove_abandoned
from casestudies.errors import InputError
from casestudies.logs.guard import Guard
from casestudies.presentation.provenance import files_made, read_record, write_record


@contextmanager
def staging_in(folder: Path) -> Iterator[Path]:
    """Inside the target, so that moving a file into place is a rename and can't run out of space."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, but the outputs need a folder")
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)
    staging = folder.resolve() / owned_name("staging")
    staging.mkdir(mode=0o700)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def publish(made: Path, target: Path, guard: Guard) -> None:
    """Replace a run's folder. What only the last run made goes; whatever else the user keeps there stays."""
    names = sorted(path.relative_to(made).as_posix() for path in made.rglob("*") if path.is_file())
    guard.check(*(target / name for name in names))
    if record := read_record(made):
        write_record(made, record | {"files": names})
    for name, path in files_made(target).items():
        if name not in names and not guard.is_input(path):
            path.unlink()
    move_all(made, target)


def move_all(source: Path, target: Path) -> None:
    for path in sorted(source.rglob("*")):
        if path.is_file():
            move(path, target / path.relative_to(source))


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C to the end of the block, so that old and new outputs aren't left mixed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
    if received:
        raise KeyboardInterrupt
