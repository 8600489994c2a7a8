"""Jobs that were still running, and the period that an export covers."""

import json

import pytest
from helpers import DAY, HOUR, ROOT, assert_midway_export_is_true, submissions

from casestudies import read_log, simulate
from casestudies.estimators import summarize, utilization
from casestudies.estimators.usage import span_of
from casestudies.exports import still_running
from casestudies.logs import anonymize, write_log

EPOCH = 1_700_000_000
HEADER = "JobID|User|Submit|Start|End|ElapsedRaw|AllocCPUS|TimelimitRaw|State\n"


def export(path, schedule, first, last, lists_running=True):
    """As `sacct -S first -E last` at the time `last`."""
    jobs = schedule[(schedule.end >= first) & ((schedule.start if lists_running else schedule.end) <= last)]
    rows = [
        f"{job.job_id}|secret{job.user}|{EPOCH + job.submit}|{EPOCH + job.start}|"
        + (f"{EPOCH + job.end}|{job.runtime}" if job.end <= last else f"Unknown|{last - job.start}")
        + f"|{job.cores}|{job.requested_time // 60 + 1}|{'COMPLETED' if job.end <= last else 'RUNNING'}\n"
        for job in jobs.itertuples()
    ]
    path.write_text(HEADER + "".join(rows))
    return path


@pytest.fixture(scope="module")
def long_jobs():
    jobs = submissions()
    return simulate(jobs.assign(runtime=jobs.runtime * 20, requested_time=jobs.runtime * 30), cores=1100)


@pytest.mark.parametrize(("first", "last"), [(30, 44), (40, 43), (20, 80)])
def test_utilization_is_that_of_the_exports_period(first, last, long_jobs, tmp_path):
    jobs = read_log(export(tmp_path / "jobs.txt", long_jobs, first * DAY, last * DAY), cores=1100)
    truth = utilization(long_jobs, [first * DAY, last * DAY]).utilization.item()
    assert summarize(jobs)["utilization"] == pytest.approx(truth, abs=0.01)
    assert summarize(jobs)["jobs"] == long_jobs.end.between(first * DAY, last * DAY).sum()
    assert len(still_running(jobs)) == jobs.attrs["skipped"]["still running"]
    assert span_of(jobs) == pytest.approx((EPOCH + first * DAY, EPOCH + last * DAY), abs=6 * HOUR)

    write_log(anonymize(jobs), tmp_path / "shared.parquet")
    assert summarize(read_log(tmp_path / "shared.parquet"))["utilization"] == summarize(jobs)["utilization"]
    assert b"secret" not in (tmp_path / "shared.parquet").read_bytes()
    assert still_running(jobs[1:]) is None


def test_two_exports_count_each_job_once(long_jobs, tmp_path):
    whole, *parts = (
        export(tmp_path / f"{first}-{last}.txt", long_jobs, first * DAY, last * DAY)
        for first, last in [(30, 36), (30, 33), (33, 36)]
    )
    one, two = (summarize(read_log(files, cores=1100))["utilization"] for files in (whole, parts))
    assert two == pytest.approx(one)


def test_a_running_job_holds_its_place_in_a_replay(tmp_path):
    rows = [
        f"1|a|{EPOCH}|{EPOCH}|Unknown|700|3|10|RUNNING\n",
        f"2|b|{EPOCH + 10}|{EPOCH + 600}|{EPOCH + 700}|100|2|5|COMPLETED\n",
    ]
    (tmp_path / "jobs.txt").write_text(HEADER + "".join(rows))
    for policy in ("fcfs", "easy", "slurm", "share-tree"):
        schedule = simulate(read_log(tmp_path / "jobs.txt", cores=4), policy)
        # It can't have outlasted its limit of ten minutes.
        assert (schedule.job_id.tolist(), schedule.wait.tolist()) == (["2"], [590])
        assert summarize(schedule)["utilization"] == pytest.approx((3 * 600 + 2 * 100) / (4 * 700))


def test_a_whole_log_keeps_its_span(tmp_path):
    schedule = simulate(submissions(), cores=64)
    assert "covered" not in read_log(export(tmp_path / "jobs.txt", schedule, 0, 10**9)).attrs


def test_running_jobs_outlast_an_edit_and_move_with_the_table(long_jobs, tmp_path):
    jobs = read_log(export(tmp_path / "jobs.txt", long_jobs, 40 * DAY, 60 * DAY), cores=1100)
    running = still_running(jobs)
    edited = jobs.assign(end=jobs.end + (jobs.index == 5))
    assert still_running(edited).equals(running)
    moved = jobs.assign(submit=jobs.submit - EPOCH, start=jobs.start - EPOCH, end=jobs.end - EPOCH)
    assert still_running(moved).start.tolist() == (running.start - EPOCH).tolist()
    assert simulate(moved).wait.equals(simulate(jobs).wait)


@pytest.mark.parametrize("name", ["short_of_gpus", "still_running"])
def test_the_shared_clusters(name, shared):
    folder = shared / "logs" / "clusters"
    ours = summarize(read_log(folder / f"{name}.txt", site=folder / f"{name}.toml"))["partitions"]
    for partition, shares in json.loads((folder / "expected.json").read_text())[f"{name}.txt"]["utilization"].items():
        assert ours[partition]["utilization"] == pytest.approx(shares, abs=0.002)


@pytest.mark.parametrize("repeat", [1, 2, 3])
def test_a_real_slurms_export_with_running_jobs_and_gpus(repeat):
    assert_midway_export_is_true(ROOT / "data" / "slurm-what-ifs", f"before-{repeat}")
