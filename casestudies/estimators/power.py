"""How long nodes stood idle, and so could have been off."""

import numpy as np
import pandas as pd

from casestudies.jobs.table import whole_numbers


def idle_spells(placements: pd.DataFrame, first: int, last: int) -> pd.DataFrame:
    """Each `node`'s idle spells from `first` to `last`, with their `seconds`, and the `job_id` that ended each, if any.

    `placements` are those of `Simulation.placements`, whose column `node` has every node as a category.
    """
    every = pd.Categorical(placements.node.cat.categories, placements.node.cat.categories)
    runs = pd.DataFrame({name: whole_numbers(placements, name).clip(first, last) for name in ("start", "end")})
    closing = pd.DataFrame({"node": every, "start": last, "end": last})
    runs = pd.concat([runs.assign(node=placements.node.array, job_id=placements.job_id.array), closing])
    runs = runs.sort_values(["node", "start"], kind="stable", ignore_index=True)
    busy_until = runs.groupby("node").end.cummax().groupby(runs.node).shift(fill_value=first)
    runs["seconds"] = np.maximum(runs.start - busy_until, 0)
    return runs.loc[runs.seconds > 0, ["node", "seconds", "job_id"]]
