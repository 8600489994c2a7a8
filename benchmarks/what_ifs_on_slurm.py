"""Predict what each change did on a real Slurm from the export before it, and compare with the runs after it."""

import numpy as np
import pandas as pd

from casestudies import read_log
from casestudies.advice import WhatIfs
from casestudies.base.files import shipped

FOLDER, REPEATS = shipped("data", "slurm-what-ifs"), (1, 2, 3)
# Each change, and the partition or account that it should affect most, or else cost.
CHANGES = {
    "gpu-node": ("A GPU node more", [("partition", "gpu")]),
    "time-limit": ("A shorter limit", [("account", "physics"), ("account", "biology")]),
    "preemptible": ("A pre-emptible partition", [("partition", "cpu")]),
    "weights": ("More weight on fair share", [("account", "physics"), ("account", "biology")]),
}
# These are predicted from the export at the last submission, when a backlog was still pending.
MIXED_CHANGES = {
    "mixed-a100": ("Mixed: an A100 node more", [("account", "vision")]),
    "mixed-limit": ("Mixed: a higher QOS limit on memory", [("account", "owners")]),
}


def real_waits(run: str) -> pd.DataFrame:
    """Each submitted job's time from submission to end without lasting work. Its pieces and lost runs share a name."""
    runs = read_log(FOLDER / f"{run}.sacct.txt.gz", cache=False)
    names = pd.read_csv(FOLDER / f"{run}.names.txt.gz", sep="|", dtype="str").groupby("JobID").JobName.first()
    runs = runs.assign(work=runs.runtime * (runs.status == "completed"), partition=runs.queue.astype("str"))
    jobs = runs.groupby(runs.job_id.map(names)).agg(
        {"submit": "min", "end": "max", "work": "sum", "partition": "first", "account": "first"}
    )
    return jobs.assign(
        wait=jobs.end - jobs.submit - jobs.work, partition=jobs.partition.replace(r".*spare.*", "cpu", regex=True)
    )


def compared() -> pd.DataFrame:
    return pd.concat([_compared("before", "sacct", CHANGES), _compared("mixed", "midway", MIXED_CHANGES)])


def _compared(cluster: str, export: str, changes: dict) -> pd.DataFrame:
    """Changes in the mean wait, in percent. Slurm's range is over the nine pairs of a run before and a run after."""
    logs = [read_log(FOLDER / f"{cluster}-{n}.{export}.txt.gz", site=FOLDER / f"{cluster}.toml") for n in REPEATS]
    models, before, rows = list(map(WhatIfs, logs)), [real_waits(f"{cluster}-{n}") for n in REPEATS], []
    for change, (title, groups) in changes.items():
        answers = [model.ask(FOLDER / f"{change}.toml") for model in models]
        after = [real_waits(f"{change}-{n}") for n in REPEATS]
        for kind, name in [("", "all"), *groups]:
            old, new = (
                [(jobs[jobs[kind] == name] if kind else jobs).wait.mean() for jobs in runs] for runs in (before, after)
            )
            pairs = 100 * (np.divide.outer(new, old) - 1)
            ours = [100 * (getattr(a, f"{kind}s")["mean"][name] if kind else a.change.mean) for a in answers]
            real = 100 * (np.mean(new) / np.mean(old) - 1)
            rows.append(
                (
                    title,
                    f"{kind} {name}".strip(),
                    np.mean(old),
                    real,
                    pairs.min(),
                    pairs.max(),
                    np.mean(ours),
                    min(ours),
                    max(ours),
                )
            )
    columns = ["change", "jobs", "seconds_before", "real", "real_low", "real_high", "ours", "ours_low", "ours_high"]
    table = pd.DataFrame(rows, columns=columns)
    is_near = ((table.ours - table.real).abs() <= 0.25 * table.real.abs()) | table.ours.between(
        table.real_low, table.real_high
    )
    return table.assign(is_met=is_near & (np.sign(table.ours) == np.sign(table.real)))


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    def ranged(name: str) -> list[str]:
        return [
            "{:+.0f}% ({:+.0f} to {:+.0f})".format(*row)
            for row in table[[name, f"{name}_low", f"{name}_high"]].to_numpy()
        ]

    columns = {"Change": table.change, "Jobs": table.jobs, "Wait before": table.seconds_before.map("{:.0f} s".format)}
    return pd.DataFrame(
        columns
        | {"Slurm": ranged("real"), "Predicted": ranged("ours"), "Target": np.where(table.is_met, "met", "missed")}
    )


if __name__ == "__main__":
    text = as_text(compared())
    for row in [text.columns, ["---"] * len(text.columns), *text.to_numpy()]:
        print(f"| {' | '.join(row)} |")
