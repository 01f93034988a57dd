"""Row counts of the categories in raw input, before encoding merges or drops any."""

from __future__ import annotations

from gputree.data.adapters.columns import ColumnParseOptions, read_column_data
from gputree.data.adapters.dictionary import DictionaryEncodedColumn
from gputree.data.adapters.source import Source
from gputree.data.categories import count_category_samples, normalize_categories
from gputree.data.schema import Category
from gputree_kernels.core.arrays import Array, to_host


def count_categories(
    source: Source, feature: int, row_mask: Array | None = None
) -> dict[Category, int]:
    """Count the rows of each category of a column. `row_mask` selects rows, on the host."""
    options = ColumnParseOptions(source.column_names[feature], training=False, is_categorical=True)
    column_data = read_column_data(source.get_column(feature), options)
    if not isinstance(column_data, DictionaryEncodedColumn):
        return {}  # All values are missing, in a datetime dtype.
    host_column = column_data._replace(indices=to_host(column_data.indices))
    return count_category_samples(normalize_categories(host_column, options.description), row_mask)
