"""HTCondor's job history: `Name = value` lines, or JSON. Expressions are never evaluated."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import HOUR
from casestudies.jobs.table import Integers
from casestudies.logs.fields import Fields, pairs_by_line, whole_records
from casestudies.logs.formats.json_records import json_batches
from casestudies.logs.runs import LAST_SECOND, NEVER_STARTED, OTHER_EVENT, STILL_RUNNING, TASKS_PER_JOB, Reading, rank
from casestudies.logs.text import Lines
from casestudies.logs.values import (
    Batches,
    Cells,
    Floats,
    as_cells,
    choose,
    epoch_seconds,
    equals,
    first_known,
    flags,
    matches,
    numbers,
    positive,
    relabel,
)

_TEXTS = ["owner", "acctgroup", "projectname", "globaljobid", "exitbysignal", "lastremotehost", "assignedgpus"]
_TEXTS += ["epochadtype", "transferclass"]
_NUMBERS = [
    *["clusterid", "procid", "jobuniverse", "jobstatus", "exitcode", "numjobstarts", "maxhosts"],
    *["remotewallclocktime", "lastremotewallclocktime", "maxruntime", "allowedjobduration", "allowedexecuteduration"],
    *["cpusprovisioned", "requestcpus", "gpusprovisioned", "requestgpus", "memoryprovisioned", "requestmemory"],
    *["match_exp_job_glidein_cpus", "machineattrcpus0"],
]
_DATES = ["qdate", "jobstartdate", "jobcurrentstartdate", "completiondate", "enteredcurrentstatus", "epochwritedate"]
_NAMES = _TEXTS + _NUMBERS + _DATES
_NAME_SET = frozenset(_NAMES)
_REMOVED, _COMPLETED = 3, 4
_PARALLEL = 11
_OUTSIDE_THE_POOL = [7, 9, 12]  # The scheduler, grid and local universes.
_OTHER_BANNER = r"^\*\*\* (?:SPAWN|INPUT|OUTPUT|CHECKPOINT|COMMON|TRANSFER) "


def read_long(reading: Reading, has_banners: bool) -> None:
    """A history file has a banner after each job, and `condor_history -long` a blank line."""
    lines = reading.file.lines(keep_blank=True)
    blocks = whole_records(reading, lines, lambda text: np.append(False, _ends_record(text, has_banners)))
    _read(reading, (_records(reading, block, has_banners) for block in blocks))


def read_json(reading: Reading) -> None:
    batches = json_batches(reading, _flatten, _NAMES)
    _read(reading, ((lines, as_cells(records, _NAMES)) for lines, records in batches))


def _flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for key, value in record.items() if (name := key.lower()) in _NAME_SET}


def _ends_record(text: pa.Array, has_banners: bool) -> np.ndarray:
    is_banner = flags(pc.starts_with(text, "***"))
    return is_banner if has_banners else is_banner | equals(pc.ascii_trim_whitespace(text), "")


def _records(reading: Reading, lines: Lines, has_banners: bool) -> tuple[Integers, Cells]:
    sides, is_end = Fields(lines.text, "=", max_splits=1), _ends_record(lines.text, has_banners)
    is_pair = (sides.counts == 2) & ~is_end
    others = lines.where(~is_pair & ~is_end)
    reading.reject(others.numbers[~equals(pc.ascii_trim_whitespace(others.text), "")])
    starts, pairs = pairs_by_line(lines, sides, is_pair, is_end)
    cells = {name: pc.ascii_trim(text, ' \t"') for name, text in pairs.columns(reading, _NAMES).items()}
    if has_banners:  # Older versions give a record's type only in its banner.
        is_other = np.append(matches(lines.text.filter(is_end), _OTHER_BANNER), False)
        is_other = is_other[np.searchsorted(lines.numbers[is_end], starts)]
        cells["epochadtype"] = pc.if_else(is_other, "other", cells["epochadtype"])
    is_single = ~pairs.repeats("clusterid")
    reading.reject(starts[~is_single], example="Two jobs have no blank line between them.")
    return starts[is_single], {name: text.filter(is_single) for name, text in cells.items()}


def _read(reading: Reading, batches: Batches) -> None:
    reading.format, reading.advice = "htcondor", "Export with: condor_history -long"
    earlier_core_seconds = sum(_add(reading, lines, cells) for lines, cells in batches)
    reading.count("earlier_runs", np.ceil(earlier_core_seconds / HOUR))
    # Every job has a cluster, but only one with several jobs is an array.
    clusters = reading.store.numbers("array_id")[reading.first_row :]
    has_later_jobs = clusters[reading.store.numbers("rank")[reading.first_row :] % TASKS_PER_JOB > 0]
    clusters[~np.isin(clusters, has_later_jobs)] = -1


def _add(reading: Reading, lines: Integers, cells: Cells) -> float:
    """Add the jobs, and return the core-seconds of their runs before the last."""
    given = {name: numbers(cells[name]) for name in _NUMBERS} | {
        name: epoch_seconds(numbers(cells[name])) for name in _DATES
    }
    ad = {name: np.where(values > LAST_SECOND, np.nan, values) for name, values in given.items()}
    status, starts, total = ad["jobstatus"], ad["numjobstarts"], ad["remotewallclocktime"]
    start = first_known(positive(given["jobcurrentstartdate"]), positive(given["jobstartdate"]))
    is_epoch = ad["epochwritedate"] > 0  # A record of one run, written while the job may still count as running.
    runtime = first_known(
        np.where(is_epoch, ad["epochwritedate"] - start, np.nan),
        np.where(status == _REMOVED, np.nan, positive(given["completiondate"]) - start),
        ad["lastremotewallclocktime"],
        np.where(starts > 1, np.nan, total),
        np.fmin(positive(ad["enteredcurrentstatus"]) - start, total),  # Too late if the job was held first.
    )
    is_parallel = ad["jobuniverse"] == _PARALLEL
    hosts: Floats = np.where(is_parallel, ad["maxhosts"], 1)
    # A request can be an expression. Then the slot, or the pilot that took a whole node, tells what it came to.
    slot = first_known(positive(ad["machineattrcpus0"]), positive(ad["match_exp_job_glidein_cpus"]))
    each = first_known(positive(ad["cpusprovisioned"]), ad["requestcpus"], slot)
    asks_nothing = equals(cells["requestcpus"], "") & np.isnan(each)
    each = np.where(asks_nothing, 1, each)
    assigned = _text(cells["assignedgpus"])
    assigned_gpus = np.where(equals(assigned, ""), np.nan, np.asarray(pc.count_substring(assigned, ",")) + 1)
    cores = np.where(is_parallel, first_known(ad["requestcpus"], each), each) * first_known(hosts, np.ones(1))
    has_failed = (ad["exitcode"] > 0) | equals(pc.ascii_lower(cells["exitbysignal"]), "true")
    has_left = np.isin(status, [_REMOVED, _COMPLETED]) | np.isnan(status)
    cluster, process = ad["clusterid"], np.nan_to_num(ad["procid"])
    whole_ids = (pa.array(np.nan_to_num(part).astype(np.int64)).cast(pa.string()) for part in (cluster, process))
    slots = pc.if_else(is_parallel, "", _text(cells["lastremotehost"]))
    columns = {
        "job_id": pc.binary_join_element_wise(*whole_ids, "."),
        "submit": positive(given["qdate"]),
        "start": start,
        "runtime": runtime,
        "cores": cores,
        "nodes": hosts,
        "gpus": np.nan_to_num(first_known(ad["gpusprovisioned"], assigned_gpus, ad["requestgpus"]) * hosts),
        "memory_mb": first_known(positive(ad["memoryprovisioned"]), ad["requestmemory"]) * hosts,
        "node_list": relabel(slots, lambda slot: slot.rpartition("@")[2]),  # The host in slot1_2@node7.
        "requested_time": first_known(ad["maxruntime"], ad["allowedjobduration"], ad["allowedexecuteduration"]),
        "user": _text(cells["owner"]),
        "group": _text(cells["acctgroup"]),
        "account": _text(cells["projectname"]),
        "status": choose(
            {"cancelled": status == _REMOVED, "failed": has_failed, "completed": status == _COMPLETED}, ""
        ),
        "array_id": cluster,
        "rank": rank(cluster, process),
        # Each submit host numbers its own jobs.
        "origin": (pd.util.hash_array(np.asarray(cells["globaljobid"]), categorize=False) >> 12).astype(float),
    }
    is_other = ~equals(pc.ascii_upper(cells["epochadtype"]), "", "EPOCH")
    is_other |= ~equals(cells["transferclass"], "") & equals(cells["qdate"], "")
    reading.skip(OTHER_EVENT, is_other)
    is_fragment = ~is_other & (np.isnan(cluster) | equals(cells["qdate"], ""))
    reading.reject(lines[is_fragment], example="A job needs ClusterId and QDate.")
    is_job = ~is_other & ~is_fragment
    rules = {
        "ran outside the pool": np.isin(ad["jobuniverse"], _OUTSIDE_THE_POOL),
        NEVER_STARTED: np.isnan(start) | (starts == 0) & (status == _REMOVED),
        STILL_RUNNING: ~has_left & ~is_epoch,
    }
    ran = is_job & ~np.any(list(rules.values()), axis=0)
    reading.count("one_core_assumed", ran & asks_nothing)
    texts = {"submit": cells["qdate"], "start": cells["jobcurrentstartdate"], "end": cells["completiondate"]}
    reading.add(lines, columns, rules, texts, among=is_job)
    earlier = np.clip(total - runtime, 0, None) * cores
    return float(earlier[ran & (starts > 1) & ~is_epoch & np.isfinite(earlier)].sum())


def _text(values: pa.Array) -> pa.Array:
    is_unknown = equals(pc.ascii_lower(values), "undefined") | flags(pc.starts_with(values, "/Expr("))
    return pc.if_else(is_unknown, "", values)
