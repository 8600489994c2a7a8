"""Try three cases of the wrapping advice on a real Slurm. It takes 16 minutes, and needs what private_slurm.py does.

    python tools/record_wrapping.py [--out FOLDER]

Each case runs unwrapped and wrapped among the same other jobs, on the cluster of record_slurm.py and with its files.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from record_slurm import PERIOD_SECONDS, USERS, record

from casestudies.base.files import shipped
from casestudies.workloads.workflows import Workflow

CHAIN, SIDE_BY_SIDE = Workflow.grid(1, 7, 2, 25, 60), Workflow.grid(15, 1, 1, 30, 60)
# The user a1 is in an account without shares.
CASES = {
    "a chain at a middling fair share": (CHAIN, "vertical", "workflow"),
    "side by side at a middling fair share": (SIDE_BY_SIDE, "horizontal", "workflow"),
    "side by side at the worst fair share": (SIDE_BY_SIDE, "horizontal", "a1"),
}


def workload(workflow: Workflow, user: str) -> pd.DataFrame:
    """Eight workflows among the jobs of seven users. Together they offer about as much as the machine can do."""
    rng, count = np.random.default_rng(2023), 125
    runtime = rng.integers(10, 56, count)
    others = {
        "submit": np.sort(rng.integers(11, 680, count)),
        "runtime": runtime,
        "cores": rng.choice([1, 1, 1, 2, 2, 3, 4, 6, 8, 12], count),
        "requested_time": 60 * np.ceil((runtime + 5) * rng.uniform(1, 3, count) / 60).astype(int),
        "user": rng.choice([name for name, _, _ in USERS[:7]], count),
        "qos": "normal",
        "job_id": [f"j{number}" for number in range(count)],
    }
    own = [workflow.jobs(70 + 55 * number, prefix=f"w{number}-").assign(user=user) for number in range(8)]
    jobs = pd.concat([pd.DataFrame(others), *own]).sort_values("submit", kind="stable")
    return jobs.assign(submit=jobs.submit + PERIOD_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="by default, data/slurm-wrapping")
    workloads = {}
    for case, (workflow, wrapper, user) in CASES.items():
        workloads[f"{case}, unwrapped"] = workload(workflow, user)
        workloads[f"{case}, wrapped"] = workload(workflow.wrap(wrapper), user)
    record(workloads, parser.parse_args().out or shipped("data", "slurm-wrapping"))


if __name__ == "__main__":
    main()
