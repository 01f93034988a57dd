"""A thread pool for kernels that release the GIL.

Numba's parallel layers are unsuitable: OpenMP kills forked children, and the workqueue layer aborts
when several threads use it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import joblib

MAX_THREADS = 256
MIN_WORK_PER_WAKEUP = 50_000


@functools.cache
def _get_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="gputree")


@functools.cache
def _count_usable_cores() -> int:
    return int(joblib.cpu_count())  # Respects affinity and container quotas.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
    os.register_at_fork(after_in_child=_count_usable_cores.cache_clear)


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None is every usable core; negative values count back, as in joblib."""
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, MAX_THREADS)
    cores = _count_usable_cores()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        cores = min(cores, int(limit))
    return max(1, min(cores + 1 + (n_jobs or -1), MAX_THREADS))


def count_threads_to_wake(work: int, n_threads: int) -> int:
    """Return `n_workers` for `parallel_for`. `work` estimates the number of values accessed."""
    return max(1, min(n_threads, work // MIN_WORK_PER_WAKEUP))


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    """Call `function(*arguments)` in another thread, or not at all if no thread can start.

    The caller must therefore be able to complete the work without it.
    """
    claim = threading.Lock()

    def run_once() -> None:  # `submit` can raise after it has queued the call.
        if claim.acquire(blocking=False):
            function(*arguments)

    try:
        _get_pool().submit(run_once)
    except RuntimeError:  # Executors reject tasks after the main thread has exited.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=run_once, name="gputree").start()


def parallel_for[Task](
    function: Callable[[Task, int], object], tasks: Sequence[Task], n_workers: int
) -> None:
    """Call `function(task, worker_id)` once per task. Each thread has its own `worker_id`.

    The caller is worker 0. It returns to Python between tasks, which is when Ctrl-C is handled.
    """
    if min(n_workers, len(tasks)) <= 1:
        for task in tasks:
            function(task, 0)
        return
    # Without the GIL, an iterator that threads share can yield one item twice.
    indices, indices_lock = iter(range(len(tasks))), threading.Lock()
    worker_locks = {
        worker_id: threading.Lock() for worker_id in range(1, min(n_workers, len(tasks)))
    }
    errors: list[BaseException] = []
    is_stopped = False

    def claim_index() -> int | None:
        with indices_lock:
            return None if is_stopped or errors else next(indices, None)

    def run_tasks(worker_id: int) -> None:
        for index in iter(claim_index, None):
            function(tasks[index], worker_id)

    def run_worker(worker_id: int) -> None:
        with worker_locks[worker_id]:
            try:
                run_tasks(worker_id)
            except BaseException as error:
                errors.append(error)

    try:
        for worker_id in worker_locks:
            start_thread(run_worker, worker_id)
        run_tasks(0)
    finally:
        with indices_lock:
            is_stopped = True
        for lock in worker_locks.values():
            with lock:  # Waits for a running worker. One that starts later claims no task.
                pass
    if errors:
        raise errors[0]
