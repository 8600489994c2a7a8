"""Read a slurm.conf, or the output of `scontrol show config`, into a policy."""

import re
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

from casestudies.base.notes import Note, words
from casestudies.cluster.sacctmgr import Database
from casestudies.cluster.site import Site, SlurmFiles
from casestudies.cluster.slurm_conf import SlurmConf, node_cores, whole_number
from casestudies.errors import InputError
from casestudies.simulators.batch.limits import Limits
from casestudies.simulators.batch.multifactor import FLAGS, RESOURCES, Multifactor
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.batch.priority import SubmitOrder
from casestudies.simulators.batch.slurm_loops import SlurmLoops
from casestudies.simulators.slurm.accounting import MEGABYTES, SlurmLimits, account_tree
from casestudies.simulators.slurm.unmodelled import is_slurm_setting, left_out, missing_includes, setting

_PRIORITY_NAMES = {field.name.lower(): field.name for field in fields(Multifactor) if field.name.startswith("Priority")}
FOLLOWED = [*_PRIORITY_NAMES, "prioritytype", "schedulertype", "schedulerparameters"]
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


def read_slurm_settings(
    path: str | Path, *, sacctmgr: Iterable[str | Path] = (), version: str | None = None, on_nodes: bool = False
) -> tuple[Policy, list[Note]]:
    """The policy that the file describes, and the settings in it that could change a start but aren't modelled.

    `sacctmgr` are files with its associations and QOS, and `version` is Slurm's, such as "22.05". Unless the policy is
    to run `on_nodes`, the file's nodes and partitions are among what isn't modelled.
    """
    named = [sacctmgr] if isinstance(sacctmgr, str | Path) else list(sacctmgr)
    return _policy(SlurmFiles.read(Path(path).expanduser(), named), version, on_nodes)


def site_slurm(site: Site, *, on_nodes: bool = False) -> tuple[Policy, list[Note]]:
    """The site's Slurm, or else Slurm's defaults, and a note on each setting that the model leaves out."""
    if site.slurm is None:
        defaults = Note("default_slurm", "No site file names a slurm_conf, so Slurm's default settings were used.")
        return Policy(SlurmLoops(), Multifactor()), [defaults] if on_nodes else []
    policy, unmodelled = _policy(site.slurm, site.slurm_version, on_nodes)
    return policy, _from_file(site.slurm, unmodelled)


def site_limits(site: Site, *, on_nodes: bool) -> tuple[Limits, list[Note]]:
    """For a scheduler other than Slurm's: the site's limits, and notes on what they and its nodes leave out."""
    if site.slurm is None or not (on_nodes or site.slurm.has_database):
        return Limits(), []
    conf, database = site.slurm.contents()
    unmodelled = missing_includes(conf)
    limits = _limits(site.slurm, unmodelled)
    replaced = [key for key in conf.settings if not key.startswith(("preempt", "select"))]
    unmodelled += left_out(conf, database, replaced, on_nodes)
    return limits, _from_file(site.slurm, unmodelled)


def _policy(files: SlurmFiles, version: str | None, on_nodes: bool) -> tuple[Policy, list[Note]]:
    conf, database = files.contents()
    if not any(map(is_slurm_setting, conf.settings)) and not any(conf.records.values()):
        raise InputError(f"{files} holds no Slurm settings; give a slurm.conf or the output of `scontrol show config`")
    unmodelled = missing_includes(conf)
    try:
        loops = _loops(conf, unmodelled)
        priority = _priority(conf, database, version, unmodelled)
        policy = Policy(loops, priority, _limits(files, unmodelled))
    except InputError as error:
        raise InputError(f"{files}: {error}") from error
    return policy, [*unmodelled, *left_out(conf, database, FOLLOWED, on_nodes)]


def _from_file(path: str, unmodelled: list[Note]) -> list[Note]:
    template = "Not modelled from {file}: {entry}"
    return [Note(entry.kind, template, file=Path(path).name, entry=entry) for entry in unmodelled]


def _loops(conf: SlurmConf, unmodelled: list[Note]) -> SlurmLoops:
    values = {}
    for option in filter(None, map(str.strip, conf.value("schedulerparameters").split(","))):
        name, _, text = option.lower().partition("=")
        if name not in _RANGES and text == "0":
            continue
        if name not in _RANGES or (name == "sched_interval" and text in ("-1", "0")):
            unmodelled.append(setting("SchedulerParameters", words(option)))
        elif (value := whole_number(name, text)) in _RANGES[name] and (name, value) != ("bf_interval", 0):
            values[name] = value
        else:
            template = "SchedulerParameters={option}: out of range, so Slurm uses {default}, as the model does"
            unmodelled.append(Note("out_of_range", template, option=words(option), default=getattr(SlurmLoops, name)))
    kind = conf.value("schedulertype")
    if kind.lower() == "sched/builtin":
        values["bf_interval"] = -1
    elif kind.lower() not in ("", "sched/backfill"):
        unmodelled.append(setting("SchedulerType", kind))
    return SlurmLoops(**values)


def _priority(
    conf: SlurmConf, database: Database, version: str | None, unmodelled: list[Note]
) -> Multifactor | SubmitOrder:
    texts = {name: text for key, name in _PRIORITY_NAMES.items() if (text := conf.value(key))}
    by_resource = _weights("PriorityWeightTRES", texts.pop("PriorityWeightTRES", ""), unmodelled)
    weights = {name: whole_number(name, text) for name, text in texts.items() if "Weight" in name}
    if not _is_multifactor(conf, version, bool(by_resource) or any(weights.values()), unmodelled):
        return SubmitOrder()
    if (favor := texts.get("PriorityFavorSmall", "no")).lower() not in _SWITCHES:
        raise InputError(f"PriorityFavorSmall must be YES or NO, not {favor!r}")
    flags = [flag.upper() for flag in conf.options("priorityflags")]
    unmodelled += [setting("PriorityFlags", words(flag)) for flag in flags if flag not in [*FLAGS, "FAIR_TREE"]]
    values: dict[str, Any] = texts | _weights_in_force(conf, database, weights, unmodelled)
    values["PriorityFavorSmall"] = _SWITCHES[favor.lower()]
    values["PriorityFlags"] = [flag for flag in flags if flag in FLAGS]
    values["PriorityWeightTRES"] = {name: weight for name, (weight, _) in by_resource.items()}
    partitions = {record["partitionname"]: record for record in conf.records["partitionname"]}
    if weights.get("PriorityWeightPartition"):
        factors = {name: row.get("priorityjobfactor", row.get("priority", "1")) for name, row in partitions.items()}
        values["partitions"] = {name: whole_number("PriorityJobFactor", text) for name, text in factors.items()}
    billing = {}
    for name, row in partitions.items():
        if own := _weights("TRESBillingWeights", row.get("tresbillingweights", ""), unmodelled):
            billing[name] = {resource: weight / per for resource, (weight, per) in own.items()}
    sizes = set(map(node_cores, conf.records["nodename"]))
    return Multifactor(
        **values,
        associations=account_tree(database),
        qos={row["name"]: whole_number("a QOS's Priority", row.get("priority", "0")) for row in database.qos},
        cores_per_node=sizes.pop() if len(sizes) == 1 else 1,
        billing=billing,
    )


def _weights_in_force(
    conf: SlurmConf, database: Database, stated: dict[str, int], unmodelled: list[Note]
) -> dict[str, int]:
    """Some weights need Slurm's database."""
    weights = dict(stated)
    for name in ("PriorityWeightAge", "PriorityWeightFairshare"):
        if weights.get(name) and not _has_slurmdbd(conf):
            template = "{name}={weight}: without slurmdbd Slurm ignores it, as the model does"
            unmodelled.append(Note("without_slurmdbd", template, name=words(name), weight=weights[name]))
            weights[name] = 0
    if weights.get("PriorityWeightFairshare") and not database.associations:
        unmodelled.append(Note("equal_shares", "the accounts' shares, which are in Slurm's database: each gets one"))
    if weights.get("PriorityWeightQOS") and not database.qos:
        unmodelled.append(Note("equal_qos", "the QoS priorities, which are in Slurm's database: all are equal"))
    return weights


def _is_multifactor(conf: SlurmConf, version: str | None, has_weights: bool, unmodelled: list[Note]) -> bool:
    if kind := conf.value("prioritytype"):
        if kind.lower() not in ("priority/basic", "priority/multifactor"):
            unmodelled.append(setting("PriorityType", kind))
        return kind.lower() != "priority/basic"
    if version := version or conf.value("slurm_version"):
        if not (found := re.search(r"([0-9]{1,2})\.([0-9]{1,2})", str(version))):
            raise InputError(f"Slurm's version must be like 22.05, not {version!r}")
        return (int(found[1]), int(found[2])) >= _MULTIFACTOR_BY_DEFAULT
    if has_weights:
        template = (
            "PriorityType's default by version: taken as priority/multifactor, but before Slurm 23.11 it is "
            "priority/basic, which ignores the weights. Give slurm_version in the site file"
        )
        unmodelled.append(Note("unknown_version", template))
    return True


def _has_slurmdbd(conf: SlurmConf) -> bool:
    if kind := conf.value("accountingstoragetype"):
        return kind.lower().endswith("slurmdbd")
    return not conf.is_whole


def _weights(name: str, text: str, unmodelled: list[Note]) -> dict[str, tuple[float, float]]:
    """In `CPU=1,Mem=0.25G`, each resource's weight, and for how many of it that is."""
    weights = {}
    for item in filter(None, map(str.strip, text.split(","))):
        if not (found := re.fullmatch(r"([^=]+)=(-?(?:[0-9]{1,15}\.?[0-9]*|\.[0-9]+))([kmgtp]?)i?b?", item.lower())):
            raise InputError(f"{name} must be like CPU=1,Mem=0.25G,GRES/gpu=8, not {text!r}")
        if found[1] in RESOURCES:
            weights[found[1]] = float(found[2]), MEGABYTES[found[3]] if found[1] == "mem" else 1
        else:
            unmodelled.append(setting(name, item))
    return weights


def _limits(files: SlurmFiles, unmodelled: list[Note]) -> Limits:
    conf, database = files.contents()
    caps = list(SlurmLimits(conf, database, files.cluster).caps())
    if not conf.enforces("limits"):
        if caps:
            template = "sacctmgr's limits: without AccountingStorageEnforce=limits, Slurm ignores them"
            unmodelled.append(Note("limits_not_enforced", template))
        return Limits()
    if missing := " and ".join(name for name in ("associations", "qos") if not getattr(database, name)):
        template = "the limits of {missing}, which are in Slurm's database: give sacctmgr in the site file"
        unmodelled.append(Note("unknown_limits", template, missing=words(missing)))
    return Limits(caps=caps)
