"""The interface between the grower and a split-finding strategy."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from gputree.training.state.dataset import TrainingData
from gputree.training.state.partition import SamplePartition, ScatterPlan
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.split.gain_ratio import N_SPLIT_INFO
from gputree_kernels.split.presorted import BranchAssignment
from gputree_kernels.split.scan import (
    NO_GAIN,
    NO_TIE_BREAK_KEY,
    SearchResults,
    SplitCandidates,
    SplitContext,
)
from gputree_kernels.targets.surrogate import SurrogateTarget

# Maps a splitter's (features, lower_refs, upper_refs) to the float64 values on either side of each
# threshold. A reference is a row index or a bin index.
type AdjacentValueGetter = Callable[[Array, Array, Array], tuple[Array, Array]]


class Splitter(ABC):
    @property
    def is_recordable(self) -> bool:
        """Whether `search`, `assign_branches` and `partition` only launch, and read nothing."""
        return False

    @property
    def groups_tiles(self) -> bool:
        """Whether it supports `BranchAssignment.grouped`, and needs no branches to partition."""
        return False

    def refine(
        self, frontier: Frontier, samples: SamplePartition, predictions: Array | None
    ) -> Array | None:
        """Complete the records, and any `predictions` by output, where sums do not determine them.

        Return the center of each node's targets, or None if there is nothing to complete.
        """
        return None

    @abstractmethod
    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        """Update the best split of each splittable node, from its candidate features."""

    def search_features(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> SplitCandidates:
        """Return the best split of each candidate feature.

        `context.target` is a `SurrogateTarget` in a search for surrogates.
        """
        raise NotImplementedError

    @abstractmethod
    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        """Write each sample's branch, and list the categories of the categorical splits."""

    def partition(self, frontier: Frontier, samples: SamplePartition) -> None:
        """Follow an in-place partition of `samples` into the children of `frontier`."""
        return None

    @abstractmethod
    def scatter(self, plan: ScatterPlan) -> Splitter:
        """Return a splitter for the samples that `plan` copies. This splitter stays usable."""

    def clone(self, data: TrainingData) -> Splitter:
        """Return a splitter of the same columns, for another thread or for other sample weights."""
        return self


class CompositeSplitter(Splitter):
    """Combines splitters of disjoint sets of columns."""

    def __init__(self, parts: list[Splitter]) -> None:
        self._parts = parts

    @property
    def is_recordable(self) -> bool:
        return all(part.is_recordable for part in self._parts)

    @property
    def groups_tiles(self) -> bool:
        return all(part.groups_tiles for part in self._parts)

    def search(self, frontier: Frontier, context: SplitContext, samples: SamplePartition) -> None:
        for part in self._parts:
            part.search(frontier, context, samples)

    def search_features(
        self, frontier: Frontier, context: SplitContext, samples: SamplePartition
    ) -> SplitCandidates:
        candidates = [part.search_features(frontier, context, samples) for part in self._parts]
        gains, tie_break_keys, split_info = zip(*candidates, strict=True)
        # Each row is one candidate feature, which at most one splitter has written.
        merged_split_info = None if split_info[0] is None else np.sum(split_info, axis=0)
        return SplitCandidates(
            np.max(gains, axis=0), np.min(tie_break_keys, axis=0), merged_split_info
        )

    def assign_branches(
        self, frontier: Frontier, context: SplitContext, assignment: BranchAssignment
    ) -> None:
        for part in self._parts:
            part.assign_branches(frontier, context, assignment)

    def partition(self, frontier: Frontier, samples: SamplePartition) -> None:
        for part in self._parts:
            part.partition(frontier, samples)

    def scatter(self, plan: ScatterPlan) -> Splitter:
        return CompositeSplitter([part.scatter(plan) for part in self._parts])

    def clone(self, data: TrainingData) -> Splitter:
        return CompositeSplitter([part.clone(data) for part in self._parts])


def is_surrogate_search(context: SplitContext) -> bool:
    return isinstance(context.target, SurrogateTarget)


class FeatureResults:
    """The device arrays of `search_features`, with a row per candidate and a column per node."""

    def __init__(self, device: Device, context: SplitContext, shape: tuple[int, int]) -> None:
        xp, size, self._shape = device.xp, shape[0] * shape[1], shape
        split_info = None if is_surrogate_search(context) else xp.zeros((*shape, N_SPLIT_INFO))
        self.arrays = SearchResults(
            xp.full(size, NO_GAIN), xp.full(size, NO_TIE_BREAK_KEY), split_info
        )

    def read(self) -> SplitCandidates:
        gains, keys, split_info, _ = self.arrays
        keys = to_host(keys).reshape(self._shape)
        gains = np.where(keys == NO_TIE_BREAK_KEY, NO_GAIN, to_host(gains).reshape(self._shape))
        return SplitCandidates(gains, keys, None if split_info is None else to_host(split_info))
