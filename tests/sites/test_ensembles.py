"""History matching on a model whose answers are known, and the stored members."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from casestudies import InputError
from casestudies.estimators import peak_cores, spread, utilization
from casestudies.sites import site_parameters, trestles_site
from casestudies.sites.ensembles.ensemble import Ensemble, members_path
from casestudies.sites.ensembles.hidden import hidden_member_coverage
from casestudies.sites.ensembles.ranges import Input, assumed_inputs, changes_for, guess_at
from casestudies.sites.ensembles.search import Search
from casestudies.sites.published import published_descriptions

INPUTS = [Input("load", low=0.3, high=0.9), Input("variation", low=0.3, high=3.0, is_log=True), Input("idle")]


def one_server(guess, rng):
    """Pollaczek and Khinchine's mean wait, as noisy as a year's. The conclusion is the wait at a tenth less load."""

    def wait(load):
        return load * (1 + guess["variation"] ** 2) / (2 * (1 - load)) * rng.lognormal(0, 0.05)

    return {
        "busy": 100 * guess["load"] + rng.normal(),
        "wait": wait(guess["load"]),
        "relieved": wait(0.9 * guess["load"]),
    }


def search_for(busy=70, wait=3, **changes):
    described = pd.DataFrame({"published": [busy, wait], "tolerance": [5, 0.2 * wait]}, ["busy", "wait"])
    return replace(Search(INPUTS, one_server, described, waves=3, wave_runs=30, finalists=40, repeats=2), **changes)


def finished(search, runs=None):
    return list(search.stages(runs, workers=1))[-1]


@pytest.fixture(scope="module")
def runs():
    return finished(search_for())


def test_members_fit_and_stay_spread_where_nothing_is_described(runs):
    search = search_for()
    worst = search.chosen(runs)
    members = pd.DataFrame(search.guesses(runs, worst.index))
    assert len(members) == 24
    assert worst.max() <= 1
    assert members.load.between(0.63, 0.77).all()
    assert (members.load * (1 + members.variation**2) / (2 * (1 - members.load))).between(2.2, 3.8).all()
    assert np.ptp(members.idle) > 0.85
    assert search.conflict(runs) == []


def test_a_stopped_search_goes_on_to_the_same_runs(runs, tmp_path):
    runs[runs.stage < 2].to_parquet(tmp_path / "runs.parquet")
    pd.testing.assert_frame_equal(finished(search_for(), pd.read_parquet(tmp_path / "runs.parquet")), runs)


def test_the_search_never_sees_a_conclusion(runs):
    blinded = finished(search_for(observe=lambda guess, rng: one_server(guess, rng) | {"relieved": -1.0}))
    pd.testing.assert_frame_equal(blinded.drop(columns="relieved"), runs.drop(columns="relieved"))


def test_descriptions_that_conflict_are_named():
    search = search_for(busy=85, wait=0.5)
    runs = finished(search, finished(search_for(busy=35, wait=0.5, waves=2, repeats=0)))
    assert search.conflict(runs) == ["busy", "wait"]
    assert search.chosen(runs).min() > 1


def test_the_built_in_test_notices_a_conclusion_that_members_cannot_cover(runs):
    honest = hidden_member_coverage(search_for(), runs).iloc[0]
    assert (honest.conclusion, honest.hidden) == ("relieved", 40)
    assert 65 <= honest.covered <= 97
    assert honest.width < honest.unfitted_width / 3
    # Two members have one gap between them, which holds a third of further values.
    assert hidden_member_coverage(search_for(members=2), runs).covered.item() < 60


@pytest.mark.slow
def test_whole_searches_for_hidden_members_cover_their_conclusions():
    rng, covered, widths = np.random.default_rng(5), [], []
    for seed in range(60):
        paper = one_server(guess_at(INPUTS, rng.random(3)), rng)
        search = search_for(paper["busy"], paper["wait"], seed=seed)
        runs = finished(search)
        _, low, high = spread([one_server(g, rng)["relieved"] for g in search.guesses(runs, search.chosen(runs).index)])
        covered.append(low <= paper["relieved"] <= high)
        widths.append(high / low)
    # The tolerances are wider than this model's noise, so the range errs on the safe side of its 80%.
    assert np.mean(covered) >= 0.75
    assert np.median(widths) < 1.6


def test_inputs_cover_their_ranges_evenly():
    shares = (np.arange(1200) + 0.5) / 1200
    assert pd.Series(map(Input("n", low=1, high=4).value_at, shares)).value_counts().to_dict() == dict.fromkeys(
        range(1, 5), 300
    )
    assert [Input("x", low=1.0, high=100.0, is_log=True).value_at(share) for share in (0, 0.5, 1)] == [1, 10, 100]
    assert [Input("reading", choices=("a", "b")).value_at(share) for share in (0, 0.49, 0.5, 1)] == list("aabb")
    with pytest.raises(InputError, match="range of x"):
        Input("x", low=0, high=1, is_log=True)


def test_other_machines_share_only_the_common_inputs():
    guess = {
        "cycle_seconds": 60,
        "weekly_spread": 0.1,
        "load": 0.7,
        "ramp[0]": 1,
        "ramp[1]": 2,
        "ranger.weekly_spread": 0.3,
    }
    assert changes_for("trestles", guess) == {"cycle_seconds": 60, "weekly_spread": 0.1, "load": 0.7, "ramp": [1, 2]}
    assert changes_for("trestles", guess, "ranger") == {"cycle_seconds": 60, "weekly_spread": 0.3}


def test_the_stored_members_lie_in_the_ranges_and_hold_only_inputs():
    ensemble, inputs = Ensemble.load("trestles"), assumed_inputs("trestles")
    assert ensemble.search["members_that_fit"] == len(ensemble) >= 20
    assert set(site_parameters("trestles").parameter) >= set(changes_for("trestles", ensemble.guesses[0]))
    for guess in ensemble.guesses:
        assert list(guess) == [entry.name for entry in inputs]
        for entry in inputs:
            assert guess[entry.name] in entry.choices or entry.low <= guess[entry.name] <= entry.high


def test_no_conclusion_about_trestles_is_a_description():
    assert not published_descriptions("trestles").index.str.contains("strict|loose|knee|ranger|kraken").any()


def test_each_member_has_its_own_users_and_the_same_at_every_point():
    def draw(site, rng, point=None):
        return {"drawn": rng.random(), "load": site.parameters["load"]}

    ensemble = Ensemble.load("trestles", seed=1, workers=1).first(3)
    found = ensemble.run(draw, {"point": [1, 2]})
    assert found.groupby("member").drawn.nunique().eq(1).all()
    assert found.drawn.nunique() == 3
    assert found.drawn[0] == ensemble.rng().random()
    assert found.load[::2].tolist() == ensemble.inputs.load.tolist()
    assert not set(found.drawn) & set(replace(ensemble, seed=2).run(draw).drawn)
    ensemble.run(draw)
    assert ensemble.by_chance("load").nunique() == 1
    assert not set(found.drawn) & set(ensemble.by_chance("drawn"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "has format 2"),
        ({"members": [{"lod": 0.7}] * 2}, "Did you mean 'load'"),
        ({"members": [{"load": 0.7}]}, "two or more members"),
        ({"members": 3}, "is not an ensemble"),
    ],
)
def test_a_bad_file_of_members_is_refused(change, cause, tmp_path):
    (tmp_path / "trestles.json").write_text(json.dumps(json.loads(members_path("trestles").read_text()) | change))
    with pytest.raises(InputError, match=cause):
        Ensemble.load("trestles", tmp_path)


def test_the_plain_guess_gives_the_jobs_of_the_first_release():
    jobs = trestles_site().steady(0.5, 3).workload(np.random.default_rng(0))
    assert (len(jobs), jobs.submit.sum(), jobs.runtime.sum(), jobs.requested_time.sum()) == (
        7987,
        10403327535830,
        378049954,
        668217600,
    )


def test_calm_weeks_get_their_demand_and_keep_the_job_mix():
    calm = {"exact_weeks": True, "weekly_spread": 0.0, "batch_machine_hours": 1, "exception_share": 0.0}
    site = trestles_site(**calm, short_share=0.4, mean_batch_jobs=2).steady(0.7, 20)
    jobs = site.workload(np.random.default_rng(0))
    offered = (jobs.cores * jobs.runtime).groupby((jobs.submit - site.start) // (7 * 86400)).sum() / (10368 * 7 * 86400)
    assert offered.to_numpy() == pytest.approx(0.7, abs=0.04)
    assert jobs.runtime.mean() / 3600 == pytest.approx(13, rel=0.04)
    assert jobs.cores.mean() == pytest.approx(25, rel=0.06)
    assert 0.38 < (jobs.runtime < 1000).mean() < 0.46


def test_nodes_out_of_service_count_as_idle():
    site = trestles_site(out_of_service_share=0.25, exact_weeks=True).steady(1.2, 3)
    schedule = site.schedule(site.workload(np.random.default_rng(0)))
    assert peak_cores(schedule) == 0.75 * 10368
    assert 0.7 < utilization(schedule, "week").utilization[2] <= 0.75


def test_a_race_repeats_only_the_nearest_and_keeps_members_that_fit():
    race = search_for(kept_share=0.6, repeats=3, members=5)
    runs = finished(race)
    assert runs.groupby("stage").size().tolist()[race.waves :] == [40, 24, 14]
    assert len(runs) == race.total_runs
    before = race.finalists_misses(runs[runs.stage < runs.stage.max()])
    worst = before.abs().max(axis=1)
    went_on = worst.index.isin(runs.guess[runs.stage == runs.stage.max()])
    assert worst[went_on].max() <= worst[~went_on].min()
    assert (race.chosen(runs) <= 1).all()
    assert hidden_member_coverage(race, runs).hidden.max() == 14
