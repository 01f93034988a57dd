"""Train on a directory of Parquet files with Dask.

Usage: python examples/train_on_dask.py DIRECTORY TARGET

For a real cluster, pass its scheduler's address to `Client`.
"""

import sys

import dask.dataframe as dd
from distributed import Client

from gputree import GradientBoostingClassifier


def main(input_directory: str, target_column: str) -> None:
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
        table = dd.read_parquet(input_directory)
        X, y = table.drop(columns=target_column), table[target_column]
        model = GradientBoostingClassifier(n_estimators=20).fit(X, y)
        print(f"Accuracy on the training samples: {model.score(X, y):.3f}")
        print(f"Mean class probabilities: {model.predict_proba(X).mean(axis=0).compute()}")
    model.save("model.gpt")  # Loading and predicting do not need Dask.


if __name__ == "__main__":
    main(*sys.argv[1:])
