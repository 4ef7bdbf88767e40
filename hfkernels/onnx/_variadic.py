"""Ops with any number of inputs or outputs, as calls of kernels that have a few ports."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from hfkernels._errors import InputError
from hfkernels._graph import Context, Value
from hfkernels.onnx._kernels import OpKernel
from hfkernels.onnx._views import as_sequence, integers, position_of, reshaped, unsqueezed

#: Ops whose operands may be combined in groups, and those results again.
ASSOCIATIVE = frozenset(f"ai.onnx.{name}" for name in ("Concat", "Max", "Min", "Sum"))
_MAX_SEQUENCE = 1 << 16


def combined(kernel: OpKernel, context: Context, operands: Sequence[Value], **attributes: Any) -> Value:
    width = max(2, len(kernel.mapping.inputs))
    while len(operands) > 1:
        groups = (operands[at : at + width] for at in range(0, len(operands), width))
        operands = [kernel(context, *group, **attributes)[0] if len(group) > 1 else group[0] for group in groups]
    return operands[0]


def joined(concat: OpKernel, context: Context, items: Sequence[Value], *, axis: int, new_axis: int = 0) -> Value:
    """ConcatFromSequence."""
    if not as_sequence(items):
        raise InputError("the sequence is empty")
    return combined(concat, context, [unsqueezed(item, [axis]) for item in items] if new_axis else items, axis=axis)


def cut(split: OpKernel, context: Context, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    """`x` in parts of these sizes, which are first cut in groups if there are more than the kernel has outputs."""
    extent, width = x.shape[position_of(axis, len(x.shape))], max(2, len(split.mapping.outputs))
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise InputError(f"the sizes {list(sizes)} must not be negative, and must add up to the extent, {extent}")
    if len(sizes) <= 1:
        return [x] * len(sizes)
    if len(sizes) <= width:
        return split(context, x, np.array(sizes, np.int64), outputs=len(sizes), axis=axis)
    step = max(width, -(-len(sizes) // width))
    groups = [sizes[at : at + step] for at in range(0, len(sizes), step)]
    pieces = zip(cut(split, context, x, list(map(sum, groups)), axis), groups, strict=True)
    return list(chain.from_iterable(cut(split, context, piece, group, axis) for piece, group in pieces))


def split_into(
    count: int, split: OpKernel, context: Context, x: Value, sizes: Value = None, *, axis: int, num_outputs: int = 0
) -> list[Value]:
    """Split, with `count` outputs."""
    extent = x.shape[position_of(axis, len(x.shape))]
    each = -(-extent // count) if num_outputs else extent // count
    even = [*[each] * (count - 1), extent - each * (count - 1) if num_outputs else each]
    listed = even if sizes is None or not sizes.size else integers(sizes, "split")
    if len(listed) != count or num_outputs not in (0, count):
        raise InputError(f"it has {count} outputs, and asks for {num_outputs or len(listed)}")
    return cut(split, context, x, listed, axis)


def split_to_sequence(
    split: OpKernel, context: Context, x: Value, sizes: Value = None, *, axis: int, keepdims: int
) -> Value:
    extent = x.shape[axis := position_of(axis, len(x.shape))]
    listed = [1] if sizes is None else integers(sizes, "split")
    if sizes is None or not sizes.ndim:
        if (each := listed[0]) < 1:
            raise InputError(f"split must be positive, not {each}")
        if extent > each * _MAX_SEQUENCE:
            raise InputError(f"it would make {-(-extent // each):,} tensors; the limit is {_MAX_SEQUENCE:,}")
        listed = [min(each, extent - start) for start in range(0, extent, each)]
    parts = cut(split, context, x, listed, axis)
    if sizes is None and not keepdims:
        parts = [reshaped(part, (*x.shape[:axis], *x.shape[axis + 1 :])) for part in parts]
    return tuple(parts)
