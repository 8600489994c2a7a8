"""Which queues have room for a job, taking and freeing slots, and opening and closing public queues."""

from casestudies.simulators.buy_in.state import BUY_IN, MPI, OMP, PUBLIC, SHARED, SINGLE_SLOT, DispatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel

NODE_BITS = 20  # The low bits of a load rank.
_LOAD_BITS = 32
_IN_ALL, _TO_PUBLIC = range(2)  # Rows of DispatchState.free.


@inlined
def _pool_of(s: DispatchState, line: int, queue_class: int) -> int:
    return s.lines[line]["project"] if queue_class == BUY_IN else len(s.pools) - 1 - (queue_class == SHARED)


@inlined
def _view(s: DispatchState, pool: int) -> int:
    return _TO_PUBLIC if pool == len(s.pools) - 1 else _IN_ALL


@inlined
def has_room(s: DispatchState, line: int, queue_class: int) -> bool:
    v, record = s.variables, s.lines[line]
    if queue_class == BUY_IN and not record["fits_own_nodes"]:
        return False
    if queue_class == SHARED and not record["may_go_shared"]:
        return False
    if queue_class == PUBLIC and not record["may_go_public"]:
        return False
    if is_limited(s, queue_class) and s.limited_slots[record["user"]] + record["slots"] > v["user_slots"]:
        return False
    pool = _pool_of(s, line, queue_class)
    if s.pools[pool]["is_stale"]:
        _measure(s, pool)
    return s.room[pool, record["environment"]] >= record["slots"]


@inlined
def is_limited(s: DispatchState, queue_class: int) -> bool:
    return queue_class == SHARED or (queue_class == PUBLIC and s.variables["limit_covers_public"] != 0)


@kernel
def _measure(s: DispatchState, pool: int) -> None:
    first, last = s.pools[pool]["first"], s.pools[pool]["last"]
    offered, accepts, load_rank = s.free[_view(s, pool), first:last], s.accepts[first:last], s.load_rank[first:last]
    single = omp = mpi = 0
    for node in range(len(offered)):  # Without branches, so that it is vectorised.
        free, bits = offered[node], accepts[node]
        single |= free & -((bits >> SINGLE_SLOT) & 1)
        omp = max(omp, free & -((bits >> OMP) & 1))
        mpi += free & -((bits >> MPI) & (load_rank[node] >> NODE_BITS == 0))
    s.room[pool, SINGLE_SLOT], s.room[pool, OMP], s.room[pool, MPI] = single, omp, mpi
    s.pools[pool]["is_stale"] = False


@kernel
def choose_queue(s: DispatchState, line: int) -> tuple[int, int]:
    """The class of queue and the node for a line that has room: the lowest sequence number, then the least load."""
    v = s.variables
    if has_room(s, line, BUY_IN):
        return BUY_IN, _least_rank(s, line, BUY_IN) & ((1 << NODE_BITS) - 1)
    shared = public = NEVER
    fits_shared, fits_public = has_room(s, line, SHARED), has_room(s, line, PUBLIC)
    if fits_shared and not (fits_public and v["public_sequence"] < v["shared_sequence"]):
        shared = _least_rank(s, line, SHARED)
    if fits_public and not (fits_shared and v["shared_sequence"] < v["public_sequence"]):
        public = _least_rank(s, line, PUBLIC)
    return SHARED if shared < public else PUBLIC, min(shared, public) & ((1 << NODE_BITS) - 1)


@kernel
def _least_rank(s: DispatchState, line: int, queue_class: int) -> int:
    pool, environment = _pool_of(s, line, queue_class), s.lines[line]["environment"]
    first, last = s.pools[pool]["first"], s.pools[pool]["last"]
    offered, accepts, load_rank = s.free[_view(s, pool), first:last], s.accepts[first:last], s.load_rank[first:last]
    needed, least = 1 if environment == MPI else s.lines[line]["slots"], NEVER
    for node in range(len(offered)):
        fits = (offered[node] >= needed) & (accepts[node] >> environment)
        least = min(least, load_rank[node] | (NEVER & ((fits & 1) - 1)))
    return least


@kernel
def occupy(s: DispatchState, line: int, queue_class: int, node: int) -> None:
    """Take a job's slots. An MPI job fills this idle node and the following ones, as far as it needs."""
    record = s.lines[line]
    if record["environment"] != MPI:
        _change_use(s, node, record["slots"], queue_class == BUY_IN)
        return
    offered, slots, previous = s.free[_view(s, _pool_of(s, line, queue_class))], record["slots"], NONE
    while slots:
        if offered[node] == s.nodes[node]["slots"] and (s.accepts[node] >> MPI) & 1:
            taken = min(slots, offered[node])
            s.nodes[node]["mpi_slots"], s.nodes[node]["next_mpi_node"] = taken, NONE
            if previous != NONE:
                s.nodes[previous]["next_mpi_node"] = node
            _change_use(s, node, taken, queue_class == BUY_IN)
            slots, previous = slots - taken, node
        node += 1


@kernel
def vacate(s: DispatchState, line: int, queue_class: int, node: int) -> None:
    is_mpi = s.lines[line]["environment"] == MPI
    while node != NONE:
        slots = s.nodes[node]["mpi_slots"] if is_mpi else s.lines[line]["slots"]
        _change_use(s, node, -slots, queue_class == BUY_IN)
        node = s.nodes[node]["next_mpi_node"] if is_mpi else NONE


@kernel
def add_node(s: DispatchState, node: int) -> None:
    _change_use(s, node, -s.nodes[node]["slots"], False)
    if s.nodes[node]["owner"] != NONE:
        mark_for_review(s, s.nodes[node]["owner"])


@kernel
def _change_use(s: DispatchState, node: int, slots: int, is_owners: bool) -> None:
    v, record = s.variables, s.nodes[node]
    s.free[_IN_ALL, node] -= slots
    load = ((record["slots"] - s.free[_IN_ALL, node]) << _LOAD_BITS) // record["slots"]
    s.load_rank[node] = load << NODE_BITS | node
    if record["owner"] == NONE:
        s.pools[len(s.pools) - 2]["is_stale"] = True
        return
    s.pools[record["owner"]]["is_stale"] = True
    if is_owners:
        record["owner_jobs"] += 1 if slots > 0 else -1
        if v["closes_on_running"]:
            record["is_open"] = False
    _offer(s, node)


@inlined
def _offer(s: DispatchState, node: int) -> None:
    offered = s.free[_IN_ALL, node] if s.nodes[node]["is_open"] and s.nodes[node]["lends"] else 0
    if offered != s.free[_TO_PUBLIC, node]:
        s.free[_TO_PUBLIC, node], s.pools[len(s.pools) - 1]["is_stale"] = offered, True


@inlined
def mark_for_review(s: DispatchState, project: int) -> None:
    """Note that a project's jobs have changed, so that the next round looks at its public queues."""
    v, pool = s.variables, s.pools[project]
    if pool["first"] < pool["last"] and not pool["needs_review"]:
        pool["needs_review"], s.to_review[v["to_review"]] = True, project
        v["to_review"] += 1


@kernel
def settle_public_queues(s: DispatchState) -> None:
    """Queues open only here, as a round begins, so within a round room only shrinks."""
    v = s.variables
    for position in range(v["to_review"]):
        project = s.to_review[position]
        pool, account = s.pools[project], s.accounts[project]
        all_closed = (v["closes_on_waiting"] and pool["wanted"] > 0) or (
            v["closes_on_activity"] and account["waiting"] + account["running"] > 0
        )
        for node in range(pool["first"], pool["last"]):
            s.nodes[node]["is_open"] = not (all_closed or (v["closes_on_running"] and s.nodes[node]["owner_jobs"] > 0))
            _offer(s, node)
        pool["needs_review"] = False
    v["to_review"] = 0
