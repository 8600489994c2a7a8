"""Where jobs ran and what is free, from the nodes' state."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from casestudies.cluster import Cluster
from casestudies.cluster.hostlist import follows, split_host
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.nodes.demands import CORES, GPUS, MEMORY
from casestudies.simulators.batch.nodes.state import NodeState
from casestudies.simulators.compiling import NONE


def node_lists(nodes: NodeState, cluster: Cluster, places: Integers) -> pd.Categorical:
    """For each place, or NONE, the names of its nodes as Slurm would print them."""
    names, has_run = cluster.names.tolist(), places != NONE
    run, first, last = _spans(nodes.pieces, places[has_run], names)
    split = list(map(split_host, names))
    # Neighbouring spans with one prefix share its brackets.
    group = pd.factorize(pd.Series([f"{prefix} {bool(digits)}" for prefix, digits in split]))[0][first]
    opens = (np.diff(run, prepend=NONE) != 0) | (np.diff(group, prepend=NONE) != 0)
    closes, is_range = np.roll(opens, -1), first < last
    is_alone = opens & closes & ~is_range
    heads = [digits for _, digits in split] + [f"{prefix}[{digits}" for prefix, digits in split] + names
    tails = [f"-{digits}{bracket}" for _, digits in split for bracket in ("", "]")] + ["", "]"]
    head = pa.array(heads, pa.large_string()).take(first + len(names) * np.select([is_alone, opens], [2, 1]))
    tail = pa.array(tails, pa.large_string()).take(2 * np.where(is_range, last, len(names)) + (closes & ~is_alone))
    spans = pc.binary_join_element_wise(head, tail, pa.scalar("", head.type))
    by_run = pa.LargeListArray.from_arrays(np.searchsorted(run, np.arange(has_run.sum() + 1)), spans)
    lists, codes = pc.binary_join(by_run, pa.scalar(",", head.type)).dictionary_encode(), np.full(len(places), NONE)
    codes[has_run] = lists.indices.to_numpy()
    return pd.Categorical.from_codes(codes, pd.Index(lists.dictionary, dtype="str"))


def _spans(pieces: np.ndarray, places: Integers, names: list[str]) -> tuple[Integers, Integers, Integers]:
    """Each stretch of a run's nodes whose names count up: the run's position, and the first and last node."""
    begins_range = np.array([True, *(not follows(name, previous) for previous, name in pairwise(names))])
    range_of, bounds = begins_range.cumsum() - 1, np.flatnonzero(np.append(begins_range, True))
    run, rows = _unrolled(places, pieces["pieces"][places])
    first, last = pieces["first"][rows], pieces["first"][rows] + pieces["count"][rows] - 1
    piece, part = _unrolled(range_of[first], range_of[last] - range_of[first] + 1)
    run, first, last = run[piece], np.maximum(first[piece], bounds[part]), np.minimum(last[piece], bounds[part + 1] - 1)
    is_new = (np.diff(run, prepend=NONE) != 0) | begins_range[first] | (first != np.roll(last, 1) + 1)
    return run[is_new], first[is_new], last[np.roll(is_new, -1)]


def placement_table(nodes: NodeState, cluster: Cluster, job_ids: Any, runs: np.ndarray) -> pd.DataFrame:
    pieces, started = nodes.pieces, np.flatnonzero(runs["start"] != NONE)
    places = runs["place"][started]
    run_of_piece, rows = _unrolled(places, pieces["pieces"][places])
    piece_of_node, node = _unrolled(pieces["first"][rows], pieces["count"][rows])
    run, held = started[run_of_piece[piece_of_node]], pieces[rows[piece_of_node]]
    columns = {"job_id": job_ids[run], "node": pd.Categorical.from_codes(node, cluster.names)}
    columns |= {name: runs[name][run] for name in ("start", "end")}
    gpus = _whole_gpus(held["gpus"], cluster)
    return pd.DataFrame(columns | {"cores": held["cores"], "memory_mb": held["memory"], "gpus": gpus})


def free_table(nodes: NodeState, cluster: Cluster) -> pd.DataFrame:
    free, is_up = nodes.free, np.unpackbits(nodes.up.astype("<i8").view(np.uint8), bitorder="little")
    has_memory = np.array([like.memory_mb is not None for like in cluster.nodes])[cluster.kinds]
    columns = {
        "cores": free[:, CORES],
        "memory_mb": np.where(has_memory, free[:, MEMORY], np.inf),
        "gpus": _whole_gpus(free[:, GPUS], cluster),
    }
    return pd.DataFrame(columns, cluster.names.rename("node"))[is_up[: len(free)] > 0]


def _whole_gpus(parts: Integers, cluster: Cluster) -> np.ndarray:
    return parts / cluster.gpu_parts if cluster.gpu_parts > 1 else parts


def _unrolled(firsts: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """For each number in these ranges, its range's position and itself."""
    owner = np.repeat(np.arange(len(firsts)), counts)
    return owner, firsts[owner] + np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
