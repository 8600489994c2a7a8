"""The same sweep in this process, in local ones, on a Dask cluster and through Slurm."""

import os
import stat
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, run

from casestudies import InputError, simulate, sweep
from casestudies.base import dask_workers
from casestudies.workloads import poisson_jobs

LOG = poisson_jobs(20_000, 8, 0.8, 600, np.random.default_rng(0))


def replays(workers, **options):
    def experiment(policy, rng):
        return {"wait": simulate(log.sample(5000, random_state=rng), policy, cores=2).wait.mean()}

    log = LOG
    return sweep(experiment, {"policy": ["fcfs", "easy"]}, replications=3, seed=7, workers=workers, **options)


def test_local_workers_share_a_large_array_and_may_write_to_it():
    def experiment(rng):
        values[0] = 1
        return {"is_mapped": isinstance(values, np.memmap), "total": values.sum()}

    values = np.zeros(10**6)
    found = sweep(experiment, replications=2, workers=2)
    assert (found.is_mapped.all(), found.total.tolist(), values[0]) == (True, [1, 1], 0)
    values[1] = 2
    assert sweep(experiment, replications=2, workers=2).total.tolist() == [3, 3]


@pytest.mark.parametrize("workers", ["4 cores", "slurm:", "slurm:a b", "slurm:q:0", "slurm:q\n#SBATCH", "host:8786", 0])
def test_bad_workers(workers):
    with pytest.raises(InputError, match="workers must be"):
        sweep(lambda rng: {}, workers=workers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler and three workers, each a process of its own, with no nanny to restart them."""
    import distributed

    folder = tmp_path_factory.mktemp("dask")
    with ExitStack() as stack:

        def launch(*arguments):
            common = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", folder / "scheduler.json"]
            common += ["--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen([sys.executable, "-m", "dask", *arguments, *common], cwd=folder)
            stack.callback(process.wait)
            stack.callback(process.kill)

        launch("scheduler", "--port", "0")
        for _ in range(3):
            launch("worker", "--no-nanny", "--nthreads", "1")
        client = stack.enter_context(distributed.Client(scheduler_file=str(folder / "scheduler.json"), timeout=120))
        client.wait_for_workers(3, timeout=120)
        yield client


@pytest.mark.slow
def test_dask_gives_the_same_results_and_gets_the_log_once(cluster):
    expected = replays(1)
    pd.testing.assert_frame_equal(replays(2), expected)
    pd.testing.assert_frame_equal(replays(cluster.scheduler.address), expected)
    fetched = cluster.run(lambda dask_worker: [key for log in dask_worker.transfer_incoming_log for key in log["keys"]])
    tables = [[key for key in keys if key.startswith("bytes-")] for keys in fetched.values()]
    assert max(map(len, tables)) == 1


@pytest.mark.slow
def test_a_mistake_on_a_worker_arrives_as_itself(cluster):
    with pytest.raises(InputError, match="unknown policy"):
        sweep(lambda rng: simulate(LOG, "eazy"), workers=cluster.scheduler.address)


@pytest.mark.slow
def test_a_notebook_runs_on_dask(cluster, tmp_path):
    tables = []
    for workers in (1, cluster.scheduler.address):
        result = run("reproduce", "trestles", "--quick", "--papers-only", "--workers", workers, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        tables.append((tmp_path / "build" / "trestles" / "sensitivity.csv").read_text())
    assert tables[0] == tables[1]


@pytest.mark.slow
def test_a_worker_killed_mid_sweep_loses_nothing(cluster, tmp_path):
    def experiment(number, is_fatal, rng):
        if is_fatal and number == 4 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), 9)
        time.sleep(0.05 * is_fatal)
        return {"work": int(log.runtime.sample(100, random_state=rng).sum())}

    log, marker = LOG, tmp_path / "killed"
    expected, found = (
        sweep(experiment, {"number": range(12), "is_fatal": {"": where != 1}}, replications=2, workers=where)
        for where in (1, cluster.scheduler.address)
    )
    pd.testing.assert_frame_equal(found, expected)
    assert len(cluster.nthreads()) == 2


def assert_only_certificate_holders_get_in():
    import distributed

    cluster = dask_workers._client("slurm:batch:2").cluster
    protocol, _, place = cluster.scheduler_address.partition("://")
    assert protocol == "tls"
    for address, security in [(f"tcp://{place}", None), (f"tls://{place}", distributed.Security.temporary())]:
        with pytest.raises((OSError, distributed.comm.core.FatalCommClosedError)):
            distributed.Client(address, security=security, timeout=2)
    assert {port.getsockname()[0] for port in cluster.scheduler.http_server._sockets.values()} == {"127.0.0.1"}
    assert {stat.S_IMODE(key.stat().st_mode) for key in Path().glob(".dask-jobqueue*")} == {0o600}


def through_slurm():
    pd.testing.assert_frame_equal(replays("slurm:batch:2"), replays(1))
    ran_in = sweep(lambda rng: {"job": os.environ.get("SLURM_JOB_ID")}, workers="slurm:batch:2")
    assert ran_in.job.notna().all()
    assert_only_certificate_holders_get_in()
    with pytest.raises(InputError, match="Slurm refuses"):
        replays("slurm:absent")


@pytest.mark.slow
def test_slurm_gives_the_same_results_and_keeps_no_job(tmp_path):
    script = f"{sys.executable} -c 'import test_sweeps as t; t.through_slurm()' && sleep 5 && squeue -h -t PD,R"
    harness = [sys.executable, ROOT / "tools" / "private_slurm.py", "--nodes", "2", "--", "sh", "-c", script]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests", ROOT]))}
    (folder := tmp_path / "my course").mkdir()
    result = subprocess.run(harness, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    if result.returncode == 69:
        pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr
    assert result.stdout == ""
    assert not list(folder.glob(".dask-jobqueue*"))
