"""Category codes, and detection of text columns that hold numbers, dates or IDs.

A *category* is a distinct value of a categorical feature, normalized to `str`, `int`, `float` or
`bool`. Its *code* is the integer that represents it in a `Table`.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from decimal import Decimal
from itertools import compress, repeat
from numbers import Real
from typing import Any

import numpy as np

from gputree.data.adapters.arrays import is_missing
from gputree.data.adapters.dictionary import DictionaryEncodedColumn
from gputree.data.schema import Category, Column
from gputree.data.validation import EXACT_INTEGER_LIMIT, make_precision_error
from gputree_kernels.core.arrays import Array, get_namespace, to_host

# A column with fewer distinct values is accepted as categorical, whatever the values look like.
HIGH_CARDINALITY = 20
_NORMALIZED_TYPES = frozenset({str, int, bool, type(None)})

# A leading zero, as in "007", marks a category. An empty string among numbers is a missing value.
_NUMBER_PATTERN = re.compile(
    r"\s*[+-]?(((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)\s*|\s*",
    re.IGNORECASE | re.ASCII,
)
_DATE_PATTERN = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})($|[ T])")
_ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(rownames?|index|unnamed: 0|__index_level_\d+__)$)"
    r"|[a-z](Id|ID)$|(编号|序号)$"
)
_BOUND = r"-?(?:inf|[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?)"
_INTERVAL_PATTERN = re.compile(rf"([(\[])({_BOUND}), ({_BOUND})([)\]])")

# The opening bracket, the two bounds and the closing bracket of a numeric interval.
type _IntervalKey = tuple[str, float, float, str]


def has_bytes(data: DictionaryEncodedColumn) -> bool:
    return any(issubclass(value_type, bytes) for value_type in set(map(type, data.dictionary)))


def normalize_categories(
    data: DictionaryEncodedColumn, description: str
) -> DictionaryEncodedColumn:
    """Convert each value to a `Category`, or to None if it is missing.

    Equal values from different libraries then compare equal. `description` names the column in
    error messages.
    """
    if set(map(type, data.dictionary)) <= _NORMALIZED_TYPES:
        return data
    dictionary = [
        _normalize_category(value, data.kind != "values", description) for value in data.dictionary
    ]
    return data._replace(dictionary=dictionary)


def _normalize_category(value: Any, has_category_dtype: bool, description: str) -> Category | None:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Real | Decimal):
        number: Any = value
        return int(number) if abs(number) != np.inf and int(number) == number else float(number)
    if has_category_dtype or hasattr(value, "closed") or hasattr(value, "freqstr"):
        return str(value)  # pandas' intervals and periods, for example.
    raise TypeError(f"{description} holds a {type(value).__name__}, which is not text or a number.")


def match_intervals(data: DictionaryEncodedColumn, column: Column) -> DictionaryEncodedColumn:
    """Replace each pandas interval by the category of the fitted `column` that equals it.

    An interval's category is its text, and pandas writes `(0, 10]` as `(0.0, 10.0]` once a column
    has held missing values. So the bounds are compared as numbers.
    """
    if not any(hasattr(value_type, "closed") for value_type in set(map(type, data.dictionary))):
        return data
    category_by_key = column.convert_categories(_index_intervals)

    def match_value(value: Any) -> Any:
        if hasattr(value, "closed") and (text := str(value)) not in column.code_by_category:
            return category_by_key.get(_parse_interval(text), value)
        return value

    return data._replace(dictionary=list(map(match_value, data.dictionary)))


def _index_intervals(categories: list[Category]) -> dict[_IntervalKey, Category]:
    return {key: category for category in categories if (key := _parse_interval(str(category)))}


def _parse_interval(text: str) -> _IntervalKey | None:
    if (match := _INTERVAL_PATTERN.fullmatch(text)) is None:
        return None
    # Integer bounds stay `int`, since `float` would merge those above 2**53.
    left, right = (
        int(bound) if bound.lstrip("-").isdecimal() else float(bound) for bound in match.group(2, 3)
    )
    return match[1], left, right, match[4]


def count_category_samples(
    data: DictionaryEncodedColumn, sample_mask: Array | None
) -> dict[Category, int]:
    """Count the samples of each category, among those in `sample_mask` if it is given."""
    indices = data.indices if sample_mask is None else data.indices[sample_mask]
    xp = get_namespace(indices)
    shifted = indices.astype(np.intp)
    shifted += 1
    counts = to_host(xp.bincount(shifted, minlength=len(data.dictionary) + 1))[1:].tolist()
    sample_counts: dict[Any, int] = dict(
        compress(zip(data.dictionary, counts, strict=True), counts)
    )
    if len(sample_counts) < np.count_nonzero(counts):  # The dictionary has duplicates.
        sample_counts = dict.fromkeys(sample_counts, 0)
        for category, count in compress(zip(data.dictionary, counts, strict=True), counts):
            sample_counts[category] += count
    sample_counts.pop(None, None)
    return sample_counts


def fit_ordered_column(data: DictionaryEncodedColumn) -> Column:
    """Assign codes in the declared order of the categories."""
    categories = tuple(value for value in dict.fromkeys(data.dictionary) if value is not None)
    return Column("ordered", categories, tuple(range(len(categories))))


def sort_categories(categories: Collection[Category]) -> tuple[Category, ...]:
    """Sort numbers before text."""
    texts = [category for category in categories if type(category) is str]
    numbers: list[Any] = [category for category in categories if type(category) is not str]
    return (*sorted(numbers), *sorted(texts))


def fit_categorical_column(
    sample_counts: dict[Category, int], min_size: int, unmerged_categories: frozenset[Any]
) -> Column:
    """Assign codes in sorted order.

    Categories with fewer than `min_size` samples share the last code, except for
    `unmerged_categories`.
    """
    categories = sort_categories(sample_counts)
    is_frequent = (
        np.fromiter(map(sample_counts.__getitem__, categories), np.int64, len(categories))
        >= min_size
    )
    is_frequent[
        [categories.index(value) for value in unmerged_categories if value in sample_counts]
    ] = True
    codes = np.where(is_frequent, np.cumsum(is_frequent) - 1, np.count_nonzero(is_frequent))
    return Column("category", categories, tuple(codes.tolist()))


def encode_categories(data: DictionaryEncodedColumn, column: Column) -> Array:
    """Return each row's code, or NaN for a missing value or an unseen category."""
    return data.gather(get_category_codes(data.dictionary, column))


def get_category_codes(values: list[Any], column: Column) -> Array:
    """Return the code of each of `values` as a float, or NaN if `column` lacks it."""
    codes = map(column.code_by_category.get, values, repeat(np.nan))
    return np.fromiter(codes, column.float_codes.dtype, len(values))


def is_number(value: Category | None) -> bool:
    """Whether `value` is a number, is missing, or is text that parses as either."""
    return not isinstance(value, str) or _NUMBER_PATTERN.fullmatch(value) is not None


def are_numbers(values: Collection[Category]) -> bool:
    return all(map(is_number, values)) and any(str(value).strip() for value in values)


def is_date_text(value: Category) -> bool:
    return isinstance(value, str) and _DATE_PATTERN.match(value) is not None


def parse_numbers(data: DictionaryEncodedColumn, column_name: object, training: bool) -> Array:
    """Parse each row's value as float64. Non-numeric text becomes NaN."""
    texts = list(map(_to_number_text, data.dictionary))
    numbers = np.fromiter(map(float, texts), np.float64, len(texts))
    if training:
        is_large = np.abs(numbers) >= EXACT_INTEGER_LIMIT
        if len(set(map(Decimal, compress(texts, is_large)))) > len(np.unique(numbers[is_large])):
            raise make_precision_error(column_name)
    return data.gather(numbers)


def _to_number_text(value: Category | None) -> str:
    if value is None or not is_number(value):
        return "nan"
    return str(int(value) if isinstance(value, bool) else value).strip() or "nan"


def has_id_cardinality(n_categories: int, n_non_missing: int) -> bool:
    """Whether there are so many categories per non-missing row that they identify the rows."""
    return n_categories >= HIGH_CARDINALITY and 2 * n_categories > n_non_missing


def is_categorical_id(name: str, n_distinct: int, n_non_missing: int) -> bool:
    """Whether a categorical column is an ID, judging by its cardinality and its name."""
    has_id_name = _ID_NAME_PATTERN.search(name) is not None
    return has_id_cardinality(n_distinct, n_non_missing) or (
        has_id_name and n_distinct == n_non_missing > 2
    )


def is_integer_id(name: str, values: Array, min_density: float = 1.0) -> bool:
    """Whether integer `values` are mostly distinct with an ID-like name, or are row numbers.

    Row numbers are distinct and cover at least the fraction `min_density` of their range. It is
    below 1 if `values` is a subset of the rows.
    """
    if _ID_NAME_PATTERN.search(name):
        return 2 * len(np.unique(values)) > len(values)
    if len(values) < HIGH_CARDINALITY:
        return False
    span = int(values.max()) - int(values.min()) + 1
    return min_density * span <= len(values) <= span and len(np.unique(values)) == len(values)
