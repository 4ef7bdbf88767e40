"""The ops that the host computes: the arithmetic of shapes, and the rearranging of weights before their upload.

Each takes its inputs in the newest opset's form, and gives what the op's kernel gives.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import defs

from hfkernels._api.arrays import Array
from hfkernels._api.indices import check_indices
from hfkernels._dtypes import STORED
from hfkernels._errors import InputError
from hfkernels._graph import HostCompute, Value
from hfkernels._plan.values import IndexRange
from hfkernels.onnx._reading import array_of, attributes_of, dtype_of, positional_proto
from hfkernels.onnx._views import integers, one_value, position_of, positions_of

#: ONNX's reference implementation gives wrong results for some forms of these.
_MISREAD = frozenset({"AveragePool", "GRU", "LSTM", "LpPool", "MaxPool", "RNN", "Resize"})
#: It is right for a pool or a recurrent op in which only these attributes differ from their defaults.
_PLAIN_ATTRIBUTES = frozenset({"hidden_size", "kernel_shape", "strides"})


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    return (a - np.fmod(a, b)) // b


def _gather(x: Array, indices: Array, *, axis: int) -> Array:
    extent = x.shape[axis := position_of(axis, x.ndim)]
    if indices.size != 1 or not -extent <= indices.item() < extent:
        check_indices(indices, IndexRange("indices", (-extent,), (extent - 1,), (axis,)))
    return x[(slice(None),) * axis + (indices,)]


def _gathered_size(x: Array, indices: Array, *, axis: int) -> int:
    return x.size // max(1, x.shape[position_of(axis, x.ndim)]) * indices.size


def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    depth = indices.shape[-1] if indices.ndim > batch_dims >= 0 else 0
    if not 0 < depth <= x.ndim - batch_dims or x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise InputError(f"indices of shape {list(indices.shape)} do not suit {list(x.shape)} with {batch_dims = }")
    axes = tuple(range(batch_dims, batch_dims + depth))
    low, high = tuple(-x.shape[at] for at in axes), tuple(x.shape[at] - 1 for at in axes)
    check_indices(indices, IndexRange("indices", low, high, axes))
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return x[(*batches, *np.moveaxis(indices, -1, 0))]


def _gathered_nd_size(x: Array, indices: Array, *, batch_dims: int = 0) -> int:
    return math.prod(indices.shape[:-1]) * math.prod(x.shape[batch_dims + sum(indices.shape[-1:]) :])


def slices_of(shape: Sequence[int], starts: Array, ends: Array, axes: Value = None, steps: Value = None) -> list[slice]:
    """What Slice takes along each axis."""
    first, last = integers(starts, "starts"), integers(ends, "ends")
    positions = positions_of(range(len(first)) if axes is None else integers(axes, "axes"), len(shape))
    strides = [1] * len(first) if steps is None else integers(steps, "steps")
    if not len(first) == len(last) == len(positions) == len(strides) or 0 in strides:
        raise InputError("starts, ends, axes and steps must have one length, and no step may be 0")
    taken = [slice(None)] * len(shape)
    for axis, start, end, step in zip(positions, first, last, strides, strict=True):
        # Going backwards from before the axis, Python takes nothing, and ONNX starts at its first element.
        taken[axis] = slice(max(start, -shape[axis]), end, step)
    return taken


def _expanded_shape(x: Array, shape: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(x.shape, tuple(integers(shape, "the shape")))


def _constant_of_shape(shape: Array, *, value: Value = None) -> Array:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), integers(shape, "the shape"))


def _range_length(start: Array, limit: Array, delta: Array, **_: Any) -> int:
    first, last, step = one_value(start, "start"), one_value(limit, "limit"), one_value(delta, "delta")
    if step == 0:
        raise InputError("delta must not be 0")
    return max(0, -((first - last) // step) if isinstance(step, int) else math.ceil((last - first) / step))


def _range(start: Array, limit: Array, delta: Array, **_: Any) -> Any:
    steps = np.arange(_range_length(start, limit, delta))
    return (start.item() + steps * delta.item()).astype(start.dtype)


def _reduction(function: np.ufunc, identity: Callable[[np.iinfo[Any]], int]) -> Callable[..., Any]:
    def reduced(x: Array, axes: Value = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
        listed = () if axes is None else tuple({position_of(axis, x.ndim) for axis in integers(axes, "axes")})
        along = listed if listed or noop_with_empty_axes else None
        return function.reduce(x, along, x.dtype, keepdims=bool(keepdims), initial=identity(np.iinfo(x.dtype)))

    return reduced


def _running_sum(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Any:
    along = position_of(one_value(axis, "axis"), x.ndim)
    sums = np.flip(np.flip(x, along).cumsum(along, x.dtype), along) if reverse else x.cumsum(along, x.dtype)
    return sums - x if exclusive else sums


def _spread(each: Array, x: Array, *, axis: int = 1, block_size: int = 0, **_: Any) -> Array:
    """Scales or zero points, in a shape that broadcasts to that of `x`."""
    if block_size:
        return each.take(np.arange(x.shape[axis]) // block_size, axis)
    return each.reshape(() if each.size == 1 else (-1,) + (1,) * (x.ndim - 1 - position_of(axis, x.ndim)))


def _dequantize(x: Array, scale: Array, zero: Value = None, *, output_dtype: int = 0, **layout: Any) -> Any:
    centred = x if zero is None else x.astype(np.int32) - _spread(zero, x, **layout)
    dtype = ir.DataType(output_dtype).numpy() if output_dtype else scale.dtype
    return (centred.astype(np.float32) * _spread(scale, x, **layout).astype(np.float32)).astype(dtype)


def _saturating(x: Array, scale: Array, **layout: Any) -> dict[str, Array]:
    """QuantizeLinear's first inputs, such that the reference's int32 cannot wrap. No quantised dtype reaches 2**20."""
    wide = scale.astype(np.float32)
    bound = np.abs(_spread(wide, x, **layout)) * 2**20
    return {"i0": np.asarray(np.clip(x.astype(np.float32), -bound, bound)), "i1": wide}


def _broadcast_size(*inputs: Value, **_: Any) -> int:
    axes = zip_longest(*(each.shape[::-1] for each in inputs if each is not None), fillvalue=1)
    return math.prod(map(max, axes))


def _total_size(*inputs: Value, **_: Any) -> int:
    return sum(math.prod(each.shape) for each in inputs if each is not None)


class HostOp(NamedTuple):
    #: Takes inputs by position and attributes by name.
    function: Callable[..., Any]
    #: About how many values it reads or makes, from the same arguments. It is asked only if they are all small.
    work: Callable[..., int] = _broadcast_size
    #: Whether only its integer form is here. The rounding of floats is then left to the kernel.
    integers_only: bool = False


HOST_OPS = {
    "Abs": HostOp(np.abs),
    "Add": HostOp(np.add),
    "And": HostOp(np.logical_and),
    "Cast": HostOp(lambda x, *, to, **_: x.astype(ir.DataType(to).numpy())),
    "Ceil": HostOp(np.ceil),
    "Concat": HostOp(lambda *parts, axis: np.concatenate(parts, axis, casting="no"), _total_size),
    "ConstantOfShape": HostOp(_constant_of_shape, lambda shape, **_: math.prod(integers(shape, "the shape"))),
    "CumSum": HostOp(_running_sum, _total_size, integers_only=True),
    "DequantizeLinear": HostOp(_dequantize, _total_size),
    "Div": HostOp(_divide),
    "Equal": HostOp(np.equal),
    "Expand": HostOp(
        lambda x, shape: np.broadcast_to(x, _expanded_shape(x, shape)),
        lambda x, shape: math.prod(_expanded_shape(x, shape)),
    ),
    "Floor": HostOp(np.floor),
    "Gather": HostOp(_gather, _gathered_size),
    "GatherND": HostOp(_gather_nd, _gathered_nd_size),
    "Greater": HostOp(np.greater),
    "GreaterOrEqual": HostOp(np.greater_equal),
    "Less": HostOp(np.less),
    "LessOrEqual": HostOp(np.less_equal),
    "Max": HostOp(lambda *operands: reduce(np.maximum, operands)),
    "Min": HostOp(lambda *operands: reduce(np.minimum, operands)),
    "Mod": HostOp(lambda a, b, *, fmod: np.fmod(a, b) if fmod else np.mod(a, b), integers_only=True),
    "Mul": HostOp(np.multiply),
    "Neg": HostOp(np.negative),
    "Not": HostOp(np.logical_not),
    "Or": HostOp(np.logical_or),
    "Range": HostOp(_range, _range_length, integers_only=True),
    "Reciprocal": HostOp(np.reciprocal),
    "ReduceMax": HostOp(_reduction(np.maximum, lambda limits: limits.min), _total_size, integers_only=True),
    "ReduceMin": HostOp(_reduction(np.minimum, lambda limits: limits.max), _total_size, integers_only=True),
    "ReduceProd": HostOp(_reduction(np.multiply, lambda _: 1), _total_size, integers_only=True),
    "ReduceSum": HostOp(_reduction(np.add, lambda _: 0), _total_size, integers_only=True),
    "Slice": HostOp(lambda x, *bounds: x[tuple(slices_of(x.shape, *bounds))], _total_size),
    "Sqrt": HostOp(np.sqrt),
    "Sub": HostOp(np.subtract),
    "Transpose": HostOp(lambda x, *, perm=None: x.transpose(perm)),
    "Where": HostOp(np.where),
}


def numpy_compute(node: ir.Node) -> HostCompute | None:
    """The node's computation in NumPy, if its op and dtypes have one."""
    op = None if node.domain else HOST_OPS.get(node.op_type)
    dtypes = [dtype_of(value) for value in (*node.inputs, *node.outputs) if value is not None]
    if op is None or not set(dtypes) <= {*STORED, None} or (op.integers_only and "int" not in (dtypes[0] or "")):
        return None
    attributes = attributes_of(node)
    return HostCompute(
        lambda inputs: [np.asarray(op.function(*inputs, **attributes))],
        lambda inputs: op.work(*inputs, **attributes),
        "NumPy",
        keeps_lists_short=node.op_type not in ("ConstantOfShape", "Expand", "Range"),
    )


def reference_compute(node: ir.Node, schema: defs.OpSchema) -> HostCompute | None:
    """The node's computation by ONNX's reference implementation: the last resort for a node that no feed reaches."""
    from onnx.reference import ReferenceEvaluator

    proto, attributes = positional_proto(node), attributes_of(node)
    evaluator = cache(lambda: ReferenceEvaluator(proto, opsets={schema.domain: schema.since_version}))

    def compute(inputs: Sequence[Value]) -> list[Value]:
        feeds = {name: value for name, value in zip(proto.input, inputs, strict=True) if name}
        if proto.op_type == "QuantizeLinear":
            feeds |= _saturating(*inputs[:2], **attributes)
        try:
            results = iter(evaluator().run([name for name in proto.output if name], feeds))
        except (AssertionError, ImportError, RuntimeError, onnx.checker.ValidationError) as error:
            raise InputError(str(error.__cause__ or error)) from error
        return [np.asarray(next(results)) if name else None for name in proto.output]

    if _is_misread(node, schema) or not all(isinstance(v.type, ir.TensorType | None) for v in node.outputs):
        return None
    return HostCompute(compute, lambda inputs: _total_size(*inputs), "ONNX's reference")


def _is_misread(node: ir.Node, schema: defs.OpSchema) -> bool:
    if node.op_type not in _MISREAD:
        return False
    defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    changed = {name for name, each in node.attributes.items() if ir.to_proto(each) != defaults.get(name)}
    if not changed <= _PLAIN_ATTRIBUTES:
        return True
    if node.op_type == "Resize":
        scales = node.inputs[2] if len(node.inputs) > 2 else None
        return scales is not None and (scales.const_value is None or bool((array_of(scales.const_value) % 1).any()))
    # MaxPool's indices, and the inputs from `sequence_lens` on.
    return any(each.name for each in node.outputs[1:]) if node.op_type == "MaxPool" else any(node.inputs[4:])
