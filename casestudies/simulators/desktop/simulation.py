"""One run: set up the state, drive the compiled loop, and answer it for policies that are written in Python."""

from numbers import Integral

import numpy as np

from casestudies.errors import InputError, require_whole
from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import NEVER, NONE, Bound, callable_on
from casestudies.simulators.desktop import loop, state
from casestudies.simulators.desktop.own_policies import ask, require_policy
from casestudies.simulators.desktop.pool import DesktopPool
from casestudies.simulators.desktop.power import P4, Idle, PowerPolicy, power_settings
from casestudies.simulators.desktop.reboots import RB1, Plan, RebootPolicy, planned
from casestudies.simulators.desktop.results import PoolRun
from casestudies.simulators.desktop.seats import U1, Arrival, SeatPolicy, seat_settings
from casestudies.simulators.desktop.state import State
from casestudies.simulators.desktop.units import seconds_of
from casestudies.simulators.sorted_list import new_list


def simulate_pool(
    pool: DesktopPool,
    power: PowerPolicy = P4(),  # noqa: B008 (frozen)
    seat: SeatPolicy = U1(),  # noqa: B008
    reboot: RebootPolicy = RB1(),  # noqa: B008
    *,
    seed: int = 0,
    history: bool = False,
) -> PoolRun:
    """Run the pool's period. Runs with one `seed` share their random numbers. `history` keeps every change of state."""
    require_policy("power", power, PowerPolicy)
    require_policy("seat", seat, SeatPolicy)
    settings = seat_settings(seat)
    plan = reboot_plan(pool, reboot, seed)
    settings |= power_settings(power, reboot.poll_minutes) | {"reboots_wake": reboot.wakes and not power.keeps_hours}
    s = _initial_state(pool, settings, plan, seed, history)
    bound, v, changes = Bound(s), s.variables[0], []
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


def reboot_plan(pool: DesktopPool, reboot: RebootPolicy, seed: int) -> Plan:
    require_policy("reboot", reboot, RebootPolicy)
    return planned(reboot, pool._nights, pool.start, np.random.default_rng([require_whole("seed", seed, 0), 1]))


def _initial_state(pool: DesktopPool, settings: dict[str, int], plan: Plan, seed: int, history: bool) -> State:
    """Every computer has just fallen idle."""
    trace, count, period = pool._trace, len(pool.computers), pool.end - pool.start
    sizes = trace.clusters["stop"] - trace.clusters["first"]
    variables = np.zeros(1, state.VARIABLES)
    variables["retries"] = NEVER if pool.retries is None else pool.retries
    variables["reboot_seconds"] = seconds_of("reboot_minutes", pool.reboot_minutes)
    for name, value in {**settings, "period_seconds": period, "fallen_idle": count, "login": NONE}.items():
        variables[name] = value
    computers = np.zeros(count, state.COMPUTER)
    computers["cluster"] = np.repeat(np.arange(len(sizes)), sizes)
    computers["deferred_until"], computers["is_listed"] = NEVER, True
    counts = np.zeros((len(state.STATES), len(sizes) + 1), np.int64)
    counts[state.IDLE] = [*sizes, count]
    return State(
        variables=variables,
        **trace._replace(clusters=trace.clusters.copy())._asdict(),
        reboots=_reboot_events(plan, period),
        deferred_until=plan.deferred.ravel(),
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


def _reboot_events(plan: Plan, period_seconds: int) -> Integers:
    due, deferred = plan.due.ravel(), plan.deferred.ravel()
    can_wait = np.flatnonzero((due != NONE) & (deferred > due))
    events = [
        state.event_keys(due, state.REBOOT_DUE, np.arange(len(due)), period_seconds),
        state.event_keys(deferred[can_wait], state.REBOOT_DEFERRED, can_wait, period_seconds),
    ]
    return np.sort(np.concatenate([*events, [NEVER]]))


def _ask_for_seat(s: State, policy: SeatPolicy, start: int) -> None:
    v = s.variables[0]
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


def _ask_for_idle_seconds(s: State, policy: PowerPolicy, start: int) -> None:
    v = s.variables[0]
    now, answer = int(v["now"]), f"the result of {type(policy).__name__}.idle_minutes"
    for computer in s.fallen_idle[: v["fallen_idle"]].tolist():
        if s.states[computer] == state.IDLE:
            record = s.computers[computer]
            idle = Idle(start + now, computer, bool(now < s.clusters[record["cluster"]]["closes"]))
            record["idle_seconds"] = seconds_of(answer, ask(policy, "idle_minutes", idle))
    v["has_idle_seconds"] = True
