"""Public docstrings match the code, their examples run, and docs/api.md is generated from them."""

import doctest
import inspect
import re

import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import check_is_fitted

import gputree
from docs.generate_api import (
    PAGE_PATH,
    format_signature,
    get_public_methods,
    parse_entries,
    parse_return_values,
    parse_sections,
    render_page,
)
from ensemble_data import make_ensemble_data
from gputree.export.formats import FORMATS
from gputree.serialization.container import ModelFileError

PAGE = PAGE_PATH.read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))
X, SIGNAL = make_ensemble_data(300)
TREE_PARAMS = {"max_depth": 2, "ccp_alpha": "cv"}
ENSEMBLE_PARAMS = {"n_estimators": 20, "max_depth": 2, "random_state": 0}
FOREST_PARAMS = ENSEMBLE_PARAMS | {"oob_score": True}
BOOSTING_PARAMS = ENSEMBLE_PARAMS | {"subsample": 0.8, "n_iter_no_change": 1}
BOOSTING_PARAMS |= {"scoring": lambda model, X, y, sample_weight=None: model.score(X, y)}
# Per estimator, the parameters with which a fit sets every optional attribute.
ESTIMATORS = {
    "DecisionTreeClassifier": TREE_PARAMS,
    "DecisionTreeRegressor": TREE_PARAMS,
    "C45Classifier": {},
    "RandomForestClassifier": FOREST_PARAMS,
    "RandomForestRegressor": FOREST_PARAMS,
    "GradientBoostingClassifier": BOOSTING_PARAMS,
    "GradientBoostingRegressor": BOOSTING_PARAMS,
    "TreeBinner": {},
}
SUBCLASSES = [name for name in gputree.__all__ if name.startswith(("Extra", "Hist"))]
PUBLIC_OBJECTS = {
    name: getattr(gputree, name)
    for name in (*ESTIMATORS, *SUBCLASSES, "load", "report", "stability")
}
PUBLIC_METHODS = {
    method.__qualname__: method
    for name in ESTIMATORS
    for method in get_public_methods(getattr(gputree, name)).values()
}


def format_default(parameter):
    return "" if parameter.default is parameter.empty else repr(parameter.default).replace("'", '"')


@pytest.mark.parametrize("name", PUBLIC_OBJECTS | PUBLIC_METHODS)
def test_docstring_matches_signature(name):
    documented = (PUBLIC_OBJECTS | PUBLIC_METHODS)[name]
    signature = inspect.signature(documented)
    expected = [
        (parameter.name, format_default(parameter))
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    entries, return_values = (
        parse_entries(documented, "Parameters"),
        parse_return_values(documented),
    )
    assert [(entry.name, entry.default) for entry in entries] == expected
    assert bool(return_values) == (signature.return_annotation != "None")
    assert all(entry.description for entry in entries + return_values)
    assert "$" not in documented.__doc__


@pytest.mark.parametrize("name", ESTIMATORS)
def test_docstring_lists_every_fitted_attribute(name):
    y = SIGNAL if name.endswith("Regressor") else SIGNAL > 0
    model = getattr(gputree, name)(**ESTIMATORS[name])
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    check_is_fitted(model.fit(pd.DataFrame(X).add_prefix("x"), y))
    actual = {
        attribute
        for attribute in set(dir(model)) - set(model.get_params())
        if not attribute.startswith("_")
        and hasattr(model, attribute)
        and not inspect.isroutine(getattr(model, attribute))
    }
    documented = {entry.name for entry in parse_entries(type(model), "Attributes")}
    assert documented - {"earlier_samplings_"} == actual  # That one needs a warm start.


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = parse_sections(PUBLIC_OBJECTS[name])["Examples"]
    example = doctest.DocTestParser().get_doctest(source, {}, name, None, None)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted and not result.failed


def test_page_is_generated_from_current_docstrings():
    assert render_page(PAGE) == PAGE, "Run: python docs/generate_api.py"


@pytest.mark.parametrize("name", gputree.__all__)
def test_page_lists_every_public_name(name):
    assert f"`{name}`" in PAGE.partition("\n## ")[0]
    if name in ESTIMATORS:
        for section in ("Parameters", "Attributes", "Methods"):
            assert re.search(rf"<!-- generated: {section} [\w ]*{name}", PAGE)
    elif inspect.isfunction(function := getattr(gputree, name)):
        assert format_signature(function) in SECTIONS["Functions"]


def test_model_file_error_is_exported():
    assert gputree.ModelFileError is ModelFileError


def test_page_lists_every_member_of_tables_and_scorecards():
    binner = gputree.TreeBinner().fit(X[:, :1], SIGNAL > 0)
    card = binner.scorecard(LogisticRegression().fit(binner.transform(X[:, :1]), SIGNAL > 0))
    for name in set(dir(card)) - set(dir(list)):
        if not name.startswith("_"):
            member = getattr(card, name)
            expected = format_signature(member) if inspect.ismethod(member) else f"`{name}`"
            assert expected in SECTIONS["Tables"]


@pytest.mark.parametrize("format", FORMATS)
def test_export_options_are_documented(format):
    _, *expected = inspect.signature(FORMATS[format]).parameters
    (cell,) = re.findall(rf'^\|.*\[`"{format}"`\].*\| (.*) \|$', SECTIONS["Trees"], re.MULTILINE)
    assert re.findall(r"`(\w+)`", cell) == expected
    docstring = inspect.getdoc(gputree.DecisionTreeClassifier.export)
    bullet = "".join(re.findall(rf'- `"{format}"` takes ([^.]+)', docstring))
    assert re.findall(r"`(\w+)`", bullet) == expected
