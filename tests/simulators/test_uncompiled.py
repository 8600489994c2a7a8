"""With NUMBA_DISABLE_JIT=1, the three simulators are plain Python and give the same results."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

from casestudies import InputError, job_table, simulate
from casestudies.simulators import Cluster, Multifactor, Nodes, Policy, SlurmLoops, Strict, User, fair_tree
from casestudies.simulators.batch.loop import start_in_order
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.simulators.desktop import simulate_pool
from casestudies.simulators.trials import Trials
from casestudies.sites import newcastle_site
from casestudies.workloads.workflows import Workflow

WEIGHED = Policy(SlurmLoops(), Multifactor(PriorityWeightAge=100, PriorityWeightFairshare=1000))


def random_jobs():
    rng, count = np.random.default_rng(0), 40
    runtime = rng.integers(0, 300, count)
    columns = {"submit": rng.integers(0, 900, count), "cores": rng.integers(1, 200, count), "user": runtime % 4}
    return job_table(
        columns | {"runtime": runtime, "requested_time": runtime + rng.integers(99, size=count)}, cores=280
    )


def results():
    jobs = random_jobs()
    found = {name: simulate(jobs, name).start.tolist() for name in [*NAMED_POLICIES, "share-tree"]}
    # A set of these nodes spans three words, sign bits included.
    for cluster in (Cluster([Nodes("a[1-140]", 2)]), Cluster([Nodes("a[1-100]", 1), Nodes("b[1-45]", 4)])):
        for name, policy in {"easy": "easy", "slurm": WEIGHED}.items():
            schedule = simulate(jobs, policy, machine=cluster)
            found[f"{name} on {len(cluster.names)} nodes"] = [schedule.start.tolist(), schedule.node_list.tolist()]
    found["fair tree"] = fair_tree([User("a", usage=2), User("b"), User("c", usage=1)]).fair_share.tolist()
    pool = newcastle_site(days=1).pool(np.random.default_rng(0))
    found["desktop"] = str(simulate_pool(pool.replace(logins=pool.logins[:200], jobs=pool.jobs[:200])).summary())
    return found


@pytest.mark.compiled
def test_every_simulator_gives_the_same_results():
    printed = subprocess.check_output([sys.executable, __file__], env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert json.loads(printed) == results()


def rule_with(part):
    @dataclass(frozen=True)
    class Rule(Strict):
        def _parts(self, setting):
            return [part]

    with pytest.warns(UserWarning, match="_parts"):
        return Policy(Rule(), Multifactor())


def test_a_misspelled_hook_is_refused():
    class Misspelled(NamedTuple):
        def note_strat(self, state, job):
            pass

    with pytest.raises(InputError, match=r"hook of Misspelled 'note_strat'. Did you mean 'note_start'"):
        simulate(random_jobs(), rule_with(Misspelled()))


def test_a_part_cannot_take_anothers_hook():
    class Tally(NamedTuple):
        def charge(self, s, job):
            pass

    with pytest.raises(InputError, match="hook charge, but MultifactorState and Tally do"):
        simulate(random_jobs(), rule_with(Tally()))


class Counting(NamedTuple):
    starts: np.ndarray

    def schedule(self, s) -> None:
        start_in_order(s)

    def note_start(self, s, job) -> None:
        self.starts[0] += 1


def test_a_trial_restores_a_part_that_knows_nothing_of_trials():
    part = Counting(np.zeros(1, np.int64))
    trials = Trials(random_jobs(), rule_with(part)).move_to(400)
    before = part.starts[0]
    trials.submit(Workflow.grid(2, 2, 5, 30, 60))
    assert part.starts[0] == before > 0


if __name__ == "__main__":
    print(json.dumps(results()))
