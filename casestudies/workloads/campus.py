"""What arrives at a campus pool: people at their seats, and batches of HTC jobs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from casestudies.base.clock import HOUR, MINUTE
from casestudies.base.jit import call_compiled
from casestudies.jobs.table import Integers


def draw_times(hourly_weights: pd.Series, count: int, rng: np.random.Generator) -> Integers:
    """`count` moments in the hours whose first seconds are the index, in proportion to their weights."""
    weights = hourly_weights.to_numpy()
    if not weights.sum():
        return np.empty(0, np.int64)
    hours = np.repeat(hourly_weights.index.to_numpy(), rng.multinomial(count, weights / weights.sum()))
    return hours + rng.integers(HOUR, size=count)


def class_visits(hours: Integers, seats: int, people: float, rng: np.random.Generator) -> tuple[Integers, Integers]:
    """Arrivals and departures of about `people` in classes, which begin at distinct `hours`.

    A class fills half to all of the seats within ten minutes, and leaves shortly before one or two hours are over.
    """
    starts = rng.permutation(hours)[: round(people / (0.75 * seats))]
    sizes = rng.integers((seats + 1) // 2, seats + 1, len(starts))
    is_double = (rng.random(len(starts)) < 0.5) & ~np.isin(starts + HOUR, starts)
    begin, end = np.repeat([starts, starts + HOUR * (1 + is_double)], sizes, axis=1)
    return begin + rng.integers(10 * MINUTE, size=len(begin)), end - rng.integers(15 * MINUTE, size=len(begin))


def take_seats(arrive: Integers, leave: Integers, seats: int, preference: float, rng: np.random.Generator) -> Any:
    """Each visitor's seat, or -1 if the room is full. A `preference` above 1 favours the first free seats."""
    order = np.argsort(arrive, kind="stable")
    taken = np.empty(len(order), np.int64)
    taken[order] = call_compiled(
        _seat_in_turn, arrive[order], leave[order], rng.random(len(order)) ** preference, seats
    )
    return taken


def _seat_in_turn(arrive: Integers, leave: Integers, random_number: Any, seats: int) -> Integers:
    taken, busy_until, free = np.empty(len(arrive), np.int64), np.zeros(seats, np.int64), np.empty(seats, np.int64)
    for visitor in range(len(arrive)):
        count = 0
        for seat in range(seats):
            free[count] = seat
            count += busy_until[seat] <= arrive[visitor]
        taken[visitor] = free[int(random_number[visitor] * count)] if count else -1
        if count:
            busy_until[taken[visitor]] = leave[visitor]
    return taken


@dataclass(frozen=True)
class HtcMix:
    """Batches of like jobs. Sizes, runtimes, transfers and the owners' patience are lognormal."""

    batch_jobs: float
    batch_spread: float
    largest_batch_jobs: int
    runtime_minutes: float
    runtime_spread: tuple[float, float]
    longest_hours: float
    terminated_share: float
    patience_hours: float
    transfer_megabytes: tuple[float, float]

    def jobs(self, count: int, hourly_weights: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
        """Exactly `count` jobs. With more of them, the earlier batches stay as they were.

        A few large batches decide a year's waits. So batches are a scrambled Sobol sample, in which every year has its
        share of large and of long ones in each season.
        """
        from scipy.stats.qmc import Sobol

        batch_rng, runtime_rng, stuck_rng = rng.spawn(3)
        sampler, shares, sizes = Sobol(7, bits=52, seed=batch_rng), np.empty((0, 7)), np.empty(0, np.int64)
        while sizes.sum() < count:
            shares = np.vstack([shares, sampler.random(1024)])
            spread = np.exp(self.batch_spread * ndtri(shares[:, 1]) - self.batch_spread**2 / 2)
            sizes = np.clip(np.rint(self.batch_jobs * spread), 1, self.largest_batch_jobs).astype(np.int64)
        batch = np.repeat(np.arange(len(sizes)), sizes)[:count]
        moment, second = shares[:, 0], shares[:, 4]
        length, patience, inward, outward = ndtri(shares[:, [2, 3, 5, 6]].T)
        passed = hourly_weights.cumsum() / hourly_weights.sum()
        submit = hourly_weights.index.to_numpy()[passed.iloc[:-1].searchsorted(moment)] + (HOUR - 1) * second
        submit = submit.astype(np.int64)
        between, within = self.runtime_spread
        runtime = self.runtime_minutes * MINUTE * np.exp(between * length[batch] + runtime_rng.normal(0, within, count))
        is_stuck = stuck_rng.random(count) < self.terminated_share
        removal = submit + np.ceil(self.patience_hours * HOUR * np.exp(patience))
        return pd.DataFrame(
            {
                "submit": submit[batch],
                "runtime": np.where(is_stuck, np.nan, np.clip(np.rint(runtime), 1, self.longest_hours * HOUR)),
                "terminated": np.where(is_stuck, removal[batch], np.nan),
                "input_megabytes": np.round(self.transfer_megabytes[0] * np.exp(inward), 2)[batch],
                "output_megabytes": np.round(self.transfer_megabytes[1] * np.exp(outward), 2)[batch],
            }
        )
