"""Clusters whose trouble is known, because it was planted. Their logs are simulated."""

import numpy as np
import pandas as pd

from casestudies import job_table, simulate
from casestudies.base.clock import DAY, HOUR
from casestudies.logs.site_file import apply_site, read_site

NODES = """
[[nodes]]
names = "c[1-4]"
cores = 16
memory_mb = 64000
[[nodes]]
names = "g1"
cores = 16
memory_mb = 64000
gpus = 4
[[nodes]]
names = "o[1-2]"
cores = 16
memory_mb = 64000
[[partitions]]
name = "cpu"
nodes = "c[1-4]"
[[partitions]]
name = "gpu"
nodes = "g1"
[[partitions]]
name = "owned"
nodes = "o[1-2]"
accounts = ["lab"]
"""


def stream(queue, running, cores, memory_mb=1000, gpus=0, hours=2.0, user="ada", account="science", days=20, seed=0):
    """Jobs of one shape, so many that `running` of them run on average."""
    rng = np.random.default_rng([seed, cores, memory_mb, gpus])
    count = round(running * days * 24 / hours)
    runtime = (rng.uniform(0.2, 1.8, count) * hours * HOUR).astype(int)
    times = {"submit": rng.integers(days * DAY, size=count), "runtime": runtime, "requested_time": 2 * runtime}
    sizes = {"cores": cores, "memory_mb": memory_mb, "gpus": gpus, "nodes": 1}
    return pd.DataFrame(times | sizes).assign(queue=queue, user=user, account=account)


def site_file(folder, text=NODES, name="site.toml"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def recorded(site, *streams):
    """As the site's scheduler ran them, and as `read_log` would give them with that site file."""
    jobs = job_table(pd.concat(streams).sort_values("submit", kind="stable"))
    apply_site(jobs, read_site(site))
    log = job_table(simulate(jobs, "slurm" if "slurm_conf" in read_site(site) else "easy"))
    apply_site(log, read_site(site))
    return log


def undescribed(log, *dropped):
    return job_table(log.drop(columns=list(dropped)))


CALM = [
    stream("cpu", 4, 4),
    stream("gpu", 0.3, 2, gpus=1, user="bo"),
    stream("owned", 0.5, 4, user="cy", account="lab"),
]
SHORT_OF = {
    "gpus": [CALM[0], stream("gpu", 3.6, 2, gpus=1, user="bo"), CALM[2]],
    "cores": [stream("cpu", 15, 4), *CALM[1:]],
    "memory": [stream("cpu", 7.4, 1, memory_mb=24000), CALM[0], *CALM[1:]],
}
