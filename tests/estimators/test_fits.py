"""Fitted laws: against R's fitdistrplus, against scipy, and on planted parameters."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE, assert_refused, jobs_of, run, write_busy_log
from scipy import stats

from casestudies import InputError, read_log
from casestudies.estimators.fits import Fits, at_limit, fit_quantity
from casestudies.estimators.screening import screen_families


def estimates(fits, family):
    return [value.mean for value in fits.parameters(family).values()]


def test_fits_agree_with_fitdistrplus(shared, real_logs):
    reference = pd.read_csv(shared / "reference" / "fits.csv")
    assert len(reference) == 16
    for (log, quantity), rows in reference.groupby(["log", "quantity"]):
        fits = fit_quantity(read_log(shared / "traces" / f"{log}.swf.gz"), quantity, resamples=0)
        ours = fits.table().set_index("family")
        for row in rows.itertuples():
            assert fits.n == row.n
            assert estimates(fits, row.family) == pytest.approx(pd.Series([row.param1, row.param2]).dropna(), rel=1e-3)
            for name in ["loglik", "ks", "cvm"]:
                assert ours.loc[row.family, name] == pytest.approx(getattr(row, name), rel=1e-3)
            if np.isfinite(row.ad):  # R's overflows in the tail.
                assert ours.ad[row.family] == pytest.approx(row.ad, rel=1e-3)


@pytest.mark.parametrize(
    ("family", "law", "planted"),
    [
        ("weibull", stats.weibull_min(0.42, 0, 6200), [0.42, 6200]),
        ("lognormal", stats.lognorm(1.3, 0, np.exp(-0.22)), [-0.22, 1.3]),
        ("gamma", stats.gamma(3, 0, 50), [3, 50]),
    ],
)
def test_a_planted_law_is_found_even_when_a_fifth_is_cut_off(family, law, planted):
    values, limit = law.rvs(50_000, random_state=1), law.ppf(0.8)
    whole, cut = Fits(values, resamples=40), Fits(np.minimum(values, limit), censored=values > limit, resamples=0)
    assert whole.lead(family).low > 0 > whole.lead("exponential").high
    for fits in (whole, cut):
        assert fits.table().family[0] == family
        assert fits.table().ks[0] < 0.01
        assert estimates(fits, family) == pytest.approx(planted, rel=0.05)
    assert (cut.censored, cut.table().cvm.isna().all()) == ((values > limit).sum(), True)


def test_a_censored_fit_is_scipys():
    rng = np.random.default_rng(0)
    values, limits = 100 * rng.weibull(0.7, 300), rng.choice([50, 400], 300)
    seen, is_cut = np.minimum(values, limits), values > limits
    shape, _, scale = stats.weibull_min.fit(stats.CensoredData.right_censored(seen, is_cut), floc=0)
    assert estimates(Fits(seen, censored=is_cut, resamples=0), "weibull") == pytest.approx([shape, scale], rel=1e-3)


def test_weights_are_repeats():
    rng = np.random.default_rng(0)
    values, weights = rng.integers(0, 50, 40), rng.integers(0, 9, 40)
    weighted, repeated = Fits(values, weights=weights), Fits(np.repeat(values, weights))
    pd.testing.assert_frame_equal(weighted.table(), repeated.table())
    positive = np.repeat(values, weights)[np.repeat(values, weights) > 0]
    assert (weighted.n, weighted.zeros) == (len(positive), weights.sum() - len(positive))
    assert weighted.shapes().iloc[0].tolist() == pytest.approx([stats.skew(positive), stats.kurtosis(positive) + 3])


def test_intervals_cover_when_values_come_in_arrays():
    def covers(seed):
        arrays = np.repeat(np.random.default_rng(seed).lognormal(5, 2, 120), 25)
        mu = Fits(arrays, resamples=40).parameters("lognormal")["mu"]
        return mu.low < 5 < mu.high

    assert sum(map(covers, range(25))) >= 20  # Resampling single values would cover about 8 times.


def test_screening_finds_the_papers_law_of_waits():
    values = 6200 * np.random.default_rng(0).weibull(0.42, 200_000)  # Given these, plain fitter picks the exponential.
    table = screen_families(Fits(values))
    assert (table.family[0], len(table)) == ("weibull", 8)
    assert screen_families(Fits(stats.fisk(1.2).rvs(5000, random_state=0))).family[0] == "log-logistic"


def test_runtimes_at_their_limit():
    jobs = jobs_of((0, 3500, 1, 3600), (0, 3590, 1, 3600), (0, 3700, 1, 3600), (0, 9000, 1, 3600), (0, 5, 1, None))
    assert at_limit(jobs).tolist() == [False, True, True, False, False]


@pytest.mark.parametrize("values", [[1, 2, 3], [5] * 20, [0] * 20, [-1, *range(20)], [np.inf, *range(20)], []])
def test_what_cant_be_fitted(values):
    with pytest.raises(InputError):
        Fits(values)


def test_the_command(tmp_path):
    log = write_busy_log(tmp_path / "$a$.swf")
    result = run("fit", log, "--of", "interarrival", "--json", "--screen", "--out", tmp_path / "plots")
    totals, gaps = json.loads(result.stdout), np.diff(read_log(log).submit)
    exponential = next(row for row in totals["fits"] if row["family"] == "exponential")
    assert (totals["n"], totals["zeros"]) == ((gaps > 0).sum(), (gaps == 0).sum())
    assert exponential["parameters"] == pytest.approx({"mean": gaps[gaps > 0].mean()})
    assert exponential["ks"] == pytest.approx(stats.kstest(gaps[gaps > 0], "expon", (0, gaps[gaps > 0].mean()))[0])
    assert len(totals["screened"]) == 8
    assert len(list((tmp_path / "plots").glob("interarrival_*"))) == 4
    assert "1,500 positive values" in run("fit", log, "--of", "runtime", "--resamples", 0).stdout
    assert_refused(run("fit", SAMPLE, "--of", "wait"), "can't fit the wait")
    assert_refused(run("fit", SAMPLE, "--of", "waits"), "Did you mean 'wait'")
