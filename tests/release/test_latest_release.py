"""The examples in the docs of commit db184a4 still work, and what it stored still opens."""

import doctest
import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import stored
from helpers import ROOT

import casestudies
from casestudies.commands.runner import STUDIES
from casestudies.exports import still_running
from casestudies.presentation import Scorecard, Study
from casestudies.presentation.claims import write_combined
from casestudies.sites import Ensemble, site_parameters

PAGES = """README.md docs/ensembles.md docs/estimators.md docs/job-table.md
docs/logs.md docs/newcastle.md docs/nodes.md docs/own-schedulers.md docs/scc.md docs/simulator.md docs/slurm.md
docs/teaching.md docs/what-ifs.md docs/wrapping.md"""
# The steps of CHANGELOG.md that an example needs.
UPGRADES = {
    "docs/newcastle.md": {
        "end=48 * hour,": "end=48 * hour, reboot_minutes=5,",
        "RB1(3, 3)": "RB1(3, 3, wakes=True)",
        "RB3()": "RB3(wakes=True)",
    }
}
STORE_A_LOG = """
import json, sys, casestudies, casestudies.logs, stored
jobs = casestudies.read_log("before-1.midway.txt.gz", site="before.toml", cache=False)
casestudies.logs.write_log(jobs, sys.argv[1])
print(json.dumps(stored.plain(casestudies.read_log(sys.argv[1]))))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return stored.release("db184a4", tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("page", PAGES.split())
def test_its_examples_give_what_they_gave(page, released, monkeypatch):
    monkeypatch.chdir(released)
    text = (released / page).read_text("utf-8").replace("```", "")
    for old, new in UPGRADES.get(page, {}).items():
        text = text.replace(old, new)
    examples = doctest.DocTestParser().get_doctest(text, {}, page, page, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples) == (0, text.count(">>> "))


def test_every_name_in_its_reference_is_there_or_has_an_upgrade_step(released):
    gone, module, owner = [], None, None
    for line in (released / "docs" / "reference.md").read_text("utf-8").splitlines():
        if line.startswith("## "):
            module = importlib.import_module(line[3:])
        elif line.startswith("### ") and (owner := getattr(module, line[4:], None)) is None:
            gone.append(line[4:])
        elif (member := re.match(r"- `(\w+)", line)) and owner and not hasattr(owner, member[1]):
            gone.append(member[1])
    steps = (ROOT / "CHANGELOG.md").read_text("utf-8")
    assert "FittedSite" in gone
    assert [name for name in gone if not re.search(rf"`[\w.]*{name}`", steps)] == []


def test_a_parquet_log_with_nodes_and_running_jobs_opens_whole(released, tmp_path):
    environment = {"PYTHONPATH": f"{released}:{Path(stored.__file__).parent}", "HOME": str(tmp_path)}
    command = [sys.executable, "-c", STORE_A_LOG, tmp_path / "jobs.parquet"]
    then = json.loads(subprocess.check_output(command, cwd=released / "data" / "slurm-what-ifs", env=environment))
    jobs = casestudies.read_log(tmp_path / "jobs.parquet")
    assert stored.lost(then, stored.plain(jobs)) == []
    assert len(still_running(jobs))
    assert casestudies.cluster.cluster_of(jobs).cores == jobs.attrs["cores"]


@pytest.mark.parametrize("study", STUDIES)
def test_its_ensembles_give_sites(study, released):
    ensemble = Ensemble.load(study, released / "data" / "ensembles")
    assert len(ensemble) >= 20
    assert ensemble.site(1).parameters != ensemble.site(2).parameters


@pytest.mark.parametrize("study", STUDIES)
def test_a_studys_files_open_as_a_readers_own(study, released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in ("published", "sites"):
        (tmp_path / "data" / kind).mkdir(parents=True)
        shutil.copy(released / "data" / kind / f"{study}.toml", tmp_path / "data" / kind / "mine.toml")
    then, now = pd.read_csv(released / "figures" / study / "scorecard.csv"), Scorecard("mine").table()
    assert set(now.statement + ": " + now.quantity) == set(then.statement)
    assert len(Study("mine", {}).descriptions) > 3
    assert len(site_parameters("mine")) == len(pd.read_csv(released / "figures" / study / "site_parameters.csv"))


def test_a_number_that_its_claims_file_calls_a_target_is_still_given(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data" / "published").mkdir(parents=True)
    shutil.copy(released / "data" / "published" / "nas.toml", tmp_path / "data" / "published" / "mine.toml")
    card = Scorecard("mine")
    for evidence in ("original data", "site model"):
        card.add("ipsc_range.mean", 50, evidence)
    assert card.table().query("check == 'ipsc_range.mean'")["size"].tolist() == ["reproduced", "given"]


def test_its_scorecards_join_todays_pages(released, tmp_path):
    shutil.copytree(released / "figures", tmp_path / "out", ignore=shutil.ignore_patterns("*.png"))
    write_combined(tmp_path / "out", STUDIES)
    then, now = (pd.read_csv(folder / "scorecard.csv") for folder in (released / "figures", tmp_path / "out"))
    numbers = ["study", "claim", "ours", "low", "high", "members", "support"]
    pd.testing.assert_frame_equal(now[numbers], then[numbers])
    assert all(f"first judged as: {verdict}" in note for verdict, note in zip(then.verdict, now.note, strict=True))
    claims = pd.read_csv(tmp_path / "out" / "claims.csv").set_index("claim")
    assert claims.statement.tolist() == pd.read_csv(released / "figures" / "claims.csv").statement.tolist()
    assert (claims["size"]["ipsc_range"], claims.direction["high_share_wraps"]) == ("reproduced", "fails")
