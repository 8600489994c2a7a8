"""From the engine's state back to a job table."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from casestudies.jobs.table import Integers
from casestudies.metadata import Metadata
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.nodes.tables import node_lists
from casestudies.simulators.batch.placement import DayNightPartitions, PowerOfTwo
from casestudies.simulators.batch.state import JOB
from casestudies.simulators.compiling import NONE
from casestudies.simulators.replay_rules import request_notes

_PLACE_COLUMNS = {PowerOfTwo: "first_core", DayNightPartitions: "partition_index"}


def runs_so_far(records: np.ndarray, lost_runs: list[Integers]) -> tuple[Integers | slice, np.ndarray, int]:
    """Each submitted job, then each killed run: their rows, their records, and how many were killed."""
    submitted = records["arrival"] != NONE
    if not lost_runs and submitted.all():
        return slice(None), records, 0
    lost = np.concatenate([np.zeros((0, 4), np.int64), *lost_runs])
    rows = np.concatenate([np.flatnonzero(submitted), lost[:, 0]])
    runs = as_bytes(records)[rows].view(JOB)
    killed = runs[len(runs) - len(lost) :]
    killed["start"], killed["place"], killed["end"] = lost[:, 1:].T
    return rows, runs, len(lost)


def schedule_table(
    jobs: pd.DataFrame,
    records: np.ndarray,
    lost_runs: list[Integers],
    machine: Machine,
    capacity: Any,
    until: int | None,
) -> pd.DataFrame:
    """One row for each job submitted so far, in the input's order, then one for each run that was killed."""
    table = jobs.copy(deep=False)
    table.attrs = {}  # pandas would copy them deeply at every step.
    rows, records, lost_count = runs_so_far(records, lost_runs)
    if not isinstance(rows, slice):
        table = table.take(rows).reset_index(drop=True)
    is_lost = np.arange(len(table)) >= len(table) - lost_count

    submit, start, end = (records[name].copy() for name in ("submit", "start", "end"))
    is_waiting = start == NONE
    outcomes = {"start": start, "end": end, "wait": start - submit}
    if place_column := _PLACE_COLUMNS.get(type(machine.placement)):
        outcomes[place_column] = records["place"].copy()
    table = table.assign(
        submit=submit,
        runtime=np.where(is_waiting, records["runtime"], end - start),
        **{name: pd.arrays.IntegerArray(values, is_waiting.copy()) for name, values in outcomes.items()},
    )
    if machine.cluster:
        table["node_list"] = node_lists(capacity, machine.cluster, np.where(is_waiting, NONE, records["place"]))
    is_running = np.zeros(len(table), bool) if until is None else ~is_waiting & (end >= until)
    states = {"waiting": is_waiting, "running": is_running, "interrupted": is_lost}
    if machine.cluster and (is_cancelled := ~(is_waiting | is_lost) & (end - start < records["runtime"])).any():
        states["preempted"] = is_cancelled
    if any(applies.any() for applies in states.values()):
        labels = table.status.astype("category").array
        labels = labels.add_categories([state for state in states if state not in labels.categories])
        for state, applies in states.items():
            labels[applies] = state
        table["status"] = labels

    table.attrs = copy.deepcopy(jobs.attrs)
    metadata = Metadata(table)
    metadata.add_skipped({"not submitted yet": len(jobs) + lost_count - len(table)})
    metadata.add_notes(*request_notes(metadata.requests, len(jobs)))
    metadata.cores, metadata.until = machine.cores, until
    if not machine.cluster:
        metadata.forget("cluster")
    metadata.resizes = [list(resize) for resize in machine.resizes]
    metadata.outages = [[outage.start, outage.end] for outage in machine.outages]
    return table


def as_bytes(records: np.ndarray) -> np.ndarray:
    """numpy copies a record field by field, but plain bytes at once."""
    return records.view(f"V{records.itemsize}")
