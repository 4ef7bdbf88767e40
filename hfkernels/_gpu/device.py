"""One open device: its memory, its queue, and the programs that run on it."""

import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from hfkernels._dtypes import Layout
from hfkernels._errors import DeviceError, InputError
from hfkernels._gpu.adapters import Adapter
from hfkernels._gpu.convert import conversion_plan
from hfkernels._gpu.memory import TENSOR_USAGE, Allocation, Buffer, DevicePool, Pool, byte_size
from hfkernels._gpu.native import Driver, Handle, wgpu
from hfkernels._gpu.pipelines import Pipeline, Pipelines
from hfkernels._gpu.program import PlanProgram, Program, native_of
from hfkernels._gpu.queue import Command, Queue
from hfkernels._gpu.trace import Replay, Trace
from hfkernels._gpu.transfer import Transfers
from hfkernels._plan.values import Dispatch, Plan

_MOST_BOUND_CALLS = 2048


class _Refusal:
    """Takes the place of a lost device's lock, so that no call has to check."""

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
        self._pool: Pool = self._memory
        self._pipelines = Pipelines(self.driver, self.capabilities)
        self._transfers = Transfers(self.driver, self.queue)
        self._bound: dict[tuple[object, ...], list[Command]] = {}
        self._shared: weakref.WeakValueDictionary[int, Allocation] = weakref.WeakValueDictionary()
        self._trace: Trace | None = None

    @property
    def pipelines_compiled(self) -> int:
        return self._pipelines.compiled

    @property
    def is_tracing(self) -> bool:
        with self.lock:
            return self._trace is not None

    def lose(self, reason: str) -> None:
        self.is_lost = True
        self.lock = _Refusal(reason)

    def compile(self, dispatch: Dispatch) -> Pipeline:
        with self.lock:
            return self._pipelines.get(dispatch)

    def prepare(self, plan: Plan, given_outputs: Collection[str] = ()) -> Program:
        with self.lock:
            return PlanProgram(plan, given_outputs, self.driver, self._pipelines, self._memory, self.queue)

    def prepare_conversion(self, source: Layout, result: Layout, *, clamp: bool = False, into: bool = False) -> Program:
        return self.prepare(conversion_plan(source, result, clamp=clamp), ["result"] if into else [])

    def run(self, program: Program, given: list[Allocation]) -> list[Allocation]:
        """Queue a program, and return its new results. Every kernel call passes through here."""
        with self.lock:
            new = list(map(self._pool.take, program.new_sizes))
            if self._trace is not None:
                self._trace.add(program, given + new)
            else:
                buffers = [allocation.buffer for allocation in given + new]
                commands = self._bound.get((program, *buffers))
                if commands is None:
                    self._bind_and_queue(program, buffers)
                else:
                    self.queue.add(commands, program.touched_bytes)
            return new[: program.returned]

    def allocate(self, layout: Layout) -> Allocation:
        """Memory with unspecified contents."""
        with self.lock:
            return self._pool.take(self._pool.size_class(byte_size(layout)))

    def zeros(self, layout: Layout) -> Allocation:
        allocation = self.allocate(layout)
        self.run(Program().clear(0, byte_size(layout)), [allocation])
        return allocation

    def copy(self, source: Allocation, target: Allocation, layout: Layout) -> None:
        if source is not target:
            self.run(Program().copy(0, 1, byte_size(layout)), [source, target])

    def upload(self, array: NDArray[Any], layout: Layout, into: Allocation | None = None) -> Allocation:
        """Cast a flat array to the stored element, in a new allocation unless one is given."""
        with self.lock:
            size = byte_size(layout)
            direct = into is not None and self._trace is None
            target = into if into is not None and direct else self._memory.take(self._memory.size_class(size))
            self._transfers.upload(array, np.dtype(layout.stored), self._usable(target.buffer))
            if target.buffer.shared:
                self.queue.flush()
            if into is None or direct:
                return target
            # Each replay must see the write, so the trace keeps the values and copies them.
            self.copy(target, into, layout)
            return into

    def download(self, allocation: Allocation, layout: Layout, array: NDArray[Any]) -> None:
        with self.lock:
            if self._trace is not None:
                raise InputError("a tensor cannot be read inside record(): nothing has run yet")
            self._transfers.download(self._usable(allocation.buffer), np.dtype(layout.stored), array)
            self._memory.trim()

    def synchronize(self) -> None:
        with self.lock:
            self.queue.flush()
            self.queue.wait()
            self._memory.trim()

    def trim(self) -> None:
        with self.lock:
            self._memory.trim()

    def share(self, allocation: Allocation) -> Handle:
        """Hand a buffer to other wgpu code, with all work on it submitted."""
        with self.lock:
            buffer = allocation.buffer
            native = native_of(buffer)
            self.queue.flush()
            if not buffer.shared:
                buffer.shared = True
                self._shared[id(native)] = allocation
                self._forget({buffer}, release=False)
            return native

    def adopt(self, native: Handle, layout: Layout) -> Allocation:
        """Use another's buffer. One buffer always gets one allocation, so that aliases are seen."""
        if not isinstance(native, wgpu.GPUBuffer):
            raise InputError(f"expected a wgpu buffer, not {type(native).__name__}")
        if native._device is not self.native:
            raise InputError("the buffer belongs to another wgpu device: pass that one as device=")
        if native.usage & TENSOR_USAGE != TENSOR_USAGE:
            raise InputError("the buffer needs the usages STORAGE, COPY_SRC and COPY_DST")
        if native.size < (size := max(4, byte_size(layout))):
            raise InputError(f"{layout.dtype} {list(layout.shape)} takes {size} bytes; the buffer has {native.size}")
        with self.lock:
            return self._shared.setdefault(id(native), Allocation(Buffer(native, native.size, shared=True), []))

    @contextmanager
    def tracing(self) -> Iterator[Trace]:
        """Note programs instead of running them. Other threads wait meanwhile."""
        with self.lock:
            outer = self._trace, self._pool
            trace = Trace(self.capabilities.limits["maxBufferSize"])
            try:
                self._trace, self._pool = trace, trace.pool
                yield trace
            finally:
                self._trace, self._pool = outer

    def prepare_replay(self, trace: Trace, parameters: Sequence[Buffer], results: Sequence[Buffer]) -> Replay:
        with self.lock:
            stand_ins = {buffer for _, buffers in trace.steps for buffer in buffers if buffer.native is None}
            if not stand_ins <= trace.pool.stand_ins:
                raise InputError("the function uses a tensor that was made inside another record(): pass it in")
            own = {buffer: self._memory.take(buffer.size) for buffer in stand_ins - {*parameters, *results}}
            return Replay(trace, parameters, results, own)

    def replay(self, replay: Replay, given: list[Allocation]) -> list[Allocation]:
        with self.lock:
            new = list(map(self._pool.take, replay.result_sizes))
            if self._trace is not None:
                for program, slots in replay.steps(given + new):
                    self._trace.add(program, slots)
                return new
            shared = [buffer for buffer in (*replay.captured, *[each.buffer for each in given]) if buffer.shared]
            for buffer in shared:
                self._usable(buffer)
            commands = replay.commands(given + new)
            self.queue.add(commands, replay.touched_bytes)
            if shared:
                self.queue.flush()
            return new

    def _bind_and_queue(self, program: Program, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            self._usable(buffer)
        commands = program.commands(buffers)
        if not program.validated:
            self.queue.validate(commands)
            program.validated = True
        self.queue.add(commands, program.touched_bytes)
        if any(buffer.shared for buffer in buffers):
            # Its other user may read or destroy it as soon as this call returns.
            self.queue.flush()
        else:
            if len(self._bound) >= _MOST_BOUND_CALLS:
                del self._bound[next(iter(self._bound))]
            self._bound[program, *buffers] = commands

    def _usable(self, buffer: Buffer) -> Handle:
        """The wgpu buffer, checked if shared: submitting a destroyed or mapped one would abort the process."""
        native = native_of(buffer)
        if buffer.shared:
            if native.map_state != "unmapped":
                raise InputError("the tensor's wgpu buffer is mapped: unmap it first")
            self._pipelines.bind_group(self._pipelines.layout(("storage",)), [(native, 0, 4)])
        return native

    def _forget(self, buffers: set[Buffer], *, release: bool = True) -> None:
        """Drop the bind groups that hold these buffers, and with `release` the work that still does."""
        self._bound = {key: commands for key, commands in self._bound.items() if buffers.isdisjoint(key)}
        if release and not self.queue.held:
            self.queue.flush()
            self.queue.wait()
