"""Problems for the splitters that bound the gain inside bins."""

import numpy as np

from reference import make_random_problem


def make_edge_case_problem(task, weights, seed):
    """Features that sampled bin edges fit badly, and a strong, weak or absent signal."""
    rng = np.random.default_rng(seed)
    n_rows = int(rng.choice([30, 700, 6000]))
    problem = make_random_problem(task, seed, n_rows, weights, has_missing=seed % 2 == 0)
    base = np.nan_to_num(problem.X[:, 0]) / 1000
    columns = [
        np.where(rng.random(n_rows) < 0.9, 0, base),
        np.where(np.abs(base) > 1.5, np.inf * np.sign(base + 1e-9), base),
        np.exp(20 * base.clip(-4, 4)),
        np.round(base) + base * 1e-5,
        np.round(base * 60) * 1e-45,
        np.where(rng.random(n_rows) < 0.995, np.nan, base),
        np.full(n_rows, np.nan),
        np.arange(n_rows),
    ]
    X = np.column_stack([problem.X, *columns])[:, rng.permutation(13)[: rng.integers(2, 14)]]
    is_noise = rng.random(n_rows) < rng.choice([0, 0.8, 1])
    y = np.where(is_noise, rng.permutation(problem.y), problem.y)
    if y.dtype.kind == "f":
        y = [y, np.exp(2 * y), 1e9 + np.round(y), y * 1e-200, y + 1e8 * (base > 0)][seed % 5]
    return problem._replace(X=np.ascontiguousarray(X, np.float32), y=y)
