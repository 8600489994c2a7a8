"""JupyterLab and the site in a real browser."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager
from urllib.parse import unquote, urldefrag, urljoin

import nbformat
import pytest
from helpers import ROOT, assert_refused, run
from playwright.sync_api import expect

from casestudies.commands.copies import write_student_copy, write_working_copy
from casestudies.commands.runner import STUDIES

PATIENCE_MS = 240_000  # The simulators may have to be compiled first.


@contextmanager
def jupyterlab(notebooks, home):
    """Yield a function from a notebook's name to its address, on a server that shares nothing with the user's."""
    token, folders = secrets.token_hex(), ["JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.news_url="]
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["hatch"]["build"]["targets"]["wheel"]
    for source, place in wheel["shared-data"].items():  # As installing the package does.
        (copy := home / place.removeprefix("etc/jupyter/")).parent.mkdir(parents=True)
        copy.write_bytes((ROOT / source).read_bytes())
    environment = os.environ | dict.fromkeys(folders, str(home)) | {"JUPYTER_TOKEN": token}
    del environment["MPLBACKEND"]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=notebooks.parent, env=environment)
    try:
        deadline = time.monotonic() + 120
        while not list(home.glob("jpserver-*-open.html")):  # Written after the file that has the address.
            assert server.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.2)
        address = json.loads(next(home.glob("jpserver-*.json")).read_text())["url"]
        yield lambda name: f"{address}lab/tree/notebooks/{name}.ipynb?reset&token={token}"
    finally:
        server.terminate()
        server.wait(60)


def run_all(page, address):
    page.goto(address)
    page.get_by_text(re.compile(r"\| Idle")).wait_for(timeout=PATIENCE_MS)
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator('.lm-Menu [data-command="notebook:run-all-cells"], .lm-Menu [data-command="runmenu:run-all"]').click()


@pytest.mark.slow
def test_a_student_runs_all_moves_a_slider_and_makes_a_typo(page, tmp_path):
    with jupyterlab(write_student_copy(tmp_path / "class"), tmp_path / "home") as address_of:
        run_all(page, address_of("primer"))
        expect(page.get_by_text("Not answered yet.")).to_have_count(3, timeout=PATIENCE_MS)
        picture = page.locator("img.widget-image")
        picture.scroll_into_view_if_needed()
        before, source = picture.screenshot(), picture.get_attribute("src")
        page.locator(".widget-slider .noUi-handle").first.press("ArrowRight")
        expect(picture).not_to_have_attribute("src", source, timeout=30_000)
        page.wait_for_function("image => image.complete && image.naturalWidth", arg=picture.element_handle())
        moved = picture.screenshot()
        page.locator(".widget-slider .noUi-handle").first.press("ArrowLeft")
        expect(page.locator(".widget-readout").first).to_have_text("0.80")
        page.wait_for_timeout(5000)  # A second, stray drawing would have come by now.
        assert moved != before == picture.screenshot()

        cell = page.locator(".jp-CodeCell", has_text="fewest_cores = ...")
        cell.scroll_into_view_if_needed()
        cell.locator(".cm-content").fill("def mine(job, now):\n    return job.core\ncompare(mine=Policy(Easy(), mine))")
        page.keyboard.press("Control+Enter")
        error = page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')
        expect(error).to_contain_text("Did you mean 'cores'?", timeout=30_000)
        assert error.inner_text().splitlines()[0] == "In mine, line 2: return job.core"
        assert len(error.inner_text().splitlines()) == 2


@pytest.mark.slow
def test_the_index_leads_to_the_docs_and_keeps_its_scorecard(page, tmp_path):
    with jupyterlab(write_working_copy(tmp_path / "course"), tmp_path / "home") as address_of:
        run_all(page, address_of("index"))
        expect(page.get_by_text("They are STORED").last).to_be_attached(timeout=PATIENCE_MS)
        for link, heading in [("teaching", "Teaching"), ("The page of claims", "Which claims hold")]:
            page.locator(".lm-DockPanel-tabBar").get_by_text("index.ipynb").click()
            page.get_by_role("link", name=link, exact=True).click()
            expect(page.locator(".jp-MarkdownViewer h1", has_text=heading)).to_be_visible(timeout=30_000)


@pytest.mark.slow
def test_a_working_copy_judges_the_students_answer_and_not_the_solution(page, tmp_path):
    notebooks = write_working_copy(tmp_path / "course")
    primer = notebooks / "primer.ipynb"
    primer.write_text(primer.read_text("utf-8").replace('"start_hour = ..."', '"start_hour = 6"'), "utf-8")
    with jupyterlab(notebooks, tmp_path / "home") as address_of:
        run_all(page, address_of("primer"))
        expect(page.get_by_text("Not yet. When is B due")).to_be_attached(timeout=PATIENCE_MS)


@pytest.mark.slow
def test_a_sliders_long_label_is_whole(page, tmp_path):
    source = """
from matplotlib.figure import Figure
from casestudies.presentation import explore
explore(lambda small_jobs_times_longer=2, mode="a": Figure((1, 1)), small_jobs_times_longer=(1, 9, 1), mode=["a", "b"])
"""
    notebooks = write_working_copy(tmp_path / "course")
    notebook = nbformat.read(notebooks / "primer.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(notebook, notebooks / "short.ipynb")
    with jupyterlab(notebooks, tmp_path / "home") as address_of:
        run_all(page, address_of("short"))
        label = page.locator("label.widget-label", has_text="small jobs times longer")
        expect(label).to_be_visible(timeout=PATIENCE_MS)
        assert label.evaluate("label => label.scrollWidth <= label.clientWidth")
        assert page.locator(".slider-container").bounding_box()["width"] > 150


@pytest.mark.slow
def test_a_sweep_and_missing_logs_leave_nothing_red(page, tmp_path):
    source = """
import time
from casestudies import sweep
from casestudies.presentation import Outputs, RealLogs
RealLogs(Outputs("trestles"), "KTH-SP2,CTC-SP2", offline=True)
runs = sweep(lambda rng: {"slept": time.sleep(1)}, replications=6, workers=1)
print("swept", len(runs))
"""
    notebooks = write_working_copy(tmp_path / "course")
    notebook = nbformat.read(notebooks / "primer.ipynb", 4)
    notebook.cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(notebook, notebooks / "short.ipynb")
    with jupyterlab(notebooks, tmp_path / "home") as address_of:
        run_all(page, address_of("short"))
        shown = page.locator(".jp-OutputArea")
        expect(shown).to_contain_text("/6 [", timeout=PATIENCE_MS)
        expect(shown).to_contain_text("swept 6", timeout=30_000)
        expect(shown).not_to_contain_text("/6 [")
        expect(shown.locator("blockquote")).to_contain_text("Working offline, without KTH-SP2, CTC-SP2.")
        assert shown.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count() == 0


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    result = run("site", "--out", folder, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    assert "WARNING" not in result.stderr
    return folder


@pytest.mark.slow
def test_the_site_needs_no_network_and_its_links_work(page, site):
    requested, anchors, links = [], {}, set()
    page.route(re.compile("^https?:"), lambda route: route.abort())
    page.on("request", lambda request: requested.append(request.url))
    for path in [*site.glob("notebooks/*.html"), *site.glob("docs/*.html"), *site.glob("figures/*.html")]:
        page.goto(path.as_uri())
        anchors[path.as_uri()] = {"", *page.eval_on_selector_all("[id]", "all => all.map(e => e.id)")}
        hrefs = page.eval_on_selector_all("a[href]", "all => all.map(e => e.getAttribute('href'))")
        links |= {urldefrag(urljoin(path.as_uri(), href)) for href in hrefs if not href.startswith("http")}
        assert page.eval_on_selector_all("img", "all => all.every(e => e.naturalWidth > 0)")
        alt_texts = page.eval_on_selector_all("img", "all => all.map(e => e.alt)")
        assert all(" " in text and text != "A figure" for text in alt_texts), path
        formulas, prose = (" ".join(page.locator(part).all_text_contents()) for part in ("math", "article p"))
        assert "\\" not in formulas, path
        assert not re.search(r"\$\$|\|:?---", prose), path
    assert len(anchors) == len([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("docs/*.md"), *ROOT.glob("figures/*.md")])
    assert [url for url in requested if not url.startswith(("file:", "data:"))] == []
    files = {unquote(path.as_uri()) for path in site.rglob("*")}
    assert [url for url, _ in links if unquote(url) not in files] == []
    assert [(url, name) for url, name in links if name and name not in anchors[url]] == []


@pytest.mark.slow
def test_the_site_opens_with_the_replicas_and_a_side_bar_of_studies(page, site):
    page.set_viewport_size({"width": 1366, "height": 768})
    page.goto((site / "notebooks" / "index.html").as_uri())
    expect(page.locator(".gallery img").first).to_be_in_viewport(ratio=1)
    expect(page.locator(".sidebar-tree").get_by_text("Which claims hold")).to_be_in_viewport()
    entries = [entry.lower() for entry in page.locator(".sidebar-tree a").all_text_contents()]
    assert len(set(entries)) == len(entries)
    assert not [entry for entry in entries if entry.startswith("part ")]
    for study in STUDIES:
        assert study in entries
        tiles = page.locator(f'.gallery a[href^="{study}.html"]')
        assert tiles.count() >= 3
        title = tiles.last.locator("img").get_attribute("alt")
        tiles.last.click()
        page.wait_for_url(f"**/{study}.html#*")
        saved = nbformat.read(ROOT / "notebooks" / f"{study}.ipynb", 4).cells
        images = [
            output for cell in saved for output in cell.get("outputs", []) if "image/png" in output.get("data", {})
        ]
        assert page.locator("article img").count() == len(images)
        expect(page.get_by_alt_text(title)).to_be_in_viewport()
        page.go_back()


@pytest.mark.slow
def test_the_site_draws_formulas_and_folds_solutions(page, site):
    page.goto((site / "index.html").as_uri())
    page.locator("article").get_by_role("link", name="primer").first.click()
    page.wait_for_url("**/primer.html")
    above, below = (part.bounding_box() for part in page.locator("mfrac").first.locator("> *").all())
    assert above["y"] + above["height"] <= below["y"]
    solution = page.get_by_text("so it delays nobody")
    expect(solution).to_be_hidden()
    page.locator("summary", has_text="Solution").first.click()
    expect(solution).to_be_visible()
    for study in STUDIES:
        page.goto((site / "notebooks" / f"{study}.html").as_uri())
        assert page.locator("details:not([open]) > summary", has_text="Solution").count() >= 4


@pytest.mark.slow
def test_the_claims_are_a_page_that_fits_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto((site / "notebooks" / "index.html").as_uri())
    assert page.locator(".sidebar-tree").get_by_text("Which claims hold").count() == 1
    page.locator("article").get_by_role("link", name="The page of claims").click()
    page.wait_for_url("**/claims.html")
    details = page.locator("article").get_by_role("link", name="Detail")
    assert details.count() == len((ROOT / "figures" / "claims.csv").read_text("utf-8").splitlines()) - 1
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    details.first.click()
    page.wait_for_url("**/scorecard.html#*")
    expect(page.get_by_role("heading", name="The iPSC/860 ran at")).to_be_in_viewport()


@pytest.mark.slow
def test_every_formula_fits_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 740})
    for path in site.glob("notebooks/*.html"):
        page.goto(path.as_uri())
        too_wide = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.textContent)"
        assert page.eval_on_selector_all("div.math", too_wide) == [], path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


@pytest.mark.slow
def test_the_site_shows_a_worked_report(page, site):
    page.goto((site / "notebooks" / "report.html").as_uri())
    expect(page.get_by_text("Partition gpu is short of GPUs.")).to_be_visible()
    assert page.locator("article img").count() >= 5


def test_the_site_is_not_written_over_other_files(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert_refused(run("site", "--out", tmp_path), "neither an empty folder nor an earlier site")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
