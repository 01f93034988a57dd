"""Split search on a sparse table, whose zeros are one implicit bin per column.

entry
    A stored value, as `bin << 32 | row`. Bins are numbered consecutively over all columns, so
    entries sort by column and then by value.
zero bin
    The bin of a column's unstored values. A column without any may use any bin for them.
slot
    What a search needs of a row's sample: the key of its node, and its two statistics.
"""
