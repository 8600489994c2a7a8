"""The size and direction of a number, and the two answers for each claim."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from casestudies import InputError
from casestudies.presentation import Scorecard, Study, finding, given_or
from casestudies.presentation.claims import CLAIM_COLUMNS, claims_table, totals, write_combined
from casestudies.presentation.scorecard import read_scorecard
from casestudies.presentation.verdicts import Direction, direction_of, size_of
from casestudies.sites import Ensemble
from casestudies.sites.ensembles.ranges import Input
from casestudies.sites.published import Check, read_published

POSITIVE, EFFECT = Check("x", "positive"), Check("x", "effect", [15, 20])
RNG = np.random.default_rng(0)
INPUTS = pd.DataFrame({name: RNG.permutation(np.linspace(0, 1, 25)) for name in "abcdefgh"})
INPUTS["reading"] = ["first", "second"] * 12 + ["first"]
NOISE = RNG.normal(size=25)
MODEL, FIGURES, OWN, OTHER = "site model", "published figures", "original data", "other real log"
CLAIMS = """
paper = "A paper"
own_logs = ["KTH-SP2"]
[numbers]
level = { quantity = "level", test = "value", published = 50, tolerance = 5 }
loose = { quantity = "loose", test = "positive" }
[claims.rises]
statement = "It rises: to 50"
numbers = ["level"]
checks.gain = { quantity = "gain", test = "effect", published = 25, tolerance = 5 }
written_for = ["reproduced", "holds"]
why = "It reaches {level:.0f}, and {gain.agree} guesses gain, by {gain.low:.0f} or more."
"""


@pytest.mark.parametrize(
    ("check", "value", "size"),
    [
        (Check("x", "value", 1.2, 0.1), 1.1, "reproduced"),
        (Check("x", "value", 25, 5), 30.1, "missed"),
        (Check("x", "value", 74.7, 15), -37, "wrong sign"),
        (Check("x", "value", 0, 5), -6, "missed"),
        (Check("x", "range", [40, 60]), 39, "missed"),
        (EFFECT, 17, "reproduced"),
        (EFFECT, 5, "missed"),
        (EFFECT, -5, "wrong sign"),
        (Check("x", "effect", -20), -5, "missed"),
        (Check("x", "effect", 2.3, 0.5, no_effect=1), 0.9, "wrong sign"),
        (POSITIVE, 0, "missed"),
        (POSITIVE, -1, "wrong sign"),
        (Check("x", "below", 100, 5), 95, "missed"),
        (Check("x", "below", 100, 5), 94, "reproduced"),
        (Check("x", "above", 50), 50, "missed"),
        (Check("x", "at most", 3, 5), 8, "reproduced"),
        (EFFECT, np.nan, "untestable"),
        (Check("x", "range", [85, 90], absent="no knee"), np.nan, "missed"),
    ],
)
def test_sizes(check, value, size):
    assert size_of(check, value) == size


def direction(check, values, seed_deviation=0.0):
    ranges = {name: Input(name) for name in INPUTS} | {"reading": Input("reading", choices=("first", "second"))}
    by_seed = pd.Series(np.nanmedian(values) + seed_deviation * np.linspace(-1.6, 1.6, 8))
    ensemble = SimpleNamespace(inputs=INPUTS, ranges=ranges, by_chance=lambda name: by_seed)
    return direction_of(check, pd.Series(values, dtype=float, name="x"), ensemble)


@pytest.mark.parametrize(
    ("check", "values", "verdict"),
    [
        (EFFECT, [3] * 20 + [-1] * 5, "holds"),
        (EFFECT, [17] * 5 + [-1] * 20, "fails"),
        (POSITIVE, [0] * 25, "fails"),
        (POSITIVE, [1] * 15 + [np.nan] * 10, "holds"),
        (POSITIVE, [1] * 5 + [np.nan] * 20, ""),
        (Check("x", "positive", absent="none"), [1] * 5 + [np.nan] * 20, "fails"),
        (Check("x", "value", 10, 2), [10] * 25, ""),
    ],
)
def test_firm_directions(check, values, verdict):
    assert direction(check, values).verdict == verdict


def test_a_planted_input_is_named():
    found = direction(POSITIVE, INPUTS.c - 0.6 + 0.03 * NOISE, seed_deviation=0.03)
    assert (found.verdict, found.nearest_input) == ("depends", "c")
    found = direction(POSITIVE, np.where(INPUTS.reading == "first", -1, 1) + 0.1 * NOISE)
    assert (found.verdict, found.nearest_input) == ("depends", "reading")


def test_chance_is_not_blamed_on_an_input():
    rng = np.random.default_rng(1)
    verdicts = [direction(POSITIVE, rng.normal(size=25), seed_deviation=1).verdict for _ in range(40)]
    assert verdicts.count("open") >= 39
    assert direction(POSITIVE, INPUTS.e - 0.5, seed_deviation=10).verdict == "open"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "data" / "published" / "mine.toml").parent.mkdir(parents=True)
    path.write_text(CLAIMS)
    return Study("mine", {})


def claim(study):
    return claims_table(study.card.table()).iloc[0]


@pytest.mark.parametrize(
    ("rows", "size"),
    [
        ([("level", 50, MODEL), ("rises.gain", 25, MODEL)], "reproduced"),
        ([("level", 50, MODEL), ("rises.gain", 5, MODEL)], "partly"),
        ([("level", 50, MODEL), ("rises.gain", -5, MODEL)], "missed"),
        ([("level", 10, MODEL), ("rises.gain", 5, MODEL)], "missed"),
        ([("level", 10, MODEL), ("level", 50, OWN), ("rises.gain", 25, MODEL)], "reproduced"),
        ([("level", 50, FIGURES), ("rises.gain", 25, FIGURES)], "given"),
        ([("level", 50, FIGURES), ("rises.gain", 5, FIGURES)], "missed"),
        ([("level", 50, OTHER), ("rises.gain", 25, OTHER)], "untestable"),
        ([("level", 50, MODEL)], "not run"),
    ],
)
def test_a_claims_size_is_judged_on_the_papers_own_machine(rows, size, study):
    for row in rows:
        study.card.add(*row)
    assert (claim(study).statement, claim(study)["size"], claim(study).direction) == ("It rises: to 50", size, "")


def test_a_written_reason_stands_only_beside_the_verdicts_that_it_was_written_for(study):
    study.judge(pd.DataFrame({"level": [48, 51, 70], "rises.gain": 25}))
    study.card._add_members("rises.gain", (9, 3, 30), Direction("holds", 20, 0.9), "")
    assert claim(study).why == "It reaches 51, and 18 of 20 guesses gain, by 3 or more."
    study.judge(pd.DataFrame({"level": [70]}))
    assert claim(study).why == "Level: 70, against 50. Gain: 25, against 25; 18 of 20 guesses have its sign."
    assert (
        totals(claims_table(study.card.table()))
        == "By size, of 1 claims: 1 partly. By direction, of 1 claims: 1 holds."
    )


def test_another_log_counts_once_and_only_for_its_direction(study):
    logs = ["CTC-SP2", "CTC-SP2", "RICC", "RICC", "SDSC-SP2", "SDSC-SP2", "OSC-Clust", "a stand-in"]
    found = pd.DataFrame({"log": logs, "rises.gain": [5, 5.1, -1, -1.1, 9, -8, np.nan, 25], "level": 0})
    study.judge(found.assign(source=["computed"] * 7 + ["site model"]))
    assert (claim(study)["size"], claim(study).elsewhere) == ("untestable", "the direction holds on 1 of 3")


def test_a_log_that_tests_half_of_a_claim_is_not_counted(tmp_path):
    study = Study("trestles", {"out": tmp_path})
    found = {"log": ["RICC", "UniLu-Gaia"], "degrades_above_90.rise": [3, np.nan], "degrades_above_90.below": 50}
    study.judge(pd.DataFrame(found))
    assert set(claims_table(study.card.table()).elsewhere) == {"", "the direction holds on 1 of 1"}


@pytest.mark.parametrize("log", ["my.csv", "KTH-SP2"])
def test_a_sixth_studys_own_log_is_its_machines(log, study):
    study.judge(pd.DataFrame({"log": [log], "rises.gain": 25, "level": 50}))
    assert (claim(study)["size"], claim(study).elsewhere) == ("reproduced", "")


def test_two_notebooks_rows_join_and_the_numbers_are_saved(study, tmp_path):
    study.judge(pd.DataFrame({"level": [48, 51, 70], "loose": -1}))
    study.show_numbers()
    further = Study("mine", {}, further=True)
    further.card.add("rises.gain", np.nan, OTHER, "<b>*log*", log="=1+1")
    further.show_claims()
    numbers = pd.read_csv(study.folder / "numbers.csv")[["number", "ours", "low", "high", "within"]]
    assert numbers.to_numpy().tolist() == [["level", 51, 48, 70, True], ["loose", -1, -1, -1, False]]
    assert read_scorecard(study.folder)["size"].tolist() == ["reproduced", "untestable", "wrong sign"]
    write_combined(tmp_path / "build", ["mine"])
    assert list(pd.read_csv(tmp_path / "build" / "claims.csv")) == CLAIM_COLUMNS
    assert "(scorecard.md#it-rises-to-50)" in (tmp_path / "build" / "claims.md").read_text("utf-8")
    assert "&#60;b&#62;&#42;log" in (tmp_path / "build" / "scorecard.md").read_text("utf-8")


def test_figures_can_be_made_after_the_stored_ones_were_deleted(study, tmp_path, monkeypatch):
    monkeypatch.setattr("casestudies.presentation.claims.shipped", tmp_path.joinpath)
    Study("mine", {"out": (folder := tmp_path / "figures")}).show_claims()
    for _ in range(2):  # The second time, the scorecard just written is the stored one.
        write_combined(folder, ["nas", "mine"], fill_in=True)
        assert pd.read_csv(folder / "claims.csv").study.tolist() == ["mine"]


def test_a_missing_value_needs_a_reason():
    with pytest.raises(InputError, match="needs a note"):
        Scorecard("nas").add("sp2_fifo", np.nan, MODEL)


def test_the_ranges_and_given_claims_are_those_that_were_set_beforehand(shared):
    wanted, inventory = (pd.read_csv(shared / name) for name in ("numbers.csv", "inventory.csv"))
    for name, rows in wanted.groupby("study"):
        published = read_published(name)
        claims = inventory.query("study == @name and kind == 'claim'")
        assert {claim: entry["given"] for claim, entry in published["claims"].items()} == dict(
            zip(claims.id, claims.model_input == "yes", strict=True)
        )
        if published["numbers"]:
            assert list(published["numbers"]) == rows.number.tolist()
            ours = np.array([published["checks"][number].bounds for number in rows.number])
            ours[rows.highest.notna()] = ours[rows.highest.notna()].clip(0)
            if name == "newcastle":
                ours[rows.number == "rb2_beats_rb1"] = ours[rows.number == "rb2_beats_rb1"].clip(max=16)
            assert ours == pytest.approx(rows[["lowest", "highest"]].fillna(np.inf).to_numpy())


def test_a_result_is_stated_only_if_it_holds():
    assert finding("It bends", np.True_, "The curve") == "It bends"
    assert finding("It bends", np.nan > 1, "The curve") == "The curve"
    assert "bends" not in finding("It bends", False)


def test_a_size_that_the_reader_set_is_kept():
    assert (given_or("weeks", 8, 3), given_or("weeks", None, 3)) == (8, 3)
    with pytest.raises(InputError, match="weeks must be"):
        given_or("weeks", 0, 3)


@pytest.mark.parametrize("study", ["scc", "newcastle"])
def test_the_page_says_how_few_guesses_fit(study, tmp_path):
    ensemble = Ensemble.load(study)
    write_combined(tmp_path, [study], fill_in=True)
    sentence = f"Only {ensemble.search['members_that_fit']} of the project's {len(ensemble)} guesses met"
    assert sentence in (tmp_path / "claims.md").read_text("utf-8")
