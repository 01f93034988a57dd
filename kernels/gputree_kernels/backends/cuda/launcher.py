"""Launching kernels on a GPU: at once, or as the steps of a program that the host never waits for.

A program's *position* is on the device: the first step of the basic block that is to run next. A
launch does nothing unless the position is its own block, and a block's last launch advances the
position through the branches that follow. So the host can enqueue blocks along the path that it
predicts, and read the position only afterwards. A wrong prediction wastes empty launches, and
changes no result.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputree_kernels.backends.cuda.arguments import (
    MEDIUM_BLOCK,
    REDUCTION_BYTES,
    SINGLE_THREAD,
    WARP,
    LaunchConfig,
    LaunchGuard,
)
from gputree_kernels.backends.cuda.control_flow import (
    CONDITION_ADDRESS,
    HEADER_LENGTH,
    MAX_STREAK,
    POSITION,
    STEP_FIELDS,
    TARGET_IF_FALSE,
    TARGET_IF_TRUE,
    advance_program,
)
from gputree_kernels.backends.launcher import (
    COUNTDOWN,
    Branch,
    Callback,
    HostCall,
    KernelFunction,
    Program,
    Size,
)

# Limits the time until Ctrl-C is handled, and the launches that a wrong prediction wastes.
MAX_LAUNCHES_PER_READ = 2000


class CudaLauncher:
    """Selects the thread group of each kind of launch."""

    def launch(
        self,
        kernel: KernelFunction,
        config: LaunchConfig,
        n_items: Size,
        arguments: tuple[Any, ...],
        max_groups: int = 0,
        shared_bytes: int = 0,
    ) -> None:
        raise NotImplementedError

    def run(self, kernel: KernelFunction, n_items: Size, work: Size, *arguments: Any) -> None:
        self.launch(kernel, SINGLE_THREAD, n_items, arguments)

    def run_groups(
        self,
        kernel: KernelFunction,
        n_items: Size,
        work: Size,
        *arguments: Any,
        max_groups: int = 0,
    ) -> None:
        self.launch(kernel, WARP, n_items, arguments, max_groups)

    def run_block(self, kernel: KernelFunction, *arguments: Any) -> None:
        self.launch(kernel, MEDIUM_BLOCK, 1, arguments, shared_bytes=REDUCTION_BYTES)


class _Launch(NamedTuple):
    kernel: KernelFunction
    config: LaunchConfig
    n_items: Size
    arguments: tuple[Any, ...]
    max_groups: int
    shared_bytes: int


_ADVANCE = _Launch(advance_program, SINGLE_THREAD, 1, (), 0, 0)


class _Block(NamedTuple):
    launches: list[Callback]
    stop: int  # The step after it.


class CudaProgram(CudaLauncher, Program[_Launch]):
    def __init__(self, record: Callable[[Any], object], device: Any) -> None:
        super().__init__(record)
        self._device = device
        self._expected_jumps: dict[int, int] = {}  # By the step that ends a loop.
        self.record_steps()

    def launch(
        self,
        kernel: KernelFunction,
        config: LaunchConfig,
        n_items: Size,
        arguments: tuple[Any, ...],
        max_groups: int = 0,
        shared_bytes: int = 0,
    ) -> None:
        self._steps.append(_Launch(kernel, config, n_items, arguments, max_groups, shared_bytes))

    def record_steps(self) -> None:
        """Record and bind the steps. `_steps` keeps the arguments of the bound launches alive."""
        super().record_steps()
        steps, self._position = self._steps, 0
        self.branches = {k: step for k, step in enumerate(steps) if isinstance(step, Branch)}
        control = np.zeros(HEADER_LENGTH + (len(steps) + 1) * STEP_FIELDS, np.int64)
        for index, (condition, jumps_if, target, _) in self.branches.items():
            row, array = _get_step_table(control)[index], condition.array
            address = array.data.ptr + condition.position * array.strides[0]  # type: ignore[attr-defined]
            row[CONDITION_ADDRESS] = address
            row[TARGET_IF_TRUE] = row[TARGET_IF_FALSE] = index + 1
            row[TARGET_IF_TRUE if jumps_if else TARGET_IF_FALSE] = target
        self._control = self._device.upload(control)
        targets = {branch.target for branch in self.branches.values()}
        self._blocks: dict[int, _Block] = {}
        launches: list[_Launch] = []
        for index, step in enumerate([*steps, None]):
            if launches and (index in targets or not isinstance(step, _Launch)):
                self._blocks[index - len(launches)] = self._bind_block(launches, index)
                launches = []
            if isinstance(step, _Launch):
                launches.append(step)

    def _bind_block(self, launches: list[_Launch], stop: int) -> _Block:
        guard = LaunchGuard(self._control, stop - len(launches))
        bound = [self._device.bind(*launch, guard) for launch in launches[:-1]]
        return _Block(
            [*bound, self._device.bind(*launches[-1], guard._replace(next_step=stop))], stop
        )

    def execute(self, report_progress: Callback | None = None) -> None:
        self._run_from(0, report_progress)
        while self._position < len(self._steps):
            position = self._position
            if isinstance(step := self._steps[position], HostCall):
                step.function()
                self.record_steps()
                position += 1
            self._run_from(position, report_progress)

    def _run_from(self, position: int, report_progress: Callback | None) -> None:
        """Enqueue the predicted path, and wait for the device."""
        for index, branch in self.branches.items():
            if branch.expected_jumps == COUNTDOWN - 1:
                self._expected_jumps[index] = max(branch.condition.read() - 1, 0)
        if position != self._position or position in self.branches:
            self._device.bind(*_ADVANCE, LaunchGuard(self._control, self._position, position))()
        self._enqueue_path(position)
        self._read_position()
        if report_progress:
            report_progress()

    def _enqueue_path(self, position: int) -> None:
        remaining_jumps: dict[int, int] = {}
        n_launches = 0
        while position < len(self._steps) and n_launches < MAX_LAUNCHES_PER_READ:
            if (branch := self.branches.get(position)) is None:
                launches, position = self._blocks[position]
                for launch in launches:
                    launch()
                n_launches += len(launches)
                continue
            n_jumps = self._expected_jumps.get(position, branch.expected_jumps)
            n_jumps = remaining_jumps.pop(position, n_jumps)
            if n_jumps and branch.jumps_if:
                remaining_jumps[position] = n_jumps - 1
            position = branch.target if n_jumps else position + 1

    def _read_position(self) -> None:
        """Wait for the device. Predict each loop's longest run since the last read for its next."""
        control = self._device.read(self._control)
        self._position, max_streaks = (
            int(control[POSITION]),
            _get_step_table(control)[:, MAX_STREAK],
        )
        for index, branch in self.branches.items():
            if branch.jumps_if and max_streaks[index]:
                self._expected_jumps[index] = int(max_streaks[index])
        self._control[HEADER_LENGTH + MAX_STREAK :: STEP_FIELDS] = 0


def _get_step_table(control: np.ndarray) -> np.ndarray:
    return control[HEADER_LENGTH:].reshape(-1, STEP_FIELDS)
