"""Caches, the pool and threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import wgpu
from support.small_kernels import COUNT, GRID, write_axpy, write_kernel
from wgpu.backends.wgpu_native._helpers import generate_report

from hfkernels import DeviceError, get_local_kernel, record, synchronize, tensor, zeros
from hfkernels._api import operators
from hfkernels._dtypes import Layout
from hfkernels._gpu import gpu_seconds, open_device, queue
from hfkernels._gpu.memory import DevicePool
from hfkernels._gpu.native import lib
from hfkernels._gpu.pipelines import Pipelines
from hfkernels._gpu.queue import Signal


def test_a_repeated_call_is_not_planned_again(tmp_path, monkeypatch):
    axpy, x = get_local_kernel(write_axpy(tmp_path)), np.float32([1, 2])
    repeat = [lambda: axpy(x, x), lambda: axpy(tensor(x), tensor(x)), lambda: axpy.run({"x": x, "z": x})["y"]]
    for call in repeat:
        call()
    monkeypatch.setattr(operators.Plans, "plan", None)
    assert [np.asarray(call()).tolist() for call in repeat] == [[2, 4]] * 3


def test_resident_calls_are_submitted_in_batches(axpy, monkeypatch):
    x = total = tensor([1.0])
    axpy(x, x)
    synchronize()
    batches, submit = [], queue.Queue._submit
    monkeypatch.setattr(queue.Queue, "_submit", lambda self, count: (batches.append(count), submit(self, count)))
    for _ in range(500):
        total = axpy(total, x)
    assert 2 <= len(batches) <= 25
    assert total.numpy().item() == 501


def test_varying_shapes_compile_nothing_and_leave_little_idle_memory(axpy):
    device = open_device()
    axpy(zeros(1), zeros(1))
    compiled = device.pipelines_compiled
    device._memory.trim(0)
    device._memory._dropped_sizes.clear()
    for count in np.geomspace(1, 4 << 20, 150).astype(int):
        x = zeros(count)
        axpy(x, x)
    assert device.pipelines_compiled == compiled
    assert device._memory.idle_bytes <= 64 << 20


def test_new_shapes_and_recordings_leave_no_command_buffers_behind(axpy):
    def alive():
        synchronize()
        return generate_report()["hub"]["commandBuffers"]["kept"]

    before = alive()
    for count in range(7000, 7010):
        x = zeros(count)
        axpy(x, x), record(lambda x: axpy(x, x), x)(x)
    assert alive() == before


def test_out_of_memory_drops_idle_buffers_and_then_is_an_error_that_passes(axpy, monkeypatch):
    # Simulated, because lavapipe reports success when it runs out, and filling a real card disturbs its other users.
    device, live = open_device(), weakref.WeakSet()
    create = device.native.create_buffer

    def create_within_10_mib(*, size, **options):
        if size + sum(buffer.size for buffer in live) > 10 << 20:
            raise wgpu.GPUValidationError("Caused by: Not enough memory left")
        live.add(buffer := create(size=size, **options))
        return buffer

    device._memory.trim(0)
    monkeypatch.setattr(device.native, "create_buffer", create_within_10_mib)
    zeros(2 << 20).free()
    kept = zeros(1 << 20)
    with pytest.raises(DeviceError, match="cannot allocate 8,388,608 bytes on the GPU: Not enough memory left"):
        zeros(2 << 20)
    assert (kept.shape, axpy([1], [2]).tolist()) == ((1 << 20,), [3])


def test_the_buffer_of_a_tensor_in_a_reference_cycle_can_be_reused():
    open_device()._memory.trim(0)
    cycle = [tensor(np.ones(100, np.float32))]
    cycle.append(cycle)
    synchronize()
    del cycle
    gc.collect()
    assert tensor(np.arange(100, dtype=np.float32)).numpy().tolist() == list(range(100))


def test_a_finalizer_in_the_middle_of_a_submit_runs_nothing_twice(add_into, monkeypatch):
    total, one, encode = zeros(1), tensor([1.0]), queue.Queue._encode
    add_into(total, one)

    def encode_while_a_finalizer_runs(self, commands):
        monkeypatch.undo()
        one.free()
        with pytest.raises(DeviceError, match="finalizer"):
            total.numpy()
        return encode(self, commands)

    monkeypatch.setattr(queue.Queue, "_encode", encode_while_a_finalizer_runs)
    assert total.numpy().item() == 1


def test_synchronize_leaves_no_work_running(axpy):
    x, native = zeros(1 << 22), open_device().native
    for _ in range(20):
        x = axpy(x, x)
    synchronize()
    # Straight from wgpu: on an idle queue, the first poll delivers this callback.
    done = Signal("WGPUQueueWorkDoneCallback")
    lib.wgpuQueueOnSubmittedWorkDone(native.queue._internal, done.info)
    native._poll()
    assert done.status() == lib.WGPUQueueWorkDoneStatus_Success


def test_the_rounds_of_a_long_loop_share_a_bind_group_but_not_uniforms(tmp_path, monkeypatch):
    fields = [*COUNT["struct"], {"name": "round", "type": "u32", "value": "repeat.index"}]
    step = {"shader": "main.wgsl.jinja", "bindings": ["x", "y", {"name": "params", "struct": fields}], "dispatch": GRID}
    variants = [{"passes": [{"repeat": {"count": 500}, "passes": [step]}]}]
    kernel = get_local_kernel(write_kernel(tmp_path, "y[i] += x[i] * params.round;", variants=variants))
    groups, bind = [], Pipelines.bind_group
    monkeypatch.setattr(Pipelines, "bind_group", lambda *arguments: groups.append(1) or bind(*arguments))
    assert (kernel(np.uint32([2])).item(), len(groups)) == (2 * sum(range(500)), 1)


def test_a_loop_that_waits_keeps_its_buffers_however_large_and_then_lets_them_go(axpy, monkeypatch):
    monkeypatch.setattr(DevicePool.trim, "__defaults__", (0, ()))
    x, memory = zeros(1 << 20), open_device()._memory
    for _ in range(3):
        axpy(x, x)
        synchronize()
        synchronize()
        assert memory.idle_bytes >= 4 << 20
    zeros(1).numpy()
    assert memory.idle_bytes < 1 << 20


def test_a_size_that_is_out_of_use_is_dropped_in_the_end(monkeypatch):
    pool = DevicePool(open_device().driver, 1 << 20, lambda dropped: None)
    monkeypatch.setattr("hfkernels._gpu.memory._IDLE_SLACK", 0)
    pool.take(1024), pool.take(8192)
    for _ in range(64):
        assert pool.total_bytes == 8192 + 1024
        pool.take(1024)
        pool.trim_after_wait()
    assert pool.total_bytes == 1024


def test_large_sizes_that_take_turns_stop_being_allocated(monkeypatch):
    def cycle():
        for mebibytes in (40, 48, 56):
            open_device().allocate(Layout((mebibytes << 18,), "float32", "float32"))

    cycle(), cycle()
    monkeypatch.setattr(DevicePool, "_allocate", None)
    cycle()
    assert open_device()._memory.idle_bytes >= 144 << 20


def test_eight_threads_share_a_kernel_and_a_recording(axpy):
    double = record(lambda x: axpy(x, x), zeros(64))

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(40):
            x = rng.integers(0, 100, rng.choice([64, 65, 1000])).astype(np.float32)
            resident = axpy(tensor(x), axpy(x, x), alpha=seed)
            resident = double(resident) if x.size == 64 else axpy(resident, resident)
            np.testing.assert_array_equal(resident, 2 * (seed + 2) * x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_gpu_timing_runs_the_work_once(axpy):
    x, total = tensor([1.0]), zeros(1)
    seconds = gpu_seconds(open_device(), lambda: axpy.run({"x": x, "z": total}, outputs={"y": total}))
    assert (seconds > 0, total.numpy().item()) == (True, 1)


@pytest.mark.parametrize(("size", "most"), [(3000, 9 / 8), (2**27 + 4, 9 / 8), (2**28 + 4, 33 / 32)])
def test_a_buffer_is_little_larger_than_its_tensor(size, most):
    assert size <= open_device()._memory.size_class(size) <= most * size
