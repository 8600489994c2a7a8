"""LSF's lsb.acct: a record a line, with fields between spaces, text in quotes, and a count before each list."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import MINUTE
from casestudies.jobs.table import Integers
from casestudies.logs.fields import MARK, Fields, host_lists, pieces, unbroken
from casestudies.logs.runs import NEVER_STARTED, OTHER_EVENT, Reading, rank
from casestudies.logs.text import Lines
from casestudies.logs.values import (
    MEGABYTES,
    Cells,
    Floats,
    choose,
    distinct,
    equals,
    extract,
    first_known,
    flags,
    matches,
    megabytes,
    numbers,
    positive,
)

RECORD = r'^\s*"[A-Z][A-Z_0-9]+" +"\d[\w.]*" +\d{9,} '
_ADVICE = "Use the files lsb.acct and lsb.acct.1 and so on, in $LSB_SHAREDIR/CLUSTER/logdir, as they are."
# The first fields of a JOB_FINISH record, and positions from the end of its list of hosts. Later versions add more.
_BEFORE_HOSTS = [
    *["eventType", "version", "eventTime", "jobId", "userId", "options", "numProcessors", "submitTime", "beginTime"],
    *["termTime", "startTime", "userName", "queue", "resReq"],
]
_NUM_ASKED_HOSTS = 22
_AFTER_HOSTS = {"jStatus": 0, "projectName": 24, "idx": 29, "exitInfo": 38}
_OTHERS_USED = ["execHosts", "runLimit", "effectiveResReq", "runTime", "allocSlots"]
_IGNORED = ["version", "userId", "termTime", "dependCond", "askedHosts", "jobName", "command", "rusage", "maxRMem"]
# The fields before effectiveResReq vary with the version, so it is found by its content.
_LATE_FIELDS = (
    r' (?P<limit>-?\d+) (?P<flags>-?\d+) -?\d+ "(?P<request>[^"]*select\[[^"]*)"'
    r'(?: "[^"]*" -?\d+ "[^"]*" -?\d+ \d+ "[^"]*"(?: -?\d+)* "[^"]*" (?P<runtime>\d+) )?'
)
# It follows five measures of energy.
_ALLOC_SLOTS = rf'(?:{MARK}-?\d+\.\d+){{5}}{MARK}[1-9]\d*{MARK}(?P<hosts>"[^"]*"(?:{MARK}"[^"]*")*)'
_DONE, _EXCLUSIVE = 64, 64  # Bits of jStatus and of options.
_EXIT_REASONS = {
    "preempted": [1],
    "requeued": [10, 11, 31],
    "timeout": [5],
    "deadline": [6],
    "cancelled": [8, 9, 14, 15, 23],
    "out_of_memory": [16, 20],
}


def read_lsf(reading: Reading) -> None:
    reading.format, reading.advice = "lsf", _ADVICE
    used = [name for name in (*_BEFORE_HOSTS, *_AFTER_HOSTS, *_OTHERS_USED) if name not in _IGNORED]
    reading.saw_columns([*used, *_IGNORED], used)
    for lines in unbroken(reading, RECORD, '"', lambda quotes: quotes % 2 == 1):
        is_record, is_finish = matches(lines.text, RECORD), matches(lines.text, r'^\s*"JOB_FINISH" ')
        reading.reject(lines.numbers[~is_record])
        reading.skip(OTHER_EVENT, is_record & ~is_finish)
        _add(reading, *_cells(reading, lines.where(is_record & is_finish)))


def _cells(reading: Reading, lines: Lines) -> tuple[Integers, Cells]:
    parts = pc.split_pattern(pc.ascii_ltrim_whitespace(lines.text), '"')
    offsets = np.asarray(parts.offsets)
    is_outside = (np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))) % 2 == 0
    is_open = np.diff(offsets) % 2 == 0
    marked = pc.if_else(is_outside, pc.replace_substring(parts.values, " ", MARK), parts.values)
    marked = pc.binary_join(pa.ListArray.from_arrays(parts.offsets, marked), '"')
    fields = Fields(pc.replace_substring(marked, 2 * MARK, MARK), MARK)

    def after_list(count_at: Integers) -> Integers:
        count = numbers(fields.at(count_at))
        return np.where((count >= 0) & (count < fields.counts), count_at + count + 1, fields.counts).astype(np.int64)

    host_count = after_list(np.full(len(is_open), _NUM_ASKED_HOSTS))
    status = after_list(host_count)
    is_readable = ~is_open & (fields.counts > status + _AFTER_HOSTS["idx"] + 1)
    is_readable &= flags(pc.ascii_is_decimal(fields.at(status))) & ~matches(lines.text, r'\S ?"JOB_FINISH" "\d')
    reading.reject(lines.numbers[~is_readable])
    fields.keep(is_readable)
    host_count, status = host_count[is_readable], status[is_readable]
    cells = {name: pc.utf8_trim(fields.at(at), ' "') for at, name in enumerate(_BEFORE_HOSTS) if name not in _IGNORED}
    cells |= {name: pc.utf8_trim(fields.at(status + at), ' "') for name, at in _AFTER_HOSTS.items()}
    cells["execHosts"] = pc.replace_substring(fields.between(host_count + 1, status), '"', "")
    rest = fields.between(status + _AFTER_HOSTS["exitInfo"], fields.counts)
    cells["allocSlots"] = pc.replace_substring(extract(rest, _ALLOC_SLOTS)["hosts"], '"', "")
    return lines.numbers[is_readable], cells | extract(pc.replace_substring(rest, MARK, " "), _LATE_FIELDS)


def _add(reading: Reading, lines: Integers, cells: Cells) -> None:
    submit, begin, start, end = (
        positive(numbers(cells[name])) for name in ("submitTime", "beginTime", "startTime", "eventTime")
    )
    slots, nodes, node_list = _placement(cells["execHosts"])
    tasks = first_known(slots, numbers(cells["numProcessors"]))  # With affinity, each may hold several slots.
    running = positive(numbers(cells["runtime"]))
    was_suspended = running < end - start - MINUTE
    reading.count("suspended", was_suspended, lines)
    request = pc.if_else(equals(cells["request"], ""), cells["resReq"], cells["request"])
    number, task, reason = numbers(cells["jobId"]), positive(numbers(cells["idx"])), numbers(cells["exitInfo"])
    outcomes = {name: np.isin(reason, codes) for name, codes in _EXIT_REASONS.items()}
    gpus, gpu_shares = _reserved(reading, request, "gpus_per", tasks, nodes)
    memory, memory_shares = _reserved(reading, request, "memory_per", tasks, nodes)
    is_bare = matches(memory, r"[1-9][\d.]*$") & (start > 0)
    unit = reading.convention("memory_unit", "MB", is_bare, "their memory", "LSF_UNIT_FOR_LIMITS in lsf.conf")
    columns = {
        "job_id": pc.if_else(
            task > 0, pc.binary_join_element_wise(cells["jobId"], "[", cells["idx"], "]", ""), cells["jobId"]
        ),
        "submit": submit,
        "eligible": begin,
        "start": start,
        "runtime": np.where(was_suspended, running, end - start),
        "cores": first_known(_placement(cells["allocSlots"])[0], tasks),
        "nodes": nodes,
        "node_list": node_list,
        "gpus": np.nan_to_num(numbers(gpus) * gpu_shares),
        "memory_mb": megabytes(memory, MEGABYTES[unit]) * memory_shares,
        "exclusive": np.nan_to_num(numbers(cells["options"])) // _EXCLUSIVE % 2 == 1,
        "constraints": pc.ascii_trim_whitespace(extract(cells["resReq"], r"select\[(?P<text>[^\]]*)\]")["text"]),
        "requested_time": _limit(numbers(cells["limit"]), numbers(cells["flags"])),
        "user": cells["userName"],
        "queue": cells["queue"],
        "account": pc.if_else(equals(cells["projectName"], "default"), "", cells["projectName"]),
        "status": choose(
            {"completed": np.nan_to_num(numbers(cells["jStatus"])) // _DONE % 2 == 1} | outcomes, "failed"
        ),
        "array_id": np.where(task > 0, number, np.nan),
        "rank": rank(number, task),
    }
    texts = {"submit": "submitTime", "start": "startTime", "end": "eventTime", "cores": "numProcessors"}
    reading.add(lines, columns, {NEVER_STARTED: np.isnan(start)}, {name: cells[key] for name, key in texts.items()})


def _placement(hosts: pa.Array) -> tuple[Floats, Floats, pa.Array]:
    """Slots, nodes and their names, from a host for each slot or from the short form `8*host`."""
    entries, rows = pieces(hosts, MARK)
    spellings, position = distinct(entries)
    parts = extract(spellings, r"^(?:(?P<slots>\d+)\*)?(?P<host>.*)$")
    slots = np.bincount(rows, first_known(numbers(parts["slots"]), np.ones(1))[position], len(hosts))
    return np.where(equals(hosts, ""), np.nan, slots), *host_lists(parts["host"].take(position), rows, len(hosts))


def _reserved(
    reading: Reading, request: pa.Array, setting: str, tasks: Floats, nodes: Floats
) -> tuple[pa.Array, Floats]:
    """An amount in `rusage[mem=4096:ngpus_physical=2/task]`, and how often the job has it."""
    name, pattern = ("GPUs", "ngpus_(?:physical|excl_[pt]|shared)") if setting == "gpus_per" else ("memory", "mem")
    requests, position = distinct(request)
    parts = extract(requests, rf"rusage\[(?:[^\]]*[:, ])?{pattern}=(?P<amount>[\d.]+[A-Za-z]*)(?:/(?P<per>\w+))?")
    amount, per = parts["amount"].take(position), parts["per"].take(position)
    matters = matches(amount, "[1-9]") & equals(per, "") & (tasks > 1)
    usual = reading.convention(setting, "node", matters, name, "RESOURCE_RESERVE_PER_TASK in lsb.params")
    per, hosts = pc.if_else(equals(per, ""), usual, per), first_known(nodes, np.ones(1))
    return amount, np.select([equals(per, "task", "slot"), equals(per, "job")], [tasks, 1], hosts)


def _limit(first: Floats, second: Floats) -> Floats:
    """The manual and real files disagree on which of two fields is the limit. The other is flags, and never -1."""
    limits = [np.where((field > 0) & (field % MINUTE == 0), field, np.nan) for field in (first, second)]
    return np.where((first < 0) | (second < 0), np.nan, first_known(*limits))
