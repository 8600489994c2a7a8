"""A priority, a backfill order, a predictor or a whole scheduler that a reader writes in plain Python."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from inspect import getmembers, isfunction, signature
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from casestudies.cluster import Cluster
from casestudies.cluster.hostlist import expand_hosts
from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.schema import OUTCOME_COLUMNS
from casestudies.jobs.table import Integers
from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.hooks import Engine
from casestudies.simulators.batch.loop import move_expected_end, requeue, start
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.nodes.state import as_set
from casestudies.simulators.batch.nodes.tables import free_table
from casestudies.simulators.batch.queue import job_in, next_waiting, put_in_order
from casestudies.simulators.batch.state import ENDED, OUTLIVED, QUEUED, BatchState
from casestudies.simulators.compiling import NONE

Rule = Callable[[Any, int], float]
_HIDDEN_COLUMNS = ["runtime", "status", *OUTCOME_COLUMNS]
_FITS, _NOT_WAITING, _HELD, _NO_ROOM = range(4)


class _Submitted(NamedTuple):
    job_id: str
    submit: int
    cores: int
    requested_time: int
    user: str
    group: str
    queue: str


class Job(_Submitted):
    """What a scheduler may know of a job. It also has its `estimate`, and every column but the outcomes."""

    estimate: int
    _row: int
    _columns: dict[str, list[Any]]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(name, name=name, obj=self)
        return self._columns[name][self._row]


class Run(NamedTuple):
    """A running job."""

    job: Job
    start: int
    expected_end: int


class Scheduler:
    """Subclass this and write `schedule`. It takes the place of a backfilling rule. See docs/extending.md."""

    def schedule(self, moment: "Moment") -> Iterable[Job] | None:
        """Return or yield the jobs to start now. This is called after each second's events, while any job waits."""
        raise NotImplementedError

    def completed(self, job: Job, runtime: int) -> None:
        """Hear that a job has ended."""


class Manual(Scheduler):
    """Starts nothing, and leaves every decision to the caller of `Simulation.step`."""

    def schedule(self, moment: "Moment") -> None:
        pass


class Predictor:
    """Subclass this and write `estimate`. The rules then plan with its result, up to the request."""

    def estimate(self, job: Job, now: int) -> float:
        """The seconds for which a job that joins the queue is expected to run."""
        return job.requested_time

    def correct(self, job: Job, seconds_run: int) -> float:
        """The same, in all, for a job that has outlived its estimate."""
        return job.requested_time

    def completed(self, job: Job, runtime: int) -> None:
        """Hear that a job has ended."""


class RecentRuntimes(Predictor):
    """The mean of the last `count` runtimes of the job's user, or the request until there are so many.

    Tsafrir, Etsion and Feitelson proposed it, in "Backfilling Using System-Generated Predictions Rather than User
    Runtime Estimates".
    """

    def __init__(self, count: int = 2) -> None:
        self.count = require_whole("count", count)
        self._runtimes: dict[str, deque[int]] = {}

    def estimate(self, job: Job, now: int) -> float:
        recent = self._runtimes.get(job.user, ())
        return sum(recent) / self.count if len(recent) == self.count else job.requested_time

    def completed(self, job: Job, runtime: int) -> None:
        if isinstance(job.user, str):  # Unknown users aren't one person.
            self._runtimes.setdefault(job.user, deque(maxlen=self.count)).append(runtime)


def require_rule(rule: Callable[..., Any], role: str = "priority rule", takes: str = "job, now") -> None:
    try:
        arguments = signature(rule)
    except ValueError:  # Some built-in functions don't tell.
        return
    try:
        arguments.bind(*takes.split(", "))
    except TypeError:
        raise InputError(f"{_named(rule, role)} must take ({takes}), not {arguments}") from None


def _refuse_misspelled_methods(own: object) -> None:
    """Those that look like an optional one and take its arguments, unless the class calls them itself."""
    methods = dict(getmembers(type(own), isfunction))
    unwritten = [name for name in ("completed", "correct") if getattr(methods.get(name), "__module__", "") == __name__]
    for name, method in methods.items():
        meant = get_close_matches(name, unwritten, n=1, cutoff=0.75) if method.__module__ != __name__ else []
        is_called = any(name in other.__code__.co_names for other in methods.values())
        if meant and not is_called and method.__code__.co_argcount == 3:
            raise InputError(f"nothing calls {type(own).__name__}.{name}. Did you mean {meant[0]!r}?")


def _number_from(rule: Rule, role: str, job: Job, seconds: int) -> float:
    """The result of `rule(job, seconds)`, or an error that explains the mistakes that are easy to make."""
    try:
        number = rule(job, seconds)
    except Exception as error:
        raise InputError(f"{_named(rule, role)} {_fault(error, f'{job} and now={seconds}')}") from error
    if not isinstance(number, Real | np.bool_) or math.isnan(number):
        hint = ". Is `return` missing?" if number is None else ""
        raise InputError(
            f"{_named(rule, role)} returned {number!r} for job {job.job_id}; it must return a number{hint}"
        )
    return number


def _named(rule: Callable[..., Any], role: str) -> str:
    owner = f"{type(rule.__self__).__name__}." if hasattr(rule, "__self__") else ""
    return f"the {role} {owner}{getattr(rule, '__name__', type(rule).__name__)}"


def _fault(error: Exception, given: str) -> str:
    if isinstance(error, AttributeError) and isinstance(job := error.obj, Job):
        if error.name in _HIDDEN_COLUMNS:
            return f"reads job.{error.name}, which a scheduler can't know. It has requested_time, and now - job.submit"
        return f"reads an {unknown('attribute', error.name, dict.fromkeys([*job._fields, 'estimate', *job._columns]))}"
    if isinstance(error, AttributeError) and isinstance(error.obj, Run) and error.name not in _HIDDEN_COLUMNS:
        return f"reads {error.name} of a run, which has job, start and expected_end. Write run.job.{error.name}"
    if isinstance(error, TypeError) and "tuple indices" in str(error):
        return f"failed with TypeError: {error}. Write job.cores, not job['cores']"
    return f"failed with {type(error).__name__}: {error}\nIt was given {given}"


class _UnderCaps(list[Job]):
    """A loop passes over the jobs that its own starts put over a cap, as the built-in rules do."""

    def __init__(self, jobs: Iterable[Job], held_rows: set[int]) -> None:
        super().__init__(job for job in jobs if job._row not in held_rows)
        self._held_rows = held_rows

    def __iter__(self) -> Iterator[Job]:
        return (job for job in super().__iter__() if job._row not in self._held_rows)


class Moment:
    """What a `Scheduler` sees. A job starts or stops at once, and all that is here follows."""

    def __init__(self, parts: "PythonParts", engine: Engine) -> None:
        self._parts, self._engine, self._state, self._pass = parts, engine, parts.state, parts.open_pass
        self.now, self._held_rows = int(parts.state.clock["now"]), set[int]()
        self.waiting = self._listed()  # In priority order, without those held back.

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
        return free_table(self._parts.capacity, self._cluster)

    def fits(self, job: Job, nodes: str | Iterable[str] | None = None) -> bool:
        """Whether a waiting job could start now: anywhere, or on some of these nodes."""
        return self._try(job, nodes, starts=False) == _FITS

    def start(self, job: Job, nodes: str | Iterable[str] | None = None) -> None:
        """Start a waiting job, as yielding it does. With `nodes`, it gets what it needs from among those."""
        if (outcome := self._try(job, nodes, starts=True)) != _FITS:
            why = {
                _NOT_WAITING: "it has started already",
                _HELD: "a limit or an announced outage holds it back",
                _NO_ROOM: f"it needs {job.cores} cores and only {self.free_cores} are free"
                if job.cores > self.free_cores
                else "the free cores aren't in a place that suits it; ask moment.fits(job) first",
            }
            raise InputError(f"{self._parts.scheduler_name} can't start job {job.job_id} at {self.now}: {why[outcome]}")
        self.waiting = [other for other in self.waiting if other is not job]  # A loop over the old list can go on.
        if self._parts.has_limits:
            self._held_rows |= {other._row for other in self.waiting} - {other._row for other in self._listed()}
            self.waiting = _UnderCaps(self.waiting, self._held_rows)

    def preempt(self, job: Job) -> None:
        """Kill a running job. It loses its work, and gets its old place in the queue."""
        row = self._parts.row_of(job)
        record = self._state.jobs[row]
        # The engine keeps room for each job to start and be killed only once in a pass.
        if not 0 <= record["start"] < self.now < record["end"]:
            why = "it has only just started" if record["start"] == self.now else "it isn't running"
            raise InputError(f"{self._parts.scheduler_name} can't pre-empt job {job.job_id} at {self.now}: {why}")
        self._call(requeue, row)
        self.waiting = self._listed()

    def wake_at(self, time: int) -> None:
        """Ask to be called at that time, unless something happens before."""
        time = require_whole("the time of wake_at", time, minimum=int(self._state.clock["now"]) + 1)
        self._state.clock["wake"] = min(time, self._state.clock["wake"])

    @property
    def _cluster(self) -> Cluster:
        if self._parts.cluster is None:
            raise InputError("this machine is described by its cores alone, so it has no nodes")
        return self._parts.cluster

    def _call(self, function: Callable[..., Any], *numbers: int) -> Any:
        if self._pass is not self._parts.open_pass:
            raise InputError(f"the moment {self.now} is over; use the latest one")
        return self._engine.call(function, *numbers)

    def _listed(self) -> list[Job]:
        first, count = int(self._state.clock["news"]), self._call(_list_waiting)
        rows = self._state.news[first : first + count, 1].tolist()
        self._held_rows.difference_update(rows)  # A pre-emption can make room under a cap.
        jobs = [self._parts.job(row) for row in rows]
        return _UnderCaps(jobs, self._held_rows) if self._parts.has_limits else jobs

    def _try(self, job: Job, nodes: str | Iterable[str] | None, starts: bool) -> int:
        if nodes is None:
            return self._call(_try_job, self._parts.row_of(job), starts)
        names = expand_hosts(",".join(map(str, nodes)) if pd.api.types.is_list_like(nodes) else str(nodes))
        if (rows := self._cluster.names.get_indexer(names)).min(initial=0) < 0:
            raise InputError(f"{self._parts.scheduler_name} chose the node {names[rows.argmin()]}, which isn't defined")
        is_chosen = np.bincount(rows, minlength=len(self._cluster.names)) > 0
        state = self._parts.capacity
        state.open[:] = state.up & as_set(is_chosen)
        try:
            return self._try(job, None, starts)
        finally:
            state.open[:] = state.up


class OwnRules(NamedTuple):
    """The pieces of a policy that are written in Python. The others are None."""

    scheduler: Any
    priority: Rule | None
    backfill_order: Rule | None
    predictor: Predictor | Rule | None


class PythonParts:
    """Carries out a policy's own rules. The loop stops for them before each pass."""

    def __init__(self, setting: Setting, rules: OwnRules, has_limits: bool) -> None:
        jobs, self.state, self._rules = setting.jobs, setting.state, rules
        self.state.keys = np.zeros(len(jobs))
        self.capacity, self.cluster, self.has_limits = setting.capacity, setting.machine.cluster, has_limits
        self.open_pass: object = None  # From a scheduler's pass until the run goes on, a token that its moments share.
        self.columns = {name: values.tolist() for name, values in jobs.items() if name not in _HIDDEN_COLUMNS}
        self._jobs: dict[int, Job] = {}  # Those that wait or run.
        _refuse_misspelled_methods(rules.scheduler)
        _refuse_misspelled_methods(rules.predictor)
        if "estimate" in jobs:
            warnings.warn("job.estimate is the scheduler's own; to read your column, rename it", stacklevel=4)

    def job(self, row: int) -> Job:
        if row not in self._jobs:
            record, owners = self.state.jobs[row], (self.columns[name][row] for name in ("user", "group", "queue"))
            numbers = int(record["submit"]), int(record["cores"]), int(record["request"])
            job = self._jobs[row] = Job(self.columns["job_id"][row], *numbers, *owners)
            job.estimate, job._row, job._columns = int(record["estimate"]), row, self.columns
        return self._jobs[row]

    def row_of(self, job: Any) -> int:
        if not isinstance(job, Job) or self._jobs.get(getattr(job, "_row", NONE)) is not job:
            what = f"job {job.job_id}, which is neither waiting nor running" if isinstance(job, Job) else repr(job)[:80]
            raise InputError(f"{self.scheduler_name} chose {what}; it must choose among moment.waiting, or a run.job")
        return job._row

    def before_pass(self, engine: Engine) -> None:
        clock, rules = self.state.clock, self._rules
        now, news, clock["news"] = int(clock["now"]), self.state.news[: clock["news"]].tolist(), 0
        for kind, row in news:
            self._hear(engine, kind, row, now)
        if not clock["pass_due"]:
            return
        if rules.priority is not None:
            rows, scores = self._rate(rules.priority, "priority rule", now)
            self.state.jobs["score"][rows], self.state.queue.counts["is_unordered"] = scores, True
        if rules.backfill_order is not None:
            rows, keys = self._rate(rules.backfill_order, "backfill order", now)
            self.state.keys[rows] = keys
        if rules.scheduler is not None:
            self._schedule(engine)
            clock["pass_due"] = False

    def check_none_is_left(self, engine: Engine) -> None:
        """At the end of a run."""
        if self._rules.scheduler is not None:
            moment = Moment(self, engine)
            for job in filter(moment.fits, moment.waiting):
                raise InputError(
                    f"{self.scheduler_name} never started job {job.job_id}, though it fits and nothing more will "
                    "happen. Is `return` or `yield` missing? To be called again later, use moment.wake_at(time)"
                )

    @property
    def scheduler_name(self) -> str:
        return f"the scheduler {type(self._rules.scheduler).__name__}"

    def _rate(self, rule: Any, role: str, now: int) -> tuple[Integers, list[float]]:
        listed = self.state.queue.listed[: self.state.queue.counts["listed"]]
        rows = listed[listed != NONE]
        return rows, [_number_from(rule, role, self.job(row), now) for row in rows.tolist()]

    def _hear(self, engine: Engine, kind: int, row: int, now: int) -> None:
        predictor, job, record = self._rules.predictor, self.job(row), self.state.jobs[row]
        if kind == ENDED:
            del self._jobs[row]
            listeners = [getattr(part, "completed", None) for part in (predictor, self._rules.scheduler)]
            for listener in filter(None, listeners):
                try:
                    listener(job, now - int(record["start"]))
                except Exception as error:
                    raise InputError(f"{_named(listener, 'method')} {_fault(error, str(job))}") from error
        elif kind == QUEUED and predictor is not None:
            estimate = predictor.estimate if isinstance(predictor, Predictor) else predictor
            seconds = _number_from(estimate, "predictor", job, now)
            record["estimate"] = job.estimate = math.ceil(min(max(seconds, 1), job.requested_time))
            self.state.queue.counts["is_stale"] = True
        elif kind == OUTLIVED:
            seconds_run, seconds = now - int(record["start"]), job.requested_time
            if correct := getattr(predictor, "correct", None):
                seconds = _number_from(correct, "predictor", job, seconds_run)
            record["estimate"] = job.estimate = math.ceil(min(max(seconds, seconds_run + 1), job.requested_time))
            engine.call(move_expected_end, row, now - seconds_run + job.estimate)

    def _schedule(self, engine: Engine) -> None:
        self.open_pass = object()
        moment = Moment(self, engine)
        try:
            chosen = self._rules.scheduler.schedule(moment) if moment.waiting else None
            if isinstance(chosen, Job):
                chosen = [chosen]
            for job in chosen or ():
                moment.start(job)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{self.scheduler_name} {_fault(error, f'the moment {moment.now}')}") from error


def _list_waiting(s: BatchState) -> int:
    """Into the unused rows of the news."""
    put_in_order(s)
    count, slot = 0, next_waiting(s, 0)
    while slot != NONE:
        s.news[s.clock["news"] + count, 1] = job_in(s, slot)
        count, slot = count + 1, next_waiting(s, slot + 1)
    return count


def _try_job(s: BatchState, job: int, starts: bool) -> int:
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
