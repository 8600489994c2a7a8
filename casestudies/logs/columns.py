"""Which column of a table holds what: the usual names, and the user's own mapping."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.errors import InputError, unknown
from casestudies.jobs.schema import Kind, columns_of
from casestudies.logs.text import quoted
from casestudies.logs.values import MEGABYTES

_HELD, _ASKED = "alloc|allocated|used|assigned|granted", "req|requested|request"
_CORES = "(?:cpu|core|proc|processor|slot)"
_DISGUISED = "(?:hashed|anon)?{}(?:name)?(?:id)?(?:hash|hashed|genid|anon|anonymi[sz]ed)?"  # As in published logs.
_WALL = "wall(?:time|clock|clocktime)"
BARE_WALLTIME = re.compile(f"{_WALL}(?!{_ASKED}|limit)")  # The limit in some tables, and the runtime in others.


def _with(qualifiers: str, thing: str) -> str:
    return f"(?:{qualifiers})(?:{thing})|(?:{thing})(?:{qualifiers})"


def _counted(thing: str, qualifiers: str = "") -> str:
    """Never the singular alone: TotalCPU and cpu_used are times."""
    return f"(?:n|num|numberof|total)?(?:{_with(qualifiers, f'{thing}(?:s|count|num)|(?:n|num|numberof){thing}s?')})"


# Patterns in order of preference, for names without case, spaces or punctuation.
_USUAL_NAMES = {
    "job_id": "jobid jobidraw idjob jobnumber job id",
    "submit": "submit (?:submit|submitted|submission)(?:time|timestamp|at|date|ts)?|timesubmit ctime qdate "
    "arrival(?:time)? queuedtimestamp",
    "eligible": "eligible(?:time|timestamp)?|timeeligible etime",
    "start": "start (?:start|started|starting|begin)(?:time|timestamp|at|date|ts)?|timestart",
    "end": "end (?:end|ended|finish|finished)(?:time|timestamp|at|date|ts)?|timeend completion(?:time|date)",
    "wait": "wait wait(?:ing)?time queued?wait(?:time)?",
    "runtime": f"elapsedraw elapsed runtime elapsedtime duration executiontime {_with('used|actual', _WALL)}",
    # Batsim's requested number is what the job got. Its allocated_processors lists their ids.
    "cores": f"alloccpus ncpus requestednumberof(?:processors|resources) {_counted(_CORES, _HELD)} cores "
    f"{_counted(_CORES)} {_with('alloc|allocated', 'cpu|core')}",
    "requested_cores": _counted(_CORES, _ASKED),
    "requested_time": f"timelimit timelimitraw {_with(_ASKED + '|limit|max', f'(?:run)?time|{_WALL}')} hrt {_WALL}",
    "user": f"user username owner {_DISGUISED.format('(?:user|usr|owner)')} iduser uid login|submitter",
    "group": f"group groupname {_DISGUISED.format('group')} idgroup gid",
    "account": f"account project {_DISGUISED.format('(?:account|project)')}",
    "queue": f"partition queue qname {_DISGUISED.format('(?:partition|queue)')}",
    "qos": _DISGUISED.format("qos"),
    "status": "state status statesimple",
    "nodes": f"nnodes {_counted('(?:node|host)', _HELD)} (?:num|total)nodes {_counted('node')}|nhosts "
    f"{_counted('node', _ASKED)}",
    "gpus": f"{_counted('gpu', _HELD)} {_counted('gpu')} {_counted('gpu', _ASKED)} {_with('alloc|req|gres', 'gpu')}",
    "memory_mb": f"reqmem memory mem {_with('alloc|allocated', 'mem|memory')} {_with(_ASKED, 'mem|memory')}",
    "array_id": "arrayid arrayjobid idarrayjob",
    "cluster": "cluster clustername",
    "partition": "",  # Slurm's is the queue.
    "constraints": "constraints constraint features",
    "gpu_type": "gputype gpumodel",
    "exclusive": "exclusive",
    "node_list": "nodelist hostlist nodes",
    "suspended": "suspended timesuspended",
    "tres": "alloctres tresalloc",
    "requested_tres": "reqtres tresreq",
    "gres": "allocgres gresalloc",
    "gres_per_node": "reqgres gresreq trespernode gres",
}
# A column that isn't read, and has such a word, may be one that the table seems to lack.
_TELLTALE = {"cores": f"{_CORES}s", "gpus": "gpu", "user": "user|owner|usr", "requested_time": "limit|wall"}
_MAPPABLE = [name for name in _USUAL_NAMES if name in (*columns_of(*Kind), "requested_cores")]
_SECONDS = {"milliseconds": 0.001, "seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY}
_UNITS: dict[str, Mapping[str, float]] = dict.fromkeys(columns_of(Kind.DURATION), _SECONDS) | {"memory_mb": MEGABYTES}
_SHORT_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "secs": 1, "min": MINUTE, "mins": MINUTE, "h": HOUR, "hrs": HOUR}
_SUFFIXES = dict.fromkeys(columns_of(Kind.DURATION), _SHORT_SECONDS | _SECONDS) | {
    "memory_mb": {unit.lower(): size for unit, size in MEGABYTES.items()} | {"kib": 2**-10, "mib": 1, "gib": 2**10}
}
_FIXED_UNITS = {"timelimitraw": MINUTE, "elapsedraw": 1}
_FREE_TEXT = {"jobname", "name", "workdir", "submitline", "command", "comment", "admincomment", "systemcomment"}
_FREE_TEXT |= {"constraints", "features", "extra", "reason", "licenses", "wckey"}
_FREE_TEXT |= {"stdin", "stdout", "stderr", "container"}
_HOLDING = {",": {"alloctres", "reqtres", "nodelist", "allocgres", "reqgres", "flags"}, " ": {"state", "nodelist"}}
_ONLY_SACCT = {"jobidraw", "alloccpus", "alloctres", "reqcpus", "nnodes", "elapsedraw", "timelimitraw"}


class Column(NamedTuple):
    position: int
    name: str  # As the log spells it.
    unit: float | None = None  # In seconds or megabytes, where it is stated.


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[int, msgspec.Meta(ge=1)] | Annotated[str, msgspec.Meta(pattern=r"\S")]
    unit: str | None = None


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).lower())


_RANKED = [(name, re.compile(f"(?:job)?(?:{usual})")) for name in _USUAL_NAMES for usual in _USUAL_NAMES[name].split()]


@lru_cache(maxsize=2**14)
def _meanings(spelling: str) -> list[tuple[int, str, float | None]]:
    """For each thing that it can mean: its rank, our name for it, and the unit that it states."""
    if not spelling[:1].isalpha():
        return []
    return [
        (rank, name, unit)
        for rank, (name, pattern) in enumerate(_RANKED)
        for suffix, unit in ({"": _FIXED_UNITS.get(spelling)} | _SUFFIXES.get(name, {})).items()
        if spelling.endswith(suffix) and pattern.fullmatch(spelling.removesuffix(suffix))
    ]


def recognise(header: Sequence[str], mapping: Mapping[str, tuple[str | int, float | None]]) -> dict[str, Column]:
    """The columns that the mapping names, and of the others those with a usual name."""
    names = [plain_name(name) for name in header]
    found = {}
    for name, (given, unit) in mapping.items():
        if isinstance(given, int):
            found[name] = Column(given - 1, header[given - 1] if given <= len(header) else "", unit)
        elif given in header or plain_name(given) in names:
            at = header.index(given) if given in header else names.index(plain_name(given))
            found[name] = Column(at, header[at], unit)
    usual = sorted((*meaning, at) for at, spelling in enumerate(names) for meaning in _meanings(spelling))
    for _, name, unit, at in usual:
        is_taken = name != "start" and any(column.position == at for column in found.values())
        if name not in mapping and name not in found and not is_taken:
            is_in_minutes = names[at] == "timelimit" and is_slurm_database(header)
            found[name] = Column(at, header[at], MINUTE if is_in_minutes else unit)
    if "runtime" in found or not (is_sacct(header) or is_slurm_database(header)):
        found.pop("suspended", None)
    return found


def overlooked(header: Sequence[str], found: Mapping[str, Column]) -> dict[str, str]:
    """For each thing that the table seems to lack, a column that may hold it."""
    unread = [text for at, text in enumerate(header) if at not in {column.position for column in found.values()}]
    lacking = {name: word for name, word in _TELLTALE.items() if name not in found}
    return {name: text for name, word in lacking.items() for text in unread[::-1] if re.search(word, plain_name(text))}


def is_slurm_database(header: Sequence[str]) -> bool:
    """A dump of slurmdbd's table of jobs has numbers for states and resources, and limits in minutes."""
    return {"idjob", "timesubmit"} <= set(map(plain_name, header))


def is_sacct(header: Sequence[str]) -> bool:
    names = set(map(plain_name, header))
    has_its_words = {"jobid", "submit"} <= names and not names.isdisjoint({"ncpus", "elapsed", "timelimit", "jobname"})
    return has_its_words or not names.isdisjoint(_ONLY_SACCT)


def free_text_positions(header: Sequence[str], delimiter: str = "") -> list[int]:
    """The columns that may hold the delimiter itself."""
    return [at for at, name in enumerate(header) if plain_name(name) in _FREE_TEXT | _HOLDING.get(delimiter, set())]


def require_essentials(
    found: Mapping[str, Column], header: Sequence[str], mapping: Mapping[str, Any], file_name: str, advice: str
) -> None:
    listed = ", ".join(map(quoted, header[:60]))
    for name, (given, _) in mapping.items():
        if name not in found or found[name].position >= len(header):
            raise InputError(
                f"{file_name} has no column {given!r}, which the mapping gives for {name}. It has {listed}"
            )
    needs = {
        "the submit time (submit)": "submit" in found,
        "the runtime (runtime, or start and end)": "runtime" in found
        or ("end" in found and ("start" in found or "wait" in found)),
        "the number of cores (cores)": any(
            name in found for name in ("cores", "requested_cores", "tres", "requested_tres")
        ),
    }
    if lacking := [need for need, is_met in needs.items() if not is_met]:
        raise InputError(f"{file_name} has no column for {' or '.join(lacking)}. It has {listed}. {advice}")


def checked_mapping(given: Any) -> dict[str, tuple[str | int, float | None]]:
    """Each column's name or position from 1, and its unit in seconds or megabytes, if that is given."""
    if not isinstance(given, Mapping):
        raise InputError('columns must pair our names with the log\'s, such as submit = "Queued at"')
    mapping = {}
    for name, value in given.items():
        if name not in _MAPPABLE:
            raise unknown("name in columns:", name, _MAPPABLE)
        try:
            entry = msgspec.convert(value if isinstance(value, Mapping) else {"name": value}, _Entry)
        except msgspec.ValidationError as error:
            raise InputError(f"columns.{name} must be a name, a position from 1, or {{name, unit}}: {error}") from error
        unit = entry.unit or ("MB" if name == "memory_mb" else None)
        if unit not in (None, "seconds") and name not in _UNITS:
            raise InputError(f"columns.{name} can't have a unit; only durations and memory_mb can")
        units = _UNITS.get(name, _SECONDS)
        if unit is not None and unit not in units:
            raise unknown(f"unit in columns.{name}:", unit, units)
        mapping[name] = entry.name, None if unit is None else units[unit]
    return mapping
