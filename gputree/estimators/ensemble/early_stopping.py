"""Early stopping of boosting: deciding when to stop."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable

from gputree.training.ensemble.booster import RoundLosses


class EarlyStopping:
    """Tracks the validation losses of one call to `fit`, which starts at `initial_loss`."""

    def __init__(self, initial_loss: float, n_iter_no_change: int, tol: float) -> None:
        self._initial_loss, self._n_iter_no_change, self._tol = initial_loss, n_iter_no_change, tol
        self._running_minima = [math.inf]  # Indexed by the number of rounds.
        self.best_round_count = 0  # 0 until a round is below `initial_loss`.

    def record_losses(self, losses: RoundLosses) -> None:
        self.record_loss(losses.scaled_validation)

    def record_loss(self, loss: float) -> None:
        if loss < min(self._running_minima[-1], self._initial_loss):
            self.best_round_count = len(self._running_minima)
        self._running_minima.append(min(self._running_minima[-1], loss))

    def should_stop(self) -> bool:
        return self._stops_after(0)

    def count_certain_rounds(self) -> int:
        """Return how many more rounds run even if none of them lowers the loss."""
        counts = range(1, self._n_iter_no_change + 1)
        return 1 + bisect_left(counts, True, key=self._stops_after)

    def _stops_after(self, n_rounds: int) -> bool:
        """Whether the last `n_iter_no_change` rounds lowered the minimum by at most `tol` of it.

        Those end with `n_rounds` future rounds that do not lower it.
        """
        start = len(self._running_minima) - 1 + n_rounds - self._n_iter_no_change
        if start < 1:
            return False
        reference = self._running_minima[start]  # A negated score may be below 0.
        return not self._running_minima[-1] < reference * (1 - math.copysign(self._tol, reference))


class WindowStopping:
    """scikit-learn's rule: stop if `n_iter_no_change` scores are within `tol` of the one before."""

    best_round_count = None  # All rounds are kept.

    def __init__(
        self,
        initial: RoundLosses,
        get_score: Callable[[RoundLosses], float],
        n_iter_no_change: int,
        tol: float,
    ) -> None:
        self._get_score, self._n_iter_no_change, self._tol = get_score, n_iter_no_change, tol
        self._scores = [get_score(initial)]

    def record_losses(self, losses: RoundLosses) -> None:
        self._scores.append(self._get_score(losses))

    def should_stop(self) -> bool:
        return self._stops_after(0)

    def count_certain_rounds(self) -> int:
        """Return how many more rounds run even if none of them raises the score."""
        first = max(self._n_iter_no_change + 1 - len(self._scores), 1)
        return next(filter(self._stops_after, range(first, self._n_iter_no_change + 1)))

    def _stops_after(self, n_rounds: int) -> bool:
        if (start := len(self._scores) - 1 + n_rounds - self._n_iter_no_change) < 0:
            return False
        return not any(score > self._scores[start] + self._tol for score in self._scores[start:])
