"""The codes that text and categorical columns get in training, and keep at prediction."""

import enum
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import fake_cupy
import gputree
from gputree import DecisionTreeClassifier, DecisionTreeRegressor
from gputree.data.adapters.source import open_source
from gputree.data.encoding import read_prediction_table
from gputree.data.schema import NUMERIC_COLUMN, Column
from gputree.data.schema_extension import extend_schema
from gputree.serialization import container
from input_tables import (
    LIBRARIES,
    encode_with_schema,
    fit_encoding,
    parametrize_libraries,
    parametrize_repeats,
    repeat_rows,
    to_checked_array,
)

NAN = np.nan
TOWNS = ["York", "Ayr", None, "York", "", "Ély"]
TOWN_COLUMN = Column("category", ("", "Ayr", "York", "Ély"), (0, 1, 2, 3))
TOWN_CODES = [2, 1, NAN, 2, 0, 3]

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_frame(values, dtype=None):
    return pd.DataFrame({"a": pd.Series(values, dtype=dtype)})


def make_dictionary_array(values, categories, ordered=False):
    codes = pa.array(
        [None if value is None else categories.index(value) for value in values], "int8"
    )
    return pa.DictionaryArray.from_arrays(codes, pa.array(categories), ordered=ordered)


@parametrize_libraries
@parametrize_repeats
@pytest.mark.parametrize(
    "column",
    [
        pa.array(TOWNS),
        pa.array(TOWNS, pa.large_string()),
        pa.array(TOWNS, pa.binary()),
        make_dictionary_array(TOWNS, ["unused", "York", "Ély", "Ayr", ""]),
    ],
    ids=lambda column: str(column.type)[:12],
)
def test_every_library_gives_the_same_codes(convert, repeats, column):
    frame = convert(repeat_rows(pa.table({"x": np.arange(6.0), "town": column}), repeats))
    table, schema = fit_encoding(frame)
    is_bytes = column.type == pa.binary()
    assert schema.columns == (NUMERIC_COLUMN, TOWN_COLUMN._replace(is_bytes=is_bytes))
    assert table.n_categories == (0, 4)
    expected = np.tile(np.column_stack([np.arange(6), TOWN_CODES]), (repeats, 1))
    assert_array_equal(to_checked_array(table), expected)
    assert_array_equal(encode_with_schema(frame, schema), expected)


@parametrize_repeats
@pytest.mark.parametrize(
    "make_input",
    [
        lambda towns: make_frame(towns, object),
        lambda towns: make_frame(towns, "string[python]"),
        lambda towns: make_frame(towns, "string[pyarrow]"),
        lambda towns: pa.table({"a": pa.array(towns, pa.string_view())}),
        lambda towns: pa.table({"a": pa.array(towns).dictionary_encode("encode")}),
        lambda towns: pa.concat_tables(
            pa.table({"a": pa.array(part).dictionary_encode()}) for part in (towns[:2], towns[2:])
        ),
        lambda towns: [[town] for town in towns],
        lambda towns: [[NAN if town is None else np.str_(town)] for town in towns],
        lambda towns: np.array(towns, object)[:, None],
        lambda towns: np.array(towns, np.dtypes.StringDType(na_object=None))[:, None],
        lambda towns: np.ma.masked_equal(np.array(towns, str)[:, None], "None"),
    ],
)
def test_other_text_containers_give_the_same_codes(make_input, repeats):
    X = make_input(TOWNS * repeats)
    table, schema = fit_encoding(X)
    assert schema.columns == (TOWN_COLUMN,)
    assert_array_equal(to_checked_array(table)[:, 0], TOWN_CODES * repeats)
    assert_array_equal(encode_with_schema(X, schema)[:, 0], TOWN_CODES * repeats)


@pytest.mark.parametrize("seed", range(6))
def test_codes_match_a_reference_count(seed):
    rng = np.random.default_rng(seed)
    n_rows, min_size = (30_000 if seed == 0 else 300), int(rng.integers(1, 8))
    texts = [None if value == 3 else f"l{value}" for value in rng.geometric(0.15, n_rows)]
    weights = rng.choice([0, 0.01, 5], n_rows)
    weighted_texts = [text for text, weight in zip(texts, weights, strict=True) if text and weight]
    common = sorted(text for text in set(weighted_texts) if weighted_texts.count(text) >= min_size)
    code_by_category = dict.fromkeys(weighted_texts, len(common)) | {
        text: index for index, text in enumerate(common)
    }
    expected = np.array([[code_by_category.get(text, NAN)] * 2 for text in texts])
    order = rng.permutation(n_rows)
    source = pa.table({"a": texts, "b": pa.array(texts).dictionary_encode()}).take(order)
    for convert in LIBRARIES.values():
        table, schema = fit_encoding(
            convert(source), weights[order], min_category_size=min_size, n_jobs=2
        )
        assert (
            schema.columns[0].code_by_category == code_by_category
            and schema.columns[0] == schema.columns[1]
        )
        assert table.n_categories == (len(set(code_by_category.values())),) * 2
        assert_array_equal(to_checked_array(table), expected[order])


def test_category_with_only_zero_class_weight_is_dropped():
    _, metadata = DecisionTreeClassifier(class_weight={0: 0})._prepare_fit([["x"], ["y"]], [0, 1])
    assert metadata.schema.columns[0].labels == ("y",)


@parametrize_repeats
@pytest.mark.parametrize(
    "make_input",
    [
        lambda rows, categories: make_frame(pd.Categorical(rows, categories, ordered=True)),
        lambda rows, categories: pl.DataFrame({"a": pl.Series(rows, dtype=pl.Enum(categories))}),
        lambda rows, categories: pa.table(
            {"a": make_dictionary_array(rows, categories, ordered=True)}
        ),
    ],
)
def test_ordered_categories_keep_their_declared_order(make_input, repeats):
    categories = ["small", "medium", "large"]
    table, schema = fit_encoding(
        make_input(["large", None, "small"], categories), min_category_size=2
    )
    assert schema.columns == (Column("ordered", tuple(categories), (0, 1, 2)),)
    assert table.n_categories is None
    assert_array_equal(to_checked_array(table)[:, 0], [2, NAN, 0])
    new_data = make_input(["medium", "huge", "small"] * repeats, ["huge", "medium", "small"])
    assert_array_equal(encode_with_schema(new_data, schema)[:, 0], [1, NAN, 0] * repeats)


@parametrize_repeats
def test_intervals_and_periods_become_text_categories(repeats):
    frame = pd.DataFrame(
        {"a": pd.cut([9, 1], [0, 2, 10]), "b": pd.period_range("2025-01", periods=2, freq="M")}
    )
    _, schema = fit_encoding(frame)
    categories = [column.labels for column in schema.columns]
    assert categories == [("(0, 2]", "(2, 10]"), ("2025-01", "2025-02")]
    assert (
        encode_with_schema(pd.concat([frame] * repeats), schema).tolist()
        == [[1, 0], [0, 1]] * repeats
    )


INTERVAL_COLUMNS = {
    "categorical": lambda intervals: intervals,
    "interval": lambda intervals: pd.array(list(intervals)),
    "object": lambda intervals: pd.Series(list(intervals), dtype=object),
}


def make_intervals(bound_type, values=(5, 15, 25), edges=(0, 10, 20, 30)):
    return pd.cut(values, np.array(edges, bound_type))


@parametrize_repeats
@pytest.mark.parametrize("make_column", INTERVAL_COLUMNS.values(), ids=INTERVAL_COLUMNS)
@pytest.mark.parametrize(("fitted_type", "new_type"), [(int, float), (float, int)])
def test_equal_intervals_match_whatever_the_type_of_their_bounds(
    fitted_type, new_type, make_column, repeats
):
    _, schema = fit_encoding(pd.DataFrame({"a": make_intervals(fitted_type)}))
    intervals = make_intervals(new_type, [25, 5, 35] * repeats, (0, 10, 20, 30, 40))
    actual = encode_with_schema(pd.DataFrame({"a": make_column(intervals)}), schema)
    assert_array_equal(actual[:, 0], [2, 0, NAN] * repeats)


def test_unequal_intervals_and_interval_text_do_not_match():
    edges = (0, 10, 2**60, 2**60 + 1)
    _, schema = fit_encoding(make_frame(pd.IntervalIndex.from_breaks(edges)))
    unseen = [
        pd.Interval(0.0, 10.0, "left"),
        pd.Interval(0.0, 10.5),
        pd.Interval(2**60, 2**60 + 2),
        "(0.0, 10.0]",
    ]
    assert np.isnan(encode_with_schema(make_frame(unseen, object), schema)).all()


@pytest.mark.parametrize("version", [1, container.VERSION])
def test_loaded_model_matches_intervals_rebuilt_from_records(version, tmp_path, monkeypatch):
    X, y = pd.DataFrame({"a": make_intervals(int, [5, 15, 25, NAN])}), [1.0, 2.0, 3.0, 4.0]
    monkeypatch.setattr(container, "VERSION", version)
    DecisionTreeRegressor().fit(X, y).save(tmp_path / "model")
    model = gputree.load(tmp_path / "model")
    assert model.schema_.columns[0].labels == ("(0, 10]", "(10, 20]", "(20, 30]")
    rebuilt = pd.DataFrame(X.to_dict("records"))
    assert str(rebuilt["a"][0]) == "(0.0, 10.0]"
    assert model.predict(rebuilt).tolist() == y


@pytest.mark.parametrize("is_ordered", [False, True])
def test_warm_start_adds_no_category_for_an_equal_interval(is_ordered):
    fitted, new_data = (
        pd.DataFrame({"a": make_intervals(bound_type).set_ordered(is_ordered)})
        for bound_type in (int, float)
    )
    _, schema = fit_encoding(fitted)
    assert extend_schema(schema, open_source(new_data), 1, None) == schema


@parametrize_libraries
@parametrize_repeats
@pytest.mark.parametrize(
    "new_data",
    [
        pa.array([10, 7, None, 1]),
        pa.array([10.0, 7.5, NAN, 1.0], pa.float32()),
        pa.array([Decimal("10.0"), Decimal("7.5"), None, Decimal("1.0")]),
        make_dictionary_array([10, 7, None, 1], [10, 7, 1]),
    ],
    ids=lambda column: str(column.type)[:10],
)
def test_numeric_categories_match_by_value_and_unseen_ones_are_missing(convert, repeats, new_data):
    _, schema = fit_encoding(make_frame([10.0, 2.5, 1.0], "category"))
    assert repr(schema.columns[0].labels) == "(1, 2.5, 10)"
    frame = convert(repeat_rows(pa.table({"a": new_data}), repeats))
    assert_array_equal(encode_with_schema(frame, schema)[:, 0], [2, NAN, NAN, 0] * repeats)


@parametrize_libraries
@parametrize_repeats
def test_large_integer_categories_stay_distinct(convert, repeats):
    frame = convert(repeat_rows(pa.table({"a": [2**60 + 1, None, 2**60]}), repeats))
    table, schema = fit_encoding(frame, categorical_features=["a"])
    assert_array_equal(to_checked_array(table)[:, 0], [1, NAN, 0] * repeats)
    assert_array_equal(encode_with_schema(frame, schema), to_checked_array(table))


def test_text_in_a_list_is_not_altered():
    Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"}, type=str)
    _, schema = fit_encoding([[Colour.RED, "a"], [Colour.BLUE, "a\0"]])
    assert [column.labels for column in schema.columns] == [("blue", "red"), ("a", "a\0")]


def test_numbers_sort_before_text():
    table, schema = fit_encoding([["b"], [10], ["a"], [9.0], ["10"]])
    assert schema.columns[0].labels == (9, 10, "10", "a", "b")
    assert to_checked_array(table)[:, 0].tolist() == [4, 1, 3, 0, 2]


@parametrize_libraries
@parametrize_repeats
@pytest.mark.parametrize(
    ("fitted", "new_data", "message"),
    [
        (["x", "y"], [1, 2], "numbers, such as 1, but .* categories, such as 'x'"),
        (pd.Categorical([1, 2]), ["1", "2"], "text, such as '1', but .* categories, such as 1"),
        ([1.0, 2.0], ["1", "many"], "text, such as 'many', but .* numbers"),
        (["x", "y"], np.array([0, 1], "M8[s]"), "datetimes .* categories"),
    ],
)
def test_column_kind_mismatch_raises(convert, repeats, fitted, new_data, message):
    _, schema = fit_encoding(pd.DataFrame({"a": fitted, "b": ["x", "y"]}))
    frame = convert(repeat_rows(pa.table({"a": new_data, "b": ["x", "y"]}), repeats))
    with pytest.raises(ValueError, match=f"Column 'a' of X holds {message}"):
        encode_with_schema(frame, schema)


@parametrize_libraries
@parametrize_repeats
@pytest.mark.parametrize("kind", ["null", "string", "float64", "int8", "bool", "timestamp[s]"])
def test_all_missing_column_may_have_any_dtype(convert, repeats, kind):
    full = pa.table({"a": ["x"], "b": [1.0], "c": np.array([0], "M8[s]")})
    all_missing = convert(repeat_rows(pa.table(dict.fromkeys("abc", pa.nulls(1, kind))), repeats))
    assert np.isnan(encode_with_schema(all_missing, fit_encoding(full)[1])).all()
    table, schema = fit_encoding(all_missing)
    assert table.n_categories is None and np.isnan(to_checked_array(table)).all()
    if kind in ("null", "string"):
        assert np.isnan(encode_with_schema(full, schema)).all()


@pytest.mark.parametrize(
    "categorical_features", [["b", "d"], [3, 1], np.array([False, True, False, True])]
)
@pytest.mark.parametrize("make_input", [pd.DataFrame, pl.DataFrame, pa.table])
def test_categorical_features_selects_numeric_frame_columns(categorical_features, make_input):
    frame = make_input({"a": [1.0, 2.0], "b": [70.0, -5.0], "c": [3.0, 4.0], "d": [0.5, NAN]})
    table, schema = fit_encoding(frame, categorical_features=categorical_features)
    assert table.n_categories == (0, 2, 0, 1)
    assert_array_equal(to_checked_array(table), [[1, 1, 3, 0], [2, 0, 4, NAN]])
    assert_array_equal(encode_with_schema(frame, schema), to_checked_array(table))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, ">f8"])
@pytest.mark.parametrize("n_rows", [10, 5000])
def test_categorical_features_selects_array_columns(dtype, n_rows):
    X = (np.random.default_rng(0).integers(0, 4, (n_rows, 4)) * 40).astype(dtype)
    expected = X.astype(np.float64)
    expected[:, 1] = np.unique(X[:, 1], return_inverse=True)[1]
    table, schema = fit_encoding(X, categorical_features=[1])
    assert_array_equal(to_checked_array(table), expected)
    assert_array_equal(encode_with_schema(X, schema), expected)
    assert np.shares_memory(table.blocks[0], X) == X.dtype.isnative


@pytest.mark.parametrize("step", [1, 1000.5])
def test_categorical_columns_stay_on_the_gpu(gpu, step):
    rng = np.random.default_rng(0)
    X, weights = rng.choice([NAN, 1, 2, 5], (200, 3)) * step, np.ones(200)
    weights[X[:, 2] == step] = 0
    expected, schema = fit_encoding(X, weights, categorical_features=[0, 2])
    table, gpu_schema = fit_encoding(fake_cupy.asarray(X), weights, categorical_features=[0, 2])
    assert gpu_schema == schema
    for gpu_table in (table, read_prediction_table(fake_cupy.asarray(X), schema, "the model")):
        assert_array_equal(
            np.hstack([block.get() for block in gpu_table.blocks]), to_checked_array(expected)
        )


@pytest.mark.parametrize(
    ("categorical_features", "message"),
    [
        (["c"], r"names \['c'\], but X has no such"),
        ([2], "from 0 to 1"),
        ([-1], "from 0 to 1"),
        ([True], "mask of 1"),
        (None, "'a' of X holds text, such as 'x', but categorical_features leaves it out"),
        (["a", "b"], "'b' of X holds dates"),
    ],
)
def test_invalid_categorical_features_raises(categorical_features, message):
    with pytest.raises(ValueError, match=message):
        fit_encoding(
            pd.DataFrame({"a": ["x"], "b": np.array([0], "M8[s]")}),
            categorical_features=categorical_features,
        )


def test_excluded_column_of_numeric_categories_is_numeric():
    table, schema = fit_encoding(make_frame([30, None, 4], "category"), categorical_features=None)
    assert schema.columns == (NUMERIC_COLUMN,)
    assert_array_equal(to_checked_array(table)[:, 0], [30, NAN, 4])


@parametrize_libraries
def test_numeric_text_is_parsed_as_numbers(convert):
    frame = convert(pa.table({"a": ["1.5", " -2e3", "", None, "nan", "10", "inf"]}))
    with pytest.warns(UserWarning, match="'a' of X holds numbers written as text"):
        table, schema = fit_encoding(frame)
    assert schema.columns == (NUMERIC_COLUMN,)
    assert_array_equal(to_checked_array(table)[:, 0], [1.5, -2000, NAN, NAN, NAN, 10, np.inf])
    assert_array_equal(encode_with_schema(frame, schema), to_checked_array(table))


def test_text_that_only_resembles_numbers_stays_categorical():
    for frame in (
        make_frame(["02134", "94105"]),
        make_frame(["1", "2+"]),
        make_frame(["1_0", "2"]),
        make_frame(["1", "2"], "category"),
    ):
        assert fit_encoding(frame)[0].n_categories == (2,)
    assert fit_encoding(make_frame(["1", "2"]), categorical_features=["a"])[0].n_categories == (2,)


def test_numeric_text_precision_loss_raises():
    with pytest.raises(ValueError, match=r"'a' .*precision"):
        fit_encoding(make_frame([str(2**60), str(2**60 + 1)]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"user{index}" for index in range(40)], "looks like an ID"),
        ([f"{index}.5" for index in range(40)] * 3 + ["?"], r"mostly numbers.*'\?'"),
        ([f"2025-01-{day:02}" for day in range(1, 31)] * 3, "dates written as text"),
    ],
)
def test_ambiguous_text_warns_unless_declared_categorical(values, message):
    with pytest.warns(UserWarning, match=f"Column 'a' of X .*{message}"):
        fit_encoding(make_frame(values))
    assert fit_encoding(make_frame(values), categorical_features=["a"])[0].n_categories == (
        len(set(values)),
    )


def test_high_cardinality_alone_does_not_warn():
    assert fit_encoding(make_frame([f"shop{index}" for index in range(300)] * 3))[
        0
    ].n_categories == (300,)


def test_schema_pickle_excludes_cached_properties():
    _, schema = fit_encoding(make_frame(TOWNS))
    copy = pickle.loads(pickle.dumps(schema))
    assert copy == schema and vars(copy) == vars(copy.columns[0]) == {}
    assert_array_equal(encode_with_schema(make_frame(TOWNS), copy)[:, 0], TOWN_CODES)


TEXT_COLUMNS = {
    "objects": lambda values: pd.DataFrame({"a": pd.Series(values, dtype=object)}),
    "pandas-str": lambda values: pd.DataFrame({"a": pd.array(values, "string[pyarrow]")}),
    "pandas-python": lambda values: pd.DataFrame({"a": pd.array(values, "string[python]")}),
    "pandas-category": lambda values: pd.DataFrame({"a": pd.Categorical(values)}),
    "polars": lambda values: pl.DataFrame({"a": values}),
    "polars-category": lambda values: pl.DataFrame({"a": values}, {"a": pl.Categorical}),
    "arrow": lambda values: pa.table({"a": values}),
    "arrow-dictionary": lambda values: pa.table({"a": pa.array(values).dictionary_encode()}),
    "arrow-views": lambda values: pl.DataFrame({"a": values}, {"a": pl.Categorical}).to_arrow(
        compat_level=pl.CompatLevel.newest()
    ),
}


@pytest.mark.parametrize("n_categories", [10, 600])
@pytest.mark.parametrize("make_input", TEXT_COLUMNS.values(), ids=TEXT_COLUMNS)
def test_each_fast_path_matches_a_dict_lookup(make_input, n_categories):
    rng = np.random.default_rng(n_categories)
    choices = [None, "", "城", *(f"category {index}" for index in range(n_categories))]
    values = [choices[index] for index in rng.integers(len(choices), size=3000)]
    training_values = [value for value in values if not (value or "").endswith("7")]
    _, schema = fit_encoding(
        make_input(training_values), min_category_size=4, categorical_features=["a"]
    )
    code_by_category = dict(zip(schema.columns[0].labels, schema.columns[0].codes, strict=True))
    assert set(code_by_category) == set(training_values) - {None}
    for rows in (slice(5, 6), slice(100, 300), slice(7, 290), slice(None)):
        expected = [[code_by_category.get(value, np.nan)] for value in values[rows]]
        assert_array_equal(encode_with_schema(make_input(values)[rows], schema), expected)


def test_category_with_a_lone_surrogate_does_not_affect_others():
    X = pd.DataFrame({"a": pd.Series(["\ud800", "b"], dtype=object)})
    for make_input in TEXT_COLUMNS.values():
        assert not encode_with_schema(make_input(["b"] * 300), fit_encoding(X)[1]).any()


@pytest.mark.parametrize("span", [5, 3000, 10**9, 2**62])
def test_integers_of_any_range_become_categories(span):
    values = np.random.default_rng(0).integers(-span, span, 2000)
    table, schema = fit_encoding(values[:, None], categorical_features=[0])
    categories, codes = np.unique(values, return_inverse=True)
    assert schema.columns[0].labels == tuple(categories.tolist())
    assert_array_equal(to_checked_array(table)[:, 0], codes)
    assert_array_equal(encode_with_schema(values[:1500, None], schema)[:, 0], codes[:1500])
