"""`gputree fit`: train a model on a file, and print its scores."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, get_args

import numpy as np
import polars as pl

import gputree
from gputree.cli.console import (
    InputError,
    is_stderr_terminal,
    print_note,
    print_output,
    show_read_spinner,
    show_spinner,
)
from gputree.cli.dataset import Dataset, TrainingInput, read_training_data, split_holdout
from gputree.cli.io.write import check_destination
from gputree.cli.offsets import check_offset_support, make_offset_arguments
from gputree.cli.options import ColumnRoles, FileOptions, ModelKind, ReportOptions, Task
from gputree.cli.parsing.labels import find_class_label
from gputree.cli.parsing.parameters import measure_forced_depth, parse_parameters
from gputree.data.targets import select_positive_index

DEFAULT_DEPTH = 4
_MIN_CELLS_FOR_PROGRESS = 1_000_000
_REGRESSION_CRITERIA = ("squared_error", "absolute_error", "poisson")
_ESTIMATOR_PREFIXES = {
    "tree": "DecisionTree",
    "forest": "RandomForest",
    "boosting": "GradientBoosting",
}


def run_fit(
    path: Path,
    options: FileOptions,
    roles: ColumnRoles,
    parameters: dict[str, Any],
    *,
    task: Task | None,
    kind: ModelKind,
    is_c45: bool,
    holdout: float,
    seed: int,
    label: str | None,
    output: Path | None,
    report_options: ReportOptions | None,
) -> None:
    """Run the command. `parameters` are the estimator parameters that the user has set."""
    if kind != "tree" and (is_c45 or report_options):
        option = "--c45" if is_c45 else "--report"
        raise InputError(
            f"{option} requires a single tree, so it cannot be used with --model {kind}."
        )
    check_destination(output, path)
    if report_options is not None:
        check_destination(report_options.path, path)
        if output is not None and report_options.path.resolve() == output.resolve():
            raise InputError("--report and --output name the same file.")
    task = task or _infer_task_from_parameters(parameters, is_c45)
    with show_read_spinner(
        path, background_task=lambda: _get_estimator_class(kind, "classification")
    ):
        needs_frame = report_options or {"forced_splits", "feature_min_depth"} & parameters.keys()
        data = read_training_data(path, options, roles, task, keeps_sparse=not needs_frame)
        # From all samples, as in `gputree bin`, so that the holdout cannot change it.
        positive_class, is_first_of_two = _select_positive_class(data, label)
        training, held_out = split_holdout(
            data.dataset, data.task == "classification", holdout, seed
        )
        training_file = data.training_file._replace(holdout=holdout, seed=seed)
        # Replacing the data set frees the unsplit table.
        data = data._replace(dataset=training, training_file=training_file)
    if roles.offset is not None:
        check_offset_support(
            kind == "boosting", data.task == "classification" and training.y.n_unique()
        )
    if any(data.monotonic_cst) and positive_class is not None:
        print_note(
            f"--increasing and --decreasing constrain the probability of {positive_class!r}. "
            "--label selects another class."
        )
    if is_first_of_two:  # `monotonic_cst` constrains the second class.
        data = data._replace(monotonic_cst=[-direction for direction in data.monotonic_cst])
    # These need scikit-learn, which is imported by now.
    from gputree.cli.commands.report import write_report
    from gputree.cli.summary import print_summary

    model = _make_model(data, parameters, kind, is_c45, seed)
    if is_stderr_terminal() and (
        kind != "tree" or math.prod(training.X.shape) >= _MIN_CELLS_FOR_PROGRESS
    ):
        fit_with_cli_errors(model.set_params(verbose=1), training).set_params(verbose=0)
    else:
        with show_spinner("Fitting"):
            fit_with_cli_errors(model, training)
    model.schema_ = data.annotate_schema(model.schema_)
    if positive_class is not None:
        model.positive_class_ = positive_class
    if output is not None:
        model.save(output)
    print_summary(model, kind, training, held_out)
    if output is not None:
        print_output(f"\nSaved the model as {str(output)!r}.")
    if report_options is not None:
        write_report(model, training, held_out, report_options)


def _select_positive_class(data: TrainingInput, label: str | None) -> tuple[Any, bool]:
    """Return the class that `label` names or the default, and whether it is the first of two."""
    if data.task == "regression":
        if label is not None:
            raise InputError("--label names a class, so it cannot be used with regression.")
        return None, False
    y, weights = data.dataset.y, data.dataset.weights
    classes = sorted(y.unique().to_list())
    if label is not None:
        positive_class = find_class_label(label, classes, "--label", "the target's classes")
        return positive_class, len(classes) == 2 and positive_class == classes[0]
    targets = (y != classes[0]).cast(pl.UInt8).to_numpy()
    index = select_positive_index([np.array(classes, object)], targets, weights)
    return None if index is None else classes[index], index == 0


def _get_estimator_class(kind: ModelKind, task: Task) -> Any:
    return getattr(
        gputree, _ESTIMATOR_PREFIXES[kind] + ("Regressor" if task == "regression" else "Classifier")
    )


def _infer_task_from_parameters(parameters: dict[str, Any], is_c45: bool) -> Task | None:
    if "loss" in parameters:
        for task in get_args(Task.__value__):
            if parameters["loss"] in _get_estimator_class("boosting", task)._LOSSES:
                return task
    if parameters.get("criterion") in _REGRESSION_CRITERIA:
        return "regression"
    classifier_parameters = {"criterion", "class_weight", "cost_matrix"} & parameters.keys()
    return "classification" if is_c45 or classifier_parameters else None


def _make_model(
    data: TrainingInput, user_parameters: dict[str, Any], kind: ModelKind, is_c45: bool, seed: int
) -> Any:
    if is_c45 and data.task == "regression":
        raise InputError("--c45 grows a classifier, so it cannot be used with regression.")
    model = _get_estimator_class(kind, data.task)()
    user_parameters = parse_parameters(user_parameters, data.dataset, data.task)
    parameters: dict[str, Any] = {"categorical_features": data.categorical_features or "from_dtype"}
    if any(data.monotonic_cst):
        parameters["monotonic_cst"] = data.monotonic_cst
    if is_c45:
        model = gputree.C45Classifier()
    elif kind != "tree":
        parameters["random_state"] = seed
    else:
        default_depth = max(
            DEFAULT_DEPTH, measure_forced_depth(user_parameters.get("forced_splits"))
        )
        depth = None if "max_leaf_nodes" in user_parameters else default_depth
        parameters |= {"max_depth": depth, "ccp_alpha": "cv-1se", "random_state": seed}
        if "ccp_alpha" not in user_parameters and len(data.dataset.y) < 2 * user_parameters.get(
            "cv", model.cv
        ):
            print_note("There are too few samples to prune the tree by cross-validation.")
            parameters["ccp_alpha"] = 0.0
    parameters |= user_parameters
    parameters |= {
        name: None for name in ("max_depth", "max_bins") if user_parameters.get(name) == 0
    }
    if kind == "boosting" and "criterion" in user_parameters:
        raise InputError("--criterion does not apply to boosting, which takes --loss.")
    if unknown := sorted(parameters.keys() - model.get_params().keys()):
        raise InputError(
            f"{_format_option_name(unknown[0])} does not apply to {type(model).__name__}."
        )
    return model.set_params(**parameters)


def _format_option_name(parameter: str) -> str:
    names = {"monotonic_cst": "--increasing or --decreasing", "cost_matrix": "--cost"}
    return names.get(parameter, f"--{parameter.replace('_', '-')}")


def fit_with_cli_errors(
    model: Any, dataset: Dataset, option_names: dict[str, str] | None = None
) -> Any:
    """Fit `model`. In an error that starts with a parameter's name, substitute its option."""
    try:
        return model.fit(*dataset.get_fit_arguments(), **make_offset_arguments(dataset.offsets))
    except ValueError as error:
        names = {name: _format_option_name(name) for name in model.get_params()}
        names |= {"sample_weight": "--weight", "y": "The target"} | (option_names or {})
        message = re.sub(r"^\w+", lambda match: names.get(match[0], match[0]), str(error))
        raise InputError(message) from error
