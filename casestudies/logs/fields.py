"""Lines as records, and records as fields or as pairs of a name and a value."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.logs.runs import Reading
from casestudies.logs.text import Lines
from casestudies.logs.values import Cells, Flags, Floats, distinct, equals, matches

MARK = "\0"  # Never in a log's text, so it can stand for a delimiter.
_MAX_RECORD_LINES = 100_000


class Fields:
    """Lines split at a delimiter. A position counts from 0, and can differ from line to line."""

    def __init__(self, text: pa.Array, delimiter: str, max_splits: int | None = None) -> None:
        lists = pc.split_pattern(text, delimiter, max_splits=max_splits)
        self._values, self._delimiter = lists.values, delimiter
        self._first, self.counts = np.asarray(lists.offsets)[:-1], np.diff(lists.offsets)

    def keep(self, rows: np.ndarray) -> None:
        self._first, self.counts = self._first[rows], self.counts[rows]

    def at(self, position: Any, rows: Any = slice(None)) -> pa.Array:
        """It is empty where a line has no such field."""
        is_absent = (position < 0) | (position >= self.counts[rows])
        return self._values.take(pa.array(self._first[rows] + position, mask=is_absent)).fill_null("")

    def between(self, start: Integers, stop: Integers) -> pa.Array:
        """The fields from `start` to before `stop`, as they were before splitting."""
        edges = self._first + np.clip([start, stop], 0, self.counts)
        lists = pa.ListArray.from_arrays(np.append(edges.T, len(self._values)), self._values)
        return pc.binary_join(lists[::2], self._delimiter)  # The others are the gaps between those.


def csv_columns(text: pa.Array, delimiter: str, width: int, wanted: Mapping[Any, int]) -> dict[Any, Any]:
    """The `wanted` columns of lines that all have `width` fields. Any other line raises."""
    content = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "\n")[0].as_buffer()
    types = dict.fromkeys(map(str, wanted.values()), pa.string())
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 2, column_names=map(str, range(width))),
        pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[], check_utf8=False),
    )
    return {name: table[str(at)].combine_chunks() for name, at in wanted.items()}


def pieces(text: pa.Array, delimiter: str) -> tuple[pa.Array, Integers]:
    """Every field of every line, and the row of the line that each comes from."""
    lists = pc.split_pattern(text, delimiter)
    return lists.flatten(), np.asarray(lists.value_parent_indices(), np.int64)


def host_lists(hosts: pa.Array, rows: Integers, row_count: int) -> tuple[Floats, pa.Array]:
    """For each row, how many different hosts it has, and their names in order of appearance."""
    names, host = distinct(hosts)
    firsts = np.sort(np.unique(rows * len(names) + host, return_index=True)[1])
    firsts = firsts[~equals(names, "")[host[firsts]]]
    counts = np.bincount(rows[firsts], minlength=row_count)
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(counts)).astype(np.int32), hosts.take(firsts))
    return np.where(counts > 0, counts, np.nan), pc.binary_join(lists, ",")


def single_spaced(text: pa.Array) -> pa.Array:
    return pc.binary_join(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text)), " ")


def whole_records(reading: Reading, blocks: Iterator[Lines], can_cut: Callable[[pa.Array], Flags]) -> Iterator[Lines]:
    """Blocks that end where a record does. `can_cut` tells before which lines that is."""
    if (lines := next(blocks, None)) is None:
        return
    for block in blocks:
        cut = int(np.flatnonzero(can_cut(lines.text)).max(initial=0))
        yield lines.part(0, cut)
        if len((held := lines.part(cut)).numbers) > _MAX_RECORD_LINES:
            raise InputError(
                f"the record at line {held.numbers[0]} of {reading.file.name} is longer than the limit of "
                f"{_MAX_RECORD_LINES:,} lines. {reading.advice}"
            )
        lines = Lines(pa.concat_arrays([held.text, block.text]), np.append(held.numbers, block.numbers))
    yield lines


def unbroken(reading: Reading, start: str, sign: str, is_open: Callable[[Integers], Flags]) -> Iterator[Lines]:
    """A line for each record, though its free text may have line breaks.

    A record begins with the pattern `start`. `is_open` tells from its count of `sign` so far whether it goes on.
    """
    for text, numbers in whole_records(reading, reading.file.lines(), lambda text: matches(text, start)):
        is_start = matches(text, start)
        begun_at = np.maximum.accumulate(np.where(is_start, np.arange(len(text)), 0))
        signs = np.asarray(pc.count_substring(text, sign), np.int64)
        signs_before = np.cumsum(signs) - signs
        firsts = np.flatnonzero(is_start | ~is_start[begun_at] | ~is_open(signs_before - signs_before[begun_at]))
        if len(firsts) < len(text):
            text = pc.binary_join(pa.ListArray.from_arrays(np.append(firsts, len(text)).astype(np.int32), text), " ")
        yield Lines(text, numbers[firsts])


class Pairs:
    """Names and values, and the record that each pair belongs to. Letter case in a name doesn't matter."""

    def __init__(self, names: pa.Array, values: pa.Array, records: Integers, record_count: int) -> None:
        self._names, self._name_at = distinct(names)
        self._values, self._records, self._record_count = values, records, record_count

    def columns(self, reading: Reading, wanted: Sequence[str], first_counts: Sequence[str] = ()) -> Cells:
        """A column for each wanted name, in lower case. If a record repeats a name, its last value counts."""
        reading.saw_columns(self._names.filter(matches(self._names, r"^[A-Za-z_][\w.]*$")).to_pylist(), wanted)
        column = np.asarray(pc.index_in(pc.ascii_lower(self._names), pa.array(wanted)).fill_null(-1))[self._name_at]
        pairs = np.flatnonzero(column >= 0)
        source = np.full((len(wanted), self._record_count), -1)
        np.maximum.at(source, (column[pairs], self._records[pairs]), pairs)
        pairs = pairs[np.isin(column[pairs], [wanted.index(name) for name in first_counts])]
        np.minimum.at(source, (column[pairs], self._records[pairs]), pairs)
        blank = pa.repeat("", self._record_count)
        taken = (
            self._values.take(pa.array(at, mask=at < 0)).fill_null("") if at.max(initial=-1) >= 0 else blank
            for at in source
        )
        return dict(zip(wanted, taken, strict=True))

    def repeats(self, name: str) -> Flags:
        """Which records have the name more than once, as when the separator between two is lost."""
        is_named = matches(self._names, f"(?i)^{name}$")[self._name_at]
        return np.bincount(self._records[is_named], minlength=self._record_count) > 1


def pairs_on_lines(text: pa.Array, delimiter: str) -> Pairs:
    tokens, rows = pieces(text, delimiter)
    sides = Fields(tokens, "=", max_splits=1)
    if not (is_pair := sides.counts == 2).all():
        sides.keep(is_pair)
        rows = rows[is_pair]
    return Pairs(sides.at(0), sides.at(1), rows, len(text))


def pairs_by_line(lines: Lines, sides: Fields, is_pair: Flags, is_separator: Flags) -> tuple[Integers, Pairs]:
    """The line at which each record starts, and the pairs."""
    earlier_separators = np.cumsum(is_separator)[is_pair]
    is_first = np.diff(earlier_separators, prepend=-1) > 0
    names = pc.ascii_trim_whitespace(sides.at(0, is_pair))
    pairs = Pairs(names, sides.at(1, is_pair), np.cumsum(is_first) - 1, int(is_first.sum()))
    return lines.numbers[is_pair][is_first], pairs
