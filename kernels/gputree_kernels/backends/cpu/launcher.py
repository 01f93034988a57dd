"""Launching kernels on the CPU: at once, or as the steps of a program that compiled code runs.

Each kernel is compiled separately, into a loop over its items. A step holds the addresses of that
loop and of a copy of its arguments, so running steps compiles nothing that depends on the kernels.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.backends.cpu.pool import start_thread
from gputree_kernels.backends.cpu.work_queue import (
    ARGUMENT_WORDS,
    IS_AWAKE,
    MAX_SPIN_COUNT,
    call_loop,
    load_int64,
    make_work_queue,
    pack_loop,
    run_worker,
    submit_work,
)
from gputree_kernels.backends.launcher import (
    COUNTDOWN,
    Branch,
    Callback,
    Count,
    HostCall,
    KernelFunction,
    Program,
    Size,
)
from gputree_kernels.core.arrays import Int64Array
from gputree_kernels.jit import compile_for_cpu

# Work is measured in values accessed. With less per thread, parallelism costs more than it saves.
WORK_PER_THREAD = 2500
# Chunks are about this large, unless there would be too few for the threads, or too many.
WORK_PER_CHUNK, MAX_CHUNKS_PER_THREAD = 25_000, 32
# After this much work per thread, a program returns to Python, which handles Ctrl-C.
WORK_PER_SLICE = 32_000_000
STEP_WORK = 50
# Whether short launches gain from threads depends on the latency between the cores. So a loop of
# rounds times both this and `WORK_PER_THREAD`, on slices of whole rounds with at least this work.
COARSE_WORK_PER_THREAD, WORK_PER_TRIAL = 50_000, 1_500_000

# The columns of a step. A count is the value at its address, times its factor.
OPERATION, LOOP, ARGUMENTS, COUNT, COUNT_FACTOR, WORK, WORK_FACTOR, MAX_WORKERS = range(8)
TARGET = LOOP
LAUNCH, CALL_HOST, JUMP_IF_FALSE, JUMP_IF_TRUE, NEXT_ROUND = range(5)
_ONE = np.ones(1, np.int64)
_ONE_ADDRESS = _ONE.ctypes.data


class _ThreadState(threading.local):
    """What each launching thread has for itself."""

    def __init__(self) -> None:
        self.queue = make_work_queue()
        self.arguments = np.empty(ARGUMENT_WORDS, np.int64)


_thread_state = _ThreadState()
if hasattr(os, "register_at_fork"):  # Worker threads do not survive a fork.
    os.register_at_fork(after_in_child=_thread_state.__init__)  # type: ignore[misc]


@functools.cache
def _get_binder(kernel: KernelFunction) -> Callable[..., tuple[int, int]]:
    def bind(
        buffer: Int64Array, start: int, stop: int, arguments: tuple[Any, ...]
    ) -> tuple[int, int]:
        """Copy `arguments` to `buffer`, run items `start` to `stop`, and return the addresses."""
        loop, address = pack_loop(kernel, arguments, buffer)
        if start < stop:
            call_loop(loop, address, start, stop, 0)
        return loop, address

    # Closures that share a name can load each other's cached code.
    bind.__qualname__ = f"{kernel.__module__}.run_{kernel.__name__}"
    return compile_for_cpu(bind)


def choose_thread_count(work: int, n_threads: int) -> int:
    return max(1, min(n_threads, work // WORK_PER_THREAD))


def run_serial(kernel: KernelFunction, start: int, stop: int, arguments: tuple[Any, ...]) -> None:
    _get_binder(kernel)(_thread_state.arguments, start, stop, arguments)


def run_parallel(
    kernel: KernelFunction, n_items: int, work: int, n_threads: int, arguments: tuple[Any, ...]
) -> None:
    if work < 2 * WORK_PER_THREAD:
        return run_serial(kernel, 0, n_items, arguments)
    addresses = _get_binder(kernel)(_thread_state.arguments, 0, 0, arguments)
    steps = np.array([(LAUNCH, *addresses, _ONE_ADDRESS, n_items, _ONE_ADDRESS, work, n_threads)])
    step = item = 0
    while step == 0:
        step, item, _ = _run_slice(steps, step, item, n_threads, WORK_PER_THREAD)


def _run_slice(
    steps: Int64Array, step: int, item: int, n_threads: int, min_work: int
) -> tuple[int, int, int]:
    queue = _thread_state.queue
    step, item, n_needed, work = _run_steps(queue, steps, step, item, n_threads, min_work)
    for worker_id in range(1, n_needed):
        if not queue[IS_AWAKE + worker_id]:
            run_worker(queue, worker_id, 0)  # Compiles it now, and not during the launch.
            queue[IS_AWAKE + worker_id] = 1
            start_thread(run_worker, queue, worker_id, MAX_SPIN_COUNT)
    return step, item, work


@compile_for_cpu
def _run_steps(
    queue: Int64Array, steps: Int64Array, index: int, item: int, n_threads: int, min_work: int
) -> tuple[int, int, int, int]:
    """Run from `item` of step `index` until Python is needed, or a slice of work is done.

    Return the step and item at which to continue, the number of threads to wake for them, and the
    work done.
    """
    total_work, max_work = 0, WORK_PER_SLICE * n_threads
    while index < len(steps) and total_work < max_work and steps[index, OPERATION] != CALL_HOST:
        step = steps[index]
        n_items = load_int64(step[COUNT]) * step[COUNT_FACTOR]
        if step[OPERATION] != LAUNCH:
            jumps = (n_items != 0) == (step[OPERATION] != JUMP_IF_FALSE)
            index = step[TARGET] if jumps else index + 1
            if step[OPERATION] == NEXT_ROUND and total_work >= WORK_PER_TRIAL:
                break
            continue
        work, stop = load_int64(step[WORK]) * step[WORK_FACTOR], n_items
        if work > max_work:
            n_slices = work // max_work
            stop = min(item + max(n_items // n_slices + 1, 4 * n_threads), n_items)
            work //= n_slices
        if step[MAX_WORKERS] > 1 and work >= 2 * min_work and stop - item > 1:
            n_workers = min(step[MAX_WORKERS], work // min_work, stop - item)
            for worker_id in range(1, n_workers):
                if not queue[IS_AWAKE + worker_id]:
                    return index, item, n_workers, total_work
            chunks_per_worker = work // (WORK_PER_CHUNK * n_workers) + 1
            n_chunks = min(n_workers * min(chunks_per_worker, MAX_CHUNKS_PER_THREAD), stop - item)
            submit_work(queue, step[LOOP], step[ARGUMENTS], item, stop, n_chunks, n_workers)
        elif item < stop:
            call_loop(step[LOOP], step[ARGUMENTS], item, stop, 0)
        total_work += work + STEP_WORK
        # A kernel may change its own count, but only if it has a single item.
        index, item = (index, stop) if stop < n_items else (index + 1, 0)
    return index, item, 0, total_work


class _GranularityTuner:
    """Chooses the work per thread of each slice. No result depends on it."""

    def __init__(self) -> None:
        self._choices = [WORK_PER_THREAD, COARSE_WORK_PER_THREAD]  # The first is the faster.
        self._n_slices, self._last_rate = 0, 0.0

    def _is_trial(self) -> bool:
        """Trials are at the powers of 4 times 2, so that they take ever less of the time."""
        return self._n_slices.bit_count() == 1 and self._n_slices.bit_length() % 2 == 0

    def get_min_work(self) -> int:
        return self._choices[self._is_trial()]

    def record_slice(self, work: int, seconds: float) -> None:
        if work < WORK_PER_TRIAL:
            return
        if self._is_trial() and work > self._last_rate * seconds:
            self._choices.reverse()
        self._n_slices, self._last_rate = self._n_slices + 1, work / max(seconds, 1e-9)


class _Launch(NamedTuple):
    row: tuple[int, ...]
    referenced: object  # Keeps the memory at the row's addresses alive.


class CpuProgram(Program[_Launch]):
    def __init__(self, record: Callable[[Any], object], n_threads: int) -> None:
        super().__init__(record)
        self._n_threads, self._tuner = n_threads, _GranularityTuner()
        self.record_steps()

    def record_steps(self) -> None:
        self._addresses: dict[int, int] = {}
        super().record_steps()
        self._table = np.array(list(map(self._encode_step, self._steps)))

    def _encode_step(self, step: _Launch | Branch | HostCall) -> tuple[int, ...]:
        if isinstance(step, _Launch):
            return step.row
        if isinstance(step, HostCall):
            return CALL_HOST, 0, 0, 0, 0, 0, 0, 0
        operation = JUMP_IF_TRUE if step.jumps_if else JUMP_IF_FALSE
        if step.expected_jumps == COUNTDOWN - 1:
            operation = NEXT_ROUND
        return operation, step.target, 0, *self._encode_size(step.condition), 0, 0, 0

    def _encode_size(self, size: Size) -> tuple[int, int]:
        if not isinstance(size, Count):
            return _ONE_ADDRESS, size
        if (address := self._addresses.get(id(size.array))) is None:
            address = self._addresses[id(size.array)] = size.array.ctypes.data
        return address + 8 * size.position, size.factor

    def run_groups(
        self,
        kernel: KernelFunction,
        n_items: Size,
        work: Size,
        *arguments: Any,
        max_groups: int = 0,
    ) -> None:
        buffer = np.empty(ARGUMENT_WORDS, np.int64)
        addresses = _get_binder(kernel)(buffer, 0, 0, arguments)
        sizes = (*self._encode_size(n_items), *self._encode_size(work))
        row = (LAUNCH, *addresses, *sizes, min(max_groups or self._n_threads, self._n_threads))
        self._steps.append(_Launch(row, (buffer, n_items, work, arguments)))

    run = run_groups

    def run_block(self, kernel: KernelFunction, *arguments: Any) -> None:
        self.run_groups(kernel, 1, 0, *arguments)

    def execute(self, report_progress: Callback | None = None) -> None:
        index = item = 0
        while index < len(self._steps):
            if isinstance(step := self._steps[index], HostCall):
                step.function()
                self.record_steps()
                index += 1
            start, min_work = time.perf_counter(), self._tuner.get_min_work()
            index, item, work = _run_slice(self._table, index, item, self._n_threads, min_work)
            if self._table[-1, OPERATION] == NEXT_ROUND:
                self._tuner.record_slice(work, time.perf_counter() - start)
            if report_progress:
                report_progress()
