"""ONNX export: a graph of one `TreeEnsemble` node, the inverse link and the class labels.

The graph computes in float64 for either input type, so that every comparison is that of `predict`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.sparse import csr_array, hstack

from gputree.export.ensemble import NamedEnsemble
from gputree.export.runtimes.binary_tree import check_missing_strategy
from gputree.export.runtimes.encoding import build_model_properties, resolve_dtype
from gputree.export.runtimes.onnx_trees import TreeEnsembleBuilder
from gputree_kernels.core.arrays import Array

# The oldest versions that have `TreeEnsemble`, so that as many runtimes as possible load the model.
_OPSETS, _IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10
_INPUT_NAME, _ROW_DIMENSION = "X", "n_samples"


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def add_node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add a node and return the name of its result. An array input becomes a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], result, **attributes))
        return result

    def add_cast(self, value: str, dtype: Any) -> str:
        return self.add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add_output(self, name: str, value: str, dtype: np.dtype, *row_shape: int) -> None:
        value = self.add_cast(value, dtype) if dtype == np.float32 else value
        self.nodes.append(helper.make_node("Identity", [value], [name], name))
        self.outputs.append(_describe_tensor(name, dtype, *row_shape))

    def _add_constant(self, values: Array) -> str:
        self.constants.append(numpy_helper.from_array(values, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _describe_tensor(name: str, dtype: np.dtype, *row_shape: int) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element_type, [_ROW_DIMENSION, *row_shape])


def to_onnx(ensemble: NamedEnsemble, dtype: Any) -> onnx.ModelProto:
    check_missing_strategy(ensemble, "ONNX")
    dtype, graph = resolve_dtype(dtype, ensemble), _GraphBuilder()
    features = graph.add_cast(_INPUT_NAME, np.float64) if dtype == np.float32 else _INPUT_NAME
    raw_predictions = _add_raw_predictions(graph, ensemble, features)
    add_outputs = _add_class_outputs if ensemble.metadata.classes else _add_regression_output
    add_outputs(graph, ensemble, raw_predictions, dtype)
    inputs = [_describe_tensor(_INPUT_NAME, dtype, len(ensemble.metadata.columns))]
    model = helper.make_model(
        helper.make_graph(graph.nodes, ensemble.kind, inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="gputree",
    )
    helper.set_model_props(model, build_model_properties(ensemble))
    return model


def _add_raw_predictions(graph: _GraphBuilder, ensemble: NamedEnsemble, features: str) -> str:
    """For a single classification tree, each output's class index follows the probabilities."""
    builder = TreeEnsembleBuilder()
    for tree_index, named_tree in enumerate(ensemble.trees):
        tree, leaf_values = named_tree.tree, ensemble.get_leaf_values(tree_index)
        if ensemble.kind == "tree" and named_tree.classes:
            class_indices = tree.prediction.reshape(tree.node_count, -1) * tree.is_leaf[:, None]
            leaf_values = hstack([leaf_values, csr_array(class_indices)], format="csr")
        builder.add_tree(tree, leaf_values)
    attributes = {
        name: numpy_helper.from_array(values) if isinstance(values, np.ndarray) else values
        for name, values in builder.build_attributes().items()
    }
    sums = graph.add_node(
        "TreeEnsemble", features, domain="ai.onnx.ml", n_targets=leaf_values.shape[1], **attributes
    )
    if ensemble.is_boosted:
        return graph.add_node("Add", sums, ensemble.baseline)
    if ensemble.divisor > 1:
        return graph.add_node("Div", sums, np.array(float(ensemble.divisor)))
    return sums


def _add_regression_output(
    graph: _GraphBuilder, ensemble: NamedEnsemble, raw_predictions: str, dtype: np.dtype
) -> None:
    values = graph.add_node("Exp", raw_predictions) if ensemble.link == "log" else raw_predictions
    if (n_outputs := len(ensemble.baseline)) > 1:
        graph.add_output("prediction", values, dtype, n_outputs)
    else:
        graph.add_output("prediction", graph.add_node("Squeeze", values, np.array([1])), dtype)


def _add_class_outputs(
    graph: _GraphBuilder, ensemble: NamedEnsemble, raw_predictions: str, dtype: np.dtype
) -> None:
    metadata = ensemble.metadata
    if ensemble.link == "logit":  # The softmax of (0, x) is the sigmoid of (-x, x).
        raw_predictions = graph.add_node("Pad", raw_predictions, np.array([0, 1, 0, 0]))
    for output in range(len(metadata.classes)):
        span = metadata.get_class_slice(output)
        bounds = np.array([[span.start], [span.stop], [1]])
        scores = graph.add_node("Slice", raw_predictions, *bounds)
        if ensemble.kind == "tree":
            column = np.array(len(ensemble.baseline) + output)
            indices = graph.add_node("Gather", raw_predictions, column, axis=1)
            indices = graph.add_cast(indices, np.int64)
        else:
            indices = graph.add_node("ArgMax", scores, axis=1, keepdims=0)
        labels = _convert_labels(metadata.get_exportable_classes(output))
        probabilities = graph.add_node("Softmax", scores) if ensemble.is_boosted else scores
        suffix = f"_{output}" * (len(metadata.classes) > 1)
        graph.add_output(f"label{suffix}", graph.add_node("Gather", labels, indices), labels.dtype)
        graph.add_output(f"probabilities{suffix}", probabilities, dtype, len(labels))


def _convert_labels(labels: list[Any]) -> Array:
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, object)
    array = np.array(labels)
    if array.tolist() != labels or array.dtype.kind not in "biuf":
        raise ValueError(
            f"No ONNX tensor type can hold all of the classes {labels[:20]}. Pass class_names."
        )
    return array
