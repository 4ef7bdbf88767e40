"""Weights that need care: those that folding would widen, and those that are larger than one binding."""

import math
from collections.abc import Callable, Sequence

import onnx_ir as ir

from hfkernels._dtypes import STORED, STORED_BYTES
from hfkernels._errors import InputError
from hfkernels._graph import Compute, Context, Value
from hfkernels.onnx._kernels import OpKernel
from hfkernels.onnx._reading import dtype_of, op_id, static_shape
from hfkernels.onnx._variadic import combined, cut
from hfkernels.onnx._views import position_of

#: A constant of up to this many values, such as a bias, is not worth a dispatch on every run.
_MAX_WIDENED = 4096
_MAX_MADE_ON_HOST = 1 << 27
_WIDENINGS = {(narrow, wide) for narrow in ("int8", "uint8") for wide in ("float16", "float32")} | {
    ("float16", "float32")
}
#: For each op that can take a weight in parts, the positions where it can.
SPLITTABLE = {
    "ai.onnx.Gather": (0,),
    "ai.onnx.Gemm": (1,),
    "ai.onnx.MatMul": (0, 1),
    "ai.onnx.MatMulInteger": (1,),
}
#: The position of an input that may have a value for each column of the weight, and is then cut with it.
_PER_COLUMN = {"Gemm": 2, "MatMulInteger": 3}


def stored_bytes(value: ir.Value | None, is_packed: bool = False) -> int:
    """What the value takes on the GPU, or 0 if that is not known. With `is_packed`, an 8-bit value takes one byte."""
    shape, dtype = static_shape(value), dtype_of(value)
    if shape is None or dtype not in STORED:
        return 0
    return math.prod(shape) * (1 if is_packed and dtype in ("int8", "uint8") else STORED_BYTES[STORED[dtype]])


def widens_a_weight(node: ir.Node, largest_binding: float) -> bool:
    """Whether the node is better run each time than folded. A result that must be split has to be folded."""
    if op_id(node) not in ("ai.onnx.Cast", "ai.onnx.DequantizeLinear"):
        return False
    weight, result = node.inputs[0], node.outputs[0]
    size = math.prod(static_shape(weight) or ())
    return (dtype_of(weight), dtype_of(result)) in _WIDENINGS and _MAX_WIDENED < size <= largest_binding // 4


def check_host_work(node: ir.Node) -> None:
    """Refuse a node without a kernel that makes a huge constant of small ones. No device limit would stop it."""
    shapes = [static_shape(value) for value in node.inputs if value is not None]
    given = sum(math.prod(shape) for shape in shapes if shape is not None)
    for shape in filter(None, map(static_shape, node.outputs)):
        if None not in shapes and math.prod(shape) > max(given, _MAX_MADE_ON_HOST):
            raise InputError(
                f"the host would make a tensor of shape {list(shape)}, and its limit is {_MAX_MADE_ON_HOST:,} values"
            )


def in_parts(node: ir.Node, position: int, whole: Compute, kernel_of: Callable[[str], OpKernel]) -> Compute:
    """The node's computation on each part of the weight at `position`, with the results joined."""
    concat, split = kernel_of("Concat"), kernel_of("Split")
    op_type, attributes = node.op_type, {name: each.value for name, each in node.attributes.items()}

    def axes(inputs: Sequence[Value]) -> tuple[int, int]:
        """The axis of the weight to cut, and that of the result which it becomes."""
        shape = inputs[position].shape
        if op_type == "Gemm":
            return 0 if attributes["transB"] else 1, -1
        if op_type in ("MatMul", "MatMulInteger"):
            return (len(shape) - 1, -1) if position else (len(shape) - 2, -2 if len(inputs[1].shape) > 1 else -1)
        # Every part keeps all the rows, so the indices need no change.
        gathered = position_of(attributes["axis"], len(shape))
        axis = max((at for at in range(len(shape)) if at != gathered), key=shape.__getitem__)
        return axis, axis if axis < gathered else axis - len(shape)

    def compute(context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
        if not context.store.is_oversized(inputs[position]):
            return whole(context, inputs)
        if len(inputs[position].shape) < 2:
            raise InputError("a vector that is larger than one binding cannot be split")
        axis, joined = axes(inputs)
        parts = context.store.parts(inputs[position], axis)
        calls = [[*inputs[:position], part, *inputs[position + 1 :]] for part in parts]
        at = _PER_COLUMN.get(op_type, len(inputs))
        if at < len(inputs) and inputs[at] is not None and inputs[at].shape[-1:] not in ((), (1,)):
            pieces = cut(split, context, inputs[at], [part.shape[axis] for part in parts], -1)
            for call, piece in zip(calls, pieces, strict=True):
                call[at] = piece
        return [combined(concat, context, [whole(context, call)[0] for call in calls], axis=joined)]

    return compute
