"""Outputs are made in a hidden folder, and take the place of earlier ones only when they are complete."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from casestudies.base.changes import has_changed
from casestudies.base.files import files_in, replacing
from casestudies.base.guard import Guard
from casestudies.presentation.provenance import files_made, read_record, write_record


def publish(made: Path, target: Path, guard: Guard, suffix: str = "") -> None:
    """Replace one notebook's outputs. What only its last run made goes; whatever else the folder holds stays."""
    names = list(files_in(made))
    guard.check(*(target / name for name in names))
    if record := read_record(made, suffix):
        write_record(made, record | {"files": names}, suffix)
    for name, path in files_made(target, suffix).items():
        if name not in names and not guard.is_input(path) and not has_changed(path):
            path.unlink()
    move_all(made, target)


def move_all(source: Path, target: Path) -> None:
    for name, path in files_in(source).items():
        with replacing(target / name) as partial:
            shutil.move(path, partial)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C to the end of the block, so that old and new outputs aren't left mixed."""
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
