"""Saving and pickling estimators. Both store the fitted attributes in the model file format."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gputree.model.categories import collect_split_codes, omit_unused_categories
from gputree.model.tree import Tree
from gputree.serialization.codec import Decoder, Encoder
from gputree.serialization.container import (
    ModelFileError,
    pack_container,
    require,
    unpack_container,
)
from gputree.serialization.model_file import encode_fitted, write_model_file
from gputree.serialization.validation import check_training_file

# Fitted attributes that are recomputed from the trees and the schema on loading.
_DERIVED_ATTRIBUTES = ("n_features_in_", "feature_names_in_", "n_outputs_", "n_classes_")
# The errors caused by valid JSON with the wrong structure.
_MALFORMED_DOCUMENT_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class SavingMixin(BaseEstimator):
    """Implements `save` and pickling through `_get_fitted_state` and `_restore_fitted`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `gputree.load` reads.

        Categories that no split reads are omitted from the file. Predictions are unchanged.

        Parameters
        ----------
        path : str or path-like
            The file to write. A failure leaves an existing file unchanged.

        Raises
        ------
        TypeError
            If the estimator is a subclass, or a fitted attribute holds an object that the file
            cannot store. Such an estimator can be pickled.
        """
        check_is_fitted(self)
        name = type(self).__name__
        if not type(self).__module__.startswith("gputree.estimators."):
            raise TypeError(f"A model file cannot hold the code of the subclass {name}. Pickle it.")
        state = self._get_fitted_state()
        if trees := _get_trees(state):  # Every category of a TreeBinner has a bin, and is needed.
            state["schema_"] = omit_unused_categories(state["schema_"], trees)
        parameters = {
            parameter: _convert_to_builtin(value)
            for parameter, value in self.get_params(deep=False).items()
        }
        write_model_file(path, name, parameters, state)

    def __getstate__(self) -> dict[str, Any]:
        """Encode the fitted attributes as a model file. Pickle stores the other attributes."""
        if not self.__sklearn_is_fitted__():
            return dict(vars(self))
        encoder = Encoder()
        document = {"fitted": encode_fitted(self._get_fitted_state(), encoder)}
        state = {
            name: value for name, value in vars(self).items() if not _is_fitted_attribute(name)
        }
        return state | {
            "_model_file": (pack_container(document, encoder.arrays), encoder.unsupported_objects)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_model_file" in state:
            content, unsupported_objects = self.__dict__.pop("_model_file")
            with wrap_load_errors("the pickled model"):
                document, arrays = unpack_container(io.BytesIO(content))
                restore_estimator(self, document, Decoder(arrays, unsupported_objects))

    def __copy__(self) -> Self:
        """Share the trees with the copy, which `__getstate__` would not do."""
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "schema_")

    def _get_fitted_state(self) -> dict[str, Any]:
        fitted = {name: value for name, value in vars(self).items() if _is_fitted_attribute(name)}
        return {name: value for name, value in fitted.items() if name not in _DERIVED_ATTRIBUTES}

    def _restore_fitted(self, fitted: dict[str, Any]) -> None:
        """Validate and set the attributes that `_get_fitted_state` wrote to a model file."""
        raise NotImplementedError


def check_is_fitted_fast(estimator: SavingMixin) -> None:
    """`check_is_fitted` for prediction, where building the estimator's tags would add latency."""
    if not estimator.__sklearn_is_fitted__():
        check_is_fitted(estimator)


@contextmanager
def wrap_load_errors(source: str) -> Iterator[None]:
    """Convert the errors of loading into a `ModelFileError` that names `source`."""
    try:
        yield
    except ModelFileError as error:
        raise ModelFileError(f"Cannot load {source}: {error}.") from None
    except _MALFORMED_DOCUMENT_ERRORS as error:
        raise ModelFileError(f"Cannot load {source}: it is inconsistent: {error!r}.") from error


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _convert_to_builtin(parameter: Any) -> Any:
    """Convert a third-party container, such as a pandas index, to a dict or a list."""
    if isinstance(parameter, Mapping):
        return dict(parameter)
    if isinstance(parameter, range | set | frozenset | list):
        return list(map(_convert_to_builtin, parameter))
    return parameter.to_list() if hasattr(parameter, "to_list") else parameter


def _get_trees(state: dict[str, Any]) -> list[Tree]:
    return [state["tree_"]] if "tree_" in state else state.get("trees_", [])


def restore_estimator(model: SavingMixin, document: Any, decoder: Decoder) -> None:
    """Decode, validate and set the fitted attributes in a model file's `document`."""
    fitted = {name: decoder.decode(value) for name, value in document["fitted"].items()}
    require(all(map(_is_fitted_attribute, fitted)), "it sets an attribute that fitting does not")
    schema, trees = fitted["schema_"], _get_trees(fitted)
    model._restore_fitted(fitted)
    for feature, codes in collect_split_codes(trees).items():
        require(codes <= set(schema.columns[feature].codes), "a split lists an unknown category")
    if schema.training_file is not None:
        check_training_file(schema.training_file)
