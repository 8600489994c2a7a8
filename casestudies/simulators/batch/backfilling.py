"""Backfilling rules: which jobs may start while one ahead of them is blocked. Each names its kernels."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from casestudies.base.clock import HOUR
from casestudies.errors import unknown
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.checked import Checked, FromOne, FromZero, Share
from casestudies.simulators.batch.conservative import ConservativeRule
from casestudies.simulators.batch.easy import BY_KEY, IN_QUEUE_ORDER, SHORTEST_FIRST, EasyRule
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.nodes.easy import NodeEasyRule
from casestudies.simulators.batch.own_rules import Rule, require_rule
from casestudies.simulators.batch.priority import smallest_big_job
from casestudies.simulators.batch.replanning import ReplanningRule
from casestudies.simulators.compiling import NEVER, NONE

_ORDERS = {"queue": IN_QUEUE_ORDER, "shortest": SHORTEST_FIRST}


class Backfilling(Checked):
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
        return _easy_parts(setting, "queue", drain_cores=0, reserve_after_seconds=NEVER)


@dataclass(frozen=True)
class _Passing(Backfilling):
    """`order` is that in which the jobs behind the blocked one are tried: "queue", "shortest" by estimate, or a
    function of (job, now), highest first."""

    order: str | Rule = field(default="queue", kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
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

    drain_share: Share | None = None
    reserve_after_seconds: FromOne | None = None

    @property
    def _runs_on_nodes(self) -> bool:  # type: ignore[override]
        return self.reserve_after_seconds is None

    def _parts(self, setting: Setting) -> list[Any]:
        drain_cores = NEVER if self.drain_share is None else smallest_big_job(self.drain_share, setting.machine.cores)
        return _easy_parts(setting, self.order, drain_cores, self.reserve_after_seconds or NEVER)


@dataclass(frozen=True)
class Easy(_Passing):
    """Static backfilling: a job may start if it doesn't delay the first blocked job."""

    def _parts(self, setting: Setting) -> list[Any]:
        return _easy_parts(setting, self.order)


@dataclass(frozen=True)
class Dynamic(_Passing):
    """EASY, but the first blocked job's start may slip by up to `window_seconds` in all.

    It slips for a job that fills more idle core-seconds than the slip postpones.
    """

    window_seconds: FromZero = HOUR
    _runs_on_nodes = False

    def _parts(self, setting: Setting) -> list[Any]:
        (rule,) = _easy_parts(setting, self.order)
        return [rule._replace(slip_seconds=self.window_seconds, latest_starts=np.full(len(setting.jobs), NONE))]


def _easy_parts(
    setting: Setting, order: str | Rule, drain_cores: int = NEVER, reserve_after_seconds: int = 0
) -> list[Any]:
    code = BY_KEY if callable(order) else _ORDERS[order]
    rule = EasyRule(drain_cores, reserve_after_seconds, code, 0, np.zeros(0, np.int64))
    return [NodeEasyRule(setting.capacity, rule) if setting.machine.cluster else rule]


@dataclass(frozen=True)
class Conservative(Backfilling):
    """Every job gets a reservation when it arrives, and reservations only ever move earlier."""

    _runs_on_nodes, _plans = False, True

    def _parts(self, setting: Setting) -> list[Any]:
        return [ConservativeRule(len(setting.jobs))]


@dataclass(frozen=True)
class Replanning(Backfilling):
    """Reservations for all jobs are made afresh at each pass, in priority order, as Catalina does.

    This is the rule that honours users' reservations, and lets jobs with a true `on_demand` pre-empt others.
    With `cycle_seconds`, a pass is made only at multiples of that time, so even on an idle machine a job waits for one.
    """

    cycle_seconds: FromZero = 0
    _runs_on_nodes, _plans = False, True

    def _parts(self, setting: Setting) -> list[Any]:
        return [ReplanningRule(setting, self.cycle_seconds)]
