"""Enables `method="recursion"` in scikit-learn's `partial_dependence`.

That function accepts only instances of its own tree classes, so a regressor is registered as a
virtual subclass. The two abstract boosting classes are the ones that no other tool tests for. As a
`DecisionTreeRegressor`, a tree would also pass the checks of `shap` and of scikit-learn's plots,
which misread categorical splits.

The boosting classifier is not registered: `method="auto"` would then give log odds instead of
probabilities, and reject `response_method="predict_proba"`.
"""

from __future__ import annotations

import sys

from sklearn.base import BaseEstimator, RegressorMixin


def register_for_recursion(model: BaseEstimator) -> None:
    """Register the class of `model`, if it is a regressor and `partial_dependence` is imported.

    Registering on import would load `sklearn.ensemble`, which adds a tenth to the start-up time.
    """
    if "sklearn.inspection" not in sys.modules or not isinstance(model, RegressorMixin):
        return
    from sklearn.ensemble._gb import BaseGradientBoosting
    from sklearn.ensemble._hist_gradient_boosting.gradient_boosting import BaseHistGradientBoosting

    # For the first of these, `method="auto"` selects recursion only if `init` is None.
    base_class = BaseGradientBoosting if hasattr(model, "init") else BaseHistGradientBoosting
    base_class.register(type(model))
