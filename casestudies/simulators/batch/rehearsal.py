"""A replay to which extra jobs can be submitted, and which can then be put back as it was."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster
from casestudies.errors import InputError
from casestudies.jobs.schema import OUTCOME_COLUMNS
from casestudies.jobs.table import Integers, job_table
from casestudies.simulators.batch.frontier import POINTS
from casestudies.simulators.batch.intake import unplaceable
from casestudies.simulators.batch.machine import Machine
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.batch.queue import TIERS
from casestudies.simulators.batch.results import as_bytes
from casestudies.simulators.batch.simulation import Simulation
from casestudies.simulators.batch.usage import MultifactorState
from casestudies.simulators.compiling import NONE
from casestudies.simulators.replay_rules import accounts_of
from casestudies.workloads.workflows import Task

_GUEST = "(trial)"


class Rehearsal(Simulation):
    """A guest, alone in a new account, has `spare_rows` jobs to submit. The priority must be `Multifactor`.

    Only what a short stretch can change is saved and restored, so a trial's cost doesn't grow with the log.
    """

    def __init__(self, jobs: pd.DataFrame, policy: Policy, machine: Machine | Cluster, spare_rows: int) -> None:
        if policy._has_python:
            raise InputError("trials can't undo what a scheduler or predictor in Python has learnt")
        super().__init__(_with_spare_rows(jobs, spare_rows), policy, machine)
        s, self._first = self._state, len(self._jobs) - spare_rows
        self._linked = s.followers
        self._state = s._replace(
            arrivals=s.arrivals[s.arrivals < self._first],
            followers=np.pad(s.followers, (0, spare_rows**2)),
            released=np.pad(s.released, ((0, 2 * spare_rows), (0, 0))),
        )
        if len(s.queue.line_of):  # What a spare row will ask for isn't known yet, so each has a line to itself.
            s.queue.line_of[self._first :] = len(s.queue.tails) + np.arange(spare_rows)
            self._state = self._state._replace(
                queue=s.queue._replace(tails=np.append(s.queue.tails, [NONE] * spare_rows))
            )
        by_job = [s.jobs, *[s.queue.neighbours] * bool(len(s.queue.line_of))]
        by_job += [array for part in self._parts for array in getattr(part, "by_job", list)() if len(array)]
        self._untouched = [(as_bytes(array), as_bytes(array).copy()) for array in by_job]
        self._fixed_terms: dict[tuple[Task, ...], tuple[np.ndarray, np.ndarray]] = {}
        self.first_submit = self._reached

    @property
    def waiting_jobs(self) -> int:
        return int(self._state.queue.counts["waiting"])

    @property
    def tree(self) -> np.ndarray:
        """The records of the account tree."""
        return self._priority.tree

    @property
    def guest(self) -> int:
        """Its row there."""
        return self._priority.association[self._first]

    def step(self, until: int, passes: int) -> bool:
        """Make up to so many passes, and say whether more may be due before `until`."""
        if self._conditions is None:
            self._turn_calendar()
        return self._go_on(until, passes)

    def save(self, moment: int) -> None:
        """At a moment that `step` has reached."""
        s, counts, self._moment = self._state, self._state.queue.counts, moment
        self._engine.call(MultifactorState.refresh, moment, part=self._priority)
        self._arrived = int(s.clock["next_arrival"])
        arrived = s.arrivals[: self._arrived]
        present = arrived[(s.jobs["start"][arrived] == NONE) | (s.jobs["end"][arrived] >= moment)]
        self._present = np.concatenate([present, self._linked])
        self._saved_rows = [array[self._present] for array, _ in self._untouched]
        in_use = [s.clock, counts, *(rows[: rows[0, 0] + 1] for rows in (s.released, s.ends, s.expected_ends))]
        in_use += [s.queue.listed[: counts["listed"]], s.queue.tree[: 2 * TIERS * counts["tier_slots"]]]
        in_use += [s.queue.frontiers[: POINTS * counts["frontiers"]]]
        in_use += [array for part in self._parts for array in getattr(part, "in_use", list)()]
        self._saved = [(as_bytes(array), as_bytes(array).copy()) for array in in_use]
        self._saved_calendar = self._conditions, self._next_change, self._last_progress, len(self._lost_runs)
        # Of many lines, few have a job.
        lines = np.unique(s.queue.line_of[present]) if len(s.queue.line_of) else s.queue.line_of
        self._saved_tails = lines, s.queue.tails[lines]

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
        self._conditions, self._next_change, self._last_progress, lost = self._saved_calendar
        del self._lost_runs[lost:]

    def set_usage(self, core_seconds: float) -> float:
        """Give the guest this past usage, and return its fair share."""
        self.tree[self.guest]["usage"], self._priority.periods["is_stale"] = core_seconds, True
        self._engine.call(MultifactorState.refresh, self._moment, part=self._priority)
        return float(self.tree[self.guest]["fair_share"])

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
        self._priority.constant[rows], self._priority.billing[rows] = self._fixed_terms[key]

        row_of = {task.name: row for row, task in enumerate(tasks)}
        links = sorted((row_of[name], first + row) for row, task in enumerate(tasks) for name in task.after)
        awaited, followers = np.array(links, np.int64).reshape(-1, 2).T
        s.followers[len(self._linked) : len(self._linked) + len(links)] = followers
        s.first_follower[first + 1 :] = len(self._linked) + np.bincount(awaited, minlength=len(s.jobs) - first).cumsum()

        due = [*s.released[1 : s.released[0, 0] + 1].tolist(), *([self._moment, row] for row in rows.tolist())]
        s.released[0, 0], s.released[1 : len(due) + 1] = len(due), sorted(due, reverse=True)
        return records

    def _checked_terms(self, cores: Integers, request: Integers) -> tuple[np.ndarray, np.ndarray]:
        guests = job_table({"submit": 0, "runtime": request, "requested_time": request, "cores": cores})
        for reason, rows in (
            unplaceable(guests, cores, request, self._machine) | self.policy.limits._refusals(guests, cores, request)
        ).items():
            if rows.any():
                raise InputError(f"a job of {cores[rows][0]} cores for {request[rows][0]} seconds is {reason}")
        return self.policy.priority._fixed_terms(guests, cores, request, self._machine)  # type: ignore[union-attr]


def _with_spare_rows(jobs: pd.DataFrame, count: int) -> pd.DataFrame:
    if jobs.empty:
        raise InputError("trials need a log with at least one job")
    spare = {"job_id": [f"{_GUEST}{row}" for row in range(count)]}
    owners = dict.fromkeys(["user", str(accounts_of(jobs).name)], _GUEST)
    rows = pd.DataFrame(spare).assign(submit=jobs.submit.max(), runtime=1, cores=1, **owners)
    return job_table(pd.concat([jobs.drop(columns=OUTCOME_COLUMNS, errors="ignore"), rows]))
