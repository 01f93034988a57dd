"""Lets an ensemble see that its trees are unchanged without reading each of them.

Reading the `tree_` of every estimator takes longer than predicting one row with it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_last_change = object()


class ChangeTrackingMixin:
    """Records that some tree estimator has set an attribute, as every fit does last."""

    def __setattr__(self, name: str, value: Any) -> None:
        global _last_change
        super().__setattr__(name, value)
        _last_change = object()


def get_change_token(estimators: Any) -> tuple[object, Any]:
    """Return a value that is equal to an earlier one only if `estimators` have the same trees.

    The caller must keep the estimators alive, as an array contributes only their addresses.
    """
    return _last_change, estimators.tobytes() if type(estimators) is np.ndarray else [*estimators]
