"""Columns that grow a block at a time, and become a job table with never more than one of them copied."""

import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from casestudies.jobs.schema import SCHEMA, Kind
from casestudies.jobs.table import Integers

_MIXER = np.uint64(0x9E3779B97F4A7C15)


class _Vocabulary(dict[str, int]):
    """The code of each spelling. Unicode has several for one letter."""

    def __init__(self) -> None:
        super().__init__({"": -1})
        self.labels: list[str] = []

    def __missing__(self, spelling: str) -> int:
        label = unicodedata.normalize("NFKC", spelling)
        if label not in self:
            self[label] = len(self.labels)
            self.labels.append(label)
        return self.setdefault(spelling, self[label])


class Store:
    """Whole numbers and label codes, with -1 for missing. Columns outside the job table are working notes."""

    def __init__(self) -> None:
        self._length = 0
        self._ids: list[pa.Array] = []
        self._bytes: dict[str, bytearray] = {}  # These grow in place, where a list of arrays would need joining.
        self._labels: dict[str, _Vocabulary] = {}

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: str) -> bool:
        return name in self._bytes

    def append(self, columns: Mapping[str, Integers | pa.Array]) -> None:
        for name, values in columns.items():
            if name == "job_id":
                self._ids.append(pa.array(values).cast(pa.large_string()))
                continue
            if isinstance(values, pa.Array):
                values = self._codes(name, values)
            if len(values) and (name in self._bytes or values.max() >= 0):
                self._padded(name).extend(np.ascontiguousarray(values, self._type(name)).data)
        self._length += len(columns["submit"])

    def numbers(self, name: str) -> Integers:
        """A view that can be written to. Nothing can be appended while it lives."""
        return np.frombuffer(self._padded(name), self._type(name))

    def labels(self, name: str) -> list[str]:
        return self._labels.get(name, _Vocabulary()).labels

    def relabel(self, name: str, rows: Integers, labels: pa.Array) -> None:
        codes = self._codes(name, labels)
        self.numbers(name)[rows] = codes

    def has_label(self, name: str, label: str) -> np.ndarray:
        return self.numbers(name) == self._labels.get(name, _Vocabulary()).get(label, -2)

    def ids(self) -> pa.ChunkedArray:
        return pa.chunked_array(self._ids, pa.large_string())

    def drop(self, name: str) -> None:
        self._bytes.pop(name, None)

    def _type(self, name: str) -> np.dtype:
        return np.dtype(np.int32 if name in self._labels else np.int64)

    def _padded(self, name: str) -> bytearray:
        column = self._bytes.setdefault(name, bytearray())
        if lacking := self._length * self._type(name).itemsize - len(column):
            column += b"\xff" * lacking
        return column

    def _codes(self, name: str, values: pa.Array) -> np.ndarray:
        known, encoded = self._labels.setdefault(name, _Vocabulary()), values.dictionary_encode()
        labels = encoded.dictionary.cast(pa.string()).to_numpy(zero_copy_only=False)
        codes = np.array([*map(known.__getitem__, labels), -1], np.int32)
        return codes.take(np.asarray(encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices))

    def rows_with_lookalikes(self) -> Integers:
        """The rows that may share their id and submit time with another: all that do, and few others."""
        prints, at = self.numbers("submit").view(np.uint64) * _MIXER, 0
        for ids in filter(len, self._ids):
            offsets = np.frombuffer(ids.buffers()[1], np.int64)[ids.offset :][: len(ids) + 1]
            text = np.append(np.frombuffer(ids.buffers()[2] or b"", np.uint8), np.uint8(0))
            block = prints[at : at + len(ids)]
            for back in range(1, min(int(np.diff(offsets).max()), 16) + 1):
                block += text[np.where(offsets[1:] - back >= offsets[:-1], offsets[1:] - back, -1)] * np.uint64(
                    pow(int(_MIXER), back + 1, 2**64)
                )
            at += len(ids)
        ordered = np.sort(prints)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        del ordered
        return np.flatnonzero(pd.Index(prints, copy=False).isin(repeated)) if len(repeated) else np.zeros(0, int)

    def table(self, rows: Integers | None) -> pd.DataFrame:
        """The job table of these rows, or of all. This empties the store."""
        ids, self._ids = self.ids(), []
        if rows is not None:
            ids = ids.combine_chunks()
            pa.default_memory_pool().release_unused()
            ids = ids.take(rows)
            pa.default_memory_pool().release_unused()
        columns: dict[str, Any] = {"job_id": pd.array(ids, dtype="str")}
        for name, column in SCHEMA.items():
            if name in ("job_id", "start", "end") or not (column.is_standard or name == "wait" or name in self):
                continue
            values = self.numbers(name) if rows is None else self.numbers(name)[rows]
            self.drop(name)
            if column.kind is Kind.LABEL:
                columns[name] = _categories(values, self.labels(name))
            elif column.kind is Kind.FLAG:
                columns[name] = values > 0
            elif column.is_essential:
                columns[name] = values
            elif column.is_standard or name == "wait" or values.max() >= (name == "gpus"):
                columns[name] = pd.arrays.IntegerArray(values, values < 0)
        start = columns["submit"] + columns["wait"].to_numpy(np.int64, na_value=0)
        for name, values in {"start": start, "end": start + columns["runtime"]}.items():
            columns[name] = pd.arrays.IntegerArray(values, np.zeros(len(values), bool))
        return pd.DataFrame({name: columns[name] for name in SCHEMA if name in columns}, copy=False)


def _categories(codes: Integers, labels: list[str]) -> pd.Categorical:
    """Only the labels in use, in an order that doesn't depend on the log's: numbers by size, then words."""
    different = pd.unique(codes)
    used = different[different >= 0].tolist()
    used.sort(key=lambda code: (len(labels[code]) if labels[code].isdigit() else np.inf, labels[code]))
    recoded = np.full(len(labels) + 1, -1, np.min_scalar_type(-len(used) - 2))
    recoded[used] = np.arange(len(used))
    return pd.Categorical.from_codes(
        recoded.take(codes), pd.Index([labels[code] for code in used], dtype="str"), validate=False
    )
