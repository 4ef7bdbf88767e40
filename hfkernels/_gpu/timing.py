"""Timing work with the GPU's own clock, which leaves out the host's share."""

from collections.abc import Callable

import numpy as np

from hfkernels._errors import DeviceError
from hfkernels._gpu.device import Device
from hfkernels._gpu.native import Handle, Usage, ffi, lib
from hfkernels._gpu.queue import Command


def gpu_seconds(device: Device, work: Callable[[], object]) -> float:
    if "timestamp-query" not in device.capabilities.features:
        raise DeviceError(f"{device.name} has no GPU timestamps (the feature timestamp-query)")
    with device.lock, device.driver.errors("time the GPU"):
        queries = device.native.create_query_set(type="timestamp", count=2)
        ticks = device.native.create_buffer(size=16, usage=Usage.QUERY_RESOLVE | Usage.COPY_SRC)
        device.synchronize()
        # One submission, so that the GPU never waits for the host between the two stamps.
        device.queue.held = True
        try:
            device.queue.add([_stamp(queries, 0)])
            work()
            device.queue.add([_stamp(queries, 1), _resolve(queries, ticks)])
            device.synchronize()
        finally:
            device.queue.held = False
        start, end = np.frombuffer(device.native.queue.read_buffer(ticks), np.uint64).tolist()
    return float((end - start) * lib.wgpuQueueGetTimestampPeriod(device.native.queue._internal) * 1e-9)


def _stamp(queries: Handle, index: int) -> Command:
    def encode(encoder: Handle) -> None:
        writes = ffi.new("WGPUPassTimestampWrites *")
        writes.querySet = queries._internal
        writes.beginningOfPassWriteIndex, writes.endOfPassWriteIndex = lib.WGPU_QUERY_SET_INDEX_UNDEFINED, index
        descriptor = ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes})
        compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
        lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)

    return encode


def _resolve(queries: Handle, ticks: Handle) -> Command:
    return lambda encoder: lib.wgpuCommandEncoderResolveQuerySet(encoder, queries._internal, 0, 2, ticks._internal, 0)
