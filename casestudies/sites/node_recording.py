"""What a real Slurm did on unlike nodes, as tools/record_slurm_nodes.py saved it, beside the model."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.base.files import shipped
from casestudies.cluster import Cluster, Nodes, cluster_of
from casestudies.cluster.hostlist import expand_hosts
from casestudies.cluster.site import site_of
from casestudies.errors import unknown
from casestudies.jobs.table import job_table
from casestudies.logs import read_log
from casestudies.simulators import Policy, Simulation, simulate
from casestudies.simulators.slurm.settings import site_slurm

_BATCH_SECONDS = 30  # Slurm's search for a start looks at the clock's multiples of this.


class NodeRecording:
    """One run. `jobs` is its `sacct` export, read with its site file as an operator's would be."""

    def __init__(self, run: str, folder: Path | None = None) -> None:
        folder = folder or shipped("data", "slurm-nodes")
        if run not in (runs := sorted(path.name.partition(".")[0] for path in folder.glob("*.sacct.txt.gz"))):
            raise unknown("recorded run", run, runs)
        export = folder / f"{run}.sacct.txt.gz"
        self.jobs = read_log(export, site=folder / "site.toml", cache=False)
        self._kinds = pd.read_csv(folder / f"{run}.kinds.txt.gz", sep="|", dtype="str").groupby("JobID").JobName.first()
        self._events = pd.read_csv(folder / f"{run}.events.csv.gz", dtype={"job_id": "str"})

    def waits(self) -> pd.DataFrame:
        """Each job's `kind`, and its `wait` from first submission to last start: recorded, and in a free replay."""
        real = self.jobs.groupby("job_id").agg({"submit": "min", "start": "max"})
        # A recorded eligible time is only when Slurm first looked at the job.
        model = simulate(self.jobs.drop(columns="eligible"), "slurm").groupby("job_id")
        waits = {"wait": real.start - real.submit, "model_wait": model.start.max() - real.submit}
        runs = {"runs": self.jobs.groupby("job_id").size(), "model_runs": model.size()}
        return pd.DataFrame({"kind": self._kinds, **waits, **runs})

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
        loops = replace(policy.backfilling, bf_interval=1, default_queue_depth=0, sched_interval=10**6)  # type: ignore[type-var]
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
