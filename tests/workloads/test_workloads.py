import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of, write_busy_log

from casestudies import InputError, read_log, simulate, sweep
from casestudies.base.clock import DAY, WEEK
from casestudies.estimators import utilization
from casestudies.workloads import JobClass, poisson_jobs, resample_users, wait_for_results, waiting_users


@pytest.mark.parametrize(("days", "unit", "length"), [(30, WEEK, 3 * WEEK), (6, DAY, 5 * DAY)])
@pytest.mark.parametrize("load", [0.3, 1.3])
def test_resampling_reaches_the_load_and_keeps_the_rhythm(tmp_path, days, unit, length, load):
    log = read_log(write_busy_log(tmp_path / "log.swf", days, count=50 * days))
    jobs = resample_users(log, load, 3, np.random.default_rng(1))
    begin, end = jobs.attrs["period"]
    assert end - begin == length
    assert jobs.submit.between(begin, end - 1).all()
    offered = (jobs.runtime * jobs.cores).sum() / (32 * length)
    assert offered == pytest.approx(jobs.attrs["load"]) == pytest.approx(load, abs=0.03)
    assert set(zip(jobs.submit % unit, jobs.runtime, strict=True)) <= set(
        zip(log.submit % unit, log.runtime, strict=True)
    )
    assert (jobs.start - jobs.submit == jobs.wait).all()


def test_a_short_log_cannot_be_resampled():
    with pytest.raises(InputError, match="under two days"):
        resample_users(jobs_of((0, 1, 1), cores=1), 1, 2, np.random.default_rng(0))


def test_users_wait_for_the_last_result_that_they_had_seen():
    rows = [(0, 10, 1), (5, 100, 1), (30, 0, 1), (30, 5, 1), (200, 5, 1), (300, 1, 1)]
    log = jobs_of(*rows, start=[row[0] for row in rows], user=[*"aaaaa", None])
    linked = wait_for_results(log)
    assert linked.preceding_job.fillna("").tolist() == ["", "", "1", "1", "2", ""]
    assert linked.think_time.dropna().tolist() == [20, 20, 95]
    assert simulate(linked, cores=9).submit.equals(log.submit)
    assert simulate(linked, cores=1).submit[4] == 205
    assert wait_for_results(log, one_at_a_time=True).preceding_job.fillna("").tolist() == ["", "1", "2", "3", "4", ""]


def test_repeated_ids_can_be_linked():
    log = jobs_of((0, 1, 1), (5, 1, 1), (9, 1, 1), start=[0, 5, 9], user="a", job_id=[7, 7, None])
    assert simulate(wait_for_results(log), cores=1).start.tolist() == [0, 5, 9]


def users(count, until, seed=0, **keywords):
    exponential = JobClass(cores=1, weight=1, mean_seconds=1000, variation=1, longest_seconds=10**6)
    return waiting_users([exponential], [0] * count, until, np.random.default_rng(seed), think_seconds=4000, **keywords)


def test_waiting_users_obey_the_machine_repair_formula():
    until = 20_000 * HOUR
    schedule = simulate(users(4, until), cores=1, until=until)
    idle = 1 / (1 + 4 / 4 + 12 / 16 + 24 / 64 + 24 / 256)
    assert utilization(schedule).utilization.item() == pytest.approx(1 - idle, abs=0.01)


def test_no_user_runs_out_of_jobs_and_a_new_user_changes_no_other():
    jobs = users(3, WEEK, jobs_in_flight=2, overestimate=3)
    assert (simulate(jobs, cores=99).groupby("user").end.max() >= WEEK).all()
    assert (jobs.requested_time >= jobs.runtime).all()
    assert users(4, WEEK, jobs_in_flight=2, overestimate=3).runtime[: len(jobs)].equals(jobs.runtime)


def test_a_sweep_is_paired_and_independent_of_the_workers():
    def experiment(policy, load, rng):
        jobs = poisson_jobs(500, 2, load, 100, rng)
        yield {"work": jobs.runtime.sum(), "wait": simulate(jobs, policy).wait.mean()}

    grid = {"policy": ["fcfs", "easy"], "load": {"light": 0.5, "heavy": 0.9}}
    serial = sweep(experiment, grid, replications=3, seed=5, workers=1)
    pd.testing.assert_frame_equal(serial, sweep(experiment, grid, replications=3, seed=5, workers=2))
    assert serial.load.unique().tolist() == ["light", "heavy"]
    assert serial.groupby("replication").work.nunique().tolist() == [1, 1, 1]
    assert serial.work.nunique() == 3
    assert not serial.equals(sweep(experiment, grid, replications=3, seed=6, workers=1))
