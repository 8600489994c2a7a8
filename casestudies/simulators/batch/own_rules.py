"""What a reader may write in plain Python: a priority, a backfill order, a predictor or a whole scheduler."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from casestudies.errors import InputError, require_whole, unknown
from casestudies.jobs.schema import OUTCOME_COLUMNS

if TYPE_CHECKING:
    from casestudies.simulators.batch.python_parts import Moment

Rule = Callable[[Any, int], float]
HIDDEN_COLUMNS = ["runtime", "status", *OUTCOME_COLUMNS]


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
    _columns: Mapping[str, Any]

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
    """Subclass this and write `schedule`. It takes the place of a backfilling rule. See docs/own-schedulers.md."""

    def schedule(self, moment: "Moment") -> Iterable[Job] | None:
        """Return or yield the jobs to start now. This is called after each second's events, while any job waits."""
        raise NotImplementedError

    def completed(self, job: Job, runtime: int) -> None:
        """Hear that a job has ended."""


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
        self._runtimes: dict[str, deque[int]] = defaultdict(deque)

    def estimate(self, job: Job, now: int) -> float:
        recent = self._runtimes.get(job.user, ())
        return sum(recent) / self.count if len(recent) == self.count else job.requested_time

    def completed(self, job: Job, runtime: int) -> None:
        if isinstance(job.user, str):  # Unknown users aren't one person.
            self._runtimes[job.user].append(runtime)
            if len(self._runtimes[job.user]) > self.count:
                self._runtimes[job.user].popleft()


def require_rule(rule: Callable[..., Any], role: str = "priority rule", takes: str = "job, now") -> None:
    try:
        arguments = signature(rule)
    except ValueError:  # Some built-in functions don't tell.
        return
    try:
        arguments.bind(*takes.split(", "))
    except TypeError:
        raise InputError(f"{named(rule, role)} must take ({takes}), not {arguments}") from None


def number_from(rule: Rule, role: str, job: Job, seconds: int) -> float:
    """The result of `rule(job, seconds)`, or an error that explains the mistakes that are easy to make."""
    try:
        number = rule(job, seconds)
    except Exception as error:
        raise InputError(f"{named(rule, role)} {fault(error, f'{job} and now={seconds}')}") from error
    if not isinstance(number, Real | np.bool_) or math.isnan(number):
        hint = ". Is `return` missing?" * (number is None)
        raise InputError(f"{named(rule, role)} returned {number!r} for job {job.job_id}; it must return a number{hint}")
    return number


def named(rule: Callable[..., Any], role: str) -> str:
    owner = f"{type(rule.__self__).__name__}." if hasattr(rule, "__self__") else ""
    return f"the {role} {owner}{getattr(rule, '__name__', type(rule).__name__)}"


def fault(error: Exception, given: str) -> str:
    if isinstance(error, AttributeError) and isinstance(job := error.obj, Job):
        if error.name in HIDDEN_COLUMNS:
            return f"reads job.{error.name}, which a scheduler can't know. It has requested_time, and now - job.submit"
        return f"reads an {unknown('attribute', error.name, dict.fromkeys([*job._fields, 'estimate', *job._columns]))}"
    if isinstance(error, AttributeError) and isinstance(error.obj, Run) and error.name not in HIDDEN_COLUMNS:
        return f"reads {error.name} of a run, which has job, start and expected_end. Write run.job.{error.name}"
    if isinstance(error, TypeError) and "tuple indices" in str(error):
        return f"failed with TypeError: {error}. Write job.cores, not job['cores']"
    return f"failed with {type(error).__name__}: {error}\nIt was given {given}"
