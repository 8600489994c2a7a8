"""From the rows of Slurm's database to the account tree, to caps on what may run, and to each job's own limits."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE
from casestudies.cluster import Cluster
from casestudies.cluster.sacctmgr import Database
from casestudies.cluster.slurm_conf import Record, SlurmConf, slurm_minutes, whole_number
from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.fair_tree import ROOT, Account, User
from casestudies.simulators.batch.limits import Cap, owners_of
from casestudies.simulators.compiling import NEVER
from casestudies.simulators.replay_rules import distinct_rows

MEGABYTES = {"": 1, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
TRES = r"(cpu|mem|node|gres/gpu)(?::([^,=]+))?=([^,]*)"
_AMOUNTS = {"cpu": "cores", "mem": "memory_mb", "node": "nodes", "gres/gpu": "gpus"}
# By what shares a limit, its columns for jobs and for resources.
_COLUMNS = {
    "all": ("grpjobs", "grptres"),
    "user": ("maxjobspu", "maxtrespu"),
    "account": ("maxjobspa", "maxtrespa"),
    "association": ("maxjobs", ""),
    "job": ("", "maxtres"),
}
# With these flags, a QOS's limit replaces the partition's.
_OVERRIDES = {"seconds": "partitiontimelimit", "nodes": "partitionmaxnodes"}

_Limit = tuple[str, str, str]  # What shares it, its amount by Cap's name, and any type of GPU.
_MAX_JOBS = ("association", "jobs", "")


def account_tree(database: Database) -> list[Account | User]:
    """A user's associations with single partitions count as one. Without ParentName, accounts are under the root."""
    entries: dict[tuple[str, str], Account | User] = {}
    for row in database.associations:
        text = row.get("share", "1")
        shares: Any = "parent" if text.lower() == "parent" else whole_number("Share", text)
        if "user" in row:
            entries.setdefault((row["account"], row["user"]), User(row["user"], row["account"], shares))
        elif row["account"] != ROOT:
            entries[row["account"], ""] = Account(row["account"], row.get("parentname", ROOT), shares)
    for entry in list(entries.values()):
        if entry.parent != ROOT:
            entries.setdefault((entry.parent, ""), Account(entry.parent))
    return list(entries.values())


class SlurmLimits:
    """Of each kind of limit, the first that is set applies: the partition's QOS, the job's QOS, the association."""

    def __init__(self, conf: SlurmConf, database: Database, cluster: Cluster | None) -> None:
        self._database = database
        self._qos_of = {row["partitionname"]: row.get("qos", "").lower() for row in conf.records["partitionname"]}
        self._flags = {row["name"]: row.get("flags", "").split(",") for row in database.qos}
        self._of_qos = {row["name"]: _limits(row, self._whole(row["name"], cluster)) for row in database.qos}
        self._of_association = {
            (row["account"], row.get("user"), row.get("partition")): _limits(row, {}) for row in database.associations
        }
        self._parents = {row["account"]: row.get("parentname") for row in database.associations if "user" not in row}
        for (account, user, _), limits in self._of_association.items():
            for above in self._above(account) if user else ():
                if _MAX_JOBS in above:
                    limits.setdefault(_MAX_JOBS, above[_MAX_JOBS])

    def _above(self, account: str) -> list[dict[_Limit, int]]:
        """The limits of the account, and of each one above it."""
        names: list[str | None] = [account]
        while (parent := self._parents.get(names[-1] or "")) not in names:
            names.append(parent)
        return [self._of_association.get((name or ROOT, None, None), {}) for name in names]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SlurmLimits) and vars(self) == vars(other)

    def _whole(self, qos: str, cluster: Cluster | None) -> dict[str, Any]:
        """That of which a relative QOS's amounts are percentages."""
        if "relative" not in self._flags[qos]:
            return {}
        if cluster is None:
            raise InputError(f"the QOS {qos} has Flags=Relative, which needs the nodes")
        return cluster.capacity(next((own.nodes for own in cluster.partitions if self._qos_of[own.name] == qos), None))

    def caps(self) -> Iterator[Cap]:
        """A limit of 0 is left out: the jobs of a log did run."""
        whose: dict[str, Any]
        for (account, user, partition), limits in self._of_association.items():
            below = [account] if user else None if account == ROOT else self._database.accounts_under([account])
            # In a partition where a user has another association, only that one counts.
            rest = [name for name in self._qos_of if (account, user, name) not in self._of_association]
            where = partition or (rest if len(rest) < len(self._qos_of) else None)
            for (sharing, amount, gpu), most in limits.items():
                if not user and sharing != "all":  # Such a limit of an account holds for each of its users.
                    continue
                rivals = ["user", "account"] if sharing == "association" else [sharing]
                first = [name for name, own in self._of_qos.items() if any((s, amount, gpu) in own for s in rivals)]
                whose = {"user": user, "account": below, "partition": where, "unless_qos": first}
                yield from _caps(sharing, amount, gpu, most, whose | {"unless_partition": self._partitions_of(first)})
        for name, limits in self._of_qos.items():
            for limit, most in limits.items():
                others = [other for other, own in self._of_qos.items() if limit in own and other != name]
                over = [qos for qos in [name, *others] if "overpartqos" in self._flags[qos]]
                whose = {"qos": name, "unless_partition": [] if name in over else self._partitions_of(others)}
                yield from _caps(*limit, most, whose)
                if partitions := self._partitions_of([name]):
                    yield from _caps(*limit, most, {"partition": partitions, "unless_qos": over})

    def _partitions_of(self, qos: list[str]) -> list[str]:
        return [partition for partition, own in self._qos_of.items() if own in qos]

    def of_each_job(self, jobs: pd.DataFrame, of_partitions: dict[str, Integers]) -> dict[str, Integers]:
        """The most `seconds` and resources that a job may ask for, with its partition's limits. No `jobs` bars it."""
        owners = owners_of(jobs)
        kind, examples = distinct_rows(len(jobs), [names.cat.codes.to_numpy() for names in owners.values()])
        found = [self._of_job(*row) for row in zip(*(names[examples] for names in owners.values()), strict=True)]
        most = {}
        for amount in ["seconds", "jobs", *_AMOUNTS.values()]:
            most[amount] = np.array([limits.get(amount, NEVER) for limits, _ in found], np.int64)[kind]
            is_bound = np.array([_OVERRIDES.get(amount) not in flags for _, flags in found], bool)[kind]
            most[amount] = np.minimum(most[amount], np.where(is_bound, of_partitions.get(amount, NEVER), NEVER))
        return most

    def _of_job(self, user: str, account: str, qos: str, partition: str, gpu: str) -> tuple[dict[str, int], list[str]]:
        order = [self._qos_of.get(partition, ""), qos]
        flags = [flag for name in order for flag in self._flags.get(name, [])]
        if "overpartqos" in self._flags.get(qos, []):
            order.reverse()
        chain = [self._of_qos.get(name, {}) for name in order]
        where = partition if (account, user, partition) in self._of_association else None
        chain += [self._of_association.get((account, user, where), {}), *self._above(account)]
        most: dict[str, int] = {}
        for (_, amount, kind), value in {key: n for limits in chain[::-1] for key, n in limits.items()}.items():
            if kind in ("", gpu):
                most[amount] = min(value, most.get(amount, NEVER))
        return most, flags


def _limits(row: Record, whole: dict[str, Any]) -> dict[_Limit, int]:
    limits = {}
    if (minutes := slurm_minutes("MaxWall", row.get("maxwall", "-1"))) is not None:
        limits["job", "seconds", ""] = minutes * MINUTE
    for sharing, (jobs, resources) in _COLUMNS.items():
        if jobs in row:
            limits[sharing, "jobs", ""] = whole_number("a limit on jobs", row[jobs])
        for name, kind, text in re.findall(rf"(?:^|,){TRES}", row.get(resources, "").lower()):
            if not (found := re.fullmatch(r"(-?[0-9]{1,12}(?:\.[0-9]+)?)([kmgtp]?)", text)):
                raise InputError(f"a limit on {name} must be a number, not {text!r}")
            number = float(found[1]) * (MEGABYTES[found[2]] if name == "mem" else 1024 if found[2] == "k" else 1)
            if whole:
                number *= (whole[_AMOUNTS[name]] or NEVER) / 100
            limits[sharing, _AMOUNTS[name], kind] = min(int(number), 10**15)
    return {limit: most for limit, most in limits.items() if most >= 0}  # -1 clears one.


def _caps(sharing: str, amount: str, gpu_type: str, most: int, whose: dict[str, Any]) -> Iterator[Cap]:
    if most and sharing != "job":
        keys: dict[str, Any] = {amount: most, "per": sharing if sharing in ("user", "account") else None}
        yield Cap(**whose, **keys, gpu_type=gpu_type or None)
