"""The experiments of Marciani et al., and their numbers, each under its name in data/published/wrapping.toml."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import HOUR
from casestudies.jobs.table import Integers, machine_cores, whole_numbers
from casestudies.logs import read_log
from casestudies.simulators.trials import FairShare, Trials, submission_moments
from casestudies.sites.wrapping.site import WrappingSite
from casestudies.workloads.workflows import Workflow

LOG = "CEA-Curie"
SHARES: list[FairShare] = ["worst", 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, "best"]
SHAPES = {"vertical": (1, 7), "horizontal": (15, 1)}  # Chains, and tasks in each.
# The poster doesn't say how often it submitted each workflow. Its extremes grow with that, so no fit could find it.
POSTER_MOMENTS = 6
_LOOKS = 10_000
_SEARCH_POSTERS = 8


def machine_states(schedule: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """What a user would see at many a `moment`: the cores that are `free`, and those that `waiting` jobs ask for."""
    moments, cores = submission_moments(schedule, _LOOKS, rng), whole_numbers(schedule, "cores")

    def cores_past(event: str) -> Integers:
        next_look = np.searchsorted(moments, whole_numbers(schedule, event), "right")
        return np.bincount(next_look, cores, _LOOKS + 1).cumsum()[:-1].astype(np.int64)

    submitted, started, ended = map(cores_past, ["submit", "start", "end"])
    free = machine_cores(schedule) - started + ended
    return pd.DataFrame({"moment": moments, "free": free, "waiting": submitted - started}).drop_duplicates("moment")


def spread_out(states: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """One random row from each of `count` equal stretches."""
    return states.take([rng.choice(rows) for rows in np.array_split(np.arange(len(states)), count) if len(rows)])


def room_needed(site: WrappingSite) -> int:
    """The cores on which all the tasks side by side could start at once."""
    return sum(task.cores for task in site.workflow(*SHAPES["horizontal"]).tasks)


def congested(site: WrappingSite, states: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """So many `machine_states` without the `room_needed`. If there are too few, the fullest."""
    most_free = max(room_needed(site) - 1, states.free.nsmallest(count).max())
    return spread_out(states[states.free <= most_free], count, rng)


def savings(
    trials: Trials,
    workflows: Mapping[str, tuple[Workflow, str]],
    fair_shares: Sequence[FairShare],
    moment: int,
    backfills: bool = True,
) -> list[dict[str, Any]]:
    """A row for each pair of submissions, with the seconds that wrapping saves. A workflow comes with its wrapper."""
    trials.move_to(int(moment))
    rows = []
    for name, (workflow, wrapper) in workflows.items():
        forms, runtime = [workflow, workflow.wrap(wrapper)], workflow.critical_path_seconds
        for share in fair_shares:
            plain, wrapped = (trials.submit(form, share, backfills=backfills).finish for form in forms)
            times = {"runtime": runtime, "unwrapped": plain - moment - runtime, "saving": plain - wrapped}
            rows.append({"moment": moment, "workflow": name, "fair_share": str(share), **times})
    return rows


def poster_trials(
    site: WrappingSite, jobs: pd.DataFrame, moments: Iterable[int], fair_shares: Sequence[FairShare] = SHARES
) -> pd.DataFrame:
    """What wrapping saves both workflows, and the horizontal one if there is `no backfilling` from then on."""
    trials, rows = site.trials(jobs), []
    both = {kind: (site.workflow(*shape), kind) for kind, shape in SHAPES.items()}
    for moment in moments:
        rows += savings(trials, both, fair_shares, moment)
        rows += savings(trials, {"no backfilling": both["horizontal"]}, fair_shares, moment, backfills=False)
    return pd.DataFrame(rows)


def poster_of(table: pd.DataFrame) -> pd.Series:
    """Deal the moments out to posters, so that each has some from all over the log."""
    order = table.moment.rank(method="dense").astype(int) - 1
    return order % max(1, table.moment.nunique() // POSTER_MOMENTS)


def extremes(table: pd.DataFrame) -> pd.DataFrame:
    """For each poster, the best trial of the chain and the worst of the tasks side by side."""
    shares = (table.saving / table.runtime).groupby([table.workflow, poster_of(table)])
    return pd.DataFrame(
        {"vertical_largest": 100 * shares.max()["vertical"], "horizontal_largest": -shares.min()["horizontal"]}
    )


def differences(table: pd.DataFrame) -> pd.DataFrame:
    """For each moment, the seconds whose means the poster says are positive."""
    saved = table.pivot_table("saving", "moment", "workflow")
    by_share = table.pivot_table("saving", "moment", ["workflow", "fair_share"])
    return pd.DataFrame(
        {
            "vertical_mean": saved.vertical,
            "horizontal_mean": -saved.horizontal,
            "backfill_explains": saved["no backfilling"] - saved.horizontal,
            "high_share_wraps.vertical": by_share["vertical", "best"],
            "high_share_wraps.horizontal": by_share["horizontal", "best"],
        }
    )


def probe_waits(
    site: WrappingSite,
    rng: np.random.Generator,
    node_counts: Sequence[int] = (1, 16, 128),
    lengths_hours: Sequence[int] = (1, 12),
    fair_shares: Sequence[FairShare] = SHARES,
) -> pd.DataFrame:
    """The static experiment: the `wait` of one job of each shape, which joins a backlog in its first hours."""
    (jobs, accounts), width = site.backlog(rng), site.parameters["cores_per_node"]
    moment, rows = int(rng.integers(HOUR, 6 * HOUR)), []
    trials = site.trials(jobs, site.policy(accounts)).move_to(moment)
    for nodes, hours, share in product(node_counts, lengths_hours, fair_shares):
        [start] = trials.submit(Workflow.grid(1, 1, nodes * width, hours * HOUR, hours * HOUR), share).starts
        rows.append({"nodes": nodes, "hours": hours, "fair_share": str(share), "wait": start - moment})
    return pd.DataFrame(rows)


def cost_of_worst_share(waits: pd.DataFrame) -> float:
    """From `probe_waits`: the mean wait at the worst fair share, less that at the best."""
    means = waits.groupby("fair_share").wait.mean()
    return means["worst"] - means["best"]


def measure_poster(sites: Sequence[WrappingSite], rng: np.random.Generator) -> dict[str, float]:
    """All the numbers that the reconstruction is fitted to."""
    curie, lumi = sites
    jobs = curie.on_whole_nodes(read_log(LOG))
    states = congested(curie, machine_states(curie.schedule(jobs), rng), _SEARCH_POSTERS * POSTER_MOMENTS, rng)
    table = poster_trials(curie, jobs, states.moment)
    static = cost_of_worst_share(probe_waits(lumi, rng, fair_shares=["worst", "best"]))
    return {**differences(table).mean(), **extremes(table).median(), "static_fair_share": static}
