"""A cache of compiled code that is stale, damaged or can't be written changes no result."""

import importlib.util
import os
import subprocess
import sys
from unittest.mock import patch

import numba
import pytest

from casestudies.base.jit import call_compiled

SOURCE = """
from casestudies.simulators.compiling import kernel
AMOUNT = {amount}
@kernel
def helper(x):
    return x {sign} AMOUNT
def add(x):
    return helper(x)
"""


@pytest.fixture
def compile_anew(tmp_path, monkeypatch):
    """Call a module's function as a new process would, and give its result and whether the cache served it."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = tmp_path / "kernel.py"

    def call(amount=None, sign="+"):
        if amount:
            source.write_text(SOURCE.format(amount=amount, sign=sign))
        spec = importlib.util.spec_from_file_location("kernel", source)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernel", module)
        spec.loader.exec_module(module)
        with patch("numba.njit", wraps=numba.njit) as compiler:
            return call_compiled(module.add, 1), not compiler.called

    assert call(1) == (2, False)
    return call


def test_an_edit_to_a_helper_or_a_constant_is_noticed(compile_anew):
    assert compile_anew(1) == (2, True)
    assert compile_anew(5) == (6, False)
    assert compile_anew(5, "-") == (-4, False)


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed inside": lambda data: data[:200] + bytes(len(data[200:900])) + data[900:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_compiled_anew_and_mended(damage, compile_anew, tmp_path):
    (path,) = tmp_path.rglob("*.code")
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert compile_anew() == (2, False)
    assert compile_anew() == (2, True)


@pytest.mark.parametrize("room_bytes", [0, 2000])
def test_a_write_that_fails_never_brings_back_older_code(room_bytes, compile_anew, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "kernel.py").write_text(SOURCE.format(amount=100, sign="+"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, limits[1]))
    try:
        result = compile_anew()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result == compile_anew() == (101, False)
    assert compile_anew() == (101, True)


def test_of_several_processes_one_compiles(tmp_path):
    (tmp_path / "kernel.py").write_text("def total(x):\n    return sum([x, 2, 3])\n")
    script = (
        "import kernel, numba, casestudies.base.jit as j; njit = numba.njit; "
        "numba.njit = lambda *a, **k: k.get('error_model') and print('compiled', end='') or njit(*a, **k); "
        "print(j.call_compiled(kernel.total, 1))"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    workers = [subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert sorted(worker.communicate()[0].strip() for worker in workers) == [b"6", b"compiled6"]
