"""Encoding of Python values as a model file's JSON document and array bytes, and decoding.

JSON scalars and lists represent themselves. Any other value is an object with one member, whose
name is the value's *tag*. A *record* is an instance of a class that `record_keys` lists.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from gputree.serialization.container import require
from gputree.serialization.record_keys import RECORDS
from gputree_kernels.core.arrays import Array


def _get_defaults(record_type: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record_type):
        return {field.name: field.default for field in dataclasses.fields(record_type)}
    return dict(record_type._field_defaults)


_RECORD_TAGS = {record_type: tag for tag, (record_type, _) in RECORDS.items()}
_DEFAULTS = {record_type: _get_defaults(record_type) for record_type in _RECORD_TAGS}
_JSON_SCALAR_TYPES = {type(None), bool, int, str}
_RAW_KINDS = "biufUSMm"
_NARROW_TYPES = tuple(map(np.dtype, ("<u1", "<i1", "<u2", "<i2", "<i4")))

# tag: (type, encode, decode)
_SCALARS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "date": (date, date.isoformat, date.fromisoformat),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "timedelta": (
        timedelta,
        lambda value: value // timedelta(microseconds=1),
        lambda count: timedelta(microseconds=count),
    ),
}
_SCALAR_TAGS = {value_type: tag for tag, (value_type, _, _) in _SCALARS.items()}


class Encoder:
    """Encodes values. Collects the bytes of arrays, and the objects of unsupported types."""

    def __init__(self) -> None:
        self.arrays = bytearray()
        self.unsupported_objects: list[object] = []

    def encode(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in _JSON_SCALAR_TYPES or (value_type is float and math.isfinite(value)):
            return value
        if value_type is list:
            return self._encode_all(value)
        if value_type is tuple:
            return {"tuple": self._encode_all(value)}
        if value_type is dict:
            return {"dict": [self._encode_all(list(value)), self._encode_all(list(value.values()))]}
        if value_type in _SCALAR_TAGS:
            return {_SCALAR_TAGS[value_type]: _SCALARS[_SCALAR_TAGS[value_type]][1](value)}
        if value_type in _RECORD_TAGS:
            return {_RECORD_TAGS[value_type]: self._encode_fields(value)}
        if value_type in (np.ndarray, np.memmap) and value.dtype.kind in _RAW_KINDS:
            return {"array": self._store_array(value)}
        if value_type is np.ndarray and value.dtype.kind == "O" and value.ndim == 1:
            return {"objects": self._encode_all(value.tolist())}
        if isinstance(value, np.generic) and value.dtype.kind in _RAW_KINDS:
            return {"scalar": self._store_array(np.array([value]))}
        if (
            value_type is np.random.RandomState
            and value.get_state(False)["bit_generator"] == "MT19937"
        ):
            return {"RandomState": self._encode_all(value.get_state()[1:])}
        self.unsupported_objects.append(value)
        return {"stranger": len(self.unsupported_objects) - 1}

    def _encode_all(self, values: Sequence[Any]) -> list[Any]:
        if set(map(type, values)) <= _JSON_SCALAR_TYPES:
            return list(values)
        return [self.encode(value) for value in values]

    def _encode_fields(self, record: Any) -> dict[str, Any]:
        encoded, defaults = {}, _DEFAULTS[type(record)]
        _, attributes = RECORDS[_RECORD_TAGS[type(record)]]
        for key, name in attributes.items():
            value, default = getattr(record, name), defaults.get(name, dataclasses.MISSING)
            if not (value is default or (type(value) is str and value == default)):
                encoded[key] = self.encode(value)
        return encoded

    def _store_array(self, array: Array) -> list[Any]:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        stored, offset = _downcast_array(array), len(self.arrays)
        self.arrays += stored.tobytes()
        return [array.dtype.str, list(array.shape), stored.dtype.str, offset]


def _downcast_array(array: Array) -> Array:
    """Return `array` in the smallest integer dtype that converts back to the same bits."""
    if array.dtype.kind not in "iuf" or array.size == 0:
        return array
    minimum, maximum = array.min().item(), array.max().item()
    for dtype in _NARROW_TYPES:
        limits = np.iinfo(dtype)
        if dtype.itemsize < array.itemsize and limits.min <= minimum and maximum <= limits.max:
            downcast = array.astype(dtype)
            return downcast if downcast.astype(array.dtype).tobytes() == array.tobytes() else array
    return array


class Decoder:
    """Decodes values. Malformed input may raise any built-in exception; callers convert it."""

    def __init__(
        self, arrays: memoryview, unsupported_objects: Sequence[object] | Mapping[int, object]
    ):
        self._arrays, self._unsupported_objects = arrays, unsupported_objects
        self._unread_bytes = len(arrays)

    def decode(self, node: Any) -> Any:
        if type(node) is list:
            return (
                node if set(map(type, node)) <= _JSON_SCALAR_TYPES else list(map(self.decode, node))
            )
        if type(node) is not dict:
            return node
        ((tag, content),) = node.items()
        if tag in _SCALARS:
            return _SCALARS[tag][2](content)
        if tag in RECORDS:
            record_type, attributes = RECORDS[tag]
            return record_type(**{attributes[key]: self.decode(content[key]) for key in content})
        match tag:
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return dict(zip(*self.decode(content), strict=True))
            case "array":
                return self._read_array(*content)
            case "objects":
                return np.fromiter(self.decode(content), object)
            case "scalar":
                return self._read_array(*content)[0]
            case "RandomState":
                return _decode_random_state(*self.decode(content))
            case "stranger":
                return self._unsupported_objects[content]
        raise ValueError(f"{tag!r} is not a known tag")

    def _read_array(self, type_name: str, shape: list[int], stored_name: str, offset: int) -> Array:
        dtype, stored = np.dtype(type_name), np.dtype(stored_name)
        is_widened = stored in _NARROW_TYPES and dtype.kind in "iuf"
        is_supported = (
            dtype.kind in _RAW_KINDS and dtype.itemsize and (dtype == stored or is_widened)
        )
        require(is_supported, f"an array has type {type_name!r} and is stored as {stored_name!r}")
        require(all(type(n) is int and n >= 0 for n in shape), f"an array has shape {shape}")
        # Arrays that shared their bytes could decode to far more than the file's size.
        self._unread_bytes -= math.prod(shape) * stored.itemsize
        require(self._unread_bytes >= 0, "its arrays are longer than the file")
        array = np.frombuffer(self._arrays, stored, math.prod(shape), offset).reshape(shape)
        if dtype.kind == "U":
            require((array.view("<u4") <= 0x10FFFF).all(), "an array of text is not Unicode")
        if dtype.kind == "b":
            return array.view(np.uint8) != 0  # Kernels rely on each byte being 0 or 1.
        return array.astype(dtype.newbyteorder("="))


def _decode_random_state(keys: Array, position: int, has_gauss: int, gauss: float) -> object:
    require(0 <= position <= len(keys) == 624, "a random state is out of range")
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", keys, position, has_gauss, gauss))
    return generator
