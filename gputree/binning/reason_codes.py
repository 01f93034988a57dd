"""Reason codes: the features in which a sample's points fall furthest below a baseline."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gputree_kernels.core.arrays import Array

BASELINES = ("max", "mean")
_RELATIVE_RESOLUTION = 2.0**-40  # Of the largest points. Smaller differences are rounding errors.


def compute_shortfalls(points: list[Array], weights: list[Array], baseline: str) -> list[Array]:
    """Return for each feature how far each bin's points are below the baseline, in common units.

    `weights` are the bins' training weights. An empty bin cannot be the "max" baseline.
    """
    unit = _RELATIVE_RESOLUTION * max(np.abs(values).max() for values in points) or 1.0
    shortfalls = []
    for values, bin_weights in zip(points, weights, strict=True):
        is_max = baseline == "max"
        reference = values[bin_weights > 0].max() if is_max else np.average(values, 0, bin_weights)
        shortfalls.append(np.rint((reference - values) / unit))
    return shortfalls


def rank_largest(columns: Iterable[Array], row_count: int, count: int) -> Array:
    """Return per row the indices of the `count` columns with the largest positive values, or -1.

    Of equal values the first column ranks higher. Only one column is in memory at a time.
    """
    values, indices = np.zeros((count, row_count)), np.full((count, row_count), -1)
    for index, column in enumerate(columns):
        for rank in reversed(range(min(index + 1, count))):  # An insertion into each sorted row.
            is_larger = column > values[rank]
            for ranked, new in ((values, column), (indices, index)):
                if rank + 1 < count:
                    np.copyto(ranked[rank + 1], ranked[rank], where=is_larger)
                np.copyto(ranked[rank], new, where=is_larger)
    return indices.T
