"""Where tasks run: in this process, in local ones, or on Dask. Each way yields their results in order."""

import atexit
import re
import shlex
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed

from casestudies.base.files import writing_to
from casestudies.errors import InputError, require_whole
from casestudies.sweeps.packing import PackedTask, Packer, unpack

Task = Callable[[], Any]
Workers = int | str | None

_CONNECT_SECONDS = 10
_IDLE_SECONDS = 20  # A local worker then ends, and gives back its memory.
_SLURM = r"slurm:(?P<queue>[\w.,-]+)(?::(?P<jobs>[1-9]\d{0,4}))?"
_SLURM_JOBS = 8
_SLURM_DEFAULTS = {"cores": 1, "memory": "4GB"}  # Where Dask's own settings for jobqueue.slurm give none.
_MOST_TABLES_KEPT = 32
_sent: dict[tuple[str, str], Any] = {}


def checked_workers(workers: Workers) -> int | str:
    if not isinstance(workers, str):
        return cpu_count() if workers is None else require_whole("workers", workers)
    if not re.fullmatch(rf"{_SLURM}|(?:tcp|tls)://\S+:\d{{1,5}}", workers):
        raise InputError(
            f"workers must be a number of processes, a Dask scheduler such as tcp://HOST:8786, or slurm:QUEUE[:JOBS], "
            f"not {workers!r}"
        )
    return workers


def results_of(tasks: Sequence[Task], workers: int | str) -> Iterator[Any]:
    if workers == 1 or (len(tasks) == 1 and isinstance(workers, int)):
        return (task() for task in tasks)
    packer = Packer()
    packed_tasks = [packer.pack(task) for task in tasks]
    return (
        _locally(packed_tasks, packer.large, workers)
        if isinstance(workers, int)
        else _on_dask(packed_tasks, packer.large, workers)
    )


def _call(packed: PackedTask, large: dict[str, Any], read: Callable[[Any], bytes]) -> Any:
    return unpack(packed, large, read)()


def _locally(packed_tasks: list[PackedTask], large: dict[str, bytes], processes: int) -> Iterator[Any]:
    # joblib replaces a worker that has grown, which loses nothing, and warns of a leak.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)
    with tempfile.TemporaryDirectory(prefix="casestudies-") as folder:
        paths = {key: Path(folder, key) for key in large}
        for key, pickled in large.items():
            with writing_to(paths[key]):
                paths[key].write_bytes(pickled)
        calls = (delayed(_call)(packed, paths, Path.read_bytes) for packed in packed_tasks)
        yield from Parallel(processes, return_as="generator", max_nbytes=None, idle_worker_timeout=_IDLE_SECONDS)(calls)


def _on_dask(packed_tasks: list[PackedTask], large: dict[str, bytes], where: str) -> Iterator[Any]:
    if _client(where).status != "running":
        _client.cache_clear()
        _sent.clear()
    client = _client(where)
    warnings.filterwarnings("ignore", "Sending large graph", UserWarning)
    for key, pickled in large.items():
        # A task, since scattered data would be lost for good with the worker that held it.
        known = _sent.pop((where, key), None)
        _sent[where, key] = known or client.submit(bytes, pickled, key=f"table-{key}")
    futures = [
        client.submit(_call_on_dask, _Opaque(packed), {key: _sent[where, key] for key in packed.needs}, pure=False)
        for packed in packed_tasks
    ]
    for oldest in list(_sent)[:-_MOST_TABLES_KEPT]:
        del _sent[oldest]
    try:
        yield from (future.result() for future in futures)
    finally:
        client.cancel(futures)


class _Opaque:
    """Dask would search a tuple for tasks."""

    def __init__(self, packed: PackedTask) -> None:
        self.packed = packed


def _call_on_dask(wrapped: _Opaque, large: dict[str, bytes]) -> Any:
    return _call(wrapped.packed, large, bytes)


@cache
def _client(where: str) -> Any:
    """One for each place, kept until the process ends, so that Slurm's workers queue once for all of a notebook."""
    try:
        import distributed
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise InputError(f"workers={where!r} needs Dask: in the checkout, run pip install '.[dask]'") from error
    target = where
    if slurm := re.fullmatch(_SLURM, where):
        target = _slurm_cluster(SLURMCluster, slurm["queue"], int(slurm["jobs"] or _SLURM_JOBS))
    try:
        client = distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise InputError(f"no Dask scheduler answers at {where}") from error
    atexit.register(client.close)
    return client


def _slurm_cluster(make: Any, queue: str, jobs: int) -> Any:
    import subprocess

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
