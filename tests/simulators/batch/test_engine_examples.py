"""Schedules small enough to check on paper."""

from datetime import date

import pandas as pd
import pytest
from helpers import HOUR, jobs_of

from casestudies import DayHours, InputError, job_table, simulate
from casestudies.base.clock import unix_seconds
from casestudies.estimators import utilization
from casestudies.simulators import (
    BigFirst,
    Conservative,
    DayNight,
    DayNightPartitions,
    Dynamic,
    FirstFit,
    Machine,
    Outage,
    Policy,
    PowerOfTwo,
    Simulation,
    Strict,
)

MONDAY = 4 * 24 * HOUR  # 5 January 1970


def starts(*arguments, **keywords):
    return simulate(*arguments, **keywords).start.tolist()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fcfs", [0, 10, 20, 30, 30]),
        ("first-fit", [0, 10, 40, 0, 0]),
        (Policy(FirstFit(drain_share=0.5)), [0, 10, 20, 30, 30]),
        ("easy", [0, 10, 40, 0, 0]),  # The fourth job fits beside the second, and so delays the third.
        ("conservative", [0, 10, 20, 30, 0]),
    ],
)
def test_each_rule_on_five_jobs(policy, expected):
    jobs = jobs_of((0, 10, 6), (0, 10, 8), (0, 10, 10), (0, 40, 2), (0, 10, 2), cores=10)
    assert starts(jobs, policy) == expected


def test_easy_admits_a_job_that_ends_exactly_at_the_reservation():
    assert starts(jobs_of((0, 10, 2), (0, 5, 4), (0, 10, 2)), "easy", 4) == [0, 10, 0]
    assert starts(jobs_of((0, 10, 2), (0, 5, 4), (0, 11, 2)), "easy", 4) == [0, 10, 15]


def test_the_scheduler_sees_requests_not_runtimes():
    assert starts(jobs_of((0, 10, 2, 10), (0, 5, 4, 5), (0, 1, 2, 11)), "easy", 4) == [0, 10, 15]


def test_completions_come_before_arrivals_and_ties_keep_log_order():
    assert starts(jobs_of((5, 5, 1), (0, 5, 1), (5, 0, 1), (5, 5, 1)), "fcfs", 1) == [5, 0, 10, 10]


def test_the_papers_example_shifts_by_half_an_hour():
    jobs = jobs_of((0, 5 * HOUR, 1), (0, HOUR, 128), (0, 5.5 * HOUR, 125), cores=128)
    assert starts(jobs, "easy") == [0, 5 * HOUR, 6 * HOUR]
    assert starts(jobs, "dynamic") == [0, 5.5 * HOUR, 0]
    assert starts(jobs, Policy(Dynamic(window_seconds=1799))) == starts(jobs, "easy")


def test_dynamic_does_not_shift_for_a_job_that_fills_less_than_it_postpones():
    assert starts(jobs_of((0, 100, 1), (0, 10, 10), (0, 120, 2)), "dynamic", 10) == [0, 100, 110]
    assert starts(jobs_of((0, 100, 1), (0, 10, 10), (0, 120, 3)), "dynamic", 10) == [0, 120, 0]


def test_shifts_cannot_add_up_beyond_the_window():
    stream = [(time, 1000, 5) for time in range(100, 20_000, 100)]
    jobs = jobs_of((0, 1000, 5), (1, 10, 100), *stream, cores=100)
    assert starts(jobs, "first-fit")[1] > 20_000
    wide = jobs_of((0, 1000, 30), (1, 10, 100), *[(time, 1000, 30) for time in range(100, 20_000, 100)], cores=100)
    assert starts(wide, Policy(Dynamic(150)))[1] == 1100
    assert starts(wide, Policy(Dynamic(250)))[1] == 1200


def test_time_gained_by_an_early_end_may_be_shifted_away_again():
    jobs = jobs_of((0, 10, 5, 1000), (0, 500, 1, 500), (0, 10, 10, 10), (10, 800, 9, 800), cores=10)
    assert starts(jobs, Policy(Dynamic(0))) == [0, 0, 810, 10]


def test_requests_and_wide_jobs_are_counted():
    jobs = jobs_of((0, 9, 1, 5), (0, 9, 1, None), (0, 9, 5, 9), (0, 9, 1, 9))
    result = simulate(jobs, cores=4)
    assert result.runtime.tolist() == [9, 9, 9]
    assert result.attrs["requests"] == {"missing": 1, "outrun": 1}
    assert result.attrs["skipped"] == {"wider than the machine": 1}
    assert jobs.attrs["skipped"] == {}
    assert "perfect estimates" in simulate(jobs_of((0, 9, 1)), cores=1).attrs["notes"][0]


def test_a_maximum_job_size_keeps_the_work():
    result = simulate(jobs_of((0, 10, 8, 20), (0, 7, 2, 7)), cores=4, max_job_cores=2)
    assert result[["cores", "runtime", "requested_time"]].to_numpy().tolist() == [[2, 40, 80], [2, 7, 7]]


def test_power_of_two_partitions():
    machine = Machine(128, PowerOfTwo(max_partitions=10))
    assert starts(jobs_of((0, 5, 65), (0, 5, 1)), "first-fit", machine=machine) == [0, 5]
    assert starts(jobs_of(*[(0, 5, 2)] * 11), "first-fit", machine=machine) == [0] * 10 + [5]
    # Four cores are free after a second, but not as one aligned block.
    scattered = jobs_of((0, 9, 2), (0, 1, 2), (0, 1, 2), (0, 9, 2), (0, 5, 4))
    assert starts(scattered, "fcfs", machine=Machine(8, PowerOfTwo()))[-1] == 9


def test_big_jobs_wait_for_the_night_in_the_sites_own_time_zone():
    noon = unix_seconds(date(2024, 3, 11), "America/New_York", 12)  # The day after the clocks changed.
    jobs = job_table({"submit": noon, "runtime": [2 * HOUR, 600, 600], "cores": [8, 8, 1]}, timezone="America/New_York")
    assert starts(jobs, Policy(Strict(), DayNight()), 8) == [noon + 8 * HOUR, noon + 600, noon]
    assert starts(jobs, Policy(Strict(), BigFirst()), 8) == [noon, noon + 2 * HOUR, noon + 2 * HOUR + 600]


def test_no_job_runs_across_the_cm5s_reboot():
    evening = MONDAY + 19 * HOUR
    jobs = jobs_of((evening, HOUR, 32), (evening, HOUR + 1, 32), (evening, HOUR, 128), (evening, 99 * HOUR, 32))
    result = simulate(jobs, "first-fit", machine=Machine(128, DayNightPartitions()))
    assert (result.start - evening).tolist() == [0, HOUR, 2 * HOUR + 1]
    assert result.attrs["skipped"] == {"too long for any partition that holds it": 1}


def test_timesharing_slows_both_jobs_only_while_they_overlap():
    morning = MONDAY + 8 * HOUR
    machine = Machine(32, DayNightPartitions((32,), (32,), timesharing_from=0))
    result = simulate(jobs_of((morning, 1000, 32), (morning + 100, 500, 32), (morning + 100, 10, 32)), machine=machine)
    # The first job does 100 s alone, 500 s of work in 600, 10 in 12, and its last 390 alone.
    assert (result.end - morning).tolist() == [1102, 700, 712]
    assert utilization(result).utilization.item() == 1


def test_an_announced_outage_is_drained_for_and_a_crash_loses_work():
    jobs = jobs_of((0, 101, 1), (0, 100, 1))
    assert starts(jobs, "fcfs", machine=Machine(2, outages=[Outage(100, 200)])) == [200, 0]
    crashed = simulate(jobs, machine=Machine(2, outages=[Outage(100, 200, announced=False)]))
    assert crashed[["job_id", "start", "end"]].to_numpy().tolist() == [["1", 200, 301], ["2", 0, 100], ["1", 0, 100]]
    assert crashed.status.tolist()[2] == "interrupted"


def test_a_job_that_never_fits_again_is_reported_as_waiting():
    result = simulate(jobs_of((10, 5, 4)), Policy(priority=DayNight()), machine=Machine(4, resizes=[(5, 2)]))
    assert result.status.tolist() == ["waiting"]
    assert result.start.isna().all()


def test_users_wait_for_results_and_see_them_in_office_hours():
    jobs = jobs_of((MONDAY, HOUR, 1), (0, 5, 1), cores=1, preceding_job=[None, 1], think_time=[None, 60])
    assert simulate(jobs).submit[1] == MONDAY + HOUR + 60
    assert simulate(jobs, office_hours=DayHours(9, 17)).submit[1] == MONDAY + 9 * HOUR + 60


def test_a_chain_closes_over_a_job_that_is_left_out():
    jobs = jobs_of((0, 10, 1), (0, 10, 9), (0, 10, 9), (0, 10, 1), preceding_job=[None, 1, 2, 3])
    assert starts(jobs, cores=2) == [0, 10]


def test_stopping_early_and_switching_policy():
    jobs = jobs_of((0, 100, 3), (0, 10, 4), (0, 200, 1), (500, 1, 1), cores=4)
    simulation = Simulation(jobs, "fcfs").run(until=50)
    so_far = simulation.schedule()
    assert so_far.status.tolist() == ["running", "waiting", "waiting"]
    assert so_far.attrs["skipped"] == {"not submitted yet": 1}
    assert simulation.switch("first-fit").run().schedule().start.tolist() == [0, 250, 50, 500]


def test_a_rule_in_plain_python_sees_no_runtimes():
    def shortest_first(job, now):
        assert not hasattr(job, "runtime")
        return -job.requested_time

    assert starts(jobs_of((0, 9, 1), (0, 5, 1), (0, 2, 1)), Policy(Strict(), shortest_first), 1) == [7, 2, 0]


def test_a_plain_data_frame_and_an_empty_table_work():
    assert starts(pd.DataFrame({"submit": [0.0, 0.0], "runtime": 5, "cores": 1}, index=[7, 7]), cores=1) == [0, 5]
    assert simulate(jobs_of((0, 5, 9)), cores=1).empty


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda jobs: simulate(jobs, "eazy", 1), "Did you mean 'easy'"),
        (lambda jobs: simulate(jobs, cores=0), "cores must be a whole number of at least 1"),
        (lambda jobs: simulate(jobs), "doesn't state its machine's size"),
        (lambda jobs: simulate("file.swf"), "must be a table"),
        (lambda jobs: simulate(jobs.assign(runtime=-1), cores=1), "'runtime' must lie between"),
        (lambda jobs: simulate(jobs.assign(submit=0.5), cores=1), "'submit' must hold whole numbers"),
        (lambda jobs: simulate(jobs.assign(submit=pd.Timestamp(0)), cores=1), "'submit' must hold whole numbers"),
        (lambda jobs: simulate(jobs.drop(columns="cores"), cores=1), "no column 'cores'"),
        (lambda jobs: simulate(jobs.assign(preceding_job=["2", "1"]), cores=1), "waits for itself"),
        (lambda jobs: simulate(jobs.assign(preceding_job=["9", None]), cores=1), "names '9'"),
        (lambda jobs: simulate(jobs, Policy(priority=lambda job, now: None), 1), "must return a number"),
        (lambda jobs: simulate(jobs, Policy(Conservative()), machine=Machine(2, PowerOfTwo())), "needs a pool"),
        (lambda jobs: Machine(4, outages=[Outage(0, 10), Outage(5, 20)]), "overlap"),
        (lambda jobs: Machine(64, DayNightPartitions()), "need 128 cores"),
        (lambda jobs: FirstFit(drain_share=2), "drain_share must be a number above 0 and at most 1"),
        (lambda jobs: PowerOfTwo(0), "max_partitions must be a whole number of at least 1"),
        (lambda jobs: Dynamic(None), "window_seconds must be a whole number of at least 0"),
    ],
)
def test_mistakes_are_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call(jobs_of((0, 5, 1), (0, 5, 1)))
