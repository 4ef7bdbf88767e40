"""Whole ONNX models, NumPy in and out. Each has a process: all prepare at once, and then they are timed in turns."""

import io
import json
import math
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx
import ort
from measuring import ORT, OURS, TORCH, Job, Options, Row, median_microseconds, require
from model_files import Model, checked_error, find_models, make_feeds, with_weights
from model_rounding import expected_of_our_rounding, quantisers
from processes import new_process, with_readings

import hfkernels.onnx
from hfkernels._gpu import open_device

_FIRST_RESULT = """
import sys, time, numpy, hfkernels.onnx
outputs = hfkernels.onnx.prepare(sys.argv[1]).run(dict(numpy.load(sys.argv[2])))
finished = time.time()
numpy.savez(sys.stdout.buffer, *outputs, finished=finished)
"""


class Trial(NamedTuple):
    row: Row
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray]
    #: The contestants whose results were right.
    runs: dict[str, Callable[[], object]]


#: What a model's process keeps between being prepared and being timed.
_trials: list[Trial] = []


def _watch_peak() -> Callable[[], int]:
    """A function that tells the most bytes that the pool's buffers have held from now on."""
    pool, peak = open_device()._memory, 0
    allocate = pool._allocate

    def watched(size: int) -> Any:
        nonlocal peak
        buffer = allocate(size)
        peak = max(peak, pool.total_bytes)
        return buffer

    pool._allocate = watched
    return lambda: peak


def _needed_bytes(graph: onnx.GraphProto, feeds: dict[str, np.ndarray], profile: str) -> int:
    """The weights, and the most that is alive at once when the file's nodes run in the oracle's order, unfused."""
    constants = [attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t")]
    weights = sum(
        math.prod(each.dims) * onnx.helper.tensor_dtype_to_np_dtype(each.data_type).itemsize
        for each in [*graph.initializer, *constants]
    )
    nodes = {f"{node.name}_kernel_time": node for node in graph.node}
    readers = Counter([*(name for node in graph.node for name in node.input), *(each.name for each in graph.output)])
    alive, most = {name: array.nbytes for name, array in feeds.items()}, 0
    for event in json.loads(Path(profile).read_text()):
        if node := nodes.get(event["name"]):
            alive |= dict.fromkeys(node.output, int(event["args"]["output_size"]) // len(node.output))
            most = max(most, sum(alive.values()))
            readers.subtract(node.input)
            alive = {name: size for name, size in alive.items() if readers[name] > 0}
    return weights + most if most else 0


def _prepare(model: Model, folder: str, shrink: int) -> tuple[str, list[dict[str, np.ndarray]]]:
    """Check every contestant's results, and return the file and the feeds. Small shapes come first, for the peak."""
    path, description, peak = with_weights(model, folder), model.description, _watch_peak()
    graph, session, peer = onnx.load(path, load_external_data=False).graph, hfkernels.onnx.prepare(path), None
    results: dict[int, list[Any]] = {}
    for at, extents in enumerate(description.extents[: None if shrink == 1 else 1]):
        row = Row("Models", ", ".join(filter(None, [model.name, " x ".join(map(str, extents))])))
        feeds, oracle = make_feeds(session.inputs, extents, description.values), ort.oracle(path, f"{folder}/profile")
        _trials.append(trial := Trial(row, feeds, oracle.run(None, feeds), {}))
        needed = _needed_bytes(graph, feeds, oracle.end_profiling())
        with row.attempt(OURS):
            # A run that replays the first one takes another path.
            results[at] = [session.run(feeds) for _ in range(3)]
            row.facts = {"Peak, MiB": peak() / 2**20, "Of weights and live set": peak() / needed if needed else "?"}
        with row.attempt(ORT):
            if ort.HAS_WEBGPU:
                peer = peer or ort.on_webgpu(path)
                checked_error(peer.run(None, feeds), trial.expected, description.peer_bound or 4 * description.bound)
                trial.runs[ORT] = partial(peer.run, None, feeds)
    # This may prepare a second session, so it comes after the last peak is read.
    for at, outputs in results.items():
        (row, feeds, expected, runs), error = _trials[at], 0.0
        with row.attempt(OURS):
            if quantisers(graph):
                expected[:], error = expected_of_our_rounding(path, feeds, description.bound)
            row.facts["Error"] = max(error, *(checked_error(each, expected, description.bound) for each in outputs))
            runs[OURS] = partial(session.run, feeds)
    return path, [trial.feeds for trial in _trials]


def _timed() -> Iterator[Row]:
    for row, _, _, runs in _trials:
        for name, run in runs.items():
            with row.attempt(name):
                row.microseconds[name] = median_microseconds(run)
        yield row


def _start_up(model: Model, path: str, folder: str) -> Iterator[Row]:
    _, feeds, expected, _ = _trials[0]
    np.savez(saved := f"{folder}/feeds.npz", **feeds)
    # NVIDIA's and Mesa's drivers keep compiled shaders on disk.
    uncached = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
    for label, variables in {"": {}, ", without the driver's shader cache": uncached}.items():
        row, started = Row("Start-up", f"{model.name}, process start to first result{label}"), time.time()
        with row.attempt(OURS):
            command = [sys.executable, "-c", _FIRST_RESULT, path, saved]
            done = subprocess.run(command, env=os.environ | variables, capture_output=True)
            require(done.returncode == 0, done.stderr.decode()[-300:])
            outputs = dict(np.load(io.BytesIO(done.stdout)))
            finished = float(outputs.pop("finished"))
            checked_error(outputs.values(), expected, model.description.bound)
            row.microseconds[OURS] = (finished - started) * 1e6
        yield row


def _torch_timer(config: dict[str, Any]) -> Callable[[dict[str, np.ndarray]], float]:
    """Its random weights are not the file's, so its result is not checked."""
    import torch
    import transformers
    from cases import TORCH_DEVICE, to_torch

    settings = transformers.AutoConfig.for_model(**config)
    kind = transformers.AutoModelForImageClassification if "num_labels" in config else transformers.AutoModel
    network = kind.from_config(settings).to(TORCH_DEVICE).eval()

    @torch.inference_mode()
    def run(feeds: dict[str, np.ndarray]) -> np.ndarray:
        return network(**{name: to_torch(array) for name, array in feeds.items()})[0].cpu().numpy()

    def timer(feeds: dict[str, np.ndarray]) -> float:
        run(feeds)
        return median_microseconds(partial(run, feeds))

    return timer


def _group_rows(models: Sequence[Model], shrink: int) -> Iterator[Row]:
    with ExitStack() as stack:
        folders = [stack.enter_context(TemporaryDirectory()) for _ in models]
        processes = [stack.enter_context(new_process()) for _ in models]
        prepared = [
            each.submit(_prepare, *rest, shrink) for each, *rest in zip(processes, models, folders, strict=True)
        ]
        troubles, timers = [Row("Models", model.name) for model in models], {}
        for model, trouble in zip(models, troubles, strict=True):
            with trouble.attempt(TORCH):
                if model.description.transformers:
                    timers[model.path] = _torch_timer(model.description.transformers)
        wait(prepared)
        for model, folder, process, future, trouble in zip(models, folders, processes, prepared, troubles, strict=True):
            with trouble.attempt(OURS):
                path, all_feeds = future.result()
                for row, feeds in zip(process.submit(with_readings, _timed).result(), all_feeds, strict=True):
                    with row.attempt(TORCH):
                        if model.path in timers:
                            row.microseconds[TORCH] = timers[model.path](feeds)
                    yield row
                if model.description.start_up:
                    yield from process.submit(with_readings, _start_up, model, path, folder).result()
            yield from [trouble] * bool(trouble.failures)


def jobs(options: Options) -> list[Job]:
    models, at_once = find_models(options, decoders=False), max(1, (os.cpu_count() or 1) // 2)
    groups = [models[start : start + at_once] for start in range(0, len(models), at_once)]
    return [
        Job(", ".join(each.name for each in group), partial(_group_rows, group, options.shrink)) for group in groups
    ]
