"""Minimal equivalents of `gputree fit` and `gputree predict` that use a peer library.

    python peer_commands.py LIBRARY fit|fit-once|predict DATA MODEL [OUTPUT]

`fit` holds out a fifth of the rows and cross-validates in five folds, but does not prune.
"""

import pickle
import sys

import numpy as np
import polars as pl

DEPTH = 4


def fit_xgboost(X, y, with_folds):
    import xgboost

    parameters = {"tree_method": "exact", "max_depth": DEPTH, "eta": 1, "lambda": 0}
    matrix = xgboost.DMatrix(X, y)
    if with_folds:
        xgboost.cv(parameters, matrix, num_boost_round=1, nfold=5, as_pandas=False)
    return xgboost.train(parameters, matrix, num_boost_round=1)


def fit_scikit_learn(X, y, with_folds):
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    tree = DecisionTreeClassifier(max_depth=DEPTH)
    if with_folds:
        cross_val_score(tree, X, y, cv=5)
    return tree.fit(X, y)


def predict_probability(model, X):
    is_booster = hasattr(model, "inplace_predict")
    return model.inplace_predict(X) if is_booster else model.predict_proba(X)[:, 1]


def main(library, command, path, model_path, output=None):
    is_csv = path.endswith(".csv")
    table = pl.read_csv(path) if is_csv else pl.read_parquet(path)
    X, y = table.drop("y").cast(pl.Float32).to_numpy(order="c"), table["y"].to_numpy()
    if command == "predict":
        with open(model_path, "rb") as file:
            probability = predict_probability(pickle.load(file), X)
        table = table.with_columns(prediction=probability > 0.5, probability=probability)
        (table.write_csv if is_csv else table.write_parquet)(output)
        return
    fit = {"XGBoost": fit_xgboost, "scikit-learn": fit_scikit_learn}[library]
    if command == "fit":
        is_test = np.random.default_rng(0).random(len(y)) < 0.2
        model = fit(X[~is_test], y[~is_test], with_folds=True)
        X, y = X[is_test], y[is_test]
    else:
        model = fit(X, y, with_folds=False)
    print("accuracy", np.mean((predict_probability(model, X) > 0.5) == y))
    with open(model_path, "wb") as file:
        pickle.dump(model, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
