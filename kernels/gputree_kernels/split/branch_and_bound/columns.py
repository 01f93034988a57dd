"""Reading a table's columns in place, for any numeric dtype and memory layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Record
from gputree_kernels.jit import device_function

_intrinsic: Any = intrinsic

COLUMN = np.dtype([("address", np.int64), ("step", np.int64), ("kind", np.int64)])
_DTYPE_CODES = tuple(map(np.dtype, ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")))


def locate_columns(blocks: Sequence[Array]) -> Array:
    """Return a `COLUMN` record per column of `blocks`. The result does not keep `blocks` alive."""
    columns, start = np.empty(sum(block.shape[1] for block in blocks), COLUMN), 0
    for block in blocks:
        block_columns = columns[start : start + block.shape[1]]
        (row_stride, column_stride) = block.strides
        block_columns["address"] = block.ctypes.data + column_stride * np.arange(len(block_columns))
        block_columns["step"], block_columns["kind"] = row_stride, _DTYPE_CODES.index(block.dtype)
        start += len(block_columns)
    return columns


@_intrinsic
def _load(typing_context: Any, address: Any, dtype_code: Any) -> Any:
    """Load the value at `address`, of type `_DTYPE_CODES[dtype_code]`, as a float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = cgutils.alloca_once(builder, ir.DoubleType())
        exit_block = builder.append_basic_block()
        switch = builder.switch(arguments[1], exit_block)
        for code, dtype in enumerate(_DTYPE_CODES):
            switch.add_case(code, case := builder.append_basic_block())
            builder.position_at_end(case)
            value_type = getattr(types, dtype.name)
            pointer = builder.inttoptr(
                arguments[0], context.get_value_type(value_type).as_pointer()
            )
            builder.store(
                context.cast(builder, builder.load(pointer), value_type, types.float64), value
            )
            builder.branch(exit_block)
        builder.position_at_end(exit_block)
        return builder.load(value)

    return types.float64(types.int64, types.int64), generate


@device_function
def read_value(column: Record, row: int) -> float:
    return _load(column["address"] + row * column["step"], column["kind"])  # type: ignore[no-any-return]
