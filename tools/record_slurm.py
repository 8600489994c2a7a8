"""Record what a real Slurm does with a few hundred jobs. It takes 25 minutes, and needs what private_slurm.py does.

    python tools/record_slurm.py [--out FOLDER] [--short]

Four clusters run side by side: the workflows unwrapped and wrapped, and each again, to show how far Slurm differs from
itself. It writes:

    config.txt, cluster.json    `scontrol show config`; the nodes, accounts, users and QOS priorities
    jobs.csv                    each job's request, times in seconds, nodes, and the loop that started it
    plans.csv                   each backfilling cycle's reservations and starts
    shares.csv, priorities.csv  `sshare` and `sprio` in the middle of each period

Beside the differences in docs/slurm.md, Slurm restarts its backfilling timer after an idle spell, now and then leaves a
wide job without a reservation, and can charge a job that ends in the second of a recalculation to the period before.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.base.files import shipped, write_text
from casestudies.base.table_text import write_csv
from casestudies.workloads.workflows import Workflow

NODES = 32
PERIOD_SECONDS = 60  # The shortest PriorityCalcPeriod.
SETTINGS = {
    "SelectType": "select/linear",  # Whole nodes, of one core each.
    "SelectTypeParameters": "",
    "SchedulerParameters": "bf_interval=10,bf_resolution=1,batch_sched_delay=0",
    "AccountingStorageEnforce": "limits",  # Without it, a job isn't charged for the period in which it ends.
    "PriorityCalcPeriod": 1,
    "PriorityDecayHalfLife": 10,
    "PriorityMaxAge": 10,
    "PriorityWeightAge": 10000,
    "PriorityWeightFairshare": 10000,
    "PriorityWeightJobSize": 5000,
    "PriorityWeightQOS": 2000,
    "DebugFlags": "Backfill",
}
QOS = {"normal": 2, "high": 10}
# Accounts without shares tie whatever their usage, which two real accounts could hardly be made to do.
ACCOUNTS = [
    ("physics", "root", 3), ("climate", "root", 2), ("idle", "root", 1), ("tie_a", "root", 0), ("tie_b", "root", 0),
    ("ocean", "climate", 2), ("air", "climate", "parent"),
]  # fmt: skip
USERS = [
    ("p1", "physics", 1), ("p2", "physics", 2), ("p3", "physics", 1), ("o1", "ocean", 1), ("o2", "ocean", 3),
    ("c1", "air", 1), ("c2", "air", "parent"), ("workflow", "climate", 1), ("i1", "idle", 1), ("i2", "idle", 0),
    ("a1", "tie_a", 1), ("a2", "tie_a", 1), ("b1", "tie_b", 1), ("b2", "tie_b", 1),
]  # fmt: skip
# Ending on a whole second lets the scheduler, which looks once a second, see the end within that second.
SCRIPT = '#!/bin/bash\nsleep "$(( $1 * 1000000 - 10#${EPOCHREALTIME#*.} ))e-6"\n'


def workload(wrapped: bool) -> pd.DataFrame:
    """Seven users who offer somewhat more than the machine can do, two workflows of each shape, and the tied users."""
    rng, count = np.random.default_rng(2023), 250
    runtime = rng.integers(10, 56, count)
    columns = {
        "submit": np.sort(rng.integers(11, 960, count)),
        "runtime": runtime,
        "cores": rng.choice([1, 1, 1, 2, 2, 3, 4, 6, 8, 12], count),
        "requested_time": 60 * np.ceil((runtime + 5) * rng.uniform(1, 3, count) / 60).astype(int),
        "user": rng.choice([name for name, _, _ in USERS[:7]], count),
        "qos": rng.choice(list(QOS), count, p=[0.9, 0.1]),
        "job_id": [f"j{number}" for number in range(count)],
    }
    tied = {"a1": 10, "a2": 90, "b1": 40, "b2": 60}
    tables = [
        pd.DataFrame({"job_id": list(tied), "user": list(tied), "runtime": tied.values()}).assign(
            submit=10, cores=1, requested_time=120
        ),
        pd.DataFrame(columns),
    ]
    shapes = {"vertical": Workflow.grid(1, 7, 2, 20, 60), "horizontal": Workflow.grid(15, 1, 1, 40, 60)}
    for submit, kind in [(150, "vertical"), (300, "horizontal"), (500, "vertical"), (700, "horizontal")]:
        workflow = shapes[kind].wrap(kind) if wrapped else shapes[kind]
        tables.append(workflow.jobs(submit, prefix=f"{kind}{submit}-"))
    # Priorities know the users from the end of the first period. The first job also sets the backfilling timer going.
    return (
        pd.concat(tables).sort_values("submit", kind="stable").assign(submit=lambda jobs: jobs.submit + PERIOD_SECONDS)
    )


def short_workload() -> pd.DataFrame:
    """For 8 nodes. The first six jobs only make usage. Then a wide job blocks the queue, and one of two may pass it."""
    rows = [
        ("a1", 40, 2, 1, 60), ("a2", 40, 14, 1, 60), ("b1", 40, 6, 1, 60), ("b2", 40, 10, 1, 60), ("o1", 40, 16, 3, 60),
        ("p1", 40, 3, 1, 60), ("p2", 62, 33, 5, 120), ("i1", 64, 4, 8, 60), ("o1", 66, 4, 2, 180), ("p1", 66, 4, 1, 60),
    ]  # fmt: skip
    jobs = pd.DataFrame(rows, columns=["user", "submit", "runtime", "cores", "requested_time"])
    jobs = jobs.assign(job_id=[f"j{number}" for number in jobs.index], qos="normal")
    return pd.concat([jobs, Workflow.grid(1, 2, 1, 3, 60).jobs(76)])


def record(workloads: dict[str, pd.DataFrame], folder: Path, nodes: int = NODES) -> None:
    options = [f"--nodes={nodes}", *(f"--user={name}" for name, _, _ in USERS)]
    options += [f"--set={name}={value}" for name, value in SETTINGS.items()]
    folder.mkdir(parents=True, exist_ok=True)
    with side_by_side(workloads, options, __file__) as runs:
        digest(runs, folder, nodes)


@contextmanager
def side_by_side(
    workloads: dict[str, pd.DataFrame], options: list[str] | dict[str, list[str]], driver: str
) -> Iterator[dict[str, Path]]:
    """Run each workload on a cluster of its own, all at once, and give the folders that the driver wrote to."""
    # A busy host must not make the jobs late.
    cluster = ["nice", "-n", "-10", sys.executable, str(Path(__file__).with_name("private_slurm.py"))]
    with tempfile.TemporaryDirectory() as scratch:
        runs = {name: Path(scratch, str(number)) for number, name in enumerate(workloads)}
        clusters = []
        try:
            for name, raw in runs.items():
                raw.mkdir()
                workloads[name].to_csv(raw / "workload.csv", index=False)
                own = options[name] if isinstance(options, dict) else options
                clusters.append(subprocess.Popen([*cluster, *own, "--", sys.executable, driver, "--drive", raw]))
            if status := next(filter(None, (process.wait() for process in clusters)), 0):
                sys.exit(status)
        finally:
            for process in clusters:
                process.kill()
        yield runs


def slurm(*command: object, **options: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if result.returncode:
        sys.exit(f"{command[0]} failed: {result.stderr or result.stdout}")
    return result.stdout


def log_seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).astimezone(UTC).timestamp()


def drive(raw: Path) -> None:
    """Inside a cluster: submit each job at its time, and note shares and priorities in the middle of each period."""
    os.environ["SLURM_TIME_FORMAT"] = "%s"
    slurm("sacctmgr", "-i", "add", "qos", "high", f"priority={QOS['high']}")
    slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", f"priority={QOS['normal']}")
    for name, parent, shares in ACCOUNTS:
        slurm("sacctmgr", "-i", "add", "account", name, f"parent={parent}", f"fairshare={shares}")
    for name, account, shares in USERS:
        slurm("sacctmgr", "-i", "add", "user", name, f"account={account}", f"fairshare={shares}", "qos=normal,high")

    # Time 0 is the beginning of the first period.
    log = Path(os.environ["SLURM_CONF"]).with_name("slurmctld.log")
    origin = int(log_seconds(re.findall(r"\[(\S+)\].*No last decay", log.read_text())[0]))
    if time.time() > origin + PERIOD_SECONDS - 5:
        sys.exit("the cluster took a whole period to set up; this computer is too busy")
    (script := log.with_name("job.sh")).write_text(SCRIPT)
    jobs = pd.read_csv(raw / "workload.csv", dtype="str").fillna({"dependency": "", "qos": "normal"})
    waiting, ids, shares, priorities = list(jobs.itertuples()), {}, [], []
    second, next_look = 0, 3 * PERIOD_SECONDS // 2
    while waiting or second % 5 or slurm("squeue", "--noheader"):
        second += 1
        time.sleep(max(origin + second - time.time(), 0))
        while waiting and int(waiting[0].submit) <= second:
            job = waiting.pop(0)
            options = [f"--nodes={job.cores}", f"--time={int(job.requested_time) // 60}", f"--qos={job.qos}"]
            if job.dependency:
                options.append("--dependency=afterany:" + ":".join(ids[name] for name in job.dependency.split(":")))
            options += [f"--job-name={job.job_id}", "--output=/dev/null", "--parsable", script, job.runtime]
            ids[job.job_id] = slurm("sbatch", *options, user=job.user, cwd="/").strip()
        if second == next_look:
            next_look += PERIOD_SECONDS
            rows = slurm("sshare", "-anP", "--format=Account,User,RawUsage,LevelFS,FairShare").splitlines()
            shares += [f"{second}|{row.strip()}" for row in rows]
            priorities += [f"{second}|{row}" for row in slurm("sprio", "-h", "--format=%i|%Y").splitlines()]

    fields = "--format=JobName,JobIDRaw,Submit,Eligible,Start,End,State,Flags,NodeList"
    while (accounting := slurm("sacct", "-aXnP", "--starttime=now-1days", fields)).count("COMPLETED") < len(jobs):
        if time.time() > origin + second + 30:
            sys.exit(f"not every job completed:\n{accounting}")
        time.sleep(1)
    texts = {"origin": str(origin), "sacct": accounting, "sshare": "\n".join(shares), "sprio": "\n".join(priorities)}
    for name, text in (texts | {"log": log.read_text(), "config": slurm("scontrol", "show", "config")}).items():
        (raw / name).write_text(text)


def tables_of(raw: Path) -> dict[str, pd.DataFrame]:
    """One run's tables, with times in seconds from its time 0. The controller's log gives them to the millisecond."""
    origin, log = int((raw / "origin").read_text()), (raw / "log").read_text()

    def printed(command: str, columns: str) -> pd.DataFrame:
        return pd.read_csv(StringIO((raw / command).read_text() + "\n"), sep="|", names=columns.split())

    def since_origin(stamps: Iterable[str]) -> list[float]:
        return [round(log_seconds(stamp) - origin, 3) for stamp in stamps]

    accounted = printed("sacct", "job_id number submit eligible start end state flags node_list").set_index("number")
    jobs = accounted[["job_id", "node_list"]].assign(eligible=accounted.eligible - origin)
    jobs["loop"] = np.where(accounted["flags"].str.contains("SchedBackfill"), "backfill", "main")
    for name, words in {
        "submit": "submit_batch_job:",
        "start": "(?:Allocate|Started)",
        "end": "_job_complete:",
    }.items():
        stamps = {int(number): stamp for stamp, number in re.findall(rf"\[(\S+)\].*{words} JobId=(\d+)", log)}
        jobs[name] = pd.Series(since_origin(stamps.values()), list(stamps))
    asked = pd.read_csv(raw / "workload.csv")[["job_id", "user", "qos", "cores", "requested_time", "dependency"]]

    plans = []
    for stamp, cycle in re.findall(r"\[(\S+)\][^\n]*backfill: beginning(.*?)(?:completed testing|no jobs)", log, re.S):
        for number, begin, reserved, taken in re.findall(
            r"JobId=(\d+) (?:to start at (\S+),.* on nodes (\S+)|in batch on (\S+))", cycle
        ):
            time, start = since_origin([stamp, begin or stamp])
            plans.append((time, jobs.job_id[int(number)], int(start), reserved or taken))
    priorities = printed("sprio", "time job_id priority")
    return {
        "jobs": asked.fillna({"qos": "normal"}).merge(jobs, on="job_id"),
        "plans": pd.DataFrame(plans, columns=["time", "job_id", "start", "node_list"]),
        "shares": printed("sshare", "time account user usage level_fs fair_share").dropna(subset="user"),
        "priorities": priorities.assign(job_id=priorities.job_id.map(jobs.job_id)),
    }


def digest(runs: dict[str, Path], folder: Path, nodes: int) -> None:
    tables = {run: tables_of(raw) for run, raw in runs.items()}
    for name in ("jobs", "plans", "shares", "priorities"):
        table = pd.concat({run: own[name] for run, own in tables.items()}, names=["run"]).reset_index("run")
        write_csv(table, folder / f"{name}.csv")
    cluster = {"nodes": nodes, "qos": QOS, "accounts": ACCOUNTS, "users": [("root", "root", 1), *USERS]}
    write_text(folder / "cluster.json", json.dumps(cluster) + "\n")
    write_text(folder / "config.txt", (next(iter(runs.values())) / "config").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="by default, data/slurm-recording")
    parser.add_argument("--short", action="store_true", help="a dozen jobs in two minutes; needs --out")
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(options.drive)
    elif options.short:
        if options.out is None:
            parser.error("--short needs --out, so that it doesn't replace the full recording")
        record({"short": short_workload()}, options.out, nodes=8)
    else:
        kinds = {"unwrapped": workload(False), "wrapped": workload(True)}
        record(
            kinds | {f"{name} again": jobs for name, jobs in kinds.items()},
            options.out or shipped("data", "slurm-recording"),
        )


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
