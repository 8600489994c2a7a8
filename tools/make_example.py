"""Write data/example/jobs.txt.gz: what `sacct` would show of three weeks on the invented cluster there.

python tools/make_example.py
"""

import gzip

import numpy as np
import pandas as pd

from casestudies import job_table, simulate
from casestudies.base.clock import DAY, HOUR
from casestudies.base.files import shipped
from casestudies.logs.site_file import apply_site, read_site

FIRST = 1_725_235_200  # Monday, 2 September 2024.
WARM_UP_DAYS, DAYS = 7, 21
# Partition, account, users, jobs a day, median hours, and the cores, gigabytes and GPUs that a job may have.
KINDS = [
    ("cpu", "physics", ["ada", "bo"], 14, 6.0, [(16, 32, 0), (32, 64, 0)]),
    ("cpu", "biology", ["cy", "di", "eve"], 90, 0.7, [(1, 4, 0), (4, 16, 0), (8, 32, 0)]),
    ("gpu", "vision", ["flo", "gus"], 27, 2.5, [(4, 32, 1), (4, 32, 1), (8, 64, 2)]),
    ("gpu", "biology", ["di"], 8, 1.5, [(2, 16, 1)]),
    ("chem", "chemistry", ["hal"], 4, 3.0, [(16, 32, 0), (32, 64, 0)]),
]


def submissions(rng: np.random.Generator) -> pd.DataFrame:
    parts, days = [], WARM_UP_DAYS + DAYS
    for partition, account, users, per_day, hours, shapes in KINDS:
        count = per_day * days
        runtime = rng.lognormal(np.log(hours * HOUR), 1, count).clip(10, 47 * HOUR).astype(int)
        hour = rng.normal(14, 4, count) % 24
        columns = {
            "submit": FIRST + (rng.integers(days, size=count) - WARM_UP_DAYS) * DAY + (hour * HOUR).astype(int),
            "runtime": runtime,
            "requested_time": np.ceil(runtime * rng.uniform(1, 8, count) / HOUR).clip(1, 48).astype(int) * HOUR,
            "user": rng.choice(users, count),
        }
        cores, gigabytes, gpus = np.array(shapes)[rng.integers(len(shapes), size=count)].T
        sizes = {"cores": cores, "memory_mb": 1000 * gigabytes, "gpus": gpus, "nodes": 1}
        parts.append(pd.DataFrame(columns | sizes).assign(queue=partition, account=account))
    return job_table(pd.concat(parts).sort_values("submit", kind="stable"))


def as_sacct(jobs: pd.DataFrame, now: int) -> str:
    jobs = jobs[(jobs.end >= FIRST) & (jobs.start <= now)]
    gpus = (",gres/gpu=" + jobs.gpus.astype("str")).where(jobs.gpus > 0, "")
    table = {
        "JobID": jobs.job_id,
        "User": jobs.user,
        "Account": jobs.account,
        "Partition": jobs.queue,
        "Submit": jobs.submit,
        "Start": jobs.start,
        "End": jobs.end.astype("str").where(jobs.end <= now, "Unknown"),
        "ElapsedRaw": jobs.end.clip(upper=now) - jobs.start,
        "AllocTRES": "cpu=" + jobs.cores.astype("str") + gpus + ",mem=" + jobs.memory_mb.astype("str") + "M,node=1",
        "NodeList": jobs.node_list,
        "TimelimitRaw": jobs.requested_time // 60,
        "State": np.where(jobs.end <= now, "COMPLETED", "RUNNING"),
    }
    return pd.DataFrame(table).to_csv(sep="|", index=False, lineterminator="\n")


if __name__ == "__main__":
    folder, jobs = shipped("data", "example"), submissions(np.random.default_rng(0))
    apply_site(jobs, read_site(folder / "site.toml"))
    text = as_sacct(simulate(jobs, "slurm"), FIRST + DAYS * DAY)
    (folder / "jobs.txt.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
