"""Kernels whose speed memory should bound. Each runs on one fixed shape and on drawn ones, in float32 and float16."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from cases import FLOATS, Case, Shape, Sweep, normal, normals
from measuring import Job, Options
from runners import jobs_of
from torch.nn import functional

#: From a shape, a dtype and an axis that it may act on.
Maker = Callable[[Shape, str, int], Case]


def _case(op: str, detail: str, dtype: str, shapes: Sequence[Shape], function: Any, **fields: Any) -> Case:
    name = f"{op} {dtype} {list(shapes[0])}{', ' * bool(detail)}{detail}"
    return Case("", name, op, normals(dtype, *shapes), function, is_streaming=True, **fields)


def _family(options: Options, family: str, fixed: Sequence[tuple[Maker, int]], drawn: Sequence[Maker]) -> list[Job]:
    def cases() -> Iterator[Case]:
        for make, axis in fixed:
            yield from (make((max(2, 12288 // options.shrink), 3072), dtype, axis) for dtype in FLOATS)
        sweep = Sweep(options, family)
        order = sweep.order(len(drawn))
        for at in range(options.draws):
            shape = sweep.shape(sweep.pick(2, 3, 3, 4))
            make, axis = drawn[order[at % len(drawn)]], sweep.pick(*range(len(shape)))
            yield from (replace(make(shape, dtype, axis), is_drawn=True) for dtype in FLOATS)

    return jobs_of(replace(case, family=f"{family}, {case.name.split()[1]}") for case in cases())


def _unary(op: str, function: Any) -> Maker:
    return lambda shape, dtype, _: _case(op, "", dtype, [shape], function)


def _binary(op: str, function: Any) -> Maker:
    return lambda shape, dtype, _: _case(op, "", dtype, [shape, shape], function)


def _broadcast(op: str, function: Any) -> Maker:
    def make(shape: Shape, dtype: str, axis: int) -> Case:
        other = tuple(extent if at == axis else 1 for at, extent in enumerate(shape))
        return _case(op, f"with {list(other)}", dtype, [shape, other], function)

    return make


def _where(shape: Shape, dtype: str, _: int) -> Case:
    case = _case("Where", "", dtype, [shape], torch.where, is_exact=True)
    return replace(case, arrays=lambda: [normal(shape) > 0, normal(shape, dtype), normal(shape, dtype)])


def _cast(shape: Shape, dtype: str, _: int) -> Case:
    target, number = (torch.float16, 10) if dtype == "float32" else (torch.float32, 1)
    return _case(
        "Cast", "to the other float", dtype, [shape], lambda x: x.to(target), attrs={"to": number}, is_exact=True
    )


def elementwise(options: Options) -> list[Job]:
    gelu, add, bias = _unary("Gelu", functional.gelu), _binary("Add", torch.add), _broadcast("Add", torch.add)
    others = [_unary("Tanh", torch.tanh), _unary("Sigmoid", torch.sigmoid), _unary("Relu", torch.relu)]
    others += [_unary("Erf", torch.erf), _binary("Mul", torch.mul), _broadcast("Mul", torch.mul), _where, _cast]
    return _family(options, "Elementwise", [(gelu, 0), (add, 0), (bias, 1)], [gelu, bias, *others])


def _layer_norm(shape: Shape, dtype: str, _: int) -> Case:
    row = shape[-1:]
    return _case(
        "LayerNormalization", "", dtype, [shape, row, row], lambda x, *rest: functional.layer_norm(x, row, *rest)
    )


def _rms_norm(shape: Shape, dtype: str, _: int) -> Case:
    row = shape[-1:]
    return _case("RMSNormalization", "", dtype, [shape, row], lambda x, scale: functional.rms_norm(x, row, scale, 1e-5))


def _group_norm(shape: Shape, dtype: str, _: int) -> Case:
    """The drawn extent decides the channels and the positions of a batch of images."""
    channels = 32 * (1 + shape[0] % 16)
    side = min(8 + shape[-1] % 120, max(2, math.isqrt(math.prod(shape) // channels)))
    shapes = [(max(1, math.prod(shape) // (channels * side**2)), channels, side, side), (channels,), (channels,)]

    def function(x: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        return functional.group_norm(x, 32, *rest)

    return _case("GroupNormalization", "32 groups", dtype, shapes, function, attrs={"num_groups": 32})


def norms(options: Options) -> list[Job]:
    return _family(options, "Norms", [(_layer_norm, 1), (_rms_norm, 1)], [_layer_norm, _rms_norm, _group_norm])


def _reduce(op: str, function: Any) -> Maker:
    def make(shape: Shape, dtype: str, axis: int) -> Case:
        along = partial(function, dim=axis, keepdim=True)
        attrs = {"axis": axis} if op == "ArgMax" else {"axes": [axis]}
        return _case(op, f"axis {axis}", dtype, [shape], along, attrs=attrs, is_exact=op.endswith("Max"))

    return make


def reductions(options: Options) -> list[Job]:
    mean = _reduce("ReduceMean", torch.mean)
    others = [_reduce("ReduceSum", torch.sum), _reduce("ReduceMax", torch.amax), _reduce("ArgMax", torch.argmax)]
    others.append(_reduce("ReduceL2", torch.linalg.vector_norm))
    return _family(options, "Reductions", [(mean, 0), (mean, 1)], [mean, *others])


def _softmax(shape: Shape, dtype: str, axis: int) -> Case:
    return _case("Softmax", f"axis {axis}", dtype, [shape], partial(torch.softmax, dim=axis), attrs={"axis": axis})


def _one_row(shape: Shape, dtype: str, _: int) -> Case:
    """As long as a vocabulary."""
    return _softmax((1, 30_000 + math.prod(shape) % 230_000), dtype, 1)


def softmaxes(options: Options) -> list[Job]:
    fixed = [(lambda _, dtype, axis: _softmax((1, 151_936), dtype, axis), 1), (_softmax, 1)]
    return _family(options, "Softmax", fixed, [_softmax, _one_row])


def _transpose(shape: Shape, dtype: str, axis: int) -> Case:
    """It swaps the axis with the one before, or the first with the last."""
    order = list(range(len(shape)))
    order[axis], order[axis - 1] = order[axis - 1], order[axis]

    def function(x: torch.Tensor) -> torch.Tensor:
        return x.permute(order).contiguous()

    return _case("Transpose", f"to {order}", dtype, [shape], function, attrs={"perm": order}, is_exact=True)


def _concat(shape: Shape, dtype: str, axis: int) -> Case:
    function = lambda *parts: torch.cat(parts, axis)  # noqa: E731
    return _case("Concat", f"twice, axis {axis}", dtype, [shape, shape], function, attrs={"axis": axis}, is_exact=True)


def _slice(shape: Shape, dtype: str, axis: int) -> Case:
    start, length = shape[axis] // 4, shape[axis] // 2
    read = math.prod(shape) // shape[axis] * length * np.dtype(dtype).itemsize

    def function(x: torch.Tensor) -> torch.Tensor:
        return x.narrow(axis, start, length).clone(memory_format=torch.contiguous_format)

    lists = [start], [start + length], [axis]
    return _case("Slice", f"half of axis {axis}", dtype, [shape], function, lists=lists, bytes_read=read, is_exact=True)


def _pad(shape: Shape, dtype: str, axis: int) -> Case:
    pads = [int(at == axis) for at in range(len(shape))]
    function = partial(functional.pad, pad=[each for each in reversed(pads) for _ in range(2)])
    return _case("Pad", f"axis {axis}", dtype, [shape], function, attrs={"pads": pads * 2}, is_exact=True)


def _tile(shape: Shape, dtype: str, axis: int) -> Case:
    repeats = [1 + (at == axis) for at in range(len(shape))]
    function = partial(torch.tile, dims=repeats)
    return _case("Tile", f"twice, axis {axis}", dtype, [shape], function, lists=(repeats,), is_exact=True)


def _expand(shape: Shape, dtype: str, axis: int) -> Case:
    def function(x: torch.Tensor) -> torch.Tensor:
        return x.expand(shape).contiguous()

    source = (*shape[:axis], 1, *shape[axis + 1 :])
    return _case("Expand", f"to {list(shape)}", dtype, [source], function, lists=(list(shape),), is_exact=True)


def movement(options: Options) -> list[Job]:
    drawn = [_transpose, _transpose, _transpose, _concat, _slice, _pad, _tile, _expand]
    return _family(options, "Movement", [(_transpose, 1), (_concat, 1), (_slice, 1)], drawn)
