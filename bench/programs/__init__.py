"""Runs R's rpart and Weka's J48 on data frames, and reads their trees, predictions and times.

Both come from Debian: r-cran-rpart, and weka with default-jdk-headless. Tables are exchanged as raw
float64, so that no program rounds a value.
"""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.datasets import Dataset

WEKA = Path("/usr/share/java/weka.jar")
_SOURCE_DIRECTORY = Path(__file__).parent


class RpartFit(NamedTuple):
    fit_seconds: float
    predict_seconds: float
    predictions: np.ndarray  # Class probabilities or means: training rows, then test rows.
    nodes: np.ndarray  # Depth-first: node ID, samples, splits (the primary and its surrogates).
    splits: np.ndarray  # Column, `ncat`, `improve`, `index` and `adj`, as in `rpart.object`.
    directions: np.ndarray  # A row per split on categories: 1 is left, 3 right and 2 absent.
    importances: np.ndarray


class J48Fit(NamedTuple):
    fit_seconds: float
    predictions: np.ndarray  # Class probabilities: training rows, then test rows.
    nodes: np.ndarray  # Depth-first: parent, column or -1, threshold, then each class's weight.


def has_rpart() -> bool:
    check = ["Rscript", "-e", "library(rpart)"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(check, capture_output=True).returncode
    )


def has_j48() -> bool:
    return WEKA.exists() and bool(shutil.which("javac"))


def run_rpart(data: Dataset, **control: float) -> RpartFit:
    """`control` goes to `rpart.control`. There is no cross-validation and no competitor splits."""
    with _write_input_directory(data) as directory:
        settings = [f"{name}={value}" for name, value in control.items()]
        subprocess.run(["Rscript", _SOURCE_DIRECTORY / "rpart.R", directory, *settings], check=True)
        names = ("seconds", "predictions", "nodes", "splits", "directions", "importances")
        seconds, *tables, importances = (_read_table(directory / name, "<f8") for name in names)
    return RpartFit(*seconds[0], *tables, importances[0])


def run_j48(data: Dataset, *options: str, warm_up_rows: int = 0) -> Sequence[J48Fit]:
    """A fit for each string of J48's options, such as "" or "-U". One JVM serves them all."""
    with _write_input_directory(data) as directory:
        program = [
            "java",
            "-XX:MaxRAMPercentage=50",
            "-cp",
            WEKA,
            _SOURCE_DIRECTORY / "RunJ48.java",
        ]
        subprocess.run([*program, directory, str(warm_up_rows), *options], check=True)
        names = ("seconds", "predictions", "nodes")
        fits = [
            [_read_table(directory / f"{name}{n}", ">f8") for name in names]
            for n in range(len(options))
        ]
    return [J48Fit(seconds.item(), *tables) for seconds, *tables in fits]


def count_categories(frame: Any) -> list[int]:
    """The number of categories of each column, or 0 for a numeric column."""
    return [len(getattr(dtype, "categories", ())) for dtype in frame.dtypes]


def as_codes(frame: Any, dtype: type = np.float64) -> np.ndarray:
    """Convert numeric and categorical columns to one array, with NaN for missing values."""
    table = np.empty(frame.shape, dtype, order="F")
    for out, (_, column) in zip(table.T, frame.items(), strict=True):
        if column.dtype == "category":
            out[:] = column.cat.codes
            out[out < 0] = np.nan
        else:
            out[:] = column
    return table


@contextmanager
def _write_input_directory(data: Dataset) -> Iterator[Path]:
    """Write the files `table` and `shape` to a temporary directory, and yield it.

    `shape` holds the number of training rows, then each column's number of categories. The target
    is the last column.
    """
    parts = ((data.X, data.y), (data.X_test, data.y_test))
    table = np.vstack([np.column_stack([as_codes(X), y]) for X, y in parts])
    shape = [len(data.y), *count_categories(data.X), data.n_classes]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "shape").write_text(" ".join(map(str, shape)))
        table.astype("<f8").tofile(directory / "table")
        yield directory


def _read_table(path: Path, dtype: str) -> np.ndarray:
    """The file holds the column count, then the values in row-major order."""
    values = np.fromfile(path, dtype).astype(np.float64)
    return values[1:].reshape(-1, int(values[0]))
