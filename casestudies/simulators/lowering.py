"""The few things that numba has no public way to say. They rely on its internals, so pyproject.toml caps its version.

numba passes a tuple of arrays by value, some hundred words a call, which costs more than the scheduling itself. So
Python writes a state's fields into a table of words, and kernels get its address and read the fields by name.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, compiler, types
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import infer_getattr, intrinsic, lower_builtin, lower_getattr_generic, models, register_model

IS_COMPILED = not numba.config.DISABLE_JIT
_WORD = ir.IntType(64)
_known: dict[type, "Reference"] = {}


class Reference(types.Type):
    """The address of a state's table. `fields` has each one's position there, in words, and its type."""

    def __init__(self, title: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.title, self.fields = title, fields
        super().__init__(name=f"&{title}{fields}")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.title.replace(".", "_"), ()


def is_state(value: Any) -> bool:
    """A field of a state is a whole or real number, an array, a record (an array of no dimensions), or a state."""
    return not isinstance(value, np.ndarray | np.generic | int | float)


def fields_of(state: Any) -> dict[str, Any]:
    return state._asdict() if hasattr(state, "_asdict") else vars(state)


def table_of(state: Any) -> np.ndarray:
    return np.fromiter(_words([state]), np.int64)


def reference_type(state: Any) -> Reference:
    if type(state) not in _known:
        fields, position = {}, 0
        for name, value in fields_of(state).items():
            fields[name] = position, _type_of(value)
            position += len(list(_words([value])))
        _known[type(state)] = Reference(f"{type(state).__module__}.{type(state).__name__}", fields)
    reference = _known[type(state)]
    known = [(name, kind) for name, (_, kind) in reference.fields.items()]
    found = [(name, _type_of(value)) for name, value in fields_of(state).items()]
    assert found == known, f"{reference.title} must always have the same fields, of the same types"
    return reference


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _array_type(value.dtype, value.ndim)
    if is_state(value):
        return reference_type(value)
    return types.float64 if isinstance(value, float) else types.int64


@cache
def _array_type(dtype: np.dtype, dimensions: int) -> Any:
    return types.Array(numba.from_dtype(dtype), dimensions, "C") if dimensions else numba.from_dtype(dtype)


def _words(values: Any) -> Iterator[int]:
    for value in values:
        if is_state(value):
            yield from _words(fields_of(value).values())
        elif not isinstance(value, np.ndarray):
            yield int(np.float64(value).view(np.int64) if isinstance(value, float) else value)
        elif value.ndim == 0:
            yield value.ctypes.data
        else:
            assert value.flags.c_contiguous
            # numba's own layout of an array, which begins with two owners that these don't need.
            yield from (0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides)


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        super().__init__(manager, reference, _WORD.as_pointer())


@infer_getattr
class _ReferenceFields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.fields[name][1] if name in reference.fields else None


@lower_getattr_generic(Reference)
def _load_field(context: Any, builder: Any, reference: Reference, table: Any, name: str) -> Any:
    position, kind = reference.fields[name]
    address = builder.gep(table, [_WORD(position)], inbounds=True)
    if isinstance(kind, Reference):
        return address
    field = builder.load(builder.bitcast(address, context.get_value_type(kind).as_pointer()))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))
    return field


def link_into_callers(function: Callable[..., Any]) -> None:
    """Let compiled code call a plain function.

    `njit` would compile it again for each constant argument, and optimise it and emit its machine code at every level
    of calls. Doing that once, for the outermost caller, nearly halves the time to compile.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        helper = _translated(function, signature.args)
        context.add_linking_libs([helper.library])
        return context.call_internal(builder, helper.fndesc, signature, arguments)

    _compiled_as(generate, lambda *arguments: _translated(function, arguments).signature)(function)


class _Unfinished(codegen.JITCodeLibrary):
    """LLVM code that is only ever linked into other code."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


@cache
def _translated(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.forceinline = "numpy", hasattr(function, "is_inlined")
    contexts = cpu_target.typing_context, cpu_target.target_context
    library = _Unfinished(cpu_target.target_context.codegen(), function.__name__)
    return compiler.compile_extra(*contexts, function, arguments, None, flags, {}, library)


def call_through(row: int, otherwise: int | None) -> Any:
    """A function of a state `s` and whole numbers, which calls the code that this row of `s.hooks` names.

    The row has the code's address, and that of the state which it gets before `s`. Where the first is 0, nothing is
    called and the result is `otherwise`. Uncompiled, the row is a part's method or None.
    """

    def call_method(s: Any, *numbers: int) -> Any:
        return s.hooks[row](s, *numbers) if s.hooks[row] else otherwise

    @intrinsic
    def call(typing_context: Any, s: Any, *numbers: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            table, given = arguments[0], cgutils.unpack_tuple(builder, arguments[1])
            hooks = context.make_array(s.fields["hooks"][1])
            rows = hooks(context, builder, _load_field(context, builder, s, table, "hooks")).data
            code, part = (builder.load(builder.gep(rows, [_WORD(2 * row + column)])) for column in (0, 1))
            values = [context.cast(builder, *pair, types.int64) for pair in zip(given, numbers, strict=True)]
            returned = ir.VoidType() if otherwise is None else _WORD
            kind = ir.FunctionType(returned, [_WORD, table.type, *[_WORD] * len(values)])
            result = cgutils.alloca_once_value(builder, _WORD(otherwise or 0))
            with builder.if_then(cgutils.is_not_null(builder, code)):
                answer = builder.call(builder.inttoptr(code, kind.as_pointer()), [part, table, *values])
                if otherwise is not None:
                    builder.store(answer, result)
            return builder.load(result)

        return types.int64(s, types.StarArgTuple.from_types(numbers)), generate

    return call if IS_COMPILED else call_method


def _compiled_as(generate: Callable[..., Any], signature_of: Callable[..., Any]) -> Callable[[Any], Any]:
    """For a function whose machine code comes from `generate`, and not from its body."""

    def register(function: Any) -> Any:
        class Call(AbstractTemplate):
            key = function

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return None if keywords else signature_of(*map(types.unliteral, arguments))

        infer_global(function, types.Function(Call))
        lower_builtin(function, types.VarArg(types.Any))(generate)
        return function

    return register


def _memmove(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    row_bytes = builder.extract_value(array.strides, 0)
    begin, end = (cgutils.pointer_add(builder, array.data, builder.mul(row, row_bytes)) for row in arguments[1:3])
    cgutils.raw_memmove(builder, end, begin, arguments[3], row_bytes)
    return context.get_dummy_value()


def _ctpop(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ctpop(arguments[0])


def _cttz(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.cttz(arguments[0], cgutils.false_bit)


@_compiled_as(_memmove, lambda table, *rows: types.void(table, types.int64, types.int64, types.int64))
def move_rows(table: np.ndarray, source: int, target: int, count: int) -> None:
    """numba would allocate a copy for this assignment."""
    if count < 0 or min(source, target) < 0 or max(source, target) + count > len(table):
        raise IndexError(f"{count} rows can't move from {source} to {target} in a table of {len(table)}")
    table[target : target + count] = table[source : source + count]


@_compiled_as(_ctpop, lambda word: word(word))
def count_bits(word: Any) -> Any:
    return np.int64((int(word) % 2**64).bit_count())


@_compiled_as(_cttz, lambda word: word(word))
def lowest_bit(word: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return count_bits(~int(word) & (int(word) - 1))
