"""Each of the twelve policies on a case small enough to check on paper. Times are hours from Monday 00:00.

A reboot takes a quarter of an hour, and computers draw 100 W active, 50 W idle and 2 W asleep.
"""

import math

import numpy as np
import pytest
from desktop_helpers import HOUR, MONDAY, NoReboots, at, pool_of

from casestudies import InputError
from casestudies.base.clock import local_times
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
    Arrival,
    PowerPolicy,
    RebootPolicy,
    SeatPolicy,
    simulate_pool,
)  # fmt: skip

OFFICE = {"opens": 8, "closes": 18, "days_per_week": 5}
ALWAYS_AWAKE, EXACT, NO_REBOOTS = P1(), U1(), NoReboots()


def run(pool, power=ALWAYS_AWAKE, seat=EXACT, reboot=NO_REBOOTS, seed=0):
    return simulate_pool(pool, power, seat, reboot, seed=seed, history=True)


def spans(result, state, computer="0"):
    rows = result.history[(result.history.state == state) & (result.history.computer == computer)]
    return [tuple(span) for span in ((rows[["start", "end"]] - MONDAY) / HOUR).to_numpy().tolist()]


def reboot_hours(result):
    return (result.history.query("state == 'rebooting'").start.to_numpy() - MONDAY) / HOUR


def test_an_evicted_job_starts_again_from_nothing():
    result = run(pool_of(logins=[(0, 2, 3)], jobs=[(0, 4)], days=1))
    assert spans(result, "job") == [(0, 2), (3, 7)]
    expected = {"overhead_minutes": 180, "htc_kwh": 0.6, "useful_kwh": 0.4, "wasted_login_kwh": 0.2, "evictions": 1}
    expected |= {"user_kwh": 0.1, "idle_kwh": 0.85, "estate_kwh": 1.55, "moved_percent": 0, "bad_choice_percent": 0}
    assert {name: result.summary()[name] for name in expected} == pytest.approx(expected)


def test_an_evicted_job_keeps_its_turn():
    assert list(run(pool_of(logins=[(0, 2, 3)], jobs=[(0, 4), (1, 1)])).jobs.left) == list(at([7, 8]))


def test_a_job_that_ends_as_someone_logs_in_is_done():
    assert run(pool_of(logins=[(0, 2, 3)], jobs=[(0, 2)])).summary()["evictions"] == 0


def test_transfers_cost_time_and_energy():
    # At 8 Mbit/s a megabyte takes a second. The login comes while the output is on its way, and all is lost.
    pool = pool_of(logins=[(0, 1.6, 2)], megabits_per_second=8)
    result = run(
        pool.replace(jobs={"submit": [MONDAY], "runtime": HOUR, "input_megabytes": 1800, "output_megabytes": 900})
    )
    assert spans(result, "job") == [(0, 1.6), (2, 3.75)]
    assert (result.summary()["overhead_minutes"], result.summary()["useful_kwh"]) == pytest.approx((165, 0.175))


def test_owners_terminate_running_and_waiting_jobs_but_not_finished_ones():
    result = run(pool_of(jobs=[(0, np.nan, 3), (1, 1, 2), (1, 1, 9)]))
    assert list(result.jobs.outcome) == ["terminated", "terminated", "completed"]
    assert (result.summary()["wasted_terminated_kwh"], result.summary()["overhead_minutes"]) == pytest.approx(
        (0.3, 120)
    )


@pytest.mark.parametrize(
    ("retries", "outcome", "left"), [(0, "abandoned", 1), (1, "abandoned", 3), (2, "completed", 6)]
)
def test_the_limit_on_retries(retries, outcome, left):
    job = run(pool_of(logins=[(0, 1, 2), (0, 3, 4)], jobs=[(0, 2)], retries=retries)).jobs.iloc[0]
    assert (job.outcome, job.left, job.attempts) == (outcome, at(left), retries + 1)
    assert job.overhead_seconds == HOUR * (left - 2 * (outcome == "completed"))


def test_unfinished_jobs_are_counted_and_stay_in_the_overhead():
    # The second job waits an hour and is still running at the end. The third waits for all its 22 hours.
    summary = run(pool_of(jobs=[(0, 1), (0, 30), (2, 1)], days=1)).summary()
    assert (summary["unfinished_jobs"], summary["completed_overhead_minutes"]) == (2, 0)
    assert (summary["overhead_minutes"], summary["wasted_unfinished_kwh"]) == pytest.approx((60 * 23 / 3, 2.3))


def test_rb1_reboots_every_computer_between_three_and_five():
    hours = reboot_hours(run(pool_of("a" * 100), reboot=RB1())) % 24
    assert len(hours) == 200
    assert 3 <= hours.min() < 3.1 < 4.9 < hours.max() < 5


def test_rb1_evicts_a_job_but_waits_for_a_person():
    result = run(pool_of(logins=[(0, 26, 28)], jobs=[(1, 4)]), reboot=RB1(3, 3))
    assert spans(result, "job") == [(1, 3), (3.25, 7.25)]
    assert spans(result, "rebooting") == [(3, 3.25), (28, 28.25)]


def test_reboots_and_closing_follow_the_local_clock_into_summer_time():
    pool = pool_of(days=100, computers=OFFICE, timezone="Europe/London")
    for reboot, hour in [(RB1(3, 3), 3), (RB2(), 18)]:
        starts = run(pool, reboot=reboot).history.query("state == 'rebooting'").start
        assert set(local_times(starts, "Europe/London").hour) == {hour}
        assert set(local_times(starts, "UTC").hour) == {hour, hour - 1}


def test_rb2_reboots_at_closing_and_not_on_days_without_one():
    result = run(pool_of(jobs=[(17, 12)], days=7, computers=OFFICE), reboot=RB2())
    assert list(reboot_hours(result)) == [18, 42, 66, 90, 114]
    assert spans(result, "job") == [(17, 18), (18.25, 30.25)]


def test_rb2_reboots_at_midnight_where_nothing_closes():
    assert list(reboot_hours(run(pool_of(days=3), reboot=RB2()))) == [24, 48]


def test_rb2_in_a_room_that_closes_after_midnight():
    assert list(reboot_hours(run(pool_of(computers={"opens": 9, "closes": 2}), reboot=RB2()))) == [2, 26]


def test_rb3_defers_only_for_a_job_and_until_before_the_next_opening():
    # Jobs run at closing time on Monday and Friday. Friday's reboot waits for the next Monday.
    result = run(pool_of(jobs=[(17, 12), (113, 40)], days=8, computers=OFFICE), reboot=RB3(30, 0))
    assert list(reboot_hours(result)) == [31.5, 42, 66, 90, 175.5, 186]
    assert result.summary()["evictions"] == 0


def test_rb3_evicts_in_the_morning_where_nothing_closes():
    assert spans(run(pool_of(jobs=[(23, 10)]), reboot=RB3(60, 0)), "job") == [(23, 31), (31.25, 41.25)]


@pytest.mark.parametrize(("jobs", "centre"), [([], 18), ([(17, 2)] * 200, 31.5)])
def test_rb3_spreads_reboots_evenly_to_either_side(jobs, centre):
    hours = reboot_hours(run(pool_of("a" * 200, jobs=jobs, computers=OFFICE), reboot=RB3(30, 15)))
    shifts = hours[hours < 40] - centre
    assert len(shifts) == 200
    assert np.quantile(shifts, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx([-0.25, -0.125, 0, 0.125, 0.25], abs=0.04)


def test_rb4_reboots_from_one_to_before_seven():
    hours = reboot_hours(run(pool_of("a" * 200), P3(), reboot=RB4(wakes=True))) % 24
    assert len(hours) == 400
    assert 1 <= hours.min() < 1.1 < 6.9 < hours.max() < 7


def test_rb4_suspends_at_the_next_poll_but_never_a_person_or_a_job():
    # Woken to reboot at 2:00, it is idle at 2:15 and asleep at 2:20. The job ends at 11:03, and the next poll is 11:10.
    result = run(pool_of(logins=[(0, 9, 10)], jobs=[(9.5, 1.05)], days=1), P3(), reboot=RB4(2, 2, 10, wakes=True))
    assert np.ravel(spans(result, "asleep")) == pytest.approx([1 / 6, 2, 2 + 1 / 3, 9, 11 + 1 / 6, 24])


def test_p1_and_p2_overrule_rb4():
    pool = pool_of(days=1, computers=OFFICE)
    assert spans(run(pool, P1(), reboot=RB4(poll_minutes=10, wakes=True)), "asleep") == []
    assert spans(run(pool, P2(), reboot=RB4(poll_minutes=10, wakes=True)), "asleep") == [(0, 8), (18, 24)]


def crowded(clusters, start_hours, logins, **computers):
    """Computer n gets a long job at start_hours[n], or none: a person holds it until then. Later logins follow."""
    held = [(n, 0, 9.75 if hour is None else hour) for n, hour in enumerate(start_hours)]
    jobs = [(hour, 20) for hour in start_hours if hour is not None]
    return pool_of(clusters, held + logins, jobs, computers=computers)


def seats(pool, seat, count=1):
    """Where the last logins may end up, over several seeds."""
    return {"".join(run(pool, seat=seat, seed=seed).logins.seat[-count:]) for seed in range(16)}


def test_u1_evicts_though_a_seat_is_free_which_is_a_bad_choice():
    result = run(crowded("aa", [1, None], [(0, 10, 11)]))
    assert result.logins.iloc[-1][["seat", "is_moved", "is_bad_choice"]].tolist() == ["0", False, True]
    assert result.summary()["login_evictions"] == 1


def test_a_choice_is_good_if_only_other_clusters_have_room():
    assert not run(crowded("ab", [1, None], [(0, 10, 11)], location="hall")).logins.is_bad_choice.any()


def test_u2_takes_any_free_seat_of_the_cluster_or_else_any_job():
    assert seats(crowded("aaaab", [1, 2, None, None, None], [(0, 10, 11)]), U2()) == {"2", "3"}
    assert seats(crowded("aaab", [1, 2, 3, None], [(0, 10, 11)]), U2()) == {"0", "1", "2"}
    assert seats(crowded("aaa", [1, None, None], [(1, 10, 11)]), U2()) == {"1"}


def test_someone_who_was_moved_displaces_the_next():
    result = run(crowded("aa", [1, None], [(0, 10, 12), (1, 11, 12)]), seat=U2())
    assert list(result.logins.seat[-2:]) == ["1", "0"]
    assert result.summary()["moved_percent"] == 50


@pytest.mark.parametrize(("minutes", "seat"), [(31, "0"), (30, "1")])
def test_u3_evicts_only_a_job_younger_than_its_threshold(minutes, seat):
    assert seats(crowded("aa", [9.5, None], [(0, 10, 11)]), U3(minutes)) == {seat}


def test_u3_in_a_full_room_evicts_the_shortest_run():
    assert seats(crowded("aaa", [1, 5, 3], [(0, 10, 11)]), U3()) == {"1"}


def test_u4_uses_the_location_and_no_more():
    pool = crowded("abc", [1, None, None], [(0, 10, 11)], location=["hall", "hall", "annex"])
    assert (seats(pool, U3()), seats(pool, U4())) == ({"0"}, {"1"})
    assert seats(crowded("abc", [1, 2, 3], [(0, 10, 11)], location=["hall", "hall", "annex"]), U4()) == {"1"}


def test_p1_is_always_ready():
    result = run(pool_of(jobs=[(20, 1)], computers=OFFICE))
    assert (spans(result, "job"), spans(result, "asleep")) == ([(20, 21)], [])


def test_p2_finishes_the_jobs_queued_at_closing_and_no_later_ones():
    result = run(pool_of(jobs=[(17, 2), (17.5, 1), (18.5, 1)], computers=OFFICE), P2(), reboot=RB1())
    assert spans(result, "job") == [(17, 19), (19, 20), (32, 33)]
    assert spans(result, "asleep") == [(0, 8), (20, 32), (42, 48)]
    assert result.summary()["reboots"] == 0


def test_p2_switches_off_after_a_person_who_stays_to_closing():
    assert spans(run(pool_of(logins=[(0, 16, 18)], jobs=[(17, 1)], computers=OFFICE), P2()), "job") == [(32, 33)]


def test_p3_sleeps_until_a_person_or_a_reboot_wakes_it():
    result = run(pool_of(logins=[(0, 9, 10)], jobs=[(2, 1), (6, 1)], days=1), P3(60), reboot=RB1(3, 3, wakes=True))
    assert spans(result, "job") == [(3.25, 4.25), (10, 11)]
    assert spans(result, "asleep") == [(1, 3), (5.25, 9), (12, 24)]


@pytest.mark.parametrize(("reboot", "jobs"), [(RB1(), []), (RB2(), [(18, 19)]), (RB3(), []), (RB4(), [])])
def test_only_rb2_leaves_a_sleeping_computer_awake(reboot, jobs):
    pool = pool_of(jobs=[(2, 1)], computers=OFFICE, reboot_minutes=0)
    assert spans(run(pool, P3(), reboot=reboot), "job") == jobs


def test_a_reboot_that_takes_no_time_still_evicts():
    result = run(pool_of(jobs=[(2, 2)], days=1, reboot_minutes=0), P1(), reboot=RB1(3, 3))
    assert (spans(result, "job"), spans(result, "rebooting")) == ([(2, 3), (3, 5)], [])


def test_p4_wakes_for_a_job():
    result = run(pool_of(jobs=[(2, 1)], days=1), P4(30))
    assert (spans(result, "job"), spans(result, "asleep")) == ([(2, 3)], [(0.5, 2), (3.5, 24)])
    assert result.summary()["estate_kwh"] == pytest.approx((100 + 50 + 22 * 2) / 1000)


def test_p4_prefers_a_computer_that_is_awake():
    pool = pool_of("aaaa", logins=[(2, 4, 5)], jobs=[(5.5, 1)])
    assert all(spans(run(pool, P4(), seed=seed), "job", "2") == [(5.5, 6.5)] for seed in range(8))


def test_a_readers_own_seat_policy():
    class OldestGivesWay(SeatPolicy):
        whole_location = True

        def choose(self, arrival):
            if arrival.wanted in arrival.free:
                return arrival.wanted
            return arrival.pick(arrival.free) if arrival.free else max(arrival.running, key=arrival.running.get)

    assert seats(crowded("aab", [3, 2, 1], [(0, 10, 11)], location="hall"), OldestGivesWay()) == {"2"}


def test_a_readers_own_reboot_policy():
    class OnTuesdays(RebootPolicy):
        def plan(self, nights, rng):
            return np.where(nights.weekday == 1, nights.at(6.5), np.nan)

    assert list(reboot_hours(run(pool_of(days=14), reboot=OnTuesdays()))) == [30.5, 198.5]


def test_a_readers_own_power_policy():
    class AwakeIfOpen(PowerPolicy):
        jobs_wake = True

        def idle_minutes(self, idle):
            return math.inf if idle.is_open else 15

    result = run(pool_of(jobs=[(2, 1), (9, 1)], days=1, computers=OFFICE), AwakeIfOpen())
    assert spans(result, "asleep") == [(0.25, 2), (3.25, 9)]


@pytest.mark.parametrize(
    ("part", "kind", "method", "answer", "cause"),
    [
        *[
            ("seat", SeatPolicy, "choose", seat, "neither arrival.free nor")
            for seat in (None, -1, 0, 2, "1", 1.0, True)
        ],
        *[("power", PowerPolicy, "idle_minutes", minutes, "Own.idle_minutes must") for minutes in (None, -1, math.nan)],
        *[
            ("reboot", RebootPolicy, "plan", plan, "Own.plan must")
            for plan in (None, "3:00", np.zeros(5), 3, (1, 2, 3), (MONDAY + HOUR, 7.5), [[1], [2, 3]])
        ],
    ],
)
def test_a_readers_mistake_is_named(part, kind, method, answer, cause):
    own = type("Own", (kind,), {method: lambda *_: answer})()
    with pytest.raises(InputError, match=cause):
        run(pool_of("aab", logins=[(0, 1, 3), (1, 2, 3)]), **{part: own})


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        (SeatPolicy, {}, r"Own needs the method `def choose\(self, arrival\)`"),
        (SeatPolicy, {"choose": lambda arrival: 0}, "needs the method `def choose"),
        (SeatPolicy, {"chose": lambda self, arrival: 0}, "did you mean choose"),
        (SeatPolicy, {"choose": lambda self, a: a.pick(a.free)}, "in a full room, arrival.free is empty"),
        (SeatPolicy, {"choose": lambda self, a: a.free[0]}, r"Own.choose failed with IndexError.*\n.*free=\[\]"),
        (U3, {"whole_locaton": True}, "did you mean whole_location"),
        (PowerPolicy, {"idle_minute": lambda self, idle: 5}, "did you mean idle_minutes"),
        (PowerPolicy, {"idle_minutes": 5}, "needs the method `def idle_minutes"),
        (PowerPolicy, {"idle_minutes": lambda self, idle: idle.hour}, "Own.idle_minutes failed with AttributeError"),
        (P3, {"job_wake": True}, "did you mean jobs_wake"),
        (P3, {"jobs_wake": "no"}, "jobs_wake must be True or False"),
        (RebootPolicy, {"plan": lambda self, nights: 0}, r"`def plan\(self, nights, rng\)`"),
        (RebootPolicy, {"plan": lambda self, nights, rng: nights.at("3:00")}, "takes an hour such as 3.5"),
        (RebootPolicy, {"plan": lambda self, nights, rng: nights.at(nights.weekday)}, "choose days with np.where"),
    ],
)
def test_a_slip_in_a_readers_class_is_named(kind, body, cause):
    own = type("Own", (kind,), body)()
    part = "seat" if isinstance(own, SeatPolicy) else "power" if isinstance(own, PowerPolicy) else "reboot"
    with pytest.raises(InputError, match=cause):
        run(pool_of(logins=[(0, 1, 3)], jobs=[(0, 2)]), **{part: own})


def test_pick_takes_the_running_jobs_as_they_are_given():
    class Ruthless(SeatPolicy):
        def choose(self, arrival):
            return arrival.pick(arrival.running or arrival.free)

    assert Arrival(0, 0, [], {4: 60, 0: 5}, luck=0.1).pick({4: 60, 0: 5}) == 4
    assert run(pool_of(logins=[(0, 1, 3)], jobs=[(0, 2)]), seat=Ruthless()).summary()["evictions"] == 1


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: U3(-1), "minutes must be"),
        (lambda: P4("60"), "minutes must be"),
        (lambda: RB1(5, 3), "from_hour <= to_hour"),
        (lambda: RB3(spread_minutes=math.nan), "spread_minutes must be"),
        (lambda: RB3(math.inf), "at most a day"),
        (lambda: RB4(poll_minutes=0), "poll_minutes must be"),
        (lambda: simulate_pool(pool_of(), P1), r"write P1\(\)"),
        (lambda: simulate_pool(pool_of(), U1()), "power must be a PowerPolicy"),
        (lambda: simulate_pool(pool_of()).history, "history=True"),
        (lambda: pool_of(retries=-1), "retries must be"),
        (lambda: pool_of(megabits_per_second=0), "megabits_per_second must be"),
    ],
)
def test_bad_settings_are_refused(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


def test_a_pool_cannot_drift_from_what_was_checked():
    pool = pool_of(jobs=[(0, 1)])
    jobs = pool.jobs
    jobs.loc[0, "runtime"] = 2 * HOUR
    with pytest.raises(AttributeError, match=r"pool.replace\(jobs="):
        pool.jobs = jobs
    assert [spans(run(one), "job") for one in (pool, pool.replace(jobs=jobs))] == [[(0, 1)], [(0, 2)]]
