"""Resolves the `TreeBinner` parameters that can differ by feature into a spec per feature."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import compress, count
from numbers import Real
from typing import Any, cast

import numpy as np

from gputree.binning.edges import Constraint
from gputree.binning.fit import ColumnBinningSpec
from gputree.data.adapters.arrays import is_missing
from gputree.data.adapters.source import Source
from gputree.data.encoding import encode_column
from gputree.data.schema import Column, Schema
from gputree.data.validation import warn_caller
from gputree.estimators.base.parameters import is_integer
from gputree.formatting.options import make_name_lookup
from gputree.model.bins import FIRST_DIRECTIONS
from gputree_kernels.core.arrays import Array

DEFAULT_MAX_BINS = 10
_CONSTRAINT_BY_SIGN: dict[int, Constraint] = {1: "increasing", -1: "decreasing", 0: None}
# By the lowercase name of the dtype in NumPy, pandas, Polars and Arrow.
_NARROW_FLOATS: dict[str, type[np.floating]] = {
    "float32": np.float32,
    "float": np.float32,
    "float16": np.float16,
    "halffloat": np.float16,
}


def collect_unmerged_categories(special_values: Any, category_groups: Any) -> frozenset[Any]:
    """Return the special and grouped values of all features, which need their own codes."""
    if not (category_groups is None or isinstance(category_groups, Mapping)):
        raise ValueError(
            "category_groups must be None or a dict from column to lists of categories, not "
            f"{category_groups!r}."
        )
    if not isinstance(special_values, Mapping):
        special_values = {} if special_values is None else {None: special_values}
    value_lists = [_convert_to_list(values, "special_values") for values in special_values.values()]
    for groups in (category_groups or {}).values():
        value_lists += _convert_to_groups(groups)
    return frozenset(value for values in value_lists for value in values)


def make_binning_specs(
    source: Source, schema: Schema, parameters: Mapping[str, Any]
) -> list[ColumnBinningSpec]:
    """Return each feature's spec. `parameters` are those of the `TreeBinner`."""
    if not ((cuts := parameters["cuts"]) is None or isinstance(cuts, Mapping)):
        raise ValueError(f"cuts must be None or a dict from column to edges, not {cuts!r}.")

    def index_parameter(name: str) -> tuple[dict[int, Any], Any]:
        return _index_by_feature(parameters[name], schema, name)

    constraints, default_constraint = index_parameter("monotonic")
    specials, common_specials = index_parameter("special_values")
    edges, _ = index_parameter("cuts")
    groups, _ = index_parameter("category_groups")
    bin_limits, default_bin_limit = index_parameter("max_bins")
    common = [] if common_specials is None else _convert_to_list(common_specials, "special_values")
    specs = []
    for index, column in enumerate(schema.columns):
        column_name = schema.names[index] if schema.names else index
        constraint = _parse_monotonic(constraints.get(index, default_constraint))
        if column.kind == "category" and index in constraints and constraint in FIRST_DIRECTIONS:
            raise ValueError(
                f"monotonic constrains {column_name!r}, whose categories have no order."
            )
        column_specials = specials.get(
            index, [value for value in common if _is_valid_for_column(value, column)]
        )
        encoded_specials = _encode_values(column_specials, column, column_name, "special_values")
        distinct = np.array(
            list(dict.fromkeys(encoded_specials[encoded_specials == encoded_specials].tolist())),
            np.float64,
        )
        specs.append(
            ColumnBinningSpec(
                column,
                distinct,
                _encode_fixed_edges(edges[index], column, column_name) if index in edges else None,
                _encode_groups(groups[index], column, column_name, distinct)
                if index in groups
                else [],
                int(bin_limits.get(index, default_bin_limit or DEFAULT_MAX_BINS)),
                constraint,
                _get_narrow_float(source, index),
            )
        )
    return specs


def check_max_bins(max_bins: Any) -> None:
    limits = max_bins.values() if isinstance(max_bins, Mapping) else [max_bins]
    if not all(is_integer(limit) and limit >= 2 for limit in limits):
        raise ValueError(
            "max_bins must be an integer of at least 2, or a dict of those by column, not "
            f"{max_bins!r}."
        )


def _get_narrow_float(source: Source, index: int) -> type[np.floating] | None:
    """Read the input's dtype: the `Table` may hold the column widened to float64."""
    column = source.get_column(index)
    dtype = column.dtype if hasattr(column, "dtype") else column.type
    return _NARROW_FLOATS.get(str(getattr(dtype, "subtype", dtype)).lower())


def _index_by_feature(setting: Any, schema: Schema, parameter: str) -> tuple[dict[int, Any], Any]:
    """Return the settings of single features by index, and the setting of all other features."""
    if not isinstance(setting, Mapping):
        return {}, setting
    find_index = make_name_lookup(parameter, schema.names or ())
    values_by_index = {}
    for key, value in setting.items():
        index = key if is_integer(key) and 0 <= key < len(schema.columns) else find_index(key)
        if index is None:
            raise ValueError(f"{parameter} names {key!r}, which is not a column of X.")
        values_by_index[int(index)] = value
    return values_by_index, None


def _parse_monotonic(monotonic: Any) -> Constraint:
    if is_integer(monotonic) and monotonic in _CONSTRAINT_BY_SIGN:
        return _CONSTRAINT_BY_SIGN[monotonic]
    if isinstance(monotonic, str | None) and monotonic in (
        None,
        "adaptive",
        "auto",
        *FIRST_DIRECTIONS,
    ):
        return cast(Constraint, monotonic)
    raise ValueError(
        "monotonic must be None, 'adaptive', 'auto', 'increasing' (1), 'decreasing' (-1), 'peak', "
        f"'valley', or a dict of those by column, not {monotonic!r}."
    )


def _is_list(values: Any) -> bool:
    return isinstance(values, Collection) and not isinstance(values, str | bytes | Mapping)


def _convert_to_groups(groups: Any) -> list[list[Any]]:
    if not (_is_list(groups) and all(_is_list(group) and len(group) for group in groups)):
        raise ValueError(
            "category_groups needs a list of non-empty lists for each column, such as "
            f"[['car', 'boat'], ['house']], not {groups!r}."
        )
    return [_convert_to_list(group, "category_groups") for group in groups]


def add_grouped_categories(schema: Schema, category_groups: Any) -> Schema:
    """Return `schema` with the grouped categories that the training samples lack, and warn of them.

    They then get their group's bin, even if a cross-validation fold has none of them.
    """
    columns = list(schema.columns)
    for index, groups in _index_by_feature(category_groups, schema, "category_groups")[0].items():
        column, column_name = columns[index], schema.names[index] if schema.names else index
        if column.kind != "category":
            raise ValueError(
                f"category_groups names {column_name!r}, which is a column of the kind "
                f"{column.kind!r}. Use cuts for ordered values, or list it in categorical_features."
            )
        values = [value for group in _convert_to_groups(groups) for value in group]
        codes = _encode_values(values, column, column_name, "category_groups")
        unseen = [
            value.item() if isinstance(value, np.generic) else value
            for value in compress(values, np.isnan(codes))
        ]
        for value in unseen:
            if type(value) not in column.category_types or value != value:
                raise ValueError(
                    f"category_groups lists {value!r}, which cannot be a category of "
                    f"{column_name!r}."
                )
        if unseen := list(dict.fromkeys(unseen)):
            warn_caller(
                f"category_groups lists {unseen} for {column_name!r}, which no training sample has."
            )
            new_codes = dict(zip(unseen, count(column.n_categories)))
            columns[index] = column.add_categories(new_codes)
    return schema._replace(columns=tuple(columns))


def _encode_groups(
    groups: Any, column: Column, column_name: object, special_codes: Array
) -> list[Array]:
    """Return the codes of each group."""
    encoded_groups, assigned_codes = [], set(special_codes.tolist())
    for group in _convert_to_groups(groups):
        codes = _encode_values(group, column, column_name, "category_groups")
        for category, code in zip(group, codes.tolist(), strict=True):
            if code in assigned_codes:
                raise ValueError(
                    f"category_groups lists {category!r} for {column_name!r}, but it is a special "
                    "value or is in an earlier group."
                )
        assigned_codes.update(codes.tolist())
        encoded_groups.append(codes.astype(np.intp))
    return encoded_groups


def _convert_to_list(values: Any, parameter: str) -> list[Any]:
    if not _is_list(values):
        raise ValueError(f"{parameter} needs a list of values, not {values!r}.")
    if any(isinstance(value, Collection) and not isinstance(value, str) for value in values):
        raise ValueError(f"{parameter} needs a flat list of values, not {values!r}.")
    return sorted(values, key=repr) if isinstance(values, set | frozenset) else list(values)


def _is_valid_for_column(value: Any, column: Column) -> bool:
    if column.is_categorical:
        return value in column.code_by_category
    return column.kind == "number" and isinstance(value, Real)


def _encode_values(values: Any, column: Column, column_name: object, parameter: str) -> Array:
    """Encode `values` as `column` is encoded. Missing values and unseen categories are NaN."""
    values = _convert_to_list(values, parameter)
    if all(map(is_missing, values)):
        return np.full(len(values), np.nan)
    if column.kind == "number":  # np.float32(0.7) stands for 0.7, not for 0.699999988.
        values = [
            float(str(value)) if isinstance(value, np.floating) else value for value in values
        ]
    try:
        return encode_column(np.fromiter(values, object), column, column_name).astype(np.float64)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{parameter} gives {values!r} for {column_name!r}, which is a column of the kind "
            f"{column.kind!r}."
        ) from error


def _encode_fixed_edges(cuts: Any, column: Column, column_name: object) -> Array:
    if column.kind == "category":
        raise ValueError(f"cuts names {column_name!r}, whose categories have no order.")
    edges = _encode_values(cuts, column, column_name, "cuts")
    if np.isnan(edges).any() or not (edges[1:] > edges[:-1]).all():
        raise ValueError(
            f"cuts for {column_name!r} must be increasing values of that column, not {cuts!r}."
        )
    return edges[np.isfinite(edges)]  # The first and last bins are unbounded anyway.
