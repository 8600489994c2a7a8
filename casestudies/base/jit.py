"""Compile with numba, and keep the machine code wherever that works. A fault of the cache costs time, and nothing else.

numba's own cache misses edits to functions in other files, crashes on a damaged entry, and overlooks what the owner of
a read-only install has compiled for everyone.
"""

import gc
import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

_PATIENCE_SECONDS = 120
_CHECKSUM_BYTES = 32


def call_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """For a function of plain arrays and numbers."""
    import numba

    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)(*arguments)
    return machine_code(function, tuple(map(numba.typeof, arguments)), error_model="numpy").entry_point(*arguments)


@cache
def machine_code(function: Callable[..., Any], signature: Any, version: bytes = b"", **options: Any) -> Any:
    """numba's `CompileResult`. A new `version` stands for an edit to anything that isn't a function or a constant."""
    import numba
    from numba.core.registry import cpu_target

    context = cpu_target.target_context
    if options.get("_nrt", True):
        context.refresh()  # It is slow, and loaded code needs it only to allocate.
    platform = sys.version, numba.__version__, numba.config.BOUNDSCHECK, context.codegen().magic_tuple()
    variant = repr((function.__module__, function.__qualname__, signature, options, platform))
    name = f"{function.__name__}.{hashlib.sha256(variant.encode()).hexdigest()[:16]}"
    source = version + b"".join(_all_that_it_reads(function, set()))
    for folder in _folders(function):
        if result := _load(folder / f"{name}.code", source, context):
            return result

    from filelock import FileLock

    writable = next(filter(_is_writable, _folders(function)), None)
    with ExitStack() as turn:
        if writable:  # Of several workers, one compiles, and the others then find its result.
            with suppress(OSError, NotImplementedError):  # Not every file system has locks.
                turn.enter_context(FileLock(writable / f"{name}.lock", _PATIENCE_SECONDS))
            if result := _load(writable / f"{name}.code", source, context):
                return result
        if gc.isenabled():  # Searching the compiler's many small objects takes a fifth of its time.
            turn.callback(gc.enable)
            gc.disable()
        (result,) = numba.njit([signature], **options)(function).overloads.values()
        if writable:
            entry = numba.core.serialize.dumps(result._reduce())
            with suppress(OSError):
                (writable / f"{name}.code").write_bytes(hashlib.sha256(source + entry).digest() + entry)
        return result


def _all_that_it_reads(function: Any, seen: set[Any]) -> Iterator[bytes]:
    """The function's code and constants, and those of every function that it calls."""
    seen.add(function)
    code, outer = function.__code__, inspect.getclosurevars(function)
    yield code.co_code + repr((code.co_consts, code.co_names, function.__defaults__, vars(function))).encode()
    for _, value in sorted({**outer.globals, **outer.nonlocals}.items()):
        if inspect.ismodule(value) and hasattr(value, "__file__"):
            yield Path(inspect.getfile(value)).read_bytes()
        elif not inspect.isfunction(value):
            yield repr(value).encode()
        elif value not in seen:
            yield from _all_that_it_reads(value, seen)


def _folders(function: Callable[..., Any]) -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen)
        return
    if (source := Path(function.__code__.co_filename)).is_file():
        yield source.parent / "__pycache__"
    import pooch

    yield pooch.os_cache("casestudies") / "compiled"


def _is_writable(folder: Path) -> bool:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK)
    return False


def _load(path: Path, source: bytes, context: Any) -> Any:
    """None if the entry is missing, damaged, or made from other source."""
    from numba.core.compiler import CompileResult

    with suppress(OSError):
        content = path.read_bytes()
        checksum, entry = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(source + entry).digest() == checksum:
            return CompileResult._rebuild(context, *pickle.loads(entry))
    return None
