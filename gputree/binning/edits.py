"""Applying the user's edits to the points of a scorecard."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from gputree.formatting.options import make_name_lookup
from gputree.model.points import FeaturePoints
from gputree_kernels.core.arrays import Array

_TABLE_COLUMNS = "column", "bin", "points"


def apply_edits(
    features: Sequence[FeaturePoints], names: Sequence[str], edits: Any
) -> list[FeaturePoints]:
    """Return `features` with the `edits` of `Scorecard.replace_points`. `names` is the binner's."""
    edited = [feature._replace(points=feature.points.copy()) for feature in features]
    find_index = make_name_lookup("points", (names[feature.feature] for feature in features))

    def get_points(name: Any) -> Array:
        if (index := find_index(name)) is None:
            raise ValueError(f"points names {name!r}, which is not a column of the scorecard.")
        return edited[index].points

    for name, bin_index, value in _iter_edits(edits, get_points):
        points = get_points(name)
        if not (isinstance(bin_index, Integral) and 0 <= int(bin_index) < len(points)):
            raise ValueError(
                f"points names bin {bin_index!r} of {name!r}, whose bins are 0 to "
                f"{len(points) - 1}."
            )
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(
                f"points gives {value!r} for bin {bin_index} of {name!r}, which is not a finite "
                "number."
            )
        points[int(bin_index)] = value
    return edited


def _iter_edits(edits: Any, get_points: Callable[[Any], Array]) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the column name, bin index and points of each edit."""
    if not isinstance(edits, Mapping):
        if not set(_TABLE_COLUMNS) <= set(getattr(edits, "columns", ())):
            raise TypeError(
                "points must be a dict by column name, or a table with the columns "
                f"{list(_TABLE_COLUMNS)}, not this {type(edits).__name__}."
            )
        yield from zip(*(edits[column] for column in _TABLE_COLUMNS), strict=True)
        return
    for name, values in edits.items():
        bin_count = len(get_points(name))
        if not isinstance(values, Mapping):
            if not (isinstance(values, Collection) and len(values) == bin_count):
                raise ValueError(
                    f"points for {name!r} must be a dict by bin index, or a list of {bin_count} "
                    f"numbers, not {values!r}."
                )
            values = dict(enumerate(values))
        yield from ((name, bin_index, value) for bin_index, value in values.items())
