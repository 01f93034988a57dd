"""Atomic writes: a failed write leaves the previous file unchanged."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds, and is deleted if not."""
    target = Path(os.path.realpath(path))  # Writes through a symbolic link.
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write to {os.fspath(path)!r}: it is not a regular file.")
    temporary_path = target.with_name(f".gputree-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary_path, target)
    except OSError as error:
        if error.filename == str(temporary_path):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
