"""The numeric input matrix of an ONNX or Treelite model, and the description of its encoding."""

from __future__ import annotations

from typing import Any

import numpy as np

from gputree.data.schema import Schema
from gputree.export.ensemble import NamedEnsemble
from gputree.export.json import describe_column, format_json
from gputree.model.categories import omit_unused_categories

_TIME_UNITS = {
    "date": "days since 1970-01-01",
    "datetime": "microseconds since 1970-01-01",
    "duration": "microseconds",
}


def resolve_dtype(dtype: Any, ensemble: NamedEnsemble) -> np.dtype:
    """Return `dtype` as float32 or float64, after checking that it can hold the used features."""
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
    if np.dtype(dtype) == np.float32:
        for feature in ensemble.used_features:
            name, column = ensemble.metadata.names[feature], ensemble.metadata.columns[feature]
            if column.kind in ("datetime", "duration") or column.float_codes.dtype != np.float32:
                raise ValueError(
                    f"dtype='float32' cannot hold the {column.kind} column {name!r} exactly. "
                    "Use dtype='float64'."
                )
    return np.dtype(dtype)


def describe_features(ensemble: NamedEnsemble) -> list[dict[str, Any]]:
    """Return a dict per input column. As in a model file, only categories in use are listed."""
    metadata, trees = ensemble.metadata, [named_tree.tree for named_tree in ensemble.trees]
    features = []
    columns = omit_unused_categories(Schema(metadata.columns), trees).columns
    for name, column in zip(metadata.names, columns, strict=True):
        feature = describe_column(name, column)
        if column.is_categorical:
            feature |= {"categories": list(column.labels), "codes": list(column.codes)}
        elif column.kind in _TIME_UNITS:
            feature["unit"] = _TIME_UNITS[column.kind]
        features.append(feature)
    return features


def build_model_properties(ensemble: NamedEnsemble) -> dict[str, str]:
    """Return the JSON strings that an exported model stores about its input and output columns."""
    classes = ensemble.metadata.list_exportable_classes()
    return {"features": format_json(describe_features(ensemble)), "classes": format_json(classes)}
