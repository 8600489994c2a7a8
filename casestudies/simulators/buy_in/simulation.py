"""Run the dispatcher, and turn its state back into a job table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from casestudies.base.clock import WEEK
from casestudies.jobs.schema import QUEUE_CLASSES
from casestudies.jobs.table import Integers
from casestudies.metadata import Metadata
from casestudies.simulators.buy_in.cluster import Node, Queues
from casestudies.simulators.buy_in.dispatcher import advance
from casestudies.simulators.buy_in.intake import take_in
from casestudies.simulators.buy_in.share_tree import ShareTree
from casestudies.simulators.buy_in.state import State
from casestudies.simulators.compiling import Bound, callable_on
from casestudies.simulators.replay_rules import count_requests, jobs_to_replay, progress_bar, request_notes, requests

# Compiled code hears no Ctrl-C, so it comes back this often.
_ROUNDS_PER_CALL = 10_000


def simulate_nodes(
    jobs: pd.DataFrame,
    nodes: Sequence[Node],
    queues: Queues | None = None,
    priority: ShareTree | None = None,
    *,
    progress: bool = False,
) -> pd.DataFrame:
    """Schedule the jobs on these nodes, and return them with `start`, `end`, `wait`, `queue_class` and `node`.

    A job's project is its `account`, or else its `group`. `node` is a position in `nodes`: an MPI job's first.
    """
    jobs = jobs_to_replay(jobs)
    state, rows, node_order = dispatch(jobs, nodes, queues or Queues(), priority or ShareTree(), progress)
    growth, back = _growth(nodes), _table_order(rows)
    table = dispatched_jobs(jobs, state, rows, growth[0][1], "too wide for every queue open to it")
    table["queue_class"] = pd.Categorical.from_codes(state.queue_class[back], QUEUE_CLASSES)
    table["node"] = node_order.astype(np.int32)[state.first_node[back]]
    sides = {"shared": [n for n in nodes if n.owner is None], "buy-in": [n for n in nodes if n.owner is not None]}
    metadata = Metadata(table)
    metadata.resizes = growth[1:]
    metadata.capacity = {name: _growth(side) for name, side in sides.items()}
    metadata.nodes = {name: len(side) for name, side in sides.items()}
    return table


def dispatch(
    jobs: pd.DataFrame, nodes: Sequence[Node], queues: Queues, priority: ShareTree, progress: bool
) -> tuple[State, Integers, Integers]:
    """As `take_in`, but with the state in which every job has started."""
    state, rows, node_order = take_in(jobs, requests(jobs)[1], nodes, queues, priority)
    bound = Bound(state)
    variables = state.variables[0]
    has_off_peak = queues.off_peak_user_slots is not None or queues.off_peak_charge != 1
    with progress_bar(len(rows), progress) as bar:
        while variables["started"] < len(rows):
            if has_off_peak and variables["next_phase"] == len(state.phases):
                state = _with_more_phases(state, queues, Metadata(jobs).timezone)
                bound = Bound(state)
            callable_on(advance, bound)(_ROUNDS_PER_CALL)
            bar.update(variables["started"] - bar.n if progress else 0)
    return state, rows, node_order


def _with_more_phases(state: State, queues: Queues, timezone: str | None) -> State:
    # The first calendar begins early, so that the first job finds the right phase in force.
    first = int(state.phases[-1]) if len(state.phases) else int(state.submit[0]) - 2 * WEEK
    state.variables["next_phase"] = 0
    return state._replace(phases=np.array(queues.peak_hours.changes(first, first + 12 * WEEK, timezone), np.int64))


def dispatched_jobs(jobs: pd.DataFrame, state: State, rows: Integers, cores: int, why_left_out: str) -> pd.DataFrame:
    """The schedule of the jobs in `rows`, in the table's order. `jobs` is the simulator's own, and becomes it."""
    if left_out := len(jobs) - len(rows):
        jobs = jobs.take(np.sort(rows)).reset_index(drop=True)
        Metadata(jobs).add_skipped({why_left_out: left_out})
    back = _table_order(rows)
    counts, start = count_requests(*requests(jobs)), state.start[back]
    if len(state.holds):
        jobs = jobs.assign(submit=state.holds["submit"][back].copy())
    times = {"start": start, "end": start + jobs.runtime.to_numpy(), "wait": start - jobs.submit.to_numpy()}
    for name, values in times.items():
        jobs[name] = pd.arrays.IntegerArray(values, np.zeros(len(values), bool))
    metadata = Metadata(jobs)
    metadata.add_notes(*request_notes(counts, len(jobs)))
    metadata.forget("cluster")
    metadata.cores, metadata.requests, metadata.resizes, metadata.outages, metadata.until = cores, counts, [], [], None
    return jobs


def _table_order(rows: Integers) -> Integers | slice:
    return slice(None) if (rows[1:] > rows[:-1]).all() else np.argsort(rows)


def _growth(nodes: Sequence[Node]) -> list[list[int]]:
    """[time, cores] at each change."""
    added = pd.Series([node.slots for node in nodes], [node.since for node in nodes], dtype=np.int64)
    return [[time, cores] for time, cores in added.groupby(level=0).sum().cumsum().items()]
