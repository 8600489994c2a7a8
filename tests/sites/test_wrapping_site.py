"""The background of the wrapping study, and the numbers that it is fitted to."""

import numpy as np
import pytest

from casestudies import read_log
from casestudies.base.clock import WEEK
from casestudies.estimators import utilization
from casestudies.sites import wrapping_site
from casestudies.sites.published import published_descriptions
from casestudies.sites.wrapping.site import wait_statistics

SMALL = {"nodes": 64, "cores_per_node": 1, "max_job_nodes": 4, "days": 35, "most_batch_hours": 2}


def test_the_descriptions_are_curies(real_logs):
    log, wanted = read_log("CEA-Curie"), published_descriptions("wrapping")
    stretch = (log.submit - log.submit.min()) // (4 * WEEK)
    by_stretch = [wait_statistics(jobs) for _, jobs in log.groupby(stretch)][:-1]
    for name, value in wait_statistics(log).items():
        assert value == pytest.approx(wanted.published[name], rel=0.01)
        assert np.std([row[name] for row in by_stretch], ddof=1) == pytest.approx(wanted.tolerance[name], rel=0.02)
    busy = 100 * utilization(log, np.arange(log.submit.min(), log.submit.max(), 4 * WEEK)).utilization[2:]
    assert [busy.mean(), busy.std()] == pytest.approx(wanted.loc["utilization"].iloc[1:].tolist(), rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_every_run_has_the_same_busy_and_quiet_weeks_in_some_order(seed):
    jobs = wrapping_site(**SMALL, weekly_spread=0.3).workload(np.random.default_rng(seed))
    work = (jobs.cores * jobs.runtime).groupby(jobs.submit // WEEK).sum()
    assert np.log(sorted(work / work[0])) == pytest.approx(0.3 * np.array([-1.28, -0.52, 0, 0.52, 1.28]), abs=0.05)


def test_some_users_always_ask_for_the_limit():
    jobs = wrapping_site(**SMALL, limit_request_share=0.5).workload(np.random.default_rng(0))
    always = (jobs.requested_time == 86400).groupby(jobs.user).all()
    assert always.mean() == pytest.approx(0.5, abs=0.1)
