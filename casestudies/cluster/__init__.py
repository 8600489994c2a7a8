"""The description of a machine by its nodes and partitions. See docs/simulator.md."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from casestudies.cluster.hostlist import MOST_HOSTS, count_hosts, expand_hosts, natural_order
from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.schema import MAX_CORES
from casestudies.jobs.table import labels
from casestudies.metadata import Metadata

PREEMPT_MODES = ["off", "requeue", "cancel"]
UNTYPED = ""  # The type of GPUs that have none.


@dataclass(frozen=True)
class Nodes:
    """Like nodes, such as `Nodes("n[1-4]", cores=16)`. Jobs go to those of lower `weight` first.

    `gpus` is a number, or a number for each type. Without `memory_mb`, memory never runs out. Jobs may also hold
    parts of the GPUs, which together have so many `shards`.
    """

    names: str
    cores: int
    memory_mb: int | None = None
    gpus: int | Mapping[str, int] = 0
    features: Sequence[str] = ()
    weight: int = 1
    shards: int = 0

    def __post_init__(self) -> None:
        if not count_hosts(self.names):
            raise InputError("nodes need names, such as 'n[1-4]'")
        if require_whole(f"the cores of {self.names}", self.cores) > MAX_CORES:
            raise InputError(f"a node can't have {self.cores} cores")
        if self.memory_mb is not None and require_whole(f"the memory_mb of {self.names}", self.memory_mb) > MAX_CORES:
            raise InputError(f"memory_mb is in megabytes, and a node can't have {self.memory_mb} of those")
        for count in self.gpus_by_type.values():
            require_whole(f"the gpus of {self.names}", count, minimum=0)
        require_whole(f"the weight of {self.names}", self.weight, minimum=0)
        require_whole(f"the shards of {self.names}", self.shards, minimum=0)
        object.__setattr__(self, "features", _names(self.features))

    @property
    def gpus_by_type(self) -> dict[str, int]:
        """In lower case, since Slurm compares them so."""
        given = self.gpus if isinstance(self.gpus, Mapping) else {UNTYPED: self.gpus}
        return {name.lower(): count for name, count in given.items()}

    @property
    def gpu_count(self) -> int:
        return sum(self.gpus_by_type.values())


@dataclass(frozen=True)
class Partition:
    """Some `nodes`, by default all, and who may use them. Waiting jobs of a higher `tier` go first.

    With `preempt` as "requeue" or "cancel", they also push this partition's jobs off their nodes. In an `exclusive`
    partition, no two jobs share a node. The `default` one, or else the first, takes jobs that name no known partition.
    """

    name: str
    nodes: str | None = None
    max_seconds: int | None = None
    tier: int = 1
    accounts: Sequence[str] | None = None
    denied_accounts: Sequence[str] = ()
    exclusive: bool = False
    preempt: str = "off"
    default: bool = False
    max_nodes: int | None = None  # Of one job.
    groups: Sequence[str] | None = None
    qos: Sequence[str] | None = None
    denied_qos: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", str(self.name))
        if self.max_nodes is not None:
            require_whole(f"the max_nodes of {self.name}", self.max_nodes)
        if self.max_seconds is not None:
            require_whole(f"the max_seconds of {self.name}", self.max_seconds, minimum=0)
        require_whole(f"the tier of {self.name}", self.tier, minimum=0)
        _require_mode(self.preempt)
        for name in ("accounts", "denied_accounts", "groups", "qos", "denied_qos"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _names(given))

    def opened(self) -> "Partition":
        """Without its limits, and open to all."""
        kept = {name: getattr(self, name) for name in ("nodes", "tier", "exclusive", "preempt", "default")}
        return Partition(self.name, **kept)

    def admits(self, accounts: pd.Series, groups: pd.Series | None = None, qos: pd.Series | None = None) -> np.ndarray:
        """A job of unknown account is admitted. A log has only a user's first group, so the account may stand in."""
        is_admitted = _passes(accounts, self.accounts, self.denied_accounts)
        if self.groups is not None:
            is_admitted &= _passes(accounts, self.groups) | (groups is not None and is_among(groups, self.groups))
        return is_admitted if qos is None else is_admitted & _passes(qos, self.qos, self.denied_qos)


@dataclass(frozen=True)
class PreemptibleQos:
    """Jobs whose `qos` is this `name` give way to those of a QOS in `by`."""

    name: str
    by: Sequence[str]
    preempt: str = "requeue"

    def __post_init__(self) -> None:
        object.__setattr__(self, "by", _names(self.by))
        _require_mode(self.preempt)


@dataclass(frozen=True)
class Down:
    """These nodes are down from `start` to `end`. Their jobs are killed and requeued, unless that was `announced`."""

    nodes: str
    start: int
    end: int
    announced: bool = False

    def __post_init__(self) -> None:
        if require_whole("a downtime's start", self.start, 0) >= require_whole("a downtime's end", self.end):
            raise InputError(f"{self.nodes} must come back after going down, not at {self.end} from {self.start}")


SECTIONS = {"nodes": Nodes, "partitions": Partition, "down": Down, "preemptible_qos": PreemptibleQos}


@dataclass(frozen=True)
class Cluster:
    """Without `partitions`, all nodes are one. With them, a node that is in none doesn't count.

    A pre-empted job may start again after `requeue_seconds`.
    Unless the scheduler `counts_memory`, a job needs a node with its memory, but leaves it all to the others there.
    """

    nodes: Sequence[Nodes]
    partitions: Sequence[Partition] = ()
    down: Sequence[Down] = ()
    preemptible_qos: Sequence[PreemptibleQos] = ()
    requeue_seconds: int = 0
    counts_memory: bool = True

    def __post_init__(self) -> None:
        for name, kind in SECTIONS.items():
            given = getattr(self, name)
            if not isinstance(given, list | tuple) or not all(isinstance(item, kind) for item in given):
                raise InputError(f"a cluster's {name} must be a list of {kind.__name__}(...), not {given!r}")
            object.__setattr__(self, name, tuple(given))
        if not self.nodes:
            raise InputError("a cluster needs at least one node")
        if (count := sum(count_hosts(like.names) for like in self.nodes)) > MOST_HOSTS:
            raise InputError(f"a cluster can have at most {MOST_HOSTS:,} nodes, not {count:,}")
        require_whole("requeue_seconds", self.requeue_seconds, minimum=0)
        for what, names in {"node": self.names, "partition": [part.name for part in self.partitions]}.items():
            for name, count in Counter(names).most_common(1):
                if count > 1:
                    raise InputError(f"the {what} {name} is defined twice")
        for span in self.down:
            self.rows_of(span.nodes)
        if self.cores > MAX_CORES:
            raise InputError(f"a cluster can't have {self.cores} cores")
        if not self.cores:
            raise InputError("no partition has any node")

    @cached_property
    def _in_order(self) -> list[tuple[str, int]]:
        """Each node's name, and its position in `nodes`. Slurm too keeps them in order of name."""
        pairs = [(name, kind) for kind, like in enumerate(self.nodes) for name in expand_hosts(like.names)]
        return sorted(pairs, key=lambda pair: natural_order(pair[0]))

    @cached_property
    def names(self) -> pd.Index:
        return pd.Index([name for name, _ in self._in_order], dtype="str")

    @cached_property
    def kinds(self) -> np.ndarray:
        """For each of `names`, its position in `nodes`."""
        return np.array([kind for _, kind in self._in_order])

    @cached_property
    def _row_by_name(self) -> dict[str, int]:
        return {name: row for row, (name, _) in enumerate(self._in_order)}

    @cached_property
    def _rows_by_list(self) -> dict[str | None, np.ndarray]:
        return {None: np.arange(len(self.names))}

    @cached_property
    def members(self) -> np.ndarray:
        """For each partition, whether each of `names` is in it."""
        rows = [self.rows_of(part.nodes) for part in self.partitions or [Partition("")]]
        return np.array([np.bincount(own, minlength=len(self.names)) > 0 for own in rows])

    @cached_property
    def gpu_parts(self) -> int:
        """A simulation counts each GPU as so many parts, so that every shard is a whole number of them."""
        return math.lcm(*(like.shards // math.gcd(like.shards, like.gpu_count) for like in self.nodes if like.shards))

    @cached_property
    def cores(self) -> int:
        return int(self.capacity()["cores"] or 0)

    def opened(self) -> "Cluster":
        """With no partition barring any job."""
        return replace(self, partitions=[partition.opened() for partition in self.partitions])

    def rows_of(self, nodes: str | None) -> np.ndarray:
        """The positions in `names` of a list of nodes, or of all."""
        if nodes is not None and not (isinstance(nodes, str) and nodes in self._rows_by_list):
            try:
                rows = np.fromiter(map(self._row_by_name.__getitem__, expand_hosts(nodes)), np.int64)
            except KeyError as error:
                raise InputError(f"{nodes[:80]} names the node {error.args[0]}, which isn't defined") from None
            self._rows_by_list[nodes] = np.flatnonzero(np.bincount(rows))
        return self._rows_by_list[nodes].copy()

    def capacity(self, nodes: str | None = None) -> dict[str, int | None]:
        """The `nodes`, `cores`, `memory_mb` and `gpus` of a list of nodes, or of all in use. Memory may be unknown."""
        rows = self.members.any(axis=0) if nodes is None else self.rows_of(nodes)
        counts = np.bincount(self.kinds[rows], minlength=len(self.nodes)).tolist()
        present = [(count, like) for count, like in zip(counts, self.nodes, strict=True) if count]
        has_memory = all(like.memory_mb for _, like in present)
        return {
            "nodes": sum(counts),
            "cores": sum(count * like.cores for count, like in present),
            "memory_mb": sum(count * (like.memory_mb or 0) for count, like in present) if has_memory else None,
            "gpus": sum(count * like.gpu_count for count, like in present),
        }


def describe_cluster(jobs: pd.DataFrame, cluster: Cluster) -> None:
    """Keep it with the table, as text: pandas copies `attrs` deeply at every step."""
    Metadata(jobs).cluster = msgspec.json.encode(cluster, enc_hook=np.generic.item).decode()


def cluster_of(jobs: pd.DataFrame) -> Cluster | None:
    """The nodes that the site file described, or on which the jobs were simulated."""
    return _decoded(text) if (text := Metadata(jobs).cluster) else None


@lru_cache(maxsize=8)
def _decoded(text: str) -> Cluster:
    try:
        return msgspec.json.decode(text, type=Cluster)
    except msgspec.MsgspecError as error:
        raise InputError(f"the table's description of its cluster is damaged: {error}") from error


def partitions_of(jobs: pd.DataFrame, cluster: Cluster | None) -> pd.Categorical:
    """The column `partition` or `queue`: whichever names the cluster's partitions, or else the first with any name."""
    columns = [labels(jobs, "partition"), labels(jobs, "queue")]
    known = [partition.name for partition in cluster.partitions] if cluster else []
    return max(columns, key=lambda column: (column.categories.isin(known).any(), column.notna().any()))


def partition_names(jobs: pd.DataFrame, cluster: Cluster | None) -> pd.Categorical:
    """The partition in which each job is simulated: the default one, unless it names another of the cluster's."""
    stated = partitions_of(jobs, cluster)
    if not (cluster and cluster.partitions):
        return pd.Categorical(stated.astype("str").fillna("")) if stated.isna().any() else stated
    names = pd.Index([partition.name for partition in cluster.partitions], dtype="str")
    rows = names.get_indexer(stated.categories)
    first_named = names.get_indexer(stated.categories.str.replace(",.*", "", regex=True))  # A job may name several.
    rows = np.append(np.where(rows < 0, first_named, rows), -1)[stated.codes]
    default = np.argmax([partition.default for partition in cluster.partitions])
    return pd.Categorical.from_codes(np.where(rows < 0, default, rows), names)


def is_among(values: Any, names: Sequence[str]) -> np.ndarray:
    """Without regard to letter case, as Slurm compares accounts, QOS and types of GPU."""
    given = pd.Categorical(values)
    is_named = given.categories.astype("str").str.lower().isin([name.lower() for name in names])
    return np.append(is_named, False)[given.codes]


def _passes(values: pd.Series, allowed: Sequence[str] | None, denied: Sequence[str] = ()) -> np.ndarray:
    return (allowed is None or values.isna().to_numpy() | is_among(values, allowed)) & ~is_among(values, denied)


def _names(given: Any) -> tuple[str, ...]:
    return tuple(filter(None, given.split(","))) if isinstance(given, str) else tuple(map(str, given))


def _require_mode(mode: str) -> None:
    if mode not in PREEMPT_MODES:
        raise unknown("way to pre-empt", mode, PREEMPT_MODES)
