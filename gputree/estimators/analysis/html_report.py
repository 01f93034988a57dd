"""`report`: reading the data and running the refits that the HTML report of a tree needs."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np

from gputree.binning.scorecard import Scorecard
from gputree.estimators.analysis.report_inputs import (
    count_training_categories,
    get_target_name,
    read_eval_set,
)
from gputree.estimators.analysis.scorecard_report import build_scorecard_context
from gputree.estimators.analysis.split_stability import stability
from gputree.estimators.base.categories import restore_categories
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.tree import BaseDecisionTree
from gputree.estimators.c45 import C45Classifier
from gputree.formatting.named_tree import build_named_tree
from gputree.formatting.options import check_at_least, check_choice
from gputree.model.pruning.collapse import collapse_nodes
from gputree.reporting.context import Dataset, ReportContext
from gputree.reporting.i18n import LANGUAGES
from gputree.reporting.page import FitDiagnostics, render_page
from gputree.reporting.scorecard.page import render_scorecard_page
from gputree.reporting.sections.splits import THRESHOLD_SHIFT, select_main_splits
from gputree.serialization.atomic import write_atomically
from gputree_kernels.core.arrays import to_host

MIN_RESAMPLES, MAX_RESAMPLES = 10, 100
_RESAMPLING_BUDGET = 4e9  # In samples * features * tree levels.
_MAX_ABS_TARGET = 1e150  # Its square must be finite.


@expand_docstrings
def report(
    tree: BaseDecisionTree | Scorecard,
    X: Any,
    y: Any,
    path: str | os.PathLike[str] | None = None,
    eval_set: Any = None,
    lang: str = "en",
    *,
    label: object = None,
    output: int | None = None,
    sample_weight: Any = None,
    n_resamples: int | None = None,
    stability_set: Any = None,
) -> str | None:
    """Create a self-contained HTML report of a fitted tree or a scorecard.

    The report withholds every category, class and leaf value with fewer than 5 training samples.

    Parameters
    ----------
    tree : estimator or Scorecard
        A fitted single tree, or a scorecard. `label`, `output` and `n_resamples` are for trees.
    $training_X $y
    path : str, path-like or None, default=None
        The file to write, atomically. `None` returns the HTML instead.
    eval_set : tuple or None, default=None
        The held-out samples, as `(X, y)` or `(X, y, sample_weight)`. `None` evaluates the tree on
        the training samples.
    lang : {"en", "zh"}, default="en"
        The language: English or Simplified Chinese.
    label : class label or None, default=None
        The class whose rate is reported. `None` is `positive_class_`, or else the rarest class.
    $output $sample_weight
    n_resamples : int or None, default=None
        The number of refits for the stability of the main splits. `None` is 100, or as few as 10
        for a large data set.
    stability_set : array-like, data frame or None, default=None
        For a scorecard, later samples against which population stability is measured. They need no
        outcomes. `None` uses `eval_set`.

    Returns
    -------
    html : str or None
        The report, or `None` if it was written to `path`.

    Examples
    --------
    >>> import numpy as np
    >>> from gputree import DecisionTreeClassifier, report
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = X[:, 0] > 0
    >>> tree = DecisionTreeClassifier(max_depth=2).fit(X[:200], y[:200])
    >>> report(tree, X[:200], y[:200], "report.html", eval_set=(X[200:], y[200:]), n_resamples=10)
    """
    check_choice("lang", lang, LANGUAGES)
    if isinstance(tree, Scorecard):
        if not (label is None and output is None and n_resamples is None):
            raise ValueError("label, output and n_resamples do not apply to a scorecard.")
        card_context = build_scorecard_context(tree, X, y, sample_weight, eval_set, stability_set)
        return _deliver_page(render_scorecard_page(card_context, lang), path)
    if stability_set is not None:
        raise ValueError(
            "stability_set needs a scorecard. For a tree, pass later data as eval_set."
        )
    tree = restore_categories(tree, X, sample_weight)
    named_tree = build_named_tree(tree)
    check_at_least("n_resamples", n_resamples, 1, allow_none=True)
    output = named_tree.resolve_output(output)
    context = ReportContext(
        named_tree,
        _read_dataset(tree, X, y, sample_weight),
        None if eval_set is None else read_eval_set(partial(_read_dataset, tree), eval_set),
        category_counts=count_training_categories(
            tree.schema_, round(tree.tree_.n_node_samples[0]), X, sample_weight
        ),
        target=get_target_name(y, output),
        label=label,
        output=output,
        n_jobs=tree.n_jobs,
    )
    splits, n_resamples = _analyze_main_splits(tree, X, y, sample_weight, n_resamples)
    cv_arguments = getattr(tree, "cv_results_", None), getattr(tree, "scoring", None)
    page = render_page(context, FitDiagnostics(splits, n_resamples, *cv_arguments), lang)
    return _deliver_page(page, path)


def _deliver_page(page: str, path: str | os.PathLike[str] | None) -> str | None:
    if path is None:
        return page
    with write_atomically(path) as file:
        file.write(page.encode(errors="backslashreplace"))
    return None


def _read_dataset(model: BaseDecisionTree, X: Any, y: Any, sample_weight: Any = None) -> Dataset:
    table = model._read_table(X)
    targets = to_host(model._read_targets(y, table))
    raw_weights = model._read_weights(sample_weight, table)
    if np.abs(targets).max() > _MAX_ABS_TARGET:
        raise ValueError(f"A report needs y to be within {_MAX_ABS_TARGET} of 0. Rescale y.")
    weights = (
        np.ones(table.n_rows) if raw_weights is None else to_host(raw_weights / raw_weights.max())
    )
    fit_weights = model._apply_class_weights(
        model._get_classes_per_output(), targets, weights.copy()
    )
    assert fit_weights is not None
    table = table._replace(blocks=tuple(map(to_host, table.blocks)))
    dataset = Dataset(table, targets.reshape(table.n_rows, -1), weights, fit_weights)
    return dataset if weights.all() else dataset.take_rows(np.flatnonzero(weights))


def _analyze_main_splits(
    model: BaseDecisionTree, X: Any, y: Any, sample_weight: Any, n_resamples: int | None
) -> tuple[dict[int, dict[str, Any]], int]:
    """Return the main splits' rows of `splits` and `stability` by node ID, and the refit count.

    The refits stop below the deepest main split.
    """
    tree, nodes = model.tree_, select_main_splits(model.tree_)
    if len(nodes) == 0:
        return {}, 0
    depths = tree.topology.depths
    n_levels = int(depths[nodes].max()) + 1
    truncated_model = model._copy_with_tree(collapse_nodes(tree, depths >= n_levels))
    if n_resamples is None:
        refit_depth = tree.max_depth if isinstance(model, C45Classifier) else n_levels
        max_resamples = _RESAMPLING_BUDGET / (
            tree.n_node_samples[0] * tree.n_features * refit_depth
        )
        n_resamples = int(np.clip(max_resamples // 10 * 10, MIN_RESAMPLES, MAX_RESAMPLES))
    refits = stability(
        truncated_model, X, y, n_resamples, THRESHOLD_SHIFT, 0, sample_weight=sample_weight
    )
    node_ids = np.flatnonzero(~tree.is_leaf & (depths < n_levels)).tolist()
    rows_by_node = dict(
        zip(node_ids, map(dict.__or__, truncated_model.splits(X), refits), strict=True)
    )
    return {node: rows_by_node[node] for node in nodes.tolist()}, n_resamples
