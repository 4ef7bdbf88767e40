"""Key-value caches: the nodes that append to one in place, and the attention that reads one where it lies.

A cache is known by the graph's structure alone: an input of the graph, with new rows, becomes one of its outputs.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from hfkernels._graph import Compute, Context, Use, Value
from hfkernels.onnx._kernels import OpKernel
from hfkernels.onnx._reading import attributes_of, op_id
from hfkernels.onnx._shortcuts import transposed_view

KernelOf = Callable[[str], OpKernel]
_ROWS = 2
_HEADS_FIRST = [0, 2, 1, 3]
#: The positions of the past keys and values among an op's inputs.
_PASTS = {
    "ai.onnx.Attention": [4, 5],
    "com.microsoft.GroupQueryAttention": [3, 4],
    "com.microsoft.MultiHeadAttention": [6, 7],
}


def with_cache(
    node: ir.Node, kernel: OpKernel, plain: Compute, uses: list[Use], kernel_of: KernelOf, fed: Sequence[int]
) -> tuple[partial[Sequence[Value]], list[Use]] | None:
    """The computation of a node that has to do with caches, and what it needs of its inputs.

    Where shapes rule out the quick way, it calls `plain`, which also gives the errors. `fed` has the positions of the
    inputs that a graph is given: within a definition, any value seems to be one.
    """
    op, attributes = op_id(node), attributes_of(node)
    grows = extends_cache(node) and set(_PASTS.get(op, [0])) <= set(fed)
    if op == "ai.onnx.Attention" and not any(each.name for each in node.outputs[3:]):
        # The node's own opset may lack the input that counts the keys.
        kernel = kernel_of("Attention")
        if grows:
            return partial(_attention_with_past, kernel, kernel_of, plain, attributes), uses
        if not any(node.inputs[4:]) and not any(each.name for each in node.outputs[1:]):
            return partial(_attention, kernel, attributes), uses
    elif op == "ai.onnx.Concat" and grows:
        return partial(_concat, kernel_of("TensorScatter"), plain, attributes["axis"]), uses
    elif op == "com.microsoft.GroupQueryAttention" and grows:
        # Where each sequence ends decides which rows are written.
        return partial(_grouped_attention, kernel, plain, attributes), [*uses[:5], Use.HOST, Use.HOST, *uses[7:]]
    return None


def extends_cache(node: ir.Node) -> bool:
    if op_id(node) != "ai.onnx.Concat":
        return op_id(node) in _PASTS and _are_caches(node, _PASTS[op_id(node)], [1, 2])
    if len(node.inputs) != 2 or _is_constant(node.inputs[1]) or not _are_caches(node, [0], [0]):
        return False
    axis = node.attributes.get("axis")
    return axis is not None and isinstance(axis.value, int) and not _is_fixed(node.inputs[0], axis.value)


def appends_in_place(compute: Compute | None) -> bool:
    """Whether it is what `with_cache` gives for a Concat."""
    return isinstance(compute, partial) and compute.func is _concat


def _are_caches(node: ir.Node, pasts: Sequence[int], presents: Sequence[int]) -> bool:
    if len(node.inputs) <= max(pasts) or len(node.outputs) <= max(presents):
        return False
    is_fed = all((past := node.inputs[at]) is not None and past.is_graph_input() for at in pasts)
    return is_fed and all(_leaves_the_graph(node.outputs[at]) for at in presents)


def _leaves_the_graph(value: ir.Value) -> bool:
    copies = (each.outputs[0] for each in value.consumers() if op_id(each) == "ai.onnx.Identity")
    return value.is_graph_output() or any(map(_leaves_the_graph, copies))


def _is_constant(value: ir.Value | None) -> bool:
    return value is None or value.const_value is not None


def _is_fixed(value: ir.Value | None, axis: int) -> bool:
    shape = None if value is None else value.shape
    return shape is not None and -len(shape) <= axis < len(shape) and isinstance(shape[axis], int) and shape[axis] != -1


def _appended(scatter: OpKernel, context: Context, past: Value, new: Value, axis: int) -> Value:
    """`past` and then `new`, or None."""
    if not -len(past.shape) <= axis < len(past.shape) or len(past.shape) != len(new.shape) or past.dtype != new.dtype:
        return None
    axis %= len(past.shape)
    before, after = past.shape[:axis], past.shape[axis + 1 :]
    start, end = past.shape[axis], past.shape[axis] + new.shape[axis]
    if new.shape != (*before, end - start, *after) or past.dtype.name not in scatter.contract.allowed_dtypes("past"):
        return None
    if (cache := context.grow(past, axis, end, (start,), (end,))) is None:
        return None
    # The kernel takes a start for each entry of the first axis.
    memory, rows = (each.reshape(1, *each.shape) for each in (cache[0], new))
    scatter(context, memory, rows, np.array([start], np.int64), into=[memory], axis=axis + 1)
    return cache[1]


def _concat(scatter: OpKernel, plain: Compute, axis: int, context: Context, inputs: Sequence[Value]) -> Sequence[Value]:
    present = _appended(scatter, context, inputs[0], inputs[1], axis)
    return plain(context, inputs) if present is None else [present]


class AttentionKernel(OpKernel):
    """Our kernel of ai.onnx.Attention. Keys and values that have spare room are read where they lie."""

    def __call__(self, context: Context, *inputs: Value, **attributes: Any) -> list[Value]:
        is_simple = attributes.get("outputs", 1) == 1 and all(each is None for each in inputs[4:])
        is_simple &= not _counts_positions(attributes) or inputs[0].shape[-2:-1] == inputs[1].shape[-2:-1]
        if is_simple and (result := _attention_on_caches(self, context, *inputs[:4], **attributes)) is not None:
            return [result]
        return super().__call__(context, *inputs, **attributes)


def _attention_on_caches(
    kernel: OpKernel, context: Context, q: Value, k: Value, v: Value, mask: Value = None, **attributes: Any
) -> Value:
    """None unless the keys and the values have spare room."""
    keys, values = (context.with_room(each, len(each.shape) - 2) for each in (k, v))
    if keys is None or values is None or len(k.shape) not in (3, 4):
        return None
    if (k.shape[:-1], keys.shape[:-1]) != (v.shape[:-1], values.shape[:-1]):
        return None
    if mask is not None and (not mask.shape or mask.shape[-1] > k.shape[-2]):
        return None
    lengths = np.full(k.shape[:1], k.shape[-2], np.int64)
    return kernel(context, q, keys, values, mask, None, None, lengths, **attributes)[0]


def _counts_positions(attributes: Mapping[str, Any]) -> bool:
    """Whether it matters which key belongs to which query. With a count of the keys, the last ones do."""
    windows = (attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    return bool(attributes.get("is_causal")) or max(windows) >= 0


def _attention(
    kernel: OpKernel, attributes: Mapping[str, Any], context: Context, inputs: Sequence[Value]
) -> Sequence[Value]:
    return kernel(context, *inputs, **attributes)


def _attention_with_past(
    kernel: OpKernel,
    kernel_of: KernelOf,
    plain: Compute,
    attributes: Mapping[str, Any],
    context: Context,
    inputs: Sequence[Value],
) -> Sequence[Value]:
    q, k, v, mask, past_key, past_value = inputs[:6]
    is_moved = _counts_positions(attributes) and q.shape[-2:-1] != k.shape[-2:-1]
    is_plain = is_moved or any(each is not None for each in inputs[6:]) or len(past_key.shape) != 4
    if is_plain or {len(each.shape) for each in (q, k, v)} not in ({3}, {4}):
        return plain(context, inputs)

    def swapped(x: Value) -> Value:
        view = transposed_view(x, perm=_HEADS_FIRST)
        return kernel_of("Transpose")(context, x, perm=_HEADS_FIRST)[0] if view is None else view

    if is_joined := len(q.shape) == 3:
        heads = [attributes.get(name, 0) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
        if min(heads) < 1 or any(x.shape[2] % count for x, count in zip((q, k, v), heads, strict=True)):
            return plain(context, inputs)
        q, k, v = (swapped(x.reshape(*x.shape[:2], n, x.shape[2] // n)) for x, n in zip((q, k, v), heads, strict=True))
    scatter = kernel_of("TensorScatter")
    keys, values = _appended(scatter, context, past_key, k, _ROWS), _appended(scatter, context, past_value, v, _ROWS)
    is_roomy = keys is not None and values is not None
    if not is_roomy or (result := _attention_on_caches(kernel, context, q, keys, values, mask, **attributes)) is None:
        return plain(context, inputs)
    if is_joined:
        result = swapped(result).reshape(*inputs[0].shape[:2], result.shape[1] * result.shape[3])
    return [result, keys, values]


def _grouped_attention(
    kernel: OpKernel, plain: Compute, attributes: Mapping[str, Any], context: Context, inputs: Sequence[Value]
) -> Sequence[Value]:
    query, _, _, past_key, past_value, last_rows, total = inputs[:7]
    cosines, _, _, bias = (*inputs[7:], *[None] * 4)[:4]
    if len(query.shape) != 3 or len(past_key.shape) != 4 or past_key.shape != past_value.shape or total.size != 1:
        return plain(context, inputs)
    new, known, total = query.shape[1], past_key.shape[_ROWS], int(total.item())
    # In a padded batch, each sequence's new rows follow its own last one.
    kept = tuple([max(0, last + 1 - new) for last in last_rows.ravel().tolist()])
    filled, length = tuple([rows + new for rows in kept]), max(total, known)
    fits = len(kept) == past_key.shape[0] > 0 and max(filled) <= total <= known + new
    keys = context.grow(past_key, _ROWS, length, kept, filled) if fits else None
    if keys is None or (values := context.grow(past_value, _ROWS, length, kept, filled)) is None:
        return plain(context, inputs)
    if bias is None:
        # The kernel only checks the total. The largest that passes serves all lengths with one plan.
        limits = [keys[0].shape[_ROWS], *(() if cosines is None else cosines.shape[:1])]
        total = max(total, min(limits))
    given = [*inputs[:3], keys[0], values[0], last_rows, np.array(total, np.int32), *inputs[7:]]
    return [kernel(context, *given, into=[None, keys[0], values[0]], **attributes)[0], keys[1], values[1]]
