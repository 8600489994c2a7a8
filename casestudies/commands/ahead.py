"""`casestudies compile`: use every compiled part once, so that no student waits for the compiler."""

import os
import sys
import tempfile
from pathlib import Path

import casestudies
from casestudies.base.files import shipped
from casestudies.commands.copies import course_files, read_notebook
from casestudies.commands.kernel import Execution
from casestudies.commands.parameters import notebook_defaults
from casestudies.jobs.table import job_table, machine_cores
from casestudies.logs import read_log
from casestudies.simulators import simulate
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.simulators.site_rules import runs_on_nodes

_CLASS_SETTINGS = {"quick": True, "offline": True, "workers": 1}
_SAMPLE_JOBS = 200


def compile_ahead() -> str:
    """Only running a notebook shows which parts it combines. Returns who benefits."""
    _use_the_named_policies()
    with tempfile.TemporaryDirectory() as scratch:
        for place, path in course_files(prefer_own=True).items():
            if place.suffix == ".ipynb" and "quick" in (defaults := notebook_defaults(notebook := read_notebook(path))):
                given = {
                    name: value for name, value in (_CLASS_SETTINGS | {"out": scratch}).items() if name in defaults
                }
                Execution(notebook, place.stem, given).run()
    package = Path(casestudies.__file__).parent
    if os.environ.get("NUMBA_CACHE_DIR") or not os.access(package, os.W_OK):
        return f"Compiled for you alone. To serve everyone, the owner of {package} runs this without NUMBA_CACHE_DIR."
    return f"Compiled for everyone who can read {package}."


def _use_the_named_policies() -> None:
    print("Compiling the named policies...", file=sys.stderr)
    example = shipped("data", "example")
    on_nodes = read_log(example / "jobs.txt.gz", site=example / "site.toml", cache=False)[:_SAMPLE_JOBS]
    on_a_pool = job_table(on_nodes[["submit", "runtime", "cores"]], cores=machine_cores(on_nodes))
    simulate(on_a_pool, "share-tree")
    for name, policy in NAMED_POLICIES.items():
        simulate(on_a_pool, name)
        if runs_on_nodes(policy):
            simulate(on_nodes, name)
