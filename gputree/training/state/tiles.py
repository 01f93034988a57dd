"""Division of nodes into tiles. A tile is a range of one node's samples, and one work item."""

from __future__ import annotations

import numpy as np

from gputree_kernels.backends.base import Device, Level
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import Tiling
from gputree_kernels.grow.frontier import write_tile_map


def build_level(
    nodes: Array, n_samples: int, n_sums: int, tile_length: int, device: Device
) -> Level:
    """Divide a copy of the host's `nodes` into tiles on the device."""
    device_nodes = device.upload(nodes.copy())
    n_tiles = int(
        np.maximum(-((nodes["begin"] - nodes["end"]).astype(np.int64) // tile_length), 1).sum()
    )
    node_of_tile = device.xp.empty(n_tiles, np.int32)
    device.run_block(write_tile_map, device_nodes, tile_length, node_of_tile)
    tiling = Tiling(device_nodes, node_of_tile, tile_length)
    return Level(device.read(device_nodes), tiling, n_samples, n_sums)


def count_node_tiles(level: Level) -> Array:
    return np.diff(level.nodes["first_tile"], append=len(level.tiling.node_of_tile))


def compute_offsets(sizes: Array) -> Array:
    """Return the exclusive prefix sum of `sizes`, followed by their total."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def expand_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `range(start, start + length)` for each range."""
    ends = lengths.cumsum()
    return (starts + lengths - ends).repeat(lengths) + np.arange(ends[-1] if len(ends) else 0)
