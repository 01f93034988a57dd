"""Numba compiler pipelines that optimize each kernel once, as a whole, for one or several CPUs.

Numba would link, optimize and generate machine code for every function that a kernel calls. Here
such a function only keeps its LLVM IR, and the kernel links all of them.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.compiler import Compiler
from numba.core.typed_passes import NativeLowering

from gputree_kernels.compile_scope import enter_compile_scope
from gputree_kernels.cpu_targets import PortableTarget, parse_features
from gputree_kernels.lowering import KernelLowering

# Declared by `core.intrinsics.can_compress`, and defined here for each target.
CAN_COMPRESS_SYMBOL = "gputree_can_compress"

# Set to compile for these targets instead of this CPU. The first one's code runs, and the
# others are only for kernels that call `core.intrinsics.prefer_avx512`.
portable_targets: list[PortableTarget] = []


class _PortableCodegen(JITCPUCodegen):
    def __init__(self, target: PortableTarget) -> None:
        self.target = target
        super().__init__(target.cpu_name)

    def _get_host_cpu_name(self) -> str:
        return self.target.cpu_name

    def _get_host_cpu_features(self) -> str:
        return ",".join(f"+{feature}" for feature in sorted(self.target.features))


_get_codegen = functools.cache(_PortableCodegen)


def _link_callees(module: Any, callees: list[Any]) -> list[Any]:
    """Link the libraries `callees` into `module`, and those that they call. Return all of them."""
    postorder: dict[Any, None] = {}

    def visit(libraries: list[Any]) -> None:
        for library in libraries:
            if library not in postorder:
                visit(library.callees if isinstance(library, _InlinedLibrary) else [])
                postorder[library] = None

    visit(callees)
    for library in reversed(postorder):  # The linker omits a function that has no caller yet.
        module.link_in(JITCodeLibrary._get_module_for_linking(library), preserve=True)  # type: ignore[attr-defined]
    return list(postorder)


def _link_target_flags(module: Any, codegen: Any) -> None:
    # Without AVX-512, LLVM's emulation of a vector compress is slower than scalar code.
    value = int("avx512f" in parse_features(codegen.magic_tuple()[2]))
    source = f"define linkonce_odr i1 @{CAN_COMPRESS_SYMBOL}() alwaysinline {{ ret i1 {value} }}"
    module.link_in(binding.parse_assembly(source))


class _Library(JITCodeLibrary):
    _codegen: Any
    _final_module: Any

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: list[Any] = []

    def add_linking_library(self, library: Any) -> None:
        library._ensure_finalized()
        self.callees.append(library)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _InlinedLibrary(_Library):
    """The LLVM IR of a function that only ever runs inlined in a kernel."""

    @property
    def codegen(self) -> Any:
        """Return a stand-in, as there is no machine code in which to set Numba's environment."""
        return SimpleNamespace(set_env=lambda *_: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        return 0

    def _get_module_for_linking(self) -> Any:
        """Return a self-contained module, for a caller that Numba's own pipeline compiles."""
        module = super()._get_module_for_linking().clone()  # type: ignore[misc]
        _link_callees(module, self.callees)
        _link_target_flags(module, self._codegen)
        return module


class KernelLibrary(_Library):
    """A kernel's machine code. `variants` has the same kernel for further portable targets."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.variants: list[KernelLibrary] = []
        self.enable_object_caching()

    def finalize(self) -> None:
        libraries = [self, *_link_callees(self._final_module, self.callees)]
        if any(getattr(library, "prefers_avx512", False) for library in libraries):
            for target in portable_targets[1:]:
                variant = KernelLibrary(_get_codegen(target), self.name)
                variant._final_module = self._final_module.clone()
                variant._generate_code()
                self.variants.append(variant)
        self._generate_code()

    def _generate_code(self) -> None:
        _link_target_flags(self._final_module, self._codegen)
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Omit Numba's preliminary passes, which serve to prune reference counts."""
        pass_builder = self._codegen._pass_builder()
        pass_builder.getModulePassManager().run(self._final_module, pass_builder)


class _Compiler(Compiler):
    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        manager.passes = [
            (KernelLowering if pass_class is NativeLowering else pass_class, description)
            for pass_class, description in manager.passes
        ]
        return [manager]


class InliningCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state: Any = self.state
        state.library = _InlinedLibrary(state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state: Any = self.state
        codegen = (
            _get_codegen(portable_targets[0]) if portable_targets else state.targetctx.codegen()
        )
        state.library = KernelLibrary(codegen, function.__qualname__)
        with enter_compile_scope():
            return super().compile_extra(function)
