"""Runs a case under hfkernels and its peers: each result is checked, and then its call is timed."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import ort
import torch
from cases import TORCH_DEVICE, Arrays, Case
from library import copy_seconds
from measuring import ORT, OURS, TORCH, Job, Row, queued_microseconds

import hfkernels
from hfkernels._gpu import open_device
from hfkernels._graph import Store

#: A case that moves fewer bytes may stay in the GPU's cache, so it is not compared with a copy.
_LARGE_BYTES = 64 << 20
_COPIED_BYTES = 256 << 20
_MOST_COPIES = 32
_own_times: dict[str, float] = {}
torch_wait = torch.cuda.synchronize if TORCH_DEVICE == "cuda" else bool


class Runner(NamedTuple):
    #: Queues one call on resident tensors.
    call: Callable[[], object]
    wait: Callable[[], object]
    #: NumPy in and out.
    round_trip: Callable[[], np.ndarray]
    #: The result of `call`.
    result: Callable[[], np.ndarray | torch.Tensor]


def open_peers() -> dict[str, str]:
    """Their versions. From here on a CUDA context is open, which keeps NVIDIA's driver from lowering the clock."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.zeros(1, device=TORCH_DEVICE)
    if ort.HAS_WEBGPU:
        ort.wait()  # Its session stays open. ONNX Runtime can crash if it closes its device and opens it again.
    return {
        TORCH: f"{torch.__version__} on {'CUDA' if TORCH_DEVICE == 'cuda' else 'the CPU'}",
        ORT: f"{ort.VERSION} on WebGPU" if ort.HAS_WEBGPU else "onnxruntime-webgpu is not installed",
    }


@cache
def builtin(op: str) -> hfkernels.Kernel:
    return hfkernels.get_builtin_kernel(op if "." in op else f"ai.onnx.{op}")


def _rotation(case: Case, arrays: Arrays, upload: Callable[[], list[Any]]) -> Iterator[list[Any]]:
    copies = math.ceil(_COPIED_BYTES / sum(array.nbytes for array in arrays)) if case.is_cold else 1
    return cycle([upload() for _ in range(min(copies, _MOST_COPIES))])


def ours(case: Case, arrays: Arrays) -> Runner:
    kernel, attrs, store = builtin(case.op), case.attrs, Store(None)

    def upload(array: np.ndarray) -> hfkernels.Tensor:
        # Quantised weights lie four bytes to a word, as a model's do.
        return (
            store.upload(array, True) if case.op.endswith("NBits") and array.itemsize == 1 else hfkernels.tensor(array)
        )

    inputs = _rotation(case, arrays, lambda: [*map(upload, arrays), *case.lists])

    def call() -> Any:
        # Each result is dropped, so the next call writes the same buffer and cannot overlap this one.
        return kernel(*next(inputs), **attrs)

    def first(outputs: Any) -> np.ndarray:
        return np.asarray(outputs[0] if isinstance(outputs, tuple) else outputs)

    return Runner(call, hfkernels.synchronize, lambda: kernel(*arrays, *case.lists, **attrs), lambda: first(call()))


def _torch(case: Case, arrays: Arrays) -> Runner:
    function, inputs = case.function, _rotation(case, arrays, lambda: case.torch_inputs(arrays))
    return Runner(
        lambda: function(*next(inputs)),
        torch_wait,
        lambda: function(*case.torch_inputs(arrays)).cpu().numpy(),
        lambda: function(*next(inputs)),
    )


def _ort(case: Case, arrays: Arrays) -> Runner | None:
    if case.op.endswith("ND"):
        arrays = [arrays[0], arrays[1].astype(np.int64), *arrays[2:]]
    feeds = {f"x{at}": array for at, array in enumerate(arrays)}
    op = "ScatterElements" if case.op == "Scatter" else case.op
    if not (session := ort.HAS_WEBGPU and ort.one_node(op, case.attrs, feeds)):
        return None
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "webgpu")

    def result() -> Any:
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return Runner(partial(session.run_with_iobinding, binding), ort.wait, lambda: session.run(None, feeds)[0], result)


_CONTESTANTS = {OURS: ours, TORCH: _torch, ORT: _ort}


@cache
def _copy_rate() -> float:
    """Bytes read and written per second, by a plain shader or by torch on CUDA, whichever is faster."""
    size = _COPIED_BYTES // (16 if open_device().is_software else 1)
    times = [copy_seconds(2 * size)]
    if TORCH_DEVICE == "cuda":
        times.append(queued_microseconds(torch.zeros(size // 4, device="cuda").clone, torch_wait) / 1e6)
    print(f"A copy of {size >> 20} MiB moves {2 * size / min(times) / 1e9:,.0f} GB/s.", flush=True)
    return 2 * size / min(times)


def compare(case: Case, *, round_trip: bool = False) -> Row:
    row, arrays = Row(case.family, case.name, case.is_drawn), case.arrays()
    check, written = case.checker(arrays, lambda other: ours(case, other).result()), 0
    for name in (OURS, *case.peers):
        with row.attempt(name):
            if (runner := _CONTESTANTS[name](case, arrays)) is None:
                continue
            check(result := runner.round_trip() if round_trip else runner.result(), name != OURS)
            written = result.nbytes
            timed = (runner.round_trip,) if round_trip else (runner.call, runner.wait)
            row.microseconds[name] = queued_microseconds(*timed)
    if own := row.microseconds.get(OURS):
        _own_times[case.name] = own
        moved = written + (case.bytes_read or sum(array.nbytes for array in arrays))
        if case.is_streaming and moved >= _LARGE_BYTES:
            row.shares["a copy"] = moved / own * 1e6 / _copy_rate()
        if case.operations:
            row.facts["TFLOP/s"] = case.operations / own / 1e6
        if case.beside and case.beside[1] in _own_times:
            row.microseconds[case.beside[0]] = _own_times[case.beside[1]]
    return row


def jobs_of(cases: Iterable[Case], measure: Callable[[Case], Row] = compare) -> list[Job]:
    return [Job(case.name, lambda case=case: [measure(case)]) for case in cases]
