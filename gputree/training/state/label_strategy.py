"""The `TargetStrategy` of single trees and forests, and its table of split criteria."""

from __future__ import annotations

import numpy as np

from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import (
    HistogramLayout,
    NodeSamples,
    TargetStrategy,
    TrainingData,
)
from gputree.training.state.statistics import compute_level_statistics, make_single_output_target
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.core.arrays import Array
from gputree_kernels.core.math import get_x_log2_x_table
from gputree_kernels.criteria import Criterion
from gputree_kernels.criteria.absolute import AbsoluteError
from gputree_kernels.criteria.entropy import Entropy, MultiOutputEntropy
from gputree_kernels.criteria.observed import NonMissingCriterion
from gputree_kernels.criteria.poisson import Poisson
from gputree_kernels.criteria.squared import Gini, SquaredError
from gputree_kernels.targets import Target
from gputree_kernels.targets.classes import BinaryTarget, MulticlassTarget, MultiOutputClassTarget
from gputree_kernels.targets.numeric import MultiOutputRegressionTarget
from gputree_kernels.targets.squares import SquareSumTarget

# C4.5 requires a tenth of the cases per class on each side of a threshold, but at most 25 cases.
C45_MIN_CHILD_FRACTION, C45_MAX_MIN_CASES = 0.1, 25

_STATELESS_CRITERIA: dict[str, type] = {
    "squared_error": SquaredError,
    "absolute_error": AbsoluteError,
    "poisson": Poisson,
}
_GAIN_DEGREES = {"squared_error": 2, "absolute_error": 1, "poisson": 1}


class LabelStrategy(TargetStrategy):
    """Fits the class labels or regression targets in `TrainingData.targets`."""

    def make_target(self, data: TrainingData, n_samples: int) -> Target:
        config, xp = data.config, data.device.xp
        weights = xp.empty(n_samples, np.int64) if data.is_weighted else None
        shape = (n_samples, *data.targets.shape[1:])
        if not config.n_classes:
            target_sums = xp.empty(shape, np.int64)
            if config.n_outputs > 1:
                return MultiOutputRegressionTarget(weights, target_sums)  # type: ignore[return-value]
            if data.sums_squares:
                squares = xp.empty(n_samples, np.int64)
                return SquareSumTarget(weights, target_sums, data.targets, squares)
            return make_single_output_target(config.criterion, weights, target_sums, data.targets)
        if config.n_outputs == 1 and not config.is_multiclass:
            return BinaryTarget(weights)
        labels = xp.empty(shape, np.uint8 if sum(config.n_classes) <= 256 else np.int32)
        if config.is_multiclass:
            return MulticlassTarget(weights, labels)
        return MultiOutputClassTarget(weights, labels, data.targets, config.n_classes[0])

    def make_histogram_layout(self, data: TrainingData) -> HistogramLayout:
        config = data.config
        counts_rows = data.is_weighted and config.min_samples_leaf > 1
        has_weight_element = not config.n_classes and config.n_outputs > 1
        return HistogramLayout(
            dtype=np.dtype(np.int32 if config.n_classes and data.has_integer_weights else np.int64),
            stride=config.width + has_weight_element + counts_rows,
            counts_rows=counts_rows or None,
            relabels_classes=config.is_multiclass,
        )

    def make_criterion(self, data: TrainingData) -> Criterion:
        config = data.config
        criterion: Criterion
        if config.criterion in _STATELESS_CRITERIA:
            criterion = _STATELESS_CRITERIA[config.criterion]()
        elif config.criterion == "gini":
            criterion = Gini(2.0 if config.n_outputs == 1 and not config.is_multiclass else 1.0)
        elif config.n_outputs > 1:
            criterion = MultiOutputEntropy()
        else:
            criterion = Entropy(data.device.upload(get_x_log2_x_table()))
        if config.min_cases is not None:
            fraction = C45_MIN_CHILD_FRACTION / max(config.n_classes)
            return NonMissingCriterion(criterion, fraction, C45_MAX_MIN_CASES / data.weights.unit)
        return criterion if config.missing == "learn" else NonMissingCriterion(criterion)

    def get_gain_degree(self, config: TrainingConfig) -> int:
        return _GAIN_DEGREES.get(config.criterion, 0)

    def compute_statistics(
        self, frontier: Frontier, samples: NodeSamples, criterion: Criterion
    ) -> Array | None:
        return compute_level_statistics(frontier, samples, criterion)
