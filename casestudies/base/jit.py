"""numba's compilation, with a cache wherever one works. A fault of the cache costs time, and nothing else."""

import hashlib
import os
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

_PATIENCE_SECONDS = 120


def cached_jit(function: Callable[..., Any], version: str = "", **options: Any) -> Any:
    """numba notices edits to the function's own file only. A new `version` stands for an edit to any other."""
    import numba
    from filelock import FileLock

    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except (RuntimeError, OSError):  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(**options)(function)
    if not (cache := getattr(dispatcher, "_cache", None)):  # NUMBA_DISABLE_JIT leaves a plain function.
        return dispatcher
    cache._cache_file = _CheckedEntries(cache._cache_file, version, Path(function.__code__.co_filename).parent)
    # numba's own guard lets every fault through but one, on Windows. A damaged pickle can raise anything.
    cache._guard_against_spurious_io_errors = lambda: suppress(Exception)
    compile_alone = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        """Of several workers, one compiles, and the others then find its result in the cache."""
        with ExitStack() as turn:
            with suppress(OSError, NotImplementedError):  # Not every file system has locks.
                turn.enter_context(FileLock(Path(cache.cache_path, f"{function.__qualname__}.lock"), _PATIENCE_SECONDS))
            return compile_alone(signature)

    dispatcher.compile = compile_in_turn
    return dispatcher


class _CheckedEntries:
    """numba's cache files, with a checksum and a key inside each entry.

    Damaged machine code would crash the process. And numba writes its index before the entry, so after a failed write
    the index can point to what was compiled from older source.

    In a read-only install numba looks only in the user's own cache. These look beside the source too, where its owner
    may have compiled for everyone.
    """

    def __init__(self, files: Any, version: str, source_folder: Path) -> None:
        self._files, self._version, self._shared = files, version, None
        beside = source_folder / "__pycache__"
        if not os.environ.get("NUMBA_CACHE_DIR") and Path(files._cache_path) != beside:
            self._shared = type(files)(str(beside), files._index_name.removesuffix(".nbi"), files._source_stamp)

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            if self._shared and (compiled := self._load_from(self._shared, key)):
                return compiled
        return self._load_from(self._files, key)

    def _load_from(self, files: Any, key: Any) -> Any:
        checksum, entry = files.load(key) or (None, b"")
        if hashlib.sha256(entry).digest() != checksum:
            return None
        made_for, compiled = pickle.loads(entry)
        return compiled if made_for == self._full_key(key) else None

    def save(self, key: Any, compiled: Any) -> None:
        entry = self._files._dump((self._full_key(key), compiled))
        try:
            self._files.load(key)
        except Exception:
            self.flush()  # A damaged index would refuse every new entry.
        self._files.save(key, (hashlib.sha256(entry).digest(), entry))

    def flush(self) -> None:
        self._files.flush()

    def _full_key(self, key: Any) -> tuple[Any, ...]:
        return key, self._files._source_stamp, self._files._version, self._version
