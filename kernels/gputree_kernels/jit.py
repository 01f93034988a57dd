"""Decorators that compile Python functions and named-tuple methods for the CPU and for CUDA."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import overload_method, register_jitable

from gputree_kernels import cache, pipeline
from gputree_kernels.cpu_targets import PortableTarget, get_platform, list_supported_targets

INLINE: Any = {
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "pipeline_class": pipeline.InliningCompiler,
}
# Kernels never allocate, so Numba's runtime and its atomic reference counts are disabled.
KERNEL_OPTIONS = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
interface_methods: dict[str, Callable[..., Any]] = {}

# A kernel inlines functions from other files, so an edit to any of them invalidates it.
SOURCE_HASH = cache.hash_sources(
    cache.PACKAGE_DIRECTORY, excluded=cache.PACKAGE_DIRECTORY / "backends" / "cuda"
)


def device_function[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from CPU kernels, CUDA kernels and Python."""
    return register_jitable(**INLINE)(function)


def register_method(overloader: Callable[..., Any], method: Callable[..., Any]) -> None:
    """Make `overloader` dispatch calls of `method` on the class of the receiving named tuple."""

    @functools.wraps(method)
    def implementation(receiver: Any, *_: Any) -> Any:
        return getattr(receiver.instance_class, method.__name__, None)

    overloader(types.BaseNamedTuple, method.__name__, strict=False, jit_options=INLINE)(
        implementation
    )


def interface[Class: type](protocol: Class) -> Class:
    """Let kernels call this protocol's methods on any named tuple that defines them.

    The tuple's class is part of its Numba type, so each class gets its own compiled kernel.
    The tuple needs at least one field: Numba treats an empty tuple as no receiver.
    """
    for name, method in vars(protocol).items():
        if callable(method) and not name.startswith("_") and name not in interface_methods:
            interface_methods[name] = method
            register_method(overload_method, method)
    return protocol


def _describe_type(numba_type: Any) -> object:
    """Return a cache identity. Numba's name for a named tuple omits the module of its class."""
    if not isinstance(numba_type, types.BaseTuple):
        return str(numba_type)
    return getattr(numba_type, "instance_class", tuple), list(map(_describe_type, numba_type.types))  # type: ignore[attr-defined]


def _make_writable(numba_type: Any) -> Any:
    if isinstance(numba_type, types.Array):
        return numba_type.copy(readonly=False)
    if isinstance(numba_type, types.BaseTuple):
        members = list(map(_make_writable, numba_type.types))  # type: ignore[attr-defined]
        return types.BaseTuple.from_types(members, getattr(numba_type, "instance_class", None))
    return numba_type


def _describe_portable_target(target: PortableTarget) -> object:
    return get_platform(), target.cpu_name


@functools.cache
def _list_loadable_targets(codegen: Any) -> list[object]:
    """Return the cache identities of the targets whose code runs here, fastest first."""
    host = codegen.magic_tuple()
    return [host, *map(_describe_portable_target, list_supported_targets(host[2]))]


class _KernelCache(NullCache):
    """Replaces Numba's cache, whose index can pair a signature with another signature's code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _make_key(self, signature: Any, target: object) -> str:
        function = self._function
        identity = (SOURCE_HASH, function.__module__, list(map(_describe_type, signature)))
        options = (target, config.BOUNDSCHECK, int(config.OPT))  # type: ignore[attr-defined]
        return cache.make_key(function.__qualname__, identity, options)

    def list_keys(self, sig: Any, target_context: Any) -> list[str]:
        targets = _list_loadable_targets(target_context.codegen())
        return [self._make_key(sig, target) for target in targets]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba's own cache calls `target_context.refresh()`, whose imports only compilation needs.
        for key in self.list_keys(sig, target_context):
            if content := cache.read_entry(key):
                return CompileResult._rebuild(target_context, *pickle.loads(content))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        description = cres._replace(type_annotation="")._reduce()[1:]
        for library in (cres.library, *cres.library.variants):
            if pipeline.portable_targets:
                target = _describe_portable_target(library.codegen.target)
            else:
                target = library.codegen.magic_tuple()
            content = serialize.dumps((library.serialize_using_object_code(), *description))
            cache.write_entry(self._make_key(sig, target), content)


class _KernelDispatcher(CPUDispatcher):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, {}, dict(KERNEL_OPTIONS), pipeline.KernelCompiler)
        self._cache = _KernelCache(function)
        self._read_only_signatures: set[tuple[Any, ...]] = set()

    def compile(self, sig: Any) -> Any:
        """Use one version for writable and read-only arrays. No kernel writes to its input."""
        writable_signature = tuple(map(_make_writable, sig))
        keys = self._cache.list_keys(writable_signature, self.targetctx)
        with global_compiler_lock, cache.lock_entry(*keys):
            entry_point = super().compile(writable_signature)
            if sig != writable_signature and sig not in self._read_only_signatures:
                self._read_only_signatures.add(sig)
                self._insert([argument._code for argument in sig], entry_point, False)  # type: ignore[attr-defined]
        return entry_point


def compile_for_cpu[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first call, cache on disk, and release the GIL while running."""
    return _KernelDispatcher(function)  # type: ignore[return-value]
