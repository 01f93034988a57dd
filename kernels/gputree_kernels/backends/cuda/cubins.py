"""Compiled CUDA kernels, cached on disk so that later processes need not load the compiler."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from gputree_kernels import cache
from gputree_kernels.backends.cuda.arguments import LaunchConfig, TupleType
from gputree_kernels.backends.cuda.errors import CudaCompileError
from gputree_kernels.backends.launcher import KernelFunction
from gputree_kernels.compile_scope import enter_compile_scope


@functools.cache
def get_build_identity() -> tuple[object, ...]:
    """Return what determines every kernel's code: the sources and the compiler versions."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    # NVVM reports the same version in every release, so the files identify the compilers.
    paths = [load_nvidia_dynamic_lib(name).abs_path for name in ("nvvm", "nvJitLink")]
    compilers = version("numba-cuda"), [Path(str(path)).stat().st_size for path in paths]
    return cache.hash_sources(cache.PACKAGE_DIRECTORY), compilers


def check_capability(capability: tuple[int, int]) -> None:
    """Raise `CudaCompileError` for a GPU that the installed CUDA toolkit no longer supports."""
    from cuda.bindings import nvrtc

    oldest = divmod(min(nvrtc.nvrtcGetSupportedArchs()[1]), 10)
    if capability < oldest:
        raise CudaCompileError(
            "its compute capability is {}.{}, and the installed CUDA toolkit needs {}.{}. "
            "The cuda12 extra supports older GPUs.".format(*capability, *oldest)
        )


@contextlib.contextmanager
def _report_compile_errors(kernel: KernelFunction) -> Iterator[None]:
    try:
        with enter_compile_scope():
            yield
    except MemoryError:
        raise
    except Exception as error:  # Numba, NVVM and nvJitLink share no base class.
        raise CudaCompileError(f"the kernel {kernel.__name__} does not compile: {error}") from error


def load_ptx(
    kernel: KernelFunction,
    config: LaunchConfig,
    argument_types: TupleType,
    capability: tuple[int, int],
) -> str:
    """Return the kernel's PTX, compiling it unless it is cached."""
    identity = (get_build_identity(), kernel.__module__, config, argument_types, capability)
    key = cache.make_key(f"{kernel.__name__}.ptx", identity)
    with cache.lock_entry(key):
        if (ptx := cache.read_entry(key)) is None:
            with _report_compile_errors(kernel):
                from gputree_kernels.backends.cuda.compiler import compile_to_ptx

                ptx = compile_to_ptx(kernel, config, argument_types, capability).encode()
            cache.write_entry(key, ptx)
    return ptx.decode()


def load_cubin(
    kernel: KernelFunction,
    config: LaunchConfig,
    argument_types: TupleType,
    capability: tuple[int, int],
) -> bytes:
    """Return the kernel's machine code, which a driver older than the compiler can still load."""
    ptx = load_ptx(kernel, config, argument_types, capability)
    key = cache.make_key(f"{kernel.__name__}.cubin", get_build_identity(), ptx, capability)
    if (cubin := cache.read_entry(key)) is None:
        from cuda.core import Linker, LinkerOptions, ObjectCode

        options = LinkerOptions(arch="sm_{}{}".format(*capability))
        with _report_compile_errors(kernel):
            linked = Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin")
        cache.write_entry(key, cubin := bytes(linked.code))
    return cubin
