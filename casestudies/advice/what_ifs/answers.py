"""Replay a site as it is and as it might be, and compare the two."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from casestudies.advice.what_ifs import likely
from casestudies.advice.what_ifs.effects import effects
from casestudies.advice.what_ifs.lending import rough_partitions
from casestudies.advice.what_ifs.replayed import Outcome, ReplayedSite
from casestudies.advice.what_ifs.scenario import Scenario, read_scenario, scenario_of
from casestudies.advice.what_ifs.trust import FAILED_FACTOR, TRUSTED_FACTOR, mean_factor, scored_replay
from casestudies.advice.what_ifs.withholding import lost_jobs, same_site, unmodelled_edits, unseen_edits
from casestudies.base.clock import DAY
from casestudies.base.notes import Note, words
from casestudies.base.sweeps import Workers, sweep
from casestudies.cluster import Partition, describe_cluster, partitions_of
from casestudies.errors import InputError, Withheld, require_positive, require_whole, some
from casestudies.estimators.capacities import has_real_nodes
from casestudies.estimators.conflicts import sees_gpus
from casestudies.estimators.intervals import Interval
from casestudies.estimators.partitions import partition_usage
from casestudies.estimators.shortages import shortages
from casestudies.estimators.usage import utilization
from casestudies.jobs.table import checked_jobs, labels
from casestudies.simulators.batch.limits import owners_of
from casestudies.simulators.slurm.unmodelled import running_limits, woken

_FEWEST_JOBS_FOR_WORKERS = 10_000
_MORE_WORK = [0.05, 0.1, 0.2, 0.4, 0.8]
_NOTABLE_SHARE = 0.02  # Of all waiting. Nothing is bought for a partition with less.
_BROKEN = 1.5  # Times today's turnaround.
_OFF_AFTER_MINUTES = 30
_DEPENDS = "The effect depends on the site's {name}, which isn't modelled."


@dataclass(frozen=True)
class Answer:
    """`change` is that of the mean wait, as a share. Both waits are the model's. docs/report.md has the `totals`."""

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

    The whole log is replayed, or else its last `most_jobs`. A question that has no answer raises `Withheld`, an
    `InputError`. If the model has failed its test, every question does.
    """

    def __init__(self, jobs: pd.DataFrame, workers: Workers = None, most_jobs: int | None = None) -> None:
        self._jobs = jobs = checked_jobs(jobs)
        self._stated, self._short = scenario_of(jobs), shortages(jobs)
        most_jobs = None if most_jobs is None else require_whole("most_jobs", most_jobs)
        self.score = scored_replay(jobs, self._stated, self._short, most_jobs)
        self._model = self.score.model
        self._workers = workers if len(self._model.scored) >= _FEWEST_JOBS_FOR_WORKERS else 1
        self.days = (self._model.last - self._model.first) / DAY
        self._standing_doubts = [note for note in self.score.notes if note.kind == "backlog_unexplained"]
        if (slurm := self._stated.slurm) and slurm.has_database:
            owners = owners_of(self._model.jobs)
            limits = running_limits(*slurm.contents(), [*owners["account"].unique(), *owners["qos"].unique()])
            self._standing_doubts += [Note("rough", _DEPENDS, name=name) for name in limits]

    def ask(self, changed_site_file: str | PathLike[str]) -> Answer:
        """What the site would be like under an edited copy of its site file, or of its slurm.conf."""
        path, stated, now = Path(changed_site_file).expanduser(), self._stated, self._model.now
        changed = read_scenario(path, self._jobs)
        _withhold(unmodelled_edits(stated, changed))
        if stated.cluster and changed.cluster:
            _withhold(unseen_edits(self._model.jobs, stated.cluster, changed.cluster, sees_gpus(self._jobs)))
        doubts, is_same = list(self._doubts(changed)), changed == stated
        notes = [same_site(stated, changed)] if is_same else []
        may_do_nothing = is_same or _without_hardware(changed) == _without_hardware(stated)
        if now.cluster and not stated.cluster:
            if changed.cores < stated.cores:
                raise InputError(f"{path}: to ask about fewer cores here, describe the nodes in both site files")
            share = changed.cores / stated.cores - 1
            changed = changed.on(likely.with_more_cores(now.cluster, share, self._short.partition.tolist()))
            if share:
                place = "the busiest partition without GPUs" if has_real_nodes(now.cluster) else "the machine"
                template = "The new cores come with memory, and go to {place}. To choose, describe your nodes."
                notes.append(Note("placed_new_cores", template, place=words(place)))
        _withhold(lost_jobs(self._model.jobs, now, changed))
        (answer,) = self._answers({path.name: changed})
        _withhold(note for note in answer.notes if note.kind == "failed")
        if answer.change == (0, 0, 0) and not may_do_nothing and not any(answer.totals.values()):
            template = "The change moves no logged job. Users may answer it with other jobs, which no log can show."
            doubts.append(Note("nothing_moved", template))
        return replace(answer, trusted=answer.trusted and not doubts, notes=[*doubts, *notes, *answer.notes])

    def _doubts(self, changed: Scenario) -> Iterator[Note]:
        stated = self._stated
        if changed.cores != stated.cores and self._may_mistake_a_limit():
            template = "Jobs waited although there was room, so the model may take a limit for a lack of cores."
            yield Note("may_mistake_a_limit", template)
        old, new = ([cap for cap in site.policy.limits.caps if cap.nodes] for site in (stated, changed))
        partitions = getattr(changed.cluster, "partitions", ()) or [Partition("")]
        if old != new and not all(partition.exclusive for partition in partitions):
            yield Note("rough", "Under a limit on nodes, the model takes the jobs to share their nodes without gaps.")
        if stated.slurm and changed.slurm:
            for name in woken(stated.slurm.contents(), changed.slurm.contents()):
                yield Note("rough", _DEPENDS, name=name)
            if changed == stated and not stated.slurm.conf.settings:
                yield Note("rough", "The effect depends on settings that the files lack. Add `scontrol show config`.")
        if stated.cluster:
            yield from rough_partitions(stated.cluster, changed)

    def likely(
        self, more_cores: float = 0.1, max_job_cores: int | None = None, name_of: Callable[[str], str] = str
    ) -> list[Answer]:
        """Purchases, limits, priorities and loans, from the one that cuts the mean wait most.

        Any longer runtime counts against a change. `name_of` gives the name to show for a partition or a type of GPU.
        """
        now, jobs, scored = self._model.now, self._jobs, self._model.scored
        waiting = scored.groupby("partition", observed=True).recorded.sum().sort_values(ascending=False)
        by_waiting = waiting.index[waiting >= _NOTABLE_SHARE * waiting.sum()]
        share, is_stated = require_positive("more_cores", more_cores, at_most=10), self._stated.cluster is not None
        bought_in = set(partitions_of(jobs, now.cluster)[labels(jobs, "queue_class") == "buy-in"].dropna().unique())
        changes: dict[str, Scenario] = {}
        if not self._may_mistake_a_limit():
            changes.update(likely.purchases(now, list(by_waiting), share, self._short.node.tolist(), name_of))
            changes.update(likely.more_gpus(now, list(by_waiting), name_of) if is_stated and sees_gpus(jobs) else ())
        changes.update(likely.rules(now, jobs, max_job_cores))
        changes.update(likely.loans(now, bought_in))
        answers = [own for own in self._answers(changes) if all(note.kind != "failed" for note in own.notes)]
        return sorted(answers, key=lambda answer: answer.delay_seconds)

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

    @cached_property
    def _waits_again(self) -> np.ndarray:
        return self._model.waits_again(self.score.outcome.waits)

    def _answers(self, changes: Mapping[str, Scenario]) -> list[Answer]:
        if self.score.failure:
            raise Withheld(self.score.failure)
        if not changes:
            return []
        table = sweep(partial(_outcome, self._model), {"site": changes}, workers=self._workers)
        return [self._answer(name, *outcome) for name, outcome in zip(table.site, table.outcome, strict=True)]

    def _answer(self, name: str, after: np.ndarray, totals: dict[str, float]) -> Answer:
        (before, totals_before), scored = self.score.outcome, self._model.scored
        if lost := int((np.isnan(after) & ~np.isnan(before)).sum()):
            raise Withheld(Note("jobs_lost", "{count:,} jobs could no longer run", count=lost))
        again = self._waits_again
        row = effects(before, after, pd.Series(np.zeros(len(scored), np.int8)), again).iloc[0]
        notes = list(self._standing_doubts)
        is_trusted, tables, worst = self.score.is_trusted and not notes, [], 1.0
        for by, factors in self.score.factors.items():
            table = effects(before, after, scored[by], again).rename_axis(by)
            factors = factors.reindex(table.index)
            moved = table.jobs * (table.after_seconds - table.before_seconds).abs()
            worst = max(worst, mean_factor(factors, moved[factors.notna()]))
            tables.append(table[factors <= TRUSTED_FACTOR])
            if len(missed := table.index[~(factors <= TRUSTED_FACTOR)]):
                template = "The model misses the recorded waits of these {kind}s, so they have no row: {names}."
                notes.append(Note("rows_left_out", template, kind=words(by), names=some(missed)))
        if worst > TRUSTED_FACTOR:
            template = "For the jobs that the change moves, the model misses their waits by a factor of {factor:.1f}."
            notes.insert(0, Note("missed" if worst <= FAILED_FACTOR else "failed", template, factor=worst))
        return Answer(
            name,
            Interval(*map(float, row[["mean", "low", "high"]])),
            float(row.before_seconds),
            float(row.after_seconds),
            *tables,
            totals={key: totals.get(key, 0) - totals_before.get(key, 0) for key in totals | totals_before},  # type: ignore[misc]
            trusted=is_trusted and worst <= TRUSTED_FACTOR,
            notes=notes,
        )


def _withhold(reasons: Iterable[Note]) -> None:
    """For the first few of these, if there are any."""
    if found := {f"reason{number}": reason for number, reason in enumerate(islice(reasons, 5))}:
        raise Withheld(Note("withheld", "; and ".join(f"{{{key}}}" for key in found), **found))


def _without_hardware(site: Scenario) -> list[object]:
    partitions = [replace(own, nodes=None) for own in getattr(site.cluster, "partitions", ())]
    return [replace(site, cores=1, cluster=None), partitions, getattr(site.cluster, "preemptible_qos", ())]


def _outcome(model: ReplayedSite, site: Scenario, rng: np.random.Generator) -> dict[str, Outcome]:
    return {"outcome": model.outcome(site)}
