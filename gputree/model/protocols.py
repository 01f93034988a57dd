"""What prediction reads of a `Tree`, which imports the prediction modules for its own methods."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from scipy.sparse import csr_array

from gputree_kernels.core.arrays import Array


@dataclass(frozen=True)  # Makes the attributes read-only for type checkers.
class TreeView(Protocol):
    """A tree or packed trees. `Tree` documents the attributes."""

    n_features: int
    node_count: int
    n_roots: int
    max_depth: int
    missing: str
    parent: Array
    feature: Array
    threshold: Array
    blank_branch: Array
    is_leaf: Array
    bounds: Array
    node_values: Array
    leaf_shares: csr_array
    leaf_classes: Any
    levels: Any
    surrogates: Any
    topology: Any

    def compute_branch_fractions(self) -> Array: ...
