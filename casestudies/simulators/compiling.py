"""How hot loops are compiled. A state is a named tuple of arrays and numbers, which Python makes and kernels fill."""

import ctypes
import hashlib
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

from casestudies.base.jit import cached_jit
from casestudies.simulators.lowering import Reference, reference_type, table_of

NONE = -1
NEVER = 2**62

_Function = TypeVar("_Function", bound=Callable[..., Any])
_FOLDER = Path(__file__).parent

# Compiled code can't allocate, and so needn't count references.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_HELPER_OPTIONS = {**_OPTIONS, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def record(whole: str, real: str = "") -> np.dtype:
    """A record with these whole and real fields, whose names are separated by spaces."""
    return np.dtype([(name, "i8") for name in whole.split()] + [(name, "f8") for name in real.split()])


def kernel(function: _Function) -> _Function:
    """Compile a helper of a hot loop."""
    return cast(_Function, numba.njit(**_HELPER_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """As `kernel`, for a small helper. Inlining the large ones too would double the time to compile."""
    return cast(_Function, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


def merged(function: _Function) -> _Function:
    """As `kernel`, for a large helper with one caller. Each level of calls optimises all below it again, so merging the
    top levels into one shortens the first compilation."""
    return cast(_Function, numba.njit(inline="always", **_HELPER_OPTIONS)(function))


@cache
def compiled(function: _Function) -> _Function:
    """A kernel of plain arrays and numbers, to be called from Python."""
    return _cached(function, no_cfunc_wrapper=True)


class Bound:
    """A state as kernels see it. It keeps the arrays alive, and must be made anew if one of them moves."""

    def __init__(self, state: Any) -> None:
        self._state, self._table, self.type = state, table_of(state), reference_type(state)
        self.address = self._table.ctypes.data


def address_of(function: Callable[..., Any], *states: Bound) -> int:
    """Of the machine code of a function that takes these states and then whole numbers, and returns one or nothing."""
    return _entry(function, tuple(state.type for state in states))[0]


def callable_on(function: Callable[..., Any], *states: Bound) -> Callable[..., Any]:
    """Such a function, to be called from Python with the whole numbers alone, for as long as the states are kept."""
    return partial(_entry(function, tuple(state.type for state in states))[1], *(state.address for state in states))


@cache
def _entry(function: Callable[..., Any], states: tuple[Reference, ...]) -> tuple[int, Callable[..., Any], Any]:
    written = inspect.signature(function)
    numbers, is_void = len(written.parameters) - len(states), written.return_annotation is None
    signature = (numba.void if is_void else numba.int64)(*states, *[numba.int64] * numbers)
    dispatcher = _cached(function, no_cpython_wrapper=True)
    dispatcher.compile(signature)
    address = numba.types.CompileResultWAP(dispatcher.overloads[signature.args]).address
    arguments = [ctypes.c_void_p] * len(states) + [ctypes.c_int64] * numbers
    return address, ctypes.CFUNCTYPE(None if is_void else ctypes.c_int64, *arguments)(address), dispatcher


def _cached(function: Callable[..., Any], **options: bool) -> Any:
    """Compiled anew after any edit to the function's simulator, or to the building blocks beside this file."""
    return cached_jit(inspect.unwrap(function), _digest_of(function.__module__.split(".")[2]), **options, **_OPTIONS)


@cache
def _digest_of(simulator: str) -> str:
    blocks = [_FOLDER / name for name in ("compiling.py", "lowering.py", "sorted_list.py")]
    paths = [*blocks, *sorted((_FOLDER / simulator).rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


@inlined
def round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step
