"""Writing files: what a kill leaves behind, what is kept of the file before, and what a full disk says."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import jobs_of, run, write_busy_log

import casestudies.logs
from casestudies.base.files import write_text
from casestudies.base.staging import remove_abandoned, staging_in
from casestudies.base.table_text import write_csv
from casestudies.logs import write_log

KILLED_WRITER = """
import os, pathlib
from casestudies.base.files import replacing
with replacing(pathlib.Path("jobs.parquet")) as partial:
    partial.write_text("half")
    os._exit(9)
"""


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_an_ended_process_is_cleared_up_after_and_a_live_one_is_not(tmp_path):
    with staging_in(tmp_path) as live:
        subprocess.run([sys.executable, "-c", KILLED_WRITER], cwd=tmp_path)
        assert len(names(tmp_path)) == 2
        write_text(tmp_path / "next.txt", "")
        assert names(tmp_path) == {live.name, "next.txt"}


def test_what_has_no_visible_owner_goes_after_a_day_and_the_users_own_never(tmp_path):
    ours = [".staging-00000000-1-0123456789ab/nas"]
    theirs = [".staging-notes/nas", ".staging-drafts01/thesis", ".partial-results/nas"]
    for name in ours + theirs:
        (tmp_path / name).mkdir(parents=True)
    remove_abandoned(tmp_path)
    assert len(names(tmp_path)) == 4
    for path in tmp_path.rglob("*"):
        os.utime(path, (time.time() - 25 * 3600,) * 2)
    remove_abandoned(tmp_path)
    assert names(tmp_path) == {Path(name).parent.name for name in theirs}


@pytest.mark.parametrize(("name", "write"), [("a.csv", write_csv), ("a.swf", write_log), ("a.parquet", write_log)])
def test_a_write_that_runs_out_of_room_names_its_file_and_keeps_the_old_one(name, write, tmp_path):
    resource = pytest.importorskip("resource")
    jobs, path = jobs_of(*((n, n, 1) for n in range(5000))), tmp_path / name
    write(jobs[:1], path)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            write(jobs, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert (names(tmp_path), path.read_bytes()) == ({name}, before)


WRITERS = [
    ("simulate --policy fcfs --out a.csv", "a.csv"),
    ("convert --out a.swf", "a.swf"),
    ("convert --out a.parquet", "a.parquet"),
    ("fit --of runtime --resamples 0 --out .", "runtime_shape.png"),
]


@pytest.mark.parametrize(("line", "name"), WRITERS)
def test_an_output_keeps_its_mode_and_what_was_saved_meanwhile(line, name, tmp_path, monkeypatch):
    def read_while_someone_saves(*logs, **options):
        output.write_text("my work")
        return read(*logs, **options)

    log, output, read = write_busy_log(tmp_path / "log.swf", count=50), tmp_path / name, casestudies.logs.read_log
    output.touch(0o600)
    assert run(*line.split(), log, cwd=tmp_path).returncode == 0
    assert (made := output.read_bytes())

    output.with_stem(f"{output.stem}.new1").write_text("taken")
    monkeypatch.setattr(casestudies.logs, "read_log", read_while_someone_saves)
    result, beside = run(*line.split(), log, cwd=tmp_path), output.with_stem(f"{output.stem}.new2")
    assert (result.returncode, output.read_text(), beside.read_bytes()) == (1, "my work", made)
    assert beside.name in result.stderr
    assert {path.stat().st_mode & 0o777 for path in (output, beside)} == {0o600}
