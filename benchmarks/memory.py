"""Memory in use, as the system counts it: on large scatters and gathers, and over 100,000 calls of varying shapes."""

import resource
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import card
import numpy as np
from measuring import Job, Options, Row
from processes import rows_of_new_process

import hfkernels
from hfkernels._gpu import open_device


def _mebibytes_in_use() -> tuple[float, float]:
    """On the host and on the GPU. The second needs Linux, and an NVIDIA card that nothing else uses."""
    hfkernels.synchronize()
    host = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
    return host, card.mebibytes_in_use()


def _large_case(op: str, dtype: str, data: Any, indices: Any, attrs: dict[str, Any]) -> Iterator[Row]:
    """The pool keeps what a call allocated, so the memory in use afterwards is the peak."""
    hfkernels.zeros(1).numpy()
    before, kernel = _mebibytes_in_use()[1], hfkernels.get_builtin_kernel(f"ai.onnx.{op}")
    arrays = [np.zeros(data, dtype), np.random.default_rng(0).integers(0, data[attrs["axis"]], indices, np.int32)]
    arrays += [np.ones(indices, dtype)] * (op != "Gather")
    resident = list(map(hfkernels.tensor, arrays))
    for _ in range(20):
        size = kernel(*resident, **attrs).size
    facts = {
        "Inputs and outputs, MiB": (sum(array.nbytes for array in arrays) + size * arrays[0].itemsize) / 2**20,
        "By the driver's count": _mebibytes_in_use()[1] - before,
        "Our buffers": open_device()._memory.total_bytes / 2**20,
    }
    yield Row("Memory", f"{op} {dtype} {list(data)}, {attrs}", facts=facts)


def _long_run(calls: int) -> Iterator[Row]:
    before = _mebibytes_in_use()[1]
    rng, scatter = np.random.default_rng(0), hfkernels.get_builtin_kernel("ai.onnx.Scatter")
    # More shapes than the cache of plans holds, so that it keeps turning over.
    shapes = rng.integers(1, 200, (600, 3)).tolist()
    for fifth in range(1, 6):
        for _ in range(calls // 5):
            rows, width, updates = shapes[rng.integers(len(shapes))]
            indices = hfkernels.zeros((rows, updates), "int32")
            scatter(hfkernels.zeros((rows, width)), indices, hfkernels.zeros((rows, updates)), axis=1)
        host, gpu = _mebibytes_in_use()
        yield Row(
            "Memory", f"After {calls // 5 * fifth:,} calls", facts={"Host, MiB": host, "GPU's rise": gpu - before}
        )


def jobs(options: Options) -> list[Job]:
    rows = max(4, 16384 // options.shrink)
    cases = [
        ("Scatter", "float32", (rows, 4096), (rows, 1024), {"axis": 1}),
        ("Scatter", "float32", (rows, 4097), (rows, 1024), {"axis": 1}),
        ("Scatter", "float16", (rows, 4096), (rows, 1024), {"axis": 1}),
        ("ScatterElements", "float32", (rows, 4096), (rows // 4, 4096), {"axis": 0, "reduction": "add"}),
        ("Gather", "float32", (3 * rows, 768), (4 * rows,), {"axis": 0}),
    ]
    large = [Job(case[0], partial(rows_of_new_process, _large_case, *case)) for case in cases]
    return [*large, Job("A long run", partial(rows_of_new_process, _long_run, 100_000 // options.shrink))]
