"""The summary that `gputree fit` prints: the model, and its scores beside a baseline's.

The *baseline* is a constant prediction, which uses no feature.
"""

from __future__ import annotations

import shlex
from typing import Any

import numpy as np
import polars as pl

from gputree.cli.console import format_count, print_note, print_output
from gputree.cli.dataset import Dataset
from gputree.cli.offsets import make_offset_arguments
from gputree.cli.options import ModelKind
from gputree.estimators.ensemble.scoring import compute_auc
from gputree.model.structure import find_max_depth_for_leaves
from gputree_kernels.core.arrays import Array

MAX_PRINTED_LEAVES = 64  # Of a larger tree, only the top levels are printed.
MAX_PRINTED_FEATURES = 15
_MAX_PROBABILITIES_PER_BATCH = 2**24


def format_score_table(model: Any, title: str, dataset: Dataset) -> str:
    compute_scores = (
        _compute_classification_scores if hasattr(model, "classes_") else _compute_regression_scores
    )
    lines = [f"{'':24}{title:>12}{'baseline':>12}"]
    for name, format_spec, *values in compute_scores(model, dataset):
        lines.append(
            f"{name:24}" + "".join(format(value, format_spec).rjust(12) for value in values)
        )
    return "\n".join(lines)


def _compute_classification_scores(
    model: Any, dataset: Dataset
) -> list[tuple[str, str, float, float]]:
    X, y, weights, offsets = dataset
    n_classes = len(model.classes_)
    class_indices = y.replace_strict(
        model.classes_.tolist(), range(n_classes), return_dtype=pl.Int64
    )
    y_true, row_indices = class_indices.to_numpy(), np.arange(len(y))
    # With many classes, the probabilities of all samples would take too much memory.
    batch_size = max(_MAX_PROBABILITIES_PER_BATCH // n_classes, 1)
    y_pred, y_score = np.empty(len(y), np.intp), np.empty(len(y))
    for start in row_indices[::batch_size].tolist():
        rows = slice(start, start + batch_size)
        probabilities = model.predict_proba(X[rows], **make_offset_arguments(offsets, rows))
        y_pred[rows], y_score[rows] = probabilities.argmax(1), probabilities[:, -1]
    costs = model.tree_.costs if hasattr(model, "tree_") else None
    if costs is not None:
        y_pred = np.searchsorted(model.classes_, model.predict(X))
    is_correct = y_pred == y_true
    class_weights = np.bincount(y_true, weights)
    correct_weights = np.bincount(y_true, is_correct * (1 if weights is None else weights))
    recalls = correct_weights[class_weights > 0] / class_weights[class_weights > 0]
    accuracy = float(np.average(is_correct, weights=weights))
    scores = [
        ("accuracy", ".1%", accuracy, class_weights.max() / class_weights.sum()),
        ("balanced accuracy", ".1%", recalls.mean(), 1 / len(recalls)),
    ]
    if n_classes == len(recalls) == 2:
        scores.append(
            ("area under ROC curve", ".3f", _compute_roc_auc(y_true, y_score, weights), 0.5)
        )
    if costs is not None:
        tree_cost, baseline_cost = (
            float(np.average(costs[y_true, predictions], weights=weights))
            for predictions in (y_pred, model.tree_.prediction[0])
        )
        scores.append(("mean cost", ",.4g", tree_cost, baseline_cost))
    return scores


def _compute_roc_auc(classes: Array, scores: Array, weights: Array | None) -> float:
    """Return the AUC. Equal samples are merged first, as a tree has few distinct scores."""
    samples = pl.DataFrame(
        {"class": classes, "score": scores, "weight": 1 if weights is None else weights}
    )
    merged = samples.group_by("class", "score").agg(pl.col("weight").cast(pl.Float64).sum())
    classes, scores, weights = (column.to_numpy() for column in merged)
    return compute_auc(scores[:, None], classes, weights)


def _compute_baseline_prediction(model: Any, offsets: Array | None) -> Array | float:
    """Return boosting's initial prediction, or else the mean of the root values."""
    if hasattr(model, "baseline_"):
        raw_predictions = model.baseline_ + (0 if offsets is None else offsets)
        return model._raw_to_values(raw_predictions.reshape(-1, 1))
    root_values = [
        estimator.tree_.prediction[0] for estimator in getattr(model, "estimators_", [model])
    ]
    return float(np.mean(root_values))


def _compute_regression_scores(model: Any, dataset: Dataset) -> list[tuple[str, str, float, float]]:
    X, y, weights, offsets = dataset
    y_true = y.to_numpy()
    predictions = (
        model.predict(X, **make_offset_arguments(offsets)),
        np.full(len(y), _compute_baseline_prediction(model, offsets)),
    )
    errors = np.subtract(predictions, y_true)
    squared_errors = np.average(errors**2, axis=1, weights=weights)
    variance = np.average((y_true - np.average(y_true, weights=weights)) ** 2, weights=weights)
    # As in scikit-learn, a constant target scores 1 if it is predicted exactly, and 0 otherwise.
    r_squared = 1 - squared_errors / variance if variance else 1.0 * (squared_errors == 0)
    scores: list[Any] = [
        ("root mean squared error", ",.6g", *np.sqrt(squared_errors)),
        ("mean absolute error", ",.6g", *np.average(np.abs(errors), axis=1, weights=weights)),
        ("R squared", "z.3f", *r_squared),
    ]
    return scores if len(y) > 1 else scores[:2]


def print_summary(model: Any, kind: ModelKind, training: Dataset, held_out: Dataset | None) -> None:
    task = "regression"
    if hasattr(model, "classes_"):
        task = f"classification with {model.n_classes_:,} class{'es' * (model.n_classes_ != 1)}"
    print_output(
        f"Predicting {training.y.name!r} from {format_count(training.X.shape[1], 'feature')}: "
        f"{task}.\nTrained on {format_count(len(training.y), 'sample')} on {model.device_}. "
        + (describe_tree(model, training) if kind == "tree" else _describe_ensemble(model, kind))
    )
    print_scores(model, kind, training, held_out)


def print_scores(model: Any, kind: ModelKind, training: Dataset, held_out: Dataset | None) -> None:
    if held_out:
        print_output(f"\nScores on {format_count(len(held_out.y), 'held-out sample')}:")
    else:
        print_output(
            "\nNo samples were held out. Scores on the training set, which are optimistic:"
        )
    print_output(format_score_table(model, kind, held_out or training))
    if kind == "tree" and hasattr(model, "classes_"):
        _note_constant_prediction(model)


def _note_constant_prediction(model: Any) -> None:
    """If every leaf predicts the same class, print that with the options that change it."""
    tree, classes = model.tree_, model.classes_.tolist()
    predicted, *others = np.unique(tree.prediction[tree.is_leaf]).tolist()
    if others or len(classes) == 1:
        return
    weights = tree.class_weights(np.zeros(1, np.intp))[0]
    rarest = int(np.where(weights > 0, weights, np.inf).argmin())
    if tree.costs is not None or model.class_weight is not None:
        advice = f"Change {'--class-weight' if tree.costs is None else '--cost'}."
    elif (ratio := round(weights[predicted] / weights[rarest])) > 1:
        option = shlex.quote(f"{classes[rarest]}={ratio}")
        advice = (
            f"Pass the cost of missing {classes[rarest]!r}, such as --cost {option}, or "
            "--class-weight balanced."
        )
    else:
        advice = "If one error is worse than another, pass --cost CLASS=X or --class-weight."
    if tree.node_count == 1 and hasattr(model, "ccp_alpha_"):
        advice += " --ccp-alpha 0 keeps the splits that pruning removes."
    print_note(f"The tree predicts {classes[predicted]!r} for every row. {advice}")


def describe_tree(model: Any, training: Dataset) -> str:
    n_leaves = model.get_n_leaves()
    is_pruned = hasattr(model, "ccp_alpha_")
    # `max_depth` of the text export shows one more level than its value.
    depth = max(find_max_depth_for_leaves(model.tree_, MAX_PRINTED_LEAVES) - 1, 0)
    lines = [
        f"The tree has {n_leaves:,} {'leaf' if n_leaves == 1 else 'leaves'} and depth "
        f"{model.get_depth()}{', after pruning by cross-validation' * is_pruned}.\n",
        model.export("text", max_depth=depth, show_rates=True).rstrip("\n"),
    ]
    if training.weights is not None or getattr(model, "class_weight", None):
        lines.append("Leaf statistics are weighted, except for the row counts.")
    return "\n".join(lines)


def _describe_ensemble(model: Any, kind: ModelKind) -> str:
    if kind == "boosting":
        description = f"Boosting kept {format_count(len(model), 'round')}"
        description += " after early stopping." if model.n_iter_no_change else "."
    else:
        description = f"The forest has {format_count(len(model), 'tree')}."
        if model.oob_score:
            metric_name = "accuracy" if hasattr(model, "classes_") else "R squared"
            description += f" Its out-of-bag {metric_name} is {model.oob_score_:.3f}."
    importances = model.feature_importances_
    top_features = np.argsort(-importances, kind="stable")[:MAX_PRINTED_FEATURES]
    lines = [
        f"{importances[feature]:8.1%}  {model.feature_names_in_[feature]!r}"
        for feature in top_features
    ]
    return "\n".join(
        [description, "\nThe most important features, by fraction of the total gain:", *lines]
    )
