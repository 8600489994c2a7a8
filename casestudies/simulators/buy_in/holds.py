"""Jobs that may not join the queue when they are submitted: those not yet eligible, and those that wait for others."""

import numpy as np
import pandas as pd

from casestudies.jobs.table import Integers, whole_numbers
from casestudies.simulators.buy_in.state import HOLD, DispatchState
from casestudies.simulators.compiling import NONE, inlined, kernel
from casestudies.simulators.replay_rules import Links, eligible_times, has_links
from casestudies.simulators.sorted_list import insert, new_list


def hold_arrays(jobs: pd.DataFrame, rows: Integers) -> dict[str, np.ndarray]:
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


@kernel
def meet_condition(s: DispatchState, job: int) -> None:
    """Its submit time has come, or a job that it waits for has ended."""
    hold = s.holds[job]
    hold["unmet"] -= 1
    if hold["unmet"] == 0:
        insert(s.released, max(hold["submit"], hold["eligible"], s.variables["now"]), job)


@inlined
def release_followers(s: DispatchState, job: int) -> None:
    for position in range(s.first_follower[job], s.first_follower[job + 1]):
        hold = s.holds[s.followers[position]]
        if hold["think_time"] != NONE:
            hold["submit"] = max(hold["submit"], s.variables["now"] + hold["think_time"])
        meet_condition(s, s.followers[position])
