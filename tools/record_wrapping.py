"""Try wrapping on a real Slurm. Either experiment takes under 20 minutes, and needs what private_slurm.py does.

    python tools/record_wrapping.py wrapping|side-by-side [--out FOLDER]

Each case runs unwrapped and wrapped among the same other jobs, on the cluster of record_slurm.py and with its files.
`wrapping` has three cases among short jobs. `side-by-side` has one among long, wide jobs, three times over. It was
chosen because the model predicts a loss.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from record_slurm import PERIOD_SECONDS, USERS, record

from casestudies.base.files import shipped
from casestudies.workloads.workflows import Workflow


class Queue(NamedTuple):
    """Other users' jobs, and the times at which a workflow is submitted among them."""

    jobs: int
    nodes: list[int]
    runtime_seconds: tuple[int, int]
    moments: range


SHORT_JOBS = Queue(125, [1, 1, 1, 2, 2, 3, 4, 6, 8, 12], (10, 56), range(70, 510, 55))
LONG_JOBS = Queue(16, [6, 10, 12, 14], (80, 171), range(100, 660, 140))
CHAIN, SIDE_BY_SIDE = Workflow.grid(1, 7, 2, 25, 60), Workflow.grid(15, 1, 1, 30, 60)
# The user a1 is in an account without shares.
EXPERIMENTS = {
    "wrapping": {
        "a chain at a middling fair share": (CHAIN, "vertical", "workflow", SHORT_JOBS),
        "side by side at a middling fair share": (SIDE_BY_SIDE, "horizontal", "workflow", SHORT_JOBS),
        "side by side at the worst fair share": (SIDE_BY_SIDE, "horizontal", "a1", SHORT_JOBS),
    },
    "side-by-side": {f"run {number}": (SIDE_BY_SIDE, "horizontal", "workflow", LONG_JOBS) for number in (1, 2, 3)},
}


def workload(workflow: Workflow, user: str, queue: Queue) -> pd.DataFrame:
    """Workflows among the jobs of seven users. Together they offer about as much as the machine can do."""
    rng, count = np.random.default_rng(2023), queue.jobs
    runtime = rng.integers(*queue.runtime_seconds, count)
    others = {
        "submit": np.sort(rng.integers(11, 680, count)),
        "runtime": runtime,
        "cores": rng.choice(queue.nodes, count),
        "requested_time": 60 * np.ceil((runtime + 5) * rng.uniform(1, 3, count) / 60).astype(int),
        "user": rng.choice([name for name, _, _ in USERS[:7]], count),
        "qos": "normal",
        "job_id": [f"j{number}" for number in range(count)],
    }
    own = [workflow.jobs(time, prefix=f"w{number}-").assign(user=user) for number, time in enumerate(queue.moments)]
    jobs = pd.concat([pd.DataFrame(others), *own]).sort_values("submit", kind="stable")
    return jobs.assign(submit=jobs.submit + PERIOD_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--out", type=Path, help="by default, data/slurm-EXPERIMENT")
    options, workloads = parser.parse_args(), {}
    for case, (workflow, wrapper, user, queue) in EXPERIMENTS[options.experiment].items():
        workloads[f"{case}, unwrapped"] = workload(workflow, user, queue)
        workloads[f"{case}, wrapped"] = workload(workflow.wrap(wrapper), user, queue)
    record(workloads, options.out or shipped("data") / f"slurm-{options.experiment}")


if __name__ == "__main__":
    main()
