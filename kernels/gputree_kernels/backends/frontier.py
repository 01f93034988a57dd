"""The host's handle on the frontier: it owns the device arrays, and grows them on demand."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from gputree_kernels.backends.base import Device, Level
from gputree_kernels.backends.launcher import Count, KernelFunction, Launcher
from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.frontier import (
    CAPACITY,
    LISTED_CATEGORIES,
    MAX_COPIED_SUMS,
    MAX_COPIES,
    MIN_SEARCH_ITEMS,
    N_ARRAY_KINDS,
    N_NODES,
    N_SAMPLES,
    N_SUMS,
    N_TILES,
    NODES,
    RECORD,
    RECORDS,
    REQUIRED,
    SEARCH_WORK,
    SUMS,
    TILE_LENGTH,
    FrontierArrays,
)
from gputree_kernels.core.layout import NODE, PARTITION_RESULT_COLUMNS, Tiling
from gputree_kernels.grow.nodes import reduce_candidates, schedule_search
from gputree_kernels.split.scan import NO_GAIN, NO_TIE_BREAK_KEY, SearchResults

NODE_WORK = 20  # Of a kernel that takes one node per item.


class Workspace:
    """Device arrays by name. Trees that grow one after another reuse them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._arrays: dict[Hashable, Array] = {}
        self._scratch_names: set[Hashable] = set()
        self.capacities: list[int] = []  # Of the last frontier.

    def get_array(
        self,
        name: Hashable,
        length: int,
        dtype: Any = np.int64,
        row_shape: tuple[int, ...] = (),
        fill_value: Any = None,
        is_scratch: bool = False,
    ) -> Array:
        """Return an array of at least `length` rows. It keeps its content unless it is scratch.

        New rows have `fill_value`, unless that is None.
        """
        old = self._arrays.get(name)
        if old is not None and len(old) >= length:
            return old
        array = self._arrays[name] = self._device.allocate((length, *row_shape), dtype, fill_value)
        if is_scratch:
            self._scratch_names.add(name)
        elif old is not None:
            self._device.write(array[: len(old)], old)
        return array

    def release_scratch(self) -> None:
        while self._scratch_names:
            del self._arrays[self._scratch_names.pop()]


class FrontierSizes(NamedTuple):
    n_trees: int
    n_samples: int
    max_nodes: int  # Of one level.
    reports_left_sums: bool


class Frontier:
    """The nodes that are processed together, with the launcher to which work on them goes."""

    def __init__(
        self, device: Device, workspace: Workspace, sizes: FrontierSizes, status: Array
    ) -> None:
        """`status` is the initial status array, on the host, with its constants and capacities."""
        self.device, self.sizes, self.workspace = device, sizes, workspace
        self.launcher: Launcher = device
        self.get_array = workspace.get_array
        self.capacities: list[int] = status[CAPACITY:].tolist()
        self.tile_length, self.max_copies = int(status[TILE_LENGTH]), int(status[MAX_COPIES])
        self._max_copied_sums = int(status[MAX_COPIED_SUMS])
        self.min_search_items = int(status[MIN_SEARCH_ITEMS])
        self.status = device.upload(status)
        self._bind_arrays()

    def _bind_arrays(self) -> None:
        get_array, n_nodes = self.get_array, self.capacities[NODES]
        self.workspace.capacities = self.capacities
        self.max_tiles = n_nodes + self.sizes.n_samples // self.tile_length
        self.arrays = FrontierArrays(
            self.status,
            get_array("nodes", n_nodes, NODE),
            get_array("node_of_tile", self.max_tiles, np.int32),
            get_array("totals", self.capacities[SUMS]),
            get_array("records", self.capacities[RECORDS], RECORD),
            get_array("root_weights", self.sizes.n_trees, np.float64),
        )
        self.tiling = Tiling(self.arrays.nodes, self.arrays.node_of_tile, self.tile_length)
        self.partition_results = get_array(
            "partition_results", n_nodes, np.int64, (PARTITION_RESULT_COLUMNS,), is_scratch=True
        )
        self.n_nodes = Count(self.status, N_NODES, min(n_nodes, self.sizes.max_nodes))
        self.n_tiles = Count(self.status, N_TILES, self.max_tiles - n_nodes + self.n_nodes.limit)
        self.n_samples = Count(self.status, N_SAMPLES)

    def get_count(self, position: int) -> Count:
        return Count(self.status, position)

    def count_copied_elements(self, kind: int) -> int:
        """Return the length that holds `N_COPIES` copies of a level's nodes or sums."""
        capacity = self.capacities[kind]
        return max(capacity, self.max_copies * min(capacity, self._max_copied_sums))

    def get_array_by_id(self, name: Hashable, dtype: Any, row_shape: tuple[int, ...] = ()) -> Array:
        return self.get_array(name, self.capacities[RECORDS], dtype, row_shape)

    def get_array_by_index(
        self, name: Hashable, dtype: Any, row_shape: tuple[int, ...] = ()
    ) -> Array:
        """Return scratch with a row per node of the frontier, and one more."""
        return self.get_array(name, self.capacities[NODES] + 1, dtype, row_shape, is_scratch=True)

    @property
    def new_payloads(self) -> Array:
        """The array to which a partition writes each sample's payload for the next level."""
        return self.get_array("new_payloads", self.sizes.n_samples, np.uint32, is_scratch=True)

    @property
    def child_sums(self) -> Array | None:
        """By node ID: the weight and target sum of the left child, then of the right."""
        if not self.sizes.reports_left_sums:
            return None
        return self.get_array_by_id("child_sums", np.int64, (4,))

    @property
    def parent_totals(self) -> Array:
        return self.get_array("parent_totals", self.capacities[SUMS])

    @property
    def listed_categories(self) -> tuple[Array, Array]:
        """The code and the branch of each category of each split."""
        length = self.capacities[LISTED_CATEGORIES]
        return self.get_array("codes", length, np.int32), self.get_array(
            "code_branches", length, np.int32
        )

    def reserve(self, n_samples: int = 0, required: dict[int, int] | None = None) -> None:
        """Grow the arrays for the next level, and to the `required` length of each kind."""
        lengths = self.device.read(self.status[REQUIRED : REQUIRED + N_ARRAY_KINDS]).tolist()
        for kind, length in (required or {}).items():
            lengths[kind] = max(lengths[kind], length)
        self.capacities = [
            capacity if length <= capacity else 2 * length
            for capacity, length in zip(self.capacities, lengths, strict=True)
        ]
        self.device.write(self.status[CAPACITY:], np.array(self.capacities))
        self.sizes = self.sizes._replace(n_samples=max(self.sizes.n_samples, n_samples))
        self._bind_arrays()

    def run_tiles(self, kernel: KernelFunction, *arguments: Any) -> None:
        """Run `kernel(tile, group, tiling, *arguments)` for every tile."""
        self.launcher.run_groups(kernel, self.n_tiles, self.n_samples, self.tiling, *arguments)

    def run_nodes(self, kernel: KernelFunction, *arguments: Any) -> None:
        """Run `kernel(node_index, group, arrays, *arguments)` for every node."""
        work = self.n_nodes.multiply(NODE_WORK)
        self.launcher.run(kernel, self.n_nodes, work, self.arrays, *arguments)

    def run_block(self, kernel: KernelFunction, *arguments: Any) -> None:
        """Run `kernel(0, group, arrays, *arguments)`."""
        self.launcher.run_block(kernel, self.arrays, *arguments)

    def get_records(self, level: Level) -> StructArray:
        """Return the device's records of a level whose node IDs are consecutive."""
        first_id = int(level.nodes["id"][0])
        return self.arrays.records[first_id : first_id + len(level.nodes)]

    @property
    def search_work(self) -> Count:
        return Count(self.status, SEARCH_WORK)

    def get_results(self, n_rows: int, rows_per_part: int) -> SearchResults:
        """Return empty results for `reduce_results` with the same numbers of rows."""
        length = (n_rows + rows_per_part) * self.capacities[NODES]
        length += rows_per_part * self.min_search_items
        left_sums = None
        if self.sizes.reports_left_sums:
            left_sums = self.get_array("left_sums", length, np.int64, (2,), is_scratch=True)
        return SearchResults(
            self.get_array("gains", length, np.float64, (), NO_GAIN, True),
            self.get_array("tie_break_keys", length, np.int64, (), NO_TIE_BREAK_KEY, True),
            None,
            left_sums,
        )

    def reduce_results(self, results: SearchResults, n_rows: int, rows_per_part: int = 0) -> None:
        """Keep the best split of each node: see `reduce_candidates`."""
        work = self.n_nodes.multiply(n_rows + rows_per_part)
        arguments = (self.arrays, results, n_rows, rows_per_part, self.child_sums)
        self.launcher.run_groups(reduce_candidates, self.n_nodes, work, *arguments)

    # The remaining methods wait for the device, so a program cannot record them.

    def read_level(self) -> Level:
        """Return the nodes on the host, with device arrays of exactly the used lengths."""
        status = self.device.read(self.status).tolist()
        nodes = self.arrays.nodes[: status[N_NODES]]
        tiling = Tiling(nodes, self.arrays.node_of_tile[: status[N_TILES]], self.tile_length)
        return Level(self.device.read(nodes), tiling, status[N_SAMPLES], status[N_SUMS])

    def write_nodes(self, nodes: StructArray) -> None:
        """Overwrite the nodes with as many others, which may have other candidate features."""
        self.device.write(self.arrays.nodes[: len(nodes)], nodes)
        self.run_block(schedule_search)

    def replace_nodes(self, nodes: StructArray) -> Self:
        """Return a temporary frontier with the same tiles and a modified copy of the nodes."""
        other = copy.copy(self)
        other.status, device_nodes = self.status.copy(), self.device.upload(nodes)
        other.arrays = self.arrays._replace(status=other.status, nodes=device_nodes)
        other.tiling = self.tiling._replace(nodes=device_nodes)
        other.run_block(schedule_search)
        return other
