"""Find the variant whose replay is most like the record, by changing one thing at a time."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from casestudies.advice.fitted import forecast
from casestudies.advice.fitted.inferred import Inferred, queue_head_starts
from casestudies.advice.fitted.variants import BACKFILLING, ORDERS, Variant
from casestudies.base.clock import HOUR
from casestudies.simulators.replay_rules import requests

_LEAST_GAIN = 0.01
_TIME_BLOCKS, _TOP_USERS = 16, 20


def recency(jobs: pd.DataFrame, inferred: Inferred) -> np.ndarray:
    return forecast.recency(jobs.submit, inferred.begin, inferred.end)


def best_variant(
    jobs: pd.DataFrame, recorded: np.ndarray, inferred: Inferred, is_reversed: bool, rng: np.random.Generator
) -> dict[str, Any]:
    """One round through the choices, from the machine to the order or back. A change must cut the misfit by 1%."""
    misfit = _Misfit(jobs, recorded, inferred)
    misfit_of = cache(lambda variant: misfit(variant.waits(jobs, inferred)))
    best = Variant()
    head_starts = queue_head_starts(jobs.assign(wait=recorded), best.waits(jobs, inferred))
    choices: dict[str, list[Any]] = {
        "capacity": ["inferred", *["by queue"] * bool(inferred.partitions)],
        "backfilling": list(BACKFILLING),
        "running_jobs": inferred.running_jobs,
        "running_cores": inferred.running_cores,
        "order": ORDERS,
        "head_starts": [tuple(head_starts.items())] * (len(head_starts) > 1),
        "considered_jobs": [4, 1] if jobs.user.notna().any() else [],
        "has_outages": [True] * bool(inferred.outages),
        "usable": [0.95, 0.9, 1.05, 1.15],
    }
    for name in reversed(choices) if is_reversed else choices:
        rival = min((replace(best, **{name: value}) for value in choices[name]), key=misfit_of, default=best)
        if misfit_of(rival) < (1 - _LEAST_GAIN) * misfit_of(best):
            best = rival
    for name in choices:  # An early choice may only have stood in for a later one.
        simpler = replace(best, **{name: getattr(Variant(), name)})
        if (1 - _LEAST_GAIN) * misfit_of(simpler) <= misfit_of(best):
            best = simpler
    return {"variant": best, "misfit": misfit_of(best)}


class _Misfit:
    """The mean distance on the log scale between recorded and simulated waits: job by job, and of the means by time,
    by kind of job and by user. Means alone are matched by wrong rules too; jobs alone favour a replay without waits."""

    def __init__(self, jobs: pd.DataFrame, recorded: np.ndarray, inferred: Inferred) -> None:
        self._recorded, self._weights = recorded, recency(jobs, inferred)
        self._mean = np.average(recorded, weights=self._weights)
        time = (jobs.submit.to_numpy() - inferred.begin) * _TIME_BLOCKS // (inferred.end - inferred.begin + 1)
        size = np.digitize(jobs.cores / inferred.cores, [1 / 256, 1 / 64, 1 / 16, 1 / 4])
        length = np.searchsorted([HOUR, 4 * HOUR, 12 * HOUR], requests(jobs)[1])
        kind = (jobs.queue.cat.codes.to_numpy(np.int64) + 1) * 20 + size * 4 + length
        user = jobs.user.cat.codes.to_numpy()
        longest_waiting = pd.Series(recorded).groupby(user).sum().nlargest(_TOP_USERS).index
        groups = [time, time, kind, longest_waiting.get_indexer(user)]  # Time counts twice: it shows congestion.
        self._groups = [np.unique(group, return_inverse=True)[1] for group in groups]

    def __call__(self, simulated: np.ndarray) -> float:
        unexplained = max(0, self._mean - np.average(simulated, weights=self._weights))
        by_group = []
        for group in self._groups:
            size = np.bincount(group, self._weights)
            ours, real = (np.bincount(group, self._weights * waits) / size for waits in (simulated, self._recorded))
            by_group.append(self._distance(ours + unexplained, real, size * (real + self._mean + 1)))
        return float(np.mean(by_group)) + self._distance(simulated, self._recorded, self._weights)

    def _distance(self, ours: np.ndarray, real: np.ndarray, weights: np.ndarray) -> float:
        trifle = self._mean / 10 + 1
        return float(np.average(np.abs(np.log((ours + trifle) / (real + trifle))), weights=weights))
