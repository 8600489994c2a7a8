"""Array jobs: bursts of like tasks, which one user submits at once."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from casestudies.base.clock import HOUR
from casestudies.errors import InputError, require_positive, require_share

_SCORES = np.linspace(-4.5, 4.5, 150)  # The grid on which a normal law is laid out.
_STRATUM_WIDTH = 0.5  # In the log of an array's work.


@dataclass(frozen=True)
class ArrayLaw:
    """Pick a job at random: its runtime and its array's work are log-normal. A spread is the deviation of a log."""

    median_slot_hours: float
    work_spread: float
    most_slot_hours: float
    largest_array: int
    runtime_spread: float
    spread_in_array: float  # The part of `runtime_spread` that lies between one array's tasks.
    work_runtime_correlation: float
    longest_seconds: int

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            (require_share if name == "work_runtime_correlation" else require_positive)(name, value)
        require_share("spread_in_array / runtime_spread", self.spread_in_array / self.runtime_spread)

    def draw(self, jobs: float, slot_hours: float, sizes: ArrayLike, rng: np.random.Generator) -> pd.DataFrame:
        """Arrays that add up to these totals: their `tasks`, `slots`, `mean_hours` and median's `log_seconds`.

        `sizes` are pairs of slots and their share. Arrays are drawn by strata of their work, and each stratum gets its
        due of jobs. Drawn freely, the luck of a few huge arrays would decide a whole year's waits.
        """
        kinds = self._kinds(jobs, slot_hours, sizes, rng)
        counts = np.diff(np.floor((kinds.jobs / kinds.tasks).cumsum() + rng.random()), prepend=0).astype(int)
        arrays = kinds.loc[kinds.index.repeat(counts)] if counts.any() else kinds.nlargest(1, "jobs")
        due = kinds.groupby("stratum").jobs.sum() / arrays.groupby("stratum").tasks.sum()
        stretch = arrays.stratum.map(due)
        stretch *= jobs / (arrays.tasks * stretch).sum()
        tasks = np.diff((arrays.tasks * stretch).cumsum().round(), prepend=0).astype(int)
        arrays = arrays.assign(tasks=tasks, log_seconds=arrays.log_seconds - np.log(stretch))[tasks > 0]
        logs = self._shifted(arrays.log_seconds.to_numpy(), (arrays.tasks * arrays.slots).to_numpy(), slot_hours)
        arrays = arrays[["tasks", "slots"]].reset_index(drop=True)
        return arrays.assign(log_seconds=logs, mean_hours=self._mean_hours(logs))

    def _kinds(self, jobs: float, slot_hours: float, sizes: ArrayLike, rng: np.random.Generator) -> pd.DataFrame:
        """A fine grid of possible arrays, with the `jobs` that each should hold."""
        runtime_score, own_score = (axis.ravel() for axis in np.meshgrid(_SCORES, _SCORES))
        density, link = np.exp(-(runtime_score**2 + own_score**2) / 2), self.work_runtime_correlation
        due, (widths, shares) = jobs * density / density.sum(), np.transpose(sizes)
        slots = rng.choice(widths, len(due), p=shares / shares.sum()).astype(int)
        between = np.sqrt(self.runtime_spread**2 - self.spread_in_array**2)
        logs = self._shifted(between * runtime_score, due * slots, slot_hours)
        work_score = link * runtime_score + np.sqrt(1 - link**2) * own_score
        work = self.median_slot_hours * np.exp(self.work_spread * work_score)
        task_work = slots * self._mean_hours(logs)
        tasks = (work.clip(max=self.most_slot_hours) / task_work).clip(1, self.largest_array)
        stratum = np.round(np.log(tasks * task_work / self.most_slot_hours) / _STRATUM_WIDTH)
        kinds = pd.DataFrame({"jobs": due, "tasks": tasks, "slots": slots, "log_seconds": logs, "stratum": stratum})
        return kinds.sort_values(["stratum", "tasks"], ignore_index=True)

    def _mean_hours(self, log_seconds: np.ndarray) -> np.ndarray:
        """Of an array's runtimes, which are cut off at the longest."""
        from scipy.special import ndtr

        spread, cap = self.spread_in_array, self.longest_seconds
        edge = (np.log(cap) - log_seconds) / spread
        return (np.exp(log_seconds + spread**2 / 2) * ndtr(edge - spread) + cap * ndtr(-edge)) / HOUR

    def _shifted(self, log_seconds: np.ndarray, slots: np.ndarray, slot_hours: float) -> np.ndarray:
        """All moved alike, so that so many slots of each do this work."""
        from scipy.optimize import brentq

        if slots.sum() * self.longest_seconds <= slot_hours * HOUR:
            raise InputError(f"so few jobs can't do {slot_hours:g} slot-hours in {self.longest_seconds} s each")
        shift = brentq(lambda by: slots @ self._mean_hours(log_seconds + by) - slot_hours, -50, 50, xtol=1e-4)
        return log_seconds + shift
