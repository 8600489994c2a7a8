"""An executed notebook's text, tables and figures as one HTML file that needs nothing else and runs no script."""

from html import escape
from typing import Any

from markdown_it import MarkdownIt

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2em; border-bottom: 1px solid #ddd; }
h1, li, p { overflow-wrap: anywhere; }
li { margin: .3em 0; }
img { display: block; width: min(100%, 31rem); margin: .8em 0; }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: .85em; margin: 1em 0; }
th, td { padding: .2em .7em; border-bottom: 1px solid #e4e4e4; font-variant-numeric: tabular-nums; }
@media (max-width: 30rem) { th, td { padding: .2em .35em; } }
blockquote { margin: 1em 0; padding: .1em 1em; border-left: 4px solid #d55e00; background: #fdf3ec; }
em { color: #555; }
h1, h2, h3, p:has(+ table), p:has(+ img) { break-after: avoid; }
img, tr, li { break-inside: avoid; }
@media print { table { display: table; } img { width: 4in; } }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def web_page(notebook: Any, title: str) -> str:
    """Code, warnings and cells tagged `notebook-only` are left out. Markup in the text is shown, never obeyed."""
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["link", "image", "autolink"])
    parts = []
    for cell in notebook.cells:
        if "notebook-only" in cell.metadata.get("tags", []):
            continue
        if cell.cell_type == "markdown":
            parts.append(markdown.render(cell.source))
        for output in cell.get("outputs", []):
            content = output.get("data", {})
            if "image/png" in content:
                alt = output.metadata.get("image/png", {}).get("alt", "")
                parts.append(f'<img alt="{escape(alt)}" src="data:image/png;base64,{content["image/png"].strip()}">\n')
            elif "text/markdown" in content:
                parts.append(markdown.render(content["text/markdown"]))
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<main>\n{''.join(parts)}</main>\n</html>\n"
    )
