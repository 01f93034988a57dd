"""Maps the parameters and attributes of scikit-learn's `HistGradientBoosting*` to boosting's."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gputree.estimators.base.model import FitMetadata
from gputree.estimators.base.parameters import check_parameters, is_integer
from gputree.estimators.ensemble.boosting import BaseBoosting
from gputree.estimators.ensemble.boosting_history import BoostingHistory
from gputree.estimators.ensemble.early_stopping import WindowStopping
from gputree.estimators.ensemble.scoring import is_loss_scoring
from gputree.training.ensemble.booster import RoundLosses

MAX_ROWS_WITHOUT_EARLY_STOPPING = 10_000
_HALVED_LOSSES = ("squared_error", "poisson", "gamma")


class FixedParams:
    """The parameters of boosting that these estimators do not have."""

    criterion = "deprecated"
    ccp_alpha = 0.0
    subsample = 1.0
    category_smoothing = 10.0
    init = None


# The further ones are not attributes, which scikit-learn's checks would take for parameters.
_FIXED_PARAMS = {name: value for name, value in vars(FixedParams).items() if name[0] != "_"} | {
    "min_samples_split": 2,
    "min_weight_fraction_leaf": 0.0,
    "min_impurity_decrease": 0.0,
}


class BaseHistBoosting(FixedParams, BaseBoosting):
    """The early stopping and the scores of scikit-learn's histogram-based boosting."""

    @property
    def n_estimators(self) -> int:
        """An alias of `max_iter`."""
        return self.max_iter  # type: ignore[no-any-return]

    @property
    def n_iter_(self) -> int:
        """The number of rounds."""
        check_is_fitted(self)
        return len(self.estimators_)

    def _resolve_params(self, n_rows: int) -> dict[str, Any]:
        """Convert the values whose form differs from that of boosting's parameters."""
        params = super()._resolve_params(n_rows) | _FIXED_PARAMS
        if self.validation_fraction is None or is_integer(self.validation_fraction):
            del params["validation_fraction"]
        if isinstance(self.max_features, float) and self.max_features == 1:
            params["max_features"] = None
        if params.get("quantile") is not None:
            params["alpha"] = params["quantile"]
        return params

    def _check_parameters(self) -> None:
        check_parameters({"n_iter_no_change": self.n_iter_no_change})
        super()._check_parameters()
        if self.n_iter_no_change is None:
            raise ValueError("n_iter_no_change must be an integer of at least 1, not None.")
        if is_integer(self.validation_fraction) and self.validation_fraction < 1:
            raise ValueError(f"validation_fraction must be above 0: {self.validation_fraction}.")
        if self.loss == "quantile" and self.quantile is None:
            raise ValueError("loss='quantile' needs quantile to be a number in (0, 1), not None.")

    def _uses_random_sampling(self) -> bool:
        return bool(self.early_stopping)

    def _choose_validation_fraction(self, n_rows: int) -> float | None:
        size = self.validation_fraction or 0.0
        is_small = self.early_stopping == "auto" and n_rows <= MAX_ROWS_WITHOUT_EARLY_STOPPING
        if is_small or not self.early_stopping:
            return None
        if is_integer(size) and size >= n_rows:
            raise ValueError(f"validation_fraction={size} leaves no training samples.")
        return size / n_rows if is_integer(size) else size

    def _make_early_stopping(self, initial: RoundLosses, n_iter_no_change: int) -> WindowStopping:
        if not self.early_stopping:
            raise ValueError("X_val is only for early stopping, but early_stopping=False.")
        return WindowStopping(initial, self._compute_validation_score, n_iter_no_change, self.tol)

    def _convert_to_score(self, loss: Any) -> Any:
        return loss * (-0.5 if self.loss in _HALVED_LOSSES else -1.0)

    def _compute_validation_score(self, losses: RoundLosses) -> float:
        uses_loss = is_loss_scoring(self.scoring)
        return self._convert_to_score(losses.validation) if uses_loss else losses.validation_metric

    def _commit_history(self, history: BoostingHistory, metadata: FitMetadata, device: str) -> None:
        fitted, rounds = history.to_attributes(), history.new_rounds
        stops_early = not np.isnan(self._compute_validation_score(rounds[0]))
        n_earlier_rounds = len(history) + 1 - len(rounds)
        for name, scores in (
            ("train_score_", [self._convert_to_score(losses.training) for losses in rounds]),
            ("validation_score_", list(map(self._compute_validation_score, rounds))),
        ):
            earlier = vars(self).get(name, ())[:n_earlier_rounds]
            padding = np.full(n_earlier_rounds - len(earlier), np.nan)
            fitted[name] = np.r_[earlier, padding, scores] if stops_early else np.empty(0)
        fitted.pop("validation_metric_", None)
        fitted |= {"do_early_stopping_": stops_early, "device_": device}
        self._commit_trees(history.trees, metadata, fitted)
