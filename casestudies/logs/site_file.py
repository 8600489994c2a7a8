"""A site file: what an operator knows about their machine that its log doesn't say. See docs/commands.md."""

import reprlib
from collections.abc import Mapping
from datetime import date
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from msgspec import Meta, ValidationError, convert

from casestudies.base.clock import MINUTE, unix_seconds, zone
from casestudies.base.files import read_toml
from casestudies.cluster.slurm_conf import slurm_minutes
from casestudies.errors import InputError, unknown
from casestudies.jobs.schema import MAX_SECONDS, QUEUE_CLASSES
from casestudies.logs.columns import checked_mapping
from casestudies.logs.site_cluster import SECTIONS, apply_cluster
from casestudies.logs.text import quoted
from casestudies.metadata import Metadata

_SIDES = QUEUE_CLASSES[:2]  # Public queues run on the buy-in side.
_Cores = Annotated[int, Meta(ge=0, le=MAX_SECONDS)]
_COUNT = Annotated[int, Meta(ge=1, le=MAX_SECONDS)], "be a whole number of at least 1"
_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_OF_POWER = ["off_watts", "price_per_kwh", "kg_co2_per_kwh", "off_after_minutes", "boot_minutes"]
_ZONE = str, "be a time zone in quotes, such as Europe/Paris"
# Each setting's type, and that in words. A section has the same for each of its keys.
_SETTINGS: dict[str, Any] = {
    "cores": _COUNT,
    "timezone": _ZONE,
    "node_slots": _COUNT,
    "max_job_cores": _COUNT,
    "max_time": (_COUNT[0] | str, 'be minutes, or a time such as "1-00:00:00"'),
    "more_work": (Annotated[float, Meta(gt=-1, le=2)], "be a share of at most 2, such as 0.1"),
    "power": {
        "idle_watts": (_Amount | dict[str, _Amount], 'be a number, or one for each list of nodes: { "c[1-4]" = 200 }'),
        **dict.fromkeys(_OF_POWER, (_Amount, "be a number of at least 0")),
    },
    "queues": dict.fromkeys(QUEUE_CLASSES, (list[str | int] | str | int, "list queue names or numbers")),
    "capacity": dict.fromkeys(
        _SIDES,
        (
            _Cores | Annotated[list[tuple[date, _Cores]], Meta(min_length=1)],
            "be a number of cores, or pairs such as [[2015-01-01, 2570]]",
        ),
    ),
    "columns": (dict, "be a section"),
    "date_format": (Annotated[str, Meta(pattern="%")], "be a pattern such as %d/%m/%Y %H:%M:%S"),
    "log_timezone": _ZONE,
    "cluster": (str, "be text in quotes"),
    "slurm_conf": (str, "be a file's name in quotes"),
    "sacctmgr": (list[str] | str, "list files' names in quotes"),
    "slurm_version": (Annotated[str, Meta(pattern=r"[0-9]\.[0-9]")], 'be in quotes, such as "22.05"'),
    **{name: (list[dict[str, Any]], f"be sections, each headed [[{name}]]") for name in [*SECTIONS, "caps"]},
}
_KEY_KINDS = {"queues": "class in [queues]:", "capacity": "side in [capacity]:", "power": "setting in [power]:"}


def read_site(path: Path) -> dict[str, Any]:
    """The file's settings, checked."""
    settings = read_toml(path)
    try:
        settings = check_settings(settings)
        settings["columns"] = checked_mapping(settings.get("columns", {}))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if "slurm_conf" in settings:
        settings["slurm_conf"] = _beside(path, settings["slurm_conf"])
    if names := settings.get("sacctmgr"):
        if "slurm_conf" not in settings:
            raise InputError(f"{path}: sacctmgr needs slurm_conf too, which says how Slurm uses its database")
        settings["sacctmgr"] = [_beside(path, name) for name in ([names] if isinstance(names, str) else names)]
    return settings


def _beside(path: Path, name: str) -> str:
    return str((path.parent / Path(name).expanduser()).absolute())


def check_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    checked = _checked("", settings, _SETTINGS)
    for name in {"timezone", "log_timezone"} & set(checked):
        zone(checked[name])
    return checked


def _checked(name: str, value: Any, declared: Any) -> Any:
    if not isinstance(declared, dict):
        try:
            return convert(value, declared[0])
        except ValidationError as error:
            raise InputError(f"{name} must {declared[1]}, not {reprlib.repr(value)}") from error
    if not isinstance(value, Mapping):
        raise InputError(f"expected a section [{name}] with {', '.join(declared)}, not {reprlib.repr(value)}")
    for key in value.keys() - declared.keys():
        raise unknown(_KEY_KINDS.get(name, "setting"), key, declared)
    return {key: _checked(f"{name}.{key}".lstrip("."), item, declared[key]) for key, item in value.items()}


def apply_site(jobs: pd.DataFrame, settings: Mapping[str, Any]) -> None:
    """Add the column `queue_class`, and what the file says of the nodes. The table's time zone must be settled."""
    metadata = Metadata(jobs)
    for name in {"node_slots", "slurm_conf", "sacctmgr", "slurm_version", "caps", "power"} & set(settings):
        setattr(metadata, name, settings[name])
    if minutes := slurm_minutes("max_time", str(settings.get("max_time", "UNLIMITED"))):
        metadata.job_limits = {**metadata.job_limits, "max_request_seconds": minutes * MINUTE}
    if "max_job_cores" in settings:
        metadata.job_limits = {**metadata.job_limits, "max_job_cores": settings["max_job_cores"]}
    if "capacity" in settings:
        metadata.capacity = {side: _growth(given, metadata.timezone) for side, given in settings["capacity"].items()}
        if metadata.cores is None and len(metadata.capacity) == len(_SIDES):
            metadata.cores = sum(growth[-1][1] for growth in metadata.capacity.values()) or None
    apply_cluster(jobs, settings)
    if "queues" in settings:
        lists = {name: given if isinstance(given, list) else [given] for name, given in settings["queues"].items()}
        _classify(jobs, {name: list(map(str, queues)) for name, queues in lists.items()})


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
    more = ", ..." if len(left) > 8 else ""
    if left.sum() == len(jobs):
        raise InputError(
            f"[queues] in the site file matches none of the log's queues: {', '.join(left.index[:8])}{more}"
        )
    if len(left):
        names = ", ".join(name if name == "(unknown)" else quoted(name) for name in left.index[:8]) + more
        Metadata(jobs).add_notes(f"{left.sum():,} jobs are in queues that the site file gives no class: {names}.")
