"""A size past its stated limit is refused before any work."""

import re

import nbformat
import numpy as np
import pytest
from helpers import ROOT

from casestudies import InputError, sweep
from casestudies.commands.cli import main
from casestudies.commands.parameters import notebook_defaults, typed_parameters
from casestudies.errors import LIMITS
from casestudies.presentation import given_or
from casestudies.workloads import poisson_jobs


@pytest.mark.parametrize(
    "command",
    [
        "fit no-such-log --of runtime --resamples 1000000000",
        "reproduce nas -p weeks=100000",
        "reproduce scc --grid days=15,100000",
        "reproduce trestles --workers 100000",
        "report no-such-log --out report --workers 100000",
    ],
)
def test_a_command_refuses_it_at_once(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"error: \w+ can be at most [\d,]+, not 1000"):
        main(command.split())
    assert not list(tmp_path.iterdir())


def test_so_does_a_function():
    assert given_or("weeks", 520, 9) == 520
    for call in (
        lambda: given_or("weeks", 521, 9),
        lambda: sweep(dict, replications=10**9),
        lambda: poisson_jobs(10**12, 8, 0.5, 60, np.random.default_rng(0)),
    ):
        with pytest.raises(InputError, match="can be at most"):
            call()


def test_every_size_of_a_notebook_has_a_limit_and_the_docs_state_it():
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        for name in re.findall(r'given_or\("(\w+)"', "\n".join(cell.source for cell in notebook.cells)):
            with pytest.raises(InputError, match="can be at most"):
                typed_parameters({name: "1000000"}, {path.stem: notebook_defaults(notebook)})
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    assert [name for name, most in LIMITS.items() if not re.search(rf"\| {most:,} \|.*`{name}`", page)] == []
