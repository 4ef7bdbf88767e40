"""A stretch of steps with no read-back in it. It goes to the GPU as one tape, which new shapes only patch."""

import math
import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hfkernels._api.arrays import Array
from hfkernels._api.indices import check_indices
from hfkernels._api.tensor import (
    DeviceLayout,
    Tensor,
    allocation_of,
    contents_of,
    device_layout_of,
    layout_on,
    wrap,
    wrap_prefix,
)
from hfkernels._gpu.reserves import Prefix
from hfkernels._graph.context import Context, Store
from hfkernels._graph.fragment import PLACEHOLDERS, Roomy
from hfkernels._graph.graph import TENSOR_TYPES, Value, leaves, map_leaves
from hfkernels._graph.growth import grown
from hfkernels._graph.solver import Solution, Solver
from hfkernels._graph.steps import MAX_HOST_ELEMENTS, Step, Values, When
from hfkernels._graph.wiring import Block, Wiring

if TYPE_CHECKING:
    from hfkernels._gpu.memory import Allocation
    from hfkernels._gpu.tape import Work

#: After this many runs, memory that none of them needed goes back to the pool.
_RUNS_PER_TRIM = 32
#: So many tapes hold memory at once. Steps that are views for some shapes, such as one token, need another tape.
_MAX_TAPES_IN_USE = 4
_MAX_WIRINGS = 16


class _Loadable(NamedTuple):
    wiring: Wiring
    works: Mapping[int, "Work"]


class Stretch(Step):
    def __init__(self, steps: list[Step], needed: Set[str], store: Store, varying: Set[str], capacity: int) -> None:
        made = dict.fromkeys(name for step in steps for name in step.outputs if name)
        reads = dict.fromkeys(read for step in steps for read in step.reads if read[0] not in made)
        outer = [read for read in reads if read[0] not in store.constants]
        super().__init__("a stretch", When.EAGER, outer, [name for name in made if name in needed])
        self._varying = [name for name in self.names if name in varying]
        self._fixed = [name for name in self.names if name not in varying]
        self._store = store
        self._solver = Solver(steps, [*self._varying, *self._fixed], store, capacity)
        self._loadable: WeakKeyDictionary[Solution, _Loadable] = WeakKeyDictionary()
        self._wirings: dict[Hashable, Wiring] = {}
        #: From the least to the most recently used, each with the number of its last run.
        self._in_use: dict[Wiring, int] = {}
        self._runs = 0
        self._lock = threading.Lock()

    def run(self, context: Context, values: Values) -> None:
        given = [values[name] for name in self._varying]
        if TENSOR_TYPES.issuperset(map(type, given)):
            operands, types = given, list(map(self._type_of, given, self._varying))
        else:
            operands = list(leaves(tuple(given)))
            types = [map_leaves(lambda leaf: self._type_of(leaf, "an input"), each) for each in given]
        with self._lock:
            solution = self._solver.solve([*types, *[values[name] for name in self._fixed]])
            wiring, works = self._loadable.get(solution) or self._wired(solution, given)
            self._check(wiring, solution, operands)
            with self._store.device.lock:
                self._note_use(wiring)
                memory = [self._memory_of(block, solution, operands) for block in wiring.given]
                allocations = [each.allocation if type(each) is Prefix else each for each in memory]
                self._store.device.play(wiring.tape, works, allocations)  # type: ignore[arg-type]
        registers = solution.partition.registers
        for name, blocks in zip(self.outputs, wiring.outputs, strict=True):
            value = solution.values[registers[name]]
            if type(value) in PLACEHOLDERS:
                value = _actual(value, blocks[0], memory, operands)
            elif blocks:
                value = _with_actual(value, iter(blocks), memory, operands)
            values[name] = value

    def _type_of(self, value: Tensor | Array, name: str) -> DeviceLayout:
        if not isinstance(value, Tensor):
            return self._store.type_of(value)
        where = device_layout_of(value)
        if where.device is not self._store.device:
            layout_on(self._store.device, value, name)
        return where

    def _wired(self, solution: Solution, given: Sequence[Value]) -> _Loadable:
        counts = [1 if type(each) in TENSOR_TYPES else len(list(leaves(each))) for each in given]
        key = (solution.partition, *counts, *[fragment.form for fragment in solution.fragments])
        if (wiring := self._wirings.get(key)) is None:
            ends = np.cumsum(counts).tolist()
            numbers = {name: range(end - n, end) for name, n, end in zip(self._varying, counts, ends, strict=True)}
            wiring = Wiring(self._solver, solution, numbers, self.outputs, self._store.device)
            kept = [item for item in self._wirings.items() if item[1].partition is solution.partition]
            self._wirings = dict([*kept[1 - _MAX_WIRINGS :], (key, wiring)])
            self._in_use = {each: run for each, run in self._in_use.items() if each.partition is solution.partition}
        works = {kind: work for kind in wiring.kinds if (work := solution.fragments[kind].work)}
        self._loadable[solution] = _Loadable(wiring, works)
        return self._loadable[solution]

    def _note_use(self, wiring: Wiring) -> None:
        self._runs += 1
        self._in_use.pop(wiring, None)
        self._in_use[wiring] = self._runs
        is_due = self._runs % _RUNS_PER_TRIM == 0
        if is_due or len(self._in_use) > _MAX_TAPES_IN_USE:
            for each, last_run in list(self._in_use.items()):
                if len(self._in_use) > _MAX_TAPES_IN_USE or last_run <= self._runs - _RUNS_PER_TRIM:
                    each.tape.release()
                    del self._in_use[each]
                elif is_due:
                    each.tape.trim()

    def _check(self, wiring: Wiring, solution: Solution, operands: Sequence[Value]) -> None:
        for kind, number, operand, name in wiring.checks:
            _, shape, rule = solution.fragments[kind].checks[number]
            indices = operands[operand]
            # A decoder's positions pass the end of their table sooner or later, which is worth a small read.
            if type(indices) is not Tensor or (wiring.grows and math.prod(shape) <= MAX_HOST_ELEMENTS):
                check_indices(np.asarray(indices).reshape(shape), rule, name)

    def _memory_of(self, block: Block, solution: Solution, operands: Sequence[Value]) -> "Allocation | Prefix":
        store = self._store
        if block.operand is not None:
            return contents_of(store.resident(operands[block.operand]))
        fragment = solution.fragments[block.kind]
        if block.past is not None and fragment.growths:
            return grown(store.resident(operands[block.past]), fragment.growths[block.port])
        return store.device.take(fragment.sizes[block.port])


def _actual(leaf: Value, block: Block, memory: Sequence[Value], operands: Sequence[Value]) -> Value:
    if type(leaf) is Roomy:
        return wrap_prefix(memory[block.cell], leaf.where)  # type: ignore[call-overload]
    if block.weight is not None:
        return wrap(allocation_of(block.weight), leaf)
    if block.operand is None:
        return wrap(memory[block.cell], leaf)  # type: ignore[call-overload]
    # A fed array stays one, so that later stretches can check its indices.
    operand = operands[block.operand]
    if type(operand) is not Tensor:
        return operand.reshape(leaf.layout.shape)
    return operand if device_layout_of(operand) == leaf else wrap(allocation_of(operand), leaf)


def _with_actual(value: Value, blocks: Iterator[Block], memory: Sequence[Value], operands: Sequence[Value]) -> Value:
    return map_leaves(
        lambda leaf: _actual(leaf, next(blocks), memory, operands) if type(leaf) in PLACEHOLDERS else leaf, value
    )
