"""What jobs need of nodes, beyond cores and memory: features, and parts of GPUs."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster, partition_names
from casestudies.cluster.hostlist import expand_hosts
from casestudies.jobs.table import labels, real_numbers, whole_numbers

_MOST_NESTED = 20
_THESE = "@"  # Begins a constraint that is a list of nodes.


def gpus_held(jobs: pd.DataFrame, cluster: Cluster | None) -> np.ndarray:
    """With each shard as its part of a GPU in the job's partition."""
    gpus = real_numbers(jobs, "gpus")
    if cluster is None or "shards" not in jobs:
        return gpus
    divided = np.array([(like.gpu_count, like.shards) if like.shards else (0, 0) for like in cluster.nodes])
    whole, shards = (cluster.members @ divided[cluster.kinds]).T
    return gpus + real_numbers(jobs, "shards") * (whole / shards.clip(1))[partition_rows(jobs, cluster)]


def partition_rows(jobs: pd.DataFrame, cluster: Cluster) -> np.ndarray:
    """Each job's row of `cluster.members`."""
    return partition_names(jobs, cluster).codes.astype(np.int64) * bool(cluster.partitions)


def nodes_meeting(constraints: str, cluster: Cluster) -> np.ndarray:
    """Whether each node meets, say, `ib&(zen3|zen4)`. As in Slurm, `&` and `|` go from left to right.

    Brackets count as parentheses. A count, as in `[ib*2&big*1]`, says that the nodes may differ, so any will do.
    """
    if constraints.startswith(_THESE):
        return cluster.names.isin(expand_hosts(constraints[1:]))
    if len(re.findall(r"[(\[]", constraints)) > _MOST_NESTED:
        return np.zeros(len(cluster.names), bool)
    if "*" in constraints:
        constraints = re.sub(r"\*\d+", "", constraints).replace("&", "|")
    return _evaluate(iter(re.findall(r"[&|,()\[\]]|[^&|,()\[\]\s]+", constraints)), cluster)[cluster.kinds]


def _evaluate(tokens: Iterator[str], cluster: Cluster) -> np.ndarray:
    result, operator = np.ones(len(cluster.nodes), bool), "&"
    for token in tokens:
        if token in (")", "]"):
            break
        if token in ("&", ",", "|"):
            operator = token
            continue
        is_group = token in ("(", "[")
        value = _evaluate(tokens, cluster) if is_group else np.array([token in like.features for like in cluster.nodes])
        result = result | value if operator == "|" else result & value
    return result


def plain_constraints(jobs: pd.DataFrame, cluster: Cluster) -> pd.Categorical:
    """Those that tie a job's nodes to each other, restated as what each node must be.

    `[a|b]` wants all from one side: that on which the job ran, or else the larger. `a*2` wants two that have `a`, so
    a job that has others too keeps the nodes on which it ran, if they are known.
    """
    given = labels(jobs, "constraints")
    is_tied = np.append(given.categories.str.contains(r"[\[*]") & ~given.categories.str.startswith(_THESE), False)
    nodes = whole_numbers(jobs, "nodes", missing=0)
    if not (rows := is_tied[given.codes] & (nodes != 1)).any():
        return given
    hosts = labels(jobs, "node_list")[rows].astype("str").fillna("")
    asked = list(zip(given[rows], nodes[rows].tolist(), hosts, strict=True))
    plain = {key: _plain(*key, cluster) for key in set(asked)}
    texts = np.array(given, object)
    texts[rows] = [plain[key] for key in asked]
    return pd.Categorical(pd.array(texts, dtype="str"))


def _plain(text: str, nodes: int, hosts: str, cluster: Cluster) -> str:
    ran_on = cluster.names.isin(expand_hosts(hosts))
    if counts := re.findall(r"\*([0-9]{1,9})", text):
        if min(map(int, counts)) >= nodes > 0:
            return re.sub(r"\*\d+", "", text)
        return _THESE + hosts if ran_on.any() else text

    def one_side(found: re.Match[str]) -> str:
        sides = {side: nodes_meeting(side, cluster) for side in re.split(r"\|(?![^(]*\))", found[1])}
        return f"({max(sides, key=lambda side: (sides[side][ran_on].sum(), sides[side].sum()))})"

    return re.sub(r"\[(.*?)\]", one_side, text)
