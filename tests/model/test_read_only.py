"""Every array of a fitted `tree_` is read-only, however the model was made."""

import copy
import pickle

import numpy as np
import pytest
from scipy.sparse import issparse

import gputree
from ensemble_data import make_class_labels, make_ensemble_data

X, SIGNAL = make_ensemble_data()
LABELS = make_class_labels(SIGNAL, 2)
MODELS = {
    "tree": (gputree.DecisionTreeClassifier(max_depth=4), LABELS),
    "forest": (gputree.RandomForestClassifier(3, max_depth=4, categorical_features=[3]), LABELS),
    "boosting": (gputree.GradientBoostingRegressor(n_estimators=2), SIGNAL),
}


def find_arrays(name, value):
    if isinstance(value, np.ndarray):
        yield name, value
    elif issparse(value):
        yield from ((name, array) for array in (value.data, value.indices, value.indptr))
    elif isinstance(value, tuple):
        for field in value:
            yield from find_arrays(name, field)


@pytest.mark.parametrize("name", MODELS)
def test_tree_arrays_are_read_only(name, tmp_path):
    model, y = MODELS[name]
    model.fit(X, y).save(tmp_path / "model")
    models = [model, gputree.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    if name != "tree":
        models = [np.array(list(ensemble), object).ravel()[-1] for ensemble in models]
    trees = [member.tree_ for member in (*models, models[0].prune(n_leaves=3))]
    for tree in (*trees, copy.deepcopy(trees[0])):
        attributes = {attribute for attribute in dir(tree) if not attribute.startswith("_")}
        attributes -= {"leaf_shares"} if name == "boosting" else set()
        arrays = [pair for key in attributes for pair in find_arrays(key, getattr(tree, key))]
        assert {"is_leaf", "n_classes", "weighted_n_node_samples", "value"} <= dict(arrays).keys()
        assert [key for key, array in arrays if array.flags.writeable] == []
        with pytest.raises(AttributeError):
            tree.is_leaf = np.ones(tree.node_count, bool)
