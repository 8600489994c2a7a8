"""The SCC's arrays, and the numbers that are taken from a schedule."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of

from casestudies import InputError
from casestudies.base.clock import DAY
from casestudies.metadata import Metadata
from casestudies.sites import Reconstruction, scc_site
from casestudies.sites.published import read_published
from casestudies.sites.scc.measures import (
    backlog_days,
    claim_numbers,
    counted,
    fit_laws,
    law_numbers,
    measure_period,
    three_ways,
)
from casestudies.workloads.arrays import ArrayLaw

SMALL = {"jobs_per_day": 3000}
LAW = ArrayLaw(30, 1, 10**6, 10**6, 1.2, 0.8, 0.4, 10**7)


def test_arrays_add_up_to_the_totals_and_follow_their_law():
    arrays = LAW.draw(10**6, 10**5, [[1, 3], [4, 1]], np.random.default_rng(0))
    work = arrays.tasks * arrays.slots * arrays.mean_hours
    assert [arrays.tasks.sum(), work.sum()] == pytest.approx([10**6, 10**5], rel=1e-3)
    by_job = arrays.assign(log_work=np.log(work)).loc[arrays.index.repeat(arrays.tasks)]
    found = [np.exp(by_job.log_work.median()), by_job.log_work.std(), np.hypot(by_job.log_seconds.std(), 0.8)]
    assert found == pytest.approx([30, 1, 1.2], rel=0.08)
    assert by_job.log_work.corr(by_job.log_seconds) == pytest.approx(0.4, abs=0.05)
    assert (by_job.slots == 4).mean() == pytest.approx(0.25, abs=0.04)


def test_work_that_the_limit_leaves_no_room_for_is_refused():
    with pytest.raises(InputError, match="so few jobs"):
        replace(LAW, longest_seconds=HOUR).draw(100, 101, [[1, 1]], np.random.default_rng(0))


def test_owners_keep_to_their_own_nodes_and_all_their_jobs_fit_there():
    site = scc_site(**SMALL, owner_projects=45, owner_mpi_nodes=40).steady(1)
    jobs, nodes = site.draw(np.random.default_rng(0))
    schedule = site.schedule(jobs, nodes)
    assert len(schedule) == len(jobs)
    assert (schedule.queue_class == "buy-in").equals(jobs.group.str.startswith("owner").astype(bool))
    assert "MPI" not in set(schedule.environment[schedule.queue_class == "public"])


def test_the_surroundings_fill_the_machine_and_are_not_counted():
    site = scc_site(**SMALL).steady(2)
    (alone, _), (jobs, nodes) = (site.draw(np.random.default_rng(0), surrounded=flag) for flag in (False, True))
    schedule = site.schedule(jobs, nodes)
    assert np.array_equal(counted(schedule)[["submit", "cores"]], alone[["submit", "cores"]])
    assert ((schedule.start < site.start) & (schedule.end > site.start)).any()
    assert schedule.submit.max() >= site.end


def test_the_numbers_of_a_small_schedule():
    waits = np.array([1, 3, 20, 2, 4, 0.5, 6]) * HOUR
    jobs = jobs_of(
        *[(0, HOUR, 1, HOUR), (0, HOUR, 4, DAY), (0, HOUR, 32, DAY), (0, HOUR, 1, DAY), (0, HOUR, 32, HOUR)],
        *[(0, 900, 1, HOUR), (0, 900, 4, HOUR)],
        queue_class=["shared"] * 3 + ["buy-in"] * 2 + ["public"] * 2,
        start=waits.astype(int),
    )
    Metadata(jobs).period, Metadata(jobs).capacity = [0, DAY], {"shared": [[0, 37]], "buy-in": [[0, 50]]}
    expected = {
        "median wait": 180,
        "long waits": 100 / 7,
        "utilization_shared": 100 / 24,
        "public_share.work": 100 * 1.25 / 71.25,
        "owners_wait_less.gap": 0,
        "long_limit_penalty.ratio": 11.5 / 2,
        "mpi_waits.shared": 17,
        "mpi_waits.buy_in": 2,
        "public_omp_waits.gap": 5.5,
        "public_short.short": 0.75,
        "jobs_public": 200 / 7,
        "slots_buy_in": 16.5,
        "median_wait_shared_all": 3,
        "over_12h_shared": 100 / 3,
        "interarrival_law.median": 3600 / 7,
    }
    found = claim_numbers(jobs)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_laws_of_jobs_without_waits():
    jobs, _ = scc_site().steady(2).draw(np.random.default_rng(0))
    found, logs = law_numbers(fit_laws(jobs)), np.log(jobs.runtime)
    expected = [np.exp(logs.mean()), logs.std(ddof=0)]
    assert [found["runtime_law.median"], found["runtime_law.sigma"]] == pytest.approx(expected)
    assert "wait_law.family" not in found


def test_the_backlog_is_the_work_that_has_come_and_not_started():
    jobs = jobs_of((0, DAY, 4), (0, DAY, 2), (DAY + 1, DAY, 8), start=[0, DAY + 5, 3 * DAY])
    Metadata(jobs).period, Metadata(jobs).capacity = [0, 3 * DAY], {"shared": [[0, 4]]}
    pd.testing.assert_series_equal(backlog_days(jobs), pd.Series([0.5, 0.5, 2, 0]), check_names=False)


def test_on_a_quiet_machine_public_queues_carry_work_but_add_none():
    ways = three_ways(scc_site(jobs_per_day=1000, first_choice="public"), 2, np.random.default_rng(0))
    assert ways["off"]["public"] == 0
    assert ways["public_gain.caused"] == pytest.approx(ways["on"]["public"], rel=0.1)
    assert abs(ways["public_gain.machine"]) < 0.1 * ways["on"]["public"]


@pytest.mark.slow
def test_the_reconstruction_gives_the_papers_numbers_with_new_users():
    fitted, published = Reconstruction.load("scc"), read_published("scc")
    found = measure_period(fitted.site(), fitted.rng())
    assert sum(published["checks"][name].is_within(found[name]) for name in published["numbers"]) >= 35


@pytest.mark.parametrize(
    "change", [{"first_choice": "buy-in"}, {"spread_in_array": 3}, {"daily_spread": -1}, {"owner_projects": 0}]
)
def test_bad_parameters(change):
    site = scc_site(**SMALL | change).steady(1)
    with pytest.raises(InputError, match=next(iter(change))):
        site.schedule(*site.draw(np.random.default_rng(0)))
