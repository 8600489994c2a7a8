"""What Grid Engine's `qacct -j` prints: a line for each name and value, and a rule of `=` above each job."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.base.clock import HOUR
from casestudies.logs.fields import Fields
from casestudies.logs.formats.grid_engine import read_runs
from casestudies.logs.formats.pairs import pairs_by_line, whole_records
from casestudies.logs.runs import Reading
from casestudies.logs.times import Clock
from casestudies.logs.values import Batches, Cells, Flags, equals, flags, matches, numbers, relabel

FIRST_LINE = r"^\s*(?:qname|jobnumber)[ \t]+\S+$"
_TIMES = {"submit": "qsub_time", "start": "start_time", "end": "end_time"}
_RENAMED = {"jobnumber": "job_number", "taskid": "task_number", "qsub_time": "submission_time"}
_KEYS = [
    *["qname", "hostname", "group", "owner", "project", "account", "jobnumber", "taskid", "pe_taskid"],
    *["granted_pe", "slots", "failed", "exit_status", "ru_wallclock", "maxvmem", "category", "hard_resources"],
    *_TIMES.values(),
]


def read_qacct(reading: Reading) -> None:
    read_runs(reading, _batches(reading))


def _is_rule(text: pa.Array) -> Flags:
    return flags(pc.starts_with(pc.ascii_ltrim_whitespace(text), "=========="))


def _batches(reading: Reading) -> Batches:
    clock = Clock(reading, first="month")  # Univa's order. The others name the month, or put the year first.
    for lines in whole_records(reading, _is_rule, "a line of = signs"):
        text = pc.ascii_ltrim_whitespace(pc.replace_substring(lines.text, "\t", " "))
        sides, is_rule = Fields(text, " ", max_splits=1), _is_rule(text)
        # The totals under the last job have capitals and numbers.
        starts, pairs = pairs_by_line(lines, sides, matches(text, r"^[a-z_]+(?: |$)"), is_rule)
        cells = {key: pc.ascii_trim_whitespace(text) for key, text in pairs.columns(reading, _KEYS).items()}
        is_job = ~equals(cells["jobnumber"], "") & ~equals(cells["end_time"], "") & ~pairs.repeats("jobnumber")
        reading.reject(starts[~is_job], example="A job needs jobnumber and its times, under a line of = signs.")
        cells = {key: text.filter(is_job) for key, text in cells.items()}
        yield starts[is_job], _as_in_accounting(cells) | _unix_times(clock, cells, starts[is_job])


def _as_in_accounting(cells: Cells) -> dict[str, pa.Array]:
    renamed = {_RENAMED.get(key, key): text for key, text in cells.items()}
    for key in ("failed", "exit_status"):  # An explanation may follow the code.
        renamed[key] = relabel(cells[key], lambda text: text.replace(":", " ").partition(" ")[0])
    requests = pc.binary_join_element_wise("-l", cells["hard_resources"], " ")
    renamed["category"] = pc.if_else(equals(cells["category"], "", "NONE"), requests, cells["category"])
    return renamed


def _unix_times(clock: Clock, cells: Cells, lines: np.ndarray) -> dict[str, pa.Array]:
    wallclock = numbers(pc.ascii_rtrim(cells["ru_wallclock"], "s"))
    texts = {name: pc.if_else(equals(cells[key], "-/-"), "", cells[key]) for name, key in _TIMES.items()}
    moments = clock.moments(texts, lines, lambda: wallclock)
    # Without the right time zone, a run across a change of the clocks is an hour off.
    error = moments["end"] - moments["start"] - wallclock
    moments["end"] -= np.where((abs(abs(error) - HOUR) < 2) & (wallclock > 0), np.sign(error) * HOUR, 0)
    return {
        _RENAMED.get(key, key): pc.if_else(
            np.isinf(moments[name]),
            texts[name],
            pa.array(np.nan_to_num(moments[name], posinf=0).astype(int)).cast("str"),
        )
        for name, key in _TIMES.items()
    }
