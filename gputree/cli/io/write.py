"""Writing results atomically to a file, or to standard output."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gputree.cli.console import InputError
from gputree.serialization.atomic import write_atomically


def check_destination(output: Path | None, *inputs: Path) -> None:
    """Reject an `output` that is unwritable or one of `inputs`, before any work is done."""
    if output is None:
        return
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{str(output)!r} is an input. Write the result to another file.")
    if output.is_dir():
        raise InputError(f"{str(output)!r} is a directory. The output must be a file.")
    if not os.access(output.parent, os.W_OK) or not output.parent.is_dir():
        raise InputError(f"The directory {str(output.parent)!r} does not exist or is read-only.")


@contextmanager
def open_destination(output: Path | None) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    else:
        with write_atomically(output) as file:
            yield file
