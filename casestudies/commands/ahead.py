"""`casestudies compile`: use every compiled part once, so that no student waits for the compiler."""

import os
from pathlib import Path
from typing import cast

import numpy as np

import casestudies
from casestudies import simulators as s
from casestudies.jobs.table import job_table
from casestudies.simulators.batch.own_rules import Moment
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.simulators.desktop import simulate_pool
from casestudies.sites import newcastle_site


def compile_ahead() -> str:
    """A part has the same code in any combination, so one small run of each will do. Returns who benefits."""
    jobs = job_table({"submit": [0, 0, 5], "runtime": 10, "cores": 1}, cores=2)
    for name in [*NAMED_POLICIES, "share-tree"]:
        s.simulate(jobs, name)
    for name in ("easy", "slurm"):
        s.simulate(jobs, name, machine=s.Cluster([s.Nodes("n[1-2]", 1)]))
    for placement in (s.PowerOfTwo(), s.DayNightPartitions((2,), (2,))):
        s.simulate(jobs, s.Policy(priority=s.BigFirst()), machine=s.Machine(2, placement))
    stepped = s.Simulation(jobs, s.Policy(s.Manual(), predictor=lambda job, now: 1))
    for _ in range(2):  # In the second, a job has outlived its estimate and is pre-empted.
        moment = cast(Moment, stepped.step())
        for run in moment.running:
            moment.preempt(run.job)
        moment.start(moment.waiting[0])
    stepped.switch("slurm").priorities()
    s.fair_tree([s.User("someone")])
    simulate_pool(newcastle_site(days=1).pool(np.random.default_rng(0)))

    package = Path(casestudies.__file__).parent
    if os.environ.get("NUMBA_CACHE_DIR") or not os.access(package, os.W_OK):
        return f"Compiled for you alone. To serve everyone, the owner of {package} runs this without NUMBA_CACHE_DIR."
    return f"Compiled for everyone who can read {package}."
