"""Arrays that join the queue only when their user's previous array has ended.

A link from every task to every other would take the square of their number, so whole arrays are counted down instead.
"""

import numpy as np
import pandas as pd

from casestudies.errors import InputError
from casestudies.jobs.table import Integers, flags, labels, whole_numbers
from casestudies.simulators.buy_in.state import ARRAY
from casestudies.simulators.compiling import NONE
from casestudies.simulators.replay_rules import has_links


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
