"""The wrapping notebook without CEA-Curie."""

import pandas as pd
import pytest
from helpers import run, write_busy_log

pytestmark = pytest.mark.slow


def test_offline_it_runs_on_a_generated_background_and_says_so(tmp_path):
    result = run("reproduce", "wrapping", "--quick", "--offline", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    made = tmp_path / "build" / "wrapping"
    for name in ("fig3_horizontal", "fig4_vertical", "backfill_ablation", "combined", "advice_map", "real_log_savings"):
        assert set(pd.read_csv(made / f"{name}.csv").source) == {"site model"}
    card = pd.read_csv(made / "scorecard.csv")
    assert card.evidence.value_counts().to_dict() == {"ensemble": 9}


def test_the_readers_own_logs_and_workflow(tmp_path):
    write_busy_log(tmp_path / "$a$.swf", days=10, count=500)
    write_busy_log(tmp_path / "b.swf", days=10, count=500, seed=1)
    settings = ["logs=$a$.swf,b.swf", "chains=9", "length=1", "task_cores=4", "fair_share=1"]
    result = run("reproduce", "wrapping", "--quick", *(word for s in settings for word in ("-p", s)), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    made = tmp_path / "build" / "wrapping"
    assert pd.read_csv(made / "real_log_savings.csv").log.unique().tolist() == ["$a$.swf", "b.swf"]
    assert pd.read_csv(made / "advice.csv").advice.tolist() == ["wider than the machine"]
