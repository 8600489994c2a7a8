"""Measure the engine on nodes, Slurm under a flood of jobs, and a scheduler in Python."""

import re
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies import job_table, read_log, simulate
from casestudies.base.clock import HOUR, MINUTE
from casestudies.simulators import Cluster, Multifactor, Nodes, Partition, Policy, SlurmLoops

WEIGHED = Policy(SlurmLoops(), Multifactor(1000, 10_000, 1000))
UNLIKE = Cluster(
    [
        Nodes("a[1-500]", 32, 128_000, features=["old"]),
        Nodes("b[1-360]", 64, 256_000, features=["new"]),
        Nodes("m[1-40]", 64, 1_000_000, features=["new"], weight=10),
        Nodes("g[1-100]", 32, 256_000, gpus=4),
    ],
    [Partition("cpu", "a[1-500],b[1-360],m[1-40]"), Partition("gpu", "g[1-100]")],
)


def unlike_jobs(count: int, load: float = 0.85) -> pd.DataFrame:
    """Nine kinds of job, some in arrays, from 300 users. They offer this share of the CPU partition's cores."""
    rng, draws = np.random.default_rng(0), count // 3
    kinds = pd.DataFrame(
        [
            ("cpu", 1, 1, 2000, 0, None, 0.30),
            ("cpu", 4, 1, 16_000, 0, None, 0.22),
            ("cpu", 16, 1, 32_000, 0, None, 0.17),
            ("cpu", 32, 1, 100_000, 0, "new", 0.08),
            ("cpu", 8, 1, 500_000, 0, None, 0.02),
            ("cpu", 128, 4, 256_000, 0, None, 0.06),
            ("cpu", 1024, 32, 2_048_000, 0, "old", 0.01),
            ("gpu", 8, 1, 60_000, 1, None, 0.12),
            ("gpu", 32, 1, 200_000, 4, None, 0.02),
        ],
        columns=["queue", "cores", "nodes", "memory_mb", "gpus", "constraints", "share"],
    )
    jobs = kinds.sample(draws, replace=True, weights="share", random_state=rng).reset_index(drop=True)
    tasks = np.where((jobs.queue == "cpu") & (jobs.cores <= 4) & (rng.random(draws) < 0.05), 100, 1)
    typical = rng.lognormal(np.log(HOUR), 1.3, draws).clip(MINUTE, 23 * HOUR)
    limit = HOUR * np.ceil(typical * rng.uniform(1, 4, draws) / HOUR).clip(max=24).astype(int)
    jobs = jobs.assign(
        user=rng.integers(300, size=draws), typical=typical, requested_time=limit, moment=np.sort(rng.random(draws))
    )
    jobs = jobs.assign(array_id=jobs.index.where(tasks > 1)).loc[jobs.index.repeat(tasks)][:count]
    jobs["runtime"] = (jobs.typical * rng.uniform(0.7, 1, len(jobs))).astype(int)
    seconds = (jobs.cores * jobs.runtime)[jobs.queue == "cpu"].sum() / (
        load * UNLIKE.capacity(UNLIKE.partitions[0].nodes)["cores"]
    )
    submit = (seconds * jobs.moment / jobs.moment.max()).astype(int)
    return job_table(jobs.assign(submit=submit).drop(columns=["share", "typical", "moment"]))


def timed(label: str, jobs: pd.DataFrame, policy: object, **machine: object) -> float:
    simulate(jobs[:100], policy, **machine)
    began = time.process_time()
    schedule = simulate(jobs, policy, **machine)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"| {label} | {len(schedule):,} | {seconds:.2f} | {schedule.wait.mean() / HOUR:.1f} | {peak:.1f} |", flush=True
    )
    return seconds


def flood(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    runtime = rng.integers(MINUTE, HOUR, count)
    columns = {
        "runtime": runtime,
        "requested_time": runtime + rng.integers(HOUR, size=count),
        "user": rng.integers(50, size=count),
    }
    return job_table(columns | {"submit": 0, "cores": 1}, cores=256)


def main() -> None:
    print("| | jobs | CPU s | mean wait, h | peak GB so far |\n|:--|--:|--:|--:|--:|")
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    exec(re.findall(r"(?s)```python\n(from casestudies.*?)```", page)[0], documented := {})
    timed("KTH-SP2, EASY in Python", read_log("KTH-SP2"), documented["PlainEasy"]())
    for name, policy in {"slurm": "slurm", "slurm with weights": WEIGHED}.items():
        for count in (10_000, 100_000):
            timed(f"One-core jobs at once on a pool, {name}", flood(count), policy)
    curie, nodes = read_log("CEA-Curie"), Cluster([Nodes("n[1-5040]", 16)])
    timed("CEA-Curie on 5,040 shared nodes, slurm", curie, "slurm", machine=nodes)
    whole = replace(nodes, partitions=[Partition("all", exclusive=True)])
    timed("CEA-Curie on 5,040 whole nodes, slurm", curie, "slurm", machine=whole)
    timed("CEA-Curie on 5,040 whole nodes, slurm with weights", curie, WEIGHED, machine=whole)
    timed("CEA-Curie on 5,040 whole nodes, easy", curie, "easy", machine=whole)
    timed("1,000 unlike nodes, slurm with weights", unlike_jobs(1_000_000), WEIGHED, machine=UNLIKE)


if __name__ == "__main__":
    main()
