"""From the files that were read to one job table, with each run once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from casestudies.base.clock import DAY
from casestudies.base.notes import words
from casestudies.errors import InputError, unknown
from casestudies.exports import keep_running, with_running
from casestudies.jobs.schema import SCHEMA
from casestudies.jobs.table import Integers
from casestudies.logs.formats import slurm
from casestudies.logs.notes import log_note
from casestudies.logs.outliers import check_outliers
from casestudies.logs.runs import Reading, readings_of
from casestudies.logs.store import Store
from casestudies.logs.text import listed, quoted
from casestudies.metadata import Metadata

_MOST_PENDING = 200_000  # Tasks of arrays.


def merge(store: Store, readings: Sequence[Reading], stated: Mapping[str, Any], source: str) -> pd.DataFrame:
    """`stated` has what the user says of `cores`, `timezone` and `cluster`."""
    last = readings[-1]  # It takes the counts and notes that concern all files.
    if len(store) == 0:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in _skipped(readings).items())
        raise InputError(f"{source} has no job that ran ({reasons or 'it has no records'}). {last.advice}".strip())
    cores, timezone = (stated.get(key) or _agreed(readings, key) for key in ("cores", "timezone"))
    slurm.date_resized_runs(store, last)
    keep = np.ones(len(store), bool)
    if len(readings) > 1 or last.ids_are_unique:
        _drop_repeats(store, readings, keep)
    _choose_cluster(store, last, stated.get("cluster"), keep)
    check_outliers(store, readings, keep, cores)
    if "early_by" in store:
        last.count("early_start", keep & (store.numbers("early_by") > 0))
    rows = None if len(readings) == 1 and last.is_in_replay_order else _replay_order(store)
    if not keep.all():
        rows = np.flatnonzero(keep) if rows is None else rows[keep[rows]]
    latest = readings[readings_of(store.numbers("submit").argmax(axis=0, keepdims=True), readings)[0]]
    jobs = store.table(rows)
    if last.format != "swf":
        _check_letter_case(jobs, last)
    if len(last.running):
        keep_running(jobs, _running_at_export(last.running.table(None), jobs, stated.get("cluster")))
    if len(latest.pending):  # Those of an earlier export may since have been cancelled.
        keep_running(jobs, _pending_at_export(latest.pending.table(None), jobs, stated.get("cluster")), "pending")
    metadata = Metadata(jobs)
    metadata.cores, metadata.timezone, metadata.source = cores, timezone, source
    metadata.skipped = dict(_skipped(readings))
    metadata.notes = list(dict.fromkeys(note for reading in readings for note in reading.notes))
    metadata.add_notes(*(log_note(kind, **fields) for kind, fields in last.counts.items()))
    metadata.format = "+".join(dict.fromkeys(reading.format for reading in readings))
    columns = [column for reading in readings for column in reading.columns.items()]
    metadata.columns_used = list(used := dict.fromkeys(name for name, is_used in columns if is_used))
    metadata.columns_ignored = [name for name in dict(columns) if name not in used]
    return jobs


def _running_at_export(running: pd.DataFrame, jobs: pd.DataFrame, cluster: str | None) -> pd.DataFrame:
    """Each once, with its time so far. None outlasts its limit: a scheduler can lose the record of a job's end."""
    if cluster is not None and "cluster" in running:
        running = running[running.cluster == cluster]
    last = int(jobs.end.max())
    latest = last + max(last - int(jobs.submit.min()), 30 * DAY)  # Any later time is a fault.
    running = running[running.start <= latest].sort_values("runtime").drop_duplicates(["job_id", "start"], keep="last")
    ended = jobs.loc[jobs.start.isin(running.start), ["job_id", "start"]]
    running = running[~pd.MultiIndex.from_frame(running[["job_id", "start"]]).isin(pd.MultiIndex.from_frame(ended))]
    elapsed = running.runtime.astype("Int64").where(running.runtime >= 0)
    elapsed = elapsed.fillna(running.start.to_numpy(np.int64).max(initial=last) - running.start)
    end = (running.start + elapsed.clip(upper=running.requested_time.fillna(elapsed))).clip(upper=latest)
    return running.assign(runtime=end - running.start, end=end).sort_index()


def _pending_at_export(pending: pd.DataFrame, jobs: pd.DataFrame, cluster: str | None) -> pd.DataFrame:
    """Each with its wait from when it was eligible, and a row for each task."""
    if cluster is not None and "cluster" in pending:
        pending = pending[pending.cluster == cluster]
    last = with_running(jobs).end.max()
    pending = pending[pending.start < last].drop_duplicates("job_id").drop(columns="cluster", errors="ignore")
    counts = pending.job_id.map(slurm.task_count).to_numpy(np.int64)
    pending = pending.loc[pending.index.repeat(counts.clip(max=_MOST_PENDING // max((counts > 1).sum(), 1) + 1))]
    return pending.assign(eligible=pending.start, wait=last - pending.start, start=last, end=last)


def _skipped(readings: Sequence[Reading]) -> Counter[str]:
    return sum((reading.skipped for reading in readings), Counter())


def _agreed(readings: Sequence[Reading], key: str) -> Any:
    values = {reading.machine.get(key) for reading in readings} - {None}
    if len(values) > 1:
        shown = ", ".join(sorted(map(str, values)))
        raise InputError(f"these logs disagree on {key} ({shown}); if they are one machine's, give `{key}`")
    return values.pop() if values else None


def _drop_repeats(store: Store, readings: Sequence[Reading], keep: np.ndarray) -> None:
    """Ids wrap, so a run is known by its times too. Where ids needn't be unique, twins in one file are two runs."""
    rows = store.rows_with_lookalikes()
    if len(rows) == 0:
        return
    runs = pd.DataFrame({"id": store.ids().take(rows).to_pandas().fillna("")})
    for name in ("submit", "wait", "origin", "cluster"):
        if name in store:
            values = store.numbers(name)[rows]
            if name in ("origin", "cluster") and (values < 0).any():
                continue  # Only some of the files have it.
            runs[name] = values.clip(0)
    key = list(runs)
    file, runtime = readings_of(rows, readings), store.numbers("runtime")[rows]
    is_unique = np.array([reading.ids_are_unique for reading in readings])[file]
    is_unique &= ~runs.id.str.endswith("+").to_numpy() & (runs.id != "").to_numpy()  # Cut by a narrow column, or lost.
    is_copy = is_unique & runs.assign(file=file, runtime=runtime).duplicated().to_numpy()
    runs, file = runs[~is_copy], file[~is_copy]
    is_repeat = runs.assign(twin=runs.groupby([*key, file]).cumcount()).duplicated().to_numpy()
    readings[-1].skip("repeated in the same file", is_copy)
    readings[-1].skip("repeated in another file", is_repeat)
    keep[rows[is_copy]] = keep[rows[~is_copy][is_repeat]] = False
    if len(readings) > 1:  # A simulated schedule that was saved beside its log has the same jobs, with other starts.
        runs = runs.assign(file=file, runtime=runtime[~is_copy])[~is_repeat].query("runtime > 0")
        job = [name for name in ("id", "submit", "runtime", "cluster") if name in runs]
        readings[-1].count("in_two_files", runs.drop_duplicates([*job, "file"]).duplicated(job))


def _choose_cluster(store: Store, reading: Reading, chosen: str | None, keep: np.ndarray) -> None:
    names = store.labels("cluster")
    if chosen is not None:
        if chosen not in names:
            raise unknown("cluster", chosen, names) if names else InputError("cluster is set, but the log names none")
        is_chosen = store.has_label("cluster", chosen)
        reading.skip("ran on another cluster", keep & ~is_chosen)
        keep &= is_chosen
    elif len(names) > 1:
        reading.note("several_clusters", count=len(names), names=listed(names))
        return
    store.drop("cluster")


def _replay_order(store: Store) -> Integers:
    """By submit time, then by job number: a log written as jobs end would put the short ones first."""
    if "rank" not in store:
        return np.argsort(store.numbers("submit"), kind="stable")
    order = np.lexsort([store.numbers("rank"), store.numbers("submit")])
    store.drop("rank")
    return order


def _check_letter_case(jobs: pd.DataFrame, reading: Reading) -> None:
    for name in [name for name in jobs if SCHEMA[name].is_private and not SCHEMA[name].is_outcome]:
        labels = jobs[name].array.categories.tolist()
        if len(spellings := {label.lower(): label for label in labels}) < len(labels):
            one = next(label for label in labels if spellings[label.lower()] != label)
            reading.note("letter_case", column=words(name), one=quoted(one), other=quoted(spellings[one.lower()]))
