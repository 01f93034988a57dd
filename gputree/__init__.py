"""Exact decision trees on large tables, on the CPU and on CUDA."""

# Importing these two modules fails once the main thread has exited. SciPy and joblib need them, and
# the lazy imports below may first run in a thread that outlives the main thread.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gputree.estimators.analysis import report, stability
    from gputree.estimators.binner import TreeBinner
    from gputree.estimators.boosters import GradientBoostingClassifier, GradientBoostingRegressor
    from gputree.estimators.c45 import C45Classifier
    from gputree.estimators.classifier import DecisionTreeClassifier
    from gputree.estimators.extra_trees import (
        ExtraTreeClassifier,
        ExtraTreeRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
    )
    from gputree.estimators.forests import RandomForestClassifier, RandomForestRegressor
    from gputree.estimators.hist_boosters import (
        HistGradientBoostingClassifier,
        HistGradientBoostingRegressor,
    )
    from gputree.estimators.loading import load
    from gputree.estimators.regressor import DecisionTreeRegressor
    from gputree.export.plot.graphviz import export_graphviz
    from gputree.export.plot.pyplot import plot_tree
    from gputree.export.text import export_text
    from gputree.serialization.container import ModelFileError

__version__ = "0.3.0"

__all__ = [
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "TreeBinner",
    "export_graphviz",
    "export_text",
    "load",
    "plot_tree",
    "report",
    "stability",
]

# Imported on first use, so that the command line starts without Numba and scikit-learn.
_DEFINING_MODULES = {
    "C45Classifier": "estimators.c45",
    "DecisionTreeClassifier": "estimators.classifier",
    "DecisionTreeRegressor": "estimators.regressor",
    "TreeBinner": "estimators.binner",
    "RandomForestClassifier": "estimators.forests",
    "RandomForestRegressor": "estimators.forests",
    "GradientBoostingClassifier": "estimators.boosters",
    "GradientBoostingRegressor": "estimators.boosters",
    "ExtraTreeClassifier": "estimators.extra_trees",
    "ExtraTreeRegressor": "estimators.extra_trees",
    "ExtraTreesClassifier": "estimators.extra_trees",
    "ExtraTreesRegressor": "estimators.extra_trees",
    "HistGradientBoostingClassifier": "estimators.hist_boosters",
    "HistGradientBoostingRegressor": "estimators.hist_boosters",
    "ModelFileError": "serialization.container",
    "export_graphviz": "export.plot.graphviz",
    "export_text": "export.text",
    "load": "estimators.loading",
    "plot_tree": "export.plot.pyplot",
    "report": "estimators.analysis",
    "stability": "estimators.analysis",
}

if not TYPE_CHECKING:  # A type checker that saw `__getattr__` would accept misspelled names.

    def __getattr__(name: str) -> object:
        if name not in _DEFINING_MODULES:
            raise AttributeError(f"module 'gputree' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"gputree.{_DEFINING_MODULES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
