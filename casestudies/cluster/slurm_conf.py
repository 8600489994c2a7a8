"""The lines of a slurm.conf, or of what `scontrol show config` prints, and the nodes and partitions in them."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.base.files import read_text
from casestudies.cluster import UNTYPED, Cluster, Nodes, Partition
from casestudies.cluster.hostlist import expand_hosts, natural_order
from casestudies.errors import InputError

Record = dict[str, str]  # By lower-case name.

# Each of these begins a line whose other settings describe one thing.
_RECORDS = ["nodename", "partitionname", "nodeset", "downnodes", "frontendname"]
# After "= ", a word with an equals sign of its own is a value only if it is one of Slurm's lower-case options.
_PAIR = re.compile(r'(\w+)\s*=(?:\s+(?![A-Z]\w*\s*=))?("[^"]*"|\S*)')
_SHOWN = re.compile(r"(\w+(?:\[\d+\])?) += ?(.*)")
_MOST_INCLUDES = 10_000
_CREDENTIAL_SECONDS = 120  # A requeued job waits for its old credential to expire, and a second more.


@dataclass(frozen=True)
class SlurmConf:
    """`settings` has each one's own spelling and value. `records` have their DEFAULT lines filled in."""

    files: list[Path] = field(default_factory=list)  # The slurm.conf, and those that it includes.
    missing_files: list[str] = field(default_factory=list)
    settings: dict[str, tuple[str, str]] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=lambda: {kind: [] for kind in _RECORDS})
    spellings: dict[str, str] = field(default_factory=dict)  # Of the records' names.

    def value(self, key: str) -> str:
        value = self.settings.get(key, ("", ""))[1]
        return "" if value == "(null)" else value

    def options(self, key: str) -> list[str]:
        return [option for option in map(str.strip, self.value(key).lower().split(",")) if option]


def read_slurm_conf(path: Path) -> SlurmConf:
    if not path.is_file():
        raise InputError(f"slurm_conf names {path}, which is not a file")
    conf, defaults = SlurmConf(), dict[str, Record]()
    for pairs in _lines(path, conf, []):
        if (kind := pairs[0][0].lower()) not in _RECORDS:
            conf.settings.update({name.lower(): (name, value) for name, value in pairs})
            continue
        conf.spellings.update({name.lower(): name for name, _ in pairs})
        record = defaults.get(kind, {}) | {name.lower(): value for name, value in pairs}
        if pairs[0][1].upper() == "DEFAULT":
            defaults[kind] = record
        else:
            conf.records[kind].append(record)
    return conf


def _lines(path: Path, conf: SlurmConf, including: list[Path]) -> Iterator[list[tuple[str, str]]]:
    """The (name, value) pairs of each line."""
    conf.files.append(path)
    if path.resolve() in including:
        raise InputError(f"{path} includes itself")
    if len(conf.files) > _MOST_INCLUDES or len(including) > 50:
        raise InputError(f"{conf.files[0]} includes more than {_MOST_INCLUDES:,} files, or files more than 50 deep")
    text = read_text(path)
    if re.search(r"^\s*(Configuration data as of|SLURM_VERSION +=)", text, re.MULTILINE):
        # The sections that follow describe plugins.
        for line in re.split(r"^\s*\w[\w ]* Configuration:\s*$", text, flags=re.MULTILINE)[0].splitlines():
            if found := _SHOWN.fullmatch(line.strip().expandtabs()):
                yield [(found[1], found[2].strip())]
        return
    pending = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = pending + re.sub(r"(?<!\\)#.*", "", line).replace(r"\#", "#").rstrip()
        pending = line[:-1] if line.endswith("\\") else ""
        if pending or not (line := line.strip()):
            continue
        if found := re.fullmatch(r"include\s+(.+)", line, re.IGNORECASE):
            if not (targets := included_files(path, found[1].replace("%c", conf.value("clustername").lower()))):
                conf.missing_files.append(found[1])
            for target in targets:
                yield from _lines(target, conf, [*including, path.resolve()])
        elif _PAIR.sub("", line).strip():
            raise InputError(f"{path}, line {number}: expected NAME=VALUE, not {line[:60]!r}")
        else:
            yield [(name, value.strip('"')) for name, value in _PAIR.findall(line)]


def included_files(path: Path, name: str) -> list[Path]:
    """A copy of the settings is seldom where Slurm keeps them, so a file of that name beside this one comes first."""
    named = Path(name.strip())
    places = [path.parent / named.name, named] if named.is_absolute() else [path.parent / named]
    for target in places:
        if found := sorted(file for file in target.parent.glob(target.name or "_") if file.is_file()):
            return found
    return []


def whole_number(name: str, value: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,15}", value):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(value)


def slurm_minutes(name: str, value: str) -> int | None:
    """Slurm's forms of a time, rounded up to minutes as it does. None is no limit."""
    if value.strip().upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    found = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", value.strip())
    if not found:
        raise InputError(f"{name} must be minutes, hours:minutes:seconds or days-hours, not {value!r}")
    parts = [int(part) for part in found[2].split(":")]
    units = [HOUR, MINUTE, 1] if found[1] or len(parts) == 3 else [MINUTE, 1]
    seconds = int(found[1] or 0) * DAY + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / MINUTE)


def preempt_mode(text: str, conf: SlurmConf) -> str:
    """Of Slurm's ways, only these two free a job's nodes for good. A job that may not be requeued is cancelled."""
    mode = next((mode for mode in ("requeue", "cancel") if mode in text.lower().split(",")), "off")
    return "cancel" if mode == "requeue" and conf.value("jobrequeue") == "0" else mode


def conf_cluster(conf: SlurmConf) -> Cluster | None:
    """None if the file defines no node. Pre-emption by QOS is in Slurm's database, and is added from there."""
    nodes = [_nodes(record) for record in conf.records["nodename"] if record.get("state", "").upper() != "FUTURE"]
    if not nodes:
        return None
    sets = {record["nodeset"]: _node_set(record, nodes) for record in conf.records["nodeset"]}
    unused = {name for record in conf.records["nodename"] for name in expand_hosts(record["nodename"])}
    unused -= {name for like in nodes for name in expand_hosts(like.names)}
    expiry = re.search(r"cred_expire=([0-9]{1,9})", conf.value("authinfo"))
    shared = conf.value("selecttypeparameters").lower()
    return Cluster(
        nodes,
        [_partition(record, conf, sets, unused) for record in conf.records["partitionname"]],
        requeue_seconds=1 + (int(expiry[1]) if expiry else _CREDENTIAL_SECONDS),
        counts_memory="memory" in shared or not re.search(r"cr_(cpu|core|socket)\b", shared),
    )


def node_cores(record: Record) -> int:
    stated = sorted(record.keys() & {"cpus", "procs"})[:1]
    sockets = ["sockets"] if "sockets" in record else ["boards", "socketsperboard"]
    parts = stated or [*sockets, "corespersocket", "threadspercore"]
    return math.prod(whole_number(name, record.get(name, "1")) for name in parts)


def _nodes(record: Record) -> Nodes:
    gpus: dict[str, int] = {}
    for resource in re.sub(r"\(.*?\)", "", record.get("gres", "")).split(","):
        name, *parts = resource.split(":")
        if name.lower() == "gpu":
            count = int(parts.pop()) if parts and parts[-1].isdecimal() else 1
            kind = parts[0] if parts else UNTYPED
            gpus[kind] = gpus.get(kind, 0) + count
    memory = whole_number("RealMemory", record.get("realmemory", "1"))
    memory -= whole_number("MemSpecLimit", record.get("memspeclimit", "0"))
    return Nodes(
        record["nodename"],
        node_cores(record),
        memory if memory > 1 else None,  # 1 is Slurm's default, and means that nobody said.
        gpus if gpus.keys() - {UNTYPED} else gpus.get(UNTYPED, 0),
        record.get("features", record.get("feature", "")),
        whole_number("Weight", record.get("weight", "1")),
    )


def _node_set(record: Record, nodes: list[Nodes]) -> list[str]:
    with_feature = [like.names for like in nodes if record.get("feature") in like.features]
    listed = [like.names for like in nodes] if record.get("nodes", "").upper() == "ALL" else [record.get("nodes", "")]
    return expand_hosts(",".join([*with_feature, *listed]))


def _partition(record: Record, conf: SlurmConf, sets: Mapping[str, list[str]], unused: set[str]) -> Partition:
    nodes: str | None = record.get("nodes", "")
    named = expand_hosts(record.get("nodes", ""))
    if "ALL" in map(str.upper, named):
        nodes = None
    elif sets.keys() & set(named) or unused & set(named):
        nodes = ",".join(
            sorted({node for name in named for node in sets.get(name, [name])} - unused, key=natural_order)
        )
    minutes = slurm_minutes("MaxTime", record.get("maxtime", "UNLIMITED"))
    is_any_width = record.get("maxnodes", "UNLIMITED").upper() in ("UNLIMITED", "INFINITE", "-1")
    by_partition = conf.value("preempttype").lower() == "preempt/partition_prio"
    sharing, allowed = record.get("oversubscribe", record.get("shared", "")), record.get("allowaccounts", "ALL")
    is_exclusive = "EXCLUSIVE" in sharing.upper() or record.get("exclusive", "").upper() == "NODE"
    return Partition(
        record["partitionname"],
        nodes,
        max_seconds=None if minutes is None else minutes * MINUTE,
        tier=whole_number("PriorityTier", record.get("prioritytier", record.get("priority", "1"))),
        accounts=None if allowed.upper() == "ALL" else allowed,
        denied_accounts=record.get("denyaccounts", "") if allowed.upper() == "ALL" else (),
        exclusive=is_exclusive or conf.value("selecttype").lower() == "select/linear",
        preempt=preempt_mode(record.get("preemptmode", conf.value("preemptmode")), conf) if by_partition else "off",
        default=record.get("default", "").upper() == "YES",
        max_nodes=None if is_any_width else whole_number("MaxNodes", record["maxnodes"]) or None,
    )
