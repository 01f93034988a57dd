"""The binary container of a model file: a preamble, a JSON document, and the bytes of its arrays.

Nothing is compressed, so loading a file cannot take much more memory than its size.
"""

from __future__ import annotations

import json
import struct
import zlib
from typing import Any, BinaryIO

MAGIC = b"GPUTREE\n"
VERSION = 3
# The magic, the version, the CRC-32 of the rest, and the sizes of the document and the arrays.
_PREAMBLE = struct.Struct("<8sIIQQ")


class ModelFileError(ValueError):
    """A saved model cannot be read; the message says why."""


def require(condition: object, message: str) -> None:
    """Raise `ModelFileError` with `message` unless `condition` is true."""
    if not condition:
        raise ModelFileError(f"it is inconsistent: {message}")


def pack_container(document: Any, arrays: bytes | bytearray) -> bytes:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    checksum = zlib.crc32(arrays, zlib.crc32(text))
    return b"".join(
        [_PREAMBLE.pack(MAGIC, VERSION, checksum, len(text), len(arrays)), text, arrays]
    )


def unpack_container(file: BinaryIO) -> tuple[Any, memoryview]:
    """Verify the version, sizes and checksum, and return the document and the array bytes."""
    preamble = file.read(_PREAMBLE.size)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise ModelFileError("it is not a gputree model file")
    if len(preamble) < _PREAMBLE.size:
        raise ModelFileError(f"it is truncated after {len(preamble)} bytes")
    _, version, checksum, text_size, arrays_size = _PREAMBLE.unpack(preamble)
    if version > VERSION:
        raise ModelFileError(
            f"it has format version {version}, which is newer than the version {VERSION} that "
            "this gputree reads. Upgrade gputree"
        )
    require(version > 0, "its format version is 0")
    body = file.read()
    if len(body) < text_size + arrays_size:
        actual_size = _PREAMBLE.size + len(body)
        expected_size = _PREAMBLE.size + text_size + arrays_size
        raise ModelFileError(f"it is truncated after {actual_size:,} of {expected_size:,} bytes")
    if len(body) > text_size + arrays_size or zlib.crc32(body) != checksum:
        raise ModelFileError("it is damaged: its contents do not match its size and checksum")
    return json.loads(body[:text_size]), memoryview(body)[text_size:]
