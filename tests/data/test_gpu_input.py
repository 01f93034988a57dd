"""Input that is already on a GPU: DLPack arrays, cuDF frames, and arrays on another GPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fake_cupy
from gputree import DecisionTreeClassifier, GradientBoostingClassifier, RandomForestClassifier
from reference import assert_same_tree, make_random_problem

PROBLEM = make_random_problem("gini-2", n_rows=300, weights="integer")


class PendingTensor:
    """Like a PyTorch tensor whose values are ready only once DLPack has ordered the streams."""

    def __init__(self, values):
        self._values, self.shape = values, values.shape

    @property
    def __cuda_array_interface__(self):
        raise AssertionError("The array was read without ordering the streams.")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        return fake_cupy.asarray(self._values)


class CudfSeries:
    """The part of `cudf.Series` that gputree uses, over a pandas series."""

    def __init__(self, series):
        self._series, self.null_count = series, int(series.isna().sum())
        self.dtype, self.shape = getattr(series.dtype, "numpy_dtype", series.dtype), series.shape

    def __len__(self):
        return len(self._series)

    def __getattr__(self, name):
        if name not in ("dropna", "fillna", "notna"):
            raise AttributeError(name)
        return lambda *arguments: CudfSeries(getattr(self._series, name)(*arguments))

    def astype(self, dtype):
        """Every cuDF dtype is nullable, unlike NumPy's integer dtypes in pandas."""
        return CudfSeries(self._series.astype("Int32" if dtype is np.int32 else dtype))

    @property
    def cat(self):
        codes, categories = self._series.cat.codes.astype("Int8"), self._series.cat.categories
        return SimpleNamespace(
            codes=CudfSeries(codes.mask(codes < 0)), categories=CudfSeries(pd.Series(categories))
        )

    def to_arrow(self):
        return pa.array(self._series)

    def to_pandas(self):
        return self._series

    def to_cupy(self, copy=True):
        assert not self.null_count, "cuDF cannot convert nulls without na_value."
        return fake_cupy.asarray(self._series.to_numpy(self.dtype))


class CudfFrame:
    def __init__(self, frame):
        self._frame, self.columns, self.shape = frame, frame.columns, frame.shape

    def __len__(self):
        return len(self._frame)

    def __getitem__(self, name):
        return CudfSeries(self._frame[name])


def test_dlpack_input_trains_and_predicts_on_the_gpu(gpu):
    model = DecisionTreeClassifier(max_depth=4).fit(*map(PendingTensor, PROBLEM[:3]))
    assert model.device_ == "cuda:0"
    assert_same_tree(model, expected := PROBLEM.fit(max_depth=4, device="cpu"))
    predicted = model.predict(PendingTensor(PROBLEM.X))
    np.testing.assert_array_equal(predicted.get(), expected.predict(PROBLEM.X))


@pytest.mark.parametrize("has_text_labels", [False, True])
def test_cudf_frame_stays_on_the_device(gpu, monkeypatch, download_sizes, has_text_labels):
    monkeypatch.setitem(
        sys.modules, "cudf", SimpleNamespace(Series=CudfSeries, DataFrame=CudfFrame)
    )
    rng, size = np.random.default_rng(0), 2500
    frame = pd.DataFrame(
        {
            "income": rng.random(size, np.float32),
            "children": pd.array(rng.choice([0, 1, 2, None], size), "Int16"),
            "region": rng.choice(["north", "south", None], size),
            "grade": pd.Categorical(rng.choice(list("cab"), size), list("cab"), ordered=True),
            "opened": pd.to_datetime(rng.integers(0, 900, size), unit="D"),
        }
    )
    signal = frame.income + (frame.region == "north") + frame.children.isna() + (frame.grade > "c")
    y = (signal > 1.7).map({True: "bad", False: "good"} if has_text_labels else int)
    expected = DecisionTreeClassifier(max_depth=4).fit(frame, y)

    model = DecisionTreeClassifier(max_depth=4).fit(CudfFrame(frame), CudfSeries(y))
    assert model.device_ == "cuda:0"
    assert max(download_sizes) < size, download_sizes
    assert model.schema_ == expected.schema_
    assert_same_tree(model, expected)
    probabilities = model.predict_proba(CudfFrame(frame))
    np.testing.assert_array_equal(probabilities.get(), expected.predict_proba(frame))


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(max_depth=4),
        RandomForestClassifier(2, max_depth=4, random_state=0),
        GradientBoostingClassifier(n_estimators=2, max_depth=3),
    ],
    ids=["tree", "forest", "boosting"],
)
@pytest.mark.parametrize(("device", "expected_device"), [("auto", "cuda:1"), ("cuda:0", "cuda:0")])
def test_results_stay_on_the_non_current_gpu_of_the_input(gpu, model, device, expected_device):
    with fake_cupy.Device(1):
        X, y = map(fake_cupy.asarray, PROBLEM[:2])
    expected = model.set_params(device="cpu").fit(*PROBLEM[:2]).predict_proba(PROBLEM.X)
    expected_score = model.score(*PROBLEM[:2])

    assert model.set_params(device=device).fit(X, y).device_ == expected_device
    results = [model.predict_proba(X)]
    if hasattr(model, "staged_predict_proba"):
        results += list(model.staged_predict_proba(X))[-1:]
    for probabilities in results:
        assert probabilities.device.id == 1
        np.testing.assert_array_equal(probabilities.get(), expected)
    assert model.predict(X).device.id == 1
    assert model.score(X, y) == expected_score
    assert fake_cupy.Device().id == 0
