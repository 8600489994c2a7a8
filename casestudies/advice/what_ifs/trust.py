"""On which machine a log is replayed, and how well that replay gives the log's own waits."""

from dataclasses import replace

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs.replayed import ReplayedSite
from casestudies.advice.what_ifs.scenario import Scenario
from casestudies.base.clock import MINUTE
from casestudies.base.notes import Note, words
from casestudies.errors import InputError
from casestudies.estimators.capacities import has_real_nodes, inferred_cluster
from casestudies.estimators.usage import span_of
from casestudies.exports import still_pending
from casestudies.metadata import Metadata
from casestudies.simulators.site_rules import require_agreement

TRUSTED_FACTOR, FAILED_FACTOR = 1.5, 3
_MUCH_OF_THE_WAITING = 0.2
_THIRDS = ["first", "second", "last"]


class Scored:
    """The `model`'s `outcome` for the site as it is. `factor` is how far its mean waits are from the record.

    `table` has those by `part` of the log, and `factors` has the factor of each partition and each account.
    """

    def __init__(self, jobs: pd.DataFrame, model: ReplayedSite, description: str) -> None:
        self.model, self.description, self.outcome = model, description, model.outcome(model.now)
        scored, replayed = model.scored, self.outcome.waits
        # Of a pending job, the log has only its wait so far.
        waits = scored.assign(model=np.where(scored.is_pending, np.minimum(replayed, scored.recorded), replayed))
        if (waits := waits.dropna(subset=["model", "recorded"])).empty:
            raise InputError("none of the log's jobs can run on the machine as it is described")
        third = pd.Series(pd.Categorical.from_codes(np.arange(len(waits)) * 3 // len(waits), _THIRDS), waits.index)
        partition = waits.partition.astype("str").fillna("")
        parts = {"all": pd.Series("", waits.index), "third": third, "partition": partition}
        tables = {kind: _mean_waits(waits, by) for kind, by in parts.items()}
        self.table = pd.concat(tables, names=["kind", "part"]).reset_index()
        self.factors = {by: _mean_waits(waits, waits[by].astype("str")).factor for by in ("partition", "account")}
        # Errors of opposite sign, in two partitions or at two times, must not cancel.
        cells = _mean_waits(waits, [partition, third])
        self.factor = mean_factor(cells.factor, cells.jobs * (cells.model + cells.recorded + MINUTE))

        self.notes = list(model.now.notes)
        if model.first > span_of(jobs)[0]:
            template = "To save time, only the last {count:,} jobs are replayed."
            self.notes.append(Note("last_jobs_only", template, count=len(scored)))
        elif (jobs.submit < model.first).any():
            template = "Waiting from before the export's period isn't counted, so a what-if's mean waits are lower."
            self.notes.append(Note("waiting_before_period", template))
        if unplaced := int((np.isnan(replayed) & ~scored.is_pending).sum()):
            template = "{count:,} of the jobs can't run on the machine as it is described, and are left out."
            self.notes.append(Note("jobs_dont_fit", template, count=unplaced))
        self.failure = ""
        if self.factor > FAILED_FACTOR:
            self.failure = words(f"the model misses the log's own waits by a factor of {self.factor:,.1f}")
        elif unplaced > len(waits):
            self.failure = words("most jobs don't fit the machine as described")
        self.is_trusted = self.factor <= TRUSTED_FACTOR and not self.failure


def scored_replay(jobs: pd.DataFrame, now: Scenario, short: pd.DataFrame, most_jobs: int | None) -> Scored:
    """On the nodes that the site file states. Or on those that the log shows, if they matter. Or else on a pool.

    `short` is the log's table of `shortages`.
    """
    now = replace(now, notes=(*require_agreement(jobs), *now.notes))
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


def _scored(jobs: pd.DataFrame, now: Scenario, most_jobs: int | None, description: str) -> Scored:
    """Pending jobs are replayed too, unless the model is better without them: then something unknown holds them."""
    score = Scored(jobs, ReplayedSite(jobs, now, most_jobs, has_backlog=True), description)
    if score.is_trusted or (pending := still_pending(jobs)) is None:
        return score
    without = Scored(jobs, ReplayedSite(jobs, now, most_jobs, has_backlog=False), description)
    is_most = pending.wait.sum() > without.model.scored.recorded.sum()
    template = "The model can't tell what holds the {count:,} jobs that were still pending, and leaves them out."
    without.notes.append(Note("backlog_unexplained" if is_most else "backlog_left_out", template, count=len(pending)))
    return without if without.factor < score.factor else score


def mean_factor(factors: pd.Series, weights: pd.Series) -> float:
    return float(np.exp((np.log(factors) * weights).sum() / weights.sum())) if weights.any() else 1.0


def _mean_waits(waits: pd.DataFrame, by: pd.Series | list[pd.Series]) -> pd.DataFrame:
    """Their `factor` is the larger over the smaller, with a minute added to both so that zeros compare."""
    means = {"jobs": ("model", "size"), "recorded": ("recorded", "mean"), "model": ("model", "mean")}
    table = waits.groupby(by, sort=False).agg(**means)
    ratio = (table.model + MINUTE) / (table.recorded + MINUTE)
    return table.assign(factor=np.maximum(ratio, 1 / ratio))
