"""The compiled engine against the slow one, on random workloads full of ties."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from oracle import HOUR, Job, Oracle, ReplanningOracle

from casestudies import DayHours, job_table, simulate
from casestudies.estimators import utilization
from casestudies.simulators import (
    BigFirst,
    Catalina,
    Conservative,
    DayNight,
    DayNightPartitions,
    Dynamic,
    Easy,
    FirstFit,
    Limits,
    Machine,
    Outage,
    Policy,
    Pool,
    PowerOfTwo,
    Qos,
    Replanning,
    Reservation,
    Simulation,
    StandingReservation,
    Strict,
    SubmitOrder,
)
from casestudies.simulators.lowering import IS_COMPILED

TICK = 900
CORES = 20
COLUMNS = ["submit", "runtime", "requested_time", "cores", "user", "account", "on_demand"]


def longest_wait_per_core(job, now):
    return (now - job.submit) // job.cores


RULES = [Strict(), FirstFit(), FirstFit(drain_share=0.5), Easy(), Dynamic(TICK), Dynamic(3 * HOUR), Conservative()]
RULES.insert(3, FirstFit(reserve_after_seconds=2 * HOUR))
PRIORITIES = [SubmitOrder(), BigFirst(), DayNight(DayHours(8, 18)), longest_wait_per_core]
PLACEMENTS = [
    Pool(),
    PowerOfTwo(max_partitions=4),
    DayNightPartitions((5, 5, 10), (20,), DayHours(7, 19, 6), timesharing_from=30 * HOUR, timeshare_cores=10),
]
CASES = [
    pytest.param(Policy(rule, priority), placement, id=f"{rule}-{type(priority).__name__}-{type(placement).__name__}")
    for rule, priority, placement in product(RULES, PRIORITIES, PLACEMENTS)
    if not isinstance(rule, Conservative) or placement == Pool()
]
# Weights with no common measure, so that rounding decides no order.
CATALINA = Catalina(
    resource_weight=31.4159,
    queue_time_weight=0.0271828,
    wall_time_weight=-0.0141421,
    cores_per_node=4,
    default_qos=Qos(0, 3.14159, 7 * HOUR + 0.5),
)
TWO_JOBS = Limits(jobs_per_user=2, iteration_seconds=TICK)
CAPS = Limits(
    jobs_per_user=3, iteration_seconds=0, user_node_seconds=6 * HOUR, account_node_seconds=9 * HOUR, cores_per_node=4
)
RUNNING = Limits(user_running_jobs=2, user_running_cores=9)
CASES += [
    pytest.param(Policy(rule, priority, limits), Pool(), id=f"{rule}-{type(priority).__name__}-{name}")
    for rule, priority, (name, limits) in product(
        [Replanning(), Replanning(cycle_seconds=2 * TICK + 1), Easy(), FirstFit(), Conservative()],
        [SubmitOrder(), CATALINA],
        {"no limits": Limits(), "two jobs": TWO_JOBS, "caps": CAPS, "running": RUNNING}.items(),
    )
    if rule != Conservative() or limits not in (CAPS, RUNNING)
]


def with_special_jobs(table, machine, seed):
    bookings = [Reservation("0", 3 * HOUR, 9 * HOUR, 8), Reservation("1", 7 * HOUR, 30 * HOUR, 4)][: seed % 3]
    on_demand = np.random.default_rng(seed).random(len(table)) < 0.1 * (seed % 4 > 1)
    if seed in (2, 4, 6, 9):
        table = table.assign(cores=table.cores.clip(upper=CORES - 5))
        machine = replace(machine, standing=StandingReservation(5, max_job_cores=3, max_request_seconds=8 * TICK))
    return table.assign(on_demand=on_demand), replace(machine, reservations=bookings)


@cache
def random_case(seed, placement):
    rng = np.random.default_rng(seed)
    count = 70
    runtime = TICK * rng.integers(0, 13, count)
    columns = {
        "submit": TICK * rng.integers(0, rng.choice([20, 300]), count),
        "runtime": runtime,
        "requested_time": runtime + TICK * rng.integers(0, 6, count) * rng.integers(0, 4, count),
        "cores": rng.choice([1, 1, 2, 3, 4, 5, 8, 10, 13, 20], count),
        "think_time": TICK * rng.integers(0, 3, count),
        "preceding_job": [
            rng.integers(row) + 1 if row and rng.random() < 0.3 * (seed % 2) else None for row in range(count)
        ],
    }
    columns |= {"user": np.arange(count) % 5, "account": np.arange(count) % 5 // 2, "on_demand": False}
    hours = np.sort(rng.choice(100, 6 * (seed % 3 > 0), replace=False)).reshape(-1, 2).tolist()
    outages = [Outage(start * HOUR, end * HOUR, bool(rng.integers(2))) for start, end in hours]
    resizes = [(9 * HOUR, 12), (31 * HOUR, 26)] if placement == Pool() and seed % 4 == 3 else []
    office_hours = DayHours(9, 17) if seed % 5 == 1 else None
    return job_table(columns), Machine(CORES, placement, outages, resizes), office_hours


@pytest.mark.parametrize(("policy", "placement"), CASES)
def test_same_schedule_as_the_oracle(policy, placement, request):
    one_seed = len(request.node.name) % 12  # So that the cases share the seeds among them.
    for seed in range(12) if IS_COMPILED else [one_seed]:
        table, machine, office_hours = random_case(seed, placement)
        if isinstance(policy.backfilling, Replanning):
            table, machine = with_special_jobs(table, machine, seed)
        columns = {name: table[name].tolist() for name in COLUMNS}
        jobs = [Job(**{name: columns[name][row] for name in COLUMNS}) for row in range(len(table))]
        for row in table[table.preceding_job.notna()].itertuples():
            jobs[row.Index].after, jobs[row.Index].think_time = jobs[int(row.preceding_job) - 1], row.think_time
        oracle = (ReplanningOracle if isinstance(policy.backfilling, Replanning) else Oracle)(
            jobs, policy, machine, office_hours
        )

        result = simulate(table, policy, machine=machine, office_hours=office_hours)
        final, lost = result[: len(jobs)], result[len(jobs) :]
        assert final[["submit", "start", "end"]].to_numpy().tolist() == [[j.submit, j.start, j.end] for j in jobs], seed
        assert sorted(zip(lost.job_id.astype(int) - 1, lost.start, lost.end, strict=True)) == sorted(oracle.lost_runs)
        assert (result.wait >= 0).all()
        if not machine.resizes:
            moments = np.unique(result[["start", "end"]].to_numpy(int))
            assert utilization(result, moments, count_downtime=True).utilization.max() <= 1


@pytest.mark.parametrize(("policy", "placement"), CASES[::3] + CASES[1::7])
@pytest.mark.compiled
def test_stopping_copying_and_resuming_change_nothing(policy, placement):
    table, machine, office_hours = random_case(11, placement)
    whole = simulate(table, policy, machine=machine, office_hours=office_hours)
    staged = Simulation(table, policy, machine, office_hours=office_hours)
    for until in range(0, 60 * HOUR, 5 * TICK):
        staged.run(until)
    twin = staged.copy()
    staged.copy().switch(replace(policy, priority=BigFirst())).run()
    assert staged.run().schedule().equals(whole)
    assert twin.run().schedule().equals(whole)


def test_a_replay_leaves_the_given_table_as_it_was():
    jobs = job_table({"submit": 0, "runtime": 5, "cores": [1, 10]}, cores=9)
    assert simulate(jobs, "fcfs").attrs["skipped"] == {"wider than the machine": 1}
    assert "start" not in jobs
    assert jobs.attrs["skipped"] == {}


@pytest.mark.parametrize("rule", [Easy(), pytest.param(Dynamic(50), marks=pytest.mark.compiled)])
def test_a_long_queue_is_searched_exactly(rule):
    """Narrow jobs are long, so frontiers are needed, and overflow. Under a rule in Python there are none."""
    rng = np.random.default_rng(0)
    cores = rng.integers(1, 40, 1200)
    request = 20 * (40 - cores) + rng.integers(30, size=1200)
    drawn = {"submit": np.arange(1200) // 2, "cores": cores, "requested_time": request}
    jobs = job_table(drawn | {"runtime": rng.integers(request + 1)}, cores=150)
    fast = Simulation(jobs, Policy(rule))
    for moment in range(100, 800, 50):
        fast.run(until=moment)._state.queue.counts["dead_ends"] = 10**9  # Which a longer queue would reach by itself.
    assert fast.run(until=3000)._state.queue.counts["frontiers"]
    if not IS_COMPILED:  # The indices have been checked, and the rest is slow.
        return
    plain = Simulation(jobs, Policy(rule, lambda job, now: 0)).run(until=3000)
    assert not plain._state.queue.counts["frontiers"]
    assert fast.run(until=9000).schedule().start.equals(plain.run(until=9000).schedule().start)
