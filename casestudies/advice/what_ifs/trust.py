"""On which machine a log is replayed, and how well that replay gives the log's own waits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.replayed import Outcome, ReplayedSite
from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.base.clock import MINUTE
from casestudies.base.notes import Note
from casestudies.errors import InputError
from casestudies.estimators.capacities import has_real_nodes, inferred_cluster
from casestudies.metadata import Metadata

TRUSTED_FACTOR, FAILED_FACTOR = 1.5, 3
_MUCH_OF_THE_WAITING = 0.2
_THIRDS = np.array(["first", "second", "last"])


@dataclass(frozen=True)
class Scored:
    """`factor` is how far the model's mean waits are from the record. `table` has them, by `part` of the log."""

    model: ReplayedSite
    outcome: Outcome  # Of the site as it is.
    factor: float
    table: pd.DataFrame
    description: str
    notes: list[Note]
    failure: str

    @property
    def is_trusted(self) -> bool:
        return self.factor <= TRUSTED_FACTOR and not self.failure


def scored_replay(jobs: pd.DataFrame, now: Scenario, short: pd.DataFrame, most_jobs: int) -> Scored:
    """On the nodes that the site file states. Or on those that the log shows, if they matter. Or else on a pool.

    `short` is the log's table of `shortages`.
    """
    scheduler = "your slurm.conf" if Metadata(jobs).slurm_conf else "oldest first, with backfilling"
    if now.cluster:
        return _scored(jobs, now, most_jobs, f"a replay on your nodes, under {scheduler}")
    inferred = inferred_cluster(jobs)
    beyond_cores = ["gpus", "memory"] if has_real_nodes(inferred) else ["gpus"]
    needs_nodes = short.share_of_waiting[short.short_of.isin(beyond_cores)].sum() >= _MUCH_OF_THE_WAITING
    if needs_nodes or has_real_nodes(inferred):
        description = f"a replay on the capacities inferred from the log, under {scheduler}"
        on_nodes = _scored(jobs, now.on(inferred), most_jobs, description)
        if needs_nodes or on_nodes.is_trusted:
            return on_nodes
    return _scored(jobs, now, most_jobs, f"a replay on one pool of {now.cores:,} cores, under {scheduler}")


def _scored(jobs: pd.DataFrame, now: Scenario, most_jobs: int, description: str) -> Scored:
    model = ReplayedSite(jobs, now, most_jobs)
    outcome = model.outcome(now)
    waits = model.scored.assign(model=outcome.waits).dropna(subset=["model", "recorded"])
    if waits.empty:
        raise InputError("none of the log's jobs can run on the machine as it is described")
    table = _mean_waits(waits)
    # Errors of opposite sign in two partitions must not cancel.
    own = table.loc["partition"]
    factor = float(np.exp(np.average(np.log(own.factor), weights=own.jobs * (own.model + own.recorded + MINUTE))))
    notes, unplaced = list(now.notes), int(np.isnan(outcome.waits).sum())
    if len(jobs) > most_jobs:
        template = "To save time, only the last {count:,} jobs are replayed."
        notes.append(Note("last_jobs_only", template, count=len(model.scored)))
    elif (jobs.submit < model.first).any():
        template = "Waiting from before the export's period isn't counted here, so these means are lower."
        notes.append(Note("waiting_before_period", template))
    if unplaced:
        template = "{count:,} of the jobs can't run on the machine as it is described, and are left out."
        notes.append(Note("jobs_dont_fit", template, count=unplaced))
    failure = ""
    if factor > FAILED_FACTOR:
        failure = f"the model misses the log's own waits by a factor of {factor:,.1f}"
    elif unplaced > len(waits):
        failure = "most jobs don't fit the machine as described"
    return Scored(model, outcome, factor, table.reset_index(), description, notes, failure)


def _mean_waits(waits: pd.DataFrame) -> pd.DataFrame:
    """Their `factor` is the larger over the smaller, with a minute added to both so that zeros compare."""
    parts = {
        "all": pd.Series("", waits.index),
        "third": pd.Series(_THIRDS[np.arange(len(waits)) * 3 // len(waits)], waits.index),
        "partition": waits.partition.astype("str").fillna(""),
    }
    means = {"jobs": ("model", "size"), "recorded": ("recorded", "mean"), "model": ("model", "mean")}
    table = pd.concat({kind: waits.groupby(by, sort=False).agg(**means) for kind, by in parts.items()})
    ratio = (table.model + MINUTE) / (table.recorded + MINUTE)
    return table.assign(factor=np.maximum(ratio, 1 / ratio)).rename_axis(["kind", "part"])
