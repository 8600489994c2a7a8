"""Get at a log's text, a block at a time, however it was compressed and encoded."""

import errno
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import gettempdir
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xopen import xopen

from casestudies.base.files import encoding_of
from casestudies.errors import InputError, printable
from casestudies.jobs.table import Integers

BLOCK_BYTES = 4 * 2**20
MAX_LINE_BYTES = 8 * 2**20
# Real logs are at most a few GB, and shrink 5 to 100 times. Blank lines shrink 1,000 times and more.
MAX_UNPACKED_BYTES = 64 * 2**30
MAX_GROWTH = 500
_ALWAYS_ALLOWED_BYTES = 64 * 2**20
_HEAD_BYTES = 2**20


class Lines(NamedTuple):
    text: pa.Array
    numbers: Integers

    def where(self, keep: np.ndarray) -> "Lines":
        return self if keep.all() else Lines(self.text.filter(keep), self.numbers[keep])

    def part(self, start: int, stop: int | None = None) -> "Lines":
        return Lines(self.text[start:stop], self.numbers[start:stop])


@dataclass
class LogFile:
    """A file to read. `name` is what its user calls it, and `advance` is told of the bytes read from disk."""

    path: Path
    name: str
    is_named: bool = True  # Not merely found in a folder.
    packed_bytes: int = 0  # Of the bundle that it came from, if any.
    advance: Callable[[int], object] = int
    unended_line: bytes = b""  # The last line, once it is read, if it has no line end.

    @contextmanager
    def unpacking(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each compression library has its own, with no other base.
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise InputError(f"no room to unpack {self.name} in {gettempdir()}; set TMPDIR") from error
            if isinstance(error, OSError) and error.strerror:
                raise InputError(f"cannot read {self.name}: {error.strerror}") from error
            raise InputError(f"cannot unpack {self.name}, which may be truncated or damaged: {error}") from error

    def require_within_limit(self, unpacked_bytes: int) -> None:
        if unpacked_bytes > MAX_UNPACKED_BYTES:
            raise InputError(f"{self.name} is larger than the limit of {MAX_UNPACKED_BYTES >> 30} GiB, unpacked")
        if unpacked_bytes > max(_ALWAYS_ALLOWED_BYTES, MAX_GROWTH * (self.packed_bytes or self.path.stat().st_size)):
            raise InputError(
                f"{self.name} unpacks to more than the limit of {MAX_GROWTH} times its size, which real logs don't. "
                "If it is one, unpack it yourself first"
            )

    def unpacked(self, size: int = BLOCK_BYTES, encoding: str | None = None, is_glance: bool = False) -> Iterator[Any]:
        """Pieces of bytes, or of text if there is an `encoding`. A glance doesn't count as progress."""
        # Opened by number, so that xopen goes by content: browsers unpack downloads and keep the ".gz".
        with self.unpacking(), self.path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as packed:
            position = total = 0
            raw = xopen(packed, "rb", threads=0)
            # A log gathers years of names, each in the encoding that it was typed in. Escapes keep them apart.
            with io.TextIOWrapper(raw, encoding, "backslashreplace", newline="") if encoding else raw as stream:
                while piece := stream.read(size):
                    self.require_within_limit(total := total + len(piece))
                    self.advance(0 if is_glance else packed.tell() - position)
                    position = packed.tell()
                    yield piece

    def first_bytes(self, size: int = 512) -> bytes:
        return next(self.unpacked(size, is_glance=True), b"")

    @cached_property
    def _encoding(self) -> str:
        head = self.first_bytes(_HEAD_BYTES)
        if len(head) == _HEAD_BYTES:  # It may stop in the middle of a character.
            head = head.rstrip(bytes(range(128, 256)))
        return encoding_of(head)

    def pieces(self, size: int | None = None, is_glance: bool = False) -> Iterator[str]:
        """The text with Unix line ends, and without byte-order marks or the NULs that log rotation leaves."""
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        for piece in chain(self.unpacked(size or BLOCK_BYTES, self._encoding, is_glance), [""]):
            text = piece.replace("\0", "") if "\0" in piece else piece  # Looking is far quicker than replacing.
            if text := line_ends.decode(text.replace("\ufeff", ""), final=not piece):
                yield text

    def _blocks(self, size: int | None) -> Iterator[bytes]:
        """Whole lines. Only the file's last line can lack its line end."""
        rest = b""
        for piece in map(str.encode, self.pieces(size)):
            cut = piece.rfind(b"\n") + 1
            if len(rest) + (piece.find(b"\n") if cut else len(piece)) > MAX_LINE_BYTES:
                raise InputError(f"{self.name} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
            if cut:
                yield b"".join([rest, memoryview(piece)[:cut]])
            rest = piece[cut:] if cut else rest + piece
        self.unended_line = rest
        if rest:
            yield rest

    def lines(self, keep_blank: bool = False, size: int | None = None) -> Iterator[Lines]:
        """Blocks of lines without trailing spaces, numbered from 1."""
        first = 1
        for block in self._blocks(size):
            if block.isspace():  # However many, they are as good as one.
                first, block = first + max(block.count(b"\n"), 1) - 1, b"\n"
            ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
            offsets = np.concatenate([[0], ends if len(ends) else [len(block)]], dtype=np.int32)
            text = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(block))
            lines = Lines(pc.ascii_rtrim(text, " \n"), np.arange(first, first + len(text)))
            first += len(text)
            yield lines if keep_blank else lines.where(~np.asarray(pc.ascii_is_space(text)))


def quoted(text: object) -> str:
    """Text from a log, for a note or a message."""
    shown = printable(str(text)[:200]).replace('"', "'")
    return f'"{shown}"'


def listed(names: Sequence[str]) -> str:
    """The first few, each quoted."""
    return ", ".join(map(quoted, names[:8])) + (", ..." if len(names) > 8 else "")
