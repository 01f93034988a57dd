"""Compilation of a Python kernel to PTX: everything that is specific to numba-cuda."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.cuda import libdevice
from numba.cuda.compiler import _compile_pyfunc_with_fixup  # type: ignore[attr-defined]
from numba.cuda.extending import (  # type: ignore[attr-defined]
    intrinsic,
    lower_builtin,  # type: ignore[attr-defined]
    overload_method,
)
from numba.extending import overload

from gputree_kernels.backends.cuda.arguments import (
    BLOCK,
    MEDIUM_BLOCK,
    QUAD,
    SINGLE_THREAD,
    SMALL_BLOCK,
    WARP,
    ArgumentType,
    ArrayType,
    LaunchConfig,
    TupleType,
)
from gputree_kernels.backends.cuda.control_flow import finish_launch
from gputree_kernels.backends.cuda.intrinsics import multiply_add, search_shared_sixteen
from gputree_kernels.backends.cuda.thread_groups import (
    Block,
    MediumBlock,
    Quad,
    SmallBlock,
    Warp,
    cuda,
)
from gputree_kernels.backends.launcher import KernelFunction
from gputree_kernels.core import primitives
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import SingleThread, allocate_range
from gputree_kernels.jit import INLINE, interface_methods, register_method

MAX_COPIED_WORDS = 7  # At a time, since each occupies two registers.


def lower_range_next(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Lower `range` iteration without a branch, by advancing the iterator unconditionally.

    Its count stays below 1 once it is exhausted. Numba's lowering tests for a next value twice per
    iteration: inside `iternext`, and again to enter the loop body. NVVM turns the first test into
    selects on every induction variable.
    """
    iterator = context.make_helper(builder, signature.args[0], arguments[0])
    value, count = builder.load(iterator.iter), builder.load(iterator.count)
    builder.store(builder.add(value, iterator.step), iterator.iter)
    builder.store(builder.sub(count, count.type(1), flags=["nsw"]), iterator.count)
    result = context.make_helper(builder, signature.return_type)
    result.first, result.second = value, builder.icmp_signed(">", count, count.type(0))
    return result._getvalue()


def register_range_lowering() -> None:
    """Take precedence over numba-cuda's lowering, which yields the same values."""
    for iterator_type in (types.range_iter32_type, types.range_iter64_type):
        lower_builtin("iternext", iterator_type)(lower_range_next)


def lower_record_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Lower `array[index] = record` to a copy of words. Numba's lowering copies single bytes.

    `index` must not be negative.
    """
    array_type, _, record_type = signature.args
    assert array_type.layout == "C" and array_type.dtype == record_type
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    word_bytes = math.gcd(record_type.size, 8)
    pointer_type = ir.IntType(8 * word_bytes).as_pointer()
    destination = builder.bitcast(builder.gep(data, arguments[1:2]), pointer_type)
    source = builder.bitcast(arguments[2], pointer_type)
    indices = [ir.IntType(32)(index) for index in range(record_type.size // word_bytes)]
    for batch in itertools.batched(indices, MAX_COPIED_WORDS):
        words = [builder.load(builder.gep(source, [index])) for index in batch]
        for index, word in zip(batch, words, strict=True):
            builder.store(word, builder.gep(destination, [index]))
    return context.get_dummy_value()


# NVVM's Branch Distribution pass miscompiles a loop that follows a store of the same form as the
# loop's own: it overwrites the earlier store's index. Seen in NVVM 12.9, 13.0 and 13.5.
NVVM_OPTIONS = {"Xopt": None, "disable-branch-dist": None}

THREAD_GROUPS: dict[int, Any] = {
    SINGLE_THREAD.group_threads: SingleThread,
    QUAD.group_threads: Quad,
    WARP.group_threads: Warp,
    SMALL_BLOCK.group_threads: SmallBlock,
    MEDIUM_BLOCK.group_threads: MediumBlock,
    BLOCK.group_threads: Block,
}

with contextlib.ExitStack() as _undo:
    # numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed, in a module it loads late.
    if "row_stack" not in vars(np):
        vars(np)["row_stack"] = np.vstack
        _undo.callback(vars(np).pop, "row_stack")
    importlib.import_module("numba.cuda.np.arrayobj")


@functools.cache
def _register_for_cuda(method: Callable[..., Any]) -> None:
    register_method(overload_method, method)


def _implement_for_cuda(primitive: Callable[..., Any]) -> Callable[..., Any]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        get_implementation = functools.wraps(function)(lambda *_: function)
        overload(primitive, target="cuda", strict=False, jit_options=INLINE)(get_implementation)
        return function

    return register


@_implement_for_cuda(primitives.multiply_unfused)
def _multiply_unfused(a: float, b: float) -> float:
    return libdevice.dmul_rn(a, b)


@_implement_for_cuda(primitives.atomic_add)
def _atomic_add(array: Any, index: int, value: Any) -> None:
    cuda.atomic.add(array, to_uint64(index), value)


@_implement_for_cuda(allocate_range)
def _allocate_range(group: Any, offset: int, size: int) -> tuple[int, int]:
    start, total = group.scan_with_total(size)
    return offset + start, offset + total


@intrinsic
def _search_sixteen(typing_context: Any, sorted_values: Any, start: Any, value: Any) -> Any:
    """A binary search on a pointer, whose loads have constant offsets."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, word = (
            context.make_array(sorted_values)(context, builder, arguments[0]),
            ir.IntType(64),
        )
        size, first = sorted_values.dtype.bitwidth // 8, builder.gep(values.data, arguments[1:2])
        pointer = builder.bitcast(first, ir.IntType(8).as_pointer())
        for half in (8, 4, 2, 1):
            element = builder.bitcast(builder.gep(pointer, [word((half - 1) * size)]), first.type)
            is_below = builder.fcmp_ordered("<", builder.load(element), arguments[2])
            step = builder.select(is_below, word(half * size), word(0))
            pointer = builder.gep(pointer, [step])
        n_bytes = builder.sub(builder.ptrtoint(pointer, word), builder.ptrtoint(first, word))
        return builder.udiv(n_bytes, word(size), flags=["exact"])

    return types.int64(sorted_values, types.int64, sorted_values.dtype), generate


@overload(primitives.count_below, target="cuda", strict=False, jit_options=INLINE)
def _count_below(sorted_values: Any, start: Any, value: Any) -> Any:
    if isinstance(sorted_values, types.Array):
        return lambda sorted_values, start, value: _search_sixteen(sorted_values, start, value)  # type: ignore[call-arg]
    size = value.bitwidth // 8

    def count_in_shared_memory(sorted_values: Any, start: int, value: float) -> int:
        first = multiply_add(start, size, sorted_values.address)
        return to_int64(np.uint32(search_shared_sixteen(first, value) - first) // np.uint32(size))

    return count_in_shared_memory


# Most values do not change the extreme, and a plain read avoids contention on the atomic.
@_implement_for_cuda(primitives.atomic_max)
def _atomic_max(array: Any, index: int, value: Any) -> None:
    if value > array[index]:
        cuda.atomic.max(array, index, value)


@_implement_for_cuda(primitives.atomic_min)
def _atomic_min(array: Any, index: int, value: Any) -> None:
    if value < array[index]:
        cuda.atomic.min(array, index, value)


@_implement_for_cuda(primitives.prefetch)
def _prefetch(array: Any, index: int) -> None:
    """A GPU hides latency with other warps."""


register_range_lowering()
lower_builtin(operator.setitem, types.Array, types.Integer, types.Record)(lower_record_store)

for _portable in (
    primitives.add_pair,
    primitives.count_less,
    primitives.partition_eight,
    primitives.list_set_bits,
):
    _implement_for_cuda(_portable)(_portable)


def _to_numba_type(argument_type: ArgumentType) -> Any:
    if argument_type is None:
        return types.none
    if isinstance(argument_type, ArrayType):
        return types.Array(
            from_dtype(argument_type.dtype),
            argument_type.ndim,
            "C" if argument_type.is_contiguous else "A",
        )
    if isinstance(argument_type, TupleType):
        return types.BaseTuple.from_types(
            list(map(_to_numba_type, argument_type.members)), argument_type.container
        )
    return from_dtype(argument_type)


def compile_to_ptx(
    kernel: KernelFunction,
    config: LaunchConfig,
    argument_types: TupleType,
    capability: tuple[int, int],
) -> str:
    """Return the PTX of an entry point with the parameters of `CudaDevice.bind`."""
    for method in interface_methods.values():  # Some are defined after this module is imported.
        _register_for_cuda(method)
    group_threads, block_threads, use_grid_stride = config
    group_type = THREAD_GROUPS[group_threads]

    def entry_point(n_items: int, n_groups: int, launch: tuple[Any, ...]) -> None:
        factor, guard, arguments = launch
        thread = to_uint64(cuda.blockIdx.x) * to_uint64(block_threads) + to_uint64(cuda.threadIdx.x)
        item = worker_id = to_int64(thread // to_uint64(group_threads))
        if guard.control[0] != guard.position:
            return
        n_items *= factor.array[to_uint64(factor.position)]
        while worker_id < n_groups and item < n_items:
            kernel(item, group_type(worker_id), *arguments)
            if not use_grid_stride:
                break
            item += n_groups
        if guard.next_step >= 0:
            finish_launch(guard.control, guard.next_step)

    entry_point.__qualname__ = kernel.__name__
    signature = types.void(types.int64, types.int64, _to_numba_type(argument_types))
    # `cuda.compile` does the same, but takes no NVVM options.
    library, _ = _compile_pyfunc_with_fixup(
        entry_point,
        signature,
        device=False,
        abi="numba",
        cc=capability,
        # Only the large blocks need a register limit, which makes other kernels spill. So does
        # room for a second block per multiprocessor.
        launch_bounds=(block_threads, 1) if block_threads > SMALL_BLOCK.block_threads else None,
    )
    if capability < (10, 0):  # Newer targets use another optimizer, which has no such option.
        library._nvvm_options.update(NVVM_OPTIONS)
    (ptx,) = library.get_asm_strs(cc=capability)
    # A short, fixed name: the cache needs nothing but the cubin, and profilers stay readable.
    mangled = re.findall(r"\.entry (\w+)", ptx)[0]
    return str(ptx.replace(mangled, kernel.__name__))
