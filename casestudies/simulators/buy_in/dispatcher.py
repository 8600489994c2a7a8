"""The event loop. Within one second: completions, then arrivals, then one scheduling round.

Nothing is reserved, so a round that follows no change can start nothing. Of the rounds on the timer, only those after
which a public queue may reopen are made.
"""

from casestudies.jobs.table import Integers
from casestudies.simulators.buy_in.nodes import (
    add_node,
    choose_queue,
    has_room,
    is_limited,
    mark_for_review,
    occupy,
    settle_public_queues,
    vacate,
)
from casestudies.simulators.buy_in.share_tree import advance_usage, change_running, change_waiting, prioritize
from casestudies.simulators.buy_in.state import BUY_IN, PUBLIC, SHARED, DispatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.sorted_list import drop_smallest, insert, smallest_job, smallest_key


def advance(s: DispatchState, rounds: int) -> None:
    """Make up to so many rounds. It stops sooner if every job has started, or if Python must lengthen the calendar."""
    v = s.variables
    for _ in range(rounds):
        if v["started"] == len(s.start) or v["next_phase"] == len(s.phases) - 1 > 0:
            return
        arrival = min(s.submit[v["next_arrival"]], smallest_key(s.released))
        now = min(arrival, smallest_key(s.ends), s.purchase_times[v["next_node"]], s.phases[v["next_phase"]], v["wake"])
        v["now"], v["wake"] = now, NEVER
        advance_usage(s)
        while s.phases[v["next_phase"]] == now:
            is_dusk = v["next_phase"] % 2 == 0
            v["user_slots"] = v["off_peak_user_slots"] if is_dusk else v["peak_user_slots"]
            v["charge"] = v["off_peak_charge"] if is_dusk else 1.0
            v["next_phase"] += 1
        while s.purchase_times[v["next_node"]] == now:
            add_node(s, s.purchases[v["next_node"]])
            v["next_node"] += 1
        while smallest_key(s.ends) == now:
            _complete(s, smallest_job(s.ends))
            drop_smallest(s.ends)
        while s.submit[v["next_arrival"]] == now:
            if len(s.holds):
                _meet_condition(s, v["next_arrival"])
            else:
                _admit(s, v["next_arrival"])
            v["next_arrival"] += 1
        while smallest_key(s.released) == now:
            _admit(s, smallest_job(s.released))
            drop_smallest(s.released)
        if v["active_lines"]:
            _round(s)
        if v["active_lines"] and v["to_review"]:
            v["wake"] = (now // v["round_seconds"] + 1) * v["round_seconds"]


@kernel
def _meet_condition(s: DispatchState, job: int) -> None:
    """Its submit time has come, or a job that it waits for has ended."""
    hold = s.holds[job]
    hold["unmet"] -= 1
    if hold["unmet"] == 0:
        insert(s.released, max(hold["submit"], hold["eligible"], s.variables["now"]), job)


@inlined
def _admit(s: DispatchState, job: int) -> None:
    v, line = s.variables, s.lines[s.line_of[job]]
    if line["head"] == NONE:
        line["head"], line["position"] = job, v["active_lines"]
        s.active[v["active_lines"]] = s.line_of[job]
        v["active_lines"] += 1
    else:
        s.next_in_line[line["tail"]] = job
    line["tail"], s.next_in_line[job] = job, NONE
    change_waiting(s, line["member"], 1)
    s.pools[line["project"]]["wanted"] += line["fits_own_nodes"]
    mark_for_review(s, line["project"])


@inlined
def _complete(s: DispatchState, job: int) -> None:
    vacate(s, s.line_of[job], s.queue_class[job], s.first_node[job])
    _account_for(s, job, -1)
    if len(s.holds):
        for position in range(s.first_follower[job], s.first_follower[job + 1]):
            hold = s.holds[s.followers[position]]
            if hold["think_time"] != NONE:
                hold["submit"] = max(hold["submit"], s.variables["now"] + hold["think_time"])
            _meet_condition(s, s.followers[position])


@inlined
def _account_for(s: DispatchState, job: int, sign: int) -> None:
    line = s.lines[s.line_of[job]]
    change_running(s, line["member"], sign * line["slots"])
    if is_limited(s, s.queue_class[job]):
        s.limited_slots[line["user"]] += sign * line["slots"]
    mark_for_review(s, line["project"])


@inlined
def _round(s: DispatchState) -> None:
    """Start the best head that has room until none has. Room only shrinks, so this equals one pass over all jobs."""
    settle_public_queues(s)
    count = _keep_those_with_room(s, s.active, s.variables["active_lines"])
    is_ranked = False
    while count:
        if count > 1 and not is_ranked:
            prioritize(s, count)
        is_ranked = not s.variables["is_grid_engine"]  # Under its rule, each start lowers the user's next job.
        best = s.candidates[0]
        for position in range(1, count):
            this, that = s.lines[s.candidates[position]], s.lines[best]
            if (this["priority"], -this["head"]) > (that["priority"], -that["head"]):
                best = s.candidates[position]
        _start_head(s, best)
        count = _keep_those_with_room(s, s.candidates, count)


@kernel
def _keep_those_with_room(s: DispatchState, lines: Integers, count: int) -> int:
    kept = 0
    for position in range(count):
        line = lines[position]
        is_waiting = s.lines[line]["head"] != NONE
        if is_waiting and (has_room(s, line, BUY_IN) or has_room(s, line, SHARED) or has_room(s, line, PUBLIC)):
            s.candidates[kept] = line
            kept += 1
    return kept


@inlined
def _start_head(s: DispatchState, index: int) -> None:
    v, line = s.variables, s.lines[index]
    job = line["head"]
    queue_class, node = choose_queue(s, index)
    occupy(s, index, queue_class, node)
    s.start[job], s.queue_class[job], s.first_node[job] = v["now"], queue_class, node
    insert(s.ends, v["now"] + s.runtime[job], job)
    _account_for(s, job, 1)
    change_waiting(s, line["member"], -1)
    s.pools[line["project"]]["wanted"] -= line["fits_own_nodes"]
    v["started"] += 1
    line["head"] = s.next_in_line[job]
    if line["head"] == NONE:
        v["active_lines"] -= 1
        last = s.active[v["active_lines"]]
        s.active[line["position"]], s.lines[last]["position"] = last, line["position"]
