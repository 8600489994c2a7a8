"""Under every policy, no job starts before it is eligible or before the jobs that it waits for have ended."""

import numpy as np
import pytest
from helpers import HOUR, jobs_of

from casestudies import job_table, simulate
from casestudies.simulators import Multifactor, Policy, Simulation
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.simulators.trials import Trials
from casestudies.workloads.workflows import Workflow

POLICIES = [*NAMED_POLICIES, "share-tree"]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_held_job_starts_when_it_is_eligible_and_blocks_nobody(policy):
    schedule = simulate(jobs_of((0, 10, 1), (5, 10, 1), cores=1, eligible=[HOUR, None]), policy)
    assert schedule.start.tolist() == [HOUR, 5]
    assert schedule.submit.tolist() == [0, 5]
    assert schedule.wait.tolist() == [HOUR, 0]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_chain_runs_in_order_even_past_a_job_that_is_left_out(policy):
    jobs = jobs_of((0, 60, 1), (0, 60, 1), (0, 60, 9), (0, 60, 1), cores=4)
    held = simulate(jobs.assign(dependency=[None, "1", "2", "3"]), policy)
    assert held.start.tolist() == [0, 60, 120]
    assert held.submit.tolist() == [0, 0, 0]
    assert held.attrs["skipped"] == {"wider than the machine": 1}
    paced = simulate(jobs.assign(preceding_job=[None, 1, 2, 3], think_time=60), policy)
    assert paced.start.tolist() == paced.submit.tolist() == [0, 120, 240]


def tangled_jobs(seed, count=60):
    rng = np.random.default_rng(seed)
    submit, kind = rng.integers(0, 600, count), rng.integers(4, size=count)
    awaited = [rng.integers(1, row + 1, 2) if row else [] for row in range(count)]
    columns = {
        "submit": submit,
        "runtime": rng.integers(1, 60, count),
        "cores": rng.integers(1, 5, count),
        "user": rng.integers(3, size=count),
        "eligible": submit + rng.choice([0, 0, 1, 50, 400], count),
        "dependency": [":".join(map(str, ids)) if k == 0 else None for ids, k in zip(awaited, kind, strict=True)],
        "preceding_job": [str(ids[0]) if k == 1 and len(ids) else None for ids, k in zip(awaited, kind, strict=True)],
        "think_time": rng.integers(0, 30, count),
    }
    return job_table(columns, cores=6)


def ready_times(jobs, schedule):
    end = dict(zip(schedule.job_id, schedule.end, strict=True))
    for job in jobs.fillna({"dependency": "", "preceding_job": ""}).itertuples():
        after = [end[name] for name in job.dependency.split(":") if name]
        yield max(job.submit, job.eligible, *after, end.get(job.preceding_job, -99) + job.think_time)


@pytest.mark.parametrize("policy", POLICIES)
def test_random_holds_are_kept_and_no_more(policy):
    for seed in range(6):
        jobs = tangled_jobs(seed)
        schedule = simulate(jobs, policy)
        ready = np.array(list(ready_times(jobs, schedule)))
        start, end, cores = schedule[["start", "end", "cores"]].to_numpy(np.int64).T
        assert (start >= ready).all()
        seconds = np.arange(end.max())[:, None]
        free = 6 - ((start <= seconds) & (seconds < end)) @ cores
        assert free.min() >= 0
        if policy in ("first-fit", "share-tree"):  # These leave no job waiting that fits.
            assert not ((ready <= seconds) & (seconds < start) & (cores <= free[:, None])).any()


def test_a_released_job_takes_the_place_that_its_submission_gave_it():
    jobs = jobs_of((0, 100, 1), (1, 10, 1), (2, 10, 1), cores=1, eligible=[0, 50, 2])
    assert simulate(jobs, "fcfs").start.tolist() == [0, 100, 110]


def test_a_held_job_counts_as_waiting_and_survives_a_change_of_policy():
    replay = Simulation(jobs_of((0, 10, 1), cores=1, eligible=HOUR), "easy").run(until=60)
    assert replay.schedule().status.tolist() == ["waiting"]
    assert replay.switch("conservative").run().schedule().start.tolist() == [HOUR]


def test_a_trial_leaves_the_logs_held_jobs_held():
    jobs = jobs_of((0, 100, 1), (500, 1, 1), cores=1, eligible=[50, 500], user="a")
    trials = Trials(jobs, Policy(NAMED_POLICIES["fcfs"].backfilling, Multifactor())).move_to(10)
    for _ in range(2):
        assert trials.submit(Workflow.grid(1, 2, 1, 60, 60)).finish == 10 + 60 + 100 + 60


@pytest.mark.parametrize("policy", POLICIES)
def test_a_schedule_does_not_keep_the_recorded_places(policy):
    assert "node_list" not in simulate(jobs_of((0, 10, 1), cores=1, node_list="n01"), policy)
