"""The shared/buy-in dispatcher: cases to check on paper, the literal scheduler, and queueing theory."""

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of
from oracle_buy_in import LiteralCluster

from casestudies import DayHours, InputError, job_table, simulate
from casestudies.simulators.buy_in import Node, Queues, ShareTree, simulate_nodes
from casestudies.simulators.buy_in.cluster import CLOSING_RULES
from casestudies.simulators.buy_in.share_tree import TICKET_RULES
from casestudies.workloads import poisson_jobs

ONE_EACH = [Node(1), Node(1, "lab")]


def placed(schedule):
    return list(zip(schedule.start, schedule.queue_class, strict=True))


def test_own_nodes_first_then_shared_then_public():
    jobs = jobs_of(*[(0, 100, 1)] * 3, (200, 100, 1), (200, 100, 1), group=["lab"] * 3 + ["guest"] * 2)
    expected = [(0, "buy-in"), (0, "shared"), (100, "buy-in"), (200, "shared"), (200, "public")]
    assert placed(simulate_nodes(jobs, ONE_EACH)) == expected


@pytest.mark.parametrize(("limit", "outcome"), [(12 * HOUR, (0, "public")), (12 * HOUR + 1, (100, "shared"))])
def test_a_public_queue_goes_by_the_limit_not_the_runtime(limit, outcome):
    assert placed(simulate_nodes(jobs_of(*[(0, 100, 1, limit)] * 2), ONE_EACH))[1] == outcome


def test_an_owner_waits_for_a_guest_and_no_further_guest_starts():
    jobs = jobs_of((0, 100, 1), (10, 50, 2), (20, 10, 1), group=["guest", "lab", "guest"])
    assert placed(simulate_nodes(jobs, [Node(2, "lab")])) == [(0, "public"), (100, "buy-in"), (150, "public")]


@pytest.mark.parametrize(("rule", "start"), list(zip(CLOSING_RULES, [15, 1, 15, 100], strict=True)))
def test_the_other_node_reopens_at_the_next_round_on_the_timer(rule, start):
    jobs = jobs_of((1, 99, 1), (1, 10, 1), group=["lab", "guest"], user_priority=[0, -1])
    assert simulate_nodes(jobs, [Node(1, "lab")] * 2, Queues(closed_while=rule)).start.tolist() == [1, start]


def test_the_slot_limit_holds_one_user_back_on_shared_nodes_only():
    jobs = jobs_of(*[(0, 100, 256)] * 4, (1, 100, 256), user=list("AAAAB"))
    nodes = [Node(256)] * 4 + [Node(256, "lab")]
    assert simulate_nodes(jobs, nodes).start.tolist() == [0, 0, 0, 100, 1]
    assert simulate_nodes(jobs, nodes, Queues(user_slots_cover_public=True)).start.tolist() == [0, 0, 100, 100, 1]


def test_the_slot_limit_is_relaxed_at_dusk():
    jobs = jobs_of(*[(17 * HOUR, 5 * HOUR, 1)] * 2)  # 1 January 1970 was a Thursday.
    assert (simulate_nodes(jobs, [Node(2)], Queues(user_slots=1, off_peak_user_slots=2)).start / HOUR).tolist() == [
        17,
        18,
    ]


def test_omp_needs_one_node_and_mpi_whole_ones():
    jobs = jobs_of((0, 100, 1), (0, 50, 1), (1, 10, 4), (1, 10, 6), environment=[None, None, "OMP", "MPI"])
    schedule = simulate_nodes(jobs, [Node(4)] * 2)
    assert (schedule.start.tolist(), schedule.node.tolist()) == ([0, 0, 50, 100], [0, 1, 1, 0])


def test_recent_usage_lowers_priority_until_it_decays():
    # A has used 10 slot-hours. Against B's two waiting jobs, it goes first once that has decayed to under a half.
    def first_after(half_lives):
        now = 10 * HOUR + half_lives * 1000 * HOUR
        jobs = jobs_of((0, 10 * HOUR, 1), *[(now, 1, 1)] * 3, user=list("ABBA"), group=list("abba"))
        schedule = simulate(jobs, ShareTree(half_life_seconds=1000 * HOUR), cores=1)
        return schedule.user[schedule.start == now].item()

    assert [first_after(count) for count in (0, 4, 5)] == ["B", "B", "A"]


def test_jobs_that_no_queue_could_take_are_counted():
    jobs = jobs_of((0, 1, 600, 1), (0, 1, 2, 13 * HOUR), (0, 1, 2, HOUR))
    schedule = simulate_nodes(jobs, [Node(1), Node(2, "lab")])
    assert (schedule.job_id.tolist(), schedule.attrs["skipped"]) == (["3"], {"too wide for every queue open to it": 2})
    assert simulate_nodes(jobs[:2], [Node(1)]).empty


def test_owners_never_lock_each_other_out():
    jobs = jobs_of((0, 1, 4), (0, 1, 4), group=["a", "b"], environment="MPI")
    assert simulate_nodes(jobs, [Node(2, "a"), Node(2, "b")], Queues(closed_while="active anywhere")).empty


def test_a_pinned_job_waits_for_its_own_node_and_is_left_out_without_one():
    jobs = jobs_of(*[(0, 100, 1)] * 3, group=["lab", "lab", "guest"], own_nodes_only=True)
    schedule = simulate_nodes(jobs, ONE_EACH)
    assert placed(schedule) == [(0, "buy-in"), (100, "buy-in")]
    assert sum(schedule.attrs["skipped"].values()) == 1


@pytest.mark.parametrize(("tickets", "first"), [("paper", "BBBA"), ("grid engine", "AABB")])
def test_under_grid_engines_rule_users_take_turns_however_many_jobs_they_have_waiting(tickets, first):
    jobs = jobs_of(*[(0, 100, 1)] * 11, user=list("AAAAAAAABBB"), group=list("aaaaaaaabbb"))
    schedule = simulate(jobs, ShareTree(tickets=tickets), cores=4)
    assert sorted(schedule.user[schedule.start == 0]) == sorted(first)


def random_case(seed):
    rng = np.random.default_rng(seed)
    kinds = [("single-slot", "OMP", "MPI"), ("single-slot", "OMP"), ("MPI",), ("OMP",)]
    nodes = [Node(4)] + [
        Node(
            int(rng.choice([2, 4])),
            owner,
            int(rng.choice([0, 0, 34000])),
            kinds[rng.choice([0, 0, 1, 2, 3])],
            rng.random() < 0.85,
        )
        for owner in [None] * rng.integers(3) + ["a"] * rng.integers(4) + ["b"] * rng.integers(3)
    ]
    count = 25
    cores, runtime = rng.choice([1, 1, 1, 2, 3, 4, 6], count), rng.integers(0, 400, count)
    columns = {
        "submit": 31500 + rng.integers(0, 40, count) * rng.choice([7, 70]),  # Across 9:00, when the peak begins.
        "runtime": runtime,
        "cores": cores,
        "requested_time": runtime + rng.integers(0, 300, count),
        "user": rng.choice(list("uvwx"), count),
        "group": rng.choice(list("abc"), count),
        "user_priority": rng.choice([0, 0, 0, -1, -7], count),
        "environment": np.select([cores == 1, (cores > 4) | (rng.random(count) < 0.3)], ["single-slot", "MPI"], "OMP"),
    }
    columns |= {
        "array_id": np.arange(count),
        "own_nodes_only": rng.random(count) < rng.choice([0, 0.3]),
        "eligible": columns["submit"] + rng.integers(500, size=count) * (rng.random(count) < rng.choice([0, 0.3])),
    }
    arrays = pd.DataFrame(columns).take(np.repeat(np.arange(count), rng.choice([1, 1, 4], count)))
    queues = Queues(
        public_limit_seconds=[None, 400, 400, 1000][rng.integers(4)],
        closed_while=CLOSING_RULES[rng.integers(4)],
        user_slots=int(rng.choice([6, 100])),
        user_slots_cover_public=bool(rng.integers(2)),
        public_sequence=int(rng.integers(1, 4)),
        shared_sequence=2,
        public_environments=kinds[rng.integers(2)],
        peak_hours=DayHours(9, 10),
        off_peak_user_slots=[None, 100][rng.integers(2)],
        off_peak_charge=float(rng.choice([1, 0.25])),
    )
    half_life_seconds, urgency_weight = float(rng.choice([200, 10**5])), float(rng.choice([0.02, 0.61]))
    tree = ShareTree(half_life_seconds, {"a": 1.37}, urgency_weight=urgency_weight, tickets=TICKET_RULES[seed % 2])
    return job_table(arrays), nodes, queues, tree


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 700), marks=pytest.mark.slow)])
def test_the_fast_dispatcher_equals_the_literal_one(seeds):
    classes = set()
    for seed in seeds:
        jobs, *rules = random_case(seed)
        fast = simulate_nodes(jobs, *rules)
        literal = LiteralCluster(jobs[jobs.job_id.isin(fast.job_id)], *rules).run()
        assert list(zip(fast.start, fast.queue_class, fast.node, strict=True)) == literal, seed
        classes |= set(fast.queue_class)
    assert classes == {"shared", "buy-in", "public"}


@pytest.mark.compiled
def test_one_users_single_slots_are_the_mmc_queue():
    jobs = poisson_jobs(200_000, 4, 0.7, 600, np.random.default_rng(0))
    waits = simulate_nodes(jobs, [Node(1), Node(1), Node(2, "lab")]).wait
    assert waits.equals(simulate(jobs, "fcfs").wait)
    assert waits.mean() == pytest.approx(0.4287 * 600 / (4 - 2.8), rel=0.08)  # Erlang C.


def test_the_share_tree_on_a_pool():
    jobs = jobs_of((0, 100, 4), (1, 10, 4), (2, 10, 4), (3, 10, 5), user=list("AABB"), nodes=2, cores=4)
    schedule = simulate(jobs, "Share-Tree")
    assert (schedule.start.tolist(), schedule.attrs["skipped"]) == ([0, 110, 100], {"wider than the machine": 1})
    assert schedule.attrs["cores"] == 4
    assert "queue_class" not in schedule
    assert jobs.attrs["skipped"] == {}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Node(0), "slots"),
        (lambda: Node(1, environments="mpi"), "parallel environment"),
        (lambda: Queues(closed_while="runing"), "Did you mean 'running'"),
        (lambda: Queues(off_peak_user_slots=100), "can't be lower"),
        (lambda: ShareTree(shares={"a": 0}), "shares of a"),
        (lambda: simulate_nodes(jobs_of((0, 1, 1)), []), "nodes must be"),
        (lambda: simulate_nodes(jobs_of((0, 1, 1), user_priority=1), ONE_EACH), "can't be positive"),
        (lambda: simulate_nodes(jobs_of((0, 1, 2), environment="smp"), ONE_EACH), "column 'environment'"),
        (lambda: simulate_nodes(jobs_of((0, 1, 1), (0, 1, 1), preceding_job=[2, 1]), ONE_EACH), "waits for itself"),
        (lambda: Queues(public_environments=["mpi"]), "parallel environment"),
        (lambda: simulate_nodes(jobs_of((0, 1, 1), own_nodes_only="lab"), ONE_EACH), "true or false"),
        (lambda: ShareTree(tickets="sge"), "rule for tickets"),
        (lambda: simulate(jobs_of((0, 1, 1)), "share-tree", cores=1, until=5), "until"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
