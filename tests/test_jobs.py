"""The job table: its declared columns and metadata, and what follows them."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from helpers import DAY, HOUR, ROOT, jobs_of, submissions

from casestudies import InputError, estimators, job_table, read_log, simulate
from casestudies.estimators.fits import QUANTITIES, fit_quantity
from casestudies.jobs.schema import SCHEMA, Kind, columns_of
from casestudies.logs import anonymize, write_log
from casestudies.metadata import _FIELDS, Metadata
from casestudies.simulators.batch.policy import NAMED_POLICIES
from casestudies.workloads import limit_width, resample_users, wait_for_results

POLICIES = [*NAMED_POLICIES, "share-tree"]
ON_A_SCHEDULE = [
    *["bounded_slowdown", "class_environments", "class_overview", "class_parameters", "class_usage", "class_waits"],
    *["covered_from", "daily_turnaround", "done_overnight", "expansion_factors", "job_kinds", "outlier_users"],
    *["peak_cores", "running_jobs", "summarize", "turnaround_summary", "user_waits", "utilization", "wait_statistics"],
]


def test_the_docs_describe_every_column_and_key():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "logs.md").read_text(encoding="utf-8")))
    assert {*SCHEMA, *_FIELDS} - named == set()


def test_the_accessor_reads_and_writes_the_released_keys():
    jobs = jobs_of((0, 1, 1), cores=4)
    metadata = Metadata(jobs)
    jobs.attrs["until"], metadata.timezone = 9, "Asia/Tokyo"
    metadata.add_skipped({"a": 1, "b": 0})
    metadata.add_skipped({"a": 2})
    assert (metadata.cores, metadata.until, metadata.outages) == (4, 9, [])
    assert (jobs.attrs["timezone"], jobs.attrs["skipped"]) == ("Asia/Tokyo", {"a": 3})
    with pytest.raises(AttributeError):
        metadata.time_zone = "UTC"


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ({"start": 200, "end": 150}, "`end` is before `start`"),
        ({"start": 50}, "`start` is before `submit`"),
        ({"start": 200, "end": 999}, "`end` is not `start` + `runtime`"),
        ({"start": 200, "wait": 5}, "`wait` is not `start` - `submit`"),
        ({"wait": 5, "end": 999}, "`end` is not `submit` + `wait` + `runtime`"),
        ({"end": 105}, "`end` is before `submit` + `runtime`"),
    ],
)
def test_times_that_contradict_each_other_are_refused(times, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        jobs_of((100, 10, 1), **times)


def test_estimators_refuse_a_job_that_was_edited_to_end_before_it_starts():
    edited = jobs_of((0, 10, 1), cores=1, start=200).assign(end=150)
    for use in (job_table, estimators.utilization, estimators.summarize, estimators.peak_cores):
        with pytest.raises(InputError, match="`end` is before `start`"):
            use(edited)


def test_jobs_that_were_moved_for_a_replay_lose_their_recorded_times_with_a_note():
    log = jobs_of((0, 10, 1), cores=1, start=20)
    moved = job_table(log.assign(submit=log.submit + 100), cores=1)
    assert "start" not in moved
    assert "no longer fit" in moved.attrs["notes"][0]
    assert simulate(moved).start.tolist() == [100]


@pytest.mark.parametrize("policy", POLICIES)
def test_attrs_prove_nothing(policy):
    jobs = jobs_of((0, 10, 1), (0, 10, 1), cores=1)
    assert simulate(jobs[["job_id", "submit", "runtime", "cores"]], policy).start.tolist() == [0, 10]
    with pytest.raises(InputError, match="requested_time"):
        simulate(jobs.assign(requested_time=-1), policy)
    with pytest.raises(InputError, match="no column 'cores'"):
        simulate(jobs.drop(columns="cores"), policy)


@pytest.fixture(scope="module")
def wide_schedule():
    """Every value fits 32 bits, and no product of a runtime and a width does."""
    jobs = submissions(batches=60, queue_class="shared")
    jobs = jobs.assign(cores=jobs.cores * 10**6, submit=jobs.submit // 4 + 1_700_000_000)
    return simulate(jobs, "fcfs", cores=16 * 10**6)


def narrow(jobs, dtype):
    return jobs.astype(dict.fromkeys(jobs.select_dtypes("integer"), dtype))


def assert_same(left, right):
    if isinstance(left, pd.DataFrame | pd.Series):
        left, right = (pd.DataFrame(part).to_csv() for part in (left, right))
    np.testing.assert_equal(left, right)


@pytest.mark.parametrize("name", ON_A_SCHEDULE)
def test_estimators_give_the_same_for_narrow_types_and_fewer_columns(name, wide_schedule):
    estimator = getattr(estimators, name)
    for dtype in ("int32", "UInt32"):
        assert_same(estimator(narrow(wide_schedule, dtype)), estimator(wide_schedule))
    few = wide_schedule[["submit", "runtime", "cores", "start", "end", "wait", "queue_class"]]
    completed = job_table(few)
    completed.attrs = few.attrs
    assert_same(estimator(few), estimator(completed))


def test_fits_replays_and_transforms_give_the_same_for_narrow_types(wide_schedule):
    uses = [
        *(lambda jobs, name=name: fit_quantity(jobs, name, resamples=0).table() for name in QUANTITIES[:3]),
        *(lambda jobs, name=name: simulate(jobs, name) for name in POLICIES),
        lambda jobs: limit_width(jobs, 10**6),
        lambda jobs: resample_users(jobs, 0.5, 2, np.random.default_rng(0)),
        wait_for_results,
    ]
    for use in uses:
        assert_same(use(narrow(wide_schedule, "int32")), use(wide_schedule))
    work = sum(int(job.runtime) * int(job.cores) for job in wide_schedule.itertuples())
    assert estimators.summarize(narrow(wide_schedule, "int32"))["core_seconds"] == work


def tokyo_log(path, submit, timezone="Asia/Tokyo"):
    path.write_text(f"submit,wait,runtime,cores,user\n{submit},0,{DAY},1,{path.stem}\n")
    return read_log(path, cores=2, timezone=timezone)


def test_joined_logs_keep_their_machine(tmp_path):
    logs = [tokyo_log(tmp_path / f"{name}.csv", 1_700_000_000 + n * DAY) for n, name in enumerate("ab")]
    both = pd.concat(pickle.loads(pickle.dumps(logs)))
    queues = pd.DataFrame({"user": ["a", "b"], "team": "x"})
    for table in (both, simulate(both), job_table(both, cores=2), both.merge(queues), anonymize(both)):
        midnights = estimators.utilization(table, "day").start[1:]
        assert set((midnights + 9 * HOUR) % DAY) == {0}
    assert both.attrs["source"] == "a.csv, b.csv"


def test_joined_logs_of_different_zones_say_so(tmp_path):
    logs = [tokyo_log(tmp_path / "a.csv", 1_700_000_000), tokyo_log(tmp_path / "b.csv", 1_700_000_000, "Europe/Paris")]
    totals = estimators.summarize(pd.concat(logs))
    assert totals["timezone"] is None
    assert "The joined tables disagree on timezone, so it is unknown." in totals["notes"]


def with_every_column():
    jobs = simulate(submissions(batches=80), "fcfs", cores=64)
    ids = "zorba" + jobs.job_id
    same_batch = (jobs.submit == jobs.submit.shift()).to_numpy()
    values = {Kind.COUNT: 2, Kind.DURATION: 5, Kind.REAL: -1.0, Kind.FLAG: True, Kind.LABEL: "zorba"}
    others = {
        name: values[column.kind] for name, column in SCHEMA.items() if name not in jobs and column.kind in values
    }
    earlier = ids.shift().where(same_batch)
    links = {"preceding_job": earlier, "dependency": (earlier + ":" + earlier)}
    return jobs.assign(**others).assign(job_id=ids, eligible=jobs.start, array_id=jobs.submit, **links)


def assert_linked_to_the_row_before(jobs):
    linked = jobs.preceding_job.notna()
    assert linked.sum() > 20
    assert (jobs.preceding_job == jobs.job_id.shift())[linked].all()
    assert (jobs.dependency == jobs.preceding_job + ":" + jobs.preceding_job)[linked].all()


def test_anonymize_keeps_every_column_that_can_be_shared_and_no_name(tmp_path):
    jobs = with_every_column()
    assert set(jobs) == set(SCHEMA)
    Metadata(jobs).columns_ignored, Metadata(jobs).period = ["zorba"], [0, 9]
    write_log(anonymize(jobs), tmp_path / "shared.parquet")
    shared = read_log(tmp_path / "shared.parquet")
    assert set(jobs) - set(shared) == {"node_list", "constraints"}
    assert "zorba" not in shared.to_csv() + str(shared.attrs)
    assert shared.attrs["period"] == [0, 9]
    assert_linked_to_the_row_before(shared)


def test_resampling_moves_every_moment_and_every_link():
    jobs = with_every_column()
    Metadata(jobs).node_slots = 4
    more = resample_users(jobs, 0.5, 4, np.random.default_rng(0))
    assert len(more) > 2 * len(jobs)
    assert columns_of(Kind.MOMENT) == ["submit", "start", "end", "eligible"]
    assert (more.eligible == more.start).all()
    assert (more.start - more.submit == more.wait).all()
    assert (more.end - more.start == more.runtime).all()
    assert more.groupby("array_id").user.nunique().max() == 1
    assert more.attrs["node_slots"] == 4
    assert_linked_to_the_row_before(more)


def test_narrowing_shrinks_what_a_job_holds_and_drops_its_outcome():
    jobs = jobs_of((0, 10, 8), (0, 10, 2), nodes=[4, 1], gpus=[2, None], memory_mb=800, node_list="n1", start=0)
    narrowed = limit_width(jobs, 4)
    assert narrowed[["nodes", "gpus", "memory_mb"]].to_csv(index=False, header=False).split() == ["2,1,400", "1,,800"]
    assert not {"start", "node_list"} & set(narrowed)


def test_a_job_with_a_dependency_keeps_it_when_users_wait_for_results():
    log = jobs_of((0, 10, 1), (20, 10, 1), (40, 10, 1), user="a", start=[0, 20, 40], dependency=[None, "1", None])
    linked = wait_for_results(log)
    assert linked.preceding_job.fillna("").tolist() == ["", "", "2"]
    assert simulate(linked, cores=1).start.tolist() == [0, 20, 40]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "share-tree"])
def test_a_replay_and_its_input_never_change_each_other(policy):
    jobs = jobs_of((0, 10, 1), (0, 10, 1), cores=1, start=[50, 60], node_list="n1").set_axis([7, 7])
    before = jobs.copy(deep=True)
    schedule = simulate(jobs, policy)
    schedule.loc[0, ["submit", "runtime", "start"]] = 99
    schedule.attrs["notes"].append("mine")
    pd.testing.assert_frame_equal(jobs, before)
    assert jobs.attrs == before.attrs
