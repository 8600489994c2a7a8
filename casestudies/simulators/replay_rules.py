"""What every simulator of batch jobs does with a table before and after a run. See docs/simulator.md."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from casestudies.base.notes import Note, passing_bar
from casestudies.errors import InputError
from casestudies.jobs.links import linked_ids
from casestudies.jobs.schema import LINK_COLUMNS, OUTCOME_COLUMNS, SCHEMA, Kind
from casestudies.jobs.table import Integers, as_text, checked_jobs, whole_numbers
from casestudies.metadata import Metadata
from casestudies.simulators.compiling import NONE

_PLACE_COLUMNS = [name for name in OUTCOME_COLUMNS if SCHEMA[name].kind not in (Kind.MOMENT, Kind.DURATION)]


def jobs_to_replay(jobs: pd.DataFrame) -> pd.DataFrame:
    """A checked table of the simulator's own, without the places where the jobs ran before."""
    jobs = checked_jobs(jobs)
    Metadata(jobs).forget("running")
    Metadata(jobs).forget("pending")
    for name in set(jobs).intersection(_PLACE_COLUMNS):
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


def request_notes(counts: Mapping[str, int], job_count: int) -> list[Note]:
    if counts["missing"] and counts["missing"] == job_count:
        return [Note("perfect_estimates", "The log has no requested times, so it was replayed with perfect estimates.")]
    reasons = {"outrun": "{outrun:,} jobs that outran theirs", "missing": "{missing:,} jobs with none"}
    if whose := " and ".join(why for key, why in reasons.items() if counts[key]):
        return [Note("runtime_as_request", f"The runtime stands in as the request of {whose}.", **counts)]
    return []


def progress_bar(job_count: int, is_shown: bool) -> tqdm:
    return tqdm(total=job_count, unit="job", unit_scale=True, disable=not is_shown, **passing_bar())


class Links(NamedTuple):
    """Which jobs wait for which, by row."""

    preceding: Integers  # By job, or NONE.
    think_time: Integers  # By job. NONE unless it has a preceding one.
    dependencies: Integers  # Pairs of a job and one that it depends on.

    @classmethod
    def of(cls, jobs: pd.DataFrame) -> "Links":
        preceding = _preceding_rows(jobs)
        think_time = np.where(preceding == NONE, NONE, whole_numbers(jobs, "think_time", missing=0))
        return cls(preceding, think_time, _dependency_links(jobs, preceding))

    def among(self, keep: np.ndarray) -> "Links":
        """For the kept rows, renumbered."""
        preceding = _preceding_without(self.preceding, keep)
        think_time = np.where(preceding == NONE, NONE, self.think_time[keep])
        return Links(preceding, think_time, _without_left_out(self.dependencies, keep))

    def followers(self, position: Integers | None = None) -> tuple[Integers, Integers]:
        """The jobs that wait for job j are `followers[first[j]:first[j + 1]]`. `position` renumbers the rows."""
        chained = np.flatnonzero(self.preceding != NONE)
        pairs = np.concatenate([np.column_stack([chained, self.preceding[chained]]), self.dependencies])
        followers, awaited = (pairs if position is None else position[pairs]).T
        first = np.bincount(awaited + 1, minlength=len(self.preceding) + 1).cumsum()
        return followers[np.argsort(awaited, kind="stable")], first


def _rows_named(ids: pd.Series, wanted: pd.Series, column: str) -> Integers:
    """The row of each wanted id, or NONE where it is missing."""
    # Codes are given in order of first appearance, so unique ids get their row numbers.
    codes = pd.factorize(pd.concat([ids, wanted]))[0]
    own, rows = codes[: len(ids)], codes[len(ids) :].astype(np.int64)
    if (repeats := np.flatnonzero(own != np.arange(len(ids)))).size:
        raise InputError(f"{column} needs unique job ids, but {ids.iloc[repeats[0]]!r} is missing or repeats")
    if (absent := np.flatnonzero(rows >= len(ids))).size:
        raise InputError(f"{column} names {wanted.iloc[absent[0]]!r}, which is not in the table")
    return rows


def _refuse_circles(ids: pd.Series, followers: Integers, awaited: Integers, column: str) -> None:
    if (awaited < followers).all():  # Links that all point up the table can't form a circle.
        return
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(followers)), (followers, awaited)), shape=(len(ids), len(ids)))
    _, component = connected_components(graph, connection="strong")
    if (circular := followers[component[followers] == component[awaited]]).size:
        raise InputError(f"job {ids.iloc[circular[0]]!r} waits for itself through {column}")


def _preceding_rows(jobs: pd.DataFrame) -> Integers:
    if "preceding_job" not in jobs:
        return np.full(len(jobs), NONE)
    ids, wanted = as_text(jobs.job_id), as_text(jobs.preceding_job)
    has_link = wanted.notna().to_numpy()
    if np.array_equal((wanted == ids.shift()).to_numpy(), has_link):  # Plain chains need no look-up, which is slow.
        return np.where(has_link, np.arange(len(ids)) - 1, NONE)
    rows = _rows_named(ids, wanted, "preceding_job")
    followers = np.flatnonzero(rows != NONE)
    _refuse_circles(ids, followers, rows[followers], "preceding_job")
    return rows


def _preceding_without(preceding: Integers, keep: np.ndarray) -> Integers:
    """For the kept rows, renumbered. A job waits for what its left-out predecessor waited for, so a chain stays one."""
    preceding = preceding.copy()
    while (orphans := (preceding != NONE) & ~keep[preceding]).any():
        preceding[orphans] = preceding[preceding[orphans]]
    return np.where(preceding != NONE, np.cumsum(keep)[preceding] - 1, NONE)[keep]


def _dependency_links(jobs: pd.DataFrame, preceding: Integers) -> Integers:
    """(row, row that it waits for) for each id in the column `dependency`."""
    if "dependency" not in jobs or (named := linked_ids(jobs, "dependency")).empty:
        return np.zeros((0, 2), np.int64)
    ids = as_text(jobs.job_id)
    links = np.unique(np.column_stack([named.index, _rows_named(ids, named, "dependency")]), axis=0)
    if (both := links[preceding[links[:, 0]] != NONE, 0]).size:
        raise InputError(f"job {ids.iloc[both[0]]!r} has both a dependency and a preceding_job; give it one")
    chained = np.flatnonzero(preceding != NONE)
    _refuse_circles(ids, np.r_[links[:, 0], chained], np.r_[links[:, 1], preceding[chained]], "dependency")
    return links


def _without_left_out(links: Integers, keep: np.ndarray) -> Integers:
    """The links among the kept rows, renumbered. A job inherits the dependencies of one that is left out."""
    awaited = defaultdict(set)
    for row, other in links.tolist():
        awaited[row].add(other)
    for row in list(TopologicalSorter(awaited).static_order()):
        awaited[row] = {kept for other in awaited[row] for kept in ([other] if keep[other] else awaited[other])}
    pairs = sorted((row, other) for row, others in awaited.items() if keep[row] for other in others)
    return (np.cumsum(keep) - 1)[np.array(pairs, np.int64).reshape(-1, 2)] if pairs else links[:0]
