"""Schedulers, backfill orders and predictors in plain Python, and the comparison of policies."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

from casestudies import InputError, job_table, read_log, simulate
from casestudies.estimators import bounded_slowdown
from casestudies.simulators import (
    BigFirst,
    Cap,
    Cluster,
    Conservative,
    Dynamic,
    Easy,
    FirstFit,
    Limits,
    Nodes,
    Policy,
    Predictor,
    RecentRuntimes,
    Replanning,
    Scheduler,
    Simulation,
    SlurmLoops,
    compare_policies,
)
from casestudies.workloads import poisson_jobs

exec(
    re.search(r"```python\n(.*?class PlainEasy.*?)```", (ROOT / "docs" / "extending.md").read_text("utf-8"), re.S)[
        1
    ].rpartition("```python\n")[2],
    documented := {},
)
PlainEasy = documented["PlainEasy"]


@pytest.fixture(scope="module")
def kth(shared):
    reference = pd.read_csv(shared / "reference" / "kth.csv.gz", dtype={"job_id": "str"})
    users = (
        read_log(shared / "traces" / next(path.name for path in (shared / "traces").glob("KTH*")))
        .set_index("job_id")
        .user
    )
    jobs = reference[["job_id", "submit", "runtime", "requested_time", "cores"]].assign(
        user=reference.job_id.map(users)
    )
    return job_table(jobs, cores=100), reference


def random_jobs(seed, count=150):
    rng = np.random.default_rng(seed)
    runtime = rng.integers(0, 40, count)
    columns = {
        "submit": rng.integers(0, 900, count),
        "cores": rng.integers(1, 11, count),
        "user": rng.integers(4, size=count),
    }
    return job_table(columns | {"runtime": runtime, "requested_time": runtime + rng.integers(0, 60, count)}, cores=12)


def test_the_documented_easy_gives_the_reference_starts(kth):
    assert simulate(kth[0], PlainEasy()).start.tolist() == kth[1].easy.tolist()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("parts", [{}, {"priority": BigFirst()}, {"predictor": RecentRuntimes()}])
def test_it_gives_the_compiled_ones_starts_with_other_parts(seed, parts):
    jobs = random_jobs(seed)
    assert simulate(jobs, Policy(PlainEasy(), **parts)).start.equals(simulate(jobs, Policy(Easy(), **parts)).start)


@pytest.mark.parametrize(
    ("predictor", "in_order", "shortest_first", "tolerance"),
    [
        (None, 92.58, 69.41, 0.02),
        (lambda job, now: job.known, 71.72, 49.85, 0.02),
        (RecentRuntimes(2), 65.72, 62.86, 0.1),
    ],
    ids=["request", "true runtime", "last two"],
)
def test_the_slowdowns_of_gaussier_et_al(kth, predictor, in_order, shortest_first, tolerance):
    jobs = kth[0].assign(known=kth[0].runtime)
    found = [
        bounded_slowdown(simulate(jobs, Policy(Easy(order=o), predictor=predictor))).mean()
        for o in ("queue", "shortest")
    ]
    assert found == pytest.approx([in_order, shortest_first], rel=tolerance)


@pytest.mark.parametrize("rule", [Easy, FirstFit, Dynamic])
def test_a_backfill_order_may_be_a_function(rule):
    jobs = random_jobs(0)
    shortest = simulate(jobs, rule(order="shortest")).start
    assert simulate(jobs, rule(order=lambda job, now: -job.estimate)).start.equals(shortest)
    assert not simulate(jobs, rule()).start.equals(shortest)


@pytest.mark.parametrize("order", ["shortest", lambda job, now: job.cores])
def test_a_backfill_order_on_nodes_is_that_of_the_pool(order):
    jobs = random_jobs(1)
    assert simulate(jobs, Easy(order=order), machine=Cluster([Nodes("n[1-3]", 4)])).start.equals(
        simulate(jobs, Easy(order=order)).start
    )


@pytest.mark.parametrize("rule", [Easy(), Dynamic(20), Conservative(), Replanning(), SlurmLoops(5, bf_resolution=1)])
def test_exact_predictions_are_as_exact_requests_and_wrong_ones_overfill_nothing(rule):
    jobs = random_jobs(2).assign(runtime=lambda jobs: jobs.runtime.clip(lower=1), requested_time=100)
    exact = simulate(jobs.assign(known=jobs.runtime), Policy(rule, predictor=lambda job, now: job.known))
    assert exact.start.equals(simulate(jobs.assign(requested_time=jobs.runtime), rule).start)
    hopeful = simulate(jobs, Policy(rule, predictor=lambda job, now: 3))
    assert hopeful.runtime.equals(jobs.runtime)
    assert max(hopeful.cores[(hopeful.start <= time) & (time < hopeful.end)].sum() for time in hopeful.start) == 12


class Doubling(Predictor):
    def __init__(self):
        self.heard = []

    def estimate(self, job, now):
        return 10

    def correct(self, job, seconds_run):
        self.heard.append((job.job_id, seconds_run))
        return 2 * seconds_run

    def completed(self, job, runtime):
        self.heard.append((job.job_id, "ended", runtime))


def test_a_job_that_outlives_its_estimate_is_corrected_and_the_predictor_given_stays_fresh():
    jobs, predictor = job_table({"submit": [0], "runtime": 45, "requested_time": 50, "cores": 1}, cores=1), Doubling()
    heard = Simulation(jobs, Policy(predictor=predictor)).run().policy.predictor.heard
    assert (heard, predictor.heard) == ([("1", 10), ("1", 20), ("1", 40), ("1", "ended", 45)], [])


def test_a_priority_reads_the_tables_own_columns_but_no_outcome():
    jobs = job_table({"submit": 0, "runtime": 10, "cores": 1, "deadline": [30, 10, 20]}, cores=1)
    assert simulate(jobs, Policy(priority=lambda job, now: -job.deadline)).start.tolist() == [20, 0, 10]
    with pytest.raises(InputError, match="which a scheduler can't know"):
        simulate(simulate(jobs), Policy(priority=lambda job, now: job.wait))


def scheduler(function):
    return type("Mine", (Scheduler,), {"schedule": lambda self, moment: function(moment)})()


def test_a_scheduler_on_nodes_asks_what_fits():
    jobs = job_table({"submit": 0, "runtime": 10, "cores": 1, "gpus": [1, 1, 0]})
    cluster, seen = Cluster([Nodes("g1", 4, 100, gpus=1)]), []

    def first_fit(moment):
        seen.append(moment.free_nodes.loc["g1"].tolist())
        return filter(moment.fits, moment.waiting)

    assert simulate(jobs, scheduler(first_fit), machine=cluster).start.tolist() == [0, 10, 0]
    assert seen == [[4, 100, 1]] * 2
    with pytest.raises(InputError, match=r"can't start job 2 at 0: .* ask moment.fits"):
        simulate(jobs, scheduler(lambda moment: moment.waiting), machine=cluster)


def test_a_scheduler_may_ask_to_be_woken():
    def on_the_minute(moment):
        return moment.wake_at(moment.now // 60 * 60 + 60) if moment.now % 60 else moment.waiting[:1]

    assert simulate(
        job_table({"submit": [5, 70], "runtime": 9, "cores": 1}), scheduler(on_the_minute), 1
    ).start.tolist() == [60, 120]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda moment: moment.waiting, "can't start job 2 at 0: it needs 2 cores and only 1 are free"),
        (lambda moment: moment.waiting[:1] * 2, "can't start job 1 at 0: it has started already"),
        (lambda moment: [job.job_id for job in moment.waiting], "chose '1'; it must choose among moment.waiting"),
        (lambda moment: None, "never started job 1"),
        (lambda moment: [job for job in moment.waiting if job.runtime], "job.runtime, which a scheduler can't know"),
        (lambda moment: [run.cores for run in moment.running] or moment.waiting[:1], "Write run.job.cores"),
    ],
)
def test_an_illegal_decision_names_the_job(function, cause):
    jobs = job_table({"submit": [0, 0, 1], "runtime": 10, "cores": 2}, cores=3)
    with pytest.raises(InputError, match=f"the scheduler Mine .*{cause}"):
        simulate(jobs, scheduler(function))


def test_a_scheduler_cant_break_a_limit():
    policy = Policy(scheduler(lambda moment: list(moment.waiting)), limits=Limits(caps=[Cap(jobs=1)]))
    with pytest.raises(InputError, match="job 2 at 0: a limit"):
        simulate(job_table({"submit": [0, 0], "runtime": 10, "cores": 1}, cores=3), policy)


def test_a_subclass_of_a_compiled_rule_is_told_that_it_changes_nothing():
    @dataclass(frozen=True)
    class Shortest(Easy):
        def backfill_order(self, jobs):
            return sorted(jobs, key=lambda job: job.estimate)

    with pytest.warns(UserWarning, match="Shortest runs as plain Easy, .* never calls backfill_order"):
        Policy(Shortest())


def test_a_comparison_has_each_measure_and_pairs_it():
    jobs = random_jobs(3, 400).assign(submit=lambda jobs: 6 * jobs.submit)
    table = compare_policies(
        {"a": jobs, "b": jobs[:200]}, {"fcfs": "fcfs", "easy": "easy", "mine": PlainEasy()}, blocks=10
    )
    table = table.set_index(["log", "policy", "measure"]).sort_index()
    easy, fcfs = simulate(jobs, "easy"), simulate(jobs, "fcfs")
    wait = table.loc["a", "easy", "mean_wait_seconds"]
    assert (wait.value, wait.change) == pytest.approx((easy.wait.mean(), easy.wait.mean() - fcfs.wait.mean()))
    assert wait.low < wait.change < wait.high < 0
    by_user = bounded_slowdown(easy).groupby(easy.user).mean()
    assert table.value["a", "easy", "fairness"] == pytest.approx(by_user.sum() ** 2 / (by_user**2).sum() / 4)
    assert table.loc["b", "mine"].equals(table.loc["b", "easy"])
    assert (
        table.loc["a", "fcfs"].drop(["p99_wait_seconds", "longest_wait_seconds"])[["change", "low", "high"]] == 0
    ).all(axis=None)
    tail, longest = (table.loc["a", "easy", f"{name}_wait_seconds"] for name in ("p99", "longest"))
    assert (tail.value, longest.value) == pytest.approx((easy.wait.quantile(0.99), easy.wait.max()))
    assert longest.change == easy.wait.max() - fcfs.wait.max()
    assert np.isnan([tail.low, tail.high, longest.low, longest.high]).all()


@pytest.mark.compiled
def test_work_that_is_only_put_off_is_no_change_in_utilization_but_falling_behind_is(kth):
    def change(jobs):
        return compare_policies(jobs, ["fcfs", "easy"]).set_index(["policy", "measure"]).loc["easy", "utilization"]

    steady, overloaded = change(kth[0]), change(kth[0].assign(submit=kth[0].submit // 2))
    assert -0.005 < steady.low <= 0 <= steady.high < 0.005
    assert 0.1 < overloaded.low < overloaded.change < overloaded.high < overloaded.low + 0.15


@pytest.mark.compiled
def test_its_intervals_cover_the_true_change_about_as_often_as_they_claim():
    def change(seed, count):
        rng = np.random.default_rng(seed)
        jobs = poisson_jobs(count, 8, 0.25, 100, rng).assign(cores=rng.integers(1, 5, count))
        return (
            compare_policies(jobs, ["fcfs", "easy"])
            .query("policy == 'easy' and measure == 'mean_wait_seconds'")
            .iloc[0]
        )

    truth = change(1000, 1_000_000).change
    assert 0.8 <= np.mean([row.low < truth < row.high for row in (change(seed, 10_000) for seed in range(40))]) < 1


def test_the_documented_easy_keeps_within_limits():
    jobs = job_table({"submit": 0, "runtime": 10, "cores": 1, "user": ["a", "a", "b"]}, cores=4)
    assert simulate(jobs, Policy(PlainEasy(), limits=Limits(user_running_jobs=1))).start.tolist() == [0, 10, 0]


def test_a_predictor_without_its_method_is_refused():
    class Misnamed(Predictor):
        def predict(self, job, now):
            return 1

    with pytest.raises(InputError, match="Misnamed needs a method estimate"):
        Policy(predictor=Misnamed())


def test_what_would_be_ignored_gets_a_warning():
    class Called(BigFirst):
        def __call__(self, job, now):
            return 1

    with pytest.warns(UserWarning, match="never calls __call__"):
        Policy(Easy(), Called())
    with pytest.warns(UserWarning, match="rename it"):
        simulate(random_jobs(0).assign(estimate=1), Policy(Easy(), lambda job, now: job.estimate))
