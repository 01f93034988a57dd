"""Parsing of the options whose values name classes or columns of the training file."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from gputree.cli.console import InputError, format_values
from gputree.cli.dataset import Dataset
from gputree.cli.io.header import find_columns
from gputree.cli.options import Task
from gputree.cli.parsing.labels import find_class_label

_CLASSES = "the target's classes"


def parse_parameters(options: dict[str, Any], dataset: Dataset, task: Task) -> dict[str, Any]:
    """Return the estimator parameters for `options`, in which some are still text."""
    parameters, X = dict(options), dataset.X
    if task == "classification" and {"class_weight", "cost_matrix"} & options.keys():
        classes = sorted(dataset.y.unique().to_list())
        if "class_weight" in options:
            parameters["class_weight"] = _parse_class_weight(options["class_weight"], classes)
        if "cost_matrix" in options:
            parameters["cost_matrix"] = _parse_costs(options["cost_matrix"], classes)
    if "feature_min_depth" in options:
        parameters["feature_min_depth"] = _parse_min_depths(options["feature_min_depth"], X)
    if "forced_splits" in options:
        parameters["forced_splits"] = _match_forced_split(_read_json(options["forced_splits"]), X)
    return parameters


def measure_forced_depth(split: Any) -> int:
    if not isinstance(split, dict):
        return 0
    return 1 + max(measure_forced_depth(split.get(side)) for side in ("left", "right"))


def split_assignments(texts: Iterable[str], option: str, pattern: str) -> dict[str, str]:
    """Split each text at its last equals sign. `pattern` describes the format, for errors."""
    assignments = {}
    for text in texts:
        key, separator, value = text.rpartition("=")
        if not (separator and value):
            raise InputError(f"{option} must be {pattern}, not {text!r}.")
        if key in assignments:
            raise InputError(f"{option} names {key!r} twice.")
        assignments[key] = value
    return assignments


def parse_number(text: str, option: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise InputError(f"{option} needs a finite number after '=', not {text!r}.")


def _parse_class_weight(texts: Sequence[str], classes: list[Any]) -> Any:
    if list(texts) == ["balanced"]:
        return "balanced"
    option = "--class-weight"
    assignments = split_assignments(texts, option, "CLASS=WEIGHT, or 'balanced' alone")
    return {
        find_class_label(label, classes, option, _CLASSES): parse_number(weight, option)
        for label, weight in assignments.items()
    }


def _parse_costs(texts: Sequence[str], classes: list[Any]) -> dict[Any, dict[Any, float]]:
    """TRUE=X sets the cost of every error on a class, and TRUE:PREDICTED=X overrides one."""
    class_by_text = {str(label): label for label in classes}
    costs: dict[Any, dict[Any, float]] = {}
    assignments = split_assignments(texts, "--cost", "TRUE=COST or TRUE:PREDICTED=COST")
    for key, text in assignments.items():
        cost = parse_number(text, "--cost")
        if key in class_by_text:
            label = class_by_text[key]
            row = {other: cost for other in classes if other != label}
            costs[label] = row | costs.get(label, {})
            continue
        # A label may contain a colon too.
        pairs = [(key[:index], key[index + 1 :]) for index, char in enumerate(key) if char == ":"]
        pairs = [pair for pair in pairs if set(pair) <= class_by_text.keys()]
        if len(pairs) != 1:
            raise InputError(
                f"--cost has {key!r}, which is neither one of {_CLASSES} nor a TRUE:PREDICTED "
                f"pair of them: {format_values(list(class_by_text))}."
            )
        true_label, predicted_label = map(class_by_text.get, pairs[0])
        costs.setdefault(true_label, {})[predicted_label] = cost
    return costs


def _parse_min_depths(texts: Sequence[str], X: pl.DataFrame) -> dict[str, int]:
    option = "--feature-min-depth"
    assignments = split_assignments(texts, option, "COLUMN=DEPTH")
    names = find_columns(list(assignments), X.columns, f"among the features, for {option}")
    for depth in assignments.values():
        if not depth.isdecimal():
            raise InputError(f"{option} needs an integer of at least 0 after '=', not {depth!r}.")
    return dict(zip(names, map(int, assignments.values()), strict=True))


def _read_json(text: str) -> Any:
    """Parse `text` if it starts as a JSON object does, and otherwise the file that it names."""
    try:
        return json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except FileNotFoundError:
        raise InputError(
            '--forced-splits must be a file, or JSON such as {"feature": "age", "threshold": 40}, '
            f"not {text!r}."
        ) from None
    except ValueError as error:
        raise InputError(f"--forced-splits is not valid JSON: {error}.") from None


def _match_forced_split(split: Any, X: pl.DataFrame) -> Any:
    """Use the file's spelling of each column name. The estimator validates the rest."""
    if not (isinstance(split, dict) and isinstance(split.get("feature"), str)):
        return split
    (name,) = find_columns([split["feature"]], X.columns, "among the features, for --forced-splits")
    matched = {**split, "feature": name}
    if X[name].dtype == pl.String and isinstance(split.get("categories"), list):
        matched["categories"] = list(map(str, split["categories"]))  # Codes are read as text.
    sides = {"left", "right"} & split.keys()
    return matched | {side: _match_forced_split(split[side], X) for side in sides}
