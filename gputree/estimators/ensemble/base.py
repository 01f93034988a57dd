"""The base class of forests and boosting: it manages `estimators_` and their predictor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, partial, wraps
from typing import Any, ClassVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from gputree.data.limits import check_output_memory
from gputree.data.schema import Schema
from gputree.estimators.base.attribution import ReasonsMixin
from gputree.estimators.base.change_tracking import get_change_token
from gputree.estimators.base.deployment import EnsembleExportMixin
from gputree.estimators.base.model import FitMetadata
from gputree.estimators.base.parameters import is_auto
from gputree.estimators.base.saving import check_is_fitted_fast
from gputree.estimators.base.tree import BaseDecisionTree
from gputree.model.categories import recode_trees
from gputree.model.packed import pack_trees
from gputree.model.predict import sum_leaf_values
from gputree.model.tree import LEAF, Tree
from gputree.serialization.container import require
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array


class EnsemblePredictor:
    """An ensemble's trees packed into one `Tree`, with per-node arrays for prediction."""

    def __init__(self, trees: list[Tree]) -> None:
        self.trees, self.packed_trees = trees, pack_trees(trees)
        self.scaled_node_values: Array | None = None
        self.change_token: object = None
        self.estimators: Any = None  # The ones that `change_token` refers to.

    @cached_property
    def tree_indices(self) -> Array:
        return (self.packed_trees.parent == LEAF).cumsum() - 1

    @cached_property
    def local_node_ids(self) -> Array:
        roots = np.flatnonzero(self.packed_trees.parent == LEAF)
        return np.arange(self.packed_trees.node_count) - roots[self.tree_indices]


# Not an attribute, because prediction must not modify the estimator.
_PREDICTOR_CACHE: WeakKeyDictionary[BaseEnsemble, EnsemblePredictor] = WeakKeyDictionary()


def restore_on_error[Method: Callable[..., Any]](fit: Method) -> Method:
    """Decorate `fit` so that a failed warm start restores `schema_` and `estimators_`."""

    @wraps(fit)
    def run_fit(self: BaseEnsemble, *args: Any, **kwargs: Any) -> Any:
        state = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            if self.warm_start and "schema_" in state and self.schema_ != state["schema_"]:
                self.__dict__ = state
                _PREDICTOR_CACHE.pop(self, None)
            raise

    return cast(Method, run_fit)


class BaseEnsemble(EnsembleExportMixin, ReasonsMixin):
    """A sequence of fitted tree estimators."""

    _BASE_ESTIMATOR: ClassVar[type[BaseDecisionTree]]
    estimators_: Any
    schema_: Schema

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True

    def _collect_trees(self) -> list[Tree]:
        return [estimator.tree_ for estimator in self.estimators_]

    def _get_predictor(self) -> EnsemblePredictor:
        """Return the cached predictor, rebuilt if the user has changed `estimators_`."""
        check_is_fitted_fast(self)
        token, predictor = get_change_token(self.estimators_), _PREDICTOR_CACHE.get(self)
        if predictor is None or predictor.change_token != token:
            trees = self._collect_trees()
            if predictor is None or predictor.trees != trees:
                predictor = _PREDICTOR_CACHE[self] = EnsemblePredictor(trees)
            predictor.change_token, predictor.estimators = token, copy(self.estimators_)
        return predictor

    def _apply_trees(self, X: Any) -> Array:
        predictor = self._get_predictor()
        check_output_memory(X, len(predictor.trees))
        predict_leaves = partial(
            sum_leaf_values, node_values=predictor.local_node_ids, n_groups=len(predictor.trees)
        )
        return self._run_predictor(predictor.packed_trees, predict_leaves, X)

    def _is_warm_start(self) -> bool:
        if not (self.warm_start and hasattr(self, "estimators_")):
            return False
        self._check_parameters()
        if not is_auto(self.n_estimators) and self.n_estimators < len(self.estimators_):
            raise ValueError(
                f"With warm_start, n_estimators must be at least the {len(self.estimators_)} "
                f"that are already fitted, not {self.n_estimators}."
            )
        return True

    def _prepare_fit(
        self, X: Any, y: Any, sample_weight: Any = None, is_warm_start: bool = False
    ) -> tuple[TrainingConfig, FitMetadata]:
        """A warm start also recodes `estimators_` to the new schema: see `restore_on_error`."""
        config, metadata = super()._prepare_fit(X, y, sample_weight, is_warm_start)
        if is_warm_start and metadata.schema != self.schema_:
            self._recode_estimators(metadata.schema)
        return config, metadata

    def _recode_estimators(self, schema: Schema) -> None:
        trees = recode_trees(self._collect_trees(), self.schema_, schema)
        estimators = copy(self.estimators_)  # A list, or an array of rounds by trees.
        flat_estimators = estimators if isinstance(estimators, list) else estimators.flat
        for index, tree in enumerate(trees):
            estimator = flat_estimators[index] = copy(flat_estimators[index])
            estimator.tree_, estimator.schema_ = tree, schema
        self.estimators_, self.schema_ = estimators, schema

    def _make_estimator_template(self, n_rows: int = 1) -> BaseDecisionTree:
        params, names = self._resolve_params(n_rows), self._BASE_ESTIMATOR._get_param_names()
        inherited_names = set(vars(self)) - {"class_weight", "random_state", "scoring", "verbose"}
        return self._BASE_ESTIMATOR(
            **{name: params[name] for name in names if name in inherited_names}
        )

    def _make_estimators(
        self, trees: Sequence[Tree], seeds: Sequence[int | None], metadata: FitMetadata, device: str
    ) -> list[BaseDecisionTree]:
        if not trees:
            return []
        template = self._make_estimator_template(int(trees[0].n_node_samples[0]))
        template.tree_, template.device_ = trees[0], device
        template._store_metadata(metadata)
        estimators = [copy(template) for _ in trees]
        for estimator, tree, seed in zip(estimators, trees, seeds, strict=True):
            estimator.tree_, estimator.random_state = tree, seed
        return estimators

    def _commit_fit(self, metadata: FitMetadata, **fitted: Any) -> None:
        """Replace every fitted attribute."""
        self._replace_fitted_attributes(fitted)
        self._store_metadata(metadata)
        _PREDICTOR_CACHE.pop(self, None)

    def _get_fitted_state(self) -> dict[str, Any]:
        state = super()._get_fitted_state()
        state["trees_"] = self._collect_trees()
        del state["estimators_"]
        return state

    def _pop_loaded_trees(self, fitted: dict[str, Any]) -> list[Tree]:
        trees = fitted.pop("trees_")
        require(type(trees) is list and len(trees) > 0, "it contains no trees")
        require(all(type(tree) is Tree for tree in trees), "a tree is missing")
        require(len({tree.n_outputs for tree in trees}) == 1, "its trees differ in their outputs")
        return trees  # type: ignore[no-any-return]
