"""The benchmark's bookkeeping: page sections, losses and table rows. No test asserts a time."""

import math

import numpy as np
import pytest
from sklearn import metrics

from bench import __main__ as command
from bench import datasets, page
from bench.comparison import (
    Comparison,
    Measurement,
    build_comparison_table,
    compute_ensemble_loss,
    compute_tree_loss,
    sort_by_time,
)
from bench.markdown import Table, format_duration
from bench.suites import SUITES, Suite

ORIGINAL_PAGE = "# Page\n\nMethod.\n\n## First\n\nold\n\n## First again\n\nkept\n"


def yield_table(options):
    yield Table("Note.", ("A", "B"), iter([("1", "2")]))


def raise_after_table(options):
    yield from yield_table(options)
    raise RuntimeError("A peer crashed.")


@pytest.fixture
def page_path(tmp_path, monkeypatch):
    path = tmp_path / "benchmarks.md"
    path.write_text(ORIGINAL_PAGE)
    suites = {
        "failing": Suite("First again", raise_after_table),
        "first": Suite("First", yield_table, ("numpy", "absent"), supports_title_filters=True),
        "optional": Suite("Optional", yield_table, is_default=False),
    }
    monkeypatch.setattr(page, "PAGE", path)
    monkeypatch.setattr(page, "describe_commit", lambda: "abc1234")
    monkeypatch.setattr(command, "SUITES", suites)
    return path


def test_suite_rewrites_only_its_section(page_path):
    command.main(["--suite", "first"])
    environment = page.describe_environment(["numpy"])
    assert environment.startswith("Commit abc1234, ")
    assert environment.endswith(f"numpy {np.__version__}")
    section = f"*{environment}.*\n\nNote.\n\n| A | B |\n|---|---|\n| 1 | 2 |"
    assert page_path.read_text() == ORIGINAL_PAGE.replace("old", section)


@pytest.mark.parametrize("arguments", [[], ["--all"]])
def test_failed_suite_keeps_its_section_and_later_suites_run(page_path, arguments):
    with pytest.raises(SystemExit, match="Failed suites: failing"):
        command.main(arguments)
    text = page_path.read_text()
    assert "kept" in text and "old" not in text
    assert ("## Optional" in text) == bool(arguments)


@pytest.mark.parametrize("arguments", [["--no-peers"], ["--smoke"], ["--only", "forest"]])
def test_partial_run_is_only_printed(page_path, capsys, arguments):
    command.main(["--suite", "first", *arguments])
    assert "| 1 | 2 |" in capsys.readouterr().out
    assert page_path.read_text() == ORIGINAL_PAGE


def test_page_has_one_section_per_suite():
    lines = page.PAGE.read_text(encoding="utf-8").splitlines()
    headings = [line.removeprefix("## ") for line in lines if line.startswith("## ")]
    assert headings == ["Method", *(suite.title for suite in SUITES.values())]


def test_losses_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels, targets, scores = rng.integers(2, size=50), rng.normal(size=50), rng.random(50)
    binary = datasets.Dataset(None, labels, None, labels, n_classes=2)
    regression = datasets.Dataset(None, targets, None, targets, n_classes=0)
    for probabilities in (scores, np.column_stack([1 - scores, scores])):
        actual = compute_ensemble_loss(probabilities, binary)
        assert actual == pytest.approx(metrics.log_loss(labels, scores))
    actual = [
        compute_ensemble_loss(scores, regression),
        compute_tree_loss(scores, regression),
        compute_tree_loss(scores > 0.5, binary),
    ]
    expected = [
        metrics.root_mean_squared_error(targets, scores),
        1 - metrics.r2_score(targets, scores),
        metrics.zero_one_loss(labels, scores > 0.5),
    ]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("peers", "expected"),
    [
        ({"A": (3.0, 0.1), "B": (1.0, 0.2)}, ["B 1 s, A 3 s", "4.00x", "0.5, 0.2"]),
        ({"A": (math.inf,)}, ["", "over 10x", "0.5"]),
        ({}, ["", "", "0.5"]),
    ],
)
def test_row_compares_with_the_fastest_peer(peers, expected):
    peers = sort_by_time({name: Measurement(*fields) for name, fields in peers.items()})
    table = build_comparison_table("", [Comparison("Fit", Measurement(0.25, 0.5), peers)], "Loss")
    assert list(table.rows) == [["Fit", "250 ms", *expected]]


def test_duration_has_no_exponent():
    assert [format_duration(seconds) for seconds in (0.9996, 1234.0)] == ["1000 ms", "1230 s"]


@pytest.mark.parametrize("frame", datasets.REAL_FRAMES, ids=lambda frame: frame.name)
def test_real_frame_has_categories_and_disjoint_folds(frame):
    folds = datasets.load_folds(frame)
    test_rows = np.concatenate([fold.X_test.index for fold in folds])
    assert len(set(test_rows)) == len(test_rows) == frame.n_rows
    assert not set(folds[0].X.index) & set(folds[0].X_test.index)
    assert datasets.get_categorical_columns(folds[0].X)
    assert np.isfinite(folds[0].y).all()
