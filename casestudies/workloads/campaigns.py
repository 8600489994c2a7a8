"""Campaigns: arrays that one user submits together, some of which are held or wait for the one before."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR
from casestudies.errors import InputError, require_positive, require_share

_HOLD_SPREAD = 1.5  # The deviation of the log of a hold.


@dataclass(frozen=True)
class Campaigns:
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
