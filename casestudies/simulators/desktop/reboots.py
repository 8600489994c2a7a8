"""Reboot policies. Each plans every computer's reboot for every night, before the run."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.simulators.desktop.nights import Nights
from casestudies.simulators.desktop.own_policies import ask
from casestudies.simulators.desktop.units import seconds_of


class RebootPolicy:
    """Subclass this, and write `plan`."""

    poll_minutes: float | None = None  # Idle computers are suspended this often, if the power policy allows it.
    wakes: bool = True  # If not, a sleeping computer misses its reboot.

    @abstractmethod
    def plan(self, nights: Nights, rng: np.random.Generator) -> ArrayLike | tuple[ArrayLike, ArrayLike]:
        """When each reboot is due, shaped like `nights.closes`, with NaN for none. Or a pair: those times, and the
        times to which a reboot is deferred if a job is running when it is due."""


@dataclass(frozen=True)
class RB1(RebootPolicy):
    """Every night, at a random time from one hour of the local clock to another."""

    from_hour: float = 3
    to_hour: float = 5
    wakes: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        if not seconds_of("from_hour", self.from_hour, HOUR) <= seconds_of("to_hour", self.to_hour, HOUR) <= DAY:
            raise InputError(f"reboots need from_hour <= to_hour <= 24, not {self.from_hour} to {self.to_hour}")

    def plan(self, nights: Nights, rng: np.random.Generator) -> Any:
        first, last = nights.at(self.from_hour), nights.at(self.to_hour)
        return first + rng.random(nights.shape) * (last - first)


@dataclass(frozen=True)
class RB2(RebootPolicy):
    """When the cluster closes; at midnight if it never does."""

    def plan(self, nights: Nights, rng: np.random.Generator) -> Any:
        return np.where(nights.never_closes, nights.at(24), nights.closes)


@dataclass(frozen=True)
class RB3(RB2):
    """RB2, but a job defers it to `minutes` before reopening, or before `morning_hour` in a cluster that never closes.
    Both times move by up to `spread_minutes` either way, for each computer and night."""

    minutes: float = 30
    spread_minutes: float = 15
    morning_hour: float = 8

    def __post_init__(self) -> None:
        for name, unit_seconds in [("minutes", MINUTE), ("spread_minutes", MINUTE), ("morning_hour", HOUR)]:
            if seconds_of(name, getattr(self, name), unit_seconds) > DAY:
                raise InputError(f"{name} must come to at most a day, not {getattr(self, name)}")

    def plan(self, nights: Nights, rng: np.random.Generator) -> Any:
        shift = rng.uniform(-1, 1, nights.shape) * seconds_of("spread_minutes", self.spread_minutes)
        reopens = np.where(nights.never_closes, nights.at(24 + self.morning_hour), nights.reopens)
        return super().plan(nights, rng) + shift, reopens - seconds_of("minutes", self.minutes) + shift


@dataclass(frozen=True)
class RB4(RB1):
    """From 01:00 to 06:59, and a poll suspends idle computers every `poll_minutes`; None turns that off."""

    from_hour: float = 1
    to_hour: float = 7
    poll_minutes: float | None = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.poll_minutes is not None and not seconds_of("poll_minutes", self.poll_minutes):
            raise InputError(f"poll_minutes must be above 0, or None for no polling, not {self.poll_minutes}")


class Plan(NamedTuple):
    """Seconds from the start, by night and computer."""

    due: Integers  # NONE for no reboot.
    deferred: Integers  # Never before `due`.


def planned(policy: RebootPolicy, nights: Nights, start: int, rng: np.random.Generator) -> Plan:
    answer = ask(policy, "plan", nights, rng)
    parts = answer if isinstance(answer, tuple) else (answer, answer)
    wanted = f"{type(policy).__name__}.plan must return Unix seconds shaped {nights.shape}, or a pair of such arrays"
    try:
        if any(np.asarray(part).dtype.kind not in "iuf" for part in parts):
            raise ValueError("not numbers")
        due, deferred = (np.broadcast_to(np.asarray(part, float) - start, nights.shape) for part in parts)
    except ValueError as error:
        raise InputError(wanted) from error
    # Hours or seconds of the day, given by mistake, would all fall in 1970 and silently mean no reboots.
    for times in (due, deferred):
        if np.fmax.reduce(times, axis=None) < -9 * DAY:  # Before the first of the nights.
            raise InputError(f"{wanted}; these all lie before the period, so build them on nights.at(hour)")
    due = np.where((due >= 1) & (due < NEVER), due, NONE)
    return Plan(due.astype(np.int64), np.minimum(np.fmax(due, deferred), NEVER).astype(np.int64))
