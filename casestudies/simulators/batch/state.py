"""What the event loop remembers. Each part keeps its own state, beside its kernels.

Python allocates the arrays and the kernels only fill them, so a simulation can stop, be copied and resume.
"""

from typing import Any

import numpy as np

from casestudies.simulators.compiling import NEVER, NONE, inlined
from casestudies.simulators.replay_rules import Links
from casestudies.simulators.sorted_list import new_list

JOB = np.dtype(
    [
        ("submit", "i8"),
        ("runtime", "i8"),
        ("request", "i8"),
        ("estimate", "i8"),  # What the rules plan with: the request, or less if a predictor says so.
        ("width", "i8"),  # Cores that the capacity takes for it.
        ("cores", "i8"),
        ("arrival", "i8"),  # Its number in order of arrival.
        ("score", "f8"),
        ("rank", "i8"),  # Goes before the score: its partition's tier, say.
        ("slot", "i8"),  # In the queue. NONE unless it waits there, and BEHIND_HEAD if it does so in a line.
        ("eligible", "i8"),  # When the scheduler may first consider it, and later when it did.
        ("start", "i8"),
        ("end", "i8"),
        ("expected_end", "i8"),
        ("place", "i8"),  # Each capacity has its own meaning for it.
        ("unmet", "i8"),  # Jobs that must end before it is submitted or released.
    ]
)
BEHIND_HEAD = -2

CLOCK = np.dtype(
    [
        # The calendar, which Python moves on.
        ("is_day", "i8"),
        ("is_down", "i8"),  # The whole machine is.
        ("capacity", "i8"),  # In cores.
        ("widest", "i8"),  # The largest job that has a place.
        ("deadline", "i8"),  # Every job must end by then.
        ("users_back", "i8"),  # When users next see that a job has ended.
        ("calendar_changed", "i8"),
        ("crashed", "i8"),  # The running jobs are lost.
        # Passes.
        ("now", "i8"),
        ("wake", "i8"),  # A pass is due then, event or not.
        ("pass_due", "i8"),
        ("is_event", "i8"),  # More than a timer caused this pass.
        ("passes_left", "i8"),  # Until the loop returns to Python.
        # Counts.
        ("free", "i8"),  # Cores.
        ("next_arrival", "i8"),  # A position in `arrivals`.
        ("arrived", "i8"),
        ("started", "i8"),
        ("changes", "i8"),  # Goes up with everything that could alter a scheduler's mind, but time itself.
        # The exchange with Python.
        ("asks_python", "i8"),  # Before each pass.
        ("news", "i8"),  # Rows that wait for it in `news`,
        ("lost_runs", "i8"),  # and in `lost_runs`.
    ]
)
ENDED, QUEUED, OUTLIVED = range(3)  # The kinds of news. The last is of a job that runs past its estimate.


class BatchState:
    def __init__(self, jobs: np.ndarray, links: Links, most_running: int) -> None:
        self.hooks: Any = None  # The parts' code, which an Engine plugs in.
        self.clock: Any = np.zeros((), CLOCK)
        self.clock["wake"] = NEVER
        self.jobs: Any = jobs  # One JOB record a job.
        self.queue: Any = None  # A Queue, which each policy gets afresh.
        independent = np.flatnonzero(links.preceding == NONE)  # Jobs whose submission waits for no other.
        self.arrivals = independent[np.argsort(jobs["submit"][independent], kind="stable")]
        self.followers, self.first_follower = links.followers()
        np.add.at(jobs["unmet"], self.followers, 1)
        self.think_time = links.think_time  # NONE for a job that is submitted at once, and held by its dependencies.
        self.released = new_list(len(jobs))  # Sorted lists: jobs that wait only for a time,
        self.ends = new_list(most_running)  # and running jobs by true end,
        self.expected_ends = new_list(most_running)  # and by expected end.
        self.news = np.zeros((0, 2), np.int64)  # Rows of kind and job. It has none unless Python listens.
        self.keys = np.zeros(0)  # By job, if Python gives a backfill order: the highest is tried first.
        self.lost_runs = np.zeros((3 * most_running, 3), np.int64)  # Rows of job, start and place.


@inlined
def planned_seconds(s: BatchState, job: int) -> int:
    # A job that asks for no time still needs its cores for an instant.
    return max(s.jobs[job]["estimate"], 1)
