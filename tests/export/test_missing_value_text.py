"""Text says where missing values go only for the features that had some in training."""

import re

import numpy as np
import pandas as pd
import pytest

from gputree import DecisionTreeClassifier, RandomForestClassifier, load, report
from gputree.data import missing as missing_module
from gputree.data.table import Table

RNG = np.random.default_rng(0)
COMPLETE = pd.DataFrame({"age": RNG.integers(20, 70, 400) * 1.0, "debt": RNG.random(400)})
COMPLETE["income"] = COMPLETE.age + 20 * COMPLETE.debt
Y = (COMPLETE.age < 40) & (COMPLETE.debt > 0.4)
X = COMPLETE.assign(debt=COMPLETE.debt.mask(COMPLETE.index % 10 == 0))


def format_all(model, X):
    page = report(model, X, Y, n_resamples=1)
    texts = [model.export(format) for format in ("text", "dot", "svg")]
    return [
        *texts,
        "\n".join(model.rules()["rule"]),
        *re.findall('(?s)id="tree".*?</section', page),
    ]


@pytest.mark.parametrize("missing", ["learn", "surrogate", "fractional"])
def test_only_features_with_missing_values_mention_them(missing, tmp_path):
    model = DecisionTreeClassifier(max_depth=2, missing=missing).fit(COMPLETE, Y)
    model.save(tmp_path / "model.gpt")
    for text in format_all(model, COMPLETE) + format_all(load(tmp_path / "model.gpt"), COMPLETE):
        assert "missing" not in text and "surrogate" not in text
    assert all(model.splits()["blanks"])
    assert "is missing" in model.explain(COMPLETE[:1] * np.nan)[0]

    assert all("missing" in text for text in format_all(model.fit(X, Y), X))
    lines = [line for line in model.export("text").splitlines() if "missing" in line]
    assert all("--- debt" in line for line in lines) and "--- age" in model.export("text")


@pytest.mark.parametrize(("rows", "expected"), [(COMPLETE, ()), (X, (1,))])
def test_forced_and_edited_trees_keep_the_features(rows, expected):
    forced_splits = {"feature": "age", "threshold": 41, "left": {"feature": "debt"}}
    forced = DecisionTreeClassifier(max_depth=2, forced_splits=forced_splits).fit(rows, Y)
    replaced = forced.replace_thresholds({0: 39}, COMPLETE, Y)
    for model in (forced, replaced, forced.round_thresholds(COMPLETE, Y)):
        assert model.schema_.features_with_missing == expected
        assert ("missing" in model.export("text")) == bool(expected)


def test_samples_of_an_edit_add_their_features():
    """The statistics count those samples, so the rules must say where they go."""
    model = DecisionTreeClassifier(max_depth=2).fit(COMPLETE, Y)
    replaced = model.replace_thresholds({0: model.tree_.threshold[0]}, X, Y)
    for edited in (replaced, model.round_thresholds(X, Y), model.recalibrate(X, Y)):
        assert edited.schema_.features_with_missing == (1,)
        assert "or missing" in edited.export("text")
    for unchanged in (model, model.recalibrate(X, Y, X.debt.notna())):
        assert unchanged.schema_.features_with_missing == ()


def test_categories_that_the_file_omits_are_not_missing_values(tmp_path):
    rows = COMPLETE.assign(name=[f"name {index % 2}" for index in COMPLETE.index])
    DecisionTreeClassifier(max_depth=1).fit(rows, Y).save(tmp_path / "model.gpt")
    model = load(tmp_path / "model.gpt")
    assert model.schema_.columns[-1].omitted_types
    assert model.round_thresholds(rows, Y).schema_.features_with_missing == ()


def test_zero_weight_samples_do_not_count():
    model = DecisionTreeClassifier(max_depth=2).fit(X, Y, X.debt.notna())
    assert "missing" not in model.export("text")


def test_model_without_the_record_mentions_every_feature():
    model = DecisionTreeClassifier(max_depth=2).fit(COMPLETE, Y)
    model.schema_ = model.schema_._replace(features_with_missing=None)  # As before version 3.
    assert model.export("text").count("or missing") == model.get_n_leaves() - 1


def test_warm_start_accumulates_the_features():
    forest = RandomForestClassifier(1, max_depth=2, warm_start=True).fit(X, Y)
    forest.set_params(n_estimators=2).fit(COMPLETE.assign(income=X.debt), Y)
    assert [tree.schema_.features_with_missing for tree in forest.estimators_] == [(1, 2)] * 2


@pytest.mark.parametrize("seed", range(5))
def test_chunked_scan_equals_isnan(seed, monkeypatch):
    monkeypatch.setattr(missing_module, "_HOST_CHUNK_VALUES", 16)
    rng = np.random.default_rng(seed)
    values, row_mask = np.where(rng.random((50, 9)) < 0.02, np.nan, np.inf), rng.random(50) < 0.7
    values[:, 3] = 0
    table = Table((values[:, :3], values[:, 3:4].astype(int), values[:, 4:]), 50, 9)
    for mask, rows in ((None, values), (row_mask, values[row_mask])):
        expected = tuple(np.flatnonzero(np.isnan(rows).any(axis=0)))
        assert missing_module.find_features_with_missing(table, mask, 2) == expected
