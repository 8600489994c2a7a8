"""Invented sites that someone else wrote down with their right answers: capacities, limits, what-ifs and findings."""

import html
import json
import os
import re
from pathlib import Path

import pytest
from helpers import run

FOLDER = Path(os.environ.get("CASESTUDIES_SHARED", "absent"), "logs", "sites")
CASES = json.loads((FOLDER / "expected.json").read_text()) if FOLDER.is_dir() else {}
SLOW = pytest.mark.slow


def holds(pattern, text):
    return re.search(pattern, text, re.IGNORECASE | re.DOTALL) is not None


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[SLOW] if case["args"][0] in ("report", "what-if") else [])
        for name, case in CASES.items()
        if case["args"][0] == "report" or ("--site" in case["args"] and case["args"][0] != "convert")
    ],
)
def test_a_shared_site(name, tmp_path):
    case = CASES[name]
    arguments = [tmp_path if word == "out" else word for word in case["args"]]
    done = run(*arguments, "--offline", "--no-cache", cwd=FOLDER / case.get("files", name))
    result = json.loads(done.stdout) if done.returncode == 0 and "--json" in arguments else {}
    text = "\n".join([done.stderr, result.get("withheld") or ""])
    if done.returncode or result.get("withheld"):
        assert holds(case.get("or_refuses", "(?!)"), text), text
        return
    if arguments[0] == "report":
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        text = html.unescape(re.sub(r"<[^>]+>", "", re.search(r"(?s)<h2>Findings.*?(?=<h2)", page)[0]))
    assert case.keys() & {"want", "says"}, "it gives a number"
    for key, wanted in case.get("want", {}).items():
        got = result
        for part in key.split("."):
            got = got[part]
        if isinstance(wanted, list):
            assert wanted[0] <= got <= wanted[1]
        else:
            assert got == (pytest.approx(wanted, rel=0.005) if isinstance(wanted, float) else wanted)
    assert all(holds(pattern, text) for pattern in case.get("says", [])), text
    assert not any(holds(pattern, text) for pattern in case.get("never", [])), text
