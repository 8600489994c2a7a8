"""`casestudies init` and `casestudies students`: copies of the notebooks and docs, which never overwrite a file."""

import os
import re
import sys
from pathlib import Path
from typing import Any

import nbformat

from casestudies.base import changes
from casestudies.base.files import files_in, in_working_copy, replacing, shipped, workspace
from casestudies.base.staging import as_folder
from casestudies.errors import InputError
from casestudies.presentation.provenance import FURTHER

EXERCISE, SOLUTION, SELF_CHECK = "exercise", "solution", "self-check"
SCORECARD_PAGES = [Path("figures", "claims.md"), Path("figures", "scorecard.md")]
_STORED = "*STORED: the project's own results. `casestudies reproduce` replaces them with yours.*"
_WIDGET = "application/vnd.jupyter.widget-view+json"
LINK = re.compile(r"!?\[([^\[\]]*)\]\((?!\w+:|#)([^)#\s]+)[^)\s]*\)")  # Its text, and the file that it leads to.
# A paragraph that links to the teacher's page.
_FOR_THE_TEACHER = re.compile(r"(?m)^(?:.+\n)*.*\]\(\.\./docs/teaching\.md.*(?:\n.+)*\n*")
_STUDENTS_PAGES = ["evidence.md", "reference.md"]  # The examples on the others solve several exercises.
_PATTERNS = {"notebooks": "[!.]*.ipynb", "docs": "[!.]*.md"}


def course_files(prefer_own: bool) -> dict[Path, Path]:
    """Where to read each notebook and page, by its place in a copy. A working copy's own may replace the shipped."""
    files: dict[Path, Path] = {}
    for kind, pattern in _PATTERNS.items():
        is_own = prefer_own and in_working_copy() and (workspace() / kind).is_dir()
        folder = workspace() / kind if is_own else shipped(kind)
        paths = [path for path in sorted(folder.glob(pattern)) if not changes.is_saved_beside(path)]
        files |= {Path(kind, path.name): path for path in paths}
    return files


def class_files() -> dict[Path, Path]:
    """What students get of the teacher's files. Pages that the teacher added are among them."""
    others = {page.name for page in shipped("docs").iterdir()}.difference(_STUDENTS_PAGES) | {"report.ipynb"}
    files = course_files(prefer_own=True).items()
    return {place: path for place, path in files if place.name not in others and not place.stem.endswith(FURTHER)}


def read_notebook(path: Path) -> Any:
    try:
        return nbformat.reads(path.read_text(encoding="utf-8-sig"), 4)
    except (ValueError, TypeError, AttributeError, AssertionError, nbformat.ValidationError) as error:
        raise InputError(f"{path} is not a notebook that can be read") from error


def has_tag(cell: Any, tag: str) -> bool:
    return tag in cell.metadata.get("tags", [])


def drop_widgets(notebook: Any) -> None:
    """A saved widget is only a reference into a kernel that has gone."""
    notebook.metadata.pop("widgets", None)
    note = {"text/markdown": "*In JupyterLab, a live figure appears here when you run this cell.*"}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if _WIDGET in output.get("data", {}):
                output.data = nbformat.from_dict(note)


def write_working_copy(folder: Path) -> Path:
    example = {Path("data", "example", name): path for name, path in files_in(shipped("data", "example")).items()}
    files = course_files(prefer_own=False) | example
    contents = {folder / place: source.read_bytes() for place, source in files.items()} | _stored_scorecard(folder)
    write_copy(contents, keeps_edits=True)
    return folder / "notebooks"


def write_student_copy(folder: Path) -> Path:
    files = class_files()
    write_copy({folder / place: _student_form(place, files).encode() for place in files} | _stored_scorecard(folder))
    return folder / "notebooks"


def write_copy(contents: dict[Path, bytes], keeps_edits: bool = False) -> None:
    """Write the files that are missing."""
    for parent in {parent for path in contents for parent in path.parents}:
        as_folder(parent)
    for path in filter(os.path.lexists, contents):
        if not (path.is_file() and path.read_bytes() == contents[path]):
            # In a handout, keeping such a file could give away solutions, and replacing it could lose a student's work.
            if not keeps_edits:
                raise InputError(f"{path} exists and differs, so nothing was written; name a new folder")
            print(f"note: kept your {path}, which differs from this version's", file=sys.stderr)
    for path, content in contents.items():
        if not os.path.lexists(path):
            with replacing(path) as partial:
                partial.write_bytes(content)


def _stored_scorecard(folder: Path) -> dict[Path, bytes]:
    """The pages that the index links to, unless a run has made them there."""
    if any(os.path.lexists(folder / place) for place in SCORECARD_PAGES):
        return {}
    sources = {place: shipped(*place.parts) for place in SCORECARD_PAGES}
    texts = {place: path.read_text(encoding="utf-8") for place, path in sources.items() if path.exists()}
    return {folder / place: text.replace("\n", f"\n\n{_STORED}\n", 1).encode() for place, text in texts.items()}


def link_target(page: Path, link: re.Match[str]) -> Path:
    return Path(os.path.normpath(page.parent / link[2]))


def _student_form(place: Path, files: dict[Path, Path]) -> str:
    kept = {*files, *SCORECARD_PAGES}

    def unlinked(text: str) -> str:
        return LINK.sub(
            lambda link: link[0] if link[0][0] == "!" or link_target(place, link) in kept else link[1], text
        )

    if place.suffix == ".md":
        return unlinked(files[place].read_text(encoding="utf-8-sig"))
    notebook = read_notebook(files[place])
    drop_widgets(notebook)
    notebook.cells = [cell for cell in notebook.cells if not has_tag(cell, SOLUTION)]
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = unlinked(_FOR_THE_TEACHER.sub("", cell.source))
        if cell.cell_type == "code" and (has_tag(cell, SELF_CHECK) or has_tag(cell, EXERCISE)):
            cell.outputs, cell.execution_count = [], None
        if has_tag(cell, SELF_CHECK):
            cell.metadata["jupyter"] = {"source_hidden": True}
    return nbformat.writes(notebook) + "\n"
