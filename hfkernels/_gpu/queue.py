"""Commands, gathered in order and submitted together: a submit costs as much as dozens of dispatches."""

import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from hfkernels._errors import DeviceError
from hfkernels._gpu.native import Driver, Handle, Usage, checked_lib, ffi, lib, pointer_of

#: A batch is submitted at either size, so that the GPU works while the host prepares the next.
_BATCH_COMMANDS = 48
_BATCH_BYTES = 2 << 30
#: Submissions after which the host waits for the GPU, which bounds the memory that they hold.
_MAX_IN_FLIGHT = 256
_SPIN_SECONDS = 0.001
#: Writes up to this size wait on the host, and reach wgpu as one. Each of its own takes as long as several dispatches.
SMALL_WRITE_BYTES = 4096
_INBOX_BYTES = 256 << 10


class Launch(NamedTuple):
    """One dispatch, as C handles."""

    pipeline: Handle
    bind_group: Handle
    #: Where each dynamic uniform of the group starts.
    offsets: list[int]
    x: int
    y: int
    z: int


#: A launch, or a function that records something else on a command encoder. If the function returns a compute pass,
#: the launches after it join that pass.
Command = Launch | Callable[[Handle], Handle]


def copy_command(source: Handle, source_offset: int, target: Handle, target_offset: int, size: int) -> Command:
    return lambda encoder: lib.wgpuCommandEncoderCopyBufferToBuffer(
        encoder, pointer_of(source), source_offset, pointer_of(target), target_offset, size
    )


def clear_command(target: Handle, offset: int, size: int) -> Command:
    return lambda encoder: lib.wgpuCommandEncoderClearBuffer(encoder, pointer_of(target), offset, size)


# wgpu may call back long after a wait was interrupted, so each signal is kept alive until its status is read.
_unseen: set["Signal"] = set()


class Signal:
    """One callback of a kind such as "WGPUBufferMapCallback". It arrives during a poll of the device."""

    def __init__(self, kind: str) -> None:
        self._statuses: list[int] = []
        # The callback is a C method, because cffi would swallow a Ctrl-C raised in Python code. It takes only the
        # first of wgpu's arguments, the status.
        self._callback = ffi.callback("void(int)", self._statuses.append)
        self._info = ffi.new(f"{kind}Info *")
        self._info.mode = lib.WGPUCallbackMode_AllowProcessEvents
        self._info.callback = ffi.cast(kind, self._callback)
        _unseen.add(self)

    @property
    def info(self) -> Handle:
        return self._info[0]

    def status(self) -> int | None:
        """None until the callback has come."""
        if not self._statuses:
            return None
        _unseen.discard(self)
        return self._statuses[0]


class Queue:
    """The one ordered stream of a device's work. Its callers hold the device's lock."""

    def __init__(self, driver: Driver) -> None:
        self._device = pointer_of(driver.device)
        self._queue = pointer_of(driver.device.queue)
        self._driver = driver
        self._commands: list[Command] = []
        self._bytes = 0
        self._has_writes = False
        #: The bytes of the small writes that wait, and the copies that will deliver them.
        self._inbox, self._deliveries = bytearray(), list[Command]()
        self._inbox_buffer = driver.create_buffer("inbox", _INBOX_BYTES, Usage.COPY_SRC | Usage.COPY_DST)
        #: Called when every queued command has been submitted.
        self.on_drained: Callable[[], None] = lambda: None
        self._in_flight = 0
        self._flushing = False
        #: While set, commands gather until `flush` and go in one batch, however many they are.
        self.single_batch = False

    def add(self, commands: Sequence[Command], touched_bytes: int = 0) -> None:
        self._commands += commands
        self._bytes += touched_bytes
        if (len(self._commands) >= _BATCH_COMMANDS or self._bytes >= _BATCH_BYTES) and not self.single_batch:
            self.flush()

    def add_before_last_launches(self, command: Command) -> None:
        """Insert a command after the last queued copy or clear, ahead of the launches that follow it."""
        position = len(self._commands)
        while position and isinstance(self._commands[position - 1], Launch):
            position -= 1
        self._commands.insert(position, command)

    def write(self, target: Handle, data: bytes | memoryview, *, unused: bool = False) -> None:
        """Write whole words. wgpu runs a write ahead of the next submit, so earlier commands are submitted first.

        Pass `unused` to skip that, if no queued command uses the buffer.
        """
        is_small = len(data) <= SMALL_WRITE_BYTES
        must_follow = not unused and (self._commands or (self._deliveries and not is_small))
        if must_follow or len(self._inbox) > _INBOX_BYTES - SMALL_WRITE_BYTES:
            self.flush()
        self._has_writes = True
        if is_small:
            start = len(self._inbox)
            self._inbox += data
            self._deliveries.append(copy_command(self._inbox_buffer, start, target, 0, len(data)))
        else:
            self._write_now(target, data)
            # wgpu keeps a host copy of each write until a submit. Overstate the size, so that the submit comes sooner.
            self.add((), 64 * max(len(data), 1 << 16))

    def _write_now(self, target: Handle, data: bytes | memoryview) -> None:
        with self._driver.errors("upload to the GPU"):
            checked_lib.wgpuQueueWriteBuffer(self._queue, pointer_of(target), 0, ffi.from_buffer(data), len(data))

    def submit_alone(self, commands: Sequence[Command]) -> None:
        """Submit commands that wgpu may refuse in a batch of their own, so that an error harms no other work.

        Encoding them only as a test would leak: wgpu frees a command buffer and its bindings only once it has run.
        """
        if self.single_batch:
            self.add(commands)
            return
        if self._commands:
            self.flush()
        self._send([self._encode(commands)], 0)
        self.on_drained()

    def flush(self) -> None:
        """Submit everything that is queued. A long sequence goes in several batches."""
        if self._flushing:
            raise DeviceError("a finalizer or signal handler cannot use the GPU in the middle of a submit")
        try:
            self._flushing = True
            while self._commands or self._has_writes:
                is_last = self.single_batch or len(self._commands) < _BATCH_COMMANDS * 3 // 2
                self._submit(len(self._commands) if is_last else _BATCH_COMMANDS)
            self.on_drained()
        finally:
            self._flushing = False

    def _submit(self, count: int) -> None:
        try:
            batch = [self._encode(self._commands[:count])]
        except DeviceError as error:
            # Callers already hold tensors that this batch should have filled. Give up the device, so none reads junk.
            self._driver.on_loss(f"this device can no longer be used ({error})")
            raise
        self._send(batch, count)

    def _send(self, batch: list[Handle], count: int) -> None:
        """Submit a batch that holds the first `count` gathered commands."""
        if self._inbox:
            self._write_now(self._inbox_buffer, bytes(self._inbox))
        # A Ctrl-C is raised only after the C call returns. `finally` then forgets the commands, so none runs twice.
        try:
            lib.wgpuQueueSubmit(self._queue, 1, batch)
        finally:
            del self._commands[:count], self._deliveries[:], self._inbox[:]
            self._bytes = 0
            self._has_writes = False
            lib.wgpuCommandBufferRelease(batch[0])
        self._in_flight += 1
        if self._in_flight >= _MAX_IN_FLIGHT:
            self.wait()

    def wait(self) -> None:
        """Wait for all submitted work. This needs a callback, as `wgpuDevicePoll` says true while work still runs."""
        done = Signal("WGPUQueueWorkDoneCallback")
        lib.wgpuQueueOnSubmittedWorkDone(self._queue, done.info)
        self.wait_for(done)
        self._in_flight = 0

    def wait_for(self, signal: Signal) -> int:
        """Wait for a signal and return its status. It polls, because a blocking wait would ignore Ctrl-C."""
        started = time.perf_counter()
        while True:
            lib.wgpuDevicePoll(self._device, False, ffi.NULL)
            if (status := signal.status()) is not None:
                return status
            waited = time.perf_counter() - started
            if waited > _SPIN_SECONDS:
                time.sleep(min(waited / 100, 0.002))

    def _encode(self, commands: Sequence[Command]) -> Handle:
        """A batch of the small writes that wait, and then these commands."""
        set_pipeline, set_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        dispatch, null = lib.wgpuComputePassEncoderDispatchWorkgroups, ffi.NULL
        with self._driver.errors("run on the GPU"):
            encoder = checked_lib.wgpuDeviceCreateCommandEncoder(self._device, null)
            compute = current = None
            try:
                for command in chain(self._deliveries, commands):
                    if isinstance(command, tuple):
                        pipeline, group, offsets, x, y, z = command
                        if compute is None:
                            compute, current = lib.wgpuCommandEncoderBeginComputePass(encoder, null), None
                        if pipeline is not current:
                            set_pipeline(compute, pipeline)
                            current = pipeline
                        set_group(compute, 0, group, len(offsets), offsets or null)
                        dispatch(compute, x, y, z)
                    else:
                        _end_pass(compute)
                        compute, current = command(encoder), None
                _end_pass(compute)
                return checked_lib.wgpuCommandEncoderFinish(encoder, null)
            finally:
                lib.wgpuCommandEncoderRelease(encoder)


def _end_pass(compute: Handle) -> None:
    if compute is not None:
        checked_lib.wgpuComputePassEncoderEnd(compute)
        lib.wgpuComputePassEncoderRelease(compute)
