"""The table type that `rules`, `splits`, `stability`, `table_` and `scorecard` return."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from typing import Any, ClassVar, NoReturn

import numpy as np

from gputree.formatting.text import compute_display_width, escape_unprintable, format_significant

MAX_ROWS_SHOWN = 100
_DEFAULT_DIGITS = 4


class ResultTable(list[dict[str, Any]]):
    """A list with one dict per row, which `pandas.DataFrame` and `polars.DataFrame` accept.

    `table["rate"]` returns one column as an array. The table prints aligned, and as HTML in
    notebooks.

    Parameters
    ----------
    columns : mapping of str to array-like of shape (n_rows,)
        The values of each column, by name.

    Attributes
    ----------
    columns : list of str
        The column names.

    Examples
    --------
    >>> from gputree import DecisionTreeClassifier
    >>> table = DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 1]).rules()
    >>> table[0]["rule"]
    'feature_0 <= 0.5'
    >>> table["rows"].tolist()
    [1, 2]
    """

    _DIGITS_BY_COLUMN: ClassVar[Mapping[str, int]] = {}

    def __init__(self, columns: Mapping[str, Any]) -> None:
        self.columns = list(columns)
        cells = [
            column.tolist() if isinstance(column, np.ndarray) else column
            for column in columns.values()
        ]
        super().__init__(
            [dict(zip(columns, row, strict=False)) for row in zip(*cells, strict=True)]
        )

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.columns:
            raise KeyError(f"Unknown column {key!r}. The columns are {', '.join(self.columns)}.")
        cells = [row[key] for row in self]
        is_numeric = all(isinstance(cell, int | float) for cell in cells)
        return np.array(cells) if is_numeric else np.fromiter(cells, object, len(cells))

    def to_pandas(self) -> Any:
        """Convert the table to a pandas data frame.

        Returns
        -------
        frame : pandas.DataFrame of shape (n_rows, n_columns)
            A mutable copy of the table.

        Examples
        --------
        >>> from gputree import DecisionTreeClassifier
        >>> table = DecisionTreeClassifier().fit([[0], [1], [2]], [0, 1, 1]).rules()
        >>> table.to_pandas().shape
        (2, 9)
        """
        import pandas

        return pandas.DataFrame(list(self), columns=self.columns)

    def __repr__(self) -> str:
        return "\n".join([self.as_text(MAX_ROWS_SHOWN), *self._format_footer()])

    def as_text(self, max_rows: int | None) -> str:
        """Format the table as aligned text.

        Parameters
        ----------
        max_rows : int or None
            The maximum number of rows to include. If None, all rows are included.

        Returns
        -------
        text : str
            A header line and one line per row, with floats rounded to 4 significant digits.

        Examples
        --------
        >>> from gputree import DecisionTreeRegressor
        >>> table = DecisionTreeRegressor().fit([[0], [1]], [2, 6]).rules()
        >>> print(table.as_text(max_rows=1))
        leaf  rule              prediction  rows  share  mean  low  high  lift
           1  feature_0 <= 0.5           2     1    0.5     2              0.5
        """
        lines, is_text = self._format_cells(max_rows)
        widths = [max(map(compute_display_width, column)) for column in zip(*lines, strict=True)]
        padded = ["  ".join(map(_pad_cell, line, widths, is_text)).rstrip() for line in lines]
        return "\n".join(padded)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        lines, is_text = self._format_cells()
        alignments = ["left" if is_text_column else "right" for is_text_column in is_text]
        rows = [
            "".join(
                f'<{tag} style="text-align: {alignment}">{escape(cell)}</{tag}>'
                for cell, alignment in zip(line, alignments, strict=True)
            )
            for tag, line in zip(["th"] + ["td"] * len(lines), lines, strict=False)
        ]
        # The CSS classes stop MathJax from parsing text between two dollar signs.
        start_tag = '<table class="tex2jax_ignore mathjax_ignore">'
        return (
            f"{start_tag}<tr>{'</tr><tr>'.join(rows)}</tr></table>{''.join(self._format_footer())}"
        )

    def _format_cells(
        self, max_rows: int | None = MAX_ROWS_SHOWN
    ) -> tuple[list[list[str]], list[bool]]:
        visible_rows = self[:max_rows]
        is_text = [any(isinstance(row[key], str) for row in visible_rows) for key in self.columns]
        digits = {key: self._DIGITS_BY_COLUMN.get(key, _DEFAULT_DIGITS) for key in self.columns}
        lines = [[_format_cell(row[key], digits[key]) for key in digits] for row in visible_rows]
        return [self.columns, *lines], is_text

    def _format_footer(self) -> list[str]:
        n_hidden = len(self) - MAX_ROWS_SHOWN
        return [f"... and {n_hidden:,} more rows"] * (n_hidden > 0)


def _reject_mutation(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError(
        "This table is read-only. Call replace_points() for a scorecard with other points, or "
        "to_pandas() for a copy that can be edited."
    )


class _ReadOnlyRow(dict[str, Any]):
    """A `dict` subclass, because data frame constructors accept no other mapping."""

    __setitem__ = __delitem__ = __ior__ = _reject_mutation
    clear = pop = popitem = setdefault = update = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


class ReadOnlyResultTable(ResultTable):
    """A table whose rows can be reordered, but not edited, added or removed."""

    def __init__(self, columns: Mapping[str, Any]) -> None:
        super().__init__(columns)
        list.__init__(self, list(map(_ReadOnlyRow, self)))

    __setitem__ = __delitem__ = __iadd__ = __imul__ = _reject_mutation
    append = clear = extend = insert = pop = remove = _reject_mutation

    def __reduce__(self) -> tuple[Any, ...]:
        """Bypass `extend`, which the default unpickling of a list calls."""
        return _restore_table, (type(self), list(self)), vars(self)


def _restore_table(cls: type[ResultTable], rows: list[dict[str, Any]]) -> ResultTable:
    table = cls.__new__(cls)
    list.__init__(table, rows)
    return table


def _format_cell(cell: object, digits: int) -> str:
    if isinstance(cell, float):
        return format_significant(cell, digits) if cell == cell else ""
    return escape_unprintable(cell)


def _pad_cell(cell: str, width: int, is_text: bool) -> str:
    padding = " " * (width - compute_display_width(cell))
    return cell + padding if is_text else padding + cell
