"""Building data sets from a file.

For training, this selects the samples, the features and the task, and splits off the holdout. For a
fitted model, it reads the file's columns with the types that they had in training.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gputree.cli.console import InputError, format_count, format_values, print_note
from gputree.cli.io.header import find_columns, normalize_column_name
from gputree.cli.io.ml_formats import LIBSVM_FEATURE_PATTERN, select_sparse_columns
from gputree.cli.io.read import InputTable, read_file
from gputree.cli.offsets import read_offset_column
from gputree.cli.options import ColumnRoles, FileOptions, Task
from gputree.cli.parsing.columns import ColumnReader, is_text
from gputree.cli.parsing.labels import collect_spellings, has_distinct_spellings, merge_spellings
from gputree.cli.parsing.numbers import downcast_to_integers
from gputree.data.adapters.sparse import SparseFrame
from gputree.data.categories import has_id_cardinality, is_categorical_id, is_integer_id
from gputree.data.schema import Category, Column, Schema, TrainingFile
from gputree.model.structure import get_used_features
from gputree_kernels.core.arrays import Array

MAX_INFERRED_CLASSES = 10  # An integer target with more distinct values implies regression.


class Dataset(NamedTuple):
    X: Any  # A Polars frame, or a `SparseFrame` if `read_training_data` was asked for one.
    y: pl.Series
    weights: Array | None
    offsets: Array | None = None  # Only for boosting.

    def get_fit_arguments(self) -> tuple[pl.DataFrame, pl.Series, Array | None]:
        return self.X, self.y, self.weights

    def filter_rows(self, is_selected: Array) -> Dataset:
        mask, vectors = pl.Series(is_selected), (self.weights, self.offsets)
        selected = (None if vector is None else vector[is_selected] for vector in vectors)
        return Dataset(self.X.filter(mask), self.y.filter(mask), *selected)


class TrainingInput(NamedTuple):
    """A training file's data set, with the estimator parameters and formats derived from it."""

    dataset: Dataset
    task: Task
    categorical_features: list[str]
    monotonic_cst: list[int]  # Per column of X, for the positive class or the regression target.
    training_file: TrainingFile
    spellings: dict[str, dict[str, str]]  # Per column: each merged spelling, and its category.

    def annotate_schema(self, schema: Schema) -> Schema:
        """Return the fitted `schema` with the file's formats and each merged spelling.

        A spelling gets the code of its category, so that every export matches it too.
        """
        columns = []
        for name, column in zip(self.dataset.X.columns, schema.columns, strict=True):
            spellings = self.spellings.get(name, {}).items()
            codes: dict[Category, int] = {
                spelling: column.code_by_category[category]
                for spelling, category in spellings
                if category in column.code_by_category
            }
            columns.append(column.add_categories(codes) if codes else column)
        return schema._replace(columns=tuple(columns), training_file=self.training_file)


def read_training_data(
    path: Path,
    options: FileOptions,
    roles: ColumnRoles,
    task: Task | None,
    keeps_sparse: bool = False,
) -> TrainingInput:
    """Read `path` and select its features and target. If `task` is None, it is inferred."""
    names_features = any(roles[1:]) or normalize_column_name(roles.target) != "label"
    keeps_sparse = keeps_sparse and not (names_features or options.missing_values)
    table = read_file(path, options, roles.categorical, keeps_sparse)
    roles, reader = _resolve_column_names(roles, table.frame.columns), ColumnReader(table, options)

    def read_column(name: str) -> pl.Series:
        if name in roles.categorical:
            return reader.read_categorical(name)
        return reader.read_numeric(name) if name in roles.numeric else reader.read_inferred(name)

    def merge_categories(column: pl.Series) -> pl.Series:
        if column.dtype != pl.String:
            return column
        column = column if options.exact_text else merge_spellings(column)
        reader.parser.record_format(column.name, is_case_sensitive=has_distinct_spellings(column))
        return column

    is_regression = task == "regression"
    y = merge_categories(
        reader.read_numeric(roles.target) if is_regression else read_column(roles.target)
    )
    y = _validate_target(y.fill_nan(None) if y.dtype.is_float() else y)
    task = task or ("classification" if roles.target in roles.categorical else _infer_task(y))
    weights = None if roles.weight is None else reader.read_numeric(roles.weight)
    offsets = None
    if roles.offset is not None:
        offsets = read_offset_column(reader, roles.offset, y.is_not_null().to_numpy())

    excluded = {roles.target, roles.weight, roles.offset, *roles.drop}
    forced = {*roles.keep, *roles.categorical, *roles.numeric, *roles.increasing, *roles.decreasing}
    features = []
    for column in (read_column(name) for name in table.frame.columns if name not in excluded):
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Time):
            print_note(
                f"Dropped column {column.name!r}, as a tree cannot split {column.dtype} values."
            )
        elif column.count() == 0:
            print_note(f"Dropped column {column.name!r}, which is empty.")
        elif column.name not in forced and _is_id_column(column):
            print_note(
                f"Dropped column {column.name!r}, which looks like an ID. --keep retains it."
            )
        else:
            features.append(merge_categories(column))
    if not features and table.sparse_features is None:
        raise InputError("No feature column remains to predict the target from.")

    X = pl.DataFrame(features).rechunk()  # The estimator then reads the columns without a copy.
    categorical = [
        column.name for column in X if is_text(column) or column.name in roles.categorical
    ]
    monotonic_cst = [(name in roles.increasing) - (name in roles.decreasing) for name in X.columns]
    y = y.cast(pl.Float64) if task == "regression" else _cast_to_class_labels(y)
    spellings = {
        column.name: collect_spellings(table.frame[column.name], column)
        for column in X
        if column.dtype == table.frame[column.name].dtype == pl.String
    }
    training_file = TrainingFile(
        reader.parser.get_formats(),
        roles.target,
        roles.weight,
        missing_values=tuple(options.missing_values),
        exact_text=options.exact_text,
        min_year=options.min_year,
        offset=roles.offset,
    )
    dataset = drop_missing_targets(table.sparse_features or X, y, weights)._replace(offsets=offsets)
    return TrainingInput(dataset, task, categorical, monotonic_cst, training_file, spellings)


def drop_missing_targets(X: Any, y: pl.Series, weights: pl.Series | None) -> Dataset:
    if weights is not None and weights.dtype.is_decimal():
        weights = weights.cast(pl.Float64)
    dataset = Dataset(X, y, None if weights is None else weights.to_numpy())
    if not y.has_nulls():
        return dataset
    print_note(f"Dropped {format_count(y.null_count(), 'row')} with a missing target.")
    return dataset.filter_rows(y.is_not_null().to_numpy())


def split_holdout(
    dataset: Dataset, stratify: bool, fraction: float, seed: int
) -> tuple[Dataset, Dataset | None]:
    """Return the training set, and the held-out set or None if that is empty.

    With `stratify`, `fraction` of each class is held out, rounded down, so that every class occurs
    in training.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"--holdout must be at least 0 and less than 1, not {fraction}.")
    if fraction == 0:
        return dataset, None
    order = np.random.RandomState(seed).permutation(len(dataset.y))
    groups = dataset.y if stratify else pl.zeros(len(order), pl.Int8, eager=True)
    is_in_prefix = pl.int_range(1, pl.len() + 1) <= pl.len() * fraction + 1e-9
    is_held_out = np.empty(len(order), bool)
    is_held_out[order] = (
        pl.DataFrame({"y": groups[order]}).select(is_in_prefix.over("y")).to_series()
    )
    return dataset.filter_rows(~is_held_out), dataset.filter_rows(
        is_held_out
    ) if is_held_out.any() else None


def _resolve_column_names(roles: ColumnRoles, names: list[str]) -> ColumnRoles:
    """Return `roles` with the file's spelling of each name. Reject conflicting roles."""
    resolved = {}
    for role, requested in roles._asdict().items():
        matches = find_columns(
            [requested] if isinstance(requested, str) else requested or [], names, f"for --{role}"
        )
        resolved[role] = matches[0] if isinstance(requested, str) else requested and matches
    roles = ColumnRoles(**resolved)  # type: ignore[arg-type]
    for role in ("weight", "offset"):
        if getattr(roles, role) == roles.target:
            raise InputError(f"--{role} and --target both name {roles.target!r}.")
    for first, second in (
        ("categorical", "numeric"),
        ("increasing", "decreasing"),
        ("keep", "drop"),
    ):
        if conflicts := sorted({*getattr(roles, first)} & {*getattr(roles, second)}):
            raise InputError(f"--{first} and --{second} both name {format_values(conflicts)}.")
    return roles


def _validate_target(y: pl.Series) -> pl.Series:
    if y.count() == 0:
        raise InputError(f"The target, {y.name!r}, is missing in every row.")
    if not (is_text(y) or y.dtype.is_numeric() or y.dtype == pl.Boolean):
        raise InputError(
            f"The target, {y.name!r}, holds {y.dtype} values, not class labels or numbers."
        )
    return y.cast(pl.Float64) if y.dtype.is_decimal() else y


def _infer_task(y: pl.Series) -> Task:
    values = downcast_to_integers(y.drop_nulls())
    if values.dtype.is_float():
        return "regression"
    n_distinct = values.n_unique()
    if values.dtype.is_integer():
        is_class_label = n_distinct <= 2 or n_distinct <= min(
            MAX_INFERRED_CLASSES, len(values) // 2
        )
        return "classification" if is_class_label else "regression"
    if has_id_cardinality(n_distinct, len(values)):
        raise InputError(
            f"The target, {y.name!r}, looks like an ID: it has {n_distinct:,} distinct values in "
            f"{len(values):,} rows. --task classification overrides this check."
        )
    return "classification"


def _cast_to_class_labels(y: pl.Series) -> pl.Series:
    y = y.cast(pl.String) if is_text(y) else downcast_to_integers(y)
    if y.dtype.is_float():
        raise InputError(
            f"The target, {y.name!r}, holds non-integer values, which cannot be classes."
        )
    return y


def _is_id_column(column: pl.Series) -> bool:
    if is_text(column):
        return is_categorical_id(column.name, column.drop_nulls().n_unique(), column.count())
    has_fractions = column.dtype.is_float() and any(
        value % 1 > 0 for value in column.head(20) if value
    )
    if has_fractions or not column.dtype.is_numeric():
        return False
    values = downcast_to_integers(column.drop_nulls())
    return values.dtype.is_integer() and is_integer_id(column.name, values.to_numpy())


def assign_column_names(schema: Schema, table: InputTable, options: FileOptions) -> InputTable:
    """Name the columns of a file without a header, and add a LibSVM file's all-zero columns."""
    frame, training_file = table.frame, schema.training_file
    if schema.names is None:
        return table
    if table.is_libsvm:
        absent = set(filter(LIBSVM_FEATURE_PATTERN.fullmatch, schema.names)) - set(frame.columns)
        return table._replace(frame=frame.with_columns(**dict.fromkeys(sorted(absent), 0.0)))
    if options.has_header:
        return table
    layouts = [list(schema.names)]
    if training_file is not None:
        names = [column.name for column in training_file.columns]
        layouts = [names, [name for name in names if name != training_file.target], *layouts]
    for layout in layouts:
        if len(layout) == frame.width:
            return table._replace(frame=frame.rename(dict(zip(frame.columns, layout, strict=True))))
    widths = " or ".join(dict.fromkeys(str(len(layout)) for layout in layouts))
    raise InputError(
        f"With --no-header, columns are matched by position, so the file must have {widths} "
        f"columns, not {frame.width:,}. The training columns are {format_values(layouts[0], 30)}."
    )


def read_sparse_features(model: Any, table: InputTable) -> SparseFrame | None:
    """Return the model's features, if they are all numbers from the sparse columns of `table`."""
    schema, is_predictor = model.schema_, hasattr(model, "shap_values")
    if table.sparse_features is None or not is_predictor or schema.encoded_features:
        return None
    file = schema.training_file
    needs_frame = file and (file.missing_values or file.offset)
    if needs_frame or not all(map(LIBSVM_FEATURE_PATTERN.fullmatch, schema.names or [""])):
        return None
    return select_sparse_columns(table.sparse_features, schema.names)


def read_model_features(
    model: Any, table: InputTable, options: FileOptions, *, include_unused: bool = False
) -> pl.DataFrame:
    """Return the model's features. Those that no tree reads are NaN, unless `include_unused`."""
    schema, frame = model.schema_, table.frame
    feature_indices = list(range(len(schema.columns)))
    if not include_unused and not hasattr(model, "bins_"):
        feature_indices = get_used_features(
            model.tree_ if hasattr(model, "tree_") else model._get_predictor().packed_trees
        )
    if schema.names is not None:
        column_names = find_columns(
            [schema.names[index] for index in feature_indices], frame.columns, "for the model"
        )
    elif frame.width == len(schema.columns):
        print_note("The model has no feature names, so columns are matched by position.")
        column_names = [frame.columns[index] for index in feature_indices]
    else:
        raise InputError(
            f"The model has no feature names, so the file must have exactly "
            f"{format_count(len(schema.columns), 'column')}, in order, and not {frame.width:,}."
        )
    reader = ColumnReader(table, options, schema.training_file)
    columns = [pl.Series(np.full(frame.height, np.nan, np.float32))] * len(schema.columns)
    for index, name in zip(feature_indices, column_names, strict=True):
        if frame[name].dtype.is_nested():
            raise InputError(f"Column {name!r} holds {frame[name].dtype} values.")
        if include_unused and schema.columns[index].omitted_types:
            columns[index] = _read_all_categories(reader, frame[name], schema.columns[index])
        else:
            columns[index] = reader.read_as_fitted(name, schema.columns[index])
        if frame.height > 1 and frame[name].count() == 0:
            print_note(f"Column {name!r} is empty, so the model treats it as missing in every row.")
    if schema.names is None:
        model.schema_ = schema = schema._replace(names=tuple(frame.columns))
    return pl.DataFrame(dict(zip(schema.names, columns, strict=True)))


def _read_all_categories(reader: ColumnReader, column: pl.Series, fitted: Column) -> pl.Series:
    """As `read_as_fitted`, and read the categories that the model file omits as in training."""
    if fitted.kind == "ordered" and column.dtype == pl.Enum:
        return column
    categories = reader.read_as_fitted(column.name, fitted, report_unseen=False)
    if not categories.dtype == column.dtype == pl.String:
        return categories
    is_known = categories.is_in(fitted.labels).fill_null(False)
    omitted = categories.set(is_known, None).str.normalize("NFC")
    omitted = omitted if reader.options.exact_text else merge_spellings(omitted)
    return categories.zip_with(is_known, omitted)
