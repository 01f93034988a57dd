"""CPU instructions for SIMD prediction that Numba has no syntax for, written as LLVM IR.

A *vector* is a Numba value of `VECTOR_BYTES` bytes, which LLVM keeps in SIMD registers. It supports
`&`, `|`, `^`, and shifts of its 64-bit words.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from gputree_kernels.core.intrinsics import broadcast_scalar
from gputree_kernels.jit import INLINE

_intrinsic: Any = intrinsic

VECTOR_BYTES = 64
_WORDS = ir.VectorType(ir.IntType(64), VECTOR_BYTES // 8)

type Vector = Any


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _WORDS)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return cgutils.pointer_add(builder, data, values[1], _WORDS.as_pointer())


@_intrinsic
def load_vector(typing_context: Any, array: Any, byte_offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, values), align=1)

    return _VECTOR(array, types.int64), generate


@_intrinsic
def store_vector(typing_context: Any, array: Any, byte_offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_vector_pointer(context, builder, signature, values), align=1)

    return types.void(array, types.int64, _VECTOR), generate


@_intrinsic
def broadcast_word(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return broadcast_scalar(builder, values[0], _WORDS.count)

    return _VECTOR(types.int64), generate


def _define_operator(function: Any, instruction: str) -> None:
    @_intrinsic
    def apply_instruction(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values)

        return _VECTOR(_VECTOR, _VECTOR), generate

    @overload(function, target="cpu", jit_options=INLINE)
    def select_implementation(left, right):  # type: ignore[no-untyped-def]
        if left == right == _VECTOR:
            return lambda left, right: apply_instruction(left, right)
        return None


_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")


@_intrinsic
def prefetch_address(typing_context: Any, address: Any) -> Any:
    """Start loading a cache line into the L2 cache. `address` may be invalid."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        read_access, l2_locality, data_cache = map(ir.IntType(32), (0, 2, 1))
        arguments = [
            builder.inttoptr(values[0], cgutils.voidptr_t),
            read_access,
            l2_locality,
            data_cache,
        ]
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"),
            arguments,
        )

    return types.void(types.int64), generate


@_intrinsic
def load_element(typing_context: Any, address: Any, index: Any, number_class: Any) -> Any:
    """Return element `index` of the array of `number_class` that starts at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer_type = context.get_data_type(signature.return_type).as_pointer()
        return builder.load(builder.gep(builder.inttoptr(values[0], pointer_type), [values[1]]))

    return number_class.instance_type(types.int64, types.int64, number_class), generate
