"""Peaks, valleys, and the trend that `monotonic="adaptive"` selects."""

import numpy as np
import pytest
from sklearn.isotonic import isotonic_regression

from gputree import TreeBinner
from gputree.binning.trends import _compute_peak_gains
from test_binner import make_problem

SHAPES = {
    "increasing": lambda x: x,
    "decreasing": lambda x: -x,
    "peak": lambda x: -2 * np.abs(x - 0.2),
    "valley": lambda x: 2 * np.abs(x + 0.2),
    None: lambda x: np.sin(7 * x),
}


def make_shaped_problem(trend, is_binary, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, 2000)
    signal = SHAPES[trend](x) + rng.normal(size=len(x))
    return x[:, None], signal > np.median(signal) if is_binary else signal


@pytest.mark.parametrize("seed", range(5))
def test_peak_gains_equal_those_of_two_isotonic_regressions(seed):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=12), rng.uniform(0.1, 2, 12)
    for index, actual in enumerate(_compute_peak_gains(values, weights)):
        fitted = [
            isotonic_regression(values[part], sample_weight=weights[part], increasing=increasing)
            for part, increasing in ((slice(index), True), (slice(index, None), False))
            if len(values[part])
        ]
        assert actual == pytest.approx(weights @ (values**2 - (values - np.hstack(fitted)) ** 2))


@pytest.mark.parametrize("trend", ["peak", "valley"])
@pytest.mark.parametrize("seed", range(8))
def test_means_and_woe_change_direction_at_most_once(trend, seed):
    is_binary, min_size = seed < 6, [1, 8, 40][seed % 3]
    X, y = make_problem(seed, is_binary)
    binner = TreeBinner(12, min_size, trend, [-999]).fit(X[["x"]], y)
    table, sign = binner.table_.to_pandas()[:-2], 1 if trend == "peak" else -1
    assert binner.bins_[0].trend == trend and 3 <= len(table) <= 12 and table.rows.min() >= min_size
    for values in (table.rate, -table.woe) if is_binary else (table["mean"], table.woe):
        steps = np.sign(np.diff(sign * values))
        assert (np.diff(steps[steps != 0]) <= 0).all()


@pytest.mark.parametrize("trend", ["peak", "valley", "adaptive"])
@pytest.mark.parametrize("min_size", [1, 0.05])
def test_interval_gets_exact_edges(trend, min_size):
    x = np.random.default_rng(0).permutation(5000)[:, None] / 10
    y = ((x[:, 0] > 123.4) & (x[:, 0] < 171.15)) ^ (trend == "valley")
    binner = TreeBinner(10, min_size, trend).fit(x, y)
    assert binner.bins_[0].divisions.edges.tolist() == [123.45, 171.15]


@pytest.mark.parametrize("trend", SHAPES)
@pytest.mark.parametrize("is_binary", [True, False])
def test_default_selects_the_true_trend(trend, is_binary):
    X, y = make_shaped_problem(trend, is_binary)
    binner = TreeBinner().fit(X, y)
    assert binner.bins_[0].trend == trend
    assert binner.table_ == TreeBinner(monotonic=trend).fit(X, y).table_


def test_default_keeps_most_noise_monotonic():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1000, 100)), rng.random(1000) < 0.2
    # Weights that are not counts must not make noise significant.
    for min_size, weights in ((0.05, None), (1, None), (0.05, rng.lognormal(5, 1, 1000))):
        binner = TreeBinner(min_samples_leaf=min_size).fit(X, y, weights)
        assert sum(bins.direction == 0 for bins in binner.bins_) < 20


def test_integer_weights_count_as_rows_in_the_selection():
    x, y = np.repeat([0, 1, 2], 20)[:, None], np.r_[:20, 3:23, :20] > 12
    assert TreeBinner().fit(x, y).bins_[0].direction != 0
    assert TreeBinner().fit(x, y, np.full(60, 50)).bins_[0].trend == "peak"
    assert TreeBinner().fit(x.repeat(50, 0), y.repeat(50)).bins_[0].trend == "peak"
