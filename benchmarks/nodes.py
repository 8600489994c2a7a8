"""Measure the engine on nodes, Slurm under a flood of jobs, and a scheduler in Python."""

import re
import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies import job_table, read_log, simulate
from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.cluster import describe_cluster
from casestudies.estimators import partition_usage
from casestudies.simulators import Cluster, Down, Multifactor, Nodes, Partition, Policy, SlurmLoops

WEIGHED = Policy(SlurmLoops(), Multifactor(1000, 10_000, 1000))
YEAR_9999 = 253_370_764_800


def unlike_nodes(count: int) -> Cluster:
    """Of four kinds, in two partitions. The count is a multiple of 100."""
    old, new, big, gpu = (
        f"{name}[1-{count * share // 100}]" for name, share in zip("abmg", [50, 36, 4, 10], strict=True)
    )
    nodes = [
        Nodes(old, 32, 128_000, features=["old"]),
        Nodes(new, 64, 256_000, features=["new"]),
        Nodes(big, 64, 1_000_000, features=["new"], weight=10),
        Nodes(gpu, 32, 256_000, gpus=4),
    ]
    return Cluster(nodes, [Partition("cpu", f"{old},{new},{big}"), Partition("gpu", gpu)])


UNLIKE = unlike_nodes(1000)


def unlike_jobs(count: int, load: float = 0.85, cluster: Cluster = UNLIKE) -> pd.DataFrame:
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
        load * cluster.capacity(cluster.partitions[0].nodes)["cores"]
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


def curie() -> None:
    """The last run shows why the weights make jobs wait so long: each of these few jobs drains the machine."""
    jobs, nodes = read_log("CEA-Curie"), Cluster([Nodes("n[1-5040]", 16)])
    whole = replace(nodes, partitions=[Partition("all", exclusive=True)])
    timed("CEA-Curie on a pool of as many cores, slurm", jobs, "slurm", cores=nodes.cores)
    timed("CEA-Curie on 5,040 whole nodes, slurm", jobs, "slurm", machine=whole)
    timed("CEA-Curie on 5,040 shared nodes, slurm", jobs, "slurm", machine=nodes)
    timed("CEA-Curie on 5,040 whole nodes, easy", jobs, "easy", machine=whole)
    timed("CEA-Curie on 5,040 whole nodes, slurm with weights", jobs, WEIGHED, machine=whole)
    narrower = jobs[jobs.cores <= 0.9 * nodes.cores]
    timed("The same without jobs that need over 90% of the nodes", narrower, WEIGHED, machine=whole)


def scaling() -> None:
    for count in (100, 1000, 10_000):
        cluster = unlike_nodes(count)
        timed(f"{count:,} unlike nodes, slurm", unlike_jobs(30 * count, cluster=cluster), "slurm", machine=cluster)


def long_lists() -> None:
    """Of outages, and of nodes."""
    jobs = job_table({"submit": DAY * np.arange(40), "runtime": HOUR, "cores": 64})
    nodes = [Nodes("n[1-20000]", 16)]
    down = [Down(f"n[{1 + 30 * day}-{2000 + 30 * day}]", day * DAY + 600, day * DAY + HOUR, True) for day in range(600)]
    timed("600 announced outages on 20,000 nodes, slurm", jobs, "slurm", machine=Cluster(nodes, down=down))
    stalled = Cluster([Nodes("n[1-4]", 16), Nodes("m1", 16, features=["big"])], down=[Down("m1", 0, YEAR_9999)])
    timed("An outage until 9999, slurm", jobs.assign(cores=8, constraints="big"), "slurm", machine=stalled)
    partitions = [Partition(f"p{number}", f"n[{1 + 100 * number}-20000]") for number in range(100)]
    began, schedule = time.process_time(), simulate(jobs.assign(queue="p0"), "fcfs", cores=64)
    describe_cluster(schedule, Cluster(nodes, partitions))
    partition_usage(schedule)
    print(f"| Use of 20,000 nodes in 100 partitions | {len(jobs)} | {time.process_time() - began:.2f} | | |")


def main() -> None:
    print("| | jobs | CPU s | mean wait, h | peak GB so far |\n|:--|--:|--:|--:|--:|")
    page = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
    exec(re.findall(r"(?s)```python\n(from casestudies.*?)```", page)[0], documented := {})
    timed("KTH-SP2, EASY in Python", read_log("KTH-SP2"), documented["PlainEasy"]())
    for name, policy in {"slurm": "slurm", "slurm with weights": WEIGHED}.items():
        for count in (10_000, 100_000):
            timed(f"One-core jobs at once on a pool, {name}", flood(count), policy)
    curie()
    scaling()
    long_lists()
    timed("1,000 unlike nodes, slurm with weights", unlike_jobs(1_000_000), WEIGHED, machine=UNLIKE)


if __name__ == "__main__":
    main()
