"""The compile cache never returns wrong code, and a damaged or full one only costs time."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gputree_kernels import cache
from gputree_kernels.jit import compile_for_cpu

DTYPES = [np.int32, np.int64, np.float32, np.float64]


def add_first_two(values):
    return values[0] + values[1]


def run_new_kernel(dtype):
    """Return the result of a new dispatcher, and whether its code came from the disk."""
    kernel = compile_for_cpu(add_first_two)
    return kernel(np.array([2, 3], dtype)), bool(kernel._cache_hits)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "gputree"


def test_signatures_compiled_concurrently_keep_their_own_code(cache_directory):
    with ThreadPoolExecutor(len(DTYPES)) as threads:
        assert list(threads.map(run_new_kernel, DTYPES)) == [(5, False)] * len(DTYPES)
    assert len(list(cache_directory.iterdir())) == len(DTYPES)
    assert list(map(run_new_kernel, DTYPES)) == [(5, True)] * len(DTYPES)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content, other: b"",
        lambda content, other: content[: len(content) // 2],
        lambda content, other: content[:-50] + bytes([content[-50] ^ 1]) + content[-49:],
        lambda content, other: other,
    ],
    ids=["empty", "truncated", "flipped bit", "code of another signature"],
)
def test_damaged_entry_is_compiled_again(cache_directory, damage):
    run_new_kernel(np.int64)
    (path,) = cache_directory.iterdir()
    run_new_kernel(np.float64)
    (other_path,) = set(cache_directory.iterdir()) - {path}
    path.write_bytes(damage(path.read_bytes(), other_path.read_bytes()))
    assert [run_new_kernel(np.int64) for _ in range(2)] == [(5, False), (5, True)]


def test_full_disk_leaves_no_file(cache_directory, monkeypatch):
    def fail(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert run_new_kernel(np.int64) == (5, False)
    assert not list(cache_directory.iterdir())


def test_precompiled_directory_is_read_and_never_written(cache_directory, tmp_path, monkeypatch):
    run_new_kernel(np.int64)
    precompiled = cache_directory.rename(tmp_path / "precompiled")
    monkeypatch.setattr(cache, "PRECOMPILED_DIRECTORY", precompiled)
    assert [run_new_kernel(np.int64), run_new_kernel(np.float64)] == [(5, True), (5, False)]
    assert len(list(precompiled.iterdir())) == len(list(cache_directory.iterdir())) == 1


def test_read_only_arrays_use_the_code_of_writable_ones(cache_directory):
    kernel, values = compile_for_cpu(add_first_two), np.array([2, 3])
    read_only = np.frombuffer(values.tobytes(), values.dtype)
    assert [kernel(array) for array in (read_only, values, read_only)] == [5, 5, 5]
    assert len(kernel.signatures) == len(list(cache_directory.iterdir())) == 1


def test_entry_of_another_numba_version_is_not_loaded(cache_directory, monkeypatch):
    run_new_kernel(np.int64)
    monkeypatch.setattr("numba.__version__", "0.1.0")
    monkeypatch.setattr(cache, "_get_versions", cache._get_versions.__wrapped__)
    assert run_new_kernel(np.int64) == (5, False)


def test_kernel_that_another_process_compiles_is_awaited_and_loaded(cache_directory):
    run_new_kernel(np.int64)
    (path,) = cache_directory.iterdir()
    content = cache.read_entry(path.name)
    path.unlink()
    with ThreadPoolExecutor(1) as thread:
        with cache.lock_entry(path.name):
            result = thread.submit(run_new_kernel, np.int64)
            with pytest.raises(TimeoutError):
                result.result(timeout=0.5)
            cache.write_entry(path.name, content)
        assert result.result() == (5, True)
    assert list(cache_directory.iterdir()) == [path]


def test_lock_that_is_never_released_times_out(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "LOCK_TIMEOUT_SECONDS", 0.05)
    run_new_kernel(np.int64)
    (path,) = cache_directory.iterdir()
    path.unlink()
    with cache.lock_entry(path.name):
        assert run_new_kernel(np.int64) == (5, False)
