"""What if a workflow were submitted now? Many answers from one replay, each undone before the next."""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE
from casestudies.cluster import Cluster
from casestudies.errors import InputError, require_whole
from casestudies.jobs.schema import OUTCOME_COLUMNS
from casestudies.jobs.table import Integers, checked_jobs, job_table, machine_cores
from casestudies.simulators.batch.job_tables import as_bytes, unplaceable
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.multifactor import Multifactor, refresh
from casestudies.simulators.batch.policy import Policy, as_policy
from casestudies.simulators.batch.queue import POINTS, TIERS
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.batch.slurm_loops import SlurmLoops
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.simulators.lowering import fields_of, is_state
from casestudies.simulators.replay_rules import accounts_of
from casestudies.workloads.workflows import Task, Workflow

FairShare = float | Literal["worst", "best"]

_PASSES_PER_LOOK = 25
GUEST = "(trial)"  # The user who submits the workflows, and their account.
# Every array of every part is restored after a trial. These are left out only to save time: they are as long as the
# log, and are constant, or scratch space within a pass, or a list that only grows and whose length is kept elsewhere.
_NOT_RESTORED = {
    "LimitsState": {"user", "held", "kind", "is_exempt"},
    "MultifactorState": {"association", "constant", "billing"},
    "NodeEasyRule": {"hopefuls", "misfits"},
    "NodePlanner": {"steps", "reserved", "reserved_later", "not_now", "not_in_window", "no_room"},
    "NodeCapacity": {"shape_of", "pieces", "releases", "stretches", "closing"},
    "PoolPlanner": {"plan"},
    "ReplanningRule": {"user", "on_demand", "preemptible", "plan"},
    "SlurmRule": {"user", "array", "looked_at"},
    "Walk": {"followers"},
}


class OutOfEffort(Exception):
    """The trials have taken more than their `most_effort`."""


class Outcome(NamedTuple):
    """When each of the workflow's tasks started, when the last ended, and its user's fair share at submission."""

    starts: Integers
    finish: int
    fair_share: float


def submission_moments(jobs: pd.DataFrame, count: int, rng: np.random.Generator) -> Integers:
    """One random moment in each of `count` equal stretches of a log.

    Its first fifth only builds up usage and a queue, and its last twentieth only competes with the last trials.
    """
    if jobs.empty:
        raise InputError("the log has no jobs")
    shares = 0.2 + 0.75 * (np.arange(require_whole("moments", count)) + rng.random(count)) / count
    return jobs.submit.min() + (shares * (jobs.submit.max() - jobs.submit.min())).astype(np.int64)


class Trials:
    """A replay under a multifactor priority, to which a new user, alone in a new account, submits workflows.

    A trial goes on from the saved state only until its last task starts, and then restores only what it changed.
    `most_tasks` is the room kept for a workflow. `effort` counts the scheduler's work, in units of roughly a
    microsecond, so that a limit on it stops at the same place on every computer. The machine is a pool of `cores`,
    unless it is a `cluster`. The workflows go to this `partition` and `qos`, or else to the default ones.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        policy: str | Policy,
        cores: int | None = None,
        most_tasks: int = 100,
        most_effort: float = math.inf,
        *,
        cluster: Cluster | None = None,
        partition: str | None = None,
        qos: str | None = None,
    ) -> None:
        policy, jobs = as_policy(policy), checked_jobs(jobs)
        if not isinstance(policy.priority, Multifactor):
            raise InputError("trials set a fair share, so they need the priority Multifactor()")
        if policy._own_rules:
            raise InputError("trials can't undo what a scheduler or predictor in Python has learnt")
        if "on_demand" in jobs:
            raise InputError("trials can't undo pre-emption; drop the column on_demand")
        machine = cluster or Machine(machine_cores(jobs, cores))
        named = {"partition": partition, "queue": partition, "qos": qos}
        self._replay = _Rehearsal(jobs, policy, machine, require_whole("most_tasks", most_tasks), named)
        self._moment: int | None = None
        self.effort, self._most_effort = 0.0, most_effort

    def move_to(self, moment: int) -> "Trials":
        """Replay the log up to a later moment."""
        self._moment = require_whole("the moment", moment, minimum=self._moment or 0)
        if moment < self._replay.first_submit:
            raise InputError(f"the moment {moment} is before the log's first job, at {self._replay.first_submit}")
        self._replay.set_backfilling(True)
        while self._go_on(moment):
            pass
        self._replay.save(moment)
        return self

    def submit(self, workflow: Workflow, fair_share: FairShare = "best", *, backfills: bool = True) -> Outcome:
        """Give the user the past usage that brings its fair share nearest to this one, and submit every task.

        Without `backfills`, Slurm's backfilling loop is off for the length of this trial.
        """
        if self._moment is None:
            raise InputError("call move_to(moment) before the first trial")
        try:
            self._replay.set_backfilling(backfills)
            reached = self._replay.set_fair_share(_as_number(fair_share))
            tasks = self._replay.submit(workflow.tasks)
            while tasks["start"].min() == NONE and self._go_on(NEVER):
                pass
            return Outcome(tasks["start"].copy(), int(tasks["end"].max()), reached)
        finally:
            self._replay.restore()

    def queue_times(
        self, workflows: Mapping[str, Workflow], fair_shares: Iterable[FairShare], moments: Iterable[int]
    ) -> pd.DataFrame:
        """A row for each `moment` and `fair_share` (as text), with the share `reached` and each workflow's queue time.

        That is the minutes from its submission to its finish, less the critical path of its tasks before any wrapping.
        """
        paths = {name: workflow.unwrapped_seconds for name, workflow in workflows.items()}
        rows, fair_shares = [], list(fair_shares)
        for moment in sorted(map(int, moments)):
            self.move_to(moment)
            for share in fair_shares:
                row = {"moment": moment, "fair_share": str(share)}
                for name, workflow in workflows.items():
                    outcome = self.submit(workflow, share)
                    row |= {"reached": outcome.fair_share, name: (outcome.finish - moment - paths[name]) / MINUTE}
                rows.append(row)
        return pd.DataFrame(rows)

    def _go_on(self, until: int) -> bool:
        """Make a few passes, and say whether more are due before `until`."""
        goes_on, effort = self._replay.make_passes(until)
        self.effort += effort
        if self.effort > self._most_effort:
            raise OutOfEffort
        return goes_on


def _as_number(fair_share: FairShare) -> float:
    number = {"worst": 0.0, "best": 1.0}.get(fair_share) if isinstance(fair_share, str) else fair_share
    if not isinstance(number, Real) or not 0 <= number <= 1:
        raise InputError(f"a fair share is 'worst', 'best' or a number from 0 to 1, not {fair_share!r}")
    return float(number)


class _Rehearsal(Simulation):
    """A guest, alone in a new account, has `spare_rows` jobs to submit. The priority must be `Multifactor`.

    Of the loop's state, only what a short stretch can change is restored, so a trial's cost hardly grows with the log.
    """

    def __init__(
        self, jobs: pd.DataFrame, policy: Policy, machine: Machine | Cluster, spare_rows: int, named: dict[str, Any]
    ) -> None:
        self._named = {column: name for column, name in named.items() if name}
        super().__init__(_with_spare_rows(jobs, spare_rows, self._named), policy, machine)
        s, self._first = self._state, len(self._jobs) - spare_rows
        self._guest = self._priority.association[self._first]  # Its row of the account tree.
        self._linked, s.followers = s.followers, np.pad(s.followers, (0, spare_rows**2))
        s.arrivals = s.arrivals[s.arrivals < self._first]
        if len(s.queue.line_of):  # What a spare row will ask for isn't known yet, so each has a line to itself.
            s.queue.line_of[self._first :] = len(s.queue.tails) + np.arange(spare_rows)
            s.queue.tails = np.append(s.queue.tails, [NONE] * spare_rows)
        for_each_job = [s.jobs, s.queue.neighbours]
        self._untouched = [(as_bytes(array), as_bytes(array).copy()) for array in for_each_job if len(array)]
        self._fixed_terms: dict[tuple[Task, ...], tuple[Any, ...]] = {}
        self.first_submit = self._reached
        self._calendar.turn(s, self._capacity)

    def set_backfilling(self, is_on: bool) -> None:
        if not isinstance(loops := self.policy.backfilling, SlurmLoops):
            if not is_on:
                raise InputError("only the backfilling of SlurmLoops can be switched off")
        elif self._rules[0].bf_interval != (interval := loops.bf_interval if is_on else -1):
            self._rules[0].bf_interval, self._joined = interval, None

    def make_passes(self, until: int) -> tuple[bool, float]:
        """Make a few passes. Returns whether more may be due before `until`, and their effort."""
        goes_on, waiting = self._go_on(until, _PASSES_PER_LOOK), int(self._state.queue.counts["waiting"])
        # A rough fit to the archive's logs. A very long queue costs more than in proportion.
        return goes_on, _PASSES_PER_LOOK * (0.6 + len(self._priority.tree) / 700 + waiting / 50 + (waiting / 400) ** 2)

    def save(self, moment: int) -> None:
        """At a moment that `make_passes` has reached."""
        s, counts, self._moment = self._state, self._state.queue.counts, moment
        self._engine.call(refresh, moment, part=self._priority)
        self._arrived = int(s.clock["next_arrival"])
        arrived = s.arrivals[: self._arrived]
        present = arrived[(s.jobs["start"][arrived] == NONE) | (s.jobs["end"][arrived] >= moment)]
        self._present = np.concatenate([present, self._linked])
        self._saved_rows = [array[self._present] for array, _ in self._untouched]
        in_use = [s.clock, counts, *(rows[: rows[0, 0] + 1] for rows in (s.released, s.ends, s.expected_ends))]
        in_use += [s.queue.listed[: counts["listed"]], s.queue.tree[: 2 * TIERS * counts["tier_slots"]]]
        in_use += [s.queue.frontiers[: POINTS * counts["frontiers"]]]
        in_use += {id(array): array for part in self._parts for array in _arrays_of(part)}.values()
        self._saved = [(as_bytes(array), as_bytes(array).copy()) for array in in_use]
        self._saved_calendar, self._saved_losses = copy.copy(self._calendar), len(self._lost_runs)
        # Of many lines, few have a job.
        lines = np.unique(s.queue.line_of[present]) if len(s.queue.line_of) else s.queue.line_of
        self._saved_tails = lines, s.queue.tails[lines]
        self._reachable, self._usages = _usage_choices(self._priority.tree, self._guest)

    def restore(self) -> None:
        s = self._state
        later = s.arrivals[self._arrived : s.clock["next_arrival"]]
        for (array, original), saved in zip(self._untouched, self._saved_rows, strict=True):
            array[later], array[self._first :] = original[later], original[self._first :]
            array[self._present] = saved
        for array, saved in self._saved:
            array[...] = saved
        if len(s.queue.line_of):
            for rows in (later, self._present, slice(self._first, None)):
                s.queue.tails[s.queue.line_of[rows]] = NONE
            s.queue.tails[self._saved_tails[0]] = self._saved_tails[1]
        self._calendar = copy.copy(self._saved_calendar)
        del self._lost_runs[self._saved_losses :]

    def set_fair_share(self, wanted: float) -> float:
        """Give the guest the past usage that comes nearest to it, and return the share that this gives."""
        guest = self._priority.tree[self._guest]
        guest["usage"] = self._usages[np.abs(self._reachable - wanted).argmin()]
        self._priority.periods["is_stale"] = True
        self._engine.call(refresh, self._moment, part=self._priority)
        return float(guest["fair_share"])

    def submit(self, tasks: Sequence[Task]) -> np.ndarray:
        """As the guest's jobs, at the saved moment. Their records come back, to be watched for a start and end."""
        s, first, key = self._state, self._first, tuple(tasks)
        if len(tasks) > len(s.jobs) - first:
            raise InputError(f"the workflow has {len(tasks)} tasks; raise most_tasks from {len(s.jobs) - first}")
        rows, records = np.arange(first, first + len(tasks)), s.jobs[first : first + len(tasks)]
        sizes = np.array([(task.cores, task.runtime, task.requested_time, len(task.after)) for task in tasks])
        records["cores"], records["runtime"], records["request"], records["unmet"] = sizes.T
        records["width"], records["estimate"], records["submit"] = records["cores"], records["request"], self._moment
        if key not in self._fixed_terms:
            self._fixed_terms[key] = self._checked_terms(records["cores"], records["request"])
        self._priority.constant[rows], self._priority.billing[rows], held = self._fixed_terms[key]
        if self._limits and held is not None:
            self._limits.held[rows] = held

        row_of = {task.name: row for row, task in enumerate(tasks)}
        links = sorted((row_of[name], first + row) for row, task in enumerate(tasks) for name in task.after)
        awaited, followers = np.array(links, np.int64).reshape(-1, 2).T
        s.followers[len(self._linked) : len(self._linked) + len(links)] = followers
        s.first_follower[first + 1 :] = len(self._linked) + np.bincount(awaited, minlength=len(s.jobs) - first).cumsum()

        due = [*s.released[1 : s.released[0, 0] + 1].tolist(), *([self._moment, row] for row in rows.tolist())]
        s.released[0, 0], s.released[1 : len(due) + 1] = len(due), sorted(due, reverse=True)
        return records

    def _checked_terms(self, cores: Integers, request: Integers) -> tuple[Any, ...]:
        """The constant part of each task's priority, what it is billed, and what it counts against caps."""
        guests = job_table({"submit": 0, "runtime": request, "requested_time": request, "cores": cores} | self._named)
        for reason, rows in (
            unplaceable(guests, cores, request, self._machine) | self.policy.limits._refusals(guests, cores, request)
        ).items():
            if rows.any():
                raise InputError(f"a job of {cores[rows][0]} cores for {request[rows][0]} seconds is {reason}")
        guests.attrs = self._jobs.attrs
        terms = self.policy.priority._fixed_terms(guests, cores, request, self._machine)  # type: ignore[union-attr]
        return *terms, getattr(self.policy.limits._part(guests), "held", None)


def _usage_choices(tree: np.ndarray, user: int) -> tuple[np.ndarray, np.ndarray]:
    """The fair shares within reach, one for each gap between the root's children, and a usage for each."""
    top = tree[1 : 1 + tree[0]["children"]]
    is_own = (top["first_child"] == user) & (top["children"] == 1)
    others = np.sort(top[~is_own & (top["level_fs"] > 0) & np.isfinite(top["level_fs"])], order="users_ahead")
    # Siblings rank by usage per share. The user has no usage yet, so it is among those ahead of each.
    costs, users = others["usage"] / others["share"] * top["share"][is_own], tree[0]["users"]
    following = np.append(costs[1:], 4 * costs[-1:])
    has_gap = following > costs * (1 + 1e-9)
    ahead = np.append(others["users_ahead"][:1], (others["users_ahead"] + others["users"])[has_gap]) - 1
    usages = np.append(costs[:1] / 2, (np.sqrt(costs) * np.sqrt(following))[has_gap])
    return np.append(1.0, 1 - ahead / users), np.append(0.0, usages)


def _arrays_of(part: Any) -> Iterator[np.ndarray]:
    for name, value in fields_of(part).items():
        if name in _NOT_RESTORED.get(type(part).__name__, ()):
            continue
        if is_state(value):
            yield from _arrays_of(value)
        elif isinstance(value, np.ndarray):
            yield value


def _with_spare_rows(jobs: pd.DataFrame, count: int, named: dict[str, str]) -> pd.DataFrame:
    if jobs.empty:
        raise InputError("trials need a log with at least one job")
    spare = {"job_id": [f"{GUEST}{row}" for row in range(count)]}
    owners = dict.fromkeys(["user", str(accounts_of(jobs).name)], GUEST)
    rows = pd.DataFrame(spare).assign(submit=jobs.submit.max(), runtime=1, cores=1, **owners)
    for column, name in named.items():
        if column == "qos" or (column in jobs and jobs[column].notna().any()):  # The log's own name for partitions.
            rows[column] = name
    return job_table(pd.concat([jobs.drop(columns=OUTCOME_COLUMNS, errors="ignore"), rows]))
