"""The Newcastle site model, the Pareto front, and the notebook on a reader's pool."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_refused, run

from casestudies import InputError
from casestudies.base.clock import local_times
from casestudies.estimators import pareto_front
from casestudies.simulators.desktop import write_pool
from casestudies.sites import Reconstruction, newcastle_site
from casestudies.sites.newcastle.year import METRICS, combinations, conclusions, savings


def fortnight(**changes):
    """The last week of the spring term, and the first of the vacation, in which the clocks change."""
    return newcastle_site(first_day=date(2010, 3, 22), days=14, **changes).pool(np.random.default_rng(0))


@pytest.fixture(scope="module")
def pool():
    return fortnight()


def test_the_computers_are_those_of_the_paper(pool):
    computers = pool.computers
    assert (len(computers), computers.cluster.nunique()) == (1359, 35)
    assert computers.location.nunique() < 35
    watts = computers.groupby("type")[["active_watts", "idle_watts", "sleep_watts"]].agg(["min", "max"])
    assert watts.T.to_dict("list") == {
        "High End": [114, 114, 67, 67, 3, 3], "Legacy": [100, 180, 50, 80, 4, 4], "Normal": [57, 57, 40, 40, 2, 2],
    }  # fmt: skip


def test_people_keep_to_opening_hours_terms_and_the_day(pool):
    rooms = pool.computers.take(pool.logins.computer.cat.codes)
    login, last_second = (local_times(t, pool.timezone) for t in (pool.logins.login, pool.logins.logout - 1))
    for times in (login, last_second):
        assert (
            (times.hour >= rooms.opens) & (times.hour < rooms.closes) & (times.day_of_week < rooms.days_per_week)
        ).all()
    by_day, by_hour = login.day.value_counts(), login.hour.value_counts()
    assert by_day[23] > 3 * by_day[30]
    assert by_day[23] > 2 * by_day[27]
    assert by_hour.idxmin() in (4, 5)
    assert by_hour.idxmax() in (12, 13, 14)


def test_more_jobs_leave_the_logins_and_the_earlier_jobs_alone(pool):
    busier = fortnight(jobs=1_100_000)
    pd.testing.assert_frame_equal(busier.logins, pool.logins)
    assert len(busier.jobs) == 2 * len(pool.jobs)
    assert len(pool.jobs.drop_duplicates().merge(busier.jobs.drop_duplicates())) == len(pool.jobs.drop_duplicates())


@pytest.mark.slow
def test_the_reconstructions_year_is_full_size_bursty_and_heavy_tailed():
    pool = Reconstruction.load("newcastle").site().pool(np.random.default_rng(0))
    assert len(pool.logins) >= 1_000_000
    assert len(pool.jobs) >= 250_000
    assert 79_000 < (local_times(pool.logins.login, pool.timezone).hour == 13).sum() < 197_000
    daily = pd.Series(np.bincount((pool.jobs.submit - pool.start) // 86400))
    assert daily.max() > 5 * daily.median()
    assert pool.jobs.runtime.quantile(0.99) > 10 * pool.jobs.runtime.median()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"login": 5}, "Did you mean 'logins'"), ({"jobs": -1}, "jobs must be"), ({"days": 366}, "past the end")],
)
def test_bad_parameters_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        newcastle_site(**changes)


def test_the_pareto_front_keeps_ties_and_drops_the_beaten():
    table = pd.DataFrame([(1, 5), (2, 2), (2, 2), (2, 3), (5, 1), (6, 1), (0, np.nan)], list("abcdefg"), ["x", "y"])
    assert "".join(table.index[pareto_front(table, ["x", "y"])]) == "abce"


@pytest.mark.slow
def test_the_notebook_on_a_readers_pool(tmp_path):
    name = "=my $pool$ {x}, 'b'"
    write_pool(fortnight(), tmp_path / name)
    arguments = ["reproduce", "newcastle", "--quick", "-p", f"pool_folder={name}", "-p", "timezone=Europe/London"]
    result = run(*arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert set(pd.read_csv(tmp_path / "build" / "scorecard.csv").evidence) == {"other real log"}
    daily = pd.read_csv(tmp_path / "build" / "newcastle" / "fig6_jobs.csv")
    assert (daily.date[0], daily.jobs.sum()) == ("2010-03-22", len(fortnight().jobs))

    with (tmp_path / name / "logins.csv").open("a") as file:
        file.write("nowhere,2010-03-23 10:00,2010-03-23 11:00\n")
    assert_refused(run(*arguments, cwd=tmp_path), "unknown computer 'nowhere'")


@pytest.mark.slow
def test_the_notebook_on_a_pool_too_small_to_tell_much(tmp_path):
    result = run("reproduce", "newcastle", "--quick", "-p", f"pool_folder={ROOT / 'tests/data/pool'}", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert set(pd.read_csv(tmp_path / "build" / "claims.csv")["size"]) == {"untestable"}


def test_twelve_weeks_have_the_years_share_of_term_days():
    def share_in_term(site):
        p = site.parameters
        days = pd.date_range(p["first_day"], periods=p["days"]).date
        return np.mean([any(first <= day <= last for first, last in p["terms"]) for day in days])

    site = newcastle_site()
    assert share_in_term(site.around_summer_term(84)) == pytest.approx(share_in_term(site), abs=0.01)
    assert site.around_summer_term(365) == site


def test_the_site_reads_the_policies():
    policies = newcastle_site(rb1_wakes=True, u4_reading="no n", young_job_minutes=7).policies()
    assert (len(policies), policies["RB1"].wakes, policies["RB4"].wakes) == (12, True, False)
    assert (policies["U3"].minutes, policies["U4"].minutes) == (7, 0)
    with pytest.raises(InputError, match="u4_reading"):
        newcastle_site(u4_reading="next door").policies()


def test_the_papers_best_case_needs_a_reboot_at_closing_to_be_the_only_one_that_wakes():
    def saved_percent(**changes):
        site = Reconstruction.load("newcastle").site().changed(**changes).around_summer_term(84)
        runs = combinations(site, site.pool(np.random.default_rng(0)), 0, ["P3"], ["U1"], ["RB1", "RB2"])
        return savings(runs.overhead_minutes, "reboot").RB2.item()

    assert saved_percent() > 50
    assert saved_percent(rb1_wakes=True) < 25


def test_vacations_get_their_share_of_the_years_jobs():
    term, vacation = (
        len(newcastle_site(first_day=day, days=7, vacation_jobs=3).pool(np.random.default_rng(0)).jobs)
        for day in (date(2010, 3, 1), date(2010, 8, 2))
    )
    assert vacation == pytest.approx(3 * term, abs=2)


def test_conclusions_recover_planted_savings():
    factors = {"power": {"P1": 1, "P2": 3, "P3": 5, "P4": 2}, "seat": {"U1": 1, "U2": 0.6, "U3": 0.5, "U4": 0.9}}
    factors["reboot"] = {"RB1": 1, "RB2": 0.8, "RB3": 0.7, "RB4": 0.96}
    index = pd.MultiIndex.from_product(factors.values(), names=factors)
    planted = np.prod([index.get_level_values(part).map(by_name) for part, by_name in factors.items()], axis=0)
    found = conclusions(pd.DataFrame(dict.fromkeys(METRICS, planted), index))
    expected = {
        "energy_p3_u3_rb2": 20,
        "energy_largest": 30,
        "energy_upper_quartile": 30,
        "overhead_smallest": 30,
        "overhead_p3_u1_rb2": 20,
        "rb2_beats_rb1": 16,
        "evictions_largest": 50,
        "u1_evicts_most": 10,
        "overhead_p2_p3": 1.5,
        "energy_p2_p3": -400,
        "rb3_best_overhead": 12.5,
        "rb3_moves_fewest": 12.5,
        "rb2_best_under_p3": -100 / 7,
        "reboot_evictions_p2": -25,
        "reboot_evictions": 100 / 6,
        "rb4_like_rb1": 4,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)
