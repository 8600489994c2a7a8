"""`casestudies site`: the executed notebooks and the docs as static pages that need no network."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell

from casestudies.base.changes import watch
from casestudies.base.files import shipped, workspace
from casestudies.commands.copies import (
    SCORECARD_PAGES,
    SELF_CHECK,
    SOLUTION,
    course_files,
    drop_widgets,
    has_tag,
    read_notebook,
)
from casestudies.commands.kernel import Execution
from casestudies.commands.publishing import move_all
from casestudies.errors import InputError

_MARK = ".casestudies-site"
_LINK = re.compile(r"!?\[([^\[\]]*)\]\((?!\w+:|#)([^)#\s]+)[^)\s]*\)")
_CONFIGURATION = """
project = html_title = "casestudies"
extensions = ["myst_nb", "casestudies.commands.mathml"]
root_doc = "notebooks/index"
html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_sphinx = html_show_copyright = html_use_index = False
highlight_language = "none"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"
nb_render_markdown_format = "gfm"
"""
_STYLE = """
@media (min-width: 67em) { .content { width: min(62em, 100vw - 24em); } .sidebar-drawer { width: 15em; } }
@media (min-width: 82em) { .content { width: min(62em, 100vw - 37em); } }
.cell_input pre { white-space: pre-wrap; font-size: 0.75rem; }
.cell_output table { font-size: 0.8em; }
.cell_output table.docutils th, .cell_output table.docutils td { text-align: left; }
.cell_output img { background: white; }
#a-worked-report .cell_output img { max-width: min(100%, 31rem); }
details.folded { margin: 1em 0; padding: 0.4em 0.8em; border-left: 3px solid var(--color-brand-primary); }
details.folded > summary { cursor: pointer; font-weight: bold; }
div.math { overflow: auto hidden; padding: 0.4em 0; }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", "DejaVu Math TeX Gyre", math; }
"""
_WORKED_REPORT = """# A worked report

This is what `casestudies report` says of [an invented cluster](../docs/report.md#try-it). Its log was
simulated, so the model's good score proves nothing here.
"""
_FRONT_DOOR = """<!doctype html>
<meta charset="utf-8"><meta http-equiv="refresh" content="0; url=notebooks/index.html">
<title>casestudies</title><a href="notebooks/index.html">casestudies</a>
"""


def write_site(out: Path) -> Path:
    """Build the site, and only then copy it to `out`. Returns its first page."""
    if missing := [name for name in ("sphinx", "myst_nb", "furo", "latex2mathml") if not find_spec(name)]:
        raise InputError(f'the site needs {", ".join(missing)}; in the project\'s folder, run: pip install ".[site]"')
    if out.exists() and not (out.is_dir() and ((out / _MARK).exists() or not any(out.iterdir()))):
        raise InputError(f"{out} is neither an empty folder nor an earlier site; name a new folder")
    watch(out)
    with tempfile.TemporaryDirectory() as scratch:
        source, built = Path(scratch, "source"), Path(scratch, "html")
        _stage(source)
        sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--doctree-dir", str(Path(scratch, "doctrees"))]
        if subprocess.run([*sphinx, str(source), str(built)], stdout=subprocess.DEVNULL, check=False).returncode:
            raise InputError("Sphinx couldn't build the site, for the reason above")
        (built / "index.html").write_text(_FRONT_DOOR, encoding="utf-8")
        (built / ".nojekyll").touch()  # GitHub Pages would drop the folders that begin with an underscore.
        out.mkdir(parents=True, exist_ok=True)
        (out / _MARK).touch()
        move_all(built, out)
    return out / "index.html"


def _stage(source: Path) -> None:
    files = course_files(prefer_own=True) | _scorecard_pages()
    for place, path in files.items():
        (source / place).parent.mkdir(parents=True, exist_ok=True)
        if place.suffix == ".md":
            text = _with_links(path.read_text(encoding="utf-8-sig"), place, files, source)
        else:
            notebook = read_notebook(path)
            notebook = _for_the_web(_worked_report(notebook) if place.stem == "report" else notebook)
            for cell in notebook.cells:
                if cell.cell_type == "markdown":
                    cell.source = _with_links(cell.source, place, files, source)
                elif place.stem in ("index", "report"):  # These pages show results, not how they were counted.
                    cell.metadata["tags"] = ["remove-input"]
            if place.stem == "index":
                notebook.cells.append(new_markdown_cell(_contents(notebook, files)))
            text = nbformat.writes(notebook)
        (source / place).write_text(text, encoding="utf-8")
    (source / "conf.py").write_text(_CONFIGURATION, encoding="utf-8")
    (source / "static").mkdir()
    (source / "static" / "site.css").write_text(_STYLE, encoding="utf-8")


def _worked_report(notebook: Any) -> Any:
    """Run on the invented cluster, unless the reader has saved a run of their own in it."""
    if any(cell.get("outputs") for cell in notebook.cells):
        return notebook
    example = shipped("data", "example")
    files = {"logs": [str(example / "jobs.txt.gz")], "site": str(example / "site.toml")}
    with tempfile.TemporaryDirectory() as out:
        executed = Execution(notebook, "worked report", files | {"out": out, "workers": 1, "cache": False}).run()
    executed.cells[0] = new_markdown_cell(_WORKED_REPORT)
    for output in (output for cell in executed.cells for output in cell.get("outputs", [])):
        if text := output.get("data", {}).get("text/markdown"):
            output.data["text/markdown"] = re.sub(r"(?m)^#+ (.*)", r"**\1**", text)  # Sphinx takes no headings there.
    return executed


def _scorecard_pages() -> dict[Path, Path]:
    """Those of the reader's own full run, or else the project's."""
    roots = [root for root in (workspace(), shipped()) if all((root / place).is_file() for place in SCORECARD_PAGES)]
    return {place: root / place for root in roots[:1] for place in SCORECARD_PAGES}


def _for_the_web(notebook: Any) -> Any:
    notebook.nbformat_minor = 5
    drop_widgets(notebook)
    notebook.metadata["language_info"] = {"name": "python"}
    cells = []
    for label, group in groupby(notebook.cells, _fold_label):
        if label:
            opening = new_markdown_cell(f'<details class="folded"><summary>{label}</summary>')
            cells += [opening, *group, new_markdown_cell("</details>")]
        else:
            cells += group
    notebook.cells = [part for cell in cells for part in _with_alt_texts(cell)]
    return notebook


def _with_alt_texts(cell: Any) -> list[Any]:
    """MyST-NB takes one alt text from a cell, so each further image gets a cell of its own, without code."""
    if cell.cell_type != "code":
        return [cell]
    parts, outputs, cell.outputs = [cell], cell.outputs, []
    for output in outputs:
        if "image/png" in output.get("data", {}):
            if "mystnb" in parts[-1].metadata:
                parts.append(new_code_cell(metadata={"tags": ["remove-input"]}))
            parts[-1].metadata["mystnb"] = {
                "image": {"alt": output.metadata.get("image/png", {}).get("alt", "A figure")}
            }
        parts[-1].outputs.append(output)
    return parts


def _fold_label(cell: Any) -> str:
    labels = {SOLUTION: "Solution", SELF_CHECK: "Self-check", "drawing": "How it is drawn"}
    return next((label for tag, label in labels.items() if has_tag(cell, tag)), "")


def _with_links(text: str, page: Path, pages: dict[Path, Path], source: Path) -> str:
    """Bring along the files that a page links to. A link to anything else, such as a folder, becomes its text."""

    def settle(link: re.Match[str]) -> str:
        target = Path(os.path.normpath(page.parent / link[2]))
        if target in pages:
            return link[0]
        found = [root / target for root in (workspace(), shipped()) if (root / target).is_file()]
        if not found or target.is_absolute() or ".." in target.parts:
            return link[1]
        # Under its own name, Sphinx would make a page of it.
        name = f"{target}.txt" if target.suffix in (".md", ".rst", ".ipynb") else target
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(found[0], source / name)
        return link[0] if name == target else link[0].replace(f"({link[2]}", f"({link[2]}.txt")

    parts = re.split(r"(?ms)(^```.*?^```)", text)
    return "".join(part if part.startswith("```") else _LINK.sub(settle, part) for part in parts)


def _contents(index: Any, pages: dict[Path, Path]) -> str:
    """The side bar: notebooks in the order in which the index first links to them, then the scorecard and the docs."""
    linked = [link[2] for cell in index.cells if cell.cell_type == "markdown" for link in _LINK.finditer(cell.source)]
    order = [*linked, *(page.name for page in pages)]
    trees = []
    for caption, folder in [("Notebooks", "notebooks"), ("Scorecard", "figures"), ("Documentation", "docs")]:
        inside = [page for page in pages if page.parent.name == folder and page != Path("notebooks", "index.ipynb")]
        names = "".join(f"/{folder}/{page.stem}\n" for page in sorted(inside, key=lambda page: order.index(page.name)))
        trees.append(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{names}```")
    return "\n\n".join(trees)
