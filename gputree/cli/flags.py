"""Typer declarations of the arguments and option groups that several commands share.

The parameters of each `_collect_*` function are a group of options. Typer derives the flags from
their names, so renaming a parameter renames its flag.
"""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gputree.cli.options import BinningOptions, ColumnRoles, FileOptions, Language, ScorecardOptions
from gputree.data.notation import DateOrder, DecimalMark

_STORED_DEFAULT_HELP = "Default: the value that fit stored in the model."


def _make_option_factory(title: str) -> Callable[..., Any]:
    def make_option(help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
        return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=title, **settings)

    return make_option


_file_option, _column_option, _tree_option = map(
    _make_option_factory, ("Reading the file", "Columns", "The tree")
)
_ensemble_option, _report_option, _sql_option = map(
    _make_option_factory, ("Forests and boosting", "The report", "SQL")
)


def _parse_separator(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t"}.get(text, text)
    if len(text) != 1 or text in '"\r\n':
        raise typer.BadParameter("must be one character, or 'tab'.")
    return text


def _parse_interactions(text: str) -> str | list[list[str]]:
    if text in ("pairwise", "no_interactions"):
        return text
    return [[name.strip() for name in group.split(",")] for group in text.split(";")]


def _parse_number_or_string(text: str) -> int | float | str:
    """Parse `text`, preserving its type: to an estimator, 1 is a count and 1.0 a fraction."""
    for number_type in (int, float):
        try:
            return number_type(text)
        except ValueError:
            continue
    return text


def _number_or_string_option(help: str, metavar: str) -> Any:
    return _tree_option(help, metavar, parser=_parse_number_or_string)


DataPath = Annotated[
    Path, typer.Argument(metavar="DATA", help="A CSV, TSV, Parquet, xlsx, ARFF or LibSVM file.")
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that 'fit -o' wrote.")]
Encoding = Annotated[str, _file_option("Such as gbk, cp1252 or utf-16.", "NAME")]
Separator = Annotated[
    str | None,
    _file_option("The field separator. Default: detected.", "CHAR", parser=_parse_separator),
]
SheetName = Annotated[str | None, _file_option("The workbook's sheet. Default: the first.", "NAME")]
Decimal = Annotated[DecimalMark | None, _file_option("The decimal mark, if it is ambiguous.")]
Dates = Annotated[
    DateOrder | None, _file_option("The order of day, month and year, if it is ambiguous.")
]
MissingValues = Annotated[
    list[str] | None,
    _file_option("Additional text to read as a missing value. Repeatable.", "TEXT"),
]
ExactText = Annotated[
    bool,
    _file_option("Merge no spellings, and read NA or NULL as a category.", None, "--exact-text"),
]
MinYear = Annotated[
    int | None,
    _file_option("The earliest year that two digits denote.", "YEAR", min=1000, max=9900),
]
NoHeader = Annotated[
    bool,
    _file_option("The first row is data. Columns are column_1 and so on.", None, "--no-header"),
]
Seed = Annotated[
    int,
    typer.Option(
        "--seed",
        "--random-state",
        min=0,
        max=2**32 - 1,
        metavar="INTEGER",
        help="The random seed.",
    ),
]
IsC45 = Annotated[bool, _tree_option("Grow and prune as C4.5 does.", None, "--c45")]
ReportPath = Annotated[Path | None, _report_option("Write an HTML report here.", "FILE")]
Lang = Annotated[Language, _report_option("English or Chinese.")]
PositiveClass = Annotated[
    str | None,
    _column_option("The positive class. Default: the greater number or the rarer text.", "CLASS"),
]
ReportClass = Annotated[
    str | None,
    _report_option("The class whose rate is reported. Default: the positive class.", "CLASS"),
]


def _collect_file_options(
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    sheet: SheetName = None,
    decimal: Decimal = None,
    dates: Dates = None,
    blank: MissingValues = None,
    exact_text: ExactText = False,
    min_year: MinYear = None,
    no_header: NoHeader = False,
) -> FileOptions:
    return FileOptions(
        encoding, separator, sheet, decimal, dates, blank or (), exact_text, min_year, not no_header
    )


def _expand_parameter(name: str, collect_options: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a decorator that replaces parameter `name` with those of `collect_options`."""
    group_parameters = signature(collect_options).parameters

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            options = collect_options(**{key: arguments.pop(key) for key in group_parameters})
            command(**arguments, **{name: options})

        parameters = {**signature(command).parameters, **group_parameters}
        del parameters[name]
        keyword_parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters.values()
        ]
        # Required parameters come first in the help.
        keyword_parameters.sort(key=lambda parameter: parameter.default is not parameter.empty)
        run_command.__signature__ = Signature(keyword_parameters)  # type: ignore[attr-defined]
        return run_command

    return decorate


def _repeatable_column_option(help: str) -> Any:
    return _column_option(f"{help} Repeatable.", "COLUMN")


def _collect_column_roles(
    target: Annotated[
        str, typer.Option("--target", "-t", metavar="COLUMN", help="The column to predict.")
    ],
    drop: Annotated[list[str] | None, _repeatable_column_option("Exclude this column.")] = None,
    keep: Annotated[
        list[str] | None, _repeatable_column_option("Use this column even if it looks like an ID.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _repeatable_column_option("Read this column as categorical.")
    ] = None,
    numeric: Annotated[
        list[str] | None, _repeatable_column_option("Read this column as numeric.")
    ] = None,
    increasing: Annotated[
        list[str] | None,
        _repeatable_column_option("Constrain the prediction to increase with it."),
    ] = None,
    decreasing: Annotated[
        list[str] | None,
        _repeatable_column_option("Constrain the prediction to decrease with it."),
    ] = None,
    weight: Annotated[str | None, _column_option("The column of sample weights.", "COLUMN")] = None,
) -> ColumnRoles:
    return ColumnRoles(**_drop_unset(**locals()))


def _drop_unset(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _collect_training_overrides(
    target: Annotated[
        str | None, typer.Option("--target", "-t", metavar="COLUMN", help=_STORED_DEFAULT_HELP)
    ] = None,
    weight: Annotated[str | None, typer.Option(metavar="COLUMN", help=_STORED_DEFAULT_HELP)] = None,
    holdout: Annotated[float | None, typer.Option(help=_STORED_DEFAULT_HELP)] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, max=2**32 - 1, metavar="INTEGER", help=_STORED_DEFAULT_HELP)
    ] = None,
) -> dict[str, Any]:
    return _drop_unset(**locals())


def _collect_estimator_parameters(
    max_depth: Annotated[int | None, _tree_option("0 is no limit. Default: 4 for a tree.")] = None,
    max_leaf_nodes: Annotated[
        int | None, _tree_option("Maximum leaves. Removes the default depth limit.")
    ] = None,
    ccp_alpha: Annotated[
        Any,
        _number_or_string_option("Pruning strength. 0 is none. Default: cv-1se.", "cv|cv-1se|X"),
    ] = None,
    cv: Annotated[
        int | None, _tree_option("Cross-validation folds for pruning. Default: 5.")
    ] = None,
    scoring: Annotated[
        str | None, _tree_option("The scikit-learn scorer for pruning or early stopping.", "NAME")
    ] = None,
    criterion: Annotated[
        str | None,
        _tree_option("gini, entropy, gain_ratio; squared_error, absolute_error, poisson.", "NAME"),
    ] = None,
    min_samples_leaf: Annotated[
        Any, _number_or_string_option("Minimum samples in a leaf.", "N|FRACTION")
    ] = None,
    min_samples_split: Annotated[
        Any, _number_or_string_option("Minimum samples to split a node.", "N|FRACTION")
    ] = None,
    min_weight_fraction_leaf: Annotated[
        float | None, _tree_option("Minimum fraction of the total weight in a leaf.")
    ] = None,
    min_impurity_decrease: Annotated[float | None, _tree_option("Minimum gain of a split.")] = None,
    max_features: Annotated[
        Any, _number_or_string_option("Features sampled per node.", "N|FRACTION|sqrt")
    ] = None,
    splitter: Annotated[
        Literal["best", "random"] | None, _tree_option("How thresholds are selected.")
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        _tree_option("Equal class totals, or one class's weight. Repeatable.", "balanced|CLASS=X"),
    ] = None,
    cost_matrix: Annotated[
        list[str] | None,
        _tree_option(
            "The cost of misclassifying a class. Default: 1. Repeatable.",
            "TRUE[:PREDICTED]=X",
            "--cost",
        ),
    ] = None,
    forced_splits: Annotated[
        str | None,
        _tree_option('The top splits, such as {"feature": "age", "threshold": 40}.', "JSON|FILE"),
    ] = None,
    feature_min_depth: Annotated[
        list[str] | None,
        _tree_option("Exclude a column above this depth; the root is 0. Repeatable.", "COLUMN=N"),
    ] = None,
    missing: Annotated[
        str | None, _tree_option("Missing values: learn, surrogate or fractional.", "NAME")
    ] = None,
    max_surrogates: Annotated[int | None, _tree_option("Maximum surrogates per split.")] = None,
    categorical_split: Annotated[
        str | None, _tree_option("regularized, subset or multiway.", "NAME")
    ] = None,
    min_category_size: Annotated[
        int | None, _tree_option("Categories with fewer samples are grouped.")
    ] = None,
    max_bins: Annotated[
        int | None, _tree_option("Bins per feature; 0 is exact. Boosting: 255.")
    ] = None,
    device: Annotated[str | None, _tree_option("auto, cpu, cuda or cuda:N.", "NAME")] = None,
    n_jobs: Annotated[int | None, _tree_option("CPU threads. Default: all.")] = None,
    n_estimators: Annotated[
        int | None, _ensemble_option("Trees, or rounds. Default: 100 trees; rounds by validation.")
    ] = None,
    max_samples: Annotated[
        Any,
        _ensemble_option(
            "Forest: bootstrap samples per tree.", "N|FRACTION", parser=_parse_number_or_string
        ),
    ] = None,
    bootstrap: Annotated[
        bool | None, _ensemble_option("Forest: use bootstrap samples. Default: yes.")
    ] = None,
    oob_score: Annotated[
        bool | None, _ensemble_option("Forest: compute the out-of-bag score.", None, "--oob-score")
    ] = None,
    learning_rate: Annotated[
        float | None, _ensemble_option("Boosting: shrinkage. With --n-estimators: 0.1.")
    ] = None,
    loss: Annotated[
        str | None,
        _ensemble_option("Boosting: such as huber, quantile, poisson, gamma, tweedie.", "NAME"),
    ] = None,
    alpha: Annotated[
        float | None, _ensemble_option("Boosting: the quantile. Default: 0.9.")
    ] = None,
    tweedie_power: Annotated[
        float | None, _ensemble_option("Boosting: the power of --loss tweedie. Default: 1.5.")
    ] = None,
    subsample: Annotated[
        float | None, _ensemble_option("Boosting: fraction of samples per round.")
    ] = None,
    l2_regularization: Annotated[
        float | None, _ensemble_option("Boosting: L2 penalty on leaf values.")
    ] = None,
    l1_regularization: Annotated[
        float | None, _ensemble_option("Boosting: L1 penalty on leaf values.")
    ] = None,
    max_features_per_tree: Annotated[
        Any,
        _ensemble_option(
            "Boosting: features sampled per tree.", "N|FRACTION", parser=_parse_number_or_string
        ),
    ] = None,
    interaction_cst: Annotated[
        Any,
        _ensemble_option(
            "Boosting: pairwise, no_interactions, or groups of columns that may interact.",
            "A,B;C,D",
            parser=_parse_interactions,
        ),
    ] = None,
    category_smoothing: Annotated[
        float | None, _ensemble_option("Boosting: regularizes categorical splits.")
    ] = None,
    n_iter_no_change: Annotated[
        int | None, _ensemble_option("Boosting: stop after this many rounds without improvement.")
    ] = None,
    validation_fraction: Annotated[
        float | None, _ensemble_option("Boosting: fraction of samples for early stopping.")
    ] = None,
    tol: Annotated[
        float | None,
        _ensemble_option("Boosting: minimum improvement, as a fraction of the best loss."),
    ] = None,
) -> dict[str, Any]:
    return _drop_unset(**locals())


_binning_option, _scorecard_option = map(_make_option_factory, ("The bins", "The scorecard"))
StabilityPath = Annotated[
    Path | None,
    _report_option("Later data for a scorecard's population stability. Needs no target.", "FILE"),
]


def _repeatable_binning_option(help: str, metavar: str) -> Any:
    return _binning_option(f"{help} Repeatable.", metavar)


def _collect_binning_options(
    max_bins: Annotated[
        list[str] | None, _repeatable_binning_option("Bins per feature. Default: 10.", "N|COLUMN=N")
    ] = None,
    min_samples_leaf: Annotated[
        Any,
        _binning_option(
            "Minimum samples in a bin. Default: 0.05.", "N|FRACTION", parser=_parse_number_or_string
        ),
    ] = None,
    monotonic: Annotated[
        bool | None,
        _binning_option("Make all rates monotonic, or none. Default: chosen per feature."),
    ] = None,
    peak: Annotated[
        list[str] | None, _repeatable_binning_option("Rates rise and then fall.", "COLUMN")
    ] = None,
    valley: Annotated[
        list[str] | None, _repeatable_binning_option("Rates fall and then rise.", "COLUMN")
    ] = None,
    special: Annotated[
        list[str] | None, _repeatable_binning_option("A value with its own bin.", "VALUE")
    ] = None,
    cuts: Annotated[
        list[str] | None, _repeatable_binning_option("Fixed bin edges.", "COLUMN=A,B")
    ] = None,
    group: Annotated[
        list[str] | None, _repeatable_binning_option("Categories that form a bin.", "COLUMN=A,B")
    ] = None,
    event: Annotated[
        str | None, _column_option("The positive class, as fit --label.", "CLASS")
    ] = None,
    min_category_size: Annotated[
        int | None, _column_option("Categories with fewer samples are grouped.")
    ] = None,
) -> BinningOptions:
    parameters = _drop_unset(
        min_samples_leaf=min_samples_leaf, event=event, min_category_size=min_category_size
    )
    lists = peak, valley, max_bins, special, cuts, group
    return BinningOptions(parameters, monotonic, *(values or () for values in lists))


def _collect_scorecard_options(
    points: Annotated[float, _scorecard_option("The score at odds of --odds to 1.")] = 600,
    odds: Annotated[float, _scorecard_option("The odds against the event at --points.")] = 50,
    pdo: Annotated[float, _scorecard_option("The points that double the odds.")] = 20,
    decimals: Annotated[
        int, _scorecard_option("Decimals of each bin's points.", min=0, max=15)
    ] = 0,
    min_iv: Annotated[
        float, _scorecard_option("Drop features with a lower information value.", min=0)
    ] = 0.02,
    set_points: Annotated[
        list[str] | None, _scorecard_option("Replace a bin's points. Repeatable.", "COLUMN:BIN=X")
    ] = None,
) -> ScorecardOptions:
    return ScorecardOptions((points, odds, pdo), decimals, min_iv, set_points or ())


def _collect_export_options(
    max_depth: Annotated[
        int | None, typer.Option(help="Maximum depth shown in text, dot or svg.")
    ] = None,
    dialect: Annotated[
        str | None,
        _sql_option(
            "sqlite, duckdb, postgres, mysql, spark, bigquery, snowflake or sqlserver.", "NAME"
        ),
    ] = None,
    result: Annotated[
        str | None,
        _sql_option("prediction, probability, leaf (a tree) or raw (an ensemble).", "NAME"),
    ] = None,
    label: Annotated[
        str | None, _sql_option("The class whose probability is returned.", "CLASS")
    ] = None,
    target_number: Annotated[
        int | None, _sql_option("The output index of a multi-output model.", min=0)
    ] = None,
    dtype: Annotated[
        Literal["float64", "float32"] | None,
        typer.Option(help="The input type of ONNX or Treelite. Default: float64."),
    ] = None,
) -> dict[str, Any]:
    return _drop_unset(
        max_depth=max_depth,
        dialect=dialect,
        result=result,
        label=label,
        output=target_number,
        dtype=dtype,
    )


add_file_options = _expand_parameter("options", _collect_file_options)
add_training_overrides = _expand_parameter("overrides", _collect_training_overrides)
add_column_roles = _expand_parameter("roles", _collect_column_roles)
add_estimator_parameters = _expand_parameter("parameters", _collect_estimator_parameters)
add_binning_options = _expand_parameter("binning", _collect_binning_options)
add_scorecard_options = _expand_parameter("card_options", _collect_scorecard_options)
add_export_options = _expand_parameter("options", _collect_export_options)
