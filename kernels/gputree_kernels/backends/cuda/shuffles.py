"""Warp shuffles of 64-bit values as inline PTX, in half the instructions of numba-cuda's."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_intrinsic: Any = intrinsic
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_UNPACK = "{\n.reg .b32 low, high;\n.reg .b64 other;\n.reg .pred temp;\nmov.b64 {low, high}, $1;\n"
_BUTTERFLY = (
    "shfl.sync.bfly.b32 low, low, $2, 31, $3;\nshfl.sync.bfly.b32 high, high, $2, 31, $3;\n"
    "mov.b64 $0, {low, high};\n}"
)
_SCAN_STEP = (
    "shfl.sync.up.b32 low|temp, low, $2, 0, -1;\nshfl.sync.up.b32 high, high, $2, 0, -1;\n"
    "mov.b64 other, {low, high};\n@temp add.s64 $0, $0, other;\n}"
)


def _emit_shuffle(builder: Any, text: str, constraints: str, operands: list[Any]) -> Any:
    function_type = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    assembly = ir.InlineAsm(function_type, text, constraints, side_effect=True)
    return builder.call(assembly, operands, attrs=("convergent",))


@_intrinsic
def shuffle_xor(typing_context: Any, value: Any, distance: Any, member_mask: Any) -> Any:
    """Return the `value` of the lane whose index is this lane's XOR `distance`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if value.bitwidth == 32:
            word, text, constraints = _I32, "shfl.sync.bfly.b32 $0, $1, $2, 31, $3;", "=r,r,r,r"
        else:
            word, text, constraints = _I64, _UNPACK + _BUTTERFLY, "=l,l,r,r"
        operands = [builder.bitcast(arguments[0], word), *arguments[1:]]
        result = _emit_shuffle(builder, text, constraints, operands)
        return builder.bitcast(result, arguments[0].type)

    return value(value, types.uint32, types.uint32), generate


@_intrinsic
def scan_warp(typing_context: Any, value: Any) -> Any:
    """Return the sum of `value` over the lanes up to and including this one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total = arguments[0]
        for step in range(5):
            operands = [total, _I32(1 << step)]
            total = _emit_shuffle(builder, _UNPACK + _SCAN_STEP, "=l,0,n", operands)
        return total

    return types.int64(types.int64), generate
