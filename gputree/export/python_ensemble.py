"""Python export of a forest or a boosted model: a function per tree, and a table of leaf values."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gputree.export import python_templates
from gputree.export.ensemble import NamedEnsemble
from gputree.export.python import (
    PythonConditionRenderer,
    render_apply_body,
    render_class_table,
    render_header,
    render_leaf_weights_body,
)
from gputree.formatting.size_limit import collect_within_limit

_TITLES = {"forest": "A random forest", "boosting": "A gradient boosting model"}


def ensemble_to_python(ensemble: NamedEnsemble) -> str:
    return "".join(collect_within_limit(_render_module(ensemble)))


def _render_module(ensemble: NamedEnsemble) -> Iterator[str]:
    metadata = ensemble.metadata
    renderer = PythonConditionRenderer(metadata, ensemble.used_features)
    yield render_header(_TITLES[ensemble.kind], ensemble.trees)
    yield python_templates.render_ensemble_entry_points(
        bool(metadata.classes), metadata.tree.n_outputs, ensemble.link
    )
    yield '\n\ndef apply(row):\n    """Return the node ID of the row\'s leaf in each tree."""\n'
    yield from _render_tree_functions(ensemble, renderer, is_fractional=False)
    yield '\n\ndef _leaf_weights(row):\n    """Return each tree\'s leaves and their weights."""\n'
    if metadata.is_fractional:
        yield from _render_tree_functions(ensemble, renderer, is_fractional=True)
    else:
        yield "    return [[(leaf, 1.0)] for leaf in apply(row)]\n"
    if metadata.classes:
        yield render_class_table(metadata)
    yield f"\n\n_BASELINE = {ensemble.baseline.tolist()!r}\n_DIVISOR = {ensemble.divisor}\n"
    yield from _render_value_table(ensemble)


def _render_tree_functions(
    ensemble: NamedEnsemble, renderer: PythonConditionRenderer, is_fractional: bool
) -> Iterator[str]:
    """Yield the body of a function that calls one function per tree, and then those functions."""
    prefix = "_leaf_weights" if is_fractional else "_apply"
    render_body = render_leaf_weights_body if is_fractional else render_apply_body
    calls = [
        f"{prefix}_{tree_index}({renderer.render_variables(named_tree.used_features)})"
        for tree_index, named_tree in enumerate(ensemble.trees)
    ]
    yield from renderer.render_assignments()
    yield "    return [\n"
    yield from (f"        {call},\n" for call in calls)
    yield "    ]\n"
    for call, named_tree in zip(calls, ensemble.trees, strict=True):
        yield f"\n\ndef {call}:\n"
        yield from render_body(named_tree, renderer)


def _render_value_table(ensemble: NamedEnsemble) -> Iterator[str]:
    yield "# For each tree and leaf, the nonzero values by index in _BASELINE.\n_VALUES = [\n"
    for tree_index, named_tree in enumerate(ensemble.trees):
        values = ensemble.get_leaf_values(tree_index)
        pairs = list(map("{}: {!r}".format, values.indices.tolist(), values.data.tolist()))
        offsets = values.indptr.tolist()
        yield "    {\n"
        for leaf in np.flatnonzero(named_tree.tree.is_leaf).tolist():
            yield f"        {leaf}: {{{', '.join(pairs[offsets[leaf] : offsets[leaf + 1]])}}},\n"
        yield "    },\n"
    yield "]\n"
