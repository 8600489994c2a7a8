"""Replay a site as it is and as it might be, and compare the two."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs import likely
from casestudies.advice.what_ifs.effects import effects
from casestudies.advice.what_ifs.replayed import Outcome, ReplayedSite
from casestudies.advice.what_ifs.scenario import Scenario, read_scenario, scenario_of
from casestudies.advice.what_ifs.trust import scored_replay
from casestudies.base.clock import DAY
from casestudies.base.notes import Note, words
from casestudies.base.sweeps import Workers, sweep
from casestudies.cluster import describe_cluster, partitions_of
from casestudies.errors import InputError, require_positive, require_whole
from casestudies.estimators.capacities import has_real_nodes
from casestudies.estimators.intervals import Interval
from casestudies.estimators.partitions import partition_usage
from casestudies.estimators.shortages import shortages
from casestudies.estimators.usage import utilization
from casestudies.jobs.table import checked_jobs, labels

_FEWEST_JOBS_FOR_WORKERS = 10_000
_MORE_WORK = [0.05, 0.1, 0.2, 0.4, 0.8]
_BROKEN = 1.5  # Times today's turnaround.
_OFF_AFTER_MINUTES = 30


@dataclass(frozen=True)
class Answer:
    """`change` is that of the mean wait, as a share. Both waits are the model's. docs/what-ifs.md has the `totals`."""

    name: str
    change: Interval
    before_seconds: float
    after_seconds: float
    partitions: pd.DataFrame
    accounts: pd.DataFrame
    totals: Mapping[str, float]
    trusted: bool
    notes: list[Note]

    @property
    def delay_seconds(self) -> float:
        """How much later the mean job would end: through its wait, and through running longer."""
        return self.after_seconds - self.before_seconds + self.totals["added_runtime_seconds"]


class WhatIfs:
    """What-ifs for a log that was read with the site file of the site as it is, if there is one.

    Only the last `most_jobs` are replayed. If the model has failed its test, every question is refused.
    """

    def __init__(self, jobs: pd.DataFrame, workers: Workers = None, most_jobs: int = 100_000) -> None:
        self._jobs = jobs = checked_jobs(jobs)
        self._stated, self._short = scenario_of(jobs), shortages(jobs)
        self.score = scored_replay(jobs, self._stated, self._short, require_whole("most_jobs", most_jobs))
        self._model = self.score.model
        self._workers = workers if len(self._model.scored) >= _FEWEST_JOBS_FOR_WORKERS else 1
        self.days = (self._model.last - self._model.first) / DAY

    def ask(self, changed_site_file: str | PathLike[str]) -> Answer:
        """What the site would be like under an edited copy of its site file."""
        path, stated, now = Path(changed_site_file).expanduser(), self._stated, self._model.now
        changed = read_scenario(path, self._jobs)
        differing = sorted(_unmodelled(stated) ^ _unmodelled(changed))
        template = "The files differ in something that the model can't follow: {entry}"
        notes = [Note("differs_unmodelled", template, entry=entry) for entry in differing]
        # Turning fair share on or off brings this note with it, and is modelled.
        is_doubtful = any(entry.kind != "equal_shares" for entry in differing)
        if changed == stated and not differing:
            notes.append(Note("same_site", "The two files describe the same site."))
        if changed.cores != stated.cores and self._may_mistake_a_limit():
            is_doubtful = True
            template = "Jobs waited although there was room, so the model may take a limit for a lack of cores."
            notes.append(Note("may_mistake_a_limit", template))
        if now.cluster and not stated.cluster:
            if changed.cores < stated.cores:
                raise InputError(f"{path}: to ask about fewer cores here, describe the nodes in both site files")
            share = changed.cores / stated.cores - 1
            changed = changed.on(likely.with_more_cores(now.cluster, share, self._short.partition.tolist()))
            if share:
                place = "the busiest partition without GPUs" if has_real_nodes(now.cluster) else "the machine"
                template = "The new cores come with memory, and go to {place}. To choose, describe your nodes."
                notes.append(Note("placed_new_cores", template, place=words(place)))
        (answer,) = self._answers({path.name: changed})
        return replace(answer, trusted=answer.trusted and not is_doubtful, notes=[*notes, *answer.notes])

    def likely(
        self, more_cores: float = 0.1, max_job_cores: int | None = None, name_of: Callable[[str], str] = str
    ) -> list[Answer]:
        """Purchases, limits, priorities and loans, from the one that cuts the mean wait most.

        Any longer runtime counts against a change. `name_of` gives the name to show for a partition.
        """
        now, jobs, scored = self._model.now, self._jobs, self._model.scored
        by_waiting = scored.groupby("partition", observed=True).recorded.sum().sort_values(ascending=False).index
        share, is_stated = require_positive("more_cores", more_cores, at_most=10), self._stated.cluster is not None
        bought_in = set(partitions_of(jobs, now.cluster)[labels(jobs, "queue_class") == "buy-in"].dropna().unique())
        changes: dict[str, Scenario] = {}
        if not self._may_mistake_a_limit():
            changes.update(likely.purchases(now, list(by_waiting), share, is_stated, name_of))
        changes.update(likely.rules(now, jobs, max_job_cores))
        changes.update(likely.loans(now, bought_in))
        return sorted(self._answers(changes), key=lambda answer: answer.delay_seconds)

    def more_work(self, share: float) -> Answer:
        """Every job runs, and asks for, that much longer."""
        changed = replace(self._model.now, more_work=require_positive("more_work", share, at_most=2))
        return self._answers({f"{share:.0%} more work": changed})[0]

    def room_for_work(self) -> pd.DataFrame:
        """The mean wait and the `turnaround`, against today's, with ever `more_work`, until that `is_broken`.

        Turnaround is the time from arrival to end over the runtime, each summed over the jobs. It is broken at 1.5
        times today's. It is also broken, and not simulated, once the `fullest` `resource` would be asked for over 100%
        on average: a queue that grows for ever may not show that in a short replay.
        """
        share, partition, resource = self._fullest()
        table = pd.DataFrame({"more_work": _MORE_WORK, "fullest": share * np.add(1, _MORE_WORK)})
        table = table.assign(partition=partition, resource=resource)
        shares, runtime = table.more_work[table.fullest < 1], self._model.scored.runtime.mean() + 1
        answers = self._answers({str(share): replace(self._model.now, more_work=share) for share in shares})
        table["mean_wait_seconds"] = pd.Series([answer.after_seconds for answer in answers], dtype=float)
        today = 1 + np.nanmean(self.score.outcome.waits) / runtime
        table["turnaround"] = (1 + table.mean_wait_seconds / runtime / (1 + table.more_work)) / today
        table["is_broken"] = ~(table.turnaround < _BROKEN)
        return table[table.is_broken.shift(fill_value=False).cumsum() == 0]

    def _fullest(self) -> tuple[float, str, str]:
        """Over the whole log: the share in use, partition and name of the machine's cores, or of a scarcer resource."""
        jobs, cluster = self._jobs.copy(deep=False), self._model.now.cluster
        shares = [(utilization(jobs, cores=self._model.now.cores).utilization.item(), "", "cores")]
        if cluster:
            describe_cluster(jobs, cluster)
            used, short = partition_usage(jobs), self._short.query("short_of != '' and share_of_waiting >= 0.1")
            for name, resource in zip(short.partition, short.short_of, strict=True):
                shares.append((used[resource].get(name, 0) if name else used[resource].sum(), name, resource))
        return max(shares)

    def _may_mistake_a_limit(self) -> bool:
        """A model of an undescribed site explains all waiting by capacity, even where most jobs had room."""
        unexplained = self._short.share_of_waiting[self._short.short_of == ""].sum()
        return self._stated.cluster is None and bool(unexplained > 0.5)

    def powering_down(self) -> Answer | None:
        """Nodes go off after half an hour of idleness. None if they are unknown, or already do."""
        now = self._model.now
        if not has_real_nodes(now.cluster) or now.power.off_after_minutes is not None:
            return None
        changed = replace(now, power=replace(now.power, off_after_minutes=_OFF_AFTER_MINUTES))
        return self._answers({f"powering nodes down after {_OFF_AFTER_MINUTES} idle minutes": changed})[0]

    def _answers(self, changes: Mapping[str, Scenario]) -> list[Answer]:
        if self.score.failure:
            raise InputError(f"what-ifs are withheld, because {self.score.failure}")
        if not changes:
            return []
        table = sweep(partial(_outcome, self._model), {"site": changes}, workers=self._workers)
        return [self._answer(name, *outcome) for name, outcome in zip(table.site, table.outcome, strict=True)]

    def _answer(self, name: str, after: np.ndarray, totals: dict[str, float]) -> Answer:
        (before, totals_before), scored = self.score.outcome, self._model.scored
        if (overall := effects(before, after, pd.Series("all", scored.index))).empty:
            raise InputError(f"under {name}, none of the log's jobs could run")
        row, lost = overall.iloc[0], int((np.isnan(after) & ~np.isnan(before)).sum())
        notes = []
        if lost:
            template = "{count:,} of the jobs could no longer run at all, and are left out of both sides."
            notes.append(Note("jobs_lost", template, count=lost))
        return Answer(
            name,
            Interval(*map(float, row[["mean", "low", "high"]])),
            float(row.before_seconds),
            float(row.after_seconds),
            *(effects(before, after, scored[by]).rename_axis(by) for by in ("partition", "account")),
            totals={key: totals.get(key, 0) - totals_before.get(key, 0) for key in totals | totals_before},  # type: ignore[misc]
            trusted=self.score.is_trusted and not lost,
            notes=notes,
        )


def _unmodelled(site: Scenario) -> set[Note]:
    """Without the name of the file that each is from."""
    return {note.fields.get("entry", note) for note in site.notes}


def _outcome(model: ReplayedSite, site: Scenario, rng: np.random.Generator) -> dict[str, Outcome]:
    return {"outcome": model.outcome(site)}
