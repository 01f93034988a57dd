"""Random numbers as pure functions of a node's key, so that scheduling cannot change them."""

from __future__ import annotations

import numpy as np

from gputree_kernels.core.layout import Record
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.jit import device_function

# Values of `shuffling`: how a node orders the features. If it searches all of them, only
# tie-breaking depends on the order, and a rotation suffices.
IN_ORDER, ROTATED, PERMUTED = range(3)

# SplitMix64's constants.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)


@device_function
def derive_key(key: int, branch: int) -> int:
    mixed = to_uint64(key) + _STEP * to_uint64(branch + 1)
    mixed = (mixed ^ mixed >> to_uint64(30)) * _FIRST_MIX
    mixed = (mixed ^ mixed >> to_uint64(27)) * _SECOND_MIX
    return mixed ^ mixed >> to_uint64(31)


@device_function
def derive_seed(seed: int, index: int) -> int:
    """Return a tree's seed. It has 63 bits, so that `random_state` accepts it."""
    return derive_key(derive_key(seed, 1), index) >> to_uint64(1)


@device_function
def sample_uniform_value(key: int, draw_index: int) -> float:
    """Return a number in [0, 1). `key` is inverted, because `key` itself seeds the tree's nodes."""
    bits = derive_key(~key, draw_index)
    return multiply_unfused(float(to_int64(bits >> to_uint64(11))), 2.0**-53)


@device_function
def _rotate_feature(node: Record, feature: int, n_features: int, sign: int) -> int:
    """Add a random offset modulo `n_features`, so that each candidate is uniformly distributed."""
    offset = to_int64((node["key"] >> to_uint64(32)) * to_uint64(n_features) >> to_uint64(32))
    feature += offset if sign > 0 else n_features - offset
    return feature - n_features * to_int64(feature >= n_features)


@device_function
def _hash_half(node: Record, half: int, is_tabulated: bool, round_index: int) -> int:
    if is_tabulated:  # One word tabulates the round function, and does not depend on `half`.
        return to_int64(derive_key(node["key"], round_index) >> to_uint64(half << 2))
    return to_int64(derive_key(node["key"], half << 3 | round_index) >> to_uint64(32))


@device_function
def _walk_cycle(
    node: Record, index: int, n_features: int, sign: int, half_bits: int, is_tabulated: bool
) -> int:
    mask = (1 << half_bits) - 1
    while True:
        upper, lower = index >> half_bits, index & mask
        for step in range(1, 7):
            if sign > 0:
                upper, lower = lower, upper ^ _hash_half(node, lower, is_tabulated, step) & mask
            else:
                upper, lower = lower ^ _hash_half(node, upper, is_tabulated, 7 - step) & mask, upper
        index = upper << half_bits | lower
        if index < n_features:
            return index


@device_function
def _permute_index(node: Record, index: int, n_features: int, sign: int) -> int:
    """Apply the node's permutation of the indices below `n_features`, or its inverse.

    A keyed Feistel network permutes a range whose size is a power of four. It is applied until the
    result is below `n_features` (cycle walking).
    """
    half_bits = 2
    while 1 << 2 * half_bits < n_features:
        half_bits += 1
    if half_bits <= 4:  # With a constant argument, the compiler computes the tables only once.
        return _walk_cycle(node, index, n_features, sign, half_bits, True)
    return _walk_cycle(node, index, n_features, sign, half_bits, False)


@device_function
def sample_feature(node: Record, candidate_index: int, n_features: int, shuffling: int) -> int:
    """Return the feature at `candidate_index` in the node's permutation of all features."""
    index = to_int64(candidate_index)
    if shuffling == PERMUTED:
        index = _permute_index(node, index, n_features, 1)
    return index if shuffling == IN_ORDER else _rotate_feature(node, index, n_features, 1)


@device_function
def find_candidate_index(node: Record, feature: int, n_features: int, shuffling: int) -> int:
    """The inverse of `sample_feature`."""
    index = feature if shuffling == IN_ORDER else _rotate_feature(node, feature, n_features, -1)
    return _permute_index(node, index, n_features, -1) if shuffling == PERMUTED else index


@device_function
def sample_fraction(node: Record, feature: int, index: int) -> float:
    """Return a uniform number in [0, 1), determined by the node, `feature` and `index`."""
    bits = derive_key(derive_key(node["key"], feature << 3 | 7), index)
    return multiply_unfused(float(to_int64(bits >> to_uint64(11))), 2.0**-53)
