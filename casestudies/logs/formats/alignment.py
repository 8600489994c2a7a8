"""Which field of a row belongs to which column, where free text holds the delimiter without quotes."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.jobs.table import Integers
from casestudies.logs.columns import is_sacct
from casestudies.logs.fields import MARK, Fields
from casestudies.logs.formats.headers import Layout
from casestudies.logs.formats.slurm import STATES
from casestudies.logs.values import Flags, equals, matches

_TIME = r'(?i)^[ "]*(?:\d.*\d[:.,]\d+.*|\d{9,}|[a-z]{3}.*\d:\d\d.*|unknown|none)[ "]*$'
_COUNT = r'^[ "]*[\d.]+[KM]?[ "]*$'
_DURATION = r'(?i)^[ "]*(?:[\d:.-]*|unlimited|partition_limit|invalid|unknown|none|nan|inf)[ "]*$'
_SHAPES = {"submit": _TIME, "start": _TIME, "end": _TIME, "cores": _COUNT, "nodes": _COUNT, "job_id": r'^[ "]*\d'}
_SHAPES |= {"runtime": _DURATION, "requested_time": _DURATION}
_STATE = rf'(?i)^[ "]*(?:{"|".join(STATES)})'
_MOST_TRIES = 200


class Alignment:
    """The columns between two of free text are a stretch, and are shifted together by the delimiters before them.

    A stretch is known if only one shift gives its times, counts and states their proper shapes.
    """

    def __init__(self, fields: Fields, layout: Layout, wanted: Mapping[str, int]) -> None:
        self._fields, self._layout = fields, layout
        self._free = layout.free_text(layout.delimiter)
        shapes = _SHAPES | ({"status": _STATE} if is_sacct(layout.header) else {})
        self._shapes = {at: shapes[name] for name, at in wanted.items() if name in shapes and at not in self._free}
        self._shifts: Integers | None = None  # By stretch and row; -1 if unknown.
        width = len(layout.header)
        surplus = fields.counts - width
        self.is_readable = (surplus == 0) | (surplus < 0) & layout.is_true_csv
        if layout.header[-1] == "":  # Empty fields at the end may be lost or gained: sacct -p adds one.
            self.is_readable[surplus == -1] |= ~equals(fields.at(width - 2, surplus == -1), "")
        if len(rows := np.flatnonzero(surplus > 0)):
            self._shifts = np.zeros((len(self._free) + 1, len(surplus)), np.int64)
            self._shifts[:, rows], self.is_readable[rows] = self._solve(rows, surplus[rows])
            rows = rows[~self.is_readable[rows]]
            ending = fields.at(width, rows, through=-1)
            self.is_readable[rows] = matches(ending, f'^(?:[ "\\x00]|{re.escape(layout.delimiter)})*$')
            for stretch in range(0 if layout.is_true_csv else len(self._shifts)):
                self.is_readable[rows] &= self._fits(stretch, np.zeros(len(rows), int), rows)
            self._shifts[:, rows] = 0

    def _solve(self, rows: Integers, surplus: Integers) -> tuple[Integers, Flags]:
        """Shifts grow from none in the first stretch to the whole surplus in the last."""
        last, none = len(self._free), np.zeros_like(surplus)
        bounds = [(surplus if stretch == last else none, surplus if stretch else none) for stretch in range(last + 1)]
        least, most = np.empty((2, last + 1, len(rows)), np.int64)
        is_possible, shift = np.ones(len(rows), bool), none
        for stretch, (low, high) in enumerate(bounds):
            shift = least[stretch] = self._first_fit(stretch, rows, np.maximum(low, shift), high, 1)
            is_possible &= shift >= 0
        for stretch, (low, high) in reversed(list(enumerate(bounds))):
            shift = most[stretch] = self._first_fit(stretch, rows, np.minimum(high, shift), low, -1)
        return np.where(least == most, least, -1), is_possible

    def _first_fit(self, stretch: int, rows: Integers, start: Integers, stop: Integers, step: int) -> Integers:
        found, left = np.full(len(rows), -1), np.arange(len(rows))
        for tried in range(_MOST_TRIES):
            if len(left := left[(stop - start)[left] * step >= tried]) == 0:
                break
            shift = start[left] + tried * step
            fits = self._fits(stretch, shift, rows[left])
            found[left[fits]], left = shift[fits], left[~fits]
        return found

    def _fits(self, stretch: int, shift: Integers, rows: Integers) -> Flags:
        fits = np.ones(len(rows), bool)
        for at, shape in self._shapes.items():
            if np.searchsorted(self._free, at) == stretch:
                fits &= matches(self._fields.at(at + shift, rows), shape)
        return fits

    def column(self, at: int) -> tuple[pa.Array, Flags]:
        """The column's text in the readable rows, and where it is empty because it can't be told."""
        rows = slice(None) if self.is_readable.all() else self.is_readable
        if self._shifts is None:
            return self._fields.at(at, rows), np.zeros(1, bool)
        stretch, is_free = np.searchsorted(self._free, at), at in self._free
        first, last = self._shifts[stretch, rows], self._shifts[stretch + is_free, rows]
        is_unknown = (first < 0) | (last < 0)
        text = self._fields.at(np.where(is_unknown, -1, at + first), rows, through=np.where(is_unknown, -1, at + last))
        return pc.replace_substring(text, MARK, self._layout.delimiter) if is_free else text, is_unknown
