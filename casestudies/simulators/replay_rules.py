"""What every simulator of batch jobs does with a table before and after a run. See docs/simulator.md."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from tqdm import tqdm

from casestudies.base.notes import passing_bar
from casestudies.jobs.schema import LINK_COLUMNS, OUTCOME_COLUMNS, SCHEMA, Kind
from casestudies.jobs.table import Integers, checked_jobs, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.compiling import NONE

_PLACE_COLUMNS = [name for name in OUTCOME_COLUMNS if SCHEMA[name].kind not in (Kind.MOMENT, Kind.DURATION)]


def jobs_to_replay(jobs: pd.DataFrame) -> pd.DataFrame:
    """A checked table of the simulator's own, without the places where the jobs ran before."""
    jobs = checked_jobs(jobs)
    Metadata(jobs).forget("running")
    for name in _PLACE_COLUMNS:
        if name in jobs:
            del jobs[name]
    return jobs


def accounts_of(jobs: pd.DataFrame) -> pd.Series:
    """Without the column `account`, `group` serves."""
    return jobs["account" if "account" in jobs else "group"]


def owner_rows(names: pd.Series) -> tuple[Integers, pd.Index]:
    """A number for each job's owner, and the known owners' names. A job of unknown owner has one of its own."""
    codes, known = pd.factorize(names)
    return np.where(codes < 0, len(known) + np.cumsum(codes < 0) - 1, codes), pd.Index(known).astype("str")


def distinct_rows(count: int, traits: Iterable[np.ndarray]) -> tuple[Integers, Integers]:
    """Number the different combinations of traits, in order of appearance: each job's, and the first job of each."""
    traits = list(traits)
    # An array's tasks are alike and adjacent, so only the first of each run need be looked up.
    opens_run = np.arange(count) == 0
    for values in traits:
        opens_run[1:] |= values[1:] != values[:-1]
    firsts = np.flatnonzero(opens_run)
    numbers = np.zeros(len(firsts), np.int64)
    for values in traits:
        codes, known = pd.factorize(values[firsts])
        numbers = pd.factorize(numbers * len(known) + codes)[0]
    is_new = np.diff(np.maximum.accumulate(numbers), prepend=NONE) > 0
    return numbers[opens_run.cumsum() - 1], firsts[is_new]


def eligible_times(jobs: pd.DataFrame) -> Integers:
    """The second before which each job can't start."""
    return np.maximum(whole_numbers(jobs, "submit"), whole_numbers(jobs, "eligible", missing=0))


def has_links(jobs: pd.DataFrame) -> bool:
    """Whether some job names another that it waits for."""
    return any(jobs[name].notna().any() for name in LINK_COLUMNS if name in jobs)


def requests(jobs: pd.DataFrame) -> tuple[Integers, Integers]:
    """What each job asked for, or NONE, and the request that the scheduler sees: never less than the runtime."""
    asked = whole_numbers(jobs, "requested_time", missing=NONE)
    return asked, np.maximum(asked, whole_numbers(jobs, "runtime"))


def count_requests(asked: Integers, request: Integers) -> dict[str, int]:
    return {"missing": int((asked == NONE).sum()), "outrun": int(((asked != NONE) & (asked < request)).sum())}


def request_notes(counts: Mapping[str, int], job_count: int) -> list[str]:
    if counts["missing"] and counts["missing"] == job_count:
        return ["The log has no requested times, so it was replayed with perfect estimates."]
    reasons = {"outrun": "that outran theirs", "missing": "with none"}
    if parts := [f"{counts[key]:,} jobs {why}" for key, why in reasons.items() if counts[key]]:
        return [f"The runtime stands in as the request of {' and '.join(parts)}."]
    return []


def progress_bar(job_count: int, is_shown: bool) -> tqdm:
    return tqdm(total=job_count, unit="job", unit_scale=True, disable=not is_shown, **passing_bar())
