"""A lock-free work queue that divides a launch among threads without the GIL.

Waking a sleeping thread takes longer than most launches run. So the launching thread submits its
work in native code, and workers poll the queue for a few milliseconds before they sleep.
"""

from __future__ import annotations

import ctypes
import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gputree_kernels.backends.cpu.pool import MAX_THREADS
from gputree_kernels.core.arrays import Array, Int64Array, allocate_aligned
from gputree_kernels.core.thread_group import SingleThread
from gputree_kernels.jit import compile_for_cpu, device_function

_intrinsic: Any = intrinsic
_I64 = ir.IntType(64)

ARGUMENT_WORDS = 512  # The size of a copy of a kernel's arguments.
# Indices into the queue. The submitter writes the first cache line, and the workers the second.
# The state is n_workers << 32 | the end of the unclaimed chunks << 16 | their start.
QUEUE_STATE, LOOP, ARGUMENTS, FIRST_ITEM, N_ITEMS, N_CHUNKS = range(6)
N_DONE, YIELD_FUNCTION, IS_AWAKE = 16, 32, 48
POLLS_PER_YIELD = 4000  # About 2 us. A yield takes longer than many launches run.
MAX_SPIN_COUNT = 1500  # Yields on an empty queue before a worker sleeps.


def make_work_queue() -> Array:
    queue = allocate_aligned((IS_AWAKE + MAX_THREADS,), np.int64)
    if sys.platform == "win32":
        yield_function = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_function = ctypes.CDLL(None).sched_yield
    queue[YIELD_FUNCTION] = ctypes.cast(yield_function, ctypes.c_void_p).value or 0
    return queue


def _get_loop_type(context: Any) -> Any:
    """Return the type of `loop(arguments_address, start, stop, worker_id)`."""
    return context.call_conv.get_function_type(types.none, [types.int64] * 4)


@_intrinsic
def pack_loop(typing_context: Any, kernel: Any, arguments: Any, buffer: Any) -> Any:
    """Copy `arguments` to `buffer`. Return the addresses of a loop over items, and of the copy."""
    group_type = types.NamedUniTuple(types.int64, 1, SingleThread)
    kernel_signature = typing_context.resolve_function_type(
        kernel, (types.int64, group_type, *arguments), {}
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= 8 * ARGUMENT_WORDS
        data = context.make_array(buffer)(context, builder, values[2]).data
        copy = builder.bitcast(data, values[1].type.as_pointer())
        builder.store(values[1], copy, align=8)
        loop = ir.Function(
            builder.module, _get_loop_type(context), builder.module.get_unique_name("loop")
        )
        loop.linkage = "internal"
        inner = ir.IRBuilder(loop.append_basic_block())
        address, start, stop, worker_id = context.call_conv.get_arguments(loop)
        kernel_arguments = cgutils.unpack_tuple(
            inner, inner.load(inner.inttoptr(address, copy.type), align=8), len(arguments)
        )
        group = context.make_tuple(inner, group_type, [worker_id])
        with cgutils.for_range(inner, stop, start=start) as items:
            context.get_function(kernel, kernel_signature)(
                inner, [items.index, group, *kernel_arguments]
            )
        context.call_conv.return_native_none(inner)
        addresses = [builder.ptrtoint(pointer, _I64) for pointer in (loop, copy)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(kernel, arguments, buffer), generate


@_intrinsic
def call_loop(
    typing_context: Any, loop: Any, arguments: Any, start: Any, stop: Any, worker_id: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function = builder.inttoptr(values[0], _get_loop_type(context).as_pointer())
        results = [
            cgutils.alloca_once(builder, pointer_type.pointee)
            for pointer_type in _get_loop_type(context).args[:2]
        ]
        builder.call(function, [*results, *values[1:]])  # Kernels never raise.

    return types.void(*[types.int64] * 5), generate


@_intrinsic
def load_int64(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], _I64.as_pointer()))

    return types.int64(types.int64), generate


@_intrinsic
def _call_function(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(
            builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), []).as_pointer()), []
        )

    return types.void(types.int64), generate


def _get_element_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]]
    )


@_intrinsic
def _atomic_load(typing_context: Any, queue: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(
            _get_element_pointer(context, builder, signature, values), "seq_cst", 8
        )

    return types.int64(queue, types.int64), generate


@_intrinsic
def _compare_and_swap(typing_context: Any, queue: Any, index: Any, old: Any, new: Any) -> Any:
    """Set `queue[index]` to `new` if it equals `old`, and return whether it did."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_element_pointer(context, builder, signature, values)
        return builder.extract_value(builder.cmpxchg(pointer, *values[2:], "seq_cst"), 1)

    return types.boolean(queue, types.int64, types.int64, types.int64), generate


@device_function
def _atomic_increment(queue: Int64Array, index: int, value: int) -> None:
    old = _atomic_load(queue, index)
    while not _compare_and_swap(queue, index, old, old + value):
        old = _atomic_load(queue, index)


@device_function
def _run_queued_chunks(queue: Int64Array, worker_id: int) -> bool:
    """Claim and run chunks until none is left, and return whether there were any.

    Odd workers claim from the end and even ones from the start, so data tends to stay in cache.
    """
    n_claimed = 0
    while True:
        state = _atomic_load(queue, QUEUE_STATE)
        start, end = state & 0xFFFF, state >> 16 & 0xFFFF
        if start == end or worker_id >= state >> 32:
            break
        chunk, new_state = (end - 1, state - 0x10000) if worker_id & 1 else (start, state + 1)
        if _compare_and_swap(queue, QUEUE_STATE, state, new_state):
            # The submitted work does not change until this chunk is reported as done.
            item_start = queue[FIRST_ITEM] + queue[N_ITEMS] * chunk // queue[N_CHUNKS]
            item_stop = queue[FIRST_ITEM] + queue[N_ITEMS] * (chunk + 1) // queue[N_CHUNKS]
            call_loop(queue[LOOP], queue[ARGUMENTS], item_start, item_stop, worker_id)
            n_claimed += 1
    if n_claimed:
        _atomic_increment(queue, N_DONE, n_claimed)
    return n_claimed > 0


@device_function
def submit_work(
    queue: Int64Array,
    loop: int,
    arguments: int,
    start: int,
    stop: int,
    n_chunks: int,
    n_workers: int,
) -> None:
    """Run the items from `start` to `stop` in equal chunks, with any workers that are awake."""
    queue[LOOP], queue[ARGUMENTS], queue[N_CHUNKS] = loop, arguments, n_chunks
    queue[FIRST_ITEM], queue[N_ITEMS] = start, stop - start
    n_done = _atomic_load(queue, N_DONE) + n_chunks
    _atomic_increment(
        queue, QUEUE_STATE, (n_workers << 32 | n_chunks << 16) - _atomic_load(queue, QUEUE_STATE)
    )
    _run_queued_chunks(queue, 0)
    n_polls = 0
    while _atomic_load(queue, N_DONE) < n_done:
        n_polls += 1
        if n_polls % POLLS_PER_YIELD == 0:
            _call_function(queue[YIELD_FUNCTION])


@compile_for_cpu
def run_worker(queue: Int64Array, worker_id: int, max_spin_count: int) -> None:
    n_polls = 0
    while n_polls < max_spin_count * POLLS_PER_YIELD:
        n_polls = 1 if _run_queued_chunks(queue, worker_id) else n_polls + 1
        if n_polls % POLLS_PER_YIELD == 0:
            _call_function(queue[YIELD_FUNCTION])
    queue[IS_AWAKE + worker_id] = 0
