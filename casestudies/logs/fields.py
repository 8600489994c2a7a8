"""Lines split into fields, a block at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.jobs.table import Integers
from casestudies.logs.text import NO_LINES, Lines, marking_last
from casestudies.logs.values import Flags, flags, matches

MARK = "\0"  # Never in a log's text, so it can stand for a delimiter.
_MOST_LINES_OF_A_RECORD = 1000


class Fields:
    """Where the delimiters are. Only the fields that are asked for get copied, which is few of a log's."""

    def __init__(self, text: pa.Array, delimiter: str, max_splits: int | None = None) -> None:
        if len(delimiter.encode()) > 1:
            text, delimiter = pc.replace_substring(text, delimiter, MARK), MARK
        _, offsets, data = text.buffers()
        self._data = data or pa.py_buffer(b"")
        edges = np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1] if len(text) else np.zeros(1, np.int32)
        self._marks = np.flatnonzero(np.frombuffer(self._data, np.uint8)[: edges[-1]] == ord(delimiter))
        marks_before = np.searchsorted(self._marks, edges)
        self._marks = self._marks if len(self._marks) else np.zeros(1, int)
        self._starts, self._ends, self._first = edges[:-1], edges[1:], marks_before[:-1]
        self.counts = np.diff(marks_before).clip(0, max_splits) + 1

    def keep(self, rows: np.ndarray) -> None:
        self._starts, self._ends, self._first = self._starts[rows], self._ends[rows], self._first[rows]
        self.counts = self.counts[rows]

    def at(self, position: Any, rows: Any = slice(None), through: Any = None) -> pa.Array:
        """The field at a position from 0, which can differ from line to line. It is empty where a line has none.

        With `through`, all fields up to that one, as they were before splitting.
        """
        through = position if through is None else through
        first, counts, line_ends = self._first[rows], self.counts[rows], self._ends[rows]
        start = np.where(position == 0, self._starts[rows], self._marks.take(first + position - 1, mode="clip") + 1)
        # The fields and the gaps between them, in turn, are an array over the lines' own bytes.
        offsets = np.empty(2 * len(first) + 1, np.int32)
        offsets[:-1:2] = np.where((position < 0) | (position >= counts), line_ends, start)
        offsets[1::2] = np.where(
            (through < 0) | (through >= counts - 1), line_ends, self._marks.take(first + through, mode="clip")
        )
        offsets[-1] = len(self._data)
        spans = pa.StringArray.from_buffers(2 * len(first), pa.py_buffer(offsets), self._data)
        return spans.take(np.arange(0, len(spans), 2))


def pieces(text: pa.Array, delimiter: str) -> tuple[pa.Array, Integers]:
    """Every field of every line, and the row of the line that each comes from."""
    lists = pc.split_pattern(text, delimiter)
    return lists.flatten(), np.asarray(lists.value_parent_indices(), np.int64)


def marked_outside_quotes(text: pa.Array, delimiter: str) -> tuple[pa.Array, Flags]:
    """The lines with MARK for each delimiter that isn't between quotes, and which lines leave a quote open."""
    parts = pc.split_pattern(text, '"')
    offsets = np.asarray(parts.offsets)
    is_outside = (np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))) % 2 == 0
    marked = pc.if_else(is_outside, pc.replace_substring(parts.values, delimiter, MARK), parts.values)
    return pc.binary_join(pa.ListArray.from_arrays(parts.offsets, marked), '"'), np.diff(offsets) % 2 == 0


def unbroken(blocks: Iterator[Lines], start: str, sign: str, is_open: Callable[[Integers], Flags]) -> Iterator[Lines]:
    """A line for each record, though its free text may have line breaks.

    A record begins with the pattern `start`. `is_open` tells from its count of `sign` so far whether it goes on.
    """
    held = NO_LINES
    for block, is_last in marking_last(blocks):
        text, line_numbers = held.then(block)
        rows, is_start = np.arange(len(text)), matches(text, start)
        begun_at = np.maximum.accumulate(np.where(is_start, rows, 0))
        signs = np.asarray(pc.count_substring(text, sign), np.int64)
        signs_before = np.cumsum(signs) - signs
        continues = is_open(signs_before - signs_before[begun_at]) & (rows - begun_at < _MOST_LINES_OF_A_RECORD)
        firsts = np.flatnonzero(is_start | ~is_start[begun_at] | ~continues)
        stop = len(rows) if is_last or not len(rows) else int(firsts[-1])
        held, firsts, text = Lines(text[stop:], line_numbers[stop:]), firsts[firsts < stop], text[:stop]
        if len(firsts) < stop:
            text = pc.binary_join(pa.ListArray.from_arrays(np.append(firsts, stop).astype(np.int32), text), " ")
        yield Lines(text, line_numbers[firsts])


def unquoted(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    is_quoted = flags(pc.starts_with(text, '"'))
    if not is_quoted.any():
        return text
    inner = pc.replace_substring(pc.utf8_slice_codeunits(text, 1, -1), '""', '"')
    return pc.if_else(is_quoted & flags(pc.ends_with(text, '"')), pc.utf8_trim_whitespace(inner), text)


def single_spaced(text: pa.Array) -> pa.Array:
    return pc.binary_join(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text)), " ")
