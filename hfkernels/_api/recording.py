"""Tracing a function's kernel calls once, to replay them with little work on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from hfkernels._api.arrays import UNTYPED, as_array, as_carrier, cast
from hfkernels._api.graph_breaks import breaks_torch_graphs
from hfkernels._api.tensor import (
    DeviceLayout,
    Tensor,
    allocation_of,
    converted,
    device_layout_of,
    download,
    layout_on,
    wrap,
)
from hfkernels._dtypes import STORED, Layout
from hfkernels._errors import InputError
from hfkernels._gpu import open_device

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device
    from hfkernels._gpu.memory import Allocation


@breaks_torch_graphs
def record(fn: Callable[..., Any], *tensors: Tensor, device: object = None) -> Callable[..., Any]:
    """Trace the kernel calls of `fn(*tensors)` without running them, and return a function that replays them.

    It takes tensors or arrays of the same shapes and dtypes, and returns new tensors in the tuples, lists and dicts
    that `fn` returned. Only the contents of its arguments, and of tensors that `fn` captured, can vary. Tensors that
    `fn` makes are made anew by each replay, so make constants outside it.

    Example:
        >>> import hfkernels
        >>> add = hfkernels.get_builtin_kernel("ai.onnx.Add")
        >>> triple = hfkernels.record(lambda x: add(add(x, x), x), hfkernels.zeros(2))
        >>> triple([1.0, 2.0])
        array([3., 6.], dtype=float32)
    """
    if not callable(fn):
        raise InputError(f"record() takes a function and then its tensors, not a {type(fn).__name__} first")
    for position, each in enumerate(tensors):
        if not isinstance(each, Tensor):
            raise InputError(f"record() traces on Tensors, and argument {position} is a {type(each).__name__}")
    opened = device_layout_of(tensors[0]).device if tensors and device is None else open_device(device)
    return Recording(fn, tensors, opened)


def untraced() -> AbstractContextManager[None]:
    """Inside a recorded function, run calls at once and leave them out of the recording."""
    import hfkernels._gpu.trace as trace  # It imports wgpu.

    return trace.untraced()


@breaks_torch_graphs
class Recording:
    def __init__(self, fn: Callable[..., Any], examples: Sequence[Tensor], device: Device) -> None:
        self._device = device
        layouts = [layout_on(device, each, f"argument {position}") for position, each in enumerate(examples)]
        self._layouts = [layout._replace(stored=STORED[layout.dtype]) for layout in layouts]
        trace = device.new_trace()
        parameters = trace.capture(lambda: list(map(device.allocate, self._layouts)))
        stand_ins = [
            wrap(each, DeviceLayout(layout, device)) for each, layout in zip(parameters, self._layouts, strict=True)
        ]
        returned = trace.capture(lambda: fn(*stand_ins))
        # Keep views of our own, so that the recording still works if the user frees a tensor that `fn` returned.
        self._returned = _map_tensors(lambda each: each.reshape(layout_on(device, each, "a result").shape), returned)
        results: list[Allocation] = []
        _map_tensors(lambda each: results.append(allocation_of(each)), self._returned)
        new = [each for each in dict.fromkeys(results) if each.buffer.native is None and each not in parameters]
        self._stand_ins = [*parameters, *new]
        self._replay = device.prepare_replay(trace, [each.buffer for each in parameters], [each.buffer for each in new])

    def __call__(self, *values: Any) -> Any:
        device = self._device
        if len(values) != len(self._layouts):
            raise InputError(f"the recording takes {len(self._layouts)} tensors, not {len(values)}")
        given = [self._on_device(position, value) for position, value in enumerate(values)]
        actual = dict(zip(self._stand_ins, given + device.replay(self._replay, given), strict=True))
        resident = not values or Tensor in map(type, values)

        def result(traced: Tensor) -> Any:
            recorded, where = allocation_of(traced), device_layout_of(traced)
            allocation = actual.get(recorded, recorded)
            return wrap(allocation, where) if resident else download(allocation, *where)

        return _map_tensors(result, self._returned)

    def _on_device(self, position: int, value: Any) -> Allocation:
        name, traced = f"argument {position}", self._layouts[position]
        if not isinstance(value, Tensor):
            array = as_array(value, name)
            array = cast(array, traced.dtype, name) if type(value) in UNTYPED else array
            _check_type(name, traced, array.shape, array.dtype.name)
            return self._device.upload(as_carrier(array), traced, self._device.allocate(traced))
        layout = layout_on(self._device, value, name)
        allocation = allocation_of(value, name)
        if layout == traced:
            return allocation
        _check_type(name, traced, layout.shape, layout.dtype)
        if self._replay.writes_parameter[position]:
            raise InputError(f"{name} is updated in place, but is stored as {layout.stored}: pass tensor(it) instead")
        return allocation_of(converted(value, traced))


def _check_type(name: str, traced: Layout, shape: tuple[int, ...], dtype: str) -> None:
    if (shape, dtype) != (traced.shape, traced.dtype):
        raise InputError(
            f"{name} was recorded as {traced.dtype} {list(traced.shape)}, and is now {dtype} {list(shape)}"
        )


def _map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: _map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))(_map_tensors(function, item) for item in value)
    if value is None:
        return None
    raise InputError(
        f"a recorded function returns Tensors, or tuples, lists and dicts of them, not {type(value).__name__}"
    )
