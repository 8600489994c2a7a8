"""The job objects of a JSON file, one at a time: from a list, from under the key "jobs", or a line each."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.logs.columns import recognise
from casestudies.logs.formats import slurm
from casestudies.logs.formats.table import Table
from casestudies.logs.runs import NotALog, Reading
from casestudies.logs.values import as_cells

_MAX_RECORD_CHARACTERS = 64 * 2**20
_BATCH_RECORDS = 10_000
_DECODER = json.JSONDecoder(parse_int=str, parse_float=lambda text: text.removesuffix(".0"), parse_constant=str)
JOB_LIST = re.compile(r'"jobs"\s*:\s*\[')
_NEXT = re.compile(r"[^\s,\[]|\[(?=[\w.-]+@)")  # A shell's prompt opens no list.
_LINE_END = re.compile(r"\n")

Record = dict[str, Any]


def _records(reading: Reading, is_wrapped: bool) -> Iterator[tuple[int, Record]]:
    """Each object with its line. Only the text near it is in memory, since an export can have gigabytes."""
    pieces, text, at, line = reading.file.pieces(2**18), "\n", 1, 1
    wanted = JOB_LIST if is_wrapped else _NEXT
    while True:
        match = wanted.search(text, at)
        start = match.start() if match else max(at, len(text) - 100)
        line, at = line + text.count("\n", at, start), start
        if match and (wanted is not _NEXT or match[0] == "]"):
            line, at = line + match[0].count("\n"), match.end()
            wanted = JOB_LIST if is_wrapped and wanted is _NEXT else _NEXT  # Another export may follow this one.
            continue
        try:
            record, end = _DECODER.raw_decode(text, at if match else len(text))
        except json.JSONDecodeError as error:
            may_be_cut = error.pos > len(text) - 16 or error.msg.startswith("Unterminated")
            if may_be_cut and len(text) - at < _MAX_RECORD_CHARACTERS and (more := next(pieces, "")):
                text, at = text[at - 1 :] + more, 1
                continue
            if not match:
                break
            # The next record can be found only if each has a line of its own.
            if text[at - 1] != "\n":
                raise InputError(f"line {line} of {reading.file.name} is cut short or not JSON: {error.msg}") from None
            reading.reject([line])
            reading.require_mostly_readable(so_far=True)
            wanted = _LINE_END
            continue
        except RecursionError:
            raise InputError(f"the JSON at line {line} of {reading.file.name} is nested too deeply") from None
        yield line, record if isinstance(record, dict) else {}
        line, at = line + text.count("\n", at, end), end
    if is_wrapped and wanted is _NEXT:
        reading.note("list_never_closed")


def json_batches(
    reading: Reading, flatten: Callable[[Record], Record], used_keys: Iterable[str] = (), is_wrapped: bool = False
) -> Iterator[tuple[Integers, list[Record]]]:
    """Line numbers and flattened records. Numbers stay text. A record that flattens to nothing is no job."""
    records = _records(reading, is_wrapped)
    while batch := [(line, flatten(record), tuple(record)) for line, record in islice(records, _BATCH_RECORDS)]:
        reading.reject([line for line, flat, _ in batch if not flat])
        if batch := [item for item in batch if item[1]]:
            lines, flattened, keys = zip(*batch, strict=True)
            names = dict.fromkeys(chain(*dict.fromkeys(keys)))
            reading.saw_columns((name.encode(errors="replace").decode() for name in names), used_keys)
            yield np.array(lines), list(flattened)


def read_sacct_json(reading: Reading, is_wrapped: bool) -> None:
    batches = json_batches(reading, slurm.flatten, slurm.JSON_KEYS, is_wrapped)
    _read_table(Table(reading, "json", slurm.JSON_HEADER, is_own_header=False), slurm.JSON_HEADER, batches)


def read_flat_json(reading: Reading, is_wrapped: bool) -> None:
    batches = json_batches(reading, dict, is_wrapped=is_wrapped)
    first = next(batches, None)
    header = list(dict.fromkeys(key for record in first[1] for key in record)) if first else []
    if first is None or len(recognise(header, reading.options.columns)) < 2:
        raise NotALog(f"{reading.file.name} is JSON, but not a list of jobs from sacct, Grid Engine or HTCondor")
    if all(isinstance(value, dict) for value in first[1][0].values()):
        raise NotALog(f'{reading.file.name} is JSON by column. Save a record for each job: in pandas, orient="records"')
    _read_table(Table(reading, "json", header), header, chain([first], batches))


def _read_table(table: Table, header: list[str], batches: Iterable[tuple[Integers, list[Record]]]) -> None:
    keys = {name: header[at] for name, at in table.wanted.items()}
    texts = ((lines, as_cells(records, keys.values())) for lines, records in batches)
    table.read((lines, {name: cells[key] for name, key in keys.items()}) for lines, cells in texts)
