"""A 95% interval holds the truth about that often, also where values are correlated or skewed."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

from casestudies import simulate
from casestudies.estimators import block_interval, find_knee, interval_around, intervals, mean_interval
from casestudies.estimators.fits import Fits
from casestudies.simulators import compare_policies
from casestudies.workloads import poisson_jobs

POSITIVE = (0, np.inf)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def correlated(correlation, shape, rng):
    """Rows of standard normal values, each of which has this correlation with the one before."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], noise)


def coverage(estimates, truth):
    return np.mean([low <= truth <= high for _, low, high, *_ in estimates])


@pytest.mark.parametrize("correlation", [0, 0.99])
def test_the_mean_of_a_series(correlation, rng):
    estimates = [block_interval(series, 20) for series in correlated(correlation, (500, 2000), rng)]
    assert 0.92 < coverage(estimates, 0) < 0.98  # Student's interval for the blocks gives 77% at 0.99.


@pytest.mark.parametrize("within", [(-np.inf, np.inf), POSITIVE])
def test_the_mean_wait_of_a_busy_queue(within, rng):
    """M/M/1 at a load of 0.9, by Lindley's recursion. Student's interval for the blocks gives 81%."""
    ahead = (rng.exponential(1, (400, 8000)) - rng.exponential(1 / 0.9, (400, 8000))).cumsum(axis=1)
    waits = (ahead - np.minimum.accumulate(np.minimum(ahead, 0), axis=1))[:, 2000:]
    estimates = [block_interval(run, within=within) for run in waits]
    assert coverage(estimates, 9) > 0.89
    assert all(low > 0 for _, low, _ in estimates) == (within == POSITIVE)


@pytest.mark.parametrize(("law", "within"), [(stats.expon(), POSITIVE), (stats.beta(1, 6, scale=100), (0, 100))])
def test_a_few_replications_of_a_bounded_quantity(law, within, rng):
    table = pd.DataFrame({"group": np.arange(2000) // 4, "value": law.rvs(2000, random_state=rng)})
    found = intervals(table, "value", "group", within=within)
    assert ((within[0] < found.low) & (found.high < within[1])).all()
    assert 0.92 < coverage(found[["mean", "low", "high"]].to_numpy(), law.mean()) < 0.98


def test_bounds_at_the_edges():
    assert mean_interval([0, 0, 0], within=POSITIVE) == block_interval([0] * 20, within=POSITIVE) == (0, 0, 0)
    assert interval_around(0, [0, 0, 0, 8], within=POSITIVE).low == 0
    assert mean_interval([-1, -2, -9], within=(-np.inf, 0)) == -1 * mean_interval([1, 2, 9], within=POSITIVE)
    assert np.isnan(interval_around(1, [2, None])[1:]).all()


@pytest.mark.parametrize("correlation", [0, 0.99])
def test_fitted_parameters(correlation, rng):
    fits = [Fits(np.exp(5 + 2 * series)) for series in correlated(correlation, (50, 3000), rng)]
    for name, truth in {"mu": 5, "sigma": 2}.items():  # Resampling the blocks gives about 70% at 0.99.
        assert coverage([fit.parameters("lognormal")[name] for fit in fits], truth) >= 0.88
    assert all(fit.parameters("exponential")["mean"].low > 0 for fit in fits)


@pytest.mark.parametrize(("planted", "correlation", "noise"), [(87, 0.5, 0.23), (75, 0.9, 0.3), (75, 0.5, 0.05)])
def test_the_knee(planted, correlation, noise, rng):
    """With little noise, the interval is narrower than the steps between the knots that are tried."""
    knees = []
    for days, errors in correlated(correlation, (80, 2, 365), rng):
        x = 20 + 80 * stats.norm.cdf(days)
        knees.append(find_knee(x, 0.06 * np.maximum(x - planted, 0) + noise * errors, rng, resamples=20))
    knees = [knee for knee in knees if knee.reason == "knee"]
    assert len(knees) > 70
    assert coverage(knees, planted) > 0.91


def test_the_change_between_two_policies(rng):
    def jobs(count):
        return poisson_jobs(count, 8, 0.29, 600, rng).assign(cores=rng.integers(1, 5, count))

    long = jobs(500_000)
    truth = simulate(long, "easy").wait.mean() - simulate(long, "fcfs").wait.mean()
    table = compare_policies({number: jobs(4000) for number in range(100)}, ["fcfs", "easy"])
    changes = table.query("policy == 'easy' and measure == 'mean_wait_seconds'")[["change", "low", "high"]]
    assert coverage(changes.to_numpy(), truth) >= 0.85  # The plain jackknife gives 77%.
