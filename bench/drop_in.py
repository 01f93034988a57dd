"""Extra trees and `HistGradientBoosting*` against scikit-learn's, both at their defaults."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from bench import datasets
from bench.comparison import Case, compute_ensemble_loss
from bench.ensemble_libraries import fit_estimator
from bench.libraries import FitSettings, Library, Predict, count_usable_cores


def _train(
    module_name: str, family: str, data: datasets.Dataset, settings: FitSettings, **params: Any
) -> Predict:
    module = importlib.import_module(module_name)
    classes = (getattr(module, family + task) for task in ("Classifier", "Regressor"))
    return fit_estimator(*classes, data, random_state=settings.seed, **params)


def _make_cases(family: str, peer_module: str, n_rows: int, **params: Any) -> list[Case]:
    train = partial(_train, "gputree", family, device="cpu", **params)
    libraries = (
        Library("gputree", train, is_jit_compiled=True),
        Library("scikit-learn", partial(_train, peer_module, family, **params)),
    )
    loaders = {"Classifier": datasets.make_binary, "Regressor": datasets.make_regression}
    return [
        Case(
            f"{family}{task}, {n_rows:,} x 28",
            partial(load, n_rows),
            libraries,
            compute_loss=None if family == "ExtraTree" else compute_ensemble_loss,
        )
        for task, load in loaders.items()
    ]


DROP_IN_CASES = [
    *_make_cases("HistGradientBoosting", "sklearn.ensemble", 200_000),
    *_make_cases("ExtraTree", "sklearn.tree", 200_000),
    *_make_cases(
        "ExtraTrees", "sklearn.ensemble", 50_000, n_estimators=20, n_jobs=count_usable_cores()
    ),
]
