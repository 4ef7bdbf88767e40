"""Calls that torch's exporter gets wrong or refuses, spelled in torch ops that it gets right.

A function here that returns `NotImplemented` leaves the call to the exporter.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

aten = torch.ops.aten


def additive_mask(seen: Tensor, like: Tensor) -> Tensor:
    return torch.where(seen, like.new_zeros(()), like.new_full((), -math.inf))


def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, dropout: float = 0, causal: bool = False, **named: Any
) -> Any:
    if mask is not None and mask.dtype is torch.bool:
        # The exporter would hide keys by a finite number, so a query that sees none would get their mean.
        return aten.scaled_dot_product_attention(q, k, v, additive_mask(mask, q), dropout, causal, **named)
    if dropout or not q.ndim == k.ndim == v.ndim == 4:
        return aten._scaled_dot_product_attention_math(q, k, v, mask, dropout, causal, **named)[0]
    return NotImplemented


def _noise_like(draw: Callable[..., Tensor], x: Tensor, *limits: int, dtype: Any = None, **_: Any) -> Tensor:
    """Noise that depends only on a shape is drawn by torch, so that it follows torch's seed."""
    return draw(*limits, x.shape, dtype=dtype or x.dtype)


def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(torch.empty(x.shape, dtype=x.dtype), 1 - p)
    return x * kept * (0 if p == 1 else 1 / (1 - p)), kept.bool()


def _scatter(op: Any, x: Tensor, axis: int, index: Tensor, updates: Tensor, *rest: Any, **named: Any) -> Any:
    """torch takes more updates than indices, and ONNX does not. The exporter takes a mean for a plain write."""
    if updates.shape != index.shape:
        return op(x, axis, index, updates[tuple(map(slice, index.shape))], *rest, **named)
    if rest != ("mean",):
        return NotImplemented
    sums = x.scatter_reduce(axis, index, updates, "sum", **named)
    counts = torch.full_like(x, named.get("include_self", True)).scatter_add(axis, index, torch.ones_like(updates))
    return sums.div(counts.clamp(min=1), rounding_mode=None if x.is_floating_point() else "floor")


def _scatter_combining(x: Tensor, axis: int, index: Tensor, updates: Tensor, *, reduce: str) -> Tensor:
    return x.scatter_reduce(axis, index, updates, "sum" if reduce == "add" else "prod")


def _index_reduce(x: Tensor, axis: int, index: Tensor, updates: Tensor, reduce: str, **named: Any) -> Tensor:
    along = index.long().reshape([-1 if at == axis % x.ndim else 1 for at in range(x.ndim)])
    return x.scatter_reduce(axis, along.expand_as(updates), updates, reduce, **named)


def _real_range(start: Any, end: Any, step: Any = 1, *, dtype: Any = None, **_: Any) -> Any:
    """ONNX would count the values in float32, and may find one more."""
    if not isinstance(step, float) or not all(isinstance(each, int | float) for each in (start, end)):
        return NotImplemented
    return (torch.arange(math.ceil((end - start) / step)) * step + start).to(dtype or torch.get_default_dtype())


def _extreme(op: Any, x: Tensor, axes: Sequence[int] = (), keepdim: bool = False) -> Any:
    if x.ndim == 0:
        return x.clone()
    return NotImplemented if axes else op(x, list(range(x.ndim)), keepdim)


def _position_of_extreme(op: Any, x: Tensor, axis: int | None = None, keepdim: bool = False) -> Any:
    return op(x).reshape([1] * x.ndim) if axis is None and keepdim else NotImplemented


def _sum(a: Tensor, b: Any, *, alpha: Any = 1) -> Any:
    is_logical = a.dtype is getattr(b, "dtype", None) is torch.bool and alpha
    return a | b if is_logical else NotImplemented


def _distances(a: Tensor, b: Tensor, p: float, mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def _each(function: Callable[..., Any], *ops: object) -> dict[object, Callable[..., Any]]:
    return {op: partial(function, op) for op in ops}


#: For ops that torch itself defines by other ops.
COMPOSITES: dict[object, Callable[..., Any]] = {aten.scaled_dot_product_attention.default: _attention}
DECOMPOSITIONS: dict[object, Callable[..., Any]] = {
    aten.rand_like.default: partial(_noise_like, torch.rand),
    aten.randn_like.default: partial(_noise_like, torch.randn),
    aten.randint_like.default: partial(_noise_like, torch.randint),
    aten.randint_like.low_dtype: partial(_noise_like, torch.randint),
    aten.normal.Tensor_float: lambda mean, std=1, **_: mean + torch.randn(mean.shape, dtype=mean.dtype) * std,
    aten.native_dropout.default: _dropout,
    **_each(_scatter, aten.scatter.src, aten.scatter_add.default, aten.scatter_reduce.two),
    aten.scatter.reduce: _scatter_combining,
    aten.index_reduce.default: _index_reduce,
    aten.arange.start_step: _real_range,
    **_each(_extreme, aten.amax.default, aten.amin.default),
    **_each(_position_of_extreme, aten.argmax.default, aten.argmin.default),
    aten.sort.stable: lambda x, *, stable, dim=-1, descending=False: aten.sort.default(x, dim, descending),
    aten.add.Tensor: _sum,
    aten._cdist_forward.default: _distances,
}
#: torch's own decompositions serve for these. The exporter ignores a batch's statistics, and label smoothing.
TAKEN_APART = {
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
    aten.cross_entropy_loss.default,
}


def misreading(node: fx.Node) -> str | None:
    """Why the exporter's form of the node would give other results than torch."""
    if node.target in (aten.avg_pool2d.default, aten.avg_pool3d.default) and any(node.args[6:]):
        return "divisor_override is not supported"
    if node.target is aten.as_strided.default:
        source = node.all_input_nodes[0].meta["val"]
        if not source.is_contiguous() or source.storage_offset() != 0:
            return "its input must be contiguous and start its storage"
    return None
