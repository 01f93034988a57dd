"""The branch-and-bound splitter grows the same tree as the presorted splitter."""

import numpy as np
import pytest
from numba import njit

from edge_case_problems import make_edge_case_problem
from gputree.training import quantization
from gputree.training.splitters import branch_and_bound, factory
from gputree_kernels.split.branch_and_bound.columns import locate_columns, read_value
from reference import assert_optimal_tree, assert_same_tree, make_random_problem

# (task, weights, min_samples_leaf), each compiled separately. Above 1, bins count their samples.
CASES = [("gini-2", None, 1), ("entropy-2", "fractional", 3), ("real-targets", "integer", 1)]


@pytest.fixture
def compare_splitters(monkeypatch):
    """A function that fits with both splitters and asserts that the trees are equal.

    It returns the model and the number of nodes that branch and bound searched.
    """
    node_counts = []
    search_bins = branch_and_bound.BranchAndBoundSplitter._search_bins

    def record_search(self, frontier, *arguments):
        result = search_bins(self, frontier, *arguments)
        node_counts.append(frontier.n_nodes.read() * result)
        return result

    monkeypatch.setattr(branch_and_bound.BranchAndBoundSplitter, "_search_bins", record_search)
    for name, value in {"MIN_ROWS": 0, "MIN_VALUES": 0, "MIN_NODE_ROWS": 0}.items():
        monkeypatch.setattr(branch_and_bound, name, value)
    monkeypatch.setattr(branch_and_bound, "VALUES_PER_CANDIDATE", 1)

    def fit_and_compare(problem, work_budget=10**6, **parameters):
        node_counts.clear()
        monkeypatch.setattr(branch_and_bound, "INITIAL_WORK_BUDGET", work_budget)
        model = problem.fit(n_jobs=2, **parameters)
        with monkeypatch.context() as patch:
            patch.setattr(factory, "supports_branch_and_bound", lambda data: False)
            assert_same_tree(model, problem.fit(**parameters))
        return model, sum(node_counts)

    return fit_and_compare


@pytest.mark.parametrize(("task", "weights", "min_samples_leaf"), CASES)
def test_splits_are_optimal(task, weights, min_samples_leaf, compare_splitters):
    problem = make_random_problem(task, n_rows=6000, weights=weights, has_missing=True)
    model, n_searched = compare_splitters(problem, max_depth=3, min_samples_leaf=min_samples_leaf)
    assert n_searched == 7
    assert_optimal_tree(model, problem)


@pytest.mark.parametrize(("task", "weights", "min_samples_leaf"), CASES)
def test_splitters_agree_on_edge_case_features(
    task, weights, min_samples_leaf, compare_splitters, monkeypatch
):
    for seed in range(40):
        monkeypatch.setattr(quantization, "SAMPLE_ROWS", ([4096, 300, 5][seed % 3],) * 2)
        limits = [{}, {"min_weight_fraction_leaf": 0.03}, {"max_leaf_nodes": 9}, {"max_depth": 5}]
        problem = make_edge_case_problem(task, weights, seed)
        assert (
            compare_splitters(problem, min_samples_leaf=min_samples_leaf, **limits[seed % 4])[1] > 0
        )


def test_splitters_agree_with_large_leaves_and_cv_folds(compare_splitters):
    problem = make_random_problem("gini-2", n_rows=6000, has_missing=True)
    assert compare_splitters(problem, min_samples_leaf=411)[1] > 5
    assert compare_splitters(problem, max_depth=4, ccp_alpha="cv", cv=3)[1] == 4 * 15


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fallback_to_presorted_splitter_at_any_level(dtype, compare_splitters, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "WORK_BUDGET_PER_LEVEL", 0)
    problem = make_random_problem("gini-2", n_rows=3000, has_missing=True, dtype=dtype)
    problem = problem._replace(X=problem.X + dtype(1e-13) * np.arange(3000, dtype=dtype)[:, None])
    counts = [compare_splitters(problem, work_budget)[1] for work_budget in (0, 3, 10, 30, 100)]
    assert counts[0] == 0
    assert len(set(counts)) > 3


def test_column_reader_supports_every_numeric_dtype():
    read_jitted = njit(lambda columns, column, row: read_value(columns[column], row))
    for typecode in "fd" + np.typecodes["AllInteger"]:
        limits = np.finfo(typecode) if typecode in "fd" else np.iinfo(typecode)
        block = np.array([[limits.min, 1], [7, limits.max], [0, 3]], typecode)
        blocks = [block[::-1], np.asfortranarray(block)]
        columns = locate_columns(blocks)
        actual = [[read_jitted(columns, column, row) for column in range(4)] for row in range(3)]
        assert actual == np.hstack(blocks).astype(np.float64).tolist(), typecode
