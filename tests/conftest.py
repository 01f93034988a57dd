"""Fixtures for all test packages: the emulated GPU and the SQL engines."""

import gc
import shutil

import pytest

import fake_cupy
import fake_gpu
from databases import ENGINES, open_database
from ptx_emulator.native import COMPILER

# Numba keeps millions of objects alive, which the default threshold would traverse too often.
gc.set_threshold(100_000)


def pytest_collection_modifyitems(items):
    """Start with the longest tests, so that the xdist workers finish together."""
    items.sort(key=lambda item: item.path.parent.name != "kernels")


@pytest.fixture(scope="session")
def cuda_toolchain():
    """Skip the test unless CUDA kernels can be compiled and emulated."""
    pytest.importorskip("numba_cuda")
    if shutil.which(COMPILER) is None:
        pytest.skip("the PTX emulator needs a C compiler")


@pytest.fixture
def gpu(cuda_toolchain, monkeypatch):
    """The class of the emulated device that `device="cuda"` then uses."""
    return fake_gpu.install(monkeypatch)


@pytest.fixture
def download_sizes(monkeypatch):
    """A list that receives the element count of each array that is copied from the fake GPU."""
    sizes, get = [], fake_cupy.ndarray.get
    monkeypatch.setattr(
        fake_cupy.ndarray, "get", lambda array: sizes.append(array.size) or get(array)
    )
    return sizes


@pytest.fixture(scope="session", params=ENGINES)
def database(request):
    with open_database(request.param) as connection:
        yield connection
