"""The desktop pool on random traces: against its oracle, its invariants, and theory."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from desktop_helpers import DAY, HOUR, MONDAY, NoReboots, pool_of, random_pool
from desktop_oracle import Oracle

from casestudies.simulators.desktop import (
    P1,
    P2,
    P3,
    P4,
    RB1,
    RB2,
    RB3,
    RB4,
    U1,
    U2,
    U3,
    U4,
    RebootPolicy,
    completion_probability,
    simulate_pool,
)  # fmt: skip

POWER, SEATS = [P1(), P2(), P3(45), P4(45)], [U1(), U2(), U3(45), U4(45)]
COMBINATIONS = list(product(POWER, SEATS, [RB1(), RB2(), RB3(), RB4(poll_minutes=10)]))


class OnTheMinute(RebootPolicy):
    """Another policy, rounded for the oracle, which is told the plan."""

    def __init__(self, policy):
        self.policy, self.poll_minutes = policy, policy.poll_minutes

    def plan(self, nights, rng):
        times = np.broadcast_to(self.policy.plan(nights, rng), (2, *nights.shape)) // 60 * 60
        self.rows = [(n, *times[:, day, n]) for day, n in np.argwhere(times[0] > MONDAY)]
        return tuple(times)


def assert_agrees_with_oracle(seed, readings=()):
    pool, (power, seat, reboot) = random_pool(seed), COMBINATIONS[seed % 64]
    reboot = OnTheMinute(reboot)
    reboot.wakes, pool = "wakes nobody" not in readings, pool.replace(busy_share=0.4 if "busy rooms" in readings else 1)
    if "own cluster first" in readings and isinstance(seat, U4):
        seat = U4(45, own_cluster_first=True)
    run = simulate_pool(pool, power, seat, reboot, seed=seed, history=True)
    rules = type(power).__name__, 45, type(seat).__name__, 45, reboot.rows, reboot.poll_minutes
    oracle = Oracle(pool, *rules, seed, readings)
    minutes = run.history.take(np.repeat(run.history.index, (run.history.end - run.history.start) // 60))
    ours = list(zip(minutes.state, minutes.job.to_numpy(object, na_value=None), strict=True))
    assert ours == [minute for computer in zip(*oracle.minutes, strict=True) for minute in computer]
    assert list(run.logins.seat.cat.codes) == oracle.seats
    assert list(run.logins.is_bad_choice) == oracle.bad_choices
    assert (list(run.jobs.outcome), list(run.jobs.attempts)) == (oracle.outcomes, oracle.attempts)
    assert run.summary()["evictions"] == oracle.evictions


@pytest.mark.parametrize("seed", range(0, 64 * 2, 21))
def test_the_engine_agrees_with_the_oracle(seed):
    assert_agrees_with_oracle(seed)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] if n % 16 != 12 else []) for n in range(64)])
def test_it_agrees_under_the_other_readings(seed):
    assert_agrees_with_oracle(seed, ["busy rooms", "wakes nobody", "own cluster first"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1000 + 64 * 3))
def test_the_engine_agrees_with_the_oracle_in_every_combination(seed):
    assert_agrees_with_oracle(seed)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] if n % 3 else []) for n in range(64)])
def test_time_energy_and_seats_add_up(seed):
    pool, (power, seat, reboot) = random_pool(seed), COMBINATIONS[seed]
    run = simulate_pool(pool, power, seat, reboot, seed=seed, history=True)
    summary, history, computers = run.summary(), run.history, pool.computers.set_index("computer")

    # Each computer is in exactly one state at every moment of the period.
    assert (run.computers.filter(like="_seconds").sum(axis=1) == 3 * DAY).all()
    assert history.start.equals(history.groupby("computer").end.shift(fill_value=pool.start))
    assert (history.groupby("computer").end.last() == pool.end).all()

    # No job is in two places, and no two people are in one.
    attempts = history[history.state == "job"].sort_values("start")
    assert not (attempts.start < attempts.groupby("job").end.shift()).any()
    stays = run.logins.query("logout > login").sort_values(["seat", "login"])[["seat", "login", "logout"]]
    assert (
        stays.to_numpy().tolist() == history[history.state == "user"][["computer", "start", "end"]].to_numpy().tolist()
    )
    area = computers.location if isinstance(seat, U4) else computers.cluster
    assert list(area[run.logins.seat]) == list(area[run.logins.computer])

    kwh = (attempts.end - attempts.start) * computers.active_watts[attempts.computer].to_numpy() / 3.6e6
    jobs = run.jobs.take(attempts.job)
    is_useful = (jobs.outcome == "completed").to_numpy() & (jobs.left.to_numpy() == attempts.end)
    assert summary["useful_kwh"] == pytest.approx(kwh[is_useful].sum())
    assert summary["wasted_kwh"] == pytest.approx(kwh[~is_useful].sum())
    assert summary["htc_kwh"] == pytest.approx(summary["useful_kwh"] + summary["wasted_kwh"])
    assert sum(count for name, count in summary.items() if name.endswith("_jobs")) == len(pool.jobs)
    assert (run.jobs.overhead_seconds.dropna() >= 0).all()


def in_python(policy, method):
    """The same rule as a reader's subclass, which the compiled loop has to ask."""
    original = getattr(type(policy), method)
    return type("Own", (type(policy),), {method: lambda self, question: original(self, question)})(**vars(policy))


@pytest.mark.parametrize("seed", range(0, 64 * 2, 11))
def test_the_papers_rules_in_python_give_the_compiled_result(seed):
    pool, (power, seat, reboot) = random_pool(seed), COMBINATIONS[seed % 64]
    own = in_python(power, "idle_minutes"), in_python(seat, "choose")
    compiled, asked = (simulate_pool(pool, *parts, reboot, history=True) for parts in [(power, seat), own])
    pd.testing.assert_frame_equal(compiled.history, asked.history)


@pytest.mark.compiled
def test_restarts_take_as_long_as_theory_says():
    """With interruptions at rate a, a job of length r that restarts from nothing takes (exp(a r) - 1) / a."""
    rng = np.random.default_rng(1)
    logins = np.unique(rng.integers(0, 3000 * DAY, 3000 * 24)) / HOUR
    pool = pool_of("a", [(0, t, t) for t in logins], [(48 * n, 1) for n in range(1500)], days=3000, retries=None)
    hours = 1 + simulate_pool(pool, P1(), U1(), NoReboots()).jobs.overhead_seconds / HOUR
    assert hours.mean() == pytest.approx(np.e - 1, abs=3 * hours.sem())


@pytest.mark.parametrize("reboot", [RB1(), RB3()])
@pytest.mark.compiled
def test_figure_3_is_what_the_simulator_does_to_a_lone_job(reboot):
    logins = [(0, 9.5, 11), (0, 14, 14.25), (0, 38.5, 42.5), (0, 64, 65)]
    pool = pool_of("a", logins, days=4, computers={"opens": 8, "closes": 18}, retries=0, reboot_minutes=0)
    chances = completion_probability(pool, reboot, 18).set_index(["start_hour", "length_hours"]).percent
    for hour, length in [(0, 6), (4, 5), (10, 1), (11, 3), (11, 4), (15, 13), (17, 14), (17, 18), (19, 15)]:
        starts = [t for t in range(hour, 96 - 18 + 1, 24) if not any(a <= t < b for _, a, b in logins)]
        runs = [pool.replace(jobs={"submit": [MONDAY + t * HOUR], "runtime": length * HOUR}) for t in starts]
        completed = [simulate_pool(one, P1(), U1(), reboot).summary()["completed_jobs"] for one in runs]
        assert chances[hour, length] == pytest.approx(100 * np.mean(completed))


def test_no_job_outlasts_the_3_am_reboot_even_when_the_clocks_change():
    chances = completion_probability(pool_of(days=365, timezone="Europe/London"), RB1(3, 3))
    fits = chances.length_hours <= (2 - chances.start_hour) % 24 + 1
    assert list(chances.percent) == list(100 * fits)
