"""Timing primitives, and the options of a benchmark run."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

REPEAT_FOR_SECONDS = 2.0
MAX_REPEATS = 2000
SMOKE_TEST_ROWS = 400
# Importing these starts no thread, so processes can be forked afterwards.
_PRELOADED_MODULES = ["bench.suites", "gputree.estimators.boosters", "sklearn.ensemble", "pandas"]


class RunOptions(NamedTuple):
    with_peers: bool = True
    title_filters: tuple[str, ...] = ()
    is_smoke_test: bool = False

    def selects_title(self, title: str) -> bool:
        filters = self.title_filters or ("",)
        return any(text.casefold() in title.casefold() for text in filters)

    def limit_rows(self, n_rows: int) -> int:
        return min(n_rows, SMOKE_TEST_ROWS) if self.is_smoke_test else n_rows

    def limit_seconds(self, seconds: float = REPEAT_FOR_SECONDS) -> float:
        """Return the time budget for repeated runs."""
        return 0.0 if self.is_smoke_test else seconds


def run_in_subprocess[Result](
    function: Callable[..., Result], *arguments: Any, start_method: str = "forkserver"
) -> Result:
    """Isolate a measurement from other libraries' idle threads and freed memory.

    With `start_method="spawn"`, the process imports everything anew and inherits `os.environ`.
    """
    multiprocessing.set_forkserver_preload(_PRELOADED_MODULES)
    with ProcessPoolExecutor(1, multiprocessing.get_context(start_method)) as process:
        return process.submit(function, *arguments).result()


def time_call[Result](action: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def measure_best_seconds(
    action: Callable[[], object],
    first_run: float | None = None,
    time_budget: float = REPEAT_FOR_SECONDS,
) -> float:
    """Return the minimum time of the runs that start within `time_budget` seconds, at least one."""
    runs = [time_call(action)[0] if first_run is None else first_run]
    while sum(runs) < time_budget and len(runs) < MAX_REPEATS:
        runs.append(time_call(action)[0])
    return min(runs)
