"""Ctrl-C, a dead kernel and a full disk, on stand-ins for two studies: one that finishes, and one that never would."""

import os
import re
import signal
import subprocess
import time
from functools import partial

import nbformat
import psutil
import pytest
from helpers import command

from casestudies.presentation.claims import COMBINED_FILES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")]

BEGINNING = """
import os, pathlib, time
import pandas as pd
from casestudies import sweep
from casestudies.presentation import Outputs
from casestudies.presentation.scorecard import COLUMNS
row = dict.fromkeys(COLUMNS, 1) | {{"study": "{study}", "evidence": "site model", "size": "reproduced"}}
outputs = Outputs("{study}", out)
outputs.table("scorecard", pd.DataFrame([row]), show=False)
"""
ENDLESS = """
pathlib.Path("kernel").write_text(str(os.getpid()))
sweep(lambda rng: pathlib.Path("working").touch() or time.sleep(600), replications=2, workers=2)
"""
TOO_LARGE = f"""
while not all(pathlib.Path("out", name).exists() for name in {list(COMBINED_FILES)}):
    time.sleep(0.1)
outputs.table("large", pd.DataFrame(dict(x=range(10**6))), show=False)
"""


def start(folder, ending, prefix=()):
    (folder / "notebooks").mkdir()
    (folder / "notebooks" / "index.ipynb").touch()  # Which makes it a working copy.
    for study, code in {"nas": "", "scc": ending}.items():
        parameters = nbformat.v4.new_code_cell("out = None", metadata={"tags": ["parameters"]})
        cells = [parameters, nbformat.v4.new_code_cell(BEGINNING.format(study=study) + code)]
        kernel = {"name": "python3", "language": "python", "display_name": "Python"}
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}),
            folder / "notebooks" / f"{study}.ipynb",
        )
    (folder / "temporary").mkdir()
    return subprocess.Popen(
        [*prefix, *command("reproduce", "nas", "scc", "--out", "out")],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder / "temporary")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # A background job inherits an ignored one.
    )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "the kernel dies"])
def test_finished_studies_and_earlier_outputs_stay_and_nothing_else(stop, tmp_path):
    (tmp_path / "out" / "scc").mkdir(parents=True)
    (tmp_path / "out" / "scc" / "earlier.csv").write_text("whole")
    process = start(tmp_path, ENDLESS)
    while not ((tmp_path / "working").exists() and (tmp_path / "out" / "scorecard.md").exists()):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) >= 3
    if stop == "the kernel dies":
        os.kill(int((tmp_path / "kernel").read_text()), signal.SIGKILL)
    else:
        os.killpg(process.pid, stop)
    errors = process.communicate(timeout=120)[1]
    assert "Traceback" not in errors
    assert ("scc: the kernel was killed" in errors) == (stop == "the kernel dies")
    assert process.returncode != 0
    assert [child for child in psutil.wait_procs(children, timeout=20)[1] if child.status() != "zombie"] == []
    left = {str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.*")}
    assert left == {"nas/nas.ipynb", "nas/scorecard.csv", "scc/earlier.csv", *COMBINED_FILES}
    assert not list((tmp_path / "temporary").iterdir())


def test_the_next_run_clears_up_after_a_kill(tmp_path):
    process = start(tmp_path, ENDLESS)
    while not (tmp_path / "working").exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.1)
    again = partial(subprocess.run, command("reproduce", "nas", "--out", "out"), cwd=tmp_path, check=True)
    again()
    assert len(list((tmp_path / "out").glob(".staging-*"))) == 1
    for victim in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
        victim.kill()
    process.communicate()
    again()
    assert not list((tmp_path / "out").glob(".staging-*"))


def test_a_full_disk(tmp_path):
    namespace = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    small_disk = "mount -t tmpfs -o size=1m none out"
    (tmp_path / "out").mkdir()
    if subprocess.run(" ".join([*namespace, f"'{small_disk}'"]), shell=True, cwd=tmp_path).returncode:
        pytest.skip("a small disk can't be mounted here")
    process = start(tmp_path, TOO_LARGE, [*namespace, f'{small_disk} && ! "$@" && find out -type f', "sh"])
    printed, errors = process.communicate(timeout=300)
    assert re.search(r"No space left on device: .*large\.csv", errors)
    assert "Traceback" not in errors
    kept = {"out/nas", "out/nas/nas.ipynb", "out/nas/scorecard.csv", *(f"out/{name}" for name in COMBINED_FILES)}
    assert set(printed.split()) == kept
