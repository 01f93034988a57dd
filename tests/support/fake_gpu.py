"""A CUDA device whose compiled kernels run in the PTX emulator, on `fake_cupy` arrays."""

import functools
import sys
import weakref
from collections import Counter, defaultdict
from types import SimpleNamespace
from unittest import mock

import numpy as np

import fake_cupy
from gputree_kernels.backends.cuda import device as cuda_device
from gputree_kernels.backends.cuda.arguments import DeviceStructArray
from gputree_kernels.backends.cuda.cubins import load_ptx
from ptx_emulator import Kernel

CAPABILITY = (7, 5)  # The oldest that CUDA 13 supports. Its PTX assembles for newer GPUs too.


def compile_without_driver(kernel, config, argument_types, capability=CAPABILITY):
    """Return a kernel's PTX. numba-cuda asks the driver for the device even if given `cc`."""
    device = SimpleNamespace(compute_capability=capability)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        return load_ptx(kernel, config, argument_types, capability)


@functools.cache
def _decode_kernel(kernel, config, argument_types, capability):
    return Kernel(compile_without_driver(kernel, config, argument_types, capability))


def _list_host_arrays(value):
    if isinstance(value, tuple):
        return [array for element in value for array in _list_host_arrays(element)]
    assert not isinstance(value, np.ndarray), "a kernel was given a host array"
    value = value.raw if isinstance(value, DeviceStructArray) else value
    return [fake_cupy.get_host_array(value)] if isinstance(value, fake_cupy.ndarray) else []


class EmulatedGpu(cuda_device.CudaDevice):
    """Replaces only the driver's module loader, so the launch geometry is the product's."""

    capability = CAPABILITY

    def record(self, function):
        self.programs.add(program := super().record(function))
        return program

    def bind(self, kernel, config, n_items, arguments, max_groups, shared_bytes, guard):
        self._arrays = _list_host_arrays((n_items, arguments, guard, self._one))
        self._follows_branches = guard is not None and guard.next_step >= 0
        return super().bind(kernel, config, n_items, arguments, max_groups, shared_bytes, guard)

    def _get_kernel(self, kernel, config, argument_types):
        self.kernels.add((kernel, config, argument_types))
        emulated_kernel = _decode_kernel(kernel, config, argument_types, self.capability)
        # Weak references: as on a GPU, a bound launch does not keep its arguments alive.
        counters, references = self.counters, list(map(weakref.ref, self._arrays))
        programs, self._arrays = self.programs if self._follows_branches else (), None

        def run_kernel(grid, block, parameters, shared_mem=0):
            arrays = [reference() for reference in references]
            assert all(array is not None for array in arrays), f"{kernel} got a freed array"
            for program in programs:
                arrays += [branch.condition.array.host for branch in program.branches.values()]
            seed = counters[emulated_kernel.name]["launches"]
            counts = emulated_kernel.launch(grid[0], block[0], parameters, arrays, shared_mem, seed)
            counters[emulated_kernel.name].update(counts, launches=1)

        return run_kernel


def install(monkeypatch):
    """Make `device="cuda"` use a new subclass of `EmulatedGpu`, and return that class.

    The first-use verification is off, since it would add its launches to every test's.
    """
    state = {"kernels": set(), "counters": defaultdict(Counter), "programs": weakref.WeakSet()}
    gpu = type("EmulatedGpu", (EmulatedGpu,), state)
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    monkeypatch.setattr("gputree_kernels.backends.cuda._explain_missing_package", lambda: None)
    monkeypatch.setattr("gputree_kernels.backends.cuda._opened_in", set())
    monkeypatch.setattr(cuda_device, "CudaDevice", gpu)
    monkeypatch.setattr("gputree.training.tree.device_selection.verify_gpu", lambda *_: None)
    return gpu
