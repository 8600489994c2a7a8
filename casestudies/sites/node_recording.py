"""What a real Slurm did on unlike nodes, as tools/record_slurm_nodes.py saved it, beside the model."""

from pathlib import Path

import pandas as pd

from casestudies.base.files import shipped
from casestudies.errors import unknown
from casestudies.logs import read_log
from casestudies.simulators import simulate


class NodeRecording:
    """One run. `jobs` is its `sacct` export, read with its site file as an operator's would be."""

    def __init__(self, run: str, folder: Path | None = None) -> None:
        folder = folder or shipped("data", "slurm-nodes")
        if run not in (runs := sorted(path.name.partition(".")[0] for path in folder.glob("*.sacct.txt.gz"))):
            raise unknown("recorded run", run, runs)
        export = folder / f"{run}.sacct.txt.gz"
        self.jobs = read_log(export, site=folder / "site.toml", cache=False)
        self._kinds = pd.read_csv(folder / f"{run}.kinds.txt.gz", sep="|", dtype="str").groupby("JobID").JobName.first()

    def waits(self) -> pd.DataFrame:
        """Each job's `kind`, and its `wait` from first submission to last start: recorded, and in a free replay."""
        real = self.jobs.groupby("job_id").agg({"submit": "min", "start": "max"})
        # A recorded eligible time is only when Slurm first looked at the job.
        model = simulate(self.jobs.drop(columns="eligible"), "slurm").groupby("job_id")
        waits = {"wait": real.start - real.submit, "model_wait": model.start.max() - real.submit}
        runs = {"runs": self.jobs.groupby("job_id").size(), "model_runs": model.size()}
        return pd.DataFrame({"kind": self._kinds, **waits, **runs})
