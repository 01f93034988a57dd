"""The protocols through which the host uses a device."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from gputree_kernels.backends.launcher import Callback, Count, Launcher, Program
from gputree_kernels.core.arrays import Array, Int64Array, StructArray
from gputree_kernels.core.layout import Tiling
from gputree_kernels.core.sort_keys import BlockTiling
from gputree_kernels.split.histogram.binning import BinSearchTree
from gputree_kernels.split.histogram.layout import BinnedData, HistogramStorage
from gputree_kernels.split.histogram.plan import BatchPlan, BuildShape
from gputree_kernels.split.scan import SplitContext
from gputree_kernels.targets import Target


class Level(NamedTuple):
    """Nodes on the host, and their tiles on the device, for the steps that the host drives."""

    nodes: StructArray
    tiling: Tiling
    n_samples: int
    n_sums: int

    def count_candidates(self) -> int:
        """Return the largest number of features that any node searches next."""
        return int((self.nodes["candidate_stop"] - self.nodes["candidate_start"]).max())


class FrontierTuning(NamedTuple):
    """The constants of the same names in `core.frontier`, and how best-first growth proceeds."""

    max_copies: int
    max_copied_sums: int
    min_search_items: int
    max_search_parts: int
    defers_splits: bool  # A level is so cheap to launch that applying few splits at a time pays.
    capacity_factor: int = 1  # On the initial lengths of the arrays of nodes, records and sums.


class HistogramTuning(NamedTuple):
    budget_bytes: int  # For the histogram pool.
    # Per 128 bins of a feature with two classes. A smaller node uses no pooled buffer.
    min_rows: int
    min_sampled_fraction: float  # Nodes that search fewer of the features use no pooled buffer.
    has_simd: bool  # A thread can evaluate several bins at once.
    has_thread_groups: bool  # A thread group can divide the bins of one feature.


class HistogramJob(NamedTuple):
    plan: BatchPlan
    target: Target
    samples: Int64Array
    parent_totals: Array | None  # Set if children renumber their parent's classes.


class HistogramBuilder(Protocol):
    shape: BuildShape

    def build(
        self, launcher: Launcher, job: HistogramJob, subtract: Callback, is_final: bool
    ) -> None:
        """Compute the planned histograms. `subtract` launches the subtractions.

        With `is_final`, no other process adds to the buffers, so the builder may subtract instead.
        """


class GroupSearch(Protocol):
    """A search in which a thread group divides the bins of one feature."""

    def supports_search(self, context: SplitContext, scanner: Any) -> bool: ...

    def get_min_rows_factor(self, sampled_fraction: float) -> int:
        """Return the factor on the rows that a node needs for a stored histogram."""

    def launch(
        self, launcher: Launcher, n_items: Count, scanner: Any, arguments: tuple[Any, ...]
    ) -> bool:
        """Return whether it also searches the nodes without a stored histogram.

        `arguments` are the batch, split context, storage, binned data and results.
        """


class Device(Launcher, Protocol):
    """The CPU or one GPU: its memory, its kernel launchers and its tuning parameters."""

    @property
    def name(self) -> str: ...

    @property
    def xp(self) -> ModuleType:
        """NumPy or CuPy."""

    @property
    def host_threads(self) -> int:
        """How many CPU threads may prepare its input."""

    def activate(self) -> AbstractContextManager[Any]:
        """Return the context inside which all other methods must be called."""

    def get_free_memory(self) -> int: ...

    def upload(self, array: Array) -> Array:
        """Return `array` on this device, copying it only if it is elsewhere."""

    def allocate(self, shape: tuple[int, ...], dtype: Any, fill_value: Any = None) -> Array:
        """Return a new array, which may be structured. `fill_value` may be a row, or None."""

    def read(self, array: Array) -> Array:
        """Return a device array on the host. On the CPU, that is the array itself."""

    def write(self, destination: Array, source: Array) -> None:
        """Copy a host or device array to a device array of the same shape and dtype."""

    def record(self, function: Callable[[Launcher], object]) -> Program[Any]:
        """Return a program of the launches that `function` makes."""

    def get_frontier_tuning(
        self, n_samples: int, n_features: int, width: int
    ) -> FrontierTuning: ...

    def get_tile_length(self, width: int) -> int:
        """Return the length of tiles that each store `width` sums."""

    def get_tile_multiple(self, n_samples: int) -> int:
        """Return the factor on the tile length for a fit that scans no sorted columns."""

    def get_scatter_tile_length(self, n_branches: int) -> int:
        """Return the length of the tiles in which sorted columns are copied to children."""

    @property
    def column_batch_size(self) -> int:
        """How many features get scratch space, in a search that processes entire columns."""

    @property
    def max_tree_threads(self) -> int:
        """How many host threads can usefully grow trees at once."""

    @property
    def batch_samples(self) -> int:
        """Trees with fewer samples than this are faster to grow several at a time."""

    def set_concurrent_launchers(self, n_launchers: int) -> None:
        """Declare how many host threads launch kernels concurrently from now on."""

    def get_block_tiling(self, block: Array) -> BlockTiling: ...

    def get_group_tiling(self, block: Array) -> BlockTiling:
        """Like `get_block_tiling`, for `run_groups`."""

    def assign_bins(
        self, block: Array, search_tree: BinSearchTree, bins: Array, by_feature: Array | None
    ) -> None:
        """Write the bins of `block` to `bins`, and to its transpose `by_feature` unless None."""

    def count_copies(self, n_elements: int) -> int:
        """Return the number of partial results for a `run_groups` output that all rows add to."""

    def arrange_bins(self, bins: Array) -> Array:
        """Return a matrix of bins as the histogram builder reads it, which may pad its rows."""

    def make_histogram_builder(
        self, storage: HistogramStorage, binned: BinnedData, feature_offsets: Array
    ) -> HistogramBuilder:
        """`feature_offsets` is a host copy of `storage.feature_offsets`."""

    def make_group_search(self, storage: HistogramStorage, max_bins: int) -> GroupSearch | None:
        """Return None if thread groups have one thread."""

    def get_scratch_shape(self, bytes_per_thread: int) -> tuple[int, int]:
        """Return how many groups of `run_groups` get scratch space, and the threads in each."""

    def iter_chunks(self, block: Array) -> Iterable[tuple[int, Array]]:
        """Yield the start row and the device copy of each chunk of rows of a 2-D array."""

    def for_each_column(self, function: Callable[[int], None], shape: tuple[int, int]) -> None:
        """Call `function`, which sorts, for each of `shape[0]` columns of length `shape[1]`."""

    def argsort(self, sort_keys: Array) -> Array: ...

    def get_histogram_tuning(
        self, n_rows: int, n_features: int, is_boosting: bool
    ) -> HistogramTuning: ...

    def estimate_presorted_bytes(self, n_samples: int, n_features: int, width: int) -> int:
        """Estimate the memory of `make_presorted_columns` and of searching its columns."""

    def make_presorted_columns(
        self, n_samples: int, n_features: int, width: int, is_copy: bool
    ) -> Any:
        """Allocate `PresortedColumns`. Copies are made in sequence, and can reuse memory."""
