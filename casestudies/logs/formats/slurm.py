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
    each_distinct,
    equals,
    extract,
    flags,
    matches,
    megabytes,
    numbers,
    relabel,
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
    **{name: name.lower() for name in ("Cluster", "User", "Group", "Account", "Partition", "QOS", "Constraints")},
    "Submit": "time submission",
    "Eligible": "time eligible",
    "Start": "time start",
    "End": "time end",
    "ElapsedRaw": "time elapsed",
    "TimelimitRaw": "time limit",
    "State": "state current",
    "NNodes": "allocation_nodes",
    "NodeList": "nodes",
}
_JSON_TRES = {"AllocTRES": "tres allocated", "ReqTRES": "tres requested"}
JSON_HEADER = ["JobID", *_JSON_TRES, *_JSON_PATHS]
JSON_KEYS = ["job_id", "array", "het", "tres", *(path.split()[0] for path in _JSON_PATHS.values())]
# The first twelve are in the order of their numbers in Slurm's database.
STATES = ["pending", "running", "suspended", "completed", "cancelled", "failed", "timeout", "node_fail", "preempted"]
STATES += ["boot_fail", "deadline", "out_of_memory", "requeued", "resizing", "revoked"]
_STATE_FLAGS = {0x80000: "revoked", 0x2000: "resizing", 0x400: "requeued"}
_UNSET = ("4294967294", "4294967295")
# Slurm's database has numbers for names. Those from 1001 on are each site's own.
_TRES_NAMES = {"cores": "cpu|1", "nodes": "node|4", "gpus": "gres/gpu", "memory_mb": "mem|2"}
_TRES_NAMES["shards"] = "gres/(?:shard|mps)"
_SITE_TRES = r"(?:^|,)1\d{3}=(?P<n>\d{1,4})(?:,|$)"
# 7696487 is how some versions of sacct print "gpu".
_GPUS = re.compile(r"(?i)(?:^|[,/:])(?:gpu|7696487)(?::(?!\d+(?:[,(]|$))[^,=:(]+)?(?:[=:](\d{1,9}))?(?=[,(]|$)")
_GPU_TYPE = re.compile(r"(?i)(?:^|[,/:])gpu:(?!\d+(?:[,(]|$))([^,=:(+]+)(?=[,=:(]|$)")
_NOTHING = {"none assigned", "(null)", "\\n", "none", "null", "nan"}


def trackable(tres: pa.Array) -> dict[str, Floats]:
    """Cores, nodes, GPUs and memory in `cpu=8,gres/gpu=2,mem=4G,node=1`, and as `site` the first in `1001=2`."""
    values, position = distinct(tres)
    texts = {name: extract(values, f"(?i)(?:^|,)(?:{key})=(?P<n>[^,]*)")["n"] for name, key in _TRES_NAMES.items()}
    memory = texts.pop("memory_mb")
    counts = {name: numbers(text) for name, text in texts.items()}
    counts["memory_mb"] = np.where(flags(pc.ends_with(memory, "+")), np.nan, megabytes(memory, bare_unit=1))
    counts["site"] = numbers(extract(values, _SITE_TRES)["n"])
    lacks_total = np.isnan(counts["gpus"]) & flags(pc.match_substring(values, "gres/gpu:"))
    counts["gpus"][lacks_total] = gpus_by_type(values.filter(lacks_total))
    counts["gpus"][np.isnan(counts["gpus"]) & ~equals(values, "")] = 0
    is_cut = flags(pc.ends_with(values, "+"))  # By a narrow column.
    counts["gpus"][is_cut & (counts["gpus"] == 0)] = np.nan
    return {name: column[position] for name, column in counts.items()}


def gpus_by_type(text: pa.Array) -> Floats:
    """The sum in `gres/gpu:a100=2,gres/gpu:t4=1`, or in the older `gpu`, `gpu:2` and `gpu:k80:2`."""
    return each_distinct(text, lambda cell: sum(int(count or 1) for count in _GPUS.findall(cell)))


def gpu_type(text: pa.Array) -> pa.Array:
    """That in `gres/gpu:a100=2` or `gpu:k80:2`. It is empty for none, and for several."""
    return relabel(text, lambda cell: found.pop() if len(found := set(_GPU_TYPE.findall(cell))) == 1 else "")


def requested_memory(text: pa.Array, bare_unit: float, cores: Floats, nodes: Floats) -> Floats:
    """The job's total, where `4Gc` is for each core and `4Gn` for each node."""
    values, position = distinct(text)
    each = megabytes(pc.replace_substring_regex(values, r"([\dKMGT])[cn?]$", r"\1"), bare_unit)[position]
    is_per_core, is_per_node = (matches(values, rf"[\dKMGT]{mark}$")[position] for mark in "cn")
    return each * np.select([is_per_core, is_per_node], [cores, nodes], 1)


def stated_names(text: pa.Array) -> pa.Array:
    """Nodes or features without Slurm's words for none, and with a list such as `['a', 'b']` as `a,b`."""

    def plain(cell: str) -> str:
        is_list = cell.startswith("[") and (cell[1:2] in "']" or re.fullmatch(r"\[[\d, ]*\]", cell) or '"' in cell)
        return "" if cell.lower() in _NOTHING else re.sub(r"[\[\]'\" ]", "", cell) if is_list else cell

    return relabel(text, plain)


def flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    """A job of `sacct --json` as the columns that `sacct -P` would print."""
    if "job_id" not in record or "time" not in record:
        return {}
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


def task_count(job_id: str) -> int:
    """One row stands for all the tasks of an array that haven't started: `12_[4-9,15%2]`."""
    listed = re.search(r"_\[([^%\]]*)", job_id)
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?(?::([1-9][0-9]{0,8}))?", listed[1] if listed else "")
    return max(1, sum(len(range(int(first), int(last or first) + 1, int(step or 1))) for first, last, step in spans))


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
    reading.note("resized")


def warn_of_narrow_exports(reading: Reading) -> None:
    store, first = reading.store, reading.first_row
    if len(store) - first < 3:
        return
    submit = store.numbers("submit")[first:]
    start = submit + store.numbers("wait")[first:].clip(0)
    if start.min() % HOUR == 0 and len(np.unique(submit[start == start.min()])) >= 3:
        reading.note("clipped_times")
    if len(submit) >= 100 and len(store.labels("user")) == 1:
        reading.note("one_user")
