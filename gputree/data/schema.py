"""`Schema`: how a fitted model encodes each feature, so that later inputs get the same numbers.

For a model that the command line fitted, the schema also has the text formats of the training
file (`TrainingFile`), so that later files are parsed in the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gputree.data.notation import DateOrder, DecimalMark
from gputree_kernels.core.arrays import Array

type Category = str | int | float | bool
type ColumnKind = Literal["number", "category", "ordered", "date", "datetime", "duration"]

CATEGORY_TYPES: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool}
_FLOAT32_CODE_LIMIT = 2**24


class _ColumnFields(NamedTuple):
    kind: ColumnKind = "number"
    labels: tuple[Category, ...] = ()
    codes: tuple[int, ...] = ()
    time_zone: str | None = None
    is_bytes: bool = False
    omitted_types: tuple[str, ...] = ()


class Column(_ColumnFields):
    """How the values of one feature are encoded as the numbers that splits compare.

    Attributes
    ----------
    kind : {"number", "category", "ordered", "date", "datetime", "duration"}
        - "number": the value itself.
        - "category": the category's code. Splits list codes, and an unseen category is missing.
        - "ordered": the same, but splits compare the code with a threshold.
        - "date": days since 1970-01-01.
        - "datetime": microseconds since 1970-01-01, in UTC if the column has a time zone.
        - "duration": microseconds.
    labels : tuple of str, int, float or bool
        The categories. Empty unless `kind` is "category" or "ordered".
    codes : tuple of int
        The code of each category. Categories that always take the same branch share a code.
    time_zone : str or None
        The time zone of a "datetime" column.
    is_bytes : bool
        Whether training decoded the categories from bytes.
    omitted_types : tuple of str
        The type names of the categories that `save` omitted because no split lists them. The other
        categories keep their codes, so `codes` then has gaps.
    """

    def __getstate__(self) -> None:
        """Exclude the cached properties from pickles."""

    @property
    def is_categorical(self) -> bool:
        """Whether the feature has categories, ordered or not."""
        return self.kind in ("category", "ordered")

    @cached_property
    def n_categories(self) -> int:
        """The number of codes if `kind` is "category", else 0."""
        return max(self.codes, default=-1) + 1 if self.kind == "category" else 0

    @cached_property
    def code_by_category(self) -> dict[Category | None, int]:
        return dict(zip(self.labels, self.codes, strict=True))

    @cached_property
    def category_types(self) -> frozenset[type]:
        """The types of the training categories, including the omitted ones."""
        omitted = (CATEGORY_TYPES[name] for name in self.omitted_types)
        return frozenset(map(type, self.labels)).union(omitted)

    @cached_property
    def float_codes(self) -> Array:
        """`codes` as float32 if that is exact, else as float64."""
        fits_float32 = max(self.codes, default=0) < _FLOAT32_CODE_LIMIT
        return np.array(self.codes, np.float32 if fits_float32 else np.float64)

    def add_categories(self, codes: Mapping[Category, int]) -> Column:
        """Return a copy with these categories too, sorted as in training: numbers before text."""
        merged = dict(zip(self.labels, self.codes, strict=True)) | dict(codes)
        categories = tuple(sorted(merged, key=lambda value: (type(value) is str, value)))
        return self._replace(labels=categories, codes=tuple(merged[value] for value in categories))

    def convert_categories(self, convert: Callable[[list[Category]], Any]) -> Any:
        """Return `convert(list(labels))`, which is cached for each function `convert`."""
        cache = vars(self).setdefault("_converted", {})
        if convert not in cache:
            cache[convert] = convert(list(self.labels))
        return cache[convert]


NUMERIC_COLUMN = Column()


class ColumnFormat(NamedTuple):
    """The text format of one column. A field is None if training did not determine it."""

    name: str
    decimal_mark: DecimalMark | None = None
    unit: str | None = None  # "%", a currency sign, or "" for numbers that are not percentages.
    is_integer: bool = False
    date_order: DateOrder | None = None
    is_case_sensitive: bool = False  # Whether some categories differ only in case or spacing.


class TrainingFile(NamedTuple):
    """How the command line parsed the training file."""

    columns: tuple[ColumnFormat, ...]  # Every column of the file, in order.
    target: str
    weight: str | None = None
    missing_values: tuple[str, ...] = ()
    exact_text: bool = False
    min_year: int | None = None
    holdout: float = 0.0
    seed: int = 0
    offset: str | None = None


class _SchemaFields(NamedTuple):
    columns: tuple[Column, ...]
    names: tuple[str, ...] | None = None
    training_file: TrainingFile | None = None
    features_with_missing: tuple[int, ...] | None = None


class Schema(_SchemaFields):
    """The encoding of every feature of a fitted estimator: its `schema_` attribute.

    Attributes
    ----------
    columns : tuple of Column
        The encoding of each feature.
    names : tuple of str or None
        The feature names, if all column names were strings.
    training_file : TrainingFile or None
        The text formats of the training file. Only the command line sets it.
    features_with_missing : tuple of int or None
        The indices of the features that had missing values in training, or in the samples of an
        edit or of `recalibrate`. None if that is unknown, as in a `TreeBinner` and in model files
        before version 3.
    """

    def __getstate__(self) -> None:
        """Exclude the cached properties from pickles."""

    @cached_property
    def encoded_features(self) -> tuple[int, ...]:
        """The indices of the features whose kind is not "number"."""
        return tuple(index for index, column in enumerate(self.columns) if column.kind != "number")

    @cached_property
    def n_categories(self) -> tuple[int, ...] | None:
        """See `Table.n_categories`."""
        if not any(self.columns[index].n_categories for index in self.encoded_features):
            return None
        return tuple(column.n_categories for column in self.columns)
