"""The measurements. Each yields rows of microseconds by contestant, and checks a result before it times it."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from statistics import median
from typing import Any

import bare_wgpu
from runners import PEERS, Runner, builtin, microseconds, ours
from workloads import Arrays, Expected, Workload, scatter_workload

import hfkernels
from hfkernels._artifact import builtin_folder
from hfkernels.testing import LocalHub

Row = dict[str, Any]
_ADD = {"axis": 1, "reduction": "add"}
_TINY_RESULT = [0.0, 6.0, 0.0, 5.0]
_FIRST_RESULT = """
import sys, hfkernels
scatter = hfkernels.get_kernel("webgpu-kernels/ai.onnx.Scatter", revision=sys.argv[1])
print(scatter([0.0] * 4, [3, 1], [5.0, 6.0]).tolist())
"""


def _require(right: bool, name: str) -> None:
    if not right:
        raise SystemExit(f"{name}: hfkernels gave a wrong result")


def _compare(work: Workload, arrays: Arrays, *, round_trip: bool = False) -> Row:
    expected = Expected(work, arrays)

    def timed(runner: Runner, may_race: bool) -> float | str:
        if not expected.accepts(runner.round_trip() if round_trip else runner.result(), may_race=may_race):
            return "wrong result"
        return microseconds(runner.round_trip) if round_trip else microseconds(runner.call, runner.wait)

    row: Row = {"group": work.group, "name": work.name, "hfkernels": timed(ours(work, arrays), may_race=False)}
    _require(isinstance(row["hfkernels"], float), work.name)
    for name, peer in PEERS.items():
        try:
            row[name] = timed(peer(work, arrays), may_race=True)
        except Exception as error:  # Whatever stops a peer is part of the report.
            row[name] = f"cannot run: {str(error).splitlines()[0][:160]}"
    return row


def resident(workloads: Iterable[Workload]) -> Iterator[Row]:
    for work in workloads:
        try:
            yield _compare(work, work.arrays())
        except hfkernels.DeviceError as error:
            yield {"group": work.group, "name": work.name, "hfkernels": f"cannot run: {error}"}


def plain_copy(shrink: int) -> Iterator[Row]:
    """With no updates, the variant `direct` is a copy, whose rate bounds all the large cases."""
    work = scatter_workload("copy", f"Plain copy of {256 // shrink} MiB", 16384 // shrink, 4096, 0)
    yield _compare(replace(work, variant="direct"), work.arrays())


def transfers(shrink: int) -> Iterator[Row]:
    work = scatter_workload("transfers", "Large Scatter, NumPy in and out", 16384 // shrink, 4096, 1024)
    data, indices, updates = work.arrays()
    yield _compare(work, [data, indices, updates], round_trip=True)
    wide = replace(work, name="The same with int64 indices")
    yield _compare(wide, [data, indices.astype("int64"), updates], round_trip=True)


def small_calls() -> Iterator[Row]:
    work = scatter_workload("calls", "Small Scatter, repeated", 1024, 768, 128)
    arrays, scatter = work.arrays(), builtin("Scatter")
    yield (eager := _compare(work, arrays))

    def hundred(data: Any, indices: Any, updates: Any) -> Any:
        for _ in range(100):
            data = scatter(data, indices, updates, axis=1)
        return data

    tensors = [hfkernels.tensor(array) for array in arrays]
    replay = hfkernels.record(hundred, *tensors)
    _require(Expected(work, arrays).accepts(replay(*tensors).numpy()), "replay")
    each = microseconds(lambda: replay(*tensors), hfkernels.synchronize) / 100
    yield eager | {"name": "The same, 100 recorded and replayed", "hfkernels": each}

    tiny = hfkernels.zeros(4), hfkernels.tensor([3, 1]), hfkernels.tensor([5.0, 6.0])
    submit, read = bare_wgpu.prepare()
    submit()
    _require(scatter(*tiny).numpy().tolist() == read() == _TINY_RESULT, "tiny call")
    # The two take turns, since a software driver shares its cores with them and its speed drifts.
    turns = [
        (microseconds(lambda: scatter(*tiny), hfkernels.synchronize), microseconds(submit, read)) for _ in range(9)
    ]
    own, bare = map(median, zip(*turns, strict=True))
    yield {"group": "calls", "name": "Tiny Scatter", "hfkernels": own, "bare wgpu": bare}


def scaling(shrink: int) -> Iterator[Row]:
    for rows in (6400 // shrink, 64000 // shrink):
        work = scatter_workload("scaling", f"Scatter, {rows} rows of 4096", rows, 4096, 1024)
        arrays = work.arrays()
        for each in (work, replace(work, name=f"{work.name}, add", op="ScatterElements", attrs=_ADD)):
            runner = ours(each, arrays)
            top = [array[-256:] for array in arrays]
            _require(Expected(each, top).accepts(runner.result()[-256:]), each.name)
            yield {"group": "scaling", "name": each.name, "hfkernels": microseconds(runner.call, runner.wait)}


def start_up() -> Iterator[Row]:
    with LocalHub() as hub:
        commit = hub.add_kernel("webgpu-kernels/ai.onnx.Scatter", builtin_folder("ai.onnx.Scatter"))

        def process(*arguments: str) -> Callable[[], float]:
            def once() -> float:
                started = time.perf_counter()
                done = subprocess.run([sys.executable, *arguments], env=os.environ | hub.environ, capture_output=True)
                _require(done.stdout.decode().strip() == str(_TINY_RESULT), f"start-up ({done.stderr.decode()})")
                return (time.perf_counter() - started) * 1e6

            return once

        contestants = {"hfkernels": process("-c", _FIRST_RESULT, commit), "bare wgpu": process(bare_wgpu.__file__)}
        # The first run of each fills the caches.
        times = {name: min([once() for _ in range(3)][1:]) for name, once in contestants.items()}
    yield {"group": "start-up", "name": "Process start to first result, warm pin", **times}
