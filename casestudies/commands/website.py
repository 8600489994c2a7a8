"""`casestudies site`: the executed notebooks and the docs as static pages that need no network."""

import base64
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from html import escape
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell

from casestudies.base.changes import watch
from casestudies.base.files import shipped, workspace, write_text
from casestudies.commands.copies import (
    LINK,
    SCORECARD_PAGES,
    SELF_CHECK,
    SOLUTION,
    course_files,
    drop_widgets,
    has_tag,
    link_target,
    read_notebook,
)
from casestudies.commands.kernel import Execution
from casestudies.commands.publishing import move_all
from casestudies.errors import InputError
from casestudies.presentation.provenance import FURTHER

_MARK = ".casestudies-site"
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
    _require_extra()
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


def write_slides(notebooks: list[Path], out: Path) -> list[Path]:
    _require_extra()
    from casestudies.commands.slides import deck

    pages = {out / f"{path.stem}.slides.html": deck(path.expanduser()) for path in notebooks}
    for path, page in pages.items():
        write_text(path, page)
    return list(pages)


def _require_extra() -> None:
    if missing := [name for name in ("sphinx", "myst_nb", "furo", "latex2mathml") if not find_spec(name)]:
        raise InputError(f'this needs {", ".join(missing)}; in the project\'s folder, run: pip install ".[site]"')


def _stage(source: Path) -> None:
    files = course_files(prefer_own=True) | _scorecard_pages()
    for folder in {Path("static"), *(place.parent for place in files)}:
        (source / folder).mkdir(parents=True)
    notebooks = {}
    for place, path in files.items():
        if place.suffix == ".md":
            text = _with_links(path.read_text(encoding="utf-8-sig"), place, files, source)
            (source / place).write_text(text, encoding="utf-8")
            continue
        notebook = read_notebook(path)
        notebooks[place.name] = _for_the_web(_worked_report(notebook) if place.stem == "report" else notebook)
        for cell in notebooks[place.name].cells:
            if cell.cell_type == "markdown":
                cell.source = _with_links(cell.source, place, files, source)
            elif place.stem in ("index", "report"):  # These pages show results, not how they were counted.
                cell.metadata["tags"] = ["remove-input"]
    _complete_index(notebooks, files, source)
    for name, notebook in notebooks.items():
        nbformat.write(notebook, source / "notebooks" / name)
    (source / "conf.py").write_text(_CONFIGURATION, encoding="utf-8")
    shutil.copyfile(Path(__file__).with_name("site.css"), source / "static" / "site.css")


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
    for cell in [cell for cell in notebook.cells if cell.cell_type == "markdown"][1:]:
        cell.source = re.sub("^# ", "## ", cell.source)  # The side bar would list each title as a page.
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
    """MyST-NB takes one alt text from a cell, so each image starts a cell of its own, without code."""
    if cell.cell_type != "code":
        return [cell]
    parts, outputs, cell.outputs = [cell], cell.outputs, []
    for output in outputs:
        if "image/png" in output.get("data", {}):
            alt = output.metadata.get("image/png", {}).get("alt", "A figure")
            metadata = {"tags": ["remove-input"], "mystnb": {"image": {"alt": alt}}}
            parts.append(new_code_cell("pass", metadata=metadata))  # It drops an empty cell with its outputs.
        parts[-1].outputs.append(output)
    return parts


def _fold_label(cell: Any) -> str:
    labels = {SOLUTION: "Solution", SELF_CHECK: "Self-check", "drawing": "How it is drawn"}
    return next((label for tag, label in labels.items() if has_tag(cell, tag)), "")


def _with_links(text: str, page: Path, pages: dict[Path, Path], source: Path) -> str:
    """Bring along the files that a page links to. A link to anything else, such as a folder, becomes its text."""

    def settle(link: re.Match[str]) -> str:
        target = link_target(page, link)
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
    return "".join(part if part.startswith("```") else LINK.sub(settle, part) for part in parts)


def _complete_index(notebooks: dict[str, Any], pages: dict[Path, Path], source: Path) -> None:
    """Add the gallery and the side bar. A notebook gets its place and its short name from the index's first link."""
    cells, names = notebooks["index.ipynb"].cells, dict[str, str]()
    for link in LINK.finditer("\n".join(cell.source for cell in cells if cell.cell_type == "markdown")):
        names.setdefault(link[2], link[1])
    names |= {page.name: page.stem for page in pages if page.name not in names}
    tiles = [tile for name in names if name in notebooks for tile in _replicas(notebooks[name], name, names, source)]
    first = next(cell for cell in cells if cell.cell_type == "markdown")
    opening, heading, rest = first.source.partition("\n## ")
    first.source = f'{opening}\n\n<div class="gallery">{"".join(tiles)}</div>\n{heading}{rest}'

    trees = dict.fromkeys(["Results", "Classes", "Further", "Documentation"], "")
    for page in sorted(pages.keys() - {Path("notebooks", "index.ipynb")}, key=lambda page: [*names].index(page.name)):
        entry, is_further = f"/{page.parent}/{page.stem}", page.stem.endswith(FURTHER) or page.stem == "report"
        if page.name in notebooks and not is_further:
            name = names[page.name]
            trees["Classes"] += f"{name[:1].upper()}{name[1:]} <{entry}>\n"
        else:
            trees[{"figures": "Results", "docs": "Documentation"}.get(page.parent.name, "Further")] += f"{entry}\n"
    for caption, entries in trees.items():
        cells.append(new_markdown_cell(f"```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```"))


def _replicas(notebook: Any, name: str, names: dict[str, str], source: Path) -> Iterator[str]:
    """A tile for each figure whose title says "(after Figure 1)" or the like. It leads to an anchor above it."""
    for number, cell in enumerate(notebook.cells.copy()):
        if "(after " in (title := cell.metadata.get("mystnb", {}).get("image", {}).get("alt", "")):
            (image,) = (output.data["image/png"] for output in cell.outputs if "image/png" in output.get("data", {}))
            stem = Path(name).stem
            (source / "static" / f"{stem}-{number}.png").write_bytes(base64.b64decode(image))
            notebook.cells.insert(notebook.cells.index(cell), new_markdown_cell(f'<div id="replica-{number}"></div>'))
            picture = f'<img src="../_static/{stem}-{number}.png" alt="{escape(title)}">'
            yield f'<a href="{stem}.html#replica-{number}">{picture}<b>{escape(names[name])}</b>{escape(title)}</a>'
