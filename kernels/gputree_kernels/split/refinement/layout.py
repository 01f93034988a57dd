"""The arrays of a pass. A named tuple of arrays is a table, with a column in each field."""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.split.histogram.layout import CountsRows

NO_RANGE = -1
# Columns of a bin's extremes: the distances of its keys from the bin's two ends, plus 1. Both are
# maxima, and 0 in an empty bin.
ABOVE_START, BELOW_END = range(2)


class NodeFeatures(NamedTuple):
    node_indices: Array
    features: Array
    columns: Array
    gain_indices: Array  # Into the lower bounds, of which each node or each node feature has one.


class Ranges(NamedTuple):
    """The ranges of a pass, ordered by node feature and then by key."""

    node_features: Array
    first_bins: Array
    n_bins: Array
    before: Array  # A row per range: the sum of the non-missing samples below it, as one bin.


class SampleLists(NamedTuple):
    """List `i` is `bins[starts[i] : starts[i + 1]]`, to which `bin_offsets[i]` must be added."""

    node_indices: Array
    columns: Array
    starts: Array
    bin_offsets: Array
    bins: Array
    positions: Array | None  # Of the samples. None if each list has all samples of its node.


class Histograms(NamedTuple):
    """A bin has the target's elements, then any sum of deviations, then any row count."""

    elements: Array
    stride: int
    counts_rows: CountsRows
    deviation_offset: int | None
