"""Tables of edge-case values, and random trees whose thresholds lie exactly on those values."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from gputree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from gputree.model.tree import (
    LEAF,
    UNDEFINED,
    CategoricalSplits,
    LeafClassWeights,
    SurrogateSplits,
    Tree,
)

TEXTS = ["a", "A", "a ", "á", "", "it's", 'say "hi"', "back\\", "\\' OR 1=1 --", "北京", "😀"]
TEXTS += ["NULL", "two\r\nlines", "100%", "${env:HOME}", "<b>&amp;", "1", "01"]
CLASSES = ["no", "No", "it's \\ 是"]
SIZES = ["S", "M", "L", "XL", "2XL"]
MAX_FLOAT64 = np.finfo(float).max

# Each column's name, and its kind in `databases.COLUMN_TYPES`.
COLUMN_KINDS = {
    "select": "double",
    "a \"b\" `c` 'd' \\": "float",
    "年龄": "integer",
    "price": "decimal",
    "row": "boolean",
    "Group": "text",
    "size": "text",
    "code": "integer",
    "day": "date",
    "at": "datetime",
    "zoned": "zoned",
    "wait": "duration",
}


def make_edge_case_table(seed, n_rows=150, *, has_unseen=False, excluded=()):
    """A data frame of adjacent and extreme values, with missing values in every column.

    `has_unseen` adds values that training tables lack. `excluded` lists column names and kinds to
    omit, and "inf" to omit infinities.
    """
    rng = np.random.default_rng(seed)
    doubles = [
        0.0,
        5e-324,
        2.5e-310,
        3e-300,
        0.1,
        0.15,
        0.1 + 0.2,
        0.3,
        1 / 3,
        1e22,
        1e23,
        MAX_FLOAT64,
    ]
    doubles += np.random.default_rng(0).lognormal(0, 40, 12).tolist()
    doubles += [np.nextafter(value, 0) for value in doubles]
    doubles += [-value for value in doubles] + [np.inf, -np.inf] * 3 * ("inf" not in excluded)
    start = dt.datetime(1969, 12, 31, 23, 59, 59, 999_998)
    offsets = [
        dt.timedelta(microseconds=offset) for offset in (0, 1, 2, 3, 400, 10**6, 10**15, -(10**15))
    ]
    datetimes = [start + offset for offset in offsets]
    distant_datetimes = [
        dt.datetime(9000, 1, 1) + dt.timedelta(microseconds=offset) for offset in range(0, 70, 6)
    ]
    zone = dt.timezone(dt.timedelta(hours=5, minutes=30))
    choices = [
        (doubles, float),
        ([0.1, 0.15, 0.3, 16777216.0, -0.7, 1e-30], np.float32),
        ([0, 1, 2, -5, 2**53, 2**60] + [2**53 + 1, 2**60 + 100] * has_unseen, "Int64"),
        ([Decimal(text) for text in ("0.10", "0.15", "0.30", "19.99", "-1.15")], object),
        ([False, True], "boolean"),
        (TEXTS + ["new", "a  "] * has_unseen, object),
        (
            SIZES + ["XS"] * has_unseen,
            pd.CategoricalDtype(["XS"] * has_unseen + SIZES, ordered=True),
        ),
        ([1, 2, 30, 2**60, 2**60 + 1] + [7] * has_unseen, object),
        ([dt.date(1969, 12, 30) + dt.timedelta(days) for days in (0, 1, 2, 3, 20000)], object),
        (datetimes + distant_datetimes[:: 1 if has_unseen else 11], "datetime64[us]"),
        (
            [timestamp.replace(tzinfo=zone) for timestamp in datetimes],
            pd.DatetimeTZDtype("us", zone),
        ),
        (offsets, "timedelta64[us]"),
    ]
    columns = {}
    for name, (values, dtype) in zip(COLUMN_KINDS, choices, strict=True):
        cells = [values[index] for index in rng.integers(len(values), size=n_rows)]
        cells = [None if rng.random() < 0.2 else cell for cell in cells]
        cells[-1] = None
        columns[name] = pd.Series(cells, dtype=dtype)
    frame = pd.DataFrame(columns)
    return frame[[name for name in frame if not {name, COLUMN_KINDS[name]} & set(excluded)]]


def make_random_model(seed, missing, n_classes, *, n_outputs=1, excluded=(), n_splits=25):
    """Return a model with a random tree, and a data frame to predict on."""
    rng, training = np.random.default_rng(seed), make_edge_case_table(seed, excluded=excluded)
    categorical_features = [name for name in ("Group", "size", "code") if name in training]
    estimator_class = DecisionTreeClassifier if n_classes else DecisionTreeRegressor
    model = estimator_class(categorical_features=categorical_features, min_category_size=5)
    targets = np.resize(CLASSES[:n_classes] or [0.0, 1.0], (n_outputs, len(training))).T
    config, metadata = model._prepare_fit(training, targets[:, 0] if n_outputs == 1 else targets)
    values = np.column_stack(config.table.blocks).astype(float)
    builder = _RandomTreeBuilder(rng, metadata.schema.columns, values, missing)
    model.tree_ = builder.grow(n_splits, n_classes, n_outputs)
    model.device_ = "cpu"
    model._store_metadata(metadata)
    return model, make_edge_case_table(seed + 1, 300, has_unseen=True, excluded=excluded)


# By name: the estimator class, its parameters, and the numbers of classes and of outputs.
ENSEMBLE_CASES = {
    "forest regressor": (RandomForestRegressor, {}, 0, 1),
    "forest regressor, two outputs": (RandomForestRegressor, {}, 0, 2),
    "forest, two classes": (RandomForestClassifier, {}, 2, 1),
    "forest, three classes": (RandomForestClassifier, {}, 3, 1),
    "forest, two outputs": (RandomForestClassifier, {}, 3, 2),
    "softmax": (GradientBoostingClassifier, {}, 3, 1),
} | {
    loss: (estimator_class, {"loss": loss}, n_classes, 1)
    for estimator_class, n_classes in (
        (GradientBoostingClassifier, 2),
        (GradientBoostingRegressor, 0),
    )
    for loss in estimator_class._LOSSES
}


# A format renders only a loss's link, which these share with another case.
_REPEATED_LINKS = ("absolute_error", "huber", "quantile", "gamma", "tweedie")
DISTINCT_LINK_CASES = [case for case in ENSEMBLE_CASES if case not in _REPEATED_LINKS]


def make_random_ensemble(case, missing="learn", *, seed=0, excluded=(), n_splits=12):
    """Return the model `ENSEMBLE_CASES[case]` with random trees, and a data frame to predict on."""
    estimator_class, parameters, n_classes, n_outputs = ENSEMBLE_CASES[case]
    rng, training = np.random.default_rng(seed), make_edge_case_table(seed, excluded=excluded)
    targets = rng.choice(CLASSES[:n_classes] or [1.0, 2.0, 4.0], (len(training), n_outputs))
    model = estimator_class(
        n_estimators=5,
        min_samples_split=1000,  # The trees are replaced.
        categorical_features=[name for name in ("Group", "size", "code") if name in training],
        min_category_size=5,
        random_state=0,
        n_jobs=1,
        **parameters,
    )
    is_boosted, targets = hasattr(model, "loss"), targets[:, 0] if n_outputs == 1 else targets
    config, metadata = model._prepare_fit(training, targets)
    values, trees = np.column_stack(config.table.blocks).astype(float), []
    for index in range(model.n_estimators * (n_classes if is_boosted and n_classes > 2 else 1)):
        builder = _RandomTreeBuilder(rng, metadata.schema.columns, values, missing)
        tree = builder.grow(n_splits * (index != 1), 0 if is_boosted else n_classes, n_outputs)
        if is_boosted or not n_classes:
            tree = replace(tree, prediction=rng.normal(0, 3, tree.prediction.shape))
        trees.append(tree)
    if is_boosted:
        for estimator, tree in zip(
            model.fit(training, targets).estimators_.flat, trees, strict=True
        ):
            estimator.tree_ = tree
    else:  # A fit would compile a split search for each type of target.
        estimators = model._make_estimators(trees, range(len(trees)), metadata, "cpu")
        model._commit_fit(metadata, estimators_=estimators, device_="cpu", sampling_=())
    return model, make_edge_case_table(seed + 1, 100, has_unseen=True, excluded=excluded)


FIT_OPTIONS = [
    {},
    {"missing": "surrogate"},
    {"missing": "fractional", "categorical_split": "multiway"},
]


def fit_edge_case_model(excluded=(), **options):
    training = make_edge_case_table(0, excluded=excluded).astype({"code": "category"})
    model = DecisionTreeClassifier(max_depth=5, min_category_size=5, **options)
    model.fit(training, np.random.default_rng(0).choice(CLASSES[:2], len(training)))
    return model, make_edge_case_table(1, has_unseen=True, excluded=excluded)


class _RandomTreeBuilder:
    def __init__(self, rng, columns, values, missing):
        self.rng, self.columns, self.values, self.missing = rng, columns, values, missing
        self.categories, self.surrogates, self.surrogate_categories = [], [], []

    def sample_split(self, split_index, category_rows, max_branches):
        """Return a random feature, threshold and branch count. Appends to `category_rows`."""
        rng = self.rng
        feature = int(rng.integers(len(self.columns)))
        column = self.columns[feature]
        if column.kind == "category":
            n_branches = min(int(rng.integers(2, max_branches + 1)), column.n_categories)
            count = rng.integers(n_branches, column.n_categories + 1)
            codes = np.sort(rng.permutation(column.n_categories)[:count])
            branches = rng.permutation(np.arange(count) % n_branches)
            category_rows += [(split_index, *pair) for pair in zip(codes, branches, strict=True)]
            return feature, np.nan, n_branches
        non_missing = np.unique(self.values[:, feature][~np.isnan(self.values[:, feature])])
        index = rng.integers(len(non_missing) - 1)
        threshold = rng.choice(
            [non_missing[index], non_missing[index] / 2 + non_missing[index + 1] / 2]
        )
        if column.kind == "number" and np.float32(0.1) in non_missing and abs(threshold) < 1:
            threshold = round(threshold, 6)  # Between a float32 and its shortest decimal.
        return feature, np.inf if rng.random() < 0.1 else threshold, 2

    def grow(self, n_splits, n_classes, n_outputs):
        rng, nodes, pending = self.rng, [], [(LEAF, n_splits)]
        while pending:
            (parent, budget), node = pending.pop(), len(nodes)
            if budget == 0:
                nodes.append((parent, UNDEFINED, UNDEFINED, 0))
                continue
            max_branches = 2 if self.missing == "surrogate" else 4
            feature, threshold, n_branches = self.sample_split(node, self.categories, max_branches)
            blank_branch = 1 if threshold == np.inf else rng.integers(n_branches)
            nodes.append((parent, feature, threshold, blank_branch))
            for _ in range(rng.integers(4) * (self.missing == "surrogate" and threshold != np.inf)):
                split = self.sample_split(len(self.surrogates), self.surrogate_categories, 2)
                is_reversed = rng.random() < 0.5 and not np.isnan(split[1])
                self.surrogates.append((node, *split[:2], is_reversed, 0.9, 0.5))
            budgets = rng.multinomial(budget - 1, rng.dirichlet([2] * n_branches))
            pending += [(node, child_budget) for child_budget in budgets]
        return build_tree(
            len(self.columns),
            *map(np.array, zip(*nodes, strict=True)),
            rng=rng,
            n_classes=n_classes,
            n_outputs=n_outputs,
            levels=_build_categorical_splits(self.categories),
            surrogates=self.gather_surrogates(),
            missing=self.missing,
        )

    def gather_surrogates(self):
        table = np.array(self.surrogates, float).reshape(-1, 6).T
        dtypes = (np.int32, np.int32, float, bool, float, float)
        columns = (column.astype(dtype) for column, dtype in zip(table, dtypes, strict=True))
        return SurrogateSplits(*columns, _build_categorical_splits(self.surrogate_categories))


def _build_categorical_splits(rows):
    return CategoricalSplits(*np.array(rows, np.int32).reshape(-1, 3).T.copy())


def build_tree(
    n_features,
    parent,
    feature,
    threshold,
    blank_branch,
    *,
    rng,
    n_classes,
    n_outputs,
    **tree_fields,
):
    """Fill a tree structure with random statistics. Small counts cause ties and empty leaves."""
    counts = rng.integers(3, size=(len(parent), max(n_classes, 1))).astype(float)
    counts[np.arange(len(parent)) == parent + 1, 0] += 1
    counts[feature != UNDEFINED] = 0
    leaf_counts = np.hstack([np.roll(counts, output, axis=1) for output in range(n_outputs)])
    totals = leaf_counts.copy()
    for node in range(len(parent) - 1, 0, -1):
        totals[parent[node]] += totals[node]
    weights = totals.sum(axis=1) / n_outputs
    prediction = rng.lognormal(0, 9, (len(parent), n_outputs)) * rng.choice([-1, 1])
    if n_classes:
        prediction = totals.reshape(len(parent), n_outputs, -1).argmax(axis=2)
    prediction[weights == 0] = prediction[parent[weights == 0]]
    nodes, classes = np.nonzero(leaf_counts * bool(n_classes))
    starts = np.searchsorted(nodes, np.arange(len(parent) + 1))
    sizes = (n_classes,) * n_outputs if n_classes else ()
    return Tree(
        n_features=n_features,
        parent=parent,
        feature=feature,
        threshold=threshold.astype(float),
        blank_branch=blank_branch,
        splits_on_blank=threshold == np.inf,
        impurity=np.ones(len(parent)),
        n_node_samples=weights.astype(np.intp),
        node_weights=weights,
        weight_unit=1.0,
        prediction=prediction[:, 0] if n_outputs == 1 else prediction,
        leaf_classes=LeafClassWeights(sizes, starts, classes, leaf_counts[nodes, classes]),
        **tree_fields,
    )
