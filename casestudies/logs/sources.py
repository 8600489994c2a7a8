"""From what a user names (files, folders, bundles, pipes, archive logs) to plain files."""

import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import IO

from casestudies.errors import InputError
from casestudies.logs import archive
from casestudies.logs.text import LogFile

Source = str | PathLike[str]
_HIDDEN = re.compile(r"(?:^|/)(?:\.(?!/)|__MACOSX)")


def archive_entry(source: Source) -> archive.ArchiveLog | None:
    """The archive log that `source` names. A file or folder of the same name comes first."""
    return None if Path(source).expanduser().exists() else archive.find(str(source))


def log_files(source: Source, offline: bool, scratch: Callable[[], Path]) -> tuple[str, list[LogFile]]:
    """The source's short name, and its files. What can't be read where it is goes to a `scratch` file."""
    if not str(source).strip():
        raise InputError("a log's name is empty")
    if entry := archive_entry(source):
        return entry.name, [LogFile(archive.fetch(entry, offline), entry.name)]
    path = Path(source).expanduser()
    if not path.exists():
        nearest = get_close_matches(str(source), [log.name for log in archive.catalogue()], n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else "`casestudies data list` shows the archive's names."
        looked = f"Looked for {path.absolute()}, and among the archive's logs."
        raise InputError(f"{source}: no such file, folder or archive log. {looked} {hint}")
    name = _printable(path.name or path.resolve().name)
    if path.is_dir():
        found = {file: file.relative_to(path).as_posix() for file in sorted(path.rglob("*")) if file.is_file()}
        files = [LogFile(file, _printable(inner), False) for file, inner in found.items() if not _HIDDEN.search(inner)]
    elif path.is_file():
        files = [LogFile(path, name)]
    else:  # A pipe can be read only once.
        files = [LogFile(_copied(path.open("rb"), scratch()), name)]
    files = [member for file in files for member in _members(file, scratch)]
    if not files:
        raise InputError(f"{path} is empty")
    return name, files


def _printable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="replace")


def _copied(stream: IO[bytes], target: Path) -> Path:
    with stream, target.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return target


def _members(file: LogFile, scratch: Callable[[], Path]) -> list[LogFile]:
    """The files in a zip or tar bundle; otherwise the file itself."""
    start, packed_bytes = file.first_bytes(), file.path.stat().st_size
    is_zip, is_tar = start.startswith(b"PK\x03\x04"), start[257:262] == b"ustar"
    if not (is_zip or is_tar or start.startswith((b"PAR1", b"SQLite format 3"))):
        return [file]
    with file.unpacking():
        with file.path.open("rb") as packed:
            is_compressed = packed.read(len(start)) != start
        if is_compressed:  # These formats are not read from front to back.
            with (path := scratch()).open("wb") as copy:
                copy.writelines(file.unpacked())
            file = LogFile(path, file.name, file.is_named, packed_bytes)
        if not (is_zip or is_tar):
            return [file]
        copies = {}
        for name, stream in _zipped(file) if is_zip else _tarred(file):
            if not _HIDDEN.search(name):
                copies[_printable(name)] = _copied(stream, scratch())
    if len(copies) == 1:
        return [LogFile(copies.popitem()[1], file.name, file.is_named, packed_bytes)]
    return [LogFile(copies[name], f"{file.name}/{name}", False, packed_bytes) for name in sorted(copies)]


def _zipped(file: LogFile) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(file.path) as bundle:
        if file.is_named and {"[Content_Types].xml", "mimetype"} & set(bundle.namelist()):
            raise InputError(f"{file.name} is a spreadsheet's own file; save it as CSV")
        file.require_within_limit(sum(member.file_size for member in bundle.infolist()))
        yield from ((member.filename, bundle.open(member)) for member in bundle.infolist() if not member.is_dir())


def _tarred(file: LogFile) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(file.path, "r:") as bundle:
        file.require_within_limit(sum(member.size for member in bundle))
        for member in bundle:
            if member.isfile() and (stream := bundle.extractfile(member)):
                yield member.name, stream
