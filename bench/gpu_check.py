"""`make gpu-check`: test and time gputree on a real GPU, printing each result as it arrives.

It needs only CuPy, numba-cuda and the library's own dependencies. XGBoost is timed if installed.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import Any

from bench import gpu_parity, gpu_timings
from bench.markdown import print_header

type Task = Callable[[], str]

SANITIZER_TOOLS = ("memcheck", "racecheck")
SMOKE_TIMEOUT = 60  # Seconds. It takes about 30 with an empty compile cache.


def run_tasks(
    tasks: Mapping[str, Task], timeout: float, process_count: int
) -> Iterator[tuple[bool, str]]:
    """Run each task in a worker process, and yield (succeeded, output) as it finishes.

    A worker is replaced after a failure, since a CUDA error persists in its process.
    """
    local, pools = threading.local(), []

    def run_task(name: str) -> tuple[bool, str]:
        if getattr(local, "pool", None) is None:
            pools.append(pool := multiprocessing.get_context("spawn").Pool(1))
            local.pool = pool
        try:
            return True, local.pool.apply_async(tasks[name]).get(timeout)
        except multiprocessing.TimeoutError:
            failure = f"no result within {timeout:g} s"
        except Exception as error:
            failure = str(error.__cause__ or traceback.format_exc())[-1200:]
        local.pool.terminate()
        local.pool = None
        return False, f"FAILED {name}: {failure}"

    try:
        with ThreadPoolExecutor(process_count) as threads:
            futures = [threads.submit(run_task, name) for name in tasks]
            yield from (future.result() for future in as_completed(futures))
    finally:
        for pool in pools:
            pool.terminate()


def print_results(tasks: Mapping[str, Task], timeout: float, process_count: int = 1) -> bool:
    """Return whether every task succeeded."""
    failure_count = 0
    for has_succeeded, output in run_tasks(tasks, timeout, process_count):
        failure_count += not has_succeeded
        if output:
            print(output, flush=True)
    return failure_count == 0


def check_smoke(options: Any) -> bool:
    return print_results({"smoke test": gpu_parity.run_smoke_test}, SMOKE_TIMEOUT)


def compile_workloads(options: Any) -> bool:
    """Compiling takes one core, so the workloads fill the cache in parallel."""
    tasks = {name: partial(gpu_timings.compile_workload, name) for name in gpu_timings.WORKLOADS}
    return print_results(tasks, options.timeout, options.jobs)


def check_timings(options: Any) -> bool:
    has_compiled = compile_workloads(options)
    note = "Warm fits with float32 input on the device, by the wall clock."
    print_header("Fits", note, "Work", "gputree", "XGBoost", "Ratio", "Target")
    tasks = {
        name: partial(gpu_timings.time_workload, name, options.rows)
        for name in gpu_timings.WORKLOADS
    }
    return print_results(tasks, options.timeout) and has_compiled


def check_profile(options: Any) -> bool:
    tasks = {
        name: partial(gpu_timings.profile_workload, name, options.rows)
        for name in gpu_timings.WORKLOADS
    }
    return compile_workloads(options) and print_results(tasks, options.timeout)


def check_parity(options: Any) -> bool:
    tasks = {name: partial(gpu_parity.check_case, name) for name in gpu_parity.CASES}
    tasks["sparse input"] = gpu_parity.check_sparse_input
    tasks["PyTorch and JAX input"] = gpu_parity.check_dlpack_input
    return print_results(tasks, options.timeout, options.jobs)


def check_sweep(options: Any) -> bool:
    tasks = {
        f"seed {seed}": partial(gpu_parity.check_random_case, seed, 20_000)
        for seed in range(options.cases)
    }
    return print_results(tasks, options.timeout, options.jobs)


def run_sanitizer(tool: str, name: str, timeout: float) -> str:
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "2"]
    command += [sys.executable, "-m", "bench.gpu_parity", name]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    if finished.returncode:
        raise RuntimeError((finished.stdout + finished.stderr)[:1000])
    return f"{tool}, {name}: no errors"


def check_sanitizer(options: Any) -> bool:
    if shutil.which("compute-sanitizer") is None:
        print("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit.")
        return False
    tasks = {
        f"{tool}, {name}": partial(run_sanitizer, tool, name, options.timeout)
        for tool in SANITIZER_TOOLS
        for name in gpu_parity.SANITIZED_CASES
    }
    return print_results(tasks, options.timeout + 10, options.jobs)


STEPS = {
    "smoke": check_smoke,
    "timings": check_timings,
    "parity": check_parity,
    "sanitizer": check_sanitizer,
    "profile": check_profile,
    "sweep": check_sweep,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS)[:4])
    parser.add_argument("--rows", type=int, default=gpu_timings.TARGET_ROWS, help="for timings")
    parser.add_argument("--cases", type=int, default=32, help="random cases in the sweep")
    parser.add_argument("--timeout", type=float, default=240, help="seconds per case")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="parallel processes")
    options = parser.parse_args()
    failed = []
    for step in options.only:
        print(f"\n# {step.capitalize()}\n", flush=True)
        start = time.perf_counter()
        if not STEPS[step](options):
            failed.append(step)
        print(f"\n({step} took {time.perf_counter() - start:.0f} s)", flush=True)
        if failed == ["smoke"]:
            break
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
