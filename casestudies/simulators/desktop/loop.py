"""The event loop. Within one second: the kinds of event in their order, then jobs start, then sleep is planned."""

from casestudies.simulators.compiling import NEVER, NONE, inlined, kernel
from casestudies.simulators.desktop.state import (
    ABANDONED,
    ASLEEP,
    BY_LOGIN,
    BY_OWNER,
    BY_PERIOD,
    BY_REBOOT,
    COMPLETED,
    EXACT,
    FINISHED,
    IDLE,
    IN_PYTHON,
    JOB,
    KIND_SHIFT,
    LOGIN,
    LOGOUT,
    OPENING,
    RANDOM,
    RANDOM_NUMBERS,
    REBOOT_DEFERRED,
    REBOOT_DUE,
    REBOOTING,
    SUBJECT_MASK,
    SUBMISSION,
    TERMINATED,
    TERMINATION,
    TIME_SHIFT,
    TIMER,
    UNFINISHED,
    USER,
    DesktopState,
)
from casestudies.simulators.sorted_list import drop_smallest, insert, length, smallest_job

ENDED, PAUSED, NEEDS_SEAT, NEEDS_IDLE_SECONDS = range(4)
EVENTS_PER_CALL = 100_000  # So that Ctrl-C works.
HISTORY_ROWS = 10_000  # Beyond these, Python must empty it. One step adds at most two for each computer.
_RANDOM_STRIDE = 7919  # Each attempt gets another number, and the same one under every policy.


def advance(s: DesktopState) -> int:
    v = s.variables
    for _ in range(EVENTS_PER_CALL):
        if v["history"] > HISTORY_ROWS:
            break
        if min(s.events[v["next_event"]], s.reboots[v["next_reboot"]], s.timers[1]) >> TIME_SHIFT > v["now"]:
            _match_jobs(s)
            if v["fallen_idle"] and v["idle_seconds"] == IN_PYTHON and not v["has_idle_seconds"]:
                return NEEDS_IDLE_SECONDS
            v["has_idle_seconds"] = False
            _plan_sleep(s)
        key = min(s.events[v["next_event"]], s.reboots[v["next_reboot"]], s.timers[1])
        if key == NEVER:
            _close_accounts(s)
            return ENDED
        v["now"], kind, subject = key >> TIME_SHIFT, key >> KIND_SHIFT & 7, key & SUBJECT_MASK
        if kind == LOGIN and v["seat_rule"] == IN_PYTHON and v["login"] != subject:
            v["login"] = subject
            return NEEDS_SEAT
        _handle(s, kind, subject)
    return PAUSED


@inlined
def _handle(s: DesktopState, kind: int, subject: int) -> None:
    v = s.variables
    if kind == TIMER:
        if s.states[subject] == JOB:
            _end_attempt(s, subject, FINISHED)
        _enter(s, subject, ASLEEP if s.states[subject] == IDLE else IDLE, v["period_seconds"])
    elif REBOOT_DUE <= kind <= REBOOT_DEFERRED:
        v["next_reboot"] += 1
        _reboot_or_defer(s, kind, subject)
    else:
        v["next_event"] += 1
        if kind == LOGIN:
            _log_in(s, subject)
        if kind == LOGOUT or (kind == LOGIN and s.is_instant[subject]):
            _log_out(s, subject)
        elif kind == SUBMISSION:
            v["submitted"] = subject + 1
        elif kind == TERMINATION:
            _terminate(s, subject)
        elif kind == OPENING:
            _open(s, subject)


@inlined
def _log_in(s: DesktopState, login: int) -> None:
    v, wanted = s.variables, s.wanted[login]
    s.is_bad_choice[login] = s.states[wanted] == JOB and _free_seats(s, s.computers[wanted]["cluster"]) > 0
    seat = v["chosen_seat"] if v["seat_rule"] == IN_PYTHON else _choose_seat(s, login)
    if s.states[seat] == JOB:
        _end_attempt(s, seat, BY_LOGIN)
    s.seats[login] = seat
    s.computers[seat]["is_working"] = False
    _enter(s, seat, USER, v["period_seconds"])


@inlined
def _log_out(s: DesktopState, login: int) -> None:
    seat = int(s.seats[login])
    if s.computers[seat]["reboots_at_logout"]:
        _begin_reboot(s, seat)
    else:
        _enter(s, seat, IDLE, s.variables["period_seconds"])


@inlined
def _terminate(s: DesktopState, number: int) -> None:
    v, job = s.variables, s.jobs[number]
    computer = job["computer"]
    if job["attempts"] and computer != NONE:
        _end_attempt(s, computer, BY_OWNER)
        _enter(s, computer, IDLE, v["period_seconds"])
    elif job["outcome"] == UNFINISHED:
        job["outcome"], job["left"] = TERMINATED, v["now"]


@inlined
def _open(s: DesktopState, opening: int) -> None:
    v, cluster = s.variables, s.clusters[s.openings[opening, 0]]
    cluster["closes"] = s.openings[opening, 1]
    if v["keeps_hours"]:
        for computer in range(cluster["first"], cluster["stop"]):
            if s.states[computer] == ASLEEP:
                _enter(s, computer, IDLE, v["period_seconds"])


@inlined
def _reboot_or_defer(s: DesktopState, kind: int, subject: int) -> None:
    now, computer = s.variables["now"], subject % len(s.computers)
    record = s.computers[computer]
    if kind == REBOOT_DUE and s.states[computer] == JOB and s.deferred_until[subject] > now:
        record["deferred_until"] = min(record["deferred_until"], s.deferred_until[subject])
    elif kind == REBOOT_DUE or record["deferred_until"] == now:
        _reboot(s, computer)


@inlined
def _close_accounts(s: DesktopState) -> None:
    v = s.variables
    v["now"] = v["period_seconds"]
    for computer in range(len(s.computers)):
        if s.states[computer] == JOB:
            s.job_seconds[computer, BY_PERIOD] += v["now"] - s.computers[computer]["since"]
            s.jobs[s.computers[computer]["job"]]["left"] = s.computers[computer]["since"]
        _enter(s, computer, ASLEEP, v["period_seconds"])


@inlined
def _plan_sleep(s: DesktopState) -> None:
    """Set the timers of the computers that fell idle in this second and got no job."""
    v = s.variables
    for position in range(v["fallen_idle"]):
        computer = s.fallen_idle[position]
        record = s.computers[computer]
        record["is_listed"] = False
        if s.states[computer] == IDLE:
            record["is_working"] = False
            asked = record["idle_seconds"] if v["idle_seconds"] == IN_PYTHON else v["idle_seconds"]
            poll = v["poll_seconds"] - v["now"] % v["poll_seconds"] if v["poll_seconds"] else NEVER
            closing = s.clusters[record["cluster"]]["closes"] - v["now"] if v["keeps_hours"] else NEVER
            _set_timer(s, computer, min(asked, poll, closing))
    v["fallen_idle"] = 0


@inlined
def _choose_seat(s: DesktopState, login: int) -> int:
    v, wanted = s.variables, s.wanted[login]
    state = s.states[wanted]
    if state < USER or v["seat_rule"] == EXACT:
        return wanted
    if state == JOB and v["now"] - s.computers[wanted]["since"] < v["young_seconds"]:
        return wanted
    own = s.clusters[s.computers[wanted]["cluster"]]
    first, stop = own["first"], own["stop"]
    if v["whole_location"] and not (v["own_cluster_first"] and _free_seats(s, s.computers[wanted]["cluster"])):
        first, stop = own["location_first"], own["location_stop"]
    free = running = 0
    for cluster in range(s.computers[first]["cluster"], s.computers[stop - 1]["cluster"] + 1):
        free += _free_seats(s, cluster)
        running += s.counts[JOB, cluster]
    if free or v["seat_rule"] == RANDOM:
        count, lowest, highest = (free, ASLEEP, REBOOTING) if free else (running, JOB, JOB)
        return _nth_between(s, first, int(s.random_numbers[0, login & (RANDOM_NUMBERS - 1)] * count), lowest, highest)
    youngest, latest = wanted, -1
    for computer in range(first, stop):
        if s.states[computer] == JOB and s.computers[computer]["since"] > latest:
            youngest, latest = computer, s.computers[computer]["since"]
    return youngest


@inlined
def _free_seats(s: DesktopState, cluster: int) -> int:
    seats = s.clusters[cluster]["stop"] - s.clusters[cluster]["first"]
    return seats - s.counts[USER, cluster] - s.counts[JOB, cluster]


@inlined
def _match_jobs(s: DesktopState) -> None:
    """HTCondor's part: the oldest waiting job goes to a random idle computer, or else wakes one if it may."""
    v, total = s.variables, len(s.clusters)
    if v["keeps_hours"]:
        _work_overtime(s)
    while True:
        state = IDLE if s.counts[IDLE, total] or not v["jobs_wake"] else ASLEEP
        job = _oldest_waiting(s) if s.counts[state, total] else NONE
        if job == NONE:
            return
        random_number = s.random_numbers[1, (job + _RANDOM_STRIDE * s.jobs[job]["attempts"]) & (RANDOM_NUMBERS - 1)]
        n, cluster = int(random_number * s.counts[state, total]), 0
        while n >= s.counts[state, cluster] * _takes_jobs(s, cluster):
            n -= s.counts[state, cluster] * _takes_jobs(s, cluster)
            cluster += 1
        _start(s, job, _nth_between(s, s.clusters[cluster]["first"], n, state, state))


@inlined
def _work_overtime(s: DesktopState) -> None:
    """In a closed cluster, a computer that was working goes on to the jobs from before closing. Others switch off."""
    v = s.variables
    for position in range(v["fallen_idle"]):
        computer = s.fallen_idle[position]
        record = s.computers[computer]
        closes = s.clusters[record["cluster"]]["closes"]
        if s.states[computer] == IDLE and v["now"] >= closes:
            job = _oldest_waiting(s)
            if record["is_working"] and job != NONE and s.submit[job] < closes and _takes_jobs(s, record["cluster"]):
                _start(s, job, computer)
            else:
                _enter(s, computer, ASLEEP, v["period_seconds"])


@kernel
def _oldest_waiting(s: DesktopState) -> int:
    """Jobs first start in order, so any evicted job is older than any new one."""
    v = s.variables
    while length(s.evicted):
        if s.jobs[smallest_job(s.evicted)]["outcome"] == UNFINISHED:
            return smallest_job(s.evicted)
        drop_smallest(s.evicted)
    while v["next_new_job"] < v["submitted"]:
        if s.jobs[v["next_new_job"]]["outcome"] == UNFINISHED:
            return v["next_new_job"]
        v["next_new_job"] += 1
    return NONE


@inlined
def _start(s: DesktopState, oldest: int, computer: int) -> None:
    if length(s.evicted):
        drop_smallest(s.evicted)
    else:
        s.variables["next_new_job"] += 1
    job, record = s.jobs[oldest], s.computers[computer]
    job["attempts"] += 1
    job["computer"] = computer
    _enter(s, computer, JOB, s.needed_seconds[oldest])
    record["job"], record["is_working"] = oldest, True


@kernel
def _set_timer(s: DesktopState, computer: int, seconds: int) -> None:
    """End the computer's state after `seconds`, unless something else does first."""
    v = s.variables
    key = (v["now"] + seconds) << TIME_SHIFT | computer if seconds < v["period_seconds"] - v["now"] else NEVER
    timers = s.timers
    node = len(timers) // 2 + computer
    if timers[node] != key:
        timers[node] = key
        while node > 1:
            key = min(key, timers[node ^ 1])
            node >>= 1
            if timers[node] == key:  # Most timers are far from the earliest.
                break
            timers[node] = key


@inlined
def _takes_jobs(s: DesktopState, cluster: int) -> bool:
    return s.counts[USER, cluster] <= s.clusters[cluster]["most_users"]


@kernel
def _enter(s: DesktopState, computer: int, state: int, seconds: int) -> None:
    """Close the account of the present state, and begin another that lasts `seconds`."""
    v, record, old = s.variables, s.computers[computer], s.states[computer]
    s.state_seconds[computer, old] += v["now"] - record["since"]
    if len(s.history) and v["now"] > record["since"]:
        row = s.history[v["history"]]
        row[0], row[1], row[2], row[3] = computer, old, record["since"], v["now"]
        row[4] = record["job"] if old == JOB else NONE
        v["history"] += 1
    cluster, total = record["cluster"], len(s.clusters)
    took_jobs = _takes_jobs(s, cluster)
    s.counts[old, cluster] -= 1
    s.counts[old, total] -= took_jobs
    s.counts[state, cluster] += 1
    s.counts[state, total] += took_jobs
    if _takes_jobs(s, cluster) != took_jobs:
        for each in range(len(s.counts)):
            s.counts[each, total] += -s.counts[each, cluster] if took_jobs else s.counts[each, cluster]
    s.states[computer], record["since"] = state, v["now"]
    if state == IDLE and not record["is_listed"]:
        record["is_listed"] = True
        s.fallen_idle[v["fallen_idle"]] = computer
        v["fallen_idle"] += 1
    _set_timer(s, computer, seconds)


@kernel
def _end_attempt(s: DesktopState, computer: int, ending: int) -> None:
    """Take the job off the computer, whose next state is the caller's to set. An evicted job keeps its turn."""
    v, record = s.variables, s.computers[computer]
    job = s.jobs[record["job"]]
    s.job_seconds[computer, ending] += v["now"] - record["since"]
    s.endings[ending] += 1
    job["computer"], job["left"] = NONE, v["now"]
    if ending == FINISHED:
        job["outcome"] = COMPLETED
    elif ending == BY_OWNER:
        job["outcome"] = TERMINATED
    elif job["attempts"] > v["retries"]:
        job["outcome"] = ABANDONED
    else:
        insert(s.evicted, record["job"], record["job"])


@kernel
def _reboot(s: DesktopState, computer: int) -> None:
    v, record, state = s.variables, s.computers[computer], s.states[computer]
    record["deferred_until"] = NEVER
    record["reboots_at_logout"] = state == USER
    if state == JOB:
        _end_attempt(s, computer, BY_REBOOT)
    if state != USER and (state != ASLEEP or v["reboots_wake"]):
        _begin_reboot(s, computer)


@inlined
def _begin_reboot(s: DesktopState, computer: int) -> None:
    v, record = s.variables, s.computers[computer]
    record["deferred_until"], record["reboots_at_logout"] = NEVER, False
    v["reboots"] += 1
    _enter(s, computer, REBOOTING, v["reboot_seconds"])


@kernel
def _nth_between(s: DesktopState, first: int, n: int, lowest: int, highest: int) -> int:
    """Counting from 0 and from the computer `first`, the nth one whose state is from `lowest` to `highest`."""
    states, computer = s.states, first - 1
    while n >= 0:
        computer += 1
        n -= (states[computer] >= lowest) & (states[computer] <= highest)
    return computer
