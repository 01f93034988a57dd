"""The sorted columns of exact search. Each device has its own schedule for processing them."""

from __future__ import annotations

from typing import Protocol

from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, Int64Array
from gputree_kernels.split.scan import SearchResults, SplitContext


class PresortedColumns(Protocol):
    is_recordable: bool  # Whether a program can record the methods that take a frontier.

    @property
    def keys(self) -> Array:
        """A row of packed keys per column."""

    @property
    def elements(self) -> Array:
        """`keys` as a flat array, then at least one scratch column. Valid until a partition."""

    def sort(
        self, samples: Int64Array, has_64_bit_keys: list[bool], spans: list[tuple[int, int]]
    ) -> None:
        """Sort each span of each column. 64-bit sort keys are replaced with packed ranks."""

    def partition(self, parents: Frontier, branches: Array) -> None:
        """Follow the partition of the samples. That is deferred until a child is searched."""

    def apply_pending_partition(self, frontier: Frontier) -> None:
        """Apply the deferred partition, so that `keys` holds the sorted columns of `frontier`."""

    def search(
        self, frontier: Frontier, context: SplitContext, per_feature: SearchResults | None = None
    ) -> None:
        """Update the best split of each splittable node, or else each feature's in `per_feature`.

        A gain that is already in `per_feature` is a minimum. If no split reaches it, it stays.
        """
