"""The background of the wrapping study, and the numbers that it is fitted to."""

import numpy as np
import pandas as pd
import pytest

from casestudies import job_table, read_log
from casestudies.base.clock import WEEK
from casestudies.estimators import utilization
from casestudies.sites import wrapping_site
from casestudies.sites.published import published_descriptions
from casestudies.sites.wrapping import poster
from casestudies.sites.wrapping.site import wait_statistics
from casestudies.workloads import Workflow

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


def small_replay(seed):
    site = wrapping_site("replay", nodes=40, task_cores=2, task_seconds=600)
    log = wrapping_site(nodes=40, max_job_nodes=16, days=4, load=0.9).workload(np.random.default_rng(seed))
    return site, site.on_whole_nodes(log.assign(cores=log.cores - 3))


def test_the_states_are_what_a_count_of_the_jobs_gives():
    site, jobs = small_replay(0)
    schedule, rng = site.schedule(jobs), np.random.default_rng(0)
    states = poster.machine_states(schedule, rng)
    chosen = poster.congested(site, states, 12, rng)
    assert chosen.moment.is_monotonic_increasing
    assert len(chosen) == 12
    assert (chosen.free < 30).all()
    for moment, free, waiting in pd.concat([chosen, states[::997]]).itertuples(index=False):
        assert free == 40 - schedule.cores[(schedule.start < moment) & (schedule.end >= moment)].sum()
        assert waiting == schedule.cores[(schedule.submit < moment) & (schedule.start >= moment)].sum()


@pytest.mark.parametrize("seed", range(2))
def test_a_saving_is_the_difference_of_two_whole_replays(seed):
    site, jobs = small_replay(seed)
    site, rng = site.changed(PriorityWeightFairshare=0), np.random.default_rng(0)
    moments = poster.congested(site, poster.machine_states(site.schedule(jobs), rng), 4, rng).moment
    table = poster.poster_trials(site, jobs, moments, ["best"]).query("workflow != 'no backfilling'")
    for row in table.itertuples():
        plain = site.workflow(*poster.SHAPES[row.workflow])
        together = (
            job_table(pd.concat([jobs, flow.jobs(row.moment, prefix="w")]))
            for flow in (plain, plain.wrap(row.workflow))
        )
        unwrapped, wrapped = (site.schedule(both).end[len(jobs) :].max() for both in together)
        assert row.saving == unwrapped - wrapped
    assert table.saving.any()


def test_a_trial_without_backfilling_waits_its_turn_and_leaves_it_on():
    jobs = job_table({"submit": [0, 1], "runtime": 1000, "cores": [3, 4]})
    trials, task = (
        wrapping_site("replay", nodes=4, PriorityWeightFairshare=0).trials(jobs),
        Workflow.grid(1, 1, 1, 60, 60),
    )
    trials.move_to(10)
    assert [trials.submit(task, backfills=is_on).starts[0] for is_on in (True, False, True)] == [30, 2000, 30]


def test_a_posters_extremes_come_from_its_own_moments():
    moments = np.arange(12)
    chain = pd.DataFrame({"moment": moments, "workflow": "vertical", "runtime": 200, "saving": moments})
    wide = chain.assign(workflow="horizontal", saving=-100 * moments)
    assert poster.extremes(pd.concat([chain, wide], ignore_index=True)).to_numpy().tolist() == [[5, 5], [5.5, 5.5]]
