"""run.json, and a folder that a notebook writes to again and again, as in JupyterLab."""

import json
import shutil

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, SAMPLE
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from casestudies import InputError
from casestudies.presentation import Outputs

TABLE = pd.DataFrame({"x": [1]})


def recorded(outputs, namespace, **options):
    outputs.record({"__name__": "__main__", **namespace}, **options)
    return json.loads((outputs.folder / f"run{outputs.suffix}.json").read_text())


def test_only_the_parameters_cells_variables_are_recorded(tmp_path):
    variables = {"seed": 1, "busiest": "zorba", "source": str(SAMPLE)}
    record = recorded(Outputs("report", tmp_path), variables)
    assert (record["parameters"], record["sha256"]) == ({"seed": 1}, {})


def test_each_of_a_readers_two_notebooks_has_its_own_parameters_and_files(tmp_path, monkeypatch):
    (tmp_path / "notebooks").mkdir()
    for name, source in {"mine": "seed, rate = 1, abs(2)", "mine_further": "seed = 1\nmembers: int = 3"}.items():
        cells = [new_code_cell(source, metadata={"tags": ["parameters"]}), new_code_cell("busiest = 'zorba'")]
        nbformat.write(new_notebook(cells=cells), tmp_path / "notebooks" / f"{name}.ipynb")
    monkeypatch.chdir(tmp_path)
    variables = {"seed": 1, "rate": 2, "members": 3, "busiest": "zorba"}
    first, second = Outputs("mine"), Outputs("mine", further=True)
    assert recorded(first, variables)["parameters"] == {"seed": 1, "rate": 2}
    assert recorded(second, variables)["parameters"] == {"seed": 1, "members": 3}
    first.table("first", TABLE, show=False)
    second.table("second", TABLE, show=False)
    recorded(Outputs("mine"), variables | {"seed": 2})
    assert {path.name for path in first.folder.iterdir()} == {"run.json", "run_further.json", "second.csv"}


def test_a_private_output_stays_private_under_other_parameters(tmp_path):
    for seed in (1, 2):
        recorded(outputs := Outputs("report", tmp_path), {"seed": seed})
        outputs.table("users", TABLE, show=False)
        if seed == 1:
            (outputs.folder / "users.csv").chmod(0o600)
    assert (outputs.folder / "users.csv").stat().st_mode & 0o777 == 0o600


def test_parameters_given_by_hand_are_all_recorded(tmp_path):
    Outputs("nas", tmp_path).record({"mine": 3})
    assert json.loads((tmp_path / "nas" / "run.json").read_text())["parameters"] == {"mine": 3}


def test_another_logs_outputs_go_and_the_users_own_files_stay(tmp_path):
    log, folder = shutil.copy(SAMPLE, tmp_path / "log.swf"), tmp_path / "out" / "report"
    recorded(outputs := Outputs("report", folder.parent, "md"), {"logs": [log]})
    outputs.table("users", TABLE, show=False)
    (folder / "mine.csv").touch()
    assert recorded(Outputs("report", folder.parent), {"logs": [log]})["files"] == ["run.json", "users.csv", "users.md"]
    log.write_text(log.read_text() + "; Changed\n")
    assert recorded(Outputs("report", folder.parent), {"logs": [log]})["files"] == ["run.json"]
    assert {path.name for path in folder.iterdir()} == {"run.json", "mine.csv"}


def test_a_notebook_does_not_write_over_its_log(tmp_path):
    (tmp_path / "report").mkdir()
    log = shutil.copy(SAMPLE, tmp_path / "report" / "read.csv")
    with pytest.raises(InputError, match="among its files"):
        recorded(Outputs("report", tmp_path), {"logs": [tmp_path]})
    recorded(outputs := Outputs("report", tmp_path), {"logs": [log]})
    with pytest.raises(InputError, match="overwrite the log"):
        outputs.table("read", TABLE)
    assert log.read_bytes() == SAMPLE.read_bytes()


@pytest.mark.slow
def test_running_the_report_again_anonymized_in_one_kernel_leaves_no_name(tmp_path):
    rows = [
        f"{1_700_000_000 + 2000 * n},{n % 7 * 900},{600 + n},{1 + n % 4},zorba{n % 5},zorba-lab" for n in range(300)
    ]
    (tmp_path / "zorba.csv").write_text("\n".join(["submit,wait,runtime,cores,user,account", *rows]))
    cells = []
    for anonymize in (False, True):
        for cell in nbformat.read(ROOT / "notebooks" / "report.ipynb", 4).cells:
            if "parameters" in cell.metadata.get("tags", []):
                cell.source += f"\nlogs = ['zorba.csv']\ncores = 8\nworkers = 1\nanonymize = {anonymize}"
            if cell.cell_type == "code":
                cells.append(nbformat.v4.new_code_cell(cell.source))
    NotebookClient(nbformat.v4.new_notebook(cells=cells), resources={"metadata": {"path": tmp_path}}).execute()
    made = sorted((tmp_path / "build" / "report").iterdir())
    assert len(made) > 5
    assert [path.name for path in made if b"zorba" in path.read_bytes()] == []
    assert json.loads((made[0].parent / "run.json").read_text())["files"] == [path.name for path in made]
