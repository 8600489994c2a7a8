"""Record a real Slurm before and after some changes. It takes 45 minutes, and needs what private_slurm.py does.

    python tools/record_what_ifs.py [--mixed] [--out FOLDER] [--short]

One workload runs three times on a cluster, and on each changed one. docs/report.md describes the files.
"""

import argparse
import gzip
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from record_slurm import side_by_side, slurm

from casestudies.base.files import shipped, write_text
from casestudies.cluster.sacctmgr import ASSOC_COMMAND
from casestudies.logs.formats.slurm import ADVICE

USERS = {"ada": "physics", "bo": "physics", "cy": "biology", "di": "biology", "ed": "vision", "flo": "owners"}
# Each kind's partition, users, jobs a minute, runtimes in seconds and options.
KINDS = {
    "long": ("cpu", ["ada", "bo"], 2.0, (70, 170), ["-n4 --mem=4000", "-n8 --mem=8000"]),
    "short": ("cpu", ["cy", "di"], 11.0, (6, 30), ["-n1 --mem=1000", "-n2 --mem=2000", "-n4 --mem=4000"]),
    "gpu": ("gpu", ["ed", "di"], 6.0, (10, 50), [f"-n2 --mem=8000 --gres=gpu:{n}" for n in (1, 1, 1, 2)]),
    "owned": ("owned", ["flo"], 1.5, (20, 50), ["-n4 --mem=4000", "-n8 --mem=8000"]),
}
MIXED_KINDS = {
    "small": ("cpu", ["cy", "di"], 8.0, (6, 40), ["-n1 --mem=1000", "-n2 --mem=2000", "-n4 --mem=4000"]),
    "large": ("cpu", ["ada"], 2.0, (20, 50), ["-n2 --mem=60000"]),
    "a100": ("gpu", ["ed"], 3.5, (10, 50), ["-n2 --mem=8000 --gres=gpu:a100:1"]),
    "v100": ("gpu", ["bo"], 3.0, (10, 50), ["-n2 --mem=8000 --gres=gpu:v100:1"]),
    "bulk": ("cpu", ["flo"], 7.0, (15, 30), ["-n4 --mem=4000 --qos=bulk"]),
}
CHANGES = ["before", "gpu-node", "time-limit", "preemptible", "weights"]
# By mixed cluster, the megabytes that a user may hold under the QOS bulk. Its jobs come faster than that lets them run.
BULK_MB = {"mixed": 8000, "mixed-a100": 8000, "mixed-limit": 12000}
SEED, REPEATS, LIMIT_SECONDS = 17, 3, 60
# A job with time left over submits the rest of itself, as one that restarts from a checkpoint would.
SCRIPT = """#!/bin/bash
piece=$(( $1 < $2 ? $1 : $2 ))
sleep "$(( piece * 1000000 - 10#${EPOCHREALTIME#*.} ))e-6"
if (( $1 > piece )); then sbatch "${@:3}" "$(dirname "$SLURM_CONF")/job.sh" $(( $1 - piece )) "${@:2}"; fi
"""


def cluster(change: str) -> list[str]:
    """The options of private_slurm.py."""
    gpu_nodes = 2 + (change == "gpu-node")
    nodes = [f"{name} CPUs=8 RealMemory=32000" for name in ("c1", "c2", "c3", "c4", "o1", "o2")]
    nodes += [f"g{n + 1} CPUs=8 RealMemory=64000 Gres=gpu:2" for n in range(gpu_nodes)]
    minutes = LIMIT_SECONDS // 60 if change == "time-limit" else 10
    partitions = [
        f"cpu Nodes=c[1-4] Default=YES PriorityTier=10 PreemptMode=OFF MaxTime={minutes}",
        f"gpu Nodes=g[1-{gpu_nodes}] PriorityTier=10 PreemptMode=OFF MaxTime=10",
        "owned Nodes=o[1-2] PriorityTier=10 PreemptMode=OFF MaxTime=10 AllowAccounts=owners",
    ]
    if change == "preemptible":
        partitions.append("spare Nodes=o[1-2] PriorityTier=1 MaxTime=10")
    settings = {
        "SelectTypeParameters": "CR_Core_Memory",
        "SchedulerParameters": "bf_interval=5,bf_resolution=1,batch_sched_delay=0",
        "AccountingStorageEnforce": "limits",
        "PreemptType": "preempt/partition_prio",
        "PreemptMode": "REQUEUE",
        "AuthInfo": "cred_expire=10",
        "OverTimeLimit": 1,  # A piece uses all of its limit, and must live to submit the next.
        "PriorityCalcPeriod": 1,
        "PriorityMaxAge": 10,
        "PriorityWeightAge": 10000,
        "PriorityWeightFairshare": 100000 * (change == "weights"),
    }
    if change in BULK_MB:
        models = {"v1": "v100", "v2": "v100", "a1": "a100"} | ({"a2": "a100"} if change == "mixed-a100" else {})
        nodes = ["login1 CPUs=32 RealMemory=64000", "f1 CPUs=8 RealMemory=128000 Weight=5"]
        nodes += [f"c{n} CPUs=8 RealMemory=32000" for n in (1, 2)]
        nodes += [f"{name} CPUs=8 RealMemory=64000 Gres=gpu:{model}:2" for name, model in models.items()]
        partitions = ["cpu Nodes=c[1-2],f1 Default=YES MaxTime=10", f"gpu Nodes={','.join(models)} MaxTime=10"]
        settings |= {"PreemptType": "", "PreemptMode": "", "AccountingStorageEnforce": "limits,qos"}
        settings["AccountingStorageTRES"] = "gres/gpu,gres/gpu:a100,gres/gpu:v100"
    options = [*(f"--node={node}" for node in nodes), *(f"--partition={partition}" for partition in partitions)]
    return [
        *options,
        *(f"--user={name}" for name in USERS),
        *(f"--set={key}={value}" for key, value in settings.items()),
    ]


def workload(change: str, seconds: int, speed: int = 1) -> pd.DataFrame:
    """The same jobs for every change. Their users respect a shorter limit, and name a spare partition too."""
    rng, parts = np.random.default_rng(SEED), []
    for partition, users, rate, (shortest, longest), options in (MIXED_KINDS if change in BULK_MB else KINDS).values():
        count = round(rate * speed * seconds / 60)
        columns = {
            "submit": rng.integers(0, seconds, count),
            "runtime": rng.integers(shortest, longest, count) // speed,
        }
        choices = {"user": rng.choice(users, count), "options": rng.choice(options, count)}
        parts.append(pd.DataFrame(columns | choices).assign(partition=partition))
    jobs = pd.concat(parts).sort_values("submit", kind="stable")
    jobs["minutes"] = np.ceil((jobs.runtime + 5) * rng.uniform(1, 2, len(jobs)) / 60).astype(int)
    is_limited = (jobs.partition == "cpu") & (change == "time-limit")
    return jobs.assign(
        change=change,
        piece=jobs.runtime.mask(is_limited, LIMIT_SECONDS),
        minutes=jobs.minutes.mask(is_limited, LIMIT_SECONDS // 60),
        partition=jobs.partition.replace({"cpu": "cpu,spare"} if change == "preemptible" else {}),
    )


def drive(raw: Path) -> None:
    """Inside the cluster. It is exported once when the last job has been submitted, and once when all have ended."""
    os.environ["SLURM_TIME_FORMAT"] = "%s"
    slurm("sacctmgr", "-i", "add", "account", ",".join(set(USERS.values())))
    jobs, qos = pd.read_csv(raw / "workload.csv"), "normal"
    if bulk_mb := BULK_MB.get(jobs.change[0]):
        slurm("sacctmgr", "-i", "add", "qos", "bulk", f"MaxTRESPU=mem={bulk_mb}")
        slurm("sacctmgr", "-i", "modify", "qos", "normal", "set", "MaxTRESPU=cpu=12,gres/gpu:v100=3", "MaxWall=5")
        qos = "normal,bulk"
    for user, account in USERS.items():
        slurm("sacctmgr", "-i", "add", "user", user, f"account={account}", f"qos={qos}")
    conf = Path(os.environ["SLURM_CONF"])
    (script := conf.with_name("job.sh")).write_text(SCRIPT)
    export, origin = ADVICE[ADVICE.index("sacct") :].split(), int(time.time()) + 3
    for job in jobs.itertuples():
        time.sleep(max(origin + job.submit - time.time(), 0))
        options = [
            *job.options.split(),
            "-N1",
            f"-p{job.partition}",
            f"-t{job.minutes}",
            f"-J{job.Index}",
            "-o/dev/null",
        ]
        slurm("sbatch", *options, script, job.runtime, job.piece, *options, user=job.user, cwd="/")
    texts = {"midway.txt": slurm(*export)}
    while slurm("squeue", "--noheader"):
        time.sleep(2)
    time.sleep(8)  # For the database.
    texts |= {
        "sacct.txt": slurm(*export),
        "names.txt": slurm(*export[:-1], "JobID,JobName"),
        "assoc.txt": slurm(*ASSOC_COMMAND.split()),
        "qos.txt": slurm("sacctmgr", "-P", "show", "qos"),
        "slurm.conf": conf.read_text(),
    }
    for name, text in texts.items():
        (raw / name).write_text(text)


def record(workloads: dict[str, pd.DataFrame], repeat: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with side_by_side(workloads, {change: cluster(change) for change in workloads}, __file__) as runs:
        for change, raw in runs.items():
            for name in ("sacct.txt", "names.txt", *(["midway.txt"] if change in ("before", "mixed") else [])):
                packed = gzip.compress((raw / name).read_bytes(), mtime=0)
                (folder / f"{change}-{repeat}.{name}.gz").write_bytes(packed)
            write_text(folder / f"{change}.conf", (raw / "slurm.conf").read_text())
            qos = f"{change}.qos.txt" if change in BULK_MB else "qos.txt"
            write_text(folder / qos, (raw / "qos.txt").read_text())
            write_text(folder / "assoc.txt", (raw / "assoc.txt").read_text())
            write_text(folder / f"{change}.toml", f'slurm_conf = "{change}.conf"\nsacctmgr = ["assoc.txt", "{qos}"]\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="by default, data/slurm-what-ifs")
    parser.add_argument("--mixed", action="store_true", help="the cluster with unlike nodes, QOS limits and a backlog")
    parser.add_argument("--short", action="store_true", help="one run of two minutes, before any change; needs --out")
    parser.add_argument("--drive", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        drive(options.drive)
    elif not options.short:
        for repeat in range(1, REPEATS + 1):
            workloads = {change: workload(change, 600) for change in (BULK_MB if options.mixed else CHANGES)}
            record(workloads, repeat, options.out or shipped("data", "slurm-what-ifs"))
    elif options.out is None:
        parser.error("--short needs --out, so that it doesn't replace the full recording")
    else:
        record({"before": workload("before", 60, speed=3)}, 1, options.out)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
