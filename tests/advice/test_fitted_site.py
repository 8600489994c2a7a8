"""Sites with planted rules: the model must find them, and must not look at the half that it is scored on."""

import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, submissions

from casestudies import InputError, job_table, simulate
from casestudies.advice import FittedSite
from casestudies.advice.fitted.calibration import WaitCalibration
from casestudies.advice.fitted.inferred import infer_site
from casestudies.base.clock import DAY, HOUR
from casestudies.estimators import peak_cores
from casestudies.simulators import Easy, Limits, Machine, Outage, Policy


def recorded(*schedules, cores):
    return job_table(pd.concat(schedules).sort_values("submit", kind="stable"), cores=cores)


def miss(model, name="model"):
    waits = model.score().mean_seconds
    return np.exp(abs(np.log((waits[name] + 1) / waits["recorded"])))


@pytest.fixture(scope="module")
def smaller_than_stated():
    return recorded(simulate(submissions(), cores=64), cores=128)


def test_lost_capacity_is_found_and_what_ifs_agree_with_the_true_site(smaller_than_stated):
    model = FittedSite(smaller_than_stated)
    assert model.rules().loc["usable cores", "fit 1"] == "64"
    assert miss(model) < 1.15 < 3 < miss(model, "plain EASY")
    effects = model.what_ifs(more_cores=0.25).set_index("what_if")
    before, after = (simulate(submissions(), cores=n).query(f"submit >= {model.middle}").wait.mean() for n in (64, 80))
    assert effects["mean"]["25% more cores"] == pytest.approx(100 * (after / before - 1), abs=8)
    assert effects.high["25% more cores"] < 0 < effects.low["10% more work"]


def test_the_second_halfs_outcomes_are_never_seen(smaller_than_stated):
    model, other = FittedSite(smaller_than_stated), smaller_than_stated.copy()
    other.loc[other.submit >= model.middle, ["wait", "start", "end"]] += 5 * DAY
    scores = model.score(), FittedSite(other).score()
    pd.testing.assert_frame_equal(*(score.drop("recorded") for score in scores))
    cuts = model.cuts()
    assert cuts.model[0] == pytest.approx(scores[0].mean_seconds["model"])
    assert cuts.recorded.between(cuts.low, cuts.high).tolist() == [True] * 3
    assert scores[1].mean_seconds["recorded"] - scores[0].mean_seconds["recorded"] == pytest.approx(5 * DAY)


@pytest.mark.slow
def test_a_limit_on_running_jobs_is_found():
    policy = Policy(Easy(), limits=Limits(user_running_jobs=3))
    model = FittedSite(recorded(simulate(submissions(), policy, cores=256), cores=256))
    assert set(model.rules().loc["a user's running jobs"]) == {"3"}
    assert miss(model) < 1.15


@pytest.mark.slow
def test_partitions_are_found():
    parts = [simulate(submissions().query(f"queue == '{name}'"), cores=n) for name, n in [("big", 80), ("small", 24)]]
    model = FittedSite(recorded(*parts, cores=None))
    assert model.rules().loc["usable cores", "fit 1"] == "separate by queue: big 80, small 24"
    assert miss(model) < 1.3


def test_outages_are_found():
    down = [(10 * DAY, 11 * DAY), (30 * DAY, 32 * DAY)]
    jobs = simulate(submissions(), machine=Machine(64, outages=[Outage(*span) for span in down]))
    found = infer_site(jobs, 42 * DAY).outages
    # The machine drains before each, which looks the same.
    assert all(any(start - 12 * HOUR < first and last <= end for start, end in down) for first, last in found)
    assert sum(last - first for first, last in found) >= 3 * DAY


@pytest.mark.slow
def test_holds_are_left_out_where_the_log_has_eligible_times():
    schedule = recorded(simulate(submissions(), cores=64), cores=64)
    held = schedule.assign(eligible=schedule.submit + DAY, start=schedule.start + DAY, wait=schedule.wait + DAY)
    assert FittedSite(held).score().mean_seconds["recorded"] == FittedSite(schedule).score().mean_seconds["recorded"]


@pytest.mark.parametrize("seed", range(5))
def test_calibration_keeps_the_mean_and_the_order(seed):
    rng = np.random.default_rng(seed)
    simulated = rng.exponential(HOUR, 4000).round() * (rng.random(4000) < 0.2 * seed)
    real = (simulated * rng.exponential(2, 4000) + rng.exponential(600, 4000)).round()
    calibration = WaitCalibration(simulated, real, np.ones(4000))
    assert calibration.expected(simulated).mean() == pytest.approx(real.mean())
    assert np.median(calibration.spread(simulated)) == pytest.approx(np.median(real), rel=0.1)
    assert (np.diff(calibration.expected(np.arange(0, 10**6, 100.0))) >= 0).all()


def test_logs_that_cannot_be_fitted(smaller_than_stated):
    with pytest.raises(InputError, match="records no waits"):
        FittedSite(submissions())
    with pytest.raises(InputError, match="100 jobs in each half"):
        FittedSite(smaller_than_stated[:150])


def test_peak_cores_lets_one_job_follow_another():
    jobs = job_table({"submit": 0, "start": [0, 10, 12, 30], "runtime": [10, 10, 3, 0], "cores": [4, 3, 2, 1]})
    assert (peak_cores(jobs), peak_cores(jobs[3:])) == (5, 1)


@pytest.mark.slow
def test_the_archives_second_halves_are_predicted_as_published(real_logs):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "what_ifs.py"))
    table = benchmark["scores"](["KTH-SP2", "SDSC-SP2", "Sandia-Ross", "UniLu-Gaia", *benchmark["UNSEEN"]])
    page = (ROOT / "docs" / "fitted-model.md").read_text(encoding="utf-8")
    for line in benchmark["as_lines"](table):
        assert line in page
