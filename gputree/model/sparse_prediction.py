"""Prediction from a sparse matrix. Only the features that the tree reads are made dense."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import issparse, vstack

from gputree.data.adapters.arrays import read_block
from gputree.data.adapters.source import Source, check_shape
from gputree.data.adapters.sparse import ColumnSelection, map_dense_chunks, unwrap_sparse
from gputree.data.encoding import encode_table
from gputree.data.schema import Schema
from gputree.data.table import Table
from gputree.data.validation import check_columns
from gputree.model.predictor import get_predictor
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array

# Called as `function(tree, table, n_jobs)`, as are most functions of `gputree.model.predict`.
type PredictFunction = Callable[[Tree, Table, int | None], Any]


class _CompactModel(NamedTuple):
    """A tree and its schema, renumbered for a table of only the features that it reads."""

    selection: ColumnSelection
    column_names: list[object]
    tree: Tree
    schema: Schema


_COMPACT_MODELS: WeakKeyDictionary[Tree, _CompactModel] = WeakKeyDictionary()


def predict_sparse(
    function: PredictFunction,
    X: Any,
    tree: Tree,
    schema: Schema,
    model: str,
    n_jobs: int | None,
) -> Any:
    """Concatenate the results of `function` on dense chunks of `X`.

    `model` names the estimator in messages.
    """
    matrix, names = unwrap_sparse(X)
    check_shape(matrix.shape)
    check_columns(matrix.shape[1], names, schema, model)
    compact = _COMPACT_MODELS.get(tree) or _COMPACT_MODELS.setdefault(
        tree, _build_compact_model(tree, schema)
    )

    def predict_chunk(chunk: Array) -> Any:
        if compact.schema.encoded_features:
            source = Source(len(chunk), compact.column_names, None, chunk, [])
            table = encode_table(source, compact.schema, 1)
        else:
            table = Table((read_block(chunk, compact.column_names, training=False),), *chunk.shape)
        return function(compact.tree, table, 1)

    results = map_dense_chunks(predict_chunk, matrix, compact.selection, n_jobs)
    if len(results) == 1:
        return results[0]
    return vstack(results, format="csr") if issparse(results[0]) else np.concatenate(results)


def _build_compact_model(tree: Tree, schema: Schema) -> _CompactModel:
    selection = ColumnSelection.from_columns(get_predictor(tree).compact.features.astype(np.intp))
    features, dense_indices = (
        selection.columns.tolist(),
        selection.dense_indices.astype(tree.feature.dtype),
    )
    compact_tree = replace(
        tree,
        n_features=len(features),
        feature=np.where(tree.is_leaf, tree.feature, dense_indices.take(tree.feature, mode="clip")),
        surrogates=tree.surrogates._replace(feature=dense_indices[tree.surrogates.feature]),
    )
    return _CompactModel(
        selection,
        features,
        compact_tree,
        Schema(tuple(schema.columns[index] for index in features)),
    )
