"""Deciding from outside: stepping, choosing nodes, pre-empting, and the Gymnasium environment."""

import runpy

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from helpers import HOUR, ROOT, jobs_of

from casestudies import InputError, job_table, simulate
from casestudies.simulators import (
    Cap,
    Cluster,
    Down,
    Limits,
    Manual,
    Nodes,
    Partition,
    Policy,
    Predictor,
    Scheduler,
    Simulation,
    Strict,
)
from casestudies.workloads import lublin_jobs

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "gymnasium_queue.py"))
THREE_NODES = Cluster([Nodes("n[1-3]", 4)])


class Fifo(Scheduler):
    def schedule(self, moment):
        while moment.waiting and moment.fits(moment.waiting[0]):
            yield moment.waiting[0]


def test_a_started_job_leaves_the_waiting_ones():
    jobs = lublin_jobs(200, 64, np.random.default_rng(0), load=0.9)
    assert simulate(jobs, Fifo()).start.equals(simulate(jobs, "fcfs").start)


class FifoInOneLoop(Scheduler):
    def schedule(self, moment):
        for job in moment.waiting:
            if not moment.fits(job):
                break
            yield job


@pytest.mark.parametrize("scheduler", [Fifo(), FifoInOneLoop()])
def test_a_job_that_a_start_puts_over_a_cap_blocks_nobody(scheduler):
    rng, limits = np.random.default_rng(0), Limits(caps=[Cap(per="user", cores=32)])
    jobs = lublin_jobs(200, 64, rng, load=2).assign(user=rng.integers(3, size=200))
    assert simulate(jobs, Policy(scheduler, limits=limits)).start.equals(
        simulate(jobs, Policy(Strict(), limits=limits)).start
    )


def test_a_misspelled_optional_method_is_refused_but_not_a_helper():
    class Deaf(Fifo):
        def on_completed(self, job, runtime):
            pass

    class Stubborn(Predictor):
        def estimate(self, job, now):
            return 1

        def corect(self, job, seconds_run):
            return 2 * seconds_run

    class Helped(Stubborn):
        def estimate(self, job, now):
            return self.corect(job, 1)

    jobs = jobs_of((0, 10, 1), cores=1)
    with pytest.raises(InputError, match=r"Deaf.on_completed. Did you mean 'completed'"):
        simulate(jobs, Deaf())
    with pytest.raises(InputError, match=r"Stubborn.corect. Did you mean 'correct'"):
        simulate(jobs, Policy(predictor=Stubborn()))
    assert simulate(jobs, Policy(Fifo(), predictor=Helped())).start.tolist() == [0]


def test_a_copy_can_take_another_decision_at_the_same_moment():
    simulation = Simulation(jobs_of((0, 30, 1), (0, 10, 1), cores=1), Manual())
    assert simulation.moment is None
    simulation.step()
    starts = []
    for twin, choice in zip([simulation.copy(), simulation], [1, 0], strict=True):
        twin.moment.start(twin.moment.waiting[choice])
        starts.append(twin.switch("fcfs").run().schedule().start.tolist())
    assert starts == [[10, 0], [0, 30]]


def test_a_scheduler_may_sort_the_waiting_jobs_in_place():
    class Shortest(Fifo):
        def schedule(self, moment):
            moment.waiting.sort(key=lambda job: job.estimate)
            return super().schedule(moment)

    assert simulate(jobs_of((0, 30, 1), (0, 20, 1), (0, 10, 1), cores=2), Shortest()).start.tolist() == [10, 0, 0]


def test_stepping_gives_the_same_starts_and_a_copy_goes_its_own_way():
    jobs = lublin_jobs(100, 64, np.random.default_rng(1), load=0.9)
    simulation = Simulation(jobs, Manual())
    while moment := simulation.step():
        for job in Fifo().schedule(moment):
            moment.start(job)
        if moment.now == jobs.submit[50]:
            twin = simulation.copy().switch("fcfs").run()
            assert (simulation.schedule().status == "running").sum() == len(moment.running)
    assert simulation.schedule().start.equals(simulate(jobs, "fcfs").start)
    assert twin.schedule().start.equals(simulation.schedule().start)


def test_mistakes_in_stepping_are_named():
    jobs = jobs_of((0, 10, 1), (5, 10, 1), cores=1)
    with pytest.raises(InputError, match="step needs a Scheduler"):
        Simulation(jobs, "easy").step()
    simulation = Simulation(jobs, Manual())
    old, new = simulation.step(), simulation.step()
    with pytest.raises(InputError, match="the moment 0 is over"):
        old.start(old.waiting[0])
    with pytest.raises(InputError, match="at least 6"):
        old.wake_at(1)
    with pytest.raises(InputError, match="has no nodes"):
        new.start(new.waiting[0], "n1")
    with pytest.raises(InputError, match="job 1 at 5: it isn't running"):
        new.preempt(new.waiting[0])
    new.start(new.waiting[0])
    with pytest.raises(InputError, match="only just started"):
        new.preempt(new.running[0].job)
    simulation.step()
    with pytest.raises(InputError, match="never started job 2"):
        simulation.step()


def test_a_job_runs_on_the_chosen_nodes_if_they_suit_it():
    cluster = Cluster([Nodes("n[1-5]", 4)], [Partition("main", "n[1-4]")], [Down("n2", 0, 100)])
    simulation = Simulation(jobs_of((0, 10, 2), (0, 10, 6), (0, 10, 1)), Manual(), cluster)
    moment = simulation.step()
    small, wide, any_node = moment.waiting
    assert [moment.fits(small, f"n{number}") for number in range(1, 6)] == [True, False, True, True, False]
    assert not moment.fits(wide, "n[2-3]")
    moment.start(wide, ["n3", "n4"])
    moment.start(small, "n4")
    moment.start(any_node)
    assert simulation.run().schedule().node_list.tolist() == ["n4", "n[3-4]", "n1"]
    for nodes in ("n9", ["n1", "n9"], 9, [9]):
        with pytest.raises(InputError, match="9, which isn't defined"):
            moment.fits(small, nodes)


def test_a_preempted_job_keeps_its_place_and_starts_again_from_nothing():
    class ShortFirst(Scheduler):
        def schedule(self, moment):
            job = min(moment.waiting, key=lambda job: job.estimate)
            for run in moment.running:
                if run.job.estimate > job.estimate:
                    moment.preempt(run.job)
                    assert moment.waiting == [run.job, job]
            return job if moment.fits(job) else None

    runs = simulate(jobs_of((0, 100, 1), (30, 10, 1), cores=1), ShortFirst())
    assert runs[["job_id", "start", "end"]].to_numpy().tolist() == [["1", 40, 140], ["2", 30, 40], ["1", 0, 30]]
    assert runs.status[2] == "interrupted"


@pytest.mark.parametrize("seed", range(3))
def test_random_decisions_overfill_no_node_and_lose_no_job(seed):
    rng = np.random.default_rng(seed)
    drawn = {"submit": rng.integers(200, size=40), "runtime": rng.integers(1, 30, 40), "cores": rng.integers(1, 9, 40)}
    simulation = Simulation(job_table(drawn), Manual(), THREE_NODES)
    while moment := simulation.step():
        for run in moment.running:
            if rng.random() < 0.2:
                moment.preempt(run.job)
        for job in moment.waiting:
            if moment.fits(job, nodes := rng.permutation(THREE_NODES.names)[:2]):
                moment.start(job, nodes)
    runs, places = simulation.schedule(), simulation.placements()
    assert len(runs) > 40
    assert (runs.end - runs.start)[:40].tolist() == drawn["runtime"].tolist()
    for time in places.start:
        assert places[(places.start <= time) & (time < places.end)].groupby("node").cores.sum().max() <= 4


def test_the_environment_passes_gymnasiums_check():
    check_env(EXAMPLE["BatchQueue"](jobs=30), skip_render_check=True)


def test_its_rewards_add_up_to_the_waits():
    queue, rng = EXAMPLE["BatchQueue"](jobs=60), np.random.default_rng(0)
    oldest_first = EXAMPLE["play"](queue, lambda observation: 0, seed=1)
    assert oldest_first == pytest.approx(-simulate(queue.workload, "fcfs").wait.sum() / HOUR)
    at_random = EXAMPLE["play"](queue, lambda observation: rng.integers(9), seed=1)
    assert at_random == pytest.approx(-queue.simulation.schedule().wait.sum() / HOUR)
    assert 0 > oldest_first != at_random
    with pytest.raises(ResetNeeded):
        queue.step(0)
