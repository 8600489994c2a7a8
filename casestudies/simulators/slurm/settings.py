"""Read a slurm.conf, or the output of `scontrol show config`, into a policy."""

import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from casestudies.cluster.sacctmgr import Database, read_sacctmgr
from casestudies.cluster.slurm_conf import SlurmConf, node_cores, read_slurm_conf, whole_number
from casestudies.errors import InputError
from casestudies.metadata import Metadata
from casestudies.simulators.batch.backfilling import SlurmLoops
from casestudies.simulators.batch.limits import Limits
from casestudies.simulators.batch.multifactor import FLAGS, RESOURCES, Multifactor
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.batch.priority import SubmitOrder
from casestudies.simulators.slurm.accounting import account_tree, running_caps
from casestudies.simulators.slurm.unmodelled import is_slurm_setting, left_out, left_out_of

_Default = TypeVar("_Default")
_PRIORITY_NAMES = {field.name.lower(): field.name for field in fields(Multifactor) if field.name.startswith("Priority")}
_FOLLOWED = [*_PRIORITY_NAMES, "prioritytype", "schedulertype", "schedulerparameters", "accountingstorageenforce"]
_SWITCHES = dict.fromkeys(["yes", "true", "up", "1"], True) | dict.fromkeys(["no", "false", "down", "0"], False)
# Outside these, Slurm logs an error and uses its default.
_RANGES = {
    "bf_interval": range(-1, 10_801),
    "bf_window": range(1, 43_201),
    "bf_resolution": range(1, 3601),
    "bf_max_job_test": range(1, 1_000_001),
    "bf_max_job_user": range(1_000_001),
    "bf_max_job_array_resv": range(1001),
    "default_queue_depth": range(2**31),
    "sched_interval": range(-1, 2**31),
}
_MULTIFACTOR_BY_DEFAULT = (23, 11)
_MEGABYTES = {"": 1, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}


def read_slurm_settings(
    path: str | Path, *, sacctmgr: Iterable[str | Path] = (), version: str | None = None, on_nodes: bool = False
) -> tuple[Policy, list[str]]:
    """The policy that the file describes, and the settings in it that could change a start but aren't modelled.

    `sacctmgr` are files with its associations and QOS, and `version` is Slurm's, such as "22.05". Unless the policy is
    to run `on_nodes`, the file's nodes and partitions are among what isn't modelled.
    """
    conf = read_slurm_conf(Path(path).expanduser())
    if not any(map(is_slurm_setting, conf.settings)) and not conf.records["nodename"]:
        raise InputError(f"{path} holds no Slurm settings; give a slurm.conf or the output of `scontrol show config`")
    database = read_sacctmgr([sacctmgr] if isinstance(sacctmgr, str | Path) else sacctmgr, conf.value("clustername"))
    try:
        policy = Policy(_loops(conf), _priority(conf, database, version), _limits(conf, database))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return policy, [*conf.unmodelled, *left_out(conf, _FOLLOWED, on_nodes), *left_out_of(conf, database)]


def site_slurm(
    jobs: pd.DataFrame, otherwise: _Default, *, on_nodes: bool = False
) -> tuple[Policy | _Default, list[str]]:
    """The policy of the `slurm_conf` that the log's site file names, and a note on each setting that it leaves out."""
    site = Metadata(jobs)
    if site.slurm_conf is None:
        return otherwise, []
    path = _conf_path(site.slurm_conf)
    policy, unmodelled = read_slurm_settings(
        path, sacctmgr=site.sacctmgr, version=site.slurm_version, on_nodes=on_nodes
    )
    return policy, _notes(path, unmodelled)


def site_limits(jobs: pd.DataFrame, *, on_nodes: bool) -> tuple[Limits, list[str]]:
    """For a scheduler other than Slurm's: the site's limits, and notes on what they and its nodes leave out."""
    site = Metadata(jobs)
    if site.slurm_conf is None or not (on_nodes or site.sacctmgr):
        return Limits(), []
    conf = read_slurm_conf(_conf_path(site.slurm_conf))
    database = read_sacctmgr(site.sacctmgr, conf.value("clustername"))
    limits = _limits(conf, database)
    replaced = [key for key in conf.settings if not key.startswith(("preempt", "select"))]
    unmodelled = [*conf.unmodelled, *left_out(conf, replaced, on_nodes), *left_out_of(conf, database)]
    return limits, _notes(conf.path, unmodelled)


def _conf_path(name: str) -> Path:
    if not Path(name).is_file():
        raise InputError(f"the site file's slurm_conf names {name}, which is not a file")
    return Path(name)


def _notes(path: Path, unmodelled: list[str]) -> list[str]:
    return [f"Not modelled from {path.name}: {entry}" for entry in unmodelled]


def _loops(conf: SlurmConf) -> SlurmLoops:
    values = {}
    for option in filter(None, map(str.strip, conf.value("schedulerparameters").split(","))):
        name, _, text = option.lower().partition("=")
        if name not in _RANGES or (name == "sched_interval" and text in ("-1", "0")):
            conf.unmodelled += [f"SchedulerParameters={option}"] * (text != "0" or name in _RANGES)
        elif (value := whole_number(name, text)) in _RANGES[name] and (name, value) != ("bf_interval", 0):
            values[name] = value
        else:
            default = getattr(SlurmLoops, name)
            conf.unmodelled.append(
                f"SchedulerParameters={option}: out of range, so Slurm uses {default}, as the model does"
            )
    kind = conf.value("schedulertype")
    if kind.lower() == "sched/builtin":
        values["bf_interval"] = -1
    elif kind.lower() not in ("", "sched/backfill"):
        conf.unmodelled.append(f"SchedulerType={kind}")
    return SlurmLoops(**values)


def _priority(conf: SlurmConf, database: Database, version: str | None) -> Multifactor | SubmitOrder:
    texts = {name: text for key, name in _PRIORITY_NAMES.items() if (text := conf.value(key))}
    by_resource = _weights("PriorityWeightTRES", texts.pop("PriorityWeightTRES", ""), conf)
    values: dict[str, Any] = {
        name: whole_number(name, text) if "Weight" in name else text for name, text in texts.items()
    }
    has_weights = bool(by_resource) or any(values[name] for name in values if "Weight" in name)
    if not _is_multifactor(conf, version, has_weights):
        return SubmitOrder()
    if (favor := texts.get("PriorityFavorSmall", "no")).lower() not in _SWITCHES:
        raise InputError(f"PriorityFavorSmall must be YES or NO, not {favor!r}")
    flags = [flag.upper() for flag in conf.options("priorityflags")]
    conf.unmodelled += [f"PriorityFlags={flag}" for flag in flags if flag not in [*FLAGS, "FAIR_TREE"]]
    values |= {"PriorityFavorSmall": _SWITCHES[favor.lower()], "PriorityFlags": [f for f in flags if f in FLAGS]}
    for name in ("PriorityWeightAge", "PriorityWeightFairshare"):
        if values.get(name) and not _has_slurmdbd(conf):
            conf.unmodelled.append(f"{name}={values.pop(name)}: without slurmdbd Slurm ignores it, as the model does")
    if values.get("PriorityWeightFairshare") and not database.associations:
        conf.unmodelled.append("the accounts' shares, which are in Slurm's database: each gets one")
    if values.get("PriorityWeightQOS") and not database.qos:
        conf.unmodelled.append("the QoS priorities, which are in Slurm's database: all are equal")
    partitions = {record["partitionname"]: record for record in conf.records["partitionname"]}
    if values.get("PriorityWeightPartition"):
        factors = {name: row.get("priorityjobfactor", row.get("priority", "1")) for name, row in partitions.items()}
        values["partitions"] = {name: whole_number("PriorityJobFactor", text) for name, text in factors.items()}
    billing = {
        name: _weights("TRESBillingWeights", row.get("tresbillingweights", ""), conf)
        for name, row in partitions.items()
    }
    sizes = set(map(node_cores, conf.records["nodename"]))
    return Multifactor(
        **values,
        associations=account_tree(database),
        qos={row["name"]: whole_number("a QOS's Priority", row.get("priority", "0")) for row in database.qos},
        cores_per_node=sizes.pop() if len(sizes) == 1 else 1,
        PriorityWeightTRES={name: weight for name, (weight, _) in by_resource.items()},
        billing={
            name: {key: weight / per for key, (weight, per) in own.items()} for name, own in billing.items() if own
        },
    )


def _is_multifactor(conf: SlurmConf, version: str | None, has_weights: bool) -> bool:
    if kind := conf.value("prioritytype"):
        conf.unmodelled += [f"PriorityType={kind}"] * (kind.lower() not in ("priority/basic", "priority/multifactor"))
        return kind.lower() != "priority/basic"
    if version := version or conf.value("slurm_version"):
        if not (found := re.search(r"([0-9]{1,2})\.([0-9]{1,2})", str(version))):
            raise InputError(f"Slurm's version must be like 22.05, not {version!r}")
        return (int(found[1]), int(found[2])) >= _MULTIFACTOR_BY_DEFAULT
    if has_weights:
        conf.unmodelled.append(
            "PriorityType's default by version: taken as priority/multifactor, but before Slurm 23.11 it is "
            "priority/basic, which ignores the weights. Give slurm_version in the site file"
        )
    return True


def _has_slurmdbd(conf: SlurmConf) -> bool:
    """A whole slurm.conf names its controller. An excerpt's silence about accounting says nothing."""
    if kind := conf.value("accountingstoragetype"):
        return kind.lower().endswith("slurmdbd")
    return not any(key.startswith(("slurmctldhost", "controlmachine")) for key in conf.settings)


def _weights(name: str, text: str, conf: SlurmConf) -> dict[str, tuple[float, float]]:
    """In `CPU=1,Mem=0.25G`, each resource's weight, and for how many of it that is."""
    weights = {}
    for item in filter(None, map(str.strip, text.split(","))):
        if not (found := re.fullmatch(r"([^=]+)=([0-9]{1,15}\.?[0-9]*|\.[0-9]+)([kmgtp]?)", item.lower())):
            raise InputError(f"{name} must be like CPU=1,Mem=0.25G,GRES/gpu=8, not {text!r}")
        if found[1] in RESOURCES:
            weights[found[1]] = float(found[2]), _MEGABYTES[found[3]] if found[1] == "mem" else 1
        else:
            conf.unmodelled.append(f"{name}={item}")
    return weights


def _limits(conf: SlurmConf, database: Database) -> Limits:
    caps = running_caps(conf, database)
    if not {"limits", "safe", "all"} & set(conf.options("accountingstorageenforce")):
        if caps:
            conf.unmodelled.append("sacctmgr's limits: without AccountingStorageEnforce=limits, Slurm ignores them")
        return Limits()
    if not (database.associations and database.qos):
        missing = " and ".join(name for name in ("associations", "qos") if not getattr(database, name))
        conf.unmodelled.append(
            f"the limits of {missing}, which are in Slurm's database: give sacctmgr in the site file"
        )
    return Limits(caps=caps)
