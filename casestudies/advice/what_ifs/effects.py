"""From each job's wait before and after a change to the change in the mean, with its interval."""

import numpy as np
import pandas as pd

from casestudies.estimators.intervals import jackknife, jackknife_sums

_BLOCKS, _STUDENTS_T = 10, 2.262
_LEAST_MEAN_SECONDS = 1  # So that a change from no wait at all has a size.
_SLIGHT = 0.02  # Of the whole change. A stretch that goes against it by less doesn't count as doing so.


def effects(before: np.ndarray, after: np.ndarray, groups: pd.Series, again: np.ndarray | None = None) -> pd.DataFrame:
    """By group: its `jobs`, their mean wait `before_seconds` and `after_seconds`, and its change as a share.

    Waits come in spells, so the 95% interval is the jackknife's, over ten stretches of the jobs in their order. It is
    widened by the replay's own noise: how far the waits move if the unchanged site is run `again` with other runtimes.
    """
    codes, names = pd.factorize(groups, sort=True)
    is_paired = (codes >= 0) & np.isfinite(before + after)
    block = (np.arange(len(codes)) * _BLOCKS // max(len(codes), 1))[is_paired]

    def sums(values: np.ndarray | None) -> np.ndarray:
        """For each group: of all its jobs, and then without each stretch in turn."""
        paired = None if values is None else values[is_paired]
        return jackknife_sums(paired, block, _BLOCKS, codes[is_paired], len(names)).T

    def by_stretch(values: np.ndarray) -> np.ndarray:
        totals = sums(values)
        return totals[:, :1] - totals[:, 1:]

    counts = sums(None)
    means = [sums(waits) / counts.clip(1) for waits in (before, after)]
    floored = [mean.clip(_LEAST_MEAN_SECONDS) for mean in means]
    ratios = np.log(floored[1] / floored[0])
    change, _, high = np.reshape([jackknife(row, is_symmetric=True) for row in ratios], (-1, 3)).T
    drift = by_stretch(0 * before if again is None else np.nan_to_num(again - before))
    losses, is_moved = by_stretch(after - before), sums(after != before)[:, 0] > 0
    noise = np.log1p(_STUDENTS_T * np.linalg.norm(drift, axis=1) / (floored[0] * counts.clip(1))[:, 0]) * is_moved
    half = np.hypot(high - change, noise)
    low, high = change - half, change + half
    # One stretch often holds most of a gain, and the jackknife then allows for a loss that no stretch had. There the
    # bound is the change without that stretch. So it is with a loss.
    slight = _SLIGHT * abs(losses.sum(axis=1, keepdims=True))
    high = np.where((high > 0) & (losses <= slight).all(axis=1), np.minimum(high, ratios.max(axis=1) + noise), high)
    low = np.where((low < 0) & (losses >= -slight).all(axis=1), np.maximum(low, ratios.min(axis=1) - noise), low)
    known = {"jobs": counts[:, 0], "before_seconds": means[0][:, 0], "after_seconds": means[1][:, 0]}
    shares = {name: np.expm1(log.clip(-50, 50)) for name, log in {"mean": change, "low": low, "high": high}.items()}
    return pd.DataFrame(known | shares, pd.Index(list(names), dtype="str")).query("jobs > 0")
