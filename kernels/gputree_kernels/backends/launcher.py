"""How the host describes device work: as launches, and as loops whose conditions are on the device.

A function that uses only a `Launcher` is written once and runs in two ways. Given a `Device`, it
runs at once, and may also read arrays. Given a `Program`, it is recorded. The program then runs
without Python on the CPU, and without waiting for the device on CUDA.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gputree_kernels.core.arrays import Int64Array

# Called as kernel(item, group, *arguments). It never allocates.
type KernelFunction = Callable[..., None]
type Callback = Callable[[], object]
COUNTDOWN = 0  # As `expected_trips`: the condition is the number of trips that remain.


class Count(NamedTuple):
    """`factor * array[index]`, as of when the launch that takes it starts. True if it is not 0."""

    array: Int64Array
    position: int
    limit: int = 1  # An upper bound of `array[position]`, which sizes a GPU's grid.
    factor: int = 1

    def multiply(self, factor: int) -> Count:
        return Count(self.array, self.position, self.limit, self.factor * factor)

    def read(self) -> int:
        """Wait for the device, and return the value."""
        return self.factor * int(self.array[self.position])


type Size = int | Count


class Launcher(Protocol):
    def run(self, kernel: KernelFunction, n_items: Size, work: Size, *arguments: Any) -> None:
        """Run every item once, in any order. `work` estimates the number of values accessed."""

    def run_groups(
        self,
        kernel: KernelFunction,
        n_items: Size,
        work: Size,
        *arguments: Any,
        max_groups: int = 0,
    ) -> None:
        """Like `run`, with a thread group per item. A nonzero `max_groups` limits the groups."""

    def run_block(self, kernel: KernelFunction, *arguments: Any) -> None:
        """Run one item, with a large thread group."""

    def run_if(self, condition: Count, body: Callback) -> None:
        """Run the launches of `body` if `condition` is true, as it usually is."""

    def repeat(self, body: Callback, condition: Count, expected_trips: int = 1) -> None:
        """Run the launches of `body`, and again while `condition` is true."""

    def call_if(self, condition: Count, function: Callback) -> None:
        """Call `function` on the host if `condition` is true, as it rarely is.

        It may replace arrays: a program is recorded again before it continues.
        """


class ImmediateControl:
    """The control flow of a `Launcher` that runs each launch at once."""

    def run_if(self, condition: Count, body: Callback) -> None:
        if condition.read():
            body()

    def repeat(self, body: Callback, condition: Count, expected_trips: int = 1) -> None:
        body()
        while condition.read():
            body()

    call_if = run_if


class Branch(NamedTuple):
    """Continues at step `target` if the truth of `condition` equals `jumps_if`."""

    condition: Count
    jumps_if: bool
    target: int
    expected_jumps: int  # In a row.


class HostCall(NamedTuple):
    function: Callback


class Program[Launch]:
    """The steps that `record` launches. A subclass binds launches, and runs the steps."""

    def __init__(self, record: Callable[[Any], object]) -> None:
        self._record = record
        self._steps: list[Launch | Branch | HostCall] = []

    def execute(self, report_progress: Callback | None = None) -> None:
        """Run all steps. `report_progress` is called now and then, and may raise to stop them."""
        raise NotImplementedError

    def record_steps(self) -> None:
        self._steps = []
        self._record(self)

    def _skip_unless(self, condition: Count, body: Callback, expected_jumps: int) -> None:
        index = len(self._steps)
        self._steps.append(branch := Branch(condition, False, index, expected_jumps))
        body()
        self._steps[index] = branch._replace(target=len(self._steps))

    def run_if(self, condition: Count, body: Callback) -> None:
        self._skip_unless(condition, body, 0)

    def repeat(self, body: Callback, condition: Count, expected_trips: int = 1) -> None:
        start = len(self._steps)
        body()
        self._steps.append(Branch(condition, True, start, expected_trips - 1))

    def call_if(self, condition: Count, function: Callback) -> None:
        self._skip_unless(condition, lambda: self._steps.append(HostCall(function)), 1)
