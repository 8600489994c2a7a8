"""A cache of compiled code that is damaged, or can't be written, changes no result."""

import importlib.util
import subprocess
import sys

import pytest

from casestudies.base.jit import cached_jit


@pytest.fixture
def compile_anew(tmp_path, monkeypatch):
    """Call a module's function as a new process would, and give its result and whether the cache served it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = tmp_path / "kernel.py"

    def call(amount=None):
        if amount:
            source.write_text(f"def add(x):\n    return x + {amount}\n")
        spec = importlib.util.spec_from_file_location("kernel", source)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernel", module)
        spec.loader.exec_module(module)
        compiled = cached_jit(module.add)
        return compiled(1), bool(compiled.stats.cache_hits)

    assert call(1) == (2, False)
    return call


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed inside": lambda data: data[:200] + bytes(len(data[200:900])) + data[900:],
}


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_compiled_anew_and_mended(pattern, damage, compile_anew, tmp_path):
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compile_anew() == (2, False)
    assert compile_anew() == (2, True)


@pytest.mark.parametrize("room_bytes", [0, 2000], ids=["nothing fits", "only the index fits"])
def test_a_write_that_fails_never_brings_back_older_code(room_bytes, compile_anew, tmp_path):
    resource = pytest.importorskip("resource")
    (index,), (entry,) = tmp_path.rglob("*.nbi"), tmp_path.rglob("*.nbc")
    assert index.stat().st_size < 2000 < entry.stat().st_size
    (tmp_path / "kernel.py").write_text("def add(x):\n    return x + 100\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, limits[1]))
    try:
        result = compile_anew()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == compile_anew() == (101, False)
    assert compile_anew() == (101, True)


def test_of_several_processes_one_compiles(tmp_path):
    (tmp_path / "kernel.py").write_text("def total(x):\n    return sum(sorted([x, 2, 3]))\n")
    script = (
        "import kernel, casestudies.base.jit as j; f = j.cached_jit(kernel.total); f(1); print(len(f.stats.cache_hits))"
    )
    workers = [subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) for _ in range(2)]
    assert sorted(int(worker.communicate()[0]) for worker in workers) == [0, 1]
