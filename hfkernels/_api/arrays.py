"""Turning the user's host data into NumPy arrays, and casting those without losing values."""

import operator
import re
import reprlib
import sys
from collections.abc import Mapping
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hfkernels._dtypes import CARRIERS, STORED, Shape, TensorType
from hfkernels._errors import InputError
from hfkernels._parallel import map_slices

Array = NDArray[Any]

#: Python values, which have no dtype of their own.
UNTYPED = (list, tuple, range, bool, int, float)
_DLPACK_HOST_DEVICES = (1, 3)
# NumPy's own limits, which hold for empty arrays too.
_MAX_AXES = 64
_MAX_ELEMENTS = 2**60
#: Up to this size, `argmin` is quicker than `min`, which takes microseconds to start.
_FEW_VALUES = 4096
_CAST_ADVICE = re.compile(r"(?P<problem>.*?the input '(?P<name>\w+)' .*)\.astype\('(?P<dtype>\w+)'\)", re.DOTALL)


def as_array(value: Any, name: str) -> Array:
    """`value` in native byte order, sharing its memory where that is possible."""
    if type(value) is not np.ndarray:
        if isinstance(value, np.ndarray) and np.ma.is_masked(value):
            raise InputError(f"{name} has masked entries, which kernels do not skip: call .filled() on it")
        try:
            value = _from_dlpack(value, name) if hasattr(value, "__dlpack_device__") else _from_python(value, name)
        except InputError:
            raise
        except (TypeError, ValueError, RuntimeError, BufferError, OverflowError, MemoryError) as error:
            raise InputError(f"{name} cannot be read as an array: {error}") from error
    array: Array = value
    if array.dtype.kind in "OSUTMm" or array.dtype.type is np.void:
        raise InputError(f"{name} must hold numbers of at most 64 bits, and it holds {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_python(value: Any, name: str) -> Array:
    array = np.asarray(value)
    # NumPy makes float64 of a list that mixes large integers with floats, or with integers past int64.
    if type(value) in UNTYPED and array.dtype == np.float64 and (abs(array) >= 2.0**53).any():
        items = np.array(value, object)
        if all(isinstance(item, (int, np.integer)) for item in items.flat) and array.min() >= 0:
            return items.astype(np.uint64)
        if (rounded := (items != array) & np.isfinite(array)).any():
            raise InputError(f"{first_entry(items, rounded, name)[0]} would be rounded: give {name} as a NumPy array")
    return array


def _from_dlpack(value: Any, name: str) -> Array:
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(value, torch.Tensor)
    if getattr(value, "requires_grad", False):
        if not (torch and is_torch) or torch.is_grad_enabled():
            advice = _advice(value, "detach") + (", or work under torch.no_grad()" if is_torch else "")
            raise InputError(f"{name} requires gradients, which kernels do not track{advice}")
        value = value.detach()
    if value.__dlpack_device__()[0] not in _DLPACK_HOST_DEVICES:
        advice = _advice(value, "cpu", "get") or ": copy it there, as jax.device_get() does in JAX"
        raise InputError(f"{name} is not in host memory{advice}")
    if torch and is_torch and value.dtype is torch.bfloat16:
        # NumPy's DLPack import has no bfloat16.
        return np.from_dlpack(value.view(torch.int16)).view(numpy_dtype("bfloat16"))
    return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def _advice(value: Any, *methods: str) -> str:
    """Advice to call the first of these methods that the value has. Empty if it has none."""
    return next((f": call .{method}() on it" for method in methods if hasattr(value, method)), "")


def advise_cast(error: InputError, inputs: Mapping[str | None, Any]) -> None:
    """The planner advises `.astype` for an input of the wrong dtype. Reword that for one which lacks the method."""
    if found := _CAST_ADVICE.fullmatch(str(error)):
        value = inputs.get(found["name"])
        if value is not None and not hasattr(value, "astype"):
            is_torch = (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)
            call = f".to(torch.{found['dtype']})" if is_torch else f"np.asarray(..., {found['dtype']!r})"
            error.args = (found["problem"] + call,)


@lru_cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (importing it teaches NumPy the name)
    return np.dtype(name)


def host_type(array: Array) -> TensorType:
    return TensorType(array.shape, _name_of(array.dtype))


@lru_cache
def _name_of(dtype: np.dtype[Any]) -> str:
    """Cached, because NumPy takes microseconds to compute `dtype.name`."""
    return dtype.name


def dtype_name(dtype: Any) -> str:
    """NumPy's name for `dtype`, which may be torch's, and must be one that a tensor can have."""
    if type(dtype).__module__ == "torch" and type(dtype).__name__ == "dtype":
        dtype = str(dtype).removeprefix("torch.")
    try:
        name = dtype if isinstance(dtype, str) and dtype in STORED else np.dtype(dtype).name
    except (TypeError, ValueError, RecursionError):
        name = None
    if name not in STORED or dtype is None:
        shown = reprlib.repr(name or dtype)
        raise InputError(f"a tensor cannot have the dtype {shown}; it can have {', '.join(STORED)}")
    return str(name)


def parse_extents(shape: Any) -> Shape:
    """An integer or a sequence of them as a tuple, within NumPy's limits. Extents may be negative, as in `reshape`."""
    try:
        extents = tuple(map(operator.index, shape)) if np.iterable(shape) else (operator.index(shape),)
    except TypeError:
        raise InputError(f"a shape is a sequence of integers, not {reprlib.repr(shape)}") from None
    if len(extents) > _MAX_AXES:
        raise InputError(f"a tensor has at most {_MAX_AXES} axes, not {len(extents)}")
    if abs(prod(filter(None, extents))) >= _MAX_ELEMENTS:
        raise InputError(f"the shape {list(extents)} is too large")
    return extents


def parse_shape(shape: Any) -> Shape:
    extents = parse_extents(shape)
    if any(extent < 0 for extent in extents):
        raise InputError(f"a shape has no negative extents, and {list(extents)} does")
    return extents


def as_carrier(array: Array) -> Array:
    """A view of the array as its carrier dtype (see `CARRIERS`), or the array itself if it needs none."""
    carrier = CARRIERS.get(_name_of(array.dtype))
    return array if carrier is None else array.view(carrier)


def value_range(array: Array) -> tuple[int, int]:
    """The least and greatest of a non-empty array of integers."""
    if array.size <= _FEW_VALUES:
        return int(array.flat[array.argmin()]), int(array.flat[array.argmax()])
    rows = array.reshape(-1) if array.flags.c_contiguous else array.swapaxes(0, array.shape.index(max(array.shape)))
    row_bytes = rows.nbytes // len(rows)
    ranges = map_slices(lambda part: (int(rows[part].min()), int(rows[part].max())), len(rows), row_bytes)
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def first_entry(array: Array, where: Array, name: str) -> tuple[str, tuple[int, ...]]:
    """Text such as `indices[1, 0] = 4` for the first entry that `where` marks, and its position."""
    position = tuple(map(int, np.unravel_index(int(np.argmax(where)), array.shape)))
    return f"{name}{list(position) if position else ''} = {array[position]}", position


def cast(array: Array, dtype: str, name: str) -> Array:
    """`array` as `dtype`. Floats may round, but a value that the dtype cannot hold is an error."""
    target = numpy_dtype(dtype)
    if array.dtype == target:
        return array
    if array.dtype.kind not in "biufV":
        raise InputError(f"{name} has the dtype {array.dtype}, which cannot be cast to {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(target)
        lost = result != array if target.kind in "biu" else np.isinf(result) & ~np.isinf(array)
    if lost.any():
        raise InputError(f"{first_entry(array, lost, name)[0]} does not fit {dtype}")
    return result


def as_dtype(value: Any, dtype: str, name: str) -> Array:
    """`value` cast by NumPy's rules, unlike `cast`: floats are truncated, and the integers of an array wrap."""
    is_python = type(value) in UNTYPED
    values = value if is_python else as_array(value, name)
    if not is_python and values.dtype.kind == "c":
        raise InputError(f"{name} has the dtype {values.dtype}, which cannot be cast to {dtype}")
    if type(value) in (list, tuple):
        as_array(value, name)  # NumPy would parse text, and take None for NaN.
    try:
        return np.asarray(values, numpy_dtype(dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} does not fit {dtype}: {error}") from None


def fit_integers(values: Array, dtype: str, name: str, *, saturate: bool, is_index: bool) -> Array:
    """Bring `values` into the range of `dtype`. One outside it is an error, unless it may saturate or is an index.

    A bad index must stay bad, so a negative one becomes the largest value of an unsigned `dtype`, not 0.
    """
    limits = np.iinfo(dtype)
    if values.size == 0:
        return values
    least, greatest = value_range(values)
    if limits.min <= least and greatest <= limits.max:
        return values
    below, above = values < limits.min, values > limits.max
    if not (saturate or is_index):
        raise InputError(f"{first_entry(values, below | above, name)[0]} does not fit the port's {dtype}")
    fitted = values.astype(dtype)
    fitted[below] = limits.max if is_index and limits.min == 0 else limits.min
    fitted[above] = limits.max
    return fitted
