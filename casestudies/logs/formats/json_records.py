"""The job objects of a JSON file, one at a time: from a list, from under the key "jobs", or a line each."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.logs.runs import Reading

MAX_DEPTH = 64
MAX_RECORD_CHARACTERS = 64 * 2**20
_PIECE = 2**16
_BATCH_RECORDS = 10_000
_DECODER = json.JSONDecoder(parse_int=str, parse_float=lambda text: text.removesuffix(".0"), parse_constant=str)
_JOB_LIST = re.compile(r'"jobs"\s*:\s*\[')
_OBJECT = re.compile(r"\{")
_NEXT = re.compile(r"[^\s,\[]")

Record = dict[str, Any]


class _Cursor:
    """A place in a file's text, with only the text near it in memory."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        pieces = (piece[at : at + _PIECE] for piece in reading.file.pieces() for at in range(0, len(piece), _PIECE))
        self._pieces = codecs.iterdecode(pieces, "utf-8")
        self.text, self.at, self.line = "", 0, 1

    def move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _extend(self) -> bool:
        """Double what lies ahead, so that a long record is decoded only a few times."""
        more = "".join(islice(self._pieces, 1 + (len(self.text) - self.at) // _PIECE))
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def find(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        while not (match := pattern.search(self.text, self.at)):
            self.move(max(self.at, len(self.text) - 100))
            if not self._extend():
                return None
        self.move(match.start())
        return match

    def decode(self) -> Record | None:
        """The object that starts here. If it is broken, None, and the place moves on by one."""
        while True:
            try:
                record, end = _DECODER.raw_decode(self.text, self.at)
                break
            except RecursionError:
                raise self.beyond(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
                if is_cut and len(self.text) - self.at > MAX_RECORD_CHARACTERS:
                    raise self.beyond(f"longer than the limit of {MAX_RECORD_CHARACTERS >> 20} MiB") from None
                if not (is_cut and self._extend()):
                    self.move(self.at + 1)
                    return None
        if sum(self.text.count(bracket, self.at, end) for bracket in "[{") > MAX_DEPTH and _is_too_deep(record):
            raise self.beyond(f"nested deeper than the limit of {MAX_DEPTH} levels")
        self.move(end)
        return record

    def beyond(self, limit: str) -> InputError:
        return InputError(f"the JSON record at line {self.line} of {self._reading.file.name} is {limit}")


def _is_too_deep(record: Record) -> bool:
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        inner = (item for outer in level for item in (outer.values() if type(outer) is dict else outer))
        if not (level := [item for item in inner if type(item) in (dict, list)]):
            return False
    return True


def _records(reading: Reading, is_wrapped: bool, is_job: Callable[[Record], bool]) -> Iterator[tuple[int, Record]]:
    cursor = _Cursor(reading)
    is_outside, is_lost, failures_left = is_wrapped, False, 1000
    while match := cursor.find(_JOB_LIST if is_outside else _OBJECT if is_lost else _NEXT):
        line = cursor.line
        if is_outside or match[0] == "]":
            is_outside = is_wrapped and not is_outside  # Another export may follow this one.
            cursor.move(match.end())
            continue
        record = cursor.decode() if match[0] == "{" else None
        if record is not None and is_job(record):
            is_lost, failures_left = False, failures_left + 20
            yield line, record
            continue
        # After a fault, the objects within the broken record pass unseen, unless they start a line.
        if not is_lost or _starts_line(match):
            reading.reject([line])
        is_lost, failures_left = True, failures_left - (record is None)
        if failures_left < 0:
            raise InputError(f"{reading.file.name} is mostly not valid JSON, up to line {line}. {reading.advice}")
    if is_wrapped and not is_outside and not is_lost:
        reading.note("The list of jobs is never closed, so the file may be truncated.")


def _starts_line(match: re.Match[str]) -> bool:
    return match[0] == "{" and match.string[match.start() - 1 : match.start()] == "\n"


def json_batches(
    reading: Reading,
    is_wrapped: bool,
    is_job: Callable[[Record], bool],
    flatten: Callable[[Record], Record],
    used_keys: Iterable[str] = (),
) -> Iterator[tuple[Integers, list[Record]]]:
    """Line numbers and flattened records. Numbers stay text."""
    records = _records(reading, is_wrapped, is_job)
    while True:
        lines, batch, keys = [], [], {}
        for line, record in islice(records, _BATCH_RECORDS):
            lines.append(line)
            batch.append(flatten(record))
            keys.update(record)
        if not batch:
            return
        reading.saw_columns((key.encode(errors="replace").decode() for key in keys), used_keys)
        yield np.array(lines), batch
