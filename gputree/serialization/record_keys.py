"""The keys of the records in a model file. They are part of the format, and never change.

Renaming a class or an attribute changes only a value here. A new key needs a new format version.
"""

from __future__ import annotations

from gputree.data.schema import Column, ColumnFormat, Schema, TrainingFile
from gputree.model.bins import BinMapping, Bins, BinStatistics
from gputree.model.points import FeaturePoints, ScoreScale
from gputree.model.tree import CategoricalSplits, LeafClassWeights, SurrogateSplits, Tree

# tag: (class, {key in the file: attribute})
RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "Tree": (
        Tree,
        {
            "n_features": "n_features",
            "parent": "parent",
            "feature": "feature",
            "threshold": "threshold",
            "blank_branch": "blank_branch",
            "splits_on_blank": "splits_on_blank",
            "impurity": "impurity",
            "n_node_samples": "n_node_samples",
            "node_weights": "node_weights",
            "weight_unit": "weight_unit",
            "prediction": "prediction",
            "leaf_classes": "leaf_classes",
            "levels": "levels",
            "surrogates": "surrogates",
            "missing": "missing",
            "predicts_means": "predicts_means",
            "bounds": "bounds",
            "costs": "costs",  # Since version 3.
            "edits": "edits",  # Since version 3.
        },
    ),
    "LeafClasses": (
        LeafClassWeights,
        {
            "n_classes": "n_classes",
            "starts": "starts",
            "classes": "classes",
            "weights": "weights",
        },
    ),
    "Levels": (
        CategoricalSplits,
        {
            "owner": "split_index",
            "code": "code",
            "branch": "branch",
        },
    ),
    "Surrogates": (
        SurrogateSplits,
        {
            "node": "node",
            "feature": "feature",
            "threshold": "threshold",
            "is_reversed": "is_reversed",
            "agreement": "agreement",
            "adjusted_agreement": "adjusted_agreement",
            "levels": "levels",
        },
    ),
    "Schema": (
        Schema,
        {
            "columns": "columns",
            "names": "names",
            "training_file": "training_file",  # Since version 2.
            "features_with_missing": "features_with_missing",  # Since version 3.
        },
    ),
    "Column": (
        Column,
        {
            "kind": "kind",
            "labels": "labels",
            "codes": "codes",
            "time_zone": "time_zone",
            "is_bytes": "is_bytes",  # Since version 2.
            "omitted_types": "omitted_types",  # Since version 2.
        },
    ),
    "Bins": (
        Bins,
        {
            "divisions": "divisions",
            "evidence": "statistics",
            "direction": "direction",
            "turn": "turn",  # Since version 3.
        },
    ),
    "Divisions": (
        BinMapping,
        {
            "n_ordinary": "n_regular",
            "n_special": "n_special",
            "edges": "edges",
            "special_values": "special_values",
            "special_bins": "special_bins",
            "groups": "category_bins",
        },
    ),
    "Evidence": (
        BinStatistics,
        {
            "rows": "n_samples",
            "weights": "weights",
            "events": "events",
            "means": "means",
            "woe": "woe",
            "iv": "iv",
        },
    ),
    # Since version 3.
    "FeaturePoints": (
        FeaturePoints,
        {
            "feature": "feature",
            "coefficients": "coefficients",
            "fitted_points": "fitted_points",
            "points": "points",
        },
    ),
    "ScoreScale": (ScoreScale, {"points": "points", "odds": "odds", "pdo": "pdo"}),
    # Since version 2.
    "TrainingFile": (
        TrainingFile,
        {
            "columns": "columns",
            "target": "target",
            "weight": "weight",
            "missing_values": "missing_values",
            "exact_text": "exact_text",
            "min_year": "min_year",
            "holdout": "holdout",
            "seed": "seed",
            "offset": "offset",
        },
    ),
    "ColumnFormat": (
        ColumnFormat,
        {
            "name": "name",
            "decimal_mark": "decimal_mark",
            "unit": "unit",
            "is_integer": "is_integer",
            "date_order": "date_order",
            "is_case_sensitive": "is_case_sensitive",
        },
    ),
}
