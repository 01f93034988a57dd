"""A reference for boosting. Only the losses are closed-form; derivatives are numerical."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp


def compute_losses(task, y, raw):
    """Each sample's loss up to a constant. `raw` has a column per tree of a round."""
    if task == "classes":
        return logsumexp(raw, axis=1) - raw[np.arange(len(y)), y]
    raw = raw[:, 0]
    if task == "log_loss":
        return np.logaddexp(0, raw) - y * raw
    if task == "exponential":
        return np.exp(-np.where(y, 1, -1) * raw)
    if task == "poisson":
        return np.exp(raw) - y * raw
    return (y - raw) ** 2 / 2


def compute_derivatives(task, y, raw, step=2.0**-6):
    """Negative gradients and hessians, each shaped as `raw`, by five-point finite differences."""
    tree_count = raw.shape[1]
    derivatives = np.empty((2, *raw.shape))
    for tree_index, direction in enumerate(np.eye(tree_count)):
        losses = [compute_losses(task, y, raw + k * step * direction) for k in range(-2, 3)]
        derivatives[0, :, tree_index] = -np.dot([1, -8, 0, 8, -1], losses) / (12 * step)
        derivatives[1, :, tree_index] = np.dot([-1, 16, -30, 16, -1], losses) / (12 * step**2)
    if tree_count > 1:  # Friedman (2001), algorithm 6: a step for K classes is times (K - 1) / K.
        derivatives[1] /= (tree_count - 1) / tree_count
    return derivatives


def compute_leaf_value(task, negative_gradient_sum, hessian_sum, l2):
    """Newton's step, or for the Poisson loss the exact minimizer where that is smaller."""
    newton_step = negative_gradient_sum / (hessian_sum + l2)
    if task != "poisson" or newton_step < 1e-9:
        return newton_step
    # The hessian is the predicted mean. `l2` acts as a sample whose target and mean are `l2`.
    mean_sum = hessian_sum + l2
    target_sum = negative_gradient_sum + mean_sum
    return brentq(lambda step: mean_sum * np.exp(step) - target_sum, 0, newton_step + 1)


def compute_best_gain(X, negative_gradients, hessians, l2, min_samples_leaf):
    """The maximum gain over all features, thresholds and missing-value directions."""

    def compute_score(mask):
        return negative_gradients[mask].sum() ** 2 / (hessians[mask].sum() + l2)

    gains, parent_score = [0.0], compute_score(slice(None))
    for column in X.T:
        for threshold in np.unique(column[~np.isnan(column)]):
            for is_left in (column <= threshold, ~(column > threshold)):
                if min_samples_leaf <= is_left.sum() <= len(is_left) - min_samples_leaf:
                    gains.append(compute_score(is_left) + compute_score(~is_left) - parent_score)
    return max(gains)
