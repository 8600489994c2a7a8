"""What if a workflow were submitted now? Many answers from one replay, each undone before the next."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from casestudies.base.clock import MINUTE
from casestudies.cluster import Cluster
from casestudies.errors import InputError, require_whole
from casestudies.jobs.table import Integers, checked_jobs, machine_cores
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.multifactor import Multifactor
from casestudies.simulators.batch.policy import Policy, as_policy
from casestudies.simulators.batch.rehearsal import Rehearsal
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.workloads.workflows import Workflow

FairShare = float | Literal["worst", "best"]

_PASSES_PER_LOOK = 25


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
    unless it is a `cluster`.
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
    ) -> None:
        policy = as_policy(policy)
        if not isinstance(policy.priority, Multifactor):
            raise InputError("trials set a fair share, so they need the priority Multifactor()")
        jobs = checked_jobs(jobs)
        if "on_demand" in jobs:
            raise InputError("trials can't undo pre-emption; drop the column on_demand")
        machine = cluster or Machine(machine_cores(jobs, cores))
        self._replay = Rehearsal(jobs, policy, machine, require_whole("most_tasks", most_tasks))
        self._moment: int | None = None
        self.effort, self._most_effort = 0.0, most_effort

    def move_to(self, moment: int) -> "Trials":
        """Replay the log up to a later moment."""
        self._moment = require_whole("the moment", moment, minimum=self._moment or 0)
        if moment < self._replay.first_submit:
            raise InputError(f"the moment {moment} is before the log's first job, at {self._replay.first_submit}")
        while self._go_on(moment):
            pass
        self._replay.save(moment)
        self._choices = self._usage_choices()
        return self

    def submit(self, workflow: Workflow, fair_share: FairShare = "best") -> Outcome:
        """Give the user the past usage that brings its fair share nearest to this one, and submit every task."""
        if self._moment is None:
            raise InputError("call move_to(moment) before the first trial")
        try:
            reachable, usages = self._choices
            reached = self._replay.set_usage(usages[np.abs(reachable - _as_number(fair_share)).argmin()])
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
        goes_on = self._replay.step(until, _PASSES_PER_LOOK)
        # A rough fit to the archive's logs. A very long queue costs more than in proportion.
        waiting = self._replay.waiting_jobs
        self.effort += _PASSES_PER_LOOK * (0.6 + len(self._replay.tree) / 700 + waiting / 50 + (waiting / 400) ** 2)
        if self.effort > self._most_effort:
            raise OutOfEffort
        return goes_on

    def _usage_choices(self) -> tuple[np.ndarray, np.ndarray]:
        """The fair shares within reach, one for each gap between the root's children, and a usage for each."""
        tree, user = self._replay.tree, self._replay.guest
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


def _as_number(fair_share: FairShare) -> float:
    number = {"worst": 0.0, "best": 1.0}.get(fair_share) if isinstance(fair_share, str) else fair_share
    if not isinstance(number, Real) or not 0 <= number <= 1:
        raise InputError(f"a fair share is 'worst', 'best' or a number from 0 to 1, not {fair_share!r}")
    return float(number)
