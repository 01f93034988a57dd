"""SHAP values of a tree or of packed trees. `gputree_kernels.shap` describes the algorithm."""

from __future__ import annotations

import math
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import roots_sh_legendre

from gputree.data.limits import check_available_memory
from gputree.data.table import Table, gather_columns, take_rows
from gputree.inspection.tree_outputs import ModelOutputs, TreeOutput
from gputree.model.layouts import build_compact_layout, build_general_layout
from gputree.model.predictor import select_device, upload_arrays
from gputree.model.tree import Tree
from gputree_kernels.backends.base import Device
from gputree_kernels.core.arrays import Array, allocate_aligned, get_namespace
from gputree_kernels.predict.tree_ops import sum_subtrees
from gputree_kernels.shap.paths import EDGE, describe_edges
from gputree_kernels.shap.quadrature import PathState, ShapModel, add_shap_values

CPU_ROWS_PER_ITEM = 128
MAX_SCRATCH_BYTES = 2**25  # Per worker. Very deep trees get fewer rows per item.
CHUNK_ELEMENTS = 2**22  # The input is converted to float64 in chunks of this size.


class _Explainer:
    """The arrays that the kernel needs for any output of `trees`."""

    def __init__(self, trees: Tree) -> None:
        layout, self.node_ids = build_general_layout(trees)
        features, self.layout = build_compact_layout(layout)
        self.features = features.astype(np.intp)
        edges = np.empty(trees.node_count, EDGE)
        describe_edges(
            trees.parent.astype(np.intp),
            trees.feature.astype(np.intp),
            trees.compute_branch_fractions(),
            trees.topology.depths,
            edges,
            np.empty(trees.max_depth + 1, np.intp),
            np.zeros(trees.n_features, np.intp),
        )
        self.edges = edges[self.node_ids]
        n_points = max((int(edges["n_path_features"].max()) + 1) // 2, 1)
        self.points, self.weights = roots_sh_legendre(n_points)

    def build_model(self, output: TreeOutput, out_rows: Array, device: Device) -> ShapModel:
        trees = output.trees
        leaf_counts = (trees.is_leaf & (output.node_values != 0)).astype(np.float64)
        sum_subtrees(trees.parent, leaf_counts.reshape(-1, 1))
        values = np.where(trees.is_leaf, output.node_values, leaf_counts)[self.node_ids]
        roots = np.arange(trees.n_roots)[output.tree_indices].copy()
        arrays = (self.edges, roots, values, out_rows, self.points, self.weights)
        return ShapModel._make(
            [
                upload_arrays(self.layout, device),
                *map(device.upload, arrays),
                trees.missing == "fractional",
            ]
        )


_EXPLAINERS: WeakKeyDictionary[Tree, _Explainer] = WeakKeyDictionary()


def compute_shap_values(outputs: ModelOutputs, table: Table, n_jobs: int | None) -> Array:
    """Return an array of shape (n_rows, n_features, n_outputs), on the device of `table`."""
    shape = outputs.count_outputs(), table.n_columns, table.n_rows
    device = select_device(table.blocks[0], n_jobs)
    operation = "An array of SHAP values with the shape {2:,} x {1:,} x {0:,}".format(*shape)
    check_available_memory(8 * math.prod(shape), operation, "Pass fewer rows at a time.", device)
    values = device.xp.zeros(shape)
    # Two probabilities add up to 1, so their SHAP values are opposite.
    is_binary = tuple(outputs.trees.leaf_classes.n_classes) == (2,)
    for index in range(is_binary, len(values)):
        output = outputs.build_output(index)
        features = get_shap_features(output.trees)
        write_shap_values(output, table, n_jobs, values[index], features)
    if is_binary:
        for feature in features.tolist():  # The other features' pages stay untouched.
            values[0, feature] -= values[1, feature]
    return values.T  # type: ignore[no-any-return]


def get_shap_features(trees: Tree) -> Array:
    """Return the features that can have a SHAP value other than 0, in increasing order."""
    return _get_explainer(trees).features


def _get_explainer(trees: Tree) -> _Explainer:
    return _EXPLAINERS.get(trees) or _EXPLAINERS.setdefault(trees, _Explainer(trees))


def write_shap_values(
    output: TreeOutput, table: Table, n_jobs: int | None, out: Array, out_rows: Array
) -> None:
    """Write the SHAP values of each of `get_shap_features` to its row of `out`, which are zeros."""
    trees, explainer = output.trees, _get_explainer(output.trees)
    device, n_points = select_device(table.blocks[0], n_jobs), len(explainer.points)
    with device.activate():
        model = explainer.build_model(output, out_rows, device)
        scratch = _allocate_scratch(device, trees.max_depth + 1, n_points, table.n_rows)
        n_workers, _, rows_per_item = scratch.matches.shape
        chunk_size = max(CHUNK_ELEMENTS // len(out_rows), n_workers * rows_per_item)
        for start in range(0, table.n_rows, chunk_size):
            stop = min(start + chunk_size, table.n_rows)
            chunk = _read_chunk(table, explainer.features, start, stop)
            n_items = -(-chunk.shape[1] // rows_per_item)
            work = chunk.shape[1] * trees.node_count * n_points
            arguments = (model, chunk, out, start, scratch)
            device.run_groups(add_shap_values, n_items, work, *arguments, max_groups=n_workers)


def _read_chunk(table: Table, features: Array, start: int, stop: int) -> Array:
    """Return float64 values of shape (len(features), stop - start), on the device of `table`."""
    if table.is_sparse:
        rows = take_rows(table, np.arange(start, stop))
        return gather_columns(rows, features).astype(np.float64, copy=False)
    columns = table.get_columns()
    chunk = get_namespace(columns[0]).empty((len(features), stop - start))
    for index, feature in enumerate(features.tolist()):
        chunk[index] = columns[feature][start:stop]
    return chunk  # type: ignore[no-any-return]


def _allocate_scratch(device: Device, n_levels: int, n_points: int, n_rows: int) -> PathState:
    bytes_per_row = 8 * n_levels * (3 * n_points + 2)
    n_workers, group_size = device.get_scratch_shape(bytes_per_row)
    is_cpu = device.xp is np
    rows_per_item = min(CPU_ROWS_PER_ITEM, -(-n_rows // n_workers)) if is_cpu else group_size
    rows_per_item = max(min(rows_per_item, MAX_SCRATCH_BYTES // bytes_per_row), 1)
    n_workers = n_workers if is_cpu else min(n_workers, -(-n_rows // rows_per_item))
    allocate = allocate_aligned if is_cpu else device.xp.empty
    level_shape = (n_workers, n_levels, rows_per_item)
    point_shape = (n_workers, n_levels, n_points, rows_per_item)
    return PathState(
        allocate(level_shape, np.int64),
        allocate(level_shape, np.float64),
        *(allocate(point_shape, np.float64) for _ in range(3)),
    )
