"""The lines of a slurm.conf, or of what `scontrol show` prints, and the nodes and partitions in them."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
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
_PAIR = re.compile(r'(\w+)\s*=(?:\s+(?![A-Z]\w*\s*=))?((?:"[^"]*"|\S)*)')
_SHOWN = re.compile(r"(\w+(?:\[\d+\])?) += ?(.*)")
# The settings of a node in `scontrol show node`. All else that it prints is the state of the moment.
_SHOWN_OF_NODES = re.compile(
    "NodeName|CPUTot|Sockets|CoresPerSocket|ThreadsPerCore|CoreSpecCount|CPUSpecList|RealMemory|MemSpecLimit|"
    "(Available)?Features|Gres|Weight|State|Partitions"
)
_RENAMED = {"CPUTot": "CPUs", "AvailableFeatures": "Features"}
_SYNONYMS = {"procs": "cpus", "feature": "features", "shared": "oversubscribe"}
_UNLIMITED = ("UNLIMITED", "INFINITE", "-1")
_YES = ("yes", "true", "up", "1")
_OUT = re.compile(r"(?i)drain|fail|\bdown")  # A node that is POWERED_DOWN comes back for a job.
_MOST_INCLUDES = 10_000
_CREDENTIAL_SECONDS = 120  # A requeued job waits for its old credential to expire, and a second more.


@dataclass(frozen=True)
class SlurmConf:
    """`settings` has each one's own spelling and value. `records` have their DEFAULT lines filled in."""

    files: list[Path] = field(default_factory=list)  # The slurm.conf, and those that it includes.
    missing_files: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # Reading goes on after one, so that all `files` are known.
    settings: dict[str, tuple[str, str]] = field(default_factory=dict)
    records: dict[str, list[Record]] = field(default_factory=lambda: {kind: [] for kind in _RECORDS})
    spellings: dict[str, str] = field(default_factory=dict)  # Of the records' names.

    def value(self, key: str) -> str:
        value = self.settings.get(key, ("", ""))[1]
        return "" if value == "(null)" else value

    def options(self, key: str) -> list[str]:
        return [option for option in map(str.strip, self.value(key).lower().split(",")) if option]

    def enforces(self, *words: str) -> bool:
        """Whether AccountingStorageEnforce has one of these words, or one that implies them all."""
        return bool({*words, "safe", "all"} & set(self.options("accountingstorageenforce")))

    @property
    def is_whole(self) -> bool:
        """A whole slurm.conf names its controller. An excerpt's silence about accounting says nothing."""
        return any(key.startswith(("slurmctldhost", "controlmachine")) for key in self.settings)


def read_slurm_conf(path: Path) -> SlurmConf:
    if not path.is_file():
        return SlurmConf(faults=[f"slurm_conf names {path}, which is not a file"])
    conf, defaults = SlurmConf(), dict[str, Record]()
    for pairs in _lines(path, conf, []):
        if (kind := pairs[0][0].lower()) not in _RECORDS:
            conf.settings.update({name.lower(): (name, value) for name, value in pairs})
            continue
        keyed = {_SYNONYMS.get(name.lower(), name.lower()): (name, value) for name, value in pairs}
        conf.spellings.update({key: name for key, (name, _) in keyed.items()})
        record = defaults.get(kind, {}) | {key: value for key, (_, value) in keyed.items()}
        if pairs[0][1].upper() == "DEFAULT":
            defaults[kind] = record
        else:
            conf.records[kind].append(record)
    if not conf.records["partitionname"]:  # `scontrol show node` alone still says which has which.
        members: dict[str, list[str]] = {}
        for record in conf.records["nodename"]:
            for name in filter(None, record.get("partitions", "").split(",")):
                members.setdefault(name, []).append(record["nodename"])
        conf.spellings.update(partitionname="PartitionName", nodes="Nodes")
        conf.records["partitionname"] = [{"partitionname": key, "nodes": ",".join(own)} for key, own in members.items()]
    return conf


def _lines(path: Path, conf: SlurmConf, including: list[Path]) -> Iterator[list[tuple[str, str]]]:
    """The (name, value) pairs of each line."""
    conf.files.append(path)
    try:
        if path.resolve() in including:
            raise InputError(f"{path} includes itself")
        if len(conf.files) > _MOST_INCLUDES or len(including) > 50:
            raise InputError(f"{conf.files[0]} includes over {_MOST_INCLUDES:,} files, or files more than 50 deep")
        text = re.sub(r"\r\n?", "\n", read_text(path))
    except InputError as error:
        conf.faults.append(str(error))
        return
    if re.search(r"(?m)^\s*(Configuration data as of|SLURM_VERSION +=)|^[^#\n]*\s(CPUTot|TotalCPUs)=", text):
        yield from _shown_lines(text)
        return
    pending = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = pending + re.sub(r"(?<!\\)#.*", "", line).replace(r"\#", "#").rstrip()
        pending = line[:-1] if line.endswith("\\") else ""
        if pending or not (line := line.strip()):
            continue
        if found := re.fullmatch(r"include\s+(.+)", line, re.IGNORECASE):
            name = found[1].strip('"').replace("%c", conf.value("clustername").lower())
            if not (targets := _included_files(Path(name), [path.parent, conf.files[0].parent])):
                conf.missing_files.append(found[1])
            for target in targets if len(conf.files) <= _MOST_INCLUDES else ():
                yield from _lines(target, conf, [*including, path.resolve()])
        elif _PAIR.sub("", line).strip():
            conf.faults.append(f"{path}, line {number}: expected NAME=VALUE, not {line[:60]!r}")
        else:
            yield [(name, value.replace('"', "")) for name, value in _PAIR.findall(line)]


def _shown_lines(text: str) -> Iterator[list[tuple[str, str]]]:
    """Of `scontrol show config`, `node` and `partition`, in any order."""
    for block in re.split(r"(?m)^(?=NodeName=|PartitionName=|Configuration data as of)", text):
        if not block.startswith(("NodeName=", "PartitionName=")):
            # The sections that follow describe plugins.
            for line in re.split(r"(?m)^\s*\w[\w ]* Configuration:\s*$", block)[0].splitlines():
                if found := _SHOWN.fullmatch(line.strip().expandtabs()):
                    yield [(found[1], found[2].strip())]
            continue
        block = re.sub(r"\s(Reason|Comment|Extra)=.*", "", block)  # Free text.
        pairs = [pair for pair in re.findall(r"(?<!\S)(\w+)=(\S+)", block) if pair[1] not in ("(null)", "N/A")]
        if block.startswith("NodeName="):
            pairs = [(_RENAMED.get(name, name), value) for name, value in pairs if _SHOWN_OF_NODES.fullmatch(name)]
        if pairs:
            yield pairs


def _included_files(named: Path, folders: list[Path]) -> list[Path]:
    """A copy of the settings is seldom where Slurm keeps them, so the end of a full path is first sought in it."""
    ends = [Path(*named.parts[first:]) for first in range(1, len(named.parts))] if named.is_absolute() else []
    for target in [folder / end for end in [*ends, named] for folder in folders]:
        if found := sorted(file for file in target.parent.glob(target.name or "_") if file.is_file()):
            return found
    return []


def whole_number(name: str, value: str) -> int:
    if value.upper() in _UNLIMITED[:2]:
        return 2**32 - 1
    if not (found := re.fullmatch(r"([-+]?[0-9]{1,15})([kK]?)", value)):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(found[1]) * (1024 if found[2] else 1)


def slurm_minutes(name: str, value: str) -> int | None:
    """Slurm's forms of a time, rounded up to minutes as it does. None is no limit."""
    if value.strip().upper() in _UNLIMITED:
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
    shared = conf.value("selecttypeparameters").lower()
    counts_memory = "memory" in shared or not re.search(r"cr_(cpu|core|socket)\b", shared)
    nodes = [
        _nodes(record, counts_memory)
        for record in conf.records["nodename"]
        if "FUTURE" not in record.get("state", "").upper()
    ]
    if not nodes:
        return None
    sets = {record["nodeset"]: _node_set(record, nodes) for record in conf.records["nodeset"]}
    unused = {name for record in conf.records["nodename"] for name in expand_hosts(record["nodename"])}
    unused -= {name for like in nodes for name in expand_hosts(like.names)}
    expiry = re.search(r"cred_expire=([0-9]{1,9})", conf.value("authinfo"))
    partitions = [_partition(record, conf, sets, unused) for record in conf.records["partitionname"]]
    default = [partition for partition in partitions if partition.default][-1:]
    return Cluster(
        nodes,
        [replace(partition, default=partition in default) for partition in partitions],
        requeue_seconds=1 + (int(expiry[1]) if expiry else _CREDENTIAL_SECONDS),
        counts_memory=counts_memory,
    )


def out_of_service(conf: SlurmConf, cluster: Cluster) -> set[str]:
    """The nodes that are set down or drained, or whose partitions all are."""
    lists = [own["nodename"] for own in conf.records["nodename"] if _OUT.search(own.get("state", ""))]
    lists += [record["downnodes"] for record in conf.records["downnodes"]]
    closed = [
        own["partitionname"] for own in conf.records["partitionname"] if own.get("state", "up").lower() not in _YES
    ]
    is_open = [partition.name not in closed for partition in cluster.partitions] or [True]
    return {*expand_hosts(",".join(lists)), *cluster.names[~cluster.members[is_open].any(axis=0)]}


def node_cores(record: Record) -> int:
    """Those left for jobs. Slurm recomputes a count of CPUs that contradicts the sockets."""

    def count(name: str, default: int = 1) -> int:
        return max(whole_number(name, record[name]), 1) if name in record else default

    cpus, cores, threads = count("cpus", 0), count("corespersocket"), count("threadspercore")
    sockets = count("boards") * count("socketsperboard", 0) or count("sockets", 0)
    if not sockets:
        sockets = cpus // (cores * threads) if cpus and cpus % (cores * threads) == 0 else count("boards")
    if cpus not in (sockets, sockets * cores):
        cpus = sockets * cores * threads
    if listed := record.get("cpuspeclist"):
        return cpus - len(expand_hosts(f"[{listed}]"))
    return cpus - whole_number("CoreSpecCount", record.get("corespeccount", "0")) * max(cpus // (sockets * cores), 1)


def _nodes(record: Record, counts_memory: bool) -> Nodes:
    gpus, shards = dict[str, int](), 0
    for resource in re.sub(r"\(.*?\)", "", record.get("gres", "").lower()).split(","):
        name, *parts = resource.removeprefix("gres/").split(":")
        count = whole_number("Gres", parts.pop()) if parts and re.fullmatch("[0-9]+k?", parts[-1]) else 1
        if name == "gpu":
            kind = parts[0] if parts else UNTYPED
            gpus[kind] = gpus.get(kind, 0) + count
        elif name in ("shard", "mps"):
            shards = max(shards, count)
    memory = whole_number("RealMemory", record.get("realmemory", "1"))
    memory -= whole_number("MemSpecLimit", record.get("memspeclimit", "0")) if counts_memory else 0
    return Nodes(
        record["nodename"],
        node_cores(record),
        memory if memory > 1 else None,  # 1 is Slurm's default, and means that nobody said.
        gpus if gpus.keys() - {UNTYPED} else gpus.get(UNTYPED, 0),
        record.get("features", ""),
        whole_number("Weight", record.get("weight", "1")),
        shards,
    )


def _node_set(record: Record, nodes: list[Nodes]) -> list[str]:
    with_feature = [like.names for like in nodes if record.get("features") in like.features]
    listed = [like.names for like in nodes] if record.get("nodes", "").upper() == "ALL" else [record.get("nodes", "")]
    return expand_hosts(",".join([*with_feature, *listed]))


def _partition(record: Record, conf: SlurmConf, sets: Mapping[str, list[str]], unused: set[str]) -> Partition:
    nodes: str | None = record.get("nodes", "")
    named = expand_hosts(record.get("nodes", ""))
    if "ALL" in map(str.upper, named):
        nodes = None
    elif sets.keys() & set(named) or unused & set(named):
        members = {node for name in named for node in sets.get(name, [name])} - unused
        nodes = ",".join(sorted(members, key=natural_order))
    minutes = slurm_minutes("MaxTime", record.get("maxtime", "UNLIMITED"))
    is_any_width = record.get("maxnodes", "UNLIMITED").upper() in _UNLIMITED
    by_partition = conf.value("preempttype").lower() == "preempt/partition_prio"
    allowed = (record.get(f"allow{kind}", "").lower() for kind in ("accounts", "groups", "qos"))
    accounts, groups, qos = (None if names in ("", "all") else names for names in allowed)
    checks_accounts = conf.enforces("associations", "limits", "qos", "wckeys") or not conf.is_whole
    is_exclusive = (
        "EXCLUSIVE" in record.get("oversubscribe", "").upper() or record.get("exclusive", "").upper() == "NODE"
    )
    return Partition(
        record["partitionname"],
        nodes,
        max_seconds=None if minutes is None else minutes * MINUTE,
        tier=whole_number("PriorityTier", record.get("prioritytier", record.get("priority", "1"))),
        accounts=accounts if checks_accounts else None,
        denied_accounts=record.get("denyaccounts", "").lower() if checks_accounts and accounts is None else (),
        groups=groups,
        qos=qos,
        denied_qos=record.get("denyqos", "").lower() if qos is None else (),
        exclusive=is_exclusive or conf.value("selecttype").lower() == "select/linear",
        preempt=preempt_mode(record.get("preemptmode", conf.value("preemptmode")), conf) if by_partition else "off",
        default=record.get("default", "").lower() in _YES,
        max_nodes=None if is_any_width else whole_number("MaxNodes", record["maxnodes"]) or None,
    )
