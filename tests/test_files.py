"""Writing files: what a kill leaves behind, and what a full disk says."""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import jobs_of

from casestudies.base import leftovers
from casestudies.base.files import write_text
from casestudies.base.table_text import write_csv
from casestudies.commands.staging import staging_in
from casestudies.logs import write_log

KILLED_WRITER = """
import os, pathlib
from casestudies.base.files import replacing
from casestudies.base.leftovers import owned_name
pathlib.Path(owned_name("staging"), "nas").mkdir(parents=True)
with replacing(pathlib.Path("jobs.parquet")) as partial:
    partial.write_text("half")
    os._exit(9)
"""


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_an_ended_process_is_cleared_up_after_and_a_live_one_is_not(tmp_path):
    with staging_in(tmp_path) as live:
        subprocess.run([sys.executable, "-c", KILLED_WRITER], cwd=tmp_path)
        assert len(names(tmp_path)) == 3
        write_text(tmp_path / "next.txt", "")
        assert names(tmp_path) == {live.name, "next.txt"}


def test_what_has_no_visible_owner_goes_after_a_day_and_the_users_own_never(tmp_path):
    ours = [".staging-00000000-1-0123456789ab/nas", ".staging-k2_x9abc/report"]
    theirs = [".staging-notes/nas", ".staging-drafts01/thesis", ".partial-results/nas"]
    for name in ours + theirs:
        (tmp_path / name).mkdir(parents=True)
    leftovers.remove_abandoned(tmp_path)
    assert len(names(tmp_path)) == 5
    for path in tmp_path.rglob("*"):
        os.utime(path, (time.time() - 25 * 3600,) * 2)
    leftovers.remove_abandoned(tmp_path)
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
