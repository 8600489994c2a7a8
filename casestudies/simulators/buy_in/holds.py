"""Jobs that may not join the queue when they are submitted: those not yet eligible, and those that wait for others.

An array may also wait for its user's previous one. A link from every task to every other would take the square of their
number, so whole arrays are counted down instead.
"""

import numpy as np
import pandas as pd

from casestudies.errors import InputError
from casestudies.jobs.table import Integers, flags, labels, whole_numbers
from casestudies.simulators.buy_in.state import ARRAY, HOLD, DispatchState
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


def pipeline_arrays(jobs: pd.DataFrame, rows: Integers) -> dict[str, np.ndarray]:
    """The state's arrays for these rows of the table, in this order. They are empty if no array follows another."""
    follows = flags(jobs, "follows_previous", False)
    if not (follows.any() and len(rows)):
        return {"arrays": np.zeros(0, ARRAY), "array_of": np.zeros(0, np.int32)}
    if has_links(jobs):
        raise InputError(
            "follows_previous can't be combined with dependency or preceding_job, which could close a loop"
        )
    # Only the first of each run of tasks need be looked up. A job outside any array is an array of its own.
    ids = whole_numbers(jobs, "array_id", missing=NONE)[rows]
    firsts = np.flatnonzero(np.r_[True, (ids[1:] != ids[:-1]) | (ids[1:] == NONE)])
    runs = pd.DataFrame({"first": firsts, "stop": np.r_[firsts[1:], len(rows)], "row": rows[firsts]})
    runs["array"] = pd.factorize(np.where(ids[firsts] == NONE, -1 - firsts, ids[firsts]))[0]
    runs["tasks"], runs["submit"] = runs.stop - runs["first"], whole_numbers(jobs, "submit")[runs.row]
    ends = {"first": "min", "stop": "max", "tasks": "sum", "submit": "min", "row": "min"}
    table = runs.groupby("array").agg(ends).sort_values(["submit", "row"])
    previous = table.index.to_series().groupby(labels(jobs, "user").codes[table.row]).shift()
    previous = previous[follows[table.row]].dropna().astype(np.int64)

    arrays = np.zeros(len(table), ARRAY)
    for name in ("first", "stop", "tasks"):
        arrays[name][table.index] = table[name]
    arrays["follower"] = NONE
    arrays["follower"][previous], arrays["is_held"][previous.index] = previous.index, True
    return {"arrays": arrays, "array_of": np.repeat(runs["array"].to_numpy(np.int32), runs.tasks)}
