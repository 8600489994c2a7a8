"""`casestudies slides`: a notebook's saved outputs as one web page of slides, which needs no network."""

import base64
import re
from html import escape
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from casestudies.commands.copies import SELF_CHECK, SOLUTION, drop_widgets, has_tag, read_notebook
from casestudies.commands.mathml import formula

_MARKDOWN = MarkdownIt("commonmark").enable("table")
_MARKDOWN.use(dollarmath_plugin, renderer=lambda tex, options: formula(tex, options["display_mode"]))


def deck(path: Path) -> str:
    drop_widgets(notebook := read_notebook(path))
    slides = [""]
    for cell in notebook.cells:
        kind = cell.metadata.get("slideshow", {}).get("slide_type")
        if kind in ("slide", "subslide"):
            slides.append("")
        if kind not in ("skip", "notes") and not has_tag(cell, SOLUTION) and not has_tag(cell, SELF_CHECK):
            slides[-1] += _shown(cell)
    sections, header = "", ""
    for slide in filter(None, slides):
        if headings := re.findall(r"<h[1-3]>(.*?)</h[1-3]>", slide):
            header = f"<header>{headings[-1]}</header>"
        else:  # It goes on with the last one's subject.
            slide += header
        sections += f"<section>{slide}</section>\n"
    page = Path(__file__).with_name("slides.html").read_text(encoding="utf-8")
    return page.replace("TITLE", escape(path.stem)).replace("SLIDES", sections)


def _shown(cell: Any) -> str:
    if cell.cell_type == "markdown":
        return _MARKDOWN.render(cell.source)
    code = f"<pre>{escape(cell.source)}</pre>" if has_tag(cell, "show-code") else ""
    return code + "".join(map(_output, cell.get("outputs", [])))


def _output(output: Any) -> str:
    data = output.get("data", {"text/plain": output.get("text", "")})
    if image := data.get("image/png"):
        rows = int.from_bytes(base64.b64decode(image)[20:24])  # A PNG's header has its height there.
        alt = escape(output.metadata.get("image/png", {}).get("alt", ""))
        return f'<img src="data:image/png;base64,{image}" alt="{alt}" style="--rows: {rows}">'
    if "text/markdown" in data:
        return _MARKDOWN.render(data["text/markdown"])
    return data.get("text/html") or (f"<pre>{escape(text)}</pre>" if (text := data.get("text/plain")) else "")
