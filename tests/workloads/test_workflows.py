"""Workflows, their wrappers, the advice, and the wrapping study's generated queues."""

import numpy as np
import pytest
from helpers import HOUR, jobs_of, write_busy_log

from casestudies import InputError, read_log, simulate
from casestudies.advice import wrapping_advice
from casestudies.simulators import Multifactor, Policy, SlurmLoops
from casestudies.simulators.trials import Trials, submission_moments
from casestudies.sites import wrapping_site
from casestudies.workloads.workflows import WRAPPERS, Task, Workflow

UNEQUAL = Workflow(
    [Task("a2", 4, 10, 20, "a1"), Task("a1", 2, 30, 40), Task("b1", 1, 10, 15), Task("b2", 1, 50, 60, "b1")]
)


@pytest.mark.parametrize(
    ("kind", "jobs", "idle"),
    [
        ("vertical", [(4, 40, 60), (1, 60, 75)], 60),
        ("horizontal", [(3, 30, 40), (5, 50, 60)], 20 + 160),
        ("vertical-horizontal", [(5, 60, 75)], 300 - 160),
        ("horizontal-vertical", [(5, 80, 100)], 400 - 160),
    ],
)
def test_a_wrappers_request_and_idle_cores_follow_from_its_tasks(kind, jobs, idle):
    wrapped = UNEQUAL.wrap(kind)
    assert [(task.cores, task.runtime, task.requested_time) for task in wrapped.tasks] == jobs
    assert (wrapped.idle_core_seconds, UNEQUAL.idle_core_seconds, UNEQUAL.critical_path_seconds) == (idle, 0, 60)


@pytest.mark.parametrize("kind", WRAPPERS)
def test_wrapping_any_graph_keeps_every_task_and_its_order(kind):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        tasks = [
            Task(
                f"t{n}",
                int(rng.integers(1, 4)),
                int(rng.integers(1, 9)),
                9,
                [f"t{m}" for m in range(n) if rng.random() < 0.2],
            )
            for n in range(9)
        ]
        wrapped = Workflow(tasks).wrap(kind)
        schedule = simulate(wrapped.jobs(), "fcfs", cores=99).set_index("job_id")
        assert schedule.end.max() == wrapped.critical_path_seconds >= Workflow(tasks).critical_path_seconds
        starts = {part.name: schedule.start[job.name] + at for job in wrapped.tasks for part, at, _ in job.layout}
        ends = {task.name: starts[task.name] + task.runtime for task in tasks}
        assert all(starts[task.name] >= ends[name] for task in tasks for name in task.after)
        for job in wrapped.tasks:
            busy = np.zeros((job.runtime, job.cores), int)
            for part, at, core in job.layout:
                busy[at : at + part.runtime, core : core + part.cores] += 1
            assert (busy.max(), (busy == 0).sum()) == (1, job.idle_core_seconds)


def test_advice_where_the_answer_is_known():
    """One core of two is always taken. The other serves a queue of long jobs, which a chain must rejoin each time."""
    policy = Policy(SlurmLoops(), Multifactor(PriorityWeightFairshare=1000))
    rows = [(0, 100 * HOUR, 1), *((hour * HOUR, HOUR - 300, 1) for hour in range(40))]
    log = jobs_of(*rows, user="other", cores=2)
    chain = wrapping_advice(log, Workflow.grid(1, 4, 1, 600, 600), "worst", policy, moments=20)
    assert (chain.wrapper.item(), chain.jobs.item(), chain.fair_share.item()) == ("vertical", 1, 0.5)
    assert chain.advice.item() == "wrap"
    assert (
        wrapping_advice(log, Workflow.grid(2, 1, 1, 60, 60), "best", policy, moments=20).advice.item() == "don't wrap"
    )
    both = wrapping_advice(log, Workflow.grid(3, 2, 1, 60, 60), 0.5, policy, moments=2)
    assert both.advice.eq("wider than the machine").tolist() == [False, True, True, True]


def test_queue_time_counts_what_a_wrapper_adds_to_the_critical_path():
    trials = Trials(jobs_of((0, 160, 9), cores=9), "slurm")
    workflows = {
        "plain": UNEQUAL,
        "levels": UNEQUAL.wrap("horizontal"),
        "twice": UNEQUAL.wrap("horizontal").wrap("vertical"),
    }
    minutes = trials.queue_times(workflows, ["best"], [500, 100])
    assert (60 * minutes[list(workflows)]).round().to_numpy().tolist() == [[60, 80, 80], [0, 20, 20]]


def test_advice_on_a_log_that_would_take_too_long():
    rows = [(60 * n, 50, 1) for n in range(3000)]
    log, chain = jobs_of(*rows, cores=2, on_demand=False), Workflow.grid(1, 2, 1, 60, 60)
    whole, short, none = (wrapping_advice(log, chain, moments=10, budget_seconds=s) for s in (1, 0.004, 1e-5))
    assert [table.moments.item() for table in (whole, short, none)] == [10, 2, 0]
    assert ["the last 94 jobs" in table.attrs["notes"][-1] for table in (whole, short)] == [False, True]
    assert (whole.advice.item(), none.advice.item()) == ("no clear difference", "too congested to tell")


@pytest.mark.parametrize("setting", ["PriorityType=priority/basic", "PriorityType=priority/multifactor"])
def test_advice_follows_the_sites_slurm_conf(setting, tmp_path):
    (tmp_path / "slurm.conf").write_text(f"{setting}\nPriorityWeightAge=5\nPreemptMode=REQUEUE")
    (tmp_path / "site.toml").write_text('slurm_conf = "slurm.conf"')
    log = read_log(write_busy_log(tmp_path / "busy.swf", days=5, count=400), site=tmp_path / "site.toml")
    worst, best = (wrapping_advice(log, Workflow.grid(1, 3, 8, 600, 900), share, moments=10) for share in (0, 1))
    assert worst.attrs["notes"] == ["Not modelled from slurm.conf: PreemptMode=REQUEUE"]
    assert worst.unwrapped_minutes.item() == best.unwrapped_minutes.item() > 0  # This site gives fair share no weight.


def test_moments_spread_over_the_middle_of_a_log():
    moments = submission_moments(jobs_of((1000, 1, 1), (3000, 1, 1)), 15, np.random.default_rng(0))
    assert ((moments - 1400) // 100).tolist() == list(range(15))


def test_the_generated_queues_offer_what_their_file_says():
    curie, lumi, rng = wrapping_site(days=30), wrapping_site("lumi"), np.random.default_rng(0)
    jobs, (backlog, tree) = curie.workload(rng), lumi.backlog(rng)
    assert (jobs.cores * jobs.runtime).sum() / (93312 * 30 * 24 * HOUR) == pytest.approx(0.72, rel=0.02)
    # Batches come whole, and one of the largest is a day of the machine, so only the mean is near.
    backlogs = [lumi.backlog(rng)[0] for _ in range(15)]
    assert np.mean([b.cores @ b.runtime for b in backlogs]) / (lumi.cores * HOUR) == pytest.approx(24, rel=0.15)
    assert set(zip(backlog.user, backlog.group, strict=True)) <= {(entry.name, entry.parent) for entry in tree}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: Workflow([]), "one or more"),
        (lambda: Workflow([Task("a", 1, 1, 1)] * 2), "two tasks are named 'a'"),
        (lambda: Workflow([Task("a", 1, 1, 1, "b")]), "'b', which is not in the workflow"),
        (lambda: Workflow([Task("a", 1, 1, 1, "b"), Task("b", 1, 1, 1, "a")]), "circle"),
        (lambda: Task("a:b", 1, 1, 1), "colons"),
        (lambda: Task("a", 1, 9, 5), "asks for 5"),
        (lambda: UNEQUAL.wrap("verticle"), "Did you mean 'vertical'"),
        (
            lambda: wrapping_advice(jobs_of((0, 1, 1), cores=1), Workflow.grid(1, 1, 1, 1, 1), 0.5, "slurm"),
            "no wrapper",
        ),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake()


def test_advice_uses_the_described_nodes_and_their_busiest_partition(tmp_path):
    """A stream of one-core jobs keeps both whole nodes of `long` taken. A pool would have 22 of its 24 cores free."""
    (tmp_path / "slurm.conf").write_text(
        "SelectType=select/linear\nPriorityType=priority/multifactor\nPriorityWeightFairshare=1000\n"
        "NodeName=n[1-3] CPUs=8\nPartitionName=test Nodes=n1 Default=YES\n"
        "PartitionName=long Nodes=n[2-3] MaxTime=120 AllowAccounts=other\n"
    )
    (tmp_path / "site.toml").write_text('slurm_conf = "slurm.conf"')
    rows = [f"{number // 2 * HOUR},3300,3600,1,other,other,long" for number in range(80)]
    (tmp_path / "jobs.csv").write_text("\n".join(["submit,runtime,requested_time,cores,user,account,partition", *rows]))
    log = read_log(tmp_path / "jobs.csv", site=tmp_path / "site.toml")

    def advice(jobs, *shape):
        return wrapping_advice(jobs, Workflow.grid(*shape, 600, 600), "worst", moments=20)

    on_nodes = advice(log, 1, 4, 2)
    assert on_nodes.advice.item() == "wrap"
    assert "The workflow goes where most work does: the partition long." in on_nodes.attrs["notes"]
    assert advice(read_log(tmp_path / "jobs.csv", cores=24), 1, 4, 2).unwrapped_minutes.item() == 0
    assert advice(log, 1, 13, 2).advice.item() == "over the time limit"
    assert advice(log, 3, 1, 8).advice.item() == "wider than the machine"
    assert advice(log, 2, 1, 8).moments.item() == 20  # Two whole nodes.


@pytest.mark.parametrize(
    ("setting", "qos", "side_by_side", "chain"),
    [
        ("", "", "no clear difference", "no clear difference"),
        ('[[caps]]\njobs = 2\nper = "user"', "", "wrap", "no clear difference"),
        ("max_job_cores = 32\nmax_time = 60", "", "over a limit on size", "over the time limit"),
        ("", "|2|", "wrap", "no clear difference"),
        ("", "01:00:00||cpu=32", "over a limit on size", "over the time limit"),
        ("", "||node=2", "over a limit on size", "no clear difference"),
    ],
)
def test_advice_obeys_the_sites_limits(setting, qos, side_by_side, chain, tmp_path):
    (tmp_path / "slurm.conf").write_text(
        "SelectType=select/linear\nAccountingStorageEnforce=limits,qos\n"
        "NodeName=n[1-10] CPUs=8\nPartitionName=all Nodes=ALL"
    )
    (tmp_path / "qos.txt").write_text(
        f"Name|Priority|MaxWall|MaxJobsPU|MaxTRESPU\nnormal|0|||\nusual|0|{qos or '||'}\n"
    )
    (tmp_path / "site.toml").write_text(f'slurm_conf = "slurm.conf"\nsacctmgr = ["qos.txt"]\n{setting}')
    rows = [f"{number * HOUR},600,900,8,other,usual" for number in range(40)]
    (tmp_path / "jobs.csv").write_text("\n".join(["submit,runtime,requested_time,cores,user,qos", *rows]))
    log = read_log(tmp_path / "jobs.csv", site=tmp_path / "site.toml")
    wide, long = (wrapping_advice(log, Workflow.grid(*shape, 8, 1200, 1500), moments=4) for shape in [(6, 1), (1, 6)])
    assert (wide.advice.item(), long.advice.item()) == (side_by_side, chain)
    if qos == "||node=2":  # Two at a time, so the last pair waits for two others.
        assert long.unwrapped_minutes.item() == 0
        assert wrapping_advice(log, Workflow.grid(6, 2, 8, 1200, 1500), moments=4).unwrapped_minutes.max() == 80
