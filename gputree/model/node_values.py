"""Computation of node values: predictions, class probabilities and impurities.

A dense array of nodes by classes may not fit in memory, so the classes are processed in chunks.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.special import kl_div, xlogy

from gputree.model.tree import LeafClassWeights, Tree
from gputree_kernels.core.arrays import Array
from gputree_kernels.predict.tree_ops import inherit_values, sum_subtrees

ELEMENTS_PER_CHUNK = 2**22


def compute_excess_loss(criterion: str, means: Array, predictions: Array) -> Array:
    """Return the mean loss about `predictions` minus the mean loss about `means`.

    This is the impurity that clipping a node's mean to its monotonic bounds adds.

    For a classifier both are probabilities of one of two classes, and the loss is the Brier score
    ("gini") or the cross-entropy in bits. "absolute_error" has no such closed form.
    """
    if criterion == "poisson":
        return np.maximum(kl_div(means, predictions), 0.0)
    if criterion in ("squared_error", "gini"):
        with np.errstate(over="ignore"):
            return (means - predictions) ** 2 * (2 if criterion == "gini" else 1)
    # A bound that rounded to 0 or 1 would make the cross-entropy infinite.
    epsilon = np.finfo(np.float64).eps * (means != predictions)
    predictions = predictions.clip(epsilon, 1 - epsilon)
    divergence = kl_div(means, predictions) + kl_div(1 - means, 1 - predictions)
    return np.maximum(divergence, 0.0) / np.log(2)


def get_class_weight_matrix(tree: Tree) -> csr_array:
    n_classes, starts, classes, weights = tree.leaf_classes
    return csr_array((weights, classes, starts), shape=(tree.node_count, sum(n_classes)))


def pack_class_weights(
    n_classes: tuple[int, ...], matrix: coo_array | csr_array
) -> LeafClassWeights:
    matrix = matrix.tocsr()
    matrix.sum_duplicates()
    starts, classes = matrix.indptr.astype(np.intp), matrix.indices.astype(np.int32)
    return LeafClassWeights(n_classes, starts, classes, matrix.data)


def iter_class_probabilities(tree: Tree, n_rows: int = 0) -> Iterator[tuple[int, Array, Array]]:
    """Yield an output index, a chunk of its classes, and their unclipped probabilities by node.

    A chunk is small enough for an array of `n_rows` by its classes too.
    """
    matrix, output_offset = get_class_weight_matrix(tree), 0
    chunk_size = max(1, ELEMENTS_PER_CHUNK // max(tree.node_count, n_rows))
    is_single_chunk = len(tree.leaf_classes.n_classes) == 1 and matrix.shape[1] <= chunk_size
    columns = matrix if is_single_chunk else matrix.tocsc()
    for output, n_classes in enumerate(tree.leaf_classes.n_classes):
        for start in range(0, n_classes, chunk_size):
            stop = min(start + chunk_size, n_classes)
            chunk = (
                columns
                if is_single_chunk
                else columns[:, output_offset + start : output_offset + stop]
            ).toarray("C")
            sum_subtrees(tree.parent, chunk)
            chunk /= np.maximum(tree.node_weights, 5e-324)[:, None]
            inherit_values(tree.parent, tree.node_weights, chunk)
            yield output, np.arange(start, stop), chunk
        output_offset += n_classes


def iter_node_values(tree: Tree, n_rows: int = 0) -> Iterator[tuple[int, Array | None, Array]]:
    """Yield `tree.node_values` in chunks, as `iter_class_probabilities` does.

    In regression, the classes are None.
    """
    if not tree.leaf_classes.n_classes:
        for output in range(tree.n_outputs):
            yield output, None, np.ascontiguousarray(tree.node_values[:, output : output + 1])
    elif len(tree.bounds):
        yield 0, np.arange(tree.max_n_classes), tree.node_values
    else:
        yield from iter_class_probabilities(tree, n_rows)


def recompute_class_statistics(tree: Tree, uses_entropy: bool) -> Tree:
    """Return `tree` with `impurity` and `prediction` computed from `leaf_classes`."""
    impurity, nodes = np.zeros(tree.node_count), np.arange(tree.node_count)
    max_probabilities = np.zeros((len(tree.leaf_classes.n_classes), tree.node_count))
    prediction = np.zeros(max_probabilities.shape, np.intp)
    for output, classes, probabilities in iter_class_probabilities(tree):
        terms = (
            -xlogy(probabilities, probabilities) / np.log(2)
            if uses_entropy
            else probabilities * (1 - probabilities)
        )
        impurity += terms.sum(axis=1) / len(max_probabilities)
        if len(tree.bounds) and classes[0] == 0:
            criterion = "entropy" if uses_entropy else "gini"
            impurity += compute_excess_loss(
                criterion, probabilities[:, 0].clip(0, 1), tree.node_values[:, 0]
            )
        best = probabilities.argmax(axis=1)
        is_better = probabilities[nodes, best] > max_probabilities[output]
        prediction[output, is_better] = classes[best[is_better]]
        max_probabilities[output] = np.maximum(
            max_probabilities[output], probabilities[nodes, best]
        )
    if len(tree.bounds):
        prediction[0] = tree.node_values.argmax(axis=1)
    impurity = np.where(tree.node_weights > 0, np.maximum(impurity, 0.0), 0.0)
    return replace(tree, impurity=impurity, prediction=transpose_outputs(prediction))


def transpose_outputs(values_by_output: Array) -> Array:
    """Convert an array of shape (n_outputs, node_count) to the shape of `Tree.prediction`."""
    return (
        values_by_output[0]
        if len(values_by_output) == 1
        else np.ascontiguousarray(values_by_output.T)
    )
