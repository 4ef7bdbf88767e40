"""The bench cases of the built-in kernels, each beside a plain copy of the bytes it must move. Nothing is checked."""

import math
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from statistics import median

import card
from measuring import OURS, Job, Options, Row

from hfkernels._artifact import builtin_folder, builtin_ids
from hfkernels._authoring.cases import BENCH, Case, read_cases
from hfkernels._authoring.cases.benchmarking import run_bench
from hfkernels._authoring.cases.reach import Choice
from hfkernels._authoring.locating import Located
from hfkernels._dtypes import STORED, STORED_BYTES, Layout
from hfkernels._gpu import gpu_seconds, open_device
from hfkernels._plan.values import Binding, Dispatch, Plan

_COPY = """
@group(0) @binding(0) var<storage, read> source: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4<u32>>;
@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {
    let at = id.y * grid.x * 256u + id.x;
    if at < arrayLength(&result) { result[at] = source[at]; }
}"""
_GROUP_BYTES = 256 * 16


def moved_bytes(case: Case) -> int:
    tensors = [*case.inputs.values(), *case.outputs.values()]
    return sum(each.size * STORED_BYTES[STORED[each.dtype]] for each in tensors)


def copy_seconds(moved: int) -> float:
    """Half of the bytes are read and half are written. It is timed anew for each case, since the clock may change."""
    device, groups = open_device(), math.ceil(moved / 2 / _GROUP_BYTES)
    size, rows = groups * _GROUP_BYTES, math.ceil(groups / 65535)
    layout = Layout((size // 4,), "uint32", "uint32")
    bindings = Binding("read-only-storage", "source", size), Binding("storage", "result", size)
    dispatch = Dispatch("main", "copy", _COPY, bindings, (math.ceil(groups / rows), rows, 1))
    plan = Plan("copy", {"source": layout}, {"result": layout}, {}, frozenset(), frozenset(), (dispatch,))
    task, buffers = device.prepare(plan, ["result"]), [device.zeros(layout), device.zeros(layout)]
    device.run(task, buffers)
    return median(gpu_seconds(device, lambda: [device.run(task, buffers) for _ in range(50)]) / 50 for _ in range(3))


def _rows(op_id: str) -> Iterator[Row]:
    located = Located(builtin_folder(op_id))
    cases = {case.name: case for case in read_cases(located.files.files, BENCH).cases}
    for each in run_bench(located, choice=Choice(only_chosen=True), samples=3).measurements:
        row = Row("The library's bench cases", f"{op_id} {each.case}", facts={"Variant": each.variant})
        if each.seconds is None:
            row.failures[OURS] = str(each.problem)
        else:
            row.microseconds[OURS] = each.seconds * 1e6
            if "GFLOP/s" in each.rates:
                row.facts["TFLOP/s"] = each.rates["GFLOP/s"] / 1e3
            else:
                rate = each.rates.get("GB/s")
                moved = round(rate * 1e9 * each.seconds) if rate else moved_bytes(cases[each.case])
                row.shares["a copy"] = copy_seconds(moved) / each.seconds
            card.note_clock()
        yield row


def jobs(options: Options) -> list[Job]:
    chosen = [op_id for op_id in builtin_ids() if any(fnmatchcase(op_id, pattern) for pattern in options.kernels)]
    return [Job(op_id, partial(_rows, op_id)) for op_id in chosen]
