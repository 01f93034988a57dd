"""An atomic addition by address. numba-cuda's tests for a negative index at every call."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_intrinsic: Any = intrinsic


@_intrinsic
def add_global(typing_context: Any, like: Any, address: Any, value: Any) -> Any:
    """Add to the integer at `address` in global memory, which has the dtype of the array `like`."""
    bits = like.dtype.bitwidth
    instruction = f"red.global.add.u{bits} [$0], $1;"
    constraints = f"l,{'r' if bits == 32 else 'l'},~{{memory}}"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [ir.IntType(64), ir.IntType(bits)])
        builder.asm(function_type, instruction, constraints, arguments[1:], True)
        return context.get_dummy_value()

    return types.void(like, types.int64, like.dtype), generate
