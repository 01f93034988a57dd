"""Gradient boosting: each round fits one tree per raw prediction to the gradients of the loss.

`Booster._launch_round` is the whole algorithm. Like the grower's level, it only launches kernels,
so many rounds run as one program. Their trees stay records on the device until they are collected.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gputree.data.table import Table
from gputree.model.packed import unpack_trees
from gputree.model.tree import Tree
from gputree.training.ensemble.features import FeatureFilter, FeatureLimits
from gputree.training.ensemble.gradient_strategy import GradientStrategy, get_boosted_nodes
from gputree.training.ensemble.gradients import GradientQuantizer, RawPredictions
from gputree.training.ensemble.leaves import LeafRouter
from gputree.training.ensemble.objectives import LogisticObjective, Objective
from gputree.training.ensemble.pruning import find_low_variance_splits, find_pruned_splits
from gputree.training.splitters.factory import make_splitter
from gputree.training.state.config import TrainingConfig
from gputree.training.state.dataset import TrainingData
from gputree.training.state.partition import SamplePartition
from gputree.training.state.weights import WeightStatistics, simplify_weights
from gputree.training.tree.device_selection import choose_tree_parallelism
from gputree.training.tree.finalize import assemble_trees
from gputree.training.tree.frontier import INITIAL_RECORDS, count_max_leaves
from gputree.training.tree.grower import TreeGrower
from gputree.training.tree.tasks import SubtreeTask, make_sampled_task, plan_samples
from gputree_kernels.backends.base import Device
from gputree_kernels.backends.launcher import COUNTDOWN, Callback, Count, Launcher
from gputree_kernels.boosting import rounds
from gputree_kernels.boosting.leaves import LeafIndexWriter, ValueAdder
from gputree_kernels.boosting.losses import ROWS_PER_ITEM
from gputree_kernels.boosting.nodes import apply_leaf_values, clip_newton_steps, number_leaves
from gputree_kernels.core.arrays import Array, to_host
from gputree_kernels.core.frontier import (
    COLLAPSED,
    FIRST_ROOT,
    N_LISTED_CATEGORIES,
    N_RECORDS,
    write_value,
)
from gputree_kernels.grow.frontier import Roots
from gputree_kernels.predict.tree_ops import sum_subtrees

MAX_BLOCK_ROUNDS = 256


class BoostingParams(NamedTuple):
    learning_rate: float
    l2: float
    subsample: float
    ccp_alpha: float
    category_smoothing: float
    l1: float = 0.0
    feature_limits: FeatureLimits | None = None


class ValidationSet(NamedTuple):
    table: Table
    targets: Array
    weights: Array | None
    # Set if other processes hold more validation rows.
    global_weight_statistics: WeightStatistics | None = None
    offsets: Array | None = None  # See `TrainingConfig.offsets`.


class RoundLosses(NamedTuple):
    training: float  # Of the in-bag samples, after the round.
    # These are NaN if there are no such samples.
    validation: float
    out_of_bag_before: float
    out_of_bag_after: float
    # What early stopping minimizes: `-validation_metric` if that is set, and otherwise `validation`
    # times a constant, which avoids its overflow or underflow.
    scaled_validation: float
    validation_metric: float = np.nan


class Booster:
    """Runs boosting rounds. The device must be active during every call."""

    def __init__(
        self, config: TrainingConfig, objective: Objective, params: BoostingParams, device: Device
    ) -> None:
        self._config, self._objective, self._params = config, objective, params
        self._device, xp, strategy = device, device.xp, GradientStrategy()
        self._data = data = TrainingData(config, device, strategy)
        self.training = RawPredictions(
            data.targets, data.weights, objective, device, config.communicator
        )
        self.validation: RawPredictions | None = None
        # Computes `RoundLosses.validation_metric` on the host, after each round.
        self.score_function: Callable[[RawPredictions], float] | None = None
        self._last_metric = np.nan
        self._target_scale = objective.choose_target_scale(
            self.training.reducer, self.training.targets
        )
        self.training.scale_targets(self._target_scale)
        min_decrease, self._ccp_alpha = config.min_impurity_decrease, params.ccp_alpha
        for _ in range(objective.gain_degree):
            min_decrease = min_decrease * self._target_scale
            self._ccp_alpha = self._ccp_alpha * self._target_scale
        # A classifier applies `min_impurity_decrease` in `_prune`, and not in the search.
        self._is_classifier = isinstance(objective, LogisticObjective)
        self._prunes = bool(params.ccp_alpha or (self._is_classifier and min_decrease))
        data.config = config._replace(
            min_impurity_decrease=0.0 if self._is_classifier else min_decrease,
            # As with `max_features`, siblings search different features.
            samples_features=config.samples_features or params.feature_limits is not None,
        )
        self._status = xp.zeros(rounds.ROUND_STATUS_LENGTH, np.int64)
        l1 = params.l1 * self._target_scale ** (objective.loss_degree - 1)
        self._quantizer = strategy.quantizer = GradientQuantizer(
            self.training, data, l1, params.l2, params.category_smoothing, self._status
        )
        self._setup = make_splitter(data)
        n_rows, n_items = self._setup.samples.count, self.training.reducer.n_items
        self._setup.samples.indices |= xp.arange(n_rows)  # The first tree's gradient indices.
        _, batch_size = choose_tree_parallelism(config, device, objective.n_trees, n_rows, 1)
        # A CPU's levels are cheap, and one tree's histograms stay in its cache.
        is_cached = device.name == "cpu" and not (config.uses_presorting or config.shard)
        batch_size = 1 if self._prunes or is_cached else batch_size
        bag_offsets = xp.minimum(xp.arange(n_items + 1) * ROWS_PER_ITEM, n_rows)
        self._rounds = rounds.Rounds(
            self._status, config.seed, objective.n_trees, batch_size, n_rows, bag_offsets
        )
        self._bag = None if params.subsample == 1 else self._make_bag()
        self._roots = Roots(
            self._status[rounds.N_ROOTS :],
            xp.zeros(batch_size + 1, np.int64),
            xp.empty(batch_size, np.uint64),
            self._quantizer.root_scales,
        )
        self._max_leaves = count_max_leaves(config)
        n_rounds = config.n_trees // objective.n_trees
        nodes_per_round = 2 * self._max_leaves * objective.n_trees
        self._block_rounds = max(
            1, min(INITIAL_RECORDS // nodes_per_round, MAX_BLOCK_ROUNDS, n_rounds)
        )
        n_batches = self._block_rounds * -(-objective.n_trees // batch_size)
        self._grower = TreeGrower(data, batch_size, batch_size * n_rows, None, n_batches)
        if limits := params.feature_limits:
            self._grower.filter_features = FeatureFilter(limits, device, batch_size).launch
        self._router = LeafRouter(self._grower, self._setup, self._status)
        self._task: SubtreeTask | None = None
        if not config.uses_presorting:
            samples = SamplePartition(data, xp.empty(batch_size * n_rows, np.int64), None)
            self._task = SubtreeTask(samples, self._setup.splitter, samples.count)
        self._losses = xp.full(rounds.N_LOSSES, np.nan)
        self._history = xp.empty((self._block_rounds, rounds.N_LOSSES))
        self._run_block: Callback | None = None
        self._trees: list[Tree] = []
        self._n_uncollected_rounds = 0

    def _make_bag(self) -> rounds.Bag:
        reducer, shard, xp = self.training.reducer, self._config.shard, self._device.xp
        row_numbers = np.concatenate(
            [np.empty(0, np.int64)]
            + [
                part.first_row + np.arange(part.n_rows)
                for part in (shard.row_ranges if shard else ())
            ]
        )
        weights = [xp.empty(reducer.n_rows, np.int64) for _ in range(2)]
        fraction = float(self._params.subsample)
        return rounds.Bag(
            fraction, self._device.upload(row_numbers), reducer.n_global_rows, *weights
        )

    def set_validation_data(self, validation_set: ValidationSet) -> RawPredictions:
        device, training = self._device, self.training
        weights = None if validation_set.weights is None else device.upload(validation_set.weights)
        row_weights = simplify_weights(weights, validation_set.global_weight_statistics)
        objective = self._objective.make_validation_objective(training.reducer, training.targets)
        self.validation = RawPredictions(
            validation_set.targets, row_weights, objective, device, self._config.communicator
        )
        self.validation.scale_targets(self._target_scale)
        self._router.set_validation_table(validation_set.table, row_weights.rows)
        return self.validation

    def compute_baseline_prediction(self) -> Array:
        """Return the best constant to add to the offsets. This overwrites the raw predictions."""
        if (offsets := self._config.offsets) is not None:
            self.training.initialize(offsets)
        return self.training.compute_baseline_prediction(offsets is not None)

    def start(self, first_round: int) -> RoundLosses:
        """Return the losses of the initial raw predictions, which must have been set."""
        self._device.run(write_value, 1, 0, self._status, rounds.ROUND, first_round)
        weights = self.training.reducer.weights
        self._objective.launch_parameter_update(self._device, self.training, weights)
        self._launch_evaluation(self._device, weights)
        return self._add_metric(self._convert_losses(to_host(self._losses).tolist()))

    def grow_rounds(
        self, n_rounds: int, report_progress: Callable[..., object]
    ) -> list[RoundLosses]:
        """Fit rounds. `report_progress` receives the number completed since its last call.

        With `verbose`, it also receives the latest losses as keywords.
        """
        losses: list[RoundLosses] = []
        rounds_left = Count(self._status, rounds.ROUNDS_LEFT)
        n_reported = 0

        def report_rounds() -> None:
            nonlocal n_reported
            n_completed = len(losses) + count - rounds_left.read()
            report_progress(n_completed - n_reported, **self._get_displayed_losses())
            n_reported = n_completed

        if self._config.verbose or self._config.shard:
            self._grower.report_progress = report_rounds
        while count := min(n_rounds - len(losses), self._block_rounds - self._n_uncollected_rounds):
            count = 1 if self.score_function else count
            self._device.run(write_value, 1, 0, self._status, rounds.ROUNDS_LEFT, count)
            self._run_block = self._run_block or self._prepare_block(rounds_left)
            self._run_block()
            losses += map(self._convert_losses, to_host(self._history[:count]).tolist()[::-1])
            losses[-1] = self._add_metric(losses[-1])
            self._n_uncollected_rounds += count
            if self._n_uncollected_rounds == self._block_rounds:
                self._assemble_rounds()
        report_progress(n_rounds - n_reported, **self._get_displayed_losses())
        return losses

    def _add_metric(self, losses: RoundLosses) -> RoundLosses:
        if not (self.score_function and self.validation):
            return losses
        self._last_metric = metric = self.score_function(self.validation)
        return losses._replace(scaled_validation=-metric, validation_metric=metric)

    def _get_displayed_losses(self) -> dict[str, float]:
        if not self._config.verbose:
            return {}
        losses = self._convert_losses(to_host(self._losses).tolist())
        values = {"loss": losses.training, "val_loss": losses.validation}
        values["val_score"] = self._last_metric
        return {name: value for name, value in values.items() if not np.isnan(value)}

    def collect_trees(self) -> list[Tree]:
        """Return the trees that have grown since the last call."""
        self._assemble_rounds()
        trees, self._trees = self._trees, []
        return trees

    def _prepare_block(self, rounds_left: Count) -> Callback:
        grower, task = self._grower, self._task
        has_host_steps = self._prunes or not self._objective.is_recordable
        is_recordable = task is not None and grower.is_recordable(task) and not has_host_steps
        return grower.prepare(
            lambda: grower.frontier.launcher.repeat(self._launch_round, rounds_left, COUNTDOWN),
            is_recordable,
        )

    def _launch_round(self) -> None:
        """Fit one round's trees, and add their values to the raw predictions."""
        launcher, training, bag = self._grower.frontier.launcher, self.training, self._bag
        reducer = training.reducer
        weights = bag.in_bag_weights if bag else reducer.weights
        if bag:
            reducer.launch_rows(launcher, rounds.sample_bag, 2, self._rounds, reducer.weights, bag)
            launcher.run_block(rounds.accumulate_bag_counts, self._rounds.bag_offsets)
        if self._objective.refits_leaves:
            self._objective.launch_parameter_update(launcher, training, weights)
            training.launch_evaluation(launcher)
        if bag:
            self._launch_mean_loss(training, bag.out_of_bag_weights, rounds.OUT_OF_BAG_BEFORE)
        self._quantizer.launch(launcher, weights)
        n_batches = -(-self._objective.n_trees // self._rounds.batch_size)
        trees_left = Count(self._status, rounds.TREES_LEFT)
        launcher.repeat(partial(self._launch_batch, weights), trees_left, n_batches)
        self._launch_evaluation(launcher, weights)
        if bag:
            self._launch_mean_loss(training, bag.out_of_bag_weights, rounds.OUT_OF_BAG_AFTER)
        launcher.run(rounds.finish_round, 1, 0, self._status, self._losses, self._history)

    def _launch_evaluation(self, launcher: Launcher, weights: Array | None) -> None:
        self.training.launch_evaluation(launcher)
        self._launch_mean_loss(self.training, weights, rounds.TRAINING_LOSS)
        if validation := self.validation:
            validation.launch_evaluation(launcher)
            self._launch_mean_loss(validation, validation.reducer.weights, rounds.VALIDATION_LOSS)

    def _launch_mean_loss(self, rows: RawPredictions, weights: Array | None, index: int) -> None:
        rows.launch_mean_loss(
            self._grower.frontier.launcher, weights, self._losses[index : index + 1]
        )

    def _launch_batch(self, weights: Array | None) -> None:
        """Grow the round's next trees on the rows with positive `weights`."""
        frontier, router = self._grower.frontier, self._router
        frontier.launcher.run(rounds.start_batch, 1, 0, self._rounds, self._roots)
        samples = self._launch_growth()
        if self._prunes:
            self._prune(samples, weights)
        router.launch_thresholds()
        limits = self._device.xp.empty((0, 2))
        if bounds := self._grower.bounds:
            limits = bounds.get_limits(frontier)
        if self._objective.refits_leaves:
            values = self.training.reducer.workspace.get_array(
                "leaf_values", self._max_leaves, np.float64
            )
            leaf_indices = self._launch_leaf_indices(samples)
            self._objective.launch_leaf_values(
                frontier.launcher, self.training, weights, leaf_indices, values
            )
            monotonic_cst = bounds.monotonic_cst if bounds else self._device.xp.empty(0, np.int8)
            arguments = (get_boosted_nodes(frontier), values, monotonic_cst, limits)
            frontier.launcher.run(apply_leaf_values, 1, 0, frontier.arrays, *arguments)
        else:
            frontier.run_block(clip_newton_steps, self.training.loss, limits)
        adder = ValueAdder(self.training.raw_predictions.ravel(), float(self._params.learning_rate))
        router.visit_in_bag_rows(samples, adder)
        if self._bag:
            router.visit_out_of_bag_rows(self._bag.out_of_bag_weights, adder)
        if self.validation:
            router.visit_validation_rows(
                adder._replace(raw_predictions=self.validation.raw_predictions.ravel())
            )

    def _launch_growth(self) -> SamplePartition:
        """Launch the growth of the batch's trees, and return their samples."""
        all_samples, task, n_rows = self._setup.samples, self._task, self._rounds.n_rows
        in_bag_weights = self._bag.in_bag_weights if self._bag else None
        n_roots = Count(self._status, rounds.N_ROOTS, self._rounds.batch_size)
        if task is None:  # Each batch consumes its own copy of the sorted columns.
            is_selected = self._device.xp.full((n_roots.read(), n_rows), True)
            if in_bag_weights is not None:
                is_selected = is_selected & (in_bag_weights > 0)
            plan = plan_samples(is_selected, self._device)
            task = make_sampled_task(all_samples, self._setup.splitter, self._data, plan)
        sizes = n_roots.multiply(self.training.reducer.n_items), n_roots.multiply(n_rows // 2)
        arguments = (self._rounds, in_bag_weights, all_samples.indices, task.samples.indices)
        self._grower.frontier.launcher.run_groups(rounds.write_root_samples, *sizes, *arguments)
        self._grower.grow(task, self._roots)
        return task.samples

    def _launch_leaf_indices(self, samples: SamplePartition) -> Array:
        """Return the index of each in-bag sample's leaf, by gradient index."""
        frontier, length = self._grower.frontier, self.training.raw_predictions.size
        leaf_indices = frontier.get_array("leaf_indices", length, np.int32, fill_value=0)
        frontier.run_block(number_leaves, get_boosted_nodes(frontier))
        self._router.visit_in_bag_rows(samples, LeafIndexWriter(leaf_indices))
        return leaf_indices

    def _prune(self, samples: SamplePartition, weights: Array | None) -> None:
        """Collapse splits of the one tree that has just grown."""
        frontier, device, reducer = self._grower.frontier, self._device, self.training.reducer
        root = frontier.get_count(FIRST_ROOT).read()
        tree, node_ids = assemble_trees(self._grower, self._setup.get_adjacent_values, root)
        grown = slice(root, root + len(node_ids))
        if len(tree.bounds):
            tree = replace(tree, prediction=tree.prediction.clip(*tree.bounds.T))
        if self._is_classifier:
            weight_sums = tree.n_node_samples.astype(np.float64)
            if reducer.weights is not None:
                leaf_indices = self._launch_leaf_indices(samples)
                first_row = Count(self._status, rounds.FIRST_TREE, factor=reducer.n_rows).read()
                leaf_indices = leaf_indices[first_row : first_row + reducer.n_rows]
                leaf_weights = reducer.sum_weights(weights, leaf_indices, self._max_leaves)
                is_leaf = device.read(get_boosted_nodes(frontier)[grown])["leaf_index"] >= 0
                weight_sums[:] = 0
                weight_sums[node_ids[is_leaf]] = (
                    leaf_weights[: tree.n_leaves] / self.training.weight_scale
                )
                sum_subtrees(tree.parent, weight_sums.reshape(-1, 1))
            limits = (self._config.min_impurity_decrease, self._ccp_alpha)
            is_pruned = find_low_variance_splits(tree, weight_sums, self._params.l2, *limits)
        else:
            is_pruned = find_pruned_splits(tree, self._ccp_alpha)
        records = device.read(frontier.arrays.records[grown])
        records["first_child"][(is_pruned & ~tree.is_leaf)[node_ids]] = COLLAPSED
        device.write(frontier.arrays.records[grown], records)

    def _assemble_rounds(self) -> None:
        """Turn the records into trees, and make their memory available to the next rounds."""
        if not self._n_uncollected_rounds:
            return
        packed, scale = (
            assemble_trees(self._grower, self._setup.get_adjacent_values).trees,
            self._target_scale,
        )
        if self._objective.refits_leaves:
            packed = replace(packed, bounds=packed.bounds[:0])
        if scale != 1:
            packed = replace(
                packed, prediction=packed.prediction / scale, bounds=packed.bounds / scale
            )
        self._trees += unpack_trees(packed)
        self._n_uncollected_rounds = 0
        for position in (N_RECORDS, N_LISTED_CATEGORIES):
            self._device.run(write_value, 1, 0, self._grower.frontier.status, position, 0)

    def _convert_losses(self, losses: list[float]) -> RoundLosses:
        """Convert a round's mean losses to the scale of the user's targets."""
        if not self._objective.has_loss_values:
            losses = [np.nan] * len(losses)
        scaled_validation = losses[rounds.VALIDATION_LOSS]
        for _ in range(self._objective.loss_degree if self._target_scale != 1 else 0):
            losses = [value / self._target_scale for value in losses]
        return RoundLosses._make([*losses, scaled_validation, np.nan])


def grow_trial_rounds(
    objective: Objective, params: BoostingParams, config: TrainingConfig, device: Device
) -> list[Tree]:
    """Return the trees of the first two rounds, for `verify_gpu`."""
    with device.activate():
        booster = Booster(config._replace(offsets=None), copy.copy(objective), params, device)
        booster.training.initialize(booster.compute_baseline_prediction()[np.newaxis])
        booster.start(0)
        booster.grow_rounds(2, lambda _: None)
        return booster.collect_trees()
