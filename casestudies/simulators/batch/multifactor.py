"""Slurm's multifactor priority: age, fair share, size, QOS, partition and resources."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE
from casestudies.cluster import partition_names
from casestudies.cluster.slurm_conf import slurm_minutes
from casestudies.errors import InputError, require_positive, require_whole, unknown
from casestudies.jobs.table import Integers, as_text, whole_numbers
from casestudies.simulators.batch.checked import FromOne, FromZero
from casestudies.simulators.batch.fair_tree import ROOT, Account, AccountTree, User, rank_users
from casestudies.simulators.batch.machine import Machine, Setting
from casestudies.simulators.batch.priority import Priority
from casestudies.simulators.batch.queue import note_new_scores
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NONE, inlined, kernel, record
from casestudies.simulators.replay_rules import accounts_of
from casestudies.simulators.sorted_list import length

FLAGS = ["ACCRUE_ALWAYS", "SMALL_RELATIVE_TO_TIME", "MAX_TRES"]
RESOURCES = ["cpu", "node", "mem", "gres/gpu"]
UNKNOWN_USER = "(unknown)"
_UNLIMITED_MINUTES = 2**32 // MINUTE  # Slurm's own: 136 years.
_HIGHEST_PRIORITY = float(2**32 - 1)


@dataclass(frozen=True)
class Multifactor(Priority):
    """The capitalised settings have Slurm's names and defaults. Times are minutes, or text such as "7-00:00:00".

    `associations` and `qos` hold what Slurm keeps in its database: the account tree, and the priority of each value of
    the column `qos`. Users and accounts that only the jobs name join the tree with one share each. `size_formula` may
    also be "poster", for equation 2 of Marciani et al.

    `partitions` has each one's PriorityJobFactor, and `billing` each one's TRESBillingWeights. Those and
    `PriorityWeightTRES` give weights to "cpu", "node", "mem" (for a megabyte) and "gres/gpu".
    """

    PriorityWeightAge: FromZero = 0
    PriorityWeightFairshare: FromZero = 0
    PriorityWeightJobSize: FromZero = 0
    PriorityWeightQOS: FromZero = 0
    PriorityDecayHalfLife: int | str = "7-0"
    PriorityCalcPeriod: int | str = 5
    PriorityMaxAge: int | str = "7-0"
    PriorityFavorSmall: bool = False
    PriorityFlags: Sequence[str] = ()
    associations: Sequence[Account | User] = field(default=(), repr=False)
    qos: Mapping[str, int] = field(default_factory=dict, hash=False)
    cores_per_node: FromOne = 1
    size_formula: str = "slurm"
    PriorityWeightPartition: FromZero = 0
    PriorityWeightTRES: Mapping[str, float] = field(default_factory=dict, hash=False)
    partitions: Mapping[str, int] = field(default_factory=dict, hash=False)
    billing: Mapping[str, Mapping[str, float]] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, weights in {"PriorityWeightTRES": self.PriorityWeightTRES, **self.billing}.items():
            _require_weights(name, weights)
        for name, priority in self.partitions.items():
            require_whole(f"the priority of the partition {name}", priority, minimum=0)
        for name, least in [("PriorityDecayHalfLife", 0), ("PriorityCalcPeriod", 1), ("PriorityMaxAge", 0)]:
            given = getattr(self, name)
            minutes = slurm_minutes(name, given) if isinstance(given, str) else given
            object.__setattr__(
                self, name, require_whole(name, _UNLIMITED_MINUTES if minutes is None else minutes, least)
            )
        if not isinstance(self.PriorityFavorSmall, bool):
            raise InputError(f"PriorityFavorSmall must be True or False, not {self.PriorityFavorSmall!r}")
        flags = self.PriorityFlags.split(",") if isinstance(self.PriorityFlags, str) else self.PriorityFlags
        for flag in filter(None, flags):
            if flag not in FLAGS:
                raise unknown("modelled priority flag", flag, FLAGS)
        object.__setattr__(self, "PriorityFlags", tuple(flag for flag in FLAGS if flag in flags))
        object.__setattr__(self, "associations", tuple(AccountTree(self.associations).entries))
        for name, priority in self.qos.items():
            require_whole(f"the priority of the QoS {name}", priority, minimum=0)
        if self.size_formula not in ("slurm", "poster"):
            raise unknown("size_formula", self.size_formula, ["slurm", "poster"])

    def _line_traits(self, part: "MultifactorState") -> list[Integers]:
        return [part.constant, part.association] if self.PriorityWeightFairshare else [part.constant]

    def _fixed_terms(
        self, jobs: pd.DataFrame, cores: Integers, request: Integers, machine: Machine
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted factors that don't change while a job waits, and what a second of each job is billed."""
        names = as_text(jobs["qos"]).fillna("normal") if "qos" in jobs else pd.Series(["normal"])
        qos = names.map(dict(self.qos)).astype(float).fillna(0).to_numpy() / max([1, *self.qos.values()])
        held, all_nodes = self._held(jobs, cores, machine)
        size = np.clip(self._size_factor(cores, request, held["node"] / all_nodes, machine.cores), 0, 1)
        constant, billing = self.PriorityWeightJobSize * size + self.PriorityWeightQOS * qos, cores.astype(float)
        if not (self.partitions or self.billing or self.PriorityWeightTRES):
            return constant, billing
        partition = partition_names(jobs, machine.cluster)
        for name in partition.categories:
            rows, totals = np.asarray(partition == name), _totals(machine, name)
            factor = self.partitions.get(name, 0) / max([1, *self.partitions.values()])
            constant[rows] += self.PriorityWeightPartition * factor
            for resource, weight in self.PriorityWeightTRES.items():
                constant[rows] += weight * held[resource][rows] / (totals.get(resource) or np.inf)
            if weights := self.billing.get(name):
                charges = [weight * held[resource][rows] for resource, weight in weights.items()]
                billing[rows] = np.max(charges, axis=0) if "MAX_TRES" in self.PriorityFlags else sum(charges)
        return constant, billing

    def _held(self, jobs: pd.DataFrame, cores: Integers, machine: Machine) -> tuple[dict[str, np.ndarray], int]:
        """Each job's resources by Slurm's names, and the machine's nodes."""
        nodes, all_nodes = np.ceil(cores / self.cores_per_node), math.ceil(machine.cores / self.cores_per_node)
        if cluster := machine.cluster:
            fewest, stated = np.ceil(cores / max(like.cores for like in cluster.nodes)), whole_numbers(jobs, "nodes", 0)
            nodes, all_nodes = np.where(stated > 0, stated, fewest), len(cluster.names)
        held = {"cpu": cores, "node": nodes}
        if self.billing or self.PriorityWeightTRES:
            held |= {"mem": whole_numbers(jobs, "memory_mb", 0), "gres/gpu": whole_numbers(jobs, "gpus", 0)}
        return held, all_nodes

    def _size_factor(self, cores: Integers, request: Integers, of_nodes: np.ndarray, machine_cores: int) -> np.ndarray:
        small = self.PriorityFavorSmall
        if self.size_formula == "poster":
            return (machine_cores - cores + 1 if small else cores) / machine_cores
        if "SMALL_RELATIVE_TO_TIME" in self.PriorityFlags:
            size = np.maximum(cores / machine_cores, of_nodes) / np.maximum(np.ceil(request / MINUTE), 1)
        else:
            size = (of_nodes + cores / machine_cores) / 2
        return 1 - size if small else size

    def _tree_for(self, jobs: pd.DataFrame) -> tuple[AccountTree, Integers]:
        """The tree with every job's user and account in it, and each job's row there."""
        (user, user_names), (account, account_names) = _codes(jobs.user), _codes(accounts_of(jobs))
        pair, pairs = pd.factorize(user * len(account_names) + account)
        accounts = {entry.name: entry for entry in self.associations if isinstance(entry, Account)}
        users = {(entry.name, entry.parent): entry for entry in self.associations if isinstance(entry, User)}
        usual = {name: parent for name, parent in reversed(users)}
        entries, owners = list(self.associations), []
        for user_code, account_code in zip(*np.divmod(pairs, len(account_names)), strict=True):
            name, parent = user_names[user_code] or UNKNOWN_USER, account_names[account_code]
            # A Unix group only stands in for an account, so the tree's own word on a user comes first.
            if parent is None or ("account" not in jobs and name in usual and (name, parent) not in users):
                parent = usual.get(name, ROOT)
            if parent != ROOT and parent not in accounts:
                entries.append(accounts.setdefault(parent, Account(parent)))
            if (name, parent) not in users:
                entries.append(users.setdefault((name, parent), User(name, parent)))
            owners.append(users[name, parent])
        tree = AccountTree(entries)
        return tree, np.array([tree.rows[owner] for owner in owners], np.int64)[pair]


def _codes(owners: pd.Series) -> tuple[Integers, list[str | None]]:
    """As positions in a list of names. Position 0 is unknown."""
    codes, names = pd.factorize(owners)
    return codes + 1, [None, *as_text(pd.Series(names))]


def _totals(machine: Machine, partition: str) -> dict[str, int | None]:
    """What a partition has of each resource. A pool is known to have only its cores."""
    if not machine.cluster:
        return {"cpu": machine.cores}
    nodes = next((part.nodes for part in machine.cluster.partitions if part.name == partition), None)
    return dict(zip(["node", "cpu", "mem", "gres/gpu"], machine.cluster.capacity(nodes).values(), strict=True))


def _require_weights(name: str, weights: Mapping[str, float]) -> None:
    for resource, weight in weights.items():
        if resource not in RESOURCES:
            raise unknown(f"resource in {name}:", resource, RESOURCES)
        if weight != 0:
            require_positive(
                f"the weight of {resource} in {name}", abs(weight) if name == "PriorityWeightTRES" else weight
            )


class MultifactorState:
    """Usage accrues while a job runs, and decays once a period.

    Periods end at multiples of their length. They need no events of their own, since the loop catches up before each.
    """

    def __init__(self, priority: Multifactor, setting: Setting, tree: Any, association: Integers, now: int) -> None:
        self.tree, self.association = tree, association  # By job: its row of the tree.
        self.age_weight = float(priority.PriorityWeightAge)
        self.fair_share_weight = float(priority.PriorityWeightFairshare)
        half_life = int(priority.PriorityDecayHalfLife) * MINUTE
        self.decay = 1 - 0.693 / half_life if half_life else 1.0  # For a second, by Slurm's own approximation.
        self.max_age = int(priority.PriorityMaxAge) * MINUTE
        self.accrues_always = "ACCRUE_ALWAYS" in priority.PriorityFlags
        self.period = int(priority.PriorityCalcPeriod) * MINUTE
        # The end of the last period, and whether ranks and scores have yet to follow it.
        self.periods: Any = np.array((now - now % self.period, True), record("calculated is_stale"))
        cores, request = setting.state.jobs["cores"], setting.state.jobs["request"]
        self.constant, self.billing = priority._fixed_terms(setting.jobs, cores, request, setting.machine)

    def catch_up(self, s: BatchState) -> None:
        if s.clock["now"] >= self.periods["calculated"] + self.period:
            _end_periods(self, s, s.clock["now"])

    def score(self, s: BatchState, job: int) -> None:
        _score(self, s, job)

    def score_queue(self, s: BatchState) -> None:
        if self.periods["is_stale"] and (self.age_weight > 0 or self.fair_share_weight > 0):
            if self.fair_share_weight > 0:
                rank_users(self.tree)
            for position in range(s.queue.counts["listed"]):
                if s.queue.listed[position] != NONE:
                    _score(self, s, s.queue.listed[position])
            note_new_scores(s)
            s.clock["changes"] += 1
        self.periods["is_stale"] = False

    def charge(self, s: BatchState, job: int) -> None:
        """A job that stops is charged at once, but that moves no rank until the period ends."""
        seconds = s.clock["now"] - max(s.jobs[job]["start"], self.periods["calculated"])
        self.tree[self.association[job]]["ended_usage"] += self.billing[job] * (seconds * self.decay ** float(seconds))


def refresh(factors: MultifactorState, s: BatchState, time: int) -> None:
    """Bring usage and ranks up to a time. The loop leaves the ranks be while no job could start."""
    _end_periods(factors, s, time)
    rank_users(factors.tree)


@inlined
def _score(factors: MultifactorState, s: BatchState, job: int) -> None:
    """As of the last period's end, so a new job has no age yet."""
    record = s.jobs[job]
    age = max(factors.periods["calculated"] - (record["submit"] if factors.accrues_always else record["eligible"]), 0)
    total = (
        factors.age_weight * (age / factors.max_age if age < factors.max_age else 1.0)
        + factors.fair_share_weight * factors.tree[factors.association[job]]["fair_share"]
        + factors.constant[job]
    )
    record["score"] = np.floor(min(max(total, 1.0), _HIGHEST_PRIORITY))


@kernel
def _end_periods(factors: MultifactorState, s: BatchState, time: int) -> None:
    """Account for every period that ends by `time`. No job has started or ended since the first of them began."""
    period = factors.period
    periods = (time - factors.periods["calculated"]) // period
    if periods <= 0:
        return
    first_end = factors.periods["calculated"] + period
    decay = factors.decay ** float(period)
    later_decay = decay ** float(periods - 1)
    # The later periods are all alike, so their usage is a geometric series.
    later = period * (decay * (1 - later_decay) / (1 - decay) if decay < 1 else float(periods - 1))
    for node in factors.tree:
        node["usage"] = (node["usage"] + node["ended_usage"]) * decay * later_decay
        node["ended_usage"] = 0
    for row in range(1, length(s.ends) + 1):
        job = s.ends[row, 1]
        seconds = first_end - s.jobs[job]["start"]
        first = period * decay if seconds >= period else seconds * factors.decay ** float(seconds)
        factors.tree[factors.association[job]]["usage"] += factors.billing[job] * (first * later_decay + later)
    factors.periods["calculated"] += periods * period
    factors.periods["is_stale"] = True
