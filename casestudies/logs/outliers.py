"""Rows that are wildly unlike the rest. One job from 1970 would stretch the log, and turn its utilization into 0%."""

from collections.abc import Sequence

import numpy as np

from casestudies.base.clock import DAY
from casestudies.base.notes import words
from casestudies.jobs.table import Integers
from casestudies.logs.runs import FIRST_DATED_SECOND, Reading, readings_of
from casestudies.logs.store import Store
from casestudies.logs.values import Flags

_ODD_GAP_SECONDS = 30 * DAY
_IMPOSSIBLE_GAP_SECONDS = 5 * 365 * DAY
_TIMES_THE_NEXT = 50
# Under these sizes nothing is odd, however small the other jobs are.
_ORDINARY = {"cores": 1000, "nodes": 1000, "gpus": 1000, "memory_mb": 10**8, "runtime": 30 * DAY}
_IMPOSSIBLE_CORES = 2 * 10**7  # More than any machine has.


def check_outliers(store: Store, readings: Sequence[Reading], keep: Flags, machine_cores: int | None) -> None:
    """Name the rows that a wide gap parts from all others. Those that can't be true are taken out of `keep`."""
    half, few = len(store) // 2, max(len(store) // 20, min(3, len(store) // 4))
    is_named = ~keep

    def report(rows: Integers, fault: str, is_impossible: bool) -> None:
        rows = rows[~is_named[rows]]
        is_named[rows] = True
        if is_impossible:
            keep[rows] = False
            readings[-1].skip("wildly unlike the other jobs", len(rows))
        files = readings_of(rows, readings)
        for file in np.unique(files)[:5]:
            places = readings[file].places(readings[file].lines_of(rows[files == file]))
            readings[-1].note("impossible_rows" if is_impossible else "odd_rows", fault=words(fault), **places)

    def report_gap(seconds: int, most_rows: int, is_impossible: bool) -> None:
        distance = f"over {seconds // DAY:,} days"
        report(_apart(-submit, most_rows, seconds), f"submit or start is {distance} before the others'", is_impossible)
        report(_apart(end, most_rows, seconds), f"end is {distance} after the others'", is_impossible)

    submit = store.numbers("submit")
    end = submit + store.numbers("wait").clip(0) + store.numbers("runtime")
    report(_too_large(end - submit, half, _IMPOSSIBLE_GAP_SECONDS), "submit is over five years before its end", True)
    early = _apart(-submit, few, _IMPOSSIBLE_GAP_SECONDS)
    report(early[submit[early] < FIRST_DATED_SECOND], "submit or start is about 1970", True)
    # More than a lone few, each with times that fit together, may well be an older part of the log.
    report_gap(_IMPOSSIBLE_GAP_SECONDS, min(3, len(store) // 10), True)
    report_gap(_IMPOSSIBLE_GAP_SECONDS, (len(store) - 1) // 2, False)
    lowest, highest = np.quantile(submit, [few / len(store), 1 - few / len(store)], method="nearest")
    report_gap(max(_ODD_GAP_SECONDS, (highest - lowest) // 2), few, False)
    times_any_other = f"is over {_TIMES_THE_NEXT} times that of any other job"
    report(_too_large(store.numbers("cores"), half, _IMPOSSIBLE_CORES), f"value of cores {times_any_other}", True)
    for name, size in (_ORDINARY | {"cores": machine_cores or _ORDINARY["cores"]}).items():
        if name in store:
            report(_too_large(store.numbers(name), few, size), f"value of {name} {times_any_other}", False)


def _apart(values: Integers, most_rows: int, gap: int) -> Integers:
    """The rows, if they are so few, whose values lie more than `gap` above all the others."""
    # A gap in all the values is a gap in a sample too, which is far quicker to sort.
    sample = np.sort(np.append(values[:: 1 + len(values) // 2000], [values.min(), values.max()]))
    greatest = np.sort(values)[-most_rows - 1 :] if np.diff(sample).max() > gap else values[:0]
    return _above(values, greatest[:-1][np.diff(greatest) > gap])


def _too_large(values: Integers, most_rows: int, ordinary: int) -> Integers:
    """The rows, if they are so few, whose values are not ordinary, and many times all the others."""
    greatest = np.sort(values)[-most_rows - 1 :] if values.max() > ordinary else values[:0]
    return _above(values, greatest[:-1][greatest[1:] > np.maximum(ordinary, greatest[:-1] * float(_TIMES_THE_NEXT))])


def _above(values: Integers, before_gaps: Integers) -> Integers:
    return np.flatnonzero(values > before_gaps[0]) if len(before_gaps) else values[:0]
