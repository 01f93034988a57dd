"""A fake CuPy that stores arrays on the host, and rejects mixing them with NumPy's as CuPy does.

It has only functions and methods that CuPy has, `empty` returns nonzero bytes, and an array can be
used only while its device is current.
"""

import operator
import threading
from collections import Counter
from functools import partialmethod
from types import MappingProxyType, SimpleNamespace

import numpy as np

__version__ = "14.2.0"
DEVICE_COUNT = 2
# Calls by function name, and the elements of their first arguments.
call_counts, element_counts = Counter(), Counter()


class _CurrentDevice(threading.local):
    id = 0


_current = _CurrentDevice()


class Device:
    mem_info = (2**34, 2**34)
    compute_capability = "75"
    attributes = MappingProxyType(  # An H100's.
        {"MaxSharedMemoryPerBlockOptin": 227 * 1024, "MultiProcessorCount": 132}
    )

    def __init__(self, index=None):
        self.id = _current.id if index is None else index

    def __enter__(self):
        self._previous, _current.id = _current.id, self.id

    def __exit__(self, *_):
        _current.id = self._previous


class ndarray:
    __array_ufunc__ = None

    def __init__(self, host, device=None):
        assert not host.dtype.names
        self.host, self.device = host, device or Device()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __getattr__(self, name):
        if name in _ATTRIBUTES:
            return getattr(self.host, name)
        if name in _METHODS:
            return lambda *args, **kwargs: _wrap_host_function(getattr(np.ndarray, name))(
                self, *args, **kwargs
            )
        raise AttributeError(name)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __len__(self):
        return len(self.host)

    @property
    def T(self):
        return ndarray(self.host.T, self.device)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.host.ctypes.data)

    def get(self):
        _count_call("get", self.host)
        return self.host.copy()

    def read_scalar(self, convert):
        _count_call("get", get_host_array(self))
        return convert(self.host)


def _count_call(name, array):
    call_counts[name] += 1
    element_counts[name] += np.size(array)


def get_host_array(value):
    """Return the NumPy arrays behind a device array, or behind a list or tuple of them."""
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with a device array.")
    if type(value) in (list, tuple):
        return type(value)(map(get_host_array, value))
    if not isinstance(value, ndarray):
        return value
    if value.device.id != _current.id:
        raise ValueError(f"An array on GPU {value.device.id} was used on GPU {_current.id}.")
    return value.host


def _wrap_host_function(function):
    def call(*args, **kwargs):
        args = get_host_array(args)
        if args and isinstance(args[0], np.ndarray):
            _count_call(function.__name__, args[0])
        result = function(*args, **{key: get_host_array(v) for key, v in kwargs.items()})
        is_array = isinstance(result, np.ndarray | np.generic)
        return ndarray(np.asarray(result)) if is_array else result

    return call


_ATTRIBUTES = {"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
_METHODS = {"all", "any", "argsort", "astype", "copy", "cumsum", "fill", "max", "min", "ravel"}
_METHODS |= {"argmax", "clip", "reshape", "sort", "sum", "take", "view"}
_OPERATORS = "eq ne lt le gt ge add sub mul truediv ior iadd isub imul itruediv and or neg invert"
_OPERATORS += " rshift mod getitem setitem"
for _name in _OPERATORS.split():
    setattr(ndarray, f"__{_name}__", _wrap_host_function(getattr(operator, f"__{_name}__")))
for _name in ("add", "truediv"):
    setattr(ndarray, f"__r{_name}__", _wrap_host_function(getattr(np.ndarray, f"__r{_name}__")))
for _convert in (bool, float, int):
    setattr(ndarray, f"__{_convert.__name__}__", partialmethod(ndarray.read_scalar, _convert))

_FUNCTIONS = (
    "abs arange ascontiguousarray bincount concatenate flatnonzero floor full log maximum minimum"
)
for _name in f"{_FUNCTIONS} add count_nonzero exp searchsorted stack unique zeros".split():
    globals()[_name] = _wrap_host_function(getattr(np, _name))


def empty(shape, dtype=float):
    array = np.empty(shape, dtype)
    array.view(np.uint8).fill(1 if array.dtype == bool else 0x5A)
    return ndarray(array)


def empty_like(array):
    return empty(array.shape, array.dtype)


def asarray(array, dtype=None):
    if isinstance(array, ndarray):
        is_copied = array.device.id != _current.id
        return ndarray(np.asarray(array.host, dtype, copy=is_copied or None))
    _count_call("upload", array)
    return ndarray(np.array(array, dtype))


def from_dlpack(array):
    return array.__dlpack__(stream=1)


def get_default_memory_pool():
    return SimpleNamespace(free_bytes=lambda: 0, get_limit=lambda: 0)


cuda = SimpleNamespace(
    Device=Device,
    runtime=SimpleNamespace(
        getDeviceCount=lambda: DEVICE_COUNT,
        getDeviceProperties=lambda index: {"name": b"PTX emulator"},
        driverGetVersion=lambda: 13000,
    ),
    alloc_pinned_memory=bytearray,
    get_allocator=lambda: None,
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
)
