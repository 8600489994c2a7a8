"""A Sphinx extension that writes formulas as MathML, which browsers draw without a script."""

from typing import Any

from docutils.nodes import SkipNode, math_block
from latex2mathml.converter import convert


def formula(tex: str, is_block: bool) -> str:
    return convert(tex, display="block" if is_block else "inline")


def setup(app: Any) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_visit, None), (_visit, None))
    return {"parallel_read_safe": True}


def _visit(translator: Any, node: Any) -> None:
    markup = formula(node.astext(), is_block := isinstance(node, math_block))
    translator.body.append(f'<div class="math">{markup}</div>\n' if is_block else markup)
    raise SkipNode
