"""Scatters and gathers: fixed cases, the published ones and the sweep, and what their results must be."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from cases import FLOATS, TORCH_DEVICE, Arrays, Case, Check, Shape, Sweep, normal, to_torch
from measuring import ORT, TORCH, Job, Options, require
from runners import jobs_of

from hfkernels._authoring.cases import BENCH, read_cases

_WITH_ORT = (TORCH, ORT)
#: By op and reduction. Each takes the axis, the data, the indices and any updates.
_IN_TORCH: dict[tuple[str, str], Callable[..., torch.Tensor]] = {
    ("Scatter", "none"): lambda axis, d, i, u: d.scatter(axis, i, u),
    ("Scatter", "add"): lambda axis, d, i, u: d.scatter_add(axis, i, u),
    ("Scatter", "mul"): lambda axis, d, i, u: d.scatter_reduce(axis, i, u, "prod"),
    ("Scatter", "max"): lambda axis, d, i, u: d.scatter_reduce(axis, i, u, "amax"),
    ("Scatter", "min"): lambda axis, d, i, u: d.scatter_reduce(axis, i, u, "amin"),
    ("ScatterND", "none"): lambda _, d, i, u: d.index_put(i, u),
    ("ScatterND", "add"): lambda _, d, i, u: d.index_add(0, *i, u),
    ("Gather", "none"): lambda axis, d, i: d.index_select(axis, i),
    ("GatherND", "none"): lambda _, d, i: d[i],
    ("GatherElements", "none"): lambda axis, d, i: d.gather(axis, i),
}


class Indexing(Case):
    def torch_inputs(self, arrays: Arrays) -> list[Any]:
        data, indices, *updates = map(to_torch, arrays)
        if self.op.endswith("ND"):
            return [data, tuple(each.contiguous() for each in indices.long().unbind(-1)), *updates]
        return [data, indices.long(), *updates]

    def checker(self, arrays: Arrays, run_ours: Callable[[Arrays], np.ndarray]) -> Check:
        if len(arrays) == 2:
            return super().checker(arrays, run_ours)
        data, indices, updates = self.torch_inputs(arrays)
        numbers = torch.arange(data.numel(), device=TORCH_DEVICE).view(data.shape)
        cells = (numbers[indices] if self.op == "ScatterND" else numbers.gather(self.attrs["axis"], indices)).ravel()
        reduction = self.attrs.get("reduction", "none")
        if reduction == "none":
            return _last_wins(data, cells, updates.ravel())
        expected, bound = _reduced(reduction, data, cells, updates.ravel())

        def check(result: np.ndarray, is_peer: bool) -> None:
            require(result.shape == data.shape and ((to_torch(result) - expected).abs() <= bound).all())
            if not is_peer and (bound.max() > 0.5 or torch.equal(expected, data.double())):
                # The bound is loose, or the updates change nothing. Sums and products of signs are exact.
                ones = np.ones_like(arrays[0])
                signs = torch.randint_like(updates, 2) * 2 - 1
                exact, _ = _reduced(reduction, to_torch(ones), cells, signs.ravel())
                result = run_ours([ones, arrays[1], signs.cpu().numpy()])
                require(torch.equal(to_torch(result), exact.to(data.dtype)), "an update of 1 or -1 was lost")

        return check


def _last_wins(data: torch.Tensor, cells: torch.Tensor, updates: torch.Tensor) -> Check:
    positions = torch.arange(len(cells), device=TORCH_DEVICE)
    last = cells.new_full((data.numel(),), -1).scatter_reduce_(0, cells, positions, "amax")
    expected = torch.where(last < 0, data.ravel(), updates[last])

    def check(result: np.ndarray, is_peer: bool) -> None:
        require(result.shape == data.shape, f"the shape is {result.shape}")
        values = to_torch(result).ravel()
        is_right = values == expected
        if is_peer:  # It may keep any of the updates that name a cell.
            is_right[cells[values[cells] == updates]] = True
        require(is_right.all())

    return check


def _reduced(reduction: str, data: torch.Tensor, cells: torch.Tensor, updates: torch.Tensor) -> tuple[Any, Any]:
    """The result in float64, and the bound on rounding in any order."""

    def combined(start: torch.Tensor, values: torch.Tensor, how: str = reduction) -> torch.Tensor:
        return _IN_TORCH["Scatter", how](0, start.double().ravel(), cells, values.double()).view(data.shape)

    if reduction in ("max", "min") or not data.is_floating_point():
        exact = combined(data, updates)
        return (exact if data.is_floating_point() else exact.long().to(data.dtype).double()), torch.zeros(())
    counts = combined(torch.zeros_like(data), torch.ones_like(updates), "add")
    step = torch.finfo(data.dtype).eps
    return combined(data, updates), step * counts * (combined(data.abs(), updates.abs()) + torch.finfo(data.dtype).tiny)


def _case(name: str, op: str, attrs: dict[str, Any], arrays: Callable[[], Arrays], **fields: Any) -> Case:
    attrs = attrs if op.endswith("ND") else {"axis": 0, **attrs}
    function, axis = (
        _IN_TORCH[op.replace("ScatterElements", "Scatter"), attrs.get("reduction", "none")],
        attrs.get("axis"),
    )
    family = "Gather" if op.startswith("Gather") else "Scatter"
    return Indexing(family, name, op, arrays, lambda *inputs: function(axis, *inputs), attrs, is_exact=True, **fields)


def indexed(
    op: str,
    data: Shape,
    indices: Shape,
    reduction: str = "none",
    *,
    axis: int = 0,
    dtype: str = "float32",
    skewed: bool = False,
    targets: int | None = None,
    **fields: Any,
) -> Case:
    """Indices are uniform below `targets`, or the extent. If `skewed`, they are cubes: a tenth go to a thousandth."""
    is_tuples = op.endswith("ND")
    high = targets or (data[: indices[-1]] if is_tuples else data[axis])

    def arrays() -> Arrays:
        generator = torch.Generator(TORCH_DEVICE).manual_seed(0)
        places = torch.rand(indices, generator=generator, device=TORCH_DEVICE, dtype=torch.float64)
        places = (places ** (3 if skewed else 1) * torch.tensor(high, device=TORCH_DEVICE)).int().cpu().numpy()
        updates = (*indices[:-1], *data[indices[-1] :]) if is_tuples else indices
        return [normal(data, dtype), places, *([normal(updates, dtype)] if op.startswith("Scatter") else [])]

    attrs = ({} if is_tuples else {"axis": axis}) | ({} if reduction == "none" else {"reduction": reduction})
    words = [f"{op}{f' {reduction}' * (reduction != 'none')} {dtype} {list(data)} by {list(indices)}"]
    words += [f"axis {axis}"] * (not is_tuples) + ["skewed"] * skewed + [f"{targets} targets"] * bool(targets)
    return _case(", ".join(words), op, attrs, arrays, **fields)


def _published(options: Options, prefix: str) -> Iterator[Case]:
    for path in sorted(options.published.glob(f"ai.onnx.{prefix}*/build/webgpu/{BENCH}") if options.published else ()):
        op = path.parents[2].name.removeprefix("ai.onnx.")
        for each in read_cases({BENCH: path.read_bytes()}, BENCH).cases:
            case = _case(f"{op} {each.name}", op, each.attrs, lambda c=each: [*c.arrays().values()], peers=_WITH_ORT)
            yield replace(case, family="Published scatters and gathers")


def _scatters_beside_ort(shrink: int) -> Iterator[Case]:
    rows, tall, edges, nodes = (max(4, count // shrink) for count in (16384, 4096, 2**20, 65536))
    for op, reduction in (("Scatter", "none"), ("ScatterElements", "add")):
        yield indexed(op, (rows, 4096), (rows, 1024), reduction, axis=1)
        yield indexed(op, (rows, 4096), (rows, 1024), reduction, axis=1, dtype="float16")
        yield indexed(op, (rows, 4096), (tall, 4096), reduction)
    yield indexed("ScatterElements", (1024,), (edges,), targets=16)
    yield indexed("ScatterElements", (64, edges), (64, edges // 4), axis=1)
    yield indexed("ScatterND", (nodes, 128), (edges // 2, 1), "add")
    yield indexed("ScatterND", (nodes, 256), (nodes // 4, 1))
    yield indexed("ScatterND", (tall, 2048), (edges, 2))


def _hard_scatters(shrink: int) -> Iterator[Case]:
    """Contention, and axes too long for workgroup memory. ONNX Runtime can take seconds for one such call."""
    nodes, edges, long, vocabulary = (max(64, count // shrink) for count in (169_343, 1_166_243, 2**20, 151_936))
    for dtype in FLOATS:
        yield indexed("ScatterND", (nodes, 128), (edges, 1), "add", dtype=dtype, skewed=True)
        yield indexed("ScatterElements", (1024,), (long // 4,), "add", dtype=dtype, targets=16)
    yield indexed("ScatterElements", (256, vocabulary), (256, 50), "add", axis=1)
    for reduction in ("none", "add"):
        yield indexed("ScatterElements", (nodes // 10, 4097), (nodes // 10, 1024), reduction, axis=1)
        yield indexed("ScatterElements", (667, vocabulary // 3), (667, long // 84), reduction, axis=1, dtype="float16")
        yield indexed("ScatterElements", (32, long), (32, long // 4), reduction, axis=1, dtype="float16")
        yield indexed("ScatterElements", (32, long), (32, long // 64), reduction, axis=1)
        yield indexed("ScatterElements", (long // 2, 64), (long // 8, 64), reduction)


def _drawn(options: Options, ops: tuple[str, ...], count: int) -> Iterator[Case]:
    sweep = Sweep(options, ops[0])
    for at in range(count):
        op, data = ops[at % len(ops)], sweep.shape(sweep.pick(2, 2, 3))
        axis = 0 if op.endswith("ND") else sweep.pick(*range(len(data)))
        picks = math.ceil(data[axis] / sweep.pick(1, 2, 4, 16, 64))
        indices = {"Gather": (picks,), "GatherND": (picks, 1), "ScatterND": (picks, 1)}.get(op)
        reductions = {"ScatterElements": ("none", "add", "add", "max"), "ScatterND": ("none", "add")}.get(op, ("none",))
        yield indexed(
            op,
            data,
            indices or (*data[:axis], picks, *data[axis + 1 :]),
            sweep.pick(*reductions),
            axis=axis,
            dtype=sweep.pick(*FLOATS, *FLOATS, "int32"),
            skewed=sweep.pick(False, True),
            is_drawn=True,
        )


def scatters(options: Options) -> list[Job]:
    fixed = [replace(case, peers=_WITH_ORT) for case in _scatters_beside_ort(options.shrink)]
    drawn = _drawn(options, ("ScatterElements", "ScatterElements", "ScatterND"), 2 * options.draws)
    return jobs_of([*fixed, *_hard_scatters(options.shrink), *drawn, *_published(options, "Scatter")])


def gathers(options: Options) -> list[Job]:
    words, tall, picks = (max(4, count // options.shrink) for count in (50257, 4096, 65536))
    fixed = [
        indexed("Gather", (words, 768), (picks,), peers=_WITH_ORT),
        indexed("GatherND", (tall // 4, 256, 64), (4 * picks, 2), peers=_WITH_ORT),
        indexed("GatherElements", (tall, 4096), (tall, 1024), axis=1, peers=_WITH_ORT),
        indexed("Gather", (170 * picks, 3), (85 * picks,)),
        *(indexed("Gather", (words, 767), (words // 2,), dtype=dtype) for dtype in FLOATS),
    ]
    drawn = _drawn(options, ("Gather", "GatherElements", "Gather", "GatherND"), options.draws)
    return jobs_of([*fixed, *drawn, *_published(options, "Gather")])


def scaling(options: Options) -> list[Job]:
    sizes = [max(1, rows // options.shrink) for rows in (6400, 64000)]
    cases = (indexed("ScatterElements", (n, 4096), (n, 1024), how, axis=1) for n in sizes for how in ("none", "add"))
    return jobs_of(replace(case, family="Scatter at two sizes") for case in cases)
