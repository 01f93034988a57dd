"""Boosting's histogram target: the weight is the hessian, the target sum the negative gradient.

Each sample holds the index of its gradient pair, so nothing is written per level.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array
from gputree_kernels.core.layout import LOW_HALF
from gputree_kernels.core.primitives import prefetch, to_uint64
from gputree_kernels.jit import device_function
from gputree_kernels.targets.numeric import ScalarNumericTarget


@device_function
def get_gradient_pair(gradient_pairs: Array, sample: int) -> tuple[int, int]:
    """Return the fixed-point hessian and negative gradient of `sample`."""
    offset = 2 * (sample & LOW_HALF)
    return gradient_pairs[to_uint64(offset)], gradient_pairs[to_uint64(offset + 1)]


class _GradientFields(NamedTuple):
    gradient_pairs: Array
    row_mask: int  # The bits of a weight that hold its row count, or all bits.
    weights: None = None


class GradientTarget(_GradientFields, ScalarNumericTarget):
    """Quantized gradient pairs, read in place."""

    def get_sample_statistics(self, sample_index: int, sample: int) -> tuple[int, int]:
        return get_gradient_pair(self.gradient_pairs, sample)

    def prefetch_sample(self, sample: int) -> None:
        prefetch(self.gradient_pairs, 2 * (sample & LOW_HALF))

    def decode_row_count(self, weight: int) -> int:
        return weight & self.row_mask
