"""How hot loops are compiled. A state holds arrays and numbers, which Python makes and kernels fill.

It is a named tuple, or an object whose `__init__` sets all its fields.
With NUMBA_DISABLE_JIT=1 nothing is compiled, and the same kernels run on the same arrays as plain Python.
"""

import ctypes
import inspect
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numba
import numpy as np

from casestudies.base.jit import machine_code
from casestudies.simulators import lowering
from casestudies.simulators.lowering import IS_COMPILED, Reference, fields_of, is_state

NONE = -1
NEVER = 2**62

_Function = TypeVar("_Function", bound=Callable[..., Any])


def record(whole: str, real: str = "") -> np.dtype:
    """A record with these whole and real fields, whose names are separated by spaces."""
    return np.dtype([(name, "i8") for name in whole.split()] + [(name, "f8") for name in real.split()])


def kernel(function: _Function) -> _Function:
    """Let compiled code call this helper. Python still calls it as it is written."""
    lowering.link_into_callers(function)
    return function


def inlined(function: _Function) -> _Function:
    """As `kernel`, for a helper that is small or has one caller."""
    vars(function)["is_inlined"] = True
    return kernel(function)


class Bound:
    """A state as kernels see it. It keeps the arrays alive, and must be made anew if one of them moves."""

    def __init__(self, state: Any) -> None:
        self._fields = _with_plain_records(state)
        self._table, self.type = lowering.table_of(state), lowering.reference_type(state)
        self.argument: Any = self._table.ctypes.data if IS_COMPILED else self._fields


def _with_plain_records(value: Any) -> Any:
    """A field of an array of no dimensions is a view, which would change under a kernel that had read it."""
    if is_state(value):
        return SimpleNamespace(**{name: _with_plain_records(field) for name, field in fields_of(value).items()})
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def address_of(function: Callable[..., Any], *states: Bound) -> int:
    """Of the machine code of a function that takes these states and then whole numbers, and returns one or nothing."""
    return _entry(function, tuple(state.type for state in states))[0]


def callable_on(function: Callable[..., Any], *states: Bound) -> Callable[..., Any]:
    """Such a function, to be called from Python with the whole numbers alone, for as long as the states are kept."""
    if IS_COMPILED:
        function = _entry(function, tuple(state.type for state in states))[1]
    else:
        function = np.errstate(all="ignore")(function)  # Machine code, too, overflows and divides by 0 in silence.
    return partial(function, *(state.argument for state in states))


@cache
def _entry(function: Callable[..., Any], states: tuple[Reference, ...]) -> tuple[int, Callable[..., Any]]:
    written = inspect.signature(function)
    numbers, is_void = len(written.parameters) - len(states), written.return_annotation is None
    signature = (numba.void if is_void else numba.int64)(*states, *[numba.int64] * numbers)
    version = Path(lowering.__file__).read_bytes()
    # Kernels can't allocate, and so needn't count references.
    code = machine_code(function, signature, version, _nrt=False, error_model="numpy", no_cpython_wrapper=True)
    address = numba.types.CompileResultWAP(code).address
    arguments = [ctypes.c_void_p] * len(states) + [ctypes.c_int64] * numbers
    return address, ctypes.CFUNCTYPE(None if is_void else ctypes.c_int64, *arguments)(address)


@inlined
def round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step
