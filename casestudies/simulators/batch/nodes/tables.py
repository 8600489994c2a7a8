"""Where jobs ran and what is free, from the nodes' state."""

from typing import Any

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster
from casestudies.cluster.hostlist import follows, join_spans, split_host
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.nodes.capacity import NodeCapacity
from casestudies.simulators.batch.nodes.state import CORES, GPUS, MEMORY
from casestudies.simulators.compiling import NONE


def node_lists(capacity: NodeCapacity, cluster: Cluster, places: Integers) -> pd.Categorical:
    """For each place, or NONE, the names of its nodes as Slurm would print them."""
    names, has_run = cluster.names.tolist(), places != NONE
    split = list(map(split_host, names))
    # The last node of the range of names that each is in.
    breaks = np.array(
        [row for row in range(len(names)) if row + 1 == len(names) or not follows(names[row + 1], names[row])]
    )
    range_ends = breaks[np.searchsorted(breaks, np.arange(len(names)))].tolist()
    pieces, begins = capacity.nodes.pieces[: capacity.nodes.pieces_used[0]], places[has_run]
    firsts, lasts = pieces["first"], pieces["first"] + pieces["count"] - 1
    ends = begins + pieces["pieces"][begins] - 1
    codes, lists = firsts[begins], dict(zip(names, range(len(names)), strict=True))
    wide = np.flatnonzero(lasts[ends] > firsts[begins])
    for position, begin, end in zip(wide.tolist(), begins[wide].tolist(), ends[wide].tolist(), strict=True):
        spans: list[list[int]] = []
        for first, last in zip(firsts[begin : end + 1].tolist(), lasts[begin : end + 1].tolist(), strict=True):
            if spans and spans[-1][1] + 1 == first and range_ends[first - 1] >= first:
                first = spans.pop()[0]
            while first <= last:
                spans.append([first, min(last, range_ends[first])])
                first = spans[-1][1] + 1
        codes[position] = lists.setdefault(join_spans((*split[a], split[b][1]) for a, b in spans), len(lists))
    all_codes = np.full(len(places), NONE)
    all_codes[has_run] = codes
    return pd.Categorical.from_codes(all_codes, pd.Index(list(lists), dtype="str")).remove_unused_categories()


def placement_table(capacity: NodeCapacity, cluster: Cluster, job_ids: Any, runs: np.ndarray) -> pd.DataFrame:
    pieces, started = capacity.nodes.pieces, np.flatnonzero(runs["start"] != NONE)
    places = runs["place"][started]
    run_of_piece, rows = _unrolled(places, pieces["pieces"][places])
    piece_of_node, nodes = _unrolled(pieces["first"][rows], pieces["count"][rows])
    run, held = started[run_of_piece[piece_of_node]], pieces[rows[piece_of_node]]
    columns = {"job_id": job_ids[run], "node": pd.Categorical.from_codes(nodes, cluster.names)}
    columns |= {name: runs[name][run] for name in ("start", "end")}
    gpus = _whole_gpus(held["gpus"], cluster)
    return pd.DataFrame(columns | {"cores": held["cores"], "memory_mb": held["memory"], "gpus": gpus})


def free_table(capacity: NodeCapacity, cluster: Cluster) -> pd.DataFrame:
    free, is_up = capacity.nodes.free, np.unpackbits(capacity.nodes.up.astype("<i8").view(np.uint8), bitorder="little")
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
