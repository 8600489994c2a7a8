"""An open workload from a site's published totals: users of unequal activity who submit batches of like jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR, MINUTE, WEEK
from casestudies.errors import InputError, require_positive, require_share, require_whole
from casestudies.jobs.table import Integers

_REQUEST_STEP_SECONDS = 30 * MINUTE
_MOST_BATCH_JOBS = 2000
_SHORT_SECONDS = (MINUTE, 15 * MINUTE)


@cache
def size_shares(sizes: tuple[int, ...], median: int, mean: float, weighted_mean: float) -> np.ndarray:
    """The most even shares of `sizes` (greatest entropy) with this median, mean and size-weighted mean.

    The median is pinned by putting 40% of the jobs below it and 40% above.
    """
    from scipy.optimize import minimize
    from scipy.special import logsumexp, softmax

    cores = np.array(sizes, float)
    features = (
        np.array([cores / mean, cores**2 / (mean * weighted_mean), (cores < median) / 0.4, (cores > median) / 0.4]) - 1
    )
    features /= np.abs(features).max(axis=1, keepdims=True)
    fit = minimize(
        lambda multipliers: logsumexp(multipliers @ features),
        np.zeros(len(features)),
        jac=lambda multipliers: features @ softmax(multipliers @ features),
        options={"gtol": 1e-12},
    )
    shares = softmax(fit.x @ features)
    if not np.allclose([shares @ cores, shares @ cores**2], [mean, mean * weighted_mean], rtol=0.01):
        raise InputError(f"no mix of these sizes has median {median}, mean {mean} and weighted mean {weighted_mean}")
    return shares


@dataclass(frozen=True)
class BatchMix:
    """The jobs of a batch share a user, a size and nearly a runtime. Size and runtime are independent.

    Runtimes are Weibull, cut off at the limit, and scaled so that their mean is still `mean_runtime_seconds`. That mean
    includes the `short_share` of batches that are tests or early failures, and run for 1 to 15 minutes.
    """

    sizes: Sequence[int]
    shares: Sequence[float]
    mean_runtime_seconds: float
    runtime_shape: float
    limit_seconds: int
    exception_share: float
    exception_seconds: int
    overestimate: float
    mean_batch_jobs: float
    users: int
    activity_spread: float
    short_share: float = 0
    most_batch_core_seconds: float | None = None  # A batch with more work is sent in parts, at unrelated times.
    batch_spread: float = 0  # Deviation of the log of a batch's expected length, for jobs under the mean size.
    widest_in_batches: float = np.inf  # A wider job is sent alone.

    def __post_init__(self) -> None:
        if min(require_positive(name, getattr(self, name)) for name in ("overestimate", "mean_batch_jobs")) < 1:
            raise InputError("overestimate and mean_batch_jobs must be at least 1")
        require_positive("runtime_shape", self.runtime_shape)
        longest_mean = 0.9 * self.limit_seconds * (1 - require_share("short_share", self.short_share))
        require_positive("mean runtime", self.mean_runtime_seconds, at_most=longest_mean)
        require_whole("users", self.users)

    def jobs(self, demand: pd.Series, rng: np.random.Generator, exact_weeks: bool = False) -> pd.DataFrame:
        """Job columns that offer the core-seconds in `demand`, which is indexed by the start of each hour.

        Batches fall on the hours independently, so a few large ones can overload a week by chance. With `exact_weeks`,
        each week gets the work that `demand` gives it, to within one batch.
        """
        from scipy.optimize import brentq

        shape, share = self.runtime_shape, self.exception_share
        kinds = [1 - self.short_share, self.short_share]
        quantiles = (-np.log(np.linspace(0, 1, 2001)[1:] - 1 / 4000)) ** (1 / shape)

        def excess_mean(scale: float) -> float:
            usual, granted = (
                np.minimum(scale * quantiles, cap).mean() for cap in (self.limit_seconds, self.exception_seconds)
            )
            mean = np.average([(1 - share) * usual + share * granted, np.mean(_SHORT_SECONDS)], weights=kinds)
            return float(mean - self.mean_runtime_seconds)

        scale = brentq(excess_mean, 1e-3, 1e12)
        activity = rng.lognormal(0, self.activity_spread, self.users)
        is_alone = np.greater(self.sizes, self.widest_in_batches)
        batches_per_job = np.divide(self.shares, np.where(is_alone, 1, self.mean_batch_jobs))
        expected = batches_per_job.sum() * demand.sum() / (self.mean_runtime_seconds * np.dot(self.sizes, self.shares))
        count = int(1.5 * expected) + 1000
        # A stream for each quantity, so that a higher demand gives the same batches and then more.
        lengths, sizes, grants, runtimes, jitters, requests, hours, seconds, users = rng.spawn(9)
        tests, lengths_of_tests, parts, scales = rng.spawn(4)
        batch_cores = sizes.choice(self.sizes, count, p=batches_per_job / batches_per_job.sum())
        # One huge batch of wide jobs would be much of the year's work, and the job mix would be left to chance.
        spread = np.where(batch_cores < np.dot(self.sizes, self.shares), self.batch_spread, 0)
        expected_jobs = 1 + (self.mean_batch_jobs - 1) * scales.lognormal(-(spread**2) / 2, spread)
        expected_jobs[batch_cores > self.widest_in_batches] = 1
        batch = np.repeat(np.arange(count), lengths.geometric(1 / expected_jobs).clip(max=_MOST_BATCH_JOBS))
        cores = batch_cores[batch]
        is_exception = (grants.random(count) < share)[batch]
        limit = np.where(is_exception, self.exception_seconds, self.limit_seconds)
        is_short, short_seconds = (
            tests.random(count) < self.short_share,
            lengths_of_tests.uniform(*_SHORT_SECONDS, count),
        )
        typical = np.where(is_short, short_seconds, scale * runtimes.weibull(shape, count))[batch]
        runtime = np.clip(typical * jitters.uniform(0.9, 1.1, len(batch)), 1, limit).astype(np.int64)
        asked = np.maximum(runtime, typical * requests.uniform(1, self.overestimate, count)[batch])
        request = np.minimum(rounded_request(asked), limit)

        # Whole batches, up to the one that comes nearest to the demand.
        work = cores * runtime
        keep = batch <= np.abs(np.bincount(batch, work).cumsum() - demand.sum()).argmin()
        batch, work = batch[keep], work[keep]
        if self.most_batch_core_seconds is not None:
            batch = _in_parts(batch, work, self.most_batch_core_seconds, parts)
        batches = batch.max() + 1
        if exact_weeks:
            hour = _hours_week_by_week(demand, np.bincount(batch, work), hours)
        else:
            hour = hours.choice(demand.index, batches, p=demand / demand.sum())
        submit = hour + seconds.integers(HOUR, size=batches)
        user = users.choice(self.users, batches, p=activity / activity.sum())
        return pd.DataFrame(
            {
                "submit": submit[batch],
                "runtime": runtime[keep],
                "cores": cores[keep],
                "requested_time": request[keep],
                "user": user[batch],
                "time_exception": is_exception[keep],
            }
        )


def _in_parts(batch: Integers, work: Integers, most_work: float, rng: np.random.Generator) -> Integers:
    """A new batch number for each job. The numbers are shuffled, so that the parts of one batch aren't neighbours."""
    before = work.cumsum() - work
    part = (before - before[np.searchsorted(batch, batch)]) // most_work
    is_first = (np.diff(batch, prepend=-1) != 0) | (np.diff(part, prepend=-1) != 0)
    return rng.permutation(is_first.sum())[is_first.cumsum() - 1]


def _hours_week_by_week(demand: pd.Series, work: np.ndarray, rng: np.random.Generator) -> Integers:
    """Fill the weeks with the batches in turn, then draw each batch's hour within its week."""
    due = np.concatenate([[0], demand.cumsum()])
    week_edges = due[np.append(np.arange(0, len(demand), WEEK // HOUR), len(demand))]
    week = np.searchsorted(week_edges[1:-1], work.cumsum() - work / 2, "right")
    position = np.searchsorted(due[1:-1], rng.uniform(week_edges[week], week_edges[week + 1]), "right")
    return demand.index.to_numpy()[position]


def rounded_request(seconds: np.ndarray) -> Integers:
    """Users ask for round times."""
    return np.ceil(seconds / _REQUEST_STEP_SECONDS).astype(np.int64) * _REQUEST_STEP_SECONDS
