"""The search for a reconstruction, on a function whose answer is known."""

from dataclasses import replace

import pandas as pd
import pytest

from casestudies.sites.ensembles.fitting import Fit
from casestudies.sites.ensembles.ranges import Input
from casestudies.sites.published import Check


def measure(guess, rng):
    noise = rng.normal(0, 0.02, 2)
    return {"sum": guess["a"] + guess["b"] + noise[0], "gap": guess["a"] - guess["b"] + noise[1], "far": guess["a"]}


FIT = Fit(
    [Input("a", high=4.0, start=1.0), Input("b", low=0.1, high=10.0, is_log=True, start=5.0)],
    measure,
    {"sum": Check("sum", "value", 4, 0.2), "gap": Check("gap", "value", 2, 0.2), "far": Check("far", "value", -50, 1)},
    generations=30,
    population=8,
)


@pytest.fixture(scope="module")
def runs():
    *_, runs = FIT.stages(workers=1)
    return runs


def test_it_finds_the_inputs_despite_noise_and_a_number_out_of_reach(runs):
    assert FIT.best_guess(runs) == pytest.approx({"a": 3, "b": 1}, abs=0.06)


def test_a_stopped_fit_goes_on_to_the_same_runs(runs, tmp_path):
    runs[runs.stage < 27].to_parquet(tmp_path / "runs.parquet")
    stages = list(FIT.stages(pd.read_parquet(tmp_path / "runs.parquet"), workers=1))
    assert (len(stages), FIT.best_guess(stages[-1])) == (3, FIT.best_guess(runs))


def test_a_bound_is_passed_by_its_margin_and_settled_inputs_stay():
    fit = replace(
        FIT, inputs=FIT.inputs[:1], numbers={"gap": Check("gap", "positive")}, settled={"b": 2}, generations=15
    )
    *_, runs = fit.stages(workers=1)
    assert fit.best_guess(runs)["b"] == 2
    assert fit.best_guess(runs)["a"] > 2.9
