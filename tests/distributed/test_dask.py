"""Fits on a local cluster of processes must equal in-memory fits, bit for bit."""

import os
import runpy
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.model_selection import TimeSeriesSplit

import gputree
from ensemble_data import assert_same_ensemble, make_class_labels, make_ensemble_data
from gputree import (
    C45Classifier,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from gputree.data.table import Table
from gputree.distributed import checkpoints, communicator, quantization
from gputree.training.ensemble.booster import Booster
from gputree.training.ensemble.checkpoints import CHECKPOINT_ROUNDS
from gputree.training.ensemble.holdout import StratumCounts, select_validation_samples
from gputree.training.quantization import SampleCounts, bin_table, get_bin_ranges
from gputree_kernels.backends.cpu.device import CpuDevice
from mixed_type_problems import assert_identical_trees

ROOT = Path(__file__).parents[2]
X, SIGNAL = make_ensemble_data(3000)
X[:, 0] += np.random.default_rng(1).uniform(0, 0.06, len(X))
# Sorted by target, so that most partitions lack a class.
X, SIGNAL = X[SIGNAL.argsort()], np.sort(SIGNAL)
LABELS, CLASSES = make_class_labels(SIGNAL, 2), make_class_labels(SIGNAL, 3)
CHUNKS = (0, 1, 700, 0, 40, 1259, 1000)
WEIGHTS = np.random.default_rng(0).lognormal(size=len(X)) * (np.arange(len(X)) % 1000 > 700)
TREE_PARAMS, BOOSTING_PARAMS = (
    {"max_bins": 32, "random_state": 0},
    {"n_estimators": 4, "random_state": 0},
)
CASES = {
    "full depth": (DecisionTreeClassifier(**TREE_PARAMS), LABELS, None),
    "classes": (DecisionTreeClassifier(max_features=2, max_depth=6, **TREE_PARAMS), CLASSES, None),
    "balanced": (
        DecisionTreeClassifier(class_weight="balanced", min_samples_leaf=9, **TREE_PARAMS),
        SIGNAL > 1,
        WEIGHTS,
    ),
    "regression": (
        DecisionTreeRegressor(max_leaf_nodes=30, ccp_alpha=0.002, **TREE_PARAMS),
        SIGNAL,
        None,
    ),
    "forest": (RandomForestClassifier(3, max_depth=5, **TREE_PARAMS), LABELS, None),
    "weighted forest": (RandomForestClassifier(3, max_depth=5, **TREE_PARAMS), LABELS, WEIGHTS),
    "balanced forest": (
        RandomForestClassifier(3, max_depth=5, class_weight="balanced", **TREE_PARAMS),
        LABELS,
        WEIGHTS,
    ),
    "boosting": (GradientBoostingClassifier(**BOOSTING_PARAMS), LABELS, None),
    "boosted classes": (
        GradientBoostingClassifier(subsample=0.5, **BOOSTING_PARAMS),
        CLASSES,
        None,
    ),
    "huber": (GradientBoostingRegressor(loss="huber", **BOOSTING_PARAMS), SIGNAL, WEIGHTS),
    "exact": (DecisionTreeClassifier(), LABELS, None),
    "exact regression": (DecisionTreeRegressor(max_depth=6), SIGNAL, WEIGHTS),
    "held out": (GradientBoostingClassifier(n_iter_no_change=2, **BOOSTING_PARAMS), CLASSES, None),
    "held out by count": (
        HistGradientBoostingClassifier(
            max_iter=4, early_stopping=True, validation_fraction=500, random_state=0
        ),
        LABELS,
        WEIGHTS,
    ),
}
SLOW_CASES = {
    "binned surrogates": (
        DecisionTreeClassifier(missing="surrogate", categorical_features=[3], **TREE_PARAMS),
        LABELS,
        None,
    ),
    "exact forest": (RandomForestClassifier(3, max_depth=5, random_state=0), CLASSES, WEIGHTS),
    "exact boosting": (
        GradientBoostingClassifier(
            max_bins=None, subsample=0.5, n_iter_no_change=2, **BOOSTING_PARAMS
        ),
        CLASSES,
        None,
    ),
    "exact huber": (
        GradientBoostingRegressor(
            loss="huber",
            max_bins=None,
            l2_regularization=1.0,
            monotonic_cst=[1, -1, 0, 0, 0, 0],
            **BOOSTING_PARAMS,
        ),
        SIGNAL,
        WEIGHTS,
    ),
    "exact trial fits": (
        GradientBoostingRegressor(max_bins=None, learning_rate=1.0, max_depth=2),
        SIGNAL,
        None,
    ),
    "stopping on the training samples": (
        HistGradientBoostingClassifier(max_iter=4, early_stopping=True, validation_fraction=None),
        LABELS,
        None,
    ),
}


def start_cluster(n_workers):
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 0}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def client():
    """Three workers, because a count that is not a power of two adds a step to the allreduce."""
    with start_cluster(3) as cluster, Client(cluster) as client:
        yield client


def distribute_array(client, array, chunks=CHUNKS):
    """Return a Dask array whose partitions are assigned to the workers round-robin."""
    if array is None:
        return None
    workers, blocks = sorted(client.nthreads()), []
    for index, partition in enumerate(np.split(array, np.cumsum(chunks)[:-1])):
        placement = {"workers": [workers[index % len(workers)]], "allow_other_workers": True}
        future = client.submit(np.copy, partition, pure=False, **placement)
        blocks.append(da.from_delayed(future, partition.shape, partition.dtype))
    with dask.config.set({"array.slicing.split_large_chunks": False}):
        return da.block([[block] for block in blocks]) if array.ndim == 2 else da.hstack(blocks)


def assert_same_model(actual, expected):
    if hasattr(actual, "tree_"):
        assert_identical_trees(actual.tree_, expected.tree_)
    else:
        assert_same_ensemble(actual, expected)
    assert actual.schema_ == expected.schema_
    assert vars(actual).keys() == vars(expected).keys()
    for name in ("train_score_", "validation_score_"):
        np.testing.assert_array_equal(vars(actual).get(name), vars(expected).get(name))


@pytest.mark.parametrize("seed", range(12))
def test_bins_do_not_depend_on_the_partitions(seed):
    rng = np.random.default_rng(seed)
    n_rows, max_bins = int(rng.choice([50, 3000, 40_000])), int(rng.choice([2, 16, 255, 1000]))
    normal = rng.normal(size=n_rows)
    columns = [normal, 1.7e15 + rng.integers(0, 10**7, n_rows), rng.zipf(1.3, n_rows) * 1.0]
    columns += [normal * (normal > 1), 10.0 ** rng.uniform(-300, 300, n_rows), normal.round(1)]
    columns += [np.where(normal > 2, np.inf, np.where(normal < 0, np.nan, normal)), normal * np.nan]
    values, weights = np.column_stack(columns), rng.integers(1, 50, n_rows) if seed % 2 else None
    partitions = np.split(
        np.arange(n_rows), np.sort(rng.choice(np.arange(1, n_rows), 4, replace=False))
    )

    def summarize(queries):
        tables = [Table((values[rows],), len(rows), len(columns)) for rows in partitions]
        partition_weights = [None if weights is None else weights[rows] for rows in partitions]
        return quantization.merge_range_summaries(
            list(
                map(
                    quantization.summarize_table,
                    tables,
                    partition_weights,
                    [queries] * len(partitions),
                )
            )
        )

    full_table = Table((values,), *values.shape)
    _, expected = bin_table(full_table, SampleCounts(None, weights), max_bins, CpuDevice(1))
    np.testing.assert_equal(
        get_bin_ranges(quantization.find_global_bin_edges(len(columns), max_bins, summarize)),
        expected,
    )


def test_scoring_needs_no_cluster():
    """Must run before the first test that uses `client`."""
    y = 1e9 + SIGNAL
    model = DecisionTreeRegressor(max_depth=3, **TREE_PARAMS).fit(X, y)
    score = model.score(da.from_array(X, (700, -1)), y, WEIGHTS)
    assert score == pytest.approx(model.score(X, y, WEIGHTS))


@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)]
)
def test_distributed_fit_equals_in_memory_fit(client, name):
    model, y, weights = (CASES | SLOW_CASES)[name]
    expected = clone(model).fit(X, y, weights)
    assert_same_model(
        clone(model).fit(*(distribute_array(client, array) for array in (X, y, weights))), expected
    )


@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (DecisionTreeClassifier(max_depth=6, ccp_alpha="cv", **TREE_PARAMS), CLASSES, None),
        (DecisionTreeRegressor(max_depth=5, ccp_alpha="cv-1se", cv=3), SIGNAL, WEIGHTS),
        # Some workers have no training samples in the first fold, and no validation samples.
        (
            DecisionTreeRegressor(max_depth=4, ccp_alpha="cv", cv=TimeSeriesSplit(2)),
            SIGNAL,
            WEIGHTS,
        ),
    ],
)
def test_cross_validated_pruning_equals_in_memory_fit(client, model, y, weights):
    expected = clone(model).fit(X, y, weights)
    actual = clone(model).fit(*(distribute_array(client, array) for array in (X, y, weights)))
    assert_same_model(actual, expected)
    assert actual.ccp_alpha_ == expected.ccp_alpha_
    assert actual.cv_results_.keys() == expected.cv_results_.keys()
    for name, column in expected.cv_results_.items():
        np.testing.assert_allclose(actual.cv_results_[name], column, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_validation_samples_do_not_depend_on_the_partitions(seed):
    rng = np.random.default_rng(seed)
    strata, fraction = rng.integers(-1, 4, 300), rng.choice([0.01, 0.1, 1 / 3, 0.999])
    parts = np.split(strata, np.sort(rng.integers(0, 300, 40)))
    counts = np.array([np.bincount(part + 1, minlength=5)[1:] for part in parts])
    masks = [
        select_validation_samples(part, fraction, seed, StratumCounts(before, counts.sum(axis=0)))
        for part, before in zip(parts, counts.cumsum(axis=0) - counts, strict=True)
    ]
    expected = select_validation_samples(strata, fraction, seed)
    np.testing.assert_array_equal(np.concatenate(masks), expected)


@pytest.fixture
def loans():
    frame = pd.DataFrame(X[:, :3], columns=["income", "debt", "age"])
    frame["region"] = np.where(np.arange(len(X)) < 2800, "north", "far ") + X[:, 3].astype(str)
    frame["region"] = frame["region"].mask(X[:, 4] > 1.5)
    frame["is_kept"] = frame.index // 500 != 2  # Filtering by this column empties a partition.
    return frame.assign(outcome=np.array(["bad", "good"])[LABELS])


@pytest.mark.slow
def test_exact_tree_from_a_data_frame_of_mixed_dtypes(client, loans):
    loans["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(X[:, 0] * 99, "D")
    loans["count"] = (SIGNAL * 1e15 * X[:, 5]).astype(np.int64)
    X_in_memory, y = loans.drop(columns="outcome"), loans["outcome"]
    model = DecisionTreeClassifier(max_depth=9, missing="surrogate")
    expected = clone(model).fit(X_in_memory, y)
    assert_same_model(model.fit(dd.from_pandas(X_in_memory, npartitions=6), y), expected)


def test_parquet_directory_with_text_and_missing_values(client, loans, tmp_path):
    dd.from_pandas(loans, npartitions=6).to_parquet(tmp_path / "loans")
    dask_frame = dd.read_parquet(tmp_path / "loans")
    dask_frame, loans = (frame[frame["is_kept"]] for frame in (dask_frame, loans))
    dask_X, X_in_memory = (frame.drop(columns="outcome") for frame in (dask_frame, loans))
    model = GradientBoostingClassifier(subsample=0.8, min_category_size=25, **BOOSTING_PARAMS)
    expected = clone(model).fit(X_in_memory, loans["outcome"])
    assert_same_model(model.fit(dask_X, dask_frame["outcome"]), expected)
    for method in ("predict", "predict_proba", "decision_function", "apply"):
        predictions = getattr(model, method)(dask_X)
        assert isinstance(predictions, da.Array)
        np.testing.assert_array_equal(predictions.compute(), getattr(expected, method)(X_in_memory))
    score = model.score(dask_X, dask_frame["outcome"])
    assert score == pytest.approx(expected.score(X_in_memory, loans["outcome"]))
    with pytest.raises(ValueError, match="order"):
        model.predict(dask_X[X_in_memory.columns[::-1].tolist()])


def test_example_script_saves_an_accurate_model(client, loans, tmp_path, monkeypatch):
    """The script uses this cluster instead of starting one."""
    dd.from_pandas(loans, npartitions=2).to_parquet(tmp_path / "loans")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train_on_dask.py", "loans", "outcome"])
    monkeypatch.setattr("distributed.Client", lambda **options: nullcontext())
    runpy.run_path(ROOT / "examples/train_on_dask.py", run_name="__main__")
    assert gputree.load("model.gpt").score(loans.drop(columns="outcome"), loans["outcome"]) > 0.8


def test_early_stopping_with_differently_partitioned_inputs(client):
    X_val, y_val = make_ensemble_data(200, seed=5)
    model = GradientBoostingRegressor(learning_rate=0.9, n_iter_no_change=2, max_depth=3)
    expected = clone(model).fit(X, SIGNAL, X_val=X_val, y_val=y_val)
    assert expected.n_estimators_ < 100
    dask_X = da.from_array(X, chunks=(1000, 4))
    for y, validation_X in (
        (SIGNAL, da.from_array(X_val, 100)),
        (dd.from_array(SIGNAL, 777), X_val),
    ):
        assert_same_model(model.fit(dask_X, y, X_val=validation_X, y_val=y_val), expected)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
    assert model.score(dask_X, SIGNAL, WEIGHTS) == pytest.approx(expected.score(X, SIGNAL, WEIGHTS))


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(
            GradientBoostingRegressor(learning_rate=1.0, max_depth=2), marks=pytest.mark.slow
        ),
        DecisionTreeRegressor(max_depth=4, **TREE_PARAMS),
    ],
)
def test_auto_params_and_high_cardinality_column(client, model):
    rows, rng = X.copy(), np.random.default_rng(0)
    rows[:, 4] = codes = rng.integers(40, size=len(X))
    data = rows, SIGNAL + 3 * rng.normal(size=40)[codes], WEIGHTS
    model = clone(model).set_params(categorical_features=[3, 4])
    expected = clone(model).fit(*data)
    assert_same_model(model.fit(*(distribute_array(client, part) for part in data)), expected)
    assert model.feature_importances_[4] > 0


@pytest.mark.parametrize(
    "params",
    [
        {"scoring": "roc_auc", "l1_regularization": 0.1, "max_features_per_tree": 3},
        pytest.param(
            {"scoring": "neg_brier_score", "loss": lambda y, raw: (raw - y, np.ones(len(y)))},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_offsets_scoring_and_feature_limits_match_a_local_fit(client, params):
    offset = np.random.default_rng(2).normal(size=len(X))
    local = {"X": X, "y": LABELS, "sample_weight": WEIGHTS, "offset": offset}
    local |= {"X_val": X, "y_val": LABELS, "offset_val": offset}
    remote = {name: distribute_array(client, values) for name, values in local.items()}
    actual, expected = (
        GradientBoostingClassifier(interaction_cst="pairwise", **BOOSTING_PARAMS | params).fit(
            **arguments
        )
        for arguments in (remote, local)
    )
    assert_same_model(actual, expected)
    np.testing.assert_array_equal(actual.baseline_, expected.baseline_)
    np.testing.assert_allclose(actual.validation_metric_, expected.validation_metric_, rtol=1e-12)
    np.testing.assert_array_equal(
        actual.predict_proba(remote["X"], offset=remote["offset"]).compute(),
        expected.predict_proba(X, offset=offset),
    )


def test_concurrent_fits_finish_and_report_progress(client, capsys):
    model, data = (
        clone(CASES["boosting"][0]),
        (distribute_array(client, X), distribute_array(client, LABELS)),
    )
    with ThreadPoolExecutor(2) as threads:
        fits = [threads.submit(clone(model).set_params(verbose=1).fit, *data) for _ in range(2)]
    for fit in fits:
        assert_same_model(fit.result(), model.fit(X, LABELS))
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DecisionTreeClassifier(splitter="random"), "splitter='random'.*Set max_bins"),
        (DecisionTreeClassifier(criterion="gain_ratio"), "gain_ratio.*Set max_bins"),
        (DecisionTreeClassifier(missing="fractional"), "missing='fractional'"),
        (DecisionTreeClassifier(ccp_alpha="cv", scoring="accuracy"), "scoring='accuracy'"),
        (DecisionTreeRegressor(criterion="absolute_error", **TREE_PARAMS), "absolute_error"),
        (C45Classifier(max_bins=9), "C45Classifier"),
        (RandomForestClassifier(oob_score=True, **TREE_PARAMS), "oob_score"),
    ],
)
def test_unsupported_option_raises(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(da.from_array(X), da.from_array(LABELS))


def test_invalid_input_raises_instead_of_gathering(client):
    model, dask_X = DecisionTreeRegressor(**TREE_PARAMS), da.from_array(X, chunks=1000)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(dask_X, np.where(SIGNAL > 3, np.nan, SIGNAL))
    with pytest.raises(ValueError, match="inconsistent lengths"):
        model.fit(dask_X, SIGNAL[1:])
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, SIGNAL).score(dask_X, np.where(SIGNAL > 3, np.nan, SIGNAL))
    with pytest.raises(ValueError, match="zero for every row"):
        model.fit(dask_X, SIGNAL, SIGNAL * 0)
    with pytest.raises(ValueError, match="Rescale y"):
        GradientBoostingRegressor().fit(dask_X, SIGNAL * 1e200)
    with pytest.raises(ValueError, match="leaves no validation samples"):
        GradientBoostingRegressor(n_iter_no_change=1, validation_fraction=1e-9).fit(dask_X, SIGNAL)
    with pytest.raises(TypeError, match="Dask collection"):
        model.fit(X, SIGNAL).explain(dask_X)


def _get_worker_progress():
    return [(os.getpid(), mailbox.n_units_done) for mailbox in communicator._MAILBOXES.values()]


def _kill_workers_during_fit(client, fit, n_workers):
    """Kills worker processes that this test's own cluster started."""
    while not fit.done():
        busy_pids = [
            pid
            for progress in client.run(_get_worker_progress).values()
            for pid, n_units_done in progress
            if n_units_done > 3 * CHECKPOINT_ROUNDS
        ]
        if len(busy_pids) >= 2:
            for pid in busy_pids[:n_workers]:
                os.kill(pid, signal.SIGKILL)
            return
        time.sleep(0.02)
    pytest.fail(f"The fit ended first: {fit.result()}")


def _record_rounds():
    """Run on a worker: count the boosting rounds that it grows from now on."""
    grow_rounds = vars(Booster).get("original_grow_rounds", Booster.grow_rounds)

    def grow_and_count(booster, n_rounds, report_progress):
        losses = grow_rounds(booster, n_rounds, report_progress)
        Booster.n_grown_rounds += n_rounds
        return losses

    Booster.original_grow_rounds, Booster.grow_rounds = grow_rounds, grow_and_count
    Booster.n_grown_rounds = 0


def test_boosting_resumes_from_a_checkpoint_after_a_worker_is_lost(client):
    model = GradientBoostingClassifier(n_estimators=60, max_depth=4, subsample=0.5, random_state=0)
    client.run(_record_rounds)
    with ThreadPoolExecutor(1) as thread:
        fit = thread.submit(
            clone(model).fit, distribute_array(client, X), distribute_array(client, LABELS)
        )
        _kill_workers_during_fit(client, fit, 1)
    assert_same_model(fit.result(), model.fit(X, LABELS))
    counts = client.run(lambda: getattr(Booster, "n_grown_rounds", 0))
    assert abs(max(counts.values()) - model.n_estimators) <= CHECKPOINT_ROUNDS
    assert not any(client.get_metadata(checkpoints.METADATA_KEY).values())


def _fail_after_checkpoints(indices):
    """Run on a worker: abort the attempt that saves one of the checkpoints `indices`."""
    save = vars(checkpoints).setdefault("original_save", checkpoints.Checkpoints.save)

    async def save_and_fail(log, worker, index, entry):
        await save(log, worker, index, entry)
        if index in indices:
            raise OSError("The connection was lost.")

    checkpoints.Checkpoints.save = save_and_fail


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (
            GradientBoostingClassifier(n_estimators=75, max_depth=2, n_iter_no_change=12),
            CLASSES,
            None,
        ),
        *(
            (model, SIGNAL * 1e30 + 1e29 * (X[:, 4] > 0), WEIGHTS)
            for model in (
                GradientBoostingRegressor(loss="huber", n_estimators=25, subsample=0.6),
                GradientBoostingRegressor(n_estimators=25, max_bins=None, max_depth=2),
                GradientBoostingRegressor(learning_rate=0.5, max_depth=2),
            )
        ),
    ],
)
def test_resumed_boosting_equals_the_uninterrupted_fit(client, model, y, weights):
    """More attempts fail than `MAX_ATTEMPTS`, which counts only those without a checkpoint."""
    rows = X.copy()
    rows[:, 4] = np.random.default_rng(0).integers(20, size=len(X)) + 20 * (X[:, 4] > 0)
    features = [3, 4] if weights is not None else "from_dtype"
    model = clone(model).set_params(categorical_features=features, random_state=0)
    offset = np.linspace(0, 1e29, len(X)) if weights is not None else None
    expected = clone(model).fit(rows, y, weights, offset=offset)
    client.run(_fail_after_checkpoints, range(7))
    try:
        model.fit(*(distribute_array(client, part) for part in (rows, y, weights)), offset=offset)
    finally:
        client.run(_fail_after_checkpoints, ())
    assert_same_model(model, expected)
    assert len(expected.train_score_) > 2 * CHECKPOINT_ROUNDS
    for name in ("oob_improvement_", "auto_params_"):
        np.testing.assert_equal(vars(model).get(name), vars(expected).get(name))


def test_fit_and_score_time_out_without_workers(client, monkeypatch):
    """Must be the last test that uses `client`, because it removes the workers."""
    monkeypatch.setattr("gputree.distributed.partitions.NO_WORKERS_TIMEOUT_SECONDS", 1)
    model = GradientBoostingClassifier(n_estimators=100_000, max_depth=2)
    with ThreadPoolExecutor(1) as thread:
        fit = thread.submit(
            model.fit, distribute_array(client, X), distribute_array(client, LABELS)
        )
        while not any(
            n_units_done
            for progress in client.run(_get_worker_progress).values()
            for _, n_units_done in progress
        ):
            time.sleep(0.02)
        client.cluster.scale(0)
        with pytest.raises(RuntimeError, match="no workers"):
            fit.result(60)
    assert not hasattr(model, "estimators_")

    monkeypatch.setattr("gputree.distributed.partitions.NO_WORKERS_TIMEOUT_SECONDS", 0)
    model, frame = DecisionTreeClassifier(**TREE_PARAMS).fit(X, LABELS), dd.from_array(X, 1000)
    array, series = da.from_array(X), pd.Series(LABELS)
    inputs = [(array, LABELS), (array, frame[0]), (frame, LABELS), (frame, series[::-1])]
    for call in (model.fit, model.score):
        for data in (*inputs, (frame.set_index(0), series)):
            with pytest.raises(RuntimeError, match="no workers"):
                call(*data)
