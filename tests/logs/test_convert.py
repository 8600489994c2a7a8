"""Saving, anonymizing and caching a log."""

import json
import os
import shutil
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, SAMPLE, assert_refused, run, write_busy_log
from log_helpers import CASES, T, notes, read, rows, sacct

from casestudies import InputError, job_table, read_log
from casestudies.estimators import summarize, utilization, wait_statistics, waits
from casestudies.logs import anonymize, reading, write_log
from casestudies.logs.formats import parquet

SECRETS = ["zorba", "quux", "hush", "login7"]
PRIVATE = sacct(
    {"User": "zorba", "Group": "quux", "Account": "hush", "Partition": "quux-gpu", "QOS": "zorba", "State": "hush"},
    {"JobID": "2.login7", "User": "yves", "Group": "long", "Partition": "long", "Cluster": "login7", "Start": 110},
    {"User": "zorba", "State": "CANCELLED by 7", "Start": 110, "Timelimit": "login7", "Cluster": "quux"},
    {"Start": "/home/hush"},
)


def assert_identical(jobs, other):
    pd.testing.assert_frame_equal(jobs, other)
    assert jobs.attrs == other.attrs


def test_parquet_reads_back_whole(tmp_path):
    (site := tmp_path / "site.toml").write_text('cores = 9\n[queues]\npublic = ["long"]\n[capacity]\nshared = 4\n')
    jobs = read(tmp_path, PRIVATE, site=site, timezone="Asia/Tokyo").assign(mine=[0.5, 1, 2], on_demand=True)
    write_log(jobs, tmp_path / "a.parquet")
    assert_identical(back := read_log(tmp_path / "a.parquet"), jobs)
    back.loc[0, ["submit", "wait"]] = 5
    assert pd.read_parquet(tmp_path / "a.parquet").runtime.tolist() == [100, 0, 0]
    merged = read_log([tmp_path / "a.parquet", tmp_path / "log"])
    assert (len(merged), merged.attrs["skipped"]["repeated in another file"]) == (3, 3)


def test_a_version_1_file_still_opens():
    jobs = read_log(ROOT / "tests" / "data" / "version_1.parquet")
    assert rows(jobs, "job_id submit eligible start end cores requested_time user queue gpus array_id") == [
        ["7_1", 0, 4, 10, 110, 2, 3600, "ana", "batch", 1, 7],
        ["8", 0, None, 10, 110, 2, None, "zoë", None, 0, None],
    ]
    assert jobs.attrs == {
        "cores": 64,
        "timezone": "Europe/Paris",
        "source": "log",
        "format": "slurm",
        "skipped": {"unreadable line": 1},
        "notes": ['Left out (unreadable line): line 4 of "log". On line 4, start is "x".'],
    }


def test_a_later_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "VERSION", 2)
        write_log(read_log(SAMPLE), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="version 2"):
        read_log(tmp_path / "a.parquet")


def test_swf_keeps_every_run(tmp_path):
    for jobs in [read(tmp_path, PRIVATE, cores=8), read_log(SAMPLE), read_log(CASES / "torque_exec_host.log")]:
        write_log(jobs, tmp_path / "a.swf")
        back, names = read_log(tmp_path / "a.swf"), "submit wait runtime cores requested_time"
        assert (rows(back, names), back.attrs["cores"]) == (rows(jobs, names), jobs.attrs["cores"])
        assert pd.factorize(back.user)[0].tolist() == pd.factorize(jobs.user)[0].tolist()


def test_anonymize_leaves_no_name(tmp_path):
    jobs = read(tmp_path, PRIVATE, "zorba.txt").assign(
        uid=5001, path="/home/zorba", preceding_job=[None, None, "2.login7"]
    )
    jobs.attrs.update(owner="zorba", notes=[*jobs.attrs["notes"], "Ask Zorba."])
    before, anonymous = jobs.copy(), anonymize(jobs)
    assert_identical(jobs, before)
    assert rows(anonymous, "job_id preceding_job user group queue status") == [
        ["1", None, "user-1", "group-1", "queue-1", "status-1"],
        ["2", None, "user-2", "group-2", "queue-2", None],
        ["3", "2", "user-1", None, "batch", "cancelled"],
    ]
    assert "uid" not in anonymous
    assert "line 5" in notes(anonymous)
    assert summarize(anonymous)["core_seconds"] == summarize(jobs)["core_seconds"]
    write_log(anonymous, tmp_path / "a.parquet")
    write_log(anonymous, tmp_path / "a.swf")
    table = pq.read_table(tmp_path / "a.parquet")
    everything = f"{table.to_pydict()} {table.schema.metadata} {(tmp_path / 'a.swf').read_text()}".lower()
    assert [secret for secret in SECRETS if secret in everything] == []


def test_notes_keep_their_kinds_and_fields_when_stored_and_anonymized(tmp_path):
    jobs = read(tmp_path, PRIVATE, "zorba.txt", cache=True)
    write_log(jobs, tmp_path / "a.parquet")
    typed = [(note.kind, note.fields) for note in jobs.attrs["notes"]]
    assert [kind for kind, _ in typed] == ["left_out", "value_unreadable", "several_clusters"]
    for again in (read_log(tmp_path / "zorba.txt"), read_log(tmp_path / "a.parquet")):
        assert [(note.kind, note.fields) for note in again.attrs["notes"]] == typed
        assert anonymize(again).attrs["notes"] == [
            "Left out (unreadable line): line 5 of .... On line 5, start is ....",
            "Kept without requested_time, which can't be read: line 4 of .... On line 4, requested_time is ....",
            "The log spans 2 clusters or sites (...). Choose one with cluster in a site file.",
        ]


def test_the_command(tmp_path):
    (log := tmp_path / "log.swf").write_text(PRIVATE)
    result = run("convert", log, "--out", tmp_path / "new" / "a.parquet", "--anonymize", "--no-cache")
    assert (result.stdout.endswith(": 3 jobs\n"), "1 left out: unreadable line" in result.stderr) == (True, True)
    assert read_log(tmp_path / "new" / "a.parquet").user[0] == "user-1"
    assert os.listdir(os.environ["CASESTUDIES_CACHE"]) == []  # noqa: PTH208
    assert_refused(run("convert", log, "--out", log), "would overwrite")
    assert_refused(run("convert", log, "--out", tmp_path / "a.csv"), ".swf or .parquet")
    assert log.read_text() == PRIVATE


def test_a_summary_in_blocks_agrees_with_the_estimators(tmp_path, monkeypatch):
    jobs = read_log(write_busy_log(tmp_path / "log.swf"))
    jobs.loc[::7, "wait"] = None
    monkeypatch.setattr(waits, "_BLOCK_ROWS", 400)
    totals = summarize(jobs)
    expected = wait_statistics(jobs).iloc[0].to_dict() | {"utilization": utilization(jobs).utilization.item()}
    assert {name: totals[name] for name in expected} == pytest.approx(expected)
    huge = job_table({"submit": [0, 0], "runtime": 10**14, "cores": 10**9})
    assert json.loads(json.dumps(summarize(huge)))["core_seconds"] == 2 * 10**23


@pytest.fixture
def parses(monkeypatch):
    calls, parse = [], reading._parse
    monkeypatch.setattr(reading, "_parse", lambda *arguments: calls.append(1) or parse(*arguments))
    return calls


@pytest.fixture
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("CASESTUDIES_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").glob("*/*"))


def test_the_cache_gives_the_same_table(parses):
    for path in [SAMPLE, CASES / "sge_pe_tasks.txt", CASES / "slurm_sacct.json"]:
        assert_identical(read_log(path), read_log(path))
    assert len(parses) == 3
    read_log(SAMPLE, cache=False)
    assert len(parses) == 4


def test_a_changed_file_or_option_is_read_anew(tmp_path):
    (log := tmp_path / "log").write_text(sacct({"Submit": "2024-01-15T09:00:00", "ReqCPUS": 7}))
    assert (read_log(log).cores.item(), read_log(log).submit.item()) == (2, T - 3600)
    before = log.stat()
    log.write_text(log.read_text().replace("|2|", "|3|"))
    os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_log(log).cores.item() == 3
    assert read_log(log, timezone="Europe/Paris").submit.item() == T - 7200
    assert read_log(log, columns={"cores": "ReqCPUS"}).cores.item() == 7


def test_a_file_that_changes_while_it_is_read_is_not_cached(tmp_path, monkeypatch, entries):
    (log := tmp_path / "log").write_text(sacct({}))
    parse = reading._parse
    monkeypatch.setattr(reading, "_parse", lambda *arguments: log.write_text(sacct({}, {})) and parse(*arguments))
    assert (len(read_log(log)), entries()) == (2, [])


@pytest.mark.slow
def test_changed_reader_code_is_run_anew(tmp_path):
    shutil.copytree(ROOT / "casestudies", tmp_path / "casestudies")
    command = [
        sys.executable,
        "-c",
        f"import casestudies as c; print(c.read_log({str(CASES / 'sge_pe_tasks.txt')!r}).user[0])",
    ]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "ana\n"
    reader = tmp_path / "casestudies" / "logs" / "formats" / "grid_engine.py"
    reader.write_text(reader.read_text().replace('"user": cells["owner"]', '"user": cells["group"]'))
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "lab\n"


def test_a_corrupt_or_unwritable_cache_is_passed_over(tmp_path, monkeypatch, entries, parses):
    clean = read_log(SAMPLE)
    for damage in (lambda content: content[:100], lambda content: content.replace(b'"cores": 64', b'"cores": 65')):
        (entry,) = entries()
        entry.write_bytes(damage(entry.read_bytes()))
        assert_identical(read_log(SAMPLE), clean)
    read_log(SAMPLE)
    assert len(parses) == 3
    monkeypatch.setenv("CASESTUDIES_CACHE", str(SAMPLE / "beneath a file"))
    assert_identical(read_log(SAMPLE), clean)


def test_the_cache_keeps_what_was_used_last_within_its_limit(monkeypatch, entries, parses):
    read_log(SAMPLE, cores=1)
    monkeypatch.setenv("CASESTUDIES_CACHE_MB", str(2.5 * entries()[0].stat().st_size / 1e6))
    for cores in (2, 1, 3, 1):
        read_log(SAMPLE, cores=cores)
    assert (len(parses), len(entries())) == (3, 2)
    monkeypatch.setenv("CASESTUDIES_CACHE_MB", "0")
    read_log(SAMPLE, cores=1)
    assert len(parses) == 4


@pytest.mark.parametrize("name", ["few.swf", "few.parquet"])
def test_a_subset_of_columns_can_be_saved(name, tmp_path):
    jobs = read(tmp_path, sacct({}, {"AllocCPUS": 8}))
    write_log(jobs[["submit", "runtime", "cores"]], tmp_path / name)
    assert rows(read_log(tmp_path / name), "submit runtime cores") == [[0, 100, 2], [0, 100, 8]]
