"""Where the project's files are, and how to write one without ever leaving half of it."""

import hashlib
import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from difflib import get_close_matches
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


def encoding_of(content: bytes) -> str:
    """The one that its byte-order mark names, or else UTF-8, unless most of its accents are invalid in that."""
    from charset_normalizer.utils import identify_sig_or_bom

    # The library's own guess expects prose, and one stray byte makes it garble every name in a log.
    text = content.decode(errors="replace")
    accents = len(text) - len(text.encode("ascii", "ignore"))
    return identify_sig_or_bom(content)[0] or ("cp1252" if 2 * text.count("\ufffd") > accents else "utf_8")


def read_text(path: Path) -> str:
    """A small text file, in whichever encoding it was saved."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in (text := content.decode(encoding_of(content), "backslashreplace")):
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
        message = (
            str(error)
            .replace("`$.", "`")
            .replace("Expected `array`, got `object`", "Expected a list, or [[two brackets]]")
        )
        if stranger := re.search(r"unknown field `(\w+)`", message):
            tables = msgspec.json.schema(declared).get("$defs", {}).values()
            keys = {key for table in tables for key in table.get("properties", ())} - {stranger[1]}
            if nearest := get_close_matches(stranger[1], keys, n=1):
                message += f". Did you mean {nearest[0]!r}?"
        raise InputError(f"{place}: {message}") from error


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
