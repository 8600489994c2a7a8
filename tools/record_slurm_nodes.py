"""Record a real Slurm on ten unlike nodes. It takes 20 minutes, and needs what private_slurm.py does.

    python tools/record_slurm_nodes.py [--out FOLDER] [--short]

Two workloads run three times each, side by side, to show how far Slurm differs from itself. What an operator would
export is kept as it is printed. Beside it go each job's kind, and the starts, ends and backfilling cycles from the log.
"""

import argparse
import gzip
import os
import re
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from record_slurm import log_seconds, side_by_side, slurm

from casestudies.base.files import shipped, write_text
from casestudies.cluster.sacctmgr import ASSOC_COMMAND
from casestudies.logs.formats.slurm import ADVICE

NODES = [
    "b1 CPUs=16 RealMemory=128000 Features=new,big Weight=20",
    *(f"c{n} CPUs=8 RealMemory=16000 Features=old" for n in (1, 2, 3, 4)),
    *(f"d{n} CPUs=16 RealMemory=32000 Features=new" for n in (1, 2, 3)),
    "g1 CPUs=8 RealMemory=64000 Features=new Weight=30 Gres=gpu:a100:2",
    "g2 CPUs=8 RealMemory=64000 Features=old Weight=30 Gres=gpu:t4:2",
]
PARTITIONS = [
    "main Nodes=b1,c[1-4],d[1-3] Default=YES PriorityTier=10 PreemptMode=OFF MaxTime=10",
    "gpu Nodes=g[1-2] PriorityTier=10 PreemptMode=OFF MaxTime=10 PriorityJobFactor=4 "
    'TRESBillingWeights="CPU=1,GRES/gpu=8"',
    "low Nodes=c[3-4],d3,g[1-2] PriorityTier=1 MaxTime=10",
]
SETTINGS = {
    "SelectTypeParameters": "CR_Core_Memory",
    "SchedulerParameters": "bf_interval=5,bf_resolution=1,batch_sched_delay=0",
    "AccountingStorageEnforce": "limits",
    "AccountingStorageTRES": "gres/gpu,gres/gpu:a100,gres/gpu:t4",
    "PreemptType": "preempt/partition_prio",
    "PreemptMode": "REQUEUE",
    "AuthInfo": "cred_expire=10",  # A requeued job waits for so long.
    "PriorityCalcPeriod": 1,
    "PriorityDecayHalfLife": 10,
    "PriorityMaxAge": 10,
    "PriorityWeightAge": 10000,
    "PriorityWeightFairshare": 2000,
    "PriorityWeightJobSize": 2000,
    "PriorityWeightPartition": 1000,
    "PriorityWeightTRES": "CPU=500,Mem=500,GRES/gpu=1000",
    "DebugFlags": "Backfill",
    "SlurmctldDebug": "verbose",  # For the priority of each job that a cycle tests.
}
USERS = {"ada": "physics", "bo": "physics", "cy": "biology", "di": "biology", "ed": "vision", "flo": "vision"}
# Each kind's share of the submissions, and the options that one of them may have.
KINDS = {
    "small": (0.34, [f"-N1 -n{n} --mem={n * each}" for n in (1, 2, 4, 6) for each in (500, 1500)]),
    "wide": (
        0.12,
        [f"-N{n} --ntasks-per-node={each} --mem-per-cpu=1000" for n, each in [(2, 4), (2, 8), (3, 8), (2, 16)]],
    ),
    "memory": (0.07, ["-N1 -n4 --mem=60000", "-N1 -n2 --mem=24000", "-N1 -n8 --mem=100000"]),
    "feature": (0.10, ["-N1 -n8 --mem=8000 -C old", "-N1 -n12 --mem=12000 -C new", "-N1 -n4 --mem=4000 -C old|big"]),
    "array": (0.04, [f"-N1 -n{n} --mem={1000 * n} --array=1-{tasks}" for n, tasks in [(2, 8), (4, 6), (2, 26)]]),
    "gpu": (
        0.17,
        [f"-p gpu -N1 -n{n} --mem=8000 --gres=gpu:{gpus}" for n, gpus in [(2, 1), (4, 1), (4, 2), (2, "a100:1")]],
    ),
    "low": (0.16, [f"-p low -N1 -n{n} --mem={1000 * n}" for n in (1, 2, 4)]),
}
SEEDS = {"first": 1, "second": 2}
# It ends on a whole second, so the scheduler, which looks once a second, sees the end within that second.
SCRIPT = '#!/bin/bash\nexec sleep "$(( $1 * 1000000 - 10#${EPOCHREALTIME#*.} ))e-6"\n'


def workload(seed: int, count: int, seconds: int, longest: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    kinds = rng.choice(list(KINDS), count, p=[share for share, _ in KINDS.values()])
    runtime = rng.integers(longest // 6, longest, count)
    columns = {
        "submit": np.sort(rng.integers(0, seconds, count)),
        "kind": kinds,
        "options": [rng.choice(KINDS[kind][1]) for kind in kinds],
        "runtime": runtime,
        "minutes": np.ceil((runtime + 5) * rng.uniform(1, 3, count) / 60).astype(int),
        "user": rng.choice(list(USERS), count),
    }
    return pd.DataFrame(columns)


def drive(raw: Path) -> None:
    """Inside the cluster."""
    os.environ["SLURM_TIME_FORMAT"] = "%s"
    slurm("sacctmgr", "-i", "add", "account", ",".join(set(USERS.values())))
    slurm("sacctmgr", "-i", "modify", "account", "physics", "set", "fairshare=2")
    slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxTRESPU=cpu=64,gres/gpu=3")
    for user, account in USERS.items():
        slurm("sacctmgr", "-i", "add", "user", user, f"account={account}")
    conf = Path(os.environ["SLURM_CONF"])
    (script := conf.with_name("job.sh")).write_text(SCRIPT)
    jobs, origin = pd.read_csv(raw / "workload.csv"), int(time.time()) + 3
    for job in jobs.itertuples():
        time.sleep(max(origin + job.submit - time.time(), 0))
        options = [*job.options.split(), f"--time={job.minutes}", f"--job-name={job.kind}", "--output=/dev/null"]
        slurm("sbatch", *options, script, job.runtime, user=job.user, cwd="/")
    while slurm("squeue", "--noheader"):
        time.sleep(2)
    time.sleep(8)  # For the database.
    export = ADVICE[ADVICE.index("sacct") :].split()
    texts = {
        "sacct.txt": slurm(*export),
        "kinds.txt": slurm(*export[:-1], "JobID,JobName"),
        "assoc.txt": slurm(*ASSOC_COMMAND.split()),
        "qos.txt": slurm("sacctmgr", "-P", "show", "qos"),
        "slurm.conf": conf.read_text(),
        "log": conf.with_name("slurmctld.log").read_text(),
    }
    for name, text in texts.items():
        (raw / name).write_text(text)


def events(log: str) -> pd.DataFrame:
    """From the controller's log, in its order: each backfilling `cycle`, the jobs that it did `test`, with their
    priority, and each job's `start`, in that cycle or not, and `end`."""
    job = r"JobId=(?P<job_id>\d+(?:_(?:\d+|\*))?)"
    patterns = {
        "cycle": "backfill: beginning",
        "test": rf"test for {job}\S* Prio=(?P<priority>\d+)",
        "backfill": rf"Started {job}",
        "start": rf"Allocate {job}",
        "end": rf"(?:_job_complete: {job}\S* done|Requeuing {job.replace('job_id', 'requeued')})",
    }
    rows = []
    for stamp, line in re.findall(r"(?m)^\[(\S+)\] (.*)", log):
        for event, pattern in patterns.items():
            if found := re.search(pattern, line):
                named = found.groupdict()
                job_id = named.get("job_id") or named.get("requeued")
                rows.append((round(log_seconds(stamp), 3), event, job_id, named.get("priority")))
    return pd.DataFrame(rows, columns=["time", "event", "job_id", "priority"])


def record(workloads: dict[str, pd.DataFrame], folder: Path) -> None:
    options = [*(f"--node={node}" for node in NODES), *(f"--partition={partition}" for partition in PARTITIONS)]
    options += [*(f"--user={name}" for name in USERS), *(f"--set={name}={value}" for name, value in SETTINGS.items())]
    folder.mkdir(parents=True, exist_ok=True)
    with side_by_side(workloads, options, __file__) as runs:
        for run, raw in runs.items():
            events((raw / "log").read_text()).to_csv(raw / "events.csv", index=False)
            for name in ("events.csv", "sacct.txt", "kinds.txt"):
                (folder / f"{run}.{name}.gz").write_bytes(gzip.compress((raw / name).read_bytes(), mtime=0))
        for name in ("slurm.conf", "assoc.txt", "qos.txt"):
            write_text(folder / name, (raw / name).read_text())
    write_text(folder / "site.toml", 'slurm_conf = "slurm.conf"\nsacctmgr = ["assoc.txt", "qos.txt"]\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="by default, data/slurm-nodes")
    parser.add_argument("--short", action="store_true", help="one run of two minutes; needs --out")
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(options.drive)
    elif not options.short:
        workloads = {f"{name}-{n}": workload(seed, 300, 840, 70) for name, seed in SEEDS.items() for n in (1, 2, 3)}
        record(workloads, options.out or shipped("data", "slurm-nodes"))
    elif options.out is None:
        parser.error("--short needs --out, so that it doesn't replace the full recording")
    else:
        record({"short": workload(3, 50, 30, 18)}, options.out)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
