"""Verdicts of an ensemble, and one verdict for each claim."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from casestudies import InputError
from casestudies.base.table_text import write_csv
from casestudies.presentation import Scorecard, finding, given_or
from casestudies.presentation.claims import CLAIM_COLUMNS, claims_table, write_combined
from casestudies.presentation.study import Study
from casestudies.presentation.verdicts import judge_members
from casestudies.sites.ensembles.ranges import Input

VALUE = {"test": "value", "published": 10, "tolerance": 2}
RNG = np.random.default_rng(0)
INPUTS = pd.DataFrame({name: RNG.permutation(np.linspace(0, 1, 25)) for name in "abcdefgh"})
INPUTS["reading"] = ["first", "second"] * 12 + ["first"]
NOISE = RNG.normal(size=25)


def ruling(check, values, seed_deviation=0.0, **options):
    ranges = {name: Input(name) for name in INPUTS} | {"reading": Input("reading", choices=("first", "second"))}
    by_seed = pd.Series(np.nanmedian(values) + seed_deviation * np.linspace(-1.6, 1.6, 8))
    ensemble = SimpleNamespace(inputs=INPUTS, ranges=ranges, by_chance=lambda name: by_seed)
    return judge_members(check, pd.Series(values, dtype=float, name="x"), ensemble, **options)


@pytest.mark.parametrize(
    ("check", "values", "verdict", "support"),
    [
        (VALUE, [10] * 20 + [20] * 5, "matches", 0.8),
        (VALUE, [10] * 5 + [20] * 20, "differs", 0.2),
        ({**VALUE, "test": "effect"}, [3] * 25, "same direction", 0),
        ({**VALUE, "test": "effect"}, [-3] * 25, "differs", 0),
        ({"test": "positive"}, [0.01] * 21 + [0] * 4, "matches", 0.84),
        ({"test": "positive"}, [0] * 25, "differs", 0),
        (VALUE, [10] * 15 + [np.nan] * 10, "matches", 1),
        ({**VALUE, "absent": "no knee"}, [10] * 3 + [np.nan] * 22, "differs", 0.12),
    ],
)
def test_firm_verdicts(check, values, verdict, support):
    found = ruling(check, values)
    assert (found.verdict, found.support) == (verdict, pytest.approx(support))


def test_a_fitted_number_confirms_nothing_and_a_missing_one_tests_nothing():
    assert ruling(VALUE, [10] * 25, is_fitted=True).verdict == "calibrated"
    assert ruling(VALUE, [10] * 5 + [np.nan] * 20).verdict == "not testable"


def test_a_planted_input_is_named_with_the_value_at_which_the_verdict_turns():
    found = ruling({"test": "positive"}, INPUTS.c - 0.6 + 0.03 * NOISE, seed_deviation=0.03)
    assert (found.verdict, found.decider.name) == ("depends", "c")
    assert found.decider.turns_at == pytest.approx([0.6], abs=0.06)
    assert "it passes above about" in found.note
    band = ruling(VALUE, 20 - 20 * INPUTS.e)
    assert band.decider.turns_at == pytest.approx([0.4, 0.6], abs=0.03)
    reading = ruling(VALUE, np.where(INPUTS.reading == "first", 20, 10) + 0.1 * NOISE)
    assert reading.note == "on reading: 0 of 13 pass with 'first', 12 of 12 pass with 'second'"


def test_chance_is_not_blamed_on_an_input():
    rng = np.random.default_rng(1)
    verdicts = [ruling(VALUE, 12 + rng.normal(size=25), seed_deviation=1).verdict for _ in range(40)]
    assert verdicts.count("inconclusive") >= 39


def test_an_input_is_not_named_if_one_member_varies_as_much_or_none_stands_out():
    assert ruling(VALUE, 20 - 20 * INPUTS.e, seed_deviation=10).verdict == "inconclusive"
    assert ruling(VALUE, 12 + NOISE, seed_deviation=0).verdict == "inconclusive"


def test_members_that_miss_on_both_sides_refute_nothing():
    assert ruling(VALUE, 10 + 50 * NOISE, seed_deviation=50).verdict == "inconclusive"
    assert ruling(VALUE, [9] * 3 + [20] * 22, seed_deviation=50).verdict == "inconclusive"


def card(*rows):
    columns = ["statement", "evidence", "verdict", "note"]
    table = pd.DataFrame([(f"It is so: {row[0]}", *row[1:], "")[:4] for row in rows], columns=columns)
    return table.assign(
        study="nas", claim="c", published="10", ours=7.0, low=6.0, high=8.0, tolerance=2, stored="false"
    )


MODEL, FIGURES, OWN, OTHER = "site model", "published figures", "original data", "other real log"


@pytest.mark.parametrize(
    ("rows", "verdict", "decided_by"),
    [
        ([("x", MODEL, "matches"), ("y", MODEL, "differs")], "partly", "site model, one guess"),
        ([("x", MODEL, "calibrated"), ("y", MODEL, "differs")], "differs", "site model, one guess"),
        ([("x", MODEL, "differs"), ("x", OWN, "matches")], "matches", OWN),
        ([("x", MODEL, "matches"), ("x", FIGURES, "differs")], "differs", FIGURES),
        ([("x", MODEL, "calibrated"), ("x", FIGURES, "inconclusive")], "calibrated", "site model, one guess"),
        ([("x", FIGURES, "by construction")], "by construction", FIGURES),
        ([("x", MODEL, "depends"), ("y", MODEL, "inconclusive")], "depends", "site model, one guess"),
        ([("x", MODEL, "differs"), ("x", OTHER, "matches")], "differs", "site model, one guess"),
        ([("x", OTHER, "matches")], "not testable", ""),
    ],
)
def test_a_claim_is_judged_on_the_papers_own_machine(rows, verdict, decided_by):
    claim = claims_table(card(*rows)).iloc[0]
    assert (claim.statement, claim.verdict, claim.decided_by) == ("It is so", verdict, decided_by)
    assert claim.why.endswith(".")


def test_another_log_counts_once():
    rows = [(number, OTHER, "matches", f"{log}: recorded") for number in "xy" for log in "AB"]
    rows += [("z", OTHER, "differs", "B: recorded"), ("x", OTHER, "not testable", "C: too short")]
    assert claims_table(card(*rows)).elsewhere.item() == "1 of 2"


def test_a_scorecard_of_the_first_release_joins_the_pages_and_its_text_stays_text(tmp_path):
    write_csv(card(("x", MODEL, "not testable", "<b>*log*")).assign(ours=np.nan), tmp_path / "nas" / "scorecard.csv")
    write_combined(tmp_path, ["nas", "scc"])
    assert list(pd.read_csv(tmp_path / "claims.csv")) == CLAIM_COLUMNS
    assert "(scorecard.md#it-is-so)" in (tmp_path / "claims.md").read_text("utf-8")
    for page in ("claims.md", "scorecard.md"):
        assert "&#60;b&#62;&#42;log" in (tmp_path / page).read_text("utf-8")


def test_figures_can_be_made_after_the_stored_ones_were_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr("casestudies.presentation.claims.shipped", tmp_path.joinpath)
    folder = tmp_path / "figures"
    assert Study("nas", {"out": folder, "quick": True, "members": 2}).is_rough
    write_csv(card(("x", MODEL, "matches", "")), folder / "nas" / "scorecard.csv")
    for _ in range(2):  # The second time, the scorecard just written is the stored one.
        write_combined(folder, ["nas", "scc"], fill_in=True)
        assert pd.read_csv(folder / "claims.csv").study.tolist() == ["nas"]


def test_the_papers_own_arithmetic_is_no_replication():
    scorecard = Scorecard("trestles")
    scorecard.add("weighted_size.trestles", 202 / 25, FIGURES)
    scorecard.add("weighted_size.ranger", 60, FIGURES)
    assert [row["verdict"] for row in scorecard._rows.values()] == ["by construction", "differs"]


def test_a_result_is_stated_only_if_it_holds():
    assert finding("It bends", np.True_, "The curve") == "It bends"
    assert finding("It bends", np.nan > 1, "The curve") == "The curve"
    assert "bends" not in finding("It bends", False)


def test_a_size_that_the_reader_set_is_kept():
    assert (given_or("weeks", 8, 3), given_or("weeks", None, 3)) == (8, 3)
    with pytest.raises(InputError, match="weeks must be"):
        given_or("weeks", 0, 3)
