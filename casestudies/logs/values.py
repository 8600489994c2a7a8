"""Columns of text as numbers. NaN stands for a value that is absent, and infinity for one that can't be read."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.jobs.table import Integers

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Cells = Mapping[str, pa.Array]
Batches = Iterator[tuple[Integers, Cells]]  # Each with its line numbers.

UNREADABLE = np.inf
UNSET = np.array([-1, 2**32 - 2, 2**32 - 1])  # The last two are from Slurm's database.
MEGABYTES = {"bytes": 2**-20, "KB": 2**-10, "MB": 1, "GB": 2**10, "TB": 2**20}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
ABSENT = {"", "-", "unknown", "none", "null", "nan", "nat", "na", "n/a", "<na>", "undefined", "\\n"}
_NO_LIMIT = {"unlimited", "partition_limit", "inf", "infinity", "invalid"}
_CLOCK = r"(?i)^(?:(?P<d>\d+)(?:-| days?,? ))?(?P<a>\d*):(?P<b>\d*)(?P<third>:?)(?P<c>\d*)(?P<part>\.\d+)?$"
_ISO_DURATION = r"^P(\d+)DT(\d+)H(\d+)M([\d.]+)S$"  # As pandas writes it.
_SIZE = r"(?i)^(?P<number>\d[\d.,\x{20}\x{a0}\x{202f}]*?(?:e\+?\d+)?) ?(?P<prefix>[kmgtp]?)(?P<unit>i?b|w|)$"


def flags(truth: pa.Array) -> Flags:
    return np.asarray(truth.fill_null(False) if truth.null_count else truth)


def matches(text: pa.Array, pattern: str) -> Flags:
    return flags(pc.match_substring_regex(text, pattern))


def equals(text: pa.Array, *words: str) -> Flags:
    if len(words) == 1:  # Four times quicker than a look-up.
        return flags(pc.equal(text, words[0]))
    return flags(pc.is_in(text, pa.array(words, pa.string())))


def extract(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Each named group of the pattern. It is empty where nothing matched."""
    found = pc.extract_regex(text, pattern)
    return {field.name: group.fill_null("") for field, group in zip(found.type, found.flatten(), strict=True)}


def distinct(text: pa.Array) -> tuple[pa.Array, Integers]:
    """The different values, and each row's position among them."""
    if len(text) and pa.types.is_string(text.type) and not text.buffers()[2]:  # A column that the log lacks.
        return text[:1], np.zeros(len(text), np.int64)
    encoded = text.dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)


def each_distinct(text: pa.Array, parse: Callable[[str], Any]) -> Floats:
    values, position = distinct(text)
    return np.array([parse(value) for value in values.to_pylist()], float)[position]


def relabel(text: pa.Array, rename: Callable[[str], str]) -> pa.Array:
    values, position = distinct(text)
    return pa.array([rename(value) for value in values.to_pylist()], pa.string()).take(position)


def choose(conditions: Mapping[str, Flags], otherwise: str) -> pa.Array:
    """For each row, the first label whose condition holds."""
    return pa.array([*conditions, otherwise]).take(
        np.select([*conditions.values()], range(len(conditions)), len(conditions))
    )


def first_known(*columns: Floats) -> Floats:
    result = columns[0]
    for column in columns[1:]:
        result = np.where(np.isnan(result), column, result)
    return result


def positive(values: Floats) -> Floats:
    """For fields in which 0 means not set."""
    return np.where(values > 0, values, np.nan)


def as_cells(rows: Iterable[Mapping[str, Any]], names: Iterable[str]) -> dict[str, pa.Array]:
    """Records as columns of text."""
    rows, cells = list(rows), {}
    for name in names:
        texts = ["" if (value := row.get(name)) is None else str(value) for row in rows]
        try:
            column = pa.array(texts, pa.string())
        except UnicodeError:  # JSON can spell half a character.
            column = pa.array([text.encode(errors="replace").decode() for text in texts], pa.string())
        cells[name] = pc.utf8_trim_whitespace(column)
    return cells


def numbers(text: pa.Array) -> Floats:
    """Plain numbers, Slurm's `1.50K`, and a spreadsheet's separators: "1,234" is thousands, and "1.234" a decimal."""
    values = np.full(len(text), np.nan)
    is_given = np.asarray(pc.binary_length(text)) > 0
    try:
        values[is_given] = (text if is_given.all() else text.filter(is_given)).cast(pa.float64())
    except pa.ArrowInvalid:
        is_plain = matches(text, f"^{NUMBER}$")
        values[is_plain] = text.filter(is_plain).cast(pa.float64())
        values[~is_plain] = each_distinct(text.filter(~is_plain), _spelled_number)
    if (is_infinite := np.isinf(values)).any():
        values[is_infinite] = np.where(matches(text.filter(is_infinite), "(?i)^inf"), np.nan, UNREADABLE)
    return values


def _spelled_number(cell: str) -> float:
    cell = unicodedata.normalize("NFKC", cell).strip().lower()
    if cell in ABSENT or cell in _NO_LIMIT:
        return np.nan
    if len(cell) > 40 or not cell.isascii():
        return UNREADABLE
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([km])", cell):
        return round(float(match[1]) * 1024 ** (1 + (match[2] == "m")))
    if re.fullmatch(NUMBER, cell):
        return float(cell)
    if match := re.fullmatch(r"[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?", cell):
        cell = cell.replace(match[1], "")
    cell = cell.replace(",", ".")
    return float(cell) if re.fullmatch(NUMBER, cell) else UNREADABLE


def durations(text: pa.Array, unit_seconds: float = 1) -> Floats:
    """Seconds from `[D-]HH:MM:SS`, `MM:SS`, or a number of units."""
    if not flags(pc.match_substring(text, ":")).any() and not flags(pc.starts_with(text, "P")).any():
        return numbers(text) * unit_seconds
    values, position = distinct(text)
    values = pc.replace_substring_regex(values, _ISO_DURATION, r"\1-\2:\3:\4")
    is_clock = matches(values, _CLOCK)
    seconds = np.empty(len(values))
    seconds[~is_clock] = numbers(values.filter(~is_clock)) * unit_seconds
    parts = extract(values.filter(is_clock), _CLOCK)
    days, a, b, c, part = (first_known(numbers(parts[name]), np.zeros(1)) for name in ("d", "a", "b", "c", "part"))
    starts_with_hours = ~(equals(parts["third"], "") & equals(parts["d"], ""))
    seconds[is_clock] = days * DAY + np.where(starts_with_hours, a * HOUR + b * MINUTE + c, a * MINUTE + b) + part
    return seconds[position]


def megabytes(text: pa.Array, bare_unit: float, lower_case_is_decimal: bool = False) -> Floats:
    """Sizes such as `4G` and `512mb`, in units of 2**20 bytes. `bare_unit` is that of a number alone."""
    values, position = distinct(text)
    parts = extract(values, _SIZE)
    power = each_distinct(parts["prefix"], lambda prefix: " kmgtp".index(prefix.lower() or " "))
    base = np.where(lower_case_is_decimal & flags(pc.ascii_is_lower(parts["prefix"])), 1000.0, 1024.0)
    unit = base**power / 2**20 * np.where(equals(parts["unit"], "w", "W"), 8, 1)  # PBS can count in words.
    is_bare = equals(parts["prefix"], "") & equals(parts["unit"], "")
    return (numbers(parts["number"]) * np.where(is_bare, bare_unit, unit))[position]


def ticks_per_second(values: Floats) -> Floats:
    """Unix times may be in seconds, milliseconds, microseconds or nanoseconds, each told by its size."""
    return np.select([values >= 1e17, values >= 1e14, values >= 1e11], [1e9, 1e6, 1e3], 1)


def epoch_seconds(values: Floats) -> Floats:
    return np.floor(values / ticks_per_second(values) if (values >= 1e11).any() else values)
