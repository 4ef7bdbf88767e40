"""Attention, from the product of queries and keys to that of weights and values."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnxscript.rewriter.pattern import Var

from hfkernels._dtypes import Shape
from hfkernels._graph import Value, reshaped_for_reading
from hfkernels.onnx._caches import extends_cache
from hfkernels.onnx._inner_shapes import Attributes, frozen, shape_after
from hfkernels.onnx._patterns.rule import (
    Group,
    KernelCall,
    Match,
    Rule,
    Surroundings,
    any_of,
    both_orders,
    either,
    require,
)
from hfkernels.onnx._reading import attributes_of, op_id
from hfkernels.onnx._views import four_axes, reshaped, reshaped_extents

_HEADS_FIRST = [0, 2, 1, 3]
#: Between them, these repeat heads or join them with the batch. Each takes a tensor and a list of integers.
_VIEWS = frozenset(f"ai.onnx.{name}" for name in ("Expand", "Reshape", "Tile", "Unsqueeze"))


def _swapped(op: Any, k: Any) -> list[Any]:
    """The last two axes of `k` exchanged. torch's exporter does that in three dimensions."""
    flat = op.Transpose(op.Reshape(k, Var("k_flat")), perm=[0, 2, 1])
    plain = [op.Transpose(k, perm=perm) for perm in ([0, 1, 3, 2], [0, 2, 1])]
    return [*plain, op.Reshape(flat, Var("k_swapped"))]


def _scaled_product(op: Any, a: Any, b: Any, *, transB: int) -> Any:
    """As ONNX Runtime's optimiser writes it."""
    plain = dict.fromkeys(("transA", "transBatchA", "transBatchB"), 0)
    return op.FusedMatMul(a, b, alpha=Var("alpha"), transB=transB, **plain, _domain="com.microsoft")


def _scores(op: Any, queries: Any, keys: Any, swapped_keys: Sequence[Any]) -> Any:
    swapped = any_of(op.Mul(any_of(*swapped_keys), Var("k_factor")), *swapped_keys)
    optimised = _scaled_product(op, queries, swapped, transB=0), _scaled_product(op, queries, keys, transB=1)
    return any_of(op.MatMul(queries, swapped), *optimised)


def _attended(op: Any, scores: Any, values: Any, *, is_general: bool) -> Any:
    """With `is_general`, scores may be capped, and the NaN weights of a query that sees no key may be made 0."""
    scaled = any_of(op.Div(scores, Var("divisor")), *both_orders(op.Mul, scores, Var("factor")), scores)
    bounded = any_of(op.Div(scaled, Var("cap_divisor")), op.Mul(scaled, Var("cap_factor")), scaled)
    scaled = any_of(*both_orders(op.Mul, op.Tanh(bounded), Var("cap")), scaled) if is_general else scaled
    # Older exports keep batch and heads in one axis, and part them only to add the mask.
    parted = either(op.Add, op.Reshape(scaled, Var("parted")), Var("mask"))
    filled = any_of(op.Where(Var("hidden"), Var("fill"), scaled), op.Where(Var("seen"), scaled, Var("fill")), scaled)
    biased = any_of(op.Add(filled, Var("bias")), filled)
    masked = any_of(*both_orders(op.Add, biased, Var("mask")), op.Reshape(parted, Var("rejoined")), filled)
    weights = op.Softmax(any_of(op.Cast(masked, to=1), masked), axis=Var("axis"))
    if is_general:
        weights = any_of(op.Where(op.IsNaN(weights), Var("zero"), weights), weights)
    return op.MatMul(any_of(op.Cast(weights), weights), values)


def _scaled_queries(op: Any, q: Any) -> list[Any]:
    return [op.Mul(q, Var("q_factor")), op.Div(q, Var("q_divisor")), q]


def _attention_between_transposes(op: Any, *, is_general: bool) -> list[Any]:
    q, k, v = (op.Transpose(Var(name), perm=_HEADS_FIRST) for name in "qkv")
    swapped = [op.Transpose(Var("k"), perm=[0, 2, 3, 1]), *_swapped(op, k)]
    result = _attended(op, _scores(op, any_of(*_scaled_queries(op, q)), k, swapped), v, is_general=is_general)
    return [op.Transpose(any_of(op.Reshape(result, Var("result_shape")), result), perm=_HEADS_FIRST)]


def _attention_on_heads(op: Any) -> list[Any]:
    """The later spellings take in fewer nodes, for graphs that also read the scaled queries or the swapped keys."""
    k, ready = Var("k"), Var("k_ready")
    keys = [*_swapped(op, k), op.Transpose(k, perm=Var("k_perm")), ready]
    operands = [(q, swapped) for swapped in (keys, [ready]) for q in (any_of(*_scaled_queries(op, Var("q"))), Var("q"))]
    return [_attended(op, _scores(op, q, k, swapped), Var("v"), is_general=True) for q, swapped in operands]


def _take_views(group: Group, around: Surroundings) -> None:
    """Take in the nodes that repeat or reshape keys and values, so that the kernel reads them where they lie."""
    for name in group.bound.keys() & {"k", "v"}:
        steps: list[tuple[str, Attributes]] = []
        while (node := around.free_producer(value := group.bound[name])) and op_id(node) in _VIEWS:
            source, setting = node.inputs
            is_shared = list(group.bound.values()).count(value) > 1
            if not source or not setting or around.varies(setting) or is_shared:
                break
            if around.is_read_outside(value, group.nodes | {node}):
                break
            group.nodes.add(node)
            group.bound |= {name: source, f"{name}_setting{len(steps)}": setting}
            steps.append((node.op_type, frozen(attributes_of(node))))
        group.attributes[f"{name}_views"] = tuple(steps)


def _views(match: Match, name: str, shape: Shape) -> tuple[list[str], list[Value], list[Shape]]:
    """The ops that `_take_views` took, their settings, and the shapes around them."""
    op_types, settings, shapes = [], [], [shape]
    for at, (op_type, attributes) in reversed(list(enumerate(match.attributes.get(f"{name}_views", ())))):
        op_types.append(op_type)
        settings.append(match.array(f"{name}_setting{at}"))
        shapes.append(shape_after(op_type, dict(attributes), shapes[-1], settings[-1]))
    return op_types, settings, shapes


def _operand(match: Match, name: str) -> tuple[Value, Shape]:
    """Keys or values, and the shape that the graph gives them. It has more values if it repeats each head."""
    source = match.tensor(name)
    op_types, settings, shapes = _views(match, name, source.shape)
    if "k_perm" not in match.attributes and _keeps_heads(shapes, op_types):
        return source, shapes[-1]
    for op_type, setting, shape in zip(op_types, settings, shapes[1:], strict=True):
        is_view = math.prod(shape) == math.prod(source.shape)
        source = reshaped(source, shape) if is_view else match.call(op_type, source, setting)
    return source, source.shape


def _keeps_heads(shapes: Sequence[Shape], op_types: Sequence[str]) -> bool:
    """Whether these ops, with these shapes between them, only put copies of each head right after that head."""
    first, last = shapes[0], shapes[-1]
    if len(first) != 4 or len(last) < 3 or last[-2:] != first[2:] or 0 in first or last[:-3] not in ((), first[:1]):
        return False
    for op_type, before, after in zip(op_types, shapes, shapes[1:], strict=False):
        padded = (1,) * (len(after) - len(before)) + before
        grown = [at for at, n in enumerate(padded) if n != after[at]] if op_type in ("Expand", "Tile") else []
        if any(math.prod(padded[at:]) != math.prod(first[2:]) for at in grown):
            return False
    return 0 not in last


def _viewed(x: Value, shape: Shape) -> Value:
    """As `reshaped`, but a cache is not copied."""
    cache = reshaped_for_reading(x, shape)
    return reshaped(x, shape) if cache is None else cache


def _with_four_axes(x: Value) -> Value:
    return _viewed(x, four_axes(x))


def _keys(match: Match) -> tuple[Value, Shape]:
    """As `_operand`, with their size last. The graph has them with the last two axes exchanged."""
    k, shape = _operand(match, "k_ready" if "k_ready" in match else "k")
    if "k_ready" not in match and "k_perm" not in match.attributes:
        return k, shape
    unchanged = list(range(len(shape)))
    require(len(shape) >= 2, "the keys are a vector")
    require(sorted(perm := match.attributes.get("k_perm", unchanged)) == unchanged, "perm is no order of the axes")
    *front, size, keys = perm
    k = k if [*front, keys, size] == unchanged else match.call("Transpose", k, perm=[*front, keys, size])
    return k, k.shape


def _added_mask(match: Match) -> Value:
    """The sum of all that the graph adds to the scores, or None."""
    terms = [match.tensor(name) for name in ("bias", "mask") if name in match]
    if "fill" in match:
        # Adding such a number to a score is the same as putting it in the score's place.
        fill = match.array("fill")
        require(fill.item() < -1e30, "a hidden score is replaced by a number above -1e30")
        choices = [fill, np.zeros_like(fill)] if "hidden" in match else [np.zeros_like(fill), fill]
        terms.append(match.call("Where", match.tensor("hidden" if "hidden" in match else "seen"), *choices))
    return reduce(partial(match.call, "Add"), terms) if terms else None


def _scale(match: Match, rank: int) -> float:
    factor, divisor = (
        math.prod(match.number(name, rank) for name in names)
        for names in (("q_factor", "k_factor", "factor", "cap_factor", "cap"), ("q_divisor", "divisor", "cap_divisor"))
    )
    factor *= match.attributes.get("alpha", 1.0)
    require(factor != 0 and divisor != 0, "the kernel takes a scale of 0 to mean its default")
    return float(factor / divisor)


def _check_reshapes(match: Match, keys: Shape, scores: Shape, result: Shape) -> None:
    """Each Reshape inside the group must leave every head as it is."""
    if "k_flat" in match:
        flat = reshaped_extents(keys, match.array("k_flat"))
        require(flat == (math.prod(keys[:-2]), *keys[-2:]), "the keys are reshaped")
        swapped = reshaped_extents((flat[0], flat[2], flat[1]), match.array("k_swapped"))
        require(swapped == (*keys[:-2], flat[2], flat[1]), "the keys are reshaped")
    if "parted" in match:
        parted = reshaped_extents(scores, match.array("parted"))
        is_kept = len(parted) == 4 and parted[2:] == scores[-2:] and len(scores) == 3
        require(is_kept and reshaped_extents(parted, match.array("rejoined")) == scores, "the scores are reshaped")
    if "result_shape" in match:
        require(reshaped_extents(result, match.array("result_shape")) == result, "the result is reshaped")


def _scores_shape(match: Match, queries: Shape, keys: Shape, values: Shape, heads_axis: int) -> Shape:
    """It raises unless the group is attention for operands of these shapes."""
    rank = len(queries)
    require(rank == len(keys) == len(values) and 2 <= rank <= 4, "the operands do not all have two, three or four axes")
    require(match.attributes["axis"] in (-1, rank - 1), "the softmax is not over the keys")
    require("zero" not in match or match.number("zero", rank) == 0, "NaN is replaced by another number than 0")
    if heads_axis == 2:
        require(rank == 4, "the operands do not have four axes")
        queries, keys, values = ((n[0], n[2], n[1], n[3]) for n in (queries, keys, values))
    is_paired = keys[:-2] == queries[:-2] or (rank == 4 and keys[:2] == (queries[0], 1))
    require(is_paired and keys[:-1] == values[:-1] and keys[-1] == queries[-1], "the batches or heads differ")
    scores = (*queries[:-1], keys[-2])
    _check_reshapes(match, keys, scores, (*queries[:-1], values[-1]))
    return scores


def _attention_operands(match: Match, heads_axis: int) -> tuple[Value, Value, Value, Value, float]:
    """q, k, v and the mask with four axes each, and the scale. Neighbouring heads of q may share one of k and v."""
    q, (k, keys), (v, values) = match.tensor("q"), _keys(match), _operand(match, "v")
    scores, rank = _scores_shape(match, q.shape, keys, values, heads_axis), len(q.shape)
    scale, mask = _scale(match, rank), _added_mask(match)
    require(mask is None or len(mask.shape) <= rank + ("parted" in match), "the mask has more axes than the scores")
    if rank == 3:
        # The first axis may hold both batch and heads. A mask that does not part them is for that whole axis.
        batch = max(each.shape[0] if len(each.shape) == 4 else 1 for each in (k, v))
        if "parted" in match:
            batch = reshaped_extents(scores, match.array("parted"))[0]
        elif mask is not None and mask.shape[:-2] == scores[:1]:
            mask = reshaped(mask, (batch, -1, *mask.shape[1:]))
        require(batch > 0, "the batch is empty")
        q, k, v = (
            x if len(x.shape) == 4 else _viewed(x, (batch, x.shape[0] // batch, *x.shape[1:])) for x in (q, k, v)
        )
    q, k, v = map(_with_four_axes, (q, k, v))
    return q, k, v, mask if mask is None else _with_four_axes(mask), scale


def _with_heads_joined(*operands: Value) -> list[Value]:
    return [_viewed(each, (*each.shape[:2], math.prod(each.shape[2:]))) for each in operands]


def _without_caches(group: Group, around: Surroundings) -> str | None:
    """MultiHeadAttention would read a copy of a cache, so those are left to Attention."""
    return "" if (keys := group.bound["k"].producer()) and extends_cache(keys) else None


def _run_multi_head_attention(kernel: KernelCall, match: Match) -> Value:
    q, k, v, mask, scale = _attention_operands(match, heads_axis=2)
    require(v.shape == k.shape, "the values' size is not the keys'")
    require(k.shape[2] == q.shape[2], "the heads differ")
    return kernel(*_with_heads_joined(q, k, v), None, None, mask, num_heads=q.shape[2], scale=scale).reshape(q.shape)


def _settings(match: Match, scale: float, rank: int) -> dict[str, float]:
    settings = {"scale": scale, "softcap": match.number("cap", rank)} if "cap" in match else {"scale": scale}
    require(min(settings.values()) > 0, "the scale is negative")
    return settings


def mask_and_settings(match: Match, queries: Shape, cache: Shape) -> tuple[Value, dict[str, float]]:
    """For attention to keys and values of the shape `cache`, which are not computed yet. Heads come first."""
    (k_ops, _, keys), (v_ops, _, values) = _views(match, "k", cache), _views(match, "v", cache)
    require(_keeps_heads(keys, k_ops) and _keeps_heads(values, v_ops), "the caches are reshaped")
    scores = _scores_shape(match, queries, keys[-1], values[-1], heads_axis=1)
    settings, mask = _settings(match, _scale(match, 4), 4), _added_mask(match)
    if mask is None:
        return None, settings
    extents = four_axes(mask)
    fits = len(extents) == 4 and all(own in (1, n) for own, n in zip(extents, scores, strict=True))
    require(fits and extents[3] == scores[3] and mask.dtype == match.dtype, "the mask does not suit the scores")
    return reshaped(mask, extents), settings


def _run_attention(heads_axis: int, kernel: KernelCall, match: Match) -> Value:
    q, k, v, mask, scale = _attention_operands(match, heads_axis)
    # Attention hides the keys past a mask's end, where Add would repeat the mask.
    require(mask is None or mask.shape[-1] == k.shape[3 - heads_axis], "the mask is one value for all keys")
    settings = _settings(match, scale, len(match.tensor("q").shape))
    if heads_axis == 1:
        return reshaped(kernel(q, k, v, mask, **settings), (*match.tensor("q").shape[:-1], v.shape[3]))
    result = kernel(*_with_heads_joined(q, k, v), mask, q_num_heads=q.shape[2], kv_num_heads=k.shape[2], **settings)
    return result.reshape(*q.shape[:3], v.shape[3])


_PLAIN, _GENERAL = (partial(_attention_between_transposes, is_general=each) for each in (False, True))

RULES = [
    Rule("com.microsoft.MultiHeadAttention", "Softmax", 4, _PLAIN, _run_multi_head_attention, _without_caches),
    Rule("ai.onnx.Attention", "Softmax", 5, _GENERAL, partial(_run_attention, 2)),
    Rule("ai.onnx.Attention", "Softmax", 3, _attention_on_heads, partial(_run_attention, 1), _take_views),
]
