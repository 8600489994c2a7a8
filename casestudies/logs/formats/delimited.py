"""Tables as text, under one header or several: between delimiters, or in the fixed widths of `sacct`."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.notes import words
from casestudies.base.table_text import original_text
from casestudies.jobs.table import Integers
from casestudies.logs.columns import free_text_positions, is_sacct, recognise
from casestudies.logs.fields import csv_columns, single_spaced, whole_records
from casestudies.logs.formats.slurm import STATES
from casestudies.logs.formats.table import Table
from casestudies.logs.runs import Reading
from casestudies.logs.text import Lines
from casestudies.logs.values import Batches, Flags, equals, extract, flags, matches, relabel

DASHES = re.compile(r"-+(?: +-+)+")
LONGEST_HEADER = 20_000
_MOST_LINES_OF_A_ROW = 20
_MOST_HEADERS_TRIED = 200  # In a block.
_NOT_AT_ALL, _LOOSELY, _WELL = range(3)  # How a line fits as a row.
_ONE_BYTE = "\x1f"  # Stands for a delimiter of several.
_BREAK = "\v"  # Stands for a line break within a row.
_QUOTED = r'"(?:[^"]|"")*"'
_OPEN_QUOTE = r'^[^"]*(?:"[^"]*"[^"]*)*"[^"]*$'
# How the text of these columns starts.
_SHAPES = dict.fromkeys(["submit", "start", "end"], r"(?:\d\S{4}|[a-z]{3} |unknown|none)")
_SHAPES |= dict.fromkeys(["job_id", "cores", "nodes"], r"\d")


class Layout(NamedTuple):
    header: Sequence[str]
    header_line: str  # As written, or empty if the file has none.
    delimiter: str


def split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = line.split(delimiter) if len(delimiter) > 1 else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip().strip('"') for cell in cells]


def find_layout(line: str, mapping: Mapping[str, Any]) -> Layout | None:
    """A line is a header if three of its fields have a known name, or two with none that is a number."""
    start = line[:LONGEST_HEADER]
    if re.search(r"\bsacct\b|(?:^|\s)(?:-o|--format)\b|\\$", start):  # The command that made the export.
        return None
    named = {name: entry for name, entry in mapping.items() if isinstance(entry[0], str)}
    commonest = [mark for mark, _ in Counter(re.findall(r'[^\w\s"]+', start)).most_common(1) if len(mark) < 10]
    layouts = [Layout(split_line(start, mark), line, mark) for mark in [*commonest, *"|,;\t "]]
    best = max(layouts, key=lambda layout: len(recognise(layout.header, named)))
    known = recognise(best.header, named)
    if best.delimiter == " ":  # A title is words too.
        is_mostly_known = "submit" in known and len(known) >= max(3, len(best.header) / 2)
        return best if is_mostly_known or {"JobID", "Submit"} <= set(best.header) else None
    return best if len(known) >= 3 or (len(known) == 2 and not re.search(r"\d\d", line)) else None


def has_submit(layout: Layout | None, mapping: Mapping[str, Any]) -> bool:
    return layout is not None and "submit" in recognise(layout.header, mapping)


def read_delimited(reading: Reading, first_layout: Layout) -> None:
    for layout, section in groupby(_sections(reading, first_layout), key=lambda part: part[0]):
        blocks: Iterator[Lines] = (lines for _, lines in section if len(lines.numbers))
        first = next(blocks, None)
        blocks = chain([first] if first else [], blocks)
        if first and DASHES.fullmatch(dashes := first.text[0].as_py()):
            header = [layout.header_line[slice(*match.span())].strip() for match in re.finditer("-+", dashes)]
            table = Table(reading, "csv", header)
            table.read(_fixed_width_cells(reading, dashes, blocks, table.wanted))
        else:
            table = Table(reading, "csv", layout.header, points_may_group=layout.delimiter == ";")
            table.read(_cells(reading, layout, blocks, table.wanted))


def _sections(reading: Reading, layout: Layout) -> Iterator[tuple[Layout, Lines]]:
    """The lines under each header. Exports that were joined may differ in their columns."""
    mapping = reading.options.columns
    is_by_position = any(isinstance(column, int) for column, _ in mapping.values())
    for lines in reading.file.lines():
        is_bare = equals(pc.utf8_ltrim(lines.text, layout.delimiter + ' "\t'), "")
        lines = lines.where(~is_bare & ~np.isin(lines.numbers, reading.title_lines))
        without_numbers = lines.text.filter(~matches(lines.text, r"\d\d")).unique()[:_MOST_HEADERS_TRIED]
        found = (find_layout(text, mapping) for text in ([] if is_by_position else without_numbers.to_pylist()))
        layouts = {other.header_line: other for other in found if other and has_submit(other, mapping)}
        layouts[layout.header_line], first = layout, 0
        for row in np.flatnonzero(equals(lines.text, *layouts)).tolist():
            yield layout, lines.part(first, row)
            layout, first = layouts[lines.text[row].as_py()], row + 1
        yield layout, lines.part(first)


def _rows(
    reading: Reading, blocks: Iterator[Lines], fit: Callable[[pa.Array], Integers], may_go_on: str, rule: str
) -> Iterator[tuple[Lines, Flags]]:
    """The lines that `fit` as rows, alone or else joined, and which of them fit well. The others are rejected.

    A job's name can hold line breaks. The first part of its row fits by itself only if it matches `may_go_on`.
    """

    def can_cut(text: pa.Array) -> Flags:
        early = max(0, len(text) - 2 * _MOST_LINES_OF_A_ROW)
        return np.append(np.ones(early, bool), fit(text[early:]) != _NOT_AT_ALL)

    for lines in whole_records(reading, blocks, can_cut):
        text, fits = lines.text, fit(lines.text)
        is_left = np.append(fits == _NOT_AT_ALL, False)
        firsts = np.flatnonzero(is_left[1:])
        firsts = firsts[is_left[firsts] | matches(text.take(firsts), may_go_on)]
        for count in range(2, _MOST_LINES_OF_A_ROW):
            if len(firsts := firsts[is_left[firsts + count - 1]]) == 0:
                break
            joined = pc.binary_join_element_wise(*(lines.text.take(firsts + n) for n in range(count)), _BREAK)
            is_whole = (joined_fits := fit(joined)) != _NOT_AT_ALL
            is_mended = np.isin(np.arange(len(text)), firsts[is_whole])
            text = pc.replace_with_mask(text, is_mended, pc.replace_substring(joined.filter(is_whole), _BREAK, " "))
            fits[is_mended], is_left[firsts[is_whole, None] + np.arange(count)] = joined_fits[is_whole], False
            firsts = firsts[~is_whole]
        reading.reject(lines.numbers[is_left[:-1]], example=rule)
        reading.require_mostly_readable(so_far=True)
        if (is_row := fits != _NOT_AT_ALL).any():
            yield Lines(text, lines.numbers).where(is_row), fits[is_row] == _WELL


def _cells(reading: Reading, layout: Layout, blocks: Iterator[Lines], wanted: Mapping[str, int]) -> Batches:
    """Rows of proper CSV go to Arrow's reader. `sacct` quotes nothing, so its others are matched by a pattern."""
    mark = delimiter = layout.delimiter
    width = len(layout.header)
    if len(mark.encode()) > 1:
        blocks = (Lines(pc.replace_substring(text, delimiter, _ONE_BYTE), at) for text, at in blocks)
        mark = _ONE_BYTE
    elif mark == " " and "  " in layout.header_line:  # Aligned with spaces.
        blocks = (Lines(single_spaced(text), at) for text, at in blocks)
    sign = rf"\x{ord(mark):02x}"
    proper = "^" + sign.join([rf'(?:{_QUOTED}|[^"\v{sign}][^\v{sign}]*|)'] * width) + "$"
    greedy, lazy = (_row_pattern(layout, sign, wanted, repeat) for repeat in ("*", "*?"))

    def fit(text: pa.Array) -> Integers:
        fits = np.full(len(text), _WELL)
        if (is_odd := ~matches(text, proper)).any():
            fits[is_odd] = np.where(matches(text.filter(is_odd), greedy), _LOOSELY, _NOT_AT_ALL)
        return fits

    for (text, lines), is_proper in _rows(reading, blocks, fit, _OPEN_QUOTE, f"A row must have {width} fields."):
        regular = text if is_proper.all() else pc.if_else(is_proper, text, mark * (width - 1))
        cells = csv_columns(regular, mark, width, wanted)
        if not is_proper.all():
            # Where free text can be taken as longer or as shorter, the values that then differ are unknown.
            longest, shortest = (extract(text.filter(~is_proper), pattern) for pattern in (greedy, lazy))
            is_known = {name: flags(pc.equal(longest[f"c{at}"], shortest[f"c{at}"])) for name, at in wanted.items()}
            reading.count("ambiguous_fields", ~np.all(list(is_known.values()), axis=0), lines[~is_proper])
            for name, at in wanted.items():
                matched = pc.replace_substring(pc.if_else(is_known[name], longest[f"c{at}"], ""), mark, delimiter)
                cells[name] = pc.replace_with_mask(cells[name], ~is_proper, matched)
        cells = {name: pc.utf8_trim(text, ' "\t\N{NO-BREAK SPACE}') for name, text in cells.items()}
        guarded = [name for name, text in cells.items() if flags(pc.starts_with(text, "'")).any()]
        yield lines, cells | {name: relabel(cells[name], original_text) for name in guarded}


def _row_pattern(layout: Layout, sign: str, wanted: Mapping[str, int], repeat: str) -> str:
    """Free text may hold the delimiter, `sign`. The shapes of times, counts and states show where it ends."""
    shapes = _SHAPES | ({"status": f"(?:{'|'.join(STATES)})"} if is_sacct(layout.header) else {})
    free = free_text_positions(layout.header, layout.delimiter)
    fields = [rf" *{_QUOTED} *|[^\v{sign}]*"] * len(layout.header)
    for name, at in wanted.items():
        if name in shapes and free:
            fields[at] = rf'[ "]*{shapes[name]}[^\v{sign}]*'
    for at in free:
        # A line break in the last column can't be told from a broken row below.
        fields[at] = f".{repeat}" if at < len(fields) - 1 else rf" *{_QUOTED} *|[^\v]*?"
    if layout.header[-1] == "":  # sacct -p ends each line with the delimiter.
        fields[-1] = ""
    return "(?i)^" + sign.join(f"(?P<c{at}>{field})" for at, field in enumerate(fields)) + f'[ "{sign}]*$'


def _fixed_width_cells(reading: Reading, dashes: str, blocks: Iterator[Lines], wanted: Mapping[str, int]) -> Batches:
    """sacct pads to a number of bytes, and can cut a letter in half. Saved again, its text may line up by letters."""
    spans = [match.span() for match in re.finditer("-+", dashes)]
    aligned = "^" + dashes.replace("-", ".") + " +$"

    def padded(text: pa.Array) -> pa.Array:
        return pc.utf8_rpad(pc.replace_substring_regex(text, r"\\x[89a-f][0-9a-f]", "?"), len(dashes) + 1)

    def fit(text: pa.Array) -> Integers:
        text = padded(text)
        return np.select([matches(text.view(pa.binary()), aligned), matches(text, aligned)], [_WELL, _LOOSELY])

    blocks = (lines.where(~equals(lines.text, dashes)) for lines in blocks)
    for (text, lines), is_by_bytes in _rows(reading, blocks, fit, "", "A row must line up with the header's dashes."):
        text, cells = padded(text), {}
        by_bytes, by_letters = pc.if_else(is_by_bytes, text, "").view(pa.binary()), pc.if_else(is_by_bytes, "", text)
        for name, at in wanted.items():
            of_bytes = pc.binary_slice(by_bytes, *spans[at]).view(pa.string())
            of_letters = pc.utf8_slice_codeunits(by_letters, *spans[at])
            cell = pc.utf8_trim_whitespace(pc.if_else(is_by_bytes, of_bytes, of_letters))
            is_cut = flags(pc.ends_with(cell, "+"))
            if name in ("user", "group", "account", "queue") and is_cut.any():
                reading.note("cut_names", column=words(name))
            cells[name] = pc.if_else(is_cut, "", cell) if name in ("node_list", "constraints") else cell
        yield lines, cells
