"""Running the sample fits in parallel processes, which share the compile cache."""

from __future__ import annotations

import gc
import math
import multiprocessing
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed

import joblib

from gputree.precompile.samples import SAMPLES
from gputree_kernels import compile_scope, pipeline
from gputree_kernels.backends.cpu.memory import get_free_host_memory
from gputree_kernels.cpu_targets import PortableTarget

BYTES_PER_WORKER = 2**30


def _initialize_worker(portable_targets: Sequence[PortableTarget]) -> None:
    pipeline.portable_targets[:] = portable_targets
    compile_scope.notifier = compile_scope.CompileNotifier(math.inf)
    gc.set_threshold(100_000)
    warnings.simplefilter("ignore")  # They would be about the samples' data.


def run_samples(
    device: str,
    portable_targets: Sequence[PortableTarget] = (),
    samples: Sequence[Callable[[str], None]] = SAMPLES,
) -> Iterator[None]:
    """Run `samples` on `device`, and yield as each one finishes.

    The CPU's kernels are compiled for `portable_targets`, or for this CPU if there are none.
    """
    n_workers = min(joblib.cpu_count(), get_free_host_memory() // BYTES_PER_WORKER, len(samples))
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    executor = ProcessPoolExecutor(
        max(n_workers, 1), context, _initialize_worker, (portable_targets,)
    )
    try:
        for future in as_completed([executor.submit(sample, device) for sample in samples]):
            yield future.result()
    finally:
        executor.shutdown(cancel_futures=True)
