"""32-bit PTX instructions for shared memory. Numba computes every index and address in 64 bits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_intrinsic: Any = intrinsic
_I32, _U32 = ir.IntType(32), types.uint32
_SHARED_ADDRESS_SPACE = 3
FIRST_QUARTER = 0x4440  # As a selector of `prmt`: byte 0, and three bytes of its second operand.
_SELECT_IF_ABOVE = "{\n.reg .pred temp;\nsetp.gt.u32 temp, $1, $2;\nselp.b32 $0, $3, $4, temp;\n}"


def _emit(builder: Any, instruction: str, constraints: str, operands: Sequence[Any]) -> Any:
    """Emit inline PTX. It has a result if `constraints` starts with "="."""
    result_type = _I32 if constraints.startswith("=") else ir.VoidType()
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.asm(function_type, instruction, constraints, operands, "memory" in constraints)


@_intrinsic
def get_shared_address(typing_context: Any, array: Any) -> Any:
    """Return the byte address, within shared memory, of an array that is there."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        pointer = builder.addrspacecast(data, data.type.pointee.as_pointer(_SHARED_ADDRESS_SPACE))
        return builder.ptrtoint(pointer, _I32)

    return _U32(array), generate


@_intrinsic
def get_global_address(typing_context: Any, array: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, ir.IntType(64))

    return types.int64(array), generate


@_intrinsic
def multiply_add(typing_context: Any, first: Any, second: Any, addend: Any) -> Any:
    """Return `first * second + addend` modulo 2**32.

    NVVM cannot reassociate the instruction, or recompute its result inside a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit(builder, "mad.lo.u32 $0, $1, $2, $3;", "=r,r,r,r", arguments)

    return _U32(_U32, _U32, _U32), generate


@_intrinsic
def extract_quarter(typing_context: Any, word: Any, selector: Any) -> Any:
    """Return element `selector - FIRST_QUARTER` of the four in a 32-bit or 64-bit word."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if word.bitwidth == 32:
            return _emit(builder, "prmt.b32 $0, $1, 0, $2;", "=r,r,r", arguments)
        index = builder.and_(arguments[1], _I32(3))
        shift = builder.zext(builder.shl(index, _I32(4)), arguments[0].type)
        return builder.and_(builder.trunc(builder.lshr(arguments[0], shift), _I32), _I32(0xFFFF))

    return _U32(word, _U32), generate


@_intrinsic
def add_shared(typing_context: Any, address: Any, offset: Any, value: Any, high_offset: Any) -> Any:
    """Add atomically to a 32-bit counter or, unless `high_offset` is None, to a 64-bit counter.

    Only 32-bit atomics are native in shared memory. The low word is at `address + offset`, and the
    high word `high_offset` bytes further. Both offsets must be compile-time constants.
    """
    is_wide = high_offset != types.none

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low = builder.trunc(arguments[2], _I32)
        operands = [*arguments[:2], low]
        if is_wide:
            add = "atom.shared.add.u32 $0, [$1+$2], $3;"
            old = _emit(builder, add, "=r,r,n,r,~{memory}", operands)
            high = builder.trunc(builder.lshr(arguments[2], arguments[2].type(32)), _I32)
            inputs = [old, builder.not_(low), builder.add(high, _I32(1)), high]
            addend = _emit(builder, _SELECT_IF_ABOVE, "=r,r,r,r,r", inputs)  # Adds the carry.
            operands = [arguments[0], builder.add(arguments[1], arguments[3]), addend]
        _emit(builder, "red.shared.add.u32 [$0+$1], $2;", "r,n,r,~{memory}", operands)
        return context.get_dummy_value()

    return types.void(_U32, _U32, types.int64, _U32 if is_wide else types.none), generate


@_intrinsic
def search_shared_sixteen(typing_context: Any, address: Any, value: Any) -> Any:
    """Return the address of the first of 16 sorted floats at `address` that is >= `value`."""
    size, register = value.bitwidth // 8, "f" if value.bitwidth == 32 else "d"
    steps = [
        f"ld.shared.f{value.bitwidth} other, [$0+{(half - 1) * size}];\n"
        f"setp.lt.f{value.bitwidth} temp, other, $2;\n@temp add.u32 $0, $0, {half * size};\n"
        for half in (8, 4, 2, 1)
    ]
    text = f"{{\n.reg .f{value.bitwidth} other;\n.reg .pred temp;\n{''.join(steps)}}}"

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit(builder, text, f"=r,0,{register},~{{memory}}", arguments)

    return _U32(_U32, value), generate


@_intrinsic
def clear_shared(typing_context: Any, address: Any) -> Any:
    """Zero 16 aligned bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        instruction = "st.shared.v4.u32 [$0], {$1, $1, $1, $1};"
        _emit(builder, instruction, "r,r,~{memory}", [arguments[0], _I32(0)])
        return context.get_dummy_value()

    return types.void(_U32), generate


@_intrinsic
def load_shared(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit(builder, "ld.shared.u32 $0, [$1];", "=r,r,~{memory}", arguments)

    return _U32(_U32), generate
