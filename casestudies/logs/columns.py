"""Which column of a table holds what: the usual names, and the user's own mapping."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from typing import Annotated, Any, NamedTuple

import msgspec

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.errors import InputError, unknown
from casestudies.jobs.schema import Kind, columns_of
from casestudies.logs.text import quoted

# In order of preference, without case, spaces or punctuation.
_USUAL_NAMES = {
    "job_id": "jobid jobidraw idjob jobnumber job id",
    "submit": "submit submittime submissiontime submission submitted submittedat timesubmit submitdate submitts ctime "
    "qdate arrival arrivaltime queuedtimestamp",
    "eligible": "eligible eligibletime timeeligible etime",
    "start": "start starttime started startedat timestart startdate startts startingtime starttimestamp begin",
    "end": "end endtime ended endedat timeend enddate endts finish finishtime finished finishedat endtimestamp "
    "completiontime completiondate",
    "wait": "wait waittime waitingtime queuewait",
    "runtime": "elapsedraw elapsed runtime elapsedtime duration executiontime walltimeused usedwalltime wallclockused",
    "cores": "alloccpus ncpus cores cpus ncores numcores numcpus cpucount corecount slots nprocs nproc procs "
    "processors numprocs numprocessors allocatedcores allocatedcpus allocatedprocessors coresused "
    "numcoresalloc cpusalloc totalcpus",
    "requested_cores": "reqcpus cpusreq processorsreq coresreq reqcores requestedcores requestedcpus coresrequested "
    "requestedprocessors reqnprocs requestcpus numcoresreq",
    "requested_time": "timelimit timelimitraw requestedtime reqtime timereq wallclockreq walltimereq reqwalltime "
    "requestedwalltime walltimerequested walltimelimit hrt",
    "user": "user username owner userid iduser uid",
    "group": "group groupname groupid idgroup gid",
    "account": "account project projectname accountname",
    "queue": "partition queue queuename qname partitionname",
    "qos": "qos",
    "status": "state status jobstate jobstatus",
    "nodes": "nnodes allocnodes numnodes nodecount nodesalloc numnodesalloc nodesused totalnodes nodes "
    "nodesreq reqnodes numnodesreq",
    "gpus": "gpus ngpus numgpus gpucount gpusalloc numgpusalloc allocgpus gpusreq reqgpus numgpusreq requestedgpus",
    "memory_mb": "reqmem memory mem memalloc memreq reqmemory requestedmemory",
    "array_id": "arrayid arrayjobid idarrayjob",
    "cluster": "cluster clustername",
    "partition": "",  # Slurm's is the queue.
    "constraints": "constraints constraint features",
    "gpu_type": "gputype gpumodel",
    "node_list": "nodelist hostlist nodes",
    "suspended": "suspended timesuspended",
    "tres": "alloctres tresalloc",
    "requested_tres": "reqtres tresreq",
    "gres": "allocgres gresalloc",
    "gres_per_node": "reqgres gresreq trespernode gres",
}
_MAPPABLE = [name for name in _USUAL_NAMES if name in (*columns_of(*Kind), "requested_cores")]
_SECONDS = {"milliseconds": 0.001, "seconds": 1, "minutes": MINUTE, "hours": HOUR, "days": DAY}
_MEGABYTES = {"bytes": 2**-20, "KB": 2**-10, "MB": 1, "GB": 2**10}
_UNITS: dict[str, Mapping[str, float]] = dict.fromkeys(columns_of(Kind.DURATION), _SECONDS) | {"memory_mb": _MEGABYTES}
_SHORT_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "secs": 1, "min": MINUTE, "mins": MINUTE, "h": HOUR, "hrs": HOUR}
_SUFFIXES = dict.fromkeys(columns_of(Kind.DURATION), _SHORT_SECONDS | _SECONDS) | {
    "memory_mb": {unit.lower(): size for unit, size in _MEGABYTES.items()} | {"kib": 2**-10, "mib": 1, "gib": 2**10}
}
_FIXED_UNITS = {"timelimitraw": MINUTE, "elapsedraw": 1}
_UNITLESS_MEMORY = {"memalloc", "memreq"}  # Published logs have these in MB and in GB, for a job, a node or a core.
_FREE_TEXT = {
    "jobname",
    "name",
    "workdir",
    "submitline",
    "command",
    "comment",
    "admincomment",
    "systemcomment",
    "constraints",
}
_FREE_TEXT |= {"extra", "reason", "stdin", "stdout", "stderr", "container", "licenses", "wckey", "features"}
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


@cache
def _meanings() -> dict[str, list[tuple[int, str, float | None]]]:
    """For each spelling: its rank, our name for it, and the unit that it states."""
    meanings, ranks = defaultdict(list), count()
    for name, spellings in _USUAL_NAMES.items():
        for spelling in spellings.split():
            bare = {} if spelling in _UNITLESS_MEMORY else {"": _FIXED_UNITS.get(spelling)}
            for suffix, unit in (bare | _SUFFIXES.get(name, {})).items():
                meanings[spelling + suffix].append((next(ranks), name, unit))
    return dict(meanings)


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
    usual = sorted((*meaning, at) for at, spelling in enumerate(names) for meaning in _meanings().get(spelling, []))
    for _, name, unit, at in usual:
        is_taken = name != "start" and any(column.position == at for column in found.values())
        if name not in mapping and name not in found and not is_taken:
            is_in_minutes = names[at] == "timelimit" and is_slurm_database(header)
            found[name] = Column(at, header[at], MINUTE if is_in_minutes else unit)
    if "runtime" in found or not (is_sacct(header) or is_slurm_database(header)):
        found.pop("suspended", None)
    return found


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
