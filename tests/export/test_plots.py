"""Plots show the tree's statistics, and their texts do not overlap."""

import inspect
import json
import shutil
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import sklearn.tree

import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor, plot_tree
from random_trees import make_random_model

SPECIAL_CHARACTERS = '<script>&amp; "$x^$" \\N'


@pytest.fixture
def plt():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


@pytest.fixture(scope="module")
def model():
    X = pd.DataFrame({"age": [20.0] * 6 + [40.0] * 8 + [60.0] * 4 + [np.nan] * 2})
    y = ["paid"] * 6 + ["risky"] * 7 + ["paid"] * 5 + ["risky"] * 2
    return DecisionTreeClassifier(max_depth=2).fit(X, y)


def get_svg_texts(model, **options):
    svg_root = ElementTree.fromstring(model.export("svg", **options))
    return [element.text for element in svg_root.findall(".//{*}text")]


def test_svg_and_matplotlib_show_the_same_statistics(model, plt):
    texts = get_svg_texts(model)
    expected = {"age ≤ 30", "or missing", "risky", "90% · 50% of rows", "59.6% to 98.2%"}
    assert expected | {"Rate of risky"} <= set(texts)
    assert [text.get_text() for text in plot_tree(model)] == texts


def test_leaves_are_aligned_and_shaded_by_rate(model):
    boxes = ElementTree.fromstring(model.export("svg")).findall("{*}rect[@rx='5']")
    first, second, third = (boxes[leaf].attrib for leaf in model.rules()["leaf"])
    assert first["x"] == second["x"] == third["x"]
    assert first["fill"] == third["fill"] != second["fill"]


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    ("missing", "n_classes", "n_splits"),
    [("learn", 2, 2), ("surrogate", 3, 39), ("fractional", 0, 20)],
)
def test_texts_do_not_overlap_or_exceed_the_axes(plt, missing, n_classes, n_splits):
    model, frame = make_random_model(0, missing, n_classes, n_splits=n_splits)
    names = [
        f"{name} {'申请人的月收入' if index % 2 else 'WIDE_name_'}" * index
        for index, name in enumerate(frame)
    ]
    texts = plot_tree(model, feature_names=names, node_ids=True, impurity=True)
    boxes = [text.get_window_extent().padded(-2) for text in texts]
    assert not any(box_a.overlaps(box_b) for box_a, box_b in combinations(boxes, 2))
    assert all(plt.gca().bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_special_characters_in_names_are_escaped(model, plt):
    options = {
        "feature_names": ["\x00"],
        "class_names": [SPECIAL_CHARACTERS[:14], SPECIAL_CHARACTERS[14:]],
    }
    assert {SPECIAL_CHARACTERS[:14], SPECIAL_CHARACTERS[14:], "\\x00 ≤ 30"} <= set(
        get_svg_texts(model, **options)
    )
    plot_tree(model, **options)
    plt.gcf().canvas.draw()  # "$x^$" is not valid mathtext.


def test_truncated_condition_keeps_threshold_and_tooltip(model):
    assert any(text.endswith("30") for text in get_svg_texts(model, feature_names=["long " * 500]))
    assert "long " * 500 in model.export("svg", feature_names=["long " * 500])


def test_large_tree_is_truncated_with_a_caption():
    values = np.arange(8192.0)
    model = DecisionTreeRegressor().fit(values[:, None], values)
    texts = get_svg_texts(model)
    assert texts.count("128 leaves not shown") == 64
    assert any(text.startswith("Showing 6 of 13 levels") for text in texts)
    with pytest.raises(ValueError, match="at most 10,000 nodes"):
        model.export("svg", max_depth=13)
    assert model.export("dot", max_depth=1).count("split further") == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "y", [[5.0] * 4, [-1.7e308, -1.7e308, 1.7e308, 1.7e308], [0, 0, 0, 5e-324]]
)
def test_extreme_targets_give_finite_coordinates(y):
    model = DecisionTreeRegressor().fit(np.arange(4.0)[:, None], y)
    assert "nan" not in model.export("svg").replace("dominant", "")


def test_close_values_get_enough_digits():
    model = DecisionTreeRegressor().fit([[0], [1]], [1000.01, 1000.02])
    assert {"1000.01", "1000.02"} <= set(get_svg_texts(model))


def test_plot_tree_accepts_scikit_learn_parameters(model, plt):
    reference_parameters = inspect.signature(sklearn.tree.plot_tree).parameters
    assert set(reference_parameters) <= set(inspect.signature(plot_tree).parameters)
    figure, (left, right) = plt.subplots(1, 2, figsize=(6, 3))
    options = {"class_names": True, "proportion": False, "label": "none", "filled": False}
    fixed = plot_tree(model, ax=left, fontsize=7, max_depth=1, **options)
    assert "0% · 6 rows" in [text.get_text() for text in fixed]
    scaled = plot_tree(model, ax=right)[0]
    size = scaled.get_fontsize()
    figure.set_size_inches(12, 6)
    figure.canvas.draw()
    assert (fixed[0].get_fontsize(), scaled.get_fontsize()) == pytest.approx((7, 2 * size))


@pytest.mark.parametrize(
    ("name", "y", "fill_colors"),
    [
        ("DecisionTreeClassifier", [0, 0, 0, 0, 1, 0, 1, 1], ["navy", "#ff8800"]),
        ("DecisionTreeClassifier", [0, 0, 0, 1, 1, 2, 2, 1], ["r", (0, 0.5, 0.2), "C0"]),
        ("DecisionTreeRegressor", [0, 1, 5, 7, 20, 21, 30, 33], ["purple"]),
        ("DecisionTreeRegressor", np.c_[[0, 1, 5, 7, 20, 21, 30, 33], range(8)], ["teal"]),
    ],
)
def test_fill_colors_match_scikit_learn(plt, name, y, fill_colors):
    X, (_, (left, right)) = np.arange(8.0).reshape(-1, 1), plt.subplots(1, 2)
    reference = getattr(sklearn.tree, name)(max_depth=2).fit(X, y)
    annotations = sklearn.tree.plot_tree(reference, filled=True, fill_colors=fill_colors, ax=left)
    boxes = [text.get_bbox_patch() for text in annotations if "samples" in text.get_text()]
    expected = np.array([box.get_facecolor() for box in boxes])
    model = getattr(gputree, name)(max_depth=2).fit(X, y)
    texts = plot_tree(model, fill_colors=fill_colors, ax=right)
    assert right.collections[1].get_facecolor()[: len(boxes)] == pytest.approx(expected)
    assert not any("Blue is" in text.get_text() for text in texts)


def test_fill_colors_are_validated_unless_unfilled(model, plt):
    for fill_colors in (["red"], "rg", 5, ["red", "no color"]):
        with pytest.raises(ValueError, match="fill_colors"):
            plot_tree(model, fill_colors=fill_colors)
    plot_tree(model, fill_colors=["red"], filled=False)
    assert (plt.gca().collections[1].get_facecolor()[:5] == 1).all()
    texts = plot_tree(model, fill_colors=["black", "yellow"])
    assert {text.get_color() for text in texts if text.get_text() == "paid"} >= {"#ffffff"}


def test_notebook_repr_has_the_plot_only_after_fit(model):
    assert model.export("svg") in model._repr_mimebundle_()["text/html"]
    assert "image/svg+xml" not in DecisionTreeClassifier()._repr_mimebundle_()
    with sklearn.config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]


@pytest.mark.skipif(not shutil.which("dot"), reason="no Graphviz")
def test_graphviz_parses_the_dot_export():
    model, frame = make_random_model(0, "surrogate", 3)
    names = [SPECIAL_CHARACTERS + "北" * 6000 * (index == 0) for index in range(frame.shape[1])]
    source = model.export("dot", feature_names=names, class_names=[SPECIAL_CHARACTERS] * 3)
    graph = json.loads(subprocess.check_output(["dot", "-Tjson"], input=source.encode()))
    assert len(graph["objects"]) == len(graph["edges"]) + 1 == model.tree_.node_count
    assert SPECIAL_CHARACTERS in [step.get("text") for step in graph["objects"][0]["_ldraw_"]]
