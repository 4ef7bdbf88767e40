"""Calls that torch's exporter gets wrong or refuses, spelled in torch ops that it gets right.

A function here that returns `NotImplemented` leaves the call to the exporter.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decompositions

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


def _instance_norm(*args: Any) -> Any:
    """The exporter would leave the running statistics as they were."""
    _, _, _, running_mean, _, uses_input, *_ = args
    if running_mean is None or not uses_input:
        return NotImplemented
    return aten.instance_norm.default._op_dk(torch.DispatchKey.CompositeImplicitAutograd, *args)


def _lstm(x: Tensor, state: Sequence[Tensor], *rest: Any) -> Any:
    """ONNX's LSTM has no projection, so such a one is unrolled."""
    if state[0].shape[2] == state[1].shape[2]:
        return NotImplemented
    result, hidden, cell = decompositions.lstm_impl(x, state, *rest)
    # torch 2.11 leaves an extra axis in these.
    return result, hidden.reshape_as(state[0]), cell.reshape_as(state[1])


def _blank_beside(x: Tensor, shape: Sequence[int], *, dtype: Any = None, **_: Any) -> Tensor:
    """It needs nothing of `x` but its dtype, so torch can fill it with noise before the GPU runs."""
    return torch.empty(shape, dtype=dtype or x.dtype)


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Any:
    """Without a bound, ONNX clips an infinity to the largest finite value.

    The exporter also fails where it must promote one bound and not the other, as in `x.clamp(0, 0.5)`.
    """
    if x.is_floating_point() and (low is None or high is None):
        return aten.clamp.default(x, -math.inf if low is None else low, math.inf if high is None else high)
    if low is None or high is None or type(low) is type(high):
        return NotImplemented
    if x.is_floating_point() and isinstance(low, int | float) and isinstance(high, int | float):
        return aten.clamp.default(x, float(low), float(high))
    return _between(x, *(aten.scalar_tensor(each, dtype=torch.result_type(x, each)) for each in (low, high)))


def _between(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    raised = x if low is None else x.maximum(low)
    return raised if high is None else raised.minimum(high)


def _squeeze(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    """torch leaves an axis whose extent is not 1, where ONNX refuses it."""
    named = {axis % max(1, x.ndim) for axis in ([axes] if isinstance(axes, int) else axes)}
    return x.reshape([extent for at, extent in enumerate(x.shape) if at not in named or extent != 1])


def _diagonal_cells(rows: int, columns: int, offset: int) -> Tensor:
    top, left = max(0, -offset), max(0, offset)
    return torch.arange(max(0, min(rows - top, columns - left))) * (columns + 1) + (top * columns + left)


def _diagonal(x: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    """The exporter multiplies by a mask, which turns an infinity off the diagonal into NaN on it."""
    matrices = x.movedim((first, second), (-2, -1))
    return matrices.flatten(-2).index_select(-1, _diagonal_cells(matrices.shape[-2], matrices.shape[-1], offset))


def _with_diagonal(x: Tensor, values: Tensor, offset: int = 0, first: int = 0, second: int = 1) -> Tensor:
    matrices = x.movedim((first, second), (-2, -1))
    cells = _diagonal_cells(matrices.shape[-2], matrices.shape[-1], offset).expand_as(values)
    written = matrices.flatten(-2).scatter(-1, cells, values.to(x.dtype))
    return written.reshape(matrices.shape).movedim((-2, -1), (first, second))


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


def _extreme_with_position(op: Any, x: Tensor, *rest: Any) -> Any:
    if x.dtype is not torch.bool:
        return NotImplemented
    values, positions = op(x.int(), *rest)
    return values.bool(), positions


def _sum(a: Tensor, b: Any, *, alpha: Any = 1) -> Any:
    is_logical = a.dtype is getattr(b, "dtype", None) is torch.bool and alpha
    return a | b if is_logical else NotImplemented


def _log1p(x: Tensor) -> Tensor:
    """The exporter's `log(1 + x)` loses a small `x`. Near 0 this sums the series of `2 atanh(x / (2 + x))`."""
    ratio = x / (x + 2.0)
    series = _polynomial(ratio * ratio, [2 / n for n in (1, 3, 5, 7, 9)])
    return torch.where(x.abs() < 0.25, ratio * series, (x + 1.0).log())


def _expm1(x: Tensor) -> Tensor:
    """The exporter's `exp(x) - 1` loses a small `x` too."""
    series = _polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])
    return torch.where(x.abs() < 0.35, x * series, x.exp() - 1)


def _polynomial(x: Tensor, rising_coefficients: Sequence[float]) -> Any:
    total: Any = rising_coefficients[-1]
    for coefficient in rising_coefficients[-2::-1]:
        total = x * total + coefficient
    return total


def _sign(x: Tensor) -> Any:
    """That of NaN is 0 in torch, and NaN in ONNX."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


def _summed_products(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    return NotImplemented if beta else torch.bmm(a, b).sum(0, dtype=a.dtype) * alpha


def _joined(op: Any, parts: Sequence[Tensor], axis: int = 0) -> Any:
    """torch promotes the parts, and `cat` skips one of shape [0] whatever the rank of the others."""
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in parts])
    rank = max(each.ndim for each in parts)
    kept = [each for each in parts if each.ndim == rank]
    if len(kept) == len(parts) and all(each.dtype is dtype for each in parts):
        return NotImplemented
    return op([each.to(dtype) for each in kept], axis)


def _scaled(op: Any, x: Any, number: Any) -> Any:
    """The exporter would round the number to float16 first, even to 0 or infinity."""
    is_half, limits = getattr(x, "dtype", None) is torch.float16, torch.finfo(torch.float16)
    is_extreme = isinstance(number, int | float) and number and not limits.tiny <= abs(number) <= limits.max
    if is_half and (is_extreme or isinstance(number, torch.SymInt | torch.SymFloat)):
        return op(x.float(), number).half()
    return NotImplemented


def _rounded(x: Tensor) -> Any:
    return NotImplemented if x.is_floating_point() else x.clone()


def _running(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """A scan, whose every round doubles the span that each result covers."""
    x, span = x.clone(), 1
    while x.ndim and (rest := x.shape[axis] - span) > 0:
        combined = combine(x.narrow(axis, 0, rest), x.narrow(axis, span, rest))
        x, span = torch.cat([x.narrow(axis, 0, span), combined], axis), span * 2
    return x


def _is_whole(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex())


def _running_product(x: Tensor, axis: int, *, dtype: Any = None) -> Tensor:
    dtype = dtype or (torch.int64 if _is_whole(x) else x.dtype)
    return _running(torch.mul, x.to(dtype).to(torch.float32 if dtype is torch.float16 else dtype), axis).to(dtype)


def _distances(a: Tensor, b: Tensor, p: float, mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def _each(function: Callable[..., Any], *ops: object) -> dict[object, Callable[..., Any]]:
    return {op: functools.partial(function, op) for op in ops}


#: For ops that torch itself defines by other ops.
COMPOSITES: dict[object, Callable[..., Any]] = {
    aten.scaled_dot_product_attention.default: _attention,
    aten.instance_norm.default: _instance_norm,
    aten.lstm.input: _lstm,
}
DECOMPOSITIONS: dict[object, Callable[..., Any]] = {
    aten.rand_like.default: functools.partial(_noise_like, torch.rand),
    aten.randn_like.default: functools.partial(_noise_like, torch.randn),
    aten.randint_like.default: functools.partial(_noise_like, torch.randint),
    aten.randint_like.low_dtype: functools.partial(_noise_like, torch.randint),
    aten.normal.Tensor_float: lambda mean, std=1, **_: mean + torch.randn(mean.shape, dtype=mean.dtype) * std,
    aten.native_dropout.default: _dropout,
    aten.new_empty.default: _blank_beside,
    **dict.fromkeys([aten.clamp.default, aten.clamp_min.default], _clamp),
    aten.clamp_max.default: lambda x, high: _clamp(x, None, high),
    **dict.fromkeys([aten.clamp.Tensor, aten.clamp_min.Tensor], _between),
    aten.clamp_max.Tensor: torch.minimum,
    **dict.fromkeys([aten.squeeze.dim, aten.squeeze.dims], _squeeze),
    **dict.fromkeys([aten.diagonal.default, aten.diagonal_copy.default], _diagonal),
    aten.diagonal_scatter.default: _with_diagonal,
    **_each(_extreme_with_position, aten.max.dim, aten.min.dim),
    **_each(_scatter, aten.scatter.src, aten.scatter_add.default, aten.scatter_reduce.two),
    aten.scatter.reduce: _scatter_combining,
    aten.scatter.value_reduce: lambda x, axis, at, value, **how: x.scatter(
        axis, at, x.new_full(at.shape, value), **how
    ),
    aten.index_reduce.default: _index_reduce,
    aten.arange.start_step: _real_range,
    **_each(_extreme, aten.amax.default, aten.amin.default),
    **_each(_position_of_extreme, aten.argmax.default, aten.argmin.default),
    aten.sort.stable: lambda x, *, stable, dim=-1, descending=False: aten.sort.default(x, dim, descending),
    aten.add.Tensor: _sum,
    aten.log1p.default: _log1p,
    aten.expm1.default: _expm1,
    aten.sign.default: _sign,
    # The exporter shifts a row by its maximum, so its early sums vanish.
    aten.logcumsumexp.default: functools.partial(_running, torch.logaddexp),
    aten.cumprod.default: _running_product,
    aten.isnan.default: lambda x: torch.zeros_like(x, dtype=torch.bool) if _is_whole(x) else NotImplemented,
    aten.fmin.default: lambda a, b: torch.where(a.isnan() | (b < a), b, a),
    aten.fmax.default: lambda a, b: torch.where(a.isnan() | (b > a), b, a),
    **dict.fromkeys([aten.ceil.default, aten.floor.default, aten.round.default, aten.trunc.default], _rounded),
    **_each(_scaled, aten.mul.Tensor, aten.div.Tensor),
    **_each(_joined, aten.cat.default, aten.stack.default),
    aten._cdist_forward.default: _distances,
    aten.addbmm.default: _summed_products,
}
#: torch's own decompositions serve for these.
TAKEN_APART = {
    # The exporter ignores a batch's statistics, and label smoothing.
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
    aten.cross_entropy_loss.default,
    # Its exponentials overflow.
    aten.log_sigmoid.default,
    aten.logaddexp.default,
    aten.logaddexp2.default,
    # With `beta=0` the first operand is often uninitialised, and it would let a NaN there through.
    aten.addmv.default,
    aten.baddbmm.default,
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
