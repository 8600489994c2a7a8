"""The one function through which every sweep and replication runs."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from casestudies.base.notes import passing_bar
from casestudies.errors import InputError, require_whole
from casestudies.sweeps.workers import Workers, checked_workers, results_of

__all__ = ["sweep"]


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
    progress = tqdm(results_of(tasks, workers), total=len(tasks), unit="task", **passing_bar())
    return pd.concat([_rows(result, label) for result, label in zip(progress, labels, strict=True)], ignore_index=True)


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
