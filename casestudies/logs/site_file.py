"""A site file: what an operator knows about their machine that its log doesn't say. See docs/commands.md."""

import re
from collections.abc import Mapping
from dataclasses import MISSING, fields, replace
from datetime import date, datetime, time
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from msgspec import NODEFAULT, UNSET, Meta, Struct, UnsetType, defstruct

from casestudies.base.clock import MINUTE, unix_seconds, zone
from casestudies.base.files import checked, read_text, read_toml
from casestudies.base.notes import Note, is_kind
from casestudies.cluster import SECTIONS, Cluster, Down, Nodes, Partition, PreemptibleQos, describe_cluster
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.site import SlurmFiles
from casestudies.cluster.slurm_conf import out_of_service, slurm_minutes
from casestudies.errors import InputError, some, unknown
from casestudies.exports import keep_running, still_running
from casestudies.jobs.schema import MAX_SECONDS, QUEUE_CLASSES
from casestudies.jobs.table import labels
from casestudies.logs.columns import checked_mapping
from casestudies.logs.text import listed
from casestudies.metadata import Metadata

_Count = Annotated[int, Meta(ge=1, le=MAX_SECONDS)]
_Cores = Annotated[int, Meta(ge=0, le=MAX_SECONDS)]
_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_Names = list[str | int] | str | int
_Growth = _Cores | Annotated[list[tuple[date, _Cores]], Meta(min_length=1)]
_OF_SLURM = r"(?im)^\s*(include\s|(node|partition|cluster)name\s*=|(slurmctld|select|priority|scheduler)[a-z]+\s*=)"


def _keys_of(kind: type, **written: Any) -> Any:
    """A section has the fields of its dataclass. A file may write some of those in other ways, or more."""
    types = {field.name: field.type for field in fields(kind)} | written
    needed = [field.name for field in fields(kind) if field.default is MISSING]
    keys = [(name, types[name], NODEFAULT if name in needed else UNSET) for name in types]
    return defstruct(kind.__name__, keys, forbid_unknown_fields=True, kw_only=True)


_NodesKeys: Any = _keys_of(Nodes, features=list[str | int] | str)
_PartitionKeys: Any = _keys_of(
    Partition, name=str | int, max_time=int | str, accounts=list[str | int] | str, denied_accounts=list[str | int] | str
)
_DownKeys: Any = _keys_of(Down, start=Any, end=Any)  # Dates, times or seconds.
_PreemptibleKeys: Any = _keys_of(PreemptibleQos, by=list[str | int] | str)


class _Cap(Struct, forbid_unknown_fields=True):
    jobs: _Count | UnsetType = UNSET
    cores: _Count | UnsetType = UNSET
    gpus: _Count | UnsetType = UNSET
    memory_mb: _Count | UnsetType = UNSET
    nodes: _Count | UnsetType = UNSET
    per: str | UnsetType = UNSET
    user: _Names | UnsetType = UNSET
    account: _Names | UnsetType = UNSET
    qos: _Names | UnsetType = UNSET
    partition: _Names | UnsetType = UNSET
    gpu_type: _Names | UnsetType = UNSET


class _Power(Struct, forbid_unknown_fields=True):
    idle_watts: _Amount | dict[str, _Amount] | UnsetType = UNSET
    off_watts: _Amount | UnsetType = UNSET
    price_per_kwh: _Amount | UnsetType = UNSET
    kg_co2_per_kwh: _Amount | UnsetType = UNSET
    off_after_minutes: _Amount | UnsetType = UNSET
    boot_minutes: _Amount | UnsetType = UNSET


class _Capacity(Struct, forbid_unknown_fields=True, rename="kebab"):
    """Public queues run on the buy-in side."""

    shared: _Growth | UnsetType = UNSET
    buy_in: _Growth | UnsetType = UNSET


class _SiteFile(Struct, forbid_unknown_fields=True):
    cores: _Count | UnsetType = UNSET
    timezone: str | UnsetType = UNSET
    log_timezone: str | UnsetType = UNSET
    date_format: Annotated[str, Meta(pattern="%")] | UnsetType = UNSET
    cluster: str | UnsetType = UNSET
    columns: dict[str, Any] | UnsetType = UNSET
    memory_unit: Literal["KB", "MB", "GB", "TB"] | UnsetType = UNSET
    memory_per: Literal["slot", "node", "job"] | UnsetType = UNSET
    gpus_per: Literal["slot", "node", "job"] | UnsetType = UNSET
    node_slots: _Count | UnsetType = UNSET
    max_job_cores: _Count | UnsetType = UNSET
    max_time: _Count | str | UnsetType = UNSET
    more_work: Annotated[float, Meta(gt=-1, le=2)] | UnsetType = UNSET
    slurm_conf: str | UnsetType = UNSET
    sacctmgr: list[str] | str | UnsetType = UNSET
    slurm_version: Annotated[str, Meta(pattern=r"[0-9]\.[0-9]")] | UnsetType = UNSET
    power: _Power | UnsetType = UNSET
    queues: dict[str, _Names] | UnsetType = UNSET  # Their order counts.
    capacity: _Capacity | UnsetType = UNSET
    nodes: list[_NodesKeys] | UnsetType = UNSET
    partitions: list[_PartitionKeys] | UnsetType = UNSET
    down: list[_DownKeys] | UnsetType = UNSET
    preemptible_qos: list[_PreemptibleKeys] | UnsetType = UNSET
    caps: list[_Cap] | UnsetType = UNSET


def read_site(path: Path, current: SlurmFiles | None = None) -> dict[str, Any]:
    """The file's settings, checked. Slurm's files are read here, and never again.

    The file may itself be a slurm.conf. If it replaces a `current` one, the rest of that site stays.
    """
    if path.suffix != ".toml" and path.is_file() and re.search(_OF_SLURM, read_text(path).replace("\r", "\n")):
        rest = dict(current.settings) if current else {}
        database = current.contents()[1] if current else None
        return rest | {"slurm_conf": SlurmFiles.read(path.absolute(), rest.get("sacctmgr", ()), database)}
    settings = check_settings(read_toml(path), path)
    try:
        settings["columns"] = checked_mapping(settings.get("columns", {}))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if names := settings.get("sacctmgr"):
        if "slurm_conf" not in settings:
            raise InputError(f"{path}: sacctmgr needs slurm_conf too, which says how Slurm uses its database")
        settings["sacctmgr"] = [str(_beside(path, name)) for name in _as_list(names)]
    if "slurm_conf" in settings:
        settings["slurm_conf"] = SlurmFiles.read(_beside(path, settings["slurm_conf"]), settings.get("sacctmgr", ()))
        settings["slurm_conf"].settings = {key: value for key, value in settings.items() if key != "slurm_conf"}
    return settings


def check_settings(settings: Mapping[str, Any], place: object = "read_log") -> dict[str, Any]:
    settings = checked(settings, _SiteFile, place)
    for name in {"timezone", "log_timezone"} & set(settings):
        zone(settings[name])
    for name in settings.get("queues", {}).keys() - set(QUEUE_CLASSES):
        raise unknown("class in [queues]:", name, QUEUE_CLASSES)
    return settings


def apply_site(jobs: pd.DataFrame, settings: Mapping[str, Any]) -> None:
    """Add the column `queue_class`, and what the file says of the nodes. The table's time zone must be settled."""
    metadata = Metadata(jobs)
    for name in sorted({"node_slots", "slurm_conf", "sacctmgr", "slurm_version", "caps", "power"} & set(settings)):
        setattr(metadata, name, settings[name])
    if minutes := slurm_minutes("max_time", str(settings.get("max_time", "UNLIMITED"))):
        metadata.job_limits = {**metadata.job_limits, "max_request_seconds": minutes * MINUTE}
    if "max_job_cores" in settings:
        metadata.job_limits = {**metadata.job_limits, "max_job_cores": settings["max_job_cores"]}
    if "capacity" in settings:
        metadata.capacity = {side: _growth(given, metadata.timezone) for side, given in settings["capacity"].items()}
        if metadata.cores is None and len(metadata.capacity) == 2:
            metadata.cores = sum(growth[-1][1] for growth in metadata.capacity.values()) or None
    if cluster := _cluster(settings, metadata):
        cluster = _in_service(cluster, jobs, settings.get("slurm_conf", SlurmFiles()))
        describe_cluster(jobs, cluster)
        metadata.cores = metadata.cores or cluster.cores
    if "sacctmgr" in settings and not settings["slurm_conf"].fault:
        settings["slurm_conf"].contents()[1].spell_as("user", labels(jobs, "user").categories)
    if "slurm_conf" in settings and any(is_kind(note, "numbered_resources") for note in metadata.notes):
        _check_numbered_gpus(jobs, settings["slurm_conf"])
    if "queues" in settings:
        _classify(jobs, {name: list(map(str, _as_list(queues))) for name, queues in settings["queues"].items()})


def _cluster(settings: Mapping[str, Any], metadata: Metadata) -> Cluster | None:
    """The sections add to what the slurm.conf has. Without them its fault is a note, as a pool needs no nodes."""
    slurm: SlurmFiles = settings.get("slurm_conf", SlurmFiles())
    if not SECTIONS.keys() & settings.keys():
        if slurm.fault:
            template = "The nodes of {file} aren't used: {fault}."
            metadata.add_notes(Note("faulty_slurm_files", template, file=Path(slurm).name, fault=slurm.fault))
        return slurm.cluster
    if slurm.fault and Path(slurm).exists():
        raise InputError(slurm.fault)
    items: dict[str, Any] = {}
    for name, kind in SECTIONS.items():
        own = [kind(**_in_seconds(keys, metadata.timezone)) for keys in settings.get(name, ())]
        items[name] = [*getattr(slurm.cluster, name, ()), *own]
    return replace(slurm.cluster, **items) if slurm.cluster else Cluster(**items)


def _in_service(cluster: Cluster, jobs: pd.DataFrame, slurm: SlurmFiles) -> Cluster:
    """A node that is set down is no capacity, unless the log has a job on it."""
    down = out_of_service(slurm.conf, cluster).intersection(cluster.names[cluster.members.any(axis=0)])
    if not down or (lists := labels(jobs, "node_list").categories).empty:
        return cluster
    down -= {name for text in lists for name in expand_hosts(text)}
    is_up = ~cluster.names.isin(down)
    if is_up.all() or not cluster.partitions or not cluster.members[:, is_up].any():
        return cluster
    template = "These nodes are set down and ran no job, so they don't count: {names}."
    Metadata(jobs).add_notes(Note("out_of_service", template, names=some(cluster.names[~is_up])))
    lists = [",".join(cluster.names[members & is_up]) for members in cluster.members]
    partitions = [replace(own, nodes=up) for own, up in zip(cluster.partitions, lists, strict=True)]
    return replace(cluster, partitions=partitions)


def _check_numbered_gpus(jobs: pd.DataFrame, slurm: SlurmFiles) -> None:
    """A reader takes a site's first own resource for its GPUs. The slurm.conf may show that it is something else."""
    own = [name for name in slurm.conf.options("accountingstoragetres") if re.match("gres/|license/|bb/|ic/", name)]
    if own and not own[0].startswith("gres/gpu"):
        running, metadata = still_running(jobs), Metadata(jobs)
        for table in [jobs] if running is None else [jobs, running]:
            table.drop(columns="gpus", errors="ignore", inplace=True)
        if running is not None:
            keep_running(jobs, running)
        template = "The log has numbers for its resources, and the first is {name}, so its GPUs are unknown."
        metadata.notes = [note for note in metadata.notes if not is_kind(note, "numbered_resources")]
        metadata.add_notes(Note("numbered_others", template, name=own[0]))


def _in_seconds(keys: Mapping[str, Any], timezone: str | None) -> dict[str, Any]:
    converted = dict(keys)
    if "max_time" in keys:
        minutes = slurm_minutes("max_time", str(converted.pop("max_time")))
        converted["max_seconds"] = minutes and minutes * MINUTE
    for name, value in keys.items():
        if isinstance(value, date):
            moment = value if isinstance(value, datetime) else datetime.combine(value, time())
            converted[name] = int(moment.replace(tzinfo=moment.tzinfo or zone(timezone)).timestamp())
    return converted


def _beside(path: Path, name: str) -> Path:
    return (path.parent / Path(name).expanduser()).absolute()


def _as_list(given: Any) -> list[Any]:
    return given if isinstance(given, list) else [given]


def _growth(given: int | list[tuple[date, int]], timezone: str | None) -> list[list[int]]:
    if isinstance(given, int):
        return [[0, given]]
    return [[unix_seconds(day, timezone), cores] for day, cores in sorted(given)]


def _classify(jobs: pd.DataFrame, patterns: Mapping[str, list[str]]) -> None:
    def class_of(queue: str) -> int:
        matching = (name for name in patterns if any(p == queue or fnmatchcase(queue, p) for p in patterns[name]))
        return next(map(QUEUE_CLASSES.index, matching), -1)

    queues = jobs.queue.cat
    codes = np.array([*map(class_of, queues.categories), -1], np.int8)[queues.codes]
    jobs["queue_class"] = pd.Categorical.from_codes(codes, QUEUE_CLASSES)
    left = jobs.queue[codes < 0].astype("str").fillna("(unknown)").value_counts()
    names = listed(left.index.tolist())
    if left.sum() == len(jobs):
        raise InputError(f"[queues] in the site file matches none of the log's queues: {names}")
    if len(left):
        template = "{count:,} jobs are in queues that the site file gives no class: {names}."
        Metadata(jobs).add_notes(Note("queues_without_class", template, count=int(left.sum()), names=names))
