"""`casestudies students --graded`: an nbgrader course, with an assignment for each notebook that has exercises."""

import ast
import re
from contextlib import suppress
from pathlib import Path
from pprint import pformat
from typing import Any

import nbformat
from IPython.core.inputtransformer2 import TransformerManager
from IPython.utils.capture import capture_output

from casestudies.commands.copies import (
    EXERCISE,
    LINK,
    SELF_CHECK,
    SOLUTION,
    class_files,
    has_tag,
    read_notebook,
    write_copy,
)
from casestudies.errors import InputError

_CONFIGURATION = """c = get_config()
c.CourseDirectory.course_id = "casestudies"
c.CourseDirectory.ignore = [".ipynb_checkpoints", "*.pyc", "__pycache__", "feedback", "build"]
c.ClearSolutions.code_stub = {"python": "# Complete the code above."}
c.ExecutePreprocessor.timeout = 600  # Seconds for one cell. A first run compiles the simulators.
c.IgnorePattern.enabled = True  # Otherwise a mere warning in a test cell would cost its mark.
c.IgnorePattern.pattern = "^"
"""
_CLASS_SETTINGS = re.compile(r"(?m)^(quick|offline) = False")
_given: dict[str, Any] = {"__name__": "__main__"}  # In a kernel that is grading, what the given cells have defined.
_already_run: list[str] = []


def write_graded_course(folder: Path) -> Path:
    contents = {folder / "nbgrader_config.py": _CONFIGURATION.encode()}
    for place, source in class_files().items():
        if place.suffix == ".ipynb":
            notebook = read_notebook(source)
            if any(has_tag(cell, EXERCISE) for cell in notebook.cells):
                text = nbformat.writes(_assignment(notebook, source)) + "\n"
                contents[folder / "source" / place.stem / place.name] = text.encode()
    write_copy(contents)
    return folder


def mark(given_cells: list[str], check: str, *answers: Any) -> None:
    """A hidden test. It runs the given cells once more, apart from the student's, who may have redefined any name."""
    for source in given_cells[len(_already_run) :]:
        _already_run.append(source)
        with capture_output(), suppress(Exception):  # As in nbgrader. A check that needed the cell then fails.
            exec(TransformerManager().transform_cell(source), _given)
    exec(check, _given | {"_answers": answers})


def _assignment(notebook: Any, source: Path) -> Any:
    """The notebook up to its last exercise, with the settings for a class."""
    cells = [cell for cell in notebook.cells if not has_tag(cell, "default-run")]
    for cell in (cell for cell in cells if has_tag(cell, "parameters")):
        cell.source = _CLASS_SETTINGS.sub(r"\1 = True", cell.source)
    starts = [place for place, cell in enumerate(cells) if has_tag(cell, EXERCISE)]
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(cells)], strict=True), 1):
        checks = [cell for cell in cells[start:end] if has_tag(cell, SELF_CHECK)]
        solutions = [cell.source for cell in cells[start:end] if has_tag(cell, SOLUTION) and cell.cell_type == "code"]
        try:
            (check,) = checks
            _make_graded(cells[start], check, "\n".join(solutions), number, _given_before(check, cells))
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{source}: exercise {number} needs valid code, and one cell with @self_check") from error
    last = max(place for place, cell in enumerate(cells) if has_tag(cell, SELF_CHECK))
    notebook.cells = [cell for cell in cells[: last + 1] if not has_tag(cell, SOLUTION)]
    notebook.metadata.pop("widgets", None)
    for place, cell in enumerate(notebook.cells):
        if cell.cell_type != "code":
            cell.source = LINK.sub(r"\1", cell.source)  # An assignment travels alone.
            cell.source = cell.source.replace(", then run the self-check below it", "")
            continue
        cell.outputs, cell.execution_count = [], None
        # Locked cells are restored before grading, so an experiment with one can't cost or earn marks.
        cell.metadata.setdefault("nbgrader", _role(f"given_{place}", locked=True))
    return notebook


def _given_before(check: Any, cells: list[Any]) -> list[str]:
    """The exercises' cells count too, as they were handed out, since they can define helpers."""
    code = [cell for cell in cells[: cells.index(check)] if cell.cell_type == "code" and not has_tag(cell, SELF_CHECK)]
    return [cell.source.partition("### BEGIN SOLUTION")[0] for cell in code if not has_tag(cell, SOLUTION)]


def _make_graded(exercise: Any, check: Any, solution: str, number: int, given: list[str]) -> None:
    ((name, call),) = [
        (node.name, call)
        for node in ast.parse(check.source).body
        if isinstance(node, ast.FunctionDef)
        for call in node.decorator_list
        if isinstance(call, ast.Call) and ast.unparse(call.func) == "self_check"
    ]
    answers = ", ".join(map(ast.unparse, call.args))
    # A solution ends by checking its own answers. Here they take the student's place instead.
    solution = re.sub(rf"(?m)^{name}\((.*)\)$", lambda ours: f"{answers} = {ours[1]}", solution)
    exercise.source += f"\n### BEGIN SOLUTION\n{solution}\n### END SOLUTION"
    exercise.metadata["nbgrader"] = _role(f"answer_{number}", solution=True)

    hidden = check.source.replace(ast.get_source_segment(check.source, call), "self_check(*_answers, required=True)", 1)
    check.source = (
        "# Hidden tests will mark your answer.\n"
        f'assert all(answer is not ... for answer in [{answers}]), "Not answered yet."\n'
        f"### BEGIN HIDDEN TESTS\nfrom casestudies.commands.graded import mark as _mark\n"
        f"_check = {pformat(hidden, width=130)}\n_mark({given!r}, _check, {answers})\n### END HIDDEN TESTS"
    )
    check.metadata.pop("jupyter", None)
    check.metadata["nbgrader"] = _role(f"test_{number}", grade=True, locked=True) | {"points": 1}


def _role(name: str, **flags: bool) -> dict[str, Any]:
    return {"schema_version": 3, "grade_id": name, "grade": False, "solution": False, "locked": False} | flags
