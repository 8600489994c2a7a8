"""The sixth study of docs/extending.md, in a working copy; and `--grid`, which it is quick enough to try."""

import json
import re

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, assert_refused, command, run
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from casestudies import InputError
from casestudies.commands import runner
from casestudies.commands.copies import write_working_copy
from casestudies.commands.runner import STUDIES, all_studies
from casestudies.presentation import Scorecard
from casestudies.presentation.provenance import scorecard_files
from casestudies.sites import site_parameters

STEPS = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8").partition("## A sixth study")[2]
CLAIMS, SITE, PARAMETERS, EXPERIMENT, MODEL, ON_ENSEMBLE = re.findall(r"(?s)```\w+\n(.*?)```", STEPS)
LINKS = "[Mine](mine.ipynb), [more](mine_further.ipynb#Ensemble)"
OWN_TABLE = """
import pandas as pd
study.table("own", pd.DataFrame({"seed": ["007"], "text": ["=1+1"], "big": [12345678901234]}))
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_notebook(folder, *sources, name="mine", parameters="label = 'a'"):
    first = new_code_cell(PARAMETERS + parameters, metadata={"tags": ["parameters"]})
    notebook = new_notebook(cells=[first, *map(new_code_cell, sources)])
    write(folder / "notebooks" / f"{name}.ipynb", nbformat.writes(notebook))


def write_further_notebook(folder, *sources):
    experiment = EXPERIMENT.replace("globals()", "globals(), further=True")
    write_notebook(folder, experiment, *sources, name="mine_further", parameters="depth = 1")


@pytest.fixture
def course(tmp_path, monkeypatch):
    write_working_copy(tmp_path)
    write(tmp_path / "data" / "published" / "mine.toml", CLAIMS)
    write(tmp_path / "data" / "sites" / "mine.toml", SITE)
    write_notebook(tmp_path, EXPERIMENT, OWN_TABLE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def succeeds(*arguments):
    result = run(*arguments)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_a_sixth_study_runs_on_one_guess_and_on_an_ensemble(course):
    def claim():
        return pd.read_csv(course / "figures" / "claims.csv").set_index("study").loc["mine"]

    succeeds("reproduce", "mine", "--workers", 1)
    assert (claim()["size"], pd.isna(claim().direction)) == ("reproduced", True)
    page = (course / "figures" / "claims.md").read_text("utf-8")
    assert ("of 62 claims" in page, page.count("STORED")) == (True, 5)

    write(
        course / "models" / "mine.py", MODEL + "SEARCH = {'waves': 2, 'wave_runs': 40, 'finalists': 30, 'repeats': 1}"
    )
    write_notebook(course, EXPERIMENT.partition("runs =")[0], ON_ENSEMBLE)
    succeeds("calibrate", "mine", "--workers", 2)
    members = json.loads((course / "data" / "ensembles" / "mine.json").read_text())["members"]
    assert 0.45 < pd.DataFrame(members).load.median() < 0.55
    succeeds("reproduce", "mine", "--workers", 2)
    assert (claim()["size"], claim().direction) == ("reproduced", "holds")
    inputs = json.loads((course / "figures" / "mine" / "run.json").read_text())["sha256"]
    assert {"data/sites/mine.toml", "models/mine.py"} <= set(inputs)


@pytest.mark.slow
def test_two_notebooks_share_a_folder_and_each_gets_its_own_parameters(course):
    def parameters(name):
        given = json.loads((made / name).read_text())["parameters"]
        return given["seed"], given.get("label"), given.get("depth")

    made = course / "build" / "mine"
    write_further_notebook(course, "study.table(f'depth_{depth}', runs)")
    succeeds("reproduce", "mine", "--quick", "-p", "seed=5", "-p", "label=b", "-p", "depth=2")
    assert (parameters("run.json"), parameters("run_further.json")) == ((5, "b", None), (5, None, 2))
    assert [path.name for path in scorecard_files(made)] == ["scorecard.csv", "scorecard_further.csv"]
    names = ["depth_2.csv", "mine_further.ipynb", "run_further.json", "scorecard_further.csv"]
    further = [(made / name).read_bytes() for name in names]

    assert_refused(run("reproduce", "mine", "--papers-only", "-p", "depth=3"), "unknown parameter 'depth'")
    (made / "own.csv").chmod(0o600)
    succeeds("reproduce", "mine", "--quick", "--papers-only")
    assert parameters("run.json") == (1, "a", None)
    assert [(made / name).read_bytes() for name in names] == further
    assert (made / "own.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_further_notebook_may_not_replace_the_lectures_files(course):
    write_further_notebook(course, "study.table('own', runs)")
    assert_refused(run("reproduce", "mine", "--quick"), "both save own.csv")


def test_students_get_only_the_lectures(course):
    write_further_notebook(course)
    write(course / "notebooks" / "index.ipynb", nbformat.writes(new_notebook(cells=[new_markdown_cell(LINKS)])))
    succeeds("students", "class")
    assert [path.name for path in course.glob("class/notebooks/mine*")] == ["mine.ipynb"]
    assert nbformat.read(course / "class/notebooks/index.ipynb", 4).cells[0].source == "[Mine](mine.ipynb), more"


def test_what_is_saved_during_a_run_is_kept_and_the_result_goes_beside_it(course, monkeypatch):
    monkeypatch.setattr(runner, "in_checkout", lambda: True)  # Where a run refreshes the notebooks themselves.
    monkeypatch.setattr(runner, "shipped", course.joinpath)
    monkeypatch.setattr(runner, "_GUIDES", ["index"])
    write_notebook(course, "print('my work', file=open('notebooks/index.ipynb', 'w'))", name="index")
    write(course / "figures/mine/run.json", json.dumps({"files": ["old.csv", "older.csv"]}))
    write(course / "figures/mine/older.csv", "")
    saved = ["notebooks/mine.ipynb", "figures/mine/own.csv", "figures/mine/old.csv", "figures/claims.md"]
    write_notebook(course, EXPERIMENT, OWN_TABLE, f"for name in {saved}: print('my work', file=open(name, 'w'))")
    result = run("reproduce", "mine", "--workers", 1)
    assert result.returncode == 1
    assert {(course / name).read_text() for name in [*saved, "notebooks/index.ipynb"]} == {"my work\n"}
    beside = {path.name for path in course.rglob("*.new1.*")}
    assert beside == {"mine.new1.ipynb", "index.new1.ipynb", "own.new1.csv", "claims.new1.md"}
    assert all(name in result.stderr for name in beside)
    assert nbformat.read(course / "notebooks/mine.new1.ipynb", 4).cells[1].outputs
    assert not (course / "figures/mine/older.csv").exists()


@pytest.mark.slow
def test_two_studies_may_run_into_one_folder_at_once(course):
    write(course / "data" / "published" / "other.toml", CLAIMS)
    write(course / "data" / "sites" / "other.toml", SITE)
    write_notebook(course, EXPERIMENT.replace("mine", "other"), name="other")
    write_notebook(course, EXPERIMENT, f"import subprocess; subprocess.run({command('reproduce', 'other', '--quick')})")
    succeeds("reproduce", "mine", "--quick")
    assert pd.read_csv(course / "build" / "claims.csv").study.tolist() == ["mine", "other"]


@pytest.mark.slow
def test_a_grid_varies_a_parameter_that_only_the_further_notebook_has(course):
    write_further_notebook(course, "study.table('deep', runs.head(depth))")
    succeeds("reproduce", "mine", "--quick", "--grid", "depth=1,2", "--out", "out")
    succeeds("reproduce", "mine", "--quick", "--papers-only", "--grid", "seed=3", "--out", "out")
    assert pd.read_csv(course / "out" / "mine" / "deep.csv").depth.tolist() == [1, 2, 2]


def test_a_notebook_is_a_study_only_with_claims(course):
    assert all_studies() == [*STUDIES, "mine"]
    (course / "data" / "published" / "mine.toml").unlink()
    assert_refused(run("reproduce", "mine"), "data/published/mine.toml")


@pytest.mark.parametrize("key", ["paper", "statement", "quantity", "test"])
def test_what_a_file_of_claims_lacks_is_named(key, course):
    write(course / "data" / "published" / "mine.toml", re.sub(f"{key} = (['\"]).*?\\1,?", "", CLAIMS))
    with pytest.raises(InputError, match=f"mine.toml.* missing required field `{key}`"):
        Scorecard("mine")


@pytest.mark.parametrize(
    ("kind", "right", "wrong", "message"),
    [
        ("published", ", published = 120", "", "checks.mean: this test needs `published`"),
        ("published", "120", '"120"', "got `str` - at `published`"),
        ("published", "120", "120, tolerence = 1", "unknown field `tolerence`"),
        ("published", '"below"', '"range"', "as a pair of numbers"),
        ("published", ", tolerance = 5", "", "busy: Object missing required field `tolerance`"),
        ("sites", "value = 0.5", 'value = "0.5"', "cluster.load: it has a number in quotes"),
        ("sites", "0.2,", '"0.2",', "cluster.load: Expected `float | array`, got `str`"),
        ("sites", '{ value = 8, published = "table 1" }', "8", "cluster.cores: Expected `object`"),
    ],
)
def test_a_mistyped_number_is_an_error_and_no_verdict(kind, right, wrong, message, course):
    path = course / "data" / kind / "mine.toml"
    write(path, path.read_text("utf-8").replace(right, wrong))
    with pytest.raises(InputError, match=re.escape(message)):
        Scorecard("mine"), site_parameters("mine")


@pytest.mark.slow
def test_a_grid_joins_the_tables_of_its_runs(course):
    succeeds("reproduce", "mine", "--quick", "--grid", "seed=1,2", "--grid", "label==a/b", "--out", "out")
    succeeds("reproduce", "mine", "--quick", "-p", "seed=2", "--out", "alone")
    card, alone = (pd.read_csv(course / folder / "scorecard.csv") for folder in ("out", "alone"))
    assert (card.seed.tolist(), card.label.tolist()) == ([1, 2], ["'=a/b", "'=a/b"])
    assert card.ours[0] != card.ours[1] == alone.ours[0]
    assert (course / "out" / "seed=2,label=%3Da%2Fb" / "mine" / "mine.ipynb").exists()
    lines = (course / "out" / "mine" / "own.csv").read_text().splitlines()
    assert lines[:2] == ["seed,label,seed_in_table,text,big", "1,'=a/b,007,'=1+1,12345678901234"]
    assert (course / "out" / "claims.md").read_text().count("reproduced") == 2
    assert "From a quick run" in (course / "alone" / "claims.md").read_text("utf-8")
    assert_refused(run("reproduce", "mine", "--out", "out"), "holds a grid")
    assert_refused(run("reproduce", "mine", "--grid", "seed=1,2", "--out", "alone"), "holds a single run")


@pytest.mark.parametrize(
    ("studies", "settings", "grid", "message"),
    [
        ([], [], ["sed=1,2"], "Did you mean 'seed'?"),
        ([], [], ["seed"], "--grid takes NAME=V1,V2"),
        ([], [], ["seed=1,x"], "must be a whole number, not 'x'"),
        ([], [], ["seed=1,1"], "values that differ"),
        ([], [], ["seed=1,"], "aren't empty"),
        ([], ["seed=1"], ["seed=2,3"], "not both"),
        ([], [], ["out=a,b"], "--out"),
        (["nas", "scc"], [], ["load=1,2"], "scc has no parameter load"),
        ([], [], [f"{name}={','.join(map(str, range(40)))}" for name in ("seed", "weeks")], "the limit is 1,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_run(studies, settings, grid, message, tmp_path):
    options = [*(f"-p{setting}" for setting in settings), *(f"--grid={axis}" for axis in grid)]
    assert_refused(run("reproduce", *studies, *options, "--quick", "--offline", "--out", tmp_path), message)
    assert not list(tmp_path.iterdir())
