import io
import signal
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from casestudies import job_table, read_log
from casestudies.commands.cli import main
from casestudies.estimators import partition_usage
from casestudies.estimators.usage import span_of
from casestudies.exports import still_running

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "tests" / "data" / "swf_minus_one.swf"
HOUR = 3600
DAY = 24 * HOUR


def jobs_of(*rows, cores=None, **columns):
    """A job table from (submit, runtime, cores) or (submit, runtime, cores, requested_time) rows."""
    names = ["submit", "runtime", "cores", "requested_time"]
    return job_table({**dict(zip(names, zip(*rows, strict=True), strict=False)), **columns}, cores=cores)


def submissions(seed=0, batches=900, **columns):
    """Twelve weeks of small bursts by 15 users, which keep about 50 cores busy."""
    rng = np.random.default_rng(seed)
    batch = np.repeat(np.arange(batches), rng.geometric(0.25, batches))
    runtime = rng.integers(60, 15 * HOUR, len(batch))
    drawn = {
        "submit": np.sort(rng.integers(0, 84 * DAY, batches))[batch],
        "runtime": runtime,
        "requested_time": 2 * runtime,
        "cores": 2 ** rng.integers(4, size=batches)[batch],
        "user": rng.integers(15, size=batches)[batch],
        "queue": rng.choice(["big", "small"], batches, p=[0.75, 0.25])[batch],
    }
    return job_table(drawn | columns)


def swf_line(job, submit, wait, runtime, allocated, asked=-1, request=-1, status=1, user=1):
    return f"{job} {submit} {wait} {runtime} {allocated} -1 -1 {asked} {request} -1 {status} {user} 1 -1 1 -1 -1 -1\n"


def write_busy_log(path, days=30, count=1500, seed=0):
    rng = np.random.default_rng(seed)
    submit = np.sort(rng.integers(0, days * 24 * HOUR, count))
    lines = [
        swf_line(n + 1, time, rng.integers(600), run, 2 ** rng.integers(6), -1, 2 * run, user=rng.integers(1, 30))
        for n, (time, run) in enumerate(zip(submit, rng.integers(1, 2 * HOUR, count), strict=True))
    ]
    path.write_text("; MaxProcs: 32\n; UnixStartTime: 1700000000\n; TimeZoneString: Europe/Paris\n" + "".join(lines))
    return path


def assert_midway_export_is_true(folder, run):
    """The export at the end shows what the jobs that were running midway really held."""
    midway, final = (
        read_log(folder / f"{run}.{name}.txt.gz", site=folder / "before.toml") for name in ("midway", "sacct")
    )
    assert still_running(midway).gpus.sum() > 0
    final.attrs["covered"] = list(span_of(midway))
    pd.testing.assert_frame_equal(
        *(partition_usage(jobs)[["cores", "memory", "gpus"]] for jobs in (midway, final)), atol=0.02
    )


def command(*arguments):
    return [sys.executable, "-m", "casestudies", *map(str, arguments)]


def run(*arguments, cwd="."):
    """A command's status and output. It runs in this process, which has the libraries and compiled code loaded."""
    out, errors, handler = io.StringIO(), io.StringIO(), signal.getsignal(signal.SIGTERM)
    try:
        with chdir(cwd), redirect_stdout(out), redirect_stderr(errors), pytest.raises(SystemExit) as end:
            main(list(map(str, arguments)))
    finally:
        signal.signal(signal.SIGTERM, handler)
    if isinstance(status := end.value.code, str):
        print(status, file=errors)
        status = 1
    return subprocess.CompletedProcess(arguments, status or 0, out.getvalue(), errors.getvalue())


def run_in_new_process(*arguments, cwd=None):
    return subprocess.run(command(*arguments), cwd=cwd, capture_output=True, encoding="utf-8", timeout=900)


def assert_refused(result, cause):
    assert result.returncode != 0
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == ""


def assert_same_numbers(ours, committed, ignore=(), names=None):
    """The CSV files of these `names`, or else all that are committed."""
    paths = [committed / name for name in names] if names else sorted(committed.glob("*.csv"))
    assert paths
    for path in paths:
        new, old = (pd.read_csv(file).drop(columns=list(ignore), errors="ignore") for file in (ours / path.name, path))
        pd.testing.assert_frame_equal(new, old, atol=2e-4, obj=path.name)
