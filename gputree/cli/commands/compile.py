"""`gputree compile`: fill the compile cache, so that the first fits of common kinds are fast."""

from __future__ import annotations

from tqdm import tqdm

from gputree.cli.commands.doctor import iter_gpus
from gputree.cli.console import InputError, is_stderr_terminal, print_output
from gputree.precompile.samples import SAMPLES
from gputree.precompile.workers import run_samples
from gputree_kernels import cache


def run_compile(device: str | None) -> None:
    """Compile for `device`, which is "cpu", "cuda" for each GPU, or None for both."""
    if not cache.is_writable():
        raise InputError(
            f"The compile cache {str(cache.get_cache_directory())!r} is not writable. "
            "Set NUMBA_CACHE_DIR to a writable directory."
        )
    names = ["cpu"] if device != "cuda" else []
    names += [gpu.name for gpu in iter_gpus()] if device != "cpu" else []
    if not names:
        raise InputError("--device cuda needs a usable GPU.")
    for name in names:
        options = {"leave": False, "disable": not is_stderr_terminal()}
        list(
            tqdm(
                run_samples(name, samples=SAMPLES), f"Compiling for {name}", len(SAMPLES), **options
            )
        )
        print_output(f"{name}: the kernels for common fits are compiled.")
    print_output(f"The compile cache is {str(cache.get_cache_directory())!r}.")
