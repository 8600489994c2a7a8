"""Where the project's files are, and how to write one without ever leaving half of it."""

import hashlib
import math
import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

from casestudies.base import changes
from casestudies.base.staging import staging_in
from casestudies.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries notebooks/ and data/ inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


def shipped(*parts: str) -> Path:
    """A path under the project's own `notebooks/` or `data/`."""
    return _ROOT.joinpath(*parts)


def in_checkout() -> bool:
    """Whether the working directory lies in the checkout that this package runs from."""
    return _PACKAGE.parent == _ROOT and Path.cwd().resolve().is_relative_to(_ROOT)


def workspace() -> Path:
    """The folder that holds `figures/` and `build/`. JupyterLab starts a working copy's kernels one level below it."""
    if in_checkout():
        return _ROOT
    here = Path.cwd()
    return here.parent if here.name == "notebooks" and (here / "index.ipynb").exists() else here


def in_working_copy() -> bool:
    """Whether the workspace has notebooks of its own, as a checkout has, or a folder from `casestudies init`."""
    return (workspace() / "notebooks" / "index.ipynb").exists()


def is_shipped_study(study: str) -> bool:
    return shipped("data", "published", f"{study}.toml").exists()


def study_data(study: str, *parts: str) -> Path:
    """A path under the `data/` that holds this study: the project's, or for a reader's own study, the workspace's."""
    return shipped("data", *parts) if is_shipped_study(study) else workspace().joinpath("data", *parts)


def encoding_of(content: bytes) -> str | None:
    """The first of the usual encodings in which the content is valid. UTF-16 and UTF-32 need their byte-order marks."""
    from charset_normalizer import from_bytes

    # The library's own ranking expects prose, and takes a table in UTF-8 for Windows-1252.
    usual = ["utf_32", "utf_16", "utf_8", "cp1252"]
    valid = from_bytes(content, threshold=math.inf, cp_isolation=usual)
    return min((match.encoding for match in valid), key=usual.index, default=None)


def read_text(path: Path) -> str:
    """A small text file, in whichever encoding it was saved."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if (encoding := encoding_of(content)) is None or "\0" in (text := content.decode(encoding)):
        raise InputError(f"{path} is not text; save it as UTF-8")
    return text.removeprefix("\ufeff")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not in UTF-8, as TOML must be; save it with that encoding") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    except RecursionError:
        raise InputError(f"{path} is nested too deeply; no setting needs more than three levels") from None


def checked(values: Any, declared: Any, place: object) -> Any:
    """What a TOML file holds, if it has the declared type. The result is plain dicts and lists again."""
    import msgspec

    try:
        return msgspec.to_builtins(msgspec.convert(values, declared), builtin_types=(date, datetime, time))
    except (msgspec.ValidationError, RecursionError) as error:
        raise InputError(f"{place}: {error}".replace("`$.", "`")) from error


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> dict[str, Path]:
    """Every file under the folder, by its name there."""
    return {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path`, and its permissions, only if the block succeeds."""
    try:
        with staging_in(path.parent) as staging:
            yield (partial := staging / path.name)
            if path.is_file():
                _copy_permissions(path, partial)
            partial.replace(place := changes.place_for(path))
            changes.accept(place)
    except OSError as error:
        # For a full disk, the system's error names no file, or the temporary one.
        if error.errno and (error.filename is None or ".staging-" in str(error.filename)):
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise


def _copy_permissions(source: Path, target: Path) -> None:
    if (group := source.stat().st_gid) != target.stat().st_gid:
        with suppress(PermissionError):  # Only its members can give a file to a group.
            shutil.chown(target, group=group)
    shutil.copymode(source, target)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")
