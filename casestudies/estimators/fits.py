"""Which law describes a quantity: fits of Liao et al.'s four families, their distances from the data, and intervals.

scipy's own fits take no weights, and are slow on millions of values. Tallied, those are a few thousand.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from casestudies.base.clock import HOUR, MINUTE
from casestudies.errors import InputError, require_whole, unknown
from casestudies.estimators.arrivals import hourly_arrivals, typical_demand
from casestudies.estimators.intervals import Interval, jackknife
from casestudies.jobs.table import whole_numbers
from casestudies.metadata import Metadata

QUANTITIES = ["runtime", "wait", "interarrival", "hourly-interarrival", "demand"]
FEWEST_VALUES = 10
_BLOCKS, _BINS = 30, 2048
_GRACE_SECONDS = 5 * MINUTE  # A scheduler takes a while to kill a job.


class Tally(NamedTuple):
    """Rising positive `values`, how often each was seen, and how often a longer one was cut off there."""

    values: np.ndarray
    seen: np.ndarray
    cut_off: np.ndarray

    def mean(self, of: np.ndarray) -> float:
        return float(np.average(of, weights=self.seen + self.cut_off))

    def distribution(self) -> np.ndarray:
        """The share up to each value, by Kaplan and Meier. With nothing cut off, that is the plain share."""
        at_risk = (self.seen + self.cut_off)[::-1].cumsum()[::-1]
        return 1 - np.cumprod(1 - self.seen / at_risk)


def _weibull(tally: Tally) -> list[float]:
    logs = np.log(tally.values / tally.values[-1])  # Powers of these can't overflow.
    mean_log = tally.mean(logs)

    def score(log_shape: float) -> float:
        powers = np.exp(np.exp(log_shape) * logs)
        return tally.mean(powers * logs) / tally.mean(powers) - np.exp(-log_shape) - mean_log

    shape = np.exp(optimize.brentq(score, -8, 40))
    return [shape, tally.values[-1] * tally.mean(np.exp(shape * logs)) ** (1 / shape)]


def _lognormal(tally: Tally) -> list[float]:
    logs = np.log(tally.values)
    return [tally.mean(logs), np.sqrt(tally.mean((logs - tally.mean(logs)) ** 2))]


def _gamma(tally: Tally) -> list[float]:
    mean = tally.mean(tally.values)
    gap = max(-tally.mean(np.log(tally.values / mean)), 1e-12)
    shape = np.exp(optimize.brentq(lambda log_shape: log_shape - special.digamma(np.exp(log_shape)) - gap, -10, 30))
    return [shape, mean / shape]


class Family(NamedTuple):
    parameters: list[str]
    law: Any
    arguments: Callable[..., tuple[float, ...]]  # From our parameters to scipy's.
    estimate: Callable[[Tally], list[float]]  # Exact where nothing is cut off.

    def at(self, method: str, x: Any, parameters: Any) -> np.ndarray:
        """One of scipy's methods, such as cdf, for these parameters."""
        with np.errstate(divide="ignore", over="ignore"):
            return getattr(self.law, method)(x, *self.arguments(*parameters))

    def log_likelihood(self, tally: Tally, parameters: Any) -> float:
        parts = [("logpdf", tally.seen), ("logsf", tally.cut_off)]
        return float(sum(n[n > 0] @ self.at(method, tally.values[n > 0], parameters) for method, n in parts))

    def ks_distance(self, tally: Tally, parameters: Any) -> float:
        """The largest gap between the tally's distribution and the fitted one."""
        after, fitted = tally.distribution(), self.at("cdf", tally.values, parameters)
        return float(max((after - fitted).max(), (fitted - np.append(0, after[:-1])).max()))

    def squared_distances(self, tally: Tally, parameters: Any) -> dict[str, float]:
        """Cramer-von Mises and Anderson-Darling, with tied values summed at once. Missing if values were cut off."""
        if tally.cut_off.any():
            return {"cvm": np.nan, "ad": np.nan}
        count, total = tally.seen, tally.seen.sum()
        middle = (count.cumsum() - count / 2) / total
        below, above = (self.at(method, tally.values, parameters) for method in ("logcdf", "logsf"))
        return {
            "cvm": (1 / total + count @ (count**2 - 1) / total**2) / 12 + count @ (np.exp(below) - middle) ** 2,
            "ad": -total - 2 * count @ (middle * below + (1 - middle) * above),
        }

    def fit(self, tally: Tally) -> np.ndarray:
        first = np.array(self.estimate(tally))
        if not tally.cut_off.any():
            return first
        is_location, count = np.array(self.parameters) == "mu", tally.seen.sum()

        def moved(steps: np.ndarray) -> np.ndarray:
            return np.where(is_location, first + steps, first * np.exp(steps))

        def cost(steps: np.ndarray) -> float:
            return -self.log_likelihood(tally, moved(steps)) / count

        with np.errstate(invalid="ignore", over="ignore"):
            return moved(optimize.minimize(cost, np.zeros(len(first)), method="BFGS").x)


FAMILIES = {
    "weibull": Family(["shape", "scale"], stats.weibull_min, lambda shape, scale: (shape, 0, scale), _weibull),
    "lognormal": Family(["mu", "sigma"], stats.lognorm, lambda mu, sigma: (sigma, 0, np.exp(mu)), _lognormal),
    "gamma": Family(["shape", "scale"], stats.gamma, lambda shape, scale: (shape, 0, scale), _gamma),
    "exponential": Family(["mean"], stats.expon, lambda mean: (0, mean), lambda tally: [tally.mean(tally.values)]),
}


class TooFewValues(InputError):
    """The log has too little of this quantity to fit a law to."""


def fit_quantity(jobs: pd.DataFrame, quantity: str, *, censor: bool = False, **options: Any) -> "Fits":
    """Fit one of `QUANTITIES`. With `censor`, a runtime at its limit counts as one that would have been longer."""
    if quantity not in QUANTITIES:
        raise unknown("quantity", quantity, QUANTITIES)
    if censor and quantity != "runtime":
        raise InputError("only runtimes are cut off at a limit")
    submit = whole_numbers(jobs, "submit")
    order = slice(None) if (submit[1:] >= submit[:-1]).all() else np.argsort(submit, kind="stable")
    values: np.ndarray
    if quantity == "runtime":
        values, options["censored"] = whole_numbers(jobs, "runtime")[order], at_limit(jobs)[order] if censor else None
    elif quantity == "wait":
        values = jobs.wait.to_numpy(float, na_value=np.nan)[order] if "wait" in jobs else np.zeros(0)
    elif quantity == "interarrival":
        values = np.diff(submit[order])
    elif quantity == "demand":
        values = typical_demand(jobs)
    else:
        arrivals = hourly_arrivals(jobs)
        values, options["weights"] = HOUR / arrivals[arrivals > 0], arrivals[arrivals > 0]
    try:
        return Fits(values, **options)
    except TooFewValues as error:
        raise TooFewValues(f"can't fit the {quantity} of {Metadata(jobs).source}: {error}") from error


def at_limit(jobs: pd.DataFrame) -> np.ndarray:
    """Whether each job ran for 99% of its request or more, and not over five minutes past it."""
    runtime, limit = whole_numbers(jobs, "runtime"), whole_numbers(jobs, "requested_time", missing=0)
    return (limit > 0) & (runtime >= 0.99 * limit) & (runtime <= limit + _GRACE_SECONDS)


class Fits:
    """Weibull, log-normal, gamma and exponential fits to the positive `values`; `n` counts those, and `zeros` the rest.

    Give the values in order of time. Neighbours are alike, so intervals are the jackknife's over 30 blocks of them.
    `shapes` draws `resamples` of those blocks. With 0 there are no intervals either.
    `weights` say how many jobs each value stands for, and `censored` marks values that would have been larger.
    """

    def __init__(
        self,
        values: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        resamples: int = 200,
        seed: int = 0,
    ) -> None:
        self._resample_count, self._seed = require_whole("resamples", resamples, 0), require_whole("seed", seed, 0)
        numbers = np.asarray(values, float)
        if numbers.ndim != 1 or (numbers < 0).any() or np.isinf(numbers).any():
            raise InputError("a law is fitted to a list of finite values that aren't negative")
        counts = np.broadcast_to(1.0 if weights is None else np.asarray(weights, float), numbers.shape)
        is_cut = np.broadcast_to(False if censored is None else np.asarray(censored, bool), numbers.shape)
        if not (counts >= 0).all():
            raise InputError("weights can't be negative or missing")
        keep = (numbers > 0) & (counts > 0)
        self.zeros, self.n = round(counts[numbers == 0].sum()), round(counts[keep].sum())
        codes, distinct = pd.factorize(numbers[keep], sort=True)
        counts, is_cut = counts[keep], is_cut[keep]
        seen = counts * ~is_cut
        self._tally = Tally(distinct, *(np.bincount(codes, part, len(distinct)) for part in (seen, counts - seen)))
        if len(codes) < FEWEST_VALUES or np.count_nonzero(self._tally.seen) < 2:
            raise TooFewValues(
                f"it takes {FEWEST_VALUES} positive values that aren't all alike, and there are {len(codes):,} "
                f"({np.count_nonzero(self._tally.seen):,} distinct)"
            )
        self.censored = round(self._tally.cut_off.sum())
        self._bin_values, self._blocks = _binned_blocks(self._tally, codes, seen, counts - seen)
        fitted_to = self._resampled(np.ones(len(self._blocks[0]))) if self.censored else self._tally
        self._estimates = {name: family.fit(fitted_to) for name, family in FAMILIES.items()}

    def table(self) -> pd.DataFrame:
        """A row for each family, best AIC first, with `loglik`, `aic`, `ks`, `cvm` and `ad`."""
        rows = []
        for name, family in FAMILIES.items():
            estimate = self._estimates[name]
            loglik = family.log_likelihood(self._tally, estimate)
            row = {"family": name, "loglik": loglik, "aic": 2 * len(estimate) - 2 * loglik}
            row["ks"] = family.ks_distance(self._tally, estimate)
            rows.append(row | family.squared_distances(self._tally, estimate))
        return pd.DataFrame(rows).sort_values("aic", ignore_index=True)

    def parameters(self, family: str) -> dict[str, Interval]:
        """The family's parameters by name, with 95% intervals."""
        if family not in FAMILIES:
            raise unknown("family", family, FAMILIES)
        estimates = np.array([self._estimates[family], *(found[family] for found, _ in self._without_each_block)])
        return {
            name: jackknife(values) if name == "mu" else _positive_interval(values)
            for name, values in zip(FAMILIES[family].parameters, estimates.T, strict=True)
        }

    def lead(self, family: str) -> Interval:
        """The best other family's KS distance less this one's. Above zero, this one wins by the paper's criterion."""
        if family not in FAMILIES:
            raise unknown("family", family, FAMILIES)

        def of(distances: dict[str, float]) -> float:
            return min(value for name, value in distances.items() if name != family) - distances[family]

        whole = dict(self.table()[["family", "ks"]].to_numpy())
        return jackknife(np.array([of(whole), *(of(ks) for _, ks in self._without_each_block)]))

    def quantiles(self, shares: ArrayLike) -> np.ndarray:
        """The data's. Missing where so many values were cut off that the share is never reached."""
        return np.append(self._tally.values, np.nan)[np.searchsorted(self._tally.distribution() + 1e-12, shares)]

    def curves(self, points: int = 60) -> pd.DataFrame:
        """Points for survival and Q-Q plots: a `share` and its `value`, and each family's survival and quantile."""
        reach = np.log(min(self.n, 10**4))
        table = pd.DataFrame({"share": special.expit(np.linspace(-min(reach, 5), reach, points))})
        table = table.assign(value=self.quantiles(table.share)).dropna()
        table["survival"] = 1 - self._tally.distribution()[np.searchsorted(self._tally.values, table.value)]
        for name, family in FAMILIES.items():
            table[f"{name}_survival"] = family.at("sf", table.value, self._estimates[name])
            table[f"{name}_quantile"] = family.at("ppf", table.share, self._estimates[name])
        return table

    def shapes(self) -> pd.DataFrame:
        """Skewness and kurtosis (3 for a normal law) of the data, and in the following rows of each resample."""
        count, rows = len(self._blocks[0]), []
        copies = np.random.default_rng(self._seed).multinomial(count, [1 / count] * count, self._resample_count)
        for tally in [self._tally, *self._tallies(copies)]:
            centred = tally.values - tally.mean(tally.values)
            second, third, fourth = (tally.mean(centred**power) for power in (2, 3, 4))
            rows.append({"skewness": third / second**1.5, "kurtosis": fourth / second**2})
        return pd.DataFrame(rows)

    def _resampled(self, copies: np.ndarray) -> Tally:
        seen, cut_off = (copies @ part for part in self._blocks)
        return Tally(*(column[seen + cut_off > 0] for column in (self._bin_values, seen, cut_off)))

    def _tallies(self, copies: np.ndarray) -> list[Tally]:
        """One for each row of the blocks' copies, unless its values are all alike."""
        return [tally for tally in map(self._resampled, copies) if np.count_nonzero(tally.seen) > 1]

    @cached_property
    def _without_each_block(self) -> list[tuple[dict[str, np.ndarray], dict[str, float]]]:
        """Each family's parameters and KS distance."""
        draws = []
        for tally in self._tallies(1 - np.eye(len(self._blocks[0]))) if self._resample_count else []:
            estimates = {name: family.fit(tally) for name, family in FAMILIES.items()}
            draws.append((estimates, {name: FAMILIES[name].ks_distance(tally, own) for name, own in estimates.items()}))
        return draws


def _binned_blocks(tally: Tally, codes: np.ndarray, *parts: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Narrow bins on the log scale, each as its geometric mean, and each part's counts by block of time and bin."""
    logs, counts = np.log(tally.values), tally.seen + tally.cut_off
    bin_of = np.unique(((logs - logs[0]) / np.ptp(logs) * _BINS).astype(int), return_inverse=True)[1]
    values = np.exp(np.bincount(bin_of, logs * counts) / np.bincount(bin_of, counts))
    blocks = min(_BLOCKS, len(codes))
    bins = np.array_split(bin_of[codes], blocks)
    return values, [
        np.array([np.bincount(*pair, len(values)) for pair in zip(bins, np.array_split(part, blocks), strict=True)])
        for part in parts
    ]


def _positive_interval(estimates: np.ndarray) -> Interval:
    _, low, high = np.exp(jackknife(np.log(estimates)))
    return Interval(float(estimates[0]), float(low), float(high))
