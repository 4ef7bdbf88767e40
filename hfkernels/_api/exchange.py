"""Handing a tensor's contents to other array libraries."""

import ctypes
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from hfkernels._api.arrays import Array

#: DLPack's code for host memory, and the device's number.
DLPACK_HOST = (1, 0)
_DLPACK_BFLOAT = 4
#: NumPy's functions that subscript an argument as it is, and so would go on with a `Tensor`.
_SUBSCRIPTING = frozenset({np.flip, np.histogramdd, np.rollaxis, np.take_along_axis, np.trim_zeros})


class _Head(ctypes.Structure):
    """DLPack's `DLManagedTensor`, as far as the code of its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def dlpack_capsule(array: Array, max_version: tuple[int, int] | None) -> Any:
    if array.dtype.name != "bfloat16":
        return array.__dlpack__() if max_version is None else array.__dlpack__(max_version=max_version)
    # NumPy exports no bfloat16. Export the bits, in the unversioned form that all consumers take, and relabel them.
    capsule = array.view(np.uint16).__dlpack__()
    _Head.from_address(_capsule_pointer(capsule, b"dltensor")).code = _DLPACK_BFLOAT
    return capsule


def numpy_function(
    own: type, function: Callable[..., Any], types: Collection[type], args: tuple[Any, ...], named: Mapping[str, Any]
) -> Any:
    """`__array_function__` for the class `own`: NumPy's own implementation, which reads such objects as arrays."""
    if any(
        each is not own and getattr(each, "__array_function__") is not np.ndarray.__array_function__  # noqa: B009
        for each in types
    ):
        return NotImplemented
    if function is np.histogramdd:
        args, named = _with_shared_edges(own, *args, **named)
    if function in _SUBSCRIPTING:
        args = tuple(np.asarray(each) if isinstance(each, own) else each for each in args)
        named = {name: np.asarray(each) if isinstance(each, own) else each for name, each in named.items()}
    return np.empty(0).__array_function__(function, (np.ndarray,), args, named)


def _with_shared_edges(own: type, sample: Any, bins: Any = 10, *args: Any, **named: Any) -> tuple[Any, Any]:
    """Released programs give `histogramdd` a `Tensor` as the edges of every axis. It had no length then."""
    if isinstance(bins, own) and np.asarray(bins).ndim == 1:
        is_matrix = len(getattr(sample, "shape", ())) == 2
        bins = [np.asarray(bins)] * (sample.shape[1] if is_matrix else len(np.atleast_2d(sample)))
    return (sample, bins, *args), named
