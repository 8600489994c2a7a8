"""What-if workloads made from a log's own jobs."""

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY, WEEK
from casestudies.base.notes import Note
from casestudies.errors import InputError, require_positive, require_whole
from casestudies.jobs.links import link_column, linked_ids
from casestudies.jobs.schema import LINK_COLUMNS, OUTCOME_COLUMNS, SCHEMA, Kind, columns_of
from casestudies.jobs.table import Integers, checked_jobs, checked_rows, machine_cores, whole_numbers
from casestudies.metadata import Metadata

_SHORTEST_LOG_SECONDS = 2 * DAY
_LOAD_TOLERANCE = 0.005
_MOST_JOBS = 20_000_000


def limit_width(jobs: pd.DataFrame, max_job_cores: int) -> pd.DataFrame:
    """Narrow wider jobs to `max_job_cores` and lengthen them in proportion, so that their work is kept.

    Their nodes, GPUs and memory shrink with their cores.
    """
    jobs = checked_rows(jobs)
    count = int((jobs.cores > require_whole("max_job_cores", max_job_cores)).sum())
    jobs = narrow(jobs, max_job_cores)
    if count:
        text = "{count:,} jobs were narrowed to {cores} cores and lengthened to keep their work."
        Metadata(jobs).add_notes(Note("narrowed", text, count=count, cores=max_job_cores))
    return jobs


def narrow(jobs: pd.DataFrame, most_cores: Integers | int) -> pd.DataFrame:
    """As `limit_width`, for a checked table, and with a limit for each job."""
    jobs = jobs.drop(columns=OUTCOME_COLUMNS, errors="ignore")
    cores = whole_numbers(jobs, "cores")
    narrowed = np.minimum(cores, most_cores)
    for name in ("runtime", "requested_time"):
        jobs[name] = (jobs[name] * cores + narrowed - 1) // narrowed
    for name in jobs.columns.intersection([name for name, column in SCHEMA.items() if column.is_resource]):
        if pd.api.types.is_numeric_dtype(jobs[name]):
            jobs[name] = ((jobs[name] * narrowed + cores - 1) // cores).where(cores > narrowed, jobs[name])
    return jobs


def resample_users(jobs: pd.DataFrame, load: float, weeks: int, rng: np.random.Generator) -> pd.DataFrame:
    """A random stretch of the log, with users added or removed until it offers `load` times the machine's capacity.

    An added user is a copy of a real one, moved round the stretch by whole weeks (days, in a log under two weeks).
    Unlike squeezing the arrivals, this keeps each user's own pace and the daily and weekly rhythm. Users come whole, so
    the load can fall short: `attrs` has the `load` reached, and the `period`. A link between two jobs stays if both
    moved together.
    """
    require_positive("load", load)
    jobs = checked_jobs(jobs)
    cores, source = machine_cores(jobs), Metadata(jobs).source
    stretch, begin, unit, units = _random_stretch(jobs, require_whole("weeks", weeks, minimum=2), cores, rng)
    submit, seconds = whole_numbers(stretch, "submit"), units * unit

    # A job of unknown owner stands for a user of its own.
    user = pd.factorize(stretch.user)[0]
    user = pd.factorize(np.where(user < 0, -1 - np.arange(len(user)), user))[0]
    user_load = np.bincount(user, stretch.runtime.astype(float) * stretch.cores) / (cores * seconds)
    if len(stretch) * load / user_load.sum() > _MOST_JOBS:
        raise InputError(f"bringing {source} to a load of {load:g} on {cores} cores takes over {_MOST_JOBS:,} jobs")
    copies, reached = _choose_copies(user_load, load, rng)

    shifts = rng.integers(1, units, copies.shape) * unit
    shifts[0] = 0
    copy, row = np.nonzero(copies[:, user])
    moved = (submit[row] - begin + shifts[copy, user[row]]) % seconds + begin
    order = np.argsort(moved, kind="stable")
    copy, row, moved = copy[order], row[order], moved[order]
    table = _moved_copies(stretch, copy, row, moved - submit[row]).assign(user=copy * len(user_load) + user[row] + 1)
    result = checked_jobs(table)
    result.attrs = Metadata(jobs).of_machine()
    metadata = Metadata(result)
    metadata.source, metadata.skipped, metadata.notes = f"{source}, resampled", {}, []
    metadata.period, metadata.load = [begin, begin + seconds], reached
    return result


def _moved_copies(jobs: pd.DataFrame, copy: Integers, row: Integers, shift: Integers) -> pd.DataFrame:
    """Copy number `copy` of each `row`, with all its moments later by `shift`, and ids from 1."""
    table = jobs.take(row).reset_index(drop=True).assign(job_id=np.arange(1, len(row) + 1))
    for name in table.columns.intersection(columns_of(Kind.MOMENT)):
        table[name] += shift
    if "eligible" in table:  # One from before its submission could have moved to before 1970.
        table["eligible"] = table.eligible.clip(lower=table.submit)
    if "array_id" in table:
        table["array_id"] = (table.groupby([copy, table.array_id]).ngroup() + 1).astype("Int64")
    for name in table.columns.intersection(LINK_COLUMNS):
        places = pd.DataFrame({"id": jobs.job_id.array.take(row), "copy": copy, "shift": shift, "new": table.job_id})
        named = linked_ids(table, name)
        wanted = pd.DataFrame({"id": named, "copy": copy[named.index], "shift": shift[named.index]})
        # Of several runs with one id, the last is the one whose end counts.
        found = wanted.reset_index().merge(places.drop_duplicates(list(wanted), keep="last"), on=list(wanted))
        table[name] = link_column(found.set_index("index").new, len(table))
    return table


def _random_stretch(
    jobs: pd.DataFrame, weeks: int, cores: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, int, int, int]:
    """Its jobs that fit the machine, its first second, and its length as a unit in seconds and a count of those."""
    submit, source = whole_numbers(jobs, "submit"), Metadata(jobs).source
    span = int(np.ptp(submit)) if len(jobs) else 0
    if span < _SHORTEST_LOG_SECONDS:
        raise InputError(f"{source} covers under two days, too little to resample")
    unit = WEEK if span >= 2 * WEEK else DAY
    log_units = span // unit
    units = min(weeks * WEEK // unit, log_units)
    unit_of, fits = (submit - submit.min()) // unit, whole_numbers(jobs, "cores") <= cores
    # A stretch that holds a week with work can't be empty.
    with_work = unit_of[fits & (whole_numbers(jobs, "runtime") > 0) & (unit_of < log_units)]
    if not len(with_work):
        raise InputError(f"{source} has no work that fits on {cores} cores")
    first = rng.choice(np.unique(np.minimum(with_work, log_units - units)))
    inside = fits & (unit_of >= first) & (unit_of < first + units)
    return jobs[inside].reset_index(drop=True), int(submit.min() + first * unit), unit, units


def _choose_copies(user_load: np.ndarray, load: float, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """Which users are in each round of copies: all of them in whole rounds, then a random part."""
    whole_rounds = int(load / user_load.sum())
    reached = whole_rounds * user_load.sum()
    last_round = np.zeros(len(user_load), bool)
    for user in rng.permutation(len(user_load)):
        if reached + user_load[user] <= load + _LOAD_TOLERANCE:
            last_round[user] = True
            reached += user_load[user]
    if reached == 0:  # Each user alone offers more than was asked for.
        lightest = np.argmin(np.where(user_load > 0, user_load, np.inf))
        last_round[lightest], reached = True, user_load[lightest]
    return np.vstack([np.ones((whole_rounds, len(user_load)), bool), last_round]), float(reached)


def wait_for_results(jobs: pd.DataFrame, one_at_a_time: bool = False) -> pd.DataFrame:
    """Make each job wait for the last result that its user had seen, in the record, when submitting it.

    The recorded pause becomes `think_time`, so in a replay that is slower than the record, users fall behind instead of
    piling up jobs. With `one_at_a_time`, a job waits for its user's previous job even where the real user didn't.
    A job with a `dependency` keeps that instead.
    """
    if "end" not in jobs:
        raise InputError("wait_for_results needs a log with recorded start times")
    jobs = checked_jobs(jobs)
    if jobs.job_id.hasnans or not jobs.job_id.is_unique:  # Pre-empted runs share an id; a link must name one row.
        ids = jobs.job_id.fillna("")
        repeat = ids.groupby(ids).cumcount()
        jobs["job_id"] = ids.where(repeat == 0, ids + "#" + repeat.astype(str))
    submit, end = whole_numbers(jobs, "submit"), whole_numbers(jobs, "end", missing=-1)
    rows = pd.DataFrame({"user": pd.factorize(jobs.user)[0], "row": np.arange(len(jobs)), "time": 2 * submit})
    rows = rows[rows.user >= 0].sort_values("time", kind="stable")
    if one_at_a_time:
        links = rows.assign(earlier=rows.groupby("user").row.shift())
    else:
        # Doubled times put a job that ends in the second of its own submission after it, so none waits for itself.
        results = rows.assign(time=(2 * end + (end <= submit))[rows.row]).rename(columns={"row": "earlier"})
        links = pd.merge_asof(rows, results[results.time > 0].sort_values("time", kind="stable"), on="time", by="user")
    if "dependency" in jobs:
        links = links[~links.row.isin(linked_ids(jobs, "dependency").index)]
    row, earlier = links.dropna()[["row", "earlier"]].to_numpy(np.int64).T
    pause = np.where(end[earlier] < 0, 0, np.maximum(submit[row] - end[earlier], 0))
    return jobs.assign(
        preceding_job=jobs.job_id.take(earlier).set_axis(row), think_time=pd.Series(pause, row, dtype="Int64")
    )
