"""When a computer sleeps (P), which one a person gets (U, for user allocation), and when each reboots (RB)."""

import math
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from inspect import signature
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from casestudies.base.clock import DAY, HOUR, MINUTE
from casestudies.errors import InputError, require_whole
from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NEVER, NONE
from casestudies.simulators.desktop.pool import DesktopPool, Nights
from casestudies.simulators.desktop.state import EXACT, IN_PYTHON, RANDOM, SHORTEST_RUN, seconds_of


class Idle(NamedTuple):
    """A computer that has just been left with nothing to do. It is a row number of the pool's `computers`."""

    now: int
    computer: int
    is_open: bool


class PowerPolicy:
    """Subclass this, and write `idle_minutes` or set the switches."""

    jobs_wake: ClassVar[bool] = False  # HTCondor wakes a computer when none is idle.
    keeps_hours: ClassVar[bool] = False  # On at opening, off at closing, and never woken for a reboot.
    is_polled: ClassVar[bool] = True  # A reboot policy's polling may suspend it sooner.

    def idle_minutes(self, idle: Idle) -> float:
        """How long it stays awake if nothing comes; `math.inf` is for ever."""
        return math.inf


@dataclass(frozen=True)
class P1(PowerPolicy):
    """Always awake."""

    is_polled: ClassVar[bool] = False


@dataclass(frozen=True)
class P2(P1):
    """On while the cluster is open. A computer at work when it closes first finishes the jobs queued by then."""

    keeps_hours: ClassVar[bool] = True


@dataclass(frozen=True)
class P3(PowerPolicy):
    """Asleep after `minutes` with nothing to do, until a person wakes it, or a reboot that `wakes`."""

    minutes: float = 60

    def __post_init__(self) -> None:
        seconds_of("minutes", self.minutes)

    def idle_minutes(self, idle: Idle) -> float:
        return self.minutes


@dataclass(frozen=True)
class P4(P3):
    """P3, and jobs wake it too."""

    jobs_wake: ClassVar[bool] = True


class Arrival(NamedTuple):
    """A person at the door. Computers are row numbers of the pool's `computers`; those with a user are left out."""

    now: int
    wanted: int
    free: list[int]
    running: dict[int, int]  # For how many seconds each has had its job.
    luck: float  # Also known as `random_number`.

    @property
    def random_number(self) -> float:
        """From 0 to 1, and the same for a login under every policy."""
        return self.luck

    def pick(self, computers: Collection[int]) -> int:
        """One at random, by its `random_number`."""
        if not len(computers):
            raise InputError("there is no computer to pick from; in a full room, arrival.free is empty")
        return list(computers)[int(self.random_number * len(computers))]


class SeatPolicy:
    """Subclass this, and write `choose`."""

    whole_location: ClassVar[bool] = False  # Whether people may go to other clusters of their location.

    @abstractmethod
    def choose(self, arrival: Arrival) -> int:
        """One of `arrival.free` or `arrival.running`."""


@dataclass(frozen=True)
class U1(SeatPolicy):
    """Everyone sits where they wanted to."""

    def choose(self, arrival: Arrival) -> int:
        return arrival.wanted


@dataclass(frozen=True)
class U2(SeatPolicy):
    """If that computer is taken, a random free one; failing that, a random job is evicted."""

    def choose(self, arrival: Arrival) -> int:
        if arrival.wanted in arrival.free:
            return arrival.wanted
        return arrival.pick(arrival.free or arrival.running)


@dataclass(frozen=True)
class U3(SeatPolicy):
    """A job younger than `minutes` gives way. Otherwise a random free computer; failing that, the youngest job's."""

    minutes: float = 10

    def __post_init__(self) -> None:
        seconds_of("minutes", self.minutes)

    def choose(self, arrival: Arrival) -> int:
        age_seconds = arrival.running.get(arrival.wanted, NEVER)
        if arrival.wanted in arrival.free or age_seconds < seconds_of("minutes", self.minutes):
            return arrival.wanted
        return arrival.pick(arrival.free) if arrival.free else min(arrival.running, key=arrival.running.__getitem__)


@dataclass(frozen=True)
class U4(U3):
    """U3 over all the clusters of a location. With `own_cluster_first`, people leave theirs only if no seat is free."""

    whole_location: ClassVar[bool] = True
    own_cluster_first: bool = False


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
    """Every night, at a random time from one hour of the local clock to another. Sleeping computers stay asleep."""

    from_hour: float = 3
    to_hour: float = 5
    wakes: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not seconds_of("from_hour", self.from_hour, HOUR) <= seconds_of("to_hour", self.to_hour, HOUR) <= DAY:
            raise InputError(f"reboots need from_hour <= to_hour <= 24, not {self.from_hour} to {self.to_hour}")

    def plan(self, nights: Nights, rng: np.random.Generator) -> Any:
        first, last = nights.at(self.from_hour), nights.at(self.to_hour)
        return first + rng.random(nights.shape) * (last - first)


@dataclass(frozen=True)
class RB2(RebootPolicy):
    """When the cluster closes; at midnight if it never does. It wakes sleeping computers, which then take jobs."""

    def plan(self, nights: Nights, rng: np.random.Generator) -> Any:
        return np.where(nights.never_closes, nights.at(24), nights.closes)


@dataclass(frozen=True)
class RB3(RB2):
    """RB2, but a job defers it to `minutes` before reopening, or before `morning_hour` in a cluster that never closes.
    Both times move by up to `spread_minutes` either way, for each computer and night. It wakes no computer."""

    minutes: float = 30
    spread_minutes: float = 15
    morning_hour: float = 8
    wakes: bool = field(default=False, kw_only=True)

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
    """RB1 from 01:00 to 06:59. With `poll_minutes`, a poll suspends idle computers that often."""

    from_hour: float = 1
    to_hour: float = 7
    poll_minutes: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.poll_minutes is not None and not seconds_of("poll_minutes", self.poll_minutes):
            raise InputError(f"poll_minutes must be above 0, or None for no polling, not {self.poll_minutes}")


def compiled_rules(power: PowerPolicy, seat: SeatPolicy, reboot: RebootPolicy) -> dict[str, int]:
    """The loop's settings. It needn't ask the paper's policies, unless a subclass has changed their methods."""
    is_constant = type(power).idle_minutes in (PowerPolicy.idle_minutes, P3.idle_minutes)
    polls = power.is_polled and reboot.poll_minutes is not None
    twins = {U1.choose: EXACT, U2.choose: RANDOM, U3.choose: SHORTEST_RUN}
    return {
        "idle_seconds": seconds_of("minutes", power.idle_minutes(Idle(0, 0, True))) if is_constant else IN_PYTHON,
        "poll_seconds": max(seconds_of("poll_minutes", reboot.poll_minutes), 1) if polls else 0,
        "jobs_wake": power.jobs_wake,
        "keeps_hours": power.keeps_hours,
        "reboots_wake": reboot.wakes and not power.keeps_hours,
        "seat_rule": twins.get(type(seat).choose, IN_PYTHON),
        "young_seconds": seconds_of("minutes", seat.minutes) if isinstance(seat, U3) else 0,
        "whole_location": seat.whole_location,
        "own_cluster_first": isinstance(seat, U4) and seat.own_cluster_first,
    }


def reboot_plan(pool: DesktopPool, policy: RebootPolicy, seed: int) -> tuple[Integers, Integers]:
    """By night and computer, in seconds from the start: when a reboot is due, or NONE; and until when it can wait."""
    require_policy("reboot", policy, RebootPolicy)
    nights, start = pool._nights, pool.start
    answer = ask(policy, "plan", nights, np.random.default_rng([require_whole("seed", seed, 0), 1]))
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
    return due.astype(np.int64), np.minimum(np.fmax(due, deferred), NEVER).astype(np.int64)


def require_policy(name: str, policy: Any, kind: type) -> None:
    """`policy` is an instance of `kind`, whose methods and switches it spells and overrides correctly."""
    if not isinstance(policy, kind):
        hint = f"; write {policy.__name__}()" if isinstance(policy, type) and issubclass(policy, kind) else ""
        raise InputError(f"{name} must be a {kind.__name__}, not {policy!r}{hint}")
    own_name = type(policy).__name__
    parts = {part: default for part, default in vars(kind).items() if not part.startswith("_")}
    written = {*getattr(policy, "__dict__", ())}.union(*(vars(c) for c in type(policy).__mro__ if _is_own(c)))
    for part, default in parts.items():
        # A misspelt name would silently leave the default in force.
        if part not in written and (near := get_close_matches(part, written - set(parts), n=1, cutoff=0.85)):
            raise InputError(f"{own_name} has {near[0]!r}; did you mean {part}? If not, rename it")
        value = getattr(policy, part)
        if isinstance(default, bool) and not isinstance(value, bool):
            raise InputError(f"{own_name}.{part} must be True or False, not {value!r}")
        if callable(default):
            arguments = list(signature(default).parameters)
            is_missing = getattr(default, "__isabstractmethod__", False) and getattr(type(policy), part) is default
            if is_missing or not _takes(value, arguments[1:]):
                raise InputError(f"{own_name} needs the method `def {part}({', '.join(arguments)})`")


def _is_own(class_: type) -> bool:
    return class_ is not object and not class_.__module__.startswith("casestudies.")


def _takes(method: Any, arguments: list[str]) -> bool:
    try:
        signature(method).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


def ask(policy: Any, method: str, *question: Any) -> Any:
    """The policy's answer. An error names it and the question, and keeps the original with the line that failed."""
    try:
        return getattr(policy, method)(*question)
    except Exception as error:
        what = f"{type(policy).__name__}.{method} failed with {type(error).__name__}: {error}"
        raise InputError(f"{what}\nIt was given {question[0]!r}") from error
