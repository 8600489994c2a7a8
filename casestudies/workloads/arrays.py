"""Array jobs, which are bursts of like tasks, and the campaigns in which one user submits several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR
from casestudies.errors import InputError, require_positive, require_share, require_whole
from casestudies.jobs.table import Integers

_HOLD_SPREAD = 1.5  # The deviation of the log of a hold.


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


@dataclass(frozen=True)
class Campaigns:
    """Some of a campaign's arrays are held, or wait for the one before."""

    campaign_arrays: float  # Their mean number; it is geometric.
    campaign_gap_hours: float  # The mean time between them; it is exponential.
    dependent_share: float  # Of a campaign's later arrays. They come at once, and wait for the one before to end.
    held_share: float
    hold_hours: float  # The median.
    activity_link: float  # How closely a campaign's work follows its user's activity, as a correlation of ranks.

    def __post_init__(self) -> None:
        for name in ("campaign_arrays", "campaign_gap_hours", "hold_hours"):
            require_positive(name, getattr(self, name))
        for name in ("dependent_share", "held_share", "activity_link"):
            require_share(name, getattr(self, name))
        if self.campaign_arrays < 1:
            raise InputError(f"campaign_arrays must be 1 or more, not {self.campaign_arrays}")

    def join(self, arrays: pd.DataFrame, period: tuple[int, int], rng: np.random.Generator) -> pd.DataFrame:
        """The arrays with `campaign`, `follows_previous` and `eligible`, and with one `user` for each campaign.

        A campaign keeps to one `kind`. What would come after the period comes at its beginning, so that the
        load stays even.
        """
        count, (start, end) = len(arrays), period
        mixed = arrays.take(np.lexsort([rng.random(count), arrays.kind]))
        is_first = (rng.random(count) < 1 / self.campaign_arrays) | (mixed.kind.diff() != 0)
        campaign, follows = is_first.cumsum(), ~is_first & (rng.random(count) < self.dependent_share)
        gaps = np.where(follows, 1, np.ceil(rng.exponential(self.campaign_gap_hours * HOUR, count))) * ~is_first
        firsts = mixed[is_first].assign(work=mixed.work.groupby(campaign).sum().to_numpy())
        firsts = firsts.assign(user=self._users(firsts, rng)).take(campaign - 1).set_axis(mixed.index)
        submit = start + (firsts.submit - start + gaps.astype(np.int64).groupby(campaign).cumsum()) % (end - start)
        hold = (rng.random(count) < self.held_share) * rng.lognormal(
            np.log(self.hold_hours * HOUR), _HOLD_SPREAD, count
        )
        eligible = submit + hold.astype(np.int64)
        joined = mixed.assign(user=firsts.user, submit=submit, campaign=campaign, follows_previous=follows)
        return joined.assign(eligible=eligible).loc[arrays.index]

    def _users(self, campaigns: pd.DataFrame, rng: np.random.Generator) -> np.ndarray:
        """The same users, dealt out again within each kind so that those of high `activity` tend to get much `work`."""
        from scipy.special import ndtri

        users, link = campaigns.user.to_numpy(copy=True), self.activity_link
        if link:
            work = campaigns.groupby("kind").work
            score = ndtri(((work.rank() - 0.5) / work.transform("size")).to_numpy())
            score = link * score + np.sqrt(1 - link**2) * rng.standard_normal(len(users))
            users[np.lexsort([score, campaigns.kind])] = users[np.lexsort([campaigns.activity, campaigns.kind])]
        return users
