"""The model against the committed recording of a real Slurm."""

from dataclasses import replace

import pandas as pd
import pytest

from casestudies import InputError, simulate
from casestudies.base.clock import DAY
from casestudies.cluster.hostlist import expand_hosts
from casestudies.simulators import Cluster, Nodes
from casestudies.sites import SlurmRecording

RUNS = ["unwrapped", "wrapped", "unwrapped again", "wrapped again"]


@pytest.fixture(scope="module", params=RUNS)
def recording(request):
    return SlurmRecording(request.param)


def test_fair_shares_are_those_of_sshare(recording):
    shares = recording.shares()
    assert len(shares) > 250
    assert shares.model_fair_share.tolist() == pytest.approx(shares.fair_share.tolist(), abs=1e-6)
    errors = (shares.model_level_fs / shares.level_fs - 1).abs().dropna()
    assert errors.median() < 1e-4
    assert errors.max() < 0.075  # A job that ends in the second of a recalculation may be decayed one period more.


def test_slurm_visits_tied_accounts_in_turn(recording):
    """Pooling their users, as Slurm's manual describes, would rank these four 4, 1, 3 and 2."""
    last = recording.shares().drop_duplicates("user", keep="last").set_index("user")
    tied = last.loc[["a1", "a2", "b1", "b2"]]
    assert tied.usage.rank().tolist() == [1, 4, 2, 3]
    assert (tied.fair_share * len(last)).round().tolist() == [4, 3, 3, 1]


def test_priorities_are_those_of_sprio(recording):
    priorities = recording.priorities()
    assert len(priorities) > 300
    assert priorities.model_priority.tolist() == pytest.approx(priorities.priority.tolist(), abs=1)


def test_the_main_loop_differs_only_while_slurm_recomputes_priorities(recording):
    passes = recording.passes().query("loop == 'main'")
    assert passes.started.sum() == (recording.jobs.loop == "main").sum()
    assert (passes.time[passes.started != passes.model_started] % 60 < 1).all()


def cycles_that_agree(passes):
    return (passes.started == passes.model_started).groupby(passes.time).all().sum()


def started_on_nodes(recording, cycles):
    """The model makes each cycle again, a day apart. Constraints put the running jobs on their real nodes first."""
    jobs, states = recording.jobs.set_index("job_id"), []
    for day, (time, waiting) in enumerate(cycles.groupby("time"), 1):
        moment, running = day * DAY + int(time), jobs[(jobs.start < time) & (time < jobs.end)]
        left = running.start.astype(int) + running.requested_time - int(time)
        nodes = ["|".join(expand_hosts(names)) for names in running.node_list]
        states += [
            running.assign(submit=moment - 1, runtime=2, requested_time=left + 1, constraints=nodes),
            jobs.loc[waiting.job_id].assign(submit=moment, runtime=1),
        ]
    replayed = pd.concat(states, ignore_index=True)[["submit", "runtime", "requested_time", "cores", "constraints"]]
    cluster = Cluster([Nodes(f"n{number}", 1, features=[f"n{number}"]) for number in range(1, recording.cores + 1)])
    only_backfilling = replace(recording.policy.backfilling, bf_interval=1, default_queue_depth=0, sched_interval=10**9)
    started = simulate(replayed, only_backfilling, machine=cluster).wait.to_numpy(int) == 0
    assert started[replayed.constraints.notna()].all()
    return started[replayed.constraints.isna()]


def test_how_many_backfilling_cycles_agree_on_a_pool_and_on_nodes():
    """These are the figures of docs/slurm.md."""
    count = on_a_pool = on_nodes = 0
    for recording in map(SlurmRecording, RUNS):
        cycles = recording.passes().query("loop == 'backfill'")
        count += cycles.time.nunique()
        on_a_pool += cycles_that_agree(cycles)
        on_nodes += cycles_that_agree(cycles.assign(model_started=started_on_nodes(recording, cycles)))
    assert (count, on_a_pool, on_nodes) == (429, 302, 267)


def test_a_free_replay_has_nearly_the_real_order_and_mean_wait():
    schedules = [SlurmRecording(run).schedules() for run in RUNS]
    assert min(jobs.start.corr(jobs.model_start, "spearman") for jobs in schedules) > 0.97
    together = pd.concat(schedules)
    assert together.model_wait.mean() == pytest.approx(together.wait.mean(), rel=0.05)


def test_an_unknown_run():
    with pytest.raises(InputError, match="Did you mean 'wrapped'"):
        SlurmRecording("wraped")
