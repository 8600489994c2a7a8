"""What a real Slurm did, as tools/record_slurm.py wrote it down, beside what the model does. See docs/slurm.md."""

import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, MINUTE, WEEK
from casestudies.base.files import shipped
from casestudies.errors import unknown
from casestudies.jobs.table import job_table
from casestudies.simulators import (
    Account,
    FirstFit,
    Machine,
    Multifactor,
    Outage,
    Policy,
    Simulation,
    User,
    read_slurm_settings,
    simulate,
)

_TIMES = ["submit", "start", "end"]
_PASS_SECONDS = 0.05  # Starts closer than this belong to one pass of the main loop.


class SlurmRecording:
    """One run. `jobs` and `plans` are the recorded tables; the other tables have the model's values too."""

    def __init__(self, run: str, folder: Path | None = None) -> None:
        self._run, self._folder = run, folder or shipped("data", "slurm-recording")
        cluster = json.loads((self._folder / "cluster.json").read_text(encoding="utf-8"))
        tree: list[Account | User] = [Account(*row) for row in cluster["accounts"]]
        tree += [User(*row) for row in cluster["users"]]
        policy = read_slurm_settings(self._folder / "config.txt")[0]
        assert isinstance(policy.priority, Multifactor)
        self._priority = replace(policy.priority, associations=tree, qos=cluster["qos"])
        self.policy, self.cores = replace(policy, priority=self._priority), cluster["nodes"]
        self.jobs, self.plans = self._table("jobs"), self._table("plans")
        # Slurm's own clock has whole seconds.
        whole = self.jobs.astype(dict.fromkeys(_TIMES, int))
        self._whole = job_table(whole.assign(runtime=whole.end - whole.start), cores=self.cores)

    def schedules(self) -> pd.DataFrame:
        """Each job's `start` and `wait`, and its `model_start` and `model_wait` in a free replay of the whole run."""
        # The recorded eligible times follow from the real ends, which a free replay must not know.
        model = simulate(self._whole.drop(columns="eligible"), self.policy)
        real = self._whole[["job_id", "user", "submit", "start", "end", "wait"]]
        return real.assign(model_start=model.start, model_end=model.end, model_wait=model.wait)

    def shares(self) -> pd.DataFrame:
        """What `sshare` printed, with the `model_level_fs` and `model_fair_share` that follow from the real starts."""
        real, model = self._table("shares"), self._following[0].query("kind == 'user'")
        model = model.rename(columns={"name": "user", "level_fs": "model_level_fs", "fair_share": "model_fair_share"})
        columns = ["period", "user", "model_level_fs", "model_fair_share"]
        return real.assign(period=self._period(real.time)).merge(model[columns], "left", on=["period", "user"])

    def priorities(self) -> pd.DataFrame:
        """What `sprio` printed for jobs that weren't held, with the `model_priority`."""
        real = self._table("priorities")
        real = real[real.job_id.map(self.jobs.set_index("job_id").eligible) <= real.time]
        return real.assign(period=self._period(real.time)).merge(self._following[1], "left", on=["period", "job_id"])

    def passes(self) -> pd.DataFrame:
        """Each backfilling cycle, and each pass of the main loop that started a job, made again from the real state.

        A row for each job that waited then, in priority order: whether it `started`, and whether `model_started`.
        """
        jobs, main = self.jobs, self.jobs.start[self.jobs.loop == "main"].sort_values()
        passes = [(time, "main") for time in main[~(main.diff() < _PASS_SECONDS)]]
        passes += [(time, "backfill") for time in self.plans.time.unique()]
        ends = dict(zip(jobs.job_id, jobs.end, strict=True))
        awaited = [max(map(ends.__getitem__, names.split(":"))) if names else 0 for names in jobs.dependency.fillna("")]
        ready, (start, end) = np.maximum(jobs.submit, awaited).to_numpy(), jobs[["start", "end"]].to_numpy().T
        priority = self._following[1].pivot(index="period", columns="job_id", values="model_priority")
        priority = priority.reindex(columns=jobs.job_id).to_numpy()
        rows = []
        for number, (time, loop) in enumerate(sorted(passes)):
            waiting = np.flatnonzero((ready <= time) & (time <= start))
            waiting = waiting[np.argsort(-priority[self._period(time), waiting], kind="stable")]
            # All states go into one replay, days apart. The timers fire on the whole day, but not a second later.
            moment = number * DAY + (loop == "main")
            rows += [(row, time, loop, moment) for row in (*np.flatnonzero((start < time) & (time < end)), *waiting)]
        states = pd.DataFrame(rows, columns=["row", "time", "loop", "submit"])
        states = states.join(jobs[["job_id", "cores", "requested_time", "start"]], on="row")
        seconds_run = (states.time.astype(int) - states.start.astype(int)).clip(lower=0)
        replayed = states[["submit", "cores"]].assign(runtime=1, requested_time=states.requested_time - seconds_run)
        model = simulate(replayed, Policy(self.policy.backfilling), self.cores)
        states = states.assign(started=states.start < states.time + _PASS_SECONDS, model_started=model.wait == 0)
        return states.loc[states.start >= states.time, ["time", "loop", "job_id", "started", "model_started"]]

    @cached_property
    def _following(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The model's shares and priorities in each period, with every job forced to run when it really did.

        A twin of each job joins the queue when the job became eligible. It asks for too long ever to start.
        """
        real = self._whole[["job_id", "user", "qos", "cores", "runtime"]]
        runs = real.assign(job_id=real.job_id + " itself", submit=self._whole.start, requested_time=real.runtime)
        twins = real.assign(submit=self._whole.eligible, requested_time=2 * WEEK)
        machine = Machine(self.cores, outages=[Outage(WEEK, 2 * WEEK)])
        replay = Simulation(pd.concat([runs, twins]), Policy(FirstFit(), self._priority), machine)
        shares, priorities = {}, {}
        for period in range(self._period(self._whole.end.max()) + 2):
            replay.run(until=(period + 1) * int(self._priority.PriorityCalcPeriod) * MINUTE)
            shares[period], priorities[period] = replay.fair_shares(), replay.priorities()
        share_table, priority_table = (
            pd.concat(t, names=["period"]).reset_index("period") for t in (shares, priorities)
        )
        return share_table, priority_table.rename(columns={"priority": "model_priority"})

    def _period(self, time: float | pd.Series) -> Any:
        return np.int64(time // (int(self._priority.PriorityCalcPeriod) * MINUTE))

    def _table(self, name: str) -> pd.DataFrame:
        table = pd.read_csv(self._folder / f"{name}.csv", dtype={"dependency": "str"})
        if name == "jobs" and self._run not in set(table.run):
            raise unknown("recorded run", self._run, table.run.unique())
        return table[table.run == self._run].drop(columns="run").reset_index(drop=True)
