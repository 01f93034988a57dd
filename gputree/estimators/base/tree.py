"""The base class of the single trees."""

from __future__ import annotations

from typing import Any, ClassVar, Self

from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from gputree.data.adapters.dask import is_dask_collection
from gputree.estimators.base.attribution import AttributionMixin
from gputree.estimators.base.change_tracking import ChangeTrackingMixin
from gputree.estimators.base.deployment import DeploymentMixin
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.inspection import InspectionMixin
from gputree.estimators.base.model import FitMetadata, accept_dask
from gputree.estimators.base.pruning import FitInputs
from gputree.estimators.base.saving import check_is_fitted_fast
from gputree.estimators.steering.editing import EditingMixin
from gputree.model import predict
from gputree.model.sparse_prediction import PredictFunction
from gputree.training.state.config import TrainingConfig
from gputree_kernels.core.arrays import Array


@expand_docstrings
class BaseDecisionTree(
    ChangeTrackingMixin, InspectionMixin, EditingMixin, DeploymentMixin, AttributionMixin
):
    """The methods that all single trees share."""

    # check_input exists for compatibility. It is not data for a pipeline to route.
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": UNUSED}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Grow and prune the tree. If that fails, the estimator is unchanged.

        Parameters
        ----------
        $training_X $y $sample_weight $check_input

        Returns
        -------
        $self
        """
        if is_dask_collection(X):
            for name in ("forced_splits", "feature_min_depth", "cost_matrix"):
                if vars(self).get(name) is not None:
                    raise ValueError(f"{name} cannot run on Dask collections.")
            return self._fit_on_cluster(X, y, sample_weight)
        self._fit_prepared(*self._prepare_fit(X, y, sample_weight), (X, y, sample_weight))
        return self

    @accept_dask
    def apply(self, X: Any, check_input: bool = True) -> Array:
        """Find the leaf that each sample reaches.

        Parameters
        ----------
        $X $check_input

        Returns
        -------
        leaves : ndarray of shape (n_samples,)
            The node ID of each leaf.
        """
        return self._predict_with(predict.apply, X)

    def decision_path(self, X: Any, check_input: bool = True) -> Any:
        """Find the nodes that each sample passes through.

        Parameters
        ----------
        $X $check_input

        Returns
        -------
        indicator : sparse matrix of shape (n_samples, n_nodes)
            A CSR matrix with a 1 for each node on a sample's path.
        """
        return self._predict_with(predict.compute_decision_path, X)

    def get_depth(self) -> int:
        """Get the depth of the tree.

        Returns
        -------
        depth : int
            The number of splits on the longest path from the root to a leaf.
        """
        check_is_fitted(self)
        return int(self.tree_.max_depth)

    def get_n_leaves(self) -> int:
        """Get the number of leaves.

        Returns
        -------
        n_leaves : int
            The number of leaves.
        """
        check_is_fitted(self)
        return int(self.tree_.n_leaves)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's fraction of the total impurity decrease."""
        check_is_fitted(self)
        return self.tree_.compute_feature_importances()

    def _fit_prepared(
        self,
        config: TrainingConfig,
        metadata: FitMetadata,
        raw_data: tuple[Any, Any, Any] = (None,) * 3,
    ) -> None:
        """`raw_data` is X, y and sample_weight as passed to `fit`. Only a `scoring` needs it."""
        self._fit_tree(config, FitInputs(metadata, *raw_data))
        self._store_metadata(metadata)
        config.communicator.count_work(1)

    def _count_outputs(self) -> int:
        return self.tree_.n_outputs

    def _restore_fitted(self, fitted: dict[str, Any]) -> None:
        metadata = self._validate_loaded_metadata(
            fitted, [fitted["tree_"]], hasattr(self, "predict_proba")
        )
        self.__dict__.update(fitted)
        self._store_metadata(metadata)

    def _predict_with(self, predictor: PredictFunction, X: Any) -> Any:
        check_is_fitted_fast(self)
        return self._run_predictor(self.tree_, predictor, X)
