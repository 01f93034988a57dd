"""A pytest plugin that makes scikit-learn's own tree tests use gputree's classes."""

import sklearn.ensemble
import sklearn.tree

import gputree

for name in ("DecisionTreeClassifier", "DecisionTreeRegressor"):
    setattr(sklearn.tree, name, getattr(gputree, name))
