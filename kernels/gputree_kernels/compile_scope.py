"""The context of a compilation: a message if it is slow, and no garbage collection."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
import threading
import time
from collections.abc import Iterator

MESSAGE = (
    "gputree: compiling kernels for this kind of model and data, which can take a minute. "
    "They are cached for later runs. `gputree compile` compiles the common ones in advance.\n"
)
MESSAGE_DELAY_SECONDS = 1.0
# A compilation that starts within this time of the previous one belongs to the same series.
MAX_GAP_SECONDS = 10.0


def _is_interactive() -> bool:
    is_notebook = "ipykernel" in sys.modules or "marimo" in sys.modules
    return sys.stderr is not None and (is_notebook or sys.stderr.isatty())


class CompileNotifier:
    """Writes `MESSAGE` once per series of compilations that takes over `delay_seconds` in total."""

    def __init__(self, delay_seconds: float) -> None:
        self._delay_seconds = self._remaining_seconds = delay_seconds
        self._last_stop = -math.inf

    def _write_message(self) -> None:
        self._remaining_seconds = math.inf
        sys.stderr.write(MESSAGE)

    @contextlib.contextmanager
    def measure_compilation(self) -> Iterator[None]:
        start = time.monotonic()
        if start - self._last_stop > MAX_GAP_SECONDS:
            self._remaining_seconds = self._delay_seconds
        timer = threading.Timer(self._remaining_seconds, self._write_message)
        if self._remaining_seconds < math.inf and _is_interactive():
            with contextlib.suppress(RuntimeError):  # No thread starts at interpreter shutdown.
                timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            self._last_stop = time.monotonic()
            self._remaining_seconds -= self._last_stop - start


notifier = CompileNotifier(MESSAGE_DELAY_SECONDS)
_lock = threading.Lock()


@contextlib.contextmanager
def enter_compile_scope() -> Iterator[None]:
    """Surround a compilation. A nested scope, or another thread's, has no effect."""
    if not _lock.acquire(blocking=False):
        yield
        return
    was_enabled = gc.isenabled()
    gc.disable()  # Traversing Numba's millions of objects would take a tenth of the compile time.
    try:
        with notifier.measure_compilation():
            yield
    finally:
        if was_enabled:
            gc.enable()
        _lock.release()
