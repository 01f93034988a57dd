"""Lowering of Numba's IR to LLVM IR, without instructions that LLVM would only have to remove.

Kernels pass named tuples of many arrays. Numba would take one apart and rebuild it at each call,
keep it in a stack slot, and load or clear all of it at each use and `del`.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

from numba.core import analysis, ir, types
from numba.core.compiler_machinery import register_pass
from numba.core.datamodel import default_manager, models
from numba.core.lowering import Lower
from numba.core.typed_passes import BaseNativeLowering


class _AggregateTupleModel(models.TupleModel):
    """A tuple that is one LLVM argument, instead of one per scalar."""

    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


def _make_named_tuple_model(manager: Any, numba_type: Any) -> Any:
    """Other packages keep Numba's calling convention. So does CUDA, with its own manager."""
    is_ours = numba_type.instance_class.__module__.startswith(("gputree.", "gputree_kernels."))
    model_class = (
        _AggregateTupleModel if is_ours and manager is default_manager else models.TupleModel
    )
    return model_class(manager, numba_type)


default_manager.register(types.NamedTuple, _make_named_tuple_model)


def _find_register_variables(blocks: dict[int, Any]) -> set[str]:
    """Return the variables with one assignment, which dominates every use and is lowered first."""
    assignments = [
        (statement.target.name, label)
        for label, block in blocks.items()
        for statement in block.find_insts(ir.Assign)
    ]
    counts = Counter(name for name, _ in assignments)
    defining_labels = {name: label for name, label in assignments if counts[name] == 1}
    dominators = analysis.compute_cfg_from_blocks(blocks).dominators()
    names = defining_labels.keys() - analysis.must_use_alloca(blocks)
    for label, used_names in analysis.compute_use_defs(blocks).usemap.items():
        for name in used_names & names:
            if defining_labels[name] >= label or defining_labels[name] not in dominators.get(
                label, ()
            ):
                names.remove(name)
    return names


class _KernelLower(Lower):
    """Numba's behavior is kept for code with reference counts, which `del` must decrement."""

    def _find_singly_assigned_variable(self) -> None:
        if self.context.enable_nrt:
            return super()._find_singly_assigned_variable()  # type: ignore[misc]
        self._singly_assigned_vars = _find_register_variables(self.func_ir.blocks)
        self._blk_local_varmap: dict[str, Any] = {}

    def delvar(self, name: str) -> None:
        if self.context.enable_nrt:
            super().delvar(name)


@register_pass(mutates_CFG=True, analysis_only=False)
class KernelLowering(BaseNativeLowering):
    _name: Any = "gputree_kernel_lowering"
    lowering_class = _KernelLower
