"""A sweep's tasks on a Dask scheduler: the user's own, or one whose workers are Slurm jobs."""

import atexit
import pickle
import re
import shlex
import subprocess
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from joblib import wrap_non_picklable_objects

from casestudies.errors import InputError

ADDRESS = r"(?:tcp|tls)://\S+:\d{1,5}"
SLURM = r"slurm:(?P<queue>[\w.,-]+)(?::(?P<jobs>[1-9]\d{0,4}))?"
_CONNECT_SECONDS = 10
_SLURM_JOBS = 8
_SLURM_DEFAULTS = {"cores": 1, "memory": "4GB"}  # Where Dask's own settings for jobqueue.slurm give none.


def results_on_dask(tasks: Sequence[Callable[[], Any]], where: str) -> Iterator[Any]:
    """The tasks travel together, so that a worker gets the logs that they share only once."""
    if _client(where).status != "running":
        _client.cache_clear()
    client = _client(where)
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
    # A task itself, since scattered data would be lost for good with the worker that held it.
    packed = client.submit(bytes, pickle.dumps(wrap_non_picklable_objects(tasks, keep_wrapper=False)), pure=False)
    futures = [client.submit(_run_task, packed, number, pure=False) for number in range(len(tasks))]
    try:
        yield from (future.result() for future in futures)
    finally:
        client.cancel(futures)


def _run_task(packed: bytes, number: int) -> Any:
    return pickle.loads(packed)[number]()  # Unpacked anew, so that a worker's threads share nothing.


@cache
def _client(where: str) -> Any:
    """One for each place, kept until the process ends, so that Slurm's workers queue once for all of a notebook."""
    try:
        import distributed
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise InputError(f"workers={where!r} needs Dask: in the checkout, run pip install '.[dask]'") from error
    target = where
    if slurm := re.fullmatch(SLURM, where):
        target = _slurm_cluster(SLURMCluster, slurm["queue"], int(slurm["jobs"] or _SLURM_JOBS))
    try:
        client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise InputError(f"no Dask scheduler answers at {where}") from error
    atexit.register(client.close)
    return client


def _slurm_cluster(make: Any, queue: str, jobs: int) -> Any:
    import dask

    # dask-jobqueue would only log a refusal, and the sweep would wait for ever.
    defaults = {name: dask.config.get(f"jobqueue.slurm.{name}") or value for name, value in _SLURM_DEFAULTS.items()}
    # Even without a dashboard, the scheduler serves status pages that ask for no certificate.
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    try:
        cluster = make(queue=queue, scheduler_options=scheduler, **defaults, **_security())
    except ImportError as error:
        raise InputError(f"workers='slurm:{queue}' needs cryptography: run pip install '.[dask]' again") from error
    except OSError as error:
        raise InputError(f"Dask's scheduler can't start or save its keys: {error.__cause__ or error}") from error
    atexit.register(cluster.close)
    try:
        trial = subprocess.run(["sbatch", "--test-only"], input=cluster.job_script(), capture_output=True, text=True)
    except FileNotFoundError as error:
        raise InputError(f"workers='slurm:{queue}' needs sbatch, so run it on a login node") from error
    if trial.returncode:
        raise InputError(f"Slurm refuses the workers' jobs for the queue {queue}: {' '.join(trial.stderr.split())}")
    cluster.adapt(minimum_jobs=0, maximum_jobs=jobs, wait_count=60, target_duration="1s")
    return cluster


def _security() -> dict[str, Any]:
    """A scheduler runs whatever code reaches it, so it admits only the holders of a certificate."""
    import dask
    from distributed.security import Security

    if dask.config.get("distributed.comm.require-encryption") is False:
        return {}
    if dask.config.get("distributed.comm.tls.ca-file"):
        return {"security": Security(require_encryption=True)}
    # The job's script doesn't quote the keys' paths. It starts in this folder, so "." serves for one with spaces.
    here = str(Path.cwd())
    folder = dask.config.get("jobqueue.slurm.shared-temp-directory") or (here if shlex.quote(here) == here else ".")
    return {"security": True, "shared_temp_directory": folder}
