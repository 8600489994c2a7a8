from datetime import date

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from casestudies import InputError, job_table, simulate
from casestudies import estimators as e
from casestudies.base.clock import unix_seconds

RUNS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 30), st.integers(1, 8)), min_size=1, max_size=15)
TIMES = st.sets(st.integers(0, 100), min_size=2, max_size=6).map(sorted)


@given(RUNS, TIMES, TIMES, st.integers(0, 100), st.booleans(), st.booleans())
def test_utilization_equals_a_count_second_by_second(runs, edges, breaks, resize, count_downtime, timeshared):
    jobs = jobs_of(*runs, cores=8, start=[run[0] for run in runs])
    partitions = np.arange(len(runs)) % 2 if timeshared else np.arange(len(runs))
    held = np.zeros((len(runs), 101))
    for (start, runtime, cores), partition in zip(runs, partitions, strict=True):
        held[partition, start : start + runtime] = np.maximum(held[partition, start : start + runtime], cores)
    outages = [(breaks[0], breaks[1]), (breaks[0] + 1, breaks[-1])]  # They may overlap.
    up = np.array([count_downtime or not any(a <= second < b for a, b in outages) for second in range(101)])
    size = np.where(np.arange(101) < resize, 8, 20)

    jobs = jobs.assign(partition_index=partitions) if timeshared else jobs
    table = e.utilization(jobs, edges, resizes=[(resize, 20)], outages=outages, count_downtime=count_downtime)
    for row in table.itertuples():
        assert row.used_core_seconds == (held.sum(axis=0) * up)[row.start : row.end].sum()
        assert row.available_core_seconds == (size * up)[row.start : row.end].sum()
        assert np.isnan(row.utilization) == (row.available_core_seconds == 0)


def test_paired_ratios_are_geometric_means():
    runs = pd.DataFrame({"rule": list("abab"), "replication": [0, 0, 1, 1], "wait": [1, 2, 100, 800]})
    (row,) = e.paired_ratios(runs, ["wait"], "rule", "a").itertuples()
    assert (row.rule, row.mean) == ("b", pytest.approx(4))
    assert row.high / 4 == pytest.approx(2**12.706, rel=1e-3)


def test_days_follow_the_local_clock_and_edges_are_marked():
    first = unix_seconds(date(2024, 3, 29), "Europe/Paris", 12)
    times = first + HOUR * np.arange(96)
    jobs = job_table({"submit": times, "start": times, "runtime": HOUR, "cores": 1}, cores=2, timezone="Europe/Paris")
    days = e.utilization(jobs, "day")
    assert ((days.end - days.start) // HOUR).tolist() == [12, 24, 23, 24, 13]
    assert days.utilization.tolist() == [0.5] * 5
    assert days.edge.tolist() == [True, False, False, False, True]
    assert e.utilization(jobs, "week").start[1] == unix_seconds(date(2024, 4, 1), "Europe/Paris")


def test_the_floating_average_weighs_by_uptime():
    windows = pd.DataFrame({"used_core_seconds": [1, 0, 9, 2], "available_core_seconds": [10, 0, 30, 10]})
    assert e.floating_average(windows, 3).tolist() == pytest.approx([np.nan, 0.25, 0.275, np.nan], nan_ok=True)


@given(RUNS, st.sampled_from(["fcfs", "first-fit", "easy", "conservative", "dynamic"]), st.integers(1, 150))
def test_no_schedule_beats_the_bound(runs, policy, end):
    jobs = jobs_of(*runs, cores=8)
    achieved = e.utilization(simulate(jobs, policy), [0, end]).utilization.item()
    assert achieved <= e.utilization_bound(jobs, 0, end) + 1e-12


def test_the_bound_knows_that_idle_time_is_lost_for_good():
    assert e.utilization_bound(jobs_of((0, 10, 1), *[(50, 50, 2)] * 9, cores=2), 0, 100) == 110 / 200


def test_running_jobs_and_bounded_slowdown():
    jobs = simulate(jobs_of((0, 20, 1), (0, 5, 1), (0, 2, 2), (30, 1, 1)), "fcfs", 2)
    assert e.running_jobs(jobs).to_dict() == {0: 8, 1: 18, 2: 5}
    assert e.bounded_slowdown(jobs).tolist() == [1, 1, 2.2, 1]


def test_wait_statistics_leave_out_unknown_waits():
    jobs = jobs_of(*[(0, 10, 1)] * 4, wait=[0, 100, None, 30], queue=["a", "a", "a", None])
    assert e.wait_statistics(jobs).iloc[0].tolist() == pytest.approx([3, 130 / 3, 30, 93, 16 / 3])
    assert e.wait_statistics(jobs, "queue").mean_wait_seconds.tolist() == [50, 30]


def test_done_overnight():
    monday, friday = 4 * 24, 8 * 24
    rows = [  # submit, start, runtime in hours; cores
        (monday + 12, monday + 29, 1, 4),  # Ends at 6:00 sharp.
        (monday + 12, monday + 29, 2, 4),
        (monday + 21, monday + 50, 1, 2),  # Submitted at night, so it has the next night too.
        (friday + 12, friday + 70, 1, 4),  # A weekend is one night.
        (monday, monday, 11, 4),  # Longer than a night.
        (monday, monday, 1, 1),  # Small.
    ]
    submit, start, runtime, cores = np.array(rows).T
    jobs = job_table(
        {"submit": submit * HOUR, "start": start * HOUR, "runtime": runtime * HOUR, "cores": cores}, cores=4
    )
    assert e.done_overnight(jobs).to_dict() == {0: True, 1: False, 2: True, 3: True}


def test_a_big_job_still_waiting_is_late_once_its_morning_has_passed():
    jobs = jobs_of((0, 99 * HOUR, 1), (12 * HOUR, HOUR, 2), (36 * HOUR, HOUR, 2), cores=2)
    assert e.done_overnight(simulate(jobs, until=40 * HOUR)).to_dict() == {1: False}


def test_intervals_reach_their_coverage():
    rng = np.random.default_rng(0)
    independent = [e.mean_interval(rng.normal(size=5)) for _ in range(1000)]
    series = lfilter([1], [1, -0.9], rng.normal(size=(400, 4000)))
    for estimates in (independent, [e.block_interval(values) for values in series]):
        assert np.mean([low < 0 < high for _, low, high in estimates]) == pytest.approx(0.95, abs=0.025)
    assert np.mean([low < 0 < high for _, low, high in map(e.mean_interval, series)]) < 0.5


def test_paired_differences_pair_by_replication_not_by_position():
    table = pd.DataFrame({"policy": list("aaabbb"), "replication": [0, 1, 2, 2, 0, 1], "x": [10, 20, 30, 33, 11, 22]})
    estimate = e.mean_interval(e.paired_differences(table, "x", "policy", "b", "a").x)
    assert f"{estimate:.2f}" == "2.00 [-0.48, 4.48]"  # t = 4.303 with two degrees of freedom.
    assert e.intervals(table, "x", "policy")["mean"].tolist() == [20, 22]
    with pytest.raises(InputError, match="exactly one row"):
        e.paired_differences(table, "x", "policy", "b", "c")


@pytest.mark.parametrize(("windows", "cause"), [("fortnight", "unknown window"), ([5, 5], "rising"), ([1], "two")])
def test_bad_windows(windows, cause):
    with pytest.raises(InputError, match=cause):
        e.utilization(simulate(jobs_of((0, 1, 1)), cores=1), windows)
