"""The operator's report, from a raw log to the page."""

import json
import re
from datetime import UTC, datetime
from html.parser import HTMLParser

import nbformat
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLE, assert_refused, run, submissions

from casestudies import job_table, simulate
from casestudies.advice.web_page import web_page
from casestudies.advice.wording import duration, from_to
from casestudies.estimators import covered_from

NASTY = ["<script>alert(1)</script>", "=cmd()", "[x](http://example.invalid)", r"$\broken{$", "a`b*c_"]
SECTIONS = ["Findings", "What was read", "Utilization", "Waits"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.headings = re.findall("<h2>(.*?)</h2>", html)
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def report(folder, *arguments):
    result = run("report", *arguments, "--out", "out", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert "Warning" not in result.stderr
    page = Page((folder / result.stdout.strip()).read_text(encoding="utf-8"))
    assert page.headings[:4] == SECTIONS
    assert all(source.startswith("data:image/png;") for source in page.sources)
    assert not page.tags & {"script", "link", "a", "iframe"}
    return page


def test_a_tiny_log_gives_a_short_report(tmp_path):
    page = report(tmp_path, SAMPLE)
    assert len(page.sources) == 1
    assert len(page.text.split()) < 450
    assert "a knee in turnaround, which takes 40 days with waits;" in page.text
    assert not re.search(r"\b1 jobs|Not shown|would", page.text)
    assert not re.search(r"\b(nan|None|inferred)\b", page.text)


def write_sacct(path):
    """A busy machine of 64 cores. Every tenth job was held for an hour, and every fifth has two GPUs."""
    jobs = simulate(submissions(), cores=64)
    number = np.arange(len(jobs))

    def stamps(seconds):
        return [f"{datetime.fromtimestamp(1_700_000_000 + int(s), UTC):%Y-%m-%dT%H:%M:%S}" for s in seconds]

    names = [*NASTY, *(f"secret{n}" for n in range(10))]
    pd.DataFrame(
        {
            "JobID": jobs.job_id,
            "User": [names[int(user)] for user in jobs.user],
            "Partition": jobs.queue.map({"big": "secretlab", "small": NASTY[1] + NASTY[0]}),
            "Submit": stamps(jobs.submit - 3600 * (number % 10 == 0)),
            "Eligible": stamps(jobs.submit),
            "Start": stamps(jobs.start),
            "End": stamps(jobs.end),
            "AllocCPUS": jobs.cores,
            "AllocTRES": [f"cpu={cores}" if n % 5 else f"cpu={cores},gres/gpu=2" for n, cores in enumerate(jobs.cores)],
            "TimelimitRaw": jobs.requested_time // 60 + 1,
            "State": "COMPLETED",
        }
    ).to_csv(path, sep="|", index=False)
    return jobs


@pytest.mark.slow
def test_a_full_report_and_then_an_anonymous_one_in_its_place(tmp_path):
    jobs = write_sacct(tmp_path / "secret-cluster.txt")
    (tmp_path / "site.toml").write_text('[queues]\nbuy-in = ["secretlab"]\nshared = ["*"]')
    (tmp_path / "secret.toml").write_text("max_time = 300")
    page = report(tmp_path, "secret-cluster.txt", "--site", "site.toml", "-p", "more_cores=0.25")
    for expected in [
        "64 cores (inferred)",
        f"{2 * jobs.runtime[::5].sum() / 3600:,.0f} GPU-hours",
        "The machine is short of cores.",
        "What would help most: 25% more cores.",
    ]:
        assert expected in page.text
    assert "Left out" not in page.headings
    assert any(name in page.text for name in NASTY)
    assert page.headings.index("Can a model stand in for this site?") < page.headings.index("What if?")
    made = tmp_path / "out" / "report"
    assert pd.read_csv(made / "holds.csv")["% of jobs"][0] == pytest.approx(10, abs=0.1)
    assert "'=cmd()" in "".join(path.read_text() for path in made.glob("*.csv"))

    (made / "mine.txt").write_text("kept")
    page = report(tmp_path, "secret-cluster.txt", "--anonymize", "--cores", "64", "--what-if", "secret.toml")
    assert "Your what-if 1: In the model" in page.text
    assert "user user" not in page.text.lower()
    assert (made / "mine.txt").exists()
    assert not list(made.glob("classes_*"))
    for path in [tmp_path / "out" / "report.html", *made.glob("*.csv"), made / "run.json"]:
        assert not re.search("secret|alert|cmd", re.sub(r'base64,[^"]*', "", path.read_text(encoding="utf-8"))), path
    assert json.loads((made / "run.json").read_text())["parameters"]["cores"] == 64


@pytest.mark.slow
def test_time_on_hold_makes_no_account_wait_longest(tmp_path):
    rows = [
        {"JobID": n, "Account": account, "Submit": n * 4000, "Eligible": n * 4000 + held, "Start": n * 4000 + wait}
        for n, (account, held, wait) in enumerate([("holder", 9000, 9000), ("waiter", 0, 900)] * 12, 400_000)
    ]
    table = pd.DataFrame(rows).assign(End=lambda rows: rows.Start + 60, AllocCPUS=1, State="COMPLETED")
    table.to_csv(tmp_path / "jobs.txt", sep="|", index=False)
    assert "Account waiter waits longest: 15 min" in report(tmp_path, "jobs.txt").text


@pytest.mark.slow
def test_a_failed_model_gives_no_what_ifs(tmp_path):
    jobs = simulate(submissions(), cores=64)
    held = jobs.assign(start=jobs.start + 10**6 * (jobs.submit > jobs.submit.max() / 2))
    held[["job_id", "submit", "start", "runtime", "cores"]].to_csv(tmp_path / "held.csv", index=False)
    page = report(tmp_path, "held.csv")
    assert page.text.index("No what-ifs are given") < page.text.index("What was read")
    assert "What if?" not in page.headings


@pytest.mark.slow
def test_three_days_with_running_jobs_and_japanese_names_on_a_phone(page, tmp_path):
    example = ROOT / "data" / "example"
    rows = pd.read_csv(example / "jobs.txt.gz", sep="|", dtype="str")
    rows = rows[pd.to_numeric(rows.End, errors="coerce").fillna(np.inf) > int(rows.Start.max()) - 3 * 24 * 3600]
    rows.replace({"vision": "画像研究室"}).to_csv(tmp_path / "jobs.txt", sep="|", index=False)
    options = ["jobs.txt", "--site", example / "site.toml"]
    text = report(tmp_path, *options).text
    share = json.loads(run("summary", *options, "--json", cwd=tmp_path).stdout)["utilization"]
    for expected in [
        f"{share:.0%} of the 384 cores",
        "short of GPUs",
        "one more node in gpu",
        "#1 is 画像研究室",
        "kWh",
    ]:
        assert expected in text

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "out" / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    # Tick labels have 9 points, in images of 200 pixels an inch.
    assert min(page.eval_on_selector_all("img", "all => all.map(e => 9 / 72 * 200 * e.width / e.naturalWidth)")) > 10
    page.emulate_media(media="print")
    assert page.eval_on_selector("h2", "e => getComputedStyle(e).breakAfter") == "avoid"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", "more_core=1"], "Did you mean 'more_cores'"),
        (["--workers", "many"], "workers"),
        (["--what-if", "gone.toml"], "gone.toml"),
    ],
)
def test_mistakes(arguments, cause, tmp_path):
    assert_refused(run("report", SAMPLE, "--out", tmp_path, *arguments), cause)


def test_markup_that_reaches_the_page_is_only_shown():
    text = "<b onclick=x>a</b> ![i](http://example.invalid/i.png) <http://example.invalid>"
    page = Page(web_page(nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell(text)]), "</title><i>"))
    assert not page.tags & {"b", "i", "img", "a"}
    assert text in page.text


def test_a_straggler_does_not_stretch_the_period():
    submit = np.append(0, 10**6 + 100 * np.arange(50))
    jobs = job_table({"submit": submit, "start": submit.clip(10**6), "runtime": 30, "cores": 1})
    assert (covered_from(jobs), covered_from(jobs[1:]), covered_from(jobs[:3])) == (10**6 + 30, 10**6, 0)


def test_durations():
    assert list(map(duration, [0, 99, 300, 7200, 10**6])) == ["0 s", "99 s", "5.0 min", "2.0 h", "12 days"]
    assert list(map(duration, [5990, float("inf")])) == ["1.7 h", "for ever"]


def test_a_small_change_is_given_in_one_unit():
    assert from_to(5900, 6900) == "1.6 h to 1.9 h"
    assert from_to(6900, 5900) == "1.9 h to 1.6 h"
    assert from_to(7200, 1140) == "2.0 h to 19 min"


@pytest.mark.slow
@pytest.mark.parametrize("is_described", [False, True])
def test_a_wait_for_shards_is_seen_only_with_their_number(is_described, tmp_path):
    lines = ["JobID|User|Partition|Submit|Start|End|AllocTRES|State"]
    for number in range(200):  # Four come together, and one runs at a time.
        submit, start = (1_700_000_000 + 3600 * hours for hours in (number // 4 * 4, number))
        lines.append(f"{number}|u{number % 7}|viz|{submit}|{start}|{start + 3600}|cpu=1,gres/shard=4,node=1|COMPLETED")
    (tmp_path / "jobs.txt").write_text("\n".join(lines) + "\n")
    (tmp_path / "slurm.conf").write_text("NodeName=g1 CPUs=32 Gres=gpu:1,shard:4\nPartitionName=viz Nodes=g1\n")
    machine = ["--site", "slurm.conf"] if is_described else ["--cores", "32"]
    summary = run("summary", "jobs.txt", "--json", *machine, cwd=tmp_path)
    assert ("Jobs held shards" in summary.stdout) != is_described
    assert run("report", "jobs.txt", "--out", "out", *machine, cwd=tmp_path).returncode == 0
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert ("is short of GPUs" if is_described else "We can't see what the machine is short of") in page
    assert "mostly had room" not in page
