"""Jobs as boxes of cores by time."""

import heapq
from collections.abc import Iterator

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from casestudies.base.clock import HOUR
from casestudies.cluster import Cluster, cluster_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.errors import InputError
from casestudies.estimators.usage import peak_cores
from casestudies.jobs.table import checked_jobs
from casestudies.metadata import Metadata

_MOST_JOBS, _MOST_LABELS, _NODE_LABELS_PER_INCH = 100_000, 40, 5
_Box = tuple[int, int, int]  # A run's position in the table, its lowest core, and how many.


def gantt(ax: Axes, schedule: pd.DataFrame, placements: pd.DataFrame | None = None) -> Axes:
    """Each job as a box of cores by hours since the first submission, on the lowest cores free when it started.

    Where the site's nodes and each job's `node_list` are known, it is drawn on those. Its cores are then spread evenly
    over them, unless `placements`, from a `Simulation`, says how many each gave. A log that had more cores in use than
    its machine's size overflows the top.
    """
    jobs = checked_jobs(schedule)
    if "start" not in jobs:
        raise InputError("these jobs have no start times; simulate them first")
    if len(jobs) > _MOST_JOBS:
        raise InputError(
            f"a Gantt chart shows at most {_MOST_JOBS:,} jobs, not {len(jobs):,}; select a stretch of time"
        )
    runs, cluster = jobs[jobs.start.notna()], cluster_of(jobs)
    size = Metadata(jobs).cores or (peak_cores(runs) if len(runs) else 1)
    if cluster and "node_list" in runs and runs.node_list.notna().any():
        boxes, size = _boxes_on_nodes(ax, runs, cluster, placements), cluster.cores
    else:
        boxes = list(_stacked(runs[["start", "end", "cores"]].assign(row=runs.index), 0))
    rows, bottom, height = np.array(boxes, np.int64).reshape(-1, 3).T
    left, right = (
        (jobs[name].to_numpy(float, na_value=0)[rows] - jobs.submit.min()) / HOUR for name in ("start", "end")
    )
    corners = np.transpose(
        [(left, bottom), (right, bottom), (right, bottom + height), (left, bottom + height)], (2, 0, 1)
    )
    palette = np.array(sns.color_palette("colorblind"))
    ax.add_collection(PolyCollection(list(corners), facecolors=palette[rows % len(palette)], linewidths=0, alpha=0.7))
    for row in np.unique(rows) if len(runs) <= _MOST_LABELS else []:
        box = max(np.flatnonzero(rows == row), key=height.__getitem__)
        is_thin = height[box] < size / 10 and not cluster
        place = (left[box] + right[box]) / 2, bottom[box] + height[box] / (1 if is_thin else 2)
        label, side = (f"{jobs.job_id[row]} ↓", "bottom") if is_thin else (jobs.job_id[row], "center")
        ax.text(*place, label, ha="center", va=side, size="small", parse_math=False)
    ax.collections[-1].sticky_edges.x.append(0)
    ax.autoscale_view()
    ax.set_ylim(0, max(size, (bottom + height).max(initial=0)))
    return ax


def _stacked(runs: pd.DataFrame, floor: int) -> Iterator[_Box]:
    free, ends = [(floor, 2**62)], list[tuple[int, int, int]]()  # Both are heaps of spans of cores.
    for start, end, left, row in (
        runs.sort_values("start", kind="stable")[["start", "end", "cores", "row"]].to_numpy(int).tolist()
    ):
        while ends and ends[0][0] <= start:
            heapq.heappush(free, heapq.heappop(ends)[1:])
        while left:
            low, high = heapq.heappop(free)
            while free and free[0][0] == high:
                high = heapq.heappop(free)[1]
            taken = min(left, high - low)
            if low + taken < high:
                heapq.heappush(free, (low + taken, high))
            heapq.heappush(ends, (end, low, low + taken))
            left -= taken
            yield row, low, taken


def _boxes_on_nodes(ax: Axes, runs: pd.DataFrame, cluster: Cluster, placements: pd.DataFrame | None) -> list[_Box]:
    """It also names the nodes on the axis."""
    floors = np.append(0, np.array([like.cores for like in cluster.nodes])[cluster.kinds].cumsum())
    runs = runs.assign(row=runs.index).dropna(subset="node_list")
    if placements is None:
        lists = {text: expand_hosts(text) for text in runs.node_list.unique()}
        shares = runs.assign(node=[lists[text] for text in runs.node_list]).explode("node")
        by_run = shares.groupby("row").row
        shares["cores"] = (shares.cores + by_run.cumcount()) // by_run.transform("size")
    else:
        shares = placements.merge(runs[["job_id", "start", "row"]], on=["job_id", "start"])
    shares = shares.assign(node=cluster.names.get_indexer(shares.node)).query("node >= 0")
    if shares.empty:
        raise InputError("the jobs' node_list names none of the site's nodes")
    most_labels = max(1, int(ax.bbox.height / ax.figure.dpi * _NODE_LABELS_PER_INCH))
    named = np.arange(0, len(cluster.names), -(-len(cluster.names) // most_labels))
    ax.set_yticks((floors[named] + floors[named + 1]) / 2, cluster.names[named], parse_math=False)
    ax.grid(False, axis="y")
    ax.hlines(floors[named], 0, 1, transform=ax.get_yaxis_transform(), color="0.8", linewidth=0.5)
    return [box for node, own in shares.groupby("node") for box in _stacked(own, floors[node])]
