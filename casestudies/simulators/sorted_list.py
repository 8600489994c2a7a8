"""(key, job) rows kept in falling order, so that the smallest is the cheapest to take. Row 0 holds the count."""

import numpy as np

from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NEVER, inlined, kernel
from casestudies.simulators.lowering import move_rows


def new_list(capacity: int) -> Integers:
    return np.zeros((capacity + 1, 2), np.int64)


@inlined
def length(rows: Integers) -> int:
    return rows[0, 0]


@inlined
def smallest_key(rows: Integers) -> int:
    return rows[rows[0, 0], 0] if rows[0, 0] else NEVER


@inlined
def smallest_job(rows: Integers) -> int:
    return rows[rows[0, 0], 1]


@inlined
def drop_smallest(rows: Integers) -> None:
    rows[0, 0] -= 1


@kernel
def insert(rows: Integers, key: int, job: int) -> None:
    at = _position(rows, key, job)
    rows[0, 0] += 1
    move_rows(rows, at, at + 1, rows[0, 0] - at)
    rows[at, 0], rows[at, 1] = key, job


@kernel
def remove(rows: Integers, key: int, job: int) -> None:
    if smallest_job(rows) != job:
        at = _position(rows, key, job)
        move_rows(rows, at + 1, at, rows[0, 0] - at)
    drop_smallest(rows)


@inlined
def _position(rows: Integers, key: int, job: int) -> int:
    """How many rows come before (key, job), plus one. The search has no branch for the processor to mispredict."""
    before, span = 0, rows[0, 0] + 1
    while span > 1:
        half = span >> 1
        probe = np.uint64(before + half)
        before += half * ((rows[probe, 0] > key) | ((rows[probe, 0] == key) & (rows[probe, 1] > job)))
        span -= half
    return before + 1
