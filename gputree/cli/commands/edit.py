"""`gputree splits` and `gputree edit`: list a saved tree's splits, and change them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gputree
from gputree.cli.commands.report import read_training_split, write_report
from gputree.cli.console import InputError, print_output, show_spinner
from gputree.cli.dataset import Dataset
from gputree.cli.io.write import check_destination
from gputree.cli.options import FileOptions, ReportOptions
from gputree.cli.parsing.labels import find_class_label
from gputree.cli.parsing.parameters import parse_number, split_assignments
from gputree.cli.summary import describe_tree, print_scores
from gputree.data.schema import Column, TrainingFile
from gputree.estimators.steering.arguments import check_node_ids
from gputree.formatting.result_table import ResultTable
from gputree.model.pruning.collapse import compute_retained_mask
from gputree.model.structure import is_threshold_split


def run_splits(
    model_path: Path,
    path: Path | None,
    options: FileOptions,
    overrides: dict[str, Any],
    node: int | None,
) -> None:
    """`overrides` replace fields of the `TrainingFile` that `fit` stored in the model."""
    if (node is None) != (path is None):
        raise InputError("--node and DATA are needed together, to find the competing splits.")
    model = _load_tree(model_path, "splits")
    if path is None:
        table = _select_columns(model.splits(), "node", "depth", "split", "rows", "decrease")
        print_output(table.as_text(None) if table else "The tree is one leaf, node 0.")
        return
    check_node_ids([node], model.tree_, "--node", allows_leaves=True)
    training, _ = _read_data(model, path, options, overrides)
    with show_spinner("Searching"):
        table = model.find_competing_splits(node, *training.get_fit_arguments())
    names = [name for name in table.columns if name != "threshold"]
    print_output(_select_columns(table, *names).as_text(None))


def run_edit(
    model_path: Path,
    path: Path,
    options: FileOptions,
    overrides: dict[str, Any],
    *,
    pruned_nodes: Sequence[int],
    threshold_texts: Sequence[str],
    significant_digits: int | None,
    output: Path | None,
    report_options: ReportOptions | None,
) -> None:
    """Prune, replace and round, in that order. All node IDs are those of the saved tree."""
    if not (pruned_nodes or threshold_texts or significant_digits):
        raise InputError("gputree edit needs --threshold, --round or --prune.")
    check_destination(output, model_path, path)
    if report_options is not None:
        check_destination(report_options.path, model_path, path)
        if output is not None and report_options.path.resolve() == output.resolve():
            raise InputError("--report and --output name the same file.")
    model = _load_tree(model_path, "edit")
    check_node_ids(pruned_nodes, model.tree_, "--prune", allows_leaves=False)
    thresholds = _parse_thresholds(threshold_texts, model)
    training, held_out = _read_data(model, path, options, overrides)
    with show_spinner("Editing"):
        model = _prune_and_replace(model, pruned_nodes, thresholds, training)
        if significant_digits:
            X, y, weights = training.get_fit_arguments()
            model = model.round_thresholds(X, y, significant_digits, weights)
    if output is not None:
        model.save(output)
    print_output(describe_tree(model, training))
    print_scores(model, "tree", training, held_out)
    if output is not None:
        print_output(f"\nSaved the model as {str(output)!r}.")
    if report_options is not None:
        write_report(model, training, held_out, report_options)


def _prune_and_replace(
    model: Any, pruned_nodes: Sequence[int], thresholds: dict[int, Any], training: Dataset
) -> Any:
    is_pruned = np.isin(np.arange(model.tree_.node_count), pruned_nodes)
    is_retained = compute_retained_mask(model.tree_, is_pruned)
    new_ids = (np.cumsum(is_retained) - 1).tolist()
    for node in thresholds:
        if is_pruned[node] or not is_retained[node]:
            raise InputError(f"--threshold has node {node}, which --prune removes.")
    new_thresholds = {new_ids[node]: value for node, value in thresholds.items()}
    try:
        return model.prune(nodes=pruned_nodes).replace_thresholds(
            new_thresholds, *training.get_fit_arguments()
        )
    except ValueError as error:
        message = str(error)
        for node in thresholds:
            message = message.replace(f"thresholds[{new_ids[node]}]", f"--threshold of node {node}")
        raise InputError(message) from error


def _load_tree(path: Path, command: str) -> Any:
    with show_spinner(f"Reading {path.name!r}"):
        model = gputree.load(path)
    if not hasattr(model, "tree_") or model.n_outputs_ > 1:
        raise InputError(f"gputree {command} requires a single tree with one output.")
    return model


def _read_data(
    model: Any, path: Path, options: FileOptions, overrides: dict[str, Any]
) -> tuple[Dataset, Dataset | None]:
    stored = (model.schema_.training_file or TrainingFile((), ""))._replace(**overrides)
    if not stored.target:
        raise InputError("The model does not store its target column. Pass --target.")
    with show_spinner(f"Reading {path.name!r}"):
        return read_training_split(model, path, options, stored)


def _select_columns(table: ResultTable, *names: str) -> ResultTable:
    return ResultTable({name: table[name] for name in names})


def _parse_thresholds(texts: Sequence[str], model: Any) -> dict[int, Any]:
    thresholds, tree = {}, model.tree_
    for key, text in split_assignments(texts, "--threshold", "NODE=VALUE").items():
        node: Any = int(key) if key.isdecimal() else key
        check_node_ids([node], tree, "--threshold", allows_leaves=False)
        if not is_threshold_split(tree)[node]:
            raise InputError(f"--threshold has node {node}, whose split has no threshold.")
        thresholds[node] = _parse_threshold(text, model.schema_.columns[tree.feature[node]])
    return thresholds


def _parse_threshold(text: str, column: Column) -> Any:
    if column.kind == "number":
        return parse_number(text, "--threshold")
    if column.kind == "ordered":
        return find_class_label(text, column.labels, "--threshold", "the column's categories")
    if column.kind == "duration":
        return np.timedelta64(round(parse_number(text, "--threshold") * 1e6), "us")
    return text  # The estimator parses ISO 8601.
