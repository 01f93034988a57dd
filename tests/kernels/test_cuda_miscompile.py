"""Regression test for the NVVM miscompile that `compiler.NVVM_OPTIONS` prevents.

The trigger is a store just before a loop, a store of the same form at the end of the loop body,
and a reuse of the first store's address after the loop. With the Branch Distribution pass enabled,
that reuse gets the address of the loop's last store, as if the two stores had been tail-merged.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import pytest

import fake_cupy
import fake_gpu
from gputree_kernels.backends.cuda.arguments import (
    SINGLE_THREAD,
    ItemFactor,
    LaunchGuard,
    flatten_argument,
)
from gputree_kernels.jit import device_function
from ptx_emulator import Kernel

pytestmark = pytest.mark.usefixtures("cuda_toolchain")

ELEMENT_COUNT, INDEX = 4, 3


@device_function
def store_around_loop(item, group, values, index):
    values[index] = 1
    for _ in range(2):
        values[1] = 1  # Neither index 0 nor a constant other than 1 triggers the miscompile.
    values[index] = 7


def make_launch(values):
    one = fake_cupy.full(1, 1, np.int64)
    return ItemFactor(one, 0), LaunchGuard(one, 1), (values, INDEX)


def compile_kernel():
    """Return the PTX of `store_around_loop`, bypassing the disk cache."""
    from gputree_kernels.backends.cuda.compiler import compile_to_ptx

    argument_types = flatten_argument(make_launch(fake_cupy.zeros(ELEMENT_COUNT, np.int64)), [])
    with mock.patch.object(fake_gpu, "load_ptx", compile_to_ptx):
        return fake_gpu.compile_without_driver(store_around_loop, SINGLE_THREAD, argument_types)


def compile_kernel_with_branch_distribution():
    with mock.patch("gputree_kernels.backends.cuda.compiler.NVVM_OPTIONS", {}):
        return compile_kernel()


def emulate_kernel(ptx):
    values = fake_cupy.asarray(np.zeros(ELEMENT_COUNT, np.int64))
    parameters = [1, 1]  # n_items and n_groups.
    flatten_argument(launch := make_launch(values), parameters)
    Kernel(ptx).launch(
        1, SINGLE_THREAD.block_threads, parameters, [values.host, launch[0].array.host]
    )
    return values.host.tolist()


def test_compiled_kernel_matches_interpreter():
    expected = np.zeros(ELEMENT_COUNT, np.int64)
    store_around_loop(0, None, expected, INDEX)
    assert emulate_kernel(compile_kernel()) == expected.tolist() == [0, 1, 0, 7]


def test_branch_distribution_miscompiles_kernel():
    # libnvvm keeps -Xopt options for the life of a process, so this needs a new one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        ptx = executor.submit(compile_kernel_with_branch_distribution).result()
    if "Cuda compilation tools, release 13.0," not in ptx:
        pytest.skip("this control requires NVVM 13.0")
    assert emulate_kernel(ptx) == [0, 7, 0, 1]  # The 7 is at index 1 instead of `INDEX`.
