"""The scatter and gather work that is timed, and NumPy's answer to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hfkernels._authoring.cases import BENCH, read_cases

Arrays = list[np.ndarray]


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    op: str
    attrs: dict[str, Any]
    arrays: Callable[[], Arrays]
    variant: str | None = None


def _random(data: tuple[int, ...], indices: tuple[int, ...], high: Any, updates: Any, dtype: str) -> Arrays:
    rng = np.random.default_rng(0)
    arrays = [rng.random(data, np.float32).astype(dtype), rng.integers(0, high, indices, np.int32)]
    return [*arrays, rng.random(updates, np.float32).astype(dtype)] if updates else arrays


def _make(
    group: str, name: str, op: str, attrs: dict[str, Any], *shapes: Any, high: Any = None, dtype: str = "float32"
) -> Workload:
    data, indices, updates = (*shapes, None)[:3]
    high = data[attrs.get("axis", 0)] if high is None else high
    return Workload(group, name, op, attrs, lambda: _random(data, indices, high, updates, dtype))


def scatter_workload(group: str, name: str, rows: int, width: int, updates: int) -> Workload:
    return _make(group, name, "Scatter", {"axis": 1}, (rows, width), (rows, updates), (rows, updates))


def own_workloads(shrink: int = 1) -> Iterator[Workload]:
    """`shrink` divides the row counts, for a software driver."""
    rows, tall, edges = 16384 // shrink, 4096 // shrink, 2**20 // shrink
    for label, op, attrs in [("Scatter", "Scatter", {}), ("Scatter add", "ScatterElements", {"reduction": "add"})]:
        for suffix, axis, data, indices, dtype in [
            ("", 1, (rows, 4096), (rows, 1024), "float32"),
            (", axis 0", 0, (rows, 4096), (tall, 4096), "float32"),
            (", width 4097", 1, (rows, 4097), (rows, 1024), "float32"),
            (", float16", 1, (rows, 4096), (rows, 1024), "float16"),
        ]:
            yield _make("large", label + suffix, op, {**attrs, "axis": axis}, data, indices, indices, dtype=dtype)
    yield _make("large", "Gather rows", "Gather", {}, (50257 // shrink, 768), (65536 // shrink,))
    add, nodes = {"reduction": "add"}, 65536 // shrink
    yield _make("own", "collisions, last wins", "ScatterElements", {}, (1024,), (edges,), (edges,), high=16)
    yield _make("own", "collisions, add", "ScatterElements", add, (1024,), (edges // 4,), (edges // 4,), high=16)
    long_row, picks = (64, edges), (64, edges // 4)
    yield _make("own", "long rows", "ScatterElements", {"axis": 1}, long_row, picks, picks)
    yield _make("own", "rows added", "ScatterND", add, (nodes, 128), (edges // 2, 1), (edges // 2, 128))
    yield _make("own", "ScatterND rows", "ScatterND", {}, (nodes, 256), (nodes // 4, 1), (nodes // 4, 256))
    yield _make("own", "ScatterND cells", "ScatterND", {}, (tall, 2048), (edges, 2), (edges,), high=(tall, 2048))
    yield _make("own", "GatherND rows", "GatherND", {}, (tall // 4, 256, 64), (edges // 4, 2), high=(tall // 4, 256))
    yield _make("own", "GatherElements", "GatherElements", {"axis": 1}, (tall, 4096), (tall, 1024))


def neighbouring_workloads(shrink: int = 1) -> Iterator[Workload]:
    """Shapes around the large ones, on both sides of each change of variant. Data has about 2**25 elements."""
    cells = 2**25 // shrink
    for reduction, label in (("none", "Scatter"), ("add", "Scatter add")):
        for axis, length, sparsity, dtype in [
            *((1, length, 4, "float32") for length in (16, 1000, 8193, 50257, 2**20)),
            *((1, length, 4, "float16") for length in (50257, 2**20)),
            (1, 2**20, 64, "float32"),
            *((0, length, 4, "float32") for length in (256, 8191, 2**19)),
        ]:
            data, picks = ((cells // length, n) if axis else (n, cells // length) for n in (length, length // sparsity))
            name = f"{label}, {dtype} {list(data)}, axis {axis}, 1 in {sparsity}"
            attrs = {"axis": axis, "reduction": reduction}
            yield _make("neighbours", name, "ScatterElements", attrs, data, picks, picks, dtype=dtype)
    for width, dtype in ((3, "float32"), (767, "float32"), (767, "float16")):
        data = (cells // width, width)
        yield _make("neighbours", f"Gather, {dtype} {list(data)}", "Gather", {}, data, (data[0] // 2,), dtype=dtype)


def published_workloads(folder: Path) -> Iterator[Workload]:
    """The bench cases of each built repo in `folder`."""
    for path in sorted(folder.glob(f"ai.onnx.*/build/webgpu/{BENCH}")):
        op = path.parents[2].name.removeprefix("ai.onnx.")
        for case in read_cases({BENCH: path.read_bytes()}, BENCH).cases:
            yield Workload("published", f"{op} {case.name}", op, case.attrs, lambda c=case: [*c.arrays().values()])


class Expected:
    """What a result must be. Where several updates name one cell, a peer may keep any of them."""

    def __init__(self, work: Workload, arrays: Arrays) -> None:
        data, indices, *updates = arrays
        axis, reduction = work.attrs.get("axis", 0), work.attrs.get("reduction", "none")
        self._tolerance: Any = None
        self._writes: tuple[np.ndarray, np.ndarray] | None = None
        if work.op.endswith("ND"):
            where = tuple(np.moveaxis(indices, -1, 0))
        elif work.op == "Gather":
            where = (*[slice(None)] * axis, indices)
        else:
            grid = np.indices(indices.shape, sparse=True)
            where = (*grid[:axis], indices, *grid[axis + 1 :])
        if not updates:
            self.values = data[where]
            return
        cells = np.arange(data.size).reshape(data.shape)[where].ravel()
        if reduction == "none":
            self.values, self._writes = data.copy(), (cells, updates[0].ravel())
            self.values.ravel()[cells] = updates[0].ravel()
            return
        is_float, combine = data.dtype.kind == "f", {"add": np.add, "mul": np.multiply}[reduction]
        self.values = data.astype(np.float64 if is_float else data.dtype)
        combine.at(self.values.ravel(), cells, updates[0].ravel().astype(self.values.dtype))
        if is_float:
            # The bound on rounding in any order of summation.
            magnitude = np.abs(data).astype(np.float64)
            combine.at(magnitude.ravel(), cells, np.abs(updates[0]).ravel().astype(np.float64))
            counts = np.bincount(cells, minlength=data.size).reshape(data.shape)
            self._tolerance = np.finfo(data.dtype).eps * counts * magnitude

    def accepts(self, result: np.ndarray, *, may_race: bool = False) -> bool:
        if result.shape != self.values.shape:
            return False
        if self._tolerance is not None:
            return bool((np.abs(result - self.values) <= self._tolerance).all())
        right = (result == self.values).ravel()
        if may_race and self._writes:
            cells, updates = self._writes
            right[cells[result.ravel()[cells] == updates]] = True
        return bool(right.all())
