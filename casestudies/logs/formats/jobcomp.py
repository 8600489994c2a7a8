"""Slurm's job completion file, from jobcomp/filetxt: a line of `Name=value` for each job."""

from collections.abc import Mapping

import pyarrow.compute as pc

from casestudies.logs.fields import pairs_on_lines, unbroken
from casestudies.logs.formats import slurm
from casestudies.logs.formats.table import Table
from casestudies.logs.runs import Reading
from casestudies.logs.values import Batches, Cells, equals, flags, matches, relabel

RECORD = r"^\s*JobId=\d+ UserId="
# The others are among a table's usual names.
_AS_IN_SACCT = {"timelimit": "TimelimitRaw", "nodecnt": "NNodes", "proccnt": "AllocCPUS", "tres": "AllocTRES"}
_COLUMNS = [
    *["jobid", "userid", "groupid", "jobstate", "partition", "submittime", "eligibletime", "starttime", "endtime"],
    *["nodelist", "gres", "account", "qos", "cluster", *_AS_IN_SACCT],
]
_PARTS = [("arrayjobid", "_", "arraytaskid"), ("hetjobid", "+", "hetjoboffset"), ("packjobid", "+", "packjoboffset")]
_KEYS = [*_COLUMNS, *(key for part in _PARTS for key in part[::2])]
_BEFORE_THE_NAME = ["jobid", "userid", "groupid"]  # A job's name isn't quoted, and could hold any of the keys.


def read_jobcomp(reading: Reading) -> None:
    table = Table(reading, "slurm", [_AS_IN_SACCT.get(key, key) for key in _COLUMNS], is_own_header=False)
    table.read(_batches(reading, table.wanted))


def _batches(reading: Reading, wanted: Mapping[str, int]) -> Batches:
    for lines in unbroken(reading, r"^\s*JobId=\d", " JobState=", lambda states: states == 0):
        is_record = matches(lines.text, RECORD) & flags(pc.match_substring(lines.text, " JobState="))
        is_record &= ~matches(lines.text, r"\S ?JobId=\d+ UserId=")  # Two run together.
        reading.reject(lines.numbers[~is_record])
        reading.require_mostly_readable(so_far=True)
        lines = lines.where(is_record)
        cells = pairs_on_lines(lines.text, " ").columns(reading, _KEYS, _BEFORE_THE_NAME)
        if "WorkDir" in reading.columns and "SubmitTime" not in reading.columns:
            reading.advice = f"Older versions of Slurm write no SubmitTime to this file. {slurm.ADVICE}"
        columns = _as_in_sacct(cells)
        yield lines.numbers, {name: columns[_COLUMNS[at]] for name, at in wanted.items()}


def _as_in_sacct(cells: Cells) -> Cells:
    columns = {key: pc.if_else(equals(cells[key], "(null)", "unknown"), "", cells[key]) for key in _COLUMNS}
    for name in ("userid", "groupid"):
        columns[name] = relabel(columns[name], _name_or_number)
    for leader, mark, index in _PARTS:
        is_part = flags(pc.ascii_is_decimal(cells[index])) & ~equals(cells[leader], "", "0")
        whole_id = pc.binary_join_element_wise(cells[leader], cells[index], mark)
        columns["jobid"] = pc.if_else(is_part, whole_id, columns["jobid"])
    # A job that ends while pending gets no nodes, and its end as its start.
    columns["nodelist"] = pc.if_else(equals(cells["nodelist"], "(null)"), "None assigned", columns["nodelist"])
    # A job that is requeued is already pending again when its run is written.
    has_run = ~equals(cells["nodelist"], "", "(null)") & ~equals(cells["endtime"], "Unknown")
    columns["jobstate"] = pc.if_else(equals(cells["jobstate"], "PENDING") & has_run, "REQUEUED", columns["jobstate"])
    return columns


def _name_or_number(text: str) -> str:
    """The name in `ana(701)`, unless Slurm couldn't look it up."""
    name, _, number = text.removesuffix(")").partition("(")
    return number if name in ("", "nobody") and number else name
