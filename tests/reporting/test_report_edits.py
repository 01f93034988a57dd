"""The marks of edited nodes, and the costs, in the report."""

import re

import numpy as np
import pytest

import gputree
from loans import fit_on_loans, split_loans
from test_report import get_element

TRAINING, HELD_OUT = split_loans()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    forced_splits = {"feature": "age", "threshold": 25, "left": {"feature": "income"}}
    model = fit_on_loans(forced_splits=forced_splits, cost_matrix=[[0, 1], [5, 0]])
    nodes = model.splits().to_pandas().query("depth == 2")["node"].tolist()
    model = model.replace_thresholds({nodes[-1]: 35_000}, *TRAINING).prune(nodes=nodes[:1])
    path = tmp_path_factory.mktemp("model") / "model.gpt"
    model.round_thresholds(*TRAINING).save(path)
    return gputree.load(path)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_edited_nodes_are_marked(model, lang):
    page = gputree.report(model, *TRAINING, lang=lang, n_resamples=10)
    lines = re.findall(r'class="condition">\s(.*?)class="predicts"', page, re.DOTALL)
    actual = [set(re.findall(r'data-edit="(\w+)"', line)) for line in lines]
    tree, names = model.tree_, ["forced_feature", "forced", "replaced", "rounded", "pruned"]
    flags = (tree.edits[tree.parent] & 15) | (tree.edits & 16)
    assert actual == [{n for bit, n in enumerate(names) if flag >> bit & 1} for flag in flags]
    assert set().union(*actual) == set(names)


def test_mean_costs_equal_those_of_predict(model):
    page = gputree.report(model, *TRAINING, eval_set=HELD_OUT, n_resamples=10)
    actual = list(map(float, re.findall(r"<b>(.*?)</b>", get_element(page, "costs"))))
    expected = [
        np.mean((model.predict(X) != y) * np.where(y == "yes", 5, 1))
        for X, y in (TRAINING, HELD_OUT)
    ]
    assert actual == pytest.approx(expected, rel=1e-3)
    assert "Mean cost per sample" in get_element(page, "pruning")


def test_forced_split_has_no_stability_status():
    model = fit_on_loans(forced_splits={"feature": "age", "threshold": 25}, max_depth=1)
    section = get_element(gputree.report(model, *TRAINING, n_resamples=10), "splits")
    assert "is forced here" in section and 'class="status' not in section
