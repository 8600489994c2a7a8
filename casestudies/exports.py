"""Besides its finished jobs, an export has those still running or pending, and a period. See docs/logs.md."""

import json

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from casestudies.jobs.schema import SCHEMA, WHOLE_KINDS, Kind, columns_of
from casestudies.jobs.table import Integers, checked_jobs, labels, whole_numbers
from casestudies.metadata import Metadata, as_job_table

STILL_RUNNING = "still_running"  # The column that marks them, in a table that has both.
_LEAST_SHARE = 0.02  # Of the whole span. A shorter stretch at either end is not worth cutting off.
_BY_CHANCE = 1e-3
_FEWEST_JOBS = 100


def keep_running(jobs: pd.DataFrame, running: pd.DataFrame, key: str = "running") -> None:
    """Keep them with the table, as text: pandas copies `attrs` deeply at every step. The `key` may be "pending"."""
    Metadata(jobs).forget(key)
    if len(running):
        names = [name for name in running if name in SCHEMA]
        columns = {name: json.loads(running[name].to_json(orient="values")) for name in names}
        setattr(Metadata(jobs), key, json.dumps({"beside": [len(jobs)], "spans": _spans(jobs), "columns": columns}))


def still_running(jobs: pd.DataFrame) -> pd.DataFrame | None:
    """The jobs that were running when the table was exported, up to then. A part of the table has none.

    If the whole table has been moved in time, they move with it.
    """
    return _kept(jobs, Metadata(jobs).running)


def still_pending(jobs: pd.DataFrame) -> pd.DataFrame | None:
    """As `still_running`, those that were eligible and waiting. Their `wait` is that so far, and their runtime 0."""
    return _kept(jobs, Metadata(jobs).pending)


def _kept(jobs: pd.DataFrame, text: str | None) -> pd.DataFrame | None:
    if not text or (stored := json.loads(text))["beside"][0] != len(jobs):
        return None
    types = {Kind.LABEL: "str"} | dict.fromkeys(WHOLE_KINDS, "Int64")
    running = pd.DataFrame(
        {name: pd.Series(values, dtype=types.get(SCHEMA[name].kind)) for name, values in stored["columns"].items()}
    )
    then, now = stored.get("spans", {}), _spans(jobs)
    moves = {end - was for name in then.keys() & now.keys() for was, end in zip(then[name], now[name], strict=True)}
    if len(moves) == 1:
        running[running.columns.intersection(columns_of(Kind.MOMENT))] += moves.pop()
    return checked_jobs(running)


def with_running(jobs: pd.DataFrame) -> pd.DataFrame:
    """The table, and after it the jobs that were still running, if there were any."""
    if (running := still_running(jobs)) is None:
        return jobs
    parts = [pd.DataFrame(jobs, copy=False).assign(**{STILL_RUNNING: False})]
    parts.append(pd.DataFrame(running)[[name for name in running if name in jobs or SCHEMA[name].is_resource]])
    texts = [name for name in jobs if name in SCHEMA and SCHEMA[name].kind is Kind.LABEL]
    joined = {name: union_categoricals([labels(part, name) for part in parts]) for name in texts}
    both = pd.concat([parts[0], parts[1].assign(**{STILL_RUNNING: True})], ignore_index=True).assign(**joined)
    both.attrs = jobs.attrs.copy()
    Metadata(both).forget("running")
    return as_job_table(both)


def without_running(both: pd.DataFrame) -> pd.DataFrame:
    """The reverse of `with_running`."""
    if STILL_RUNNING not in both:
        return both
    is_running = both[STILL_RUNNING].to_numpy(bool)
    jobs = both[~is_running].drop(columns=STILL_RUNNING).reset_index(drop=True)
    keep_running(jobs, both[is_running])
    return jobs


def with_running_to_their_ends(jobs: pd.DataFrame) -> pd.DataFrame:
    """For a replay. Each runs for the median time of the finished jobs that ran longer, or else to its limit."""
    if STILL_RUNNING not in (both := with_running(jobs)):
        return both
    is_running, runtime = both[STILL_RUNNING].to_numpy(), whole_numbers(both, "runtime").copy()
    so_far, finished = runtime[is_running], np.sort(runtime[~is_running])
    limit = whole_numbers(both, "requested_time", missing=0)[is_running]
    first_longer = np.searchsorted(finished, so_far, "right")
    typical = np.where(first_longer < len(finished), finished[(first_longer + len(finished) - 1) // 2], limit)
    runtime[is_running] = np.maximum(so_far, np.where(limit > 0, np.minimum(typical, limit), typical))
    return both.assign(runtime=runtime, end=both.start + runtime)


def settle_period(jobs: pd.DataFrame) -> None:
    """Note the period that a log covers, where that isn't simply from its first submission to its last end."""
    if jobs.empty or "end" not in jobs or jobs.end.hasnans or Metadata(jobs).has("requests"):
        return
    running = still_running(jobs)
    parts = [jobs] if running is None else [jobs, running]
    submit, end = (np.concatenate([whole_numbers(part, name) for part in parts]) for name in ("submit", "end"))
    first, last, first_end = int(submit.min()), int(end.max()), int(jobs.end.min())
    least_seconds = _LEAST_SHARE * (last - first)
    begins = first_end if first_end - first > least_seconds and _lacks_early_jobs(submit, end, first_end) else first
    has_tail = running is None and last - submit.max() > least_seconds
    closes = int(submit.max()) if has_tail and _was_cut_by_submission(submit[submit >= begins], last) else last
    if begins < closes and ((begins, closes) != (first, last) or running is not None):
        Metadata(jobs).covered = [begins, closes]


def within_covered(jobs: pd.DataFrame, first: int, last: int) -> tuple[int, int]:
    """The part of a span that the table's log covers."""
    begins, closes = Metadata(jobs).covered or (first, last)
    return (max(first, begins), min(last, closes)) if max(first, begins) < min(last, closes) else (first, last)


def _lacks_early_jobs(submit: Integers, end: Integers, first_end: int) -> bool:
    """An export holds the jobs that ended in its period, so of the time before it only the longest are left."""
    stays, is_early = np.sort(end - submit), submit < first_end
    survived = first_end - submit[is_early]
    log_chance = np.log(1 - np.searchsorted(stays, survived) / (len(stays) + 1e-9)).sum()
    is_unlike_the_rest = (~is_early).sum() >= 10 and survived.max() > 3 * (end - submit)[~is_early].max()
    return bool(log_chance < np.log(_BY_CHANCE) or is_unlike_the_rest)


def _was_cut_by_submission(submit: Integers, last_end: int) -> bool:
    """Then its last jobs run on a machine that only looks as if it were emptying."""
    return len(submit) >= _FEWEST_JOBS and last_end - submit.max() > np.diff(np.sort(submit)).max() > 0


def _spans(jobs: pd.DataFrame) -> dict[str, list[int]]:
    known = {name: jobs[name].dropna() for name in ("submit", "start") if name in jobs}
    return {name: [int(times.min()), int(times.max())] for name, times in known.items() if len(times)}
