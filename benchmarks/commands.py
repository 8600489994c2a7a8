"""Measure whole commands, with the memory of all their processes together."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import pandas as pd
import psutil
from nodes import UNLIKE, WEIGHED, unlike_jobs

from casestudies import simulate
from casestudies.commands.runner import STUDIES

COMMAND = ["-m", "casestudies"]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(*arguments: str, **environment: str) -> dict[str, float]:
    began, cpu_before, peak = time.perf_counter(), children_cpu_seconds(), 0
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen([sys.executable, *arguments], env=os.environ | environment, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.25)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode()[-2000:])
    return {"seconds": time.perf_counter() - began, "CPU s": children_cpu_seconds() - cpu_before, "peak GB": peak / 1e9}


def start() -> pd.DataFrame:
    """Starting, with compiled code cached and not: the median of three runs, and one of `compile`."""
    replay = [*COMMAND, "simulate", "KTH-SP2", "--policy", "easy", "--no-cache"]
    commands = {
        "--help": [*COMMAND, "--help"],
        "importing pandas and numba": ["-c", "import pandas, numba"],
        "simulate KTH-SP2, compiling first": replay,
        "simulate KTH-SP2, compiled": replay,
    }
    rows = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            rows += [{"command": name, **measure(*words, NUMBA_CACHE_DIR=cache)} for name, words in commands.items()]
    with tempfile.TemporaryDirectory() as cache:
        rows.append({"command": "compile", **measure(*COMMAND, "compile", NUMBA_CACHE_DIR=cache)})
    table = pd.DataFrame(rows).groupby("command", sort=False).median()
    return table.assign(**{"times the import": table["CPU s"] / table["CPU s"]["importing pandas and numba"]})


def report() -> pd.DataFrame:
    """The report on 298,092 jobs, with compiled code cached."""
    measure(*COMMAND, "compile")
    with tempfile.TemporaryDirectory() as out:
        return pd.DataFrame({"report": measure(*COMMAND, "report", "CEA-Curie", "--no-cache", "--out", out)}).T


def what_if() -> pd.DataFrame:
    """Ten GPU nodes more, for a million jobs on 1,000 unlike nodes under Slurm with weights."""
    conf = ["PriorityWeightAge=1000", "PriorityWeightFairshare=10000", "PriorityWeightJobSize=1000"]
    conf += [
        f"NodeName={like.names} CPUs={like.cores} RealMemory={like.memory_mb} Gres=gpu:{like.gpus} "
        f"Features={','.join(like.features) or 'none'} Weight={like.weight}"
        for like in UNLIKE.nodes
    ]
    text = "\n".join([*conf, *(f"PartitionName={own.name} Nodes={own.nodes}" for own in UNLIKE.partitions)])
    with tempfile.TemporaryDirectory() as folder:
        log, now, more = (Path(folder, name) for name in ("jobs.csv", "now.toml", "more.toml"))
        simulate(unlike_jobs(1_000_000), WEIGHED, machine=UNLIKE).drop(columns=["wait", "end"]).to_csv(log, index=False)
        for site, settings in {now: text, more: text.replace("g[1-100]", "g[1-110]")}.items():
            site.with_suffix(".conf").write_text(settings)
            site.write_text(f'slurm_conf = "{site.stem}.conf"')
        command = ["what-if", str(log), "--site", str(now), "--to", str(more), "--no-cache"]
        return pd.DataFrame({"what-if": measure(*COMMAND, *command)}).T


def lectures() -> pd.DataFrame:
    """Each paper's lecture alone at full size, with compiled code cached."""
    measure(*COMMAND, "compile")
    with tempfile.TemporaryDirectory() as out:
        options = ["--papers-only", "--strict", "--out", out]
        return pd.DataFrame({study: measure(*COMMAND, "reproduce", study, *options) for study in STUDIES}).T


def fresh_clone() -> pd.DataFrame:
    """What a first `make figures` runs once `.venv` is there, in a clone with nothing compiled."""
    with tempfile.TemporaryDirectory() as clone, chdir(clone):
        subprocess.run(["git", "clone", "--quiet", Path(__file__).parents[1], "."], check=True)
        row = measure(*COMMAND, "reproduce", "--strict", PYTHONPATH=clone, XDG_CACHE_HOME=f"{clone}/.cache")
    return pd.DataFrame({"reproduce, compiling first": row}).T
