"""The `TargetStrategy` of boosting: a weighted regression on quantized gradients.

A sample's hessian is its weight, and its negative gradient is its weighted target.
"""

from __future__ import annotations

import numpy as np

from gputree.training.ensemble.gradients import GradientQuantizer
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import (
    HistogramLayout,
    NodeSamples,
    TargetStrategy,
    TrainingData,
)
from gputree.training.state.statistics import sum_over_tiles
from gputree_kernels.backends.frontier import Frontier
from gputree_kernels.boosting.nodes import BOOSTED_NODE, ReportedSums, sum_gradient_pairs
from gputree_kernels.core.arrays import Array
from gputree_kernels.criteria import Criterion
from gputree_kernels.grow.nodes import compute_node_statistics
from gputree_kernels.targets import Target
from gputree_kernels.targets.gradients import GradientTarget
from gputree_kernels.targets.numeric import RegressionTarget


def get_boosted_nodes(frontier: Frontier) -> Array:
    return frontier.get_array_by_id("boosted_nodes", BOOSTED_NODE)


class GradientStrategy(TargetStrategy):
    """Fits the gradient pairs of `quantizer`, which the booster sets before use."""

    has_impurity = False
    needs_one_table = True  # Out-of-bag rows are routed by their bins.
    allows_exact_binning = False

    quantizer: GradientQuantizer

    def make_target(self, data: TrainingData, n_samples: int) -> Target:
        if data.config.uses_presorting:  # `compute_statistics` copies the pairs to these arrays.
            xp = data.device.xp
            hessians, gradients = xp.empty(n_samples, np.int64), xp.empty(n_samples, np.int64)
            return RegressionTarget(hessians, gradients, data.targets)
        count_mask = (1 << self.quantizer.row_bits) - 1
        return GradientTarget(self.quantizer.pairs.ravel(), count_mask or -1)  # type: ignore[return-value]

    def make_histogram_layout(self, data: TrainingData) -> HistogramLayout:
        config = data.config
        has_packed_counts = self.quantizer.row_bits > 0 and not config.uses_presorting
        counts_rows = config.min_samples_leaf > 1 and not has_packed_counts
        return HistogramLayout(
            dtype=np.dtype(np.int64),
            stride=config.width + counts_rows,
            counts_rows=counts_rows or None,
            has_gradient_pairs=True,
        )

    def make_criterion(self, data: TrainingData) -> Criterion:
        return self.quantizer.criterion

    def get_gain_degree(self, config: TrainingConfig) -> int:
        return 2

    def reports_left_sums(self, data: TrainingData) -> bool:
        return not data.config.uses_presorting

    def compute_statistics(
        self, frontier: Frontier, samples: NodeSamples, criterion: Criterion
    ) -> None:
        """All nodes keep the root's fixed-point scales, so nothing is quantized again."""
        quantizer, boosted = self.quantizer, get_boosted_nodes(frontier)
        if (child_sums := frontier.child_sums) is None:
            arguments = (quantizer.pairs.ravel(), samples.target, boosted)
            sum_over_tiles(frontier, samples, criterion, sum_gradient_pairs, *arguments)
        else:
            source = ReportedSums(boosted, quantizer.round_status, quantizer.root_sums, child_sums)
            frontier.run_nodes(compute_node_statistics, source, criterion)

    @property
    def min_child_weight(self) -> float:
        return self.quantizer.min_hessian
