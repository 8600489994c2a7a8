"""LSF's accounting file, qacct's output and Slurm's job completion file."""

import pytest
from log_helpers import T, grid_engine, jobcomp, lsf, notes, qacct, read, rows

from casestudies import InputError
from casestudies.logs import text


def test_lsf_hosts_arrays_and_versions(tmp_path):
    records = [
        lsf(1, hosts=["b", "b", "a"], asked=["a", "b", "c"]),
        lsf(2, hosts=["16*a", "8*b"], task=3),
        lsf(3, is_old=True, status=32),
        lsf(4, hosts=[], start=None, status=32),
        f'"JOB_RESIZE" "10.1" {T} 1 0 {T} 700 "ana" 1\n"EVENT_ADRSV_FINISH" "10.1" {T} {T} 4 "r#0"\n',
    ]
    jobs = read(tmp_path, "".join(records))
    assert rows(jobs, "job_id cores nodes node_list array_id status account") == [
        ["1", 3, 2, "b,a", None, "completed", "bio"],
        ["2[3]", 24, 2, "a,b", 2, "completed", "bio"],
        ["3", 1, 1, "n1", None, "failed", "bio"],
    ]
    assert jobs.attrs["skipped"] == {"event other than the end of a run": 2, "never started": 1}
    assert (jobs.attrs["format"], jobs.attrs["notes"]) == ("lsf", [])


@pytest.mark.parametrize(
    ("fields", "names", "expected"),
    [
        ({"limit": 3600}, "requested_time", [3600]),
        ({"limit": 0, "options": 3600}, "requested_time", [3600]),
        ({}, "requested_time", [None]),
        ({"end": 900, "runtime": 300}, "runtime", [300]),
        (
            {"request": "select[avx2] rusage[mem=4096.00:ngpus_physical=2.00]"},
            "memory_mb gpus constraints",
            [8192, 4, "avx2"],
        ),
        ({"request": "rusage[mem=2GB/task,ngpus_excl_p=1/job]", "is_old": True}, "memory_mb gpus", [8192, 1]),
        ({"held": ["8*a", "8*b"], "request": "rusage[mem=1GB/task]"}, "cores nodes memory_mb", [16, 2, 4096]),
        ({"held": ["a"] * 6}, "cores", [6]),
        ({"held": []}, "cores", [4]),
        ({"bits": 0x2000042}, "exclusive", [True]),
        *(({"status": 32, "reason": code}, "status", [name]) for code, name in {2: "failed", 23: "cancelled"}.items()),
        *(
            ({"status": 32, "reason": code}, "status", [name])
            for code, name in {5: "timeout", 14: "cancelled", 16: "out_of_memory", 1: "preempted", 0: "failed"}.items()
        ),
    ],
)
def test_lsf_values(fields, names, expected, tmp_path):
    assert rows(read(tmp_path, lsf(hosts=["2*a", "2*b"], **fields)), names) == [expected]


@pytest.mark.parametrize("block_bytes", [100, 4096])
def test_lsf_commands_and_broken_records(block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    commands = ['echo "a b" "" 4', "#!/bin/sh\n\necho 'x'\nexit", "dir\\"]
    records = [lsf(n, command=command, limit=60) for n, command in enumerate(commands)]
    jobs = read(tmp_path, "".join(records) + lsf(7)[:150] + "\n" + lsf(8)[:82] + lsf(9) + lsf(10, limit=60))
    assert rows(jobs, "job_id requested_time") == [["0", 60], ["1", 60], ["2", 60], ["10", 60]]
    assert "line 7, 8 " in notes(jobs)


def test_lsf_events_without_ends_say_which_file_to_use(tmp_path):
    with pytest.raises(InputError, match=r"no job that ran.*lsb\.acct"):
        read(tmp_path, f'"JOB_NEW" "10.1" {T} 1 700 0 1 {T}' + " 0" * 40 + "\n")


@pytest.mark.parametrize("spelling", ["%a %b %e %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S.250", "%Y-%m-%d %H:%M:%S.123456"])
def test_qacct_agrees_with_the_accounting_file(spelling, tmp_path):
    category, late = "-l h_rt=100,gpu=1,mem_free=1G", 18 * 86400  # On 2 February, and the next run on the 3rd.
    printed = [
        qacct(
            1, spelling, taskid=2, failed="37  : qmaster enforced h_rt", exit_status="137  (Killed)", category=category
        ),
        qacct(2, spelling, start=late, end=late + 86400, exit_status=0, project="bio", ru_wallclock="86400s"),
        qacct(2, spelling, pe_taskid="1.n1"),
        qacct(3, spelling, start=None, end=None, failed="26 : opening input/output file"),
        "Total System Usage\n    WALLCLOCK  UTIME\n" + "=" * 62 + "\n  100  5.000\n",
    ]
    stored = grid_engine(1, task=2, failed=37, category=category)
    stored += grid_engine(2, start=late, end=late + 86400, project="bio")
    jobs, names = (
        read(tmp_path, "".join(printed)),
        "job_id submit start end status requested_time gpus memory_mb account",
    )
    assert rows(jobs, names) == rows(read(tmp_path, stored), names)
    assert jobs.attrs["skipped"] == {"task of a parallel job": 1, "never started": 1}


@pytest.mark.parametrize("block_bytes", [300, 2**16])
@pytest.mark.parametrize(
    "submitted", ["Mon Jan 15 10:00:12 2024", "Mon Jan 15 10:00:00 2024", "Thu Jan  1 00:00:00 1970"]
)
def test_qacct_tasks_without_a_mark(submitted, block_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    mpi = {"granted_pe": "mpi", "slots": 8}
    task = {"hostname": "n2", "qsub_time": submitted, **mpi}
    printed = [
        qacct(1, start=None, end=None, failed=26, **mpi),
        qacct(1, start=12, end=50, **task),
        qacct(1, start=110, end=110, **task),
        qacct(2),
        qacct(1, failed=25, **mpi),
        qacct(1, start=110, end=300, **mpi),  # Its second run.
        qacct(3, taskid=1, **mpi),
        qacct(3, taskid=2, **mpi),
    ]
    jobs = read(tmp_path, "".join(printed))
    assert rows(jobs, "job_id wait runtime") == [
        ["1", 10, 100],
        ["1", 110, 190],
        ["2", 10, 100],
        ["3.1", 10, 100],
        ["3.2", 10, 100],
    ]
    assert jobs.attrs["skipped"] == {"task of a parallel job": 2, "never started": 1}
    assert set(jobs.node_list[0].split(",")) == {"n1", "n2"}


def test_qacct_across_a_change_of_the_clocks(tmp_path):
    times = {"qsub_time": "03/10/2024 01:00:00", "start_time": "03/10/2024 01:30:00", "end_time": "03/10/2024 03:30:00"}
    for zone in ("America/New_York", None):
        assert read(tmp_path, qacct(**times, ru_wallclock="3600.000"), timezone=zone).runtime.item() == 3600


def test_qacct_names_a_broken_record(tmp_path):
    jobs = read(tmp_path, qacct(1) + qacct(2, start_time="soon") + qacct(3) + qacct(4) + qacct(5)[:130])
    assert (len(jobs), jobs.attrs["skipped"]) == (3, {"unreadable line": 2})
    assert "line 13, 46 " in notes(jobs)


def test_jobcomp_variants(tmp_path):
    never = {"StartTime": "2024-01-15T10:01:50", "NodeList": "(null)", "NodeCnt": 0, "JobState": "CANCELLED"}
    records = [
        jobcomp(1, Name="my UserId=bo(1) JobState=x run", WorkDir="/a b", TimeLimit="UNLIMITED", Gres="gpu:2"),
        jobcomp(2, ArrayJobId=1, ArrayTaskId=0, UserId="nobody(55)", Tres="cpu=2,mem=1G,gres/gpu=1"),
        jobcomp(3, HetJobId=3, HetJobOffset=1, JobState="TIMEOUT"),
        jobcomp(4, **never),
        jobcomp(5, StartTime="Unknown"),
        jobcomp(6)[:60] + jobcomp(7),
    ]
    jobs = read(tmp_path, "".join(records))
    assert rows(jobs, "job_id user group status requested_time gpus memory_mb") == [
        ["1", "ana", "lab", "completed", None, 2, None],
        ["1_0", "55", "lab", "completed", 3600, 1, 1024],
        ["3+1", "ana", "lab", "timeout", 3600, 0, None],
    ]
    assert jobs.attrs["skipped"] == {"unreadable line": 1, "never started": 2}


def test_an_old_jobcomp_file_says_what_it_lacks(tmp_path):
    with pytest.raises(InputError, match=r"write no SubmitTime.*sacct"):
        read(tmp_path, jobcomp(SubmitTime=None))


def test_lsf_flags_are_no_limit_even_if_they_are_whole_minutes(tmp_path):
    content = lsf(1, limit=-1, options=15360) + lsf(2, limit=15360, options=-1) + lsf(3, limit=600, options=15360)
    assert rows(read(tmp_path, content), "requested_time") == [[None], [None], [600]]
