"""Limits: which jobs a site accepts, and how many of one owner's it considers and runs at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from casestudies.cluster import cluster_of, partition_names
from casestudies.cluster.needs import partition_rows
from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.table import Integers, flags, labels, whole_numbers
from casestudies.simulators.batch.checked import Checked, FromOne, FromZero, Positive
from casestudies.simulators.batch.queue import enqueue
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, record
from casestudies.simulators.replay_rules import accounts_of, distinct_rows, owner_rows

OWNERS = ["user", "account", "qos", "partition", "gpu_type"]
_CASELESS = ["account", "qos", "gpu_type"]
_HELD = ["gpus", "memory_mb", "nodes"]
_AMOUNTS = ["jobs", "cores", *_HELD]
# What a `group` of jobs has running, or may have. `work` is in requested core-seconds, and `nodes` in _NODE_PARTS.
_CAP = record("group jobs cores gpus memory_mb nodes work")
_NODE_PARTS = 10**6


@dataclass(frozen=True)
class Cap:
    """The most `jobs`, `cores`, `gpus`, `memory_mb` and `nodes` that some jobs may have running together.

    It covers the jobs of this `user`, `account`, `qos`, `partition` and `gpu_type`. Each is a name, a list, or None for
    any. With `per="user"`, say, each user among them has the cap to themselves. Jobs of `unless_qos` or
    `unless_partition` count towards it, but never wait for it. A job that shares a node counts as its part of it.
    """

    jobs: int | None = None
    cores: int | None = None
    gpus: int | None = None
    per: str | None = None
    user: str | Sequence[str] | None = None
    account: str | Sequence[str] | None = None
    qos: str | Sequence[str] | None = None
    partition: str | Sequence[str] | None = None
    memory_mb: int | None = None
    nodes: int | None = None
    gpu_type: str | Sequence[str] | None = None
    unless_qos: Sequence[str] = ()
    unless_partition: Sequence[str] = ()

    def __post_init__(self) -> None:
        given = {name: amount for name in _AMOUNTS if (amount := getattr(self, name)) is not None}
        if not given:
            raise InputError("a cap needs jobs, cores, gpus, memory_mb or nodes")
        for name, amount in given.items():
            require_whole(f"a cap's {name}", amount)
        if self.per is not None and self.per not in OWNERS:
            raise unknown("per of a cap:", self.per, OWNERS)
        for name in [*OWNERS, "unless_qos", "unless_partition"]:
            if (names := getattr(self, name)) is not None:
                texts = map(str, [names] if np.isscalar(names) else names)
                object.__setattr__(self, name, tuple(map(str.lower, texts) if name in _CASELESS else texts))


def owners_of(jobs: pd.DataFrame) -> dict[str, pd.Series]:
    """Each job's names, as caps are matched with them."""
    columns = {"user": jobs.user, "account": accounts_of(jobs), "partition": partition_names(jobs, cluster_of(jobs))}
    owners = {}
    for name in OWNERS:
        given = pd.Categorical(columns[name]) if name in columns else labels(jobs, name)
        texts = given.categories.astype("str")
        texts = texts.str.lower() if name in _CASELESS else texts
        codes, known = pd.factorize(pd.Index([*texts, {"qos": "normal", "gpu_type": ""}.get(name)], dtype="str"))
        owners[name] = pd.Series(pd.Categorical.from_codes(codes[given.codes], known))
    return owners


@dataclass(frozen=True)
class Limits(Checked):
    """None means no limit.

    Jobs over `max_job_cores` or `max_request_seconds` are refused and counted; one with a true `time_exception` may ask
    for `exception_seconds`. Only each user's oldest `jobs_per_user` waiting jobs are considered. When one starts, the
    next is considered from the following pass, which comes within `iteration_seconds`. A job is passed over while it
    would take its user's or account's running jobs past their node-seconds, as requested, unless none is running. So it
    is with `caps`, and with a user's running jobs and cores, whose limits the columns `user_running_jobs` and
    `user_running_cores` can replace job by job.
    """

    max_job_cores: FromOne | None = None
    max_request_seconds: FromOne | None = None
    exception_seconds: FromOne | None = None
    jobs_per_user: FromOne | None = None
    iteration_seconds: FromZero = 30
    user_node_seconds: Positive | None = None
    account_node_seconds: Positive | None = None
    cores_per_node: FromOne = 32
    user_running_jobs: FromOne | None = None
    user_running_cores: FromOne | None = None
    caps: Sequence[Cap] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.caps, list | tuple) or not all(isinstance(cap, Cap) for cap in self.caps):
            raise InputError(f"caps must be a list of Cap(...), not {self.caps!r}")
        object.__setattr__(self, "caps", tuple(self.caps))

    @property
    def _caps_running_work(self) -> bool:
        by_user = [self.user_node_seconds, self.user_running_jobs, self.user_running_cores]
        return any([*by_user, self.account_node_seconds, self.caps])

    def _refusals(self, jobs: pd.DataFrame, cores: Integers, request: Integers) -> dict[str, np.ndarray]:
        refused = {}
        if self.max_job_cores is not None:
            refused["over the limit on cores"] = cores > self.max_job_cores
        if self.max_request_seconds is not None:
            longer = self.exception_seconds or self.max_request_seconds
            limit = np.where(flags(jobs, "time_exception", False), longer, self.max_request_seconds)
            refused["over the time limit"] = request > limit
        return refused

    def _part(self, jobs: pd.DataFrame) -> "LimitsState | None":
        return LimitsState(self, jobs) if self.jobs_per_user or self._caps_running_work else None

    def _held(self, jobs: pd.DataFrame, name: str) -> Integers:
        if not any(getattr(cap, name) for cap in self.caps):
            return np.zeros(len(jobs), np.int64)
        return _node_parts(jobs) if name == "nodes" else whole_numbers(jobs, name, missing=0)

    def _most_of_one(self, jobs: pd.DataFrame) -> dict[str, Integers]:
        """By resource, the lowest cap that holds each job."""
        if not self.caps:
            return {}
        part = LimitsState(self, jobs)
        kind, most = np.repeat(np.arange(len(part.first_cap) - 1), np.diff(part.first_cap)), {}
        for name in _AMOUNTS[1:]:
            lowest = np.full(len(part.first_cap), NEVER)
            np.minimum.at(lowest, kind, part.caps[name] // (_NODE_PARTS if name == "nodes" else 1))
            most[name] = lowest[part.kind]
        return most

    def _caps_of(
        self, kinds: dict[str, Integers], names: dict[str, pd.Index]
    ) -> Iterator[tuple[Integers, Integers, dict[str, Integers | int]]]:
        """For each limit: the kinds of job that it covers, the owner that each counts against, and its amounts."""
        every = np.arange(len(kinds["user"]))
        for owner in ("user", "account"):
            most: dict[str, Integers | int] = {}
            if node_seconds := getattr(self, f"{owner}_node_seconds"):
                most["work"] = min(int(node_seconds * self.cores_per_node), NEVER)
            most |= {name: kinds[key] for name in ("jobs", "cores") if (key := f"{owner}_running_{name}") in kinds}
            if most:
                yield every, kinds[owner], most
        numbers = {owner: {name: row for row, name in enumerate(known)} for owner, known in names.items()}

        def is_of(rows: Integers, owner: str, wanted: Sequence[str]) -> np.ndarray:
            return np.isin(kinds[owner][rows], [numbers[owner].get(name, NONE) for name in wanted])

        for cap in self.caps:
            rows = every
            for owner in OWNERS:
                if (wanted := getattr(cap, owner)) is not None:
                    rows = rows[is_of(rows, owner, wanted)]
            is_free = is_of(rows, "qos", cap.unless_qos) | is_of(rows, "partition", cap.unless_partition)
            units = {name: _NODE_PARTS if name == "nodes" else 1 for name in _AMOUNTS if getattr(cap, name)}
            most = {name: np.where(is_free, NEVER, min(getattr(cap, name) * n, NEVER)) for name, n in units.items()}
            yield rows, kinds[cap.per][rows] if cap.per else np.zeros_like(rows), most


def _node_parts(jobs: pd.DataFrame) -> Integers:
    """Slurm counts a node once, however many of the jobs share it. Here they are taken to pack without gaps."""
    nodes = whole_numbers(jobs, "nodes", missing=0)
    if (cluster := cluster_of(jobs)) is None:
        return nodes.clip(1) * _NODE_PARTS
    sizes = np.array([(like.cores, like.gpu_count) for like in cluster.nodes])[cluster.kinds]
    own, is_whole = partition_rows(jobs, cluster), np.array([part.exclusive for part in cluster.partitions] or [False])
    cores, gpus = (cluster.members[:, :, None] * sizes).max(axis=1).clip(1)[own].T
    share = np.maximum(whole_numbers(jobs, "cores") / cores, whole_numbers(jobs, "gpus", missing=0) / gpus)
    share = np.where(is_whole[own] | flags(jobs, "exclusive", False), np.maximum(nodes, np.ceil(share)), share)
    return (share * _NODE_PARTS).astype(np.int64)


class LimitsState:
    """Whose turn it is to be considered, and what each group of jobs has running."""

    def __init__(self, limits: Limits, jobs: pd.DataFrame) -> None:
        named = owners_of(jobs) if limits.caps else {"user": jobs.user, "account": accounts_of(jobs)}
        owners = {name: owner_rows(values) for name, values in named.items()}
        traits = {name: rows for name, (rows, _) in owners.items()}
        for name in ("user_running_jobs", "user_running_cores"):
            if limit := getattr(limits, name):
                traits[name] = whole_numbers(jobs, name, missing=limit).clip(1)
        # A job's caps are caps[first_cap[kind]:first_cap[kind + 1]].
        self.kind, examples = distinct_rows(len(jobs), traits.values() if limits._caps_running_work else [])
        kinds = {name: values[examples] for name, values in traits.items()}

        tables, groups, capped = [np.zeros(0, _CAP)], 0, [np.zeros(0, np.int64)]
        for rows, owner, most in limits._caps_of(kinds, {name: names for name, (_, names) in owners.items()}):
            table = np.full(len(rows), NEVER, _CAP)
            table["group"] = groups + np.unique(owner, return_inverse=True)[1]
            for name, amount in most.items():
                table[name] = amount
            groups = table["group"].max(initial=groups - 1) + 1
            tables.append(table)
            capped.append(rows)
        of_kind = np.concatenate(capped)
        self.first_cap = np.bincount(of_kind + 1, minlength=len(examples) + 1).cumsum()
        self.caps: Any = np.concatenate(tables)[np.argsort(of_kind, kind="stable")]
        self.running: Any = np.zeros(groups, _CAP)
        self.held = np.column_stack([limits._held(jobs, name) for name in _HELD])
        self.is_exempt = np.array(flags(jobs, "on_demand", False))

        self.jobs_per_user, self.iteration_seconds = limits.jobs_per_user or 0, limits.iteration_seconds
        # By job: a row of `turns`, or NONE if it needn't take one.
        self.user = np.where(self.is_exempt | (not self.jobs_per_user), NONE, traits["user"])
        first_turn = np.array((0, NONE, NONE), record("considered first_in_line last_in_line"))
        self.turns: Any = np.full(traits["user"].max(initial=0) + 1, first_turn)
        self.next_in_line = np.zeros(len(jobs), np.int64)
        # Their count, then the jobs that have left their user's line and join the queue next.
        self.promoted = np.zeros(len(jobs) + 1, np.int64)

    def take_turn(self, s: BatchState, job: int) -> bool:
        if self.user[job] == NONE:
            return True
        turn = self.turns[self.user[job]]
        if turn["considered"] < self.jobs_per_user:
            turn["considered"] += 1
            return True
        if turn["first_in_line"] == NONE:
            turn["first_in_line"] = job
        else:
            self.next_in_line[turn["last_in_line"]] = job
        turn["last_in_line"], self.next_in_line[job] = job, NONE
        return False

    def promote(self, s: BatchState) -> int:
        count, self.promoted[0] = self.promoted[0], 0
        for position in range(1, count + 1):
            s.jobs[self.promoted[position]]["eligible"] = s.clock["now"]
            enqueue(s, self.promoted[position])
        return count

    def is_over_cap(self, s: BatchState, job: int) -> bool:
        """A job that is too large for a cap may still run alone."""
        record = s.jobs[job]
        for row in range(self.first_cap[self.kind[job]], self.first_cap[self.kind[job] + 1]):
            cap = self.caps[row]
            running = self.running[cap["group"]]
            if (
                running["jobs"] >= cap["jobs"]
                or _exceeds(running["cores"], record["cores"], cap["cores"])
                or _exceeds(running["gpus"], self.held[job, 0], cap["gpus"])
                or _exceeds(running["memory_mb"], self.held[job, 1], cap["memory_mb"])
                or _exceeds(running["nodes"], self.held[job, 2], cap["nodes"])
                or (running["work"] > 0 and running["work"] + record["cores"] * record["request"] > cap["work"])
            ):
                return not self.is_exempt[job]
        return False

    def count_start(self, s: BatchState, job: int) -> None:
        _count(self, s, job, 1)
        if self.user[job] == NONE:
            return
        turn = self.turns[self.user[job]]
        following = turn["first_in_line"]
        if following == NONE or turn["considered"] > self.jobs_per_user:
            turn["considered"] -= 1
        else:
            turn["first_in_line"] = self.next_in_line[following]
            self.promoted[0] += 1
            self.promoted[self.promoted[0]] = following
            s.clock["wake"] = min(s.clock["wake"], s.clock["now"] + self.iteration_seconds)

    def count_stop(self, s: BatchState, job: int) -> None:
        _count(self, s, job, -1)

    def count_requeue(self, s: BatchState, job: int) -> None:
        """A killed job is considered again at once, even if that gives its user more than the limit."""
        if self.user[job] != NONE:
            self.turns[self.user[job]]["considered"] += 1


@inlined
def _exceeds(running: int, more: int, most: int) -> bool:
    return running > 0 and more > 0 and running + more > most


@inlined
def _count(limits: LimitsState, s: BatchState, job: int, sign: int) -> None:
    for row in range(limits.first_cap[limits.kind[job]], limits.first_cap[limits.kind[job] + 1]):
        running = limits.running[limits.caps[row]["group"]]
        running["jobs"] += sign
        running["cores"] += sign * s.jobs[job]["cores"]
        running["gpus"] += sign * limits.held[job, 0]
        running["memory_mb"] += sign * limits.held[job, 1]
        running["nodes"] += sign * limits.held[job, 2]
        running["work"] += sign * s.jobs[job]["cores"] * s.jobs[job]["request"]
