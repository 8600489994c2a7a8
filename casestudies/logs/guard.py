"""The one check between what a command reads and what it writes."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from casestudies.cluster.slurm_conf import included_files
from casestudies.errors import InputError
from casestudies.logs import archive
from casestudies.logs.site_file import read_site
from casestudies.logs.sources import Source
from casestudies.logs.text import LogFile

_Identity = tuple[int, int]


class Guard:
    """Knows a run's inputs by the files themselves, so that no link or other spelling of a path gets past it."""

    def __init__(self, logs: Iterable[Source] = (), site: Source | None = None) -> None:
        self._files: dict[_Identity, str] = {}
        self._folders: dict[_Identity, Path] = {}
        for log in filter(None, logs):
            path = Path(log).expanduser()
            if path.is_dir() and (identity := _identity(path)):
                self._folders[identity] = path
            for file in path.rglob("*") if path.is_dir() else [path]:
                self._add(file, "the log")
        for entry in archive.catalogue():
            for copy in filter(None, [archive.own_copy(entry), archive.cache_folder() / entry.file_name]):
                self._add(copy, "the archive's log")
        if site and Path(site).expanduser().is_file():  # A pipe can be read only once.
            self._add(Path(site).expanduser(), "the site file")
            settings = read_site(Path(site).expanduser())
            if slurm_conf := settings.get("slurm_conf"):
                self._add_slurm_conf(Path(slurm_conf))
            for name in settings.get("sacctmgr", ()):
                self._add(Path(name), "the site file's sacctmgr")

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

    def is_input(self, path: Path) -> bool:
        return _identity(path) in self._files

    def _add_slurm_conf(self, path: Path) -> None:
        if path.is_file() and not self.is_input(path):
            self._add(path, "the site file's slurm_conf")
            with suppress(InputError):  # Whoever needs its settings reports that.
                for name in re.findall(r"(?im)^[ \t]*include[ \t]+([^#\n]+)", LogFile(path, str(path)).text()):
                    for included in included_files(path, name.replace("%c", "*")):
                        self._add_slurm_conf(included)

    def _add(self, path: Path, kind: str) -> None:
        if path.is_file() and (identity := _identity(path)):
            self._files.setdefault(identity, f"{kind} {path}")


def _identity(path: Path) -> _Identity | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
