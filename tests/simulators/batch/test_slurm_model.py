"""Slurm's parts of the engine: against the slow Slurm, Slurm's own expected values, and cases worked by hand."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of
from slurm_oracle import Job, SlurmOracle, fair_shares

from casestudies import InputError, job_table, simulate
from casestudies.simulators import (
    Account,
    Easy,
    Limits,
    Machine,
    Multifactor,
    Outage,
    Policy,
    PowerOfTwo,
    Simulation,
    SlurmLoops,
    User,
    fair_tree,
)
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.simulators.trials import Trials
from casestudies.workloads.workflows import Task, Workflow

CORES = 12
DAY = 24 * HOUR


def random_tree(rng):
    def shares():
        return [0, 1, 1, 1, 2, 5, "parent"][rng.integers(7)]

    names = ["root", "a", "b", "c", "d", "e"]
    accounts = [Account(name, names[rng.integers(row)], shares()) for row, name in enumerate(names) if row]
    users = [User(f"u{n}", names[rng.integers(6)], shares(), int(rng.choice([0, 0, 500, 900]))) for n in range(8)]
    return accounts + users


def random_case(seed, count=40):
    rng = np.random.default_rng(seed)
    tree, runtime = random_tree(rng), 10 * rng.integers(0, 15, count) + seed % 2 * rng.integers(0, 10, count)
    owners = [tree[5 + row] for row in rng.integers(8, size=count)]
    columns = {
        "submit": 5 * rng.integers(0, rng.choice([10, 150]), count),
        "runtime": runtime,
        "requested_time": runtime + 30 * rng.integers(0, 4, count),
        "cores": rng.choice([1, 1, 2, 3, 4, 6, 9, 12], count),
        "user": [owner.name for owner in owners],
        "account": [owner.parent for owner in owners],
        "qos": rng.choice(["normal", "high"], count),
        "dependency": [
            ":".join(map(str, rng.integers(row, size=2) + 1)) if row and rng.random() < 0.25 else None
            for row in range(count)
        ],
    }

    def pick(*values):
        return values[rng.integers(len(values))]

    loops = SlurmLoops(
        pick(-1, 7, 10, 30, 30), pick(2, 1440), pick(1, 20, 60), pick(3, 500), pick(0, 1, 100), pick(25, 60)
    )
    priority = Multifactor(
        *(pick(0, weight, weight) for weight in (1009, 2003, 503, 307)),
        *(pick(0, 3), pick(1, 2), pick(2, 30), pick(True, False), pick((), ["ACCRUE_ALWAYS"])),
        associations=tree,
        qos={"normal": 1, "high": 3},
        cores_per_node=pick(1, 4),
    )
    return job_table(columns, cores=CORES), Policy(loops, priority)


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 250), marks=pytest.mark.slow)])
def test_same_schedule_as_the_slow_slurm(seeds):
    for seed in seeds:
        table, policy = random_case(seed)
        columns = ["submit", "runtime", "requested_time", "cores", "user", "account", "qos"]
        jobs = [Job(**row) for row in table[columns].to_dict("records")]
        for row, names in table.dependency.dropna().items():
            jobs[row].after = [jobs[int(name) - 1] for name in names.split(":")]
        SlurmOracle(jobs, policy, CORES)
        result = simulate(table, policy)
        assert result.start.tolist() == [job.start for job in jobs], seed
        assert result.submit.equals(table.submit)


def test_fair_tree_on_random_trees_full_of_ties():
    for seed in range(100):
        tree = random_tree(np.random.default_rng(seed))
        expected = fair_shares(tree, {(user.name, user.parent): user.usage for user in tree[5:]})
        assert fair_tree(tree).fair_share[5:].tolist() == [expected[user.name, user.parent] for user in tree[5:]], seed


def test_fair_tree_gives_the_values_of_slurms_own_test(shared):
    rows = json.loads((shared / "slurm" / "fair-tree-expected.json").read_text())
    tree = [
        User(row["name"], row["parent"], row["shares"], row["usage"])
        if row["kind"] == "user"
        else Account(row["name"], row["parent"], row["shares"])
        for row in rows
    ]
    for row, ours in zip(rows, fair_tree(tree).itertuples(), strict=True):
        assert row["level_fs"] in (None, f"{ours.level_fs:.6f}"), row
        assert row["fairshare"] in (None, f"{ours.fair_share:.6f}"), row
        assert row["shares"] == "parent" or ours.usage == row["usage"]


def priority_of(waited=0, cores=16, request=HOUR, **settings):
    """A job's priority on 10 nodes of 16 cores that are down. Its user is third of five."""
    tree = [User(f"u{n}", usage=n) for n in range(1, 6)]
    priority = Multifactor(associations=tree, cores_per_node=16, **settings)
    jobs = jobs_of((0, 1, cores, request), user="u3")
    paused = Simulation(jobs, Policy(SlurmLoops(), priority), Machine(160, outages=[Outage(0, 30 * DAY)]))
    return paused.run(until=waited + 1).priorities().priority.item()


def test_each_factor_by_hand():
    weights = {"PriorityWeightAge": 1000, "PriorityWeightFairshare": 10000, "PriorityWeightJobSize": 1000}
    assert priority_of(7 * DAY // 2, cores=20, **weights) == 500 + 6000 + 162
    assert priority_of(20 * DAY, PriorityWeightAge=1000) == 1000
    assert [priority_of(wait, PriorityWeightAge=600, PriorityMaxAge=10) for wait in (299, 300)] == [1, 300]
    size = {"PriorityWeightJobSize": 1600, "PriorityFavorSmall": True}
    assert [priority_of(**size), priority_of(**size, size_formula="poster")] == [1440, 1450]
    assert priority_of(request=120, PriorityWeightJobSize=1000, PriorityFlags="SMALL_RELATIVE_TO_TIME") == 50
    assert priority_of(PriorityWeightAge=0, PriorityWeightJobSize=10**12) == 2**32 - 1


def test_a_qos_counts_as_its_share_of_the_highest():
    jobs = jobs_of(*[(0, 9, 1)] * 4, qos=["high", "high", None, "other"], cores=1)
    policy = Policy(SlurmLoops(), Multifactor(PriorityWeightQOS=1000, qos={"normal": 1, "high": 4}))
    assert Simulation(jobs, policy).run(until=1).priorities().priority.tolist() == [1000, 250, 1]


def test_usage_accrues_while_a_job_runs_and_decays_as_in_slurm():
    tree = [User("past", usage=1e6)]
    running = Simulation(
        jobs_of((0, 9 * DAY, 100), user="now", cores=100), Policy(Easy(), Multifactor(associations=tree))
    )
    assert running.run(until=301).fair_shares().usage.tolist() == pytest.approx([999656.31, 29989.69], abs=0.005)
    assert running.run(until=7 * DAY + 1).fair_shares().usage[0] == pytest.approx(500073, abs=1)


def test_owners_that_only_the_jobs_name_join_the_tree():
    jobs = jobs_of(*[(0, 1, 1)] * 4, user=["ann", "ann", "bo", None], group=["x", "y", "x", None], cores=1)
    policy = Policy(SlurmLoops(), Multifactor(associations=[Account("lab"), User("bo", "lab")]))
    users = Simulation(jobs, policy).fair_shares().query("kind == 'user'")
    assert list(users.name + "@" + users.parent) == ["bo@lab", "ann@x", "ann@y", "(unknown)@root"]


def test_backfilling_waits_for_its_cycle_and_respects_the_end_instant():
    def start_of_third(request, **settings):
        jobs = jobs_of((1, 629, 3, 629), (2, 100, 4, 100), (3, 10, 1, request), cores=4)
        return simulate(jobs, Policy(SlurmLoops(**settings), Multifactor())).start[2]

    assert start_of_third(569) == 30
    assert start_of_third(570) == 730  # It would end at 600, to which the reservation at 630 is rounded down.
    assert start_of_third(599, bf_resolution=1) == 30
    assert start_of_third(9999, bf_window=10) == 730
    assert start_of_third(9999, bf_window=9) == 30
    assert start_of_third(10, bf_max_job_test=1) == start_of_third(10, bf_interval=-1) == 730


def test_a_dependent_job_neither_ages_nor_reserves():
    jobs = jobs_of((0, 600, 1), (0, 10, 2), (1, 900, 1), (2, 10, 2), dependency=[None, "1", None, None], cores=2)

    def starts(**settings):
        return simulate(jobs, Policy(SlurmLoops(), Multifactor(**settings))).start.tolist()

    assert starts() == [0, 901, 1, 911]
    assert starts(PriorityWeightAge=10**6) == [0, 911, 1, 901]
    assert starts(PriorityWeightAge=10**6, PriorityFlags="ACCRUE_ALWAYS") == [0, 901, 1, 911]


@pytest.mark.parametrize("name", NAMED_POLICIES)
def test_every_policy_honours_dependencies_through_a_crash(name):
    table, _ = random_case(3)
    result = simulate(table, name, machine=Machine(CORES, outages=[Outage(200, 300, announced=False)]))
    final = result[: len(table)].set_index("job_id")
    assert len(result) > len(table) and (final.wait >= 0).all()
    for job in final.dropna(subset="dependency").itertuples():
        assert job.start >= final.end[job.dependency.split(":")].max()


def test_a_job_inherits_the_dependencies_of_one_left_out():
    jobs = jobs_of((0, 50, 1), (0, 5, 9), (0, 5, 9), (0, 5, 1), dependency=[None, 1, 2, 3], cores=4)
    assert simulate(jobs, "slurm").start.tolist() == [0, 50]


def test_stopping_looking_copying_and_switching_change_nothing():
    for seed in range(4):
        table, policy = random_case(seed)
        staged = Simulation(table, policy)
        for until in range(0, 1500, 120):
            staged.run(until).priorities()
            staged = staged.copy().switch(policy) if seed % 2 else staged
        assert staged.run().schedule().start.equals(simulate(table, policy).start)


DIAMOND = Workflow(
    [Task("a", 2, 70, 90), Task("b", 9, 20, 60, "a"), Task("c", 1, 50, 60, "a"), Task("d", 4, 9, 60, ["b", "c"])]
)


@pytest.mark.parametrize("seed", range(6))
def test_a_trial_is_a_whole_replay_and_leaves_no_trace(seed):
    table, policy = random_case(seed)
    policy = replace(policy, limits=Limits(jobs_per_user=2)) if seed == 5 else policy
    trials, others = Trials(table, policy, most_tasks=4), Trials(table, policy)
    for moment in (int(table.submit.min()) + 40, 300, 701):
        trials.move_to(moment).submit(DIAMOND.wrap("horizontal"), "worst")
        added = DIAMOND.jobs(moment, "new", "w").assign(account="new")
        whole = simulate(job_table(pd.concat([table, added]), cores=CORES), policy)[len(table) :]
        outcome = trials.submit(DIAMOND, "best")
        assert (outcome.starts.tolist(), outcome.finish) == (whole.start.tolist(), whole.end.max())
        assert trials.submit(DIAMOND, 0.4).finish == others.move_to(moment).submit(DIAMOND, 0.4).finish


def test_a_trial_reaches_the_nearest_fair_share_through_usage():
    tree = [User(f"u{n}", shares=n, usage=n**3) for n in range(1, 10)]
    policy = Policy(SlurmLoops(), Multifactor(PriorityWeightFairshare=1000, associations=tree))
    jobs = jobs_of(*[(0, 10, 1)] * 9, user=[user.name for user in tree], cores=1)
    trials, probe = Trials(jobs, policy).move_to(0), Workflow.grid(1, 1, 1, 10, 10)
    outcomes = [trials.submit(probe, share) for share in ("worst", 0.32, 0.7, 0.9, "best")]
    assert [outcome.fair_share for outcome in outcomes] == [0.1, 0.3, 0.7, 0.9, 1]
    assert [outcome.starts[0] for outcome in outcomes] == [90, 70, 30, 10, 0]


TWO = jobs_of((0, 1, 1), (0, 1, 1), cores=2)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: simulate(TWO.assign(dependency=["2", "1"])), "waits for itself through dependency"),
        (lambda: simulate(TWO.assign(dependency=["2", None], preceding_job=[None, "1"])), "waits for itself"),
        (lambda: simulate(TWO.assign(dependency=[None, "afterok:1"])), "names 'afterok'"),
        (lambda: simulate(TWO.assign(dependency=[None, "1"], preceding_job=[None, "1"])), "has both"),
        (lambda: simulate(TWO, "slurm", machine=Machine(2, PowerOfTwo())), "needs a pool"),
        (lambda: Simulation(TWO).fair_shares(), "need the priority Multifactor"),
        (lambda: fair_tree([User("u", "lab")]), "'lab', which is not in the tree"),
        (lambda: fair_tree([Account("a", "b"), Account("b", "a")]), "under itself"),
        (lambda: fair_tree([User("u"), User("u", usage=2)]), "twice"),
        (lambda: User("u", shares=-1), "shares of u"),
        (lambda: User("u", usage=float("nan")), "usage of u"),
        (lambda: Multifactor(PriorityMaxAge="a week"), "PriorityMaxAge must be minutes"),
        (lambda: Multifactor(PriorityCalcPeriod=0), "PriorityCalcPeriod"),
        (lambda: Multifactor(PriorityFlags="NO_FAIR_TREE"), "NO_FAIR_TREE"),
        (lambda: SlurmLoops(bf_interval=0), "-1 to turn backfilling off"),
        (lambda: Trials(TWO, "easy"), "Multifactor"),
        (lambda: Trials(TWO, "slurm").submit(DIAMOND), "move_to"),
        (lambda: Trials(TWO, "slurm").move_to(5).move_to(4), "at least 5"),
        (lambda: Trials(TWO, "slurm").move_to(5).submit(DIAMOND), "wider than the machine"),
        (lambda: Trials(TWO, "slurm", 9, most_tasks=3).move_to(5).submit(DIAMOND), "raise most_tasks"),
        (lambda: Trials(TWO, "slurm", 9).move_to(5).submit(DIAMOND, 1.5), "a fair share is"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()
