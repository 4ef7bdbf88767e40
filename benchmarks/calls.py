"""What the host pays: for a call in each of its forms, for transfers, and to start."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from statistics import median
from typing import Any

import bare_wgpu
import numpy as np
from indexing import indexed
from measuring import ORT, OURS, TORCH, Job, Options, Row, queued_microseconds, require, seconds
from runners import builtin, compare, jobs_of

import hfkernels
from hfkernels._artifact import builtin_folder
from hfkernels.testing import LocalHub

_TINY_RESULT = [0.0, 6.0, 0.0, 5.0]
_TINY_SCATTER = {"data": np.zeros(4, np.float32), "indices": np.int32([3, 1]), "updates": np.float32([5, 6])}
_FIRST_RESULT = """
import sys, hfkernels
scatter = hfkernels.get_kernel("webgpu-kernels/ai.onnx.Scatter", revision=sys.argv[1])
print(scatter([0.0] * 4, [3, 1], [5.0, 6.0]).tolist())
"""


def _in_turns(timers: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The host's speed drifts, so each figure is the median of three turns."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(3)]
    return {name: median(turn[name] for turn in turns) for name in timers}


def _forms(op: str, arrays: dict[str, np.ndarray], expected: Any) -> Iterator[Row]:
    kernel, named = builtin(op), {name: hfkernels.tensor(array) for name, array in arrays.items()}
    resident = list(named.values())
    mixed = [resident[0], list(arrays.values())[1], *resident[2:]]
    (output,) = kernel.run(named)
    forms = {
        "by position": lambda: kernel(*resident),
        "by keyword": lambda: kernel(**named),
        "through `run`": lambda: kernel.run(named)[output],
        "with a NumPy input": lambda: kernel(*mixed),
    }
    for form, call in forms.items():
        require(np.array_equal(call().numpy(), expected), f"the call {form} is wrong")
    times = _in_turns({form: partial(queued_microseconds, call, hfkernels.synchronize) for form, call in forms.items()})
    plain = times.pop("by position")
    for form, time in times.items():
        both = {OURS: time, "a positional call": plain}
        yield Row(f"A call {form}", f"{op} {form}", microseconds=both, facts={"Cost in positional calls": time / plain})


def _beside_bare_wgpu() -> Iterator[Row]:
    submit, read = bare_wgpu.prepare()
    call = partial(builtin("Scatter"), *map(hfkernels.tensor, _TINY_SCATTER.values()))
    submit()
    require(call().tolist() == read() == _TINY_RESULT)
    own, bare = partial(queued_microseconds, call, hfkernels.synchronize), partial(queued_microseconds, submit, read)
    yield Row("A call by position", "Scatter by position", microseconds=_in_turns({OURS: own, "bare wgpu": bare}))


def _recorded() -> Iterator[Row]:
    case = indexed("Scatter", (1024, 768), (1024, 128), axis=1, peers=(TORCH, ORT))
    yield (eager := compare(replace(case, family="A call by position")))

    expected, places, values = (array.copy() for array in case.arrays())
    data, updates, scatter = hfkernels.tensor(expected), hfkernels.tensor(values), builtin("Scatter")
    # Repeating one scatter would give the same result if a step were lost, so each has its own indices.
    shifted = [(places + step) % 768 for step in range(100)]
    for indices in shifted:
        np.put_along_axis(expected, indices, values, 1)
    steps = list(map(hfkernels.tensor, shifted))
    replay = hfkernels.record(lambda x, u: reduce(lambda x, i: scatter(x, i, u, axis=1), steps, x), data, updates)
    require(np.array_equal(replay(data, updates).numpy(), expected))
    each = queued_microseconds(lambda: replay(data, updates), hfkernels.synchronize) / len(steps)
    yield Row("A recorded call", "The same, 100 recorded and replayed", microseconds=eager.microseconds | {OURS: each})


def small_calls(_: Options) -> list[Job]:
    table, rows = np.random.default_rng(0).random((512, 64), np.float32), np.arange(0, 512, 4)
    return [
        Job("Scatter", partial(_forms, "Scatter", _TINY_SCATTER, _TINY_RESULT)),
        Job("Gather", partial(_forms, "Gather", {"data": table, "indices": rows}, table[rows])),
        Job("Add", partial(_forms, "Add", {"a": table[:8], "b": table[8]}, table[:8] + table[8])),
        Job("Beside bare wgpu", _beside_bare_wgpu),
        Job("Recorded calls", _recorded),
    ]


def transfers(options: Options) -> list[Job]:
    rows = max(1, 16384 // options.shrink)
    case = indexed("Scatter", (rows, 4096), (rows, 1024), axis=1, peers=(TORCH, ORT))
    case = replace(case, family="NumPy in and out", name=f"Scatter into [{rows}, 4096], NumPy in and out")
    return jobs_of([case], partial(compare, round_trip=True))


def _first_result() -> Iterator[Row]:
    with LocalHub() as hub:
        commit = hub.add_kernel("webgpu-kernels/ai.onnx.Scatter", builtin_folder("ai.onnx.Scatter"))

        def process(*arguments: str) -> None:
            done = subprocess.run([sys.executable, *arguments], env=os.environ | hub.environ, capture_output=True)
            require(done.stdout.decode().strip() == str(_TINY_RESULT), done.stderr.decode()[-300:])

        contestants = {
            OURS: partial(process, "-c", _FIRST_RESULT, commit),
            "bare wgpu": partial(process, bare_wgpu.__file__),
        }
        # The first run of each fills the caches.
        times = {name: [seconds(run) for _ in range(2)][1] * 1e6 for name, run in contestants.items()}
    yield Row("Start-up", "Process start to a scatter's first result, from a cached pin", microseconds=times)


def start_up(_: Options) -> list[Job]:
    return [Job("The first result", _first_result)]
