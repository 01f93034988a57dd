"""The methods that export any fitted model to other runtimes, using `gputree.export`."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.data.limits import check_output_memory
from gputree.data.table import gather_columns
from gputree.estimators.base.docstrings import expand_docstrings
from gputree.estimators.base.model import BaseModel, accept_dask
from gputree.export.ensemble import build_named_ensemble
from gputree.export.formats import export_ensemble
from gputree.export.runtimes.encoding import describe_features
from gputree_kernels.core.arrays import Array

if TYPE_CHECKING:
    import onnx
    import treelite


def _require_extra(package: str) -> None:
    """Raise unless `package` is installed. The extra that installs it has the same name."""
    try:
        import_module(package)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"to_{package} needs the {package} package: install gputree's {package} extra."
        ) from error


@expand_docstrings
class DeploymentMixin(BaseModel):
    """The ONNX and Treelite exports, and the encoding of their input."""

    def to_onnx(
        self, dtype: Any = "float64", *, feature_names: Any = None, class_names: Any = None
    ) -> onnx.ModelProto:
        """Convert the model to ONNX. This needs the `onnx` extra.

        Parameters
        ----------
        dtype : {"float64", "float32"}, default="float64"
            The type of the input matrix and of the numeric outputs. Comparisons and sums are in
            float64 for both.
        feature_names : list of str or None, default=None
            The names to store in the model's metadata. `None` uses the fitted ones.
        class_names : list or None, default=None
            The labels to predict, as a list of lists for several outputs. `None` uses `classes_`.

        Returns
        -------
        model : onnx.ModelProto
            A model whose input `X` is the result of `encode_features`. A classifier's outputs are
            `label` and `probabilities`, and a regressor's is `prediction`.
        """
        _require_extra("onnx")
        from gputree.export.runtimes.onnx import to_onnx

        return to_onnx(build_named_ensemble(self, feature_names, class_names), dtype)

    def to_treelite(
        self, dtype: Any = "float64", *, feature_names: Any = None, class_names: Any = None
    ) -> treelite.Model:
        """Convert the model to Treelite. This needs the `treelite` extra.

        Parameters
        ----------
        dtype : {"float64", "float32"}, default="float64"
            The type of the input matrix, the thresholds and the leaf values.
        feature_names : list of str or None, default=None
            The names to store in the model's attributes. `None` uses the fitted ones.
        class_names : list or None, default=None
            The labels to store there, as a list of lists for several outputs. `None` uses
            `classes_`.

        Returns
        -------
        model : treelite.Model
            A model that predicts values or probabilities from the result of `encode_features`.
        """
        _require_extra("treelite")
        from gputree.export.runtimes.treelite import to_treelite

        return to_treelite(build_named_ensemble(self, feature_names, class_names), dtype)

    @accept_dask
    def encode_features(self, X: Any) -> Array:
        """Convert samples to the input matrix of `to_onnx` and `to_treelite`.

        Parameters
        ----------
        $X

        Returns
        -------
        matrix : ndarray of shape (n_samples, n_features)
            Float64 values on the host, with categories as codes and times as numbers. Missing
            values and unseen categories are NaN.
        """
        check_is_fitted(self)
        check_output_memory(X, self.n_features_in_, n_copies=2)
        table = self._read_table(X)
        columns = gather_columns(table, np.arange(table.n_columns))
        return np.ascontiguousarray(columns.T, np.float64)

    def get_feature_encoding(self) -> list[dict[str, Any]]:
        """Describe `encode_features`, so that a program without gputree can encode its input.

        Returns
        -------
        features : list of dict
            Each feature's `name` and `kind`. A categorical feature also has the `categories` that
            the splits read and their `codes`, and a time has its `unit` and any `time_zone`.
        """
        return describe_features(build_named_ensemble(self))


@expand_docstrings
class EnsembleExportMixin(DeploymentMixin):
    """The text exports of forests and boosting."""

    def export(self, format: str, **options: Any) -> str:
        """Export the ensemble as data or source code.

        Parameters
        ----------
        format : {"json", "python", "sql"}
            The output format.
        **options : dict
            Every format takes `feature_names` and `class_names`, which replace the fitted ones.

            `"sql"` also takes `dialect`, `result` ("prediction", "probability" or "raw"), `label`,
            `output` and `estimators`. `label` is the class whose probability or raw prediction is
            given, and `output` is the index of one of several outputs. `estimators` is a slice of
            `estimators_`, and gives that part of the raw prediction.

        Returns
        -------
        text : str
            The exported model.
        """
        return export_ensemble(self, format, **options)
