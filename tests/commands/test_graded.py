"""Graded assignments, through the real nbgrader."""

import ast
import builtins
import os
import shutil
import subprocess
import symtable
import sys
import sysconfig

import nbformat
import pandas as pd
import pytest
from helpers import ROOT, assert_refused, run

from casestudies.commands.copies import has_tag, write_working_copy
from casestudies.commands.graded import write_graded_course
from casestudies.commands.runner import STUDIES

ASSIGNMENTS = ["primer", *STUDIES, "project"]


def nbgrader(*arguments, cwd):
    environment = os.environ | dict.fromkeys(["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"], str(cwd.parent / "home"))
    environment["PATH"] = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]  # nbgrader calls alembic.
    command = [sys.executable, "-m", "nbgrader", *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr


def code_of(notebook, tag):
    return [cell for cell in notebook.cells if has_tag(cell, tag) and cell.cell_type == "code"]


@pytest.mark.slow
def test_a_round_of_release_submission_and_autograding(tmp_path):
    course, exchange = write_graded_course(tmp_path / "course"), tmp_path / "exchange"
    exchange.mkdir()
    shared = [f"--Exchange.root={exchange}", "--course=casestudies"]
    nbgrader("generate_assignment", "primer", cwd=course)
    nbgrader("release_assignment", "primer", *shared, cwd=course)
    (desk := tmp_path / "desk").mkdir()
    nbgrader("fetch_assignment", "primer", *shared, cwd=desk)
    handed = desk / "primer" / "primer.ipynb"
    assert not [text for text in ("our_", "OurEasy", "check_1", "delays nobody") if text in handed.read_text("utf-8")]

    easy = code_of(nbformat.read(ROOT / "notebooks" / "primer.ipynb", 4), "solution")[2].source
    easy = easy.partition("check_3")[0].replace("Our", "My")
    with_a_warning = easy.replace("moment):", "moment):\n        __import__('warnings').warn('Mind.')")
    answers = {
        "right": ["start_hour = 1", "fewest_cores = 41", with_a_warning + "five = None"],
        "wrong": ["start_hour = 6", "fewest_cores = 41", "MyEasy = Fifo"],
        "redefining": [
            "start_hour = 6\nHOUR = 600",
            "fewest_cores = 2\nerlang_wait = lambda c, rho: 0 if c == 2 else 1",
            "MyEasy = Fifo\nsimulate = lambda jobs, policy, real=simulate: real(jobs, 'fcfs')",
        ],
        "blank": [None] * 3,
    }
    for student, sources in answers.items():
        notebook = nbformat.read(handed, 4)
        for cell, source in zip(code_of(notebook, "exercise"), sources, strict=True):
            cell.source = source or cell.source
        (folder := course / "submitted" / student / "primer").mkdir(parents=True)
        nbformat.write(notebook, folder / "primer.ipynb")
    nbgrader("autograde", "primer", cwd=course)
    nbgrader("export", cwd=course)
    marks = pd.read_csv(course / "grades.csv").set_index("student_id")
    assert marks.score.to_dict() == {"right": 3, "wrong": 1, "redefining": 0, "blank": 0}
    assert set(marks.max_score) == {3}


@pytest.mark.slow
def test_every_assignment_can_be_released_without_its_answers(tmp_path):
    course = write_graded_course(tmp_path / "course")
    assert sorted(path.name for path in (course / "source").iterdir()) == sorted(ASSIGNMENTS)
    nbgrader("generate_assignment", "*", cwd=course)
    for name in ASSIGNMENTS:
        released = nbformat.read(course / "release" / name / f"{name}.ipynb", 4)
        solved = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
        stubs = [f"{cell.source}\n# Complete the code above." for cell in code_of(solved, "exercise")]
        assert [cell.source for cell in code_of(released, "exercise")] == stubs
        assert not [cell for cell in released.cells if "@self_check" in cell.source or has_tag(cell, "solution")]
        assert "quick = True" in code_of(released, "parameters")[0].source


def global_symbols(scope):
    yield from (symbol for symbol in scope.get_symbols() if symbol.is_global())
    for inner in scope.get_children():
        yield from global_symbols(inner)


def test_a_hidden_test_brings_every_name_that_it_needs(tmp_path):
    for path in write_graded_course(tmp_path).glob("source/*/*.ipynb"):
        for cell in code_of(nbformat.read(path, 4), "self-check"):
            *_, check, call = ast.parse(cell.source).body
            source = "\n".join([*ast.literal_eval(call.value.args[0]), ast.literal_eval(check.value)])
            symbols = list(global_symbols(symtable.symtable(source, path.name, "exec")))
            bound = {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}
            assert {symbol.get_name() for symbol in symbols} - {*bound, *dir(builtins)} == {"_answers"}, path.name


def test_an_exercise_without_a_check_is_named_and_nothing_is_written(tmp_path):
    notebooks = write_working_copy(tmp_path / "course")
    shutil.copy(notebooks / "primer.ipynb", mine := notebooks / "mine.ipynb")
    mine.write_text(mine.read_text("utf-8").replace("@self_check(fewest_cores)", ""), "utf-8")
    assert_refused(run("students", tmp_path / "graded", "--graded", cwd=notebooks), "mine.ipynb: exercise 2 needs")
    assert not (tmp_path / "graded").exists()
