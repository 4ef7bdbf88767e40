"""Which memory each step of a stretch works on. That follows from the forms of its steps, and holds for any sizes."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hfkernels._api.tensor import Tensor, allocation_of
from hfkernels._graph.solver import Solution, Solver, Weight

if TYPE_CHECKING:
    from hfkernels._gpu.device import Device


@dataclass(eq=False, slots=True)
class Block:
    """The memory of a tensor and its views. It is an operand's, a weight's, or that of a new port of some kind."""

    operand: int | None = None
    weight: Tensor | None = None
    kind: int = -1
    port: int = -1
    #: For a cache that grows, the operand that it extends.
    past: int | None = None
    #: The operand whose integers it holds, if the host can check them there.
    origin: int | None = None
    #: The number of the last entry that uses it.
    last_use: int = -1
    #: Where the tape finds it. The stretch gives those with numbers on each run.
    cell: Hashable = None


class Check(NamedTuple):
    kind: int
    number: int
    operand: int
    #: That of the input which holds the operand.
    name: str


class Wiring:
    def __init__(
        self,
        solver: Solver,
        solution: Solution,
        operands: Mapping[str, range],
        outputs: Sequence[str],
        device: "Device",
    ) -> None:
        """`operands` has the numbers of the tensors in each input that varies."""
        from hfkernels._gpu.tape import Entry

        self._blocks: dict[str | Weight, list[Block]] = {
            name: [Block(operand=at, origin=at) for at in numbers] for name, numbers in operands.items()
        }
        self._blocks.update((name, [Block(weight=weight)]) for name, weight in solver.weights.items())
        self._names = [name for name, numbers in operands.items() for _ in numbers]
        self.partition = solution.partition
        self.checks: dict[Check, None] = {}
        self._entries: list[tuple[int, list[Block]]] = []
        self._grown: list[Block] = []
        for step, sources, kind in zip(solver.steps, solver.reads, solution.partition.kind_of, strict=True):
            self._add(step.outputs, sources, kind, solution)
        self.grows = bool(self._grown)
        #: For each output, the block of each placeholder in it.
        self.outputs = [self._blocks.get(name, []) for name in outputs]
        used = dict.fromkeys(block for _, ports in self._entries for block in ports)
        returned = (block for blocks in self.outputs for block in blocks if block.kind >= 0)
        #: What each run must supply, by cell.
        self.given = list(dict.fromkeys([*(b for b in used if b.operand is not None), *self._grown, *returned]))
        for cell, block in enumerate(self.given):
            block.cell = cell
        fixed: dict[Hashable, object] = {}
        for block in used:
            if block.weight is not None:
                block.cell = block
                fixed[block] = allocation_of(block.weight)
        self._share_memory(solution)
        #: The kinds that have work on the tape.
        self.kinds = list(dict.fromkeys(kind for kind, _ in self._entries))
        entries = [Entry(kind, [block.cell for block in ports]) for kind, ports in self._entries]
        self.tape = device.new_tape(entries, len(self.given), fixed)  # type: ignore[arg-type]
        del self._blocks, self._entries

    def _add(self, outputs: Sequence[str], sources: Sequence[str | Weight], kind: int, solution: Solution) -> None:
        if (form := solution.fragments[kind].form) is None:
            return
        ports = [block for source in sources for block in self._blocks.get(source, ())]
        for past in form.new:
            ports.append(Block(kind=kind, port=len(ports)))
            if past is not None:
                assert ports[past].operand is not None, "only an input of a graph can grow"
                ports[-1].past = ports[past].operand
                self._grown.append(ports[-1])
        for port, origin in form.origins:
            ports[port].origin = ports[origin].origin
        for number, port in enumerate(form.checked):
            if (operand := ports[port].origin) is not None:
                self.checks[Check(kind, number, operand, self._names[operand])] = None
        for name, held in zip(outputs, form.outputs, strict=True):
            self._blocks[name] = [ports[port] for port in held]
        if form.used:
            for port in form.used:
                ports[port].last_use = len(self._entries)
            self._entries.append((kind, [ports[port] for port in form.used]))

    def _share_memory(self, solution: Solution) -> None:
        """Give each intermediate a cell that is free by then: the smallest that holds it, or else the largest."""
        sizes: list[int] = []
        free: list[tuple[int, int]] = []
        slots: dict[Block, int] = {}
        for at, (_, ports) in enumerate(self._entries):
            for block in ports:
                if block.cell is None:
                    size = solution.fragments[block.kind].sizes[block.port]
                    slot = free.pop(min(bisect_left(free, (size, 0)), len(free) - 1))[1] if free else len(sizes)
                    sizes += [0] * (slot == len(sizes))
                    sizes[slot], slots[block], block.cell = max(size, sizes[slot]), slot, ("shared", slot)
            for block in ports:
                if block.last_use == at and block in slots:
                    slot = slots.pop(block)
                    insort(free, (sizes[slot], slot))
