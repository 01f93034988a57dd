"""The category codes in the splits of fitted trees, in relation to their schema.

`recode_trees` follows a schema that a warm start has extended. `omit_unused_categories` reduces a
schema to the categories that the splits read, since a model file stores no others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gputree.data.schema import Column, Schema
from gputree.model.tree import CategoricalSplits, SurrogateSplits, Tree
from gputree_kernels.core.arrays import Array


def recode_trees(trees: Sequence[Tree], old_schema: Schema, new_schema: Schema) -> list[Tree]:
    """Return trees that route each category of `old_schema` as before, by its new code."""
    # By feature: the old codes that have a different new code, and those new codes.
    moved: dict[int, Array] = {}
    for feature, (old, new) in enumerate(zip(old_schema.columns, new_schema.columns, strict=True)):
        pairs = np.array([old.codes, list(map(new.code_by_category.get, old.labels))], np.int32)
        if (is_moved := pairs[0] != pairs[1]).any():
            moved[feature] = pairs if old.kind == "ordered" else pairs[:, is_moved]
    if not moved:
        return list(trees)

    def recode_splits[Splits: (Tree, SurrogateSplits)](splits: Splits) -> dict[str, Any]:
        threshold, categories = splits.threshold.copy(), splits.levels
        for feature, (old_codes, new_codes) in moved.items():
            if old_schema.columns[feature].kind == "ordered":
                is_affected = (splits.feature == feature) & np.isfinite(threshold)
                threshold[is_affected] = np.interp(threshold[is_affected], old_codes, new_codes)
            else:
                categories = _copy_branches(
                    categories, splits.feature == feature, old_codes, new_codes
                )
        return {"threshold": threshold, "levels": categories}

    return [
        replace(
            tree,
            surrogates=tree.surrogates._replace(**recode_splits(tree.surrogates)),
            **recode_splits(tree),
        )
        for tree in trees
    ]


def _copy_branches(
    categories: CategoricalSplits, is_affected: Array, old_codes: Array, new_codes: Array
) -> CategoricalSplits:
    """In each affected split, give each new code the branch of the code that it used to share."""
    tables = [table := np.array(categories)]
    for old_code in np.unique(old_codes):
        copied_codes = new_codes[old_codes == old_code]
        listed = table[:, is_affected[categories.split_index] & (categories.code == old_code)]
        tables.append(np.tile(listed, len(copied_codes)))
        tables[-1][1] = copied_codes.repeat(listed.shape[1])
    table = np.hstack(tables)
    return CategoricalSplits(*np.ascontiguousarray(table[:, np.lexsort(table[1::-1])]))


def collect_split_codes(trees: Sequence[Tree]) -> dict[int, set[int]]:
    """Return, for each feature, the category codes that any split or surrogate lists."""
    codes: dict[int, set[int]] = defaultdict(set)
    for splits in (splits for tree in trees for splits in (tree, tree.surrogates)):
        if len(splits.levels.split_index):
            features = splits.feature[splits.levels.split_index].astype(np.int64)
            for key in np.unique(features << 32 | splits.levels.code).tolist():
                codes[key >> 32].add(key & 0xFFFFFFFF)
    return codes


def omit_unused_categories(schema: Schema, trees: Sequence[Tree]) -> Schema:
    """Return `schema` without the categories that every split treats as unseen."""
    if not any(column.labels for column in schema.columns):
        return schema
    # A threshold separates every known category from the unseen ones, so it needs them all.
    thresholded = {
        feature
        for tree in trees
        for splits in (tree, tree.surrogates)
        for feature in np.unique(splits.feature[~np.isnan(splits.threshold)]).tolist()
    }
    codes = collect_split_codes(trees)
    columns = (
        column if feature in thresholded else _filter_categories(column, codes.get(feature, set()))
        for feature, column in enumerate(schema.columns)
    )
    return schema._replace(columns=tuple(columns))


def _filter_categories(column: Column, codes: set[int]) -> Column:
    pairs = list(zip(column.labels, column.codes, strict=True))
    omitted_types = {type(category).__name__ for category, code in pairs if code not in codes}
    if not omitted_types:
        return column
    return column._replace(
        labels=tuple(category for category, code in pairs if code in codes),
        codes=tuple(code for code in column.codes if code in codes),
        omitted_types=tuple(sorted(omitted_types.union(column.omitted_types))),
    )
