"""The PTX emulator matches NumPy, and detects invalid operations."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from ptx_emulator import Kernel, KernelFault

pytestmark = pytest.mark.usefixtures("cuda_toolchain")

BLOCK_SUM = """
  __shared__ long long partial[4];
  long long sum = data[threadIdx.x];
  for (int step = 16; step; step >>= 1) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x %% 32 == 0) partial[threadIdx.x / 32] = sum;
  %s
  data[threadIdx.x] = partial[0] + partial[1] + partial[2] + partial[3];
"""


def run_kernel(body, data, block_size=128):
    from cuda.pathfinder import find_nvidia_binary_utility

    source = f'extern "C" __global__ void k(long long *data) {{ {body} }}'
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "k.cu").write_text(source)
        command = [find_nvidia_binary_utility("nvcc"), "-ptx", "-arch=sm_90", "k.cu"]
        subprocess.run(command, cwd=directory, check=True)
        ptx = Path(directory, "k.ptx").read_text()
    return Kernel(ptx).launch(1, block_size, [data.ctypes.data], [data])


@pytest.mark.parametrize("has_barrier", [True, False])
def test_block_sum_needs_its_barrier(has_barrier):
    data = np.arange(128) * -(2**33 + 1)
    expected = data.sum()
    run_kernel(BLOCK_SUM % ("__syncthreads();" * has_barrier), data)
    assert (data == expected).all() == has_barrier


def test_warp_scan_and_ballot_match_numpy():
    data = np.random.default_rng(0).integers(-99, 99, 32)
    expected = data.cumsum() + (data > 0).sum()
    run_kernel(
        """
      long long sum = data[threadIdx.x]; int count = __popc(__ballot_sync(~0u, sum > 0));
      for (int step = 1; step < 32; step *= 2) {
        long long other = __shfl_up_sync(~0u, sum, step);
        if (threadIdx.x >= step) sum += other;
      }
      data[threadIdx.x] = sum + count;""",
        data,
        32,
    )
    np.testing.assert_array_equal(data, expected)


def test_vector_load_and_local_array_match_numpy():
    data = np.random.default_rng(0).integers(0, 256, 32 * 16, dtype=np.uint8)
    rows = data.reshape(32, 16).astype(int)
    expected = rows[np.arange(32), rows[:, 0] % 16] * 3 - rows[:, 5].astype(np.int8)
    run_kernel(
        """
      union { uint4 vector; unsigned char bytes[16]; } row = {((uint4 *)data)[threadIdx.x]};
      data[2 * threadIdx.x] = row.bytes[row.bytes[0] % 16] * 3 - (signed char)row.bytes[5];""",
        data,
        32,
    )
    np.testing.assert_array_equal(data.view(np.int64)[::2], expected)


@pytest.mark.parametrize(("stride", "expected"), [(1, 8), (4, 32)])
def test_sector_count_grows_with_stride(stride, expected):
    data = np.zeros(160, np.int64)
    data = data[-data.ctypes.data % 32 // 8 :]
    assert run_kernel(f"data[{stride} * threadIdx.x] = 1;", data, 32)["global_sectors"] == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("data[threadIdx.x + 1] = 0;", "out-of-bounds"),
        ("*(long long *)((char *)data + 4) = 0;", "misaligned"),
        (
            "if (threadIdx.x % 2) data[threadIdx.x] = __shfl_xor_sync(~0u, threadIdx.x, 1);",
            "inactive lane",
        ),
        ("if (threadIdx.x < 48) __syncthreads(); data[threadIdx.x] = 0;", "block barrier"),
    ],
)
def test_invalid_operation_raises_kernel_fault(body, message):
    with pytest.raises(KernelFault, match=message):
        run_kernel(body, np.zeros(128, np.int64))
