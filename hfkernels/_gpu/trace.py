"""Recording programs instead of running them, and binding the record to real buffers."""

from collections.abc import Sequence

from hfkernels._errors import InputError
from hfkernels._gpu.memory import Allocation, Buffer, Pool
from hfkernels._gpu.program import Program
from hfkernels._gpu.queue import Command

_MOST_BOUND = 16


class _StandInPool(Pool):
    def __init__(self, largest: int) -> None:
        super().__init__(largest)
        self.stand_ins: set[Buffer] = set()

    def _create(self, size: int) -> Buffer:
        buffer = Buffer(None, size)
        self.stand_ins.add(buffer)
        return buffer


class Trace:
    """The steps of a traced function. Its new tensors are stand-ins, shared where their lives do not overlap."""

    def __init__(self, largest: int) -> None:
        self.pool = _StandInPool(largest)
        self.steps: list[tuple[Program, list[Buffer]]] = []
        #: Real buffers that the steps use, which must not go back to the pool.
        self.captured: dict[Buffer, Allocation] = {}
        self.written: set[Buffer] = set()

    def add(self, program: Program, allocations: Sequence[Allocation]) -> None:
        buffers = [allocation.buffer for allocation in allocations]
        self.captured.update((each.buffer, each) for each in allocations if each.buffer.native is not None)
        self.written.update(buffers[slot] for slot in program.written)
        self.steps.append((program, buffers))


class Replay:
    """A finished trace. Its parameters and results get other buffers on each run; the rest are its own."""

    def __init__(
        self, trace: Trace, parameters: Sequence[Buffer], results: Sequence[Buffer], own: dict[Buffer, Allocation]
    ) -> None:
        self._trace = trace
        self._variable = [*parameters, *results]
        self._own = {**trace.captured, **own}
        self._bound: dict[tuple[Buffer, ...], list[Command]] = {}
        self.captured = list(trace.captured)
        self.result_sizes = [buffer.size for buffer in results]
        self.writes_parameter = [buffer in trace.written for buffer in parameters]
        self.touched_bytes = sum(program.touched_bytes for program, _ in trace.steps)

    def steps(self, allocations: Sequence[Allocation]) -> list[tuple[Program, list[Allocation]]]:
        """Each program with its real slots, given the parameters and then the results."""
        actual = self._own | dict(zip(self._variable, allocations, strict=True))
        every = [allocation.buffer for allocation in actual.values()]
        if any(every.count(actual[buffer].buffer) > 1 for buffer in self._trace.written):
            raise InputError("a tensor that the recording updates in place was passed twice, or is also captured by it")
        return [(program, [actual[buffer] for buffer in buffers]) for program, buffers in self._trace.steps]

    def commands(self, allocations: Sequence[Allocation]) -> list[Command]:
        key = tuple(allocation.buffer for allocation in allocations)
        commands = self._bound.get(key)
        if commands is None:
            commands = [
                command
                for program, slots in self.steps(allocations)
                for command in program.commands([allocation.buffer for allocation in slots])
            ]
            if len(self._bound) >= _MOST_BOUND:
                del self._bound[next(iter(self._bound))]
            self._bound[key] = commands
        return commands
