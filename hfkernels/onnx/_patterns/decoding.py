"""Groups that become one dispatch while text is generated, when the number of dispatches sets the time of a token."""

from functools import partial

import numpy as np

from hfkernels._graph import Value
from hfkernels.onnx._patterns.activations import slope_of
from hfkernels.onnx._patterns.attention import mask_and_settings
from hfkernels.onnx._patterns.norms import rms_norm_of, rms_operands
from hfkernels.onnx._patterns.products import has_few_rows, is_by_weight
from hfkernels.onnx._patterns.rotary import angle_rows, turned_size
from hfkernels.onnx._patterns.rule import Group, KernelCall, Match, Merger, Surroundings, alone, merged, require
from hfkernels.onnx._views import four_axes, reshaped

_SINGLE, _GATED, _TRIPLE = (f"org.hfkernels.{kind}MatMul" for kind in ("Single", "Gated", "Triple"))
#: The variables of each kernel's weights.
_WEIGHTS = {_SINGLE: ["weight"], _GATED: ["gate", "up"], _TRIPLE: ["weight", "second", "third"]}
_ROWS = 2


def _take_norm(op_id: str, products: Group, around: Surroundings) -> Group | None:
    if op_id == _SINGLE and products.op_id == "ai.onnx.MatMul" and is_by_weight(products.last, around):
        products = alone(products.last, "x", "weight")
    elif products.op_id != op_id or "x" not in products.bound:
        return None
    norm = rms_norm_of(products.bound["x"], around)
    # TripleMatMul has no bindings left for a sum.
    if norm is None or (op_id == _TRIPLE and "skip" in norm.bound):
        return None
    group = merged(products, {"norm": norm}, norm.outputs[1:])
    group.attributes["outputs"] = len(group.outputs)
    return group


def _run_normed(op_id: str, kernel: KernelCall, match: Match) -> Value:
    x, scale, skip, epsilon = rms_operands(match.part("norm"))
    require(has_few_rows(x), "with many rows, the norm has its own dispatch")
    settings = {"alpha": slope_of(match, x)} if op_id == _GATED else {}
    weights = map(match.tensor, _WEIGHTS[op_id])
    if op_id == _TRIPLE:
        return kernel(x, *weights, scale, epsilon=epsilon, also=[1, 2])
    if skip is None:
        return kernel(x, *weights, scale, epsilon=epsilon, **settings)
    return kernel(x, *weights, scale, skip, epsilon=epsilon, also=[1], **settings)[: match.attributes["outputs"]]


def _take_appends(attention: Group, around: Surroundings) -> Group | None:
    """Attention with the Concat nodes that extend its caches, and the rotary embedding of its query and new key."""
    if attention.op_id != "ai.onnx.Attention" or "k_views" not in attention.attributes:
        return None
    presents = [attention.bound["k"], attention.bound["v"]]
    appends = [node for node in map(around.free_producer, presents) if node and around.appends_in_place(node)]
    if len(set(appends)) != 2 or "k_perm" in attention.attributes:
        return None
    if any(node.attributes.get_int("axis") not in (_ROWS, _ROWS - 4) for node in appends):
        return None
    parts = {role: alone(node, "past", "new") for role, node in zip(("keys", "values"), appends, strict=True)}
    plain = merged(attention, parts, presents)
    query, key = (around.group_of(each) for each in (attention.bound["q"], parts["keys"].bound["new"]))
    if query and key and query is not key and query.op_id == key.op_id == "ai.onnx.RotaryEmbedding":
        turned = merged(attention, parts | {"query": query, "key": key}, presents)
        is_alike = all(query.bound[table] is key.bound[table] for table in ("cos", "sin"))
        is_alike &= ("unstacked" in query.bound) == ("unstacked" in key.bound)
        # Only `q` and the new key may have vanished among the variables.
        is_whole = len(turned.bound) == len(plain.bound) + len(query.bound) + len(key.bound) - 2
        if is_alike and is_whole and not any(around.is_read_outside(g.outputs[0], turned.nodes) for g in (query, key)):
            return turned
    return plain if len(plain.bound) == len(attention.bound) + 2 else None


def _run_step(kernel: KernelCall, match: Match) -> Value:
    is_turned = "query.x" in match
    q, k = map(match.tensor, ("query.x", "key.x") if is_turned else ("q", "keys.new"))
    v, *pasts = map(match.tensor, ("values.new", "keys.past", "values.past"))
    require(len(q.shape) == len(pasts[0].shape) == 4 and q.shape[_ROWS] == 1, "it is not one token of each text")
    batch, key_heads, known, size = pasts[0].shape
    is_alike = k.shape == v.shape == (batch, key_heads, 1, size) and pasts[1].shape == pasts[0].shape
    require(is_alike and 0 not in pasts[0].shape, "the caches are empty, or differ in shape")
    is_float = match.dtype in ("float16", "float32")
    require(is_float and all(each.dtype == match.dtype for each in (q, k, v, *pasts)), "the dtypes differ")
    rotary = _rotary_size(match) if is_turned else 0
    mask, settings = mask_and_settings(match, q.shape, (batch, key_heads, known + 1, size))
    # Nothing may be refused once the caches have grown.
    caches = [match.context.grow(past, _ROWS, known + 1, (known,), (known + 1,)) for past in pasts]
    keys, values = caches
    require(keys is not None and values is not None, "the caches cannot grow in place")
    assert keys and values
    cos = sin = positions = None
    if rotary:
        query = match.part("query")
        cos, sin, rows = angle_rows(query, (four_axes(query.tensor("cos"))[0], 1), rotary)
        positions = rows.repeat(batch // len(rows), 0)
        settings |= {"do_rotary": 1, "rotary_interleaved": int("unstacked" in query)}
    # The kernel only checks the total. With the largest, and a mask as long, one plan serves all lengths.
    total = keys[0].shape[_ROWS] if mask is None or isinstance(mask, np.ndarray) else known + 1
    if isinstance(mask, np.ndarray):
        mask = np.concatenate([mask, np.zeros((*mask.shape[:3], total - known - 1), mask.dtype)], 3)
    result = kernel(
        *(reshaped(each, (batch, 1, each.shape[1] * size)) for each in (q, k, v)),
        *(keys[0], values[0], np.full(batch, known, np.int32), np.array(total, np.int32), cos, sin, positions, mask),
        into=[None, keys[0], values[0]],
        num_heads=q.shape[1],
        kv_num_heads=key_heads,
        **settings,
    )
    return [result.reshape(q.shape), keys[1], values[1]]


def _rotary_size(match: Match) -> int:
    query, key = match.part("query"), match.part("key")
    size, cos = query.remembered(turned_size), query.tensor("cos")
    is_shared = key.remembered(turned_size) == size and four_axes(cos)[1:3] == (1, 1)
    require(is_shared and cos.dtype == match.dtype, "the heads do not share their angles")
    return size


MERGERS = [
    Merger("com.microsoft.GroupQueryAttention", _take_appends, _run_step),
    *(Merger(op_id, partial(_take_norm, op_id), partial(_run_normed, op_id)) for op_id in _WEIGHTS),
]
