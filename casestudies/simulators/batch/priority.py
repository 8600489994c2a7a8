"""Priorities: in which order waiting jobs are considered, and which are held back."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from casestudies.base.clock import HOUR, DayHours
from casestudies.jobs.table import Integers
from casestudies.simulators.batch.checked import Checked, FromZero, Share
from casestudies.simulators.batch.machine import Setting
from casestudies.simulators.batch.state import BatchState
from casestudies.simulators.compiling import NEVER, NONE


def smallest_big_job(big_share: float, cores: int) -> int:
    return math.ceil(round(big_share * cores, 9))


class Priority(Checked):
    def _part(self, setting: Setting) -> Any:
        return None

    def _line_traits(self, part: Any) -> list[Integers] | None:
        """What jobs must share for the one that came first always to go first, or None if nothing ensures that."""
        return None


@dataclass(frozen=True)
class SubmitOrder(Priority):
    """Oldest job first."""

    def _line_traits(self, part: None) -> list[Integers]:
        return []


@dataclass(frozen=True)
class BigFirst(Priority):
    """Jobs that take at least `big_share` of the machine first; otherwise oldest first."""

    big_share: Share = 0.5

    def _part(self, setting: Setting) -> "_Tiers":
        return _Tiers(smallest_big_job(self.big_share, setting.machine.cores), NEVER)


@dataclass(frozen=True)
class DayNight(Priority):
    """Big jobs first at night, small ones by day.

    A big job that asks for more than `day_limit_seconds` doesn't start by day at all. None lifts that limit.
    """

    hours: DayHours = field(default_factory=DayHours)
    big_share: Share = 0.5
    day_limit_seconds: FromZero | None = HOUR

    def _part(self, setting: Setting) -> "_Tiers":
        limit = NEVER if self.day_limit_seconds is None else self.day_limit_seconds
        return _Tiers(smallest_big_job(self.big_share, setting.machine.cores), limit)


class _Tiers(NamedTuple):
    """The kernel of both. Without the hours of `DayNight`, it is never day."""

    big_cores: int
    day_limit_seconds: int

    def tier_of(self, s: BatchState, job: int) -> int:
        is_big = s.jobs[job]["cores"] >= self.big_cores
        if not s.clock["is_day"]:
            return 0 if is_big else 1
        if not is_big:
            return 0
        return 1 if s.jobs[job]["request"] <= self.day_limit_seconds else NONE
