"""Tensors that stay on the GPU between calls."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import prod
from numbers import Number
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from hfkernels._api.arrays import (
    UNTYPED,
    Array,
    as_array,
    as_carrier,
    cast,
    dtype_name,
    numpy_dtype,
    parse_extents,
    parse_shape,
)
from hfkernels._api.exchange import DLPACK_HOST, dlpack_capsule, numpy_function
from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._dtypes import STORED, Layout, Shape
from hfkernels._errors import DeviceError, InputError, WrongTypeError
from hfkernels._gpu import open_device

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.reserves import Prefix


class DeviceLayout(NamedTuple):
    """How a tensor is stored, and on which device."""

    layout: Layout
    device: Device


def _operator(ufunc: np.ufunc, *, reflected: bool = False, in_place: bool = False) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        from hfkernels._api.operations import compute

        if hasattr(other, "__torch_function__"):
            advice = "convert one with hfkernels.tensor() or torch.from_dlpack()"
            raise WrongTypeError(f"a Tensor of hfkernels and one of torch cannot be operands together: {advice}")
        # NumPy's arrays and scalars are left to NumPy, which reads the tensor.
        if not isinstance(other, Tensor) and type(other) not in UNTYPED:
            return NotImplemented
        if isinstance(other, list | tuple | range):
            other = tensor(other, device=self.device)
        operands = (other, self) if reflected else (self, other)
        return compute(ufunc, *operands, into=self if in_place else None)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[[Tensor, Any], Any], ...]:
    """The methods behind `t + x`, `x + t` and `t += x`, or their like."""
    return _operator(ufunc), _operator(ufunc, reflected=True), _operator(ufunc, in_place=True)


def _unary_operator(ufunc: np.ufunc) -> Callable[[Tensor], Tensor]:
    def method(self: Tensor) -> Tensor:
        from hfkernels._api.operations import compute

        return compute(ufunc, self)

    return method


@breaks_torch_graphs
class Tensor:
    """An array in GPU memory. Make one with `tensor` or `zeros`; kernels that are given one return others.

    Example:
        >>> import hfkernels
        >>> x = hfkernels.tensor([1.0, 2.0])
        >>> y = hfkernels.get_builtin_kernel("ai.onnx.Add")(x, x)
        >>> y.shape, y.dtype, y.numpy()
        ((2,), dtype('float32'), array([2., 4.], dtype=float32))
        >>> y[0] = 3
        >>> (y[::-1] * 2).tolist()
        [8.0, 6.0]
    """

    __slots__ = ("_allocation", "_device_layout", "_prefix")

    #: Absent once the tensor is freed, and while it has `_prefix`.
    _allocation: Allocation
    #: Memory that it shares with shorter and longer caches. It gets its own before anything can write to it.
    _prefix: Prefix
    _device_layout: DeviceLayout

    def __init__(self) -> None:
        raise InputError("make a Tensor with hfkernels.tensor(), hfkernels.zeros() or Tensor.from_buffer()")

    @classmethod
    def from_buffer(cls, buffer: Any, shape: Any, dtype: Any, *, device: object = None) -> Tensor:
        """A tensor over a wgpu buffer of `device`, with no copy. Integers under 32 bits and bools take a word each.

        Example:
            >>> import hfkernels
            >>> buffer = hfkernels.tensor([1.0, 2.0, 3.0]).buffer
            >>> hfkernels.Tensor.from_buffer(buffer, (2,), "float32").numpy()
            array([1., 2.], dtype=float32)
        """
        layout, opened = _default_layout(parse_shape(shape), dtype_name(dtype)), open_device(device)
        return wrap(opened.adopt(buffer, layout), DeviceLayout(layout, opened))

    @property
    def shape(self) -> Shape:
        return self._device_layout.layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._device_layout.layout.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def device(self) -> Device:
        """Where it lies. Compare it with another tensor's, or pass it as `device=`."""
        return self._device_layout.device

    @property
    def T(self) -> Tensor:
        """A copy with the axes reversed."""
        # That module loads kernels, which need this one. So each method imports it when it is called.
        from hfkernels._api.operations import transposed

        return transposed(self)

    @property
    def buffer(self) -> Any:
        """The wgpu buffer, which may be longer than the tensor. From now on, work on it is submitted at once."""
        layout, device = self._device_layout
        if layout.stored != STORED[layout.dtype]:
            raise InputError(f"this {layout.dtype} tensor is stored as {layout.stored}: share tensor(this) instead")
        return device.share(allocation_of(self), layout)

    def numpy(self, out: Array | None = None) -> Array:
        """Wait for the work that makes this tensor, and copy it to the host: into `out`, or else a new array.

        Example:
            >>> import hfkernels
            >>> hfkernels.tensor([True, False]).numpy()
            array([ True, False])
        """
        layout, device = self._device_layout
        if out is None:
            return download(contents_of(self), layout, device)
        if not isinstance(out, np.ndarray):
            raise InputError(f"out must be a NumPy array, not a {type(out).__name__}")
        if (out.shape, out.dtype) != (self.shape, self.dtype):
            raise InputError(f"out must be {self.dtype} {list(self.shape)}, and is {out.dtype} {list(out.shape)}")
        if not (out.flags.c_contiguous and out.flags.writeable):
            raise InputError("out must be writable and C-contiguous")
        device.download(contents_of(self), layout, as_carrier(np.asarray(out).reshape(-1)))
        return out

    def item(self) -> Any:
        """The only element, as a Python number.

        Example:
            >>> import hfkernels
            >>> hfkernels.tensor([4, 5])[1].item()
            5
        """
        if self.size != 1:
            raise WrongTypeError(f"only a Tensor of one element is a number, and this has shape {list(self.shape)}")
        return self.numpy().item()

    def tolist(self) -> Any:
        """The contents as nested lists of Python numbers.

        Example:
            >>> import hfkernels
            >>> hfkernels.zeros((1, 2), "int8").tolist()
            [[0, 0]]
        """
        return self.numpy().tolist()

    def astype(self, dtype: Any) -> Tensor:
        """A copy in this dtype. As in NumPy, floats are truncated to integers, and integers wrap.

        Example:
            >>> import hfkernels
            >>> hfkernels.tensor([1.5, -2.5]).astype("int32").tolist()
            [1, -2]
        """
        from hfkernels._api.operations import astype

        return astype(self, dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InputError("a Tensor is in GPU memory, so it cannot be an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_function(type(self), function, types, args, kwargs)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_HOST

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """A copy in host memory, for `torch.from_dlpack` and its like."""
        if copy is False or stream not in (None, -1) or tuple(dl_device or DLPACK_HOST) != DLPACK_HOST:
            raise BufferError("a Tensor is in WebGPU memory, so DLPack can only give a copy of it on the host")
        return dlpack_capsule(self.numpy(), max_version)

    def reshape(self, *shape: Any) -> Tensor:
        """A view of the same memory. One extent may be -1.

        Example:
            >>> import hfkernels
            >>> hfkernels.zeros(6).reshape(2, -1).shape
            (2, 3)
        """
        layout, device = self._device_layout
        extents, count = parse_extents(shape[0] if len(shape) == 1 else shape), prod(layout.shape)
        if extents.count(-1) == 1 and (known := -prod(extents)) > 0:
            extents = tuple(count // known if extent == -1 else extent for extent in extents)
        if prod(extents) != count or any(extent < 0 for extent in extents):
            raise InputError(f"cannot reshape {list(layout.shape)} to {shape[0] if len(shape) == 1 else shape}")
        return wrap(allocation_of(self), DeviceLayout(layout._replace(shape=extents), device))

    def copy_from(self, array: Any) -> None:
        """Overwrite the contents with those of an array or `Tensor` of the same shape.

        Example:
            >>> import hfkernels
            >>> x = hfkernels.zeros(2)
            >>> x.copy_from([3, 4])
            >>> x.numpy()
            array([3., 4.], dtype=float32)
        """
        layout, device = self._device_layout
        target = allocation_of(self)
        source = array if isinstance(array, Tensor) else as_array(array, "array")
        if source.shape != layout.shape:
            raise InputError(f"cannot copy shape {list(source.shape)} into a tensor of shape {list(layout.shape)}")
        if isinstance(source, Tensor):
            given, owner = source._device_layout
            if owner is device and given.dtype == layout.dtype and layout.stored in (given.stored, STORED[given.dtype]):
                device.copy(allocation_of(converted(readable(source), layout)), target, layout)
                return
        values = cast(np.asarray(source), layout.dtype, "array")
        if layout.stored != STORED[layout.dtype]:
            values = cast(values, layout.stored, "array")
        device.upload(as_carrier(values), layout, target)

    def free(self) -> None:
        """Let go of the memory now. Views, recordings and queued work that use it are unharmed.

        Example:
            >>> import hfkernels
            >>> x = hfkernels.tensor([1.0, 2.0])
            >>> view = x.reshape(1, 2)
            >>> x.free()
            >>> view.numpy()
            array([[1., 2.]], dtype=float32)
        """
        # Neither freeing twice nor freeing on a lost device is an error.
        with suppress(AttributeError, DeviceError):
            delattr(self, "_prefix" if prefix_of(self) else "_allocation")
            self._device_layout.device.trim()

    def __getitem__(self, key: Any) -> Tensor:
        from hfkernels._api.operations import read

        return read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from hfkernels._api.operations import write

        write(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise WrongTypeError("a Tensor without axes has no length: .item() gives its value")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return value in self.numpy()

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __neg__ = _unary_operator(np.negative)
    __pos__ = _unary_operator(np.positive)
    __abs__ = _unary_operator(np.absolute)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        if self.size == 1:
            return bool(self.item())
        advice = "use `is not None`, .size, or .numpy().any()"
        warnings.warn(f"a Tensor of {self.size} elements is always true: {advice}", RuntimeWarning, stacklevel=2)
        return True

    def __eq__(self, other: object) -> Any:
        if isinstance(other, np.generic) or not isinstance(other, Tensor | Number):
            return NotImplemented
        advice = "use `is` for that, and np.array_equal(), .numpy() or .item() to compare contents"
        warnings.warn(f"==, != and `in` compare a Tensor by identity: {advice}", RuntimeWarning, stacklevel=2)
        return self is other

    __hash__ = object.__hash__

    def __copy__(self) -> Tensor:
        return tensor(self, device=self.device)

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.__copy__()

    def __repr__(self) -> str:
        freed = "" if hasattr(self, "_allocation") or prefix_of(self) else ", freed"
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self._device_layout.device.name!r}{freed})"

    def __reduce__(self) -> NoReturn:
        raise InputError("a Tensor belongs to this process's GPU: pickle its .numpy(), or copy it with tensor()")


@breaks_torch_graphs
def tensor(array: Any, dtype: Any = None, *, device: object = None) -> Tensor:
    """Copy an array, or another `Tensor`, to the GPU. Python floats become float32; other data keeps its dtype.

    Example:
        >>> import hfkernels
        >>> hfkernels.tensor([0.5]).dtype, hfkernels.tensor([1, 2], "int8").dtype
        (dtype('float32'), dtype('int8'))
    """
    opened = open_device(device)
    if isinstance(array, Tensor) and array._device_layout.device is opened:
        source = array._device_layout.layout
        if dtype is None or dtype_name(dtype) == source.dtype:
            layout = _default_layout(source.shape, source.dtype)
            copy = opened.allocate(layout)
            opened.copy(allocation_of(converted(readable(array), layout)), copy, layout)
            return wrap(copy, DeviceLayout(layout, opened))
    values = as_array(array, "array")
    if dtype is None:
        dtype = "float32" if type(array) in UNTYPED and values.dtype.kind == "f" else values.dtype
    layout = _default_layout(values.shape, dtype_name(dtype))
    # Allocate first, so that a huge broadcast array is refused before the cast expands it in host memory.
    allocation = opened.allocate(layout)
    return wrap(
        opened.upload(as_carrier(cast(values, layout.dtype, "array")), layout, allocation), DeviceLayout(layout, opened)
    )


@breaks_torch_graphs
def zeros(shape: Any, dtype: Any = "float32", *, device: object = None) -> Tensor:
    """A tensor of zeros, made on the GPU.

    Example:
        >>> import hfkernels
        >>> hfkernels.zeros((1, 3), "uint8").numpy()
        array([[0, 0, 0]], dtype=uint8)
    """
    layout, opened = _default_layout(parse_shape(shape), dtype_name(dtype)), open_device(device)
    return wrap(opened.zeros(layout), DeviceLayout(layout, opened))


@breaks_torch_graphs
def synchronize(*, device: object = None) -> None:
    """Wait for all queued work.

    Example:
        >>> import hfkernels
        >>> y = hfkernels.get_builtin_kernel("ai.onnx.Sqrt")(hfkernels.tensor([4.0]))  # Only queued so far.
        >>> hfkernels.synchronize()
    """
    open_device(device).synchronize()


def wrap(allocation: Allocation, device_layout: DeviceLayout) -> Tensor:
    """A `Tensor` over memory that is already allocated."""
    made = object.__new__(Tensor)
    made._allocation = allocation
    made._device_layout = device_layout
    return made


def wrap_prefix(prefix: Prefix, device_layout: DeviceLayout) -> Tensor:
    """A `Tensor` over the first rows of memory that has room for more."""
    made = object.__new__(Tensor)
    made._prefix = prefix
    made._device_layout = device_layout
    return made


def prefix_of(resident: Tensor) -> Prefix | None:
    return getattr(resident, "_prefix", None)


def allocation_of(resident: Tensor, name: str = "the tensor") -> Allocation:
    """The tensor's own memory. A cache is given some first."""
    try:
        return resident._allocation
    except AttributeError:
        pass
    layout, device = resident._device_layout
    with device.lock:
        if prefix := prefix_of(resident):
            resident._allocation = device.copy_rows(prefix.allocation, prefix.room, layout, prefix.filled)
            del resident._prefix
        elif not hasattr(resident, "_allocation"):
            raise InputError(f"{name} was freed")
        return resident._allocation


def contents_of(resident: Tensor, name: str = "the tensor") -> Allocation:
    """Memory with the tensor's contents, which must only be read. A cache stays able to grow in place."""
    if (prefix := prefix_of(resident)) is None:
        return allocation_of(resident, name)
    layout, device = resident._device_layout
    if prefix.is_whole(layout):
        return prefix.allocation
    return device.copy_rows(prefix.allocation, prefix.room, layout, prefix.filled)


def readable(resident: Tensor) -> Tensor:
    """The tensor, for a kernel that only reads it. A cache stays able to grow in place."""
    where = resident._device_layout
    # A recording must see later writes to the tensor, so it needs the tensor's own memory.
    return wrap(allocation_of(resident) if where.device.is_tracing else contents_of(resident), where)


def layout_on(device: Device, resident: Tensor, name: str) -> Layout:
    """The tensor's layout. A tensor that is not on `device` is an error."""
    layout, owner = resident._device_layout
    if owner is not device:
        which = "a device that was lost" if owner.is_lost else f"another device ({owner.name})"
        raise InputError(f"{name} is on {which}, and this call runs on {device.name}: give both the same device=")
    return layout


def device_layout_of(resident: Tensor) -> DeviceLayout:
    return resident._device_layout


def converted(resident: Tensor, layout: Layout) -> Tensor:
    """The same integers in `layout`: a view if they are already stored that way, else a widened or narrowed copy."""
    source, device = resident._device_layout
    allocation = allocation_of(resident)
    if source.stored != layout.stored:
        (allocation,) = device.run(device.prepare_conversion(source, layout), [allocation])
    return wrap(allocation, DeviceLayout(layout, device))


def download(allocation: Allocation, layout: Layout, device: Device) -> Array:
    array = np.empty(layout.shape, numpy_dtype(layout.dtype))
    device.download(allocation, layout, as_carrier(array.reshape(-1)))
    return array


def _default_layout(shape: Shape, dtype: str) -> Layout:
    return Layout(shape, dtype, STORED[dtype])
