"""The input of training: validated data and resolved parameters."""

from __future__ import annotations

from typing import Literal, NamedTuple

from gputree.data.table import Table
from gputree.model.tree import MissingStrategy
from gputree.training.state.communicator import LOCAL_COMMUNICATOR, Communicator, Shard
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.random import IN_ORDER, PERMUTED, ROTATED

type CriterionName = Literal[
    "gini", "entropy", "gain_ratio", "squared_error", "absolute_error", "poisson", "newton"
]


class TrainingConfig(NamedTuple):
    """Validated training data and resolved parameters for one tree.

    `targets` holds int32 class indices from 0, or finite float64 values when `n_classes` is empty.
    It has a column per output if there are several, and is 1-D otherwise. `weights` is float64,
    finite and non-negative, with at least one positive value. Either may be a NumPy or a CuPy
    array, regardless of the table's device.
    """

    table: Table
    targets: Array
    n_classes: tuple[int, ...]  # Per output.
    weights: Array | None
    criterion: CriterionName
    max_depth: int | None
    min_samples_split: int
    min_samples_leaf: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_features: int
    seed: int
    max_bins: int | None = None
    verbose: int = 0
    missing: MissingStrategy = "learn"
    max_surrogates: int = 5
    is_multiway: bool = False
    use_random_thresholds: bool = False
    max_leaf_nodes: int | None = None
    # Per feature, int8: 1 if the prediction (or the probability of class 1) must not decrease with
    # the feature, -1 if it must not increase, and otherwise 0.
    monotonic_cst: Array | None = None
    # The minimum weight of at least two branches. Setting it applies C4.5's split selection rules.
    min_cases: float | None = None
    n_trees: int = 1  # The number of trees that share one sort or binning.
    # Randomize the feature order even if all features are searched, so that none wins every tie.
    samples_features: bool = False
    shard: Shard | None = None
    regularizes_subsets: bool = False  # See `split.categorical.chance`.
    # For a subtree that is grown separately, what its root inherits from the whole tree: the
    # `find_bin_edges` of the numeric columns, and the limits of `MonotonicBounds`.
    bin_edges: list[Array] | None = None
    root_bounds: tuple[float, float] = (float("-inf"), float("inf"))
    # In boosting, what each row adds to its raw predictions. On the host, with a column per tree.
    offsets: Array | None = None

    @property
    def communicator(self) -> Communicator:
        return self.shard.communicator if self.shard else LOCAL_COMMUNICATOR

    @property
    def n_global_rows(self) -> int:
        """The number of rows in all processes."""
        return self.shard.n_rows if self.shard else self.table.n_rows

    @property
    def shuffling(self) -> int:
        """The order in which a node visits the features."""
        if self.max_features < self.table.n_columns:
            return PERMUTED
        return ROTATED if self.samples_features else IN_ORDER

    @property
    def n_outputs(self) -> int:
        return 1 if self.targets.ndim == 1 else int(self.targets.shape[1])

    @property
    def is_multiclass(self) -> bool:
        """Whether there is one output with over two classes. Each node then relabels them."""
        return len(self.n_classes) == 1 and self.n_classes[0] > 2

    @property
    def width(self) -> int:
        """The number of target sums in the root's totals, which follow the weight."""
        return max(sum(self.n_classes), self.n_outputs, 2)

    @property
    def has_categories(self) -> bool:
        return any(self.table.n_categories or ())

    @property
    def has_multiway_splits(self) -> bool:
        return self.is_multiway and self.has_categories

    @property
    def has_default_splits(self) -> bool:
        """Whether each split is the best binary split, with missing values sent to one child."""
        return self.missing == "learn" and not (
            self.use_random_thresholds or self.has_multiway_splits
        )

    @property
    def uses_presorting(self) -> bool:
        is_exact = self.max_bins is None and not self.table.is_sparse
        return is_exact or self.criterion == "absolute_error"
