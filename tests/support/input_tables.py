"""Helpers for the input tests: one table in every data frame library, and its encoded values."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from gputree import DecisionTreeRegressor
from gputree.data.adapters.source import open_source
from gputree.data.encoding import read_prediction_table


def split_into_chunks(table):
    return pa.concat_tables([table[:1], table[:0], table[1:]])


LIBRARIES = {
    "arrow": lambda table: table,
    "arrow-chunks": split_into_chunks,
    "arrow-batch": lambda table: table.to_batches()[0],
    "polars": pl.from_arrow,
    "pandas-arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "pandas": lambda table: table.to_pandas(integer_object_nulls=True),
}
parametrize_libraries = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)

# Prediction has a fast path for short tables, so tests repeat their rows to cover both paths.
parametrize_repeats = pytest.mark.parametrize("repeats", [1, 400])


def repeat_rows(table, repeats):
    return table.take(np.tile(np.arange(len(table)), repeats))


def fit_encoding(X, sample_weight=None, **parameters):
    """Return the encoded table that `fit` would train on, and its schema."""
    y = np.zeros(open_source(X).n_rows)
    config, metadata = DecisionTreeRegressor(**parameters)._prepare_fit(X, y, sample_weight)
    return config.table, metadata.schema


def to_checked_array(table):
    """Assert that `table`'s blocks are valid kernel input, and return them as one array."""
    for block in table.blocks:
        assert type(block) is np.ndarray
        assert block.dtype.isnative and block.flags.aligned
        assert block.dtype.kind in "iu" or block.dtype in (np.float32, np.float64)
    values = np.hstack([block.astype(np.float64) for block in table.blocks])
    assert values.shape == (table.n_rows, table.n_columns)
    return values


def encode_with_schema(X, schema):
    return to_checked_array(read_prediction_table(X, schema, "the model"))
