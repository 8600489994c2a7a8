"""No command writes over its inputs, or among them."""

import shutil
from pathlib import Path

import pytest
from helpers import SAMPLE, assert_refused, run

from casestudies import InputError
from casestudies.base.guard import Guard
from casestudies.commands.publishing import publish

JOBS = "submit,wait,runtime,cores\n1700000000,0,10,1\n1700000005,5,20,1\n"
SIMULATE = "simulate --policy fcfs --cores 32"


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CASESTUDIES_DATA", "archive")
    for name in ("logs/jan.csv", "far/feb.csv", "plots/wait_shape.csv", "page/report.html", "build/scorecard.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(JOBS)
    Path("archive").mkdir()
    Path("etc").mkdir()
    shutil.copy(SAMPLE, "archive/KTH-SP2-1996-2.1-cln.swf")
    Path("logs/feb.csv").symlink_to("../far/feb.csv")
    Path("logs/elsewhere.csv").symlink_to("../far/absent.csv")
    Path("shortcut").symlink_to("logs")
    Path("page/report").symlink_to("../logs")
    Path("soft.csv").symlink_to("logs/jan.csv")
    Path("hard.csv").hardlink_to("logs/jan.csv")
    Path("site.csv").write_text('slurm_conf = "settings.csv"')
    Path("settings.csv").write_text("PriorityType=priority/basic\nInclude etc/more.csv # Weights\nInclude absent")
    Path("etc/more.csv").write_text("include last.csv")
    Path("etc/last.csv").touch()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{SIMULATE} logs --out logs/jan.csv", "overwrite the log"),
        (f"{SIMULATE} logs --out logs/new.csv", "among its files"),
        (f"{SIMULATE} logs --out logs/deeper/new.csv", "among its files"),
        (f"{SIMULATE} logs --out logs/elsewhere.csv", "among its files"),
        (f"{SIMULATE} ~/logs --out shortcut/new.csv", "among its files"),
        (f"{SIMULATE} logs --out ~/far/../logs/new.csv", "among its files"),
        (f"{SIMULATE} logs --out far/feb.csv", "overwrite the log"),
        (f"{SIMULATE} soft.csv --out logs/jan.csv", "overwrite the log"),
        (f"{SIMULATE} logs/jan.csv --out hard.csv", "overwrite the log"),
        (f"{SIMULATE} logs --site site.csv --out site.csv", "overwrite the site file"),
        (f"{SIMULATE} logs --site site.csv --out settings.csv", "Slurm's file"),
        (f"{SIMULATE} logs --site site.csv --out etc/last.csv", "Slurm's file"),
        ("convert logs --out logs/all.parquet", "among its files"),
        ("convert KTH-SP2 --out archive/KTH-SP2-1996-2.1-cln.swf", "overwrite the archive's log"),
        ("fit logs --of wait --out logs", "among its files"),
        ("fit plots/wait_shape.csv --of wait --out plots", "overwrite the log"),
        ("report logs --out logs", "among its files"),
        ("report logs --out page", "among its files"),
        ("report page/report.html --out page", "overwrite the log"),
        ("reproduce nas -p logs=logs --out logs", "among its files"),
        ("reproduce nas -p logs=build/scorecard.csv", "overwrite the log"),
        ("reproduce newcastle -p pool_folder=logs -p out=logs/results", "among its files"),
        ("students logs/jan.csv", "is a file"),
        ("init logs/jan.csv", "is a file"),
        ("site --out logs", "name a new folder"),
    ],
)
def test_an_output_that_would_harm_an_input_is_refused_before_any_work(line, cause):
    before = contents()
    assert_refused(run(*line.split()), cause)
    assert contents() == before


def test_an_output_beside_a_log_is_written_and_can_be_written_again():
    for _ in range(2):
        assert run(*f"{SIMULATE} logs/jan.csv --out logs/schedule.csv".split()).returncode == 0
    assert Path("logs/schedule.csv").read_text().startswith("job_id,")


def test_an_input_in_a_runs_own_folder_is_neither_replaced_nor_removed():
    Path("far/run.json").write_text('{"files": ["feb.csv", "../logs/jan.csv", "old.png"]}')
    Path("far/old.png").touch()
    publish(Path("plots"), Path("far"), Guard([(Path("far/feb.csv"), "the log")]))
    assert {path.name for path in Path("far").iterdir()} == {"feb.csv", "run.json", "wait_shape.csv"}
    Path("plots/feb.csv").write_text("a table")
    with pytest.raises(InputError, match="overwrite the log"):
        publish(Path("plots"), Path("far"), Guard([(Path("far/feb.csv"), "the log")]))
    assert Path("far/feb.csv").read_text() == Path("logs/jan.csv").read_text() == JOBS
