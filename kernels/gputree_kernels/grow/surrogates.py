"""The passes over samples before and after a search for surrogate splits."""

from __future__ import annotations

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import NO_BRANCH, NO_FEATURE, Tiling, get_tile_range
from gputree_kernels.core.primitives import to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.split.presorted import assign_branch
from gputree_kernels.targets import get_sample_weight


@device_function
def write_signed_weights(
    tile: int,
    group: ThreadGroup,
    tiling: Tiling,
    branches: Array,
    weights: Array | None,
    signed_weights: Array,
) -> None:
    """Write each sample's weight, negated if it goes right, or 0 if it has no branch."""
    node_id, begin, end = get_tile_range(tiling, tile)
    if tiling.nodes[node_id]["feature"] != NO_FEATURE:
        for position in range(begin + group.get_rank(), end, group.get_size()):
            branch = to_int64(branches[to_uint64(position)])
            sign = to_int64(branch != NO_BRANCH) * (1 - 2 * branch)
            signed_weights[to_uint64(position)] = sign * get_sample_weight(weights, position << 1)


@device_function
def assign_majority_branch(
    tile: int, group: ThreadGroup, tiling: Tiling, branches: Array, majority_branches: Array
) -> None:
    """Assign the samples that still have no branch to their node's majority branch."""
    node_id, begin, end = get_tile_range(tiling, tile)
    for position in range(begin + group.get_rank(), end, group.get_size()):
        assign_branch(branches, True, position, majority_branches[node_id])
