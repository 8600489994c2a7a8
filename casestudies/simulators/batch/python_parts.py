"""Carry out the parts of a policy that are written in Python. The loop stops for them before each pass."""

import math
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from casestudies.errors import InputError, require_whole
from casestudies.jobs.table import Integers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.own_rules import HIDDEN_COLUMNS, Job, Predictor, Run, fault, named, number_from
from casestudies.simulators.batch.parts import Engine
from casestudies.simulators.batch.policy import Policy
from casestudies.simulators.batch.priority import Priority
from casestudies.simulators.batch.queue import job_in, next_waiting, put_in_order
from casestudies.simulators.batch.running import move_expected_end, start
from casestudies.simulators.batch.state import ENDED, OUTLIVED, QUEUED, State
from casestudies.simulators.compiling import NONE

_FITS, _NOT_WAITING, _HELD, _NO_ROOM = range(4)


class Moment:
    """What a `Scheduler` sees. A job that it yields starts at once, so `free_cores`, `running` and `fits` follow."""

    def __init__(self, parts: "PythonParts", engine: Engine) -> None:
        self._parts, self._engine, self._state = parts, engine, parts.state
        self.now = int(parts.state.clock["now"])
        rows = parts.state.news[: engine.call(_list_waiting), 1].tolist()
        self.waiting: list[Job] = [parts.job(row) for row in rows]  # In priority order, without those held back.

    @property
    def free_cores(self) -> int:
        return int(self._state.clock["free"])

    @property
    def running(self) -> list[Run]:
        """In order of expected end."""
        ends, starts = self._state.expected_ends, self._state.jobs["start"]
        return [Run(self._parts.job(row), int(starts[row]), end) for end, row in ends[ends[0, 0] : 0 : -1].tolist()]

    @property
    def free_nodes(self) -> pd.DataFrame:
        """By name, the free `cores`, `memory_mb` and `gpus` of each node that is up."""
        if self._parts.free_nodes is None:
            raise InputError("this machine is described by its cores alone, so it has no free_nodes")
        return self._parts.free_nodes()

    def fits(self, job: Job) -> bool:
        """Whether a waiting job could start now."""
        return self._engine.call(_try_job, self._parts.row_of(job), False) == _FITS

    def wake_at(self, time: int) -> None:
        """Ask to be called at that time, unless something happens before."""
        time = require_whole("the time of wake_at", time, minimum=self.now + 1)
        self._state.clock["wake"] = min(time, self._state.clock["wake"])


class _Columns(Mapping[str, list[Any]]):
    """A table's visible columns, as lists that are made when first read."""

    def __init__(self, jobs: pd.DataFrame) -> None:
        self._jobs, self._lists = jobs.drop(columns=HIDDEN_COLUMNS, errors="ignore"), dict[str, list[Any]]()

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._lists:
            self._lists[name] = self._jobs[name].tolist()
        return self._lists[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._jobs)

    def __len__(self) -> int:
        return self._jobs.shape[1]


class PythonParts:
    def __init__(self, jobs: pd.DataFrame, state: State, policy: Policy, keys: np.ndarray, free_nodes: Any) -> None:
        """`keys` are the rule's, for its backfill order. `free_nodes` gives that table, if the machine has nodes."""
        self._table, self.state, self._policy, self._keys, self.free_nodes = jobs, state, policy, keys, free_nodes
        self._jobs: dict[int, Job] = {}  # Those that wait or run.
        if "estimate" in jobs:
            warnings.warn("job.estimate is the scheduler's own; to read your column, rename it", stacklevel=4)

    @cached_property
    def _columns(self) -> _Columns:
        return _Columns(self._table)

    @cached_property
    def _fixed_fields(self) -> list[list[Any]]:
        return [self._columns[name] for name in ("job_id", "user", "group", "queue")]

    def job(self, row: int) -> Job:
        if row not in self._jobs:
            record, (job_id, user, group, queue) = self.state.jobs[row], self._fixed_fields
            numbers = int(record["submit"]), int(record["cores"]), int(record["request"])
            job = self._jobs[row] = Job(job_id[row], *numbers, user[row], group[row], queue[row])
            job.estimate, job._row, job._columns = int(record["estimate"]), row, self._columns
        return self._jobs[row]

    def row_of(self, job: Any) -> int:
        if not isinstance(job, Job) or self._jobs.get(getattr(job, "_row", NONE)) is not job:
            what = f"job {job.job_id}, which isn't waiting" if isinstance(job, Job) else repr(job)[:80]
            raise InputError(f"{self._scheduler_name} chose {what}; it must choose among moment.waiting")
        return job._row

    def before_pass(self, engine: Engine) -> None:
        clock, policy = self.state.clock, self._policy
        now, news, clock["news"] = int(clock["now"]), self.state.news[: clock["news"]].tolist(), 0
        for kind, row in news:
            self._hear(engine, kind, row, now)
        if not clock["pass_due"]:
            return
        if not isinstance(policy.priority, Priority):
            rows, scores = self._rate(policy.priority, "priority rule", now)
            self.state.jobs["score"][rows], self.state.queue.counts["is_unordered"] = scores, True
        if len(self._keys):
            rows, keys = self._rate(policy.backfilling.order, "backfill order", now)  # type: ignore[union-attr]
            self._keys[rows] = keys
        if policy._has_own_scheduler:
            self._schedule(engine)
            clock["pass_due"] = False

    def check_none_is_left(self, engine: Engine) -> None:
        """At the end of a run."""
        if self._policy._has_own_scheduler:
            moment = Moment(self, engine)
            for job in filter(moment.fits, moment.waiting):
                raise InputError(
                    f"{self._scheduler_name} never started job {job.job_id}, though it fits and nothing more will "
                    "happen. Is `return` or `yield` missing? To be called again later, use moment.wake_at(time)"
                )

    @property
    def _scheduler_name(self) -> str:
        return f"the scheduler {type(self._policy.backfilling).__name__}"

    def _rate(self, rule: Any, role: str, now: int) -> tuple[Integers, list[float]]:
        listed = self.state.queue.listed[: self.state.queue.counts["listed"]]
        rows = listed[listed != NONE]
        return rows, [number_from(rule, role, self.job(row), now) for row in rows.tolist()]

    def _hear(self, engine: Engine, kind: int, row: int, now: int) -> None:
        predictor, job, record = self._policy.predictor, self.job(row), self.state.jobs[row]
        if kind == ENDED:
            del self._jobs[row]
            for listener in filter(
                None, (getattr(part, "completed", None) for part in (predictor, self._policy.backfilling))
            ):
                try:
                    listener(job, now - int(record["start"]))
                except Exception as error:
                    raise InputError(f"{named(listener, 'method')} {fault(error, str(job))}") from error
        elif kind == QUEUED and predictor is not None:
            estimate = predictor.estimate if isinstance(predictor, Predictor) else predictor
            seconds = number_from(estimate, "predictor", job, now)
            record["estimate"] = job.estimate = math.ceil(min(max(seconds, 1), job.requested_time))
            self.state.queue.counts["is_stale"] = True
        elif kind == OUTLIVED:
            seconds_run, seconds = now - int(record["start"]), job.requested_time
            if correct := getattr(predictor, "correct", None):
                seconds = number_from(correct, "predictor", job, seconds_run)
            record["estimate"] = job.estimate = math.ceil(min(max(seconds, seconds_run + 1), job.requested_time))
            engine.call(_expect_end, row, now - seconds_run + job.estimate)

    def _schedule(self, engine: Engine) -> None:
        moment = Moment(self, engine)
        try:
            chosen = self._policy.backfilling.schedule(moment) if moment.waiting else None  # type: ignore[union-attr]
            if isinstance(chosen, Job):
                chosen = [chosen]
            for job in chosen or ():
                self._start(engine, moment, job)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self._scheduler_name} {fault(error, f'the moment {moment.now}')}") from error

    def _start(self, engine: Engine, moment: Moment, job: Job) -> None:
        if (outcome := engine.call(_try_job, self.row_of(job), True)) == _FITS:
            return
        why = {
            _NOT_WAITING: "it has started already",
            _HELD: "a limit or an announced outage holds it back",
            _NO_ROOM: f"it needs {job.cores} cores and only {moment.free_cores} are free"
            if job.cores > moment.free_cores
            else "the free cores aren't in a place that suits it; ask moment.fits(job) first",
        }
        raise InputError(f"{self._scheduler_name} can't start job {job.job_id} at {moment.now}: {why[outcome]}")


def _list_waiting(s: State) -> int:
    """Into the news, which Python has read by now."""
    put_in_order(s)
    count, slot = 0, next_waiting(s, 0)
    while slot != NONE:
        s.news[count, 1] = job_in(s, slot)
        count, slot = count + 1, next_waiting(s, slot + 1)
    return count


def _try_job(s: State, job: int, starts: bool) -> int:
    if s.jobs[job]["slot"] == NONE:
        return _NOT_WAITING
    if next_waiting(s, s.jobs[job]["slot"]) != s.jobs[job]["slot"]:
        return _HELD
    place = hooks.find_place(s, job, True)
    if place == NONE:
        return _NO_ROOM
    if starts:
        start(s, job, place)
    return _FITS


def _expect_end(s: State, job: int, time: int) -> None:
    move_expected_end(s, job, time)
