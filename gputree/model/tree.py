"""`Tree`, a fitted decision tree as flat arrays, and its tables of categories and surrogates.

Node IDs are in depth-first order, as in scikit-learn. A node's *branches* are its children,
numbered from 0 in the order of their IDs.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array, csr_matrix

from gputree.data.limits import check_available_memory
from gputree.model import predict
from gputree_kernels.core.arrays import Array, BoolArray, Float64Array, IndexArray, get_namespace
from gputree_kernels.predict.tree_ops import inherit_values, measure_subtrees, sum_subtrees

LEAF = -1  # A leaf's children, and the root's parent.
UNDEFINED = -2  # A leaf's feature and threshold.
MAX_NODES = 2**30  # The `link` of a `PREDICTOR_NODE` holds twice a node index in 32 bits.

type MissingStrategy = Literal["learn", "surrogate", "fractional"]


def find_sorted_span(keys: IndexArray, key: int) -> slice:
    """Return the slice of the sorted `keys` whose elements equal `key`."""
    return slice(*np.searchsorted(keys, [key, key + 1]).tolist())


class CategoricalSplits(NamedTuple):
    """The branch of each category that a split lists, sorted by split and then by code.

    Attributes
    ----------
    split_index : ndarray of int32
        The node ID, or the index of the surrogate.
    code : ndarray of int32
        The category's code, as in `schema_.columns[feature].codes`.
    branch : ndarray of int32
        The branch that the category takes.
    """

    split_index: IndexArray
    code: IndexArray
    branch: IndexArray

    def of(self, split_index: int) -> tuple[IndexArray, IndexArray]:
        """Return the categories of one split.

        Parameters
        ----------
        split_index : int
            The node ID, or the index of the surrogate.

        Returns
        -------
        codes : ndarray of int32
            The codes that the split lists. Empty unless it is categorical.
        branches : ndarray of int32
            The branch of each code.
        """
        span = find_sorted_span(self.split_index, split_index)
        return self.code[span], self.branch[span]

    def reindex(self, new_indices: IndexArray) -> CategoricalSplits:
        """Map split `i` to `new_indices[i]`, or drop it if that is negative."""
        split_index = new_indices[self.split_index].astype(np.int32)
        order = np.flatnonzero(split_index >= 0)
        order = order[np.argsort(split_index[order], kind="stable")]
        return CategoricalSplits(split_index[order], self.code[order], self.branch[order])


class SurrogateSplits(NamedTuple):
    """The splits that route a sample whose primary split feature is missing.

    They are sorted by node, and within a node from best to worst.

    Attributes
    ----------
    node : ndarray of int
        The node ID.
    feature : ndarray of int
        The feature that the surrogate reads.
    threshold : ndarray of float64
        The threshold, or NaN for a categorical surrogate.
    is_reversed : ndarray of bool
        Whether values up to the threshold take branch 1 instead of branch 0.
    agreement : ndarray of float64
        The fraction of the weight that the primary split routes which takes the same branch here.
    adjusted_agreement : ndarray of float64
        `agreement`, rescaled so that the majority rule has 0 and full agreement has 1.
    levels : CategoricalSplits
        The categories of the categorical surrogates, by surrogate index.
    """

    node: IndexArray
    feature: IndexArray
    threshold: Float64Array
    is_reversed: BoolArray
    agreement: Float64Array
    adjusted_agreement: Float64Array
    levels: CategoricalSplits

    def of(self, node: int) -> range:
        """Return the indices of one node's surrogates.

        Parameters
        ----------
        node : int
            The node ID.

        Returns
        -------
        range
            Indices into the arrays of this table, from the best surrogate to the worst.
        """
        return range(len(self.node))[find_sorted_span(self.node, node)]

    def reindex(self, new_ids: IndexArray) -> SurrogateSplits:
        """Map node `i` to `new_ids[i]`, or drop its surrogates if that is negative."""
        nodes = new_ids[self.node].astype(np.int32)
        order = np.flatnonzero(nodes >= 0)
        order = order[np.argsort(nodes[order], kind="stable")]
        new_indices = np.full(len(nodes), -1)
        new_indices[order] = np.arange(len(order))
        return self.take(order, nodes[order], self.levels.reindex(new_indices))

    def take(
        self, indices: IndexArray | slice, node: IndexArray, levels: CategoricalSplits
    ) -> SurrogateSplits:
        """Select the surrogates at `indices`, and give them a new `node` and `levels`."""
        return SurrogateSplits(
            node,
            self.feature[indices],
            self.threshold[indices],
            self.is_reversed[indices],
            self.agreement[indices],
            self.adjusted_agreement[indices],
            levels,
        )


_EMPTY_INDICES, _EMPTY_FLOATS, _EMPTY_FLAGS = np.empty(0, np.int32), np.empty(0), np.empty(0, bool)
for _array in (_EMPTY_INDICES, _EMPTY_FLOATS, _EMPTY_FLAGS):
    _array.setflags(write=False)
NO_CATEGORICAL_SPLITS = CategoricalSplits(_EMPTY_INDICES, _EMPTY_INDICES, _EMPTY_INDICES)
NO_SURROGATES = SurrogateSplits(
    node=_EMPTY_INDICES,
    feature=_EMPTY_INDICES,
    threshold=_EMPTY_FLOATS,
    is_reversed=_EMPTY_FLAGS,
    agreement=_EMPTY_FLOATS,
    adjusted_agreement=_EMPTY_FLOATS,
    levels=NO_CATEGORICAL_SPLITS,
)


class LeafClassWeights(NamedTuple):
    """The class weights of the leaves, as a CSR matrix of shape (node_count, sum(n_classes)).

    With several outputs, the columns of each output follow those of the previous one.
    """

    n_classes: tuple[int, ...]  # Per output; empty in a regression tree.
    starts: Array
    classes: Array
    weights: Array


class TreeTopology(NamedTuple):
    depths: IndexArray
    subtree_ends: IndexArray  # The subtree of node `i` has the IDs in `range(i, subtree_ends[i])`.


@dataclass(eq=False, repr=False, frozen=True)
class Tree:
    """A fitted decision tree: the `tree_` attribute of an estimator. Its arrays are read-only.

    A value takes branch 0 if `float64(value) <= threshold`, and otherwise branch 1. A categorical
    split lists the branch of each category, and treats any other category as missing.

    Attributes
    ----------
    n_features : int
        The number of features in training.
    parent : ndarray of shape (node_count,)
        The parent's node ID, or -1 at the root.
    feature : ndarray of shape (node_count,)
        The split feature, or -2 at a leaf.
    threshold : ndarray of shape (node_count,)
        The split threshold, NaN at a split on unordered categories, or -2 at a leaf.
    blank_branch : ndarray of shape (node_count,)
        The branch that a missing value takes unless a surrogate decides.
    splits_on_blank : ndarray of shape (node_count,)
        Whether every non-missing value takes branch 0. The threshold is then infinite.
    impurity : ndarray of shape (node_count,)
        The impurity of the node's training samples.
    n_node_samples : ndarray of shape (node_count,)
        The number of training samples.
    node_weights : ndarray of shape (node_count,)
        The training weight, in multiples of `weight_unit`. A node with weight 0 predicts as its
        parent does.
    weight_unit : float
        The scale of `node_weights`, which keeps their ratios finite for weights near 1e308.
    prediction : ndarray of shape (node_count,) or (node_count, n_outputs)
        The mean, the median, or the index of the class.
    leaf_classes : LeafClassWeights
        The class weights of the leaves, in multiples of `weight_unit`.
    levels : CategoricalSplits
        The branches of the categorical splits, by node ID.
    surrogates : SurrogateSplits
        The surrogate splits.
    missing : {"learn", "surrogate", "fractional"}
        The strategy for missing values. With "fractional", the prediction for a missing value is
        the mean of all branches, weighted by `node_weights`.
    predicts_means : bool
        Whether the impurities are variances and the predictions are unclipped means.
    bounds : ndarray of shape (node_count, 2) or (0, 2)
        Under monotonic constraints, the lower and upper bound of `node_values[:, 0]`.
    costs : ndarray of shape (n_classes, n_classes) or None
        The cost by true and predicted class. `prediction` then has the lowest expected cost.
    edits : ndarray of shape (node_count,) or None
        The sum of each node's flags: 1 for a forced feature, 2 for a forced split, 4 for a replaced
        threshold, 8 for a rounded one and 16 for a node pruned by ID. None if nothing was edited.
    """

    n_features: int
    parent: Array
    feature: Array
    threshold: Array
    blank_branch: Array
    splits_on_blank: Array
    impurity: Array
    n_node_samples: Array
    node_weights: Array
    weight_unit: float
    prediction: Array
    leaf_classes: LeafClassWeights
    levels: CategoricalSplits = NO_CATEGORICAL_SPLITS
    surrogates: SurrogateSplits = NO_SURROGATES
    missing: MissingStrategy = "learn"
    predicts_means: bool = False
    bounds: Array = field(default_factory=lambda: np.empty((0, 2)))
    costs: Array | None = None
    edits: Array | None = None

    def __post_init__(self) -> None:
        _freeze(tuple(vars(self).values()))

    def __reduce__(self) -> tuple[type[Tree], tuple[Any, ...]]:
        return Tree, tuple(getattr(self, tree_field.name) for tree_field in fields(self))

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return len(self.feature)

    @property
    def capacity(self) -> int:
        """The number of allocated nodes, which is always `node_count`."""
        return self.node_count

    @cached_property
    def n_roots(self) -> int:
        """The number of trees, which exceeds 1 only for packed trees."""
        return int(np.count_nonzero(self.parent == LEAF))

    @cached_property
    def is_leaf(self) -> BoolArray:
        """Whether each node is a leaf."""
        return _freeze(self.feature == UNDEFINED)

    @cached_property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return int(np.count_nonzero(self.is_leaf))

    @cached_property
    def topology(self) -> TreeTopology:
        """The depth and the subtree of each node."""
        topology = TreeTopology(
            np.zeros(self.node_count, np.intp), np.arange(1, self.node_count + 1)
        )
        measure_subtrees(self.parent, topology.depths, topology.subtree_ends)
        return _freeze(topology)

    @cached_property
    def max_depth(self) -> int:
        """The depth of the deepest leaf. The root has depth 0."""
        return int(self.topology.depths.max())

    @cached_property
    def children_left(self) -> Array:
        """The ID of each node's first child, or -1 at a leaf."""
        return _freeze(np.where(self.is_leaf, LEAF, np.arange(1, self.node_count + 1)))

    @cached_property
    def children_right(self) -> Array:
        """The ID of each node's last child, or -1 at a leaf."""
        last_children = np.full(self.node_count, LEAF, np.intp)
        np.maximum.at(last_children, self.parent[1:], np.arange(1, self.node_count))
        return _freeze(last_children)

    @cached_property
    def missing_go_to_left(self) -> Array:
        """1 at each split whose `blank_branch` is 0, and otherwise 0."""
        return _freeze(((self.blank_branch == 0) & ~self.is_leaf).astype(np.uint8))

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return 1 if self.prediction.ndim == 1 else int(self.prediction.shape[1])

    @property
    def n_classes(self) -> Array:
        """The number of classes of each output, or 1 in regression."""
        return _freeze(np.array(self.leaf_classes.n_classes or [1] * self.n_outputs, np.intp))

    @property
    def max_n_classes(self) -> int:
        """The maximum of `n_classes`."""
        return int(self.n_classes.max())

    @cached_property
    def weighted_n_node_samples(self) -> Array:
        """The total training weight of each node."""
        return _freeze(self.node_weights * self.weight_unit)

    @cached_property
    def node_values(self) -> Array:
        """A row per node: its prediction for each output, or each output's class probabilities."""
        if not self.leaf_classes.n_classes:
            return _freeze(self.prediction.reshape(self.node_count, -1))
        n_classes = sum(self.leaf_classes.n_classes)
        operation = f"A table of {self.node_count:,} nodes by {n_classes:,} classes"
        check_available_memory(
            8 * self.node_count * n_classes, operation, "tree_.leaf_shares is sparse."
        )
        values = self._make_class_matrix(self.leaf_classes.weights).toarray()
        sum_subtrees(self.parent, values)
        inherit_values(self.parent, self.node_weights, values)
        for output in self.split_by_output(values):
            output /= output.sum(axis=1, keepdims=True)
        if len(self.bounds):
            values[:, 0] = values[:, 0].clip(*self.bounds.T)
            values[:, 1:] = 1 - values[:, :1]
        return _freeze(values)

    @cached_property
    def value(self) -> Array:
        """`node_values` in scikit-learn's shape: (node_count, n_outputs, max_n_classes)."""
        return _freeze(self._pad_outputs(self.node_values))

    @cached_property
    def leaf_shares(self) -> csr_array:
        """A classifier's `node_values` as a sparse matrix that has only the leaves' rows."""
        row_lengths = np.diff(self.leaf_classes.starts)
        probabilities = self._make_class_matrix(
            self.leaf_classes.weights / np.repeat(self.node_weights, row_lengths)
        )
        empty_nodes = np.flatnonzero(self.node_weights == 0)
        if len(empty_nodes) == 0:
            return _freeze(probabilities)
        # A node with weight 0 inherits from its nearest ancestor with weight > 0.
        sources = np.arange(self.node_count).reshape(-1, 1)
        inherit_values(self.parent, self.node_weights, sources)
        ancestors, ancestor_indices = np.unique(sources[empty_nodes, 0], return_inverse=True)
        inherited = csr_array(
            self.class_weights(ancestors) / self.weighted_n_node_samples[ancestors, None]
        )
        selection = csr_array(
            (np.ones(len(empty_nodes)), (empty_nodes, ancestor_indices)),
            shape=(self.node_count, len(ancestors)),
        )
        return _freeze(probabilities + selection @ inherited)

    def apply(self, X: Any) -> Array:
        """Find the leaf that each sample reaches.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples as numbers. Categories and dates must be encoded as `schema_` describes.

        Returns
        -------
        ndarray of shape (n_samples,)
            The node ID of each leaf.
        """
        return predict.predict_encoded(predict.apply, self, X)

    def decision_path(self, X: Any) -> csr_matrix:
        """Find the nodes that each sample passes through.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples as numbers. Categories and dates must be encoded as `schema_` describes.

        Returns
        -------
        sparse matrix of shape (n_samples, node_count)
            A CSR matrix with a 1 for each node on a sample's path.
        """
        return predict.predict_encoded(predict.compute_decision_path, self, X)

    def predict(self, X: Any) -> Array:
        """Look up the `value` of each sample's leaf, or the mean over its fractional leaves.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples as numbers. Categories and dates must be encoded as `schema_` describes.

        Returns
        -------
        ndarray of shape (n_samples, max_n_classes) or (n_samples, n_outputs, max_n_classes)
            The predicted values or class probabilities. The second shape is for several outputs.
        """
        values = self._pad_outputs(predict.predict_encoded(predict.predict_values, self, X))
        return values[:, 0] if self.n_outputs == 1 else values

    def compute_node_depths(self) -> Array:
        """Count the nodes on the path to each node.

        Returns
        -------
        ndarray of shape (node_count,)
            The depths as scikit-learn counts them here: the root has 1.
        """
        return self.topology.depths + 1

    def children(self, node: int) -> list[int]:
        """Return the children of a node.

        Parameters
        ----------
        node : int
            The node ID.

        Returns
        -------
        list of int
            The node ID of each branch. Empty for a leaf.
        """
        subtree_ends, children = self.topology.subtree_ends, []
        child = node + 1
        while child < subtree_ends[node]:
            children.append(child)
            child = int(subtree_ends[child])
        return children

    def class_weights(self, nodes: Array) -> Array:
        """Return the class weights of some nodes of a classifier, without building `value`.

        Parameters
        ----------
        nodes : array-like of int
            The node IDs.

        Returns
        -------
        ndarray of shape (len(nodes), sum(n_classes))
            The total training weight of each class in each node.
        """
        n_classes, starts, classes, weights = self.leaf_classes
        totals = np.zeros((len(nodes), sum(n_classes)))
        for row, node in zip(totals, nodes, strict=True):
            span = slice(starts[node], starts[self.topology.subtree_ends[node]])
            np.add.at(row, classes[span], weights[span])
        return totals * self.weight_unit

    def split_by_output(self, values: Array) -> list[Array]:
        """Return a view of each output's columns of `values`, which has a column per class."""
        stops = np.cumsum(self.leaf_classes.n_classes).tolist()
        return [values[:, start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    def compute_branch_fractions(self) -> Array:
        """Return each node's fraction of the total weight of its parent's children. Roots get 0."""
        weights = np.where(self.parent == LEAF, 0.0, self.node_weights)
        totals = np.bincount(self.parent - LEAF, weights)[self.parent - LEAF]
        return np.divide(weights, totals, out=np.zeros(self.node_count), where=totals > 0)

    def compute_impurity_decreases(self, allow_rescaling: bool = False) -> Array:
        """Return how much each node's split lowers the tree's weighted mean impurity.

        `allow_rescaling` permits a common factor, which keeps extreme targets in float64's range.
        """
        fractions, parents = self.node_weights / self.node_weights[0], self.parent[1:]
        if not self.predicts_means:
            costs = fractions * self.impurity
            child_costs = np.bincount(parents, costs[1:], self.node_count)
            return np.where(self.is_leaf, 0.0, np.maximum(costs - child_costs, 0.0))
        # Use the means, which neither cancel nor overflow as the variances can. Each is measured
        # from the mean of the first sibling, since the parent's mean is rounded.
        offsets = self.node_values[1:] / 2 - self.node_values[parents + 1] / 2
        offsets /= (np.abs(offsets).max(initial=0.0) or 1.0) if allow_rescaling else 0.5
        branch_fractions = self.node_weights[1:] / np.maximum(self.node_weights[parents], 5e-324)
        decreases = np.zeros(self.node_count)
        for offset in offsets.T:
            mean_offsets = np.bincount(parents, branch_fractions * offset, self.node_count)
            deviations = offset - mean_offsets[parents]
            decreases += np.bincount(parents, fractions[1:] * deviations**2, self.node_count)
        return decreases / self.n_outputs

    def compute_feature_importances(self, normalize: bool = True, surrogates: bool = True) -> Array:
        """Compute each feature's total decrease in impurity.

        Parameters
        ----------
        normalize : bool, default=True
            Whether to scale the importances to a sum of 1.
        surrogates : bool, default=True
            Whether to credit each surrogate's feature with the decrease of the primary split times
            the surrogate's adjusted agreement.

        Returns
        -------
        ndarray of shape (n_features,)
            The importances. They are all 0 if no split decreases the impurity.
        """
        decreases = self.compute_impurity_decreases(allow_rescaling=normalize)
        is_split = ~self.is_leaf
        importances = np.zeros(self.n_features)
        importances += np.bincount(self.feature[is_split], decreases[is_split], self.n_features)
        if surrogates:
            credits = decreases[self.surrogates.node] * self.surrogates.adjusted_agreement
            importances += np.bincount(self.surrogates.feature, credits, self.n_features)
        total = importances.sum()
        return importances / total if normalize and total > 0 else importances

    def _pad_outputs(self, values: Array) -> Array:
        """Reshape rows like those of `node_values` to (n_outputs, max_n_classes) each."""
        if len(self.leaf_classes.n_classes) < 2:
            return values.reshape(len(values), self.n_outputs, -1)
        padded = get_namespace(values).zeros((len(values), self.n_outputs, self.max_n_classes))
        for output, probabilities in enumerate(self.split_by_output(values)):
            padded[:, output, : probabilities.shape[1]] = probabilities
        return padded

    def _make_class_matrix(self, data: Array) -> csr_array:
        """Return a matrix with the sparsity pattern of `leaf_classes` and the elements `data`."""
        n_classes, starts, classes, _ = self.leaf_classes
        return csr_array((data, classes, starts), shape=(self.node_count, sum(n_classes)))


def _freeze[Value](value: Value) -> Value:
    """Make the arrays in `value` read-only. An edit would not reach the predictor's copy."""
    if isinstance(value, tuple):
        for item in value:
            if item is not NO_CATEGORICAL_SPLITS and item is not NO_SURROGATES:
                _freeze(item)
    elif isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, csr_array):
        value.sum_duplicates()  # SciPy would otherwise sort the indices in place later.
        _freeze((value.data, value.indices, value.indptr))
    return value
