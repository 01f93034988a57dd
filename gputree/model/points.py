"""The points of a scorecard, and their scale."""

from __future__ import annotations

import math
from numbers import Real
from typing import NamedTuple

from scipy.special import expit

from gputree_kernels.core.arrays import Array


class ScoreScale(NamedTuple):
    """A score of `points` means odds of `odds` to 1 against the event; `pdo` doubles them."""

    points: float
    odds: float
    pdo: float

    def validate(self) -> ScoreScale:
        """Return the scale with `float` fields. Raises ValueError if one is out of range."""
        for name, lower_bound in (("points", -math.inf), ("odds", 0), ("pdo", 0)):
            value = getattr(self, name)
            if not (isinstance(value, Real) and lower_bound < float(value) < math.inf):
                expected = "a finite number" + " above 0" * (lower_bound == 0)
                raise ValueError(f"{name} must be {expected}, not {value!r}.")
        return ScoreScale(*map(float, self))

    @property
    def factor(self) -> float:
        """The points per unit of log-odds against the event."""
        return self.pdo / math.log(2)

    def compute_score(self, event_log_odds: float) -> float:
        return self.points - self.factor * (math.log(self.odds) + event_log_odds)

    def compute_event_probabilities(self, scores: Array) -> Array:
        return expit((self.compute_score(0.0) - scores) / self.factor)


class FeaturePoints(NamedTuple):
    """One feature of a scorecard. Each array has an element per bin."""

    feature: int  # The index among the binner's features.
    coefficients: Array
    fitted_points: Array
    points: Array  # `fitted_points`, with the user's edits.
