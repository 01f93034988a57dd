"""Detection of Dask collections, without importing Dask."""

from __future__ import annotations


def is_dask_collection(values: object) -> bool:
    return type(values).__module__.startswith("dask")


def is_dask_frame(values: object) -> bool:
    """Whether `values` is a Dask data frame or series, whose rows have an index."""
    return is_dask_collection(values) and hasattr(type(values), "divisions")
