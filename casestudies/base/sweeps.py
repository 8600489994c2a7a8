"""The one function through which every sweep and replication runs."""

import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

from casestudies.base.dask_workers import ADDRESS, SLURM, results_on_dask
from casestudies.base.notes import passing_bar
from casestudies.errors import InputError, require_whole

Workers = int | str | None

_IDLE_SECONDS = 20  # A local worker then ends, and gives back its memory.


def sweep(
    experiment: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]] | None = None,
    *,
    replications: int = 1,
    seed: int = 0,
    workers: Workers = None,
) -> pd.DataFrame:
    """Call `experiment(rng=..., **point)` at every point of the grid, on all local cores, and stack the results.

    An axis of the grid is a list of values, or a dict from the label to show to the value to pass. The experiment
    returns a dict or a table, or yields dicts. Each task gets a generator of its own that depends only on `seed` and
    the replication, so grid points are paired and the workers change nothing. `workers` is a number of local
    processes, the address of a Dask scheduler, or "slurm:QUEUE", with ":JOBS" for at most so many jobs there.
    """
    require_whole("replications", replications)
    require_whole("seed", seed, minimum=0)
    workers = checked_workers(workers)
    axes = {name: _labelled(name, values) for name, values in (grid or {}).items()}
    labels, tasks = [], []
    for replication, *point in product(range(replications), *axes.values()):
        label = {name: label for name, (label, _) in zip(axes, point, strict=True)}
        arguments = {name: value for name, (_, value) in zip(axes, point, strict=True)}
        labels.append({**label, "replication": replication})
        tasks.append(partial(_run, experiment, arguments, [seed, replication]))
    progress = tqdm(_results(tasks, workers), total=len(tasks), unit="task", **passing_bar())
    return pd.concat([_rows(result, label) for result, label in zip(progress, labels, strict=True)], ignore_index=True)


def checked_workers(workers: Workers) -> int | str:
    if not isinstance(workers, str):
        return cpu_count() if workers is None else require_whole("workers", workers)
    if not re.fullmatch(f"{SLURM}|{ADDRESS}", workers):
        raise InputError(
            f"workers must be a number of processes, a Dask scheduler such as tcp://HOST:8786, or slurm:QUEUE[:JOBS], "
            f"not {workers!r}"
        )
    return workers


def _results(tasks: list[Any], workers: int | str) -> Iterator[pd.DataFrame]:
    """In the tasks' order."""
    if isinstance(workers, str):
        return results_on_dask(tasks, workers)
    if workers == 1 or len(tasks) == 1:
        return (task() for task in tasks)
    # joblib replaces a worker that has grown, which loses nothing, and warns of a leak.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given", UserWarning)
    # It saves each large array once, for all workers to map. A task may write to its own view.
    sharing = {"mmap_mode": "c", "temp_folder": tempfile.gettempdir()}
    parallel = Parallel(workers, return_as="generator", idle_worker_timeout=_IDLE_SECONDS, **sharing)
    return parallel(delayed(task)() for task in tasks)


def _labelled(name: str, values: Iterable[Any]) -> list[tuple[Any, Any]]:
    pairs = list(values.items()) if isinstance(values, Mapping) else [(value, value) for value in values]
    if not pairs or isinstance(values, str):
        raise InputError(f"the sweep needs a list of one or more values for {name!r}")
    return pairs


def _run(experiment: Callable[..., Any], arguments: dict[str, Any], seed: list[int]) -> pd.DataFrame:
    result = experiment(rng=np.random.default_rng(seed), **arguments)
    return pd.DataFrame([result] if isinstance(result, Mapping) else result)


def _rows(table: pd.DataFrame, label: dict[str, Any]) -> pd.DataFrame:
    table = table.copy(deep=False)
    table.attrs = {}
    for position, (name, value) in enumerate(label.items()):
        if name in table:
            raise InputError(f"the experiment returns a column {name!r}, which the sweep adds itself")
        table.insert(position, name, [value] * len(table))
    return table
