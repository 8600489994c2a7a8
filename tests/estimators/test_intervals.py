import numpy as np
import pandas as pd
import pytest

from casestudies.estimators import mean_interval, paired_ratios, spread, spreads
from casestudies.estimators.intervals import Interval


def test_an_interval_scales_and_compares():
    saving = Interval(3, 2, 6)
    assert saving / 2 == Interval(1.5, 1, 3)
    assert np.float64(-2) * saving == -2 * saving == Interval(-6, -12, -4)
    assert [saving.above(1), saving.above(2), saving.below(6), saving.below(7)] == [True, False, False, True]
    assert np.exp(Interval(0, 0, 0)).tolist() == [1, 1, 1]


def test_a_bounded_quantity_gets_a_bounded_interval():
    # The logarithm's standard error is 0.1, and t is 12.706 with one degree of freedom.
    assert mean_interval([9, 11], within=(0, np.inf)) == pytest.approx(10 * np.exp([0, -1.2706, 1.2706]), rel=1e-4)
    assert spread([0, 20, None]) == (10, 0, 20)
    assert np.isnan(spread([])).all()


def test_a_spread_holds_four_fifths_of_further_values():
    samples = np.random.default_rng(0).lognormal(size=(1500, 25))
    covered = [low <= sample[0] <= high for sample in samples for _, low, high in [spread(sample[1:])]]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.03)


def test_ratios_are_paired_within_each_group():
    runs = pd.DataFrame(
        [
            (size, rule, n, n * (factor if rule == "new" else 1))
            for size, factor in [("big", 2), ("small", 0.5)]
            for rule in ("old", "new")
            for n in (1, 5, 9)
        ],
        columns=["size", "rule", "replication", "wait"],
    )
    for summary in (mean_interval, spread):
        ratios = paired_ratios(runs, ["wait"], "rule", "old", by="size", summary=summary).set_index("size")
        assert ratios.loc[["big", "small"], ["mean", "low", "high"]].to_numpy() == pytest.approx(
            np.outer([2, 0.5], [1, 1, 1])
        )
    assert spreads(runs[runs.rule == "new"], ["wait"], "size").iloc[0].tolist() == ["wait", "big", 10, 2, 18]
