"""Recording tasks instead of running them, and replaying them on real buffers."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from numpy.typing import NDArray

from hfkernels._dtypes import Layout
from hfkernels._errors import InputError
from hfkernels._gpu.memory import Allocation, Buffer, Pool
from hfkernels._gpu.queue import Command
from hfkernels._gpu.task import Task
from hfkernels._plan.limits import byte_size

Result = TypeVar("Result")

_MAX_BOUND = 16


class Trace(Pool):
    """The tasks of a traced function. It is also the pool for that function's new tensors, which get stand-ins."""

    def __init__(self, memory: Pool, defers_uploads: bool = False) -> None:
        super().__init__(memory.largest)
        #: The pool of the device that is traced.
        self.memory = memory
        self.tasks: list[tuple[Task, list[Buffer]]] = []
        self.stand_ins: set[Buffer] = set()
        #: Real buffers that the tasks use, which must not go back to the pool.
        self.captured: dict[Buffer, Allocation] = {}
        self.written: set[Buffer] = set()
        #: The array that belongs in each of these stand-ins. If this is None, arrays are uploaded at once.
        self.uploads: dict[Buffer, tuple[NDArray[Any], Layout]] | None = {} if defers_uploads else None
        #: For each stand-in, how many tasks had been recorded when it was last handed out.
        self._taken_at: dict[Buffer, int] = {}

    def take(self, size_class: int) -> Allocation:
        allocation = super().take(size_class)
        self._taken_at[allocation.buffer] = len(self.tasks)
        return allocation

    def take_apart(self, layout: Layout) -> Allocation:
        """A stand-in that no other tensor uses, before or after."""
        return Allocation(self._create(self.size_class(byte_size(layout))), [])

    def give_own_buffer(self, result: Buffer) -> None:
        """Move earlier tensors that used the stand-in of `result` to a new one.

        A result gets another buffer on each replay. Tasks whose scratch shared it would have to be bound again too.
        """
        earlier = [buffers for _, buffers in self.tasks[: self._taken_at[result]] if result in buffers]
        if earlier:
            other = self._create(result.size)
            for buffers in earlier:
                buffers[:] = [other if buffer is result else buffer for buffer in buffers]

    def capture(self, function: Callable[[], Result]) -> Result:
        """Call `function`. The tasks that this thread queues meanwhile are recorded here, and do not run."""
        outer = this_thread.trace
        try:
            this_thread.trace = self
            return function()
        finally:
            this_thread.trace = outer

    def add(self, task: Task, allocations: Sequence[Allocation]) -> None:
        buffers = [allocation.buffer for allocation in allocations]
        self.check_known(buffers)
        self.captured.update((each.buffer, each) for each in allocations if each.buffer.native is not None)
        self.written.update(buffers[slot] for slot in task.written)
        self.tasks.append((task, buffers))

    def check_known(self, buffers: Sequence[Buffer]) -> None:
        if any(buffer.native is None and buffer not in self.stand_ins for buffer in buffers):
            raise InputError("the function uses a tensor that was made inside another record(): pass it in")

    def _create(self, size: int) -> Buffer:
        buffer = Buffer(None, size)
        self.stand_ins.add(buffer)
        return buffer


class _PerThread(threading.local):
    trace: Trace | None = None


this_thread = _PerThread()


@contextmanager
def untraced() -> Iterator[None]:
    outer, this_thread.trace = this_thread.trace, None
    try:
        yield
    finally:
        this_thread.trace = outer


class Replay:
    """A finished trace. It owns its scratch buffers; those of its parameters and results may differ on each run."""

    def __init__(self, trace: Trace, parameters: Sequence[Buffer], results: Sequence[Buffer]) -> None:
        trace.check_known(results)
        for result in results:
            trace.give_own_buffer(result)
        self._trace = trace
        self._variable = [*parameters, *results]
        scratch = trace.stand_ins.difference(self._variable)
        self._own = trace.captured | {buffer: trace.memory.take(buffer.size) for buffer in scratch}
        self._bound: dict[tuple[Buffer, ...], list[Command]] = {}
        #: The commands of each task that uses no parameter or result, once they are bound.
        self._fixed: dict[int, list[Command]] = {}
        self.is_validated = False
        self.captured = list(trace.captured)
        self.result_sizes = [buffer.size for buffer in results]
        self.writes_parameter = [buffer in trace.written for buffer in parameters]
        self.touched_bytes = sum(task.touched_bytes for task, _ in trace.tasks)

    def tasks(self, allocations: Sequence[Allocation]) -> list[tuple[Task, list[Allocation]]]:
        """Each task with its real buffers. `allocations` holds the parameters, then the results."""
        actual = self._actual(allocations)
        return [(task, [actual[buffer] for buffer in buffers]) for task, buffers in self._trace.tasks]

    def commands(self, allocations: Sequence[Allocation]) -> list[Command]:
        key = tuple(allocation.buffer for allocation in allocations)
        commands = self._bound.get(key)
        if commands is None:
            commands = self._bind(self._actual(allocations))
            if len(self._bound) >= _MAX_BOUND:
                del self._bound[next(iter(self._bound))]
            self._bound[key] = commands
        return commands

    def _actual(self, allocations: Sequence[Allocation]) -> dict[Buffer, Allocation]:
        actual = self._own | dict(zip(self._variable, allocations, strict=True))
        uses = Counter(allocation.buffer for allocation in actual.values())
        if any(uses[actual[buffer].buffer] > 1 for buffer in self._trace.written):
            raise InputError("a tensor that the recording updates in place was passed twice, or is also captured by it")
        return actual

    def _bind(self, actual: Mapping[Buffer, Allocation]) -> list[Command]:
        commands = []
        for at, (task, buffers) in enumerate(self._trace.tasks):
            bound = self._fixed.get(at)
            if bound is None:
                bound = task.commands([actual[buffer].buffer for buffer in buffers])
                if all(buffer in self._own for buffer in buffers):
                    self._fixed[at] = bound
            commands += bound
        return commands

    def forget(self, buffers: set[Buffer]) -> None:
        self._bound = {key: commands for key, commands in self._bound.items() if buffers.isdisjoint(key)}
