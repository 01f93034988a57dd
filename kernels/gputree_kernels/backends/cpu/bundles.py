"""Bundles: several features with few bins, combined into one column of joint bins.

A large node builds one histogram per bundle, and sums it into one per feature. That takes fewer
additions than adding every sample to every feature.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.primitives import to_uint64
from gputree_kernels.jit import device_function
from gputree_kernels.split.histogram.layout import GAP_BINS, BinnedData, HistogramStorage

MAX_JOINT_BINS = 256
MIN_BUNDLED_ROWS = 1024  # In a smaller node, summing the joint bins costs more than they save.
MAX_BUNDLE_FRACTION = 0.8  # Of the features. With more bundles, none is used.
# Columns of `Bundles.features`. A feature's bin is `joint_bin // DIVISOR % RADIX`.
BUNDLE, DIVISOR, RADIX = range(3)


class Bundles(NamedTuple):
    flat_bins: Array  # A joint bin for each row and bundle. Empty if there are no bundles.
    storage: HistogramStorage  # A buffer for each thread.
    features: Array
    sizes: Array  # Each bundle's number of joint bins.


def make_bundles(
    binned: BinnedData, storage: HistogramStorage, n_parts: int, n_threads: int
) -> Bundles:
    """Bundle the features within each of `n_parts` equal ranges, which different threads build."""
    n_rows, n_features = binned.bins.shape
    features, sizes = np.zeros((n_features, 3), np.int64), list[int]()
    # Only several trees repay the copy, and those have a feature-major one.
    if len(binned.by_feature) and n_rows >= 2 * MIN_BUNDLED_ROWS:
        radices = (binned.by_feature.max(axis=1).astype(np.int64) + 1).tolist()
        for start, stop in pairwise(n_features * part // n_parts for part in range(n_parts + 1)):
            _pack_features(radices, range(start, stop), features, sizes)
    if len(sizes) > MAX_BUNDLE_FRACTION * n_features:
        sizes = []
    joint_bins = np.zeros((len(sizes), n_rows), binned.bins.dtype)
    for feature, (bundle, divisor, radix) in enumerate(features.tolist() if sizes else ()):
        if radix > 1:
            joint_bins[bundle] += binned.by_feature[feature] * divisor
    offsets = np.cumsum([0, *(size + GAP_BINS for size in sizes)])
    length = int(offsets[-1]) * storage.stride
    elements = np.empty(n_threads * length, storage.elements.dtype)
    joint_storage = storage._replace(
        elements=elements, feature_offsets=offsets, buffer_length=length
    )
    return Bundles(joint_bins.T.ravel(), joint_storage, features, np.array(sizes, np.int64))


def _pack_features(radices: list[int], indices: range, features: Array, sizes: list[int]) -> None:
    """Start each bundle with the largest feature that is left, and fill it with the smallest."""
    order = sorted(indices, key=radices.__getitem__)
    start = 0
    while start < len(order):
        feature = order.pop()
        features[feature], size = (len(sizes), 1, radices[feature]), radices[feature]
        while start < len(order) and size * radices[order[start]] <= MAX_JOINT_BINS:
            feature, start = order[start], start + 1
            features[feature], size = (len(sizes), size, radices[feature]), size * radices[feature]
        sizes.append(size)


@device_function
def find_bundle_range(bundles: Bundles, start: int, stop: int) -> tuple[int, int]:
    """Return the range of bundles that covers a range of features."""
    first, last = bundles.features[start, BUNDLE], bundles.features[start, BUNDLE]
    for feature in range(start, stop):
        bundle = bundles.features[to_uint64(feature), BUNDLE]
        first, last = min(first, bundle), max(last, bundle)
    return first, last + 1


@device_function
def add_joint_bins(
    bundles: Bundles, worker_id: int, feature: int, stride: int, histogram: Array
) -> None:
    """Add a thread's joint histogram to that of one of its features."""
    bundle, divisor, radix = bundles.features[feature]
    offset = (
        worker_id * bundles.storage.buffer_length + bundles.storage.feature_offsets[bundle] * stride
    )
    joint = bundles.storage.elements[to_uint64(offset) :]
    position, length = 0, bundles.sizes[bundle] * stride
    while position < length:
        for target in range(0, radix * stride, stride):
            for _ in range(divisor):
                for k in range(stride):
                    histogram[to_uint64(target + k)] += joint[to_uint64(position + k)]
                position += stride
