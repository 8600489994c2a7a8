"""Array jobs: bursts of like tasks, whose runtimes taken together follow a given law."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.errors import InputError, require_positive, require_share, require_whole
from casestudies.jobs.table import Integers


@dataclass(frozen=True)
class ArrayMix:
    """How tasks are bundled. An array ends after a log-normal number of slots, or sooner once it holds a lot of work.

    So the huge arrays are of short tasks. The median task is in an array of `burst_slots`, before that second cut.
    """

    runtime_spread: float  # The deviation of the log of a runtime,
    spread_in_array: float  # and its part within one array.
    burst_slots: float
    burst_spread: float
    largest_array: int
    array_slot_seconds: float
    burst_exponent: float = 1  # An array of tasks with n slots has 1 / n**burst_exponent as many.

    def __post_init__(self) -> None:
        for name in ("runtime_spread", "burst_slots", "burst_spread", "array_slot_seconds", "burst_exponent"):
            require_positive(name, getattr(self, name))
        require_share("spread_in_array / runtime_spread", self.spread_in_array / self.runtime_spread)
        require_whole("largest_array", self.largest_array)

    def draw(
        self, count: int, slots: int, mean_seconds: float, limits: Sequence[int], rng: np.random.Generator
    ) -> tuple[pd.DataFrame, Integers]:
        """Arrays with their `tasks` and the least of the rising `limits` that they need, and every task's runtime.

        Runtimes are log-normal, cut off at the longest limit, with this mean. The arrays' medians are spread evenly
        over the law's quantiles: drawn freely, a few arrays from the tail would decide a whole run's load.
        """
        from scipy.special import ndtri

        between = np.sqrt(self.runtime_spread**2 - self.spread_in_array**2)
        location = _capped_location(mean_seconds, self.runtime_spread, limits[-1])
        median = np.exp(location + between * ndtri((np.arange(count) + 0.5) / max(count, 1)))
        runtime = np.clip(median * rng.lognormal(0, self.spread_in_array, count), 1, limits[-1]).round()
        firsts = np.union1d(self._cuts_by_size(count, slots, rng), self._cuts_by_work(runtime * slots, rng))
        firsts = firsts[firsts < count]
        needed = np.asarray(limits)[np.searchsorted(limits, np.maximum.reduceat(runtime, firsts))]
        return pd.DataFrame({"tasks": np.diff(firsts, append=count), "limit": needed}), runtime.astype(np.int64)

    def _cuts_by_size(self, count: int, slots: int, rng: np.random.Generator) -> Integers:
        cuts, median = np.zeros(1, np.int64), self.burst_slots / slots**self.burst_exponent
        while cuts[-1] < count:
            sizes = rng.lognormal(np.log(median) - self.burst_spread**2, self.burst_spread, 1000)
            cuts = np.append(cuts, cuts[-1] + np.ceil(np.minimum(sizes, self.largest_array)).astype(np.int64).cumsum())
        return cuts

    def _cuts_by_work(self, slot_seconds: np.ndarray, rng: np.random.Generator) -> Integers:
        total = slot_seconds.sum()
        return np.searchsorted(
            slot_seconds.cumsum(), rng.uniform(0, total, rng.poisson(total / self.array_slot_seconds))
        )


def _capped_location(mean: float, spread: float, cap: float) -> float:
    """The mu for which min(log-normal, cap) has this mean."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    if not 1 < mean < 0.9 * cap:
        raise InputError(f"runtimes cut off at {cap:g} s can't be given a mean of {mean:g} s")

    def excess(location: float) -> float:
        edge = (np.log(cap) - location) / spread
        return np.exp(location + spread**2 / 2) * ndtr(edge - spread) + cap * ndtr(-edge) - mean

    return brentq(excess, -100, 100)
