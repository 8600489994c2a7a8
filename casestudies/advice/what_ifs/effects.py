"""From each job's wait before and after a change to the change in the mean, with its interval."""

import numpy as np
import pandas as pd

from casestudies.estimators.intervals import jackknife, jackknife_sums

_BLOCKS = 10
_LEAST_MEAN_SECONDS = 1  # So that a change from no wait at all has a size.


def effects(before: np.ndarray, after: np.ndarray, groups: pd.Series) -> pd.DataFrame:
    """By group: its `jobs`, their mean wait `before_seconds` and `after_seconds`, and its change as a share.

    Waits come in spells, so the 95% interval is the jackknife's, over ten stretches of the jobs in their order. Jobs
    that are missing from either side are left out of both.
    """
    codes, names = pd.factorize(groups, sort=True)
    is_paired = (codes >= 0) & np.isfinite(before + after)
    block = (np.arange(len(codes)) * _BLOCKS // max(len(codes), 1))[is_paired]

    def sums(values: np.ndarray | None) -> np.ndarray:
        """For each group: of all its jobs, and then without each stretch in turn."""
        paired = None if values is None else values[is_paired]
        return jackknife_sums(paired, block, _BLOCKS, codes[is_paired], len(names)).T

    counts = sums(None)
    means = [sums(waits) / counts.clip(1) for waits in (before, after)]
    ratios = np.log(means[1].clip(_LEAST_MEAN_SECONDS) / means[0].clip(_LEAST_MEAN_SECONDS))
    # One stretch often holds most of a gain. Allowing for that skew would turn a sure gain into a possible loss.
    changes = [np.expm1(np.clip(jackknife(row, is_symmetric=True), -50, 50)) for row in ratios]
    table = pd.DataFrame(changes, pd.Index(list(names), dtype="str"), ["mean", "low", "high"], dtype=float)
    # Where no stretch got worse, or none better, the interval doesn't suggest that the whole did.
    gains = sums(before - after)
    gains = gains[:, :1] - gains[:, 1:]
    table["high"] = table.high.where((gains < 0).any(axis=1), table.high.clip(upper=0))
    table["low"] = table.low.where((gains > 0).any(axis=1), table.low.clip(lower=0))
    known = {"jobs": counts[:, 0], "before_seconds": means[0][:, 0], "after_seconds": means[1][:, 0]}
    return table.assign(**known)[[*known, "mean", "low", "high"]].query("jobs > 0")
