"""One open device: its memory, its queue, and the tasks that run on it."""

import threading
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hfkernels._dtypes import Layout
from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu.adapters import Adapter
from hfkernels._gpu.convert import conversion_plan
from hfkernels._gpu.memory import PADDED_BYTES, Allocation, Buffer, DevicePool
from hfkernels._gpu.native import Driver, Handle
from hfkernels._gpu.pipelines import Pipeline, Pipelines
from hfkernels._gpu.queue import SMALL_WRITE_BYTES, Command, Queue
from hfkernels._gpu.reserves import Room, Rows, rows_plan
from hfkernels._gpu.sharing import SharedBuffers
from hfkernels._gpu.tape import Entry, Tape, Work
from hfkernels._gpu.task import PlanTask, Task, clearing, copying
from hfkernels._gpu.trace import Replay, Trace, this_thread, untraced
from hfkernels._gpu.transfer import Transfers
from hfkernels._plan.limits import byte_size
from hfkernels._plan.values import Dispatch, Plan

_MAX_BOUND_CALLS = 2048


class _RaisingLock:
    """Replaces the lock of a lost device. Every method takes the lock, so none has to check for loss itself."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __enter__(self) -> NoReturn:
        raise DeviceError(self._reason)

    def __exit__(self, *exception: object) -> None:
        return None


class Device:
    """Safe to share between threads: each method holds one lock."""

    def __init__(self, native: Handle, adapter: Adapter) -> None:
        self.native = native
        self.adapter = adapter
        self.name = str(adapter)
        self.is_software = adapter.is_software
        self.capabilities = adapter.capabilities
        self.is_lost = False
        self.lock: AbstractContextManager[object] = threading.RLock()
        self.driver = Driver(native, self.lose)
        self.queue = Queue(self.driver)
        self._memory = DevicePool(self.driver, self.capabilities.limits["maxBufferSize"], self._forget)
        self.queue.on_drained = self._memory.note_drained
        self._pipelines = Pipelines(self.driver, self.capabilities)
        self._transfers = Transfers(self.driver, self.queue)
        self._shared = SharedBuffers(native, self._memory, self._pipelines, self.queue)
        self._bound: dict[tuple[object, ...], list[Command]] = {}
        self._replays: weakref.WeakSet[Replay | Tape] = weakref.WeakSet()
        self.prepare_conversion = lru_cache(self._prepare_conversion)
        self._prepare_rows = lru_cache(lambda *sizes: self.prepare(rows_plan(*sizes)))

    def __repr__(self) -> str:
        return f"<Device {self.name}>"

    @property
    def pipelines_compiled(self) -> int:
        return self._pipelines.compiled

    @property
    def is_tracing(self) -> bool:
        return self._trace() is not None

    def lose(self, reason: str) -> None:
        self.is_lost = True
        self.lock = _RaisingLock(reason)

    def compile(self, dispatch: Dispatch) -> Pipeline:
        with self.lock:
            return self._pipelines.get(dispatch)

    def prepare(self, plan: Plan, given_outputs: Collection[str] = ()) -> Task:
        with self.lock:
            return PlanTask(plan, given_outputs, self.driver, self._pipelines, self._memory, self.queue)

    def run(self, task: Task, given: list[Allocation]) -> list[Allocation]:
        """Queue a task on the `given` buffers, and return the results that it allocates. Every call comes here."""
        with self.lock:
            if this_thread.trace and (trace := self._trace()):
                new = list(map(trace.take, task.new_sizes))
                trace.add(task, given + new)
            else:
                new = list(map(self._memory.take, task.new_sizes))
                buffers = [allocation.buffer for allocation in given + new]
                commands = self._bound.get((task, *buffers))
                if commands is None:
                    self._bind_and_queue(task, buffers)
                else:
                    self.queue.add(commands, task.touched_bytes)
            return new[: task.returned]

    def allocate(self, layout: Layout) -> Allocation:
        """Memory with unspecified contents."""
        with self.lock:
            pool = self._trace() or self._memory
            return pool.take(pool.size_class(byte_size(layout)))

    def take(self, size_class: int) -> Allocation:
        with self.lock:
            return self._memory.take(size_class)

    def zeros(self, layout: Layout) -> Allocation:
        allocation = self.allocate(layout)
        self.run(clearing(byte_size(layout)), [allocation])
        return allocation

    def copy(self, source: Allocation, target: Allocation, layout: Layout) -> None:
        if source is not target:
            self.run(copying(byte_size(layout)), [source, target])

    def copy_rows(self, source: Allocation, room: Room, layout: Layout, kept: Rows) -> Allocation:
        """New memory of this layout, with the first `kept` rows of the source and then zeros."""
        # A tensor that exists outside a trace must not come to hold a stand-in.
        with nullcontext() if source.buffer.native is None else untraced():
            return self.run(self._prepare_rows(room, layout, kept), [source])[0]

    def upload(self, array: NDArray[Any], layout: Layout, into: Allocation | None = None) -> Allocation:
        """Copy an array to the GPU as `layout.stored`. Without `into`, the result is new and must only be read."""
        with self.lock:
            trace = self._trace()
            if into is None and trace and trace.uploads is not None:
                stand_in = trace.take_apart(layout)
                trace.uploads[stand_in.buffer] = array, layout
                return stand_in
            if into is None and not trace and (size := byte_size(layout)) <= SMALL_WRITE_BYTES:
                target = self._memory.take_unused(self._memory.size_class(size))
                self._transfers.upload(array, np.dtype(layout.stored), target.buffer.native, PADDED_BYTES, unused=True)
                return target
            # While tracing, upload to a buffer that the trace keeps. Each replay then copies it into `into`.
            target = into if into and not trace else self._memory.take(self._memory.size_class(byte_size(layout)))
            # Write no padding in a shared buffer: the bytes after the tensor belong to the other wgpu code.
            least = 0 if target.buffer.shared else PADDED_BYTES
            self._transfers.upload(array, np.dtype(layout.stored), self._shared.usable(target.buffer), least)
            if target.buffer.shared:
                self.queue.flush()
            self.copy(target, into or target, layout)
            return into or target

    def download(self, allocation: Allocation, layout: Layout, array: NDArray[Any]) -> None:
        with self.lock:
            if this_thread.trace:
                raise InputError("a tensor cannot be read inside record(): nothing has run yet")
            self._transfers.download(self._shared.usable(allocation.buffer), np.dtype(layout.stored), array)
            self._memory.trim_after_wait()

    def synchronize(self) -> None:
        with self.lock:
            self.queue.flush()
            self.queue.wait()
            self._memory.trim_after_wait()

    def trim(self) -> None:
        """Drop idle memory past the pool's limit."""
        with self.lock:
            self._memory.trim()

    def share(self, allocation: Allocation, layout: Layout) -> Handle:
        """Hand a buffer to other wgpu code, with all work on it submitted."""
        with self.lock, self.driver.errors("share a tensor"):
            if not allocation.buffer.shared:
                self._unbind({allocation.buffer})
                self._shared.give(allocation, layout)
            self.queue.flush()
            return allocation.buffer.native

    def adopt(self, native: Handle, layout: Layout) -> Allocation:
        with self.lock:
            return self._shared.adopt(native, layout)

    def new_trace(self, defers_uploads: bool = False) -> Trace:
        return Trace(self._memory, defers_uploads)

    def new_tape(self, entries: Sequence[Entry], given: int, fixed: Mapping[Hashable, Allocation]) -> Tape:
        with self.lock:
            tape = Tape(entries, given, fixed, (self.driver, self._memory, self.queue, self._transfers))
            self._replays.add(tape)
            return tape

    def play(self, tape: Tape, works: Mapping[int, Work], given: Sequence[Allocation]) -> None:
        with self.lock:
            buffers = [each.buffer for each in given]
            shared = [self._shared.usable(buffer) for buffer in buffers if buffer.shared]
            self._enqueue(tape, tape.commands(works, buffers))
            if shared:
                self.queue.flush()

    def prepare_replay(self, trace: Trace, parameters: Sequence[Buffer], results: Sequence[Buffer]) -> Replay:
        with self.lock:
            replay = Replay(trace, parameters, results)
            self._replays.add(replay)
            return replay

    def replay(self, replay: Replay, given: list[Allocation]) -> list[Allocation]:
        with self.lock:
            trace = self._trace()
            new = list(map((trace or self._memory).take, replay.result_sizes))
            if trace:
                for task, slots in replay.tasks(given + new):
                    trace.add(task, slots)
                return new
            shared = [buffer for buffer in (*replay.captured, *[each.buffer for each in given]) if buffer.shared]
            for buffer in shared:
                self._shared.usable(buffer)
            self._enqueue(replay, replay.commands(given + new))
            if shared:
                self.queue.flush()
            return new

    def _trace(self) -> Trace | None:
        trace = this_thread.trace
        if trace and trace.memory is not self._memory:
            raise InputError("record() traces one device, and this call is for another: give both the same device=")
        return trace

    def _prepare_conversion(self, source: Layout, result: Layout, *, clamp: bool = False, into: bool = False) -> Task:
        return self.prepare(conversion_plan(source, result, clamp=clamp), ["result"] if into else [])

    def _bind_and_queue(self, task: Task, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            self._shared.usable(buffer)
        commands = task.commands(buffers)
        self._enqueue(task, commands)
        if any(buffer.shared for buffer in buffers):
            # Other wgpu code may read or destroy a shared buffer as soon as this call returns.
            self.queue.flush()
        else:
            if len(self._bound) >= _MAX_BOUND_CALLS:
                del self._bound[next(iter(self._bound))]
            self._bound[task, *buffers] = commands

    def _enqueue(self, work: Task | Replay | Tape, commands: list[Command]) -> None:
        if work.is_validated:
            self.queue.add(commands, work.touched_bytes)
        else:
            self.queue.submit_alone(commands)
            work.is_validated = True

    def _unbind(self, buffers: set[Buffer]) -> None:
        self._bound = {key: commands for key, commands in self._bound.items() if buffers.isdisjoint(key)}

    def _forget(self, buffers: set[Buffer]) -> None:
        """Release everything that keeps these buffers alive: cached bind groups, and queued or running work."""
        self._unbind(buffers)
        for replay in self._replays:
            replay.forget(buffers)
        if not self.queue.single_batch:
            self.queue.flush()
            self.queue.wait()
