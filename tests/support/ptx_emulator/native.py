"""Compiles the scheduler and each opcode's function with the C compiler, and loads them."""

import ctypes
import functools
import hashlib
import os
import subprocess
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from gputree_kernels.cache import get_cache_directory
from ptx_emulator.instructions import generate_body

SOURCE_DIRECTORY = Path(__file__).parent
COMPILER = "cc"
FLAGS = "-O3 -march=native -fwrapv -ffp-contract=off -fno-strict-aliasing -w -shared -fPIC"


def _load_library(source: str) -> ctypes.CDLL:
    header = (SOURCE_DIRECTORY / "runtime.h").read_text()
    digest = hashlib.sha256(repr((source, header, FLAGS, get_host_cpu_name())).encode())
    path = get_cache_directory() / "ptx_emulator" / f"{digest.hexdigest()[:24]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = f"{path}.{os.getpid()}"
        command = [COMPILER, f"-I{SOURCE_DIRECTORY}", *FLAGS.split(), "-x", "c", "-", "-lm"]
        subprocess.run([*command, "-o", temporary_path], input=source, text=True, check=True)
        os.replace(temporary_path, path)
    return ctypes.CDLL(str(path))


@functools.cache
def load_scheduler() -> ctypes.CDLL:
    return _load_library((SOURCE_DIRECTORY / "scheduler.c").read_text())


@functools.cache
def get_function_address(opcode: str) -> int:
    try:
        body = generate_body(opcode)
    except (KeyError, StopIteration):
        message = f"PTX opcode {opcode} is not implemented in instructions.py"
        raise NotImplementedError(message) from None
    # The copy with a constant mask lets the compiler vectorize the common case.
    source = (
        '#include "runtime.h"\n'
        "static inline __attribute__((always_inline))"
        " void run(Warp *warp, const Instruction *instruction,"
        f" u32 mask) {{ {body} }}\n"
        "void execute(Warp *w, const Instruction *i, u32 mask) {"
        " Instruction copy = *i;"
        " if (mask == ~0u) run(w, &copy, ~0u); else run(w, &copy, mask);"
        " ((Instruction *)i)->range_hint = copy.range_hint; }"
    )
    return ctypes.cast(_load_library(source).execute, ctypes.c_void_p).value
