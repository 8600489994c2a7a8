"""A recorded Slurm's backfilling cycles on unlike nodes, made again by the model."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.base.files import shipped
from casestudies.cluster import Cluster, Nodes, cluster_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.site import site_of
from casestudies.jobs.table import job_table
from casestudies.simulators import Policy, Simulation
from casestudies.simulators.slurm.settings import site_slurm
from casestudies.sites.node_recording import NodeRecording

RECORDINGS = shipped("data", "slurm-nodes")
_BATCH_SECONDS = 30  # Slurm's search for a start looks at the clock's multiples of this.


class RecordedCycles(NodeRecording):
    def __init__(self, run: str, folder: Path = RECORDINGS) -> None:
        super().__init__(run, folder)
        self._events = pd.read_csv(folder / f"{run}.events.csv.gz", dtype={"job_id": "str"})

    def cycles(self) -> pd.DataFrame:
        """Each backfilling cycle that tested a job, made again from the real state and in the real order.

        A row has its `time`, the jobs that it `started`, and those that the model `model_started`.
        """
        events, runs_so_far, running = self._events, defaultdict[str, int](int), dict[str, int]()
        rows = self.jobs.sort_values("start", kind="stable").groupby("job_id").groups
        found = []
        for _, after in events.groupby((events.event == "cycle").cumsum()):
            if len(tested := after[after.event == "test"]):
                waiting = [row for name in tested.job_id.unique() for row in self._rows_of(name, rows, runs_so_far)]
                time = after.time.iloc[0]
                model = self._model_starts(int(time), list(running.values()), list(dict.fromkeys(waiting)))
                found.append((time, sorted(after.job_id[after.event == "backfill"]), model))
            for event, name in zip(after.event, after.job_id, strict=True):
                if event in ("start", "backfill"):
                    running[name] = rows[name][runs_so_far[name]]
                    runs_so_far[name] += 1
                elif event == "end":
                    running.pop(name, None)
        return pd.DataFrame(found, columns=["time", "started", "model_started"])

    def _rows_of(self, name: str, rows: dict[str, pd.Index], runs_so_far: dict[str, int]) -> list[int]:
        """The next run of a job, or of each task of an array that is yet to start."""
        if not name.endswith("_*"):
            return [rows[name][runs_so_far[name]]]
        tasks = sorted(
            (task for task in rows if task.startswith(name[:-1])), key=lambda task: int(task.partition("_")[2])
        )
        return [rows[task][0] for task in tasks if not runs_so_far[task]]

    def _model_starts(self, now: int, running: list[int], waiting: list[int]) -> list[str]:
        """Running jobs are put on their nodes a second before, by constraints that name those."""
        cluster, moment = _with_names_as_features(cluster_of(self.jobs)), _BATCH_SECONDS + now % _BATCH_SECONDS
        placed = self.jobs.loc[running]
        on_nodes = placed.node_list.astype("str").map(lambda text: "|".join(expand_hosts(text)))
        left = np.maximum(placed.start + placed.requested_time - now + 1, 2)
        placed = placed.assign(submit=moment - 1, requested_time=left, runtime=2, constraints=on_nodes, array_id=None)
        queued = self.jobs.loc[waiting].assign(submit=moment, runtime=1)
        jobs = pd.concat([placed, queued]).drop(columns=["start", "end", "wait", "eligible", "status"])
        policy = site_slurm(site_of(self.jobs))[0]
        loops = replace(policy.backfilling, bf_interval=1, default_queue_depth=0, sched_interval=10**6)
        schedule = Simulation(job_table(jobs), Policy(loops, limits=policy.limits), cluster).run(moment + 1).schedule()
        return sorted(schedule.job_id[(schedule.start == moment).fillna(False)])


def _with_names_as_features(cluster: Cluster | None) -> Cluster:
    assert cluster is not None
    nodes: list[Nodes] = [
        replace(like, names=name, features=[*like.features, name])
        for like in cluster.nodes
        for name in expand_hosts(like.names)
    ]
    return replace(cluster, nodes=nodes)
