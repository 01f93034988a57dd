"""Validation of the options of exports, tables and reports, and of the names in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np


def check_at_least(name: str, value: object, minimum: int, *, allow_none: bool = False) -> None:
    if value is None and allow_none:
        return
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


Names = Iterable[Any] | None


def replace_names(parameter: str, default: Iterable[Any], replacements: Names) -> list[Any]:
    """Return `replacements`, or `default` if None, as Python scalars. Errors name `parameter`."""
    names = list(default)
    if replacements is not None:
        if isinstance(replacements, str) or not isinstance(replacements, Iterable):
            raise ValueError(f"{parameter} must be a list of names, not {replacements!r}.")
        n_expected, names = len(names), list(replacements)
        if len(names) != n_expected:
            raise ValueError(f"{parameter} must hold {n_expected} names, not {len(names)}.")
    numpy_scalar = np.number | np.bool_ | np.str_
    return [name.item() if isinstance(name, numpy_scalar) else name for name in names]


def make_name_lookup(parameter: str, names: Iterable[str]) -> Callable[[object], int | None]:
    """Return a function that gives the index of a name in `names`, or None if it is absent.

    That function raises for a name that occurs more than once. Its error names `parameter`.
    """
    indices = defaultdict(list)
    for index, name in enumerate(names):
        indices[name].append(index)

    def find_index(name: object) -> int | None:
        matches = indices.get(name, []) if isinstance(name, str) else []
        if len(matches) > 1:
            raise ValueError(
                f"{parameter} names {name!r}, but {len(matches)} columns have that name. "
                "Rename them."
            )
        return matches[0] if matches else None

    return find_index
