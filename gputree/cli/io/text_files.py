"""Opening a text file in the encoding of `--encoding`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gputree.cli.console import InputError


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Every line ending is read as a line feed. A decoding error becomes an `InputError`."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is not a known text encoding.") from None
    try:
        with open(path, encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{str(path)!r} is not {encoding} text. Pass its encoding to --encoding, such as "
            "gbk, cp1252 or utf-16, or decompress it if it is compressed."
        ) from None
