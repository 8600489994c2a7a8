"""One run: set up the state, drive the compiled loop, answer it for policies in Python, and measure the result."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, MINUTE
from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NEVER, NONE, Bound, callable_on
from casestudies.simulators.desktop import loop, state
from casestudies.simulators.desktop.policies import (
    P4,
    RB1,
    U1,
    Arrival,
    Idle,
    PowerPolicy,
    RebootPolicy,
    SeatPolicy,
    ask,
    compiled_rules,
    reboot_plan,
    require_policy,
)
from casestudies.simulators.desktop.pool import DesktopPool
from casestudies.simulators.desktop.state import seconds_of
from casestudies.simulators.sorted_list import new_list

_JOULES_PER_KWH = 1000 * HOUR
_WATTS_OF_STATE = ["sleep_watts", "idle_watts", "active_watts", "active_watts", "active_watts"]


def simulate_pool(
    pool: DesktopPool,
    power: PowerPolicy = P4(),  # noqa: B008 (frozen)
    seat: SeatPolicy = U1(),  # noqa: B008
    reboot: RebootPolicy = RB1(),  # noqa: B008
    *,
    seed: int = 0,
    history: bool = False,
) -> "PoolRun":
    """Run the pool's period. Runs with one `seed` share their random numbers. `history` keeps every change of state."""
    require_policy("power", power, PowerPolicy)
    require_policy("seat", seat, SeatPolicy)
    due, deferred = reboot_plan(pool, reboot, seed)
    s = _initial_state(pool, compiled_rules(power, seat, reboot), due.ravel(), deferred.ravel(), seed, history)
    bound, v, changes = Bound(s), s.variables, []
    advance = callable_on(loop.advance, bound)
    while True:
        status = advance()
        if history:
            changes.append(s.history[: v["history"]].copy())
            v["history"] = 0
        if status == loop.NEEDS_SEAT:
            _ask_for_seat(s, seat, pool.start)
        elif status == loop.NEEDS_IDLE_SECONDS:
            _ask_for_idle_seconds(s, power, pool.start)
        elif status == loop.ENDED:
            return PoolRun(pool, s, np.concatenate(changes) if history else None)


def _initial_state(
    pool: DesktopPool, settings: dict[str, int], due: Integers, deferred: Integers, seed: int, history: bool
) -> state.DesktopState:
    """Every computer has just fallen idle."""
    trace, count, period = pool._trace, len(pool.computers), pool.end - pool.start
    sizes = trace["clusters"]["stop"] - trace["clusters"]["first"]
    variables = np.zeros((), state.VARIABLES)
    variables["retries"] = NEVER if pool.retries is None else pool.retries
    variables["reboot_seconds"] = seconds_of("reboot_minutes", pool.reboot_minutes)
    for name, value in {**settings, "period_seconds": period, "fallen_idle": count, "login": NONE}.items():
        variables[name] = value
    computers = np.zeros(count, state.COMPUTER)
    computers["cluster"] = np.repeat(np.arange(len(sizes)), sizes)
    computers["deferred_until"], computers["is_listed"] = NEVER, True
    counts = np.zeros((len(state.STATES), len(sizes) + 1), np.int64)
    counts[state.IDLE] = [*sizes, count]
    return state.DesktopState(
        variables=variables,
        **trace | {"clusters": trace["clusters"].copy()},
        reboots=_reboot_events(due, deferred, period),
        deferred_until=deferred,
        random_numbers=np.random.default_rng([seed, 0]).random((2, state.RANDOM_NUMBERS)),
        computers=computers,
        states=np.full(count, state.IDLE, np.int8),
        counts=counts,
        timers=np.full(2 << count.bit_length(), NEVER, np.int64),
        fallen_idle=np.arange(count, dtype=np.int64),
        evicted=new_list(count),  # New jobs start only when none is evicted, so no more than this can be.
        jobs=np.zeros(len(pool.jobs), state.PROGRESS),
        seats=np.zeros(len(pool.logins), np.int32),
        is_bad_choice=np.zeros(len(pool.logins), bool),
        state_seconds=np.zeros((count, len(state.STATES)), np.int64),
        job_seconds=np.zeros((count, len(state.ENDINGS)), np.int64),
        endings=np.zeros(len(state.ENDINGS), np.int64),
        history=np.zeros((loop.HISTORY_ROWS + 2 * count if history else 0, 5), np.int64),
    )


def _reboot_events(due: Integers, deferred: Integers, period_seconds: int) -> Integers:
    can_wait = np.flatnonzero((due != NONE) & (deferred > due))
    events = [
        state.event_keys(due, state.REBOOT_DUE, np.arange(len(due)), period_seconds),
        state.event_keys(deferred[can_wait], state.REBOOT_DEFERRED, can_wait, period_seconds),
    ]
    return np.sort(np.concatenate([*events, [NEVER]]))


def _ask_for_seat(s: state.DesktopState, policy: SeatPolicy, start: int) -> None:
    v = s.variables
    now, login = int(v["now"]), int(v["login"])
    wanted = int(s.wanted[login])
    first, stop, *location, _, _ = s.clusters[s.computers["cluster"][wanted]].item()
    if policy.whole_location and not (v["own_cluster_first"] and (s.states[first:stop] < state.USER).any()):
        first, stop = location
    states, since = s.states[first:stop].tolist(), s.computers["since"][first:stop].tolist()
    free = [computer for computer, current in enumerate(states, first) if current < state.USER]
    running = {first + n: now - since[n] for n, current in enumerate(states) if current == state.JOB}
    random_number = float(s.random_numbers[0, login % state.RANDOM_NUMBERS])
    seat = ask(policy, "choose", Arrival(start + now, wanted, free, running, random_number))
    is_number = isinstance(seat, Integral) and not isinstance(seat, bool)
    if not (is_number and first <= seat < stop and states[seat - first] != state.USER):
        raise InputError(
            f"{type(policy).__name__}.choose returned {seat!r}, which is in neither arrival.free nor arrival.running"
            + ("; someone who was moved earlier is sitting there" if is_number and seat == wanted else "")
        )
    v["chosen_seat"] = seat


def _ask_for_idle_seconds(s: state.DesktopState, policy: PowerPolicy, start: int) -> None:
    v = s.variables
    now, answer = int(v["now"]), f"the result of {type(policy).__name__}.idle_minutes"
    for computer in s.fallen_idle[: v["fallen_idle"]].tolist():
        if s.states[computer] == state.IDLE:
            record = s.computers[computer]
            idle = Idle(start + now, computer, bool(now < s.clusters[record["cluster"]]["closes"]))
            record["idle_seconds"] = seconds_of(answer, ask(policy, "idle_minutes", idle))
    v["has_idle_seconds"] = True


class PoolRun:
    """The result of `simulate_pool`. Its tables are made when they are first asked for."""

    def __init__(self, pool: DesktopPool, final: state.DesktopState, history: Integers | None) -> None:
        self._pool, self._final, self._history = pool, final, history

    def summary(self) -> dict[str, Any]:
        """The four metrics of section 5 and their parts, as docs/newcastle.md defines them."""
        s, computers = self._final, self._pool.computers
        outcomes, overhead = s.jobs["outcome"].copy(), self._overhead_seconds()
        watts = np.column_stack([computers[column].to_numpy() for column in _WATTS_OF_STATE])
        by_state = (s.state_seconds * watts).sum(axis=0) / _JOULES_PER_KWH
        by_ending = (s.job_seconds * watts[:, [state.JOB]]).sum(axis=0) / _JOULES_PER_KWH
        counts = np.bincount(outcomes, minlength=len(state.OUTCOMES))
        values = {
            "overhead_minutes": _mean(overhead[outcomes != state.TERMINATED]) / MINUTE,
            "htc_kwh": by_state[state.JOB],
            "moved_percent": 100 * _mean(s.seats != s.wanted),
            "evictions": s.endings[state.BY_LOGIN] + s.endings[state.BY_REBOOT],
            "completed_overhead_minutes": _mean(overhead[outcomes == state.COMPLETED]) / MINUTE,
            "bad_choice_percent": 100 * _mean(s.is_bad_choice),
            "login_evictions": s.endings[state.BY_LOGIN],
            "reboot_evictions": s.endings[state.BY_REBOOT],
            "reboots": s.variables["reboots"],
            **{f"{outcome}_jobs": count for outcome, count in zip(state.OUTCOMES, counts, strict=True)},
            "useful_kwh": by_ending[state.FINISHED],
            "wasted_kwh": by_ending[1:].sum(),
            **{f"wasted_{cause}_kwh": kwh for cause, kwh in zip(state.ENDINGS[1:], by_ending[1:], strict=True)},
            **{f"{name}_kwh": kwh for name, kwh in zip(state.STATES[: state.JOB], by_state, strict=False)},
            "estate_kwh": by_state.sum(),
        }
        return {name: np.asarray(value).item() for name, value in values.items()}

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """The pool's jobs, with `outcome`, `attempts`, the time `left` and `overhead_seconds`."""
        progress = self._final.jobs
        outcomes = progress["outcome"]
        return self._pool.jobs.assign(
            outcome=pd.Categorical.from_codes(outcomes, state.OUTCOMES),
            attempts=progress["attempts"],
            left=np.where(outcomes == state.UNFINISHED, np.nan, progress["left"] + self._pool.start),
            overhead_seconds=np.where(outcomes == state.TERMINATED, np.nan, self._overhead_seconds()),
        )

    @cached_property
    def logins(self) -> pd.DataFrame:
        """The pool's logins, with the `seat` that each got, `is_moved` and `is_bad_choice`."""
        s = self._final
        return self._pool.logins.assign(
            seat=self._names(s.seats), is_moved=s.seats != s.wanted, is_bad_choice=s.is_bad_choice
        )

    @cached_property
    def computers(self) -> pd.DataFrame:
        """The pool's computers, with the seconds that each spent in each state."""
        seconds = zip(state.STATES, self._final.state_seconds.T, strict=True)
        return self._pool.computers.assign(**{f"{name}_seconds": column for name, column in seconds})

    @cached_property
    def history(self) -> pd.DataFrame:
        """Each stretch that a computer spent in one state. `job` is a row number of `jobs`."""
        if self._history is None:
            raise InputError("the history wasn't kept; call simulate_pool with history=True")
        computer, states, start, end, job = self._history[np.argsort(self._history[:, 0], kind="stable")].T
        return pd.DataFrame(
            {
                "computer": self._names(computer),
                "state": pd.Categorical.from_codes(states, state.STATES),
                "start": start + self._pool.start,
                "end": end + self._pool.start,
                "job": pd.arrays.IntegerArray(job.copy(), job == NONE),
            }
        )

    def _names(self, numbers: Any) -> pd.Categorical:
        return pd.Categorical.from_codes(numbers, self._pool.computers.computer)

    def _overhead_seconds(self) -> Any:
        """Time in the system less the runtime. A job that isn't done counts all the time that it has lost so far."""
        s = self._final
        outcomes, until = s.jobs["outcome"].copy(), s.jobs["left"].copy()
        # `left` of a job that is running at the end is when that attempt began.
        unfinished = np.flatnonzero(outcomes == state.UNFINISHED)
        is_waiting = (s.jobs["attempts"][unfinished] == 0) | (s.jobs["computer"][unfinished] == NONE)
        until[unfinished[is_waiting]] = self._pool.end - self._pool.start
        return until - s.submit - np.where(outcomes == state.COMPLETED, self._pool.jobs.runtime.to_numpy(), 0)


def _mean(values: Any) -> float:
    return float(values.mean()) if len(values) else np.nan
