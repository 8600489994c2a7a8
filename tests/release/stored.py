"""Open the files that users stored with format version 1, and give all that they hold as plain values."""

import io
import json
import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from casestudies import read_log

VERSION_1 = Path(__file__).with_name("version_1")
PARQUET_LOGS = ["every_column.parquet", "own_columns.parquet"]


def release(commit, folder):
    """Its files, from this checkout's history."""
    result = subprocess.run(
        ["git", "archive", "--format=zip", "-0", commit], cwd=VERSION_1.parents[2], capture_output=True
    )
    if result.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this checkout lacks the commit {commit}")
    zipfile.ZipFile(io.BytesIO(result.stdout)).extractall(folder)
    return folder


def plain(table):
    """What JSON would give back."""
    columns = {
        name: {
            "type": str(column.dtype),
            "values": column.astype(object).where(column.notna(), None).tolist(),
            "categories": column.cat.categories.tolist() if column.dtype == "category" else None,
        }
        for name, column in table.items()
    }
    return json.loads(json.dumps({"columns": columns, "attrs": table.attrs}, default=str))


def parquet_log(name, folder=VERSION_1):
    return plain(read_log(folder / name))


def log_with_site_file(folder=VERSION_1):
    jobs = read_log(folder / "jobs.csv", site=folder / "site.toml", cache=False)
    jobs.attrs["slurm_conf"] = Path(jobs.attrs["slurm_conf"]).relative_to(folder).as_posix()
    del jobs.attrs["notes"]  # Their words may change.
    return plain(jobs)


def lost(released, today, place=""):
    """Where today's value differs from the released one. Today's may have more keys."""
    if not (isinstance(released, dict) and isinstance(today, dict)):
        return [] if released == today else [place]
    gone = [f"{place}/{key}" for key in released if key not in today]
    return gone + [at for key in released if key in today for at in lost(released[key], today[key], f"{place}/{key}")]
