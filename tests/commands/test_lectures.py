"""Each paper's lecture at full size, against the numbers that are committed."""

import json

import pytest
from helpers import ROOT, assert_same_numbers, run

from casestudies.commands.runner import STUDIES


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_a_lecture_gives_the_committed_numbers(study, real_logs, tmp_path):
    result = run("reproduce", study, "--papers-only", "--strict", "--offline", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    committed = ROOT / "figures" / study
    files = json.loads((committed / "run.json").read_bytes())["files"]
    names = [name for name in files if name.endswith(".csv") and "/" not in name]
    assert "numbers.csv" in names
    assert_same_numbers(tmp_path / study, committed, names=names)
