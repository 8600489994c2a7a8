"""The model against a real Slurm's recorded runs on unlike nodes. docs/slurm.md has the figures."""

import pandas as pd
import pytest
from node_cycles import RecordedCycles

from casestudies.sites.node_recording import NodeRecording


@pytest.mark.slow
@pytest.mark.parametrize("workload", ["first", "second"])
def test_backfilling_cycles_start_the_same_jobs(workload):
    cycles = pd.concat([RecordedCycles(f"{workload}-{number}").cycles() for number in (1, 2, 3)])
    active = cycles[cycles.started.map(bool) | cycles.model_started.map(bool)]
    assert len(active) > 200
    assert (active.started == active.model_started).mean() >= 0.95


@pytest.mark.parametrize("workload", ["first", "second"])
def test_a_free_replay_waits_and_preempts_about_as_much(workload):
    waits = pd.concat([NodeRecording(f"{workload}-{number}").waits() for number in (1, 2, 3)])
    assert waits.model_wait.notna().all()
    assert waits.model_wait.mean() == pytest.approx(waits.wait.mean(), rel=0.1)
    assert (waits.model_runs - 1).sum() == pytest.approx((waits.runs - 1).sum(), rel=0.5)
