from datetime import date

import numpy as np
import pandas as pd
import pytest
from helpers import HOUR, jobs_of
from scipy.signal import lfilter

from casestudies import InputError, job_table, simulate
from casestudies import estimators as e
from casestudies.base.clock import unix_seconds
from casestudies.sites import trestles_site


def test_both_factors_and_the_jobs_left_out():
    jobs = jobs_of((0, 60, 1, 600), (0, 59, 1, 600), (0, 100, 1, None), (0, 100, 1, 100), wait=[120, 5, 0, None])
    factors = e.expansion_factors(jobs)
    assert factors.expansion.to_dict() == {0: 3, 2: 1}
    assert factors.requested_expansion.tolist() == pytest.approx([1.2, np.nan], nan_ok=True)
    with pytest.raises(InputError, match="records no waits"):
        e.expansion_factors(jobs.assign(wait=pd.NA))


def test_a_job_belongs_to_the_local_day_on_which_it_starts():
    midnight = unix_seconds(date(2011, 7, 2), "America/Los_Angeles")
    waits = 100 * np.arange(20)  # Factors 1 to 20, so 95% of them are at most 19.
    start = np.append(np.full(20, midnight), [midnight - 1, midnight + 50 * HOUR])
    columns = {"submit": start - [*waits, 0, 0], "start": start, "runtime": 100, "cores": 1, "requested_time": 200}
    days = e.daily_turnaround(job_table(columns, cores=20, timezone="America/Los_Angeles"))
    assert days.jobs.tolist() == [1, 20, 0, 1]
    assert days.p95_expansion.tolist() == pytest.approx([1, 19, np.nan, 1], nan_ok=True)
    assert days.p95_requested_expansion[1] == 10
    assert days.utilization_percent[1] == pytest.approx(100 * 2099 / (20 * 24 * HOUR))


def test_the_bins_of_table_1():
    days = pd.DataFrame(
        {"utilization_percent": [39.9, 40, 90, 100, 104, 55], "p95_expansion": [1.49, 1.5, 2, 1, 9, None]}
    )
    table = e.utilization_ranges(days).set_index("range")
    assert table.days.tolist() == [1, 1, 0, 0, 0, 0, 3]
    assert table.iloc[[0, 1, 6], 1:].to_numpy().tolist() == [[1, 1], [0, 1], [1, 1]]


def test_size_weighted_by_service_units():
    totals = e.turnaround_summary(jobs_of((0, 900, 1), (0, 100, 10), wait=[0, 7200]))
    assert (totals["mean_cores"], totals["mean_wait_hours"]) == (5.5, 1)
    assert totals["weighted_cores"] == pytest.approx((900 + 10 * 1000) / 1900)


def test_the_outlier_finder_tells_the_causes_apart():
    flood = [(0, 60, 1, 60)] * 30
    overlong = [(time, 60, 1, 48 * HOUR) for time in (0, 10**6)]
    rows = [*flood, *overlong, (0, 60, 1, 60), (0, 60, 1, None), (0, 60, 1, 60), (0, 60, 1, 60)]
    users = ["flood"] * 30 + ["long"] * 2 + ["unlucky", "silent", None, "fine"]
    jobs = jobs_of(*rows, user=users, start=np.array(rows)[:, 0].astype(int) + ([6000] * 35 + [5940]))
    table = e.outlier_users(jobs).set_index("user")
    causes = {"flood": "flooding", "long": "overlong requests", "silent": "requests unknown", "unlucky": "neither"}
    assert table.cause.to_dict() == causes
    assert table.share_percent["flood"] == pytest.approx(100 * 30 / 35)
    assert e.outlier_users(jobs, above=1000).empty


def knees(curve, count):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        x, noise = rng.uniform(20, 100, 365), lfilter([0.2], [1, -0.5], rng.normal(size=365))
        yield e.find_knee(x, curve(x) + noise, rng, resamples=200)


@pytest.mark.parametrize("planted", [60, 87])
def test_a_planted_knee_is_recovered(planted):
    found = pd.DataFrame(knees(lambda x: 0.002 * x + 0.08 * np.maximum(x - planted, 0), 60))
    assert (found.reason == "knee").all()
    assert found["at"].mean() == pytest.approx(planted, abs=0.5)
    assert ((found.low <= planted) & (planted <= found.high)).mean() >= 0.85
    assert (found.high - found.low).mean() < 8


@pytest.mark.parametrize(
    "curve",
    [lambda x: 0 * x, lambda x: 0.03 * x, lambda x: 0.05 * np.minimum(x, 70), lambda x: -0.05 * np.minimum(x, 70)],
)
def test_no_knee_in_a_line_a_plateau_or_a_fall_that_ends(curve):
    assert np.mean([knee.reason == "no knee" for knee in knees(curve, 60)]) >= 0.9


def test_no_knee_without_noise_or_data():
    rng, x = np.random.default_rng(0), np.arange(100.0)
    assert e.find_knee(x, 3 * x + 1, rng).reason == e.find_knee(x, 0 * x, rng).reason == "no knee"
    assert e.find_knee(x[:39], x[:39], rng).reason == e.find_knee(0 * x, x, rng).reason == "too few points"


@pytest.mark.parametrize("machine", ["trestles", "ranger", "kraken"])
def test_a_site_model_offers_the_published_inputs(machine):
    site = trestles_site(machine)
    jobs, given = site.workload(np.random.default_rng(0)), site.parameters
    work = jobs.cores * jobs.runtime
    assert work.sum() / (given["cores"] * (site.end - site.start)) == pytest.approx(given["load"], rel=0.01)
    assert jobs.runtime.mean() / HOUR == pytest.approx(given["mean_runtime_hours"], rel=0.06)
    assert jobs.cores.median() == given["median_cores"]
    assert jobs.cores.mean() == pytest.approx(given["mean_cores"], rel=0.1)
    assert np.average(jobs.cores, weights=work) == pytest.approx(given["weighted_cores"], rel=0.35)
    assert (jobs.runtime <= jobs.requested_time).all()
    assert "wait" not in jobs


def test_trestles_odd_users_and_limits():
    site = trestles_site()
    jobs = site.workload(np.random.default_rng(0))
    overlong = jobs[jobs.user.str.startswith("overlong")]
    assert ((jobs.user == "flooder").sum(), overlong.user.nunique(), len(overlong)) == (5000, 4, 840)
    assert overlong.runtime.between(60, 120).all()
    assert jobs.requested_time.max() > 48 * HOUR
    assert simulate(jobs[:20_000], site.policy(), machine=site.machine()).attrs["skipped"] == {}


def test_a_higher_load_has_the_same_jobs_and_more():
    def jobs_at(load):
        jobs = trestles_site().steady(load, 3).workload(np.random.default_rng(0))
        return set(zip(jobs.submit, jobs.runtime, jobs.cores, jobs.user, strict=True))

    assert jobs_at(0.6) < jobs_at(0.9)
