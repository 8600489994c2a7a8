"""`casestudies calibrate`, on a few runs."""

import pandas as pd
import pytest
from helpers import assert_refused, run

from casestudies.sites.ensembles.ensemble import Ensemble, members_path
from casestudies.sites.ensembles.reconstruction import Reconstruction


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["trestles", "trestle"], "no ensemble for 'trestle'"), (["trestles", "--out", __file__], "is a file")],
)
def test_a_mistake_is_refused_before_any_run(arguments, cause, tmp_path):
    assert_refused(run("calibrate", *arguments, cwd=tmp_path), cause)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_search_resumes_on_other_workers_and_its_members_can_be_used(tmp_path):
    projects_own = members_path("trestles").read_bytes()
    first = run("calibrate", "trestles", "--quick", "--workers", "2", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "only the nearest guesses" in first.stderr
    folder = tmp_path / "build" / "ensembles"
    whole, fitted = Ensemble.load("trestles", folder), Reconstruction.load("trestles", folder)
    assert fitted != Reconstruction.load("trestles")

    for journal in folder.glob("*.parquet"):
        pd.read_parquet(journal).query("stage == 0").to_parquet(journal)
    second = run("calibrate", "trestles", "--quick", "--workers", "1", cwd=tmp_path)
    assert "4/12" in second.stderr
    assert " 0/12" not in second.stderr
    assert (Ensemble.load("trestles", folder), Reconstruction.load("trestles", folder)) == (whole, fitted)
    assert members_path("trestles").read_bytes() == projects_own
