"""The event loop, and how jobs start and stop. Within one second: completions, then arrivals, then one pass."""

from casestudies.simulators.batch import hooks
from casestudies.simulators.batch.queue import dequeue, enqueue, job_in, next_waiting, put_in_order
from casestudies.simulators.batch.state import ENDED, OUTLIVED, QUEUED, BatchState
from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.sorted_list import drop_smallest, insert, length, remove, smallest_job, smallest_key

REACHED, PAUSED, ASKS_PYTHON = range(3)


def advance(s: BatchState, until: int) -> int:
    """Handle the events before `until`, or as many as `passes_left` allows, and say why it stopped."""
    clock = s.clock
    while True:
        if clock["pass_due"] and hooks.may_start(s):
            put_in_order(s)
            hooks.schedule(s)
        clock["pass_due"] = False
        if clock["lost_runs"]:
            return PAUSED
        position = clock["next_arrival"]
        submit = s.jobs[s.arrivals[position]]["submit"] if position < len(s.arrivals) else NEVER
        event = min(submit, smallest_key(s.released), smallest_key(s.ends))
        time = min(event, clock["wake"], smallest_key(s.expected_ends))
        if time >= until:
            return REACHED
        if clock["passes_left"] <= 0:
            return PAUSED
        clock["passes_left"] -= 1
        clock["now"], clock["is_event"] = time, time == event or clock["calendar_changed"] != 0
        hooks.catch_up(s)
        _end_runs(s)
        if time == event or time == clock["wake"]:  # A corrected estimate alone causes no pass.
            clock["wake"] = NEVER
            if hooks.promote(s):
                clock["is_event"] = True
            _admit_arrivals(s)
            clock["pass_due"] = s.queue.counts["waiting"] > 0 and not clock["is_down"]
        if clock["asks_python"] and (clock["pass_due"] or clock["news"]):
            return ASKS_PYTHON


@inlined
def _end_runs(s: BatchState) -> None:
    clock = s.clock
    while smallest_key(s.ends) == clock["now"]:
        finish(s, smallest_job(s.ends))
    if clock["calendar_changed"]:
        while clock["crashed"] and length(s.ends):
            requeue(s, smallest_job(s.ends))
        hooks.evacuate(s)
        hooks.forget_plan(s)
        s.queue.counts["is_stale"], clock["calendar_changed"], clock["crashed"] = True, False, False
        clock["changes"] += 1
    while smallest_key(s.expected_ends) == clock["now"]:
        job = smallest_job(s.expected_ends)
        move_expected_end(s, job, s.jobs[job]["start"] + s.jobs[job]["request"])
        tell_python(s, OUTLIVED, job)


@inlined
def _admit_arrivals(s: BatchState) -> None:
    clock = s.clock
    while True:
        job = NEVER
        if (
            clock["next_arrival"] < len(s.arrivals)
            and s.jobs[s.arrivals[clock["next_arrival"]]]["submit"] == clock["now"]
        ):
            job = s.arrivals[clock["next_arrival"]]
        if smallest_key(s.released) == clock["now"] and smallest_job(s.released) < job:
            job = smallest_job(s.released)
            drop_smallest(s.released)
        elif job != NEVER:
            clock["next_arrival"] += 1
        else:
            return
        record = s.jobs[job]
        if record["arrival"] == NONE:  # One that was held keeps the place that its submission gave it.
            record["arrival"] = clock["arrived"]
            clock["arrived"] += 1
        if record["unmet"] > 0:
            continue
        if record["eligible"] > clock["now"]:
            insert(s.released, record["eligible"], job)
            continue
        record["eligible"] = clock["now"]
        tell_python(s, QUEUED, job)
        if hooks.take_turn(s, job):
            enqueue(s, job)


@kernel
def start(s: BatchState, job: int, place: int) -> None:
    clock, record = s.clock, s.jobs[job]
    dequeue(s, job)
    record["start"], record["place"] = clock["now"], place
    record["end"], record["expected_end"] = clock["now"] + record["runtime"], clock["now"] + record["estimate"]
    clock["free"] -= record["width"]
    clock["started"] += 1
    clock["changes"] += 1
    insert(s.ends, record["end"], job)
    insert(s.expected_ends, record["expected_end"], job)
    hooks.take(s, job, place)
    hooks.note_start(s, job)
    hooks.count_start(s, job)


@inlined
def start_in_order(s: BatchState) -> int:
    """Start jobs from the head of the queue, and return the slot of the first that is blocked."""
    while True:
        slot = next_waiting(s, 0)
        place = NONE if slot == NONE else hooks.find_place(s, job_in(s, slot), True)
        if place == NONE:
            return slot
        start(s, job_in(s, slot), place)


@kernel
def stop(s: BatchState, job: int) -> None:
    record = s.jobs[job]
    s.clock["free"] += record["width"]
    s.clock["changes"] += 1
    remove(s.ends, record["end"], job)
    remove(s.expected_ends, record["expected_end"], job)
    hooks.release(s, job)
    hooks.charge(s, job)
    hooks.note_stop(s, job)
    hooks.count_stop(s, job)


@inlined
def finish(s: BatchState, job: int) -> None:
    """Stop a job for good, and release those that waited for it."""
    clock = s.clock
    stop(s, job)
    s.jobs[job]["end"] = clock["now"]
    tell_python(s, ENDED, job)
    for position in range(s.first_follower[job], s.first_follower[job + 1]):
        follower = s.followers[position]
        record, think_time = s.jobs[follower], s.think_time[follower]
        record["unmet"] -= 1
        if think_time != NONE:
            record["submit"] = max(record["submit"], max(clock["now"], clock["users_back"]) + think_time)
        if record["unmet"] == 0 and (think_time != NONE or record["arrival"] != NONE):
            insert(s.released, max(record["submit"], clock["now"]), follower)


@inlined
def kill(s: BatchState, job: int) -> None:
    """Stop a job that will start again from nothing."""
    record, row = s.jobs[job], s.clock["lost_runs"]
    s.lost_runs[row, 0], s.lost_runs[row, 1], s.lost_runs[row, 2] = job, record["start"], record["place"]
    s.clock["lost_runs"] += 1
    stop(s, job)
    record["start"] = NONE


@inlined
def requeue(s: BatchState, job: int) -> None:
    """Kill a running job, and give it its old place in the queue."""
    kill(s, job)
    s.clock["started"] -= 1
    hooks.count_requeue(s, job)
    enqueue(s, job)


@inlined
def move_expected_end(s: BatchState, job: int, time: int) -> None:
    remove(s.expected_ends, s.jobs[job]["expected_end"], job)
    insert(s.expected_ends, time, job)
    s.jobs[job]["expected_end"] = time
    hooks.forget_plan(s)


@inlined
def tell_python(s: BatchState, kind: int, job: int) -> None:
    if len(s.news):
        s.news[s.clock["news"], 0], s.news[s.clock["news"], 1] = kind, job
        s.clock["news"] += 1
