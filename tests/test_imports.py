"""Imports follow the layering, including those inside functions and under TYPE_CHECKING."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A package may import from itself and from lower layers.
LAYERS = [
    ["gputree_kernels.cache", "gputree_kernels.compile_scope", "gputree_kernels.cpu_targets"],
    ["gputree_kernels.lowering"],
    ["gputree_kernels.pipeline"],
    ["gputree_kernels.jit"],
    ["gputree_kernels.core"],
    ["gputree_kernels.targets"],
    ["gputree_kernels.criteria"],
    ["gputree_kernels.split"],
    ["gputree_kernels.grow"],
    ["gputree_kernels.predict", "gputree_kernels.boosting"],
    ["gputree_kernels.pruning", "gputree_kernels.shap"],
    ["gputree_kernels.backends"],
    ["gputree.data"],
    ["gputree.model"],
    ["gputree.formatting", "gputree.serialization"],
    ["gputree.training.state", "gputree.training.quantization"],
    ["gputree.training.sparse_quantization"],
    ["gputree.training.splitters"],
    ["gputree.training.tree"],
    ["gputree.training.ensemble", "gputree.inspection", "gputree.export"],
    ["gputree.distributed", "gputree.binning"],
    ["gputree.reporting"],
    ["gputree.estimators"],
    ["gputree"],
    ["gputree.precompile"],
    ["gputree.cli"],
    ["gputree.__main__"],
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}
SOURCES = {
    ".".join(path.relative_to(source_root).with_suffix("").parts).removesuffix(".__init__"): path
    for source_root, package in ((ROOT, "gputree"), (ROOT / "kernels", "gputree_kernels"))
    for path in (source_root / package).rglob("*.py")
}


def iter_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import."
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in SOURCES else node.module for member in members)


IMPORTS = {
    (module, imported)
    for module, path in SOURCES.items()
    for imported in iter_imported_modules(path)
    if imported in SOURCES
}


def get_package(module):
    return ".".join(module.split(".")[: 3 if module.startswith("gputree.training.") else 2])


def test_imports_point_to_lower_layers():
    # This import is inside a method, so it shows that local imports are found.
    assert ("gputree.estimators.base.model", "gputree.estimators.base.cluster") in IMPORTS
    for module, imported in IMPORTS:
        importing_package, imported_package = get_package(module), get_package(imported)
        assert (
            importing_package == imported_package
            or LAYER_INDICES[imported_package] < LAYER_INDICES[importing_package]
        ), f"{module} imports {imported}."


def test_import_graph_has_no_cycle():
    order = TopologicalSorter()
    for module, imported in IMPORTS:
        order.add(module, imported)
    assert len(list(order.static_order())) > len(SOURCES) / 2  # Raises CycleError for a cycle.
