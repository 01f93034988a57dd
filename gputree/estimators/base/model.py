"""The base class of trees, forests and boosting: it validates parameters and reads data.

`fit` has two stages. `_prepare_fit` turns the parameters and the data into a `TrainingConfig` for
the grower and a `FitMetadata`. `_fit_prepared` grows the model and sets the fitted attributes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags

from gputree.data.adapters.dask import is_dask_collection
from gputree.data.adapters.source import open_source
from gputree.data.adapters.sparse import is_sparse_matrix
from gputree.data.adapters.vectors import read_values, to_same_device
from gputree.data.encoding import (
    CategoryOptions,
    encode_table,
    fit_encode_table,
    read_prediction_table,
)
from gputree.data.missing import find_features_with_missing
from gputree.data.schema import Schema
from gputree.data.schema_extension import extend_schema
from gputree.data.table import Table
from gputree.data.targets import select_positive_index
from gputree.data.validation import check_columns, warn_caller
from gputree.data.weights import apply_class_weights, read_sample_weights
from gputree.estimators.base.device_scope import DeviceScopeMixin
from gputree.estimators.base.parameters import (
    check_parameters,
    draw_seed,
    resolve_categorical_features,
    resolve_max_features,
    resolve_monotonic_cst,
    resolve_sample_count,
)
from gputree.estimators.base.saving import SavingMixin, check_is_fitted_fast
from gputree.model.sparse_prediction import PredictFunction, predict_sparse
from gputree.model.tree import Tree
from gputree.serialization.container import require
from gputree.serialization.validation import check_tree
from gputree.training.state.communicator import LOCAL_COMMUNICATOR, Communicator
from gputree.training.state.config import CriterionName, TrainingConfig
from gputree.training.tree.device_selection import check_memory_before_reading
from gputree_kernels.core.arrays import Array, get_namespace, to_host

_IMPLICIT_PARAMS: dict[str, Any] = {
    "splitter": "best",
    "missing": "learn",
    "max_surrogates": 0,
    "categorical_split": "subset",
}

_CLASS_MISMATCH_MESSAGE = "classes_ does not match the trees' classes"


class FitMetadata(NamedTuple):
    """What a fit learns about its data, apart from the trees."""

    schema: Schema
    classes: tuple[Array, ...]  # Per output; empty in regression.
    max_features: int
    positive_index: int | None = None


class BaseModel(DeviceScopeMixin, SavingMixin, BaseEstimator):
    """Builds the grower's `TrainingConfig`, and reads the input of prediction methods."""

    # Maps each accepted `criterion` to the grower's name for it.
    _CRITERIA: ClassVar[Mapping[str, CriterionName]]
    _SUPPORTS_MULTI_OUTPUT: ClassVar = True
    # Whether class_weight="balanced" sums sample_weight. In scikit-learn only forests do.
    _BALANCES_WEIGHTED_TOTALS: ClassVar = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._SUPPORTS_MULTI_OUTPUT
        return tags

    def _check_parameters(self) -> None:
        if hasattr(self, "criterion") and not (
            isinstance(self.criterion, str) and self.criterion in self._CRITERIA
        ):
            raise ValueError(
                f"criterion={self.criterion!r} is not supported by {type(self).__name__}. "
                f"Choose one of {', '.join(map(repr, self._CRITERIA))}."
            )
        check_parameters(self._resolve_params(1))

    def _resolve_params(self, n_rows: int) -> dict[str, Any]:
        """Return the parameters, with fixed values for those that this estimator does not have."""
        return _IMPLICIT_PARAMS | vars(self)

    def _prepare_fit(
        self, X: Any, y: Any, sample_weight: Any = None, is_warm_start: bool = False
    ) -> tuple[TrainingConfig, FitMetadata]:
        """Validate the parameters and read the data. No attribute changes.

        With `is_warm_start`, the schema and classes of the last fit are kept, and new categories
        are added.
        """
        self._check_parameters()
        keeps_sparse = is_sparse_matrix(X) and self._trains_on_sparse(is_warm_start)
        check_memory = partial(check_memory_before_reading, vars(self))
        source = open_source(X, check_memory, keeps_sparse=keeps_sparse)
        if is_warm_start:
            classes = self._get_classes_per_output()
            targets = self._match_targets(y, source.n_rows, classes, self.n_outputs_)
        else:
            classes, targets = self._learn_targets(y, source.n_rows)
        if not self._SUPPORTS_MULTI_OUTPUT and _get_shape(y)[1:] == (1,):
            # scikit-learn's estimator checks expect this message from a single-output estimator.
            message = "A column-vector y was passed when a 1d array was expected."
            warn_caller(message, DataConversionWarning)
        targets, weights = to_same_device(targets, source.location), None
        if sample_weight is not None:
            weights = to_same_device(
                read_sample_weights(sample_weight, source.n_rows), source.location
            )
        positive_index = select_positive_index(classes, targets, weights)
        if is_warm_start and classes:
            positive_index = self.positive_index_
        weights = self._apply_class_weights(classes, targets, weights)
        n_rows = source.n_rows
        if weights is not None:
            n_rows = int(get_namespace(weights).count_nonzero(weights))
        positive_weight_mask = None if weights is None or n_rows == source.n_rows else weights > 0
        category_options = self._make_category_rules(len(source.column_names), source.names, n_rows)
        if is_warm_start:
            check_columns(len(source.column_names), source.names, self.schema_, type(self).__name__)
            schema = extend_schema(
                self.schema_, source, category_options.min_size, positive_weight_mask
            )
            if schema != self.schema_:
                # Raises if a column has the wrong type, which would be read as new categories.
                encode_table(source, self.schema_, self.n_jobs)
            table = encode_table(source, schema, self.n_jobs)
        else:
            table, schema = fit_encode_table(
                source, category_options, positive_weight_mask, self.n_jobs
            )
        earlier_features = schema.features_with_missing if is_warm_start else ()
        if earlier_features is not None:
            features = find_features_with_missing(table, positive_weight_mask, self.n_jobs)
            schema = schema._replace(
                features_with_missing=tuple(sorted({*earlier_features, *features}))
            )
        return self._make_config(table, schema, classes, targets, weights, n_rows, positive_index)

    def _trains_on_sparse(self, is_warm_start: bool) -> bool:
        """Whether `SparseSplitter` supports the parameters. Otherwise the input is made dense."""
        params = self._resolve_params(1)
        return (
            params["missing"] == "learn"
            and self._CRITERIA[params["criterion"]] not in ("absolute_error", "gain_ratio")
            and isinstance(params.get("categorical_features"), str | None)
            and params.get("forced_splits") is params.get("feature_min_depth") is None
            and not (is_warm_start and self.schema_.encoded_features)
        )

    def _make_category_rules(
        self, n_columns: int, names: tuple[str, ...] | None, n_rows: int
    ) -> CategoryOptions:
        categorical_features = getattr(self, "categorical_features", "from_dtype")
        categorical_indices = resolve_categorical_features(categorical_features, n_columns, names)
        return CategoryOptions(
            categorical_indices, min(getattr(self, "min_category_size", 1), n_rows + 1)
        )

    def _make_config(
        self,
        table: Table,
        schema: Schema,
        classes: tuple[Array, ...],
        targets: Array,
        weights: Array | None,
        n_rows: int,
        positive_index: int | None = None,
    ) -> tuple[TrainingConfig, FitMetadata]:
        params = self._resolve_params(n_rows)
        max_features = resolve_max_features(params.get("max_features"), table.n_columns)
        metadata = FitMetadata(schema, classes, max_features, positive_index)
        n_classes = tuple(map(len, classes))
        config = TrainingConfig(
            table, targets, n_classes, weights, **self._make_config_fields(metadata, n_rows)
        )
        self._check_config(config)
        return config, metadata

    def _fit_prepared(self, config: TrainingConfig, metadata: FitMetadata) -> None:
        """Grow the model, and set every fitted attribute."""
        raise NotImplementedError

    def _fit_on_cluster(self, *data: Any, validation_data: tuple[Any, ...] | None = None) -> Self:
        from gputree.estimators.base.cluster import fit_estimator_on_cluster

        fit_estimator_on_cluster(self, data, validation_data)
        return self

    @contextmanager
    def _track_progress(
        self, total: int, communicator: Communicator = LOCAL_COMMUNICATOR
    ) -> Iterator[Callable[..., Any]]:
        """Yield the function to call with each number of finished trees or rounds."""
        if not self.verbose:
            yield communicator.count_work
            return
        from tqdm.auto import tqdm

        with tqdm(total=total, desc="Growing") as bar:

            def update_bar(count: int, **losses: float) -> None:
                if losses:
                    texts = (f"{name}={value:.5g}" for name, value in losses.items())
                    bar.set_postfix_str(", ".join(texts), refresh=False)
                bar.update(count)

            yield update_bar

    def _make_config_fields(self, metadata: FitMetadata, n_rows: int) -> dict[str, Any]:
        """Return the parameter fields of `TrainingConfig`, for `n_rows` samples with weight > 0."""
        params = SimpleNamespace(**self._resolve_params(n_rows))
        n_columns, use_random_thresholds = len(metadata.schema.columns), params.splitter == "random"
        is_random = (
            self._uses_random_sampling() or use_random_thresholds or params.max_features is not None
        )
        n_classes = tuple(map(len, metadata.classes))
        return {
            "criterion": self._CRITERIA[params.criterion],
            "max_depth": None if params.max_depth is None else min(int(params.max_depth), n_rows),
            "min_samples_split": max(2, resolve_sample_count(params.min_samples_split, n_rows)),
            "min_samples_leaf": resolve_sample_count(params.min_samples_leaf, n_rows),
            "min_weight_fraction_leaf": float(params.min_weight_fraction_leaf),
            "min_impurity_decrease": float(params.min_impurity_decrease),
            "max_features": min(metadata.max_features, n_columns),
            "samples_features": params.max_features is not None,
            "seed": draw_seed(params.random_state) if is_random else 0,
            "max_bins": None if params.max_bins is None else int(params.max_bins),
            "verbose": int(params.verbose),
            "missing": params.missing,
            "max_surrogates": min(int(params.max_surrogates), n_columns),
            "is_multiway": params.categorical_split == "multiway",
            "regularizes_subsets": params.categorical_split == "regularized",
            "use_random_thresholds": use_random_thresholds,
            "max_leaf_nodes": params.max_leaf_nodes and min(int(params.max_leaf_nodes), 2**31 - 1),
            "monotonic_cst": resolve_monotonic_cst(
                params.monotonic_cst, metadata.schema, n_classes
            ),
        }

    def _uses_random_sampling(self) -> bool:
        """Whether anything other than split finding draws random numbers."""
        return False

    def _apply_class_weights(
        self, classes: tuple[Array, ...], targets: Array, weights: Array | None
    ) -> Array | None:
        class_weight = self._resolve_params(1).get("class_weight")
        if class_weight is None:
            return weights
        return apply_class_weights(
            class_weight,
            classes,
            targets,
            weights,
            balance_weighted_totals=self._BALANCES_WEIGHTED_TOTALS,
        )

    def _check_config(self, config: TrainingConfig) -> None:
        if config.n_outputs > 1 and not self._SUPPORTS_MULTI_OUTPUT:
            raise ValueError(
                f"{type(self).__name__} needs one output, but y has {config.n_outputs}."
            )
        if config.n_outputs > 1 and getattr(self, "monotonic_cst", None) is not None:
            raise ValueError(f"monotonic_cst needs one output, but y has {config.n_outputs}.")

    def _replace_fitted_attributes(self, fitted: Mapping[str, Any]) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(fitted)

    def _store_metadata(self, metadata: FitMetadata) -> None:
        """Set the fitted attributes that `metadata` determines."""
        store_schema(self, metadata.schema)
        self.max_features_, self.n_outputs_ = metadata.max_features, self._count_outputs()

    @staticmethod
    def _validate_loaded_metadata(
        fitted: dict[str, Any], trees: list[Tree], has_classes: bool
    ) -> FitMetadata:
        """Validate a model file's attributes. With `has_classes`, its trees must be classifiers."""
        schema, classes = fitted["schema_"], fitted.get("classes_", [])
        classes = tuple(classes) if type(classes) is list else (classes,)
        require(
            all(type(labels) is np.ndarray and labels.ndim == 1 for labels in classes),
            _CLASS_MISMATCH_MESSAGE,
        )
        n_classes = tuple(map(len, classes)) if has_classes else ()
        for tree in trees:
            check_tree(tree, schema)
            has_same_classes = tuple(tree.leaf_classes.n_classes) == n_classes
            require(has_same_classes and bool(n_classes) == has_classes, _CLASS_MISMATCH_MESSAGE)
        index = fitted.get("positive_index_")  # Absent from files of format version 1.
        is_valid = type(index) is int and len(classes) == 1 and 0 <= index < len(classes[0])
        require(index is None or is_valid, "positive_index_ is not the index of a class")
        return FitMetadata(schema, classes, fitted["max_features_"], index)

    def _learn_targets(self, y: Any, n_rows: int) -> tuple[tuple[Array, ...], Array]:
        """Return each output's classes, and `TrainingConfig.targets`."""
        raise NotImplementedError

    def _match_targets(
        self, y: Any, n_rows: int, classes: tuple[Array, ...], n_outputs: int
    ) -> Array:
        """Return `TrainingConfig.targets`, encoded with the known `classes`."""
        raise NotImplementedError

    def _get_classes_per_output(self) -> tuple[Array, ...]:
        return ()

    def _count_outputs(self) -> int:
        raise NotImplementedError

    def _read_targets(self, y: Any, table: Table) -> Array:
        targets = self._match_targets(
            y, table.n_rows, self._get_classes_per_output(), self.n_outputs_
        )
        return to_same_device(targets, table.blocks[0])

    def _read_table(self, X: Any, keeps_sparse: bool = False) -> Table:
        check_is_fitted_fast(self)
        name = type(self).__name__
        return read_prediction_table(X, self.schema_, name, self.n_jobs, keeps_sparse)

    def _run_predictor(self, tree: Tree, predictor: PredictFunction, X: Any) -> Any:
        if type(X) is not np.ndarray and is_sparse_matrix(X):
            name = type(self).__name__
            return predict_sparse(predictor, X, tree, self.schema_, name, self.n_jobs)
        return predictor(tree, self._read_table(X), self.n_jobs)

    @staticmethod
    def _read_weights(sample_weight: Any, table: Table) -> Array | None:
        if sample_weight is None:
            return None
        return to_same_device(read_sample_weights(sample_weight, table.n_rows), table.blocks[0])

    def _compute_score(self, metric: Any, X: Any, y: Any, sample_weight: Any) -> float:
        """Apply a scikit-learn `metric`, which needs its arguments on the host."""
        if is_dask_collection(X):
            from gputree.distributed.prediction import score_on_cluster

            return score_on_cluster(self, X, y, sample_weight)
        predicted = to_host(self.predict(X))
        if sample_weight is not None:
            sample_weight = to_host(read_sample_weights(sample_weight, len(predicted)))
        return float(metric(to_host(read_values(y, "y")), predicted, sample_weight=sample_weight))


def store_schema(model: Any, schema: Schema) -> None:
    """Set `schema_` and the scikit-learn attributes that derive from it."""
    model.schema_, model.n_features_in_ = schema, len(schema.columns)
    if schema.names is not None:
        model.feature_names_in_ = np.array(schema.names, dtype=object)
    elif hasattr(model, "feature_names_in_"):
        del model.feature_names_in_


def accept_dask[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a per-sample prediction method to return a Dask array for a Dask `X`."""

    @wraps(method)
    def predict_or_defer(model: BaseModel, X: Any, *args: Any, **kwargs: Any) -> Any:
        if type(X) is np.ndarray or not is_dask_collection(X):
            return method(model, X, *args, **kwargs)
        from gputree.distributed.prediction import predict_partitions

        return predict_partitions(model, method.__name__, X, kwargs.get("offset"))

    return cast(Method, predict_or_defer)


def _get_shape(y: Any) -> tuple[int, ...]:
    return np.shape(y if hasattr(y, "shape") else np.asarray(y, object))
