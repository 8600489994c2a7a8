"""What is particular to Slurm's `sacct`, in whichever layout."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import HOUR
from casestudies.logs.fields import Fields
from casestudies.logs.runs import Reading
from casestudies.logs.store import Store
from casestudies.logs.values import (
    Cells,
    Flags,
    Floats,
    distinct,
    equals,
    flags,
    matches,
    numbers,
)

ADVICE = (
    "Export with: SLURM_TIME_FORMAT=%s sacct -a -X -D -P --noconvert -S 2024-01-01 -E now -o JobID,JobIDRaw,Cluster,"
    "User,Group,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,AllocCPUS,NNodes,AllocTRES,ReqTRES,NodeList,"
    "Timelimit,State,Constraints"
)
XDMOD_HEADER = [
    *["JobID", "JobIDRaw", "Cluster", "Partition", "QOS", "Account", "Group", "GID", "User", "UID", "Submit"],
    *["Eligible", "Start", "End", "Elapsed", "ExitCode", "State", "NNodes", "NCPUS", "ReqCPUS", "ReqMem", "ReqTRES"],
    *["AllocTRES", "Timelimit", "NodeList", "JobName"],
]
_JSON_PATHS = {
    "Cluster": "cluster",
    "User": "user",
    "Group": "group",
    "Account": "account",
    "Partition": "partition",
    "QOS": "qos",
    "Submit": "time submission",
    "Eligible": "time eligible",
    "Start": "time start",
    "End": "time end",
    "ElapsedRaw": "time elapsed",
    "TimelimitRaw": "time limit",
    "State": "state current",
    "NNodes": "allocation_nodes",
    "NodeList": "nodes",
    "Constraints": "constraints",
}
_JSON_TRES = {"AllocTRES": "tres allocated", "ReqTRES": "tres requested"}
JSON_HEADER = ["JobID", *_JSON_TRES, *_JSON_PATHS]
JSON_KEYS = ["job_id", "array", "het", "tres", *(path.split()[0] for path in _JSON_PATHS.values())]
# The first twelve are in the order of their numbers in Slurm's database.
STATES = ["pending", "running", "suspended", "completed", "cancelled", "failed", "timeout", "node_fail", "preempted"]
STATES += ["boot_fail", "deadline", "out_of_memory", "requeued", "resizing", "revoked"]
_STATE_FLAGS = {0x80000: "revoked", 0x2000: "resizing", 0x400: "requeued"}
_UNSET = ("4294967294", "4294967295")


def flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    """A job of `sacct --json` as the columns that `sacct -P` would print."""
    flat = {name: _at(record, path) for name, path in _JSON_PATHS.items()}
    if isinstance(states := flat["State"], list):
        flat["State"] = next(
            (flag for flag in ("REVOKED", "RESIZING", "REQUEUED") if flag in states), states[0] if states else ""
        )
    flat["JobID"] = _at(record, "job_id")
    for group, mark, part in [("array", "_", "task_id"), ("het", "+", "job_offset")]:
        if (leader := _at(record, f"{group} job_id")) not in (None, "0") and (index := _at(record, f"{group} {part}")):
            flat["JobID"] = f"{leader}{mark}{index}"
    for name, path in _JSON_TRES.items():
        listed = _at(record, path)
        items = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
        flat[name] = ",".join(
            f"{item.get('type')}{'/' if item.get('name') else ''}{item.get('name') or ''}={item.get('count')}"
            for item in items
        )
    return flat


def _at(value: Any, path: str) -> Any:
    for key in path.split():
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict):  # Newer versions wrap a number that may be unset.
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return None if value in _UNSET else value


def state(text: str) -> str:
    """`CANCELLED by 5001`, and the `OUT_OF_ME+` of a narrow column, as plain states."""
    text = re.sub(r" by \S+$|\.$", "", text.lower())
    if text.endswith("+"):
        return next((name for name in STATES if name.startswith(text[:-1].partition(" ")[0])), text)
    return text


def numbered_state(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        return state(text)
    base = STATES[int(text) & 0xFF] if int(text) & 0xFF < STATES.index("requeued") else text
    return next((name for flag, name in _STATE_FLAGS.items() if int(text) & flag), base)


def is_step(cells: Cells, is_sacct: bool) -> Flags:
    ids = cells["job_id"]
    has_dot = flags(pc.match_substring(ids, "."))
    is_named = has_dot & matches(ids, r"(?i)\.(?:batch|extern|interactive)$") if has_dot.any() else has_dot
    only_of_jobs = [equals(cells[name], "") for name in ("user", "queue", "requested_time") if name in cells]
    if not is_sacct or not only_of_jobs:
        return has_dot if is_sacct else is_named
    is_blank = np.all(only_of_jobs, axis=0) & flags(pc.ascii_is_decimal(pc.utf8_slice_codeunits(ids, 0, 1)))
    if not (is_blank & ~has_dot).any():
        return is_named | is_blank
    # A narrow column can cut a step's id before its dot, and a spreadsheet turns 101.0 into 101.
    job = distinct(Fields(ids, ".", max_splits=1).at(0))[1]
    follows_its_job = np.concatenate([[not is_blank.all()], job[1:] == job[:-1]])
    return is_named | is_blank & (has_dot | follows_its_job | flags(pc.ends_with(ids, "+")))


def array_ids(ids: pa.Array) -> Floats:
    parts = Fields(ids, "_", max_splits=1)
    is_task = (parts.counts == 2) & flags(pc.ascii_is_decimal(parts.at(0)))
    return numbers(pc.if_else(is_task, parts.at(0), ""))


def date_resized_runs(store: Store, reading: Reading) -> None:
    """A resized job goes on in a new record, submitted at the resizing, which has no wait.

    Some versions give that record the job's first start, and so count the time before the resizing twice.
    """
    is_resized = store.has_label("status", "resizing")
    if not is_resized.any():
        return
    ids = store.ids()
    rows = np.flatnonzero(pc.is_in(ids, ids.filter(is_resized).combine_chunks()))
    submit, wait, runtime, early_by = map(store.numbers, ["submit", "wait", "runtime", "early_by"])
    overlap = early_by[rows].clip(0, runtime[rows])
    runs = pd.DataFrame({"id": ids.take(rows).to_pandas(), "submit": submit[rows] + overlap})
    first_resized = runs.submit.where(is_resized[rows]).groupby(runs.id).transform("min")
    is_later = (runs.submit > first_resized).to_numpy() & (wait[rows] <= 0)
    later = rows[is_later]
    submit[later] += overlap[is_later]
    runtime[later] -= overlap[is_later]
    wait[later] = early_by[later] = store.numbers("eligible")[later] = -1
    reading.note("A resized job has a row for each size, and only the first has a wait.")


def warn_of_narrow_exports(reading: Reading) -> None:
    store, first = reading.store, reading.first_row
    if len(store) - first < 3:
        return
    submit = store.numbers("submit")[first:]
    start = submit + store.numbers("wait")[first:].clip(0)
    if start.min() % HOUR == 0 and len(np.unique(submit[start == start.min()])) >= 3:
        reading.note("Several jobs start on the log's first full hour. If sacct ran with -T, their times are clipped.")
    if len(submit) >= 100 and len(store.labels("user")) == 1:
        reading.note(
            "All jobs are one user's. sacct needs -a, and with PrivateData an operator's rights, to show others."
        )
