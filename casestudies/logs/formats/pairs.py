"""Records of names and values: all on one line as `name=value`, or a line each."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.logs.fields import Fields, pieces
from casestudies.logs.runs import Reading
from casestudies.logs.text import NO_LINES, Lines
from casestudies.logs.values import Cells, Flags, distinct, matches

_MAX_RECORD_LINES = 100_000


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


def whole_records(reading: Reading, is_separator: Callable[[pa.Array], Flags], separator: str) -> Iterator[Lines]:
    """Blocks of lines that end where a record does."""
    held = NO_LINES
    for block in reading.file.lines(keep_blank=True):
        text, line_numbers = held.then(block)
        cut = int(np.flatnonzero(is_separator(text)).max(initial=-1)) + 1
        held = Lines(text[cut:], line_numbers[cut:])
        if len(held.numbers) > _MAX_RECORD_LINES:
            raise InputError(
                f"the record at line {held.numbers[0]} of {reading.file.name} is longer than the limit of "
                f"{_MAX_RECORD_LINES:,} lines; {separator} must end each job"
            )
        yield Lines(text[:cut], line_numbers[:cut])
    yield held


def pairs_by_line(lines: Lines, sides: Fields, is_pair: Flags, is_separator: Flags) -> tuple[Integers, Pairs]:
    """The line at which each record starts, and the pairs."""
    earlier_separators = np.cumsum(is_separator)[is_pair]
    is_first = np.diff(earlier_separators, prepend=-1) > 0
    names = pc.ascii_trim_whitespace(sides.at(0, is_pair))
    pairs = Pairs(names, sides.at(1, is_pair), np.cumsum(is_first) - 1, int(is_first.sum()))
    return lines.numbers[is_pair][is_first], pairs
