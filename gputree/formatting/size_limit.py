"""The limit on the length of an export, which is enforced before it exhausts memory."""

from __future__ import annotations

from collections.abc import Iterable

MAX_CHARACTERS = 200_000_000


def check_size(n_characters: float) -> None:
    if n_characters > MAX_CHARACTERS:
        raise ValueError(
            f"The export of this model exceeds the limit of {MAX_CHARACTERS:,} characters. "
            "Prune a tree, for example with prune(n_leaves=1000), or fit a smaller ensemble."
        )


def collect_within_limit(fragments: Iterable[str]) -> list[str]:
    """Return `fragments` as a list. Raise as soon as their length exceeds `MAX_CHARACTERS`."""
    collected, size = [], 0
    for fragment in fragments:
        collected.append(fragment)
        size += len(fragment)
        if size > MAX_CHARACTERS:
            check_size(size)
    return collected
