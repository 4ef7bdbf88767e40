"""A small scatter in plain wgpu: what start-up and a single call are compared with."""

from collections.abc import Callable

import numpy as np
import wgpu

SHADER = """
@group(0) @binding(0) var<storage, read> indices: array<i32>;
@group(0) @binding(1) var<storage, read> updates: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) { output[indices[i]] = updates[i]; }
"""


def prepare() -> tuple[Callable[[], None], Callable[[], list[float]]]:
    """A function that encodes and submits the scatter, and one that reads its result."""
    device = wgpu.gpu.request_adapter_sync(power_preference="high-performance").request_device_sync()
    arrays = np.int32([3, 1]), np.float32([5, 6]), np.zeros(4, np.float32)
    buffers = [device.create_buffer_with_data(data=array, usage="STORAGE|COPY_SRC") for array in arrays]
    pipeline = device.create_compute_pipeline(
        layout="auto", compute={"module": device.create_shader_module(code=SHADER)}
    )
    entries = [{"binding": position, "resource": buffer} for position, buffer in enumerate(buffers)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def submit() -> None:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(1)
        compute.end()
        device.queue.submit([encoder.finish()])

    return submit, lambda: np.frombuffer(device.queue.read_buffer(buffers[-1]), np.float32).tolist()


if __name__ == "__main__":
    submit, read = prepare()
    submit()
    print(read())
