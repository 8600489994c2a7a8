"""What the dispatcher remembers, as arrays that Python allocates and the kernels fill.

Jobs that differ only in when they came and how long they run always have the same priority and the same choice of
queues. They form a *line*, oldest first, and a round looks only at the heads of the lines.
"""

from typing import Any, NamedTuple

from casestudies.jobs.table import Integers
from casestudies.simulators.compiling import record

SHARED, BUY_IN, PUBLIC = range(3)  # As in jobs.QUEUE_CLASSES.
SINGLE_SLOT, OMP, MPI = range(3)  # As in jobs.ENVIRONMENTS.

LINE = record(
    "member project user slots environment may_go_shared may_go_public fits_own_nodes head tail position",
    "user_priority priority",
)
# A node of the share tree: a project, or a user within one. `waiting` counts a member's jobs and a project's members.
ACCOUNT = record("project waiting running running_jobs", "shares usage tickets")
# A run of nodes: a project's, all the shared ones, or all the public queues. `wanted` counts the waiting jobs that
# close a project's public queues.
POOL = record("first last is_stale needs_review wanted")
# `unmet` counts its own submission and the jobs that it waits for. Only a `preceding_job` brings a `think_time`.
HOLD = record("submit eligible think_time unmet")
NODE = record("slots owner since lends is_open owner_jobs mpi_slots next_mpi_node")
VARIABLES = record(
    # The rules in force.
    "round_seconds closes_on_running closes_on_waiting closes_on_activity limit_covers_public user_slots "
    "peak_user_slots off_peak_user_slots shared_sequence public_sequence is_grid_engine "
    # Progress.
    "now wake next_arrival next_node next_phase started active_lines to_review usage_time usage_epoch",
    "user_weight urgency_weight ticket_weight mean_life off_peak_charge charge inflation accrued",
)


class DispatchState(NamedTuple):
    """`submit`, `purchase_times` and `phases` end with NEVER, so that each always has a next time."""

    variables: Any  # One VARIABLES record.
    # By job, in order of arrival.
    submit: Integers  # Or the end of its hold, where `holds` is empty.
    runtime: Integers
    line_of: Integers
    next_in_line: Integers
    start: Integers
    first_node: Integers
    queue_class: Any
    ends: Integers  # A sorted list of the running jobs.
    holds: Any  # By job, or empty if none names another.
    followers: Integers  # The jobs that wait for each job, from its `first_follower` on.
    first_follower: Integers
    released: Integers  # A sorted list of the jobs that wait only for a time.
    lines: Any
    active: Integers  # The lines that have a waiting job.
    candidates: Integers  # Those that may yet start one in this round.
    accounts: Any  # The projects, then the members.
    limited_slots: Integers  # By user: what counts against the limit.
    pools: Any  # The projects', then the shared nodes, then the public queues.
    room: Integers  # By pool and environment: the widest job that could start.
    to_review: Integers  # Projects whose public queues may have to open or close.
    # By node: the shared ones, then each project's.
    nodes: Any
    accepts: Integers  # A bit for each environment.
    free: Integers  # Two rows: the free slots, and the same but 0 where the public queue is closed.
    load_rank: Integers  # Orders nodes by load, then by number.
    purchases: Integers  # The nodes in order of `since`.
    purchase_times: Integers
    phases: Integers  # Dusk, dawn, dusk...
