"""SIMD and prefetch instructions that Numba does not emit by itself, written as LLVM IR."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gputree_kernels.pipeline import CAN_COMPRESS_SYMBOL

_intrinsic: Any = intrinsic

VECTOR_KEYS = 8
KEYS_AT_ONCE = 2 * VECTOR_KEYS

_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_KEYS, _PAYLOADS = ir.VectorType(_I64, VECTOR_KEYS), ir.VectorType(_I32, VECTOR_KEYS)


def _get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def broadcast_scalar(builder: Any, value: Any, length: int) -> Any:
    vector = ir.VectorType(value.type, length)(ir.Undefined)
    for lane in range(length):
        vector = builder.insert_element(vector, value, _I32(lane))
    return vector


@_intrinsic
def can_compress(typing_context: Any) -> Any:
    """Return whether the target CPU has a vector compress instruction. LLVM folds the call."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(_I1, [])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, CAN_COMPRESS_SYMBOL), []
        )

    return types.boolean(), generate


@_intrinsic
def prefer_avx512(typing_context: Any) -> Any:
    """Mark the calling kernel as faster with AVX-512, so that it is also precompiled for that."""

    def generate(context: Any, *_: Any) -> None:
        context.active_code_library.prefers_avx512 = True

    return types.void(), generate


def _compress(builder: Any, vector: Any, mask: Any) -> Any:
    """Move the elements of `vector` that `mask` selects to the front."""
    vector_type = vector.type
    name = f"llvm.experimental.vector.compress.v{vector_type.count}{vector_type.element}"
    function_type = ir.FunctionType(vector_type, [vector_type, mask.type, vector_type])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, [vector, mask, vector_type(ir.Undefined)])


@_intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array_struct = context.make_array(array)(context, builder, arguments[0])
        address = cgutils.get_item_pointer(context, builder, array, array_struct, [arguments[1]])
        address = builder.bitcast(address, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        read_access, max_locality, data_cache = _I32(0), _I32(3), _I32(1)
        builder.call(function, [address, read_access, max_locality, data_cache])

    return types.void(array, types.int64), generate


@_intrinsic
def add_pair(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Implement `primitives.add_pair` as one 128-bit load, addition and store."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = builder.insert_element(
            broadcast_scalar(builder, arguments[2], 2), arguments[3], _I32(1)
        )
        address = builder.gep(
            _get_data_pointer(context, builder, array, arguments[0]), [arguments[1]]
        )
        address = builder.bitcast(address, pair.type.as_pointer())
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(array, types.int64, types.int64, types.int64), generate


@_intrinsic
def count_below(typing_context: Any, sorted_values: Any, start: Any, value: Any) -> Any:
    """Compare 16 elements at once. A binary search would mispredict at every step."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(arguments[2].type, 16)
        address = builder.gep(
            _get_data_pointer(context, builder, sorted_values, arguments[0]), [arguments[1]]
        )
        elements = builder.load(builder.bitcast(address, vector.as_pointer()), align=4)
        values = broadcast_scalar(builder, arguments[2], 16)
        compare = (
            builder.icmp_signed
            if sorted_values.dtype in types.integer_domain
            else builder.fcmp_ordered
        )
        is_below = builder.bitcast(compare("<", elements, values), ir.IntType(16))
        return builder.ctpop(builder.zext(is_below, _I64))

    return types.int64(sorted_values, types.int64, sorted_values.dtype), generate


@_intrinsic
def list_set_bits(typing_context: Any, word: Any, base: Any, out: Any, out_start: Any) -> Any:
    """Implement `primitives.list_set_bits` for 16-bit `out`, 16 bits at a time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, base, _, out_start = arguments
        out_pointer = builder.gep(
            _get_data_pointer(context, builder, out, arguments[2]), [out_start]
        )
        int32_vector, int16_vector = ir.VectorType(_I32, 16), ir.VectorType(ir.IntType(16), 16)
        bases, count = broadcast_scalar(builder, builder.trunc(base, _I32), 16), _I64(0)
        for offset in range(0, 64, 16):
            bits = builder.trunc(builder.lshr(word, _I64(offset)), ir.IntType(16))
            indices = builder.add(bases, int32_vector(list(range(offset, offset + 16))))
            compressed = _compress(builder, indices, builder.bitcast(bits, ir.VectorType(_I1, 16)))
            address = builder.bitcast(builder.gep(out_pointer, [count]), int16_vector.as_pointer())
            builder.store(builder.trunc(compressed, int16_vector), address, align=2)
            count = builder.add(count, builder.ctpop(builder.zext(bits, _I64)))
        return count

    return types.int64(types.int64, types.int64, out, types.int64), generate


@_intrinsic
def partition_vector(
    typing_context: Any,
    keys: Any,
    start: Any,
    count: Any,
    limit: Any,
    left: Any,
    scratch: Any,
    right: Any,
) -> Any:
    """Implement `primitives.partition_eight`. Masks prevent access beyond the `count` keys."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        key_pointer, scratch_pointer = (
            _get_data_pointer(context, builder, signature.args[k], arguments[k]) for k in (0, 5)
        )
        _, start, count, limit, left, _, right = arguments

        def get_vector_pointer(pointer: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(pointer, [index]), _KEYS.as_pointer())

        def call_masked(name: str, result: Any, *values: Any) -> Any:
            function_type = ir.FunctionType(result, [value.type for value in values])
            name = f"llvm.masked.{name}.v8i64.p0"
            return builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, name), values
            )

        lane_indices = _KEYS(list(range(VECTOR_KEYS)))
        is_key = builder.icmp_signed(
            "<", lane_indices, broadcast_scalar(builder, count, VECTOR_KEYS)
        )
        limits = broadcast_scalar(builder, limit, VECTOR_KEYS)
        loaded_keys = call_masked(
            "load", _KEYS, get_vector_pointer(key_pointer, start), _I32(8), is_key, limits
        )
        is_below = builder.icmp_signed("<", loaded_keys, limits)
        below = _compress(builder, loaded_keys, is_below)
        call_masked(
            "store", ir.VoidType(), below, get_vector_pointer(key_pointer, left), _I32(8), is_key
        )
        builder.store(
            _compress(builder, loaded_keys, builder.not_(is_below)),
            get_vector_pointer(scratch_pointer, right),
            align=8,
        )
        return builder.ctpop(builder.zext(builder.bitcast(is_below, ir.IntType(8)), _I64))

    int64 = types.int64
    return int64(keys, int64, int64, int64, int64, scratch, int64), generate


@_intrinsic
def partition_vectors(
    typing_context: Any,
    elements: Any,
    start: Any,
    new_payloads: Any,
    middle: Any,
    left: Any,
    right: Any,
) -> Any:
    """Apply `split.presorted.partition_tile` to `KEYS_AT_ONCE` keys, and count the left ones.

    It stores full vectors, so both destinations must have capacity for all the keys.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        key_pointer = _get_data_pointer(context, builder, elements, arguments[0])
        payload_pointer = _get_data_pointer(context, builder, new_payloads, arguments[2])
        _, start, _, middle, left, right = arguments
        limits = broadcast_scalar(builder, builder.shl(middle, _I64(1)), VECTOR_KEYS)

        def get_vector_pointer(index: Any) -> Any:
            return builder.bitcast(builder.gep(key_pointer, [index]), _KEYS.as_pointer())

        def remap_keys(vector_start: Any) -> tuple[Any, Any]:
            # Scalar loads are faster than a gather on AMD, and on patched Intel cores.
            payloads = _PAYLOADS(ir.Undefined)
            for lane in range(VECTOR_KEYS):
                key = builder.load(
                    builder.gep(key_pointer, [builder.add(vector_start, _I64(lane))])
                )
                sample_index = builder.lshr(builder.zext(builder.trunc(key, _I32), _I64), _I64(1))
                payload = builder.load(builder.gep(payload_pointer, [sample_index]))
                payloads = builder.insert_element(payloads, payload, _I32(lane))
            payloads = builder.zext(payloads, _KEYS)
            keys = builder.load(get_vector_pointer(vector_start), align=8)
            sort_keys = builder.and_(keys, _KEYS([-1 << 32] * VECTOR_KEYS))
            return builder.or_(sort_keys, payloads), builder.icmp_signed("<", payloads, limits)

        starts = [
            builder.add(start, _I64(offset)) for offset in range(0, KEYS_AT_ONCE, VECTOR_KEYS)
        ]
        first_left = left
        for keys, is_left in list(map(remap_keys, starts)):
            for mask, index in ((is_left, left), (builder.not_(is_left), right)):
                builder.store(_compress(builder, keys, mask), get_vector_pointer(index), align=8)
            count = builder.zext(builder.ctpop(builder.bitcast(is_left, ir.IntType(8))), _I64)
            left = builder.add(left, count)
            right = builder.add(right, builder.sub(_I64(VECTOR_KEYS), count))
        return builder.sub(left, first_left)

    int64 = types.int64
    return int64(elements, int64, new_payloads, int64, int64, int64), generate
