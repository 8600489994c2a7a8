"""Grid Engine's accounting: fields between colons, a JSON object a line, or what `qacct -j` prints."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import HOUR, MINUTE
from casestudies.jobs.table import Integers
from casestudies.logs.fields import Fields, host_lists, pairs_by_line, whole_records
from casestudies.logs.formats.json_records import json_batches
from casestudies.logs.runs import NEVER_STARTED, Reading, rank
from casestudies.logs.times import Clock
from casestudies.logs.values import (
    MEGABYTES,
    NUMBER,
    Batches,
    Cells,
    Flags,
    Floats,
    as_cells,
    choose,
    distinct,
    durations,
    epoch_seconds,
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

_ADVICE = "Use the file $SGE_ROOT/$SGE_CELL/common/accounting as it is."
_FIELDS = [
    *["qname", "hostname", "group", "owner", "job_name", "job_number", "account", "priority", "submission_time"],
    *["start_time", "end_time", "failed", "exit_status", "ru_wallclock", *["rusage"] * 17, "project", "department"],
    *["granted_pe", "slots", "task_number", "cpu", "mem", "io", "category", "iow", "pe_taskid", "maxvmem", "arid"],
]
_IGNORED = ["job_name", "priority", "ru_wallclock", "rusage", "department", "cpu", "mem", "io", "iow", "arid"]
_USED = [name for name in _FIELDS if name not in _IGNORED]
_NAME, _PRIORITY, _CATEGORY, _PE_TASK = map(_FIELDS.index, ["job_name", "priority", "category", "pe_taskid"])
_MOST_STRAY_COLONS = 64
# Sites name their own resources. These are the usual ones, in order of preference.
_MEMORY = ["m_mem_free", "mem_free", "mem_per_core|mem|h_data|h_rss|virtual_free|vf", "h_vmem"]
_GPUS = r"(?i)[ ,](?:n?gpus?|num_gpus?|gpu_cards?|nvidia_gpus?|cuda)=(?P<value>[\d.]+)"
_EXCLUSIVE = r"(?i)[ ,]excl(?:usive)?(?:=true|=1)?(?:[ ,]|$)"
_CONSUMABLE = "the column consumable of qconf -sc (YES, HOST or JOB)"
_FEATURE = r"[ ,]((?!(?:q|qname|excl|exclusive|[hs]_\w+)=)\w+=(?!FALSE|false|INFINITY)[A-Za-z*][^ ,]*)"
_KILLED_AT_A_LIMIT = 37  # Of runtime, CPU time or memory.
_NEVER_RAN = [26, 27, 28]
_TIMES = {"submit": "submission_time", "start": "start_time", "end": "end_time"}
_RENAMED = {"jobnumber": "job_number", "taskid": "task_number", "qsub_time": "submission_time"}
_QACCT_KEYS = [*_USED, *_RENAMED, "ru_wallclock", "hard_resources"]


def read_qacct(reading: Reading) -> None:
    """It prints a line for each name and value, and a rule of `=` above each job."""
    _read(reading, _with_tasks_marked(_qacct_batches(reading)))


def read_colons(reading: Reading) -> None:
    reading.saw_columns(_FIELDS, _USED)
    _read(reading, _colon_batches(reading))


def read_json(reading: Reading) -> None:
    batches = json_batches(reading, _flatten, [*_USED, "pe_task_id"])
    _read(reading, ((lines, as_cells(records, _USED)) for lines, records in batches))


def _flatten(record: Mapping[str, Any]) -> dict[str, Any]:
    # The code writes one name for a parallel task, and the manual gives the other.
    return {"pe_taskid": record.get("pe_task_id"), **record, "usage": None} if "job_number" in record else {}


def _colon_batches(reading: Reading) -> Batches:
    for lines in reading.file.lines():
        lines = lines.where(~flags(pc.starts_with(lines.text, "#")) & (np.asarray(pc.binary_length(lines.text)) > 1))
        fields = Fields(lines.text, ":")
        shift = _first_fit(fields, np.zeros(len(lines.numbers), int), _fits_after_name)
        pe_task = _first_fit(fields, np.where(shift < 0, -1, shift + _PE_TASK), _is_pe_task)
        pe_task = np.where((pe_task < 0) & equals(fields.at(shift + _PE_TASK), ""), shift + _PE_TASK, pe_task)
        is_readable = (shift >= 0) & (pe_task >= 0) & (fields.counts > pe_task + 1)
        # Two records run together have a second record's worth of fields, or a long category that is none.
        is_readable &= fields.counts - pe_task < _PE_TASK
        rows = np.flatnonzero(is_readable & (pe_task > shift + _PE_TASK))
        is_readable[rows] = flags(pc.starts_with(fields.at(shift[rows] + _CATEGORY, rows), "-"))
        reading.reject(lines.numbers[~is_readable])
        fields.keep(is_readable)
        shift, pe_task = shift[is_readable], pe_task[is_readable]
        # Colons in the job's name shift the fields after it, and so do those in the category.
        positions = {name: at for at, name in enumerate(_FIELDS[:_CATEGORY]) if name in _USED}
        cells = {name: fields.at(at + shift if at > _NAME else at) for name, at in positions.items()}
        cells |= {"category": fields.between(shift + _CATEGORY, pe_task - 1), "pe_taskid": fields.at(pe_task)}
        cells["maxvmem"] = fields.at(pe_task + 1)
        yield lines.numbers[is_readable], cells


def _first_fit(fields: Fields, start: Integers, fits: Callable[[Fields, Integers, Integers], Flags]) -> Integers:
    """For each line, the first position from `start` on that fits, or -1."""
    found, rows = np.full(len(start), -1), np.flatnonzero(start >= 0)
    for step in range(_MOST_STRAY_COLONS):
        rows = rows[fields.counts[rows] > _PE_TASK + step]
        if len(rows) == 0:
            break
        is_found = fits(fields, start[rows] + step, rows)
        found[rows[is_found]] = start[rows[is_found]] + step
        rows = rows[~is_found]
    return found


def _fits_after_name(fields: Fields, shift: Integers, rows: Integers) -> Flags:
    """Whether the job number, the priority and the three times are numbers."""
    fits = flags(pc.ascii_is_decimal(pc.ascii_ltrim(fields.at(shift + _PRIORITY, rows), "-")))
    for name in ("job_number", *_TIMES.values()):
        fits = fits & flags(pc.ascii_is_decimal(fields.at(shift + _FIELDS.index(name), rows)))
    return fits


def _is_pe_task(fields: Fields, position: Integers, rows: Integers) -> Flags:
    """Whether this is NONE or a name such as `1.node7`, and so not a piece of the category or the number after it."""
    values, at = distinct(fields.at(position, rows))
    is_named = matches(values, r"^(?:\d+\.[\w.-]+|past_usage)$") & ~matches(values, f"^{NUMBER}$")
    return (equals(values, "NONE") | is_named)[at]


def _is_rule(text: pa.Array) -> Flags:
    return flags(pc.starts_with(pc.ascii_ltrim_whitespace(text), "=========="))


def _qacct_batches(reading: Reading) -> Batches:
    clock = Clock(reading, first="month")  # Univa's order. The others name the month, or put the year first.
    for lines in whole_records(reading, reading.file.lines(), _is_rule):
        text = pc.ascii_ltrim_whitespace(pc.replace_substring(lines.text, "\t", " "))
        sides, is_rule = Fields(text, " ", max_splits=1), _is_rule(text)
        # The totals under the last job have capitals and numbers.
        starts, pairs = pairs_by_line(lines, sides, matches(text, r"^[a-z_]+(?: |$)"), is_rule)
        cells = {key: pc.ascii_trim_whitespace(text) for key, text in pairs.columns(reading, _QACCT_KEYS).items()}
        is_job = ~equals(cells["jobnumber"], "") & ~equals(cells["end_time"], "") & ~pairs.repeats("jobnumber")
        reading.reject(starts[~is_job], example="A job needs jobnumber and its times, under a line of = signs.")
        cells = {_RENAMED.get(key, key): text.filter(is_job) for key, text in cells.items()}
        for key in ("failed", "exit_status"):  # An explanation may follow the code.
            cells[key] = relabel(cells[key], lambda text: text.replace(":", " ").partition(" ")[0])
        requests = pc.binary_join_element_wise("-l", cells["hard_resources"], " ")
        cells["category"] = pc.if_else(equals(cells["category"], "", "NONE"), requests, cells["category"])
        yield starts[is_job], cells | _unix_times(clock, cells)


def _with_tasks_marked(batches: Batches) -> Batches:
    """Son of Grid Engine prints no pe_taskid. Of a job's rows that overlap in time, its own was submitted first."""
    held = []
    for lines, cells in batches:
        is_open = equals(cells["pe_taskid"], "") & ~equals(cells["granted_pe"], "NONE", "")
        held.append(pa.record_batch({**cells, "line": lines}).filter(is_open))
        yield lines[~is_open], {name: text.filter(~is_open) for name, text in cells.items()}
    if not any(map(len, held)):
        return
    rows = pa.Table.from_batches(held).combine_chunks().to_batches()[0]
    runs = pd.DataFrame({name: positive(numbers(rows[name])) for name in _TIMES.values()})
    runs["job"] = rank(numbers(rows["job_number"]), numbers(rows["task_number"]))
    runs = runs.dropna(subset="start_time").sort_values(["start_time", "end_time"], ascending=[True, False])
    busy_until = runs.groupby("job").end_time.cummax().groupby(runs.job).shift()
    runs["run"] = ((runs.start_time >= busy_until) & (runs.end_time > busy_until)).groupby(runs.job).cumsum()
    is_task = runs.sort_values("submission_time", kind="stable").duplicated(["job", "run"])
    marks = pc.if_else(is_task.reindex(range(len(rows)), fill_value=False).to_numpy(), "task", "")
    yield np.asarray(rows["line"]), {name: rows[name] for name in _USED} | {"pe_taskid": marks}


def _unix_times(clock: Clock, cells: Cells) -> dict[str, pa.Array]:
    wallclock = numbers(pc.ascii_rtrim(cells["ru_wallclock"], "s"))
    texts = {name: pc.if_else(equals(cells[key], "-/-"), "", cells[key]) for name, key in _TIMES.items()}
    moments = clock.moments(texts, lambda: wallclock)
    # Without the right time zone, a run across a change of the clocks is an hour off.
    error = moments["end"] - moments["start"] - wallclock
    moments["end"] -= np.where((abs(abs(error) - HOUR) < 2) & (wallclock > 0), np.sign(error) * HOUR, 0)
    seconds = {name: pa.array(np.nan_to_num(moments[name], posinf=0).astype(int)).cast("str") for name in _TIMES}
    return {key: pc.if_else(np.isinf(moments[name]), texts[name], seconds[name]) for name, key in _TIMES.items()}


def _read(reading: Reading, batches: Batches) -> None:
    """`batches` has the fields under their names in the accounting file."""
    reading.format, reading.advice = "grid-engine", _ADVICE
    tasks = []
    for lines, cells in batches:
        number, task = numbers(cells["job_number"]), positive(numbers(cells["task_number"]))
        ranks = rank(number, task)
        submit, start, end = (positive(epoch_seconds(numbers(cells[name]))) for name in _TIMES.values())
        failed, slots = numbers(cells["failed"]), numbers(cells["slots"])
        is_task = ~equals(cells["pe_taskid"], "NONE", "")
        if is_task.any():
            hosts = cells["hostname"].filter(is_task).to_pandas().astype("category")
            tasks.append(pd.DataFrame({"rank": ranks[is_task], "moment": start[is_task], "host": hosts}))
        with_task = pc.binary_join_element_wise(cells["job_number"], cells["task_number"], ".")
        asked = _requests(cells["category"])
        environment = pc.if_else(slots == 1, "single-slot", relabel(cells["granted_pe"], _environment))
        # A job's row doesn't show how many nodes its MPI tasks had.
        shares: dict[str, Any] = {"slot": slots, "node": np.where(equals(environment, "MPI"), np.nan, 1), "job": 1}
        is_wide, is_part = (slots > 1) & (start > 0) & ~is_task, asked["gpus"] % 1 > 0  # Part of a GPU is a slot's.
        has_memory, has_gpus = is_wide & (asked["memory_mb"] > 0), is_wide & (asked["gpus"] > 0) & ~is_part
        memory_per = reading.convention("memory_per", "slot", has_memory, "memory (h_vmem, mem_free)", _CONSUMABLE)
        gpus_per = reading.convention("gpus_per", "job", has_gpus, "GPUs", _CONSUMABLE)
        account = pc.if_else(equals(cells["account"], "sge", "NONE"), "", cells["account"])
        columns = {
            "job_id": pc.if_else(task > 0, with_task, cells["job_number"]),
            "submit": submit,
            "start": start,
            "runtime": end - start,
            "cores": slots,
            "requested_time": asked["seconds"],
            "user": cells["owner"],
            "group": cells["group"],
            "queue": cells["qname"],
            "status": _status(cells, failed, end - start, asked, shares[memory_per]),
            "account": pc.if_else(equals(cells["project"], "NONE", ""), account, cells["project"]),
            "environment": environment,
            "gpus": asked["gpus"] * np.where(is_part, slots, shares[gpus_per]),
            "memory_mb": asked["memory_mb"] * shares[memory_per],
            "exclusive": asked["exclusive"],
            "constraints": asked["constraints"],
            "node_list": pc.if_else(equals(environment, "single-slot", "OMP"), cells["hostname"], ""),
            "array_id": np.where(task > 0, number, np.nan),
            "rank": ranks,
            "host": cells["hostname"],
        }
        rules = {"task of a parallel job": is_task, NEVER_STARTED: np.isnan(start) | np.isin(failed, _NEVER_RAN)}
        texts = _TIMES | {"cores": "slots", "requested_time": "category"}
        reading.add(lines, columns, rules, {name: cells[key] for name, key in texts.items()})
    if tasks:
        _count_nodes(reading, pd.concat(tasks))
    reading.store.drop("host")


def _status(cells: Cells, failed: Floats, runtime: Floats, asked: Mapping[str, Any], shares: Any) -> pa.Array:
    is_killed = failed == _KILLED_AT_A_LIMIT
    is_full = is_killed.copy()
    used = megabytes(cells["maxvmem"].filter(is_killed), MEGABYTES["bytes"])
    is_full[is_killed] = used >= 0.95 * (asked["h_vmem"] * shares)[is_killed]
    outcomes = {
        "requeued": (failed == 24) | (failed == 25),
        "timeout": is_killed & (runtime >= asked["seconds"] - np.minimum(MINUTE, asked["seconds"] / 100)),
        "out_of_memory": is_full,
        "failed": (failed > 0) | (numbers(cells["exit_status"]) > 0),
    }
    return choose(outcomes, "completed")


def _requests(category: pa.Array) -> dict[str, Any]:
    """The hard requests."""
    values, position = distinct(category)
    # The rest names the user and the slots, which would make most of them different.
    hard = Fields(Fields(values, "-soft ", max_splits=1).at(0), "-l ", max_splits=1).at(1)
    hard, again = distinct(Fields(hard, " -pe ", max_splits=1).at(0))
    hard, position = pc.binary_join_element_wise("", hard, " "), again[position]
    memory = [
        megabytes(extract(hard, f"[ ,](?:{name})=(?P<value>[^ ,]*)")["value"], MEGABYTES["bytes"], True)
        for name in _MEMORY
    ]
    return {
        "seconds": durations(extract(hard, r"[ ,]h_rt=(?P<value>[^ ,]*)")["value"])[position],
        "gpus": np.nan_to_num(numbers(extract(hard, _GPUS)["value"]))[position],
        "memory_mb": first_known(*memory)[position],
        "exclusive": matches(hard, _EXCLUSIVE)[position],
        "h_vmem": memory[-1][position],
        "constraints": relabel(hard, lambda text: "&".join(re.findall(_FEATURE, text))).take(position),
    }


def _environment(name: str) -> str:
    """Sites name their parallel environments freely, so only the usual names tell."""
    if re.search("mpi|orte|mvapich", name, re.IGNORECASE):
        return "MPI"
    return "OMP" if re.search("smp|(?<![a-z])omp|openmp|thread|shm|shared", name, re.IGNORECASE) else ""


def _count_nodes(reading: Reading, tasks: pd.DataFrame) -> None:
    """Only the rows of a parallel job's tasks show the hosts other than its first."""
    store = reading.store
    rows = reading.first_row + np.flatnonzero(np.isin(store.numbers("rank")[reading.first_row :], tasks["rank"]))
    start = store.numbers("submit")[rows] + store.numbers("wait")[rows].clip(0)
    jobs = pd.DataFrame({"row": rows, "rank": store.numbers("rank")[rows].astype(float), "moment": start.astype(float)})
    # A task belongs to the last run of its job that had started; the hosts' clocks may differ a little.
    tasks = tasks[np.isfinite(tasks.moment)].assign(moment=lambda t: t.moment + 5).sort_values("moment")
    placed = pd.merge_asof(tasks, jobs.sort_values("moment"), on="moment", by="rank").dropna(subset="row")
    first_hosts = np.array([*store.labels("host"), ""], object)[store.numbers("host")[rows]]
    hosts = pd.concat(
        [placed[["row", "host"]], pd.DataFrame({"row": rows, "host": first_hosts})[np.isin(rows, placed.row)]]
    )
    job_rows, job = np.unique(hosts.row.to_numpy(np.int64), return_inverse=True)
    order = np.argsort(job, kind="stable")
    nodes, names = host_lists(pa.array(hosts.host.to_numpy(object)[order], pa.string()), job[order], len(job_rows))
    store.numbers("nodes")[job_rows] = np.nan_to_num(nodes, nan=-1)
    store.relabel("node_list", job_rows, names)
