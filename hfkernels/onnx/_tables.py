"""The tables of GatherBlockQuantized: those of 4-bit dtypes, and those that are also another node's weight."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from hfkernels._api.arrays import Array
from hfkernels._errors import InputError
from hfkernels._graph import Context, Node, Value
from hfkernels.onnx._reading import array_of, constant_value, dtype_of, op_id, static_shape
from hfkernels.onnx._views import reshaped_extents

GATHER = "com.microsoft.GatherBlockQuantized"


def repack(node: ir.Node) -> None:
    """Restate a constant table of int4 or uint4, which no kernel takes, as bytes that hold two codes each."""
    data, _, scales, zeros, *_ = *node.inputs, None, None, None, None
    if data is None or data.const_value is None or dtype_of(data) not in ("int4", "uint4"):
        return
    if not (shape := static_shape(data)) or shape[-1] % 2:
        raise InputError(f"the last axis of a 4-bit table must have an even extent, and its shape is {shape}")
    if node.attributes.get_int("bits", 4) != 4:
        raise InputError("a 4-bit table needs bits = 4")
    # Codes in bytes have no sign, and their zero point is 8 unless one is given. That of these dtypes is 0.
    offset = 8 if dtype_of(data) == "int4" else 0
    node.resize_inputs(max(4, len(node.inputs)))
    if zeros is not None:
        if zeros.const_value is None or dtype_of(zeros) != dtype_of(data):
            raise InputError("the zero points of a 4-bit table must be a constant of its dtype")
        node.replace_input_with(3, _in_pairs(array_of(zeros.const_value), offset, zeros.name))
    elif not offset:
        node.replace_input_with(3, _in_pairs(np.zeros(static_shape(scales) or (), np.uint8), 0, "zero_points"))
    node.replace_input_with(0, _in_pairs(array_of(data.const_value), offset, data.name))


def _in_pairs(values: Array, offset: int, name: str | None) -> ir.Value:
    codes = np.atleast_1d(values.astype(np.int8) + offset).view(np.uint8)
    packed = codes[..., ::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return constant_value(packed, f"{name}.packed")


def reading_through_reshape(node: ir.Node, made: Node, name_of: Callable[[ir.Value], str]) -> Node:
    """If the table is a Reshape of a weight, read that weight. Folding the Reshape would upload the bytes again."""
    reshape = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
    if reshape is None or op_id(reshape) != "ai.onnx.Reshape" or len(reshape.inputs) != 2 or not made.compute:
        return made
    weight, extents = reshape.inputs
    if weight is None or weight.const_value is None or extents is None or extents.const_value is None:
        return made
    allowzero, whole = reshape.attributes.get_int("allowzero", 0), made.compute
    shape = reshaped_extents(weight.const_value.shape.numpy(), array_of(extents.const_value), allowzero)

    def compute(context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
        return whole(context, [context.resident(inputs[0]).reshape(shape), *inputs[1:]])

    signature = made.signature and (made.signature, shape)
    return replace(made, inputs=[name_of(weight), *made.inputs[1:]], compute=compute, signature=signature)
