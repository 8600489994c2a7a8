"""Tell a file's format from its first lines."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice, tee
from typing import Any

from casestudies.logs.formats import condor, grid_engine, jobcomp, json_records, lsf, parquet, pbs, slurm, swf
from casestudies.logs.formats.delimited import DASHES, Layout, find_layout, has_submit, read_delimited, split_line
from casestudies.logs.runs import EmptyFile, NotALog, Reading
from casestudies.logs.text import quoted

Reader = Callable[[Reading], None]

_HEAD_CHARACTERS, _HEAD_LINES, _LONGEST_LINE = 2**18, 50, 20_000
_SWF = re.compile(
    r'\s*"?[-+]?\d[\d.eE+]*+"?(?:([,;]) ?|\s)\s*+(?:"?[-+]?[\d.][\d.eE+-]*+"?(?:\1|\s|$)\s*+){17,27}+(?:;.*|[,\s]*)$'
)
_SWF_AND_MORE = re.compile(r"\s*\d++\s++(?:-?\d[\d.]*+\s++){17}\S")  # A site's own columns follow.
_SWF_HEADER = re.compile(
    r"(?im)^[ \t]*+;++[ \t]*+(?:Version|Computer|Max(?:Jobs|Records|Procs|Nodes)|UnixStartTime|TimeZone\w*+)[ \t]*+:"
)
_XDMOD = re.compile(r"\d[^|]*+\|\d++\|(?:[^|]*+\|){8}\d[^|]{8,}+\|(?:[^|]*+\|){14}")
_JSON = re.compile(r'\s*+(?:\[\s*+)*+(?:\{\s*+(?:"|\}|$)|(?<=\[)\]?$)')
_COMMENT = re.compile(r'[\s"]*+(?:#|;(?!"?\w[^;]*+;"?\w))')  # Not a row between semicolons whose first field is empty.
_NOT_A_TITLE = re.compile(r"\d{9}|(?:[\W_]+\d+){12}|\d:\d\d.*\d:\d\d:\d\d.*\d:\d\d")
_WIDE_HEADER = re.compile(r'(?:"?[^\W\d][^,;\t|:=]*+[,;\t]){17,}+[^:=]*')
# A scheduler's own files: how a record starts, what else the head must have, and the reader.
_RECORDS: list[tuple[str, str, Reader]] = [
    (pbs.RECORD, "", pbs.read_pbs),
    (lsf.RECORD, "", lsf.read_lsf),
    (jobcomp.RECORD, "", jobcomp.read_jobcomp),
    (r"\s*(?:qname|jobnumber)[ \t]+\S+$", r"(?m)^[ \t]*qsub_time[ \t]", grid_engine.read_qacct),
    (r"(?:[^:]*+:){5,70}?\d++:[^:]*+:-?\d++:\d++:\d++:\d++:(?:[^:]*+:){31}", "", grid_engine.read_colons),
    (r"\s*[A-Za-z_]\w* ?= ?\S", r"(?m)^\*\*\* ", partial(condor.read_long, has_banners=True)),
    (r"\s*[A-Za-z_]\w* ?= ?\S", r"(?im)^[ \t]*(?:ClusterId|QDate) ?=", partial(condor.read_long, has_banners=False)),
]


def detect(reading: Reading) -> Reader:
    """The reader for this file. Title lines above the first record are noted in `reading`."""
    file, magic, mapping = reading.file, reading.file.first_bytes(), reading.options.columns
    if magic.startswith(b"PAR1"):
        return parquet.read_parquet
    if magic.startswith(b"SQLite format 3"):
        return swf.read_sqlite
    head = "".join(islice(file.pieces(_HEAD_CHARACTERS // 4, is_glance=True), 4))
    if not head.strip():
        raise EmptyFile(f"{file.name} is empty")
    if re.search(r"\x1b\[[\d;]*m", head):
        raise NotALog(f"{file.name} has a terminal's colour codes. Save the command's output to a file, without them")
    numbered = enumerate(head.split("\n"), 1)
    visible, from_top = tee((n, line[:_LONGEST_LINE].rstrip(" ")) for n, line in numbered if line.strip())
    lines = list(islice(((n, line) for n, line in visible if not _COMMENT.match(line)), _HEAD_LINES))
    for index, (number, line) in enumerate(lines):
        # Under so many names that we don't know, rows of numbers must not pass for SWF or GWF.
        if _WIDE_HEADER.fullmatch(line) and not mapping and find_layout(line, mapping) is None:
            lines = lines[index:]
            break
        later, is_near_top = [text for _, text in lines[index + 1 :]], index < 5
        if mapping and all(isinstance(column, int) for column, _ in mapping.values()):
            reader = _by_position(line, mapping)
        else:
            reader = _by_record(line, head, is_near_top) or _by_header(line, later, mapping, is_near_top)
            reader = reader or _by_field_count(line, head)
        if reader:
            above = [(n, text) for n, text in islice(from_top, number) if n < number]
            reading.title_lines = [n for n, text in above if _COMMENT.match(text) or not _NOT_A_TITLE.search(text)]
            return reader
    if _SWF_HEADER.search(head):
        return swf.read_swf
    raise NotALog(f"{file.name} is not a log in a known format. {_hint(head, lines, magic)}")


def _by_record(line: str, head: str, is_near_top: bool) -> Reader | None:
    if match := _SWF.match(line):
        return partial(swf.read_swf, separator=match[1] or " ")
    if is_near_top and _JSON.match(line):
        return _json_reader(head)
    return next((reader for start, more, reader in _RECORDS if re.match(start, line) and re.search(more, head)), None)


def _by_header(line: str, later: list[str], mapping: Mapping[str, Any], is_near_top: bool) -> Reader | None:
    if later and DASHES.fullmatch(later[0]):
        return partial(read_delimited, first_layout=Layout(line.split(), line, " "))
    if layout := find_layout(line, mapping):
        # Details of the export above the header can hold a few known names too.
        others = (find_layout(text, mapping) for text in later)
        if has_submit(layout, mapping) or (is_near_top and not any(has_submit(other, mapping) for other in others)):
            return partial(read_delimited, first_layout=layout)
    return None


def _by_field_count(line: str, head: str) -> Reader | None:
    if _XDMOD.match(line):
        return _read_xdmod
    if _SWF_AND_MORE.match(line) and (_SWF_HEADER.search(head) or len(line.split()) < swf.GWF_FIELD_COUNT):
        return swf.read_swf
    for delimiter in "\t;, ":
        fields = split_line(line, delimiter)
        if len(fields) >= swf.GWF_FIELD_COUNT and all(re.fullmatch(r"-?[\d.]+", field) for field in fields[1:11]):
            return partial(swf.read_gwf, delimiter=delimiter)
    return None


def _read_xdmod(reading: Reading) -> None:
    read_delimited(reading, Layout(slurm.XDMOD_HEADER, "", "|"))
    if reading.has_local_times and reading.options.timezone not in (None, "UTC"):
        reading.note("xdmod_zone")


def _by_position(line: str, mapping: Mapping[str, Any]) -> Reader | None:
    """With only positions given, the file needs no header. A first line without digits is taken for one."""
    for delimiter in "|,;\t ":
        if len(cells := split_line(line, delimiter)) >= max(column for column, _ in mapping.values()):
            has_header = not re.search(r"\d", cells[mapping.get("submit", (1,))[0] - 1])
            header = cells if has_header else [f"column {n + 1}" for n in range(len(cells))]
            return partial(read_delimited, first_layout=Layout(header, line if has_header else "", delimiter))
    return None


def _json_reader(head: str) -> Reader:
    keys = {key.lower() for key in re.findall(r'"(\w++)"\s*+:', head)}
    if {"job_number", "submission_time"} <= keys and keys & {"qname", "slots"}:
        return grid_engine.read_json
    if keys & {"clusterid", "qdate"}:
        return condor.read_json
    is_wrapped = bool(json_records.JOB_LIST.search(head))
    is_sacct = {"time", "submission"} <= keys or (is_wrapped and {"meta", "plugin"} <= keys)
    return partial(json_records.read_sacct_json if is_sacct else json_records.read_flat_json, is_wrapped=is_wrapped)


def _hint(head: str, lines: list[tuple[int, str]], magic: bytes) -> str:
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        return "It is a spreadsheet's own file; save it as CSV."
    if re.search(r"(?m)^Total System Usage|^OWNER +WALLCLOCK", head):
        return "It has only qacct's totals; qacct -j lists the jobs."
    if not lines:
        return "It has only comments."
    number, line = lines[0]
    if line.count("|") >= 3 and line[0].isdigit():
        return f"If it is sacct's output, it needs its header, which -n leaves out. {slurm.ADVICE}"
    return (
        f"Line {number} is {quoted(line[:100])}. Known are SWF, GWF, sacct, jobcomp, Grid Engine, qacct, PBS, LSF, "
        "HTCondor, and CSV or Parquet with columns such as submit, start, end and cores; "
        "a site file's [columns] can give other names."
    )
