"""Each scheduler's log, and its traps."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pandas as pd
import pytest
from helpers import ROOT
from log_helpers import CASES, T, condor, grid_engine, notes, pbs, read, rows, sacct

from casestudies import InputError, job_table, read_log, simulate
from casestudies.estimators import summarize

TOTALS = ["jobs", "core_seconds", "wait_seconds"]
RECORDED = ROOT / "tests" / "data" / "sacct"


def check_folder(folder):
    expected = json.loads((folder / "expected.json").read_text())
    paths = [path for path in folder.iterdir() if path.name != "expected.json"]
    assert len(paths) > 5
    for path in paths:
        jobs = read_log(path, cache=False)
        totals = summarize(jobs)
        assert "unreadable line" not in totals["skipped"], path.name
        if path.name in expected:
            assert [totals[key] for key in TOTALS] == [expected[path.name][key] for key in TOTALS], path.name
        pd.testing.assert_frame_equal(jobs, job_table(jobs))


def test_the_invented_cases():
    check_folder(CASES)


@pytest.mark.parametrize("folder", ["cases", "real"])
def test_the_shared_logs(folder, shared):
    check_folder(shared / "logs" / folder)


def test_a_real_csv_agrees_with_pandas(shared):
    path = shared / "logs" / "real" / "nrel-eagle-sample.csv"
    theirs, ours = pd.read_csv(path, parse_dates=["submit_time", "start_time"]), summarize(read_log(path))
    assert ours["core_seconds"] == (theirs.run_time * theirs.processors_req).sum()
    assert ours["wait_seconds"] == (theirs.start_time - theirs.submit_time).dt.total_seconds().sum()


def check_real_slurm(folder):
    """The exports that record.sh makes."""
    jobs = read_log(folder / "documented.txt")
    cores = [["1", 3], ["10", 4], ["10", 4], ["2_1", 2], ["2_2", 2], ["2_3", 2], ["3", 1], ["7+0", 1], ["7+1", 2]]
    assert sorted(rows(jobs, "job_id cores")) == [*cores, ["9", 4], ["9", 8]]
    assert jobs.attrs["skipped"]["still running"] == 1
    tasks, (wide, narrow) = jobs[jobs.array_id == 2], jobs[jobs.job_id == "9"].itertuples()
    assert len(tasks) == 3
    assert (tasks.eligible >= jobs.end[jobs.job_id == "1"].item()).all()
    assert (narrow.start, narrow.wait) == (wide.end, pd.NA)
    assert jobs.requested_time[jobs.job_id == "3"].item() == 86400
    names = "job_id submit start end cores requested_time user queue status"
    for name in ["parsable.txt", "delimiter.txt", "fixed_width.txt", "xdmod.txt", "sacct.json.gz"]:
        other = read_log(folder / name, timezone="America/New_York")
        assert sorted(rows(other, names), key=str) == sorted(rows(jobs, names), key=str), name
        # In the last column, the second line of a job's name can't be told from a broken row.
        assert other.attrs["skipped"].get("unreadable line", 0) == (3 if name == "xdmod.txt" else 0), name
    return jobs


def test_exports_of_a_real_slurm():
    # Slurm's own CPUTimeRAW sums to 83, with 4 CPUs for the 2 seconds before the resizing counted twice.
    assert summarize(check_real_slurm(RECORDED))["core_seconds"] == 83 - 8


def test_the_job_completion_file_of_a_real_slurm():
    names = "job_id submit start end cores nodes requested_time user queue status node_list"
    jobs, exported = read_log(RECORDED / "jobcomp.txt", timezone="UTC"), read_log(RECORDED / "documented.txt")
    assert jobs.attrs["skipped"] == {"never started": 1}
    # Of a resized job, Slurm writes no time before the resizing.
    assert sorted(rows(jobs[jobs.job_id != "9"], names)) == sorted(rows(exported[exported.job_id != "9"], names))


@pytest.mark.slow
def test_a_live_slurm(tmp_path):
    harness = ROOT / "tools" / "private_slurm.py"
    if not harness.exists():
        pytest.skip("tools/private_slurm.py is missing")
    command = [sys.executable, harness, "--nodes", "2", "--cpus", "4", "--", "bash", RECORDED / "record.sh", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=400)
    if result.returncode == 69:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    check_real_slurm(tmp_path)


def test_slurm_durations_and_counts(tmp_path):
    limits = ["1-02:03:04", "02:03", "00:15.600", "UNLIMITED", "Partition_Limit", "INVALID", ""]
    jobs = read(tmp_path, sacct(*({"Timelimit": limit, "NNodes": "1.50K", "AllocCPUS": 4096} for limit in limits)))
    assert rows(jobs, "requested_time") == [[93784], [123], [16], [None], [None], [None], [None]]
    assert (jobs.nodes == 1536).all()
    assert jobs.attrs["notes"] == []
    jobs = read(
        tmp_path, sacct({"TimelimitRaw": 90, "ElapsedRaw": 30}, {"TimelimitRaw": "UNLIMITED", "ElapsedRaw": 100})
    )
    assert rows(jobs, "requested_time runtime end") == [[5400, 30, 40], [None, 100, 110]]
    assert "suspended" in notes(jobs)


def test_slurm_resources_and_optional_columns(tmp_path):
    tres = ["cpu=8,gres/gpu=3,gres/gpu:a100=3,node=2", "cpu=4,gres/gpu:a=1,gres/gpu:b=1,node=1", "cpu=1,gres/gpumem=9G"]
    more = {"AllocCPUS": None, "Account": "bio", "QOS": "high", "Eligible": 4}
    jobs = read(tmp_path, sacct(*({"JobID": f"7_{n}", "AllocTRES": text, **more} for n, text in enumerate(tres))))
    assert rows(jobs, "cores gpus nodes") == [[8, 3, 2], [4, 2, 1], [1, 0, None]]
    assert rows(jobs, "account qos eligible array_id")[0] == ["bio", "high", 4, 7]
    assert "gpus" not in read(tmp_path, sacct({"AllocTRES": "cpu=2"}))


def test_slurm_goes_by_times_not_states(tmp_path):
    jobs = read(
        tmp_path,
        sacct(
            {"State": "REQUEUED"},
            {"JobID": 1, "State": "OUT_OF_ME+", "Submit": 110, "Start": 200, "End": 200},
            {"State": "CANCELLED by 7", "End": 10, "NodeList": "None assigned"},
            {"State": "REVOKED"},
            {"State": "RESIZING"},
            {"JobID": 5, "State": "COMPLETED", "Submit": 110, "Start": 110, "End": 150},
        ),
    )
    expected = [["1", "requeued", 10], ["5", "resizing", 10], ["1", "out_of_memory", 90], ["5", "completed", None]]
    assert rows(jobs, "job_id status wait") == expected
    assert jobs.attrs["skipped"] == {"revoked copy on another cluster": 1, "never started": 1}


def test_a_running_job_is_told_by_its_state_where_there_is_no_end(tmp_path):
    jobs = read(tmp_path, sacct(*({"End": None, "Elapsed": "01:00", "State": s} for s in ["RUNNING", "FAILED"])))
    assert (rows(jobs, "job_id runtime"), jobs.attrs["skipped"]) == ([["2", 60]], {"still running": 1})


def test_steps_that_lost_their_dot(tmp_path):
    step = {"User": "", "Partition": ""}
    jobs = read(tmp_path, sacct({}, {"JobID": 1, **step}, {"JobID": "1234567_89+", **step}, {"User": ""}))
    assert (jobs.job_id.tolist(), jobs.attrs["skipped"]) == (["1", "4"], {"job step": 2})


def test_delimiters_in_two_columns_of_free_text(tmp_path):
    text = "JobID|JobName|Submit|Start|End|Constraints|User|WorkDir|NCPUS\n"
    text += f"1|a|b|{T}|{T}|{T + 5}|x|ana|/|2\n2|a|{T}|{T}|{T + 5}|x|y|ana|/|3\n"
    assert rows(read(tmp_path, text), "cores runtime user") == [[2, 5, "ana"], [3, 5, None]]


@pytest.mark.parametrize("delimiter", [",", " ", "\t", "^", "<>"])
def test_any_delimiter(delimiter, tmp_path):
    job = {"AllocTRES": "billing=1,cpu=2,gres/gpu=1", "Timelimit": "10:00", "State": "CANCELLED by 5", "NNodes": 1}
    jobs = read(
        tmp_path, sacct(job, job | {"JobID": "1.0", "User": "", "Partition": "", "Timelimit": ""}, delimiter=delimiter)
    )
    assert rows(jobs, "user cores gpus requested_time status") == [["ana", 2, 1, 600, "cancelled"]]
    assert jobs.attrs["skipped"] == {"job step": 1}


def test_fixed_width_is_padded_by_bytes(tmp_path):
    lines = [b"JobID JobName     Submit      Start        End NCPUS", b"----- ------- " + b"---------- " * 3 + b"-----"]
    for n, name in enumerate(["été".encode(), "aaaaaé".encode()[:6] + b"+"]):
        lines.append(b"%-5d %7s %d %d %d %5d" % (n, name, T, T, T + 9, 12))
    assert rows(read(tmp_path, b"\n".join(lines)), "runtime cores") == [[9, 12], [9, 12]]


def test_sacct_json_with_wrapped_numbers(tmp_path):
    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0}

    def job(task, start):
        return {
            "job_id": 9,
            "array": {"job_id": 7, "task_id": number(task)},
            "state": {"current": ["COMPLETED"]},
            "time": {"submission": T, "start": start, "end": T + 50, "limit": number(2)},
            "tres": {"allocated": [{"type": "cpu", "count": 4}, {"type": "gres", "name": "gpu", "count": 1}]},
            "steps": [{"time": {"start": number(T)}}],
        }

    jobs = read(tmp_path, json.dumps({"jobs": [job(0, T + 5), job(None, 4294967294)], "meta": {}, "errors": [{}]}))
    assert rows(jobs, "job_id wait cores gpus requested_time") == [["7_0", 5, 4, 1, 120]]
    assert jobs.attrs["skipped"] == {"never started": 1}


def test_clusters(tmp_path):
    text = sacct({"Cluster": "a"}, {"JobID": 1, "Cluster": "b"})
    assert "spans 2 clusters" in notes(read(tmp_path, text))
    (site := tmp_path / "site.toml").write_text('cluster = "b"')
    assert read(tmp_path, text, site=site).attrs["skipped"] == {"ran on another cluster": 1}


def test_warnings_about_narrow_exports(tmp_path):
    text = notes(read(tmp_path, sacct(*({"Submit": -n, "Start": 0} for n in range(100)))))
    assert "-T" in text
    assert "one user's" in text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (sacct({"Submit": None}), "no column for the submit time.*Export with: SLURM_TIME_FORMAT"),
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n1|a|b|c|1|FAILED|0:0\n", "submit time.*runtime"),
        (sacct({"Submit": "Ystday 10:00"}), "SLURM_TIME_FORMAT=%s instead of relative"),
        (sacct({}).partition("\n")[2], "needs its header"),
        ("Total System Usage\n    WALLCLOCK  UTIME\n" + "=" * 62 + "\n 5 5.0\n", "qacct -j lists the jobs"),
    ],
)
def test_an_export_that_lacks_something_says_what_to_export(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


def test_grid_engine_layouts(tmp_path):
    lines = [
        grid_engine(1, tail=""),
        grid_engine(2, scale=1000, category="-l h_rt=1:30:00", tail=":0:0:NONE:NONE:0:0:login:NONE:qsub a\xffb:0.0:0"),
        grid_engine(3, category="-l h_rt=1::1,gpu=2 -soft -l h_rt=5"),
        grid_engine(4, category="-l s_rt=9 -soft -l h_rt=5", name="a:1:b"),
        grid_engine(5, category="-l h_rt=INFINITY", pe_task=""),
        "x\n",
    ]
    jobs = read(tmp_path, "".join(lines).encode("latin-1"))
    expected = [["1", None, 0], ["2", 5400, 0], ["3", 3601, 2], ["4", None, 0], ["5", None, 0]]
    assert rows(jobs, "job_id requested_time gpus") == expected
    assert rows(jobs, "wait runtime user group queue") == [[10, 100, "ana", "lab", "all.q"]] * 5
    assert (jobs.attrs["skipped"], jobs.attrs["notes"]) == ({}, [])


def test_grid_engine_runs_tasks_and_order(tmp_path):
    wide = {"pe": "mpi_16", "slots": 32}
    lines = [
        grid_engine(10, task=2, end=20, project="bio"),
        grid_engine(10, task=1, failed=37, category="-l h_rt=100"),
        grid_engine(9, failed=25, pe="omp", slots=4),
        grid_engine(9, start=200, end=300, failed=100, pe="local", slots=4),
        grid_engine(11, failed=26),
        *(grid_engine(12, host=host, pe_task=f"1.{host}", **wide) for host in ["n1", "n2", "n3"]),
        grid_engine(12, **wide),
    ]
    jobs = read(tmp_path, "".join(lines))
    assert rows(jobs, "job_id status environment array_id nodes account") == [
        ["9", "requeued", "OMP", None, None, None],
        ["9", "failed", None, None, None, None],
        ["10.1", "timeout", "single-slot", 10, None, None],
        ["10.2", "completed", "single-slot", 10, None, "bio"],
        ["12", "completed", "MPI", None, 3, None],
    ]
    assert jobs.attrs["skipped"] == {"task of a parallel job": 3, "never started": 1}


def test_grid_engine_json_takes_both_names_of_a_task(tmp_path):
    text = (CASES / "sge_microseconds.jsonl").read_text().replace("pe_taskid", "pe_task_id")
    assert read(tmp_path, text).attrs["skipped"] == {"task of a parallel job": 1}


@pytest.mark.parametrize(
    ("pairs", "cores", "nodes", "gpus"),
    [
        ({"exec_host": "a/0+a/1+b/0"}, 3, 2, 0),
        ({"exec_host": "a/0-3,8+b/0-1", "R_ncpus": 1}, 7, 2, 0),
        ({"exec_host": "a/0*8+b/1*8+a/2*2", "R_nodect": 3, "R_ngpus": 2}, 18, 2, 2),
        ({"exec_host": "a/4+b/4", "R_nodes": "2:ppn=4"}, 8, 2, 0),
        ({"exec_host": "a/4", "R_nodes": "1:ppn=1", "exec_gpus": "a-gpu/1+a-gpu/0"}, 1, 1, 2),
        ({"R_nodes": "2:ppn=8:gpus=1+host:ppn=2+3", "R_ncpus": 1}, 21, None, 2),
        ({"R_select": "2:ncpus=4:ngpus=2+ncpus=3+1:mem=2gb"}, 12, None, 4),
        ({"R_ncpus": 6}, 6, None, 0),
    ],
)
def test_pbs_cores(pairs, cores, nodes, gpus, tmp_path):
    jobs = read(tmp_path, pbs(**pairs) + pbs(2, exec_host="a/0", R_ngpus=1))
    assert rows(jobs, "cores nodes gpus")[0] == [cores, nodes, gpus]


def test_pbs_records(tmp_path):
    host = {"exec_host": "a/0"}
    lines = [
        pbs("1.server", "R", end=50, **host),
        pbs("1", start=60, Exit_status=-29, etime=T + 55, R_walltime="100:00:00", **host),
        pbs("2[3].server", account='"my lab; user=bo"', R_walltime=90, Exit_status=0, **host),
        pbs("2[].server"),
        pbs("3.server", "e", **host),
        "01/15/2024 10:00:00;R;4.server;\n01/15/2024 10:00:00;D;5.server;requestor=bo@x\n",
        pbs("6.server", jobname="it's user=bo", R_place="scatter:excl", Exit_status=1, **host),
    ]
    jobs = read(tmp_path, "".join(lines))
    assert rows(jobs, "job_id user status runtime requested_time eligible account array_id") == [
        ["1", "ana", "requeued", 40, None, None, None, None],
        ["1", "ana", "timeout", 50, 360000, 55, None, None],
        ["2[3]", "ana", "completed", 100, 90, None, "my lab; user=bo", 2],
        ["6", "ana", "failed", 100, None, None, None, None],
    ]
    assert jobs.attrs["skipped"] == {
        "event other than the end of a run": 2,
        "parent of an array": 1,
        "never started": 1,
    }
    assert "had whole nodes" in notes(jobs)


CONDOR_ADS = [
    condor(1, NumJobStarts=2, JobStartDate=T + 1, RemoteWallClockTime=7300.0, ExitCode=1, MaxRuntime=600),
    condor(2, JobStatus=3, CompletionDate=0, NumJobStarts=2, LastRemoteWallClockTime=30, EnteredCurrentStatus=T + 999),
    condor(3, JobUniverse=11, MaxHosts=4, RequestCpus=2, RequestGPUs=1),
    condor(4, RequestCpus="ifThenElse(a == b, 2, 4)", CpusProvisioned=4),
    condor(4, ProcId=1, RequestCpus=1, CpusProvisioned=2),
    condor(5, RequestCpus="Foo + 1"),
    condor(6, JobUniverse=7),
    condor(7, JobStatus=2, CompletionDate=0),
    condor(8, JobStatus=3, JobCurrentStartDate=None, NumShadowStarts=3),
    condor(9, JobStatus=2, CompletionDate=None, EpochWriteDate=T + 15),
]


def as_json(ad):
    pairs = (line.split(" = ") for line in ad.split("\n") if line)
    return json.dumps({name: f"/Expr({value})/" if " " in value else json.loads(value) for name, value in pairs})


@pytest.mark.parametrize(
    "text",
    [
        "".join(reversed(CONDOR_ADS)),
        "".join(CONDOR_ADS).replace("QDate", "qdate"),
        "".join(ad[:-1] + "*** Offset = 0 ClusterId = 99 ProcId = 0\n" for ad in CONDOR_ADS),
        "[\n" + "\n,\n".join(map(as_json, CONDOR_ADS)) + "\n]\n",
        "\n".join(map(as_json, CONDOR_ADS)),
    ],
    ids=["long", "letter case", "history file", "json", "json lines"],
)
def test_condor(text, tmp_path):
    jobs = read(tmp_path, text)
    assert rows(jobs, "job_id status wait runtime cores gpus array_id requested_time") == [
        ["1.0", "failed", 10, 100, 1, 0, None, 600],
        ["2.0", "cancelled", 10, 30, 1, 0, None, None],
        ["3.0", "completed", 10, 100, 8, 4, None, None],
        ["4.0", "completed", 10, 100, 4, 0, 4, None],
        ["4.1", "completed", 10, 100, 2, 0, 4, None],
        ["9.0", None, 10, 5, 1, 0, None, None],
    ]
    left_out = {"ran outside the pool": 1, "never started": 1, "still running": 1, "no core count": 1}
    assert jobs.attrs["skipped"] == left_out
    assert "about 2 core-hours" in notes(jobs)


def test_condor_histories_merge_on_the_global_id(tmp_path):
    (tmp_path / "a").write_text(condor(GlobalJobId='"one#1.0#5"'))
    (tmp_path / "b").write_text(condor(GlobalJobId='"two#1.0#5"') + condor(GlobalJobId='"one#1.0#5"'))
    jobs = read_log(tmp_path)
    assert (len(jobs), jobs.attrs["skipped"]) == (2, {"repeated in another file": 1})


def test_gwf_as_text_and_sqlite(tmp_path):
    text = (CASES / "gwf_text_ids.gwf").read_text()
    names = "JobID SubmitTime WaitTime RunTime NProc a b ReqNProcs ReqTime c Status UserID GroupID d QueueID"
    with closing(sqlite3.connect(tmp_path / "trace.db3")) as database, database:
        database.execute(f"CREATE TABLE Jobs ({names.replace(' ', ', ')})")
        records = [line.split("\t")[:15] for line in text.splitlines()[1:]]
        database.executemany(f"INSERT INTO Jobs VALUES ({', '.join('?' * 15)})", records)
    expected = [["1", 12, "U1", "Q1", "completed", 3600], ["3", 60, "U1", "Q1", "failed", 3600]]
    for jobs in (read_log(tmp_path / "trace.db3"), read(tmp_path, text.replace("-1\n", "-1\t7\n"))):
        assert rows(jobs, "job_id wait user queue status requested_time") == expected


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["easy", "share-tree"])
def test_every_case_can_be_replayed(policy):
    for path in CASES.iterdir():
        if path.name != "expected.json":
            assert simulate(read_log(path), policy, cores=64).start.notna().all()
