"""Get at a log's text, a block at a time, however it was compressed and encoded."""

import codecs
import errno
import io
import json
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from tempfile import gettempdir
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xopen import xopen

from casestudies.errors import InputError
from casestudies.jobs.table import Integers

BLOCK_BYTES = 4 * 2**20
MAX_LINE_BYTES = 8 * 2**20
# Real logs are at most a few GB, and shrink 5 to 100 times. Blank lines shrink 1,000 times and more.
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_GROWTH = 500
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_USUAL_GROWTH = 20

# NULs from a crash, a terminal's colours, and the code fence of a pasted text.
_CLUTTER = {
    b"\0": re.compile(b"\0+"),
    b"\x1b": re.compile(rb"\x1b\[[\d;]{0,20}[mK]"),
    b"`": re.compile(rb"(?m)^```\w*$"),
}
# A log gathers years of names in whatever encoding each was typed, so no single encoding fits the file.
_AS_WINDOWS_1252 = "casestudies.windows-1252"


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


class Lines(NamedTuple):
    text: pa.Array
    numbers: Integers

    def where(self, keep: np.ndarray) -> "Lines":
        return self if keep.all() else Lines(self.text.filter(keep), self.numbers[keep])

    def then(self, more: "Lines") -> "Lines":
        if len(self.numbers) == 0:
            return more
        return Lines(pa.concat_arrays([self.text, more.text]), np.concatenate([self.numbers, more.numbers]))


NO_LINES = Lines(pa.array([], pa.string()), np.zeros(0, np.int64))


def marking_last(blocks: Iterator[Lines]) -> Iterator[tuple[Lines, bool]]:
    return ((block, after is NO_LINES) for block, after in pairwise(chain(blocks, [NO_LINES])))


@dataclass
class LogFile:
    """A file to read. `name` is what its user calls it, and `advance` is told of the bytes read from disk."""

    path: Path
    name: str
    is_named: bool = True  # Not merely found in a folder.
    advance: Callable[[int], object] = int
    packed_share: float = 1  # Of its size, that it took up in the bundle that it came from.
    unended_line: bytes = b""  # The last line, once it is read, if it has no line end.

    @contextmanager
    def unpacking(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each compression library has its own, with no other base.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(
                    f"no room to unpack {self.name} in {gettempdir()}; set TMPDIR to another folder"
                ) from error
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"cannot read {self.name}: {error.strerror}") from error
            raise InputError(f"cannot unpack {self.name}, which may be truncated or damaged: {error}") from error

    def _read(self, size: int | None, is_glance: bool, wrap: Callable[[Any], IO[Any]]) -> Generator[Any, None, None]:
        # Opened by number, so that xopen goes by content: browsers unpack downloads and keep the ".gz".
        with self.unpacking(), self.path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as packed:
            position = 0
            with wrap(xopen(packed, "rb", threads=0)) as stream:
                while piece := stream.read(min(size or BLOCK_BYTES, BLOCK_BYTES)):
                    if not is_glance:
                        self.advance(packed.tell() - position)
                        position = packed.tell()
                    yield piece

    def _within_limit(self, pieces: Generator[Any, None, None]) -> Generator[Any, None, None]:
        """Unpacking is far quicker than parsing, so a file that grows unusually is measured before it is read on."""
        total = 0
        with closing(pieces):
            for piece in pieces:
                total += len(piece)
                if total > BLOCK_BYTES and total > min(_USUAL_GROWTH * self._packed_bytes, MAX_UNPACKED_BYTES):
                    self.require_within_limit(self.unpacked_bytes)
                yield piece

    @cached_property
    def _packed_bytes(self) -> float:
        return self.path.stat().st_size * self.packed_share

    @cached_property
    def unpacked_bytes(self) -> int:
        """Raises InputError as soon as the count passes the limit."""
        total = 0
        for piece in self._read(None, True, lambda stream: stream):
            self.require_within_limit(total := total + len(piece))
        return total

    def require_within_limit(self, unpacked_bytes: int) -> None:
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise InputError(f"{self.name} is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GiB, unpacked")
        if unpacked_bytes > max(_ALWAYS_ALLOWED_BYTES, MAX_GROWTH * self._packed_bytes):
            raise InputError(
                f"{self.name} unpacks to more than the limit of {MAX_GROWTH} times its size, which real logs don't. "
                "If it is one, unpack it yourself first"
            )

    def unpacked(self, size: int | None = None, is_glance: bool = False) -> Generator[bytes, None, None]:
        """The bytes in pieces. A glance doesn't count as progress."""
        return self._within_limit(self._read(size, is_glance, lambda stream: stream))

    def first_bytes(self) -> bytes:
        with closing(self.unpacked(512, is_glance=True)) as pieces:
            return next(pieces, b"")

    def pieces(self, size: int | None = None, is_glance: bool = False) -> Generator[bytes, None, None]:
        """The text as valid UTF-8 with Unix line ends, and without byte-order marks or clutter."""
        start = self.first_bytes()
        encoding = "utf-8" if start.startswith(b"\0\0") else json.detect_encoding(start)  # Log rotation leaves NULs.
        texts = self._read(size, is_glance, lambda stream: io.TextIOWrapper(stream, encoding, _AS_WINDOWS_1252))
        for text in self._within_limit(texts):
            piece = text.replace("\ufeff", "").encode()
            for sign, clutter in _CLUTTER.items():
                piece = clutter.sub(b"", piece) if sign in piece else piece
            if piece:
                yield piece

    def text(self) -> str:
        """All of a small file."""
        if not (text := b"".join(self.pieces()).decode()).strip():
            raise InputError(f"{self.name} is empty")
        return text

    def blocks(self, size: int | None = None) -> Iterator[bytes]:
        """Whole lines. Only the file's last line can lack its line end."""
        rest = b""
        for piece in self.pieces(size):
            cut = piece.rfind(b"\n") + 1
            if len(rest) + (piece.find(b"\n") if cut else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{self.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            if cut:
                yield b"".join([rest, memoryview(piece)[:cut]])
            rest = piece[cut:] if cut else rest + piece
        self.unended_line = rest
        if rest:
            yield rest

    def lines(self, keep_blank: bool = False) -> Iterator[Lines]:
        """Blocks of lines without trailing spaces, numbered from 1."""
        first = 1
        for block in self.blocks():
            if block.isspace():  # However many, they are as good as one.
                first, block = first + max(block.count(b"\n"), 1) - 1, b"\n"
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
            offsets = np.concatenate([[0], ends if len(ends) else [len(block)]], dtype=np.int32)
            text = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(block))
            lines = Lines(pc.ascii_rtrim(text, " \n"), np.arange(first, first + len(text)))
            first += len(text)
            yield lines if keep_blank else lines.where(~np.asarray(pc.ascii_is_space(text)))


def quoted(text: object) -> str:
    """Text from a log, for a note or a message. `anonymize` removes whatever stands in double quotes."""
    shown = "".join(char if char.isprintable() else " " for char in str(text)[:200]).replace('"', "'")
    return f'"{shown}"'


def listed(names: Sequence[str]) -> str:
    """The first few, each quoted."""
    return ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")
