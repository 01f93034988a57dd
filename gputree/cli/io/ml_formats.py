"""ARFF files, read by liac-arff, and LibSVM files, read by scikit-learn."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from gputree.cli.console import InputError
from gputree.cli.io.text_files import open_text
from gputree.cli.parsing.numbers import downcast_to_integers

if TYPE_CHECKING:  # It imports Numba, which a background thread loads while the file is read.
    from gputree.data.adapters.sparse import SparseFrame

LIBSVM_FEATURE_PATTERN = re.compile(r"feature_\d+")
_LIBSVM_LINE_PATTERN = re.compile(rb"[+-]?[\d.]+([ \t]+(\d+|qid):[-+.\deE]+)+\s*(#.*\n?)?")
_ARFF_ATTRIBUTE_PATTERN = r"""(?im)^([ \t]*@attribute\s+(?:'.*?'|".*?"|[^\s{]+)[ \t]+)"""


def read_arff(path: Path, encoding: str) -> pl.DataFrame:
    """Nominal attributes are categorical. String and date attributes are text, as in a CSV file."""
    import arff

    with open_text(path, encoding) as file:
        text = file.read().removeprefix("\ufeff")
    # liac-arff has no date type, and truncates the fractions that Weka allows in integers.
    text = re.sub(_ARFF_ATTRIBUTE_PATTERN + r"date\b.*", r"\1string", text)
    text = re.sub(_ARFF_ATTRIBUTE_PATTERN + r"integer\b.*", r"\1numeric", text)
    try:
        dataset = arff.loads(text)
    except arff.ArffException as error:
        raise InputError(f"{str(path)!r} is not a readable ARFF file: {error}") from None
    columns = []
    for index, (name, kind) in enumerate(dataset["attributes"]):
        values = [row[index] for row in dataset["data"]]
        if isinstance(kind, list):
            columns.append(pl.Series(name, values, pl.Categorical))
        else:
            dtype = pl.String if kind == "STRING" else pl.Float64
            columns.append(downcast_to_integers(pl.Series(name, values, dtype)))
    return pl.DataFrame(columns)


def is_libsvm_file(path: Path) -> bool:
    """LibSVM files often have no extension. A pipe is not inspected, as that would consume it."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return _LIBSVM_LINE_PATTERN.fullmatch(file.readline(2**24)) is not None


def read_libsvm(path: Path) -> tuple[pl.Series, SparseFrame]:
    """Return the column `label`, and `feature_N` for each index N that occurs."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    from gputree.data.adapters.sparse import SparseFrame

    try:
        with open(path, "rb") as file:
            matrix, labels = load_svmlight_file(file, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{str(path)!r} is not a readable LibSVM file: {error}.") from None
    indices, columns = np.unique(matrix.indices, return_inverse=True)
    parts = (matrix.data, columns.astype(matrix.indices.dtype), matrix.indptr)
    names = [f"feature_{index}" for index in indices.tolist()]
    features = SparseFrame(csr_array(parts, (len(labels), len(names))), names)
    return downcast_to_integers(pl.Series("label", labels)), features


def list_dense_columns(features: SparseFrame) -> list[pl.Series]:
    from gputree.data.limits import check_available_memory

    description = "A dense table of {:,} rows and {:,} columns".format(*features.shape)
    advice = "See LibSVM in docs/command-line.md for what stays sparse."
    check_available_memory(8 * math.prod(features.shape), description, advice)
    return list(map(pl.Series, features.columns, features.matrix.toarray(order="F").T))


def select_sparse_columns(features: SparseFrame, names: Sequence[str]) -> SparseFrame:
    """Return the columns `names`. One that the file lacks is all zero."""
    positions = {name: index for index, name in enumerate(features.columns)}
    (padded := features.matrix.copy()).resize(len(features), len(positions) + 1)
    selected = padded[:, [positions.get(name, len(positions)) for name in names]]
    return replace(features, matrix=selected, columns=list(names))
