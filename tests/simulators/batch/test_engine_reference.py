"""The engine against other people's programs and against queueing theory."""

from math import factorial

import numpy as np
import pandas as pd
import pytest

from casestudies import job_table, simulate
from casestudies.estimators import block_interval, bounded_slowdown
from casestudies.simulators import Policy, Replanning
from casestudies.workloads import poisson_jobs


def replay(shared, file, policy, rules=None):
    reference = pd.read_csv(shared / "reference" / f"{file}.csv.gz")
    jobs = job_table(reference[["job_id", "submit", "runtime", "requested_time", "cores"]])
    return simulate(jobs, rules or policy, 100), reference[policy.replace("-", "_")]


@pytest.mark.parametrize(
    ("file", "policy"),
    [("kth", policy) for policy in ["fcfs", "first-fit", "easy"]]
    + [("kth-without-ties", policy) for policy in ["fcfs", "easy", "conservative"]],
)
def test_every_start_agrees(shared, file, policy):
    ours, theirs = replay(shared, file, policy)
    assert ours.start.tolist() == theirs.tolist()


def test_replanning_agrees_on_every_start(shared):
    ours, theirs = replay(shared, "kth-without-ties", "replanning", Policy(Replanning()))
    assert ours.start.tolist() == theirs.tolist()


def test_conservative_with_ties_has_the_same_mean_wait(shared):
    ours, theirs = replay(shared, "kth", "conservative")
    assert ours.wait.mean() == pytest.approx((theirs - ours.submit).mean(), rel=0.01)


def test_easys_bounded_slowdown(shared):
    assert bounded_slowdown(replay(shared, "kth", "easy")[0]).mean() == pytest.approx(92.69, abs=0.005)


def assert_within_noise(values, expected):
    mean, low, high = block_interval(values, blocks=20, level=0.999)
    assert low < expected < high
    assert high - low < 0.25 * mean  # Otherwise the interval would hold anything.


@pytest.mark.parametrize(("cores", "load"), [(1, 0.5), (4, 0.7), (16, 0.8)])
@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
@pytest.mark.compiled
def test_erlang_c(cores, load, policy):
    offered = cores * load
    queueing = offered**cores / factorial(cores) / (1 - load)
    chance = queueing / (queueing + sum(offered**k / factorial(k) for k in range(cores)))
    jobs = simulate(poisson_jobs(1_000_000, cores, load, 10_000, np.random.default_rng(cores)), policy)
    assert_within_noise(jobs.wait, 10_000 * chance / (cores - offered))
    assert_within_noise(jobs.wait > 0, chance)


@pytest.mark.compiled
def test_pollaczek_khinchine_with_fixed_runtimes():
    jobs = poisson_jobs(300_000, 1, 0.6, 10_000, np.random.default_rng(0)).assign(runtime=10_000)
    assert_within_noise(simulate(jobs, "fcfs").wait, 0.6 * 10_000 / (2 * 0.4))
