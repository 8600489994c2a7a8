import gc
import os
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
gc.set_threshold(100_000)  # By default the collector searches the libraries' objects again and again.
# Each test process has one core. Threads that spin beside it only slow the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    """Uncompiled, leave out the large tests, and all seeds but the first two."""
    seed = item.callspec.params.get("seed", 0) if hasattr(item, "callspec") else 0
    is_large = item.get_closest_marker("compiled") or "shared" in item.fixturenames or seed not in (0, 1)
    if is_large and os.environ.get("NUMBA_DISABLE_JIT") == "1":
        pytest.skip("too slow uncompiled")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test sees the user's logs or cache, and none can reach the real archive."""
    monkeypatch.delenv("CASESTUDIES_DATA", raising=False)
    monkeypatch.setenv("CASESTUDIES_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("CASESTUDIES_MIRROR", "no-network")
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside material: real logs and other programs' results."""
    folder = os.environ.get("CASESTUDIES_SHARED")
    if not folder:
        pytest.skip("CASESTUDIES_SHARED doesn't name the folder of real logs and reference schedules")
    assert Path(folder, "traces").is_dir(), f"CASESTUDIES_SHARED={folder} has no traces/"
    return Path(folder).resolve()


@pytest.fixture
def real_logs(shared, monkeypatch):
    monkeypatch.setenv("CASESTUDIES_DATA", str(shared / "traces"))
