"""Backfilling rules: which jobs may start while one ahead of them is blocked. Each names its kernels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from casestudies.base.clock import HOUR, MINUTE
from casestudies.errors import InputError, require_positive, require_whole, unknown
from casestudies.jobs.table import Integers, whole_numbers
from casestudies.simulators.batch.conservative import new_conservative
from casestudies.simulators.batch.easy import BY_KEY, IN_QUEUE_ORDER, SHORTEST_FIRST, EasyRule
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.nodes.easy import new_easy_on_nodes
from casestudies.simulators.batch.nodes.planner import new_node_planner
from casestudies.simulators.batch.own_rules import Rule, require_rule
from casestudies.simulators.batch.plan import new_plan
from casestudies.simulators.batch.priority import smallest_big_job
from casestudies.simulators.batch.queue import new_walk
from casestudies.simulators.batch.replanning import new_replanning
from casestudies.simulators.batch.slurm_loops import CYCLES, TALLY, PoolPlanner, SlurmRule
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.simulators.replay_rules import owner_rows

_ORDERS = {"queue": IN_QUEUE_ORDER, "shortest": SHORTEST_FIRST}


class Backfilling:
    _runs_on_nodes: ClassVar[bool] = True
    _plans: ClassVar[bool] = False  # By counting cores, or on named nodes.

    def _parts(self, setting: Setting) -> list[Any]:
        raise NotImplementedError

    def _line_traits(self, setting: Setting) -> list[Integers] | None:
        """What jobs must share to stand in one line of the queue, or None if the rule can't walk lines."""
        return [] if setting.machine.cluster else None


@dataclass(frozen=True)
class Strict(Backfilling):
    """No job passes a blocked one."""

    def _parts(self, setting: Setting) -> list[Any]:
        return [_easy_part(setting, drain_cores=0, reserve_after_seconds=NEVER)]


@dataclass(frozen=True)
class _Passing(Backfilling):
    """`order` is that in which the jobs behind the blocked one are tried: "queue", "shortest" by estimate, or a
    function of (job, now), highest first."""

    order: str | Rule = field(default="queue", kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if callable(self.order):
            require_rule(self.order, "backfill order")
        elif not isinstance(self.order, str) or self.order not in _ORDERS:
            raise unknown("backfill order", self.order, _ORDERS)

    def _line_traits(self, setting: Setting) -> list[Integers] | None:
        return None if callable(self.order) else super()._line_traits(setting)


@dataclass(frozen=True)
class FirstFit(_Passing):
    """Every job that fits starts, unless the first blocked job takes `drain_share` of the machine or more.

    Once that job has waited for `reserve_after_seconds`, others start only if they don't delay it. That needs a pool.
    """

    drain_share: float | None = None
    reserve_after_seconds: int | None = None

    @property
    def _runs_on_nodes(self) -> bool:  # type: ignore[override]
        return self.reserve_after_seconds is None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.drain_share is not None:
            require_positive("drain_share", self.drain_share, at_most=1)
        if self.reserve_after_seconds is not None:
            require_whole("reserve_after_seconds", self.reserve_after_seconds)

    def _parts(self, setting: Setting) -> list[Any]:
        drain_cores = NEVER if self.drain_share is None else smallest_big_job(self.drain_share, setting.machine.cores)
        return [_easy_part(setting, self.order, drain_cores, self.reserve_after_seconds or NEVER)]


@dataclass(frozen=True)
class Easy(_Passing):
    """Static backfilling: a job may start if it doesn't delay the first blocked job."""

    def _parts(self, setting: Setting) -> list[Any]:
        return [_easy_part(setting, self.order)]


@dataclass(frozen=True)
class Dynamic(_Passing):
    """EASY, but the first blocked job's start may slip by up to `window_seconds` in all.

    It slips for a job that fills more idle core-seconds than the slip postpones.
    """

    window_seconds: int = HOUR
    _runs_on_nodes = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("window_seconds", self.window_seconds, minimum=0)

    def _parts(self, setting: Setting) -> list[Any]:
        latest_starts = np.full(len(setting.jobs), NONE)
        return [_easy_part(setting, self.order)._replace(slip_seconds=self.window_seconds, latest_starts=latest_starts)]


def _easy_part(
    setting: Setting,
    order: str | Callable[..., float] = "queue",
    drain_cores: int = NEVER,
    reserve_after_seconds: int = 0,
) -> Any:
    code, keys = (BY_KEY, np.zeros(len(setting.jobs))) if callable(order) else (_ORDERS[order], np.zeros(0))
    if setting.machine.cluster:
        return new_easy_on_nodes(setting.capacity, drain_cores, reserve_after_seconds == 0, code, keys)
    return EasyRule(drain_cores, reserve_after_seconds, code, keys, 0, np.zeros(0, np.int64))


@dataclass(frozen=True)
class Conservative(Backfilling):
    """Every job gets a reservation when it arrives, and reservations only ever move earlier."""

    _runs_on_nodes, _plans = False, True

    def _parts(self, setting: Setting) -> list[Any]:
        return [new_conservative(len(setting.jobs))]


@dataclass(frozen=True)
class Replanning(Backfilling):
    """Reservations for all jobs are made afresh at each pass, in priority order, as Catalina does.

    This is the rule that honours users' reservations, and lets jobs with a true `on_demand` pre-empt others.
    With `cycle_seconds`, a pass is made only at multiples of that time, so even on an idle machine a job waits for one.
    """

    cycle_seconds: int = 0
    _runs_on_nodes, _plans = False, True

    def __post_init__(self) -> None:
        require_whole("cycle_seconds", self.cycle_seconds, minimum=0)

    def _parts(self, setting: Setting) -> list[Any]:
        return [new_replanning(setting, self.cycle_seconds)]


@dataclass(frozen=True)
class SlurmLoops(Backfilling):
    """Slurm's main loop and its periodic backfilling, with the names, units and defaults of `SchedulerParameters`.

    `bf_window` is in minutes, and the other times in seconds. A `bf_interval` of -1 turns backfilling off, and a
    `bf_max_job_user` of 0 is no limit.
    """

    bf_interval: int = 30
    bf_window: int = 1440
    bf_resolution: int = 60
    bf_max_job_test: int = 500
    default_queue_depth: int = 100
    sched_interval: int = 60
    bf_max_job_user: int = 0
    bf_max_job_array_resv: int = 20
    _plans = True

    def __post_init__(self) -> None:
        if require_whole("bf_interval", self.bf_interval, minimum=-1) == 0:
            raise InputError("bf_interval must be at least 1, or -1 to turn backfilling off")
        for name in ("bf_window", "bf_resolution", "bf_max_job_test", "sched_interval"):
            require_whole(name, getattr(self, name))
        for name in ("default_queue_depth", "bf_max_job_user", "bf_max_job_array_resv"):
            require_whole(name, getattr(self, name), minimum=0)

    def _parts(self, setting: Setting) -> list[Any]:
        (user, array), count, is_on_nodes = self._tallies(setting), len(setting.jobs), bool(setting.machine.cluster)
        rule = SlurmRule(
            queue_depth=self.default_queue_depth,
            sched_interval=self.sched_interval,
            bf_interval=self.bf_interval,
            bf_resolution=self.bf_resolution,
            most_tests=self.bf_max_job_test,
            most_of_user=self.bf_max_job_user or NEVER,
            most_of_array=max(self.bf_max_job_array_resv, 1),
            rests=is_on_nodes,
            preempts=is_on_nodes and bool(setting.capacity.nodes.may_preempt.any()),
            user=user,
            array=array,
            tallies=np.zeros(max(user.max(initial=0), array.max(initial=0)) + 1, TALLY),
            cycles=np.zeros((), CYCLES),
            looked_at=np.zeros(count, np.int64),
            walk=new_walk(count),
        )
        window_seconds, most_planned = self.bf_window * MINUTE, min(count, self.bf_max_job_test)
        if is_on_nodes:
            return [rule, new_node_planner(setting.capacity, window_seconds, self.bf_resolution, most_planned)]
        return [rule, PoolPlanner(window_seconds, self.bf_resolution, new_plan(count))]

    def _line_traits(self, setting: Setting) -> list[Integers] | None:
        return list(self._tallies(setting))

    def _tallies(self, setting: Setting) -> tuple[Integers, Integers]:
        """A number for each job's user, and a higher one for its array, or NONE."""
        jobs = setting.jobs
        user = owner_rows(jobs.user)[0] if self.bf_max_job_user else np.zeros(len(jobs), np.int64)
        array = np.array(whole_numbers(jobs, "array_id", missing=NONE))
        is_task = array != NONE
        array[is_task] = user.max(initial=0) + 1 + np.unique(array[is_task], return_inverse=True)[1]
        return user, array
