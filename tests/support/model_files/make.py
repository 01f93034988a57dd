"""Write a model file per estimator, and its predictions: `python
tests/support/model_files/make.py`.

The files test backward compatibility, so each is written once per format version and never
overwritten. The training data is synthetic.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import gputree
from gputree.cli.app import app
from gputree.serialization.container import VERSION

FIXTURE_DIRECTORY = Path(__file__).parent
# By format version.
DIRECTORIES = {
    1: FIXTURE_DIRECTORY,
    2: FIXTURE_DIRECTORY / "version_2",
    3: FIXTURE_DIRECTORY / "version_3",
}
# name: (estimator, parameters)
KINDS = {
    "classifier": (
        "DecisionTreeClassifier",
        {"max_depth": 4, "missing": "surrogate", "class_weight": {"low": 1.5}, "ccp_alpha": "cv"},
    ),
    "classifier_two_outputs": ("DecisionTreeClassifier", {"max_depth": 3}),
    "regressor": ("DecisionTreeRegressor", {"max_depth": 3, "monotonic_cst": [1, 0, 0, 0, 0]}),
    "regressor_two_outputs": ("DecisionTreeRegressor", {"max_depth": 3, "missing": "fractional"}),
    "c45": ("C45Classifier", {}),
}
_SMALL_ENSEMBLE = {"n_estimators": 3, "max_depth": 2, "random_state": 0}
ENSEMBLES = {
    "forest_classifier": (
        "RandomForestClassifier",
        {**_SMALL_ENSEMBLE, "class_weight": {"low": 1.5}},
    ),
    "forest_regressor": ("RandomForestRegressor", {**_SMALL_ENSEMBLE, "oob_score": True}),
    "boosting_classifier": (
        "GradientBoostingClassifier",
        {**_SMALL_ENSEMBLE, "n_iter_no_change": 2},
    ),
    "boosting_regressor": (
        "GradientBoostingRegressor",
        {**_SMALL_ENSEMBLE, "loss": "poisson", "subsample": 0.8},
    ),
}
KINDS |= ENSEMBLES


def make_rows() -> tuple[pd.DataFrame, np.ndarray]:
    random = np.random.RandomState(0)
    size, colour, grade, day = random.randint(0, [100, 4, 3, 900], (120, 4)).T
    rows = pd.DataFrame(
        {
            "size": size / 10,
            "colour": np.array(["red", "绿", "blue", "grey"])[colour],
            "shade": np.array(["dark", "light"])[(colour + (day < 90)) % 2],
            "grade": pd.Categorical.from_codes(grade, ["C", "B", "A"], ordered=True),
            "day": np.datetime64("2020-01-01", "s") + day * 86_400,
        }
    )
    signal = size / 25 + np.array([0, 4, 1, 6])[colour] + grade + (day > 600)
    return rows.mask(random.random_sample(rows.shape) < 0.1), signal


def make_binner():
    specials = {"size": [0.9], "colour": ["grey"]}
    return gputree.TreeBinner(4, 0.1, "auto", specials, {"size": [2.5, 6]})


def make_edited_tree(rows: pd.DataFrame, labels: np.ndarray):
    """A tree with costs and with every flag of `Tree.edits`."""
    model = gputree.DecisionTreeClassifier(
        max_depth=4,
        cost_matrix={"high": {"low": 8, "middle": 5}},
        forced_splits={"feature": "grade", "left": {"feature": "size", "threshold": 5}},
    ).fit(rows, labels)
    model = model.replace_thresholds({1: 4.5}, rows, labels).prune(nodes=[2])
    return model.round_thresholds(rows, labels, 1)


def format_predictions(model, rows: pd.DataFrame) -> list[str]:
    predicted = model.predict(rows).reshape(len(rows), -1)
    if hasattr(model, "classes_") and model.n_outputs_ == 1:
        predicted = np.column_stack([predicted.astype(object), model.predict_proba(rows)[:, 0]])
    return [
        " ".join(f"{value:.9g}" if isinstance(value, float) else str(value) for value in row)
        for row in predicted
    ]


def write_command_line_model(path: Path) -> None:
    """A model with the fields that only `gputree fit` sets."""
    lines = ["rate;opened;home;status"]
    for index in range(100):
        home = "Rent" if index == 0 else "own" if index % 4 else "rent"
        status = "good" if home == "own" else "bad"
        lines.append(f"{index % 7},5%;{index % 27 + 1}/3/55;{home};{status}")
    with tempfile.TemporaryDirectory() as directory:
        (data := Path(directory, "training.csv")).write_text("\n".join(lines))
        options = ["-t", "status", "--min-year", "1930", "--blank", "unknown", "--dates", "dmy"]
        app(["fit", str(data), *options, "-o", str(path)], standalone_mode=False)


if __name__ == "__main__":
    directory = DIRECTORIES[VERSION]
    directory.mkdir(exist_ok=True)
    rows, signal = make_rows()
    labels = np.array(["low", "middle", "high"])[np.digitize(signal, [4, 8])]
    targets = {
        "classifier_two_outputs": np.column_stack([signal > 5, signal // 4]).astype(int),
        **dict.fromkeys(("regressor", "forest_regressor", "boosting_regressor"), signal),
        "regressor_two_outputs": np.column_stack([signal, signal % 3]),
    }
    predictions_path = directory / "predictions.csv"
    predictions = pd.DataFrame()
    if predictions_path.exists():
        predictions = pd.read_csv(predictions_path, dtype=str)
    for kind, (estimator, parameters) in KINDS.items():
        if not (path := directory / f"{kind}.gpt").exists():
            model = getattr(gputree, estimator)(**parameters).fit(rows, targets.get(kind, labels))
            model.save(path)
            predictions[kind] = format_predictions(model, rows)
    predictions.to_csv(predictions_path, index=False)
    if not (path := directory / "binner.gpt").exists():
        binner = make_binner().set_output(transform="pandas")
        encoded = binner.fit_transform(rows, np.where(signal > 8, "high", "low"))
        encoded.to_csv(directory / "binner.csv", index=False, float_format="%.9g")
        binner.save(path)
    if not (path := directory / "command_line.gpt").exists():
        write_command_line_model(path)
    if not (path := directory / "scorecard.gpt").exists():
        binner = gputree.TreeBinner(
            4, 0.1, {"size": "valley"}, category_groups={1: [["red", "绿"]]}
        )
        logistic = LogisticRegression().fit(binner.fit_transform(rows, signal > 8), signal > 8)
        card = binner.scorecard(logistic, 500, 20, 40, decimals=1).replace_points({"size": {0: 99}})
        scores = pd.DataFrame({"score": card.score(rows)})
        scores.to_csv(directory / "scorecard.csv", index=False, float_format="%.9g")
        card.save(path)
    if not (path := directory / "edited_tree.gpt").exists():
        (model := make_edited_tree(rows, labels)).save(path)
        predictions["edited_tree"] = format_predictions(model, rows)
        predictions.to_csv(predictions_path, index=False)
