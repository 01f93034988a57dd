"""The disk cache of compiled code, for the CPU and for CUDA.

An entry is one file, named by a hash of all that determines its content. Concurrent processes can
therefore only write equivalent entries under one name. `lock_entry` only saves them repeated work.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import llvmlite
import numba
import numpy as np

PACKAGE_DIRECTORY = Path(__file__).parent
# Read-only: entries that are distributed with the package.
PRECOMPILED_DIRECTORY = PACKAGE_DIRECTORY / "precompiled"
CHECKSUM_BYTES = hashlib.sha256().digest_size
# The timeout keeps a suspended process from blocking others.
LOCK_TIMEOUT_SECONDS, LOCK_POLL_SECONDS = 60.0, 0.02


def hash_sources(*directories: Path, excluded: Path | None = None) -> str:
    """Hash the Python files under `directories`, except those in the directory `excluded`."""
    digest = hashlib.sha256()
    for directory in directories:
        for path in sorted(directory.rglob("*.py")):
            if path.parent != excluded:
                digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:12]


def get_cache_directory() -> Path:
    """Return the directory to which new entries are written."""
    parent = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    return Path(parent or os.path.expanduser("~/.cache"), "gputree")


@functools.cache
def _get_versions() -> tuple[str, ...]:
    python = sys.implementation.cache_tag + getattr(sys, "abiflags", "")
    # An isolated build may have a later patch release of NumPy, which generates the same code.
    numpy_release = ".".join(np.__version__.split(".")[:2])
    return python, numba.__version__, llvmlite.__version__, numpy_release


def make_key(name: str, *identity: object) -> str:
    """Return an entry's file name. `identity` must have the same `repr` in every process."""
    digest = hashlib.sha256(repr((identity, _get_versions())).encode())
    return f"{name}-{digest.hexdigest()[:32]}"


def _compute_checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read_entry(key: str) -> bytes | None:
    """Return the content stored under `key`, or None if it is absent or damaged."""
    for directory in (PRECOMPILED_DIRECTORY, get_cache_directory()):
        with contextlib.suppress(OSError):
            stored = (directory / key).read_bytes()
            checksum, content = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
            if checksum == _compute_checksum(key, content):
                return content
    return None


def _has_entry(key: str) -> bool:
    """Return whether a file named `key` exists, without checking its content."""
    return any(
        os.path.exists(parent / key) for parent in (PRECOMPILED_DIRECTORY, get_cache_directory())
    )


def is_writable() -> bool:
    """Return whether `write_entry` can store anything."""
    directory = get_cache_directory()
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    return directory.is_dir() and os.access(directory, os.W_OK)


def write_entry(key: str, content: bytes) -> None:
    """Store `content` atomically. If the disk is full or read-only, nothing is stored."""
    directory = get_cache_directory()
    with contextlib.suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            temporary_path = Path(temporary_directory, key)
            temporary_path.write_bytes(_compute_checksum(key, content) + content)
            temporary_path.replace(directory / key)


@contextlib.contextmanager
def lock_entry(key: str, *equivalent_keys: str) -> Iterator[None]:
    """Wait while another process compiles `key`, unless it or an equivalent entry is stored.

    Without file locks, each process compiles for itself.
    """
    if any(map(_has_entry, (key, *equivalent_keys))):
        yield
        return
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            path = get_cache_directory() / f"{key}.lock"
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("w"))
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A fork shares the lock.
                    break
                time.sleep(LOCK_POLL_SECONDS)
            stack.callback(path.unlink, missing_ok=True)
        yield
