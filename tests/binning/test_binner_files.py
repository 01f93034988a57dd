"""A binner's model files and pickles."""

import pickle

import numpy as np
import pandas as pd
import pytest

from gputree import TreeBinner, load
from gputree.serialization.container import ModelFileError
from model_files.make import FIXTURE_DIRECTORY, make_binner
from test_binner import TENTHS, make_problem


def test_float32_on_a_specified_edge_in_sql_after_loading(database, tmp_path):
    X = pd.DataFrame({"x": TENTHS.astype(np.float32)})
    binner = TreeBinner(cuts={"x": [0.3, 0.6]}, encode="ordinal").fit(X, np.arange(300) % 2)
    binner.save(tmp_path / "bins.gpt")
    sql = load(tmp_path / "bins.gpt").export("sql", dialect=database.dialect)
    database.load(X, {"x": "float"})
    database.cursor.execute(f"SELECT {sql} FROM cases ORDER BY id")
    assert [row[0] for row in database.cursor.fetchall()] == [0] * 90 + [1] * 90 + [2] * 120


@pytest.mark.parametrize("is_binary", [True, False])
def test_save_and_pickle_round_trips_are_bit_identical(tmp_path, is_binary):
    X, y = make_problem(2, is_binary)
    binner = TreeBinner(special_values={"x": (-999,)}, cuts={"x": np.array([5, 20])}).fit(X, y)
    binner.save(tmp_path / "bins.gpt")
    for restored in (load(tmp_path / "bins.gpt"), pickle.loads(pickle.dumps(binner))):
        assert restored.table_ == binner.table_ and restored.export("sql") == binner.export("sql")
        assert (restored.transform(X) == binner.transform(X)).all()
        assert restored.fit(X, y).table_ == binner.table_


def test_pickle_without_category_groups_refits():
    binner = TreeBinner()
    del binner.category_groups
    assert pickle.loads(pickle.dumps(binner)).fit(*make_problem(0)).category_groups is None


def test_version_1_file_keeps_its_parameters_and_event():
    loaded = load(FIXTURE_DIRECTORY / "binner.gpt")
    assert loaded.get_params() == make_binner().get_params() and loaded.event_ == "high"


@pytest.mark.parametrize(
    ("column", "part", "change"),
    [
        (0, "divisions", {"edges": np.array([2.0, 1.0])}),
        (0, "divisions", {"special_bins": np.array([99])}),
        (0, "divisions", {"special_values": np.r_[0.9, 1], "special_bins": np.array([3, -1])}),
        (0, "divisions", {"n_regular": 10**12}),
        (1, "divisions", {"category_bins": np.array([0, 0, 0, -1])}),
        (1, "divisions", {"category_bins": np.array([0])}),
        (0, "statistics", {"woe": np.full(5, np.nan)}),
    ],
)
def test_inconsistent_bins_are_rejected_on_load(tmp_path, column, part, change):
    binner = load(FIXTURE_DIRECTORY / "binner.gpt")
    bins = binner.bins_[column]
    binner.bins_[column] = bins._replace(**{part: getattr(bins, part)._replace(**change)})
    binner.save(tmp_path / "bins.gpt")
    with pytest.raises(ModelFileError):
        load(tmp_path / "bins.gpt")
