"""What a `Tensor`'s subscripts and operators do, as calls of the built-in kernels. Only this module names them."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from hfkernels._api.arrays import Array, as_dtype, dtype_name
from hfkernels._api.kernel import Kernel
from hfkernels._api.loading import get_builtin_kernel
from hfkernels._api.subscripts import Picks, Selection, select
from hfkernels._api.tensor import Tensor, device_layout_of, layout_on, readable, tensor, zeros
from hfkernels._dtypes import CARRIERS, ONNX_CODES, STORED, Shape
from hfkernels._errors import InputError, WrongTypeError

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device

Operand = Tensor | Array

#: Slice would take to another shader for a large result. With this, one shader serves all bounds.
_TUNABLES = {"Slice": {"PACKED_FROM_BYTES": 2**53}}


@lru_cache
def _kernel(name: str, device: "Device") -> Kernel:
    return get_builtin_kernel(f"ai.onnx.{name}", device=device).bind(tunables=_TUNABLES.get(name))


def _call(name: str, *inputs: Any, **named: Any) -> Tensor:
    """Run a kernel on the device of the first `Tensor`."""
    device = next(each.device for each in inputs if isinstance(each, Tensor))
    result: Tensor = _kernel(name, device)(*inputs, **named)
    return result


def astype(source: Tensor, dtype: Any) -> Tensor:
    name = dtype_name(dtype)
    if name == source.dtype.name:
        return tensor(source, device=source.device)
    if name in CARRIERS or source.dtype.name in CARRIERS:
        # No kernel computes in these dtypes.
        return tensor(as_dtype(source.numpy(), name, "the tensor"), device=source.device)
    return _call("Cast", readable(source), to=ONNX_CODES[name])


def _as(value: Any, dtype: str) -> Operand:
    """A value to read, cast as NumPy would. It may share the memory of `value`."""
    if not isinstance(value, Tensor):
        return as_dtype(value, dtype, "the value")
    return readable(value) if device_layout_of(value).layout.dtype == dtype else astype(value, dtype)


def transposed(source: Tensor) -> Tensor:
    return _call("Transpose", readable(source)) if source.ndim > 1 else astype(source, source.dtype)


def read(source: Tensor, key: Any) -> Tensor:
    selection, source = select(source.shape, key), readable(source)
    if not prod(selection.shape):
        return zeros(selection.shape, source.dtype, device=source.device)
    if (picks := selection.picks) is None:
        return _region(source, selection).reshape(selection.shape)
    region = _region(source, selection) if selection.cut else source
    picked = _call("Gather", region.reshape(picks.folded), _flat_indices(picks, source), axis=1)
    return (_swapped(picked) if picks.go_first else picked).reshape(selection.shape)


def write(target: Tensor, key: Any, value: Any) -> None:
    selection = select(target.shape, key)
    values = _broadcast(value, target, selection.shape)
    if not values.size:
        return
    layout = device_layout_of(target).layout
    # The kernels cannot write in place into integers that another kernel has narrowed or packed.
    memory = target if layout.stored == STORED[layout.dtype] else astype(target, target.dtype)
    if (picks := selection.picks) is None:
        _write_region(memory, selection, values)
    elif selection.cut:
        region = _region(readable(memory), selection)
        _write_picks(region, picks, values)
        _write_region(memory, selection, region)
    else:
        _write_picks(memory, picks, values)
    if memory is not target:
        target.copy_from(memory)


def _region(source: Tensor, selection: Selection) -> Tensor:
    """A copy of the selection's region, with every axis of the source."""
    if not source.shape:
        return astype(source, source.dtype)
    # To Slice, an end of -1 is the last element. One that is further out than the axis is long is before the first.
    bounds = [
        (each.start, each.stop if each.stop >= 0 else -extent - 1, each.step)
        for each, extent in zip(selection.region, source.shape, strict=True)
    ]
    starts, ends, steps = np.array(bounds, np.int64).T
    return _call("Slice", source, starts, ends, steps=steps)


def _write_region(target: Tensor, selection: Selection, values: Tensor) -> None:
    shape, region, cut = target.shape, selection.region, selection.cut
    if not cut:
        target.copy_from(values.reshape(shape))
        return
    inner = prod(shape[cut[-1] + 1 :])
    if len(cut) == 1 and (rows := region[cut[0]]).step == 1:
        past = target.reshape(1, -1, shape[cut[0]], inner)
        inputs = {"past": past, "update": values.reshape(1, -1, len(rows), inner), "writeIndices": [rows.start]}
        _kernel("TensorScatter", target.device).run(inputs, {"axis": 2}, outputs={"present": past})
        return
    leading = [np.arange(each.start, each.stop, each.step) for each in region[: cut[-1] + 1]]
    positions = np.ravel_multi_index(np.ix_(*leading), shape[: cut[-1] + 1]).astype(np.int32)
    _scatter_rows(target.reshape(-1, inner), positions, values)


def _write_picks(region: Tensor, picks: Picks, values: Tensor) -> None:
    before, extent, after = picks.folded
    indices = _flat_indices(picks, region)
    if before == 1:
        _scatter_rows(region.reshape(extent, after), indices, values)
        return
    rows = _swapped(region.reshape(picks.folded))
    updates = values if picks.go_first else _swapped(values.reshape(before, -1, after))
    _scatter_rows(rows.reshape(extent, -1), indices, updates)
    region.copy_from(_swapped(rows).reshape(region.shape))


def _scatter_rows(matrix: Tensor, rows: Operand, values: Tensor) -> None:
    inputs = {"data": matrix, "indices": rows.reshape(-1, 1), "updates": values.reshape(-1, matrix.shape[1])}
    _kernel("ScatterND", matrix.device).run(inputs, outputs={"output": matrix})


def _swapped(source: Tensor) -> Tensor:
    return _call("Transpose", source, perm=[1, 0, 2])


def _flat_indices(picks: Picks, indexed: Tensor) -> Operand:
    if not isinstance(picks.indices, Tensor):
        return picks.indices.astype(np.int32).reshape(-1)
    layout_on(indexed.device, picks.indices, "the index")
    return readable(picks.indices).reshape(-1)


def _broadcast(value: Any, target: Tensor, shape: Shape) -> Tensor:
    """The value in this shape, with the dtype and the device of the target."""
    if isinstance(value, Tensor):
        layout_on(target.device, value, "the value")
    values = _as(value, target.dtype.name)
    padded = (1,) * (len(shape) - values.ndim) + values.shape
    wanted = (1,) * (values.ndim - len(shape)) + shape
    if any(given not in (1, extent) for given, extent in zip(padded, wanted, strict=True)):
        raise InputError(f"cannot assign a value of shape {list(values.shape)} to a selection of shape {list(shape)}")
    resident = values if isinstance(values, Tensor) else tensor(values, device=target.device)
    return resident if padded == wanted else _call("Expand", resident.reshape(padded), np.array(wanted, np.int64))


def _negative(x: Tensor) -> Tensor:
    return _call("Sub", np.zeros((), x.dtype), x) if x.dtype.kind == "u" else _call("Neg", x)


def _floor_divide(a: Operand, b: Operand) -> Tensor:
    """NumPy's steps. The floor of a rounded quotient would make 1 // 0.1 ten, where it is nine."""
    zero, half, one = (np.array(each).astype(a.dtype) for each in (0, 0.5, 1))
    quotient, remainder = _call("Div", a, b), _call("Mod", a, b, fmod=1)
    is_float = a.dtype.kind == "f"
    truncated = _call("Div", _call("Sub", a, remainder), b) if is_float else quotient
    # The two kinds of remainder differ where the division is inexact and its result is negative.
    is_floor = _call("Equal", remainder, _call("Mod", a, b))
    result = _call("Where", is_floor, truncated, _call("Sub", truncated, one))
    if not is_float:
        return result
    floor = _call("Floor", result)
    nearest = _call("Where", _call("Less", half, _call("Sub", result, floor)), _call("Add", floor, one), floor)
    signed = _call("Where", _call("Equal", result, zero), _call("Mul", quotient, zero), nearest)
    divisor = b if isinstance(b, Tensor) else tensor(b, device=result.device)
    return _call("Where", _call("Equal", divisor, zero), quotient, signed)


_BOOL_AS_INTEGER = {"bool": "int32"}
_NARROW_AS_WORDS = dict.fromkeys(["bool", "int8", "uint8", "int16"], "int32")
#: By NumPy's name: the computation, and the dtype that stands in for each which it lacks.
_ARITHMETIC: dict[str, tuple[Callable[..., Tensor], dict[str, str]]] = {
    "add": (partial(_call, "Add"), _BOOL_AS_INTEGER),
    "subtract": (partial(_call, "Sub"), {}),
    "multiply": (partial(_call, "Mul"), _BOOL_AS_INTEGER),
    "divide": (partial(_call, "Div"), {}),
    "floor_divide": (_floor_divide, {"float16": "float32"}),
    "remainder": (partial(_call, "Mod"), {}),
    "power": (partial(_call, "Pow"), _NARROW_AS_WORDS | {"uint32": "int64"}),
    "matmul": (partial(_call, "MatMul"), _NARROW_AS_WORDS),
    "negative": (_negative, {}),
    "positive": (lambda x: astype(x, x.dtype), {}),
    "absolute": (partial(_call, "Abs"), _BOOL_AS_INTEGER),
}


def compute(ufunc: np.ufunc, *operands: Tensor | bool | int | float, into: Tensor | None = None) -> Tensor:
    """NumPy's `ufunc` of tensors and Python numbers. The result is new, or is written to `into`."""
    function, stand_ins = _ARITHMETIC[ufunc.__name__]
    given: list[Any] = [each.dtype if isinstance(each, Tensor) else type(each) for each in operands]
    dtype = _result_dtype(ufunc, *given)
    if ufunc is np.power and given[1] is int and operands[1] == 2:
        # NumPy's operator squares instead, which widens bool less.
        dtype = _result_dtype(np.square, given[0])
    if into is not None and not np.can_cast(dtype, into.dtype, "same_kind"):
        raise WrongTypeError(f"the {dtype} result of {ufunc.__name__} cannot be written into a tensor of {into.dtype}")
    if ufunc is np.power and "int" in dtype and isinstance(exponent := operands[1], int) and exponent < 0:
        raise InputError("integers have no negative powers: use .astype('float32') first")
    values = [_as(each, dtype) for each in operands]
    if dtype in stand_ins:
        result = astype(function(*[_as(each, stand_ins[dtype]) for each in values]), dtype)
    else:
        result = function(*values)
    if into is None:
        return result
    into.copy_from(_as(result, into.dtype.name))
    return into


@lru_cache
def _result_dtype(ufunc: np.ufunc, *given: Any) -> str:
    """NumPy's, with float32 for float64. `given` has the dtype of each tensor and the type of each Python number."""
    dtypes = [np.dtype(bool) if each is bool else each for each in given]
    for each in dtypes:
        if isinstance(each, np.dtype) and each.name in CARRIERS:
            nearest = "int64" if each.kind == "u" else "float32"
            raise WrongTypeError(f"no kernel computes in {each.name}: use .astype({nearest!r}) first")
    try:
        name: str = ufunc.resolve_dtypes((*dtypes, None))[-1].name
    except TypeError:
        raise WrongTypeError(f"{ufunc.__name__} does not take bool: use .astype('int32') first") from None
    if ufunc is np.matmul and name == "int64":
        raise WrongTypeError("no kernel multiplies matrices of int64: use .astype('int32') or .astype('float32') first")
    return "float32" if name == "float64" else name
