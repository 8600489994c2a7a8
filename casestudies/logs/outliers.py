"""Rows that are wildly unlike the rest. One job from 1970 would stretch the log, and turn its utilization into 0%."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from casestudies.base.clock import DAY
from casestudies.jobs.table import Integers
from casestudies.logs.runs import FIRST_DATED_SECOND, Reading, readings_of
from casestudies.logs.store import Store
from casestudies.logs.text import quoted
from casestudies.logs.values import Flags

_WILD = "wildly unlike the other jobs"
_ODD_GAP_SECONDS = 30 * DAY
_IMPOSSIBLE_GAP_SECONDS = 5 * 365 * DAY
_TIMES_THE_NEXT = 50
# Under these sizes nothing is odd, however small the other jobs are.
_ORDINARY = {"cores": 1000, "nodes": 1000, "gpus": 1000, "memory_mb": 10**8, "runtime": 30 * DAY}
_IMPOSSIBLE_CORES = 2 * 10**7  # More than any machine has.
_SAMPLE_ROWS = 2000
_SHOWN_ROWS = 5


def check_outliers(store: Store, readings: Sequence[Reading], keep: Flags, machine_cores: int | None) -> None:
    """Name the rows that a wide gap parts from all others. Those that can't be true are taken out of `keep`."""
    half, few = len(store) // 2, max(len(store) // 20, min(3, len(store) // 4))
    is_named = ~keep

    def report(rows: Integers, what: str, is_impossible: bool) -> None:
        if len(rows := rows[~is_named[rows]]) == 0:
            return
        is_named[rows] = True
        if is_impossible:
            keep[rows] = False
            readings[-1].skip(_WILD, len(rows))
        subject = f"Left out ({_WILD})" if is_impossible else "Kept, but check"
        readings[-1].note(f"{subject}: {_places(store, readings, rows)}, whose {what}.")

    def too_large(values: Integers, most_rows: int, ordinary: int) -> Integers:
        return _beyond(values, most_rows, lambda rest: np.maximum(ordinary, rest * float(_TIMES_THE_NEXT)))

    def report_gap(seconds: int, most_rows: int, is_impossible: bool) -> None:
        distance = f"over {seconds // DAY:,} days"
        early = _beyond(-submit, most_rows, lambda rest: rest + seconds)
        report(early, f"submit or start is {distance} before the other jobs'", is_impossible)
        late = _beyond(submit + turnaround, most_rows, lambda rest: rest + seconds)
        report(late, f"end is {distance} after the other jobs'", is_impossible)

    submit, turnaround = store.numbers("submit"), store.numbers("wait").clip(0) + store.numbers("runtime")
    report(too_large(turnaround, half, _IMPOSSIBLE_GAP_SECONDS), "submit is over five years before its end", True)
    early = _beyond(-submit, few, lambda rest: rest + _IMPOSSIBLE_GAP_SECONDS)
    report(early[submit[early] < FIRST_DATED_SECOND], "submit or start is about 1970", True)
    # More than a lone few, each with times that fit together, may well be an older part of the log.
    report_gap(_IMPOSSIBLE_GAP_SECONDS, min(3, len(store) // 10), True)
    report_gap(_IMPOSSIBLE_GAP_SECONDS, (len(store) - 1) // 2, False)
    lowest, highest = np.quantile(_sample(submit), [few / len(store), 1 - few / len(store)], method="nearest")
    report_gap(max(_ODD_GAP_SECONDS, (highest - lowest) // 2), few, False)
    times_any_other = f"is over {_TIMES_THE_NEXT} times that of any other job"
    report(too_large(store.numbers("cores"), half, _IMPOSSIBLE_CORES), f"value of cores {times_any_other}", True)
    for name, size in (_ORDINARY | {"cores": machine_cores or _ORDINARY["cores"]}).items():
        if name in store:
            report(too_large(store.numbers(name), few, size), f"value of {name} {times_any_other}", False)


def _sample(values: Integers) -> Integers:
    return values[:: 1 + len(values) // _SAMPLE_ROWS]


def _beyond(values: Integers, few: int, reach: Callable[..., Any]) -> Integers:
    """The rows, a `few` at most, whose values lie beyond the `reach` of the greatest of the other values."""
    sample = _sample(values)
    at = max(0, len(sample) - 1 - 2 * few * len(sample) // len(values))
    usual = np.partition(sample, at)[at]
    if few and values.max() > reach(usual) and _may_have_gap(sample, values.max(), usual, reach):
        greatest = np.sort(np.append(values[values > usual], usual))[-few - 1 :]
        if (is_gap := greatest[1:] > reach(greatest[:-1])).any():
            return np.flatnonzero(values > greatest[is_gap.argmax()])
    return np.zeros(0, np.int64)


def _may_have_gap(sample: Integers, most: int, usual: int, reach: Callable[..., Any]) -> bool:
    """A gap in all the values is a gap in a sample too, which is far quicker to sort."""
    ordered = np.sort(np.append(sample[sample >= usual], most))
    return bool((ordered[1:] > reach(ordered[:-1])).any())


def _places(store: Store, readings: Sequence[Reading], rows: Integers) -> str:
    places = []
    for row, file in zip(rows[:_SHOWN_ROWS].tolist(), readings_of(rows, readings), strict=False):
        reading = readings[file]
        job = quoted(store.ids()[row].as_py() or "")
        places.append(f"{reading.place} {reading.line_of(row)} of {quoted(reading.file.name)} (job {job})")
    return ", ".join(places) + (f" and {len(rows) - _SHOWN_ROWS:,} more" if len(rows) > _SHOWN_ROWS else "")
