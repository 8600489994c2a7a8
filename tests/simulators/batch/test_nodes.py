"""The engine on nodes: against the slow schedulers, against the pool, and in cases worked by hand."""

import pickle
from dataclasses import replace

import node_oracle
import numpy as np
import pandas as pd
import pytest

from casestudies import InputError, job_table, simulate
from casestudies.cluster.hostlist import expand_hosts
from casestudies.simulators import (
    Cap,
    Cluster,
    Conservative,
    Down,
    Easy,
    FirstFit,
    Limits,
    Machine,
    Multifactor,
    Nodes,
    Outage,
    Partition,
    Policy,
    PreemptibleQos,
    Simulation,
    SlurmLoops,
    Strict,
)
from casestudies.simulators.trials import Trials
from casestudies.workloads.workflows import Workflow

NODES = [
    Nodes("a[1-3]", 4, 4000, features=["old"]),
    Nodes("b[1-2]", 8, 8000, features=["new"]),
    Nodes("g[1-2]", 8, 16000, gpus=2, features=["new"], weight=5),
]
PARTITIONS = [
    Partition("main", "a[1-3],b[1-2]", tier=2),
    Partition("gpu", "g[1-2]", tier=2),
    Partition("whole", "a[2-3],b1,g1", exclusive=True),
]
CLUSTER = Cluster(NODES, PARTITIONS)
# Partition, cores, nodes (0 for any), memory, GPUs and feature.
SHAPES = [
    ("main", 1, 1, 500, 0, None),
    ("main", 2, 1, 3500, 0, None),
    ("main", 3, 1, 300, 0, "old"),
    ("main", 6, 1, 600, 0, None),
    ("main", 8, 2, 4000, 0, None),
    ("main", 12, 3, 1200, 0, None),
    ("main", 7, 0, 5000, 0, None),
    ("main", 20, 0, 0, 0, None),
    ("gpu", 2, 1, 9000, 1, None),
    ("gpu", 1, 1, 100, 1, None),
    ("gpu", 4, 2, 100, 4, None),
    ("gpu", 5, 1, 0, 0, "new"),
    ("whole", 1, 1, 100, 0, None),
    ("whole", 10, 0, 0, 0, None),
]
RULES = [Strict(), FirstFit(), Easy(), Easy(order="shortest"), SlurmLoops(10)]


def random_jobs(seed, count=45):
    rng = np.random.default_rng(seed)
    columns = ["queue", "cores", "nodes", "memory_mb", "gpus", "constraints"]
    jobs = pd.DataFrame([SHAPES[row] for row in rng.integers(len(SHAPES), size=count)], columns=columns)
    jobs = jobs.assign(
        submit=np.sort(rng.integers(rng.choice([40, 400]), size=count)), user=rng.choice(list("xyz"), count)
    )
    jobs = jobs.assign(requested_time=20 * rng.integers(1, 9, count), array_id=jobs.index + 1)
    jobs = jobs.loc[jobs.index.repeat(np.where(rng.random(count) < 0.1, 5, 1))].reset_index(drop=True)
    jobs["array_id"] = jobs.array_id.where(jobs.array_id.duplicated(keep=False)).astype("Int64")
    return jobs.assign(runtime=rng.integers(1, jobs.requested_time + 1))


def assert_as_the_oracle(oracle, rule, seed, *arguments):
    table, most = random_jobs(seed), [np.inf, 3][seed % 2]
    jobs = [node_oracle.Job(**row) for row in table.astype(object).where(table.notna(), None).to_dict("records")]
    oracle(*arguments, jobs, CLUSTER, most)
    limits = Limits(caps=[Cap(jobs=3, per="user")] if seed % 2 else [])
    ours = simulate(job_table(table), Policy(rule, limits=limits), machine=CLUSTER)
    assert ours.start.tolist() == [job.start for job in jobs], seed
    assert [set(expand_hosts(names)) for names in ours.node_list] == [set(job.held) for job in jobs], seed


@pytest.mark.parametrize(("oracle", "rule"), [(node_oracle.Fcfs, Strict()), (node_oracle.FirstFit, FirstFit())])
def test_the_simple_rules_give_the_oracles_starts_and_nodes(oracle, rule):
    for seed in range(8):
        assert_as_the_oracle(oracle, rule, seed)


@pytest.mark.parametrize("seeds", [[*range(10), 92, 94], pytest.param(range(10, 120), marks=pytest.mark.slow)])
def test_slurm_gives_the_oracles_starts_and_nodes(seeds):
    """In 92 and 94, a job fills a small node and part of the large one beside it."""
    for seed in seeds:
        choices = [[5, 10], [2, 1440], [1, 15], [6, 500], [0, 1000], [25, 60], [0, 0, 3], [2, 20]]
        rng = np.random.default_rng(seed)
        loops = SlurmLoops(*(int(rng.choice(values)) for values in choices))
        assert_as_the_oracle(node_oracle.Slurm, loops, seed, loops)


@pytest.mark.parametrize("policy", ["fcfs", "first-fit", "easy"])
def test_jobs_that_ask_only_for_cores_start_as_in_the_reference_pool(shared, policy):
    reference = pd.read_csv(shared / "reference" / "kth.csv.gz")
    jobs = job_table(reference[["job_id", "submit", "runtime", "requested_time", "cores"]])
    unlike = Cluster([Nodes("a[1-12]", 4), Nodes("b[1-3]", 16), Nodes("c[1-4]", 1)])
    assert simulate(jobs, policy, machine=unlike).start.tolist() == reference[policy.replace("-", "_")].tolist()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.compiled
def test_easy_never_delays_the_first_job(seed):
    """With exact requests, the first that is blocked starts just when it would if no job came after it."""
    jobs = random_jobs(seed, 150).query("queue == 'main'").assign(requested_time=lambda jobs: jobs.runtime)
    overtaken = 0
    for begin in range(0, len(jobs) - 20, 10):  # Each stretch has a first blocked job of its own.
        stretch = job_table(jobs[begin : begin + 20])
        starts = simulate(stretch, "easy", machine=CLUSTER).start
        first = int(np.argmax(starts > stretch.submit))
        assert starts[first] == simulate(stretch[: first + 1], "fcfs", machine=CLUSTER).start[first]
        overtaken += (starts[first:] < starts[first]).any()
    assert overtaken >= 3


def troubled(seed):
    """With pre-emption and downtimes."""
    partitions = [*PARTITIONS[:2], replace(PARTITIONS[2], preempt=["requeue", "cancel"][seed % 2])]
    down = [Down("a[1-2],g2", 100, 180), Down("b1", 300, 420, announced=True)]
    cluster = Cluster(NODES, partitions, down, requeue_seconds=7 * (seed % 3))
    return job_table(random_jobs(seed, 80)), Machine(cluster.cores, outages=[Outage(500, 520, False)], cluster=cluster)


@pytest.mark.parametrize("rule", RULES, ids=["fcfs", "first-fit", "easy", "shortest", "slurm"])
@pytest.mark.parametrize("seed", range(6))
def test_no_node_is_overfull_or_used_while_down_and_no_job_is_lost(rule, seed):
    jobs, machine = troubled(seed)
    simulation = Simulation(jobs, rule, machine).run()
    schedule, places = simulation.schedule(), simulation.placements()
    final = schedule[: len(jobs)]
    assert (final.runtime == jobs.runtime)[final.status != "preempted"].all()
    assert (final.start >= jobs.submit).all()
    assert len(schedule) > len(jobs)
    by_run = places.groupby(["job_id", "start"]).gpus.sum()
    assert by_run.to_dict() == schedule.groupby(["job_id", "start"]).gpus.sum().to_dict()
    for name, own in places.groupby("node"):
        node = NODES["abg".index(name[0])]
        is_running = (own.start.to_numpy() <= own.start.to_numpy()[:, None]) & (
            own.start.to_numpy()[:, None] < own.end.to_numpy()
        )
        assert (
            is_running @ own[["cores", "memory_mb", "gpus"]].to_numpy() <= [node.cores, node.memory_mb, node.gpus]
        ).all()
        for span in machine.cluster.down:
            assert name not in expand_hosts(span.nodes) or not ((own.start < span.end) & (own.end > span.start)).any()


@pytest.mark.parametrize(
    "policy", [Policy(Easy()), Policy(SlurmLoops(10), Multifactor(100, 100, PriorityCalcPeriod=1))]
)
def test_stopping_copying_and_saving_change_nothing(policy):
    jobs, machine = troubled(0)
    whole, staged = simulate(jobs, policy, machine=machine), Simulation(jobs, policy, machine)
    for until in range(0, 600, 70):
        staged = pickle.loads(pickle.dumps(staged.run(until).copy()))
        staged.copy().switch("fcfs").run()
    assert staged.run().schedule().equals(whole)


def test_a_trial_on_nodes_is_a_replay_with_the_workflow_in_it():
    jobs, policy = job_table(random_jobs(0)), Policy(SlurmLoops(10), Multifactor(100, PriorityWeightJobSize=50))
    trials, flow = Trials(jobs, policy, cluster=CLUSTER), Workflow.grid(2, 2, 5, 30, 60)
    for moment in (101, 203):
        together = job_table(pd.concat([jobs, flow.jobs(moment, prefix="w")]))
        expected = simulate(together, policy, machine=CLUSTER).start[len(jobs) :].tolist()
        assert [trials.move_to(moment).submit(flow).starts.tolist() for _ in range(2)] == [expected] * 2


def starts(cluster, policy="easy", **columns):
    return simulate(
        job_table({"submit": 0, "runtime": 10, "cores": 1} | columns), policy, machine=cluster
    ).start.tolist()


def test_gpus_memory_and_features_each_make_a_job_wait():
    cluster = Cluster([Nodes("g1", 8, 1000, {"a100": 1, "t4": 1}, ["ib", "zen"]), Nodes("n1", 8, 100, features="ib")])
    assert starts(cluster, gpus=[1, 1, 1]) == [0, 0, 10]
    assert starts(cluster, gpus=[1, 1, 1], gpu_type=["t4", "t4", "a100"]) == [0, 10, 0]
    assert starts(cluster, memory_mb=[600, 600, 100], nodes=1) == [0, 10, 0]
    assert starts(replace(cluster, counts_memory=False), memory_mb=[600, 600, 600], nodes=1) == [0, 0, 0]
    assert starts(cluster, cores=8, constraints=["ib&zen", "(arm|zen)&ib", "arm|ib"]) == [0, 10, 0]
    assert starts(cluster, exclusive=[True, False, True]) == [0, 0, 10]


def test_a_job_over_several_nodes_is_spread_evenly_unless_its_cores_dont_divide():
    jobs = job_table(
        {"submit": [0, 20, 40], "runtime": 10, "cores": [6, 9, 12], "nodes": [3, 2, None], "gpus": [0, 0, 3]}
    )
    places = Simulation(jobs, "fcfs", Cluster([Nodes("n[08-10]", 8, gpus=2)])).run().placements()
    assert places.groupby("job_id").cores.agg(list).tolist() == [[2, 2, 2], [8, 1], [6, 6]]
    assert places.query("job_id == '3'").gpus.tolist() == [2, 1]
    assert simulate(jobs, machine=Cluster([Nodes("n[08-10]", 8, gpus=2)])).node_list[0] == "n[08-10]"


@pytest.mark.parametrize("policy", ["fcfs", "easy", "slurm"])
def test_a_blocked_job_holds_up_only_its_own_nodes(policy):
    jobs = {"queue": ["gpu", "gpu", "main"], "gpus": [4, 4, 0], "cores": 2, "runtime": 100}
    assert starts(CLUSTER, policy, **jobs) == [0, 100, 0]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "slurm"])
@pytest.mark.parametrize("by", ["queue", "qos"])
def test_preemption_requeues_or_cancels_only_what_is_in_the_way(policy, by):
    jobs = {"submit": [0, 0, 0, 10], "runtime": [100, 100, 100, 20], "cores": [1, 1, 2, 2], "nodes": 1}
    jobs = job_table(jobs | {by: ["low", "low", "low", "high"]})

    def run(mode):
        tiers = [Partition("low", tier=0, preempt=mode), Partition("high")] if by == "queue" else []
        by_qos = [PreemptibleQos("low", ["high"], mode)] if by == "qos" else []
        cluster = Cluster([Nodes("n1", 4)], tiers, preemptible_qos=by_qos, requeue_seconds=50)
        return simulate(jobs, policy, machine=cluster)[["start", "end"]].to_numpy().tolist()

    assert run("off") == [[0, 100]] * 3 + [[100, 120]]
    assert run("cancel") == [[0, 10], [0, 10], [0, 100], [10, 30]]
    assert run("requeue") == [[60, 160], [60, 160], [0, 100], [10, 30], [0, 10], [0, 10]]


def test_recorded_preemptions_are_not_replayed_twice():
    cluster = Cluster([Nodes("n1", 1)], [Partition("low", tier=0, preempt="requeue"), Partition("high")])
    rows = {"job_id": [1, 2, 1], "submit": [0, 10, 10], "runtime": [10, 5, 30], "queue": ["low", "high", "low"]}
    replay = simulate(job_table(rows | {"cores": 1, "status": ["requeued", "completed", "completed"]}), machine=cluster)
    assert replay[["job_id", "start", "end"]].to_numpy().tolist() == [["2", 10, 15], ["1", 15, 45], ["1", 0, 10]]
    assert replay.attrs["skipped"] == {"pre-empted run of a job that ran again": 1}


@pytest.mark.parametrize("policy", ["fcfs", "easy", "slurm"])
def test_a_node_goes_down_and_returns(policy):
    jobs = {"runtime": 100, "cores": [1, 1]}
    assert starts(Cluster([Nodes("n[1-2]", 1)], down=[Down("n2", 30, 60)]), policy, **jobs) == [0, 60, 0]
    assert starts(Cluster([Nodes("n[1-2]", 1)], down=[Down("n2", 30, 60, True)]), policy, **jobs) == [0, 60]
    assert starts(Cluster([Nodes("n[1-2]", 1)], down=[Down("n2", 0, 600)]), policy, cores=[2, 1]) == [600, 0]


def test_caps_for_users_accounts_and_qos():
    def capped(*caps, **columns):
        policy = Policy(limits=Limits(caps=caps))
        found = starts(Cluster([Nodes("n1", 8, gpus=8)]), policy, **columns)
        assert starts(Machine(8), policy, **columns) == found
        return found

    assert capped(Cap(jobs=1, per="user"), user=["a", "a", "b"]) == [0, 10, 0]
    assert capped(Cap(cores=2, account=["x", "y"]), account=["x", "y", "x", "z"]) == [0, 0, 10, 0]
    assert capped(Cap(gpus=2, qos="normal"), gpus=[2, 1, 0, 1], qos=[None, None, None, "high"]) == [0, 10, 0, 0]
    assert capped(Cap(cores=2), cores=[3, 3]) == [0, 10]


def test_what_the_cluster_would_refuse_is_counted_and_what_it_overlooks_is_noted():
    cluster = Cluster([Nodes("n1", 4, 100, gpus=1)], [Partition("p", max_seconds=60, accounts=["ours"])])
    rows = [{}, {"memory_mb": 200}, {"gpus": 2}, {"requested_time": 61}, {"account": "theirs"}, {"runtime": 70}]
    rows += [{"queue": "gone"}, {"constraints": "arm"}, {"gpus": 1, "gpu_type": "h100"}]
    usual = {"submit": 0, "runtime": 5, "requested_time": 60, "cores": 1, "queue": "p", "account": "ours"}
    replay = simulate(job_table(pd.DataFrame(usual | row for row in rows)), machine=cluster)
    assert replay.job_id.tolist() == ["1", "6", "7", "8", "9"]
    assert list(replay.attrs["skipped"].values()) == [2, 1, 1]
    assert sum(note.startswith("1 job ") for note in replay.attrs["notes"]) == 3


def test_the_log_of_placements_grows():
    jobs = job_table({"submit": np.arange(3000), "runtime": 2, "cores": [3, 4] * 1500})
    cluster = Cluster([Nodes("n[1,3,5,7]", 1), Nodes("n[2,4]", 2)])
    assert (Simulation(jobs, "easy", cluster).run().placements().groupby("job_id").cores.sum() > 2).sum() == 3000


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Nodes("n[3-1]", 4), "must rise"),
        (lambda: Nodes("n[1-4", 4), "expected names of nodes"),
        (lambda: Nodes("n[1-999]x[1-999]", 4), "more than 200,000"),
        (lambda: Cluster([Nodes(f"r{rack}n[1-150000]", 4) for rack in range(500)]), "at most 200,000 nodes"),
        (lambda: Cluster([Nodes("n[1-2]", 4), Nodes("n2", 4)]), "n2 is defined twice"),
        (lambda: Cluster(NODES, [Partition("p", "a[1-4]")]), "a4, which isn't defined"),
        (lambda: Partition("p", preempt="suspend"), "unknown way to pre-empt"),
        (lambda: Cap(per="user"), "needs jobs, cores, gpus"),
        (lambda: starts(CLUSTER, Conservative(), cores=[1]), "needs a pool, not nodes"),
        (lambda: Simulation(job_table(random_jobs(0), cores=40)).placements(), "need a Cluster"),
        (
            lambda: starts(
                Cluster(NODES, preemptible_qos=[PreemptibleQos(*pair) for pair in ("ab", "ba")]), qos=["a", "b"]
            ),
            "in a circle",
        ),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("nodes", "cores", "needs"),
    [
        ([Nodes("n[1-2]", 8, 16_000)], 9, {"memory_mb": 32_000}),
        ([Nodes("n1", 8, 16_000), Nodes("n2", 8, 64_000)], 16, {"memory_mb": 80_000}),
        ([Nodes("n1", 8, gpus=4), Nodes("n2", 16, gpus=4)], 24, {"gpus": 8}),
        ([Nodes("n1", 8, gpus=2), Nodes("n2", 8, gpus=4)], 4, {"gpus": 6}),
    ],
)
def test_a_job_that_fits_only_unevenly_takes_whole_nodes(nodes, cores, needs):
    [(name, amount)] = needs.items()
    columns = {"cores": [cores, 1, cores], "nodes": [2, 1, 2], name: [amount, 0, amount + 1]}
    schedule = simulate(job_table({"submit": 0, "runtime": 10, **columns}), "easy", machine=Cluster(nodes))
    assert (schedule.start.tolist(), schedule.node_list[0]) == ([0, 10], "n[1-2]")
    assert schedule.attrs["skipped"] == {"too large for the nodes of its partition": 1}
    assert any("1 job could only be spread unevenly" in note for note in schedule.attrs["notes"])


def test_only_a_job_that_can_be_preempted_loses_its_recorded_lost_runs():
    cluster = Cluster([Nodes("n1", 8)], [Partition("low", preempt="requeue"), Partition("high", tier=2)])
    columns = {"job_id": [1, 1, 2, 2], "queue": ["high", "high", "low", "low"], "status": ["requeued", "completed"] * 2}
    jobs = job_table({"submit": [0, 50, 0, 60], "runtime": [50, 10, 60, 20], "cores": 1, **columns})
    assert simulate(jobs, "easy", machine=cluster).runtime.tolist() == [50, 10, 20]


def test_node_lists_are_written_as_slurm_writes_them():
    cluster = Cluster([Nodes("a[8-11],a13,b[098-101],login,m1", 1)])
    jobs = job_table({"submit": 0, "runtime": [9, 5, 9, 5, 9, 9], "cores": [1, 1, 7, 2, 1, 2]})
    lists = simulate(jobs, "fcfs", machine=cluster).node_list.tolist()
    assert lists == ["a8", "a9", "a[10-11,13],b[098-101]", "login,m1", "a9", "login,m1"]


@pytest.mark.parametrize("rule", [Easy(), SlurmLoops(10)], ids=["easy", "slurm"])
@pytest.mark.parametrize("unused", [60, 125, 251])
def test_nodes_that_no_job_can_use_change_nothing(rule, unused):
    """They move the others across the ends of the words in which sets of nodes are kept."""
    jobs, machine = troubled(unused)
    padded = replace(machine.cluster, nodes=[Nodes(f"A[1-{unused}]", 1), *NODES[:2], Nodes("c1", 1), NODES[2]])
    plain = replace(padded, nodes=padded.nodes[1:])
    ours, expected = (simulate(jobs, rule, machine=cluster)[["start", "node_list"]] for cluster in (padded, plain))
    assert ours.to_numpy().tolist() == expected.to_numpy().tolist()


def test_slurm_sleeps_through_an_outage_of_centuries():
    end = 8000 * 365 * 86400
    cluster = Cluster([Nodes("a1", 4), Nodes("b1", 4, features=["big"])], down=[Down("b1", 0, end)])
    jobs = job_table({"submit": [0, 5], "runtime": 60, "cores": 1, "constraints": ["big", None]})
    assert simulate(jobs, "slurm", machine=cluster).start.tolist() == [end, 30]
