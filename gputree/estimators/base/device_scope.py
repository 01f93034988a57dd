"""Runs an estimator's methods with the GPU that holds their input as CuPy's current device."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from gputree.data.adapters.gpu import get_gpu_index, import_cupy


class DeviceScopeMixin:
    """Wraps every public method of a subclass whose first or second parameter is `X`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for name, method in list(vars(cls).items()):
            is_public = inspect.isfunction(method) and not name.startswith("_")
            if is_public and "X" in list(inspect.signature(method).parameters)[1:3]:
                setattr(cls, name, _scope_method(method))
        super().__init_subclass__(**kwargs)


def _scope_method(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call_in_scope(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if (index := get_gpu_index(value)) is not None:
                break
        else:
            return method(model, *args, **kwargs)
        requested_index = str(getattr(model, "device", "")).removeprefix("cuda:")
        cuda = import_cupy("X").cuda
        # Reading the input then copies it to the requested GPU. `open_cuda` rejects a bad index.
        copies_input = method.__name__ == "fit" and requested_index.isdecimal()
        if copies_input and int(requested_index) < cuda.runtime.getDeviceCount():
            index = int(requested_index)
        with cuda.Device(index):
            result = method(model, *args, **kwargs)
        return (
            _scope_generator(result, cuda.Device(index)) if isinstance(result, Iterator) else result
        )

    return call_in_scope


def _scope_generator(generator: Iterator[Any], device: Any) -> Iterator[Any]:
    """Make `device` current while `generator` runs, and the caller's device between its items."""
    while True:
        with device:
            try:
                item = next(generator)
            except StopIteration:
                return
        yield item
