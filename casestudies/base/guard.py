"""The one check between what a command reads and what it writes."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from casestudies.base.changes import watch
from casestudies.errors import InputError

_Identity = tuple[int, int]


class Guard:
    """Knows a run's inputs by the files themselves, so that no link or other spelling of a path gets past it.

    Each input is a file or a folder of logs, with the words for what it is.
    """

    def __init__(self, inputs: Iterable[tuple[Path, str]] = ()) -> None:
        self._files: dict[_Identity, str] = {}
        self._folders: dict[_Identity, Path] = {}
        for path, kind in inputs:
            if path.is_dir() and (identity := _identity(path)):
                self._folders[identity] = path
            for file in [path, *path.rglob("*")]:
                if file.is_file() and (identity := _identity(file)):
                    self._files.setdefault(identity, f"{kind} {file}")

    def check(self, *targets: Path) -> None:
        """Refuse files or folders whose writing would replace an input, or add to a folder that is read as a log."""
        for target in targets:
            if (identity := _identity(target)) in self._files:
                raise InputError(f"writing {target} would overwrite {self._files[identity]}; choose another output")
            # A link is replaced where it stands, unless it is a folder's.
            for place in (target.parent.resolve() / target.name, target.resolve()):
                for folder in (place, *place.parents):
                    if (identity := _identity(folder)) in self._folders:
                        raise InputError(
                            f"writing {target} would overwrite a log or land among its files, in "
                            f"{self._folders[identity]}, and be read as jobs; choose an output outside that folder"
                        )

    def reserve(self, *targets: Path) -> None:
        """Check them before a command's work, and watch them during it."""
        self.check(*targets)
        watch(*targets)

    def is_input(self, path: Path) -> bool:
        return _identity(path) in self._files


def _identity(path: Path) -> _Identity | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
