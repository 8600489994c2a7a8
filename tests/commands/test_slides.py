"""Slides, from the committed notebooks' outputs, and measured in a real browser."""

import re

import nbformat
import pytest
from bs4 import BeautifulSoup
from helpers import ROOT, assert_refused, run
from nbformat.v4 import new_markdown_cell, new_notebook
from playwright.sync_api import expect

from casestudies.commands.runner import STUDIES
from casestudies.commands.slides import deck

CLASSES = ["primer", *STUDIES, "project"]
SCREENS = [(1920, 1080), (1024, 768)]
# For each slide, the room that it needs over the room that it has. What sticks into the margin counts too.
FULLNESS = """slides => slides.map(s => {
    s.style.justifyContent = "start";
    return Math.max(s.scrollHeight / innerHeight, s.scrollWidth / innerWidth);
})"""


def overflowing(page, folder, notebook):
    """The slides that don't fit some screen: their number, their beginning, the screen and their share of it."""
    assert run("slides", notebook, "--out", folder).returncode == 0
    requested, found = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.goto((folder / f"{notebook.stem}.slides.html").as_uri())
    assert all(url.startswith(("file:", "data:")) for url in requested)
    beginnings = page.eval_on_selector_all("section", "all => all.map(s => s.innerText || s.firstChild.alt)")
    for width, height in SCREENS:
        page.set_viewport_size({"width": width, "height": height})
        for number, share in enumerate(page.eval_on_selector_all("section", FULLNESS), 1):
            if share > 1.002:
                found.append((number, " ".join(beginnings[number - 1].split())[:50], f"{width}x{height}", share))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSES)
def test_every_slide_fits_the_screen(name, page, tmp_path):
    assert overflowing(page, tmp_path, ROOT / "notebooks" / f"{name}.ipynb") == []
    assert page.eval_on_selector_all("img", "all => all.length && all.every(e => e.naturalWidth && e.height > 100)")


@pytest.mark.slow
def test_formulas_count_towards_a_slides_height_and_keys_turn_slides(page, tmp_path):
    tall = r"$$\begin{matrix}" + 60 * r"1 \\ " + r"\end{matrix}$$"
    cells = [new_markdown_cell(text, metadata={"slideshow": {"slide_type": "slide"}}) for text in ("$a$", tall, "End")]
    nbformat.write(new_notebook(cells=cells), notebook := tmp_path / "mine.ipynb")
    assert [number for number, *_ in overflowing(page, tmp_path, notebook)] == [2, 2]
    for key, shown in [("ArrowRight", 1), ("PageDown", 2), ("ArrowLeft", 1)]:
        page.keyboard.press(key)
        expect(page.locator("section").nth(shown)).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("name", CLASSES)
def test_slides_have_the_lecture_and_no_solution(name):
    notebook = ROOT / "notebooks" / f"{name}.ipynb"
    slides = BeautifulSoup(deck(notebook), "html.parser").select("section")
    assert len(slides) >= 10
    assert all(slide.select("h1, h2, h3, header") for slide in slides)
    assert not [slide for slide in slides if slide.table and not slide.select("p, ul, h1, h2, h3")]
    assert not re.search(r"Going further|One answer of many|Correct\.|\$\$|\\frac", " ".join(s.text for s in slides))
    # Other programs that make slides go by the slide types alone.
    solutions = [cell for cell in nbformat.read(notebook, 4).cells if "solution" in cell.metadata.get("tags", [])]
    assert {cell.metadata.slideshow.slide_type for cell in solutions} == {"skip"}


def test_a_missing_notebook_is_named(tmp_path):
    assert_refused(run("slides", tmp_path / "none.ipynb", "--out", tmp_path), "none.ipynb")
