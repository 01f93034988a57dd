"""Routing of weighted samples through a fitted tree with fractional missing values.

The branch fractions are recomputed from the routed samples, in fixed point.
"""

from __future__ import annotations

import math

import numpy as np

from gputree.data.table import Table, gather_columns
from gputree.model.predictor import get_predictor
from gputree.model.tree import Tree
from gputree_kernels.core.arrays import Array
from gputree_kernels.predict.general import GeneralLayout
from gputree_kernels.pruning.error_based import (
    CLASS_WEIGHT,
    FINISHED,
    LISTED_NODE,
    OUT_OF_CAPACITY,
    ErrorEstimator,
    NodeList,
    list_nodes,
    prune_incrementally,
)
from gputree_kernels.pruning.routing import FRAME, GROUP, NO_SPLIT, ROUTED_SAMPLE, RoutingState

WEIGHT_BITS = 60
MAX_WIDENED_VALUES = 2**22
# The buffer for samples with missing values is enlarged whenever a kernel runs out of capacity.
INITIAL_MISSING_CAPACITY_PER_SAMPLE = 4


class SampleRouter:
    """A tree with `missing="fractional"`, and the samples to route through it.

    Nodes are identified by their layout index, which `node_ids` maps to the node ID. If
    `is_multiway`, every category is a branch, and one that a split does not list is a leaf.
    """

    def __init__(self, tree: Tree, table: Table, weights: Array, is_multiway: bool) -> None:
        self.tree, self.is_multiway = tree, is_multiway
        predictor = get_predictor(tree)
        self.node_ids = predictor.node_ids
        self.used_features, self.layout = predictor.compact
        self.columns = gather_columns(table, self.used_features)
        if self.columns.size <= MAX_WIDENED_VALUES:  # Saves compiling the kernels for float32.
            self.columns = self.columns.astype(np.float64, copy=False)
        self.rows = np.flatnonzero(weights)
        exponent = math.frexp(weights.max())[1] + len(self.rows).bit_length() - WEIGHT_BITS
        exponent = max(exponent, -1074)
        self.weight_unit = math.ldexp(1.0, exponent)
        self.weights = np.maximum(np.rint(np.ldexp(weights, -exponent)), 1)
        splits = np.where(tree.is_leaf[self.node_ids], NO_SPLIT, np.arange(tree.node_count))
        self.splits = np.append(splits, NO_SPLIT)
        self.n_categories = table.n_categories or (0,)
        self.missing_capacity = INITIAL_MISSING_CAPACITY_PER_SAMPLE * len(self.rows)

    def prune(self, error_estimator: ErrorEstimator) -> None:
        """Update `splits` by C4.5's error-based pruning and subtree raising."""
        depth, original_splits = OUT_OF_CAPACITY, self.splits.copy()
        while depth != FINISHED:
            if depth == OUT_OF_CAPACITY:
                self.splits[:], state, depth = original_splits, self._create_state(), 1
            depth = prune_incrementally(state, error_estimator, depth)
            if depth == OUT_OF_CAPACITY:
                self.missing_capacity *= 4

    def list_nodes(self, labels: Array, n_classes: int) -> tuple[Array, Array]:
        """Return a `LISTED_NODE` per reached node, and a `CLASS_WEIGHT` per class of each leaf."""
        capacities = np.array([2, 2 * min(n_classes, 8)]) * self.tree.node_count
        while True:
            counts = np.zeros(2, np.int64)
            node_list = NodeList(
                np.empty(capacities[0], LISTED_NODE), np.empty(capacities[1], CLASS_WEIGHT), counts
            )
            class_sums = np.zeros(n_classes, np.int64)
            if (
                list_nodes(self._create_state(), self.weights, labels, class_sums, node_list)
                == OUT_OF_CAPACITY
            ):
                self.missing_capacity *= 4
            elif (counts <= capacities).all():
                return node_list.visits[: counts[0]], node_list.class_weights[: counts[1]]
            capacities = np.maximum(capacities, counts)

    def _create_state(self) -> RoutingState:
        n_rows, tree = len(self.rows), self.tree
        samples = np.zeros(n_rows, ROUTED_SAMPLE)
        samples["row"], samples["weight"] = self.rows, self.weights[self.rows]
        frames = np.zeros(tree.max_depth + 3, FRAME)  # The root's frame has index 1.
        frames["stop"][1], frames["visit"][0] = n_rows, -1
        assert isinstance(self.layout, GeneralLayout)
        return RoutingState(
            self.layout,
            self.columns,
            self.splits,
            self.is_multiway,
            samples,
            scratch=np.empty(n_rows, ROUTED_SAMPLE),
            keys=np.empty(n_rows, np.int32),
            missing=np.empty(self.missing_capacity, ROUTED_SAMPLE),
            groups=np.empty(tree.node_count + sum(self.n_categories), GROUP),
            group_of_key=np.zeros(max(tree.node_count, *self.n_categories), np.int64),
            frames=frames,
        )
