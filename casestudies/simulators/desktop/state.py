"""Everything that a run remembers, as arrays that compiled code and Python both see. Times count from its start."""

from numbers import Real
from typing import Any, NamedTuple

from casestudies.base.clock import MINUTE
from casestudies.errors import InputError
from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import record

STATES = ["asleep", "idle", "rebooting", "user", "job"]
ASLEEP, IDLE, REBOOTING, USER, JOB = range(5)  # The first three leave the seat free.

# How a job's time on a computer ends.
ENDINGS = ["completed", "login", "reboot", "terminated", "unfinished"]
FINISHED, BY_LOGIN, BY_REBOOT, BY_OWNER, BY_PERIOD = range(5)

OUTCOMES = ["unfinished", "completed", "terminated", "abandoned"]
UNFINISHED, COMPLETED, TERMINATED, ABANDONED = range(4)

# An event is one number: its time, its kind and its subject. So events sort in the order in which they happen.
TIMER, LOGOUT, TERMINATION, OPENING, REBOOT_DUE, REBOOT_DEFERRED, LOGIN, SUBMISSION = range(8)
KIND_SHIFT, TIME_SHIFT = 28, 31
SUBJECT_MASK = 2**KIND_SHIFT - 1
LONGEST_SECONDS = 2**31 - 1

EXACT, RANDOM, SHORTEST_RUN = range(3)  # The compiled seat rules.
# A policy that is written in Python has this in place of its compiled rule.
IN_PYTHON = -1
RANDOM_NUMBERS = 2**16


# A computer has been in its state `since`. It `is_working` if it has gone from job to job, reboots apart, and
# `is_listed` while in `fallen_idle`. `idle_seconds` is the answer of a power policy in Python.
COMPUTER = record("cluster since job deferred_until reboots_at_logout is_working is_listed idle_seconds")
# Computers are numbered by location and cluster, so each has a range of them. `closes` is the latest opening's end.
# With more than `most_users`, a cluster takes no new job.
CLUSTER = record("first stop location_first location_stop closes most_users")
PROGRESS = record("outcome attempts computer left")
VARIABLES = record(
    # The rules in force.
    "period_seconds retries reboot_seconds seat_rule whole_location own_cluster_first young_seconds idle_seconds "
    "poll_seconds jobs_wake keeps_hours reboots_wake "
    # Progress.
    "now next_event next_reboot submitted next_new_job fallen_idle history reboots "
    # The exchange with policies in Python.
    "login chosen_seat has_idle_seconds"
)


class DesktopState(NamedTuple):
    variables: Any
    events: Integers
    wanted: Integers
    is_instant: Any  # Logins that end in the second in which they begin.
    submit: Integers
    needed_seconds: Integers  # Both transfers and the runtime.
    openings: Integers  # Rows of cluster and closing time.
    clusters: Any
    reboots: Integers
    deferred_until: Integers  # By the subject of a REBOOT_DUE: night * computers + computer.
    random_numbers: Any  # Uniform; a row for logins and a row for jobs.
    computers: Any
    states: Any
    counts: Integers  # By state and cluster; the last column is the total over clusters that take jobs.
    timers: Integers  # A tournament tree: each computer's next event is a leaf, and the earliest is at 1.
    fallen_idle: Integers  # In this second.
    evicted: Integers
    jobs: Any
    seats: Any
    is_bad_choice: Any
    state_seconds: Integers  # By computer and state.
    job_seconds: Integers  # By computer and ending.
    endings: Integers
    history: Integers  # Rows of computer, state, start, end and job.


def event_keys(times: Integers, kind: int, subjects: Integers, period_seconds: int) -> Integers:
    """Events for the `times` that lie within the period."""
    within = (times >= 0) & (times < period_seconds)
    return times[within] << TIME_SHIFT | kind << KIND_SHIFT | subjects[within]


def seconds_of(name: str, value: Any, unit_seconds: int = MINUTE) -> int:
    """`value` units in seconds. Anything longer than the longest period, infinity too, is as good as that."""
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number of at least 0, not {value!r}")
    return round(min(float(value) * unit_seconds, LONGEST_SECONDS))
