"""Accounting logs of Torque, PBS Pro and OpenPBS: `date time;type;id;key=value ...`."""

import re
from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import MINUTE
from casestudies.jobs.table import Integers
from casestudies.logs.fields import MARK, Fields, host_lists, pairs_on_lines, pieces
from casestudies.logs.runs import NEVER_STARTED, OTHER_EVENT, Reading, rank
from casestudies.logs.values import (
    MEGABYTES,
    UNREADABLE,
    Cells,
    Flags,
    Floats,
    choose,
    distinct,
    durations,
    each_distinct,
    equals,
    extract,
    first_known,
    flags,
    matches,
    megabytes,
    numbers,
    positive,
    relabel,
)

RECORD = r"^\s*\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];[^;]*;"
_GPU_NAMES = ["ngpus", "gpus", "gpu", "ngpu", "num_gpus", "naccelerators"]  # Sites choose the name.
_SHARING = ["place", "nodes", "naccesspolicy", "x", "node_exclusive"]  # Each can ask for whole nodes.
_RESOURCES = ["walltime", "select", "ncpus", "procs", "mem", "pmem", "feature", *_GPU_NAMES, *_SHARING]
_KEYS = [
    *["user", "group", "account", "project", "queue", "ctime", "qtime", "etime", "start", "end", "exit_status"],
    *["exec_host", "exec_gpus", "exec_vnode", "total_execution_slots", "resources_used.walltime"],
    *(f"resource_list.{name}" for name in _RESOURCES),
]
_QUOTED_PAIR = r"""(?:[^ =]* )*([^ =]+)=(?:"([^"]*)"|'([^']*)'|([^ ]*))"""
_KILLED = [128 + 9, 128 + 15, 256 + 9, 256 + 15]  # By SIGKILL or SIGTERM, as the shell and the server report it.
_OUT_OF_TIME = -29  # OpenPBS's exit status. The servers' other negative codes differ.
_LONGEST_EPILOGUE_SECONDS = 10 * MINUTE
_NOT_FEATURES = {"host", "vnode", "shared", "exclusive_process", "exclusive_thread", "default", "reseterr"}


def read_pbs(reading: Reading) -> None:
    reading.format, reading.advice = "pbs", "Use the files in the server's server_priv/accounting folder as they are."
    deleted, seen = [], []
    for lines in reading.file.lines():
        is_record = matches(lines.text, RECORD)
        reading.reject(lines.numbers[~is_record])
        lines = lines.where(is_record)
        parts = Fields(lines.text, ";", max_splits=3)
        kind, job_id, pairs = parts.at(1), Fields(parts.at(2), ".", max_splits=1).at(0), parts.at(3)
        is_rerun = equals(kind, "R") & flags(pc.match_substring(pairs, " end="))  # Only OpenPBS gives its usage.
        is_end, is_deletion = equals(kind, "E") | is_rerun, equals(kind, "D")
        reading.skip(OTHER_EVENT, ~is_end & ~is_deletion)
        deleted.append(job_id.filter(is_deletion))
        seen.append(job_id.filter(is_end | equals(kind, "S")))
        ended = job_id.filter(is_end)
        events = {letter: _had_event(reading, letter, job_id.filter(equals(kind, letter)), ended) for letter in "Dz"}
        cells = _cells(reading, pairs.filter(is_end))
        _add(reading, lines.numbers[is_end], ended, cells, events | {"R": is_rerun[is_end]})
    deletions = pa.chunked_array(deleted, pa.string())
    never_ran = len(deletions.filter(pc.invert(pc.is_in(deletions, pa.chunked_array(seen, pa.string())))).unique())
    reading.skip(NEVER_STARTED, never_ran)
    reading.skip(OTHER_EVENT, len(deletions) - never_ran)


def _had_event(reading: Reading, letter: str, jobs: pa.Array, ended: pa.Array) -> Flags:
    """Which of the ended jobs have a record of this type, here or on an earlier day. `jobs` has the new ones."""
    waiting = reading.carried.setdefault(letter, set())
    waiting.update(jobs.to_pylist())
    if not waiting:
        return np.zeros(len(ended), bool)
    ids = ended.to_pylist()
    had_event = np.array([job in waiting or f"{job.partition('[')[0]}[]" in waiting for job in ids], bool)
    waiting.difference_update(ids)
    return had_event


def _cells(reading: Reading, pairs: pa.Array) -> Cells:
    marked = pc.replace_substring(pairs, " ", MARK)
    if (is_quoted := matches(pairs, "=[\"']")).any():
        unquoted = pc.replace_substring_regex(pairs.filter(is_quoted), _QUOTED_PAIR, rf"\1=\2\3\4{MARK}")
        marked = pc.replace_with_mask(marked, is_quoted, unquoted)
    # Torque doesn't quote a job's name, which could hold "user=". The true owner comes before it, the rest after.
    return pairs_on_lines(marked, MARK).columns(reading, _KEYS, first_counts=["user", "group"])


def _add(reading: Reading, lines: Integers, job_id: pa.Array, cells: Cells, events: Mapping[str, Flags]) -> None:
    """`events` says which jobs were deleted (D), suspended (z) or are to run again (R)."""
    created, queued, eligible, start, end = (
        positive(numbers(cells[key])) for key in ("ctime", "qtime", "etime", "start", "end")
    )
    asked = {name: cells[f"resource_list.{name}"] for name in _RESOURCES}
    asked_cores = first_known(
        each_distinct(asked["select"], lambda text: _requested(text, "ncpus", 1)),
        each_distinct(asked["nodes"], lambda text: _requested(text, "ppn", 1)),
        numbers(asked["procs"]),
        numbers(asked["ncpus"]),
    )
    cores, nodes, node_list = _placement(cells["exec_host"], asked_cores)
    # On a host of several vnodes, exec_host can miss some cores or all.
    may_lack_cores = ~(cores >= np.fmax(asked_cores, 1)) | flags(pc.match_substring(cells["exec_host"], "*0"))
    vnodes = pc.if_else(may_lack_cores, cells["exec_vnode"], "")
    cores = positive(np.fmax(cores, each_distinct(vnodes, lambda text: _held(text, "ncpus"))))
    cores = first_known(positive(numbers(cells["total_execution_slots"])), cores, asked_cores)
    parts = extract(job_id, r"^(?P<number>\d+)(?:[\[-](?P<task>\d+))?")
    number, task, exit_status = numbers(parts["number"]), numbers(parts["task"]), numbers(cells["exit_status"])
    limit = durations(asked["walltime"])
    # The walltime can be 0 for a job that ran, and it leaves out the staging of files.
    used = np.where(matches(cells["resources_used.walltime"], r"^\d+(?::\d\d:\d\d)?$"), 1, np.nan)
    used = positive(used * durations(cells["resources_used.walltime"]))
    was_suspended = end - start - used > np.where(events["z"], 0, _LONGEST_EPILOGUE_SECONDS)
    reading.count("suspended", was_suspended, lines)
    runtime = np.where(was_suspended, used, end - start)
    was_killed = (exit_status < 0) | np.isin(exit_status, _KILLED)
    outcomes = {
        "requeued": events["R"],
        "completed": exit_status == 0,
        "timeout": (exit_status == _OUT_OF_TIME) | was_killed & (runtime >= limit),
        "cancelled": events["D"],
        "": np.isnan(exit_status),
    }
    sharing = pc.binary_join_element_wise(*(asked[name] for name in _SHARING), " ")
    node_requests = pc.binary_join_element_wise(asked["select"], asked["nodes"], asked["feature"], " ")
    project = pc.if_else(equals(cells["project"], "_pbs_project_default"), "", cells["project"])
    columns = {
        "job_id": job_id,
        "submit": first_known(created, queued),
        "eligible": eligible,
        "start": start,
        "runtime": np.where(np.isnan(end) & (start > 0), UNREADABLE, runtime),  # The line was cut short.
        "cores": cores,
        "nodes": nodes,
        "node_list": node_list,
        "memory_mb": first_known(
            megabytes(asked["mem"], MEGABYTES["bytes"]),
            megabytes(asked["pmem"], MEGABYTES["bytes"]) * cores,
            _chunk_memory(asked["select"]),
        ),
        "constraints": relabel(node_requests, _features),
        "gpus": _gpus(cells),
        "exclusive": matches(sharing, r"(?i)(?:^|[:#])excl(?:host)?\b|singlejob|singletask| true$"),
        "requested_time": limit,
        **{name: cells[name] for name in ("user", "group", "queue")},
        "account": pc.if_else(equals(cells["account"], ""), project, cells["account"]),
        "status": choose(outcomes, "failed"),
        "array_id": np.where(task >= 0, number, np.nan),
        "rank": rank(number, task),
    }
    texts = {"submit": cells["ctime"], "cores": cells["exec_host"], "requested_time": asked["walltime"]}
    reading.add(lines, columns, {"parent of an array": flags(pc.ends_with(job_id, "[]"))}, {**cells, **texts})


def _gpus(cells: Cells) -> Floats:
    """Those held, or else those asked for. A resource named gpu may also be a model, or a flag."""
    vnodes = pc.if_else(matches(cells["exec_vnode"], "gpu|naccelerators"), cells["exec_vnode"], "")
    counts = [np.asarray(pc.count_substring(cells["exec_gpus"], "/"), float)]
    counts.append(each_distinct(vnodes, lambda text: max(_held(text, name) for name in _GPU_NAMES)))
    for request in (cells["resource_list.select"], cells["resource_list.nodes"]):
        counts += [each_distinct(request, partial(_requested, key=name, default=0)) for name in _GPU_NAMES]
    counts += [np.nan_to_num(numbers(cells[f"resource_list.{name}"]), posinf=0) for name in _GPU_NAMES]
    return np.nan_to_num(first_known(*map(positive, counts)))


def _placement(exec_host: pa.Array, asked_cores: Floats) -> tuple[Floats, Floats, pa.Array]:
    """Cores, the number of hosts and their names, in `a/0+a/1`, `a/0-3,8` or `a/0*8`."""
    chunks, rows = pieces(exec_host, "+")
    sides = Fields(chunks, "/", max_splits=1)
    slots, (nodes, names) = sides.at(1), host_lists(sides.at(0), rows, len(exec_host))
    cores = np.bincount(rows, each_distinct(slots, _slot_count), len(exec_host))
    # One branch of Torque writes a/4 for four slots, not for slot number 4.
    counts = each_distinct(slots, lambda text: float(text) if _is_count(text) else np.nan)
    are_counts = (np.bincount(rows, counts, len(exec_host)) == asked_cores) & (nodes == np.bincount(rows))
    cores = np.where(are_counts & (cores < asked_cores), asked_cores, cores)
    return np.where(equals(exec_host, ""), np.nan, cores), nodes, names


def _held(exec_vnode: str, key: str) -> float:
    """The total of `key` in `(a[0]:ncpus=8+a[1]:ncpus=8)+(b:ncpus=4)`."""
    return sum(map(int, re.findall(rf":{key}=([0-9]{{1,9}})", exec_vnode)))


def _chunk_memory(select: pa.Array) -> Floats:
    """The total in `2:ncpus=4:mem=8gb+mem=1gb`."""
    requests, position = distinct(select)
    chunks, rows = pieces(requests, "+")
    count = first_known(numbers(extract(chunks, r"^(?P<n>\d+):")["n"]), np.ones(1))
    each = megabytes(extract(chunks, r"(?:^|:)mem=(?P<size>[^:]*)")["size"], MEGABYTES["bytes"])
    return np.bincount(rows, np.nan_to_num(count * each), len(requests)).astype(float)[position]


def _features(requests: str) -> str:
    """What a node must be: `model=ivy` in a select, the property in `2:ppn=8:bigmem`, and Torque's feature."""
    select, nodes, feature = requests.split(" ", 2)
    named = re.findall(r"(?:^|[:+])(\w+=(?![Ff]alse)[A-Za-z][^:+]*)", select)
    properties = re.findall(r":([A-Za-z][\w.-]*)(?=[:+#]|$)", nodes)
    wanted = [item for item in [*named, *properties, feature] if item and item.partition("=")[0] not in _NOT_FEATURES]
    return "&".join(dict.fromkeys(wanted))


def _is_count(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10


def _slot_count(text: str) -> float:
    if match := re.fullmatch(r"\d+\*(\d{1,9})", text):
        return int(match[1])
    total = 0.0
    for first, _, last in (item.partition("-") for item in text.split(",")):
        if not (_is_count(first) and _is_count(last or first) and int(first) <= int(last or first)):
            return UNREADABLE if text else np.nan
        total += int(last or first) - int(first) + 1
    return total


def _requested(request: str, key: str, default: int) -> float:
    """The total of `key` in `2:ppn=8+host:ppn=4` or `2:ncpus=4+ncpus=1`."""
    if not request:
        return np.nan
    total = 0
    for first, *rest in (group.split(":") for group in request.partition("#")[0].split("+")):
        each = dict(item.partition("=")[::2] for item in [first, *rest]).get(key, str(default))
        if not _is_count(each):
            return np.nan
        total += (int(first) if _is_count(first) else 1) * int(each)
    return total
