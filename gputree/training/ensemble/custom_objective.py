"""The objective of a callable `loss`, which runs on the host between rounds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gputree.training.ensemble.objectives import BoostedRows, Objective
from gputree.training.ensemble.reductions import WeightedReducer
from gputree_kernels.backends.launcher import Launcher
from gputree_kernels.boosting.losses import Loss, PrecomputedLoss
from gputree_kernels.core.arrays import Array, get_namespace, to_host

type LossFunction = Callable[[Array, Array], tuple[Any, Any]]


class CustomObjective(Objective):
    has_bounded_hessian_ratio = has_loss_values = is_recordable = False

    def __init__(self, function: LossFunction | None, n_classes: int, passes_cupy: bool) -> None:
        """With `passes_cupy`, `function` receives the device's arrays instead of NumPy arrays."""
        self._function, self._n_classes, self._passes_cupy = function, n_classes, passes_cupy
        self.n_trees = n_classes if n_classes > 2 else 1

    def make_loss(self, reducer: WeightedReducer) -> Loss:
        shape, xp = (self.n_trees, reducer.n_rows), reducer.device.xp
        return PrecomputedLoss(xp.zeros(shape), xp.zeros(shape))

    def compute_baseline_prediction(self, reducer: WeightedReducer, targets: Array) -> list[float]:
        return [0.0] * self.n_trees

    def choose_target_scale(self, reducer: WeightedReducer, targets: Array) -> float:
        return 1.0

    def make_validation_objective(self, reducer: WeightedReducer, targets: Array) -> Objective:
        """Validation rows need no derivatives."""
        return CustomObjective(None, self._n_classes, False)

    def launch_normalization(self, launcher: Launcher, rows: BoostedRows) -> None:
        if self._function is None:
            return
        raw_predictions = rows.raw_predictions.T if self.n_trees > 1 else rows.raw_predictions[0]
        # Copies, so that the function may modify them.
        inputs = rows.targets.astype(np.int64 if self._n_classes else float), raw_predictions.copy()
        result = self._function(*(inputs if self._passes_cupy else map(to_host, inputs)))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError("loss must return a pair of arrays: the gradients and the hessians.")
        for name, values, out in zip(("gradients", "hessians"), result, rows.loss, strict=True):
            values = _read_derivatives(name, values, raw_predictions.shape)
            out[:] = rows.reducer.device.upload(values).T
        if rows.reducer.compute_min(rows.loss.hessians) < 0:
            raise ValueError("loss returned negative hessians. Clip them to a positive minimum.")
        if rows.reducer.compute_max(rows.loss.hessians) == 0 and rows.loss.gradients.any():
            raise ValueError("loss returned only hessians of 0. Return 1 for gradient descent.")


def _read_derivatives(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    xp = get_namespace(values)
    values = xp.asarray(values, np.float64)
    if values.shape != shape:
        raise ValueError(f"loss must return {name} of shape {shape}, not {values.shape}.")
    if not xp.isfinite(values).all():
        raise ValueError(f"loss returned {name} that are not finite.")
    return values


def compute_trial_derivatives(y: Array, raw_predictions: Array) -> tuple[Array, Array]:
    """The `LossFunction` of `verify_gpu`: squared error, with a factor that differs by tree."""
    gradients = (raw_predictions.T - y).T * np.arange(1, raw_predictions[0].size + 1)
    return gradients, np.ones(gradients.shape)
