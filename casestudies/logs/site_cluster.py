"""The nodes that a site file describes, in its own sections or through its slurm.conf."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, fields, replace
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import pandas as pd

from casestudies.base.clock import zone
from casestudies.cluster import Cluster, Down, Nodes, Partition, PreemptibleQos, describe_cluster
from casestudies.cluster.sacctmgr import read_sacctmgr, with_database
from casestudies.cluster.slurm_conf import conf_cluster, read_slurm_conf, slurm_minutes
from casestudies.errors import InputError, unknown
from casestudies.metadata import Metadata

SECTIONS = {"nodes": Nodes, "partitions": Partition, "down": Down, "preemptible_qos": PreemptibleQos}


def apply_cluster(jobs: pd.DataFrame, settings: Mapping[str, Any]) -> None:
    """The sections add to what the slurm.conf has. Without them its faults are notes, as a pool needs no nodes."""
    metadata, cluster = Metadata(jobs), None
    if "slurm_conf" in settings and Path(settings["slurm_conf"]).is_file():
        try:
            cluster = slurm_cluster(Path(settings["slurm_conf"]), settings.get("sacctmgr", ()))
        except InputError as error:
            if SECTIONS.keys() & settings.keys():
                raise
            metadata.add_notes(f"The nodes of {Path(settings['slurm_conf']).name} aren't used: {error}.")
    if SECTIONS.keys() & settings.keys():
        items = {
            name: [
                *getattr(cluster, name, ()),
                *(_item(name, keys, metadata.timezone) for keys in settings.get(name, ())),
            ]
            for name in SECTIONS
        }
        cluster = replace(cluster, **items) if cluster else Cluster(**items)  # type: ignore[arg-type]
    if cluster:
        describe_cluster(jobs, cluster)
        metadata.cores = metadata.cores or cluster.cores


def slurm_cluster(path: Path, sacctmgr: Iterable[str]) -> Cluster | None:
    conf = read_slurm_conf(path)
    cluster = conf_cluster(conf)
    return cluster and with_database(cluster, conf, read_sacctmgr(sacctmgr, conf.value("clustername")))


def _item(section: str, keys: dict[str, Any], timezone: str | None) -> Any:
    declared, keys = fields(SECTIONS[section]), dict(keys)
    if section == "partitions" and "max_time" in keys:
        minutes = slurm_minutes("max_time", str(keys.pop("max_time")))
        keys["max_seconds"] = minutes and 60 * minutes
    for key in keys.keys() - {field.name for field in declared}:
        raise unknown(f"setting in [[{section}]]:", key, [field.name for field in declared])
    if missing := [field.name for field in declared if field.default is MISSING and field.name not in keys]:
        raise InputError(f"each [[{section}]] in the site file needs {' and '.join(missing)}")
    for key in ("exclusive", "default", "announced"):
        if not isinstance(keys.get(key, False), bool):
            raise InputError(f"{key} in [[{section}]] must be true or false, not {keys[key]!r}")
    return SECTIONS[section](**{key: _seconds(value, timezone) for key, value in keys.items()})


def _seconds(value: Any, timezone: str | None) -> Any:
    if not isinstance(value, date):
        return value
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return int(moment.replace(tzinfo=moment.tzinfo or zone(timezone)).timestamp())
