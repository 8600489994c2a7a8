"""The notebook in a fresh kernel, run as users run it."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLE, assert_refused, assert_same_numbers, run, write_busy_log

from casestudies.commands.runner import STUDIES

FIGURES = ROOT / "figures"


def scorecard(folder):
    return pd.read_csv(folder / "scorecard.csv").fillna({"note": "", "log": ""})


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_readers_own_log_offline(tmp_path):
    name = "=my \"$log$\" {x}, 'b'.swf" if os.name == "posix" else "=my $log$ {x}, 'b'.swf"
    write_busy_log(tmp_path / name)
    result = run("reproduce", "nas", "--quick", "--offline", "-p", f"logs={name}", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "NASA-iPSC is not available" in result.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, "build"]

    made, card = tmp_path / "build" / "nas", scorecard(tmp_path / "build")
    ours, committed = ({path.stem for path in folder.glob("*.png")} for folder in (made, FIGURES / "nas"))
    assert ours - {"what_decides"} == committed - {"what_decides"}  # That one needs an open verdict.
    assert all(path.with_suffix(".csv").exists() for path in made.glob("*.png"))
    own = card[card.evidence == "other real log"]
    assert len(own) == 3
    assert set(own.log) == {f"'{name}"}
    assert own.ours.notna().sum() >= 2
    assert card.stored.equals(card.evidence == "original data")
    for notebook in ("nas.ipynb", "nas_further.ipynb"):
        text = (made / notebook).read_text(encoding="utf-8")
        assert str(tmp_path) not in text
        assert '"papermill":' not in text
    assert "From a quick run" in (tmp_path / "build" / "claims.md").read_text(encoding="utf-8")


@pytest.fixture
def earlier_outputs(tmp_path):
    shutil.copytree(FIGURES, tmp_path / "out")
    before = contents(tmp_path / "out")
    yield tmp_path / "out"
    assert contents(tmp_path / "out") == before
    assert not list((tmp_path / "out").glob(".staging*"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", f"logs={__file__}"], "not a log in a known format"),
        (["-p", f"logs={SAMPLE}", "-p", "cores=0"], "cores must be"),
        (["--strict", "--offline"], "NASA-iPSC is not available"),
    ],
)
def test_bad_input_leaves_earlier_outputs_whole(arguments, cause, earlier_outputs):
    assert_refused(run("reproduce", "nas", "--out", earlier_outputs, *arguments), cause)


@pytest.mark.full
def test_a_full_run_gives_the_committed_numbers(real_logs, shared, tmp_path):
    result = run("reproduce", "--strict", "--offline", "--out", tmp_path)
    assert result.returncode == 0, result.stderr
    for study in STUDIES:
        assert_same_numbers(tmp_path / study, FIGURES / study)
        if (stored := ROOT / "data" / "stored" / study).exists():
            assert_same_numbers(tmp_path / study / "real_logs", stored)
            for key in stored.glob("*.json"):
                assert (tmp_path / study / "real_logs" / key.name).read_text() == key.read_text()
    assert not scorecard(tmp_path).stored.any()
    assert "not run" not in set(scorecard(tmp_path)["size"])
    ours, committed = (pd.read_csv(folder / "claims.csv") for folder in (tmp_path, FIGURES))
    assert ours.to_csv(index=False) == committed.to_csv(index=False)
    subprocess.run([sys.executable, shared / "coverage", "--figures", tmp_path], check=True)


@pytest.mark.slow
def test_without_logs_the_stored_results_give_the_same_numbers(tmp_path):
    result = run("reproduce", "nas", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "KTH-SP2 is not available" in result.stderr
    assert_same_numbers(tmp_path / "figures" / "nas", FIGURES / "nas", ignore=["source", "stored"])
    card = scorecard(tmp_path / "figures")
    assert card.stored.equals(card.evidence.isin(["original data", "other real log"]))


@pytest.mark.slow
def test_every_study_runs_quickly_on_the_real_logs(real_logs, tmp_path):
    result = run("reproduce", "--quick", "--strict", "--offline", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    assert list(scorecard(tmp_path / "build").study.unique()) == STUDIES


@pytest.mark.slow
def test_plain_papermill_without_logs_or_stored_results(tmp_path):
    given = {"quick": "True", "offline": "True", "logs": f"KTH-SP2,{SAMPLE}", "out": tmp_path}
    settings = [word for name, value in given.items() for word in ("-p", name, value)]
    notebook = ROOT / "notebooks" / "nas_further.ipynb"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    arguments = [sys.executable, "-m", "papermill", notebook, tmp_path / "run.ipynb", *settings]
    subprocess.run(arguments, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert set(pd.read_csv(tmp_path / "nas" / "scorecard_further.csv").evidence.dropna()) == {"ensemble"}
    assert set(pd.read_csv(tmp_path / "nas" / "policy_ladder_logs.csv").source) == {"site model"}
    record = json.loads((tmp_path / "nas" / "run_further.json").read_text())
    assert (record["parameters"]["seed"], record["parameters"]["quick"]) == (1999, True)
    assert record["sha256"][str(SAMPLE)] == hashlib.sha256(SAMPLE.read_bytes()).hexdigest()
    assert record["versions"]["pandas"] == pd.__version__


@pytest.mark.slow
def test_trestles_on_logs_that_lack_waits_requests_or_length(tmp_path):
    text = write_busy_log(tmp_path / "full.swf", days=60).read_text()
    (tmp_path / "no-waits.swf").write_text(re.sub(r"(?m)^(\d+ \d+) \d+", r"\1 -1", text))
    (tmp_path / "no-requests.swf").write_text(re.sub(r"(?m)^((?:-?\d+ ){8})\d+", r"\1-1", text))
    write_busy_log(tmp_path / "short.swf", days=4, count=10)
    logs = "logs=full.swf,no-waits.swf,no-requests.swf,short.swf"
    result = run("reproduce", "trestles", "--quick", "-p", logs, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "no-waits.swf records no waits" in result.stderr
    assert "Warning" not in result.stderr
    card = scorecard(tmp_path / "build").query("evidence == 'other real log'")
    assert set(card.log) == {"full.swf", "no-requests.swf", "short.swf"}
    requested = card[card.claim == "requested_lower"].set_index("log")
    assert requested.ours["full.swf"] > 1
    assert requested.note["no-requests.swf"] == "the log has no requested times"


@pytest.mark.slow
def test_trestles_with_no_suitable_log(tmp_path):
    result = run("reproduce", "trestles", "--quick", "-p", f"logs={SAMPLE}", "-p", "members=2", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    given = json.loads((tmp_path / "build" / "trestles" / "run_further.json").read_text())["parameters"]
    assert (given["members"], given["weeks"]) == (2, 3)
    assert set(pd.read_csv(tmp_path / "build" / "trestles" / "logs_read.csv").source) == {"site model"}


@pytest.mark.slow
@pytest.mark.parametrize("is_bare", [False, True])
def test_the_scc_tables_describe_the_readers_own_log(is_bare, tmp_path):
    text = write_busy_log(tmp_path / "own.swf", days=20, count=900).read_text()
    queues = iter(range(10**4))
    text = re.sub(r"(?m)1 -1 -1 -1$", lambda _: f"{next(queues) % (2 if is_bare else 3)} -1 -1 -1", text)
    if is_bare:  # No wait, request, user or public queue.
        text = re.sub(r"(?m)^(\d+ \d+) \d+((?: -?\d+){5}) \d+( -1 1) \d+", r"\1 -1\2 -1\3 -1", text)
    (tmp_path / "own.swf").write_text(text)
    (tmp_path / "site.toml").write_text("[queues]\nshared = [0]\nbuy-in = [1]\npublic = [2]\n[capacity]\nshared = 32")
    result = run("reproduce", "scc", "--quick", "-p", "logs=own.swf", "-p", "site=site.toml", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    made = tmp_path / "build" / "scc"
    assert {path.name for path in (FIGURES / "scc").glob("*.png")} - {path.name for path in made.glob("*.png")} <= {
        "what_decides.png"  # That one needs an open direction.
    }
    counts = pd.read_csv(made / "table1_overview.csv").loc[0, ["system", "shared", "buy-in", "public"]]
    assert counts.tolist() == ([900, 450, 450, 0] if is_bare else [900, 300, 300, 300])
    assert scorecard(made).query("claim == 'shared_utilization'").evidence.tolist() == ["site model", "other real log"]


@pytest.mark.parametrize("study", STUDIES)
def test_the_committed_notebooks_are_executed_and_clean(study):
    notebooks = [nbformat.read(path, 4) for path in ROOT.glob(f"notebooks/{study}*.ipynb")]
    outputs = [output for notebook in notebooks for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == len(list(FIGURES.glob(f"{study}/*.png")))
    assert not [output for output in outputs if output.output_type == "error"]
    assert not re.search(r"injected-parameters|\.staging", "".join(map(nbformat.writes, notebooks)))


@pytest.mark.parametrize("study", [path.stem for path in sorted(ROOT.glob("data/reconstructions/*.json"))])
def test_a_lecture_is_short_and_gives_the_listed_numbers(study, shared):
    cells = [cell for cell in nbformat.read(ROOT / "notebooks" / f"{study}.ipynb", 4).cells if cell.cell_type == "code"]
    apart = {"drawing", "widget", "exercise", "self-check", "solution"}
    code = "\n".join(cell.source for cell in cells if not apart & set(cell.metadata.get("tags", [])))
    assert len([line for line in code.splitlines() if line]) <= 220
    assert "study.ensemble" not in code
    listed = pd.read_csv(shared / "numbers.csv").query("study == @study").set_index("number")
    ours = pd.read_csv(FIGURES / study / "numbers.csv").set_index("number").loc[listed.index]
    assert ours.within.equals(ours.ours.between(listed.lowest.fillna(-np.inf), listed.highest.fillna(np.inf)))
