"""Loading an estimator from a model file."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from gputree.binning.scorecard import restore_scorecard
from gputree.estimators.base.parameters import check_parameters
from gputree.estimators.base.saving import restore_estimator, wrap_load_errors
from gputree.estimators.binner import TreeBinner
from gputree.estimators.boosters import GradientBoostingClassifier, GradientBoostingRegressor
from gputree.estimators.c45 import C45Classifier
from gputree.estimators.classifier import DecisionTreeClassifier
from gputree.estimators.extra_trees import (
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)
from gputree.estimators.forests import RandomForestClassifier, RandomForestRegressor
from gputree.estimators.hist_boosters import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from gputree.estimators.regressor import DecisionTreeRegressor
from gputree.serialization.codec import Decoder
from gputree.serialization.container import ModelFileError, unpack_container

# The allowlist of classes: loading never imports or calls another name from a file.
_ESTIMATORS = {
    estimator_class.__name__: estimator_class
    for estimator_class in (
        *(DecisionTreeClassifier, DecisionTreeRegressor, C45Classifier, TreeBinner),
        *(RandomForestClassifier, RandomForestRegressor),
        *(GradientBoostingClassifier, GradientBoostingRegressor),
        *(ExtraTreeClassifier, ExtraTreeRegressor, ExtraTreesClassifier, ExtraTreesRegressor),
        *(HistGradientBoostingClassifier, HistGradientBoostingRegressor),
    )
}


@dataclass(frozen=True)
class NotSaved:
    """Placeholder for a parameter that was an object, such as a splitter. `fit` rejects it."""

    def __repr__(self) -> str:
        return "<an object that the model file did not keep>"


def load(path: str | os.PathLike[str]) -> Any:
    """Load the estimator or scorecard in a model file that `save` wrote.

    No code from the file is run, and no GPU is needed.

    Parameters
    ----------
    path : str or path-like
        The model file.

    Returns
    -------
    estimator : object
        The fitted estimator, or the scorecard. A parameter that the file could not store, such as
        a scorer, is a placeholder, and must be set again before refitting.

    Raises
    ------
    ModelFileError
        If the file is not a model file, needs a newer gputree, or is damaged or inconsistent.

    Examples
    --------
    >>> import gputree
    >>> gputree.DecisionTreeRegressor().fit([[0.0], [1.0]], [5, 7]).save("model.gpt")
    >>> gputree.load("model.gpt").predict([[1.0]])
    array([7.])
    """
    with open(os.fspath(path), "rb") as file, wrap_load_errors(repr(os.fspath(path))):
        document, arrays = unpack_container(file)
        name = document["estimator"]
        decoder = Decoder(arrays, defaultdict(NotSaved))
        if name == "Scorecard":
            fitted = document["fitted"]
            return restore_scorecard({key: decoder.decode(fitted[key]) for key in fitted})
        if name not in _ESTIMATORS:
            raise ModelFileError(f"it contains a {name!r}, which needs a newer gputree")
        parameters = {key: decoder.decode(value) for key, value in document["parameters"].items()}
        check_parameters(
            {"n_jobs": parameters.get("n_jobs")}
        )  # Prediction reads only this parameter.
        model = _ESTIMATORS[name](**parameters)
        restore_estimator(model, document, decoder)
        return model
