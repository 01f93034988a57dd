"""Path-dependent TreeSHAP by Gauss-Legendre quadrature, in one depth-first pass per tree.

On the path to a leaf, let feature j have the *cover* z_j, the fraction of the training weight that
its splits send along the path, and the *match* o_j, the fraction of the explained row that they do.
A match is 0 or 1, except for a fractional missing value. With the *factor*
f_j(t) = (1 - t) z_j + t o_j, the leaf adds to the Shapley value of feature i

    leaf_value * integral from 0 to 1 of (o_i - z_i) / f_i(t) * product over j of f_j(t) dt.

The integrand is a polynomial whose degree is below the number of features on the path, so half as
many quadrature points integrate it exactly. The products are built on the way down, and summed over
each subtree on the way up. An edge credits its feature for its whole subtree, and cancels what the
previous edge of that feature credited there. Every factor is in (0, 1], so any depth is stable.

The innermost loops are over rows: SIMD lanes on the CPU, and the threads of a warp on a GPU. A
thread accesses only its own rows, so the group never synchronizes.
"""

from __future__ import annotations

from typing import NamedTuple

from gputree_kernels.core.arrays import Array, StructArray
from gputree_kernels.core.layout import NO_BRANCH
from gputree_kernels.core.primitives import multiply_unfused, to_int64, to_uint64
from gputree_kernels.core.thread_group import ThreadGroup
from gputree_kernels.jit import device_function
from gputree_kernels.predict.general import GeneralLayout, find_branch


class ShapModel(NamedTuple):
    """The trees of one output. The per-node arrays are in the order of `layout`."""

    layout: GeneralLayout
    edges: StructArray
    roots: Array
    # A leaf's value. At a split, 0 if all its leaves have the value 0, which skips the subtree.
    values: Array
    features: Array  # The row of the output for each row of the input.
    points: Array
    weights: Array
    is_fractional: bool


class PathState(NamedTuple):
    """The state of each level of the current path. As a kernel argument, it is per worker."""

    branches: Array  # (level, row): the branch that the row takes at the node.
    matches: Array  # (level, row)
    products: Array  # (level, point, row): the quadrature weight times the factors so far.
    inverses: Array  # (level, point, row): 1 over the factor of the edge's feature.
    subtree_sums: Array  # (level, point, row): the sum of value times product over the leaves.


@device_function
def _iter_rows(group: ThreadGroup, n_rows: int) -> range:
    return range(to_uint64(group.get_rank()), to_uint64(n_rows), to_uint64(group.get_size()))


@device_function
def _find_branches(
    group: ThreadGroup, model: ShapModel, node_id: int, columns: Array, start: int, out: Array
) -> None:
    node, condition = model.layout.nodes[node_id], model.layout.conditions[node_id]
    missing_branch = NO_BRANCH if model.is_fractional else to_int64(node["default_branch"])
    if condition["n_categories"] == 0 and node["first_surrogate"] == node["last_surrogate"]:
        # Unlike `find_branch`, this loop vectorizes.
        values, threshold = columns[condition["column"]][start:], condition["threshold"]
        for row in _iter_rows(group, len(out)):
            value = values[row]
            out[row] = to_int64(value > threshold) if value == value else missing_branch
    else:
        for row in _iter_rows(group, len(out)):
            branch = find_branch(model.layout, node_id, columns.T, start + to_int64(row))
            out[row] = missing_branch if branch == NO_BRANCH else branch


@device_function
def _update_matches(
    group: ThreadGroup, model: ShapModel, state: PathState, node_id: int, level: int, n_rows: int
) -> None:
    node = model.layout.nodes[node_id]
    branch, fraction = node_id - model.layout.nodes[node["parent"]]["first_child"], node["fraction"]
    branches, matches = state.branches[level - 1], state.matches[level]
    previous_matches = state.matches[model.edges[node_id]["previous_level"]]
    for row in _iter_rows(group, n_rows):
        match = fraction if branches[row] == NO_BRANCH else 1.0 if branches[row] == branch else 0.0
        matches[row] = multiply_unfused(previous_matches[row], match)


@device_function
def _enter_split(
    group: ThreadGroup, model: ShapModel, state: PathState, node_id: int, level: int, n_rows: int
) -> None:
    """Replace the previous factor of the edge's feature in the products."""
    edge, matches = model.edges[node_id], state.matches[level]
    for point in range(len(model.points)):
        t = model.points[point]
        cover_term = multiply_unfused(1.0 - t, edge["cover"])
        products, parent_products = state.products[level, point], state.products[level - 1, point]
        inverses, sums = state.inverses[level, point], state.subtree_sums[level, point]
        previous_inverses = state.inverses[edge["previous_level"], point]
        for row in _iter_rows(group, n_rows):
            factor = cover_term + multiply_unfused(t, matches[row])
            ratio = multiply_unfused(factor, previous_inverses[row])
            products[row] = multiply_unfused(parent_products[row], ratio)
            inverses[row], sums[row] = 1.0 / factor, 0.0


@device_function
def _leave_split(
    group: ThreadGroup, model: ShapModel, state: PathState, node_id: int, level: int, out: Array
) -> None:
    """Add the edge's credit to `out`, and the subtree's sums to the parent's."""
    edge = model.edges[node_id]
    cover, previous_cover = edge["cover"], edge["previous_cover"]
    matches, previous_matches = state.matches[level], state.matches[edge["previous_level"]]
    for point in range(len(model.points)):
        sums, parent_sums = state.subtree_sums[level, point], state.subtree_sums[level - 1, point]
        inverses = state.inverses[level, point]
        previous_inverses = state.inverses[edge["previous_level"], point]
        for row in _iter_rows(group, len(out)):
            credit = multiply_unfused(matches[row] - cover, inverses[row]) - multiply_unfused(
                previous_matches[row] - previous_cover, previous_inverses[row]
            )
            subtree_sum = sums[row]
            out[row] += multiply_unfused(subtree_sum, credit)
            parent_sums[row] += subtree_sum


@device_function
def _add_leaf(
    group: ThreadGroup, model: ShapModel, state: PathState, node_id: int, level: int, out: Array
) -> None:
    """Fuse `_enter_split` and `_leave_split` for a leaf, where the division cancels."""
    edge, value = model.edges[node_id], model.values[node_id]
    cover, previous_cover = edge["cover"], edge["previous_cover"]
    matches, previous_matches = state.matches[level], state.matches[edge["previous_level"]]
    for point in range(len(model.points)):
        t = model.points[point]
        cover_term = multiply_unfused(1.0 - t, cover)
        parent_products = state.products[level - 1, point]
        parent_sums = state.subtree_sums[level - 1, point]
        previous_inverses = state.inverses[edge["previous_level"], point]
        for row in _iter_rows(group, len(out)):
            match, previous_inverse = matches[row], previous_inverses[row]
            ratio = multiply_unfused(cover_term + multiply_unfused(t, match), previous_inverse)
            credit = match - cover - multiply_unfused(previous_matches[row] - previous_cover, ratio)
            parent_product = parent_products[row]
            other_factors = multiply_unfused(parent_product, previous_inverse)
            out[row] += multiply_unfused(value, multiply_unfused(other_factors, credit))
            parent_sums[row] += multiply_unfused(value, multiply_unfused(parent_product, ratio))


@device_function
def _get_edge_feature(model: ShapModel, node_id: int) -> int:
    parent_id = model.layout.nodes[node_id]["parent"]
    return model.features[model.layout.conditions[parent_id]["column"]]


@device_function
def add_shap_values(
    item: int,
    group: ThreadGroup,
    model: ShapModel,
    columns: Array,
    out: Array,
    out_start: int,
    scratch: PathState,
) -> None:
    """Add the SHAP values of one block of rows to `out[:, out_start:]`.

    `columns` and `out` have a row per feature and a column per explained row.
    """
    worker, nodes = group.worker_id, model.layout.nodes
    state = PathState(
        scratch.branches[worker],
        scratch.matches[worker],
        scratch.products[worker],
        scratch.inverses[worker],
        scratch.subtree_sums[worker],
    )
    start = item * state.matches.shape[1]
    n_rows = min(state.matches.shape[1], columns.shape[1] - start)
    begin, end = out_start + start, out_start + start + n_rows
    for point in range(len(model.points)):
        for row in _iter_rows(group, n_rows):
            state.matches[0, row], state.products[0, point, row] = 1.0, model.weights[point]
            state.inverses[0, point, row], state.subtree_sums[0, point, row] = 1.0, 0.0
    for tree in range(len(model.roots)):
        node_id, level = to_int64(model.roots[tree]), to_int64(0)
        while True:
            is_split, is_skipped = nodes[node_id]["n_children"] > 0, model.values[node_id] == 0
            if level > 0 and not is_skipped:
                _update_matches(group, model, state, node_id, level, n_rows)
                if is_split:
                    _enter_split(group, model, state, node_id, level, n_rows)
                else:
                    credits = out[_get_edge_feature(model, node_id)][begin:end]
                    _add_leaf(group, model, state, node_id, level, credits)
            if is_split and not is_skipped:
                branches = state.branches[level][:n_rows]
                _find_branches(group, model, node_id, columns, start, branches)
                node_id, level = to_int64(nodes[node_id]["first_child"]), level + 1
                continue
            while level > 0:
                parent_id = to_int64(nodes[node_id]["parent"])
                if node_id + 1 < nodes[parent_id]["first_child"] + nodes[parent_id]["n_children"]:
                    break
                node_id, level = parent_id, level - 1
                if level > 0:
                    credits = out[_get_edge_feature(model, node_id)][begin:end]
                    _leave_split(group, model, state, node_id, level, credits)
            if level == 0:
                break
            node_id += 1
