"""The memory layout of samples, keys and nodes.

sample      row << 32 | label. In boosting, the low half is the index of the sample's gradient.
payload     sample index << 1 | (label == 0). Binary classification needs no other label lookup.
packed key  sort key << 32 | payload. Sort keys preserve the order and equality of feature values.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.jit import device_function

MAX_SAMPLES = 2**31 - 1
LOW_HALF = 2**32 - 1
MISSING_KEY = 2**31 - 1  # The largest sort key, so missing values sort last.
NO_FEATURE = -1
NO_BRANCH = -1

# One element of a structured array.
type Record = Any

NODE = np.dtype(
    [
        ("key", np.uint64),  # Seeds the node's random numbers; derived from its path.
        ("first_sum", np.int64),  # Offset of its totals: the weight, then `width` target sums.
        ("min_weight", np.int64),  # The minimum fixed-point weight of a child.
        # In fixed point, a weight is multiplied by `weight_scale`, and a target becomes
        # (target - target_offset) * target_scale * quantization_steps.
        ("weight_scale", np.float64),
        ("target_offset", np.float64),
        ("target_scale", np.float64),
        ("quantization_steps", np.float64),
        ("low", np.float64),  # The minimum and maximum target.
        ("high", np.float64),
        ("penalty", np.float64),  # What regularization subtracts from the gain of any split.
        ("gain", np.float64),  # Of the best split so far, and then that split's priority.
        # The tie-break key of that split, and then its position, which depends on the splitter.
        ("position", np.int64),
        ("parent_sum", np.int64),  # The parent's `first_sum`.
        ("id", np.int32),
        ("parent", np.int32),  # Its ID.
        ("tree", np.int32),  # Index among the trees that grow together.
        ("begin", np.int32),
        ("end", np.int32),
        ("n_remote_samples", np.int32),  # Its samples in other processes.
        ("first_tile", np.int32),
        ("width", np.int32),
        ("depth", np.int32),
        ("candidate_start", np.int32),  # The range of candidate indices to search next.
        ("candidate_stop", np.int32),
        ("parent_width", np.int32),
        ("feature", np.int32),
        ("candidate_index", np.int32),  # Of the split's feature.
        ("n_branches", np.int32),
        ("default_branch", np.int8),  # For missing values, if the splitter chose one.
        ("is_reversed", np.bool_),  # A surrogate that sends low values right.
        ("is_pure", np.bool_),
        ("is_rescaled", np.bool_),  # Its fixed-point scales differ from its parent's.
    ],
    align=True,
)

# Columns of `partition_results`, in which a device reports the result of each node's split.
PARTITION_RESULT_COLUMNS = 6
N_LEFT, LOWER_REF, UPPER_REF, DEFAULT_BRANCH, LIST_START, LIST_LENGTH = range(
    PARTITION_RESULT_COLUMNS
)
UPPER_IS_MISSING = -1


class Tiling(NamedTuple):
    """A level's nodes, divided into tiles of at most `length` samples."""

    nodes: StructArray
    node_of_tile: Array
    length: int


@device_function
def get_tile_range(tiling: Tiling, tile: int) -> tuple[int, int, int]:
    """Return a tile's node ID and the range of its samples."""
    node_id = to_int64(tiling.node_of_tile[to_uint64(tile)])
    node = tiling.nodes[to_uint64(node_id)]
    begin = node["begin"] + (tile - node["first_tile"]) * tiling.length
    return node_id, begin, min(begin + tiling.length, to_int64(node["end"]))


@device_function
def count_tiles(node: Record, length: int) -> int:
    """Return at least 1: a node with only remote samples needs a tile to report its split."""
    n_samples = to_int64(node["end"]) - node["begin"]
    return (n_samples + length - 1) // length if n_samples > length else to_int64(1)


@device_function
def count_rows(node: Record) -> int:
    return to_int64(node["end"]) - node["begin"] + node["n_remote_samples"]


@device_function
def get_column_index(columns: Array | None, feature: int) -> int:
    """Return a feature's index among one splitter's columns, or a negative number if absent."""
    if columns is None:
        return to_int64(feature)
    return to_int64(columns[to_uint64(feature)]) if feature >= 0 else to_int64(feature)


@device_function
def make_payload(sample_index: int, sample: int) -> int:
    return sample_index << 1 | to_int64(sample & LOW_HALF == 0)


@device_function
def get_sample_index(key: int) -> Any:
    """Return the sample index in a packed key or payload, as an unsigned integer."""
    return to_uint64((key & LOW_HALF) >> 1)


@device_function
def find_category_branch(codes: Array, branches: Array, start: int, count: int, code: int) -> int:
    """Look up `code` in the sorted `codes[start : start + count]`. Return `NO_BRANCH` if absent."""
    while count > 1:
        half = count >> 1
        start += half * to_int64(codes[to_uint64(start + half)] <= code)
        count -= half
    return to_int64(branches[to_uint64(start)]) if codes[to_uint64(start)] == code else NO_BRANCH
