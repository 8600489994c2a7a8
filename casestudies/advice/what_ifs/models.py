"""Which model of a site answers its what-ifs, and how well that model gives the log's own waits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.advice.fitted import FittedSite
from casestudies.advice.what_ifs.effects import miss_factor
from casestudies.advice.what_ifs.fitted import FittedPool
from casestudies.advice.what_ifs.replayed import Outcome, ReplayedSite
from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.base.clock import MINUTE
from casestudies.errors import InputError
from casestudies.estimators.capacities import has_real_nodes, inferred_cluster
from casestudies.metadata import Metadata
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.sweeps.workers import Workers

Model = ReplayedSite | FittedPool

TRUSTED_FACTOR, FAILED_FACTOR = 1.5, 3
_MUCH_OF_THE_WAITING = 0.2
_LIKE_THE_RECORD = 0.25  # Job by job, as a share of all waiting. No lucky mean comes so near.
_LEAST_CONGESTION = 0.05
_STRETCHES = 3


@dataclass(frozen=True)
class Scored:
    """`factor` is how far the model's mean waits are from the record. `table` has them, by `part` of the log."""

    model: Model
    outcome: Outcome  # Of the site as it is.
    factor: float
    table: pd.DataFrame
    description: str
    notes: list[str]
    failure: str = ""

    @property
    def is_trusted(self) -> bool:
        return self.factor <= TRUSTED_FACTOR and not self.failure


def best_model(jobs: pd.DataFrame, now: Scenario, short: pd.DataFrame, most_jobs: int, workers: Workers) -> Scored:
    """The nodes that the site file states. Or those that the log shows, if they matter. Or else a pool of cores.

    `short` is the log's table of `shortages`.
    """
    is_plain = now.policy == NAMED_POLICIES["easy"]
    scheduler = "your slurm.conf" if Metadata(jobs).slurm_conf else "oldest first, with backfilling"
    if now.cluster:
        return _replayed(jobs, now, most_jobs, f"a replay on your nodes, under {scheduler}")
    inferred = inferred_cluster(jobs)
    beyond_cores = ["gpus", *["memory"] * has_real_nodes(inferred)]
    needs_nodes = short.share_of_waiting[short.short_of.isin(beyond_cores)].sum() >= _MUCH_OF_THE_WAITING
    if needs_nodes or has_real_nodes(inferred):
        description = f"a replay on the capacities inferred from the log, under {scheduler}"
        on_nodes = _replayed(jobs, now.on(inferred), most_jobs, description)
        if needs_nodes or on_nodes.is_trusted:
            return on_nodes
    pool = _replayed(jobs, now, most_jobs, f"a replay on one pool of {now.cores:,} cores, under {scheduler}")
    recorded = pool.model.scored.recorded
    if not is_plain or (recorded - pool.outcome[0]).abs().sum() <= _LIKE_THE_RECORD * recorded.sum():
        return pool
    try:
        return _fitted(FittedPool(FittedSite(jobs, workers), now, 2 * most_jobs))
    except InputError:  # The log is too short.
        return pool


def _replayed(jobs: pd.DataFrame, now: Scenario, most_jobs: int, description: str) -> Scored:
    model = ReplayedSite(jobs, now, most_jobs)
    outcome = model.outcome(now)
    waits = model.scored.assign(model=outcome[0]).dropna(subset=["model", "recorded"])
    if waits.empty:
        raise InputError("none of the log's jobs can run on the machine as it is described")
    third = np.arange(len(waits)) * _STRETCHES // len(waits)
    parts = {
        "all": pd.Series("", waits.index),
        "third": pd.Series(np.array(["first", "second", "last"])[third], waits.index),
        "partition": waits.partition.astype("str").fillna(""),
    }
    means = {"jobs": ("model", "size"), "recorded": ("recorded", "mean"), "model": ("model", "mean")}
    table = pd.concat({kind: waits.groupby(by, sort=False).agg(**means) for kind, by in parts.items()})
    table = table.assign(factor=miss_factor(table.model, table.recorded)).rename_axis(["kind", "part"])
    # Errors of opposite sign in two partitions must not cancel.
    own = table.loc["partition"]
    factor = float(np.exp(np.average(np.log(own.factor), weights=own.jobs * (own.model + own.recorded + MINUTE))))
    notes, unplaced = list(now.notes), int(np.isnan(outcome[0]).sum())
    if (jobs.submit < model.first).any() and len(jobs) <= most_jobs:
        notes.append("Waiting from before the export's period isn't counted here, so these means are lower.")
    if unplaced:
        notes.append(f"{unplaced:,} of the jobs can't run on the machine as it is described, and are left out.")
    failure = _failure(factor) or "most jobs don't fit the machine as described" * (unplaced > len(waits))
    return Scored(
        model, outcome, factor, table.reset_index(), description, notes + _window(model, len(jobs), most_jobs), failure
    )


def _fitted(model: FittedPool) -> Scored:
    cuts = model.site.cuts()
    table = cuts.assign(kind="cut", factor=miss_factor(cuts.model, cuts.recorded))
    factor = float(np.exp(np.log(table.factor).mean()))
    failure = _failure(factor)
    if model.site.congestion_share() < _LEAST_CONGESTION and cuts.recorded.iloc[0] >= MINUTE:
        failure = failure or "the model knows only lack of cores, which explains little of the waiting here"
    description = "one pool of cores, with rules fitted to the first half of the log"
    notes = [f"The what-ifs replay the last {len(model.scored):,} jobs."] * (not failure)
    return Scored(model, model.outcome(model.now), factor, table, description, notes, failure)


def _failure(factor: float) -> str:
    return f"the model misses the log's own waits by a factor of {factor:,.1f}" * (factor > FAILED_FACTOR)


def _window(model: Model, job_count: int, most_jobs: int) -> list[str]:
    return [f"To save time, only the last {len(model.scored):,} jobs are replayed."] * (job_count > most_jobs)
