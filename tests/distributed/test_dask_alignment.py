"""Dask inputs are paired by index or rejected, and give the scheduler no conflicting keys."""

import logging

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.base import clone

from ensemble_data import assert_same_ensemble, make_ensemble_data
from gputree import GradientBoostingRegressor

VALUES, SIGNAL = make_ensemble_data()
RNG = np.random.default_rng(0)
FULL = pd.DataFrame(VALUES).add_prefix("x").assign(y=SIGNAL, weight=RNG.lognormal(size=600))
FEATURES = list(FULL.columns[:-2])
TRAIN, VALIDATION = np.split(RNG.permutation(600), [450])
FRAME = FULL.iloc[TRAIN]
X, Y, WEIGHTS = FRAME[FEATURES], FRAME["y"], FRAME["weight"]
INDEXES = {
    "subset": FRAME.index,
    "permutation": RNG.permutation(450),
    "text": "id" + FRAME.index.astype(str),
    "dates": pd.to_datetime(FRAME.index, unit="D"),
}
CONVERSIONS = {
    "pandas": lambda series: series,
    "reversed": lambda series: series[::-1],
    "same partitions": lambda series: dd.from_pandas(series, 4),
    "other partitions": lambda series: dd.from_pandas(series, 7),
    "unsorted": lambda series: dd.from_pandas(series, 4, sort=False),
}

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture(scope="module")
def client():
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **options) as client:
        yield client


@pytest.fixture(scope="module")
def model():
    return GradientBoostingRegressor(n_estimators=4, learning_rate=0.5).fit(X, Y)


@pytest.mark.parametrize("conversion", CONVERSIONS)
@pytest.mark.parametrize("index", INDEXES)
def test_score_pairs_rows_by_index(model, index, conversion):
    frame, convert = FRAME.set_axis(INDEXES[index]), CONVERSIONS[conversion]
    dask_X = dd.from_pandas(frame[FEATURES], 4)
    actual = model.score(dask_X, convert(frame["y"]), convert(frame["weight"]))
    assert actual == pytest.approx(model.score(X, Y, WEIGHTS))


@pytest.mark.parametrize("is_validation_in_memory", [False, True])
def test_fit_pairs_every_argument_by_index(model, is_validation_in_memory):
    frame = FULL.iloc[VALIDATION]
    X_val, y_val, weights_val = frame[FEATURES], frame["y"], frame["weight"]
    options = {"X_val": X_val, "y_val": y_val, "sample_weight_val": weights_val}
    expected = clone(model).fit(X, Y, WEIGHTS, **options)
    name = "y_val" if is_validation_in_memory else "X_val"
    options[name] = dd.from_pandas(options[name], 3)
    actual = clone(model).fit(dd.from_pandas(X, 4), Y, WEIGHTS, **options)
    assert_same_ensemble(actual, expected)
    np.testing.assert_allclose(actual.validation_score_, expected.validation_score_)


def test_rows_that_keep_their_order_are_paired_by_position(model, tmp_path):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    small, large = (dd.read_csv(tmp_path / "rows.csv", blocksize=size) for size in (5000, 12000))
    dask_frame, y = dd.from_pandas(FRAME, 4), Y.to_numpy()
    array = da.from_array(X.to_numpy(), (100, -1))
    pairs = [
        (dd.from_pandas(X, 4, sort=False), y),
        (dd.from_pandas(X.reset_index(drop=True), 4), da.from_array(y, ((0, 13, 400, 37),))),
        (dd.from_dask_array(array, FEATURES), y.tolist()),
        (dask_frame[FEATURES], dask_frame["y"].to_dask_array()),
        (small[FEATURES].astype("float32"), large["y"]),
        (small[FEATURES].astype("float32"), Y.reset_index(drop=True)),
    ]
    for dask_X, targets in pairs:
        assert model.score(dask_X, targets) == pytest.approx(model.score(X, Y))


def test_shuffled_rows_are_paired_by_index(model):
    shuffled = dd.from_pandas(X, 4).shuffle("x0")
    assert model.score(shuffled, Y) == pytest.approx(model.score(X, Y))


def test_equal_indexes_may_have_duplicates(model):
    frame = dd.from_pandas(FRAME.set_axis(FRAME.index // 10), 4)
    actual = model.score(frame[FEATURES], frame["y"].repartition(npartitions=2))
    assert actual == pytest.approx(model.score(X, Y))


def make_ambiguous_inputs():
    dask_X, y = dd.from_pandas(X, 4), Y.to_numpy()
    duplicates = FRAME.set_axis(FRAME.index // 10)
    yield dask_X, y
    yield dask_X, da.from_array(y)
    yield dask_X, Y, WEIGHTS.to_numpy()
    yield dask_X, Y.reset_index(drop=True)
    yield dask_X.persist(), y
    yield dask_X.reset_index(drop=True), Y.reset_index(drop=True)
    yield dd.from_pandas(X, 1).reset_index(drop=True), Y.reset_index(drop=True)
    yield dask_X.to_dask_array(lengths=True), Y
    yield dd.from_pandas(X.set_axis(INDEXES["permutation"]), 4), y
    yield dd.from_pandas(X, 4, sort=False).sort_values("x0"), y
    yield dd.from_pandas(X.sort_index(), 4), Y, WEIGHTS.to_numpy()
    yield dd.from_pandas(duplicates[FEATURES], 4), duplicates["y"]
    yield da.from_array(X.to_numpy()), dd.from_pandas(Y, 4)


@pytest.mark.parametrize("method", ["fit", "score"])
def test_ambiguous_row_order_raises(model, method):
    for arguments in make_ambiguous_inputs():
        with pytest.raises(ValueError, match="index"):
            getattr(model, method)(*arguments)
    for y in (dd.from_pandas(Y, 4), dd.from_pandas(Y.to_frame(), 4)):
        with pytest.raises(TypeError, match="index"):
            getattr(model, method)(X, y)


@pytest.mark.parametrize("source", ["csv", "derived column", "array"])
def test_no_key_gets_two_definitions(source, tmp_path, caplog):
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    frame = dd.read_csv(tmp_path / "rows.csv", blocksize=12000, dtype="float32")
    dask_X, y = frame.drop(columns=["y", "weight"]), frame["y"]
    if source == "derived column":
        dask_X = dask_X.assign(x0=dask_X["x0"] * 2)
    elif source == "array":
        dask_X, y = da.from_array(X.to_numpy(), (200, -1)) * 2 + 1, Y.to_numpy()
    logger = logging.getLogger("distributed.scheduler")
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.WARNING, logger.name):
            model = GradientBoostingRegressor(n_estimators=2).fit(dask_X, y)
            predictions = model.predict(dask_X).persist()
            score = model.score(dask_X, y)
            mean = model.predict(dask_X).mean().compute()
            assert model.fit(dask_X, y).score(dask_X, y) == score
    finally:
        logger.removeHandler(caplog.handler)
    assert predictions.compute().mean() == pytest.approx(mean)
    assert "run_spec" not in caplog.text
