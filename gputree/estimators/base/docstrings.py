"""The numpydoc entries that several estimators share, and the decorator that inserts them.

A docstring line such as `$max_depth $min_samples_split` is replaced by the entries with those keys
in `_SHARED_ENTRIES`. A key is the entry's name, or the label in brackets before it if one name has
several meanings. A parameter's default is taken from the signature, so an entry does not state it.
"""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

_TREE_PARAMETERS = """
[classifier_criterion] criterion : {"gini", "entropy", "log_loss", "gain_ratio"}
    The measure of split quality. `"log_loss"` is an alias of `"entropy"`.
[regressor_criterion] criterion : {"squared_error", "absolute_error", "poisson"}
    The measure of split quality. `"poisson"` requires a non-negative `y` with a
    positive sum.
splitter : {"best", "random"}
    `"best"` evaluates every threshold. `"random"` draws one threshold per feature and
    takes the best of those.
max_depth : int or None
    The maximum number of splits from the root to a leaf. `None` is unlimited.
min_samples_split : int or float
    The minimum number of samples in a node that is split. A float is a fraction of the
    samples with positive weight, rounded up.
min_samples_leaf : int or float
    The minimum number of samples in a leaf. A float is a fraction of the samples with
    positive weight, rounded up.
min_weight_fraction_leaf : float
    The minimum fraction of the total sample weight in a leaf, at most 0.5.
max_features : int, float, {"sqrt", "log2"} or None
    The number of features sampled at each node: a count, a fraction, or a function of
    the number of features. `None` uses all features.
random_state : int, RandomState instance or None
    Seeds the features sampled under `max_features`, the thresholds of
    `splitter="random"` and the folds of `cv`. Otherwise the tree is deterministic.
max_leaf_nodes : int or None
    The maximum number of leaves. The splits with the largest impurity decrease are made
    first. `None` is unlimited.
min_impurity_decrease : float
    A node is split only if the impurity decrease, times the node's fraction of the
    total weight, is at least this value.
class_weight : dict, list of dict, "balanced" or None
    A dict from class label to weight, or a list with one dict per output. `"balanced"`
    is `n_samples / (n_classes * class_count)`, counted without `sample_weight`. The
    weights of the outputs and `sample_weight` are multiplied.
[single_output_class_weight] class_weight : dict, "balanced" or None
    A dict from class label to weight, which multiplies `sample_weight`. `"balanced"` is
    `n_samples / (n_classes * class_count)`, counted without `sample_weight`.
cost_matrix : array-like of shape (n_classes, n_classes), dict or None
    `cost_matrix[true][predicted]`, in the order of `classes_`, or a dict of dicts by label
    in which an omitted error costs 1. Splits, pruning and `predict` then minimize the
    expected cost, and `predict_proba` keeps the observed rates. It needs one output.
forced_splits : dict or None
    The top splits, which pruning keeps: a `"feature"` name or index, its `"threshold"` or
    the `"categories"` that go left, and such a dict for `"left"` and `"right"`. Only
    `"feature"` is required, and alone it takes that feature's best split. Not supported
    with `missing="fractional"`.
feature_min_depth : dict or None
    From feature name or index to the minimum depth of a split or surrogate on it. The
    root has depth 0. Not supported with `missing="fractional"`.
ccp_alpha : float or {"cv", "cv-1se"}
    The cost of a leaf in cost-complexity pruning; 0 prunes nothing. `"cv"` selects the
    tree with the best cross-validation score, and `"cv-1se"` the smallest tree within
    one standard error of it.
monotonic_cst : array-like of shape (n_features,), dict or None
    Per feature, 1 for a non-decreasing prediction, -1 for a non-increasing one and 0
    for no constraint. A dict is keyed by feature name. A classifier constrains the
    probability of `classes_[1]`. Not supported with more than two classes, several
    outputs or unordered categories.
missing : {"learn", "surrogate", "fractional"}
    The treatment of missing values. `"learn"` learns a default branch for each split.
    `"surrogate"` follows the splits on other features that agree best with it.
    `"fractional"` takes every branch, in proportion to the branch's weight.
max_surrogates : int
    The maximum number of surrogates per split under `missing="surrogate"`.
categorical_features : "from_dtype", array-like of str, int or bool, or None
    The categorical features, as names, indices or a mask. `"from_dtype"` selects the
    text and category columns, and `None` selects none.
categorical_split : {"regularized", "subset", "multiway"}
    `"subset"` splits the categories into the best two groups. `"regularized"` does too,
    but a column of more than 8 categories competes with its gain minus the gain expected
    by chance. `"multiway"` gives each category a branch, and is incompatible with
    `missing="surrogate"` and `criterion="absolute_error"`.
min_category_size : int
    Unordered categories with fewer training samples are merged into one category.
cv : int, cross-validation splitter or iterable
    The folds for `ccp_alpha="cv"` and `"cv-1se"`: a number of shuffled folds, stratified
    by class; a splitter; or `(train, test)` pairs of indices or masks.
scoring : str, callable or None
    The scorer, or its name, for `ccp_alpha="cv"` and `"cv-1se"`. `None` is the negative
    squared error or the negative Brier score, or with a `cost_matrix` the negative cost.
device : {"auto", "cpu", "cuda", "cuda:N"}
    The training device. `"auto"` uses a working GPU if the data is large enough and
    fits in its memory. `"cuda"` never falls back to the CPU.
n_jobs : int or None
    The number of CPU threads. `None` and -1 use every core available to the process,
    and -2 all but one.
max_bins : int or None
    A number from 2 to 65535 quantizes each feature into at most that many quantile
    bins, which is faster and needs far less memory. `None` evaluates every threshold.
verbose : int
    1 shows a progress bar.
"""

_FOREST_PARAMETERS = """
[forest_n_estimators] n_estimators : int
    The number of trees.
bootstrap : bool
    Whether each tree draws its samples with replacement, in proportion to their
    weights. `False` gives every tree all samples.
oob_score : bool or callable
    Whether to score each sample with the trees that did not draw it. `True` uses
    accuracy or R², weighted by `sample_weight`. A callable `metric(y_true, y_pred)` also
    receives `sample_weight` if it has that parameter. Requires `bootstrap=True`.
max_samples : int, float or None
    The size of each bootstrap sample: a count, or a float that multiplies the number of
    samples with positive weight. `None` is 1.0. Requires `bootstrap=True`.
[forest_random_state] random_state : int, RandomState instance or None
    Seeds the bootstrap samples and the features sampled at each node.
[forest_warm_start] warm_start : bool
    Whether another call to `fit` keeps the trees and adds more, up to `n_estimators`.
[forest_ccp_alpha] ccp_alpha : float
    The cost of a leaf in the cost-complexity pruning of each tree; 0 prunes nothing.
"""

_BOOSTING_PARAMETERS = """
learning_rate : float or "auto"
    The factor applied to each tree's leaf values. `"auto"` is 0.1 if `n_estimators` is
    an integer.
[boosting_n_estimators] n_estimators : int or "auto"
    The maximum number of boosting rounds. A round grows one tree, or one per class if
    there are more than two classes. `"auto"` chooses the number, and every other
    `"auto"` parameter, by validation on the training samples: see `auto_params_`.
subsample : float or "auto"
    The probability that a sample is used in a round. `"auto"` is 1 if `n_estimators` is
    an integer.
[boosting_max_features] max_features : int, float, {"auto", "sqrt", "log2"} or None
    The number of features sampled at each node. A float is a fraction of the features,
    and `None` is all of them, as is `"auto"` if `n_estimators` is an integer.
[boosting_criterion] criterion : {"deprecated", "friedman_mse", "squared_error"}
    Accepted for compatibility with scikit-learn. It has no effect.
[boosting_min_samples_leaf] min_samples_leaf : int, float or "auto"
    The minimum number of samples in a leaf. A float is a fraction of the samples,
    rounded up. If `n_estimators` is an integer, `"auto"` is 20, or a twentieth of the
    samples if that is less.
[boosting_min_weight_fraction_leaf] min_weight_fraction_leaf : float
    The minimum fraction of the total hessian in a leaf, at most 0.5.
[boosting_min_impurity_decrease] min_impurity_decrease : float
    The minimum weighted decrease in the variance of the gradients for a split, as in
    scikit-learn. Under `loss="poisson"` a node's weight is its sum of hessians.
init : estimator, "zero" or None
    The source of the initial raw predictions: an estimator to fit, zero, or for `None`
    the best constant. A model with an estimator can be pickled but not saved.
[boosting_random_state] random_state : int, RandomState instance or None
    Seeds `subsample`, `max_features`, the validation split and the target encoding.
    `None` is 0 under `n_estimators="auto"`.
[boosting_max_leaf_nodes] max_leaf_nodes : int, "auto" or None
    The maximum number of leaves per tree. `None` is unlimited. `"auto"` is unlimited if
    `max_depth` is set, and otherwise 31 if `n_estimators` is an integer.
[boosting_warm_start] warm_start : bool
    Whether another call to `fit` keeps the rounds and adds more, up to `n_estimators`.
    It may use a different `learning_rate`. `n_estimators="auto"` is then 100.
validation_fraction : float
    The fraction of the samples, of each class in a classifier, that early stopping
    holds out if `fit` gets no `X_val`.
n_iter_no_change : int or None
    Stop after this many rounds without a lower validation loss, and keep the rounds up
    to the best one. `None` disables early stopping unless `fit` gets `X_val`. It is then
    10, or chosen under `n_estimators="auto"`.
tol : float
    The fraction of the best validation loss by which `n_iter_no_change` rounds must
    lower it.
[boosting_ccp_alpha] ccp_alpha : float
    The cost of a leaf in the cost-complexity pruning of each tree, on the scale of
    `min_impurity_decrease`; 0 prunes nothing.
l2_regularization : float or "auto"
    Added to each leaf's sum of hessians, which shrinks the values of small leaves.
    `"auto"` is 0 if `n_estimators` is an integer.
l1_regularization : float
    Subtracted from the magnitude of each leaf's sum of gradients, down to 0.
max_features_per_tree : int, float, {"sqrt", "log2"} or None
    The number of features sampled for each tree. A float is a fraction, and `None` is
    all. A node searches those of its `max_features` that its tree has sampled.
interaction_cst : {"pairwise", "no_interactions"}, list of lists or None
    Groups of feature names or indices: the splits on a path from the root use features
    of one group. The unlisted features are one more group. `"pairwise"` allows any two
    features on a path, and `"no_interactions"` one.
[boosting_scoring] scoring : str, callable or None
    What early stopping monitors: the loss for `None` or `"loss"`, or else a scikit-learn
    scorer or its name, such as `"roc_auc"`. A scorer must only pass its `X` to the
    estimator's prediction methods.
category_smoothing : float
    Discounts splits among many categories. With k categories and a hessian sum of H,
    the gain is multiplied by `H / (H + category_smoothing * (k - 2))`. 0 disables
    that, and also the target encoding of high-cardinality columns.
category_encoding : {"auto", "target", "subset"}
    `"target"` orders the categories of a high-cardinality column once, by out-of-fold target
    means. `"subset"` orders them in each node instead, unless those means are mostly noise.
    `"auto"` is `"target"`, unless `n_estimators="auto"` finds `"subset"` better.
"""

_HIST_BOOSTING_ENTRIES = """
[hist_learning_rate] learning_rate : float
    The factor applied to each tree's leaf values.
max_iter : int
    The maximum number of boosting rounds.
[hist_max_leaf_nodes] max_leaf_nodes : int or None
    The maximum number of leaves per tree. `None` is unlimited.
[hist_l2_regularization] l2_regularization : float
    Added to each leaf's sum of hessians.
[hist_warm_start] warm_start : bool
    Whether another call to `fit` keeps the rounds and adds more, up to `max_iter`.
early_stopping : "auto" or bool
    Whether to stop early. `"auto"` does so if `fit` gets `X_val`, or over 10,000 samples.
    All rounds up to the stop are kept.
[hist_validation_fraction] validation_fraction : int, float or None
    The fraction or the number of the samples that early stopping holds out if `fit` gets
    no `X_val`. `None` scores the training samples.
[hist_n_iter_no_change] n_iter_no_change : int
    Stop when this many rounds have not exceeded the score before them by `tol`.
[hist_tol] tol : float
    The absolute increase of the score that counts as an improvement.
[hist_random_state] random_state : int, RandomState instance or None
    Seeds `max_features` and the validation split.
do_early_stopping_ : bool
    Whether the fit used early stopping.
n_iter_ : int
    The number of rounds in the model.
[hist_train_score_] train_score_ : ndarray of shape (n_iter_ + 1,)
    The negated training loss before the first round and after each one, whatever
    `scoring` is. Squared error and deviances are halved. Empty without early stopping.
[hist_validation_score_] validation_score_ : ndarray of shape (n_iter_ + 1,)
    The same for the validation samples, or their score if `scoring` is a scorer.
"""

_ATTRIBUTES = """
n_features_in_ : int
    The number of features seen by `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The feature names seen by `fit`. Defined only if all of them are strings.
schema_ : Schema
    The feature `names`, and `columns` with each feature's `kind`, its categories as
    `labels` and `codes`, and its `time_zone`. A loaded model has only the categories
    that it needs.
classes_ : ndarray of shape (n_classes,) or list of ndarray
    The sorted class labels. A list, for several outputs.
n_classes_ : int or ndarray of shape (n_outputs,)
    The number of classes. An array, for several outputs.
positive_class_ : class label or None
    The class whose rate `rules`, plots, exports and the report show by default. For two
    classes it is the greater number, or the text label with less total `sample_weight`;
    otherwise `None`. Assign a class to change it.
positive_index_ : int or None
    The index of `positive_class_` in `classes_`.
max_features_ : int
    The number of features sampled at each node.
n_outputs_ : int
    The number of outputs.
device_ : str
    The device that ran the fit.
is_categorical_ : ndarray of shape (n_features_in_,) or None
    Whether each feature has categories, ordered or not. `None` if no feature has.
expected_value_ : float, ndarray or list of ndarray
    The mean prediction from which `shap_values` are measured, with one element for each
    column of the prediction.
tree_ : Tree
    The nodes, as read-only arrays with scikit-learn's names.
feature_importances_ : ndarray of shape (n_features,)
    Each feature's fraction of the total impurity decrease. A surrogate is credited with
    its split's decrease times its adjusted agreement;
    `tree_.compute_feature_importances(surrogates=False)` omits that.
ccp_alpha_ : float
    The selected alpha. Defined only for `ccp_alpha="cv"` and `"cv-1se"`.
cv_results_ : dict of ndarray
    Per pruned tree: `ccp_alpha`, `n_leaves`, `mean_test_score`, `std_test_score`, and
    `split0_test_score` onwards. Defined only with `ccp_alpha_`.
[forest_estimators_] estimators_ : list of decision trees
    The fitted trees, each with `rules`, `export` and the other methods of a tree.
estimator_ : decision tree
    An unfitted tree with the parameters of `estimators_`.
estimators_samples_ : list of ndarray
    Each tree's bootstrap sample, as sorted indices with repeats. It is drawn again on
    every access, and is unavailable after a fit on Dask collections.
sampling_ : tuple
    The number of samples, the bootstrap size and the weights from which
    `estimators_samples_` is drawn.
earlier_samplings_ : list of tuple
    The tree seeds and the `sampling_` of each earlier fit. Defined only if a warm start
    changed `sampling_`.
[forest_feature_importances_] feature_importances_ : ndarray of shape (n_features,)
    The mean of the importances of the trees that have at least one split.
[forest_oob_score_] oob_score_ : float
    The out-of-bag score. Defined only with `oob_score`. A sample that every tree drew is
    cross-validated if its weight is above the mean, and otherwise omitted with a warning.
[boosting_estimators_] estimators_ : ndarray of shape (n_estimators_, n_trees_per_iteration_)
    The fitted trees, each a `DecisionTreeRegressor`.
n_estimators_ : int
    The number of rounds in the model.
n_trees_per_iteration_ : int
    The number of trees per round: the number of classes if above two, and otherwise 1.
baseline_ : ndarray of shape (n_trees_per_iteration_,)
    The constant initial raw prediction. A raw prediction is `baseline_`, plus that of
    `init_estimator_` if any, plus the trees' predictions times `learning_rates_`.
learning_rates_ : ndarray of shape (n_estimators_,)
    The learning rate of each round.
init_ : estimator or "zero"
    The source of the initial raw predictions: a constant model, `"zero"` or
    `init_estimator_`.
init_estimator_ : estimator or None
    The fitted `init`, if that is an estimator.
train_score_ : ndarray of shape (n_estimators_,)
    The mean loss after each round, on the samples that the round used.
validation_score_ : ndarray of shape (n_estimators_,)
    The mean validation loss after each round. Defined only with early stopping.
validation_metric_ : ndarray of shape (n_estimators_,)
    The validation score after each round. Defined only with early stopping on `scoring`.
best_iteration_ : int
    The number of rounds up to the lowest validation loss, which are the rounds kept.
    Defined only with early stopping.
oob_scores_ : ndarray of shape (n_estimators_,)
    The mean loss after each round, on the samples that the round did not use. Defined
    only if `subsample < 1`.
oob_improvement_ : ndarray of shape (n_estimators_,)
    The decrease of that loss in each round. Defined only if `subsample < 1`.
[boosting_oob_score_] oob_score_ : float
    The last value of `oob_scores_`. Defined only if `subsample < 1`.
[boosting_feature_importances_] feature_importances_ : ndarray of shape (n_features,)
    Each feature's fraction of the total gain of all splits.
auto_params_ : dict
    The values that the fit chose for its `"auto"` parameters, by name.
loss_ : str
    The loss of the fit, which a warm start must keep. `"custom"` for a function.
seed_ : int
    The random seed of the fit, which a warm start reuses.
"""

_METHOD_ARGUMENTS = """
[training_X] X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
    The training samples. Columns may hold numbers, text, categories, dates, durations
    and missing values.
X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
    The samples, with the features seen by `fit`, in the same order.
y : array-like of shape (n_samples,) or (n_samples, n_outputs)
    The targets: class labels for a classifier, and numbers for a regressor.
[single_output_y] y : array-like of shape (n_samples,)
    The targets: class labels for a classifier, and numbers for a regressor.
sample_weight : array-like of shape (n_samples,) or None
    Non-negative sample weights. A sample of weight 0 is ignored. `None` is equal weights.
offset : array-like of shape (n_samples,) or (n_samples, n_classes), or None
    Added to the raw predictions, such as the logarithm of the exposure under a log link.
    It has a column per class if there are more than two. `None` is 0.
check_input : bool
    Accepted for compatibility with scikit-learn. The input is always validated.
output : int or None
    The index of the output to describe, if there are several.
[fitted_tree] tree : DecisionTreeClassifier, DecisionTreeRegressor or C45Classifier
    A fitted tree. It may be pruned, or loaded from a file.
self : object
    The fitted estimator.
[predicted_classes] y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    The predicted class labels.
[predicted_values] y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
    The predicted values.
probabilities : ndarray of shape (n_samples, n_classes) or list of ndarray
    The probabilities, in the order of `classes_`. A list, for several outputs.
"""

# Keys that stand for several entries.
_GROUPS = {
    "input_attributes": "n_features_in_ feature_names_in_ schema_",
    "model_attributes": (
        "input_attributes is_categorical_ max_features_ n_outputs_ device_ expected_value_"
    ),
    "class_attributes": "classes_ n_classes_ positive_class_ positive_index_",
    "forest_attributes": (
        "forest_estimators_ estimator_ estimators_samples_ sampling_ earlier_samplings_ "
        "forest_feature_importances_ forest_oob_score_"
    ),
    "hist_parameters": (
        "hist_learning_rate max_iter hist_max_leaf_nodes max_depth min_samples_leaf "
        "hist_l2_regularization max_features max_bins categorical_features monotonic_cst "
        "interaction_cst hist_warm_start early_stopping boosting_scoring hist_validation_fraction "
        "hist_n_iter_no_change hist_tol verbose hist_random_state"
    ),
    "hist_attributes": (
        "do_early_stopping_ n_iter_ n_trees_per_iteration_ hist_train_score_ "
        "hist_validation_score_ boosting_estimators_ n_estimators_ baseline_ learning_rates_ init_ "
        "init_estimator_ boosting_feature_importances_ auto_params_ loss_ seed_"
    ),
    "boosting_attributes": (
        "boosting_estimators_ n_estimators_ n_trees_per_iteration_ baseline_ learning_rates_ "
        "init_ init_estimator_ train_score_ validation_score_ validation_metric_ "
        "best_iteration_ oob_scores_ "
        "oob_improvement_ boosting_oob_score_ boosting_feature_importances_ "
        "auto_params_ loss_ seed_"
    ),
}

_ENTRY_PATTERN = re.compile(r"^(?:\[(\w+)\] )?(\w+) : (.+)\n((?: .+\n)+)", re.MULTILINE)
_PLACEHOLDER_PATTERN = re.compile(r"^( *)(\$\w+(?: \$\w+)*)$", re.MULTILINE)

# key: (name, type, indented description)
_SHARED_ENTRIES = {
    key or name: (name, type_text, description)
    for key, name, type_text, description in _ENTRY_PATTERN.findall(
        _TREE_PARAMETERS
        + _FOREST_PARAMETERS
        + _BOOSTING_PARAMETERS
        + _HIST_BOOSTING_ENTRIES
        + _ATTRIBUTES
        + _METHOD_ARGUMENTS
    )
}


def expand_docstrings[Documented: Callable[..., Any]](documented: Documented) -> Documented:
    """Replace the placeholders in the docstring of a function, or of a class and its methods."""
    methods = filter(inspect.isfunction, vars(documented).values())
    for member in (documented, *(methods if inspect.isclass(documented) else ())):
        if "$" in (member.__doc__ or ""):  # `python -OO` removes docstrings.
            member.__doc__ = _expand_placeholders(member)
    return documented


def _expand_placeholders(member: Any) -> str:
    parameters = inspect.signature(member).parameters

    def expand_line(match: re.Match[str]) -> str:
        indent, keys = match[1], match[2].replace("$", "")
        return textwrap.indent(_format_entries(keys, parameters), indent).rstrip("\n")

    return _PLACEHOLDER_PATTERN.sub(expand_line, member.__doc__)


def _format_entries(keys: str, parameters: Mapping[str, inspect.Parameter]) -> str:
    entries = []
    for key in keys.split():
        if key in _GROUPS:
            entries.append(_format_entries(_GROUPS[key], parameters))
            continue
        name, type_text, description = _SHARED_ENTRIES[key]
        if name in parameters and parameters[name].default is not inspect.Parameter.empty:
            type_text += f", default={parameters[name].default!r}".replace("'", '"')
        entries.append(f"{name} : {type_text}\n{description}")
    return "".join(entries)
