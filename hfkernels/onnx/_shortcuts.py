"""Nodes that move no element for some shapes, such as a Slice of everything. They are views then."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from hfkernels._graph import Compute, Context, Value
from hfkernels.onnx._host import slices_of
from hfkernels.onnx._reading import attributes_of
from hfkernels.onnx._views import integers, reshaped


def transposed_view(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    order = range(len(x.shape))[::-1] if perm is None else perm
    if sorted(order) != list(range(len(x.shape))):
        return None
    moved = [axis for axis in order if x.shape[axis] != 1]
    return reshaped(x, [x.shape[axis] for axis in order]) if moved == sorted(moved) else None


def _slice(x: Value, *bounds: Value) -> Value:
    taken = slices_of(x.shape, *bounds)
    return x if all(range(n)[part] == range(n) for n, part in zip(x.shape, taken, strict=True)) else None


def _expand(x: Value, shape: Value) -> Value:
    wanted = integers(shape, "the shape")
    extents = (1,) * (len(wanted) - len(x.shape)) + x.shape
    return (
        reshaped(x, extents)
        if all(n in (1, own) for n, own in zip(wanted[::-1], extents[::-1], strict=False))
        else None
    )


def _pad(x: Value, pads: Value, value: Value = None, axes: Value = None, **_: Any) -> Value:
    return x if axes is None and pads.shape == (2 * len(x.shape),) and not pads.any() else None


def _concat(*parts: Value, axis: int) -> Value:
    whole = max(parts, key=lambda part: math.prod(part.shape))
    if not -len(whole.shape) <= axis < len(whole.shape):
        return None
    empty = list(whole.shape)
    empty[axis] = 0
    others = [part for part in parts if list(part.shape) != empty or part.dtype != whole.dtype]
    return whole if len(others) == 1 and others[0] is whole else None


#: Each gives the view, or None if the kernel must run.
_SHORTCUTS: dict[str, Callable[..., Value]] = {
    "Concat": _concat,
    "Expand": _expand,
    "Pad": _pad,
    "Slice": _slice,
    "Transpose": transposed_view,
}


def with_shortcut(node: ir.Node, compute: Compute) -> Compute:
    if node.domain or node.op_type not in _SHORTCUTS:
        return compute
    shortcut, attributes, reads_settings = _SHORTCUTS[node.op_type], attributes_of(node), node.op_type != "Concat"

    def shortened(context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
        # A kernel of the Hub may take its settings on the GPU.
        is_known = not reads_settings or all(each is None or isinstance(each, np.ndarray) for each in inputs[1:])
        view = shortcut(*inputs, **attributes) if is_known else None
        return compute(context, inputs) if view is None else [view]

    return shortened
