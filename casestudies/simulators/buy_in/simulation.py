"""Run the dispatcher: from a job table, nodes and rules to its state, and back to a job table."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from casestudies.base.clock import WEEK
from casestudies.errors import InputError
from casestudies.jobs.schema import ENVIRONMENTS, QUEUE_CLASSES
from casestudies.jobs.table import Integers, flags, parallel_environments, real_numbers, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.buy_in.cluster import Node, Queues
from casestudies.simulators.buy_in.dispatcher import advance
from casestudies.simulators.buy_in.nodes import NODE_BITS
from casestudies.simulators.buy_in.share_tree import ShareTree
from casestudies.simulators.buy_in.state import ACCOUNT, HOLD, LINE, MPI, NODE, POOL, VARIABLES, DispatchState
from casestudies.simulators.compiling import NEVER, NONE, Bound, callable_on
from casestudies.simulators.replay_rules import (
    Links,
    accounts_of,
    count_requests,
    distinct_rows,
    eligible_times,
    has_links,
    jobs_to_replay,
    progress_bar,
    request_notes,
    requests,
)
from casestudies.simulators.sorted_list import new_list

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
) -> tuple[DispatchState, Integers, Integers]:
    """As `_take_in`, but with the state in which every job has started."""
    state, rows, node_order = _take_in(jobs, requests(jobs)[1], nodes, queues, priority)
    bound = Bound(state)
    variables = state.variables
    has_off_peak = queues.off_peak_user_slots is not None or queues.off_peak_charge != 1
    with progress_bar(len(rows), progress) as bar:
        while variables["started"] < len(rows):
            if has_off_peak and variables["next_phase"] == len(state.phases) - 1:
                state = _with_more_phases(state, queues, Metadata(jobs).timezone)
                bound = Bound(state)
            callable_on(advance, bound)(_ROUNDS_PER_CALL)
            bar.update(variables["started"] - bar.n if progress else 0)
    return state, rows, node_order


def _with_more_phases(state: DispatchState, queues: Queues, timezone: str | None) -> DispatchState:
    # The first calendar begins early, so that the first job finds the right phase in force.
    first = int(state.phases[-2]) if len(state.phases) > 1 else int(state.submit[0]) - 2 * WEEK
    state.variables["next_phase"] = 0
    return state._replace(phases=np.append(queues.peak_hours.changes(first, first + 12 * WEEK, timezone), NEVER))


def dispatched_jobs(
    jobs: pd.DataFrame, state: DispatchState, rows: Integers, cores: int, why_left_out: str
) -> pd.DataFrame:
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


def _take_in(
    jobs: pd.DataFrame, request: Integers, nodes: Sequence[Node], queues: Queues, priority: ShareTree
) -> tuple[DispatchState, Integers, Integers]:
    """The state before any job, the table's row for each of its jobs, and the given position of each of its nodes.

    Jobs that no queue could ever take are left out.
    """
    if not 0 < len(nodes) < 1 << NODE_BITS or not all(isinstance(node, Node) for node in nodes):
        raise InputError(f"nodes must be a list of 1 to {(1 << NODE_BITS) - 1:,} Node(...)")
    project, names = _codes(accounts_of(jobs))
    names = names.append(pd.Index([node.owner for node in nodes], dtype="str").dropna().difference(names))
    owner = names.get_indexer(pd.Index([node.owner or "" for node in nodes], dtype="str"))
    owner[[node.owner is None for node in nodes]] = NONE
    node_order = np.argsort(owner, kind="stable")
    node_records, accepts = _node_records([nodes[position] for position in node_order], owner[node_order])
    pools = _pools(node_records["owner"], len(names))

    line_of, lines = _lines(jobs, project, request, queues, int(node_records["slots"].max()))
    members, lines["member"] = np.unique(lines[["project", "user"]], return_inverse=True)
    lines["member"] += len(names)
    accounts = np.zeros(len(names) + len(members), ACCOUNT)
    accounts["project"][len(names) :] = members["project"]
    shares = {str(name): value for name, value in priority.shares.items()}
    accounts["shares"][: len(names)] = [shares.get(name, 1) for name in names]

    rows = np.flatnonzero(_settle_choices(lines, _widest_jobs(node_records, accepts, pools), queues)[line_of])
    submit = whole_numbers(jobs, "submit") if has_links(jobs) else eligible_times(jobs)
    rows = rows[np.argsort(submit[rows], kind="stable")]
    state = DispatchState(
        variables=_variables(queues, priority),
        submit=np.append(submit[rows], NEVER),
        runtime=whole_numbers(jobs, "runtime")[rows],
        line_of=line_of[rows],
        **{name: np.zeros(len(rows), np.int64) for name in ("next_in_line", "start", "first_node")},
        queue_class=np.zeros(len(rows), np.int8),
        ends=new_list(min(len(rows), int(node_records["slots"].sum()))),
        **_hold_arrays(jobs, rows),
        lines=lines,
        **{name: np.zeros(len(lines), np.int64) for name in ("active", "candidates")},
        accounts=accounts,
        limited_slots=np.zeros(lines["user"].max(initial=0) + 1, np.int64),
        pools=pools,
        room=np.zeros((len(pools), len(ENVIRONMENTS)), np.int64),
        to_review=np.zeros(len(pools), np.int64),
        nodes=node_records,
        accepts=accepts,
        free=np.zeros((2, len(nodes)), np.int64),
        load_rank=np.zeros(len(nodes), np.int64),
        purchases=np.argsort(node_records["since"], kind="stable"),
        purchase_times=np.append(np.sort(node_records["since"]), NEVER),
        phases=np.array([NEVER]),
    )
    return state, rows, node_order


def _hold_arrays(jobs: pd.DataFrame, rows: Integers) -> dict[str, np.ndarray]:
    """The state's arrays for these rows of the table, in this order. They are empty if no job names another."""
    if not has_links(jobs):
        nothing = np.zeros(0, np.int64)
        return {"holds": np.zeros(0, HOLD), "followers": nothing, "first_follower": nothing, "released": new_list(0)}
    links = Links.of(jobs).among(np.isin(np.arange(len(jobs)), rows))
    position = np.argsort(rows)  # In the state, of each kept row.
    followers, first_follower = links.followers(position)
    holds = np.zeros(len(rows), HOLD)
    holds["submit"], holds["eligible"] = whole_numbers(jobs, "submit")[rows], eligible_times(jobs)[rows]
    holds["unmet"], holds["think_time"][position] = 1 + np.bincount(followers, minlength=len(rows)), links.think_time
    return {"holds": holds, "followers": followers, "first_follower": first_follower, "released": new_list(len(rows))}


def _codes(labels: pd.Series) -> tuple[Integers, pd.Index]:
    """A number for each label, and their names. Unknown labels all get the first, which has no name."""
    labels = labels.astype("category")
    return labels.cat.codes.to_numpy(np.int64) + 1, labels.cat.categories.astype("str").insert(0, None)


def _node_records(nodes: Sequence[Node], owner: Integers) -> tuple[np.ndarray, Integers]:
    records = np.zeros(len(nodes), NODE)
    records["slots"], records["since"] = [node.slots for node in nodes], [node.since for node in nodes]
    records["owner"], records["lends"] = owner, [node.lends for node in nodes]
    accepts = [sum(1 << bit for bit, name in enumerate(ENVIRONMENTS) if name in node.environments) for node in nodes]
    return records, np.array(accepts, np.int64)


def _pools(owner: Integers, projects: int) -> np.ndarray:
    bounds = np.searchsorted(owner, np.arange(projects + 1))
    pools = np.zeros(projects + 2, POOL)
    pools["first"], pools["last"] = [*bounds[:-1], 0, bounds[0]], [*bounds[1:], bounds[0], len(owner)]
    return pools


def _lines(
    jobs: pd.DataFrame, project: Integers, request: Integers, queues: Queues, node_slots: int
) -> tuple[Integers, np.ndarray]:
    own_priority = real_numbers(jobs, "user_priority")
    if (own_priority > 0).any():
        raise InputError("user_priority can only lower a job's priority, so it can't be positive")
    environment = parallel_environments(jobs, node_slots).codes
    may_leave = ~flags(jobs, "own_nodes_only", False)
    is_public_kind = np.isin(ENVIRONMENTS, queues.public_environments)[environment]
    traits = {
        "project": project,
        "user": _codes(jobs.user)[0],
        "slots": whole_numbers(jobs, "cores"),
        "environment": environment,
        "may_go_shared": may_leave,
        "may_go_public": may_leave & is_public_kind & (request <= (queues.public_limit_seconds or NONE)),
        "user_priority": own_priority,
    }
    line_of, examples = distinct_rows(len(jobs), traits.values())
    lines = np.zeros(len(examples), LINE)
    lines["head"] = NONE
    for name, values in traits.items():
        lines[name] = values[examples]
    return line_of, lines


def _widest_jobs(nodes: np.ndarray, accepts: Integers, pools: np.ndarray) -> Integers:
    """By pool and environment, the widest job that would fit once every node is there and idle."""
    slots = nodes["slots"][:, None] * (accepts[:, None] >> np.arange(len(ENVIRONMENTS)) & 1)
    widest = np.zeros((len(pools), len(ENVIRONMENTS)), np.int64)
    for pool in np.flatnonzero(pools["first"] < pools["last"]):
        offered = slots * nodes["lends"][:, None] if pool == len(pools) - 1 else slots
        own = offered[pools[pool]["first"] : pools[pool]["last"]]
        widest[pool], widest[pool, MPI] = own.max(axis=0), own[:, MPI].sum()
    return widest


def _settle_choices(lines: np.ndarray, widest: Integers, queues: Queues) -> np.ndarray:
    """Note which lines fit their project's own nodes, and return which could run anywhere."""
    slots, environment = lines["slots"], lines["environment"]
    lines["fits_own_nodes"] = slots <= widest[lines["project"], environment]
    is_allowed = slots <= (queues.off_peak_user_slots or queues.user_slots or NEVER)
    fits_shared = is_allowed & (lines["may_go_shared"] > 0) & (slots <= widest[-2, environment])
    fits_public = (is_allowed | (not queues.user_slots_cover_public)) & (slots <= widest[-1, environment])
    if queues.closed_while == "active anywhere":
        # An owner's job that has only public queues to go to would keep some of them closed by waiting.
        fits_public &= ~widest[lines["project"]].any(axis=1)
    return (lines["fits_own_nodes"] > 0) | fits_shared | (fits_public & (lines["may_go_public"] > 0))


def _variables(queues: Queues, priority: ShareTree) -> np.ndarray:
    v = np.zeros((), VARIABLES)
    for name in ("round_seconds", "shared_sequence", "public_sequence", "off_peak_charge"):
        v[name] = getattr(queues, name)
    for name in ("user_weight", "urgency_weight", "ticket_weight"):
        v[name] = getattr(priority, name)
    v["is_grid_engine"] = priority.tickets == "grid engine"
    v["closes_on_running"] = "running" in queues.closed_while
    v["closes_on_waiting"] = "waiting" in queues.closed_while
    v["closes_on_activity"] = queues.closed_while == "active anywhere"
    v["limit_covers_public"] = queues.user_slots_cover_public
    v["user_slots"] = v["peak_user_slots"] = queues.user_slots or NEVER
    v["off_peak_user_slots"] = queues.off_peak_user_slots or v["user_slots"]
    v["mean_life"], v["charge"], v["inflation"], v["wake"] = priority.half_life_seconds / math.log(2), 1, 1, NEVER
    return v
