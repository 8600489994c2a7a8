"""The model against a Slurm that is started for the purpose. It takes minutes, so only .ci/slurm runs it."""

import subprocess
import sys

import pytest
from helpers import ROOT, assert_midway_export_is_true
from node_cycles import RecordedCycles

from casestudies.sites import SlurmRecording

UNAVAILABLE = 69


def record(tool, folder):
    command = [sys.executable, ROOT / "tools" / tool, "--short", "--out", folder]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    if result.returncode == UNAVAILABLE:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr


def test_a_live_slurm(tmp_path):
    record("record_slurm.py", tmp_path)
    recording = SlurmRecording("short", tmp_path)
    shares, priorities, jobs = recording.shares(), recording.priorities(), recording.schedules().set_index("job_id")
    assert shares.fair_share.nunique() > 5
    assert shares.model_fair_share.tolist() == pytest.approx(shares.fair_share.tolist(), abs=1e-6)
    assert len(priorities) >= 2
    assert priorities.model_priority.tolist() == pytest.approx(priorities.priority.tolist(), abs=1)
    for start in (jobs.start, jobs.model_start):
        assert start["j9"] < start["j7"] < start["j8"]  # The short job passes the wide one, and the long job can't.
        assert start["1.2"] >= start["1.1"] + 3
    # The real backfilling timer may be a whole interval out of step.
    assert jobs.model_start.tolist() == pytest.approx(jobs.start.tolist(), abs=12)


def test_a_live_export_with_running_jobs_and_gpus(tmp_path):
    record("record_what_ifs.py", tmp_path)
    assert_midway_export_is_true(tmp_path, "before-1")


def test_a_live_slurm_on_unlike_nodes(tmp_path):
    record("record_slurm_nodes.py", tmp_path)
    recording = RecordedCycles("short", tmp_path)
    cycles, waits = recording.cycles(), recording.waits()
    assert recording.jobs.gpus.sum() > 0
    assert len(cycles) >= 3
    assert (cycles.started == cycles.model_started).mean() >= 0.6  # Of so few, one that differs is a large share.
    assert waits.model_wait.mean() == pytest.approx(waits.wait.mean(), rel=0.5)
