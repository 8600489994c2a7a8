"""The wrapping notebooks without CEA-Curie."""

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, assert_same_numbers, run, write_busy_log

pytestmark = pytest.mark.slow


def test_offline_the_lecture_draws_the_stored_trials_and_says_so(tmp_path):
    result = run("reproduce", "wrapping", "--papers-only", "--offline", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    made, names = tmp_path / "wrapping", ["numbers.csv", "fig3_horizontal.csv", "fig4_vertical.csv"]
    assert_same_numbers(made, ROOT / "figures" / "wrapping", ["source"], names)
    assert set(pd.read_csv(made / "fig4_vertical.csv").source) == {"stored"}
    card = pd.read_csv(made / "scorecard.csv")
    assert card.check[~card.stored].tolist() == ["static_fair_share"]


def test_the_readers_own_log_and_workflow_with_generated_jobs_for_curie(tmp_path):
    write_busy_log(tmp_path / "$a$.swf", days=10, count=500)
    settings = ["logs=$a$.swf", "chains=9", "length=1", "task_cores=4", "fair_share=1"]
    options = [word for setting in settings for word in ("-p", setting)]
    result = run("reproduce", "wrapping", "--quick", "--offline", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    made = tmp_path / "build" / "wrapping"
    assert pd.read_csv(made / "advice.csv").advice.tolist() == ["wider than the machine"]
    for name in ("fig3_horizontal", "fig4_vertical", "backfill_ablation", "when_it_helps", "high_share_conditions"):
        assert set(pd.read_csv(made / f"{name}.csv").source) == {"site model"}
    assert pd.read_csv(made / "numbers.csv").dropna(subset="ours").number.tolist() == ["static_fair_share"]
    assert pd.read_csv(made / "numbers.csv").quantity.notna().all()
    shown = str([cell.get("outputs") for cell in nbformat.read(made / "wrapping.ipynb", 4).cells])
    assert shown.count("| not run") == 5
    assert "generated jobs stand in" in shown
    assert "too short to judge" in shown
