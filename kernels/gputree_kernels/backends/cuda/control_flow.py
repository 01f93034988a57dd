"""The device side of a `CudaProgram`: its position, and the table of its branches.

The *control* array has the position, which is the index of the step that is to run next, and a
count of finished thread blocks. `STEP_FIELDS` elements follow for each step and for the end of the
program.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gputree_kernels.backends.cuda.thread_groups import cuda
from gputree_kernels.core.arrays import Int64Array
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function

POSITION, FINISHED_BLOCKS = range(HEADER_LENGTH := 2)
(
    CONDITION_ADDRESS,  # 0 unless the step is a branch.
    TARGET_IF_TRUE,
    TARGET_IF_FALSE,
    STREAK,  # How often in a row the condition has been true.
    MAX_STREAK,
) = range(STEP_FIELDS := 5)

_intrinsic: Any = intrinsic


@_intrinsic
def _load_int64(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.IntType(64).as_pointer()))

    return types.int64(types.int64), generate


@device_function
def _follow_branches(control: Int64Array, step: int) -> None:
    """Set the position to the first step from `step` on that is not a branch."""
    row = HEADER_LENGTH + step * STEP_FIELDS
    while control[to_uint64(row + CONDITION_ADDRESS)] != 0:
        is_true = to_int64(_load_int64(control[to_uint64(row + CONDITION_ADDRESS)]) != 0)
        streak = (control[to_uint64(row + STREAK)] + 1) * is_true
        control[to_uint64(row + STREAK)] = streak
        control[to_uint64(row + MAX_STREAK)] = max(control[to_uint64(row + MAX_STREAK)], streak)
        step = control[to_uint64(row + TARGET_IF_FALSE - is_true)]
        row = HEADER_LENGTH + step * STEP_FIELDS
    control[POSITION] = step


@device_function
def finish_launch(control: Int64Array, next_step: int) -> None:
    """Continue the program from `next_step`, in the thread block that finishes last.

    By then, every thread has read the position and written the conditions.
    """
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        cuda.threadfence()
        if cuda.atomic.add(control, FINISHED_BLOCKS, 1) == cuda.gridDim.x - 1:
            cuda.threadfence()
            control[FINISHED_BLOCKS] = 0
            _follow_branches(control, next_step)


@device_function
def advance_program(item: int, group: ThreadGroup) -> None:
    """Do nothing but what the launch's `LaunchGuard.next_step` asks for."""
